"""What each task is likely to do next, and from that its chance of being drawn and the bets that
grow wealth fastest. All this steers a test's speed, and never its validity.

Many tasks of a large suite have the same counts, so the arithmetic is done once for those alike.
"""

from collections import Counter
from collections.abc import Sequence
from math import exp, log, sqrt
from operator import mul
from statistics import fmean
from typing import NamedTuple

from evalpyramid._records.runs import Count
from evalpyramid._statistics.betting import Bet
from evalpyramid._statistics.numerics import crossing, expit, log_beta

_CHANGED, _CHANGED_WEIGHT = 0.03, 5.0  # the share of tasks expected to change, and as how many
_ALIKE, _ALIKE_WEIGHT = 0.5, 4.0  # likewise for the correlation between trials of one task
_STEADY_VARIANCE = 0.006  # added to every task's, so that one that looks certain is still drawn
_USUAL_GAP = 0.04  # between a suite's rate and its threshold, before anything is known
_LEAST_GAP = 1.5  # in standard errors
_WAYS = [0.002 * 490 ** (step / 59) for step in range(60)]  # from the threshold to 100%

_Seen = tuple[Count, Count]  # of one task: in earlier runs, and in this one


class Forecast(NamedTuple):
    """The rates to expect, and how sure they are."""

    rates: list[float]  # each task's chance of passing its next trial
    doubts: list[float]  # the variance of each task's true rate
    rate: float  # of the suite
    error: float  # the standard deviation of the suite's true rate


class Forecaster:
    """Rates follow one beta distribution, fitted to the suite. A task has either kept the rate that
    it had in earlier runs or has changed, and the share that changed is learned as trials come in.
    """

    def __init__(self, history: Sequence[Count], guess: float) -> None:
        """`guess` stands in for the suite's rate until there are results."""
        self._seen = [(earlier, Count(0, 0)) for earlier in history]
        self._trusted = [True] * len(history)  # the task has probably kept its rate
        self._guess = guess
        self._changed = _CHANGED

    def add(self, task: int, passed: bool) -> None:
        earlier, now = self._seen[task]
        self._seen[task] = earlier, Count(now.passed + passed, now.trials + 1)

    def forecast(self) -> Forecast:
        a, b, tried = self._fit()
        alike = Counter(self._seen)
        found, borrowed = {}, 0.0
        for seen, kept in self._weigh_history(alike, a, b).items():
            earlier, (passed, trials) = seen
            kept_size, new_size = a + b + earlier.trials + trials, a + b + trials
            kept_rate, new_rate = (a + earlier.passed + passed) / kept_size, (a + passed) / new_size
            doubt = (
                kept * kept_rate * (1 - kept_rate) / (kept_size + 1)
                + (1 - kept) * new_rate * (1 - new_rate) / (new_size + 1)
                + kept * (1 - kept) * (kept_rate - new_rate) ** 2
            )
            found[seen] = kept * kept_rate + (1 - kept) * new_rate, doubt, kept > 0.5
            borrowed += alike[seen] * (kept / kept_size + (1 - kept) / new_size)
        rates, doubts, self._trusted = map(list, zip(*map(found.get, self._seen), strict=True))
        # What the tasks borrow from the fitted mean is an error that they share.
        shared = borrowed**2 * a * b / (tried + 1)
        return Forecast(rates, doubts, fmean(rates), sqrt(sum(doubts) + shared) / len(rates))

    def _fit(self) -> tuple[float, float, int]:
        """The beta distribution, by moments, and the number of tasks behind it."""
        tried = repeated = 0
        total, within = self._guess, 0.0
        alike = Counter(zip(self._seen, self._trusted, strict=True))
        for ((earlier, (passed, trials)), trusted), tasks in alike.items():
            if trusted:
                passed, trials = passed + earlier.passed, trials + earlier.trials
            if trials:
                tried, total = tried + tasks, total + tasks * passed / trials
            if trials > 1:
                repeated += tasks
                within += tasks * passed * (trials - passed) / (trials * (trials - 1))
        mean = total / (tried + 1)
        unlike = within / (mean * (1 - mean)) + (1 - _ALIKE) * _ALIKE_WEIGHT
        unlike = min(max(unlike / (repeated + _ALIKE_WEIGHT), 0.05), 0.95)
        size = unlike / (1 - unlike)
        return mean * size, (1 - mean) * size, tried

    def _weigh_history(self, alike: Counter[_Seen], a: float, b: float) -> dict[_Seen, float]:
        """Each task's chance of having kept its rate, by a few steps of EM."""

        def likelihood(now: Count, a: float, b: float) -> float:
            return log_beta(a + now.passed, b + now.trials - now.passed) - log_beta(a, b)

        support = {
            (old, now): likelihood(now, a + old.passed, b + old.trials - old.passed)
            - likelihood(now, a, b)
            for old, now in alike
            if old.trials and now.trials
        }
        tested = sum(alike[seen] for seen in support)
        for _ in range(3):
            prior = log((1 - self._changed) / self._changed)
            kept = {seen: expit(value + prior) for seen, value in support.items()}
            changed = sum(alike[seen] * (1 - chance) for seen, chance in kept.items())
            self._changed = (changed + _CHANGED * _CHANGED_WEIGHT) / (tested + _CHANGED_WEIGHT)
        return dict.fromkeys(alike, expit(prior)) | kept


