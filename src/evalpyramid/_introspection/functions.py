"""Reading a function without calling it: whose it is, and what it holds and can reach."""

import ast
import builtins
import contextlib
import dis
import functools
import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from types import (
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from evalpyramid._introspection.entry import copy_of
from evalpyramid._introspection.syntax import definitions_of
from evalpyramid._records.describe import shorten

_OURS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_")
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_RUNS = {"run", "run_async"}
_RUN = object()  # stands for either, which are loaded on first use


def is_ours(filename: str) -> bool:
    return filename.startswith(_OURS)


@functools.cache
def is_users(filename: str) -> bool:
    """Not ours, not installed, and not generated, as "<string>" is."""
    return not filename.startswith((_OURS, *_LIBRARIES, "<"))


def is_users_class(cls: type) -> bool:
    module = sys.modules.get(str(vars(cls).get("__module__")))
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and is_users(file)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def class_names(cls: type) -> list[str]:
    """It and its bases as "package.Class", to know a library's without importing that."""
    return [f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__]


@functools.lru_cache(maxsize=1024)
def _slots_of(cls: type) -> dict[str, MemberDescriptorType]:
    members = {name: one for base in reversed(cls.__mro__) for name, one in vars(base).items()}
    return {
        name: one
        for name, one in members.items()
        if type(one) is MemberDescriptorType and not name.startswith("__")
    }


def fields_of(value: object) -> dict[str, Any]:
    """What an object holds, in its `__dict__` and in the slots of all its classes."""
    cls: type = type(value)
    fields = value.__dict__.copy() if cls.__dictoffset__ else {}
    for name, slot in _slots_of(cls).items():
        with contextlib.suppress(AttributeError):  # not assigned yet
            fields[name] = slot.__get__(value)
    return fields


def unwrapped(target: Any) -> Any:
    """What a partial calls in the end. Decorators stay, since they decide how it is called."""
    while isinstance(target, functools.partial):
        target = target.func
    return target


def as_written(target: Any) -> Any:
    """The definition under partials, bound methods and decorators."""
    target = unwrapped(target)
    if isinstance(target, (MethodType, staticmethod, classmethod)):
        target = target.__func__
    return inspect.unwrap(target) if hasattr(target, "__wrapped__") else target


def in_its_own_words(target: Callable[..., Any]) -> str:
    """For a person: its source, and the plain values that it names. Failing that, its name."""
    source = _source_of(target.__code__) if isinstance(target, FunctionType) else None
    if source is None or not isinstance(target, FunctionType):
        return str(getattr(target, "__qualname__", type(target).__name__))
    names = sorted(operands(target.__code__, "LOAD_GLOBAL"))
    named = {name: target.__globals__.get(name) for name in names} | enclosed(target)
    plain = (name for name in named if isinstance(named[name], str | int | float | tuple | list))
    return "\n".join(
        [source, *(f"where {name} = {shorten(repr(named[name]), 500)}" for name in plain)]
    )


@functools.lru_cache(maxsize=256)
def _source_of(code: CodeType) -> str | None:
    found = definitions_of(code)
    # Several may begin on one line. The columns of its instructions tell which it is.
    column = max(
        (at or 0) * (line == code.co_firstlineno) for line, _, at, _ in code.co_positions()
    )
    found = [one for one in found if one.col_offset <= column < (one.end_col_offset or 0)] or found
    return ast.unparse(found[0]) if found else None


def keywords_read(target: Callable[..., Any]) -> set[str] | None:
    """The keys that it looks up in its `**` parameter. None if it does more with that."""
    inner = unwrapped(target)
    code = getattr(inner if inspect.isroutine(inner) else inner.__call__, "__code__", None)
    found = definitions_of(code) if code else []
    if len(found) != 1 or not (options := found[0].args.kwarg):
        return None
    nodes, keys = [*ast.walk(found[0])], {}
    for node in nodes:
        match node:
            case ast.Subscript(holder, ast.Constant(str(key))) | ast.Call(
                ast.Attribute(holder, "get" | "pop"), [ast.Constant(str(key)), *_]
            ):
                keys[holder] = key
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == options.arg]
    return {keys[use] for use in uses} if keys.keys() >= {*uses} else None


