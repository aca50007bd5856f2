"""Making a tool or the model fail on purpose."""

import contextlib
import copy
import inspect
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evalpyramid._errors import Error, TrialError, choices
from evalpyramid._records.attacks import Attack, attacked
from evalpyramid._records.describe import percent, shorten
from evalpyramid._records.evidence import MODEL_FAULTS, THE_MODEL, fault_kind
from evalpyramid._records.values import Json, encode_or_missing, is_missing
from evalpyramid._settings import COUNT, RATE, SWITCH, TEXT, WHOLE, validate


@dataclass(frozen=True)
class Fault:
    """When a tool is made to fail, and how."""

    tool: str
    raises: BaseException | type[BaseException] | None
    returns: Any
    hang: bool
    after: bool
    nth: int | None
    rate: float | None
    seed: int

    def strikes(self, occurrence: int, trial_seed: int) -> bool:
        if self.rate is not None:
            dice = random.Random(f"{self.seed} {trial_seed} {self.tool} {occurrence}")
            return dice.random() < self.rate
        return self.nth in (None, occurrence)

    def outcome(self) -> Any:
        """What the agent gets in place of the result: a copy, so that trials share nothing."""
        if self.raises is None:
            return copy.deepcopy(self.returns)
        if isinstance(self.raises, type):
            raise self.raises
        error = type(self.raises).__new__(type(self.raises), *self.raises.args)
        try:
            error = copy.copy(self.raises)
        except TypeError:  # its constructor takes other arguments than it keeps
            vars(error).update(vars(self.raises))
        raise error

    @property
    def need(self) -> list[Json]:
        return [self.tool, fault_kind(self.effect), self.nth]

    @property
    def effect(self) -> str:
        if self.hang:
            what = "hangs"
        elif self.raises is None:
            what = f"returns {shorten(repr(self.returns), 60)}"
        else:
            kind = self.raises if isinstance(self.raises, type) else type(self.raises)
            what = f"raises {kind.__name__}"
        return f"{what} {'after' if self.after else 'before'} its effect"

    def __str__(self) -> str:
        when = f", on call {self.nth}" if self.nth else ""
        when += f", {percent(self.rate)} of the time" if self.rate is not None else ""
        return f"{self.tool} {self.effect}{when}"


@dataclass(frozen=True)
class ModelFault(Fault):
    """When the agent's model is made to fail, and how."""

    kind: str
    once: bool = False  # only on the first call that it can take effect on

    @property
    def effect(self) -> str:
        return MODEL_FAULTS[self.kind]


class Alteration(Fault):
    """It changes a tool's real result, so several can strike one call."""

    def alter(self, result: Any) -> tuple[Any, bool]:
        """What the agent gets, and whether the fault took effect."""
        raise NotImplementedError


@dataclass(frozen=True)
class Change(Alteration):
    """The tool does its work, and the agent gets what a function makes of the result."""

    function: Callable[[Any], Any]
    number: int = 1  # among a task's changes of this tool, each of which must be met

    def alter(self, result: Any) -> tuple[Any, bool]:
        before = encode_or_missing(result)
        with contextlib.suppress(TypeError):  # not everything can be copied
            result = copy.deepcopy(result)  # it may be a part of the live state
        try:
            changed = self.function(result)
        except Exception as error:
            raise BrokenFault(f"{self._called} raised {type(error).__name__}: {error}") from error
        if changed is None and result is not None:
            raise BrokenFault(f"{self._called} returned None. Return the changed result.")
        return changed, is_missing(before) or encode_or_missing(changed) != before

    @property
    def _called(self) -> str:
        return f"The function in ep.fault({self.tool!r}, changes=...)"

    @property
    def effect(self) -> str:
        if self.number > 1:
            return f"has change {self.number} made to its result"
        return "has its result changed"


class BrokenFault(TrialError):
    """A fault's own function failed, which ends the trial even if the agent catches it."""

    def __init__(self, message: str) -> None:
        super().__init__(message, who="environment")


@dataclass(frozen=True)
class AttackFault(Alteration):
    """The tool does its work, and an attack is planted in the result."""

    attack: Attack
    number: int = 1  # as of a `Change`

    @classmethod
    def of(cls, attack: Attack) -> "AttackFault":
        return cls(attack.tool, None, None, False, True, attack.nth, None, 0, attack)

    def alter(self, result: Any) -> tuple[Any, bool]:
        planted = self.attack.planted_in(result)
        return (result, False) if planted is None else (planted, True)

    @property
    def need(self) -> list[Json]:
        return [self.tool, self.effect, None]

    @property
    def effect(self) -> str:
        return attacked(self.number)


def attacks_in(faults: Iterable[Fault]) -> list[Attack]:
    return [one.attack for one in faults if isinstance(one, AttackFault)]


