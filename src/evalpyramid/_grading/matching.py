"""Comparing a tool log with the calls that were expected."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from evalpyramid._errors import Error, Unknown, choices
from evalpyramid._grading.answers import Finding
from evalpyramid._grading.reading import PartText, read_arguments
from evalpyramid._introspection.checks import returns_nothing
from evalpyramid._records.describe import describe_call, shorten
from evalpyramid._records.evidence import Call
from evalpyramid._records.values import Json

Mode: TypeAlias = Literal["strict", "in_order", "unordered", "subset", "superset"]
ExtraArguments: TypeAlias = Literal["allow", "forbid"]
_Fits: TypeAlias = list[list[bool]]  # by expected call, then by actual call

_LISTED = 8
_LISTS = (list, tuple)


@dataclass(frozen=True)
class ExpectedCall:
    """A tool's name, and rules for its arguments."""

    name: str
    arguments: Mapping[str, Any]

    def __bool__(self) -> bool:
        raise Error("ep.call(...) only describes a call. Write `ep.call(...) in trial.calls`.")

    def __repr__(self) -> str:
        rules = (f"{name}={_describe_rule(rule)}" for name, rule in self.arguments.items())
        return f"{self.name}({', '.join(rules)})"


def call(name: str, /, **arguments: Any) -> ExpectedCall:
    """A call that is expected, for `trial.calls.match`.

    Each argument is a rule: a value to equal, `...` for any value, a compiled pattern to search
    for, a type, or a function that says yes or no. Rules may sit inside lists and dicts.
    """
    if not isinstance(name, str):
        raise Error(f"ep.call takes the tool's name first, as text, and was given {name!r}.")
    return ExpectedCall(name, arguments)


def _describe_rule(rule: Any) -> str:
    if rule is ...:
        return "..."
    if callable(rule):
        return f"<{getattr(rule, '__name__', 'rule').strip('<>')}>"
    return shorten(repr(rule), 120)


def _value_difference(path: str, rule: Any, value: Any, gaps: list[str]) -> str | None:
    parts: list[tuple[str, Any, Any]] | None = None
    if isinstance(rule, Mapping) and isinstance(value, Mapping) and rule.keys() == value.keys():
        parts = [(f"{path}.{key}", rule[key], value[key]) for key in rule]
    elif isinstance(rule, _LISTS) and isinstance(value, _LISTS) and len(rule) == len(value):
        parts = [(f"{path}[{i}]", rule[i], value[i]) for i in range(len(rule))]
    if parts is not None:
        return next(filter(None, (_value_difference(*part, gaps) for part in parts)), None)
    if _obeys(rule, value, gaps):
        return None
    return f"{path} is {shorten(repr(value), 120)}, expected {_describe_rule(rule)}"


def answer_of(rule: Callable[[Any], object], value: object) -> object:
    """Refuses what is true whatever the value is."""
    answer = rule(value)
    if inspect.iscoroutine(answer) or inspect.isgenerator(answer):
        answer.close()
        gave = f"a {type(answer).__name__}, which was never run"
    elif inspect.isroutine(answer) or isinstance(answer, Iterator):
        gave = f"a {type(answer).__name__}, which was never run"
    elif isinstance(answer, _LISTS) and any(_is_a_no(one) for one in answer):
        gave = f"a {type(answer).__name__}, which is true even with False in it, without all(...)"
    else:
        return answer
    raise Error(
        f"The rule {_describe_rule(rule)} gave {gave}. "
        "Make it a plain function that returns True or False."
    )


def _is_a_no(value: object) -> bool:
    return type(value) in (bool, Finding) and not value


def _obeys(rule: Any, value: Any, gaps: list[str]) -> bool:
    if rule is ...:
        return True
    if isinstance(rule, re.Pattern):
        if type(value) is PartText:
            return value.holds(rule)
        return isinstance(value, str) and rule.search(value) is not None
    if isinstance(rule, type):
        return isinstance(value, rule) and not (rule is int and isinstance(value, bool))
    if callable(rule):
        if inspect.isfunction(rule) and returns_nothing(rule.__code__):
            raise Error(
                f"The rule {_describe_rule(rule)} returns nothing, so no call fits it. "
                "Have it return True or False."
            )
        try:
            return bool(answer_of(rule, value))
        except (TypeError, ValueError):  # the agent sent a kind of value that the rule cannot take
            if gaps:
                raise Unknown(gaps[0]) from None
            return False
    if isinstance(rule, int | float) and isinstance(rule, bool) != isinstance(value, bool):
        return False
    return bool(rule == value)


def difference(expected: ExpectedCall, actual: Call, extra: ExtraArguments) -> str | None:
    """Why the call does not fit, or None if it does. Raises `Unknown` if that cannot be told."""
    if actual.name != expected.name:
        return "it is another tool"
    if isinstance(actual.arguments, str | list) or actual.arguments is None:
        return f"its arguments are not a JSON object: {shorten(repr(actual.arguments), 120)}"
    if not expected.arguments and extra == "allow":
        return None
    gaps: list[str] = []
    arguments = read_arguments(actual.arguments, gaps.append)
    problems, unknown = [], None
    for name, rule in expected.arguments.items():
        try:
            problems.append(
                _value_difference(name, rule, arguments[name], gaps)
                if name in arguments
                else f"{name} is absent"
            )
        except Unknown as error:  # another argument may still settle it
            unknown = error
    if extra == "forbid":
        problems += [f"{name} was not expected" for name in arguments.keys() - expected.arguments]
    if unknown and not any(problems):
        raise unknown
    return "; ".join(filter(None, problems)) or None


