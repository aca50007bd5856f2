"""The search of `why --fork`, on simulated trials whose chance of passing is known at each call.

python benchmarks/forks.py [--runs 200] [--tuning]

The search is told nothing of the task's other trials, which makes it dearer than in use.
"""

import argparse
import random
from collections import Counter
from statistics import fmean

from evalpyramid._why.forks import MAX_TRIALS
from evalpyramid._why.search import Search


def search(calls, chance, dice):
    """The answer, and its cost in trials' worth of live calls."""
    found, spent = Search(calls, calls), 0
    while forks := found.next_round():
        if spent + sum(map(found.cost, forks)) > MAX_TRIALS * calls:
            return "undecided", spent / calls
        for kept in forks:
            found.record(kept, dice.random() < chance(kept))
            spent += found.cost(kept)
    return next(iter(found.beliefs())), spent / calls


def shapes(calls, rate, step):
    """Each with the chance of passing for so many calls kept, and the right answer."""
    return {
        "step": (lambda kept: rate if kept < step else 0, step),
        "step to 5%": (lambda kept: rate if kept < step else 0.05, step),
        "straight decline": (lambda kept: rate * (1 - kept / calls), "no single step"),
        "curved decline": (lambda kept: rate * 0.05 ** (kept / calls), "no single step"),
        "never passes": (lambda kept: 0, "fails from the start"),
    }


def main(runs, first_seed):
    print("calls  rate  shape             right  wrong step  undecided  trials' worth: mean, most")
    for calls in (10, 40):
        for rate in (0.3, 0.6, 0.9):
            for shape in list(shapes(calls, rate, 1))[: None if rate == 0.3 else -1]:
                counts, costs = Counter(), []
                for seed in range(first_seed, first_seed + runs):
                    dice = random.Random(f"{calls} {rate} {shape} {seed}")
                    chance, right = shapes(calls, rate, dice.randint(1, calls))[shape]
                    answer, cost = search(calls, chance, dice)
                    counts["right"] += answer == right
                    counts["wrong"] += answer != right and isinstance(answer, int)
                    counts["undecided"] += answer == "undecided"
                    costs.append(cost)
                shares = "".join(
                    f"{counts[n] / runs:>10.1%}" for n in ("right", "wrong", "undecided")
                )
                cost = f"{fmean(costs):>8.1f}{max(costs):>6.0f}"
                print(f"{calls:>5}  {rate:.0%}   {shape:<16}{shares}{cost}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--tuning", action="store_true", help="the seeds that it was tuned on")
    given = parser.parse_args()
    main(given.runs, 0 if given.tuning else 20_000)
