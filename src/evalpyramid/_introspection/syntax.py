"""The syntax trees of the user's files, and of the functions in them."""

import ast
import functools
import inspect
import linecache
import textwrap
from tokenize import TokenError
from types import CodeType

from evalpyramid._records.loose import parsing

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def parse(source: str | bytes) -> ast.Module:
    with parsing:
        return ast.parse(source)


def syntax_of(code: CodeType) -> ast.stmt | None:
    """The statement that defines it, with its file's line numbers. None if that cannot be read."""
    # Not inspect.getsource, which first resolves the path of every loaded module.
    linecache.checkcache(code.co_filename)
    before = max(code.co_firstlineno - 1, 0)
    lines = linecache.getlines(code.co_filename)[before:]
    try:
        return parse("\n" * before + textwrap.dedent("".join(inspect.getblock(lines)))).body[0]
    except (IndexError, SyntaxError, TokenError):
        # A comment or a text at the margin keeps a method from being dedented.
        return next((one for one in definitions_of(code) if not isinstance(one, ast.Lambda)), None)


def syntax_of_file(file: str) -> ast.Module:
    return parse_file("".join(linecache.getlines(file)))


@functools.lru_cache(maxsize=256)
def parse_file(source: str) -> ast.Module:
    """Empty if it cannot be read. Its callers share the tree."""
    try:
        return parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def definitions_of(code: CodeType) -> list[Definition]:
    """More than one, where lambdas share a line."""
    return _by_line(syntax_of_file(code.co_filename)).get((code.co_firstlineno, code.co_name), [])


@functools.lru_cache(maxsize=256)
def _by_line(tree: ast.Module) -> dict[tuple[int, str], list[Definition]]:
    found: dict[tuple[int, str], list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            line = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((line, getattr(node, "name", "<lambda>")), []).append(node)
    return found


def last_name(node: ast.AST | None) -> str:
    """`c` of `a.b.c`, or of a call of it."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))
