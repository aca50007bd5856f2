"""Two runs of the same tasks, compared task by task."""

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from functools import cache
from math import exp, fsum, hypot, lgamma
from statistics import NormalDist
from typing import NamedTuple

from evalpyramid._records.runs import Count
from evalpyramid._statistics.intervals import (
    Interval,
    mean_interval,
    pass_rate,
    score_margin,
    suite_interval,
    within_variance,
)


class Pair(NamedTuple):
    """One task's counts in two runs."""

    base: Count
    new: Count

    @property
    def change(self) -> float:
        return self.new.passed / self.new.trials - self.base.passed / self.base.trials

    @property
    def fewest_trials(self) -> int:
        return min(self.base.trials, self.new.trials)


def difference(pairs: Sequence[Pair]) -> float:
    """New minus base."""
    return fsum(pair.change for pair in pairs) / len(pairs)


def difference_interval(pairs: Sequence[Pair], *, confidence: float = 0.95) -> Interval:
    """For the difference on this suite: the narrower of a paired margin, which is best for many
    tasks, and the two runs' own margins in quadrature, which is best for few."""
    step = 1 / (len(pairs) * min(pair.fewest_trials for pair in pairs))
    paired = score_margin(_variance(pairs), step, (1 - confidence) / 2)
    base_below, base_above = _margins([pair.base for pair in pairs], confidence)
    new_below, new_above = _margins([pair.new for pair in pairs], confidence)
    centre = difference(pairs)
    return (
        max(-1.0, centre - min(paired, hypot(new_below, base_above))),
        min(1.0, centre + min(paired, hypot(new_above, base_below))),
    )


def difference_across_tasks(
    pairs: Sequence[Pair],
    *,
    families: Sequence[Hashable | None] | None = None,
    confidence: float = 0.95,
) -> Interval:
    """For the difference on tasks like these."""
    scaled = [(pair.change + 1) / 2 for pair in pairs]
    low, high = mean_interval(scaled, families=families, confidence=confidence)
    return 2 * low - 1, 2 * high - 1


def beyond_chance(pairs: Sequence[Pair], *, confidence: float = 0.95) -> set[int]:
    """The indexes of the tasks that really changed. The chance that any one of them did not is
    at most 1 - confidence.

    Fisher's exact test, with Tarone's step-down correction: a task whose results could not have
    been significant however they fell, such as one that always passed, costs the others nothing.
    """
    risk = 1 - confidence
    remaining = {index: _fisher(pair) for index, pair in enumerate(pairs)}
    changed: set[int] = set()
    while remaining:
        least = sorted(least for _, least in remaining.values())
        shares = next(n for n in range(1, len(least) + 1) if bisect_right(least, risk / n) <= n)
        found = {index for index, (p_value, _) in remaining.items() if p_value <= risk / shares}
        if not found:
            break
        changed |= found
        remaining = {index: test for index, test in remaining.items() if index not in found}
    return changed


@cache
def chance_of_drop(pair: Pair) -> float:
    """Fisher's one-sided mid-p: that one rate would give the new run so few of the passes."""
    chances, seen = _splits(pair), pair.new.passed
    return fsum(chance for wins, chance in chances.items() if wins < seen) + chances[seen] / 2


def chance_of_spread(runs: Sequence[Sequence[Count]]) -> float:
    """That runs of the same tasks would differ so much in their passes if no rate had moved.

    Cochran's test, task by task, with Wilson and Hilferty's tail of the chi-square distribution.
    """
    totals = [Count(*map(sum, zip(*task, strict=True))) for task in zip(*runs, strict=True)]
    spread, freedom = 0.0, len(runs) - 1
    for run in runs:
        excess = variance = 0.0
        for (passed, n), (all_passed, of) in zip(run, totals, strict=True):
            rate = all_passed / of
            excess += passed - n * rate
            variance += n * rate * (1 - rate) * (of - n) / (of - 1)
        if variance:  # half a trial is for the counts being whole
            spread += max(0.0, abs(excess) - 0.5) ** 2 / variance / len(runs)
    width = 2 / (9 * freedom)
    return NormalDist(1 - width, width**0.5).cdf(2 * (1 - width) - spread ** (1 / 3))


def _variance(pairs: Sequence[Pair]) -> float:
    repeated = [pair for pair in pairs if pair.fewest_trials > 1]
    single = [pair for pair in pairs if pair.fewest_trials == 1]
    total = 0.0
    if repeated:
        base, new = zip(*repeated, strict=True)
        total += (within_variance(base) + within_variance(new)) * len(repeated) ** 2
    if single:  # one trial cannot tell noise from change, so all of the spread counts as noise
        centre = difference(single)
        total += fsum((pair.change - centre) ** 2 for pair in single)
    return total / len(pairs) ** 2


def _margins(counts: Sequence[Count], confidence: float) -> tuple[float, float]:
    rate, (low, high) = pass_rate(counts), suite_interval(counts, confidence=confidence)
    return rate - low, high - rate


def _splits(pair: Pair) -> dict[int, float]:
    """The chance of each number of the passes falling to the new run, if the rate is the same."""
    base, new = pair
    passed = base.passed + new.passed
    whole = _log_comb(base.trials + new.trials, passed)
    return {
        wins: exp(_log_comb(new.trials, wins) + _log_comb(base.trials, passed - wins) - whole)
        for wins in range(max(0, passed - base.trials), min(passed, new.trials) + 1)
    }


@cache
def _fisher(pair: Pair) -> tuple[float, float]:
    """The two-sided p-value, and the least that these totals could have given."""
    chances = _splits(pair)

    def p_value(seen: float) -> float:
        return fsum(chance for chance in chances.values() if chance <= seen * (1 + 1e-9))

    return p_value(chances[pair.new.passed]), p_value(min(chances.values()))


def _log_comb(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
