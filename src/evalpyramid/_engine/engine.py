"""The loop that keeps trials running, and stores and grades their evidence as it arrives.

It runs on the caller's thread, so test bodies keep pytest's assertion diffs and debugger.
"""

import itertools
import queue
from collections.abc import Callable
from typing import Protocol, TypeAlias

from evalpyramid._engine.agenda import Agenda, Work
from evalpyramid._engine.budget import Budget
from evalpyramid._engine.judging import Hearing, JudgeQueue, Ruling
from evalpyramid._engine.tasks import trial_seed
from evalpyramid._errors import StopRun
from evalpyramid._grading.body import conclude, triage
from evalpyramid._grading.checklist import Checklist
from evalpyramid._grading.judging.judges import Judges
from evalpyramid._models.usage import price
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import Grade
from evalpyramid._records.runs import RunRecord, TrialRecord
from evalpyramid._running.runner import LocalRunner, Runner
from evalpyramid._settings import Settings
from evalpyramid._store.store import Store

_Arrival: TypeAlias = tuple[int, Evidence] | Ruling | StopRun | str  # text is news for the user

_PATIENCE_SECONDS = 0.2
_STORED_AT_ONCE = 32
_UNMETERED = (
    "Some trials reported no usage, so the budget does not cover their agent. "
    "Wrap its client in ep.meter()."
)


class Observer(Protocol):
    def graded(self, work: Work, grade: Grade) -> None: ...

    def raised(self, work: Work, error: BaseException) -> None:
        """A mandatory check of the trial ended in this error."""

    def waiting(self) -> None:
        """Called several times a second while trials run."""

    def told(self, news: str) -> None: ...


