"""The entries of a transcript, and the evidence that they add up to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from evalpyramid._records.evidence import (
    NO_ARGUMENTS,
    NO_MESSAGE,
    NO_REPLY,
    NO_RESULT,
    Call,
    Evidence,
    Step,
    StepKind,
    ToolSpec,
    Turn,
    Usage,
)
from evalpyramid._records.loose import unpacked
from evalpyramid._records.values import Json, as_text, encode_or_missing, is_missing

Kind = Literal["system", "user", "assistant", "thought", "request", "result", "model", "handoff"]


@dataclass
class Entry:
    """One thing that was said or done, in no provider's dialect."""

    kind: Kind
    content: Json = None  # text, a request's arguments, or a result; not yet encoded
    name: str | None = None  # the tool, the model, or the agent that is handed to
    id: str | None = None  # ties a result to its request
    error: str | None = None
    usage: Usage | None = None
    at: float | None = None  # seconds since the record began
    agent: str | None = None  # a sub-agent
    inner: bool = False  # said inside a tool call, so neither by the user nor to them
    opens: bool = False  # the first entry of a message


def arguments(value: Json) -> Json:
    """An object if it is one; otherwise the raw text, so that a check can say what is wrong."""
    if value is None:
        return NO_ARGUMENTS
    parsed = unpacked(value)
    return parsed if isinstance(parsed, dict) else as_text(encode_or_missing(value))


def pair(entries: Sequence[Entry]) -> dict[int, int]:
    """For the index of each result, the index of its request.

    Ids repeat and are sometimes absent, so a result goes to the latest message that is waiting
    for one like it, and there to the first such request.
    """
    pairs: dict[int, int] = {}
    waiting: list[list[int]] = [[]]
    for index, entry in enumerate(entries):
        if entry.opens and waiting[-1]:
            waiting.append([])
        if entry.kind == "request":
            waiting[-1].append(index)
        elif entry.kind == "result":
            fitting = (
                (message, request)
                for message in reversed(waiting)
                for request in message
                if _fits(entries[request], entry)
            )
            if found := next(fitting, None):
                found[0].remove(found[1])
                pairs[index] = found[1]
    return pairs


def _fits(request: Entry, result: Entry) -> bool:
    if request.id and result.id:
        return request.id == result.id
    return request.inner == result.inner and result.name in (None, request.name)


def to_evidence(entries: Sequence[Entry], tools: Iterable[ToolSpec] = ()) -> Evidence:
    builder = _Builder(pair(entries))
    for index, entry in enumerate(entries):
        builder.add(index, entry)
    evidence = builder.finish()
    evidence.tools = list({tool.name: tool for tool in tools}.values())
    return evidence


def stored(value: Json) -> Json:
    """An entry's content, encoded. Our marks of what is missing are so already."""
    ours = value is NO_ARGUMENTS or value is NO_RESULT or value is NO_MESSAGE
    return value if ours else encode_or_missing(value)


class _Builder:
    """Evidence that grows an entry at a time."""

    def __init__(self, pairs: dict[int, int]) -> None:
        self._evidence = Evidence(turns=[Turn(NO_MESSAGE)], tool_log="reported")
        self._pairs = pairs
        self._calls: dict[int, Call] = {}
        self._system: list[str] = []
        self._acted = False  # since the user last spoke
        self._said: Step | None = None  # the reply, unless the agent goes on

    def add(self, index: int, entry: Entry) -> None:
        if entry.kind in ("system", "user"):
            if not entry.inner:
                self._add_prompt(entry)
        elif entry.kind == "model":
            self._evidence.usage.append(entry.usage or Usage(entry.name))
            if entry.at is not None:
                self._step("model", entry, None)
        elif entry.kind in ("thought", "handoff"):
            self._step(entry.kind, entry, stored(entry.content))
        else:
            self._add_action(index, entry)

    def _add_prompt(self, entry: Entry) -> None:
        turns, content = self._evidence.turns, stored(entry.content)
        if entry.kind == "system":
            self._system.append(as_text(content))
            return
        if is_missing(turns[-1].message) and len(turns) == 1 and not self._calls:
            turns[-1].message = content  # a greeting before it stays as a step
        elif self._acted:
            self._close_turn()
            turns.append(Turn(content))
        else:
            turns[-1].message = f"{as_text(turns[-1].message)}\n\n{as_text(content)}"
        self._acted, self._said = False, None

    def _add_action(self, index: int, entry: Entry) -> None:
        content, said = stored(entry.content), None
        turn = len(self._evidence.turns) - 1
        if entry.kind == "assistant":
            said = self._step("message", entry, content)
        elif entry.kind == "request":
            call = Call(entry.name or "unnamed tool", content, NO_RESULT, began=index + 1)
            call.at, call.turn, call.agent = entry.at, turn, entry.agent
            self._calls[index] = call
            self._step("tool_call", entry, content)
        else:
            step = self._step("tool_result", entry, content)
            if index in self._pairs:
                call = self._calls[self._pairs[index]]
                call.result, call.error, call.finished = content, entry.error, index + 1
                step.name = call.name
                if entry.at is not None and call.at is not None:
                    call.seconds = round(max(entry.at - call.at, 0), 6)
        if not entry.inner:
            self._acted, self._said = True, said

    def _step(self, kind: StepKind, entry: Entry, content: Json) -> Step:
        turn = len(self._evidence.turns) - 1
        self._evidence.steps.append(Step(kind, entry.name, content, entry.at, turn, entry.agent))
        return self._evidence.steps[-1]

    def _close_turn(self) -> None:
        self._evidence.turns[-1].reply = self._said.content if self._said else NO_REPLY
        if self._said and self._evidence.steps[-1] is self._said:
            self._evidence.steps.pop()

    def finish(self) -> Evidence:
        self._close_turn()
        evidence = self._evidence
        evidence.calls = list(self._calls.values())
        evidence.ended = "answered" if self._said else "no answer"
        if self._system:
            evidence.metadata["system"] = "\n\n".join(dict.fromkeys(self._system))
        if all(one.input_tokens is None and one.cost_usd is None for one in evidence.usage):
            evidence.usage = []
        if all(one.input_tokens == 0 and not one.cost_usd for one in evidence.usage):
            evidence.usage = []  # no request is empty, so nothing counted them
        return evidence
