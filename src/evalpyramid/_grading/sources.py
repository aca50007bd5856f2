"""The sources in a tool's result: their ids, their order and their text."""

import ast
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from evalpyramid._errors import Error, Unknown
from evalpyramid._grading.reading import WAS_REDACTED, Gap
from evalpyramid._records.describe import shorten
from evalpyramid._records.loose import parsing, unpacked
from evalpyramid._records.told_errors import flags_an_error

_ABSENT: Any = object()
# Fields that are a source's own, even where the agent searched for those very words.
_CONTENT = ("text", "title", "name", "body", "content", "page_content")
_FIX = "Name the field with id=, or give parse= a function that turns a result into a list."


@dataclass(frozen=True)
class Source:
    """One hit of a search. Several may share an id, as the chunks of a document do."""

    id: str
    texts: tuple[Any, ...]  # one may be known only in part
    weight: float | None = None  # what it is ranked by, if not by its place
    strings: tuple[Any, ...] = ()  # all that it holds, among which may be its address

    def text(self) -> str:
        if any(issubclass(type(text), Gap) for text in self.texts):
            raise Unknown(f"the text of {self.id}: {WAS_REDACTED}")
        return "\n".join(self.texts)


@dataclass(frozen=True)
class Layout:
    """Where a hit keeps its parts. Each is a key or an attribute, or a path with dots."""

    id: str
    text: str | None  # None: all its text but the id
    rank_by: str | None
    asked: Collection[str] = ()  # the call's arguments, which a hit may echo

    def sources(self, result: Any, tool: str) -> list[Source]:
        try:
            return [*self._in(_parsed(result))]
        except _Unreadable as problem:
            shown = shorten(repr(result), 200)
            raise Error(f"{tool} returned {shown}, which {problem}. {_FIX}") from None

    def _in(self, result: Any) -> Iterator[Source]:
        if result is None:
            return
        if isinstance(result, list | tuple):
            yield from map(self._hit, result)
            return
        if _at(result, self.id) is not _ABSENT:
            yield self._hit(result)
            return
        fields = _fields(result)
        if _reports_failure(fields):
            return
        lists = [value for value in fields.values() if isinstance(value, list | tuple)]
        if len(lists) == 1:
            yield from map(self._hit, lists[0])
        elif isinstance(result, Mapping) and all(map(_is_number, result.values())):
            yield from (Source(as_id(id), (), float(weight)) for id, weight in result.items())
        else:
            raise _Unreadable("is no list of sources")

    def _hit(self, hit: Any) -> Source:
        is_bare = isinstance(hit, str | int)
        id = hit if is_bare else _at(hit, self.id)
        if id is _ABSENT or id is None:
            raise _Unreadable(f"has a source with no {self.id!r}")
        weight = None if self.rank_by is None else _at(hit, self.rank_by)
        if self.rank_by and not _is_number(weight):
            raise _Unreadable(f"has a source with no number in {self.rank_by!r}")
        content = hit if self.text is None else _at(hit, self.text)
        if content is _ABSENT:
            raise _Unreadable(f"has a source with no {self.text!r}")
        texts = strings_in(content, self.asked if self.text is None else None)
        own = (*(text for text in texts if text is not id),)
        return Source(as_id(id), own, weight, (*strings_in(hit, self.asked),))


class _Unreadable(Exception):
    """Its message completes "the tool returned this, which ..."."""


def as_id(value: object) -> str:
    """Ids are compared as text, since 7 in a result is "7" in a reply and in a file of cases."""
    if issubclass(type(value), Gap):
        raise Unknown(f"a source's id: {WAS_REDACTED}")
    return str(value)


def _parsed(result: Any) -> Any:
    """A model is sent a result as JSON, or by some frameworks as Python's `str` of it."""
    if type(result) is not str:
        if issubclass(type(result), Gap):
            raise Unknown(WAS_REDACTED)
        return result
    if (found := unpacked(result)) is not result:
        return found
    try:
        with parsing:
            return ast.literal_eval(result.strip() or "None")
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise _Unreadable("is no list of sources") from None


def _reports_failure(fields: Mapping[Any, Any]) -> bool:
    """A score for a source that is called "error" is no report."""
    told = {name: one for name, one in fields.items() if not _is_number(one)}
    return flags_an_error(told) or bool(told.get("errors")) or told.get("status") == "failed"


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value == value


def _fields(value: Any) -> Mapping[Any, Any]:
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def _at(value: Any, path: str) -> Any:
    for name in [path] if path in _fields(value) else path.split("."):
        value = _fields(value).get(name, _ABSENT)
    return value


def strings_in(value: Any, asked: Collection[str] | None = None) -> Iterator[Any]:
    """With `asked`, without the fields that only echo the query: those are the agent's words."""
    if issubclass(type(value), Gap) or isinstance(value, str):
        yield value
        return
    for name, part in (
        enumerate(value) if isinstance(value, list | tuple) else _fields(value).items()
    ):
        is_echo = asked is not None and (
            name == "query" or (type(part) is str and part in asked and name not in _CONTENT)
        )
        if not is_echo:
            yield from strings_in(part, asked)
