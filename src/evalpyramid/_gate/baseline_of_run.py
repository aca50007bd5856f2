"""Cutting a stored run down to a baseline."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from evalpyramid._gate.baseline import Baseline, TaskResult
from evalpyramid._gate.scores import read_scores
from evalpyramid._records.grades import Outcome
from evalpyramid._records.runs import RunRecord, TaskRecord
from evalpyramid._records.values import fingerprint
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Entry, Tally


def is_lost(store: Store, entry: Entry) -> bool:
    """Whether it did not pass for a reason that says nothing of the agent."""
    if entry.grade is None or entry.grade.erred not in (None, "agent"):
        return True
    return entry.outcome != "passed" and store.trials.get(entry.id).evidence.was_turned_away


def read_baseline(store: Store, run: RunRecord) -> Baseline:
    """With what holding another run to it takes, for which its failures have to be read."""
    baseline = read_run(store, run)
    for record in store.runs.tasks(run.id):
        if not (result := baseline.tasks.get(record.id)):
            continue
        result.critical = record.critical
        if result.passed < result.trials:
            entries = store.tallies.entries(run.id, record.id)
            result.lost = sum(e.outcome != "pending" and is_lost(store, e) for e in entries)
    return baseline


def read_run(store: Store, run: RunRecord) -> Baseline:
    launches = store.tallies.launches(run.id) if run.sequential else []
    launched = Counter(launch.task for launch in launches)
    baseline = Baseline(run.id, run.name, run.created, run.commit, run.copy_of)
    baseline.early_trials = min(launched.values(), default=None)
    by_task: defaultdict[str, list[Tally]] = defaultdict(list)
    records, every = store.runs.tasks(run.id), store.tallies.of_run(run.id)
    for tally in every:
        by_task[tally.task] += [] if tally.superseded else [tally]
    for task in records:
        stored = sum(tally.trials for tally in by_task[task.id])
        if not (planned := max(stored, launched[task.id] if run.sequential else task.trials)):
            continue
        result = baseline.tasks[task.id] = _result(task, by_task[task.id], planned)
        result.follow_ups = task.follow_ups
        if early := planned - task.follow_ups if task.follow_ups else baseline.early_trials:
            entries = store.tallies.entries(run.id, task.id)
            outcomes = Counter(entry.outcome for entry in entries if entry.number <= early)
            result.early_passed, result.early_pending = _passed_and_pending(outcomes, early)
    baseline.scores = read_scores(store, run, records, every, launched)
    grades = [tally.grade for tallies in by_task.values() for tally in tallies if tally.grade]
    judged = [check for grade in grades for check in grade.checks if check.judge]
    instruments = {check.instrument for check in judged if check.instrument}
    baseline.judges = sorted({str(check.judge) for check in judged})
    baseline.instruments = fingerprint(sorted(instruments)) if instruments else None
    return baseline


def _passed_and_pending(outcomes: Counter[Outcome], planned: int) -> tuple[int, int]:
    return outcomes["passed"], planned - outcomes.total() + outcomes["pending"]


def _result(task: TaskRecord, tallies: Sequence[Tally], planned: int) -> TaskResult:
    outcomes: Counter[Outcome] = Counter()
    reused: Counter[Outcome] = Counter()
    for tally in tallies:
        outcome = tally.grade.outcome if tally.grade else "pending"
        outcomes[outcome] += tally.trials
        reused[outcome] += tally.trials if tally.repeats else 0
    passed, pending = _passed_and_pending(outcomes, planned)
    return TaskResult(
        passed,
        planned,
        pending,
        reused.total() - reused["pending"],
        reused["passed"],
        tokens=_mean(tallies, lambda t: (t.running.known_tokens, t.trials - t.running.uncounted)),
        cost_usd=_mean(tallies, lambda t: (t.running.known_usd, t.trials - t.running.unpriced)),
        seconds=_mean(tallies, lambda t: (t.seconds, t.timed)),
        family=task.family,
        model=task.model,
        fingerprints={part: fingerprint(v)[:8] for part, v in sorted(task.fingerprints.items())},
        portable={
            part: fingerprint(task.portable[own])[:8]
            for part, own in sorted(task.fingerprints.items())
            if own in task.portable
        },
    )


def _mean(tallies: Sequence[Tally], figure: Callable[[Tally], tuple[float, int]]) -> float | None:
    """`figure` gives a sum, and how many trials it covers.

    Unknown if a trial lacks the figure, unless that trial broke off before its first request.
    """
    total, trials = 0.0, 0
    for tally in tallies:
        part, covered = figure(tally)
        excused = tally.error_kind and not tally.running.requests
        if covered < tally.trials and not excused:
            return None
        if covered and (part or not excused):
            total, trials = total + part, trials + covered
    return float(f"{total / trials:.4g}") if trials else None
