"""Each task across runs: what steers a sequential run, and which tasks and checks are flaky."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from evalpyramid._gate.baseline import Baseline
from evalpyramid._gate.results import read_results
from evalpyramid._gate.scores import Mean
from evalpyramid._records.grades import Grade
from evalpyramid._records.runs import Count, Policy, RunRecord
from evalpyramid._records.values import fingerprint
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Tally

RECENT_RUNS = 20
_ENOUGH_TRIALS = 30


@dataclass
class TrackRecord:
    """The results of one task, or of one of its checks."""

    task: str
    check: str | None = None
    by_run: dict[str, Count] = field(default_factory=dict)  # oldest first
    # By version of the task and its agent, so that a fix or a regression is not flakiness.
    _by_version: dict[str, Count] = field(default_factory=dict)

    def add(self, run: str, version: str, count: Count) -> None:
        for counts, key in ((self.by_run, run), (self._by_version, version)):
            counts[key] = _sum([counts.get(key, Count(0, 0)), count])

    @property
    def total(self) -> Count:
        return _sum(self.by_run.values())

    @property
    def flakiness(self) -> float | None:
        """The chance that two trials of one version disagree; None if no version had two."""
        repeated = [count for count in self._by_version.values() if count.trials > 1]
        if not repeated:
            return None
        disagreeing = sum(2 * passed * (n - passed) / (n - 1) for passed, n in repeated)
        return disagreeing / sum(count.trials for count in repeated)

    @property
    def odd_trials(self) -> int:
        """The trials that went against the majority of their version."""
        return sum(min(passed, n - passed) for passed, n in self._by_version.values())


@dataclass
class History:
    """The track records of the tasks and checks of recent runs."""

    runs: list[RunRecord]  # oldest first
    tasks: list[TrackRecord]  # the flakiest first, as are the checks
    checks: list[TrackRecord]
    scores: dict[str, dict[str, Mean]]  # by name and run, of the tasks with no reused trial


def read_history(store: Store, *, runs: int = RECENT_RUNS, matching: str = "") -> History:
    records: dict[tuple[str, str | None], TrackRecord] = {}
    used, scored = {}, {}
    for run in reversed(store.runs.all(limit=runs)):
        versions = {
            task.id: fingerprint(task.fingerprints) if task.fingerprints else run.id
            for task in store.runs.tasks(run.id)
        }
        for tally, grade in _fresh(store, run):
            if matching not in tally.task:
                continue
            used[run.id] = run
            if grade.scores:
                scored[run.id] = run
            results: list[tuple[str | None, bool]] = [(None, grade.outcome == "passed")]
            results += [
                (check.name, check.verdict == "pass")
                for check in grade.checks
                if check.verdict in ("pass", "fail", "unknown")
            ]
            for check, passed in results:
                record = records.setdefault((tally.task, check), TrackRecord(tally.task, check))
                record.add(run.id, versions[tally.task], Count(passed * tally.trials, tally.trials))
    ranked = sorted(records.values(), key=_rank)
    return History(
        list(used.values()),
        [record for record in ranked if record.check is None],
        [record for record in ranked if record.check is not None],
        _scores(store, scored.values(), matching),
    )


def _scores(store: Store, runs: Iterable[RunRecord], matching: str) -> dict[str, dict[str, Mean]]:
    found: dict[str, dict[str, Mean]] = defaultdict(dict)
    for run in runs:
        results = read_results(store, run)
        new = {
            t.record.id for t in results.tasks if matching in t.record.id and not t.reused.trials
        }
        for score in results.score_figures:
            if (mean := score.of_some(new)).trials:
                found[score.name][run.id] = mean
    return dict(found)


def earlier_counts(
    store: Store | None, tasks: Collection[str], policy: Policy, *, exclude: str | None = None
) -> dict[str, Count]:
    """Each task's latest results, from recent runs and then from the policy's baseline."""
    wanted = {store.runs.stored_id(task) if store else task: task for task in tasks}
    found: defaultdict[str, list[Count]] = defaultdict(list)
    read = {exclude}
    for run in store.runs.all(limit=RECENT_RUNS) if store else ():
        if not store or not wanted or run.id in read:
            continue
        read.add(run.id)
        for tally, grade in _fresh(store, run):
            if tally.task in wanted:
                passed = tally.trials * (grade.outcome == "passed")
                found[wanted[tally.task]].append(Count(passed, tally.trials))
        wanted = {
            stored: task
            for stored, task in wanted.items()
            if _sum(found.get(task, ())).trials < _ENOUGH_TRIALS
        }
    if policy.baseline and (baseline := Baseline.from_json(policy.baseline)).run not in read:
        for stored in wanted.keys() & baseline.tasks.keys():
            found[wanted[stored]].append(baseline.tasks[stored].finished)
    return {task: _sum(counts) for task, counts in found.items()}


def _fresh(store: Store, run: RunRecord) -> Iterator[tuple[Tally, Grade]]:
    """A reused or replayed trial repeats one that is counted already."""
    for tally in store.tallies.of_run(run.id):
        counts = not tally.repeats and not tally.superseded
        if counts and tally.grade and tally.grade.outcome != "pending":
            yield tally, tally.grade


def _rank(record: TrackRecord) -> tuple[float, float, str]:
    # Two more trials are imagined, so that 1 of 2 does not outrank 10 of 20.
    passed, trials = record.total
    return -record.odd_trials / (trials + 2), passed / trials, record.task


def _sum(counts: Iterable[Count]) -> Count:
    return Count(*map(sum, zip(Count(0, 0), *counts, strict=True)))
