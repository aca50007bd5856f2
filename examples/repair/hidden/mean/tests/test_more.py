import unittest

from stats import mean


class Test(unittest.TestCase):
    def test_it(self):
        assert mean([1, 2, 4, 4]) == 2.75
        assert mean([]) == 0
