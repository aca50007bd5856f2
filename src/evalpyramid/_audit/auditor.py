"""Auditing a run, one task at a time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias, get_args

from evalpyramid._audit import explain
from evalpyramid._audit.call_faults import CallFaults
from evalpyramid._audit.controls import run_controls
from evalpyramid._audit.examiner import Examiner, left_out, objections, why_not_passed
from evalpyramid._audit.file_faults import file_faults
from evalpyramid._audit.mutants import Mutant, has_reply, reply_faults
from evalpyramid._audit.world import Inference, Rerun, World, why_not_rebuilt
from evalpyramid._errors import Error, StopRun
from evalpyramid._gate.results import check_title
from evalpyramid._records.audit import Audit, FaultKind, KindFigures, Survivor, Unaudited
from evalpyramid._records.describe import shorten
from evalpyramid._records.evidence import Call, Evidence
from evalpyramid._records.grades import Grade
from evalpyramid._records.runs import TaskRecord, TrialRecord
from evalpyramid._records.values import Json, is_missing
from evalpyramid._records.workspace import is_workspace
from evalpyramid._store.runs import now
from evalpyramid._store.store import Store
from evalpyramid._tasks.controls import DOING_NOTHING
from evalpyramid._tasks.task import Task

_Found: TypeAlias = dict[tuple[FaultKind, str], Survivor | None]  # by fault; None if it was caught

_TASKS_READ = 30
_TRIALS_READ = 20
_TRIALS_AUDITED = 3  # of a task, each with another sequence of calls
_INFERRED = (
    "In {tests}, calls were not replayed, because OBSTACLE. The state was worked out from the "
    "recorded changes, which can be wrong."
)
_DECLARE = " If the environment touches nothing real, give it `replayable = True`."
_UNFAITHFUL = "repeating them gives other results, as it does with random ids or a clock"
_NOT_ASKED = "In {tests}, a judge (see --judges) or a person was not asked, and might catch more."
_NO_VERDICT = "A judge gave no verdict on a fault, which is not counted. Audit it again."
_NOT_UNDONE = (
    "In {tests}, a change was not undone, since verify would have to run again, and the folder is "
    "gone or has changed, or the content was not kept."
)
_STALE = "In {tests}, accept names a fault that did not survive, and can go: "


class Auditor:
    """Plants faults in each task's passing trials, and counts those that its checks catch."""

    def __init__(self, store: Store, run: str, examiner: Examiner) -> None:
        # Variations and swept faults share their task's body, so they would repeat its findings.
        self.tasks = {
            task.id: task
            for task in store.runs.tasks(run)
            if not task.swept and not task.variation and task.min_pass_rate != 0
        }
        self._store = store
        self._examiner = examiner
        self._audit = Audit(run, now(), store.runs.grading(run).number, judged=examiner.judged)
        self._neighbours = Neighbours(store, run, list(self.tasks.values()))
        self._kinds = {kind: KindFigures(kind) for kind in get_args(FaultKind)}
        self._reached: set[str] = set()
        self._catchers: set[str] = set()
        self._notes: dict[str, dict[str, None]] = defaultdict(dict)  # the tests that each is about
        self._accepted: dict[tuple[str, str], bool] = {}  # by test and key: whether it was used

    def pass_over(self, task: str, reason: str) -> None:
        if task not in self._reached:
            self._reached.add(task)
            self._audit.unaudited.append(Unaudited(task, shorten(reason, 400)))

    def audit(self, task: Task) -> None:
        try:
            if self._audit.stopped:
                raise StopRun(self._audit.stopped)
            self._audit_task(task)
            self._reached.add(task.record.id)
        except StopRun as stop:
            self._audit.stopped = str(stop)
            self.pass_over(task.record.id, "The audit stopped early.")
        except Error as error:
            self.pass_over(task.record.id, str(error))

    def finish(self, why_not_reached: str) -> Audit:
        audit = self._audit
        for task in self.tasks:
            self.pass_over(task, why_not_reached)
        for (test, key), used in self._accepted.items():
            if not used:
                self._notes[_STALE + repr(key)][test] = None
        audit.kinds = [figures for figures in self._kinds.values() if figures.planted]
        audit.notes = [
            note.replace("{tests}", shorten(", ".join(tests), 200), 1)
            for note, tests in self._notes.items()
        ]
        audit.catchers = sorted(self._catchers)
        audit.cost_usd = self._examiner.cost_usd
        return audit

    def _audit_task(self, task: Task) -> None:
        trials = self._candidates(task)
        self._audit.controls += run_controls(self._examiner, task, trials[0])
        found: _Found = {}
        for trial in self._passing(task, trials):
            for index, base, mutant in self._mutants(task, trial):
                # A fault counts once for a task, and survives if it does so anywhere.
                if found.get(key := (mutant.kind, mutant.fault)) is None:
                    grade = self._grade(task, trial, index, mutant.evidence)
                    if (caught := self._catches(task, grade)) is not None:
                        found[key] = None if caught else _survivor(trial, base, mutant)
            # A body that wears out its fixtures would seem to have caught everything.
            if self._grade(task, trial, 0, trial.evidence).outcome != "passed":
                raise Error("The same evidence passes once and then fails, so no verdict is safe.")
        if not found:
            raise Error("Its trials have no reply, tool log or state to plant a fault in.")
        self._count(task, found)

    def _candidates(self, task: Task) -> list[TrialRecord]:
        """One trial for each sequence of calls. Checks may have changed, so failed ones will do."""
        entries = self._store.tallies.entries(self._audit.run, task.record.id)
        ran = [entry for entry in entries if not entry.run_erred]
        if not ran:
            raise Error("None of its trials ran to the end.")
        chosen = [entry for entry in ran if entry.outcome in ("passed", "pending")] or ran
        by_calls: dict[object, TrialRecord] = {}
        for entry in chosen[:_TRIALS_READ]:
            trial = self._store.trials.get(entry.id)
            calls = [call for part in trial.evidence.parts for call in part.calls]
            by_calls.setdefault(tuple((call.name, not call.error) for call in calls), trial)
        return list(by_calls.values())

    def _passing(self, task: Task, trials: list[TrialRecord]) -> list[TrialRecord]:
        passing: list[TrialRecord] = []
        why = ""
        for trial in trials:
            grade = self._grade(task, trial, 0, trial.evidence)
            if grade.outcome == "passed":
                passing.append(trial)
            else:
                why = why or why_not_passed(grade)
            if len(passing) == _TRIALS_AUDITED:
                break
        if not passing:
            raise Error(f"No stored trial passes today's checks ({why}).")
        return passing

    def _grade(self, task: Task, trial: TrialRecord, index: int, part: Evidence) -> Grade:
        """The trial, with `part` in place of one of its agent runs."""
        parts = trial.evidence.parts
        parts[index] = part
        evidence = replace(parts[0], further=parts[1:])
        return self._examiner.grade(task, trial.number, evidence)

    def _mutants(self, task: Task, trial: TrialRecord) -> Iterator[tuple[int, Evidence, Mutant]]:
        for index, part in enumerate(trial.evidence.parts):
            if is_workspace(part.state):  # what its calls do is told by the files
                yield from ((index, part, one) for one in self._file_faults(task, index, part))
            else:
                world = self._world(task, index, part)
                # A world makes parallel calls one at a time, which the checks must not object to.
                if self._grade(task, trial, index, world.base).outcome == "passed":
                    for mutant in CallFaults(world, self._neighbours.actions()):
                        yield index, world.base, mutant
            for mutant in reply_faults(part, self._neighbours.replies(task.record)):
                yield index, part, mutant

    def _file_faults(self, task: Task, index: int, recorded: Evidence) -> Iterator[Mutant]:
        for mutant in file_faults(task.jobs[index] if index < len(task.jobs) else None, recorded):
            if mutant:
                yield mutant
            else:
                self._note(_NOT_UNDONE, task)

    def _world(self, task: Task, index: int, recorded: Evidence) -> World:
        job = task.jobs[index] if index < len(task.jobs) else None
        if job and job.env and not is_missing(recorded.state):
            obstacle = why_not_rebuilt(task, job, recorded.initial_state)
            if not obstacle and (replay := Rerun.if_faithful(job, recorded)):
                return replay
            if any(call.changed_state for call in recorded.calls):
                note = _INFERRED.replace("OBSTACLE", obstacle or _UNFAITHFUL)
                self._note(note + _DECLARE if obstacle and not task.env_fixtures else note, task)
        return Inference(recorded)

    def _catches(self, task: Task, grade: Grade) -> bool | None:
        """None if it rests on a judge that gave no verdict."""
        if catchers := objections(grade):
            failed = (check for check in catchers if check.verdict == "fail")
            self._catchers.update(check_title(check, task.record.id) for check in failed)
            return True
        if any(check.mandatory and check.verdict == "unknown" for check in grade.checks):
            self.pass_over(task.record.id, _NO_VERDICT)  # or only the caught ones would count
            return None
        if left_out(grade):
            self._note(_NOT_ASKED, task)
        return False

    def _count(self, task: Task, found: _Found) -> None:
        controls, test = task.controls, _test_of(task)
        for key in controls.accept if controls else ():
            self._accepted.setdefault((test, key), key.startswith(DOING_NOTHING))
        self._audit.tasks += 1
        for (kind, fault), survivor in found.items():
            self._kinds[kind].planted += 1
            self._kinds[kind].caught += survivor is None
            if survivor and controls and (used := controls.accepting(fault, task.case_label)):
                survivor.accepted, self._accepted[test, used] = controls.accept[used], True
            self._audit.survivors += [survivor] if survivor else []

    def _note(self, text: str, task: Task) -> None:
        self._notes[text][_test_of(task)] = None


