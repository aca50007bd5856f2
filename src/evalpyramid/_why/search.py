"""The search for the model call that dooms a trial. It says where to fork, and runs nothing.

A fork that keeps k calls passes with some chance V(k). Each hypothesis is such a curve: a step down
at one call, a slope over several, or a chance that was never there. Forks go where they tell the
answers apart best for their live calls.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from evalpyramid._records.causes import Finding
from evalpyramid._records.runs import Count

Answer: TypeAlias = int | Finding  # a number is a step

# How sure it must be of a step: very, while that comes cheap, and less as the cost grows.
_SURE = 0.95
_LEAST_SURE = 0.7
_CHEAP, _DEAR = 10, 35  # trials' worth of live calls
_SURE_OF_NO_STEP = 0.96
_SLOPE_LEFT = 0.07  # the belief in one that may remain beside a step
_BEFORE = (0.3, 0.5, 0.7, 0.93)  # chances of passing
_AFTER = {0.001: 0.95, 0.06: 0.05}  # with their prior weights
_NEVER = {0.002: 0.9, 0.03: 0.1}
_SLOPE: Finding = "no single step"
_FLAT: Finding = "fails from the start"
_PRIOR = {"step": 0.6, _SLOPE: 0.25, _FLAT: 0.15}
_BENDS = {1: 0.75, 3: 0.15, 0.5: 0.1}  # of a slope
_SHORTEST_SLOPE = 4  # calls
_ROUND = 2  # forks at once, and fresh ones on each side of a step
_OVERHEAD = 0.05  # of a trial, for each fork: it takes its time, and pays for a long prompt
_MOST_PLACES = 64  # at which a fork is weighed
_MOST_KNOWN = 4  # the task's other trials weigh as so many forks at most, for code may have changed


@dataclass(slots=True)
class _Curve:
    """The chance of passing is `high` up to `start` calls kept, and `low` from `stop` on."""

    answer: Answer
    weight: float
    high: float
    low: float
    start: float
    stop: float
    bend: float = 1

    def at(self, kept: int) -> float:
        if kept <= self.start or kept >= self.stop:
            return self.high if kept <= self.start else self.low
        left = (self.stop - kept) / (self.stop - self.start)
        return self.low + (self.high - self.low) * math.pow(left, self.bend)


def _curves(calls: int) -> Iterator[_Curve]:
    for high, (low, share) in itertools.product(_BEFORE, _AFTER.items()):
        weight = share / len(_BEFORE)
        for step in range(1, calls + 1):
            yield _Curve(step, weight * _PRIOR["step"] / calls, high, low, step - 1, step)
        for bend, part in _BENDS.items() if calls >= _SHORTEST_SLOPE else ():
            yield _Curve(_SLOPE, weight * _PRIOR[_SLOPE] * part, high, low, 0, calls, bend)
    for low, weight in _NEVER.items():
        yield _Curve(_FLAT, weight * _PRIOR[_FLAT], low, low, 0, 1)


class Search:
    """`calls` is how many the trial made, and `worth` how many a whole trial is likely to make.

    The task's `other` trials are forks that kept nothing.
    """

    def __init__(self, calls: int, worth: float, other: Count = Count(0, 0)) -> None:  # noqa: B008
        self._calls = calls
        self._worth = worth
        self._curves = [*_curves(calls)]
        self._forks: dict[int, list[bool]] = defaultdict(list)
        self._confirmed: set[int] = set()
        known = min(_MOST_KNOWN / other.trials, 1) if other.trials else 0
        self._weigh(0, known * other.passed, known * (other.trials - other.passed))

    def cost(self, kept: int) -> float:
        """In live calls."""
        return max(self._worth - kept, 1)

    def record(self, kept: int, passed: bool) -> None:
        self._forks[kept].append(passed)
        self._weigh(kept, passed, not passed)

    def _weigh(self, kept: int, passes: float, failures: float) -> None:
        for curve in self._curves:
            chance = curve.at(kept)
            curve.weight *= chance**passes * (1 - chance) ** failures
        total = sum(curve.weight for curve in self._curves)
        for curve in self._curves:
            curve.weight /= total

    def beliefs(self) -> dict[Answer, float]:
        """The likeliest first."""
        found: dict[Answer, float] = defaultdict(float)
        for curve in self._curves:
            found[curve.answer] += curve.weight
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def next_round(self) -> list[int]:
        """How many calls each of the next forks keeps. None are left once the answer is settled."""
        beliefs = self.beliefs()
        best, belief = next(iter(beliefs.items()))
        if not isinstance(best, int):
            return [] if belief >= _SURE_OF_NO_STEP else [self._most_telling()] * _ROUND
        spent = sum(self.cost(kept) * len(forks) for kept, forks in self._forks.items())
        lapse = min(max((spent / self._worth - _CHEAP) / (_DEAR - _CHEAP), 0), 1)
        if belief < _SURE - lapse * (_SURE - _LEAST_SURE) or beliefs.get(_SLOPE, 0) > _SLOPE_LEFT:
            return [self._most_telling()] * _ROUND
        # The forks that chose a step flatter it, so it must also stand up to fresh ones.
        if best not in self._confirmed:
            self._confirmed.add(best)
            return [kept for kept in (best - 1, best) if kept < self._calls] * _ROUND
        return [] if any(self._forks[best - 1]) else [best - 1] * _ROUND

    def _most_telling(self) -> int:
        """By the mutual information of its outcome with the answer, for each live call."""
        beliefs = self.beliefs()
        curves = self._merged(beliefs)
        steps = [answer for answer in beliefs if isinstance(answer, int)][: _MOST_PLACES // 4]
        places = {kept for step in steps for kept in (step - 1, step) if kept < self._calls}
        places.update(range(0, self._calls, math.ceil(2 * self._calls / _MOST_PLACES)))
        scored = []
        for kept in sorted(places):
            passing: dict[Answer, float] = defaultdict(float)
            for curve in curves:
                passing[curve.answer] += curve.weight * curve.at(kept)
            chance = sum(passing.values())
            left = sum(
                beliefs[one] * _entropy(part / beliefs[one]) for one, part in passing.items()
            )
            cost = self.cost(kept) + self._worth * _OVERHEAD
            scored.append(((_entropy(chance) - left) / cost, kept))
        return max(scored)[1]

    def _merged(self, beliefs: dict[Answer, float]) -> list[_Curve]:
        """Curves of one shape as their mean, less the answers that are ruled out."""
        merged: dict[object, _Curve] = {}
        for curve in self._curves:
            if beliefs[curve.answer] > 1e-6 and curve.weight:
                shape = curve.answer, curve.start, curve.stop, curve.bend
                mean = merged.get(shape) or merged.setdefault(shape, replace(curve, weight=0))
                mean.weight += curve.weight
                mean.high += (curve.high - mean.high) * curve.weight / mean.weight
                mean.low += (curve.low - mean.low) * curve.weight / mean.weight
        return [*merged.values()]


def _entropy(chance: float) -> float:
    return -sum(one * math.log(one) for one in (chance, 1 - chance) if one > 0)
