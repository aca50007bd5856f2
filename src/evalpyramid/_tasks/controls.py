"""What a task tells the audit. None of it is part of a job, so no agent can reach it."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, get_args

from evalpyramid._errors import Error, choices
from evalpyramid._records.audit import FaultKind
from evalpyramid._records.cases import Case
from evalpyramid._running.job import Agent

DOING_NOTHING = "doing nothing"
_ACCEPTABLE = (*get_args(FaultKind), DOING_NOTHING)
_KEY = re.compile(r"(?P<fault>(?P<kind>[^:\[]*).*?)\s*(\[(?P<case>.*)\])?", re.DOTALL)


@dataclass(frozen=True)
class Controls:
    """`solution=` and `accept=` of a task."""

    solution: Callable[..., Any] | None = None
    accept: Mapping[str, str] = field(default_factory=dict)  # reasons, by fault

    def __post_init__(self) -> None:
        if self.solution is not None and not callable(self.solution):
            raise Error("solution takes a function, written like an agent, that does the task.")
        self.solver({})
        if not isinstance(self.accept, Mapping):
            raise Error('accept takes faults and reasons, as {"empty reply": "it is not shown"}.')
        for key, reason in self.accept.items():
            kind = _parse(str(key))["kind"].strip()
            if kind not in _ACCEPTABLE:
                raise Error(f"accept: an audit plants no {kind!r}. {choices(kind, _ACCEPTABLE)}")
            if not isinstance(reason, str) or not reason.strip():
                raise Error(f"accept[{key!r}] needs a reason, in words, for the next reader.")

    def solver(self, case: Mapping[str, Any]) -> Agent | None:
        """Unlike an agent, the solution may ask for the `case`."""
        if self.solution is None:
            return None
        if (
            inspect.isfunction(self.solution)
            and "case" in inspect.signature(self.solution).parameters
        ):
            return Agent(functools.partial(self.solution, case=Case(case)))
        return Agent(self.solution)

    def accepting(self, fault: str, case_id: str) -> str | None:
        """The key that covers a fault: its name, or the first words of it."""
        for key in self.accept:
            parts = _parse(key)
            named = re.match(rf"{re.escape(parts['fault'])}($|[:. ])", fault)
            if named and (parts["case"] == case_id or fnmatchcase(case_id, parts["case"] or "*")):
                return key
        return None


def _parse(key: str) -> dict[str, str]:
    found = _KEY.fullmatch(key)
    assert found is not None  # every part of the pattern may be empty
    parts = found.groupdict("")
    return parts | {"fault": parts["fault"].strip()}