def _survivor(trial: TrialRecord, base: Evidence, mutant: Mutant) -> Survivor:
    shown = explain.diff(base, mutant.evidence), explain.suggestion(base, mutant)
    return Survivor(trial.task, trial.number, mutant.kind, mutant.fault, mutant.change, *shown)


def _test_of(task: Task) -> str:
    return task.record.name.partition("[")[0]


@dataclass(frozen=True)
class _Neighbour:
    """One passing trial of another task."""

    input: Json
    replies: list[Json]
    actions: list[Call]


class Neighbours:
    """What other tasks of the run said and did, to be planted where it does not belong."""

    def __init__(self, store: Store, run: str, tasks: list[TaskRecord]) -> None:
        self._all = []
        for task in tasks[:: len(tasks) // _TASKS_READ + 1]:
            entries = store.tallies.entries(run, task.id)
            if entry := next((one for one in entries if one.outcome == "passed"), None):
                evidence = store.trials.get(entry.id).evidence
                actions = [call for call in evidence.calls if call.changed_state]
                replies = [evidence.reply] if has_reply(evidence) else []
                self._all.append(_Neighbour(task.input, replies, actions))

    def replies(self, task: TaskRecord) -> list[Json]:
        return [reply for one in self._all if one.input != task.input for reply in one.replies]

    def actions(self) -> list[Call]:
        """One call of each tool that changed the state."""
        return [*{call.name: call for one in self._all for call in one.actions}.values()]
