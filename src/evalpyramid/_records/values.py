"""Users' Python values as JSON, and back.

Encoding copies, so nothing that an agent does later can change evidence. What JSON cannot say is
written as `{"$type": kind, "value": ...}`. Decoding never imports a module or runs a constructor.
"""

import base64
import dataclasses
import datetime
import enum
import hashlib
import json
import math
import sys
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any, TypeAlias

import orjson

from evalpyramid._errors import Error, Unknown
from evalpyramid._records.memo import Memo

Json: TypeAlias = Any
TAG = "$type"
PRIVATE = "$private"  # in a state: the fields that were left out, where that could mislead

_PLAIN = frozenset({str, int, bool, type(None)})
_BASES: tuple[type, ...] = (str, int, float, list)
_classes: dict[str, type] = {}  # the last class of each name that was encoded
_ENDLESS = "a value that contains itself, or nests too deeply"
_MANY = 16  # items, from which a memo pays
# Set while a state is read that is likely to be much as it was.
current_memo: ContextVar[Memo | None] = ContextVar("evalpyramid_memo", default=None)


class Unstorable(Error):
    """A value has no JSON form."""


def missing(reason: str, preview: str | None = None) -> Json:
    """Stands in for a value that is not known. A check that reads it gets the verdict unknown."""
    return {TAG: "missing", "value": reason} | ({"preview": preview} if preview else {})


def is_missing(value: Json) -> bool:
    return type(value) is dict and value.get(TAG) == "missing"


def why_missing(value: Json) -> str | None:
    """Of the first part of it that is."""
    if is_missing(value):
        return str(value["value"])
    parts = value.values() if type(value) is dict else value if type(value) is list else ()
    return next(filter(None, map(why_missing, parts)), None)


def encode(value: object) -> Json:
    try:
        return _encode(value)
    except RecursionError:
        raise Unstorable(_ENDLESS) from None


def encode_or_missing(value: object) -> Json:
    if type(value) in _PLAIN:
        return value
    try:
        return _encode(value)
    except RecursionError:
        return missing(f"it is {_ENDLESS}, which cannot be stored")
    except Unstorable as error:
        return missing(f"it is {error}, which cannot be stored")


def encoded_object(owner: object) -> Json:
    """The encoded form of an object, as yet with no fields."""
    return _instance("object", owner, {})


def _encode(value: Any) -> Json:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is list:
        if not value:
            return []
        if len(value) > _MANY:
            return _items(value.copy())
        items = []
        for item in value.copy():  # a parallel call may be changing it
            items.append(item if type(item) in _PLAIN else _encode(item))
        return items
    if kind is dict:
        if len(value) > _MANY and current_memo.get():
            value = value.copy()
            if TAG not in value and set(map(type, value)) == {str}:
                return dict(zip(value, _items(value.values()), strict=True))
        encoded = {}
        for key, item in value.items():
            if type(key) is not str or key == TAG:
                return {TAG: "dict", "value": _items(map(list, value.items()))}
            encoded[key] = item if type(item) in _PLAIN else _encode(item)
        return encoded
    if kind is float:
        return value if math.isfinite(value) else {TAG: "float", "value": repr(value)}
    return _encode_instance(value) or _encode_builtin(value)


def _encode_instance(value: Any) -> Json:
    if isinstance(value, type):
        return None
    if isinstance(value, enum.Enum):
        return _instance("enum", value, _encode(value.value))
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
        return _instance("object", value, _encode(fields))
    if hasattr(type(value), "model_construct"):
        # `dict(value)` is misled by a field named `keys`, or by the model's own `__iter__`.
        fields = {name: item for name, item in vars(value).items() if name[:1] != "_"}
        extra = getattr(value, "__pydantic_extra__", None) or {}
        return _instance("object", value, _encode(fields | extra))
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _instance("object", value, _encode(value._asdict()))
    if isinstance(value, SimpleNamespace):
        return _instance("object", value, _encode(vars(value)))
    return None


def _instance(kind: str, value: object, content: Json) -> Json:
    cls = type(value)
    name = f"{cls.__module__}:{cls.__qualname__}"
    _classes[name] = cls
    return {TAG: kind, "class": name, "value": content}


def _items(value: Any) -> Json:
    if (memo := current_memo.get()) and len(value := list(value)) > _MANY:
        return memo.encode(value, _encode)
    return [item if type(item) in _PLAIN else _encode(item) for item in value]


def _sorted_items(value: Any) -> Json:
    return sorted(_items(value), key=repr)


def _decoded(items: Json) -> list[Any]:
    return [decode(item) for item in items]


