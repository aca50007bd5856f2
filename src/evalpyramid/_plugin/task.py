"""The `@ep.task` decorator."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pytest

from evalpyramid._engine import host
from evalpyramid._engine.controls import Controls
from evalpyramid._engine.declaration import Declaration, DependsOn, locate
from evalpyramid._engine.standing import Standing
from evalpyramid._engine.variations import Rephrasing
from evalpyramid._environment.faults import Fault
from evalpyramid._errors import Error
from evalpyramid._records.runs import Scope, Severity
from evalpyramid._running.job import DEFAULT_MAX_CALLS, Agent

DECLARATION = "evalpyramid_declaration"  # the attribute of a decorated test
_PARAMETER = "trial"


def task(
    input: Any = None,
    *,
    agent: Callable[..., Any] | Mapping[str, Callable[..., Any]] | None = None,
    env: Callable[..., Any] | None = None,
    cases: Iterable[Mapping[str, Any]] | None = None,
    state_column: str | None = None,
    recorded: str | None = None,
    faults: Sequence[Fault] = (),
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
) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Make a test a task: the agent is run on the input, and the test's body grades each trial.

    Args:
        input: The message, or a list of turns. Give this, `cases` or `recorded`.
        agent: What is tested. A mapping from names to agents makes one variant of each.
        env: Builds the environment, anew for every trial.
        cases: Rows, each a task: `input`, `id`, and columns that only the body sees.
        state_column: The column of a case that holds keyword arguments for `env`.
        recorded: A stored or imported run, whose trials are graded in place of running an agent.
        faults: From `ep.fault`.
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
                _PARAMETER,
                _rows(input, cases, recorded),
                Standing().overridden(options),
                _agents(agent, recorded),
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
            )
            return _as_test(declaration)
        except Error as error:
            raise Error(f"{function.__name__}: {error}") from None

    return decorate


def _rows(
    input: Any, cases: Iterable[Mapping[str, Any]] | None, recorded: str | None
) -> list[Mapping[str, Any]]:
    if sum(given is not None for given in (input, cases, recorded)) != 1:
        raise Error("A task needs exactly one of an input, cases= and recorded=.")
    if cases is None:
        return [] if recorded else [{"input": input}]
    rows = list(cases) if isinstance(cases, Iterable) and not isinstance(cases, str) else [None]
    if not rows:
        raise Error("cases is empty, so there would be nothing to test. Add a case.")
    if not all(isinstance(row, Mapping) for row in rows):
        raise Error('cases takes ep.load_cases("cases.csv"), or dicts such as {"input": "Hello"}.')
    return [row for row in rows if row is not None]


def _agents(agent: Any, recorded: str | None) -> dict[str | None, Agent]:
    if recorded is not None and agent is not None:
        raise Error("recorded= grades stored trials and runs no agent. Remove agent=.")
    if recorded is not None:
        return {}
    if agent is None or agent == {}:
        raise Error("It has no agent. Pass agent=, a function that takes `message` and replies.")
    if isinstance(agent, Mapping):
        return {str(variant): Agent(target) for variant, target in agent.items()}
    return {None: Agent(agent)}


def _as_test(declaration: Declaration) -> Callable[..., None]:
    """A test that takes the body's fixtures, and reports on the trials."""
    signature = inspect.signature(declaration.function)
    if _PARAMETER not in signature.parameters:
        raise Error(f"The test must take the finished trial, as a parameter named `{_PARAMETER}`.")
    others = signature.replace(
        parameters=[p for name, p in signature.parameters.items() if name != _PARAMETER]
    )

    @functools.wraps(declaration.function)
    def test(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if not host.sessions:
            raise Error("A task is run by pytest, with the evalpyramid plugin. Or use ep.run().")
        host.sessions[-1]().run_task(others.bind(*args, **kwargs).arguments if args else kwargs)

    vars(test).update({"__signature__": others, DECLARATION: declaration, "evalpyramid_test": test})
    marked: Callable[..., None] = pytest.mark.agent_eval(test)
    return marked
