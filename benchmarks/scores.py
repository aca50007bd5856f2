"""How often a score's 95% intervals hold the truth, and how often its rule stops a release.

python benchmarks/scores.py [--runs 1000]
"""

import argparse
import itertools
import random
from math import exp

from evalpyramid._gate.score_rules import PairedScore
from evalpyramid._gate.scores import ScoreFigures, ScoreRange, ScoreValues

TASKS = (5, 20, 50)
# Each draws a task's own mean, then a trial's value given that. Last is the mean of all tasks.
SHAPES = {
    "even": (lambda d: d.betavariate(4, 4), lambda d, m: d.betavariate(8 * m, 8 - 8 * m), 0.5),
    "near 1": (
        lambda d: 0.02 + 0.97 * d.betavariate(3, 0.3),
        lambda d, m: d.betavariate(2 * m, 2 - 2 * m),
        0.02 + 0.97 * 3 / 3.3,
    ),
    "rare ones": (lambda d: d.betavariate(0.5, 4.5), lambda d, m: float(d.random() < m), 0.1),
    "0 or 1": (lambda d: d.betavariate(4, 4), lambda d, m: float(d.random() < m), 0.5),
    "exponential, no range": (lambda d: d.uniform(5, 15), lambda d, m: d.expovariate(1 / m), 10),
    "log-normal, no range": (
        lambda d: 100 * d.lognormvariate(0, 0.7),
        lambda d, m: m * d.lognormvariate(-0.245, 0.7),
        100 * exp(0.245),
    ),
}


def run_of(dice, shape, own_means, trials, factor=1.0):
    draw = SHAPES[shape][1]
    values = [[factor * draw(dice, mean) for _ in range(trials)] for mean in own_means]
    return ScoreValues(tasks={str(task): own for task, own in enumerate(values)})


def coverage(dice, shape, tasks, trials):
    """Whether each interval holds its truth: for tasks like these, this suite, and one task."""
    own_means = [SHAPES[shape][0](dice) for _ in range(tasks)]
    score = run_of(dice, shape, own_means, trials)
    figures = ScoreFigures("s", score, ScoreRange.of(score), dict.fromkeys(score.tasks), 0, 0.95)
    intervals = (
        figures.of_suite().interval,
        figures.interval_of_suite(),
        figures.of_some(["0"]).interval,
    )
    truths = SHAPES[shape][2], sum(own_means) / tasks, own_means[0]
    return [low <= truth <= high for (low, high), truth in zip(intervals, truths, strict=True)]


def is_stopped(dice, shape, tasks, trials, factor):
    """Blocked or undecided, by a rule that tolerates no drop at all."""
    own_means = [SHAPES[shape][0](dice) for _ in range(tasks)]
    base = run_of(dice, shape, own_means, trials[0])
    new = run_of(dice, shape, own_means, trials[1], factor)
    values = [*base.tasks.values()], [*new.tasks.values()]
    paired = PairedScore(*values, 1, ScoreRange.of(new, base), 0.95)
    return paired.is_worse_than(0) or paired.why_not_within(0) is not None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs, dice = range(parser.parse_args().runs), random.Random(1)
    print("Coverage: tasks like these, this suite, one task")
    for shape, tasks, trials in itertools.product(SHAPES, TASKS, (1, 5)):
        held = zip(*(coverage(dice, shape, tasks, trials) for _ in runs), strict=True)
        print(f"{shape:22}{tasks:3} x {trials}", *(f"{sum(one) / len(runs):7.1%}" for one in held))
    plans = ((1, 1), (5, 5), (10, 1), (1, 10))
    print(f"Stopped: unchanged, with trials in base and new of {plans}; a fifth worse, at (5, 5)")
    for shape, tasks in itertools.product(SHAPES, TASKS):
        cells = [*((plan, 1.0) for plan in plans), ((5, 5), 0.8)]
        rates = (sum(is_stopped(dice, shape, tasks, *cell) for _ in runs) for cell in cells)
        print(f"{shape:22}{tasks:3}", *(f"{count / len(runs):7.1%}" for count in rates))


if __name__ == "__main__":
    main()
