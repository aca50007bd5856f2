"""Verdicts on a trial's checks, and the rule that turns them into its outcome."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from evalpyramid._records.evidence import Usage, Who
from evalpyramid._records.values import Json

Grader: TypeAlias = Literal["code", "judge", "human"]
# "not asked": the trial had already failed, so nothing was spent on this check.
# "left out": the run was told to do without this check's grader.
Verdict: TypeAlias = Literal["pass", "fail", "unknown", "pending", "not asked", "left out"]
Outcome: TypeAlias = Literal["passed", "failed", "errored", "pending"]
Better: TypeAlias = Literal["higher", "lower"]

GRADERS: tuple[Grader, ...] = ("code", "judge", "human")
BODY_CHECK = "test body"  # the name of the check that asserts outside named checks make
PYTEST_CHECK = "passes in pytest"  # fails where pytest failed the test after its body


@dataclass
class Vote:
    verdict: Literal["pass", "fail", "unknown"]  # on the check, with `expect` already applied
    reason: str = ""
    answer: Json = None  # what the judge answered: "yes", a score, criteria, the user's own type
    cached: bool = False
    score: float | None = None  # from 0 to 1, if the judge's answer gives one


@dataclass
class Judgement:
    """How a judged or human check was put, and what came back."""

    question: str
    expect: str = "yes"  # the answer that passes
    reference: str | None = None
    votes: list[Vote] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)  # of requests really sent; none if cached
    standard: str | None = None  # the criteria, or the reply that this one is compared with
    score: str | None = None  # the name under which its votes' mean score is the trial's

    @property
    def split(self) -> bool:
        return len({vote.verdict for vote in self.votes}) > 1


@dataclass
class CheckResult:
    name: str
    verdict: Verdict
    grader: Grader = "code"
    mandatory: bool = True
    always: bool = False  # must hold whatever goes wrong; the fault sweep grades only these
    reads: tuple[str, ...] = ()  # "reply", "tool log", "state", "clock", "usage", "steps"
    tools: tuple[str, ...] = ()  # the tools that the check asked about by name
    erred: Who | None = None  # for an unknown verdict
    # A calibration belongs to one instrument: a fingerprint of question, prompt version and model.
    instrument: str | None = None
    judge: str | None = None  # the model's name, as "openai:gpt-5-mini"
    message: str = ""
    judgement: Judgement | None = None
    asked: str = ""  # a fingerprint of the question and the answer that passes
    judge_reads: str = ""  # of a function: a line for each thing, with its fingerprint and its name
    given: str = ""  # a fingerprint of the reference and the standard. Format 1 lacks it.


@dataclass(frozen=True)
class Score:
    """A number that a trial earned."""

    value: float | None  # None: the trial should have it, and does not
    better: Better = "higher"
    between: tuple[float, float] | None = None


def is_score_value(value: Any) -> bool:
    """Finite, and small enough to be squared."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e100


def is_score_range(ends: Any) -> bool:
    is_pair = isinstance(ends, tuple | list) and len(ends) == 2
    return is_pair and all(map(is_score_value, ends)) and bool(ends[0] < ends[1])


@dataclass
class Grade:
    checks: list[CheckResult]
    outcome: Outcome
    erred: Who | None = None
    scores: dict[str, Score] = field(default_factory=dict)

    @property
    def usage(self) -> list[Usage]:
        """What the judges spent on it."""
        return [one for check in self.checks if check.judgement for one in check.judgement.usage]


@dataclass
class Label:
    """A person's verdict on one check of one trial. Labels are only ever added."""

    trial: int
    check: str
    reviewer: str
    verdict: Literal["pass", "fail", "unsure"] | None  # None takes back this reviewer's label
    note: str = ""
    reason: str = ""  # why it was in the queue; "audit" marks the random sample
    created: str = ""
    asked: str = ""  # as the check had it, so that a label does not outlive its question
    given: str = ""  # likewise

    def bears_on(self, check: CheckResult) -> bool:
        is_the_same = self.asked in ("", check.asked) and self.given in ("", check.given)
        return self.check == check.name and is_the_same


def decide_outcome(checks: Sequence[CheckResult], run_erred: Who | None = None) -> Grade:
    """The pass rule. `run_erred` is who broke the trial before it could be graded."""
    if run_erred:
        return Grade(list(checks), "errored", run_erred)
    binding = [check for check in checks if check.mandatory and check.verdict != "left out"]
    open_checks = [check for check in binding if check.verdict != "pass"]
    if not binding:
        return Grade(list(checks), "errored", "grader")
    if not open_checks:
        return Grade(list(checks), "passed")
    if any(check.verdict == "fail" for check in open_checks):
        return Grade(list(checks), "failed")
    for check in open_checks:
        if check.verdict != "pending":
            return Grade(list(checks), "errored", check.erred or "grader")
    return Grade(list(checks), "pending")


def standing_labels(labels: Iterable[Label]) -> list[Label]:
    """Each reviewer's last word on each check, from labels in the order that they were added."""
    last = {(label.trial, label.check, label.reviewer): label for label in labels}
    return [label for label in last.values() if label.verdict is not None]


def human_verdict(labels: Iterable[Label]) -> Literal["pass", "fail"] | None:
    """The majority of standing labels on one check; None for a tie."""
    votes = Counter(label.verdict for label in labels)
    if votes["pass"] == votes["fail"]:
        return None
    return "pass" if votes["pass"] > votes["fail"] else "fail"


def apply_labels(grade: Grade, labels: Sequence[Label], run_erred: Who | None) -> Grade:
    """The grade once people have spoken. They outrank a judge, but never code."""
    checks = []
    for check in grade.checks:
        verdict = human_verdict(label for label in labels if label.bears_on(check))
        if verdict and check.grader != "code":
            check = replace(check, verdict=verdict, erred=None)
        checks.append(check)
    return replace(decide_outcome(checks, run_erred), scores=grade.scores)
