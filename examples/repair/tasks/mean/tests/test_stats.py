import unittest

from stats import mean


class Test(unittest.TestCase):
    def test_it(self):
        assert mean([1, 2]) == 1.5
