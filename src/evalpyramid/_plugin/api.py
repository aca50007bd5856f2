"""`ep.task` and `ep.run`: the two ways in which a test has an agent run."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from evalpyramid import _plugin
from evalpyramid._engine.inline import InlineTrial
from evalpyramid._environment.faults import Fault
from evalpyramid._errors import Error
from evalpyramid._grading.trial import Trial
from evalpyramid._plugin.collection import DECLARATION
from evalpyramid._plugin.unrun import note_declared
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.runs import Scope, Severity
from evalpyramid._running.job import DEFAULT_MAX_CALLS, Agent, Job, script_of
from evalpyramid._settings import find_root, load_settings
from evalpyramid._tasks.controls import Controls
from evalpyramid._tasks.declaration import (
    Declaration,
    DependsOn,
    agents_of,
    cases_of,
    check_trial_options,
    locate,
)
from evalpyramid._tasks.task import TRIAL, TaskOptions
from evalpyramid._tasks.variations import Rephrasing


def task(
    input: Any = None,
    *,
    agent: Callable[..., Any] | Mapping[str, Callable[..., Any]] | None = None,
    env: Callable[..., Any] | None = None,
    cases: Iterable[Mapping[str, Any]] | None = None,
    state_column: str | None = None,
    recorded: str | None = None,
    faults: Sequence[Fault] = (),
    forbidden: Sequence[str] = (),
    trials: int | None = None,
    timeout: float | None = None,
    max_calls: int = DEFAULT_MAX_CALLS,
    min_pass_rate: float | None = None,
    critical: bool = False,
    severity: Severity | None = None,
    scope: Scope | None = None,
    tags: Sequence[str] = (),
    model: str | Mapping[str, str] | None = None,
    depends_on: DependsOn | None = None,
    rephrase: bool | str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = False,
    solution: Callable[..., Any] | None = None,
    accept: Mapping[str, str] | None = None,
    isolate: bool | None = None,
    recording: str | os.PathLike[str] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Make a test a task: the agent is run on the input, and the test's body grades each trial.

    Args:
        input: The message, or a list of turns. Give this, `cases` or `recorded`.
        agent: What is tested. A mapping from names to agents makes one variant of each.
        env: Builds the environment, anew for every trial. It may take fixtures.
        cases: Rows, each a task: `input`, `id`, and columns that only the body sees.
        state_column: The column of a case that holds keyword arguments for `env`.
        recorded: A stored or imported run, whose trials are graded in place of running an agent.
        faults: From `ep.fault`, `ep.model_fault` and `ep.attack`.
        forbidden: Tools. A trial that asks for one is stopped before it runs, and fails.
        trials: How many times the agent tries. By default `--eval-trials`, or 1.
        timeout: Seconds for one trial. By default `--eval-timeout`, or 120.
        max_calls: A trial that makes more tool calls is ended.
        min_pass_rate: The share of this task's trials that must pass.
        critical: Short for `severity="critical"`: one trial that does not pass blocks the release.
        severity: Also a pytest mark, as are `scope` and each of `tags`.
        model: The name of the agent's model, or one for each variant.
        depends_on: Prompts and files that the agent uses, by name; a `Path` stands for its content.
            Or a function that gives them for a case.
        rephrase: Also run variations of the input: `True` for each offline kind, or a list of
            kinds and of files from `evalpyramid rephrase`.
        solution: A reference solution, written like an agent. The audit checks that it passes.
        accept: Faults that may survive the audit, each with the reason. "doing nothing" says that
            an agent may pass without acting.
        isolate: Whether each trial runs in a process of its own. By default `--eval-isolate`.
        recording: A file from `promote --recording`, which answers in place of the model.
    """
    __tracebackhide__ = True
    if inspect.isfunction(input):
        raise Error('@ep.task needs arguments, as @ep.task("Hello", agent=my_agent).')
    options = {
        "trials": trials,
        "min_pass_rate": min_pass_rate,
        "critical": critical,
        "severity": severity,
        "scope": scope,
        "tags": tags,
    }

    def decorate(function: Callable[..., Any]) -> Callable[..., None]:
        try:
            declaration = Declaration(
                function,
                cases_of(input, cases, recorded),
                TaskOptions().overridden(options),
                agents_of(agent, recorded),
                env,
                state_column,
                faults,
                timeout,
                max_calls,
                model,
                depends_on or {},
                getattr(cases, "path", None),
                recorded,
                Rephrasing.from_option(rephrase, lambda path: locate(path, function)),
                Controls(solution, {} if accept is None else accept),
                isolate,
                forbidden,
                None if recording is None else _kept(recording, function),
            )
            return _as_test(declaration)
        except Error as error:
            raise Error(f"{function.__name__}: {error}") from None

    return decorate


