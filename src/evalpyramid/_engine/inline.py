"""Running an agent from an ordinary test, a script or a notebook."""

import asyncio
import random
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol, cast

from evalpyramid._engine import host
from evalpyramid._engine.declaration import check_trial_options
from evalpyramid._environment.faults import Fault
from evalpyramid._errors import Error, TrialError
from evalpyramid._grading.checklist import Checklist, DeferredCheck
from evalpyramid._grading.judging.checks import JudgedCheck
from evalpyramid._grading.judging.judges import Judges
from evalpyramid._grading.trial import Trial
from evalpyramid._models.usage import price
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import CheckResult
from evalpyramid._running import logs
from evalpyramid._running.job import DEFAULT_MAX_CALLS, Agent, Job, script_of
from evalpyramid._running.runner import run_one
from evalpyramid._settings import Settings, find_root, load_settings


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


class Keeper(Protocol):
    """Whoever counts the trial: the test under way, or no one."""

    settings: Settings

    def recall(self, job: Job) -> Evidence | None:
        """Stored evidence to use in place of running the agent."""

    def seed(self) -> int: ...

    def keep(self, evidence: Evidence) -> Trial[Any]: ...


class Unkept:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def recall(self, job: Job) -> None:
        return None

    def seed(self) -> int:
        return random.SystemRandom().getrandbits(32)

    def keep(self, evidence: Evidence) -> Trial[Any]:
        for usage in evidence.usage:
            if usage.cost_usd is None:
                usage.cost_usd = price(usage, self.settings.prices)
        return Trial(evidence, InlineChecklist(self.settings))


def run(
    agent: Callable[..., Any],
    input: Any,
    /,
    *,
    env: Any = None,
    faults: Sequence[Fault] = (),
    timeout: float | None = None,
    max_calls: int = DEFAULT_MAX_CALLS,
) -> Trial[Any]:
    """Run an agent, sync or async, once, and return the trial to assert on.

    In a pytest test it counts in the run and its gate. `env` is a factory, or an environment that
    the test has built. Raises `Error` if the agent crashes or runs out of time.
    """
    __tracebackhide__ = True
    keeper, job = _prepare(agent, input, env, faults, timeout, max_calls)
    if (evidence := keeper.recall(job)) is None:
        with logs.captured(echo=True):
            future = run_one(job, keeper.seed())
            try:
                evidence = future.result()
            finally:
                future.cancel()
    return _conclude(keeper, evidence)


async def run_async(
    agent: Callable[..., Any],
    input: Any,
    /,
    *,
    env: Any = None,
    faults: Sequence[Fault] = (),
    timeout: float | None = None,
    max_calls: int = DEFAULT_MAX_CALLS,
) -> Trial[Any]:
    """As `run`, but an async agent runs on the caller's event loop, where its clients live."""
    __tracebackhide__ = True
    keeper, job = _prepare(agent, input, env, faults, timeout, max_calls)
    if (evidence := keeper.recall(job)) is None:
        with logs.captured(echo=True):
            future = run_one(job, keeper.seed(), asyncio.get_running_loop())
            evidence = await asyncio.wrap_future(future)
    return _conclude(keeper, evidence)


def _prepare(
    agent: Callable[..., Any],
    input: Any,
    env: Any,
    faults: Sequence[Fault],
    timeout: float | None,
    max_calls: int,
) -> tuple[Keeper, Job]:
    factory = env if env is None or callable(env) else lambda: env
    check_trial_options(factory, faults, timeout, max_calls)
    keeper: Keeper = (
        host.sessions[-1]().keeper() if host.sessions else Unkept(load_settings(find_root()))
    )
    limit = timeout or keeper.settings.timeout
    job = Job(Agent(agent), script_of(input), limit, factory, None, faults, max_calls, False)
    return keeper, job


def _conclude(keeper: Keeper, evidence: Evidence) -> Trial[Any]:
    __tracebackhide__ = True
    trial = keeper.keep(evidence)
    if error := evidence.error:
        message = f"The {error.who} erred ({error.kind}). {error.message}\n{error.traceback}"
        raise TrialError(message.strip(), who=error.who, kind=error.kind)
    return trial