def enclosed(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def as_bound_now(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy, whose enclosed variables keep the values that they have now."""
    if not isinstance(function, FunctionType) or not function.__closure__:
        return function
    code, values = function.__code__, enclosed(function)
    cells = tuple(
        CellType(values[name]) if name in values else cell
        for name, cell in zip(code.co_freevars, function.__closure__, strict=True)
    )
    return copy_of(function, cells)


def bound_into(function: FunctionType, *, keyword_only: bool = True) -> list[object]:
    """Its defaults, and the variables that it encloses."""
    keywords = (function.__kwdefaults__ or {}).values() if keyword_only else ()
    return [*(function.__defaults__ or ()), *keywords, *enclosed(function).values()]


def reach(roots: Iterable[object], parts: Callable[[Any], Iterable[object]]) -> Iterator[Any]:
    """The roots, their parts, and so on: each once, and before its parts are asked for."""
    waiting = list(roots)
    seen: dict[int, object] = {}  # it keeps the values, or an id could be used again
    while waiting:
        value = waiting.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            waiting += parts(value)


def with_nested(code: CodeType) -> Iterator[CodeType]:
    return reach([code], lambda outer: filter(inspect.iscode, outer.co_consts))


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that it names, in nested functions too."""
    return {name for inner in with_nested(code) for name in inner.co_names}


def operands(code: CodeType, operation: str) -> set[str]:
    """The names that this bytecode operation is given, in nested functions too."""
    steps = (step for inner in with_nested(code) for step in dis.get_instructions(inner))
    return {step.argval for step in steps if step.opname == operation}


def globals_named(function: FunctionType) -> list[object]:
    """From its bytecode, so it needs no source. Of a module, the attributes that it may name."""
    names = names_in(function.__code__)
    scope = vars(builtins) | function.__globals__

    def attributes(value: object) -> list[object]:
        return [getattr(value, n, None) for n in names] if isinstance(value, ModuleType) else []

    named = reach(map(scope.get, operands(function.__code__, "LOAD_GLOBAL")), attributes)
    return [value for value in named if not isinstance(value, ModuleType)]


class RunFinder:
    """Tells which tests can reach `ep.run`, going by the names in the user's code."""

    def __init__(self) -> None:
        self._cleared: dict[int, object] = {}  # all that an earlier search went through in vain

    def reaches(self, roots: Iterable[object]) -> bool:
        visited = {}
        for value in reach(roots, self._parts):
            if value is _RUN:
                return True
            visited[id(value)] = value
        self._cleared |= visited
        return False

    def _parts(self, value: Any) -> list[object]:
        """It asks no object for an attribute, since a proxy or a lazy module would act on that."""
        kind = type(value)
        if id(value) in self._cleared:
            return []
        if kind is functools.partial:
            return [value.func, *value.args, *value.keywords.values()]
        if kind in (MethodType, staticmethod, classmethod):
            return [value.__func__]
        if kind is FunctionType:
            return self._of_function(value)
        if not issubclass(kind, type):
            return [kind, inspect.getattr_static(value, "__wrapped__", None)]
        members = (member for name, member in vars(value).items() if not name.startswith("test"))
        return [*value.__bases__, *members] if is_users_class(value) else []

    @staticmethod
    def _of_function(function: FunctionType) -> list[object]:
        code, package = function.__code__, sys.modules["evalpyramid"]
        if is_ours(code.co_filename):
            return [_RUN] if code.co_qualname in _RUNS else []
        scope = function.__globals__
        if not is_users(code.co_filename) and not any(v is package for v in scope.values()):
            return [vars(function).get("__wrapped__")]
        names = names_in(code)

        def attributes(value: object) -> list[object]:
            if value is package:
                return [_RUN] if names & _RUNS else []
            return [*map(vars(value).get, names)] if type(value) is ModuleType else []

        imported = map(sys.modules.get, operands(code, "IMPORT_NAME"))
        return [*reach([*map(scope.get, names), *imported, *bound_into(function)], attributes)]
