"""`--eval-reuse`: the baseline's recordings, on which trials are played until a request differs."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from evalpyramid._engine.modes import Work
from evalpyramid._engine.reuse import Today
from evalpyramid._gate.baseline import Baseline
from evalpyramid._gate.baseline_of_run import is_lost
from evalpyramid._grading.body import conclude, triage
from evalpyramid._grading.late_patches import watching_patches
from evalpyramid._introspection.background import watching_work
from evalpyramid._records.describe import counted
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import PYTEST_CHECK, CheckResult
from evalpyramid._records.runs import Policy
from evalpyramid._records.values import Json
from evalpyramid._running.job import Replay
from evalpyramid._settings import Settings
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Entry
from evalpyramid._tasks.task import Task


class Recordings:
    """Trial N of a task has the baseline's trial N, whether that passed or failed."""

    def __init__(self, store: Store, policy: Policy, settings: Settings, today: Today) -> None:
        self._store = store
        self._settings = settings
        self._today = today
        self._baseline = Baseline.from_json(policy.baseline)
        self._run = run = store.runs.find(self._baseline.run)
        self._records = {task.id: task for task in store.runs.tasks(run.id)} if run else {}
        self._entries: dict[str, list[Entry]] = {}

    @cached_property
    def why_none(self) -> str | None:
        run, label = self._run, self._baseline.label
        if run is None:
            return f"baseline {label} is not in the store, and a baseline file holds no recording"
        if not run.records:
            return f"baseline {label} has no recordings"
        age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(run.created)
        if age > datetime.timedelta(days=(days := self._settings.reuse_days)):
            return (
                f"the recordings of baseline {label} have expired. They are "
                f"{counted(age.days, 'day')} old, and reuse_days is {days:g}. Make a new baseline"
            )
        return None

    def notes(self, tasks: Sequence[Task]) -> Iterator[str]:
        label, then = self._baseline.label, self._baseline.tasks
        ids = [task.record.id for task in tasks if not (task.job and task.job.replay)]
        if self.why_none:
            yield f"Every trial ran live: {self.why_none}."
        elif repeats := sum(then[id].reused for id in ids if id in then):
            yield (
                f"{counted(repeats, 'trial')} of baseline {label} had themselves been reused or "
                "replayed, so they were not played again. A live run makes a better baseline."
            )
        if self._baseline.early_trials is not None:
            yield (
                f"Baseline {label} was sequential, so most tasks have few trials there. A run "
                "with --eval-trials 10 and no --eval-confidence makes a sharper one."
            )

    def give_to(self, work: Work) -> None:
        """Its recording, if the baseline has one that stands for all that the model did."""
        task = work.task
        entries = self._trials_of(task)[work.number - 1 : work.number]
        if work.replay or not work.needs_agent:
            return
        if self.why_none or not entries or is_lost(self._store, entries[0]):
            return
        then = self._records[entries[0].task].fingerprints
        if entries[0].repeats or then.get("model") != task.record.fingerprints.get("model"):
            return
        parts = self._store.trials.get(entries[0].id).evidence.parts
        if all(part.has_whole_recording and not part.was_turned_away for part in parts):
            patterns = self._settings.replay_patterns
            work.replay = Replay(parts, self._baseline.run, patterns, goes_live=True)

    def grade(self, tasks: Sequence[Task]) -> None:
        """Note in each task's record how the baseline's trials do under today's checks."""
        with watching_patches, watching_work:
            for task in tasks:
                task.record.recorded = [self._outcome(task, one) for one in self._trials_of(task)]

    def _trials_of(self, task: Task) -> list[Entry]:
        id = self._store.runs.stored_id(task.record.id)
        if id not in self._entries:
            is_there = id in self._records and id in self._baseline.tasks
            found = self._store.tallies.entries(self._baseline.run, id) if is_there else ()
            self._entries[id] = [one for n, one in enumerate(found, 1) if one.number == n]
        return self._entries[id]

    def _outcome(self, task: Task, entry: Entry) -> list[Json]:
        """As `TaskRecord.recorded` has it."""
        if is_lost(self._store, entry):  # an outage must not lower the bar
            return [None, False]
        passed, then = entry.outcome == "passed", self._records[entry.task]
        same = then.fingerprints.get("checks") == task.record.fingerprints.get("checks")
        same = same and then.forbidden == task.record.forbidden
        # A failure is always looked at again: a check that has been loosened unseen would turn it
        # into a gain, which could hide a loss elsewhere.
        if entry.repeats or entry.run_erred or (same and passed):
            return [passed, not entry.repeats]
        assert entry.grade is not None
        if task.body is None or task.world != "shared" or self._today.beside_the_trial(task):
            lost = [c for c in entry.grade.checks if c.mandatory and c.verdict == "fail"]
            return [passed, same and any(map(self._is_still_asked, lost))]
        evidence = self._store.trials.get(entry.id).evidence
        now = self._regraded(task, entry, evidence, same=same)
        return [passed, False] if now is None else [now, True]

    def _regraded(self, task: Task, entry: Entry, evidence: Evidence, *, same: bool) -> bool | None:
        """None where that would take a judge, a person, or evidence that it lacks."""
        assert task.body is not None
        assert entry.grade is not None
        results, deferred = triage(
            task.body(entry.number, evidence),
            evidence,
            graders=self._settings.graders,
            judge_failed=False,
            allow_secrets_in=self._settings.allow_secrets_in,
        )
        before = {c.name: c for c in entry.grade.checks if same and self._is_still_asked(c)}
        results += [check.unasked("pending") for check in deferred]
        results = [before.get(r.name, r) if r.verdict == "pending" else r for r in results]
        results = [
            replace(r, verdict="pending") if r.verdict == "not asked" else r for r in results
        ]
        results += [check for name, check in before.items() if name == PYTEST_CHECK]
        if any(result.mandatory and result.verdict == "fail" for result in results):
            return False
        return True if conclude(results, evidence).outcome == "passed" else None

    def _is_still_asked(self, check: CheckResult) -> bool:
        judge = self._settings.judge
        is_another = check.judge and judge and judge not in self._baseline.judges
        return check.grader in self._settings.graders and not is_another
