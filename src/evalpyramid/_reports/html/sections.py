"""The figures of the page's sections: charts, the pyramid, trends and examples of failure."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice

from evalpyramid._gate.results import CheckFigures, ErrorFigures, Results
from evalpyramid._gate.summary import Summary, summarize
from evalpyramid._records.describe import counted, duration, shorten
from evalpyramid._records.grades import GRADERS, Grader, Verdict
from evalpyramid._records.runs import Count, Decision, RunRecord, TrialRecord
from evalpyramid._records.values import as_text, is_missing
from evalpyramid._reports.failures import weightiest_first
from evalpyramid._statistics.intervals import Interval
from evalpyramid._store.store import Store

_MOST_POINTS = 10
_MOST_BARS = 24
_MOST_TICKS = 5
_STEPS = (1, 1.5, 2, 3, 5, 7)  # within a power of ten
_MOST_RUNS = 10
_MOST_SEARCHED = 100
_MOST_EXAMPLES = 12
_MOST_LINES = 8
_MOST_CHARACTERS = 500


@dataclass
class Point:
    """A rate on a line chart."""

    x: float  # from 0 to 1
    label: str
    rate: float
    interval: Interval | None


@dataclass
class Bar:
    """The trials within one range of durations."""

    title: str
    trials: int
    tick: str  # its lower edge, where there is room to write it


def curves(results: Results) -> tuple[list[Point], list[Point]] | None:
    """pass^k and pass@k. A sequential run gives flaky tasks more trials, which would bias them."""
    largest = results.largest_k
    if largest < 2 or results.run.sequential:
        return None
    step = next(step for step in (1, 2, 5, 10) if largest <= step * _MOST_POINTS)
    between = [k for k in range(step, largest, step) if largest - k > step / 2]
    places = {k: (k - 1) / (largest - 1) for k in (1, *between, largest)}.items()
    return (
        [Point(x, str(k), results.pass_hat(k), results.interval_of_pass_hat(k)) for k, x in places],
        [Point(x, str(k), results.pass_at(k), results.interval_of_pass_at(k)) for k, x in places],
    )


def histogram(seconds: Sequence[float]) -> list[Bar]:
    """On a scale of ratios, since one time-out would flatten any other."""
    edges = [0.0, *(step * 10.0**power for power in range(-3, 7) for step in _STEPS)]
    if not seconds:
        return []
    while True:
        counts = Counter(bisect_right(edges, max(time, 0)) - 1 for time in seconds)
        first, last = max(min(counts) - 1, 0), min(max(counts) + 1, len(edges) - 1)
        if last - first < _MOST_BARS:
            break
        edges = [0.0, *edges[1::2]]
    labels = ["0", *map(duration, edges[1:]), "more"]
    labels[2] = labels[2] if labels[2] != labels[3] else "1.5 ms"
    every = (last - first) // _MOST_TICKS + 1
    return [
        Bar(f"{labels[n]} to {labels[n + 1]}", counts[n], "" if (n - first) % every else labels[n])
        for n in range(first, last + 1)
    ]


@dataclass
class Layer:
    """A grader, with the verdicts that it gave in this run and what they cost."""

    grader: Grader
    checks: list[CheckFigures]
    verdicts: Counter[Verdict]
    usd: float | None  # for all its verdicts

    @property
    def given(self) -> int:
        return self.verdicts["pass"] + self.verdicts["fail"] + self.verdicts["unknown"]

    @property
    def usd_per_verdict(self) -> float | None:
        return self.usd / self.given if self.given and self.usd is not None else None


def layers(results: Results) -> list[Layer]:
    """From the top down. People's time is not metered, nor is an imported file's grading."""
    costs = {"code": 0.0, "judge": results.judging.usd} if results.run.origin == "pytest" else {}
    found = []
    for grader in reversed(GRADERS):
        checks = [check for check in results.checks if check.grader == grader]
        verdicts: Counter[Verdict] = Counter()
        for check in checks:
            verdicts.update(check.verdicts)
        found.append(Layer(grader, checks, verdicts, costs.get(grader)))
    return found


@dataclass
class PastRun:
    """The figures of one run in a trend."""

    run: RunRecord
    decision: Decision
    pass_rate: float
    interval: Interval | None
    trials: int
    usd: float | None
    mean_seconds: float | None
    scripted: bool
    tasks: dict[str, Count]


@dataclass
class Trend:
    """A run among the earlier runs of its suite. Later runs do not change its page."""

    runs: list[PastRun]  # oldest first

    @property
    def points(self) -> list[Point]:
        last = len(self.runs) - 1
        return [
            Point(index / last, str(index + 1), past.pass_rate, past.interval)
            for index, past in enumerate(self.runs)
        ]

    @property
    def unsteady(self) -> list[str]:
        """The tasks whose rate has moved, the furthest first."""
        moved = {}
        for task in self.runs[-1].tasks:
            counts = [past.tasks[task] for past in self.runs if task in past.tasks]
            rates = [passed / trials for passed, trials in counts]
            moved[task] = max(rates) - min(rates)
        return sorted(filter(moved.get, moved), key=lambda task: -moved[task])


def read_trend(store: Store, summary: Summary) -> Trend | None:
    """Of the runs that share at least half of their tasks, and of this run's, with it."""
    run, tasks = summary.results.run, {task.record.id for task in summary.results.tasks}
    if (present := _past(summary)) is None:
        return None
    found = [present]
    older = dropwhile(lambda other: other.id != run.id, store.runs.all())
    for other in islice(older, 1, _MOST_SEARCHED):
        theirs = store.runs.task_ids(other.id)
        alike = 2 * len(tasks.intersection(theirs)) >= max(len(tasks), len(theirs))
        if alike and (past := _past(summarize(store, other))):
            found.append(past)
        if len(found) == _MOST_RUNS:
            break
    return Trend(found[::-1]) if len(found) > 1 else None


