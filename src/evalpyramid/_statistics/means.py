"""Means of scores, with intervals that hold for skewed values, and a test of a change.

Values come as a list for each task, and none may be empty. Tasks weigh equally.
"""

from collections.abc import Hashable, Iterable, Sequence
from math import exp, fsum, inf, log, sqrt
from typing import TypeAlias

from evalpyramid._statistics.intervals import Cluster, Interval, clusters_interval, clusters_of
from evalpyramid._statistics.numerics import beta_quantile

ByTask: TypeAlias = Sequence[Sequence[float]]
# How far values of no known range are taken to reach, in spans of those seen: enough for the
# mean of five log-normal values.
_REACH = 3.0
FEWEST_PAIRS = 3  # two equal differences come by chance too often


def mean(values: Sequence[float]) -> float:
    return fsum(values) / len(values)


def suite_mean(tasks: ByTask) -> float:
    return mean([*map(mean, tasks)])


def likely_range(values: Iterable[float]) -> Interval:
    """It stands in for a range that nobody declared. Values of one sign are taken to keep it."""
    least, *rest = sorted(values)
    most = rest[-1] if rest else least
    reach = _REACH * (most - least or abs(most) or 1.0)
    low, high = least - reach, most + reach
    return max(low, 0.0) if least >= 0 else low, min(high, 0.0) if most < 0 else high


def suite_mean_interval(tasks: ByTask, between: Interval, confidence: float) -> Interval:
    """For this suite: only the agent is random."""
    trials = [Cluster(value, 1 / len(task)) for task in tasks for value in task]
    return _within(between, trials, confidence)


def across_tasks_mean_interval(
    tasks: ByTask, families: Sequence[Hashable | None], between: Interval, confidence: float
) -> Interval:
    """For tasks like these, and never narrower than for this suite. One task is no sample of
    tasks, and gets its own interval."""
    own = suite_mean_interval(tasks, between, confidence)
    clusters = clusters_of([*map(mean, tasks)], families)
    low, high = _within(between, clusters, confidence) if len(clusters) > 1 else own
    return min(low, own[0]), max(high, own[1])


def _within(between: Interval, clusters: Sequence[Cluster], confidence: float) -> Interval:
    least, span = between[0], between[1] - between[0]
    # Rounded, so that values which differ only by floating point count as equal.
    scaled = [Cluster(round((value - least) / span, 6), weight) for value, weight in clusters]
    low, high = clusters_interval(scaled, confidence)
    return least + low * span, least + high * span


def differences(base: ByTask, new: ByTask) -> list[list[float]]:
    """New less base, trial by trial. Where one run has more trials, they are dealt out in turn."""
    found = []
    for old, now in zip(base, new, strict=True):
        pairs = min(len(old), len(now))
        found.append([mean(now[i::pairs]) - mean(old[i::pairs]) for i in range(pairs)])
    return found


def change_interval(base: ByTask, new: ByTask, between: Interval, confidence: float) -> Interval:
    """For the change on this suite. It allows for rare changes as large as the range."""
    paired, span = differences(base, new), between[1] - between[0]
    low, high = suite_mean_interval(paired, (-span, span), confidence)
    change = suite_mean(new) - suite_mean(base)
    return min(low, change), max(high, change)


def chance_margin(base: ByTask, new: ByTask, confidence: float) -> float:
    """How far chance moves the mean of an unchanged agent, by Student's paired test.

    That agent's differences are symmetric however skewed its scores are, if both runs have as many
    trials. If not, the spread within the larger run shows the tail that the smaller may miss.
    """
    paired = differences(base, new)
    pairs, centre = sum(map(len, paired)), suite_mean(paired)
    if pairs < FEWEST_PAIRS:
        return inf
    variance = fsum(((d - centre) / len(task)) ** 2 for task in paired for d in task)
    uneven = fsum(
        _variance(max(old, now, key=len)) * (1 / len(old) + 1 / len(now))
        for old, now in zip(base, new, strict=True)
        if len(old) != len(now)
    )
    share = beta_quantile((pairs - 1) / 2, 0.5, 1 - confidence)
    student = sqrt((pairs - 1) * (1 - share) / share)
    return student * sqrt(max(variance * pairs / (pairs - 1), uneven)) / len(paired)


def chance_of_fall(base: ByTask, new: ByTask) -> float:
    """At most how often the mean falls so far if each task's values are dealt anew to the runs.

    It is Chernoff's bound on a permutation test. Unlike Student's test, it sees that a task which
    never varied in many trials is unlikely to do so by chance.
    """
    fall, draws = len(base) * (suite_mean(base) - suite_mean(new)), []
    for old, now in zip(base, new, strict=True):
        pool = [*old, *now]
        centre, drawn = mean(pool), min(len(old), len(now))
        weight = len(pool) / (len(old) * len(now)) * (1 if len(old) < len(now) else -1)
        draws.append((drawn, [weight * (value - centre) for value in pool]))
    largest = max(max(steps) for _, steps in draws)
    if fall <= 0 or largest <= 0:
        return 1.0

    def log_bound(tilt: float) -> float:
        total = -tilt * fall
        for drawn, steps in draws:
            top = max(steps)
            total += drawn * (tilt * top + log(mean([exp(tilt * (s - top)) for s in steps])))
        return total

    return exp(min(0.0, *(log_bound(2.0**power / largest) for power in range(-6, 7))))


def _variance(values: Sequence[float]) -> float:
    centre = mean(values)
    return fsum((value - centre) ** 2 for value in values) / (len(values) - 1)
