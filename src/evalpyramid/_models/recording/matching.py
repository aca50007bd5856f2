"""When two requests are the same: whole, but for what the declared patterns match."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from evalpyramid._records.secrets import redactor
from evalpyramid._records.values import Json, to_json

MASK = "<varies>"
# What we make anew for each trial: the addresses of its tools and its relay, and its workspace.
_OURS = (
    r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}",
    r"(?<![\w./-])/[\w./-]*?evalpyramid-workspace-[0-9a-f]{16}|evalpyramid-workspace-[0-9a-f]{16}",
)


class Matcher:
    """Remembers each piece, since every request repeats the one before."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = [*patterns]
        self._compiled = [re.compile(pattern) for pattern in (*_OURS, *patterns)]
        self._pieces: dict[str, tuple[str, list[str]]] = {}

    def read(self, body: Json) -> tuple[object, list[str]]:
        """What is equal for equal requests, and what the patterns matched, in order."""
        if not isinstance(body, dict):
            return None, []
        keys, values = [], []
        for name, value in sorted(body.items()):
            pieces = [*map(self.piece, value if isinstance(value, list) else [value])]
            keys.append((name, isinstance(value, list), *(text for text, _ in pieces)))
            values += [one for _, matched in pieces for one in matched]
        return tuple(keys), values

    def piece(self, value: Json) -> tuple[str, list[str]]:
        if (text := to_json(value)) not in self._pieces:
            matched: list[str] = []
            masked = self.masked(json.loads(redactor.json(text)), matched)
            self._pieces[text] = to_json(masked), matched
        return self._pieces[text]

    def masked(self, value: Json, matched: list[str], name: str = "") -> Json:
        if isinstance(value, list):
            return [self.masked(item, matched) for item in value]
        if isinstance(value, dict):
            # A model writes an object's fields in the order that its schema has them.
            keys = value if name == "properties" else sorted(value)
            return {key: self.masked(value[key], matched, key) for key in keys}
        if not isinstance(value, str):
            return value
        spans = [one.span() for pattern in self._compiled for one in pattern.finditer(value)]
        kept, done = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if done <= start < end:
                kept += [value[done:start], MASK]
                matched.append(value[start:end])
                done = end
        # A text that has the mask itself must not equal one where it stands for something.
        return "".join([*kept, value[done:]]) + (f"\0{len(kept) // 2}" if kept else "")

    def shared(self, one: Json, other: Json) -> int:
        """How alike two requests are: the pieces that both have, less those that only one has."""
        ones, others = self._counted(one), self._counted(other)
        return (ones & others).total() - (ones - others).total() - (others - ones).total()

    def _counted(self, body: Json) -> Counter[str]:
        values = body.values() if isinstance(body, dict) else ()
        items = (item for value in values for item in (value if type(value) is list else [value]))
        return Counter(self.piece(item)[0] for item in items)
