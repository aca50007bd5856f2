"""Which arguments a check may hold an agent to.

Being the same in every trial is not enough: so is today's date, and often a choice of words.
"""

import datetime
import math
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from evalpyramid._drafting.layout import Code
from evalpyramid._records.credentials import looks_random
from evalpyramid._records.evidence import Call, Evidence
from evalpyramid._records.loose import mapping, unpacked
from evalpyramid._records.secrets import REDACTED
from evalpyramid._records.source import quoted
from evalpyramid._records.tool_names import is_a_guard, is_a_look_up, words_of
from evalpyramid._records.values import TAG, Json, as_text

Leaf: TypeAlias = tuple[tuple[str, ...], str]  # the names that lead to a value, and its repr

ANY = Code("...")
FOUND_IN = '''\
def found_in(calls, field=None):
    """A rule for an argument: those calls returned its value, as that field."""
    text = " ".join(str(call.result) for call in calls)

    def fits(value):
        labels = [part.rstrip("'\\": =") for part in text.split(str(value))[:-1]]
        return len(str(value)) > 3 and any(one.endswith(field or "") for one in labels)

    return fits'''
LIKE = '''\
def like(usual):
    """A rule for an argument: the same but for order, case and further fields."""

    def fits(value, usual=usual):
        if isinstance(usual, dict) and isinstance(value, dict):
            return all(key in value and fits(value[key], usual[key]) for key in usual)
        if isinstance(usual, list) and isinstance(value, list):
            if not usual:
                return not value
            return any(
                fits(one, usual[0]) and fits(value[:n] + value[n + 1 :], usual[1:])
                for n, one in enumerate(value)
            )
        if isinstance(usual, str) and isinstance(value, str):
            return value.lower() == usual.lower()
        return usual(value) if callable(usual) else usual in (..., value)

    return fits'''
HAS = '''\
def has(*parts):
    """A rule for an argument: a date or time with the parts that the message gave."""
    return lambda value: all(part in str(value).replace("T", " ") for part in parts)'''
OTHER_THAN = '''\
def other_than(default):
    """A rule for an argument: it is not left as it would be."""
    return lambda value: value not in (None, default) and bool(value or default)'''
# A file defines those that it uses.
RULES = {"found_in": FOUND_IN, "like": LIKE, "has": HAS, "other_than": OTHER_THAN}


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORDING = _words(
    "answer body code command comment content description details explanation instructions "
    "keyword keywords message note notes prompt q query question reason reasoning reply response "
    "search sql subject summary term text thought title topic"
)
_TIMES = _words(
    "at date datetime day days deadline due end hour hours minutes month now since start time "
    "timestamp today ts until week weekday when year"
)
_PAGING = _words("count depth k limit max n num offset page results size timeout top")
_SECRETS = _words("auth authorization cookie cvv key otp passwd password pin secret token")
_DATE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?:\d\d|^\d\d?/\d\d?$|(?<!\d)[12]\d{9}(\d{3})?(?!\d)"
    r"|\b(mon|tues|wednes|thurs|fri|satur|sun)day\b"
    r"|^(january|february|march|april|may|june|july|august|(septem|octo|novem|decem)ber)$"
    r"|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W{0,2}\d",
    re.IGNORECASE,
)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_A_TIME = "may be a date or a time"
_LONGEST = 60
_MOST_WORDS = 4
_MOST_ITEMS = 10
_DEEPEST = 3


def arguments_of(call: Call) -> dict[str, Json]:
    return {} if TAG in mapping(call.arguments) else mapping(call.arguments)


