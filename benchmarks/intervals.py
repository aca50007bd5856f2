"""How often the 95% intervals hold the truth, and how wide they are.

python benchmarks/intervals.py [--runs 1000]
"""

import argparse
import itertools
from functools import lru_cache

import numpy as np

from evalpyramid._records.runs import Count
from evalpyramid._statistics import intervals

TASKS = (5, 20, 50)
TRIALS = ((1,), (3,), (10,), (1, 3, 10))  # the last gives the tasks these counts in turn
RATES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
# The correlation between two trials of a task: 0 if all tasks are alike, near 1 if each either
# always passes or always fails.
CORRELATIONS = (0.0, 0.2, 0.5, 0.9)
K = 3


def task_rates(source, shape, rate, correlation):
    if correlation == 0:
        return np.full(shape, rate)
    size = 1 / correlation - 1
    return source.beta(rate * size, (1 - rate) * size, shape)


def all_of(k, rate, correlation):
    """The population's pass^k."""
    if correlation == 0:
        return rate**k
    size = 1 / correlation - 1
    return np.prod([(rate * size + i) / (size + i) for i in range(k)])


@lru_cache(maxsize=100_000)
def interval(name, counts, k):
    return getattr(intervals, name)(counts, k=k)


def cell(source, runs, tasks, trials, rate, correlation):
    """Each figure's coverage and mean width in one setting."""
    trials = np.resize(trials, tasks)
    rates = task_rates(source, (runs, tasks), rate, correlation)
    samples = [
        tuple(sorted(map(Count, passed.tolist(), trials.tolist())))
        for passed in source.binomial(trials, rates)
    ]
    figures = [
        ("pass rate, this suite", "suite_interval", 1, rates.mean(axis=1)),
        ("pass rate, tasks like these", "across_tasks_interval", 1, rate),
    ]
    if trials.min() >= K:
        figures += [
            ("pass^3, this suite", "suite_interval", K, (rates**K).mean(axis=1)),
            ("pass^3, tasks like these", "across_tasks_interval", K, all_of(K, rate, correlation)),
            ("pass@3, this suite", "suite_interval_at_k", K, 1 - ((1 - rates) ** K).mean(axis=1)),
        ]
    for figure, name, k, truth in figures:
        low, high = np.array([interval(name, counts, k) for counts in samples]).T
        yield figure, np.mean((low <= truth) & (truth <= high)), np.mean(high - low)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    source = np.random.default_rng(0)
    results = {}
    for setting in itertools.product(TASKS, TRIALS, RATES, CORRELATIONS):
        for figure, coverage, width in cell(source, runs, *setting):
            results.setdefault(figure, []).append((coverage, width, setting))
    print("| Interval | Settings | Lowest coverage | Mean coverage | Mean width | Lowest at |")
    print("|---|---|---|---|---|---|")
    for figure, cells in results.items():
        coverages, widths, _ = zip(*cells, strict=True)
        lowest, _, (tasks, trials, rate, correlation) = min(cells)
        print(
            f"| {figure} | {len(cells)} | {lowest:.1%} | {np.mean(coverages):.1%} "
            f"| {np.mean(widths):.3f} | {tasks} tasks, {'/'.join(map(str, trials))} trials, "
            f"rate {rate}, correlation {correlation} |"
        )


if __name__ == "__main__":
    main()
