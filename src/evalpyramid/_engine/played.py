"""What comes of a trial that is played as a test of its own, with its own fixtures."""

from dataclasses import dataclass, field
from typing import Any, Literal

from evalpyramid._engine.inputs import Reads
from evalpyramid._grading.checklist import Checklist
from evalpyramid._records.evidence import Evidence


@dataclass
class Trouble:
    """How a phase of a trial's test ended, if that was not well. Its item raises it again."""

    when: Literal["setup", "call", "teardown"]
    text: str
    kind: Literal["failure", "skip", "xfail"] = "failure"
    error: BaseException | None = None  # only in the process where it was raised

    @property
    def fails_its_trial(self) -> bool:
        return self.when == "teardown" and self.kind != "skip"


@dataclass
class Played:
    """What came of playing a trial in its test. With no evidence, the agent was never run."""

    evidence: Evidence | None = None
    checklist: Checklist = field(default_factory=Checklist)
    troubles: list[Trouble] = field(default_factory=list)
    reads: Reads | None = None  # of another process
    learnt: dict[str, Any] = field(default_factory=dict)  # there, of an ordinary test's record
