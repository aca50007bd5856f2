"""A trial whose agent is run by the code that checks it: an ordinary test, or a script."""

import asyncio
import random
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol, cast

from evalpyramid._engine.scheduler import add_prices
from evalpyramid._errors import Error, TrialError
from evalpyramid._grading.checklist import Checklist, DeferredCheck
from evalpyramid._grading.judging.checks import JudgedCheck
from evalpyramid._grading.judging.judges import Judges
from evalpyramid._grading.trial import Trial
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import CheckResult
from evalpyramid._running import logs
from evalpyramid._running.job import Job
from evalpyramid._running.runner import run_one
from evalpyramid._settings import Settings
from evalpyramid._tasks.task import Task, trial_seed


class InlineChecklist(Checklist):
    """While no test is there to collect its verdicts, a check that does not pass raises at once."""

    def __init__(self, settings: Settings, body: Callable[..., Any] | None = None) -> None:
        super().__init__(body)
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

    def admit(self, task: Task, job: Job) -> None:
        """Raises `StopRun` if the run may not call an agent again."""

    def pay_for(self, evidence: Evidence) -> Evidence:
        """Gives the evidence as it will be stored."""


class InlineTrial:
    """One execution of a test, with each `ep.run` in it. Outside a test, one `ep.run`.

    With `stored` evidence no agent is run: each `ep.run` gets the next part of that.
    """

    def __init__(
        self,
        settings: Settings,
        task: Task | None = None,
        number: int = 1,
        *,
        stored: Evidence | None = None,
        payer: Payer | None = None,
    ) -> None:
        self.settings = settings
        self.checklist = InlineChecklist(settings, task.test if task else None)
        self.parts = stored.parts if stored else []
        self._task = task
        self._number = number
        self._is_stored = stored is not None
        self._payer = payer
        self._asked = 0

    @property
    def evidence(self) -> Evidence:
        evidence, *further = self.parts or [Evidence(tool_log="missing")]
        evidence.further = further
        return evidence

    def run(self, job: Job) -> Trial[Any]:
        __tracebackhide__ = True
        if (evidence := self._recall(job)) is None:
            with logs.captured(echo=True):
                future = run_one(job, self._seed())
                try:
                    evidence = self._keep(future.result())
                finally:
                    future.cancel()
        return self._trial(evidence)

    async def run_async(self, job: Job) -> Trial[Any]:
        __tracebackhide__ = True
        if (evidence := self._recall(job)) is None:
            with logs.captured(echo=True):
                future = run_one(job, self._seed(), asyncio.get_running_loop())
                evidence = self._keep(await asyncio.wrap_future(future))
        return self._trial(evidence)

    def close(self, error: BaseException | None) -> None:
        """The test has ended. An agent's own error is in the evidence, and is no failed check."""
        ours = isinstance(error, TrialError) and error.who != "grader"
        self.checklist.close(None if ours else error)
        self.abandon()

    def abandon(self) -> None:
        self.checklist.watch.stop()
        self.checklist.collected = False

    def _recall(self, job: Job) -> Evidence | None:
        self.checklist.watch.stop()
        self._asked += 1
        if self._is_stored and self._asked > len(self.parts):
            raise TrialError("The stored trial has no evidence of this agent run.", who="grader")
        if self._task and self._is_stored and self._asked > len(self._task.inline_jobs):
            self._task.inline_jobs.append(job)
        if self._task and self._payer and not self._is_stored:
            self._payer.admit(self._task, job)
        return self.parts[self._asked - 1] if self._is_stored else None

    def _seed(self) -> int:
        if self._task is None:
            return random.SystemRandom().getrandbits(32)
        return trial_seed(self.settings.seed, f"{self._task.record.id} {self._asked}", self._number)

    def _keep(self, evidence: Evidence) -> Evidence:
        kept = self._payer.pay_for(evidence) if self._payer else add_prices(evidence, self.settings)
        self.parts.append(kept)
        return kept

    def _trial(self, evidence: Evidence) -> Trial[Any]:
        __tracebackhide__ = True
        if self._task:
            self.checklist.watch.start()
        if error := evidence.error:
            message = f"The {error.who} erred ({error.kind}). {error.message}\n{error.traceback}"
            raise TrialError(message.strip(), who=error.who, kind=error.kind)
        task = self._task.record.id if self._task else ""
        return Trial(evidence, self.checklist, task=task, number=self._number)