class Engine:
    def __init__(
        self,
        store: Store,
        run: RunRecord,
        grading: int,
        settings: Settings,
        agenda: Agenda,
        budget: Budget,
        observer: Observer,
    ) -> None:
        self.agenda = agenda
        self.stopped: str | None = None
        self.trials_left: int | None = None  # under --eval-max-trials
        self._store = store
        self._run = run
        self._grading = grading
        self._settings = settings
        self._budget = budget
        self._observer = observer
        self._inbox: queue.SimpleQueue[_Arrival] = queue.SimpleQueue()
        self._runner = _runner(settings, self._inbox)
        judges = Judges(settings, cache=store.verdicts, notify=self._inbox.put)
        self._judging = JudgeQueue(judges, budget, settings.judge_concurrency, self._inbox.put)
        self._tickets = itertools.count()
        self._held: Work | None = None  # next in line, but not admitted yet
        self._running: dict[int, Work] = {}
        self._unstored: list[tuple[Work, TrialRecord]] = []
        self._ungraded: list[tuple[Work, TrialRecord]] = []
        self._concluded: list[Hearing] = []

    def work_until(self, done: Callable[[], bool]) -> None:
        """Returns early if the run stops, once the trials under way have been stored."""
        while not done():
            self._launch()
            busy = self._running or self._budget.verdicts.under_way
            at_hand = self._unstored or self._ungraded or self._concluded
            if not busy and not at_hand:
                self._stop_if_held_back()
                return
            self._collect(wait=not at_hand)
            self._store_evidence()
            self._launch()
            self._grade()
            self._store_grades()
            self._observer.waiting()
        if self._budget.unpriced:
            self.stop(self._budget.unpriced)

    def hear(self, work: Work, trial: TrialRecord, checklist: Checklist) -> None:
        """Take a trial whose body has run through the rest of its grading."""
        if checklist.first_error:
            self._observer.raised(work, checklist.first_error)
            checklist.first_error = None  # its traceback holds the checklist, and so the evidence
        settings = self._settings
        results, judged = triage(
            checklist, trial.evidence, graders=settings.graders, judge_failed=settings.judge_failed
        )
        hearing = Hearing(work, trial, results)
        if judged:
            self._judging.add(hearing, judged)
        else:
            self._concluded.append(hearing)

    def admit_trial(self) -> bool:
        if self.stopped or self.trials_left == 0 or not self._budget.admit(self._budget.trials):
            return False
        if self.trials_left is not None:
            self.trials_left -= 1
        return True

    def pay_for(self, evidence: Evidence) -> None:
        """Price a trial that was admitted, and charge it to the budget."""
        for usage in evidence.usage:
            if usage.cost_usd is None:
                usage.cost_usd = price(usage, self._settings.prices)
        silent = not evidence.usage
        if silent and not evidence.error and self._budget.limit is not None:
            self._observer.told(_UNMETERED)
        self._budget.settle(
            self._budget.trials, None if silent and evidence.error else evidence.usage
        )

    def why_held_back(self) -> str:
        if self.trials_left == 0:
            return "It reached --eval-max-trials. Raise that."
        return self._budget.why_stopped()

    def stop(self, why: str) -> None:
        self.stopped = self.stopped or why
        for ticket in self._runner.withdraw():
            del self._running[ticket]
            self._budget.settle(self._budget.trials, None)

    def close(self) -> None:
        """End the trials that are under way, and keep the evidence of those that finished."""
        self._runner.close()
        self._collect(wait=False)
        self._store_evidence()
        self._store_grades()

    def _stop_if_held_back(self) -> None:
        if self._held or self._judging:
            self.stop(self.why_held_back())

    def _launch(self) -> None:
        if self.stopped:
            return
        self._judging.dispatch()
        # Twice the concurrency keeps agents busy while we grade, and bounds what a kill can lose.
        window = 2 * self._settings.concurrency
        while (
            len(self._running) < window
            and len(self._unstored) + len(self._ungraded) < window + _STORED_AT_ONCE
            and len(self._judging) < window + 4 * self._settings.judge_concurrency
        ):
            work = self._held = self._held or self.agenda.next()
            if work is None or (work.needs_agent and not self.admit_trial()):
                return
            self._held = None
            self.agenda.commit(work)
            self._begin(work)

    def _begin(self, work: Work) -> None:
        task = work.task
        if work.stored is not None:
            self._ungraded.append((work, self._store.trials.get(work.stored)))
        elif work.borrowed is not None and task.source:
            original = self._store.trials.get(work.borrowed)
            copy = TrialRecord(task.record.id, work.number, original.evidence)
            copy.reused_from = (
                (original.reused_from or task.source.run) if task.source.reused else None
            )
            self._unstored.append((work, copy))
        elif task.job:
            ticket = next(self._tickets)
            self._running[ticket] = work
            seed = trial_seed(self._settings.seed or 0, task.record.id, work.number)
            self._runner.submit(ticket, task.job, seed)

    def _collect(self, *, wait: bool) -> None:
        try:
            self._receive(self._inbox.get(wait, _PATIENCE_SECONDS))
            while True:
                self._receive(self._inbox.get_nowait())
        except queue.Empty:
            pass

    def _receive(self, arrival: _Arrival) -> None:
        if isinstance(arrival, tuple):
            ticket, evidence = arrival
            work = self._running.pop(ticket)
            trial = TrialRecord(work.task.record.id, work.number, evidence, attempt=work.attempt)
            self._unstored.append((work, trial))
            self.pay_for(evidence)
        elif isinstance(arrival, str):
            self._observer.told(arrival)
        elif isinstance(arrival, StopRun):
            self.stop(str(arrival))
        else:
            try:
                if self._judging.receive(arrival):
                    self._concluded.append(arrival.hearing)
            except StopRun as stop:
                self.stop(str(stop))

    def _store_evidence(self) -> None:
        if not self._unstored:
            return
        trials, run = self._store.trials, self._run.id
        added = trials.add_all(run, [trial for _, trial in self._unstored])
        unstored, self._unstored = self._unstored, []
        # Where another process stored that trial first, its evidence is what counts.
        self._ungraded += [
            (work, stored or trials.find(run, trial.task, trial.number) or trial)
            for (work, trial), stored in zip(unstored, added, strict=True)
        ]

    def _grade(self) -> None:
        ungraded, self._ungraded = self._ungraded, []
        for work, trial in ungraded:
            assert work.task.body is not None
            self.hear(
                work, trial, work.task.body.run(work.task.record, trial.number, trial.evidence)
            )

    def _store_grades(self) -> None:
        if not self._concluded:
            return
        grades = [(h, conclude(h.results, h.trial.evidence)) for h in self._concluded]
        self._store.grades.add_all(self._grading, {h.trial.id: grade for h, grade in grades})
        self._concluded = []
        for hearing, grade in grades:
            self.agenda.done(hearing.work, grade.outcome)
            self._observer.graded(hearing.work, grade)


def _runner(settings: Settings, inbox: "queue.SimpleQueue[_Arrival]") -> Runner:
    def deliver(ticket: int, evidence: Evidence) -> None:
        inbox.put((ticket, evidence))

    if settings.cluster is None or settings.regrade:
        return LocalRunner(settings.concurrency, deliver)
    from evalpyramid._running.cluster import ClusterRunner

    return ClusterRunner(settings.cluster, settings.concurrency, deliver, inbox.put)
