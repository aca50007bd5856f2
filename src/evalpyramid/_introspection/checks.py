"""What a test's code says of its checks: whether it asserts, and whether it has always-checks."""

import ast
import functools
import inspect
import linecache
import os
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from tokenize import TokenError
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def has_always_check(roots: Iterable[object]) -> bool:
    """Whether `always=` is passed in these functions or classes, or in any that they name.

    Tasks are listed before a body has ever run, so its source is all there is to go by.
    """
    waiting, seen = list(roots), set()
    while waiting:
        found = inspect.unwrap(_function_of(waiting.pop()))
        if id(found) in seen:
            continue
        seen.add(id(found))
        if isinstance(found, type):
            waiting += [member for base in found.__mro__[:-1] for member in vars(base).values()]
        elif isinstance(found, FunctionType) and not _is_library(found):
            nodes = list(_nodes(found.__code__))
            if any(map(_marks_always, nodes)):
                return True
            waiting += _named(nodes, found.__globals__ | _enclosed(found))
    return False


def skipped_an_always_check(error: BaseException) -> bool:
    for frame, line in traceback.walk_tb(error.__traceback__):
        if "/evalpyramid/_" not in frame.f_code.co_filename.replace("\\", "/"):
            later = [node for node in _nodes(frame.f_code) if getattr(node, "lineno", 0) > line]
            names = _named(later, {**frame.f_globals, **frame.f_locals})
            if any(map(_marks_always, later)) or has_always_check(names):
                return True
    return False


def _function_of(value: Any) -> Any:
    value = value.func if isinstance(value, functools.partial) else value
    if isinstance(value, staticmethod | classmethod) or inspect.ismethod(value):
        return value.__func__
    return value if isinstance(value, type | FunctionType) else None


def _is_library(function: FunctionType) -> bool:
    """Installed code is read only if it uses evalpyramid, as a team's shared checks may."""
    if not function.__code__.co_filename.startswith(_LIBRARIES):
        return False
    package = sys.modules["evalpyramid"]
    return not any(value is package for value in function.__globals__.values())


@functools.lru_cache(maxsize=1024)
def _nodes(code: CodeType) -> tuple[ast.AST, ...]:
    """Of the function's statements, with the line numbers of its file."""
    try:
        lines, first = inspect.getsourcelines(code)
        tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1)
    except (OSError, SyntaxError):
        return ()
    statements = getattr(tree.body[0], "body", tree.body)
    return tuple(node for statement in statements for node in ast.walk(statement))


def _marks_always(node: ast.AST) -> bool:
    if not isinstance(node, ast.keyword) or node.arg != "always":
        return False
    return not isinstance(node.value, ast.Constant) or bool(node.value.value)


def _enclosed(function: FunctionType) -> dict[str, object]:
    try:
        return dict(inspect.getclosurevars(function).nonlocals)
    except ValueError:  # a variable that is not assigned yet
        return {}


def _named(nodes: Iterable[ast.AST], scope: Mapping[str, object]) -> Iterator[object]:
    def resolve(node: ast.AST) -> object:
        if isinstance(node, ast.Attribute):
            return inspect.getattr_static(resolve(node.value), node.attr, None)
        return scope.get(node.id) if isinstance(node, ast.Name) else None

    return (found for node in nodes if (found := resolve(node)) is not None)


_FOREIGN = (
    os.path.dirname(os.path.dirname(__file__)),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)
_ASSERTING_CALLS = ("raises", "warns", "fail")


class _Bare(NamedTuple):
    """What a function does outside named checks."""

    asserts: bool
    runs_code: bool


@functools.lru_cache(maxsize=4096)
def _bare(code: CodeType) -> _Bare:
    # Not inspect.getsource, which first resolves the path of every loaded module.
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename)[max(code.co_firstlineno - 1, 0) :]
    try:
        function = ast.parse(textwrap.dedent("".join(inspect.getblock(lines)))).body[0]
    except (IndexError, SyntaxError, TokenError):
        return _Bare("AssertionError" in code.co_names, True)
    statements = getattr(function, "body", [function])
    nodes = [node for statement in statements for node in _outside_checks(statement)]
    idle = all(isinstance(node, ast.Expr | ast.Constant) for node in nodes)
    return _Bare(any(map(_asserts, nodes)), not idle)


def _outside_checks(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return
    if isinstance(node, ast.With) and any(_name(i.context_expr) == "check" for i in node.items):
        return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _outside_checks(child)


def _name(node: ast.AST | None) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _asserts(node: ast.AST) -> bool:
    if isinstance(node, ast.Raise):
        return _name(node.exc) == "AssertionError"
    if isinstance(node, ast.Call):
        return _name(node).startswith("assert") or _name(node) in _ASSERTING_CALLS
    return isinstance(node, ast.Assert)


class AssertWatch:
    """Watches this thread for a call to one of the user's functions that has a bare assert."""

    def __init__(self, body: Callable[..., Any] | None) -> None:
        inner = inspect.unwrap(body) if body and hasattr(body, "__wrapped__") else body
        code = getattr(inner, "__code__", None)
        self.found, runs_code = _bare(code) if code else (False, True)
        self._needed = runs_code or inner is not body
        self._watching = False

    def start(self) -> None:
        # A profiler written in C could not be put back, so one that is running is left alone.
        if self._needed and not self.found and sys.getprofile() is None:
            self._watching = True
            sys.setprofile(self._on_event)

    def stop(self) -> None:
        if self._watching:
            self._watching = False
            sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call":
            return
        code = frame.f_code
        if code.co_filename.startswith(_FOREIGN) or code.co_filename.startswith("<"):
            asserts = code.co_name.startswith("assert")
        else:
            asserts = _bare(code).asserts
        if asserts:
            self.found = True
            self.stop()
