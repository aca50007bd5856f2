"""How a run gets its evidence. Nothing outside this file asks which way that is."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from evalpyramid._engine.project import git_state
from evalpyramid._engine.reuse import link_unchanged
from evalpyramid._errors import Error
from evalpyramid._records.describe import counted, shorten
from evalpyramid._records.runs import Grading, Launch, Policy, Problem, RunRecord, TaskRecord
from evalpyramid._settings import Settings
from evalpyramid._store.runs import now
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Entry
from evalpyramid._tasks.task import Task


@dataclass(slots=True)
class Work:
    """One trial to run and grade; or, if its evidence is stored, only to grade."""

    task: Task
    number: int
    attempt: int = 1
    stored: int | None = None  # the id of a trial of this run
    borrowed: int | None = None  # the id of another run's trial, to be copied into this one
    launch: Launch | None = None

    @property
    def needs_agent(self) -> bool:
        return self.stored is None and self.borrowed is None


class Mode:
    """Afresh: a new run, in which every trial is run. The other modes say how they differ."""

    continued: RunRecord | None = None  # the stored run that this one goes on with
    calls_agents = True

    def __init__(self, settings: Settings, open_store: Callable[[], Store]) -> None:
        self._settings = settings
        self._open_store = open_store

    @cached_property
    def stored(self) -> dict[str, TaskRecord]:
        """The tasks that the run has already."""
        run = self.continued
        return {task.id: task for task in self._open_store().runs.tasks(run.id)} if run else {}

    def recorded_tools(self) -> list[str] | None:
        """What stands in for building an environment to learn its tools."""
        return None

    def link(
        self,
        run: RunRecord,
        tasks: Sequence[Task],
        policy: Policy,
        files: dict[str, str] | None,
        declared_files: Collection[Path],
    ) -> str | None:
        """Give a new run's tasks the sources of evidence that they may use, or say why not."""
        return None

    def work(self, task: Task, number: int, entry: Entry | None) -> Work | None:
        """What is left to do for one trial, of which the store has `entry`."""
        if entry is None:
            return Work(task, number)
        return None if entry.grade else Work(task, number, stored=entry.id)

    def clears(self, problem: Problem) -> bool:
        """Whether a failure of an earlier sitting no longer stands if its test or file passes."""
        return False

    def work_of(self, task: Task) -> Iterator[Work]:
        tallies, source, have = self._open_store().tallies, task.source, set()
        for entry in tallies.entries(self.continued.id, task.record.id) if self.continued else ():
            have.add(entry.number)
            if work := self.work(task, entry.number, entry):
                yield work
        if not self.calls_agents:
            return
        for entry in tallies.entries(source.run, source.task) if source else ():
            if entry.number not in have:
                have.add(entry.number)
                yield Work(task, entry.number, borrowed=entry.id)
        if task.job:
            yield from (Work(task, n) for n in range(1, task.record.trials + 1) if n not in have)


class Reused(Mode):
    """`--eval-changed`: a task that nothing has touched takes its trials from an earlier run."""

    def link(
        self,
        run: RunRecord,
        tasks: Sequence[Task],
        policy: Policy,
        files: dict[str, str] | None,
        declared_files: Collection[Path],
    ) -> str | None:
        if policy.confidence is not None:
            return "Nothing was reused: a gate at a stated confidence needs new trials."
        root = Path(run.root or "")
        named = [p.relative_to(root).as_posix() for p in declared_files if p.is_relative_to(root)]
        ignored = [*named, *self._settings.ignore_changes]
        return link_unchanged(self._open_store(), run.id, tasks, files, ignored)


