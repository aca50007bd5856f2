"""Results side by side: by variant, and by kind of variation."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from evalpyramid._gate.figures import Outcomes, TaskFigures
from evalpyramid._gate.results import Results
from evalpyramid._records.runs import Spend, TaskRecord
from evalpyramid._statistics.intervals import Interval, suite_interval
from evalpyramid._statistics.rates import pass_rate


@dataclass
class Breakdown:
    name: str
    outcomes: Outcomes
    pass_rate: float
    interval: Interval  # for these tasks
    mean_seconds: float | None
    running: Spend


def by_variant(results: Results) -> list[Breakdown]:
    return _breakdown(results, lambda task: task.variant)


def by_variation(results: Results) -> list[Breakdown]:
    """With the tasks as they were written, for comparison."""
    varied = {task.record.family for task in results.tasks if task.record.variation}

    def kind(task: TaskRecord) -> str | None:
        original = task.family in varied and not task.swept
        return task.variation or ("original" if original else None)

    return _breakdown(results, kind) if varied else []


def _breakdown(results: Results, key: Callable[[TaskRecord], str | None]) -> list[Breakdown]:
    groups: dict[str, list[TaskFigures]] = defaultdict(list)
    for task in results.tasks:
        if task.outcomes.planned and (name := key(task.record)):
            groups[name].append(task)
    return [_summed(name, tasks, results.confidence) for name, tasks in groups.items()]


def _summed(name: str, tasks: list[TaskFigures], confidence: float) -> Breakdown:
    counts = [task.outcomes.count for task in tasks]
    timed = sum(task.timed for task in tasks)
    return Breakdown(
        name,
        sum((task.outcomes for task in tasks), Outcomes()),
        pass_rate(counts),
        suite_interval(counts, confidence=confidence),
        sum(task.total_seconds for task in tasks) / timed if timed else None,
        sum((task.running + task.reused_running for task in tasks), Spend()),
    )


def divergent(results: Results) -> dict[str, list[TaskFigures]]:
    """The cases whose variants passed at different rates, the widest gap first."""
    cases: dict[str, list[TaskFigures]] = defaultdict(list)
    for task in results.tasks:
        record = task.record
        if record.variant and task.outcomes.planned and not task.outcomes.pending:
            family = TaskRecord(record.family or record.id).name.removesuffix("[]")
            cases[" ".join(filter(None, (family, record.variation, record.swept)))].append(task)

    def gap(tasks: list[TaskFigures]) -> float:
        rates = [task.outcomes.passed / task.outcomes.planned for task in tasks]
        return max(rates) - min(rates)

    return {n: t for n, t in sorted(cases.items(), key=lambda case: -gap(case[1])) if gap(t)}
