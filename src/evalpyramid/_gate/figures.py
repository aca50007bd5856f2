"""What a run's trials add up to, by task, by check and by kind of error."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from evalpyramid._records.evidence import Who
from evalpyramid._records.grades import BODY_CHECK, CheckResult, Grader, Verdict
from evalpyramid._records.runs import Count, Spend, TaskRecord
from evalpyramid._store.tallies import Tally


@dataclass
class Outcomes:
    planned: int = 0
    passed: int = 0
    failed: int = 0
    errored: int = 0

    @property
    def pending(self) -> int:
        return self.planned - self.passed - self.failed - self.errored

    @property
    def lost(self) -> int:
        """Trials that can no longer pass."""
        return self.failed + self.errored

    @property
    def count(self) -> Count:
        return Count(self.passed, self.planned)

    def __add__(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(
            self.planned + other.planned,
            self.passed + other.passed,
            self.failed + other.failed,
            self.errored + other.errored,
        )


@dataclass
class TaskFigures:
    record: TaskRecord
    outcomes: Outcomes
    reused: Count = Count(0, 0)  # noqa: RUF009
    awaiting_people: int = 0
    retried: int = 0  # attempts that were superseded
    timed: int = 0
    total_seconds: float = 0.0
    # Reused trials cost this run nothing, so running them is counted apart.
    running: Spend = field(default_factory=Spend)
    reused_running: Spend = field(default_factory=Spend)
    grading: Spend = field(default_factory=Spend)

    @property
    def flaky(self) -> bool:
        return self.outcomes.passed > 0 and self.outcomes.lost > 0

    @property
    def fresh(self) -> Count:
        """Without reused trials: only these are new evidence."""
        passed, trials = self.outcomes.count
        return Count(passed - self.reused.passed, trials - self.reused.trials)

    @property
    def mean_seconds(self) -> float | None:
        return self.total_seconds / self.timed if self.timed else None

    def misses(self, required: float | None) -> bool:
        """Whether it falls short even if every pending trial passes."""
        planned = self.outcomes.planned
        return required is not None and planned - self.outcomes.lost < required * planned - 1e-9

    def add(self, tally: Tally) -> None:
        if tally.reused:
            self.reused_running += tally.running
        else:
            self.running += tally.running
        self.grading += tally.grading
        if tally.superseded:
            self.retried += tally.trials
            return
        self.timed += tally.timed
        self.total_seconds += tally.seconds
        outcome = tally.grade.outcome if tally.grade else None
        passed = tally.trials if outcome == "passed" else 0
        self.outcomes.passed += passed
        self.outcomes.failed += tally.trials if outcome == "failed" else 0
        self.outcomes.errored += tally.trials if outcome == "errored" else 0
        self.awaiting_people += tally.trials if outcome == "pending" else 0
        if tally.reused:
            self.reused = Count(self.reused.passed + passed, self.reused.trials + tally.trials)


@dataclass
class CheckFigures:
    """One requirement, over every task that has it."""

    name: str
    title: str  # the name, unless that is the same for every test
    grader: Grader
    mandatory: bool
    judge: str | None = None
    instrument: str | None = None
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    reads: dict[str, None] = field(default_factory=dict)
    tools: dict[str, None] = field(default_factory=dict)
    by_task: dict[str, Counter[Verdict]] = field(default_factory=dict)
    # A trial's id for each verdict. Trials that broke off are no fair example, and are not here.
    examples: dict[Verdict, int] = field(default_factory=dict)

    @property
    def graded(self) -> int:
        return self.verdicts["pass"] + self.verdicts["fail"]

    @property
    def total(self) -> int:
        return self.verdicts.total()

    def add(self, check: CheckResult, tally: Tally) -> None:
        self.judge = self.judge or check.judge
        self.instrument = self.instrument or check.instrument
        self.verdicts[check.verdict] += tally.trials
        self.by_task.setdefault(tally.task, Counter())[check.verdict] += tally.trials
        self.reads.update(dict.fromkeys(check.reads))
        self.tools.update(dict.fromkeys(check.tools))
        if not tally.error_kind:
            first = self.examples.get(check.verdict, tally.example)
            self.examples[check.verdict] = min(first, tally.example)


@dataclass
class ErrorFigures:
    who: Who
    kind: str | None  # None: the trial ran, but a check's verdict is unknown
    example: int
    trials: int = 0


def tally_checks(tallies: Iterable[Tally]) -> list[CheckFigures]:
    """One entry per requirement and instrument. Checks that no judge was asked join their own."""
    found: dict[tuple[str, Grader, bool], list[CheckFigures]] = {}
    graded = [(c, t) for t in tallies if t.grade and not t.superseded for c in t.grade.checks]
    for check, tally in sorted(graded, key=lambda pair: _unasked(pair[0])):
        title = check_title(check, tally.task)
        alike = found.setdefault((title, check.grader, check.mandatory), [])
        figures = next((f for f in alike if check.instrument in (None, f.instrument)), None)
        if figures is None:
            alike.append(figures := CheckFigures(check.name, title, check.grader, check.mandatory))
        figures.add(check, tally)
    return [figures for alike in found.values() for figures in alike]


def _unasked(check: CheckResult) -> bool:
    return check.grader == "judge" and check.instrument is None


def check_title(check: CheckResult, task: str) -> str:
    if check.name != BODY_CHECK:
        return check.name
    return f"the body of {task.partition('[')[0].rpartition('::')[2]}"


def tally_errors(tallies: Iterable[Tally]) -> list[ErrorFigures]:
    found: dict[tuple[Who, str | None], ErrorFigures] = {}
    for tally in tallies:
        if tally.grade and tally.grade.erred and not tally.superseded:
            key = tally.grade.erred, tally.error_kind
            found.setdefault(key, ErrorFigures(*key, tally.example)).trials += tally.trials
    return sorted(found.values(), key=lambda figures: -figures.trials)
