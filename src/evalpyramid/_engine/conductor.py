"""One process's part in a run: from the selected tasks to stored, graded trials."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path

from evalpyramid._engine import lifecycle
from evalpyramid._engine.agenda import FixedAgenda, SequentialAgenda, unfinished_launches
from evalpyramid._engine.budget import Budget
from evalpyramid._engine.engine import Engine, Observer
from evalpyramid._engine.estimate import estimate
from evalpyramid._engine.project import project_files
from evalpyramid._engine.reuse import link_unchanged
from evalpyramid._engine.tasks import Task
from evalpyramid._errors import Error
from evalpyramid._gate.baseline_rule import baseline_rounds, must_show_margin, refuse_too_few_trials
from evalpyramid._gate.history import earlier_counts
from evalpyramid._gate.sequential import SequentialPlan, fixed_rounds, refuse_unreachable
from evalpyramid._records.describe import counted, percent
from evalpyramid._records.runs import Count, Grading, Policy, TaskRecord
from evalpyramid._running.runner import watchdog
from evalpyramid._settings import Settings
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Tally

_MOST_NOTES = 12


class Conductor:
    def __init__(
        self,
        store: Store,
        run: str,
        invocation: lifecycle.Invocation,
        settings: Settings,
        tasks: Sequence[Task],
        observer: Observer,
    ) -> None:
        self.store = store
        self.run = run
        self.tasks = list(tasks)
        self.policy = Policy()
        self.notes: dict[str, None] = {}
        self.continues = bool(settings.resume or settings.regrade)
        self._invocation = invocation
        self._settings = settings
        self._observer = observer
        self._budget = Budget(settings.budget, processes=invocation.processes)
        self._fixed = FixedAgenda(store, run, settings)
        self.is_sequential = False  # its trials are drawn, or were, if it is being re-graded
        self._engine: Engine | None = None

    @property
    def _records(self) -> list[TaskRecord]:
        return [task.record for task in self.tasks]

    @cached_property
    def _history(self) -> dict[str, Count]:
        if self.policy.confidence is None:
            return {}
        ids = [task.record.id for task in self.tasks]
        return earlier_counts(self.store, ids, self.policy, exclude=self.run)

    def note(self, text: str | None) -> None:
        if text and len(self.notes) < _MOST_NOTES:
            self.notes[text] = None

    def open(self, partial: str | None, declared_files: Collection[Path]) -> None:
        """Write the plan down. Raises, with nothing stored, if the gate could never be met."""
        store, settings = self.store, self._settings
        if self.continues:
            self._continue()
            return
        with store.transaction(writes=False):
            if store.runs.find(self.run):
                self.policy = store.runs.grading(self.run).policy
            else:
                self.policy = lifecycle.read_policy(store, settings, self._invocation.directory)
        if self.policy.correct_for_judges and self.policy.min_pass_rate is None:
            raise Error("A corrected pass rate needs a threshold. Add --eval-min-pass-rate.")
        self._refuse_unreachable(sequential=self._wants_sequential)
        files = project_files(self._invocation.root)
        if settings.changed:
            self._reuse(files, declared_files)
        lifecycle.create_run(
            store, self.run, self._invocation, settings, self.policy, self._records, partial
        )
        store.project_files.put(self.run, files, run=self.run)

    def _continue(self) -> None:
        store = self.store
        grading = store.runs.grading(self.run)
        self.policy = grading.policy
        for note in lifecycle.adopt_stored(store.runs.tasks(self.run), self.tasks, self._settings):
            self.note(note)
        with store.transaction():
            store.runs.save_tasks(self.run, self._records)
            for task in self.tasks if self._settings.regrade else ():
                key = store.runs.task_key(self.run, task.record.id)
                store.grades.retire(key, before=grading.number)

    def _reuse(self, files: dict[str, str] | None, declared_files: Collection[Path]) -> None:
        if self.policy.confidence is not None:
            self.note("Nothing was reused: a gate at a stated confidence needs new trials.")
            return
        root = self._invocation.root
        declared = [
            p.relative_to(root).as_posix() for p in declared_files if p.is_relative_to(root)
        ]
        ignored = [*declared, *self._settings.ignore_changes]
        self.note(link_unchanged(self.store, self.run, self.tasks, files, ignored))

    @property
    def _wants_sequential(self) -> bool:
        thresholds = (self.policy.min_pass_rate, *(t.record.min_pass_rate for t in self.tasks))
        return self.policy.confidence is not None and any(thresholds)

    def _refuse_unreachable(self, *, sequential: bool) -> None:
        refuse_unreachable(
            self._records,
            self.policy,
            sequential=sequential,
            history=self._history,
            concurrency=self._settings.concurrency,
        )

    def announcement(self) -> str:
        tasks = counted(len(self.tasks), "task")
        if self.continues:
            return f"{'re-grading' if self._settings.regrade else 'resuming'} {tasks} of {self.run}"
        if self._wants_sequential or must_show_margin(self.policy):
            return f"{tasks}, to be decided at {percent(self.policy.confidence or 0)} confidence"
        fresh = [task.record for task in self.tasks if task.source is None]
        trials = counted(sum(record.trials for record in fresh), "trial")
        return f"{tasks}, {trials} to run" + estimate(
            self.store, self.run, fresh, self._settings.concurrency
        )

    def begin(self, obstacle: str | None, open_counts: Sequence[Task]) -> None:
        """Settle how trials are drawn. `obstacle` says why not all tasks can run together, if so,
        and `open_counts` are the tasks whose number of trials the user left open."""
        run = self.store.runs.get(self.run)
        self.is_sequential = run.sequential
        if self.continues:
            run.sequential = run.sequential and not self._settings.regrade
            if run.sequential and (
                obstacle or len(self.store.runs.task_ids(run.id)) > len(self.tasks)
            ):
                raise Error(
                    f"Run {run.id} is sequential, so all its tasks must be resumed together, but "
                    f"{obstacle or 'some are not selected'}. Start pytest as that run was started."
                )
        elif self._wants_sequential and (obstacle or self.policy.correct_for_judges):
            self._fix_rounds(obstacle or "a corrected rate needs equal rounds", open_counts)
        elif self._wants_sequential:
            self.is_sequential = run.sequential = True
            self.store.runs.update(run)
        elif must_show_margin(self.policy):
            self._set_trials(open_counts, baseline_rounds(self._records, self.policy))
            refuse_too_few_trials(self._records, self.policy)
        grading = self.store.runs.grading(run.id).number
        agenda = self._sequential_agenda(run.seed) if run.sequential else self._fixed
        self._engine = Engine(
            self.store, run, grading, self._settings, agenda, self._budget, self._observer
        )
        self._take_stock()

    def _fix_rounds(self, obstacle: str, open_counts: Sequence[Task]) -> None:
        self._set_trials(open_counts, fixed_rounds(self._records, self.policy, self._history))
        self._refuse_unreachable(sequential=False)
        self.note(
            f"The trials were fixed in advance and tested once, at the end, because {obstacle}. "
            "Drawing them one by one usually takes fewer."
        )

    def _set_trials(self, tasks: Sequence[Task], trials: int) -> None:
        for task in tasks:
            task.record.trials = trials
        self.store.runs.save_tasks(self.run, (task.record for task in tasks))

    def _sequential_agenda(self, seed: int) -> SequentialAgenda:
        store, settings = self.store, self._settings
        tasks = {task.record.id: task for task in self.tasks}
        launches = store.tallies.launches(self.run)
        owed = unfinished_launches(store, self.run, settings, tasks, launches)
        plan = SequentialPlan(
            self._records, self.policy, history=self._history, seed=seed, launches=launches
        )
        return SequentialAgenda(store, self.run, settings, tasks, plan, owed)

    @property
    def begun(self) -> bool:
        return self._engine is not None

    @property
    def engine(self) -> Engine:
        assert self._engine is not None
        return self._engine

    def _take_stock(self) -> None:
        """Read what the whole run has used, in earlier sittings and in other processes."""
        cap = self.policy.max_trials if self.engine.agenda is self._fixed else None
        if cap is None and self._budget.limit is None:
            return
        tallies = self.store.tallies.of_run(self.run)
        self._budget.spent = self._spent(tallies)
        if cap is None:
            return
        left = max(0, cap - sum(t.trials for t in tallies if not t.reused and not t.superseded))
        if (processes := self._invocation.processes) == 1:
            self.engine.trials_left = left
        elif sum(task.record.trials for task in self.tasks if not task.source) > cap:
            # The run cannot finish, so each process has a share.
            self.engine.trials_left = left // processes

    def _spent(self, tallies: Sequence[Tally]) -> float:
        ran = () if self._settings.regrade else (t for t in tallies if not t.reused)
        return sum(t.grading.known_usd for t in tallies) + sum(t.running.known_usd for t in ran)

    def hand_over(self, batch: Sequence[Task]) -> None:
        self._fixed.add(batch)

    def work_until(self, done: Callable[[], bool]) -> None:
        def done_or_updated() -> bool:
            """Other processes spend from the same budget."""
            spent = self._spent(self.store.tallies.of_run(self.run))
            self._budget.spent = max(self._budget.spent, spent)
            return done()

        shares_budget = self._invocation.processes > 1 and self._budget.limit is not None
        self.engine.work_until(done_or_updated if shares_budget else done)

    def close(self, stopped: str | None = None) -> None:
        try:
            if self._engine:
                self._engine.close()
                stopped = self._engine.stopped or stopped
        finally:
            while watchdog.warnings:
                self.note(watchdog.warnings.popleft())

            def amend(grading: Grading) -> None:
                grading.notes = list(dict.fromkeys([*grading.notes, *self.notes]))
                grading.stopped = grading.stopped or stopped

            lifecycle.amend_grading(self.store, self.run, amend)