def _past(summary: Summary) -> PastRun | None:
    results = summary.results
    if results.pass_rate is None:
        return None
    timed = sum(task.timed for task in results.tasks)
    return PastRun(
        results.run,
        summary.gate.decision,
        results.pass_rate,
        results.interval,
        results.outcomes.planned,
        results.cost_usd,
        sum(task.total_seconds for task in results.tasks) / timed if timed else None,
        any(task.record.scripted for task in results.tasks),
        {task.record.id: task.outcomes.count for task in results.tasks if task.outcomes.planned},
    )


@dataclass
class Example:
    """A check that did not pass, or a kind of error, with one trial to look at."""

    title: str
    verdict: Verdict
    extent: str
    task: str
    number: int
    message: str
    reply: str
    check: CheckFigures | None = None


def read_examples(store: Store, results: Results) -> tuple[list[Example], int]:
    """The weightiest few, and how many more there are."""
    groups = weightiest_first(results.checks)
    found = [_of_check(store, check, verdict) for check, verdict in groups[:_MOST_EXAMPLES]]
    found += [_of_error(store, error) for error in results.errors if error.kind]
    return found, len(groups[_MOST_EXAMPLES:])


def _of_check(store: Store, check: CheckFigures, verdict: Verdict) -> Example:
    trial = store.trials.get(check.examples[verdict])
    given = {result.name: result for result in trial.grade.checks} if trial.grade else {}
    result = given.get(check.name)
    message = result.message if result and result.verdict == verdict else "A person said so."
    tasks = sum(bool(verdicts[verdict]) for verdicts in check.by_task.values())
    said = "Failed" if verdict == "fail" else "Unknown"
    extent = f"{said} in {check.verdicts[verdict]:,} of {counted(check.total, 'trial')}"
    extent += f", in {counted(tasks, 'task')}" if tasks > 1 else ""
    return Example(check.title, verdict, extent, *_shown(store, trial, message), check)


def _of_error(store: Store, error: ErrorFigures) -> Example:
    trial = store.trials.get(error.example)
    message = trial.evidence.failure.message if trial.evidence.failure else ""
    title, extent = f"The {error.who} erred ({error.kind})", f"In {counted(error.trials, 'trial')}"
    return Example(title, "unknown", extent, *_shown(store, trial, message))


def _shown(store: Store, trial: TrialRecord, message: str) -> tuple[str, int, str, str]:
    def brief(text: str) -> str:
        lines = [line for line in store.redactor.text(text).split("\n") if line.strip()]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = ["…"]
        return shorten("\n".join(lines), _MOST_CHARACTERS)

    reply = "" if is_missing(trial.evidence.reply) else as_text(trial.evidence.reply)
    return trial.task, trial.number, brief(message), brief(reply)
