import unittest

from pages import page_count


class Test(unittest.TestCase):
    def test_it(self):
        assert [page_count(items, 5) for items in (0, 1, 10)] == [0, 1, 2]
