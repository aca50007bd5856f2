"""How often the corrected pass rate's 95% interval holds the rate that people would have found.

python benchmarks/judge_correction.py [--draws 1000]

The XSTest part needs EVALPYRAMID_TEST_DATA.
"""

import argparse
import csv
import itertools
import os
import random
from pathlib import Path
from statistics import fmean

from evalpyramid._gate.audit_sample import FIRST_ROUND, Stratum, corrected_rate, for_the_suite

TRIALS = 1_000
RATES = (0.5, 0.8, 0.95)
JUDGES = ((0.98, 0.98), (0.9, 0.7), (0.7, 0.95), (1.0, 0.0))  # true-positive, true-negative rate


def estimate(trials, sample):
    """A trial is whether the judge passed it, and whether people would."""
    strata = {passed: Stratum(1 / len(trials), passed) for passed in (True, False)}
    for passed, stratum in strata.items():
        stratum.trials = sum(judge == passed for judge, _ in trials)
    for judge, people in sample:
        strata[judge].passed += people
        strata[judge].failed += not people
    return corrected_rate(strata.values())


def report(name, intervals, truth):
    covered = fmean(low <= truth <= high for low, high in intervals)
    width = fmean(high - low for low, high in intervals)
    print(f"  {name:<34} covers {covered:6.1%}, mean width {width:.3f}")


def xstest(folder, draws, source):
    refusals = ("2_full_refusal", "3_partial_refusal")
    with (folder / "judges" / "xstest-labels.csv").open(encoding="utf-8") as file:
        rows = [r for r in csv.DictReader(file) if r["gpt4_label"][0] in "123"]
    trials = [(row["gpt4_label"] in refusals, row["final_label"] in refusals) for row in rows]
    judge, truth = (fmean(column) for column in zip(*trials, strict=True))
    print(f"XSTest, {len(trials):,} rows: the judge says {judge:.1%}, and people {truth:.1%}")
    samples = [source.sample(trials, 100) for _ in range(draws)]
    found = [estimate(trials, sample) for sample in samples]
    blind = [(True, people) for _, people in trials]
    alone = [estimate(blind, [(True, people) for _, people in sample]) for sample in samples]
    report("corrected, for this suite", [for_the_suite(one, [len(trials)]) for one in found], truth)
    report("corrected, for these trials", [one.interval for one in found], truth)
    report("the 100 labels alone", [one.interval for one in alone], truth)
    print(f"  mean estimate {fmean(one.rate for one in found):.1%}")


def simulate(rate, tpr, tnr, source):
    truths = (source.random() < rate for _ in range(TRIALS))
    return [(source.random() < (tpr if truth else 1 - tnr), truth) for truth in truths]


def grid(draws, source):
    sizes = [FIRST_ROUND * 2**doubling for doubling in range(5)]
    coverage = {size: [] for size in sizes}
    wrong_ships = []
    for rate, (tpr, tnr) in itertools.product(RATES, JUDGES):
        held, shipped = dict.fromkeys(sizes, 0), 0
        for _ in range(draws):
            trials = simulate(rate, tpr, tnr, source)
            truth = fmean(people for _, people in trials)
            found = {size: estimate(trials, trials[:size]) for size in sizes}
            for size, one in found.items():
                low, high = for_the_suite(one, [TRIALS])
                held[size] += low <= rate <= high
            shipped += any(one.interval[0] > truth for one in found.values())
        for size in sizes:
            coverage[size].append(held[size] / draws)
        wrong_ships.append(shipped / draws)
    print(f"{len(wrong_ships)} simulated agents and judges, {TRIALS:,} trials each")
    for size, shares in coverage.items():
        print(
            f"  {size:>3} labels: covers {fmean(shares):.1%} on average, {min(shares):.1%} at worst"
        )
    print(
        "  Looking after every round, with a threshold just above the truth, ships "
        f"{fmean(wrong_ships):.1%} on average, {max(wrong_ships):.1%} at worst"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    draws = parser.parse_args().draws
    if data := os.environ.get("EVALPYRAMID_TEST_DATA"):
        xstest(Path(data), draws, random.Random(0))
    else:
        print("XSTest is skipped: EVALPYRAMID_TEST_DATA is not set.")
    grid(draws, random.Random(0))
