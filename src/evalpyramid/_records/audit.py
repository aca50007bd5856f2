"""What an audit found: the faults that were planted in a run's evidence, and the controls."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from evalpyramid._records.values import Json

ControlAgent: TypeAlias = Literal["do nothing", "solution"]
FaultKind: TypeAlias = Literal[
    "missing effect",
    "unwanted effect",
    "doubled call",
    "wrong amount",
    "wrong id",
    "dropped call",
    "swapped calls",
    "tool error",
    "change undone",
    "test file edited",
    "stray file",
    "empty reply",
    "another task's reply",
]


@dataclass
class Survivor:
    """A planted fault that no mandatory check caught."""

    task: str
    trial: int  # the number of the passing trial that it was planted in
    kind: FaultKind
    fault: str  # as "doubled call: refund"; the name by which a task accepts it
    change: str  # a sentence
    diff: str  # of the evidence; each line starts with "-", "+" or a space
    suggestion: str  # Python source of a check that would catch it
    accepted: str | None = None  # the task's reason for living with it


@dataclass
class KindFigures:
    kind: FaultKind
    planted: int = 0
    caught: int = 0


@dataclass
class Control:
    """An agent whose result is known in advance: doing nothing fails, and the solution passes."""

    task: str
    agent: ControlAgent
    held: bool | None  # None: it could not be told
    detail: str = ""  # a sentence, unless it simply held


@dataclass
class Unaudited:
    task: str
    reason: str


@dataclass
class Audit:
    run: str
    created: str
    grading: int  # the run's grading at the time; the audit itself used the checks on disk
    tasks: int = 0  # that had faults planted
    kinds: list[KindFigures] = field(default_factory=list)
    survivors: list[Survivor] = field(default_factory=list)  # accepted ones too
    controls: list[Control] = field(default_factory=list)
    unaudited: list[Unaudited] = field(default_factory=list)
    catchers: list[str] = field(default_factory=list)  # titles of the checks that it made fail
    judged: bool = False  # judges were asked
    cost_usd: float | None = 0.0  # of the judges
    stopped: str | None = None  # why it is not complete
    notes: list[str] = field(default_factory=list)

    @property
    def planted(self) -> int:
        return sum(kind.planted for kind in self.kinds)

    @property
    def caught(self) -> int:
        return sum(kind.caught for kind in self.kinds)

    @property
    def accepted(self) -> int:
        return sum(survivor.accepted is not None for survivor in self.survivors)

    @property
    def share_caught(self) -> float | None:
        """Of the planted faults that were not accepted. None if there are none."""
        counted = self.planted - self.accepted
        return self.caught / counted if counted else None

    @classmethod
    def from_json(cls, data: Json) -> "Audit":
        audit = cls(**data)
        audit.kinds = [KindFigures(**kind) for kind in data["kinds"]]
        audit.survivors = [Survivor(**survivor) for survivor in data["survivors"]]
        audit.controls = [Control(**control) for control in data["controls"]]
        audit.unaudited = [Unaudited(**task) for task in data["unaudited"]]
        return audit
