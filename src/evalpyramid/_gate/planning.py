"""What a claim will cost, found by running the real gate against a simulated agent."""

import heapq
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from statistics import fmean
from typing import NamedTuple

from evalpyramid._gate.sequential_decision import decide_sequential
from evalpyramid._gate.sequential_ledger import NO_TRIALS, Demands
from evalpyramid._gate.sequential_plan import SequentialPlan, trial_limit
from evalpyramid._gate.sequential_reach import fixed_rounds
from evalpyramid._records.runs import Count, Launch, Policy, TaskRecord
from evalpyramid._statistics.rates import pass_rate

_DURATION_SPREAD = 0.5  # of the logarithm of a trial's duration
_FEWEST_RUNS, _MOST_RUNS, _MOST_TRIALS = 30, 100, 10_000  # simulated for each agent
_USUAL_GAP = 0.05


@dataclass
class Prospect:
    """How the gate goes for an agent with a given true pass rate."""

    pass_rate: float
    measured: bool  # the rate is that of earlier runs
    runs: int  # simulated
    ship: float
    block: float
    undecided: float
    trials: float  # the mean
    trials_p90: int
    seconds: float | None
    cost_usd: float | None


@dataclass
class Subject:
    """What is planned for."""

    tasks: Sequence[TaskRecord]
    policy: Policy
    history: Mapping[str, Count] = field(default_factory=dict)
    run: str | None = None  # where the tasks come from
    seconds: float | None = None  # of one trial, as is the cost
    cost_usd: float | None = None


class Planner:
    def __init__(self, subject: Subject, concurrency: int) -> None:
        self.subject, self.concurrency = subject, concurrency
        self.tasks, self.policy, self.history = subject.tasks, subject.policy, subject.history
        self.limit = trial_limit(self.tasks, self.policy)
        self.fixed_rounds = fixed_rounds(self.tasks, self.policy, self.history)
        earlier = [count for count in self.history.values() if count.trials]
        self.measured_rate = pass_rate(earlier) if earlier else None

    def usual_rates(self) -> list[float]:
        """A flawless agent, a good one, a bad one and the measured one."""
        threshold = self.policy.min_pass_rate or max(
            Demands.of(self.tasks, self.policy).tasks.values()
        )
        good = threshold + min(_USUAL_GAP, (1 - threshold) / 2)
        bad = threshold - min(_USUAL_GAP, threshold / 2)
        rates = {1.0, round(good, 6), round(bad, 6), self.measured_rate}
        return sorted((rate for rate in rates if rate is not None), reverse=True)

    def prospect(self, rate: float) -> Prospect:
        source = random.Random(0)
        decisions: Counter[str] = Counter()
        trials: list[int] = []
        durations = []
        for rates in self._agents(rate):
            run = simulate(
                self.tasks,
                self.policy,
                rates,
                history=self.history,
                concurrency=self.concurrency,
                source=source,
            )
            decisions[decide_sequential(self.tasks, self.policy, run.launches).decision] += 1
            trials.append(len(run.launches))
            durations.append(run.duration)
            spent = sum(trials) >= _MOST_TRIALS and len(trials) >= _FEWEST_RUNS
            if spent or len(trials) >= (_FEWEST_RUNS if rate == 1 else _MOST_RUNS):
                break
        seconds, cost = self.subject.seconds, self.subject.cost_usd
        return Prospect(
            pass_rate=rate,
            measured=rate == self.measured_rate,
            runs=len(trials),
            ship=decisions["ship"] / len(trials),
            block=decisions["block"] / len(trials),
            undecided=decisions["undecided"] / len(trials),
            trials=fmean(trials),
            trials_p90=sorted(trials)[ceil(0.9 * len(trials)) - 1],
            seconds=None if seconds is None else fmean(durations) * seconds,
            cost_usd=None if cost is None else fmean(trials) * cost,
        )

    def _agents(self, rate: float) -> Iterator[dict[str, float]]:
        """Task rates that average to `rate` and differ as the history suggests. Without one the
        tasks are alike, which takes the most trials."""
        import numpy as np

        from evalpyramid._statistics.forecast import Forecaster
        from evalpyramid._statistics.staking import shifted

        names = [task.id for task in self.tasks]
        while self.measured_rate is None or rate in (0, 1):
            yield dict.fromkeys(names, rate)
        history = [self.history.get(name, NO_TRIALS) for name in names]
        means, doubts, *_ = Forecaster(history, min(max(rate, 0.01), 0.99)).forecast()
        size = means * (1 - means) / doubts - 1
        source = np.random.default_rng(0)
        while True:
            drawn = np.clip(source.beta(means * size, (1 - means) * size), 1e-6, 1 - 1e-6)
            yield dict(zip(names, shifted(drawn, rate, 1e-6).tolist(), strict=True))


class SimulatedRun(NamedTuple):
    launches: list[Launch]
    duration: float  # in mean durations of a passing trial


def simulate(
    tasks: Sequence[TaskRecord],
    policy: Policy,
    rates: Mapping[str, float],
    *,
    history: Mapping[str, Count],
    concurrency: int,
    source: random.Random,
    failure_slowdown: float = 1.0,
) -> SimulatedRun:
    """Drive a plan as the engine does, with trials that pass at `rates` and end out of order."""
    plan = SequentialPlan(tasks, policy, history=history, seed=source.getrandbits(32))
    launches: list[Launch] = []
    in_flight: list[tuple[float, int, bool]] = []
    clock = 0.0
    while True:
        while len(in_flight) < concurrency and (launch := plan.next()):
            passed = source.random() < rates[launch.task]
            duration = source.lognormvariate(-(_DURATION_SPREAD**2) / 2, _DURATION_SPREAD)
            end = clock + duration * (1 if passed else failure_slowdown)
            heapq.heappush(in_flight, (end, len(launches), passed))
            launches.append(launch)
        if not in_flight:
            return SimulatedRun(launches, clock)
        clock, index, passed = heapq.heappop(in_flight)
        launches[index].outcome = "passed" if passed else "failed"
        plan.record(launches[index], launches[index].outcome)
