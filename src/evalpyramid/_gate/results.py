"""A run's results: its figures, with the rates and intervals that follow from them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from evalpyramid._gate.figures import (
    CheckFigures,
    ErrorFigures,
    Outcomes,
    TaskFigures,
    tally_checks,
    tally_errors,
)
from evalpyramid._gate.sequential_decision import SequentialResult, decide_fixed, decide_sequential
from evalpyramid._records.describe import distinct_names
from evalpyramid._records.runs import Count, Grading, Launch, Policy, RunRecord, Spend, TaskRecord
from evalpyramid._statistics import intervals, rates
from evalpyramid._statistics.intervals import Interval
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Tally

_LARGEST_K = 100


@dataclass
class Results:
    run: RunRecord
    grading: Grading
    policy: Policy
    tasks: list[TaskFigures]
    tallies: list[Tally]
    launches: list[Launch]  # of a sequential run

    @cached_property
    def outcomes(self) -> Outcomes:
        return sum((task.outcomes for task in self.tasks), Outcomes())

    @cached_property
    def checks(self) -> list[CheckFigures]:
        return tally_checks(self.tallies)

    @cached_property
    def scripted(self) -> list[str]:
        return distinct_names(task.record.scripted_part for task in self.tasks)

    @cached_property
    def errors(self) -> list[ErrorFigures]:
        return tally_errors(self.tallies)

    @cached_property
    def counts(self) -> list[Count]:
        """Of the tasks that have a planned trial."""
        return [task.outcomes.count for task in self.tasks if task.outcomes.planned]

    @cached_property
    def families(self) -> list[str | None]:
        return [task.record.family for task in self.tasks if task.outcomes.planned]

    @property
    def confidence(self) -> float:
        return self.policy.confidence or 0.95

    @cached_property
    def tested(self) -> SequentialResult | None:
        """The statistical test of the thresholds, if the run or the policy calls for one."""
        records = [task.record for task in self.tasks]
        if self.run.sequential:
            return decide_sequential(records, self.policy, self.launches)
        if self.policy.confidence is None or not records:
            return None
        fresh = {task.record.id: task.fresh for task in self.tasks}
        pending = {task.record.id: task.outcomes.pending for task in self.tasks}
        return decide_fixed(records, self.policy, fresh, pending=pending)

    @cached_property
    def pass_rate(self) -> float | None:
        """Tasks weigh equally. Errored and pending trials count as not passed."""
        if self.run.sequential and self.tested:
            return self.tested.pass_rate
        return rates.pass_rate(self.counts) if self.counts else None

    @cached_property
    def interval(self) -> Interval | None:
        """For this suite. After a sequential run it is a confidence sequence."""
        if self.run.sequential and self.tested:
            return self.tested.interval
        return self.interval_of_pass_hat(1) if self.counts else None

    @cached_property
    def interval_across_tasks(self) -> Interval | None:
        """For tasks like these."""
        if not self.counts:
            return None
        return intervals.across_tasks_interval(
            self.counts, families=self.families, confidence=self.confidence
        )

    @cached_property
    def largest_k(self) -> int:
        return min(min((count.trials for count in self.counts), default=0), _LARGEST_K)

    def pass_hat(self, k: int) -> float:
        return rates.pass_hat_k(self.counts, k)

    def pass_at(self, k: int) -> float:
        return rates.pass_at_k(self.counts, k)

    def interval_of_pass_hat(self, k: int) -> Interval:
        return intervals.suite_interval(self.counts, k=k, confidence=self.confidence)

    def interval_of_pass_at(self, k: int) -> Interval:
        return intervals.suite_interval_at_k(self.counts, k=k, confidence=self.confidence)

    @cached_property
    def running(self) -> Spend:
        return sum((task.running for task in self.tasks), Spend())

    @cached_property
    def judging(self) -> Spend:
        return sum((task.grading for task in self.tasks), Spend())

    @property
    def cost_usd(self) -> float | None:
        return (self.running + self.judging).usd

    @property
    def reused(self) -> int:
        return sum(task.reused.trials for task in self.tasks)


def read_results(store: Store, run: RunRecord, policy: Policy | None = None) -> Results:
    """`policy` stands in for the one that the run was graded under."""
    with store.transaction(writes=False):
        grading = store.runs.grading(run.id)
        records = store.runs.tasks(run.id)
        launches = store.tallies.launches(run.id) if run.sequential else []
        tallies = store.tallies.of_run(run.id)
    launched = Counter(launch.task for launch in launches)
    tasks = {
        record.id: TaskFigures(
            record, Outcomes(launched[record.id] if run.sequential else record.trials)
        )
        for record in records
    }
    for tally in tallies:
        tasks[tally.task].add(tally)
    return Results(run, grading, policy or grading.policy, [*tasks.values()], tallies, launches)


def read_task(
    store: Store, run: str, record: TaskRecord, *, sequential: bool
) -> tuple[TaskFigures, list[Tally]]:
    """One task, while its run may still be under way."""
    planned = store.tallies.launched(run, record.id) if sequential else record.trials
    figures, tallies = TaskFigures(record, Outcomes(planned)), store.tallies.of_run(run, record.id)
    for tally in tallies:
        figures.add(tally)
    return figures, tallies
