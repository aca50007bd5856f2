"""The trial that a test body is given."""

from typing import Any, Generic, TypeVar, cast

from evalpyramid._errors import Error
from evalpyramid._grading.account import AccountChecks
from evalpyramid._grading.checklist import Failures, NamedCheck
from evalpyramid._grading.conversation import ConversationChecks
from evalpyramid._grading.human import HumanChecks
from evalpyramid._grading.judging.checks import JudgedChecks
from evalpyramid._grading.language import LanguageChecks
from evalpyramid._grading.structure import StructureChecks
from evalpyramid._records.values import decode

State = TypeVar("State")

_UNREAD: Any = object()


class Trial(
    JudgedChecks,
    HumanChecks,
    StructureChecks,
    LanguageChecks,
    ConversationChecks,
    AccountChecks,
    Generic[State],
):
    """One finished attempt at a task: its evidence, and the means to check it."""

    _state: Any = _UNREAD

    @property
    def state(self) -> State:
        """The environment's fields when the trial ended, or what its `snapshot()` returned."""
        self._checklist.note("state")
        if self._state is _UNREAD:
            self._state = decode(self._evidence.state)
        return cast(State, self._state)

    @property
    def initial_state(self) -> State:
        """The state before the agent began."""
        self._checklist.note("state")
        return cast(State, decode(self._evidence.initial_state))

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
        return NamedCheck(
            self._checklist, name, mandatory=not advisory, always=always, fails_on=kinds
        )

    def __repr__(self) -> str:
        return f"<trial {self.number}>"
