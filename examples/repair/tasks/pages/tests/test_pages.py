import unittest

from pages import page_count


class Test(unittest.TestCase):
    def test_it(self):
        assert page_count(11, 5) == 3
