"""A trial whose agent is run by the code that checks it: an ordinary test, or a script."""

import asyncio
import random
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, cast

from evalpyramid._engine.scheduler import apply_settings
from evalpyramid._environment.faults import Fault
from evalpyramid._errors import Error, TrialError
from evalpyramid._grading.checklist import Checklist, DeferredCheck, SoftFailures
from evalpyramid._grading.forbidden import check_forbidden
from evalpyramid._grading.judging.checks import JudgedCheck
from evalpyramid._grading.judging.judges import Judges
from evalpyramid._grading.trial import Trial
from evalpyramid._records.evidence import Evidence, Failure
from evalpyramid._records.grades import CheckResult
from evalpyramid._running import logs
from evalpyramid._running.job import Job, Replay, Say
from evalpyramid._running.runner import run_here, run_one
from evalpyramid._settings import Settings
from evalpyramid._tasks.task import Task, trial_seed

_POLL_SECONDS = 0.01
_NO_RUN_OF_ITS_OWN = (
    "This trial ran no agent, and one agent run cannot count as several trials. Call ep.run in "
    "the test or in a function-scoped fixture, with no cache. Or, to check one run in several "
    "tests, take the agent_eval mark off them."
)
_UNFINISHED = Failure("agent", "time-out", "Its test ended before this ep.run() had.")


class InlineChecklist(Checklist):
    """While no test is there to collect its verdicts, a check that does not pass raises at once."""

    def __init__(
        self, settings: Settings, body: Callable[..., Any] | None, soft_failures: SoftFailures
    ) -> None:
        super().__init__(body, soft_failures)
        self.collected = body is not None
        self._settings = settings

    @cached_property
    def _judges(self) -> Judges:
        return Judges(self._settings, cache=None, notify=lambda news: print(news, file=sys.stderr))

    def add(self, result: CheckResult) -> None:
        super().add(result)
        if self.collected or not result.mandatory or result.verdict in ("pass", "left out"):
            return
        if result.grader == "human":
            raise Error("A human check needs a stored run to wait in. Use it in a pytest test.")
        raise AssertionError(f"{result.name}: {result.verdict}\n{result.message}")

    def defer(self, check: DeferredCheck) -> None:
        if self.collected:
            super().defer(check)
        else:
            self.add(self._judges.resolve(cast(JudgedCheck, check)))


class Payer(Protocol):
    """The run in which an inline trial counts."""

    def admit(self, task: Task, job: Job) -> bool:
        """False: ask again, once others have finished. Raises `StopRun` if the answer is no."""

    def pay_for(self, evidence: Evidence) -> Evidence:
        """Gives the evidence as it will be stored."""