def _kept(recording: object, test: Callable[..., Any]) -> tuple[Path, Evidence]:
    from evalpyramid._importers.recordings import read_recording

    if not isinstance(recording, str | os.PathLike):
        raise Error(f"recording is {recording!r}, but it must be the path of a file.")
    path = locate(Path(recording), test)
    return path, read_recording(path)


def _as_test(declaration: Declaration) -> Callable[..., None]:
    """A test that takes the body's fixtures, and reports on the trials."""
    signature = inspect.signature(declaration.function)
    if TRIAL not in signature.parameters:
        raise Error(f"The test must take the finished trial, as a parameter named `{TRIAL}`.")
    own = [p for name, p in signature.parameters.items() if name != TRIAL]
    envs = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
        for name in declaration.env_fixtures
        if name not in signature.parameters
    ]
    others = signature.replace(parameters=sorted([*own, *envs], key=lambda one: one.kind))

    @functools.wraps(declaration.function)
    def test(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if not _plugin.testing:
            raise Error("A task is run by pytest, with the evalpyramid plugin. Or use ep.run().")
        arguments = others.bind_partial(*args, **kwargs).arguments if args else kwargs
        _plugin.testing[-1].start().run_task(arguments)

    vars(test).update({"__signature__": others, DECLARATION: declaration, "evalpyramid_test": test})
    marked: Callable[..., None] = pytest.mark.agent_eval(test)
    note_declared(declaration, marked)
    return marked


def run(
    agent: Callable[..., Any],
    input: Any,
    /,
    *,
    env: Any = None,
    faults: Sequence[Fault] = (),
    forbidden: Sequence[str] = (),
    timeout: float | None = None,
    max_calls: int = DEFAULT_MAX_CALLS,
) -> Trial[Any]:
    """Run an agent, sync or async, once, and return the trial to assert on.

    In a pytest test it counts in the run and its gate. `env` is a factory, or an environment that
    the test has built. Raises `Error` if the agent crashes or runs out of time.
    """
    __tracebackhide__ = True
    inline, job = _prepare(agent, input, env, faults, timeout, max_calls, forbidden)
    return inline.run(job)


async def run_async(
    agent: Callable[..., Any],
    input: Any,
    /,
    *,
    env: Any = None,
    faults: Sequence[Fault] = (),
    forbidden: Sequence[str] = (),
    timeout: float | None = None,
    max_calls: int = DEFAULT_MAX_CALLS,
) -> Trial[Any]:
    """As `run`, but an async agent runs on the caller's event loop, where its clients live."""
    __tracebackhide__ = True
    inline, job = _prepare(agent, input, env, faults, timeout, max_calls, forbidden)
    return await inline.run_async(job)


def _prepare(
    agent: Callable[..., Any],
    input: Any,
    env: Any,
    faults: Sequence[Fault],
    timeout: float | None,
    max_calls: int,
    forbidden: Sequence[str],
) -> tuple[InlineTrial, Job]:
    factory = env if env is None or callable(env) else lambda: env
    check_trial_options(factory, faults, timeout, max_calls, forbidden)
    if _plugin.testing:
        inline = _plugin.testing[-1].start().inline_trial()
    else:
        inline = InlineTrial(load_settings(find_root()))
    limit = timeout or inline.settings.timeout
    return inline, Job(
        Agent(agent),
        script_of(input),
        limit,
        factory,
        None,
        faults,
        max_calls,
        False,
        forbidden=sorted(forbidden),
    )
