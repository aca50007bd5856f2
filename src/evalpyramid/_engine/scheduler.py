"""The loop that keeps trials running, and stores and grades their evidence as it arrives.

It runs on the caller's thread, so test bodies keep pytest's assertion diffs and debugger. Agents
and judges work on other threads, and touch nothing here but the inbox.
"""

import itertools
import queue
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, cast

from evalpyramid._engine.budget import Budget
from evalpyramid._engine.keys import why_refused
from evalpyramid._engine.modes import Work
from evalpyramid._engine.plan import Plan
from evalpyramid._engine.played import Played
from evalpyramid._errors import StopRun
from evalpyramid._grading.attacks import check_attack
from evalpyramid._grading.body import conclude, triage
from evalpyramid._grading.checklist import Checklist, DeferredCheck
from evalpyramid._grading.judging.checks import JudgedCheck
from evalpyramid._grading.judging.judges import Judges
from evalpyramid._grading.late_patches import watching_patches
from evalpyramid._introspection.background import watching_work
from evalpyramid._models.usage import price
from evalpyramid._records.evidence import NOT_RECORDED, Evidence
from evalpyramid._records.grades import PYTEST_CHECK, CheckResult, Grade, Score
from evalpyramid._records.runs import TrialRecord
from evalpyramid._records.values import missing
from evalpyramid._running.attempt import set_up_seconds
from evalpyramid._running.runner import LocalRunner, Runner
from evalpyramid._settings import Settings
from evalpyramid._store.store import Store
from evalpyramid._tasks.task import trial_seed
from evalpyramid._threads import pool

if TYPE_CHECKING:
    from evalpyramid._engine.isolation import ProcessRunner
    from evalpyramid._running.supervisor import Target

_PATIENCE_SECONDS = 0.2
_STORED_AT_ONCE = 32
_UNMETERED = (
    "In some trials no model call was seen and no usage was reported, so the budget does not "
    "cover their agent."
)


class Owner(Protocol):
    """The run, as its scheduler reports to it."""

    def storing(self) -> None:
        """Evidence is about to be stored."""

    def played(self, work: Work, played: Played) -> None:
        """A trial has come back from its own process."""

    def graded(self, work: Work, grade: Grade) -> None: ...

    def raised(self, work: Work, error: BaseException) -> None:
        """A mandatory check of the trial ended in this error."""

    def waiting(self) -> None:
        """Called several times a second while trials run."""

    def told(self, news: str) -> None: ...


@dataclass
class _Checked:
    """A trial whose code checks are done."""

    work: Work
    trial: TrialRecord
    results: list[CheckResult]
    scores: dict[str, Score]
    unjudged: int = 0


class _Judged(NamedTuple):
    """What a judge made of one check of a trial."""

    checked: _Checked
    place: int  # among the trial's results
    result: CheckResult | StopRun


# Text is news for the user.
_Arrival: TypeAlias = _Judged | tuple[int, Evidence | Played] | StopRun | str


