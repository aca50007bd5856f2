"""What happened in one trial. Every `Json` field holds an encoded value (see `values`)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal, TypeAlias

from evalpyramid._records.values import Json, missing

Who: TypeAlias = Literal["agent", "environment", "grader", "judge", "simulated user", "provider"]
StepKind: TypeAlias = Literal["thought", "message", "tool_call", "tool_result", "model", "handoff"]
Leak: TypeAlias = tuple[int, str | None, str]  # the turn, the tool (None: the reply), which secret

NO_REPLY = missing("the agent gave no reply")
NO_ARGUMENTS = missing("the record does not have this call's arguments")
NO_RESULT = missing("the record does not have this call's result")
NO_MESSAGE = missing("the record does not have the user's message")
NO_STATE = missing("no state was recorded")

STREAMED = "streamed"  # names a message that the user was sent before another reply replaced it
MAX_STEPS = 10_000
LOST_STEPS = missing("some of the agent's spans were not kept: too many, or not readable")
HOW_TO_OBSERVE = (
    "make it a tool of the task's env= that the agent calls through its `tools` parameter, or name "
    "its function in ep.intercept"
)


@dataclass
class ToolSpec:
    name: str
    description: str = ""
    schema: Json = None  # JSON Schema of the arguments, plain; None if not known


@dataclass
class Call:
    """One entry of the tool log."""

    name: str
    arguments: Json  # an object; the raw text if it was not a JSON object; or missing
    result: Json = None
    error: str | None = None
    # Ticks of a counter that moves whenever a call begins or finishes. They order parallel calls.
    began: int = 0
    finished: int | None = None  # None: it never returned
    at: float | None = None  # seconds since the agent started
    seconds: float | None = None
    turn: int = 0  # index into Evidence.turns
    fault: str | None = None  # the fault that was injected, in words
    changed_state: bool = False
    state: Json = None  # the state after this call, if it changed; read it through `changes`
    agent: str | None = None  # the sub-agent that made it, if reported


@dataclass
class Step:
    """One thing that the agent says it did."""

    kind: StepKind
    name: str | None = None  # the tool, the model, or the agent that is handed to
    content: Json = None  # the text, arguments or result; for a handoff, what was passed on
    at: float | None = None
    turn: int = 0
    agent: str | None = None


@dataclass
class Turn:
    message: Json
    reply: Json = field(default_factory=lambda: NO_REPLY)
    user: str | None = None
    seconds: float | None = None
    simulated: bool = False  # a simulated user wrote the message
    marker: str | None = None  # planted in the message; no other user may be shown it


@dataclass
class Usage:
    """One model request. Cache counts are parts of the input, and reasoning of the output."""

    model: str | None = None
    provider: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    spender: Literal["agent", "simulated user", "judge"] = "agent"
    hour_cache_write_tokens: int | None = None  # of the cache writes, those kept for an hour
    # The server's own requests for this one, as fields of a `Usage`. Each is priced by itself.
    parts: list[dict[str, Json]] | None = None


@dataclass
class Failure:
    """Why a trial could not be run to its end."""

    who: Who
    kind: str  # crash, time-out, call limit, unstorable, lost worker
    message: str
    traceback: str = ""


@dataclass
class Evidence:
    turns: list[Turn] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)  # empty: not metered, so unknown
    tools: list[ToolSpec] = field(default_factory=list)  # what the agent was offered
    initial_state: Json = field(default_factory=lambda: NO_STATE)
    state: Json = field(default_factory=lambda: NO_STATE)
    seconds: float | None = None
    error: Failure | None = None
    # How it ended, if not in an error: "answered", "no answer", "user stopped" or "turn limit".
    ended: str | None = None
    # Where `calls` comes from: the harness, the agent or a file, or nowhere (a table of outcomes).
    tool_log: Literal["observed", "reported", "missing"] = "observed"
    log: str = ""  # what the agent logged and printed
    metadata: dict[str, Json] = field(default_factory=dict)  # from the file it was imported from
    further: list["Evidence"] = field(default_factory=list)  # later agent runs of the same test
    # The secrets that the agent gave away. None: only the markers in its text can tell.
    leaks: list[Leak] | None = None

    @property
    def reply(self) -> Json:
        return self.turns[-1].reply if self.turns else NO_REPLY

    @property
    def agent_usage(self) -> list[Usage]:
        return [usage for usage in self.usage if usage.spender == "agent"]

    @property
    def has_tool_log(self) -> bool:
        """With no tool to watch, an empty log does not say that nothing was called."""
        if self.tool_log == "observed":
            return bool(self.tools or self.calls)
        return self.tool_log == "reported"

    @property
    def why_no_tool_log(self) -> str:
        if self.unobserved_tools:
            return "no tool was observed; what the agent says it called is in trial.reported_calls"
        if self.is_from_a_file:
            return "no tool log was recorded"
        return f"no tool was observed; to have one seen, {HOW_TO_OBSERVE}"

    @property
    def unobserved_tools(self) -> list[str]:
        """Those that the agent says it called, and of which no call was observed."""
        if self.tool_log == "reported" or not self.steps:
            return []
        seen = {call.name for call in self.calls}
        told = (step.name or "a tool" for step in self.steps if step.kind == "tool_call")
        return [name for name in dict.fromkeys(told) if name not in seen]

    @property
    def unseen_calls(self) -> dict[str, str]:
        """The tools of which the log may lack a call, each with why, and the fix."""
        return {
            name: f"the agent says it called {name}, which was not observed; {HOW_TO_OBSERVE}"
            for name in self.unobserved_tools
        }

    @property
    def is_from_a_file(self) -> bool:
        """A trial that ran here loses its tool log only by reporting calls that nothing saw."""
        return self.tool_log != "observed" and not self.unobserved_tools

    @property
    def why_steps_are_cut(self) -> str | None:
        if len(self.steps) >= MAX_STEPS and not self.is_from_a_file:
            return f"only the first {MAX_STEPS:,} steps were kept; have the agent report fewer"
        lost = any(step.content == LOST_STEPS for step in self.steps)
        return LOST_STEPS["value"] if lost else None

    @property
    def why_no_account(self) -> str | None:
        """Why the steps cannot show that the agent never did something. None if they can."""
        if all(step.kind == "model" for step in self.steps):  # `meter` adds those by itself
            return "the agent reported no steps; have it yield events, or emit spans"
        return self.why_steps_are_cut

    @property
    def parts(self) -> list["Evidence"]:
        return [self, *self.further]

    @property
    def failure(self) -> Failure | None:
        """The first error of any part."""
        if self.error or not self.further:
            return self.error
        return next((part.error for part in self.further if part.error), None)

    @classmethod
    def from_json(cls, data: Json) -> "Evidence":
        """The inverse of `json.dumps(evidence, default=vars)`, for text that we wrote."""
        evidence = cls(**data)
        evidence.turns = [Turn(**turn) for turn in data["turns"]]
        evidence.calls = [Call(**call) for call in data["calls"]]
        evidence.steps = [Step(**step) for step in data["steps"]]
        evidence.usage = [Usage(**usage) for usage in data["usage"]]
        evidence.tools = [ToolSpec(**tool) for tool in data["tools"]]
        evidence.error = Failure(**data["error"]) if data["error"] else None
        evidence.further = [cls.from_json(part) for part in data["further"]]
        return evidence


def fault_kind(effect: str) -> str:
    """Without the value that is returned, whose text may differ from one process to the next."""
    return "returns a set value" if effect.startswith("returns") else effect


_FAULT = attrgetter("fault")


def faults_met(evidence: Evidence) -> frozenset[tuple[str, str, int]]:
    """The tool, the kind of fault, and which call of that tool it struck."""
    met = set()
    for part in evidence.parts:
        counts: dict[str, int] = {}
        for call in part.calls if any(map(_FAULT, part.calls)) else ():
            counts[call.name] = counts.get(call.name, 0) + 1
            if call.fault:
                met.add((call.name, fault_kind(call.fault), counts[call.name]))
    return frozenset(met)


def is_met(need: Sequence[Json], met: Iterable[Sequence[Json]]) -> bool:
    """Whether a fault that a task needs is among those that `faults_met` gave."""
    tool, kind, nth = need
    # An injection was once described at greater length.
    return any(tool in (None, t) and k.startswith(kind) and nth in (None, n) for t, k, n in met)


def total_tokens(usage: list[Usage]) -> int | None:
    """Input plus output; None if nothing was metered or any count is unknown."""
    counts = [count for one in usage for count in (one.input_tokens, one.output_tokens)]
    return None if not counts or None in counts else sum(filter(None, counts))


def total_cost(usage: list[Usage]) -> float | None:
    """Dollars; None if nothing was metered or any price is unknown."""
    return known_cost(usage) if usage and all(one.cost_usd is not None for one in usage) else None


def known_cost(usage: list[Usage]) -> float:
    """The dollars that are known: a lower bound."""
    return sum((one.cost_usd or 0.0 for one in usage), 0.0)