class Stakes(NamedTuple):
    """One side's bet on whichever task is drawn."""

    stake: float
    weights: list[float]
    centres: list[float]
    mean_centre: float
    lowest: float

    def on(self, task: int) -> Bet:
        return Bet(
            self.stake, self.weights[task], self.centres[task], self.mean_centre, self.lowest
        )


def draw_chances(forecast: Forecast) -> list[float]:
    """Neyman's allocation: a task gets trials in proportion to its standard deviation."""
    spreads = [sqrt(rate * (1 - rate) + _STEADY_VARIANCE) for rate in forecast.rates]
    total = sum(spreads)
    return [spread / total for spread in spreads]


def both_stakes(
    forecast: Forecast, chances: Sequence[float], threshold: float, growth: float
) -> tuple[Stakes, Stakes]:
    """For a rate above the threshold, and for one below it. However far off the rate looks, they
    aim for no more than `growth` in log wealth per trial, which keeps a wrong forecast cheap."""
    weights = [1 / (len(chances) * chance) for chance in chances]
    rates, lead = forecast.rates, forecast.rate - threshold
    failing = [1 - rate for rate in rates]
    variance = sum(map(mul, weights, map(mul, rates, failing))) / len(rates)
    widest = growth + (growth**2 + 2 * growth * variance) ** 0.5
    above = min(widest, _gap_if_above(lead, forecast.error, 1 - threshold))
    below = min(widest, _gap_if_above(-lead, forecast.error, threshold))
    return _stakes(rates, weights, threshold, above), _stakes(
        failing, weights, 1 - threshold, below
    )


def _stakes(rates: list[float], weights: list[float], threshold: float, gap: float) -> Stakes:
    """The likelihood ratio of a rate that is `gap` above the threshold to the nearest on it."""
    hoped = shifted(rates, threshold + gap, gap / 100)
    tasks = list(zip(hoped, weights, strict=True))
    alike, total = Counter(tasks), sum(hoped)

    def centres(stake: float) -> list[float]:
        # Solves (rate - centre) / (centre * (1 - centre)) = stake * weight.
        return [
            2 * rate / (1 + tilt + sqrt((1 - tilt) * (1 - tilt) + 4 * tilt * (1 - rate)))
            for rate, weight in alike
            for tilt in [stake * weight]
        ]

    def excess(log_stake: float) -> float:
        drop = (total - sum(map(mul, centres(exp(log_stake)), alike.values()))) / len(tasks)
        return log(max(drop, 1e-300) / gap)

    stake = exp(crossing(excess, -10.0, 14.0, 0.01))
    centre_of = dict(zip(alike, centres(stake), strict=True))
    chosen = [centre_of[task] for task in tasks]
    mean = fmean(chosen)
    return Stakes(stake, weights, chosen, mean, mean - max(map(mul, weights, chosen)))


def _gap_if_above(estimate: float, error: float, room: float) -> float:
    """How far above the threshold to expect the rate, supposing that it is above."""
    gaps = [way * room for way in _WAYS]
    error = max(error, 0.05 * abs(estimate))  # no finer than the grid
    misfits = [0.5 * ((gap - estimate) / error) ** 2 for gap in gaps]
    least = min(misfits)
    # The fit, the prior, and the grid's steps, which grow with the gap.
    belief = [
        exp(least - misfit) * (1 + (gap / _USUAL_GAP) ** 2) ** -1.5 * gap
        for gap, misfit in zip(gaps, misfits, strict=True)
    ]
    # The side that is losing keeps betting, since it gives the interval its other end.
    return max(fmean(gaps, belief), min(_LEAST_GAP * error, _USUAL_GAP, room / 2))


def shifted(rates: Sequence[float], mean: float, tolerance: float) -> list[float]:
    """The rates with their odds scaled alike, so that they average to `mean`."""
    alike = [((1 - rate) / rate, tasks) for rate, tasks in Counter(rates).items()]

    def excess(shift: float) -> float:
        scale = exp(-shift)
        return sum([tasks / (1 + against * scale) for against, tasks in alike]) / len(rates) - mean

    reach = 2.0 if excess(-2.0) < 0 < excess(2.0) else 25.0
    scale = exp(-crossing(excess, -reach, reach, tolerance))
    return [1 / (1 + (1 - rate) / rate * scale) for rate in rates]
