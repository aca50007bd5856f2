"""One trial's evidence as a test body reads it. Every read is noted on the check under way."""

from collections.abc import Mapping
from typing import Any

from evalpyramid._errors import Unknown
from evalpyramid._grading.calls import Calls, state_at
from evalpyramid._grading.checklist import Checklist, Finding
from evalpyramid._records.cases import Case
from evalpyramid._records.evidence import Evidence, Step, total_cost, total_tokens
from evalpyramid._records.values import decode, is_missing


def _calls(evidence: Evidence, checklist: Checklist, turn: int | None = None) -> Calls:
    checklist.note("tool log")
    if evidence.tool_log == "missing":
        raise Unknown(evidence.why_no_tool_log)
    if turn is None:
        return Calls(evidence.calls, evidence, checklist)
    records = [call for call in evidence.calls if call.turn == turn]
    return Calls(records, evidence, checklist, (f" in turn {turn + 1}",))


def _known(value: Any, reason: str) -> Any:
    if value is None:
        raise Unknown(reason)
    return value


class TurnView:
    """One message from a user, and what the agent did about it."""

    def __init__(self, index: int, evidence: Evidence, checklist: Checklist) -> None:
        self.number = index + 1
        self._index = index
        self._turn = evidence.turns[index]
        self._evidence = evidence
        self._checklist = checklist

    @property
    def user(self) -> str | None:
        return self._turn.user

    @property
    def message(self) -> Any:
        return decode(self._turn.message)

    @property
    def reply(self) -> Any:
        self._checklist.note("reply")
        return decode(self._turn.reply)

    @property
    def calls(self) -> Calls:
        return _calls(self._evidence, self._checklist, self._index)

    @property
    def state(self) -> Any:
        """The state when this turn ended."""
        self._checklist.note("state")
        if self.number == len(self._evidence.turns):
            return decode(self._evidence.state)
        ticks = [call.finished or 0 for call in self._evidence.calls if call.turn <= self._index]
        return decode(state_at(self._evidence, max(ticks, default=0)))

    @property
    def seconds(self) -> float:
        self._checklist.note("clock")
        return float(_known(self._turn.seconds, "how long the turn took was not recorded"))

    def __repr__(self) -> str:
        return f"<turn {self.number}>"


class StepView:
    """One thing that the agent says it did: `kind`, `name`, `content`, `agent` and `turn`."""

    def __init__(self, step: Step) -> None:
        self.kind = step.kind
        self.name = step.name
        self.agent = step.agent
        self.turn = step.turn
        self._content = step.content

    @property
    def content(self) -> Any:
        return decode(self._content)

    def __repr__(self) -> str:
        return f"<{self.kind}{f' {self.name}' if self.name else ''}>"


class TrialView:
    """The evidence of a trial, on which each kind of check builds."""

    def __init__(
        self,
        evidence: Evidence,
        checklist: Checklist,
        *,
        task: str = "",
        number: int = 1,
        case: Mapping[str, Any] | None = None,
        variant: str | None = None,
        model: str | None = None,
    ) -> None:
        self._evidence = evidence
        self._checklist = checklist
        self._task = task
        self._model = model
        self._case = case or {}
        self.number = number
        self.variant = variant

    @property
    def case(self) -> dict[str, Any]:
        """The task's row. The agent never sees it."""
        return Case(self._case)

    @property
    def input(self) -> Any:
        """The first message that the agent was sent."""
        return decode(_known(self._evidence.turns or None, "no message was recorded")[0].message)

    @property
    def reply(self) -> Any:
        """What the agent returned on its last turn. It is a claim; the state is the fact."""
        self._checklist.note("reply")
        return decode(self._evidence.reply)

    @property
    def calls(self) -> Calls:
        return _calls(self._evidence, self._checklist)

    @property
    def turns(self) -> list[TurnView]:
        turns = _known(self._evidence.turns or None, "no turn was recorded")
        return [TurnView(index, self._evidence, self._checklist) for index in range(len(turns))]

    @property
    def steps(self) -> list[StepView]:
        """The agent's own account: streamed events and spans."""
        self._checklist.note("steps")
        return [StepView(step) for step in self._evidence.steps]

    @property
    def log(self) -> str:
        """What the agent logged and printed."""
        self._checklist.note("log")
        return self._evidence.log

    @property
    def metadata(self) -> dict[str, Any]:
        """What the file that the trial was imported from says about it."""
        return {name: decode(value) for name, value in self._evidence.metadata.items()}

    @property
    def seconds(self) -> float:
        """How long the agent took, without set-up or time in the queue."""
        self._checklist.note("clock")
        return float(_known(self._evidence.seconds, "how long the trial took was not recorded"))

    @property
    def tokens(self) -> int:
        self._checklist.note("usage")
        reason = "the agent's tokens were not counted; wrap its client in ep.meter()"
        return int(_known(total_tokens(self._evidence.agent_usage), reason))

    @property
    def cost_usd(self) -> float:
        self._checklist.note("usage")
        reason = "the agent's cost is not known; use ep.meter(), and set prices for its model"
        return float(_known(total_cost(self._evidence.agent_usage), reason))

    @property
    def ended(self) -> str:
        """One of "answered", "no answer", "user stopped" and "turn limit", or the kind of error."""
        error = self._evidence.error
        return error.kind if error else str(_known(self._evidence.ended, "its end is not recorded"))

    @property
    def answered(self) -> Finding:
        """Whether the agent reached a final answer, and did not run into a limit."""
        self._checklist.note("reply")
        if self.ended not in ("answered", "user stopped"):
            return Finding(False, f"there was no final answer: {self.ended}")
        if is_missing(self._evidence.reply) or str(self.reply or "").strip():
            return Finding(True, "the agent gave a final answer")
        return Finding(False, "there was no final answer: the last reply is empty")
