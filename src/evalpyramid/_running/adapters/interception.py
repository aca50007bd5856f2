"""An application's own functions as a trial's tools, with no change to the application.

A function is taken over wherever it has been imported, by giving it other code. It stays diverted
for the life of the process, since a trial's threads may outlive the trial. Where no trial has a
stand-in for it, it runs its own code.
"""

import asyncio
import inspect
import threading
import types
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from evalpyramid._environment.state import WHOLE_ENVIRONMENT, under_way
from evalpyramid._environment.tools import Definition, logged, resolved_signature, tool_names
from evalpyramid._errors import Error, TrialError, choices
from evalpyramid._introspection.entry import KEY, copy_of, hand_over
from evalpyramid._records.account import current_account
from evalpyramid._records.evidence import Failure, ToolSpec
from evalpyramid._records.loose import mapping, unpacked
from evalpyramid._running.adapters.tool_objects import Target, find, injected_parameters
from evalpyramid._running.job import Wrapper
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

    def add(self, live: LiveTrial, name: str, stand_in: Callable[..., Any]) -> None:
        live.stand_ins[self] = name, stand_in
        with _diverting:
            self.trials.add(live)

    def choose(self) -> Callable[..., Any]:
        live = current_trial.get()
        if live is None and current_account.get() is None:
            trials = [one for one in self._running() if one.lane.could_own_this_thread()]
            if not trials:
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
        return self.original if live is None else self.stand_in(live, self)

    def stand_in(self, live: LiveTrial, key: object) -> Callable[..., Any]:
        if key not in live.stand_ins:
            return self.original
        name, stand_in = live.stand_ins[key]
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
        return _skip_async if inspect.iscoroutinefunction(self.original) else _skip


def _skip(*_: object, **__: object) -> None:
    """In place of a function that must not run."""


async def _skip_async(*_: object, **__: object) -> None:
    """In place of a function that must not run."""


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


def intercept(agent: Function, /, *functions: object, **renamed: object) -> Function:
    """The agent, with these functions of its application treated as tools during its trials.

    A function is redirected to the environment's tool of the same name if there is one. Otherwise
    it runs, and is logged. Give the function, a tool of OpenAI Agents, LangChain or Pydantic AI, or
    the dotted path of either. A keyword names the tool that it is redirected to, which must exist.
    """
    if not callable(agent) or not (functions or renamed):
        raise Error(
            "ep.intercept takes the agent, and then the functions to intercept, as in "
            'ep.intercept(agent, "app.billing.refund").'
        )
    found: dict[str, Target] = {}
    for tool, given in [*((None, given) for given in functions), *renamed.items()]:
        target = find(given)
        if not (name := tool or target.name):
            raise Error(
                f"{target.path} has no name until it is made. Give ep.intercept an instance."
            )
        if found.get(name, target).functions != target.functions:
            raise Error(
                f"Two intercepted functions are both {name!r}. Name one: tool_name=function."
            )
        for other in found.values():
            is_shared = not set(other.functions).isdisjoint(target.functions)
            if is_shared and other.name != target.name and other.is_object and not other.instances:
                raise Error(
                    f"The tools {other.name!r} and {target.name!r} run the same function, so "
                    "ep.intercept cannot tell their calls apart. Give it only one of them."
                )
        found[name] = target
    return _Intercepted(agent, found, set(renamed))


class _Parameters:
    """A function as its model knows it: without `self`, and what a framework passes to it."""

    def __init__(self, function: Function, target: Target) -> None:
        whole = resolved_signature(function)
        names = [*whole.parameters]
        self._takes_json = target.takes_json
        self.hidden = target.injected | injected_parameters(function, whole)
        self.hidden |= {"self", "cls"} & {*names[:1]}
        self._positions = {
            position: name
            for position, (name, one) in enumerate(whole.parameters.items())
            if name in self.hidden and one.kind <= one.POSITIONAL_OR_KEYWORD
        }
        shown = [one for one in whole.parameters.values() if one.name not in self.hidden]
        if target.takes_json:
            shown = [inspect.Parameter("arguments", inspect.Parameter.VAR_KEYWORD)]
        known: Any = copy_of(_skip_async if inspect.iscoroutinefunction(function) else _skip)  # type: ignore[arg-type]
        known.__name__ = function.__name__
        known.__doc__ = target.description or inspect.getdoc(function)
        known.__signature__, known.__annotations__ = whole.replace(parameters=shown), {}
        # The schema must be that of the arguments as they are logged.
        offered = mapping(mapping(target.schema).get("properties")).keys()
        fits = offered == {one.name for one in shown} or any(p.kind is p.VAR_KEYWORD for p in shown)
        known.schema = (target.schema if fits else None) or getattr(function, "schema", None)
        self.definition = Definition(known)

    def split(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any], dict[str, Any]]:
        """The arguments that the model chose, by position and by name; and then the others."""
        if self._takes_json:
            text = [*args, *kwargs.values()][-1]
            arguments = unpacked(text or "{}")
            return (), arguments if isinstance(arguments, dict) else {"arguments": text}, {}
        if not self.hidden:
            return args, kwargs, {}
        others = {name: args[at] for at, name in self._positions.items() if at < len(args)}
        others |= {name: value for name, value in kwargs.items() if name in self.hidden}
        return (
            tuple(value for at, value in enumerate(args) if at not in self._positions),
            {name: value for name, value in kwargs.items() if name not in self.hidden},
            others,
        )