class InlineTrial:
    """One execution of a test, with each `ep.run` in it. Outside a test, one `ep.run`.

    With `stored` evidence no agent is run: each `ep.run` gets its part of that. A test may call
    `ep.run` from several threads at once.
    """

    def __init__(
        self,
        settings: Settings,
        task: Task | None = None,
        number: int = 1,
        *,
        stored: Evidence | None = None,
        replay: Replay | None = None,
        payer: Payer | None = None,
        soft_failures: SoftFailures = list,
        ran: Callable[[Job, Evidence], None] = lambda job, evidence: None,
    ) -> None:
        self.settings = settings
        self._ran = ran
        self.checklist = InlineChecklist(settings, task.test if task else None, soft_failures)
        self.parts = stored.parts if stored else []
        self._task = task
        self._number = number
        self._is_stored = stored is not None
        self._payer = payer
        # Even an agent run that counts nowhere asks no model in a replay.
        self._replay = replay or (Replay([], "") if settings.replay else None)
        self._unrecalled = list(replay.parts if replay else self.parts)
        self._faults: list[Fault] = []
        self._lock = threading.Lock()
        if task:
            self.checklist.watch.open(threads=True)

    @property
    def evidence(self) -> Evidence:
        evidence, *further = self.parts or [Evidence(tool_log="missing")]
        evidence.further = further
        return evidence

    def run(self, job: Job) -> Trial[Any]:
        __tracebackhide__ = True
        self.checklist.watch.stop()
        job = self._after_the_others(job)
        if self._is_stored:
            return self._trial(job, self._recall(job))
        while (index := self._admit(job)) is None:
            time.sleep(_POLL_SECONDS)
        with logs.captured(echo=True):
            evidence = run_here(self._numbered(job), self._seed(index))
        return self._trial(job, self._keep(index, job, evidence))

    async def run_async(self, job: Job) -> Trial[Any]:
        __tracebackhide__ = True
        self.checklist.watch.stop()
        job = self._after_the_others(job)
        if self._is_stored:
            return self._trial(job, self._recall(job))
        while (index := self._admit(job)) is None:
            await asyncio.sleep(_POLL_SECONDS)
        with logs.captured(echo=True):
            future = run_one(self._numbered(job), self._seed(index), asyncio.get_running_loop())
            evidence = await asyncio.wrap_future(future)
        return self._trial(job, self._keep(index, job, evidence))

    def close(self, error: BaseException | None, names_ep_run: Callable[[], bool] = bool) -> None:
        """The test has ended. An agent's own error is in the evidence, and is no failed check."""
        if not any(part.turns or part.error for part in self.parts) and names_ep_run():
            self.checklist.watch.idle = self.checklist.watch.idle or _NO_RUN_OF_ITS_OWN
        ours = isinstance(error, TrialError) and error.who != "grader"
        self.checklist.close(None if ours else error)
        self.abandon()

    def abandon(self) -> None:
        self.checklist.watch.close()
        self.checklist.collected = False

    def _after_the_others(self, job: Job) -> Job:
        """Or an attack that one agent run met would stand in for another's."""
        with self._lock:
            job = replace(job, earlier_faults=[*self._faults]) if job.faults else job
            self._faults += job.faults
        return job

    def _next_part(self, job: Job) -> Evidence | None:
        """The next one with the same first message, since threads ask in any order."""
        first, left = job.script[0], self._unrecalled
        said = [first.message] if isinstance(first, Say) else []
        fits = (i for i, part in enumerate(left) if [t.message for t in part.turns[:1]] == said)
        return left.pop(next(fits, 0)) if left else None

    def _recall(self, job: Job) -> Evidence:
        with self._lock:
            if (part := self._next_part(job)) is None:
                raise TrialError(
                    "The stored trial has no evidence of this agent run.", who="grader"
                )
            recalled = len(self.parts) - len(self._unrecalled)
            if self._task and recalled > len(self._task.inline_jobs):
                self._task.inline_jobs.append(job)
        return part

    def _admit(self, job: Job) -> int | None:
        """The place of its evidence, which until it has some says that it never finished."""
        with self._lock:
            if self._task and self._payer and not self._payer.admit(self._task, job):
                return None
            self.parts.append(Evidence(error=_UNFINISHED, tool_log="missing"))
            return len(self.parts) - 1

    def _numbered(self, job: Job) -> Job:
        """The runs of one trial may share what they like, and so may different tests."""
        job = replace(job, series=(self._task.record.id if self._task else "", self._number))
        if self._replay is None:
            return job
        with self._lock:
            parts = [self._next_part(job) or Evidence()]
        return replace(job, replay=replace(self._replay, parts=parts))

    def _seed(self, index: int) -> int:
        if self._task is None:
            return random.SystemRandom().getrandbits(32)
        return trial_seed(self.settings.seed, f"{self._task.record.id} {index + 1}", self._number)

    def _keep(self, index: int, job: Job, evidence: Evidence) -> Evidence:
        self._ran(job, evidence)
        with self._lock:
            payer = self._payer
            kept = payer.pay_for(evidence) if payer else apply_settings(evidence, self.settings)
            self.parts[index] = kept
        return kept

    def _trial(self, job: Job, evidence: Evidence) -> Trial[Any]:
        __tracebackhide__ = True
        if self._task:
            self.checklist.watch.start(callers=True)
        if error := evidence.error:
            message = f"The {error.who} erred ({error.kind}). {error.message}\n{error.traceback}"
            raise TrialError(message.strip(), who=error.who, kind=error.kind)
        if job.forbidden or evidence.stopped_at:
            self.checklist.add(result := check_forbidden(evidence, job.forbidden, self.checklist))
            if evidence.stopped_at:
                raise TrialError(result.message, who="agent", kind="forbidden")
        task = self._task.record.id if self._task else ""
        return Trial(evidence, self.checklist, task=task, number=self._number)
