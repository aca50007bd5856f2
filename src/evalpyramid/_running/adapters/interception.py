"""An application's own functions as a trial's tools, with no change to the application.

A function is taken over wherever it has been imported, by giving it other code. It stays diverted
for the life of the process, since a trial's threads may outlive the trial. Where no trial has a
stand-in for it, it runs its own code.
"""

import asyncio
import inspect
import pkgutil
import threading
import types
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

from evalpyramid._environment.state import WHOLE_ENVIRONMENT, under_way
from evalpyramid._environment.tools import Definition, logged
from evalpyramid._errors import Error, TrialError, choices
from evalpyramid._introspection.entry import KEY, copy_of, hand_over
from evalpyramid._records.account import current_account
from evalpyramid._records.evidence import Failure, ToolSpec
from evalpyramid._running.job import Wrapper
from evalpyramid._running.lanes import LoopLane
from evalpyramid._running.live import LiveTrial, current_trial
from evalpyramid._running.ownership import may_serve_others
from evalpyramid._threads import on_loop

_diverting = threading.Lock()


class Diversion:
    """Decides, at each call of a function, between its own code and a trial's stand-in."""

    def __init__(self, original: Callable[..., Any]) -> None:
        self.original = original
        self.trials: weakref.WeakSet[LiveTrial] = weakref.WeakSet()  # that intercept it

    def __reduce__(self) -> tuple[Any, ...]:
        return Diversion, (self.original,)

    @cached_property
    def definition(self) -> Definition:
        """Without `self` or `cls`, which is no part of what an agent asked for."""
        original = self.original
        return Definition(types.MethodType(original, self) if self.is_method else original)

    @cached_property
    def is_method(self) -> bool:
        return list(inspect.signature(self.original).parameters)[:1] in (["self"], ["cls"])

    def choose(self) -> Callable[..., Any]:
        live = current_trial.get()
        if live is None and current_account.get() is None:
            if not (trials := _could_own_this_thread(self._running())):
                return self.original
            if len(trials) > 1 or not trials[0].account.journal:  # else the process is its own
                return self._err(trials)
            live = trials[0]
        elif live and may_serve_others(live, is_asked=True):
            trials = self._running()
            if any(trial is not live for trial in trials):
                return self._err(trials)
            if not trials and self not in live.redirects:  # a later test uses the worker
                return self.original
        if live is None or self not in live.stand_ins:
            return self.original
        name, stand_in = live.stand_ins[self]
        # A tool may be a thin wrapper round the function that it stands in for.
        is_own = not {name, WHOLE_ENVIRONMENT}.isdisjoint(under_way.get())
        return self.original if is_own else stand_in

    def _running(self) -> list[LiveTrial]:
        with _diverting:
            return [live for live in self.trials if not live.account.closed]

    def _err(self, trials: list[LiveTrial]) -> Callable[..., Any]:
        """There is no telling whose call it is."""
        message = (
            f"{self.original.__qualname__} was called by a thread or task that serves several "
            "trials, or that none started, so there is no telling whose call it was. Give each "
            "trial a process of its own with isolate=True or --eval-isolate, or have the worker "
            "run each job in the contextvars.copy_context() of the code that sent it."
        )
        for live in trials:
            live.log.fail(Failure("environment", "lost context", message))
        if not any(self in live.redirects for live in trials):
            return self.original
        # Not an exception, which would end the worker, and leave later trials to wait for it.
        return _skip_async if self.definition.is_async else _skip


def _skip(*_: object, **__: object) -> None:
    """In place of a function that must not run."""


async def _skip_async(*_: object, **__: object) -> None:
    """In place of a function that must not run."""


def _could_own_this_thread(trials: list[LiveTrial]) -> list[LiveTrial]:
    if threading.current_thread() is not threading.main_thread():
        return trials
    # Tests and fixtures run here, and a trial only by way of the caller's event loop.
    loop = asyncio._get_running_loop()
    return [t for t in trials if isinstance(t.lane, LoopLane) and t.lane.loop is loop]


def divert(function: types.FunctionType) -> Diversion:
    with _diverting:
        defaults = function.__kwdefaults__ or {}
        if KEY in defaults:
            known: Diversion = defaults[KEY]
            return known
        diversion = Diversion(copy_of(function))
        vars(function).setdefault("__wrapped__", diversion.original)  # for its signature and source
        hand_over(function, diversion)
        return diversion


Function = Callable[..., Any]