class _Intercepted(Wrapper):
    """What `intercept` returns."""

    def __init__(self, agent: Function, targets: dict[str, Target], renamed: set[str]) -> None:
        self.agent = agent
        self.names = [f"{name} {one.functions[0].__qualname__}" for name, one in targets.items()]
        self._targets = targets
        self._renamed = renamed
        self._parameters: dict[tuple[str, Diversion], _Parameters] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parameters": {}}

    def intercepts(self) -> dict[str, str]:
        return {name: target.path for name, target in self._targets.items()}

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error(
            "What ep.intercept returns cannot be called, since nothing would be intercepted. Make "
            "it the outermost wrapper: agent=ep.intercept(lambda message: ..., ...)."
        )

    def set_up(self, live: LiveTrial) -> list[ToolSpec]:
        recorded = {}
        for name, target in self._targets.items():
            if name not in live.tools and name in self._renamed:
                advice = choices(name, [tool.__name__ for tool in live.tools])
                message = (
                    f"ep.intercept redirects to the tool {name!r}, but there is none. {advice}"
                )
                raise TrialError(message, who="environment")
            # A function that a model knows by another name is still redirected by its own.
            names = [name] if target.is_object else [name, target.own_name]
            tool = next((one for one in names if one in live.tools), None)
            for diversion in map(divert, target.functions):
                if (parameters := self._parameters.get((name, diversion))) is None:
                    parameters = _Parameters(diversion.original, target)
                    self._parameters[name, diversion] = parameters
                if tool:
                    call = _redirected(parameters, live.tools[tool], live)
                    live.redirects.add(diversion)
                else:
                    call = _recorded(parameters, diversion.original, name, live)
                    recorded[name] = replace(parameters.definition.spec, name=name)
                _stand_in(live, diversion, target, tool or name, call)
        return [*recorded.values()]


def log_direct_calls(live: LiveTrial, environment: object) -> None:
    """For an agent that has the environment beside its tools, and so could go round their log."""
    cls: type = type(environment)
    for name in tool_names(cls):
        method = getattr(environment, name)
        if isinstance(function := getattr(method, "__func__", None), types.FunctionType):
            diversion = divert(function)
            diversion.add(live, name, _if_direct(live, method.__self__, diversion, name))


def _if_direct(live: LiveTrial, owner: object, diversion: Diversion, name: str) -> Function:
    def call(instance: object, /, *args: Any, **kwargs: Any) -> Any:
        if instance is not owner or live.is_in_environment():
            return diversion.original(instance, *args, **kwargs)
        return live.tools[name](*args, **kwargs)

    return call


def _stand_in(
    live: LiveTrial, diversion: Diversion, target: Target, name: str, call: Function
) -> None:
    def for_instance(tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        meant = tool.name if (diversion, tool.name) in live.stand_ins else type(tool)
        return diversion.stand_in(live, (diversion, meant))(tool, *args, **kwargs)

    if target.gives_pair:
        call = _as_pair(call, inspect.iscoroutinefunction(diversion.original))
    if target.instances:
        live.stand_ins[diversion, target.instances] = name, call
        name, call = WHOLE_ENVIRONMENT, for_instance
    diversion.add(live, name, call)


def _as_pair(call: Function, is_async: bool) -> Function:
    """An environment's tool, or a fault, may give the content alone."""

    def paired(result: Any) -> Any:
        return result if isinstance(result, tuple) and len(result) == 2 else (result, None)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return paired(await call(*args, **kwargs))

    return call_async if is_async else lambda *args, **kwargs: paired(call(*args, **kwargs))


def _recorded(parameters: _Parameters, function: Function, name: str, live: LiveTrial) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        def as_called(*_: Any, **__: Any) -> Any:
            return function(*args, **kwargs)

        by_position, by_name, _ = parameters.split(args, kwargs)
        return logged(parameters.definition, as_called, live.log, name)(*by_position, **by_name)

    return call


def _redirected(parameters: _Parameters, tool: Function, live: LiveTrial) -> Function:
    definition = parameters.definition
    takes = inspect.signature(tool).parameters
    defaults = {
        name: parameter.default
        for name, parameter in definition.signature.parameters.items()
        if parameter.default is not parameter.empty and name in takes
    }
    renames = not takes.keys() <= {*definition.signature.parameters, *parameters.hidden}

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs, others = parameters.split(args, kwargs)
        if renames:
            return tool(*args, **kwargs)
        # By name, so that the tool may leave out what it has no use for, such as a connection.
        given = defaults | others | definition.name_arguments(args, kwargs)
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
