"""Tasks that never become items: pytest skipped their module, or did not take them for tests."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

import pytest

from evalpyramid._errors import Error
from evalpyramid._introspection.functions import as_written
from evalpyramid._plugin import DECLARED, MARK, compat
from evalpyramid._records.cases import column_key, says_critical
from evalpyramid._records.runs import Skip
from evalpyramid._tasks.declaration import Declaration

_CRITICAL = re.compile(
    rb"""critical["']?\s*[=:]\s*(True|["']yes)|mark\.critical\b"""
    rb"""|(severity["']?\s*[=:]\s*|tags["']?\s*[=:][^])\n]*)["']critical["']""",
    re.IGNORECASE,
)
_CASE_FILE = re.compile(rb"""["']([^"'*?\n]+\.(?:[ct]sv|jsonl?|ya?ml|xlsx))["']""", re.IGNORECASE)
_HOW_TO_COLLECT = (
    "Give it a name of its own that begins with test_, outside any class or in one whose name "
    "begins with Test and that has no __init__."
)


def declares_critical(source: bytes, path: Path, root: Path) -> bool:
    """By the source of a file or a folder that was not imported, and the case files it names."""
    if _CRITICAL.search(source):
        return True
    if b"load_cases" not in source:
        return False
    from evalpyramid._importers.cases import load_cases

    folder = path if path.is_dir() else path.parent
    for name in {found.decode(errors="replace") for found in _CASE_FILE.findall(source)}:
        exact = [one / name for one in (folder, Path.cwd(), root) if (one / name).is_file()]
        # The name may be the last part of a path.
        for file in exact[:1] or folder.rglob(Path(name).name):
            with contextlib.suppress(Error):
                if any(map(says_critical, load_cases(file))):
                    return True
    return False


def marked_critical(marks: Iterable[pytest.Mark]) -> bool:
    return any(column_key(mark.name) == "critical" for mark in marks)


def note_declared(declaration: Declaration, test: Callable[..., None]) -> None:
    """In its module, where a later function of the same name cannot replace it."""
    scope = getattr(as_written(declaration.function), "__globals__", {})
    scope.setdefault(DECLARED, []).append((declaration, test))


def uncollected(module: pytest.Collector, collected: Collection[int]) -> Iterator[Skip]:
    """`collected` has the id of each declaration that pytest found."""
    for declaration, test in compat.imported_names(module)[DECLARED]:
        if id(declaration) in collected:
            continue
        function, marks = (
            as_written(declaration.function),
            [*module.iter_markers(), *test.pytestmark],
        )
        options = [vars(declaration.options), *declaration.cases]
        options += [mark.kwargs for mark in marks if mark.name == MARK]
        critical = marked_critical(marks) or any(map(says_critical, options))
        node = f"{module.nodeid}::{function.__qualname__} (line {function.__code__.co_firstlineno})"
        yield Skip(node, _HOW_TO_COLLECT, "uncollected", critical)
