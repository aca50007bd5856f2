"""Text and data in Python source that we write. None of it can become code."""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator

from evalpyramid._records.describe import printable
from evalpyramid._records.values import Json

INDENT = "    "
_WIDTH = 100


def comments(paragraphs: Iterable[str], width: int = _WIDTH) -> Iterator[str]:
    """No line end is left in the text, so it cannot get out of its comment."""
    for paragraph in paragraphs:
        flat = re.sub(r"\s", " ", printable(paragraph))
        yield from (f"# {line}" for line in textwrap.wrap(flat, width - 6, subsequent_indent="  "))


def quoted(text: str) -> str:
    written = repr(text)
    return f'"{written[1:-1]}"' if '"' not in text and "'" not in text else written


def inline(value: Json) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(k)}: {inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return quoted(value) if isinstance(value, str) else repr(value)


def literal(value: Json, depth: int = 0, taken: int = 0, width: int = _WIDTH) -> str:
    """`depth` is the indentation of the line that it starts on, and `taken` what else is there."""
    flat, outer, inner = inline(value), INDENT * depth, INDENT * (depth + 1)
    if len(outer) + taken + len(flat) < width or not value:
        return flat
    if isinstance(value, dict):
        keys = map(inline, value)
        pairs = zip(keys, value.values(), strict=True)
        lines, ends = [f"{k}: {literal(v, depth + 1, len(k) + 2, width)}," for k, v in pairs], "{}"
    elif isinstance(value, list):
        lines, ends = [f"{literal(item, depth + 1, 0, width)}," for item in value], "[]"
    elif isinstance(value, str):
        room = max(width - len(inner) - 10, 20)
        pieces = re.findall(
            rf"[^\n]{{0,{room}}}(?:\n+|\Z)|[^\n]{{1,{room}}} |[^\n]{{{room}}}", value
        )
        lines, ends = [quoted(piece) for piece in pieces if piece], "()"
    else:
        return flat
    return f"{ends[0]}\n" + "".join(f"{inner}{line}\n" for line in lines) + outer + ends[1]
