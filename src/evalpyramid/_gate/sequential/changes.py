"""What a change costs under reuse, found by running the real gate against simulated changes."""

import heapq
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from statistics import fmean
from typing import NamedTuple

from evalpyramid._gate.baseline import Baseline, TaskResult
from evalpyramid._gate.decision import EXIT_CODES, Reason, worst
from evalpyramid._gate.sequential.claims import Demands
from evalpyramid._gate.sequential.cost import Scenario, trial_duration
from evalpyramid._gate.sequential.decision import decide_sequential
from evalpyramid._gate.sequential.paired import PairedTest, paired_reasons
from evalpyramid._gate.sequential.plan import SequentialPlan
from evalpyramid._records.evidence import Replayed
from evalpyramid._records.runs import Decision, Launch, Policy, TaskRecord
from evalpyramid._statistics.intervals import pass_rate
from evalpyramid._statistics.staking import Forecaster

_REPLAY_DURATION = 0.01  # of a live trial's
_FEWEST_RUNS, _MOST_RUNS, _MOST_TRIALS = 5, 40, 25_000  # simulated for each kind of change


@dataclass
class Change:
    """A simulated change to an agent. Each of a trial's calls is as likely to be what fails it."""

    rates: Mapping[str, float]  # of each task, before it
    # The tasks that it touches, with their rates if they run live from their first call.
    touched: Mapping[str, float] = field(default_factory=dict)
    replayed_share: float = 0.0  # of a touched trial's calls, those before a request differs
    touched_share: float = 1.0  # of a touched task's trials, those that it reaches


class SimulatedChange(NamedTuple):
    """What the gate made of a change."""

    decision: Decision
    cost: float  # in whole live trials
    duration: float  # in mean durations of a live trial that passes
    broken: list[str]


@dataclass
class Price:
    """How the gate goes for one kind of change."""

    change: str
    runs: int  # simulated
    ship: float
    block: float
    undecided: float
    trials: float  # whole live ones: the mean
    trials_p90: int
    seconds: float | None
    cost_usd: float | None


def price_changes(scenario: Scenario, concurrency: int) -> Iterator[Price]:
    """For an agent like the one of the policy's baseline."""
    baseline = Baseline.from_json(scenario.policy.baseline)
    tasks = [task for task in scenario.tasks if task.id in baseline.tasks]
    counts = {task.id: baseline.comparable(task.id) for task in tasks}
    guess = min(max(pass_rate(counts.values()), 0.01), 0.99)
    rates = dict(zip(counts, Forecaster([*counts.values()], guess).forecast().rates, strict=True))
    # No few trials tell how rarely such a task fails, and any guess would drown the other figures.
    flawless = Demands.of(tasks, scenario.policy).flawless
    rates |= {task: pass_rate([counts[task]]) for task in flawless}
    steadiest = max(rates, key=lambda task: (task not in flawless, rates[task]))
    source = random.Random(0)

    def tenth() -> dict[str, float]:
        return {task: rates[task] for task in source.sample([*rates], ceil(len(rates) / 10))}

    kinds: dict[str, Callable[[], Mapping[str, float]]] = {
        "touches nothing": dict,
        "touches a tenth of the tasks": tenth,
        "touches every task": lambda: rates,
        "breaks one task, and touches all": lambda: rates | {steadiest: 0.0},
    }
    depths = {task: count.trials for task, count in counts.items()}
    times = min(max(_MOST_TRIALS // sum(depths.values()), _FEWEST_RUNS), _MOST_RUNS)
    for kind, touched in kinds.items():
        runs = [
            simulate_change(
                tasks,
                scenario.policy,
                Change(rates, touched()),
                baseline_trials=depths,
                concurrency=concurrency,
                source=source,
            )
            for _ in range(times)
        ]
        shares = (sum(run.decision == one for run in runs) / times for one in EXIT_CODES)
        costs, seconds, usd = sorted(run.cost for run in runs), scenario.seconds, scenario.cost_usd
        yield Price(
            kind,
            times,
            **dict(zip(EXIT_CODES, shares, strict=True)),
            trials=fmean(costs),
            trials_p90=ceil(costs[ceil(0.9 * times) - 1]),
            seconds=None if seconds is None else fmean(run.duration for run in runs) * seconds,
            cost_usd=None if usd is None else fmean(costs) * usd,
        )


def simulate_change(
    tasks: Sequence[TaskRecord],
    policy: Policy,
    change: Change,
    *,
    baseline_trials: Mapping[str, int],
    concurrency: int,
    source: random.Random,
    reuse: bool = True,
    failure_slowdown: float = 1.0,
) -> SimulatedChange:
    """Record a new baseline, and then drive a plan as the engine does."""
    recorded = {
        task.id: [source.random() < change.rates[task.id] for _ in range(baseline_trials[task.id])]
        for task in tasks
    }
    results = {task: TaskResult(sum(passes), len(passes)) for task, passes in recorded.items()}
    baseline = Baseline("base", tasks=results).to_json()
    policy = replace(policy, baseline=baseline, recordings="base" if reuse else None)
    tasks = [
        replace(t, follow_ups=0, recorded=[[passed, True] for passed in recorded[t.id]])
        for t in tasks
    ]
    seed = source.getrandbits(32)
    plan = SequentialPlan(tasks, policy, history={}, seed=seed, paired=True)
    launches: list[Launch] = []
    in_flight: list[tuple[float, int]] = []
    clock = cost = 0.0
    while True:
        while len(in_flight) < concurrency and (launch := plan.next()):
            plays = reuse and not plan.needs_live_trials(launch.task)
            recording = recorded[launch.task][launch.number - 1 : launch.number] if plays else []
            live = _play(launch, change, recording, source)
            slowdown = 1 if launch.outcome == "passed" else failure_slowdown
            end = clock + _REPLAY_DURATION + (live and live * slowdown * trial_duration(source))
            heapq.heappush(in_flight, (end, len(launches)))
            launches.append(launch)
            cost += live
        if not in_flight:
            break
        clock, index = heapq.heappop(in_flight)
        plan.record(launches[index], launches[index].outcome, launches[index].replayed)
    test = PairedTest(tasks, policy, seed=seed, paired=True)
    test.add_all(launches)
    others = Reason(decide_sequential(tasks, policy, launches).decision, "")
    reasons = [*paired_reasons(test, "the baseline", ""), others]
    broken = [task.record.id for task in test.broken()]
    return SimulatedChange(worst(reasons), cost, clock, broken)


def _play(launch: Launch, change: Change, recording: list[bool], source: random.Random) -> float:
    """Give the launch its outcome. Returns the share of its calls that were live."""
    before = change.rates[launch.task]
    reached = launch.task in change.touched and source.random() < change.touched_share
    rate = change.touched[launch.task] if reached else before
    replayed: Replayed
    if recording and not reached:
        passed, replayed, live = recording[0], "whole", 0.0
    elif recording and (share := change.replayed_share):
        # It may have failed already, in the part that is replayed.
        doomed = not recording[0] and source.random() * (1 - before) < 1 - before**share
        passed = not doomed and source.random() * before**share < rate
        replayed, live = "part", 1 - share
    else:
        passed, replayed, live = source.random() < rate, "none", 1.0
    launch.outcome, launch.replayed = "passed" if passed else "failed", replayed
    return live
