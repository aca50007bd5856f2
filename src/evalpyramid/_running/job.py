"""All that is needed to run one trial: the agent, and who says what to it.

No check, reference or expected value belongs here.
"""

import abc
import functools
import inspect
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol, TypeAlias, runtime_checkable

from evalpyramid._environment.faults import AttackFault, Fault, numbered
from evalpyramid._errors import Error, choices
from evalpyramid._introspection.functions import keywords_read, unwrapped
from evalpyramid._introspection.patches import may_patch
from evalpyramid._records.attacks import Attack
from evalpyramid._records.evidence import Evidence, ToolSpec
from evalpyramid._records.values import Json, Unstorable, encode
from evalpyramid._running.live import LiveTrial
from evalpyramid._settings import TEXT, validate

_ALWAYS_AT_HAND = ("message", "tools", "history", "user", "conversation_id", "seed")
_ADDRESSES = ("mcp_url", "tools_url")
PARAMETERS = (*_ALWAYS_AT_HAND, *_ADDRESSES)
# An agent may have had a parameter of such a name, with a default, before a trial provided it.
_ONLY_IF_REQUIRED = ("env", "folder", "model_url")
_PROVIDED = (*PARAMETERS, *_ONLY_IF_REQUIRED)
# Any other parameter that has a default may be an option.
_FOR_A_MESSAGE = re.compile(r"(user_)?(prompt|query|question|input|text|task|msg|message)(_text)?")


class Wrapper(abc.ABC):
    """An agent that needs something done in each of its trials before it starts."""

    agent: Callable[..., Any]

    @abc.abstractmethod
    def set_up(self, live: LiveTrial) -> list[ToolSpec]:
        """May block. Gives the further tools that will be observed."""

    @abc.abstractmethod
    def intercepts(self) -> dict[str, str]:
        """By tool, the dotted path of the application's function that it takes over."""


class Agent:
    """A function, a callable object, or a class of which each trial gets a new instance."""

    def __init__(self, target: Callable[..., Any]) -> None:
        if not callable(target):
            raise Error(
                f"agent is {target!r}, which cannot be called. Pass a function, such as "
                "agent=lambda message: my_agent.run(message)."
            )
        self.target = target
        self.wrappers: list[Wrapper] = []
        while isinstance(target, Wrapper):
            self.wrappers.append(target)
            target = target.agent
        self.function = target
        inner = unwrapped(target)
        self.name: str = getattr(inner, "__name__", None) or type(inner).__name__
        self.scripted = getattr(inner, "scripted", None) is True or self.name.startswith(
            "scripted_"
        )
        entry = inner if inspect.isroutine(inner) else inner.__call__
        self.is_async = inspect.iscoroutinefunction(entry) or inspect.isasyncgenfunction(entry)
        self._positional: list[str] = []
        self._optional: list[str] = []
        self._message_as: str | None = None  # the agent's own name for the message
        self.likely_message: str | None = None  # a parameter for it that has a default
        self.doubt: str | None = None  # for the user, if it may miss the message
        self.parameters = self._read_parameters()
        self.addresses = [name for name in _ADDRESSES if name in self.parameters]

    def intercepts(self) -> dict[str, str]:
        return {tool: path for one in self.wrappers for tool, path in one.intercepts().items()}

    def addresses_to_serve(self, *, has_tools: bool) -> list[str]:
        """With no tool to serve, an address whose default is None stays None."""
        return [name for name in self.addresses if has_tools or name not in self._optional]

    def _called(self) -> Callable[..., Any]:
        if not isinstance(target := self.function, type):
            return target
        if not inspect.isfunction(target.__call__):
            raise Error(f"The agent class {self.name} needs a __call__(self, message) method.")
        return functools.partial(target.__call__, None)

    def _read_parameters(self) -> list[str]:
        target = self._called()
        try:
            signature = inspect.signature(target)
        except ValueError:
            self._unknown("an unnamed parameter")
        bound = target.keywords if isinstance(target, functools.partial) else {}
        names: list[str] = []
        required = [
            name
            for name, one in signature.parameters.items()
            if one.default is one.empty and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        ]
        if own := [name for name in required if name not in _PROVIDED]:
            if len(required) > 1 or "message" in signature.parameters:
                self._unknown(repr(own[0]))
            self._message_as = own[0]
        elif "message" not in signature.parameters:
            self._doubt_the_message(target, signature, bound)
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                names += _ALWAYS_AT_HAND
                continue
            if name == self._message_as:
                name = "message"
            elif name not in required and name not in PARAMETERS:
                continue
            names.append(name)
            if parameter.default is None:
                self._optional.append(name)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(name)
        return [name for name in dict.fromkeys(names) if name not in bound]

    def _doubt_the_message(
        self, target: Callable[..., Any], signature: inspect.Signature, bound: Iterable[str]
    ) -> None:
        """`prompt=None` is not given it, since that could be a system prompt."""
        parameters = [*signature.parameters.values()]
        spare = [
            one
            for one in parameters
            if isinstance(one.default, str | None) and one.name not in (*_PROVIDED, *bound)
        ]
        likely = [one for one in spare if _FOR_A_MESSAGE.fullmatch(one.name)]
        if not (likely or (spare and spare[0] is parameters[0])):
            return
        takes_any = parameters[-1].kind is inspect.Parameter.VAR_KEYWORD
        read = keywords_read(target) if takes_any else set()
        if (read is None and not likely) or "message" in (read or ()):
            return
        name = self.likely_message = (likely or spare)[0].name
        self.doubt = (
            f"The agent {self.name} may never see a task's message: {name} has a default, and so "
            f"is not given it. If it should be, write agent=lambda message: "
            f"{self.name}({name}=message)."
        )

    def _unknown(self, parameter: str) -> NoReturn:
        raise Error(
            f"The agent {self.name} asks for {parameter}, which a trial does not provide. An agent "
            f"may name: {', '.join(_PROVIDED)}. Rename the parameter, give it a default, or wrap "
            f"the agent: agent=lambda message: {self.name}(message)."
        )

    def for_trial(self) -> Callable[..., Any]:
        """What to call on each turn, with `parameters` as keywords."""
        function = self.function() if isinstance(self.function, type) else self.function
        if not (self._positional or self._message_as):
            return function

        def call(**given: Any) -> Any:
            first = [given.pop(name) for name in self._positional]
            if self._message_as and "message" in given:
                given[self._message_as] = given.pop("message")
            return function(*first, **given)

        return call


