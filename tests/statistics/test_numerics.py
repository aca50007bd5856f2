import random
from collections import Counter

import numpy as np
import pytest
from scipy import special, stats

from evalpyramid._records.runs import Count
from evalpyramid._statistics.agreement import Confusion
from evalpyramid._statistics.intervals import binomial_interval
from evalpyramid._statistics.numerics import beta_quantile, expit, log_beta


def shapes(low, high, cases=1_500):
    source = random.Random(0)
    for _ in range(cases):
        yield 10 ** source.uniform(low, high), 10 ** source.uniform(low, high), source


@pytest.mark.parametrize(
    ("low", "high", "error"), [(-2, 1, 1e-10), (0, 4, 1e-10), (-1, 6, 1e-9), (0, 9, 1e-7)]
)
def test_beta_quantiles_are_scipys(low, high, error):
    for a, b, source in shapes(low, high):
        tail = 10 ** source.uniform(-15, -0.3)
        for share in (tail, source.random(), 1 - tail):
            expected = pytest.approx(special.betaincinv(a, b, share), rel=error, abs=1e-300)
            assert beta_quantile(a, b, share) == expected, (a, b, share)


@pytest.mark.parametrize("confidence", [0.01, 0.5, 0.95, 0.999999])
def test_exact_intervals_are_scipys(confidence):
    tail = (1 - confidence) / 2
    for trials in (*range(1, 40), 1_000, 20_000, 10**6):
        for passed in {*range(min(trials, 40)), trials // 2, trials - 1, trials}:
            failed = trials - passed
            low = special.betaincinv(passed, failed + 1, tail) if passed else 0
            high = special.betainccinv(passed + 1, failed, tail) if failed else 1
            interval = binomial_interval(Count(passed, trials), confidence=confidence)
            assert interval == pytest.approx((low, high), abs=1e-10)


def test_log_beta_is_scipys():
    for a, b, _ in shapes(-6, 5):
        assert log_beta(a, b) == pytest.approx(special.betaln(a, b), rel=1e-9, abs=1e-9)


def test_expit_is_scipys_and_never_overflows():
    for logit in (*np.linspace(-700, 700, 1_001), -1e9, 1e-20, 1e9):
        assert expit(logit) == pytest.approx(special.expit(logit), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    "table", [[[40, 5], [3, 12]], [[10, 0], [0, 10]], [[30, 4, 0], [2, 20, 5], [1, 3, 9]]]
)
def test_kappas_interval_is_that_of_scipys_dirichlet(table):
    size = len(table)
    drawn = stats.dirichlet.rvs(np.ravel(table) + 2 / size**2, 200_000, random_state=0)
    drawn = drawn.reshape(-1, size, size)
    by_chance = (drawn.sum(axis=1) * drawn.sum(axis=2)).sum(axis=1)
    kappas = (np.trace(drawn, axis1=1, axis2=2) - by_chance) / (1 - by_chance)
    low, high = np.quantile(kappas, [0.025, 0.975])
    cells = {(str(i), str(j)): count for (i, j), count in np.ndenumerate(table)}
    confusion = Confusion(Counter(cells))
    assert confusion.kappa_interval() == pytest.approx((low, max(high, confusion.kappa)), abs=0.01)
