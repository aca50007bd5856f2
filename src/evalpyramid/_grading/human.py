"""Checks that a person answers."""

from typing import Literal

from evalpyramid._errors import Error
from evalpyramid._grading.view import TrialView
from evalpyramid._records.grades import CheckResult, Judgement
from evalpyramid._records.values import as_text, encode_or_missing, fingerprint
from evalpyramid._settings import SWITCH, Rule, validate

_SHARE: Rule = ("a number above 0, up to 1", lambda v: type(v) in (int, float) and 0 < v <= 1)


class HumanChecks(TrialView):
    def ask_human(
        self,
        question: str,
        *,
        expect: Literal["yes", "no"] = "yes",
        reference: object = None,
        sample: float = 1.0,
        name: str | None = None,
        advisory: bool = False,
    ) -> None:
        """Put a yes/no question to a person, in `evalpyramid review`.

        The trial is pending until it is answered. With `sample` below 1, only that share of trials
        is asked about: the same ones, by task and number, in every run and grading.
        """
        if not isinstance(question, str) or not question.strip():
            raise Error(f"A person needs a question as text, and was given {question!r}.")
        validate("sample", sample, _SHARE)
        validate("advisory", advisory, SWITCH)
        if expect not in ("yes", "no"):
            raise Error(f"expect is {expect!r}, but it must be 'yes' or 'no'.")
        name = self._checklist.unique(name or question)
        drawn = int(fingerprint([self._task, self.number, name]), 16) / 16**16 < sample
        shown = None if reference is None else as_text(encode_or_missing(reference))
        self._checklist.add(
            CheckResult(
                name,
                "pending" if drawn else "left out",
                "human",
                mandatory=not advisory,
                reads=("reply", "tool log", "state"),
                message="" if drawn else "This trial is not in the sample.",
                judgement=Judgement(question, expect, shown),
                asked=fingerprint([question, expect]),
            )
        )
