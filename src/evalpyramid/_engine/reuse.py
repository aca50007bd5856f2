"""Whether stored trials still hold: for `--eval-changed`, for a resume and for a re-grade."""

import contextlib
import os
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path

from evalpyramid._engine.inputs import Changes, InputLog, Inputs, stored_inputs
from evalpyramid._engine.project import changed_files, edited_files, is_our_output, project_files
from evalpyramid._introspection.fingerprints import file_fingerprint, is_test_module
from evalpyramid._introspection.reading import Bodies
from evalpyramid._records.describe import counted, shorten
from evalpyramid._records.runs import RunRecord, TaskRecord
from evalpyramid._store.store import Store
from evalpyramid._tasks.task import Source, Task


class Today:
    """The project as this process finds it."""

    def __init__(self, root: Path, inputs: InputLog, ignored: Sequence[str]) -> None:
        self.root = root
        self.inputs = inputs
        self.ignored = ignored
        self.declared_files: Collection[Path] = ()  # in `depends_on`, or files of cases
        self.collected: Collection[Task] = ()  # whether selected or not
        self._bodies = Bodies()
        self._beside: dict[str, str | None] = {}

    @cached_property
    def files(self) -> dict[str, str] | None:
        return project_files(self.root)

    def beside_the_trial(self, task: Task) -> str | None:
        """What its body reads that is no evidence, and that only a running agent would change."""
        id, job = task.record.id, task.job
        if id not in self._beside and (job or task.is_ordinary):
            given = {**task.constants, "trial": None} if job else task.constants
            self._beside[id] = self._bodies.beside_the_trial(
                task.test, given, [*task.case.values()], job and job.env
            )
        return self._beside.get(id)

    def task_files(self, tasks: Iterable[str]) -> dict[str, str | None]:
        """The whole of the modules of the tasks with these ids, and of the declared files."""
        names = {task.partition("::")[0] for task in tasks}
        for path in self.declared_files:
            with contextlib.suppress(ValueError):  # on another drive
                names.add(Path(os.path.relpath(path, self.root)).as_posix())
        return {name: file_fingerprint(self.root / name, whole=True) for name in sorted(names)}

    def stamps(self, tasks: Sequence[Task]) -> dict[str, list[str]]:
        """Of each task's job and checks, to be kept as they were when its agent ran."""
        return {
            task.record.id: [self.inputs.of_job(task), task.record.fingerprints.get("checks", "")]
            for task in tasks
        }


class Earlier:
    """A stored run, set against today."""

    def __init__(self, store: Store, run: RunRecord, today: Today) -> None:
        self.run = run
        self._store = store
        self._today = today
        with store.transaction(writes=False):  # a worker may be bringing it up to date
            self.records = {task.id: task for task in store.runs.tasks(run.id, attacks=True)}
            self.inputs = stored_inputs(store, run.id)
            self.stamps: dict[str, list[str]] = {
                id: ["", task.fingerprints.get("checks", "")] for id, task in self.records.items()
            } | (store.stamps.get(run.id) or {})
            self.task_files: dict[str, str | None] = store.task_files.get(run.id) or {}
            self._last_files = store.project_files.get(run.id)
            self.first_files = store.first_files.get(run.id) or self._last_files

    @cached_property
    def _changes(self) -> Changes:
        today = self._today
        inputs = self.inputs or Inputs(datetime.fromisoformat(self.run.created).timestamp())
        changes = today.inputs.changes(inputs, self.first_files or {}, today.declared_files)
        for name in self._edits(inputs.outputs):
            changes.readers.setdefault(name, [])
        return changes

    def _edits(self, outputs: Sequence[str]) -> list[str]:
        """A service may read any file, unseen. New ones are left out, being mostly output."""
        today, before = self._today, self._last_files or {}
        now = {name: (today.files or before).get(name, "") for name in before}
        edited = self._changed_files(before, now, [*outputs, "pyproject.toml"])
        return [name for name in edited if not is_test_module(name)]

    def _changed_files(
        self, before: dict[str, str], now: dict[str, str], besides: Sequence[str] = ()
    ) -> list[str]:
        """Of those that no task names, and that are not ours."""
        today, root, folder = self._today, self._today.root, self._store.folder
        named = [path for path in (*today.declared_files, folder) if path.is_relative_to(root)]
        ignored = [*(path.relative_to(root).as_posix() for path in named), *today.ignored, *besides]
        if folder in named and folder != root:
            ignored.append(f"{folder.relative_to(root).as_posix()}/*")
        changed = changed_files(before, now, ignored)
        return [name for name in changed if not is_our_output(root / name)]

    def changed_for(self, then: TaskRecord, task: Task | None) -> list[str]:
        """What the stored trials of a task depended on, and is different today."""
        if "input" in then.fingerprints and "agent" not in then.fingerprints:
            return []  # recorded trials, which no agent of this project made
        names_files = bool(task and task.names_files)
        changed = self._changes.affecting(then.id, then.agent, names_files=names_files)
        if task is None:
            return changed
        # The limits are part of "environment", and a resume may well be given others.
        own = differing(then, task.record) - {"checks", "environment"}
        if (
            self.stamps[then.id][0] not in ("", self._today.inputs.of_job(task))
            and "agent" not in own
        ):
            own.add("what the agent or its environment is built from")
        return [*changed, *sorted(own)]

    def unchecked(self, selected: Collection[str]) -> list[str]:
        """Of the other stored tasks, those that are not surely declared as they were graded."""
        today, stored_id = self._today, self._store.runs.stored_id
        known = {stored_id(task.record.id): task.record for task in today.collected}
        edited = edited_files(today.root, self.task_files)
        any_declared = not all(map(is_test_module, edited))

        def is_edited(then: TaskRecord) -> bool:
            if now := known.get(then.id):
                return bool(differing(then, now) - {"environment"}) or asks_more(then, now)
            is_ordinary = "input" not in then.fingerprints  # its body is among the run's inputs
            return not is_ordinary and (any_declared or then.id.partition("::")[0] in edited)

        return [id for id, then in self.records.items() if id not in selected and is_edited(then)]

    def files_spoken_for(self, *, by_agents: bool) -> dict[str, str] | None:
        """The project's files. For a re-grade, an edited one stays as the agent found it."""
        files, before = self._today.files, self._last_files or {}
        if by_agents or files is None:
            return files
        outputs = self.inputs.outputs if self.inputs else []
        return files | {name: before[name] for name in self._edits(outputs)}

    def has_same_checks(self, then: TaskRecord, task: Task) -> bool:
        """As when its agent ran."""
        return self.stamps[then.id][1] == task.record.fingerprints.get("checks")

    @cached_property
    def why_not_reusable(self) -> str | None:
        today, run = self._today, self.run
        if self._store.runs.grading(run.id).policy.recordings:
            return f"the newest run, {run.id}, was played on recordings"
        if run.sequential:
            return f"the newest run, {run.id}, drew its trials at random"
        if self.inputs is None or self.first_files is None or today.files is None:
            return f"what the newest run, {run.id}, depended on is not known"
        if self.inputs.doubts or self.inputs.outdated:
            return next(iter(self.inputs.doubts), f"the agent was edited during run {run.id}")
        problems = self._store.runs.grading(run.id).problems
        if failed := [problem.node for problem in problems if problem.kind != "set-up"]:
            return f"{failed[0]} failed in run {run.id}, and an agent may have caused that"
        stored = self.first_files, self._last_files or {}
        changed = sorted({n for files in stored for n in self._changed_files(files, today.files)})
        if not changed:
            return None
        return (
            f"no task names {listed(changed)} in depends_on, so the change to "
            f"{counted(len(changed), 'file')} may affect any"
        )


