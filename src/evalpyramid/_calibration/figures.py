"""What a study adds up to. The terminal and the JSON both come from these figures."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, Self

from evalpyramid._calibration.study import Probe, Rater, Study
from evalpyramid._records.describe import counted, shorten
from evalpyramid._records.runs import Count
from evalpyramid._statistics.agreement import Confusion, paired_interval, share
from evalpyramid._statistics.intervals import Interval, binomial_interval

MARGIN = 0.05  # of agreement, that a grader may lose and still do as well


@dataclass(frozen=True)
class Agreement:
    """People's labels are the truth, and pass is the positive class."""

    n: int
    agreement: float | None
    kappa: float | None
    tpr: float | None
    tnr: float | None
    false_pass_rate: float | None
    false_fail_rate: float | None
    intervals: dict[str, Interval | None]  # at 95%, by the names above
    confusion: dict[str, dict[str, int]]  # by people's label, then by the grader's

    @classmethod
    def of(cls, confusion: Confusion) -> Self:
        binary = {*confusion.labels} <= {"pass", "fail"}
        labels = ["pass", "fail"] if binary else confusion.labels
        passes, fails = (
            confusion.found(one) if binary else Count(0, 0) for one in ("pass", "fail")
        )
        counts = {
            "agreement": confusion.agreed,
            "tpr": passes,
            "tnr": fails,
            "false_pass_rate": Count(fails.trials - fails.passed, fails.trials),
            "false_fail_rate": Count(passes.trials - passes.passed, passes.trials),
        }
        intervals = {name: binomial_interval(c) if c.trials else None for name, c in counts.items()}
        return cls(
            n=confusion.n,
            kappa=confusion.kappa,
            intervals=intervals | {"kappa": confusion.kappa_interval()},
            confusion={one: {two: confusion.cells[one, two] for two in labels} for one in labels},
            **{name: share(count) for name, count in counts.items()},
        )


@dataclass(frozen=True)
class AgainstFirst:
    """A grader against the first one. A missing verdict counts as a wrong one."""

    n: int
    same: int  # the two gave the same verdict
    both_right: int
    difference: float  # in agreement with people
    interval: Interval

    @property
    def verdict(self) -> Literal["better", "as good", "worse", "unclear"]:
        low, high = self.interval
        if low > 0 or high < 0:
            return "better" if low > 0 else "worse"
        return "as good" if low >= -MARGIN else "unclear"


@dataclass(frozen=True)
class Disagreement:
    """An example on which a grader and people differ."""

    place: str
    people: str
    grader: str
    reason: str
    note: str
    reply: str | None


@dataclass(frozen=True)
class GraderFigures:
    """How one grader did against people."""

    name: str
    kind: Literal["column", "judge", "code"]
    figures: Agreement
    unreadable: dict[str, int]  # by what stood in place of a verdict, the commonest first
    cost_usd: float | None  # of the requests that were sent now
    kept: bool  # as the calibration of its question, prompt and model
    flaw: str | None  # why that leaves the judge not calibrated
    against_first: AgainstFirst | None
    probes: list[Probe]
    disagreements: list[Disagreement]


@dataclass(frozen=True)
class PeopleFigures:
    """How well two people agree."""

    names: tuple[str, str]
    figures: Agreement


@dataclass(frozen=True)
class StudyFigures:
    """All that is shown of one study."""

    source: str
    check: str | None
    question: str | None
    graders: list[GraderFigures]
    people: list[PeopleFigures]
    notes: list[str]


def pooled(studies: Sequence[Study]) -> Agreement:
    """Each study's first grader against people, or with no grader, the first two people."""
    if not studies[0].raters:
        pairs = between_people(example.people for example in studies[0].examples)
        return pairs[0].figures if pairs else Agreement.of(Confusion(Counter()))
    cells = (study.confusion(study.raters[0]).cells for study in studies)
    return Agreement.of(Confusion(sum(cells, Counter())))


def between_people(labels: Iterable[dict[str, str]]) -> list[PeopleFigures]:
    """For every two people who labelled the same thing. Each item has a label by name."""
    items = list(labels)
    figures = []
    for one, other in combinations(dict.fromkeys(name for item in items for name in item), 2):
        if (confusion := Confusion.of((item.get(one), item.get(other)) for item in items)).n:
            figures.append(PeopleFigures((one, other), Agreement.of(confusion)))
    return figures


def figures_of(study: Study) -> StudyFigures:
    notes = list(study.notes)
    if study.raters and (tied := sum(example.truth is None for example in study.examples)):
        notes.append(f"Left out {counted(tied, 'example')} on which people tied or were unsure.")
    graders = [_grader(study, rater) for rater in study.raters]
    people = between_people(example.people for example in study.examples)
    return StudyFigures(study.source, study.check, study.question, graders, people, notes)


def _grader(study: Study, rater: Rater) -> GraderFigures:
    disagreements = [
        Disagreement(
            example.place,
            example.truth,
            rating.label,
            rating.reason,
            example.note,
            shorten(example.material.reply, 500) if example.material else None,
        )
        for example, rating in study.rated(rater)
        if example.truth and rating.label and rating.label != example.truth
    ]
    kept = study.calibration(rater)
    return GraderFigures(
        rater.name,
        rater.kind,
        Agreement.of(study.confusion(rater)),
        dict(study.unreadable(rater).most_common()),
        rater.cost_usd,
        kept is not None,
        kept.flaw if kept else None,
        None if rater is study.raters[0] else _against_first(study, rater),
        rater.probes,
        disagreements,
    )


def _against_first(study: Study, rater: Rater) -> AgainstFirst | None:
    both = zip(study.rated(study.raters[0]), study.rated(rater), strict=True)
    rows = [(example.truth, first.label, own.label) for (example, first), (_, own) in both]
    if not rows:
        return None
    right = Counter((first == truth, own == truth) for truth, first, own in rows)
    gained, lost = right[False, True], right[True, False]
    return AgainstFirst(
        len(rows),
        sum(first is not None and first == own for _, first, own in rows),
        right[True, True],
        (gained - lost) / len(rows),
        paired_interval(gained, lost, len(rows)),
    )
