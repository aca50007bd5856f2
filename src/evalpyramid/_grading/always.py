"""Always-checks, which alone grade a task in the fault sweep."""

import ast
import functools
import inspect
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from evalpyramid._grading.checklist import Checklist
from evalpyramid._records.grades import BODY_CHECK, CheckResult

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_CUT_SHORT = (
    "The body stopped before it reached an always-check. Put those first, or move the line that "
    "stopped it into a `with trial.check(...)` block.\n"
)
_NONE_REACHED = (
    "A swept trial is graded by its always-checks, and this one reached none that is mandatory. "
    "Put the condition inside the check, and not the check inside a condition."
)


def keep_always_checks(checklist: Checklist, error: BaseException | None) -> None:
    """With a tool failing, the task may be impossible, so its other checks say nothing."""
    stopped = checklist.results[-1].message if error else ""
    checklist.results = [result for result in checklist.results if result.always]
    checklist.deferred = [check for check in checklist.deferred if check.always]
    checklist.first_error = None
    if error and _skipped_an_always_check(error):
        message = _CUT_SHORT + stopped
    elif not any(r.mandatory for r in checklist.results) and not any(
        check.mandatory for check in checklist.deferred
    ):
        message = _NONE_REACHED
    else:
        return
    checklist.add(CheckResult(BODY_CHECK, "unknown", always=True, erred="grader", message=message))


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


def _skipped_an_always_check(error: BaseException) -> bool:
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