def differing(then: TaskRecord, today: TaskRecord) -> set[str]:
    names = today.fingerprints.keys() | then.fingerprints.keys()
    return {name for name in names if today.fingerprints.get(name) != then.fingerprints.get(name)}


def asks_more(then: TaskRecord, today: TaskRecord) -> bool:
    """Or may. The rate of 0 that `xfail` gives is set only once a task is selected."""
    rates = then.min_pass_rate, today.min_pass_rate
    other_rate = rates[0] != rates[1] and rates != (0, None)
    return other_rate or today.trials > then.trials or today.critical > then.critical


def listed(names: Collection[str]) -> str:
    return shorten(", ".join(names), 200)


def link_unchanged(
    store: Store, run: str, tasks: Sequence[Task], today: Today
) -> tuple[list[Inputs], list[str]]:
    """Give each unchanged task its newest run as its source. No older one is ever looked at.

    Gives the inputs of the runs that were linked, and notes on the tasks that were not.
    """
    if today.files is None:
        why = "Every task was run: outside git, a project this large is not searched for changes."
        return [], [why]
    wanted = {store.runs.stored_id(task.record.id): task for task in tasks if task.job}
    runs: dict[str, Earlier] = {}
    linked: dict[str, Inputs] = {}
    refused: dict[str, int] = {}
    for id, newest in store.runs.newest_with_trials([*wanted], besides=run).items():
        if newest not in runs:
            runs[newest] = Earlier(store, store.runs.get(newest), today)
        task, earlier = wanted[id], runs[newest]
        then = earlier.records[id]
        if reason := earlier.why_not_reusable:
            pass
        elif differing(then, task.record) - {"checks"}:
            continue
        elif changed := earlier.changed_for(then, task):
            reason = f"{listed(changed)} changed"
        elif beside := today.beside_the_trial(task):
            reason = f"the checks of {task.test.__name__} read {beside}, beside the trial"
        elif earlier.inputs:
            task.source, linked[newest] = Source(newest, id, reused=True), earlier.inputs
            declared = task.record.trials
            # Taking only some of them could leave a failure behind.
            task.record.trials = max(task.record.trials, then.trials)
            task.record.follow_ups = min(then.follow_ups, task.record.trials - declared)
        if reason:
            refused[reason] = refused.get(reason, 0) + 1
    notes = [
        f"Every task was run: {why}."
        if count == len(wanted)
        else f"{counted(count, 'task')} could not be reused: {why}."
        for why, count in refused.items()
    ]
    return [*linked.values()], notes[:3]
