"""The trial that a test body is given."""

from typing import Any, Generic, Literal, TypeVar, cast

from evalpyramid._errors import Error
from evalpyramid._grading.account import AccountChecks
from evalpyramid._grading.checklist import Failures, NamedCheck
from evalpyramid._grading.citations import CitationChecks
from evalpyramid._grading.conversation import ConversationChecks
from evalpyramid._grading.judging.checks import JudgedChecks
from evalpyramid._grading.language import LanguageChecks
from evalpyramid._grading.retrieval import RetrievalChecks
from evalpyramid._grading.scores import ScoreChecks
from evalpyramid._grading.structure import StructureChecks
from evalpyramid._grading.workspace import read_state
from evalpyramid._records.grades import CheckResult, Judgement
from evalpyramid._records.values import as_text, encode_or_missing, fingerprint
from evalpyramid._settings import SWITCH, Rule, validate

_SHARE: Rule = ("a number above 0, up to 1", lambda v: type(v) in (int, float) and 0 < v <= 1)


State = TypeVar("State")

_UNREAD: Any = object()


class Trial(
    JudgedChecks,
    StructureChecks,
    LanguageChecks,
    ConversationChecks,
    AccountChecks,
    ScoreChecks,
    RetrievalChecks,
    CitationChecks,
    Generic[State],
):
    """One finished attempt at a task: its evidence, and the means to check it."""

    _state: Any = _UNREAD

    @property
    def state(self) -> State:
        """The environment's fields when the trial ended, or what its `snapshot()` returned."""
        self._checklist.note("state")
        if self._state is _UNREAD:
            self._state = read_state(self._evidence.state, self._evidence, self._checklist)
        return cast(State, self._state)

    @property
    def initial_state(self) -> State:
        """The state before the agent began."""
        self._checklist.note("state")
        return cast(
            State, read_state(self._evidence.initial_state, self._evidence, self._checklist)
        )

    def check(
        self, name: str, *, advisory: bool = False, always: bool = False, fails_on: Failures = ()
    ) -> NamedCheck:
        """Name a requirement, and state it with plain asserts in a `with` block.

        A failure is recorded and the body goes on. An advisory check is shown but never fails the
        trial. `always` marks one that must hold even when a tool fails, for the fault sweep.
        The exceptions in `fails_on` fail the check, where any other is the grader's error.
        """
        kinds = fails_on if isinstance(fails_on, tuple) else (fails_on,)
        if kinds and not all(isinstance(k, type) and issubclass(k, Exception) for k in kinds):
            raise Error(f"fails_on is {fails_on!r}, but it takes classes, as fails_on=ValueError.")
        return NamedCheck(self._checklist, name, not advisory, always, kinds)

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
                given=fingerprint([shown, None]),
            )
        )

    def __repr__(self) -> str:
        return f"<trial {self.number}>"
