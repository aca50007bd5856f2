"""One trial's evidence as a test body reads it. Every read is noted on the check under way."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, SupportsIndex, cast

from evalpyramid._errors import Unknown
from evalpyramid._grading.answers import Finding
from evalpyramid._grading.calls import Calls, calls_of, state_at
from evalpyramid._grading.checklist import Checklist
from evalpyramid._grading.model_calls import NONE_SEEN, ModelCallView, model_calls_of
from evalpyramid._grading.reading import PartText, name_among, read, read_reply
from evalpyramid._grading.workspace import read_state
from evalpyramid._records.cases import Case
from evalpyramid._records.evidence import Evidence, Step, total_cost, total_tokens
from evalpyramid._records.secrets import REDACTED
from evalpyramid._records.values import decode, is_missing

_REPORTED_KINDS = ("thought", "message", "tool_call", "tool_result", "handoff")
_CUT_LOG = re.compile(r"\n\[cut: [\d,]+ more characters\]\Z")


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
        return self._checklist.read(self._turn.message)

    @property
    def reply(self) -> Any:
        self._checklist.note("reply")
        return read_reply(self._turn.reply, self._checklist.note_gap)

    @property
    def calls(self) -> Calls:
        return calls_of(self._evidence, self._checklist, self._index)

    @property
    def state(self) -> Any:
        """The state when this turn ended."""
        self._checklist.note("state")
        if self.number == len(self._evidence.turns):
            return read_state(self._evidence.state, self._evidence, self._checklist)
        ticks = [call.finished or 0 for call in self._evidence.calls if call.turn <= self._index]
        state = state_at(self._evidence, max(ticks, default=0), self._checklist)
        return read_state(state, self._evidence, self._checklist)

    @property
    def seconds(self) -> float:
        self._checklist.note("clock")
        return float(_known(self._turn.seconds, "how long the turn took was not recorded"))

    def __repr__(self) -> str:
        return f"<turn {self.number}>"


class _FirstSteps(list["StepView"]):
    """The steps that were kept. What goes on past the last of them is unknown."""

    reason = ""

    def __iter__(self) -> Iterator["StepView"]:
        yield from super().__iter__()
        raise Unknown(self.reason)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        raise Unknown(self.reason)

    def __reversed__(self) -> Iterator["StepView"]:
        raise Unknown(self.reason)

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        ends = (index.start or 0, index.stop) if isinstance(index, slice) else (index,)
        if not all(
            end is not None and 0 <= int(end) < super(_FirstSteps, self).__len__() for end in ends
        ):
            raise Unknown(self.reason)
        return super().__getitem__(index)


class StepView:
    """One thing that the agent says it did: `kind`, `name`, `content`, `agent` and `turn`."""

    def __init__(self, step: Step, unseen: dict[str, str] | None = None) -> None:
        self.kind = name_among(step.kind, unseen or {})
        self.name = step.name
        self.agent = step.agent
        self.turn = step.turn
        self._content = step.content

    @property
    def content(self) -> Any:
        return read(self._content)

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
        turns = _known(self._evidence.turns or None, "no message was recorded")
        return self._checklist.read(turns[0].message)

    @property
    def reply(self) -> Any:
        """What the agent returned on its last turn. It is a claim; the state is the fact."""
        self._checklist.note("reply")
        return read_reply(self._evidence.reply, self._checklist.note_gap)

    @property
    def calls(self) -> Calls:
        return calls_of(self._evidence, self._checklist)

    @property
    def model_calls(self) -> list[ModelCallView]:
        """What the agent asked of its models, in the order that it did."""
        return model_calls_of(self._evidence, self._checklist)

    @property
    def turns(self) -> list[TurnView]:
        turns = _known(self._evidence.turns or None, "no turn was recorded")
        return [TurnView(index, self._evidence, self._checklist) for index in range(len(turns))]

    @property
    def steps(self) -> list[StepView]:
        """The agent's own account: streamed events and spans. Or else what its model calls tell."""
        self._checklist.note("steps")
        evidence = self._evidence
        if cut := evidence.why_steps_are_cut:
            first = _FirstSteps(map(StepView, evidence.steps))
            first.reason = cut
            return first
        why, steps = evidence.why_no_account, evidence.steps
        if why and not steps and evidence.has_whole_recording:
            from evalpyramid._traces.recorded import steps_of

            unseen = dict.fromkeys(("thought", "message"), why)
            return [StepView(step, unseen) for step in steps_of(evidence)]
        if not steps:
            raise Unknown(why)
        return [
            StepView(step, dict.fromkeys(_REPORTED_KINDS, why) if why else {}) for step in steps
        ]

    @property
    def log(self) -> str:
        """What the agent logged and printed."""
        self._checklist.note("log")
        log = self._evidence.log
        if not log and self._evidence.is_from_a_file:
            raise Unknown("an imported trial has no log; run the agent to have what it prints")
        if cut := _CUT_LOG.search(log):
            reason = f"the log was cut after {cut.start():,} characters; have the agent print less"
            self._checklist.note_gap(reason)
            return cast(str, PartText([*log[: cut.start()].split(REDACTED), cut[0]], reason))
        return cast(str, self._checklist.read(log))

    @property
    def metadata(self) -> dict[str, Any]:
        """What the file that the trial was imported from says about it."""
        return {name: read(value) for name, value in self._evidence.metadata.items()}

    @property
    def seconds(self) -> float:
        """How long the agent took, without set-up or time in the queue."""
        self._checklist.note("clock")
        return float(_known(self._evidence.seconds, "how long the trial took was not recorded"))

    @property
    def tokens(self) -> int:
        self._checklist.note("usage")
        if (tokens := total_tokens(self._evidence.agent_usage)) is None:
            raise Unknown(f"the agent's tokens were not counted: {self._why_uncounted()}")
        return tokens

    @property
    def cost_usd(self) -> float:
        self._checklist.note("usage")
        usage = self._evidence.agent_usage
        if (cost := total_cost(usage)) is None:
            model = next((one.model for one in usage if one.cost_usd is None), None)
            unpriced = f"set the price of {model or 'its model'} under prices in [tool.evalpyramid]"
            why = self._why_uncounted() if total_tokens(usage) is None else unpriced
            raise Unknown(f"the agent's cost is not known: {why}")
        return cost

    def _why_uncounted(self) -> str:
        evidence = self._evidence
        if evidence.recording and evidence.recording.why_not_whole:
            return evidence.recording.why_not_whole
        if not evidence.model_calls:
            return NONE_SEEN if evidence.seed and not evidence.usage else "the record has none"
        return (
            "a response gave no count. A stream must be read to its end, and in Chat Completions "
            'be asked for with stream_options={"include_usage": True}'
        )

    @property
    def ended(self) -> str:
        """One of "answered", "no answer", "user stopped" and "turn limit", or the kind of error."""
        error = self._evidence.error
        return error.kind if error else str(_known(self._evidence.ended, "its end is not recorded"))

    @property
    def answered(self) -> Finding:
        """Whether the agent reached a final answer, and did not run into a limit."""
        return self._checklist.answers.given(self._answered())

    def _answered(self) -> Finding:
        self._checklist.note("reply")
        if self.ended not in ("answered", "user stopped"):
            return Finding(False, f"there was no final answer: {self.ended}")
        if is_missing(self._evidence.reply) or str(decode(self._evidence.reply) or "").strip():
            return Finding(True, "the agent gave a final answer")
        return Finding(False, "there was no final answer: the last reply is empty")