# Kind, Python type, to JSON, from JSON. A datetime is a date too, so it comes first.
_BUILTINS: list[tuple[str, type, Callable[[Any], Json], Callable[[Json], Any]]] = [
    ("tuple", tuple, _items, lambda items: tuple(_decoded(items))),
    ("set", set, _sorted_items, lambda items: set(_decoded(items))),
    ("frozenset", frozenset, _sorted_items, lambda items: frozenset(_decoded(items))),
    ("deque", deque, _items, lambda items: deque(_decoded(items))),
    ("decimal", Decimal, str, Decimal),
    ("fraction", Fraction, lambda v: [v.numerator, v.denominator], lambda pair: Fraction(*pair)),
    ("datetime", datetime.datetime, lambda v: v.isoformat(), datetime.datetime.fromisoformat),
    ("date", datetime.date, lambda v: v.isoformat(), datetime.date.fromisoformat),
    ("time", datetime.time, lambda v: v.isoformat(), datetime.time.fromisoformat),
    (
        "timedelta",
        datetime.timedelta,
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    ("bytes", bytes, lambda v: base64.b64encode(v).decode(), base64.b64decode),
    ("uuid", uuid.UUID, str, uuid.UUID),
    ("path", PurePath, str, Path),
]
_DECODERS: dict[str, Callable[[Json], Any]] = {
    **{kind: restore for kind, _, _, restore in _BUILTINS},
    "float": float,
    "dict": lambda pairs: {decode(key): decode(item) for key, item in pairs},
}


def _encode_builtin(value: Any) -> Json:
    for kind, cls, convert, _ in _BUILTINS:
        if isinstance(value, cls):
            return {TAG: kind, "value": convert(value)}
    if isinstance(value, Mapping):
        return _encode(dict(value))
    for base in _BASES:
        if isinstance(value, base):
            return _encode(base(value))
    raise Unstorable(f"a {type(value).__module__}.{type(value).__qualname__}")


def decode(value: Json) -> Any:
    """A fresh Python value. Raises `Unknown` if any part of it is missing."""
    kind = type(value)
    if kind is list:
        return [item if type(item) in _PLAIN else decode(item) for item in value]
    if kind is not dict:
        return value
    tag = value.get(TAG)
    if tag is None:
        return {key: item if type(item) in _PLAIN else decode(item) for key, item in value.items()}
    if tag == "missing":
        raise Unknown(value["value"])
    if tag in ("object", "enum"):
        return _restore(tag, _find_class(value["class"]), decode(value["value"]))
    return _DECODERS[tag](value["value"])


def _find_class(name: str) -> Any:
    if (known := _classes.get(name)) is not None:
        return known
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    if not isinstance(found, type):
        return None
    # The name may come from an imported file, so only classes made to hold data are filled.
    holds_data = (
        dataclasses.is_dataclass(found)
        or issubclass(found, enum.Enum | tuple)
        or hasattr(found, "model_construct")
        or any(hasattr(getattr(found, name, None), "evalpyramid_tool") for name in dir(found))
    )
    return found if holds_data else None


def _restore(kind: str, cls: Any, content: Any) -> Any:
    if kind == "enum":
        return cls(content) if cls and issubclass(cls, enum.Enum) else content
    if cls is None or cls is SimpleNamespace:
        return SimpleNamespace(**content)
    if hasattr(cls, "model_construct"):
        return cls.model_construct(**content)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, content.values())
    instance = object.__new__(cls)
    for name, item in content.items():
        object.__setattr__(instance, name, item)
    return instance


def without_huge_numbers(value: Any) -> Json:
    """A record as JSON, less the whole numbers that Python refuses to write or read."""
    if type(value) is int and value.bit_length() > 3 * (sys.get_int_max_str_digits() or math.inf):
        return missing("it is a number with thousands of digits, which cannot be stored")
    if isinstance(value, list | tuple):
        return [without_huge_numbers(item) for item in value]
    fields = vars(value) if dataclasses.is_dataclass(value) else value
    if isinstance(fields, dict):
        return {key: without_huge_numbers(item) for key, item in fields.items()}
    return value


def plain(value: Json) -> Json:
    """An encoded value without its type tags, for people and models to read."""
    if type(value) is list:
        return [plain(item) for item in value]
    if type(value) is not dict:
        return value
    tag = value.get(TAG)
    if tag is None:
        return {key: plain(item) for key, item in value.items()}
    if tag == "missing":
        return f"{value.get('preview', '')}<unknown: {value['value']}>"
    if tag == "dict":
        return {as_text(key): plain(item) for key, item in value["value"]}
    return plain(value["value"])


def as_text(value: Json) -> str:
    """Text as it is, and any other encoded value as readable JSON."""
    readable = plain(value)
    return readable if isinstance(readable, str) else json.dumps(readable, ensure_ascii=False)


def fingerprint(value: Json) -> str:
    text = json.dumps(value, sort_keys=True, default=vars)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


_to_ascii_json = json.JSONEncoder(default=vars, separators=(",", ":"), check_circular=False).encode


def to_json(record: object) -> str:
    try:
        return orjson.dumps(record).decode()
    except TypeError:  # a number as a key, a huge one, half a surrogate pair, or deep nesting
        return _to_ascii_json(record)
