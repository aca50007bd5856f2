import itertools
import random
import subprocess
import sys
from math import comb, prod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalpyramid._records.runs import Count
from evalpyramid._statistics.differences import Pair, beyond_chance, difference, difference_interval
from evalpyramid._statistics.intervals import (
    across_tasks_interval,
    binomial_interval,
    pass_at_k,
    pass_hat_k,
    pass_rate,
    suite_interval,
    suite_interval_at_k,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)
count = st.integers(1, 40).flatmap(lambda n: st.builds(Count, st.integers(0, n), st.just(n)))
counts = st.lists(count, min_size=1, max_size=30)


def binomial(count, rate):
    passed, trials = count
    return comb(trials, passed) * rate**passed * (1 - rate) ** (trials - passed)


def outcomes(trials):
    return [Count(passed, trials) for passed in range(trials + 1)]


def test_nine_of_ten_is_not_raised_to_a_power():
    assert pass_hat_k([Count(9, 10)], 3) == pytest.approx(0.7)
    assert pass_at_k([Count(1, 10)], 3) == pytest.approx(0.3)


def test_tasks_weigh_the_same_whatever_their_trials():
    assert pass_rate([Count(20, 20), Count(0, 2)]) == 0.5


@pytest.mark.parametrize(
    ("seen", "expected"),
    [(Count(10, 10), (0.6915, 1)), (Count(0, 10), (0, 0.3085)), (Count(7, 10), (0.3475, 0.9333))],
)
def test_one_task_gets_the_textbook_exact_interval(seen, expected):
    assert binomial_interval(seen) == pytest.approx(expected, abs=1e-4)


@seeded
@given(counts, st.integers(1, 5))
def test_every_interval_holds_its_estimate(counts, k):
    k = min(k, *(one.trials for one in counts))
    families = [index % 4 or None for index in range(len(counts))]
    for estimate, (low, high) in [
        (pass_hat_k(counts, k), suite_interval(counts, k=k)),
        (pass_hat_k(counts, k), across_tasks_interval(counts, k=k, families=families)),
        (pass_at_k(counts, k), suite_interval_at_k(counts, k=k)),
    ]:
        assert 0 <= low <= estimate + 1e-12
        assert estimate - 1e-12 <= high <= 1
        assert low < high


@seeded
@given(counts)
def test_copies_do_not_narrow_the_interval_across_tasks(counts):
    original = pytest.approx(across_tasks_interval(counts))
    assert across_tasks_interval([Count(5 * c, 5 * n) for c, n in counts]) == original
    assert across_tasks_interval(counts * 3, families=[*range(len(counts))] * 3) == original


@pytest.mark.parametrize(
    "tasks",
    [
        [(0.5, 3)] * 5,
        [(0.99, 3)] * 5,
        [(0.99, 3), (0.99, 3), (0.95, 3), (0.02, 3), (0.5, 3)],
        [(0.9, 10), (0.9, 10), (0.1, 10)],
        [(1.0, 20), (1.0, 20), (0.5, 1)],
    ],
)
def test_the_suite_interval_covers_exactly_computed(tasks):
    truth, covered = sum(rate for rate, _ in tasks) / len(tasks), 0
    for seen in itertools.product(*(outcomes(trials) for _, trials in tasks)):
        low, high = suite_interval(seen)
        if low <= truth <= high:
            covered += prod(binomial(one, rate) for one, (rate, _) in zip(seen, tasks, strict=True))
    assert covered >= 0.95


@pytest.mark.parametrize(("tasks", "rate"), [(5, 0.5), (20, 0.9), (50, 0.99)])
def test_the_interval_across_tasks_covers(tasks, rate):
    source, covered = random.Random(0), 0
    for _ in range(300):
        rates = [source.betavariate(rate, 1 - rate) for _ in range(tasks)]
        seen = [Count(sum(source.random() < one for _ in range(3)), 3) for one in rates]
        low, high = across_tasks_interval(seen)
        covered += low <= rate <= high
    assert covered >= 0.94 * 300


def test_steady_tasks_give_a_much_narrower_interval_than_a_coin_would():
    low, high = suite_interval([Count(10, 10)] * 25 + [Count(0, 10)] * 25)
    coin_low, coin_high = binomial_interval(Count(250, 500))
    assert 0 < high - low < (coin_high - coin_low) / 4


def test_a_clean_run_imports_neither_numpy_nor_scipy():
    program = """
import sys
import evalpyramid._gate.sequential
from evalpyramid._records.runs import Count
from evalpyramid._statistics import intervals
for counts in [Count(3, 3)] * 4 + [Count(20, 20)], [Count(0, 3)] * 5:
    intervals.suite_interval(counts, k=2), intervals.suite_interval_at_k(counts, k=2)
    intervals.across_tasks_interval(counts, families=["a", "a", None, None, None])
print(sorted({"numpy", "scipy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@seeded
@given(st.lists(st.builds(Pair, count, count), min_size=1, max_size=20))
def test_swapping_two_runs_mirrors_their_difference(pairs):
    low, high = difference_interval(pairs)
    swapped = [Pair(new, base) for base, new in pairs]
    assert -1 <= low <= difference(pairs) <= high <= 1
    assert difference_interval(swapped) == pytest.approx((-high, -low))
    assert beyond_chance(swapped) == beyond_chance(pairs)


def test_steady_tasks_do_not_hide_one_that_broke():
    steady, broken = Pair(Count(5, 5), Count(5, 5)), Pair(Count(5, 5), Count(0, 5))
    assert beyond_chance([steady] * 500 + [broken]) == {500}


def test_many_flaky_tasks_are_seldom_named():
    source = random.Random(0)

    def run():
        return Count(sum(source.random() < 0.6 for _ in range(10)), 10)

    named = sum(bool(beyond_chance([Pair(run(), run()) for _ in range(60)])) for _ in range(200))
    assert named <= 10
