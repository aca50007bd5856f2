"""The agent's own account of a trial that is under way: its steps, its usage and its log."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from evalpyramid._records.evidence import MAX_STEPS, Step, StepKind, Usage
from evalpyramid._records.secrets import redactor
from evalpyramid._records.values import Json

MAX_LOG_CHARACTERS = 64_000
# Set in a trial's own process, which may die at any moment. It is told of each thing that happens.
journal: Callable[["Account", str, Any], None] | None = None


def to_microseconds(seconds: float) -> float:
    """As `round(seconds, 6)`, which is several times slower."""
    return int(seconds * 1e6) / 1e6


class Account:
    """Safe to add to from any thread. Whatever arrives after `close` is dropped."""

    def __init__(self, agent: str = "") -> None:
        self.agent = agent  # its name, if this is a trial's account
        self.steps: list[Step] = []
        self.usage: list[Usage] = []
        self.is_metered = False  # the agent's model calls are being seen
        self.told: list[Usage] = []  # since then, what it says that it used
        self.turn = 0
        self.started = time.perf_counter()
        self.closed = False
        self.journal = journal
        self._log: list[str] = []
        self._logged = 0

    def elapsed(self) -> float:
        return int((time.perf_counter() - self.started) * 1e6) / 1e6

    def add_step(
        self,
        kind: StepKind,
        name: str | None = None,
        content: Json = None,
        *,
        agent: str | None = None,
    ) -> None:
        if not self.closed and len(self.steps) < MAX_STEPS:
            self.steps.append(Step(kind, name, content, self.elapsed(), self.turn, agent))

    def add_usage(self, usage: Usage) -> list[int]:
        """Gives its index, as a `ModelCall` holds it."""
        if self.closed:
            return []
        self.usage.append(usage)
        if self.journal:
            self.journal(self, "usage", usage)
        last = range(len(self.usage) - 1, -1, -1)  # another thread may have added one too
        return [next(index for index in last if self.usage[index] is usage)]

    def tell_usage(self, usage: Usage) -> None:
        """What the agent says that it used, which may have been counted already."""
        self.told.append(usage) if self.is_metered else self.add_usage(usage)

    def write(self, text: str) -> None:
        room = MAX_LOG_CHARACTERS - self._logged
        self._logged += len(text)
        if room > 0 and not self.closed:
            self._log.append(text[:room])

    @property
    def log(self) -> str:
        cut = self._logged - MAX_LOG_CHARACTERS
        return "".join(self._log) + (f"\n[cut: {cut:,} more characters]" if cut > 0 else "")

    def close(self) -> None:
        self.closed = True
        redactor.read_variables()  # before the environment's tear-down can remove one


# Set for the code of one trial, so that trials that run together stay apart.
current_account: ContextVar[Account | None] = ContextVar("evalpyramid_account", default=None)