History: TypeAlias = list[dict[str, Any]]  # {"role": "user" or "assistant", "content": ...}


@dataclass(frozen=True)
class Say:
    """One scripted turn."""

    message: Json  # encoded, so that each trial decodes a copy of its own
    user: str | None = None
    marker: str | None = None


@dataclass(frozen=True)
class Utterance:
    """What a `Speaker` says next."""

    message: str | None  # None: the user leaves without another word
    last: bool


@runtime_checkable
class Speaker(Protocol):
    """A user who decides what to say next."""

    user: str | None
    max_turns: int

    def speak(self, history: History) -> Utterance:
        """May block. Raises `TrialError` if it has nothing usable to say."""

    def describe(self) -> Json:
        """What a task's record and fingerprint hold of it."""


Script: TypeAlias = Sequence[Say | Speaker]


def say(message: Any, /, *, user: str | None = None, marker: str | None = None) -> Say:
    """One scripted turn, from a named user. Each user has a history and a conversation id.

    `marker` is a private detail in the message, which `trial.no_leaks()` looks for in what other
    users are told.
    """
    validate("user of ep.say", user, TEXT)
    validate("marker of ep.say", marker, TEXT)
    if marker is not None and marker not in str(message):
        raise Error(f"The marker {marker!r} is not in its message, so it could never leak. Add it.")
    try:
        return Say(encode(message), user, marker)
    except Unstorable as error:
        raise Error(f"A message is {error}, which cannot be stored. Use text or data.") from None


def script_of(given: Any) -> Script:
    """A list is a conversation; anything else is its only turn."""
    if not isinstance(given, list):
        return [_entry(given)]
    if not given:
        raise Error("The input is an empty list. A conversation needs at least one turn.")
    return [_from_row(turn) if _is_row(turn) else _entry(turn) for turn in given]


def _entry(turn: Any) -> Say | Speaker:
    if isinstance(turn, str) or not isinstance(turn, Say | Speaker):
        return say(turn)
    return turn


def _is_row(turn: Any) -> bool:
    return isinstance(turn, Mapping) and "message" in turn


def _from_row(turn: Mapping[str, Any]) -> Say:
    """A turn from a case file. A stray key could be an expected value, so it is refused."""
    known = ("message", "user", "marker")
    for key in turn.keys() - known:
        raise Error(f"A turn has the key {key!r}. {choices(key, known)}")
    return say(turn["message"], user=turn.get("user"), marker=turn.get("marker"))


def describe_script(script: Script) -> Json:
    turns = [_describe(turn) for turn in script]
    return turns if len(turns) > 1 or isinstance(turns[0], list) else turns[0]


def _describe(turn: Say | Speaker) -> Json:
    if not isinstance(turn, Say):
        return turn.describe()
    if turn.user is None and turn.marker is None:
        return turn.message
    return {key: value for key, value in vars(turn).items() if value is not None}


DEFAULT_MAX_CALLS = 1_000


@dataclass(frozen=True)
class Replay:
    """A stored trial, on whose recording another is played, with its seed."""

    parts: Sequence[Evidence]  # one for each agent run
    origin: str  # the run, or the file, that it is from
    patterns: Sequence[str] = ()  # for what may differ between requests that are the same
    goes_live: bool = False  # at the first request that differs, which otherwise errs the trial


@dataclass(frozen=True)
class Job:
    """What a runner is given for the trials of one task."""

    agent: Agent
    script: Script
    timeout: float
    env: Callable[..., Any] | None = None
    starting_state: Mapping[str, Any] | None = None  # keyword arguments for `env`
    faults: Sequence[Fault] = ()
    max_calls: int = DEFAULT_MAX_CALLS
    must_be_fresh: bool = True  # False when a test hands over an environment of its own
    fixtures: Mapping[str, Any] | None = None  # further arguments for `env`, which are not copied
    series: tuple[str, int] | None = None  # in an ordinary test: its task, and the trial's number
    forbidden: Sequence[str] = ()  # tools
    replay: Replay | None = None  # for this one trial
    earlier_faults: Sequence[Fault] = ()  # of the trial's other agent runs

    def __post_init__(self) -> None:
        if self.faults:
            object.__setattr__(self, "faults", numbered(self.faults, self.earlier_faults))

    def for_trial(self, replay: Replay | None, attack: Attack | None) -> "Job":
        job = replace(self, replay=replay) if replay else self
        if attack is None:
            return job
        forbidden = attack.with_wanted_tool(job.forbidden)
        return replace(job, faults=[*job.faults, AttackFault.of(attack)], forbidden=forbidden)

    @functools.cached_property
    def env_patches(self) -> bool:
        """Whether its environment's set-up changes the process, so that it must run alone."""
        if self.env is None:
            return False
        return _may_patch(self.env) if isinstance(self.env, Hashable) else may_patch(self.env)


_may_patch = functools.lru_cache(maxsize=64)(may_patch)
