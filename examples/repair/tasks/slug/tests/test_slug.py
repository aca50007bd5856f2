import unittest

from slug import slug


class Test(unittest.TestCase):
    def test_it(self):
        assert slug("Hello World") == "hello-world"
