import unittest

from slug import slug


class Test(unittest.TestCase):
    def test_it(self):
        assert slug(" A  Long Road ") == "a-long-road"
