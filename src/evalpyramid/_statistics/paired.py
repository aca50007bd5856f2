"""Betting that a run's trials, each less a reference from the baseline, average above a floor.

To bet that they average below it, swap passes and failures on both sides.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import log, log1p, sqrt
from typing import NamedTuple

from evalpyramid._records.runs import Count
from evalpyramid._statistics.numerics import crossing, log_sum

_STAKES = (0.9, 0.7, 0.5, 0.3, 0.15, 0.07, 0.03, 0.01)
_SPREAD = 0.4  # of the logarithm of the best stake, about its guess
_UNFORESEEN = 0.1  # the share of the wealth that is spread evenly over the stakes
_DISCOUNT = 1.35  # trials: one for the rate being estimated, and the rest for skew


class Use(NamedTuple):
    """How often a task's baseline has been the reference: one trial of it, or its mean."""

    singly: int = 0
    as_mean: int = 0


class Look(NamedTuple):
    """Each stake's log wealth after so many turns, were the floor zero."""

    turns: int
    gains: Sequence[float]

    def wealth(self, floor: float) -> float:
        turns = self.turns
        return log_sum(
            [gain - turns * log1p(s * floor) for s, gain in zip(_STAKES, self.gains, strict=True)]
        )

    def highest_floor(self, bar: float) -> float:
        """At which the wealth reaches `bar`: one end of a confidence sequence."""
        return crossing(lambda floor: bar - self.wealth(floor), -1.0, 1.0, 1e-4)


def first_look(gap: float, variance: float) -> Look:
    """Most of the wealth is on the stakes that suit differences which lie `gap` above the floor."""
    best = min(max(gap / (variance + gap / 2 + 1e-9), _STAKES[-1]), _STAKES[0])
    fits = [1 / (1 + (log(stake / best) / _SPREAD) ** 4) for stake in _STAKES]
    even = _UNFORESEEN / len(_STAKES)
    return Look(0, [log(even + (1 - _UNFORESEEN) * fit / sum(fits)) for fit in fits])


def next_look(look: Look, difference: float, base: Count, before: Use, after: Use) -> Look:
    """After one more turn, of a task whose baseline is `base`."""
    steps = _steps(difference, base, before, after)
    return Look(look.turns + 1, [a + b for a, b in zip(look.gains, steps, strict=True)])


@lru_cache(maxsize=4096)
def _steps(difference: float, base: Count, before: Use, after: Use) -> list[float]:
    return [
        log1p(stake * difference) - _owed(base, stake, after) + _owed(base, stake, before)
        for stake in _STAKES
    ]


def _owed(base: Count, stake: float, use: Use) -> float:
    """A single trial's luck is in the bet that it serves, once. A mean's is in every bet."""
    if not use.as_mean:
        return 0.0
    return allowance(base, stake * sum(use)) - allowance(base, stake * use.singly)


def allowance(base: Count, stake: float) -> float:
    """The log wealth that `stake` could win from the baseline's bad luck alone.

    It is the most that a true rate above the observed one gains, less how unlikely that rate is.
    """
    passed, trials = base
    if trials == 1:  # which says nothing of how the task varies
        return 0.0 if passed else stake - log1p(stake)
    seen, weight = passed / trials, trials - _DISCOUNT
    if not stake or passed == trials:
        return 0.0
    lead = stake - weight
    rate = (lead + sqrt(lead * lead + 4 * stake * weight * seen)) / (2 * stake)
    unlikely = (1 - seen) * log((1 - seen) / (1 - rate)) + (seen * log(seen / rate) if seen else 0)
    return stake * (rate - seen) - weight * unlikely