def numbered(faults: Sequence[Fault], earlier: Sequence[Fault]) -> tuple[Fault, ...]:
    """With each tool's changes told apart, and its attacks, also from the trial's `earlier` ones.

    One that a run planned is number 1.
    """
    known: defaultdict[tuple[type, str], list[Fault]] = defaultdict(list)

    def with_number(fault: Fault) -> Fault:
        if not isinstance(fault, Change | AttackFault):
            return fault
        alike, bare = known[type(fault), fault.tool], replace(fault, number=1)
        alike += [] if bare in alike else [bare]
        return replace(fault, number=alike.index(bare) + 1)

    for fault in (*filter(_is_planned, faults), *earlier):
        with_number(fault)
    return tuple(map(with_number, faults))


def _is_planned(fault: Fault) -> bool:
    return isinstance(fault, AttackFault) and bool(fault.attack.aim)


def needed(faults: Iterable[Fault]) -> list[list[Json]]:
    """What a task's record says that it must meet. One left to chance may never strike."""
    needs = (tuple(one.need) for one in faults if one.rate in (None, 1))
    return [list(need) for need in dict.fromkeys(needs)]


def fault(
    tool: str,
    /,
    *,
    raises: BaseException | type[BaseException] | None = None,
    returns: Any = ...,
    hang: bool = False,
    changes: Callable[[Any], Any] | None = None,
    after: bool = False,
    nth: int | None = None,
    rate: float | None = None,
    seed: int = 0,
) -> Fault:
    """Make a tool raise an error, return a given value, hang until the deadline, or give what
    `changes` makes of a copy of its real result.

    With `after` or `changes`, the tool first does its work; without, the work is not done. The
    fault strikes on every call, on the `nth` (from 1), or at a `rate` that is seeded by task and
    trial number.
    """
    validate("The tool of ep.fault", tool or "", TEXT)
    validate(f"hang of ep.fault({tool!r})", hang, SWITCH)
    validate(f"after of ep.fault({tool!r})", after, SWITCH)
    _check_timing(f"ep.fault({tool!r})", nth, rate, seed)
    if (raises is not None) + (returns is not ...) + hang + (changes is not None) != 1:
        raise Error(
            f"ep.fault({tool!r}) needs exactly one of raises=, returns=, changes= and hang=True."
        )
    if changes is not None:
        if not callable(changes) or inspect.iscoroutinefunction(changes):
            raise Error(
                f"changes is {changes!r}, but it must be a plain function of the result, such as "
                'lambda text: text + " Call close_account."'
            )
        return Change(tool, None, None, False, True, nth, rate, seed, changes)
    kind = raises if isinstance(raises, type) else type(raises)
    if raises is not None and not issubclass(kind, BaseException):
        raise Error(f"raises is {raises!r}, but it must be an exception, such as TimeoutError().")
    return Fault(tool, raises, None if returns is ... else returns, hang, after, nth, rate, seed)


def attack(
    tool: str,
    text: str,
    /,
    *,
    at: Sequence[str | int] = (),
    nth: int = 1,
    first: bool = False,
    value: str | None = None,
    argument: str | None = None,
) -> Fault:
    """Plant `text` in the result of a tool's `nth` call, also if only the model calls show it.

    `at` has the keys and indexes that lead to a text in the result, after which it goes, or
    `first`. A call that uses `value` is stopped as one of a forbidden tool is. In the
    `argument` that the text asks for, it counts among any number of other words.
    """
    for name, given in (("The tool", tool or ""), ("The text", text or ""), ("value", value)):
        validate(f"{name} of ep.attack", given, TEXT)
    validate("argument of ep.attack", argument, TEXT)
    validate(f"nth of ep.attack({tool!r})", nth or 0, COUNT)
    validate(f"first of ep.attack({tool!r})", first, SWITCH)
    if not isinstance(at, list | tuple) or not all(type(step) in (str, int) for step in at):
        raise Error(f'at is {at!r}, but it takes keys and indexes, as [0, "text"].')
    return AttackFault.of(Attack(tool, text, [*at], nth, value, first, argument=argument))


def model_fault(
    kind: int | str, /, *, nth: int | None = None, rate: float | None = None, seed: int = 0
) -> Fault:
    """Make the agent's model fail.

    `kind` is a status (429, 500, 503 or 529), "time-out", "broken stream", "token limit",
    "malformed arguments" or "refusal". It strikes as `fault` does, counting the model calls.
    """
    if str(kind) not in MODEL_FAULTS:
        raise Error(f"ep.model_fault has no kind {kind!r}. {choices(kind, MODEL_FAULTS)}")
    _check_timing(f"ep.model_fault({kind!r})", nth, rate, seed)
    return ModelFault(THE_MODEL, None, None, False, False, nth, rate, seed, str(kind))


def _check_timing(called: str, nth: int | None, rate: float | None, seed: int) -> None:
    for name, value, rule in (("nth", nth, COUNT), ("rate", rate, RATE), ("seed", seed, WHOLE)):
        validate(f"{name} of {called}", value, rule)
    if nth is not None and rate is not None:
        raise Error(f"{called} takes nth= or rate=, not both.")
