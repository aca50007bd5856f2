"""How often the gate ships or blocks when the true rate is exactly at the threshold.

python benchmarks/gate_errors.py [--runs 1000] [--max-trials 1000] [--only SETTING]
"""

import argparse
import random
from collections import Counter

from gate_suites import load_suites, run_gate

from evalpyramid._gate.sequential import decide_fixed
from evalpyramid._records.runs import Count, Policy, TaskRecord

# The history, and how many times longer a failure takes than a pass.
SEQUENTIAL = {
    "true history": ("true", 1.0),
    "no history": ("none", 1.0),
    "reversed history": ("reversed", 1.0),
    "slow failures": ("true", 10.0),
}
FIXED_ROUNDS = (1, 3, 10)


def sequential(suite, setting, seed, max_trials):
    history, slowdown = SEQUENTIAL[setting]
    result, _ = run_gate(
        suite.rates,
        suite.rate,
        history=history,
        seed=seed,
        max_trials=max_trials,
        failure_slowdown=slowdown,
    )
    return result.decision


def fixed(suite, rounds, seed):
    source = random.Random(seed)
    counts = {
        str(index): Count(sum(source.random() < rate for _ in range(rounds)), rounds)
        for index, rate in enumerate(suite.rates)
    }
    policy = Policy(min_pass_rate=suite.rate, confidence=0.95)
    return decide_fixed([TaskRecord(task, rounds) for task in counts], policy, counts).decision


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="per setting, over the four suites")
    parser.add_argument("--max-trials", type=int, default=1000)
    parser.add_argument("--only", choices=SEQUENTIAL, help="one sequential setting")
    options = parser.parse_args()
    suites = load_suites()
    runs = [(suites[number % len(suites)], number) for number in range(options.runs)]

    def report(setting, decisions):
        counts = Counter(decisions)
        shares = [f"{counts[decision] / options.runs:.1%}" for decision in ("ship", "block")]
        print(f"| {setting} | {' | '.join(shares)} |", flush=True)

    print("| Setting | Wrong ships | Wrong blocks |\n|---|---|---|")
    for rounds in () if options.only else FIXED_ROUNDS:
        report(f"fixed, {rounds} per task", (fixed(s, rounds, f"{rounds}/{n}") for s, n in runs))
    for setting in [options.only] if options.only else SEQUENTIAL:
        report(
            f"sequential, {setting}",
            (sequential(s, setting, f"{setting}/{n}", options.max_trials) for s, n in runs),
        )


if __name__ == "__main__":
    main()
