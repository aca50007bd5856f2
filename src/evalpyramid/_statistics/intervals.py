"""Pass rates, and intervals on them that hold with few tasks, few trials and rates near 100%.

The rates are unbiased, and tasks weigh equally, whatever their number of trials. An interval
answers one of two questions. *This suite:* the tasks are fixed and only the agent is random.
*Tasks like these:* the tasks are a sample too. Counts must not be empty, and every task needs at
least k trials.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from math import fsum, hypot, log, perm, sqrt
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

from evalpyramid._records.runs import Count
from evalpyramid._statistics.numerics import beta_quantile

Interval: TypeAlias = tuple[float, float]


class Cluster(NamedTuple):
    """Tasks that were sampled as one."""

    mean: float
    tasks: float  # its weight


def binomial_interval(count: Count, *, confidence: float = 0.95) -> Interval:
    """Clopper and Pearson's exact interval for one task or one check."""
    return _exact(count.passed, count.trials, (1 - confidence) / 2)


def suite_interval(counts: Iterable[Count], *, k: int = 1, confidence: float = 0.95) -> Interval:
    """For pass^k on this suite.

    Tasks with about as many trials form a stratum, so that a task with one trial is not taken to
    be as well known as the rest. The strata's margins add in quadrature.
    """
    strata: defaultdict[int, list[Count]] = defaultdict(list)
    for count in counts:
        strata[count.trials.bit_length()].append(count)
    every = [count for stratum in strata.values() for count in stratum]
    below, above = [], []
    for stratum in strata.values():
        rate, share = pass_hat_k(stratum, k), len(stratum) / len(every)
        low, high = _stratum_interval(stratum, k, (1 - confidence) / 2)
        below.append(share * (rate - low))
        above.append(share * (high - rate))
    rate = pass_hat_k(every, k)
    return max(0.0, rate - hypot(*below)), min(1.0, rate + hypot(*above))


def across_tasks_interval(
    counts: Iterable[Count],
    *,
    k: int = 1,
    families: Sequence[Hashable | None] | None = None,
    confidence: float = 0.95,
) -> Interval:
    """For pass^k on tasks like these. A task whose family is None is a cluster of its own."""
    rates = [all_pass(count, k) for count in counts]
    return mean_interval(rates, families=families, confidence=confidence)


def suite_interval_at_k(counts: Iterable[Count], *, k: int, confidence: float = 0.95) -> Interval:
    """For pass@k on this suite."""
    return _mirror(suite_interval(map(failures, counts), k=k, confidence=confidence))


def mean_interval(
    values: Sequence[float],
    *,
    families: Sequence[Hashable | None] | None = None,
    confidence: float = 0.95,
) -> Interval:
    """For the mean of the population that a sample of values from 0 to 1 came from."""
    return clusters_interval(clusters_of(values, families), confidence)


def clusters_interval(clusters: Sequence[Cluster], confidence: float) -> Interval:
    tail = (1 - confidence) / 2
    mirrored = [Cluster(1 - mean, tasks) for mean, tasks in clusters]
    return _lowest_mean(clusters, tail), 1 - _lowest_mean(mirrored, tail)


def score_margin(variance: float, step: float, tail: float) -> float:
    """How far an estimate can be from the truth, if it moves in steps of at most `step`.

    A truth that is d away can have d * step more variance than was seen, so a run in which nothing
    varied still gets a margin. Solves d = z * sqrt(variance + d * step), with the second term
    raised where it would fall short of the exact margin for such a run.
    """
    z = NormalDist().inv_cdf(1 - tail)
    half = max(z * z, -log(tail)) * step / 2
    return half + sqrt(half * half + z * z * variance)


def within_variance(counts: Sequence[Count], k: int = 1) -> float:
    """The variance of the suite's pass^k from run to run.

    It is unbiased for tasks with 2k trials or more. The others cannot show how much of their
    spread lies between tasks, so all of it counts.
    """
    total, short = 0.0, []
    for count, tasks in Counter(counts).items():
        if count.trials >= 2 * k:
            total += tasks * (all_pass(count, k) ** 2 - all_pass(count, 2 * k))
        else:
            short.append((all_pass(count, k), tasks * k / count.trials))
    if short:
        weight = fsum(share for _, share in short)
        rate = fsum(value * share for value, share in short) / weight
        total += weight * rate * (1 - rate)
    return max(0.0, total) / len(counts) ** 2


def _stratum_interval(counts: Sequence[Count], k: int, tail: float) -> Interval:
    # Tasks that are all alike vary most (Hoeffding, 1956), so the binomial interval always holds.
    size = len(counts) * min(count.trials for count in counts) / k
    rate = pass_hat_k(counts, k)
    low, high = _exact(rate * size, size, tail)
    if len(counts) == 1 or all(count.trials < 2 * k for count in counts):
        return low, high
    # It is far too wide if most tasks always pass or always fail, which repeated trials can show.
    margin = score_margin(within_variance(counts, k), 1 / size, tail)
    return max(low, rate - margin), min(high, rate + margin)


def clusters_of(
    values: Sequence[float], families: Sequence[Hashable | None] | None
) -> list[Cluster]:
    alone, together = [], defaultdict(list)
    for value, family in zip(values, families or [None] * len(values), strict=True):
        if family is None:
            alone.append(Cluster(value, 1))
        else:
            together[family].append(value)
    return alone + [Cluster(fsum(group) / len(group), len(group)) for group in together.values()]


def _lowest_mean(clusters: Sequence[Cluster], tail: float) -> float:
    """Gaffke's bound: a Bayesian bootstrap with one more cluster, which fails outright.

    The bootstrap distribution is replaced by the beta with the same mean and variance. That is
    exact when the values are 0 and 1, where it is Clopper and Pearson's bound.
    """
    top = max(mean for mean, _ in clusters)
    if top <= 0:
        return 0.0
    largest = max(tasks for _, tasks in clusters)
    padded = [*clusters, Cluster(0.0, largest)]
    total = sum(tasks for _, tasks in padded)
    if all(mean == top for mean, _ in clusters):
        return top * beta_quantile(total / largest - 1, 1, tail)
    centre = fsum(mean / top * tasks for mean, tasks in padded) / total
    spread = fsum(((mean / top - centre) * tasks / total) ** 2 for mean, tasks in padded)
    size = centre * (1 - centre) / (spread * len(padded) / (len(padded) + 1)) - 1
    return top * beta_quantile(centre * size, (1 - centre) * size, tail)


def _exact(passed: float, trials: float, tail: float) -> Interval:
    failed = trials - passed
    return beta_quantile(passed, failed + 1, tail), 1 - beta_quantile(failed, passed + 1, tail)


def _mirror(interval: Interval) -> Interval:
    return 1 - interval[1], 1 - interval[0]


def pass_rate(counts: Iterable[Count]) -> float:
    return pass_hat_k(counts, 1)


def pass_hat_k(counts: Iterable[Count], k: int) -> float:
    """The chance that k trials of a task all pass. Every task needs at least k trials."""
    alike = Counter(counts)
    return fsum(all_pass(count, k) * tasks for count, tasks in alike.items()) / alike.total()


def pass_at_k(counts: Iterable[Count], k: int) -> float:
    """The chance that at least one of k trials of a task passes."""
    return pass_rate(counts) if k == 1 else 1 - pass_hat_k(map(failures, counts), k)


def all_pass(count: Count, k: int) -> float:
    """One task's pass^k: the share of the sets of k trials that hold no failure."""
    return perm(count.passed, k) / perm(count.trials, k)


def failures(count: Count) -> Count:
    return Count(count.trials - count.passed, count.trials)
