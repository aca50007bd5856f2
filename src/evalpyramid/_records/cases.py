"""The rows of a case file."""

import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from evalpyramid._errors import choices

_CRITICAL = {"severity": {"critical"}, "tags": {"critical"}, "critical": {"true", "yes", "1"}}


def column_key(name: object) -> str:
    """What is left of a column's name without its letter case, spaces and punctuation."""
    folded = unicodedata.normalize("NFKC", str(name)).casefold()
    return "".join(filter(str.isalnum, folded)) or folded.strip()


def says_critical(options: Mapping[str, Any]) -> bool:
    """By a severity, a switch or a tag, in any spelling that a case file could have."""
    for name, value in options.items():
        if words := _CRITICAL.get(column_key(name)):
            values = value if isinstance(value, list | tuple) else [value]
            if any(isinstance(one, str | int) and column_key(one) in words for one in values):
                return True
    return False


class Case(dict[str, Any]):
    """One row. `case["Order ID"]` and `case["order_id"]` are the same column."""

    def _spelling(self, name: object) -> str | None:
        key = column_key(name)
        return next((column for column in self if column_key(column) == key), None)

    def __missing__(self, name: str) -> Any:
        column = self._spelling(name)
        if column is None:
            raise KeyError(f"The case has no column {name!r}. {choices(name, self)}")
        return self[column]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or self._spelling(name) is not None

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class Cases(list[Case]):
    """The cases of one file, with a fingerprint of their content that ignores order and format."""

    def __init__(self, cases: Iterable[Case], *, path: Path, fingerprint: str) -> None:
        super().__init__(cases)
        self.path = path
        self.fingerprint = fingerprint
