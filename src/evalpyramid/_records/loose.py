"""Reading JSON that another program wrote, where any field may be absent or of another kind."""

import ast
import json
import math
import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from evalpyramid._records.values import Json

MAX_DEPTH = 100
parsing = threading.RLock()  # in Python 3.11, two threads in `ast` at once can raise SystemError

_LONGEST_REPR = 2**20
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def mapping(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def items(value: Json) -> list[Json]:
    return list(value) if isinstance(value, list | tuple) else []


def mappings(value: Json) -> list[dict[str, Json]]:
    return [item for item in items(value) if isinstance(item, dict)]


def first(source: Mapping[str, Json], *keys: str) -> Json:
    """The first of these keys that has a value."""
    for key in keys:
        if (value := source.get(key)) is not None:
            return value
    return None


def name(value: Json) -> str | None:
    """An id or a name, which some programs write as a number."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) or None if type(value) in (str, int, float) else None


def amount(value: Json) -> float | None:
    """A number that is not negative."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and 0 <= number < 1e15 else None


def count(value: Json) -> int | None:
    number = amount(value)
    return None if number is None else int(number)


def nests_too_deep(value: Json, text: str) -> bool:
    """`text` is the JSON that the value was parsed from."""
    is_nested = type(value) in (dict, list) and text.count("{") + text.count("[") > MAX_DEPTH
    level = [value] if is_nested else []
    for _ in range(MAX_DEPTH):
        if not level:
            break
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) is dict or type(inner) is list
        ]
    return bool(level)


def unpacked(value: Json) -> Json:
    """The object or list that text holds, even if it was encoded twice; else the value itself."""
    inner = value
    while isinstance(inner, str) and inner.lstrip()[:1] in ("{", "[", '"'):
        try:
            inner = json.loads(inner, strict=False)
        except (ValueError, RecursionError):
            break
    if inner is not value and nests_too_deep(inner, value):
        return value
    return inner if isinstance(inner, dict | list) else value


def from_python(value: Json) -> Json:
    """As `unpacked`, for text that may be a repr."""
    value = unpacked(value)
    if isinstance(value, str) and value.startswith(("{'", "[{'")) and len(value) < _LONGEST_REPR:
        with parsing, suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            inner = unpacked(json.dumps(ast.literal_eval(value)))
            return value if isinstance(inner, str) else inner
    return value


def nanoseconds(moment: Json) -> int | None:
    """Since 1970, from ISO 8601, from `[seconds, nanoseconds]`, or from a count in any unit."""
    if isinstance(moment, list) and [type(part) for part in moment] == [int, int]:
        return int(moment[0] * 10**9 + moment[1])
    if isinstance(moment, str) and moment.isdecimal() and len(moment) < 25:
        moment = int(moment)
    if isinstance(moment, str):
        try:
            parsed = datetime.fromisoformat(moment)
        except ValueError:
            return None
        parsed = parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)
        return (parsed - _EPOCH) // timedelta(microseconds=1) * 1000
    if not isinstance(moment, int | float) or not 0 <= moment < 1e20:
        return None
    # Only one unit puts the moment in the years that have agents.
    units = (10**9, 10**6, 10**3)
    return int(moment * next((unit for unit in units if 1e18 <= moment * unit < 1e19), 1))