def intercept(
    agent: Function, /, *functions: str | Function, **renamed: str | Function
) -> Function:
    """The agent, with these functions of its application treated as tools during its trials.

    A function is redirected to the environment's tool of the same name if there is one. Otherwise
    it runs, and is logged. Give the function or its dotted path. A keyword names the tool that it
    is redirected to, which must then exist.
    """
    if not callable(agent) or not (functions or renamed):
        raise Error(
            "ep.intercept takes the agent, and then the functions to intercept, as in "
            'ep.intercept(agent, "app.billing.refund").'
        )
    found: dict[str, types.FunctionType] = {}
    paths: dict[str, str] = {}
    for tool, given in [*((None, given) for given in functions), *renamed.items()]:
        function = _resolve(given)
        name = tool or (given if isinstance(given, str) else function.__name__)
        name = name.replace(":", ".").rpartition(".")[2]
        if found.setdefault(name, function) is not function:
            raise Error(
                f"Two intercepted functions are both {name!r}. Name one: tool_name=function."
            )
        own = f"{function.__module__}.{function.__qualname__}"
        paths[name] = given if isinstance(given, str) else own
    return _Intercepted(agent, found, set(renamed), paths)


def _resolve(given: object) -> types.FunctionType:
    found = given
    if isinstance(given, str):
        try:
            found = pkgutil.resolve_name(given)
        except (ImportError, AttributeError, ValueError) as error:
            raise Error(f"ep.intercept cannot find {given!r} ({error}). Correct it.") from None
    found = getattr(found, "__func__", found)
    if not isinstance(found, types.FunctionType):
        raise Error(
            f"ep.intercept was given {given!r}, a {type(found).__name__}, but it takes functions "
            "written in Python. Name the function that calls it, or the one that it wraps."
        )
    if inspect.isgeneratorfunction(found) or inspect.isasyncgenfunction(found):
        raise Error(f"{found.__name__} is a generator, and has no result to log. Name its caller.")
    return found


class _Intercepted(Wrapper):
    """What `intercept` returns."""

    def __init__(
        self,
        agent: Function,
        functions: dict[str, types.FunctionType],
        renamed: set[str],
        paths: dict[str, str],
    ) -> None:
        self.agent = agent
        self.names = [f"{name} {function.__qualname__}" for name, function in functions.items()]
        self._functions = functions
        self._renamed = renamed
        self._paths = paths

    def intercepts(self) -> dict[str, str]:
        return self._paths

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error(
            "What ep.intercept returns cannot be called, since nothing would be intercepted. Make "
            "it the outermost wrapper: agent=ep.intercept(lambda message: ..., ...)."
        )

    def tool_names(self) -> list[str]:
        return list(self._functions)

    def set_up(self, live: LiveTrial) -> list[ToolSpec]:
        recorded = []
        for name, function in self._functions.items():
            diversion = divert(function)
            if name in live.tools:
                live.stand_ins[diversion] = name, _redirected(diversion, live.tools[name], live)
                live.redirects.add(diversion)
            elif name in self._renamed:
                advice = choices(name, [tool.__name__ for tool in live.tools])
                message = (
                    f"ep.intercept redirects to the tool {name!r}, but there is none. {advice}"
                )
                raise TrialError(message, who="environment")
            else:
                live.stand_ins[diversion] = name, _recorded(diversion, name, live)
                recorded.append(replace(diversion.definition.spec, name=name))
            with _diverting:
                diversion.trials.add(live)
        return recorded


def _recorded(diversion: Diversion, name: str, live: LiveTrial) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        function = diversion.original
        if diversion.is_method:
            function, args = types.MethodType(function, args[0]), args[1:]
        return logged(diversion.definition, function, live.log, name)(*args, **kwargs)

    return call


def _redirected(diversion: Diversion, tool: Function, live: LiveTrial) -> Function:
    definition = diversion.definition
    takes = inspect.signature(tool).parameters
    defaults = {
        name: parameter.default
        for name, parameter in definition.signature.parameters.items()
        if parameter.default is not parameter.empty and name in takes
    }
    renames = not takes.keys() <= definition.signature.parameters.keys()

    def call(*args: Any, **kwargs: Any) -> Any:
        args = args[1:] if diversion.is_method else args
        if renames:
            return tool(*args, **kwargs)
        # By name, so that the tool may leave out what it has no use for, such as a connection.
        given = defaults | definition.name_arguments(args, kwargs)
        return tool(**{name: value for name, value in given.items() if name in takes})

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    def call_and_wait(*args: Any, **kwargs: Any) -> Any:
        if asyncio._get_running_loop() is live.lane.loop:
            message = f"{tool.__name__} stands in for a plain function. Make it a plain one too."
            raise TrialError(message, who="environment")
        return on_loop(call(*args, **kwargs), live.lane.loop).result()

    if definition.is_async == inspect.iscoroutinefunction(tool):
        return call
    return call_async if definition.is_async else call_and_wait
