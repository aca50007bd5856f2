"""Examples that people have labelled, and graders' verdicts on the same examples."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from evalpyramid._gate.calibration_figures import Probe
from evalpyramid._gate.calibration_records import Calibration
from evalpyramid._grading.judging.prompts import Material
from evalpyramid._records.values import Json
from evalpyramid._statistics.agreement import Confusion, share
from evalpyramid._store.runs import now


@dataclass
class Example:
    place: str  # where to read it
    people: dict[str, str]  # each person's label
    material: Material | None = None  # what a judge would be shown
    other: str | None = None  # the reply that it is compared with
    author: str | None = None  # the model that wrote the reply
    cells: dict[str, str] = field(default_factory=dict)  # what a code check may ask for
    note: str = ""
    disputed: bool = False  # it was labelled for a reason other than a random draw

    @cached_property
    def truth(self) -> str | None:
        """The label that most people gave; None for a tie."""
        ranked = [*Counter(self.people.values()).most_common(2), (None, 0), (None, 0)]
        return ranked[0][0] if ranked[0][1] > ranked[1][1] else None


class Mark(NamedTuple):
    label: str | None  # None: unknown, blank or unreadable
    reason: str = ""  # the judge's, or what stood in place of a label
    answer: Json = None


@dataclass
class Rater:
    name: str
    kind: Literal["column", "judge", "code"]
    marks: list[Mark]  # one for each example
    instrument: str | None = None
    cost_usd: float | None = None  # of the requests that were sent now
    probes: list[Probe] = field(default_factory=list)


@dataclass
class Study:
    """One question."""

    source: str
    examples: list[Example]
    raters: list[Rater] = field(default_factory=list)
    question: str | None = None
    expect: str = "yes"
    check: str | None = None
    binary: bool = True  # the labels are "pass" and "fail"
    notes: list[str] = field(default_factory=list)

    def marked(self, rater: Rater) -> list[tuple[Example, Mark]]:
        """The examples on which people reached a label."""
        return [pair for pair in zip(self.examples, rater.marks, strict=True) if pair[0].truth]

    def confusion(self, rater: Rater) -> Confusion:
        return Confusion.of((example.truth, mark.label) for example, mark in self.marked(rater))

    def unreadable(self, rater: Rater) -> Counter[str]:
        return Counter(mark.reason for _, mark in self.marked(rater) if mark.label is None)

    def calibration(self, rater: Rater) -> Calibration | None:
        """What is kept, for a judge whose question, prompt and model are known."""
        confusion = self.confusion(rater)
        if not (rater.instrument and self.question and confusion.n):
            return None
        return Calibration(
            rater.instrument,
            self.question,
            self.check,
            rater.name,
            self.source,
            now(),
            confusion.n,
            confusion.agreed.passed,
            confusion.kappa,
            share(confusion.found("pass")),
            share(confusion.found("fail")),
            sum(example.disputed for example, mark in self.marked(rater) if mark.label),
        )