class Resumed(Mode):
    """A stored run gets the trials and grades that it lacks."""

    continued: RunRecord
    doing = "resuming"

    def __init__(self, settings: Settings, open_store: Callable[[], Store], run: RunRecord) -> None:
        super().__init__(settings, open_store)
        self.continued = run

    def reopen(self, last: Grading, policy: Policy, root: Path) -> None:
        reopened = replace(last, policy=policy, finished=False, stopped=None)
        self._open_store().runs.save_grading(self.continued.id, reopened)

    def adopt(self, tasks: Sequence[Task]) -> list[str]:
        """Fit today's tasks to the stored ones, and add the new. Gives notes on what differs."""
        runs, moved, new = self._open_store().runs, set[str](), []
        for task in tasks:
            today, then = task.record, self.stored.get(runs.stored_id(task.record.id))
            if then is None:
                new.append(today.name)
                continue
            names = today.fingerprints.keys() | then.fingerprints.keys()
            changed = {n for n in names if today.fingerprints.get(n) != then.fingerprints.get(n)}
            moved |= self._worth_noting(today.id, changed)
            # How the evidence came about stays as it was; what is asked of it is today's.
            task.record = replace(
                then,
                id=today.id,
                case=today.case,
                severity=today.severity,
                scope=today.scope,
                tags=today.tags,
                min_pass_rate=today.min_pass_rate,
                fingerprints=then.fingerprints | {"checks": today.fingerprints.get("checks", "")},
            )
        added = shorten(", ".join(new), 200)
        if new and self.continued.sequential:
            raise Error(
                f"Run {self.continued.id} drew its trials without {added}, so it cannot decide on "
                "the suite as it is now. Start a new run."
            )
        runs.save_tasks(self.continued.id, (task.record for task in tasks))
        changes = ", ".join(sorted(moved))
        return [
            *([f"Changed since the stored trials were run: {changes}."] if moved else []),
            *([f"New since the run began, and added to it: {added}."] if new else []),
        ]

    def _worth_noting(self, task: str, changed: set[str]) -> set[str]:
        if "input" in changed:
            raise Error(
                f"The input of {task} has changed since the run began, so its trials would "
                "not be attempts at one task. Put it back, or start a new run."
            )
        return changed

    def work(self, task: Task, number: int, entry: Entry | None) -> Work | None:
        if (
            entry
            and entry.grade
            and entry.grade.erred == "provider"
            and self._settings.retry_errors
        ):
            if entry.run_erred and (task.job or task.is_ordinary):
                return Work(task, number, entry.attempt + 1)
            return Work(task, number, stored=entry.id)
        return super().work(task, number, entry)

    def clears(self, problem: Problem) -> bool:
        """A failure is never rerun away, unless it kept the agent from running at all."""
        is_file = "::" not in problem.node  # format 1 has no kinds
        return problem.kind == "set-up" or is_file


class Regraded(Resumed):
    """A stored run's evidence is graded by today's checks, and no agent is called."""

    calls_agents = False
    doing = "re-grading"

    def recorded_tools(self) -> list[str]:
        use = self._open_store().tallies.tool_use(self.continued.id)
        return sorted({tool for _, offered, _ in use for tool in offered})

    def reopen(self, last: Grading, policy: Policy, root: Path) -> None:
        grading = Grading(
            now(), policy, git_state(root)[0], problems=last.problems, skips=last.skips
        )
        self._open_store().runs.add_grading(self.continued.id, grading)

    def adopt(self, tasks: Sequence[Task]) -> list[str]:
        store, run = self._open_store(), self.continued.id
        notes, number = super().adopt(tasks), store.runs.grading(run).number
        for task in tasks:
            store.grades.retire(store.runs.task_key(run, task.record.id), before=number)
        if left := len(self.stored) - len(tasks):
            notes.append(f"Not selected, so not re-graded: {counted(left, 'task')}.")
        return notes

    def _worth_noting(self, task: str, changed: set[str]) -> set[str]:
        return changed & {"input"}

    def work(self, task: Task, number: int, entry: Entry | None) -> Work | None:
        return Work(task, number, stored=entry.id) if entry else None

    def clears(self, problem: Problem) -> bool:
        """It takes today's word for all but what the agent may have caused, which it cannot see."""
        return problem.kind != "trial"


def choose_mode(settings: Settings, open_store: Callable[[], Store], shared: str | None) -> Mode:
    """`shared` is the id of the run, where another process has chosen it."""
    if settings.regrade and (settings.resume or settings.retry_errors):
        raise Error("--eval-regrade calls no agent, so it cannot also resume. Do one at a time.")
    reference = settings.regrade or settings.resume or ("latest" if settings.retry_errors else None)
    if reference is None:
        return (Reused if settings.changed else Mode)(settings, open_store)
    run = open_store().runs.get(shared or reference)
    if run.origin == "import":
        raise Error(
            f"Run {run.id} was imported, so it has no tests to go on with. To grade its "
            f"trials, write a task with recorded={run.name or run.id!r}."
        )
    return (Regraded if settings.regrade else Resumed)(settings, open_store, run)