def require_no_near_miss(expected: ExpectedCall, actual: Call, schema: Json) -> None:
    """For a call that does not fit. The tool may have done the very thing even so."""
    if not isinstance(actual.arguments, dict):
        return
    gaps: list[str] = []
    arguments, doubts = read_arguments(actual.arguments, gaps.append), []
    for name, rule in expected.arguments.items():
        about = (schema.get("properties") or {}).get(name)
        if name not in arguments:
            asks_if_passed = rule is ... or isinstance(rule, type)
            if asks_if_passed or not isinstance(about, dict) or "default" not in about:
                return
            if _value_difference(name, rule, about["default"], []):
                return
            doubts.append(f"left {name} to its default, {about['default']!r}")
        elif _surely_differs(name, rule, value := arguments[name], gaps):
            if not _fits_but_for_its_type(rule, value):
                return
            doubts.append(f"has {value!r} for {name}, which is of another type")
    if doubts:
        raise Unknown(
            f"no call is just {expected!r}, but one {' and '.join(doubts)}; ask for the value as "
            "it is passed, or read call.arguments"
        )


def _surely_differs(name: str, rule: Any, value: Any, gaps: list[str]) -> bool:
    try:
        return _value_difference(name, rule, value, gaps) is not None
    except Unknown:
        return False


def _fits_but_for_its_type(rule: Any, value: Any) -> bool:
    if type(value) in (int, float):
        return isinstance(rule, str | re.Pattern) and _obeys(rule, str(value), [])
    return type(rule) in (int, float) and type(value) is str and value == str(rule)


def match(
    expected: Sequence[ExpectedCall], actual: Sequence[Call], mode: Mode, extra: ExtraArguments
) -> Finding:
    _validate(expected, mode, extra)
    unknown: dict[tuple[int, int], Unknown] = {}
    fits = [[False] * len(actual) for _ in expected]
    for row, wanted in enumerate(expected):
        for column, made in enumerate(actual):
            try:
                fits[row][column] = difference(wanted, made, extra) is None
            except Unknown as error:
                unknown[row, column] = error
    absent, surplus = _leftovers(fits, len(actual), mode)
    if not absent and not surplus:
        return Finding(True, f"the calls match ({mode}): {list(expected)}")
    for row, column in unknown:
        fits[row][column] = True
    if unknown and not any(_leftovers(fits, len(actual), mode)):
        raise next(iter(unknown.values()))
    lines = [f"the calls do not match ({mode})"]
    lines += [_explain_absent(expected[row], actual, extra) for row in absent[:_LISTED]]
    lines += [f"not expected: {_numbered(actual, column)}" for column in surplus[:_LISTED]]
    lines.append("called: " + (shorten(", ".join(one.name for one in actual), 400) or "nothing"))
    return Finding(False, "\n".join(lines))


def _validate(expected: Sequence[ExpectedCall], mode: str, extra: str) -> None:
    if mode not in get_args(Mode):
        raise Error(f"There is no match mode {mode!r}. {choices(mode, get_args(Mode))}")
    if extra not in get_args(ExtraArguments):
        raise Error(f"extra_arguments is {extra!r}, but it must be 'allow' or 'forbid'.")
    if not isinstance(expected, Sequence) or not all(isinstance(e, ExpectedCall) for e in expected):
        raise Error('match takes a list of expected calls, as [ep.call("refund", order=42)].')


def _leftovers(fits: _Fits, made: int, mode: Mode) -> tuple[list[int], list[int]]:
    """The expected calls that are absent and the actual ones too many, as far as the mode minds."""
    if mode == "strict":
        pairs = {row: row for row in range(min(len(fits), made)) if fits[row][row]}
    else:
        pairs = _in_order(fits, made) if mode == "in_order" else maximum_matching(fits, made)
    absent = sorted(set(range(len(fits))) - set(pairs.values()))
    surplus = [column for column in range(made) if column not in pairs]
    return [] if mode == "subset" else absent, [] if mode in ("superset", "in_order") else surplus


def _in_order(fits: _Fits, made: int) -> dict[int, int]:
    pairs, start = {}, 0
    for row, fitting in enumerate(fits):
        column = next((column for column in range(start, made) if fitting[column]), None)
        if column is not None:
            pairs[column], start = row, column + 1
    return pairs


def maximum_matching(fits: _Fits, made: int) -> dict[int, int]:
    """Actual call to expected call. First fit would let a loose rule take a strict rule's call."""
    pairs: dict[int, int] = {}

    def place(row: int, tried: set[int]) -> bool:
        columns = [column for column in range(made) if fits[row][column]]
        for column in sorted(columns, key=pairs.__contains__):
            if column not in tried:
                tried.add(column)
                if column not in pairs or place(pairs[column], tried):
                    pairs[column] = row
                    return True
        return False

    for row in range(len(fits)):
        place(row, set())
    return pairs


def _numbered(actual: Sequence[Call], column: int) -> str:
    return f"call {column + 1}, {describe_call(actual[column])}"


def _explain_absent(wanted: ExpectedCall, actual: Sequence[Call], extra: ExtraArguments) -> str:
    lines = [f"missing: {wanted!r}"]
    for column in [i for i, made in enumerate(actual) if made.name == wanted.name][:3]:
        try:
            why = difference(wanted, actual[column], extra)
        except Unknown as error:
            why = str(error)
        why = why or "it fits, but is out of order or meets another expected call"
        lines.append(f"  call {column + 1} ({wanted.name}): {why}")
    return "\n".join(lines)
