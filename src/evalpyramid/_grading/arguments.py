"""Arguments' names. No call has one that its tool lacks, so "never with that" cannot fail."""

import difflib
from collections.abc import Collection
from typing import Any

from evalpyramid._errors import Unknown, choices
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.values import TAG, Json


def schema_of(evidence: Evidence, tool: str) -> Json:
    schema = next((spec.schema for spec in evidence.tools if spec.name == tool), None)
    return schema if isinstance(schema, dict) else {}


def _names(evidence: Evidence, tool: str) -> dict[str, None]:
    """Those that the tool declares, and any other that it was given."""
    names = dict.fromkeys(schema_of(evidence, tool).get("properties") or ())
    for call in evidence.calls:
        if call.name == tool and type(call.arguments) is dict and TAG not in call.arguments:
            names |= dict.fromkeys(call.arguments)
    return names


def require_arguments(evidence: Evidence, tool: str, asked: Collection[str]) -> None:
    """Where the tool takes any name, or its schema is not known, only a near miss is refused."""
    schema = schema_of(evidence, tool)
    declared = schema.get("properties") or ()
    if all(map(declared.__contains__, asked)):
        return
    names, is_closed = _names(evidence, tool), not schema.get("additionalProperties", not declared)
    for name in asked:
        if name not in names and (is_closed or difflib.get_close_matches(name, names, 1, 0.85)):
            raise Unknown(f"{tool} has no argument {name!r}. {choices(name, names)}")


class Arguments(dict[str, Any]):
    """Those of one call. A loop over all calls may ask each for a name that any tool has."""

    def __init__(self, given: dict[str, Any], tool: str, evidence: Evidence) -> None:
        super().__init__(given)
        self._tool = tool
        self._evidence = evidence

    def __contains__(self, name: object) -> bool:
        if super().__contains__(name):
            return True
        evidence = self._evidence
        tools = [spec.name for spec in evidence.tools]
        if tools and isinstance(name, str) and all(name not in _names(evidence, t) for t in tools):
            require_arguments(evidence, self._tool, [name])
        return False

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self else default  # noqa: SIM401