class Scheduler:
    """Takes each piece of work through: run, store, check, judge, and store the grade."""

    def __init__(
        self, store: Store, run: str, settings: Settings, plan: Plan, budget: Budget, owner: Owner
    ) -> None:
        self.stopped: str | None = None
        self.trials_left: int | None = None  # under --eval-max-trials
        self._store = store
        self._run = run
        self._grading = store.runs.grading(run).number
        self._settings = settings
        self._plan = plan
        self._budget = budget
        self._owner = owner
        self._inbox: queue.SimpleQueue[_Arrival] = queue.SimpleQueue()
        self._runner = self._make_runner()
        self._processes: ProcessRunner | None = None
        self._judges = Judges(settings, cache=store.verdicts, notify=self._inbox.put)
        self._tickets = itertools.count()
        self._held: Work | None = None  # next in line, but not admitted yet
        self._running: dict[int, Work] = {}
        self._unstored: list[tuple[Work, TrialRecord]] = []
        self._unchecked: list[tuple[Work, TrialRecord]] = []
        self._unasked: deque[tuple[_Checked, int, DeferredCheck]] = deque()
        self._concluded: list[_Checked] = []

    def _make_runner(self) -> Runner:
        def deliver(ticket: int, evidence: Evidence) -> None:
            self._inbox.put((ticket, evidence))

        cluster, concurrency = self._settings.cluster, self._settings.concurrency
        if cluster is None:
            return LocalRunner(concurrency, deliver)
        from evalpyramid._running.cluster import ClusterRunner

        return ClusterRunner(cluster, concurrency, deliver, self._inbox.put)

    def isolate(self, target: "Target", *, fork: bool) -> None:
        """From now on, isolated trials are played by `target`. No other may be under way."""
        from evalpyramid._engine.isolation import ProcessRunner

        self.stop_isolating()
        concurrency = self._settings.concurrency
        self._processes = ProcessRunner(target, concurrency, self._inbox.put, fork=fork)

    def stop_isolating(self) -> None:
        if self._processes:
            self._processes.close()
            self._processes = None

    def take(self) -> Work | None:
        """The next trial of a task that plays them itself, one at a time."""
        work = self._held = self._held or self._plan.next()
        if work is None or self.stopped:
            return None
        if work.needs_agent and not self.admit_trial():
            self.stop(self.why_held_back())
            return None
        self._held = None
        self._plan.commit(work)
        return work

    def stored_evidence(self, work: Work) -> Evidence | None:
        stored = work.stored or work.borrowed
        return self._store.trials.get(stored).evidence if stored else None

    def hand_in(self, work: Work, played: Played) -> None:
        """A trial whose test has both run and checked it, or could not be set up."""
        if played.evidence is None:
            if work.needs_agent:
                self._budget.settle(self._budget.trials, None)
                self.trials_left = None if self.trials_left is None else self.trials_left + 1
            self._plan.give_up(work)
            if work.launch:
                name = work.task.record.name
                self.stop(f"{name} was skipped or could not be set up. Mend it, or deselect it.")
            return
        if work.needs_agent and self._refusal(played.evidence):
            return
        self._store_grades()
        if work.stored is None:
            self._owner.storing()
        # Both or neither, since its body cannot be run again without its world.
        with self._store.transaction():
            try:
                if work.stored is None:
                    self._store.trials.add(self._run, self.record(work, played.evidence))
                if trial := self._store.trials.find(self._run, work.task.record.id, work.number):
                    self.grade(work, trial, played.checklist)
                self._store_grades()
            finally:
                self._concluded = []

    def record(self, work: Work, evidence: Evidence) -> TrialRecord:
        task, source = work.task, work.task.source
        trial = TrialRecord(task.record.id, work.number, evidence, attempt=work.attempt)
        if work.borrowed and source and source.reused:
            trial.reused_from = self._store.trials.get(work.borrowed).reused_from or source.run
        elif work.replay and not work.replay.goes_live:
            trial.reused_from = work.replay.origin
        return trial

    def work_until(self, done: Callable[[], bool]) -> None:
        """Returns early if the run stops, once the trials under way have been stored."""
        while not done():
            self._launch()
            busy = self._running or self._budget.verdicts.under_way
            at_hand = self._unstored or self._unchecked or self._concluded
            if not busy and not at_hand:
                if (self._held and self._held.task.world != "own") or self._unasked:
                    self.stop(self.why_held_back())
                return
            self._collect(wait=not at_hand)
            self._store_evidence()
            self._launch()
            self._run_bodies()
            self._store_grades()
            self._owner.waiting()
        if self._budget.unpriced:
            self.stop(self._budget.unpriced)

    def _run_bodies(self) -> None:
        unchecked, self._unchecked = self._unchecked, []
        if not unchecked:
            return
        with watching_patches, watching_work:
            for work, trial in unchecked:
                assert work.task.body is not None
                self.grade(work, trial, work.task.body(trial.number, trial.evidence))

    def grade(self, work: Work, trial: TrialRecord, checklist: Checklist) -> None:
        """Take a stored trial whose body has run through the rest of its grading."""
        if work.grade:
            self._concluded.append(_Checked(work, trial, work.grade.checks, work.grade.scores))
            return
        if checklist.first_error:
            self._owner.raised(work, checklist.first_error)
            checklist.first_error = None  # its traceback holds the checklist, and so the evidence
        settings = self._settings
        results, judged = triage(
            checklist,
            trial.evidence,
            graders=("code",) if work.task.record.is_attack else settings.graders,
            judge_failed=settings.judge_failed,
            allow_secrets_in=settings.allow_secrets_in,
        )
        if (kept := self._failed_in_pytest(work)) and all(r.name != PYTEST_CHECK for r in results):
            results += kept
        checked = _Checked(work, trial, results, checklist.scores, len(judged))
        for check in judged:
            self._unasked.append((checked, len(results), check))
            results.append(check.unasked("unknown"))
        if not judged:
            self._concluded.append(checked)

    def _failed_in_pytest(self, work: Work) -> list[CheckResult]:
        """What its fixtures made of the agent's run, which they cannot see again without it."""
        source = work.task.source
        stored = work.stored or (work.borrowed if source and source.reused else None)
        first = self._store.grades.first(stored) if stored else None
        return [check for check in first.checks if check.name == PYTEST_CHECK] if first else []

    def admit_trial(self) -> bool:
        if self.stopped or self.trials_left == 0 or not self._budget.admit(self._budget.trials):
            return False
        if self.trials_left is not None:
            self.trials_left -= 1
        return True

    def pay_for(self, evidence: Evidence) -> None:
        """Charge a trial that was admitted to the budget."""
        used = [
            one for part in evidence.parts for one in apply_settings(part, self._settings).usage
        ]
        silent = not used
        if silent and not evidence.error and self._budget.limit is not None:
            self._owner.told(_UNMETERED)
        paid = [one for one in used if not one.replayed]
        if evidence.error:  # a request that it was cut off in does not stop the run
            paid = [
                one for one in paid if one.cost_usd is not None or one.output_tokens is not None
            ]
        usage = None if evidence.error and not paid else paid
        self._budget.settle(self._budget.trials, usage)
        if refusal := self._refusal(evidence):
            self.stop(refusal)

    def _refusal(self, evidence: Evidence) -> str | None:
        """A trial that had to go live with no key says nothing of the change, and stays pending."""
        return why_refused(evidence) if self._plan.recordings else None

    def why_held_back(self) -> str:
        if self.trials_left == 0:
            return "It reached --eval-max-trials. Raise that."
        return self._budget.why_stopped()

    def stop(self, why: str) -> None:
        self.stopped = self.stopped or why
        for ticket in self._runner.withdraw() + (
            self._processes.withdraw() if self._processes else []
        ):
            if self._running.pop(ticket).needs_agent:
                self._budget.settle(self._budget.trials, None)

    def close(self) -> None:
        """End the trials that are under way, and keep the evidence of those that finished."""
        self._runner.close()
        self.stop_isolating()
        self._collect(wait=False)
        self._store_evidence()
        self._store_grades()

    def _launch(self) -> None:
        if self.stopped:
            return
        verdicts, at_once = self._budget.verdicts, self._settings.judge_concurrency
        while self._unasked and verdicts.under_way < at_once and self._budget.admit(verdicts):
            pool.submit(self._ask_judge, *self._unasked.popleft())
        # Twice the concurrency keeps agents busy while we grade, and bounds what a kill can lose.
        # That includes a trial whose body has not run, if the body cannot be believed later.
        window = 2 * self._settings.concurrency
        room = window - sum(work.needs_agent for work, _ in self._unchecked)
        while (
            len(self._running) < room
            and len(self._unstored) + len(self._unchecked) < window + _STORED_AT_ONCE
            and len(self._unasked) < window + 4 * at_once
        ):
            work = self._held = self._held or self._plan.next()
            if work is None or work.task.world == "own":
                return
            if work.needs_agent and not self.admit_trial():
                return
            self._held = None
            self._plan.commit(work)
            self._begin(work)

    def _begin(self, work: Work) -> None:
        task = work.task
        if task.world == "isolated" and self._processes:
            self._running[ticket := next(self._tickets)] = work
            seconds = set_up_seconds(task.job.timeout if task.job else self._settings.timeout)
            self._processes.submit(ticket, work, seconds, self.stored_evidence(work))
        elif work.stored is not None:
            self._unchecked.append((work, self._store.trials.get(work.stored)))
        elif work.borrowed is not None:
            evidence = self._store.trials.get(work.borrowed).evidence
            self._unstored.append((work, self.record(work, evidence)))
        elif task.job:
            ticket = next(self._tickets)
            self._running[ticket] = work
            seed = trial_seed(self._settings.seed, task.record.id, work.number)
            self._runner.submit(ticket, task.job.for_trial(work.replay, work.attack), seed)

    def _ask_judge(self, checked: _Checked, place: int, check: DeferredCheck) -> None:
        result: CheckResult | StopRun
        try:
            result = self._judges.resolve(cast(JudgedCheck, check))
        except StopRun as stop:
            result = stop
        except BaseException as error:
            message = f"{type(error).__name__}: {error}"
            result = replace(checked.results[place], erred="judge", message=message)
        self._inbox.put(_Judged(checked, place, result))

    def _collect(self, *, wait: bool) -> None:
        try:
            self._receive(self._inbox.get(wait, _PATIENCE_SECONDS))
            while True:
                self._receive(self._inbox.get_nowait())
        except queue.Empty:
            pass

    def _receive(self, arrival: _Arrival) -> None:
        if isinstance(arrival, _Judged):
            self._receive_verdict(*arrival)
        elif isinstance(arrival, tuple):
            work, result = self._running.pop(arrival[0]), arrival[1]
            if isinstance(result, Played):
                self._owner.played(work, result)
                if result.evidence and work.needs_agent:
                    self.pay_for(result.evidence)
                self.hand_in(work, result)
            else:
                if not self._refusal(result):
                    self._unstored.append((work, self.record(work, result)))
                self.pay_for(result)
        elif isinstance(arrival, str):
            self._owner.told(arrival)
        else:
            self.stop(str(arrival))

    def _receive_verdict(
        self, checked: _Checked, place: int, result: CheckResult | StopRun
    ) -> None:
        judgement = result.judgement if isinstance(result, CheckResult) else None
        self._budget.settle(self._budget.verdicts, (judgement and judgement.usage) or None)
        if isinstance(result, StopRun):
            self.stop(str(result))
            return
        checked.results[place] = result
        checked.unjudged -= 1
        if not checked.unjudged:
            self._concluded.append(checked)

    def _store_evidence(self) -> None:
        if not self._unstored:
            return
        self._owner.storing()
        trials = self._store.trials
        added = trials.add_all(self._run, [trial for _, trial in self._unstored])
        unstored, self._unstored = self._unstored, []
        # Where another process stored that trial first, its evidence is what counts.
        self._unchecked += [
            (work, stored or trials.find(self._run, trial.task, trial.number) or trial)
            for (work, trial), stored in zip(unstored, added, strict=True)
        ]

    def _store_grades(self) -> None:
        if not self._concluded:
            return
        for one in self._concluded:
            if one.work.task.record.is_attack:
                usual = one.work.task.record.usual_calls
                one.results = check_attack(one.work.attack, usual, one.trial.evidence, one.results)
        grades = [
            (one, conclude(one.results, one.trial.evidence, one.scores)) for one in self._concluded
        ]
        self._store.grades.add_all(self._grading, {one.trial.id: grade for one, grade in grades})
        self._concluded = []
        for checked, grade in grades:
            evidence = checked.trial.evidence
            replayed = evidence.replayed if self._plan.recordings else "none"
            self._plan.done(checked.work, grade.outcome, replayed)
            self._owner.graded(checked.work, grade)


def apply_settings(evidence: Evidence, settings: Settings) -> Evidence:
    """Price what it used, and drop its recording's text if none is to be kept."""
    if evidence.recording and not settings.record:
        evidence.recording.pieces = []
        for call in evidence.recording.calls:
            call.request, call.response = None, missing(NOT_RECORDED)
    for usage in evidence.usage:
        if usage.cost_usd is None:
            usage.cost_usd = price(usage, settings.prices)
    return evidence
