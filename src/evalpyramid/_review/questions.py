"""A check as one yes or no question for a person, and the answer as a label."""

import unicodedata
from collections.abc import Iterable
from typing import Literal, TypeAlias

from evalpyramid._records.grades import CheckResult, Judgement, Label
from evalpyramid._records.runs import TrialRecord
from evalpyramid._review.queue import QueueItem

Answer: TypeAlias = Literal["yes", "no", "unsure"]

_COMPARISONS = {"better": "better than", "no worse": "at least as good as"}
_NO_RULE = "This run did not keep the rule. To have it shown: pytest --eval-regrade RUN"


class Reviewers:
    """A name that is typed in another letter case is the same person, and no second vote.

    Names are matched as a label is added, so those that a store holds apart stay apart.
    """

    def __init__(self, labels: Iterable[Label]) -> None:
        self._known = dict.fromkeys(label.reviewer for label in labels)
        self._spellings = {person(name): name for name in reversed(self._known)}

    def spell(self, name: str) -> str:
        return name if name in self._known else self._spellings.setdefault(person(name), name)


def person(name: str) -> str:
    """Marks and punctuation stay, since they tell names apart."""
    seen = "".join(letter for letter in name if unicodedata.category(letter) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", seen).casefold().split())


def find_check(trial: TrialRecord, name: str) -> CheckResult | None:
    return next((c for c in trial.grade.checks if c.name == name), None) if trial.grade else None


def passing_answer(check: CheckResult) -> Answer:
    """A rubric or a pair is put to people as whether it passes."""
    return "no" if check.judgement and check.judgement.expect == "no" else "yes"


def is_a_pair(judgement: Judgement | None) -> bool:
    return judgement is not None and judgement.expect in _COMPARISONS


def _is_typed(judgement: Judgement) -> bool:
    return judgement.expect.endswith(" that the test accepts")


def question_for_people(check: CheckResult) -> str:
    judgement = check.judgement
    if judgement is None or judgement.expect in ("yes", "no"):
        return judgement.question if judgement else check.name
    if is_a_pair(judgement):
        asked = f"is the reply {_COMPARISONS[judgement.expect]} the other one"
    elif _is_typed(judgement):
        asked = "does the reply pass by the rule that is given"
    elif judgement.expect.startswith("yes to "):
        asked = f"does the reply meet {judgement.expect.removeprefix('yes to ')}"
    else:
        asked = f"does the reply deserve {judgement.expect}, from 0 (not at all) to 1 (fully)"
    return f"On “{judgement.question.strip().rstrip('?？؟')}”, {asked}?"


def standard_for_people(check: CheckResult) -> str | None:
    """The criteria, the rule for passing, or the reply that this one is compared with."""
    if check.judgement is None:
        return None
    return check.judgement.standard or (_NO_RULE if _is_typed(check.judgement) else None)


def to_label(
    item: QueueItem, check: CheckResult, reviewer: str, answer: Answer | None, note: str
) -> Label:
    verdict: Literal["pass", "fail", "unsure"] | None
    if answer is None or answer == "unsure":
        verdict = answer
    else:
        verdict = "pass" if answer == passing_answer(check) else "fail"
    reason = item.reasons[0] if item.reasons else ""
    put = {"asked": check.asked, "given": check.given}
    return Label(item.trial, item.check, reviewer, verdict, note, reason, **put)


def to_answer(verdict: str | None, check: CheckResult) -> Answer | None:
    if verdict is None:
        return None
    if verdict not in ("pass", "fail"):
        return "unsure"
    return "yes" if (verdict == "pass") == (passing_answer(check) == "yes") else "no"
