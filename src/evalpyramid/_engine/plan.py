"""Which trials a run needs, and which comes next: fixed in advance, or drawn by the gate."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from evalpyramid._engine.modes import Mode, Work
from evalpyramid._errors import Error
from evalpyramid._gate.comparison import baseline_rounds, must_show_margin
from evalpyramid._gate.history import earlier_counts
from evalpyramid._gate.sequential import (
    SequentialPlan,
    fixed_rounds,
    refuse_too_few_trials,
    refuse_unreachable,
)
from evalpyramid._records.grades import Outcome
from evalpyramid._records.runs import Count, Policy, RunRecord, TaskRecord
from evalpyramid._store.store import Store
from evalpyramid._tasks.task import Task


class Plan:
    """Task after task as they are handed over, unless `settle` finds that the gate can draw."""

    def __init__(
        self,
        store: Store,
        run: str,
        mode: Mode,
        policy: Policy,
        tasks: Sequence[Task],
        concurrency: int,
    ) -> None:
        self.policy = policy
        self.tasks = list(tasks)
        self.is_sequential = False  # its trials are drawn, or were, if it is being re-graded
        self.draws: SequentialPlan | None = None
        self._store = store
        self._run = run
        self._mode = mode
        self._concurrency = concurrency
        self._waiting: deque[Iterator[Work]] = deque()
        self._given_up: set[str] = set()
        self._next: Iterator[Work] = iter(())
        self._open: Counter[str] = Counter()  # trials under way, plus one until all have started
        self._drawn = 0  # and under way
        self._decided = False

    @property
    def records(self) -> list[TaskRecord]:
        return [task.record for task in self.tasks]

    @property
    def wants_draws(self) -> bool:
        thresholds = (self.policy.min_pass_rate, *(t.record.min_pass_rate for t in self.tasks))
        return self.policy.confidence is not None and any(thresholds)

    @cached_property
    def _history(self) -> dict[str, Count]:
        if self.policy.confidence is None:
            return {}
        return earlier_counts(self._store, [*self._by_id], self.policy, exclude=self._run)

    @cached_property
    def _by_id(self) -> dict[str, Task]:
        return {task.record.id: task for task in self.tasks}

    def refuse_unreachable(self, *, sequential: bool) -> None:
        if self.policy.correct_for_judges and self.policy.min_pass_rate is None:
            raise Error("A corrected pass rate needs a threshold. Add --eval-min-pass-rate.")
        if not self.tasks:
            return
        refuse_unreachable(
            self.records,
            self.policy,
            sequential=sequential,
            history=self._history,
            concurrency=self._concurrency,
        )

    def settle(self, obstacle: str | None) -> str | None:
        """Choose how trials are drawn, and give a note if that is not the best way.

        `obstacle` says why not all tasks can run together. Only the first test's fixtures tell.
        """
        run, note = self._store.runs.get(self._run), None
        # A run whose collection failed has had no trial, and is settled by its resume.
        if self._mode.continued and (run.sequential or self._store.tallies.of_run(run.id)):
            left_out = len(self._mode.stored) > len(self.tasks)
            if run.sequential and self._mode.calls_agents and (obstacle or left_out):
                raise Error(
                    f"Run {run.id} is sequential, so all its tasks must be resumed together, but "
                    f"{obstacle or 'some are not selected'}. Start pytest as that run was started."
                )
        elif self.wants_draws and (obstacle or self.policy.correct_for_judges):
            self._set_open_counts(fixed_rounds(self.records, self.policy, self._history))
            self.refuse_unreachable(sequential=False)
            note = (
                "The trials were fixed in advance and tested once, at the end, because "
                f"{obstacle or 'a corrected rate needs equal rounds'}. "
                "Drawing them one by one usually takes fewer."
            )
        elif self.wants_draws:
            run.sequential = True
            self._store.runs.update(run)
        elif must_show_margin(self.policy):
            self._set_open_counts(baseline_rounds(self.records, self.policy))
            refuse_too_few_trials(self.records, self.policy)
        self.is_sequential = run.sequential
        if run.sequential and self._mode.calls_agents:
            self._start_drawing(run)
        return note

    def _set_open_counts(self, trials: int) -> None:
        records = [task.record for task in self.tasks if task.open_count]
        for record in records:
            record.trials = trials
        self._store.runs.save_tasks(self._run, records)

    def _start_drawing(self, run: RunRecord) -> None:
        """Launches that an earlier sitting left unfinished come first, and are pending again."""
        launches, owed = self._store.tallies.launches(run.id), []
        entries = {(e.task, e.number): e for e in self._store.tallies.entries(run.id)}
        for launch in launches:
            entry = entries.get((launch.task, launch.number))
            if work := self._mode.work(self._by_id[launch.task], launch.number, entry):
                launch.outcome, work.launch = "pending", launch
                owed.append(work)
            elif launch.outcome == "pending":
                launch.outcome = (
                    "passed"  # it waits for a person, and steers the run as a pass does
                )
        self._next = iter(owed)
        self.draws = SequentialPlan(
            self.records, self.policy, history=self._history, seed=run.seed, launches=launches
        )

    def add(self, tasks: Sequence[Task]) -> None:
        """These may start now. The gate draws only where all may."""
        for task in () if self.draws else tasks:
            if task.record.id not in self._open:
                self._waiting.append(self._work_of(task))
                self._open[task.record.id] = 1

    def add_work(self, trials: Iterable[Work]) -> None:
        """Single trials of ordinary tests, each of which has an item."""
        for work in trials:
            self._open[work.task.record.id] += 1
            self._waiting.append(iter([work]))

    def next(self) -> Work | None:
        """None if nothing should start now."""
        if self.draws:
            return self._draw(self.draws) if self._drawn < self._concurrency else None
        while (work := next(self._next, None)) is None and self._waiting:
            self._next = self._waiting.popleft()
        return work

    def _draw(self, draws: SequentialPlan) -> Work | None:
        work = next(self._next, None)
        if work is None and (launch := draws.next()):
            work = Work(self._by_id[launch.task], launch.number, launch=launch)
        self._drawn += work is not None
        self._decided = not self._drawn
        return work

    def _work_of(self, task: Task) -> Iterator[Work]:
        for work in self._mode.work_of(task):
            if task.record.id in self._given_up:
                break
            self._open[task.record.id] += 1
            yield work
        self._open[task.record.id] -= 1

    def commit(self, work: Work) -> None:
        """The work is about to start. A draw is stored first, so that a kill cannot undo it."""
        if work.launch:
            self._store.tallies.add_launch(self._run, work.launch)

    def done(self, work: Work, outcome: Outcome) -> None:
        if self.draws and work.launch:
            self._drawn -= 1
            self.draws.record(work.launch, outcome)
        elif not work.task.is_ordinary or work.task.world == "isolated":
            self._open[work.task.record.id] -= 1

    def give_up(self, work: Work) -> None:
        """Its test could not be set up, so its task's other trials stay pending too."""
        self._given_up.add(work.task.record.id)
        self._open[work.task.record.id] -= 1

    def is_open(self, task: str) -> bool:
        return not self._decided if self.draws else self._open[task] > 0