def leaves(value: Json, names: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    if isinstance(value, list):
        for item in value:
            yield from leaves(item, names)
    elif not isinstance(value, dict):
        yield names, value
    elif TAG not in value:
        for name, item in value.items():
            yield from leaves(item, (*names, name))


def _has(text: str, value: Json) -> bool:
    return bool(re.search(rf"(?<![^\W_]){re.escape(str(value))}(?![^\W_])", text, re.IGNORECASE))


class Rules:
    """The rules that a tool's arguments met in every trial that called it."""

    def __init__(self, tool: str, trials: Sequence[list[Call]], evidence: Evidence) -> None:
        """`trials` holds the calls of each, and `evidence` is of any one."""
        self._tool = tool
        self._trials = [calls for calls in trials if any(call.name == tool for call in calls)]
        self._said = " ".join(as_text(turn.message) for turn in evidence.turns)
        self._read = " ".join(as_text(call.result) for call in self._trials[0])
        self._schema = next((spec.schema for spec in evidence.tools if spec.name == tool), None)
        self._steady = set.intersection(*map(self._leaves, self._trials))

    def _leaves(self, calls: list[Call]) -> set[Leaf]:
        given = (arguments_of(call) for call in calls if call.name == self._tool)
        return {(names, repr(value).lower()) for one in given for names, value in leaves(one)}

    def of(self, call: Call) -> dict[str, Json]:
        """By argument, as `ep.call` takes them."""
        rules = {name: self._rule(value, (name,)) for name, value in arguments_of(call).items()}
        return {name: rule for name, rule in rules.items() if rule is not ANY}

    def source_of(self, argument: str) -> str | None:
        """The tool that, in every trial, had returned the id that this argument is given."""
        sources = [
            [
                earlier.name
                for earlier in calls[:index]
                if earlier.name != self._tool and _has(as_text(earlier.result), value)
            ]
            if re.fullmatch(r"(?=.*\d)\S{4,}", value := str(arguments_of(call).get(argument)))
            else []
            for calls in self._trials
            for index, call in enumerate(calls)
            if call.name == self._tool
        ]
        return next((name for name in sources[0] if all(name in one for one in sources)), None)

    def fields_of(self, argument: str, source: str) -> list[str]:
        """The names under which one trial had the argument's value from `source`."""
        calls = self._trials[0]
        value = next(arguments_of(call).get(argument) for call in calls if call.name == self._tool)
        told = " ".join(as_text(call.result) for call in calls if call.name == source)
        label = r"""(?<!\w)([A-Za-z_]+)['"]? ?[:=] ?['"]?"""
        return re.findall(label + re.escape(str(value)), told)

    def unused(self) -> dict[str, Json]:
        """The default of each parameter that no call set, but for those that take wording."""
        calls = [call for one in self._trials for call in one if call.name == self._tool]
        found = {}
        for name, about in mapping(mapping(self._schema).get("properties")).items():
            default = mapping(about).get("default")
            given = [arguments_of(call).get(name) for call in calls]
            is_plain = not isinstance(default, list | dict) and len(str(default)) <= _LONGEST
            is_wording = not _WORDING.isdisjoint(words_of(name)[-1:])
            if is_plain and not is_wording and all(one in (None, "", default) for one in given):
                found[name] = default
        return found

    def _rule(self, value: Json, names: tuple[str, ...]) -> Json:
        if not isinstance(value, list | dict):
            why = self.why_not(names, value)
            if why == _A_TIME and (parts := _parts_said(str(value), self._said)):
                return Code(f"has({', '.join(map(quoted, parts))})")
            return value if (names, repr(value).lower()) in self._steady and not why else ANY
        if len(value) > _MOST_ITEMS or len(names) > _DEEPEST or TAG in mapping(value):
            return ANY
        if isinstance(value, list):
            items = [self._rule(item, names) for item in value]
            return ANY if all(item is ANY for item in items) else items
        fields = {name: self._rule(item, (*names, name)) for name, item in value.items()}
        return ANY if all(item is ANY for item in fields.values()) else fields

    def why_not(self, names: tuple[str, ...], value: Json) -> str | None:
        """Why a check should not name this value, even if every trial had it."""
        words, text = words_of(names[-1]) or [""], str(value)
        about = mapping(mapping(mapping(self._schema).get("properties")).get(names[0]))
        if len(text) > _LONGEST:
            return "is wording"
        is_asked = _has(self._said, value)
        if REDACTED in text or (words[-1] in _SECRETS and not is_asked):
            return "may be a secret"
        if value in (None, "") or ("default" in about and about["default"] == value):
            return "is a default"
        if isinstance(value, float) and not math.isfinite(value):
            return "is no number"
        if isinstance(value, bool) or value in self._choices():
            return None
        if not is_asked and (words[-1] in _TIMES or _may_be_a_time(text)):
            return _A_TIME
        if not isinstance(value, str):
            is_free = is_a_look_up(self._tool) and not _PAGING.isdisjoint(words) and not is_asked
            return "only sizes a look-up" if is_free else None
        if looks_random(text) and not is_asked:
            return "looks like a generated id"
        if _is_local(text) and not is_asked:
            return "may differ on another machine"
        return "is wording" if self._is_wording(words[-1], text, is_asked) else None

    def _choices(self) -> list[Json]:
        return [value for names, value in leaves(self._schema) if names[-1:] == ("enum",)]

    def _is_wording(self, name: str, text: str, is_asked: bool) -> bool:
        # An account's number may be written in many groups.
        if sum(not re.search(r"\d", word) for word in text.split()) > _MOST_WORDS:
            return True
        is_one_word = text.isascii() and not re.search(r"\s", text)
        is_copied = is_asked or _has(self._read, text)
        if name in _WORDING:  # "code" may be a program, or an airport
            return not (is_one_word and is_copied and not text.islower() and not text.istitle())
        return not (is_one_word or is_copied)


def _may_be_a_time(text: str) -> bool:
    year = datetime.date.today().year
    has_year = re.search(rf"(?<!\d)({year - 1}|{year}|{year + 1})(\d\d|\d{{4}}\d*)?(?!\d)", text)
    return bool(has_year or _DATE.search(text))


def _parts_said(text: str, said: str) -> list[str]:
    """Of an ISO date and time, what the message gave in any form, and so will hold tomorrow."""
    found = re.fullmatch(r"(?:(\d{4})-(\d\d)-(\d\d))?[ T]?(?:(\d\d):(\d\d)\S*)?", text)
    year, month, day, hour, minute = found.groups("") if found else ("",) * 5
    parts = []
    if year and 1 <= int(month) <= len(_MONTHS):
        name, nth = rf"{_MONTHS[int(month) - 1]}[a-z]*\.?", rf"0?{int(day)}(st|nd|rd|th)?"
        forms = f"{name} (the )?{nth}|{nth} (of )?{name}|{year}-{month}-{day}"
        if re.search(rf"\b({forms})(?!\d)", said, re.IGNORECASE):
            parts.append(f"{year if _has(said, year) else ''}-{month}-{day}")
    if hour:
        minutes = rf"([:.]{minute}){'?' if minute == '00' else ''}"
        half = "a" if int(hour) < 12 else "p"
        forms = rf"0?{int(hour)}:{minute}|{(int(hour) - 1) % 12 + 1}{minutes} ?{half}\.?m\b"
        if re.search(rf"(?<![\d:])({forms})", said, re.IGNORECASE):
            parts.append(f"{' ' if year else ''}{hour}:{minute}")  # and not as in 09:15:00
    return parts


def loosened(rule: Json) -> Json:
    """For `like`, which needs no field that may be anything."""
    if isinstance(rule, dict):
        return {name: loosened(one) for name, one in rule.items() if one is not ANY}
    return [*map(loosened, rule)] if isinstance(rule, list) else rule


def _is_local(text: str) -> bool:
    folders = (os.getcwd(), os.path.expanduser("~"), tempfile.gettempdir())
    return any(len(one) > 1 and one in text for one in (*folders, "localhost:", "127.0.0.1:"))


def depends_on(later: Call, earlier: Call) -> bool:
    """They are about the same thing, or the earlier one is there to allow what follows."""
    known = {str(v) for _, v in leaves([earlier.arguments, unpacked(earlier.result)])}
    given = [value for _, value in leaves(later.arguments) if value not in (0, 1, "", None)]
    told = as_text(earlier.result)
    asked = [one for _, one in leaves(earlier.arguments) if isinstance(one, str) and len(one) > 3]
    return (
        is_a_guard(earlier.name)
        or any(str(value) in known or _has(told, value) for value in given)
        or any(str(value).startswith(one) for value in given for one in asked)  # a time on a day
    )
