"""Whether an environment may be built, and its calls repeated, without touching anything real.

It is decided without building it. This guards against mistakes, and is not a sandbox.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from evalpyramid._errors import Unknown
from evalpyramid._introspection.functions import (
    bound_into,
    globals_named,
    is_users,
    operands,
    reach,
    unwrapped,
)
from evalpyramid._records.values import TAG, Json, decode

# Modules that compute, and reach nothing outside the process.
_INERT = frozenset(
    "__future__ _abc _collections _datetime _decimal _functools _operator _random _thread abc "  # noqa: SIM905
    "annotationlib asyncio.locks asyncio.tasks base64 bisect builtins calendar collections copy "
    "dataclasses datetime decimal difflib enum fractions functools hashlib heapq itertools json "
    "logging math operator pydantic pydantic_core random re reprlib statistics string textwrap "
    "threading time types typing typing_extensions uuid".split()
)
_RUNS_OTHER_CODE = {("builtins", name) for name in ("exec", "eval", "__import__")}


def why_not_replayable(factory: Callable[..., Any], recorded_state: Json) -> str | None:
    """None if it declares `replayable = True`, or its code can reach nothing but plain data."""
    built = _class_of(recorded_state)
    for holder in (factory, unwrapped(factory), built or _class_named_by(unwrapped(factory))):
        if isinstance(declared := getattr(holder, "replayable", None), bool):
            return None if declared else "it declares replayable = False"
    if built is None or hasattr(built, "snapshot"):
        return "its state is not plain fields"
    if hasattr(built, "__enter__") or hasattr(built, "__aenter__"):
        return "it is a context manager"
    if home_of(factory)[0].startswith("evalpyramid._"):
        return "the test builds it itself"
    outside = _first_outside([factory, built])
    return outside and f"its code uses {outside}"


def _class_of(state: Json) -> type | None:
    """The environment's class, if the state was read from its fields."""
    if not isinstance(state, dict) or state.get(TAG) != "object":
        return None
    try:
        cls = type(decode(state))
    except Unknown:
        return None
    return cls if _has_tools(cls) else None


def _class_named_by(factory: object) -> type | None:
    """The environment's class, if the function that builds it names just one."""
    named = globals_named(factory) if isinstance(factory, FunctionType) else ()
    classes = {value for value in named if isinstance(value, type) and _has_tools(value)}
    return classes.pop() if len(classes) == 1 else None


def _has_tools(cls: type) -> bool:
    members = (member for base in cls.__mro__ for member in vars(base).values())
    marked = any(hasattr(member, "evalpyramid_tool") for member in members)
    return marked or callable(getattr(cls, "tools", None))


def _first_outside(roots: list[object]) -> str | None:
    for value in reach(roots, _parts):
        home, name = home_of(value)
        if not (is_inert(home) or is_users_module(home)) or (home, name) in _RUNS_OTHER_CODE:
            return name if home in ("builtins", "io", "_io") else f"{home}.{name}"
        if isinstance(value, FunctionType) and not is_inert(home) and _imports(value.__code__):
            return f"an import inside {name}"
    return None


def home_of(value: object) -> tuple[str, str]:
    """The module that defines it, or its type, and the name there."""
    if isinstance(value, ModuleType):
        return value.__name__, "*"
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__")), value.__name__
    owner: Any = value if isinstance(value, type) or inspect.isbuiltin(value) else type(value)
    return owner.__module__ or "builtins", owner.__name__


def _imports(code: CodeType) -> bool:
    return not all(map(is_inert, operands(code, "IMPORT_NAME")))


def is_inert(module: str) -> bool:
    return module in _INERT or module.partition(".")[0] in _INERT


def is_users_module(module: str) -> bool:
    if module not in sys.modules:
        return True  # pytest can import a test module without registering it
    path = getattr(sys.modules[module], "__file__", None)
    return bool(path) and is_users(str(path))


def _parts(value: Any) -> Iterable[object]:
    """What can be reached from it. Of an inert library's objects, only what they were given."""
    opaque = is_inert(home_of(value)[0])
    if isinstance(value, FunctionType):
        return [*bound_into(value), *(() if opaque else globals_named(value))]
    if isinstance(value, dict | list | tuple | set | frozenset):
        return [type(value), *(value.values() if isinstance(value, dict) else value)]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if opaque:
        held = ("__self__", "__func__", "__wrapped__", "fget", "fset", "func", "default_factory")
        parts = () if isinstance(value, type) else (getattr(value, name, None) for name in held)
        return [part for part in parts if not isinstance(part, ModuleType)]
    if isinstance(value, type):
        members = [m for name, m in vars(value).items() if name[:2] != "__" or _is_method(m)]
        return [*value.__bases__, *members, *getattr(value, "__private_attributes__", {}).values()]
    return [type(value), *getattr(value, "__dict__", {}).values()]


def _is_method(member: object) -> bool:
    return isinstance(member, FunctionType | classmethod | staticmethod)
