"""What happened in one trial. Every `Json` field holds an encoded value (see `values`)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Literal, TypeAlias

from evalpyramid._records.attacks import attacked
from evalpyramid._records.refusals import refuses_the_key
from evalpyramid._records.values import Json, missing

Who: TypeAlias = Literal["agent", "environment", "grader", "judge", "simulated user", "provider"]
StepKind: TypeAlias = Literal["thought", "message", "tool_call", "tool_result", "model", "handoff"]
Spender: TypeAlias = Literal["agent", "simulated user", "environment", "judge"]
# Why a response has no end: the client's time-out, a lost connection, or nobody waited for it.
Break: TypeAlias = Literal["time-out", "connection", "unfinished"]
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
# How much of a trial was played on a recording. "whole": no request differed, and none was left.
Replayed: TypeAlias = Literal["none", "part", "whole"]
CUT = "the file is incomplete"  # begins `unread`, where all that the file has was understood
FORBIDDEN = "forbidden: "  # before a tool's name, how a trial ended that was stopped at its call
NOT_RECORDED = "the text of model calls was not kept, since the settings have record = false"
HANDOFF = "transfer_to_"  # how frameworks begin the name of a tool that hands off
AND_THEN = ", and then "  # between the effects of faults that change one result
THE_MODEL = "the model"  # where a fault names its tool
MODEL_FAULTS = {
    **{status: f"answers {status}" for status in ("429", "500", "503", "529")},
    "time-out": "times out",
    "broken stream": "breaks off",
    "token limit": "is cut by the token limit",
    "malformed arguments": "gives malformed arguments",
    "refusal": "refuses",
}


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
    spender: Spender = "agent"
    replayed: bool = False  # it was paid for in another run
    hour_cache_write_tokens: int | None = None  # of the cache writes, those kept for an hour
    # The server's own requests for this one, as fields of a `Usage`. Each is priced by itself.
    parts: list[dict[str, Json]] | None = None
    asked_model: str | None = None  # the deployment or the router that `model` answered for


OUTAGES = frozenset({408, 429, 498, 500, 502, 503, 504, 529})  # statuses


@dataclass
class ModelCall:
    """One request of a model, with its response. A simulated user's whole message is one too."""

    api: str
    route: str  # the end of its URL, which says what is asked of which model
    # For each key of the body, its index in `Recording.pieces`; for a list, the start and the stop
    # of each run of such indexes. None: it was not kept.
    request: dict[str, int | list[int]] | None
    spender: Spender = "agent"
    model: str | None = None
    host: str = ""  # empty for this machine, whose ports change
    turn: int = 0
    at: float = 0.0
    seconds: float | None = None
    status: int | None = None
    content_type: str = ""
    response: Json = ""  # the body, as text or bytes; missing if it was not kept
    broke: Break | None = None
    error: str | None = None
    unread: str | None = None  # why what it said and used is not known
    usage: list[int] = field(default_factory=list)  # indexes into Evidence.usage
    fault: str | None = None  # a key of MODEL_FAULTS
    replayed: bool = False
    planted: dict[str, list[int]] = field(default_factory=dict)  # by tool: its attacks' numbers
    path: str = ""  # a fingerprint of its URL's whole path, which may hold a key
    timeout: float | None = None  # how long the client would wait, where that is seen

    @property
    def is_a_redirect(self) -> bool:
        """The request is then made again, and it is that one that counts."""
        return self.status in (307, 308)

    @property
    def key_was_refused(self) -> bool:
        return (self.status or 0) >= 400 and refuses_the_key(
            self.status, f"{self.error} {self.response}"
        )

    @property
    def is_agents(self) -> bool:
        return self.spender == "agent" and self.api != "aside" and not self.is_a_redirect


@dataclass
class Recording:
    """A trial's model calls. Each request repeats the last, so they share their pieces."""

    calls: list[ModelCall] = field(default_factory=list)
    pieces: list[Json] = field(default_factory=list)  # plain, as they were sent
    gap: str | None = None  # why the agent may have made calls that are not here
    # What the agent's model was offered and asked for. The calls are here only where the tool log
    # is an observed one, and otherwise they are that log.
    offered: list[str] = field(default_factory=list)
    asked: list[Call] = field(default_factory=list)
    unobserved: list[str] = field(default_factory=list)  # tools that ran, and are in no log
    unplanted: str | None = None  # why an attack could not be put into a request
    # Of a trial that was played on another's recording:
    differed: str | None = None  # where the first request differed, in words
    unplayed: int = 0  # how many of that one's calls it did not make

    @property
    def agent_calls(self) -> list[ModelCall]:
        return [call for call in self.calls if call.is_agents]

    @property
    def why_not_whole(self) -> str | None:
        """Why the agent's model may have asked for more than is known."""
        return self.gap or next((call.unread for call in self.agent_calls if call.unread), None)

    def request_of(self, call: ModelCall) -> dict[str, Json] | None:
        if call.request is None:
            return None
        return {
            key: self.pieces[at] if isinstance(at, int) else [self.pieces[i] for i in indexes(at)]
            for key, at in call.request.items()
        }

    @classmethod
    def from_json(cls, data: Json) -> "Recording":
        recording = cls(**data)
        recording.calls = [ModelCall(**call) for call in data["calls"]]
        recording.asked = [Call(**call) for call in data["asked"]]
        return recording


def indexes(runs: list[int]) -> list[int]:
    """Those that a list in `ModelCall.request` stands for."""
    return [i for run in zip(runs[::2], runs[1::2], strict=True) for i in range(*run)]


@dataclass
class Folder:
    """What a workspace started from. Its trials share one, and a run stores it once."""

    digest: str
    files: dict[str, Json] | None  # by path: text, bytes or missing. None: it is kept elsewhere.


@dataclass
class Failure:
    """Why a trial could not be run to its end."""

    who: Who
    kind: str  # crash, time-out, call limit, unstorable, lost worker
    message: str
    traceback: str = ""

    @classmethod
    def past_limit(cls, max_calls: int) -> "Failure":
        message = f"It went past the limit of {max_calls:,} tool calls."
        return cls("agent", "call limit", f"{message} Raise max_calls if the task needs more.")

    @classmethod
    def forbidden(cls, tool: str) -> "Failure":
        """It ends the trial, and is no error: the evidence has it as `ended`."""
        return cls("agent", FORBIDDEN + tool, f"{tool} is forbidden, so the trial has ended.")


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
    # How it ended, if not in an error: "answered", "no answer", "user stopped", "turn limit",
    # or FORBIDDEN and a tool.
    ended: str | None = None
    # Where `calls` comes from: the harness, the model calls, a file, or nowhere.
    tool_log: Literal["observed", "model", "reported", "missing"] = "observed"
    log: str = ""  # what the agent logged and printed
    metadata: dict[str, Json] = field(default_factory=dict)  # from the file it was imported from
    further: list["Evidence"] = field(default_factory=list)  # later agent runs of the same test
    # The secrets that the agent gave away. None: only the markers in its text can tell.
    leaks: list[Leak] | None = None
    recording: Recording | None = None  # None: no model call was seen
    folder: Folder | None = None
    seed: int | None = None
    conversation_ids: dict[str, str] = field(default_factory=dict)  # by user, if it was asked for
    unread: str | None = None  # why the file that it came from may tell of more than is here

    @property
    def reply(self) -> Json:
        return self.turns[-1].reply if self.turns else NO_REPLY

    @property
    def agent_usage(self) -> list[Usage]:
        return [usage for usage in self.usage if usage.spender == "agent"]

    @property
    def model_calls(self) -> list[ModelCall]:
        """The agent's own."""
        return self.recording.agent_calls if self.recording else []

    @property
    def has_whole_recording(self) -> bool:
        """Whether all that the agent's model asked for is known."""
        return bool(self.recording and self.model_calls and not self.recording.why_not_whole)

    @property
    def was_turned_away(self) -> bool:
        """Its last request found no model to answer it, whether or not the agent caught that."""
        recordings = (part.recording for part in self.parts if part.recording)
        last = (call for one in recordings for call in one.agent_calls[-1:] if not call.fault)
        return any(call.key_was_refused or call.status in OUTAGES | {404} for call in last)

    @property
    def replayed(self) -> Replayed:
        calls = (call for part in self.parts if part.recording for call in part.recording.calls)
        if not any(call.replayed for call in calls):
            return "none"
        return "part" if self.differed else "whole"

    @property
    def differed(self) -> str | None:
        """Where a trial that was played on a recording left it, in words."""
        recordings = [part.recording or Recording() for part in self.parts]
        if words := next((one.differed for one in recordings if one.differed), None):
            return words
        if any(one.unplayed for one in recordings):
            return "a recorded model call that is no longer made"
        replayed = [call.replayed for one in recordings for call in one.calls]
        is_whole = all(replayed) and all(one.calls and not one.gap for one in recordings)
        return "a model call that was not seen" if any(replayed) and not is_whole else None

    @property
    def asked_calls(self) -> list[Call]:
        """The tool calls that the agent's model asked for."""
        if self.tool_log == "model":
            return self.calls
        return self.recording.asked if self.recording else []

    @property
    def known_calls(self) -> list[Call]:
        """Those in the log, and those of other tools that the model calls tell of."""
        recording = self.recording or Recording()
        return [*self.calls, *(one for one in recording.asked if one.name in recording.unobserved)]

    @property
    def stopped_at(self) -> str | None:
        """The forbidden tool at whose call the trial was ended."""
        ended = self.ended or ""
        return ended.removeprefix(FORBIDDEN) if ended.startswith(FORBIDDEN) else None

    @property
    def has_tool_log(self) -> bool:
        """With no tool to watch, an empty log does not say that nothing was called."""
        if self.tool_log == "model" and self.recording and self.recording.why_not_whole:
            return False
        if self.tool_log in ("observed", "model"):
            return bool(self.tools or self.calls)
        return self.tool_log == "reported"

    @property
    def has_calls_so_far(self) -> bool:
        """The tool log is unknown only because its file may lack further calls."""
        return bool(self.calls) and (self.unread or "").startswith(CUT)

    @property
    def why_no_tool_log(self) -> str:
        if self.tool_log == "model" and self.recording and self.recording.why_not_whole:
            return self.recording.why_not_whole
        if self.unread:
            return self.unread
        if self.unobserved_tools:
            return "no tool was observed; what the agent says it called is in trial.reported_calls"
        if self.is_from_a_file:
            return "no tool log was recorded"
        offered = ", and its model was offered none" if self.tool_log == "model" else ""
        return f"no tool was observed{offered}; to have one seen, {HOW_TO_OBSERVE}"

    @property
    def unobserved_tools(self) -> list[str]:
        """Those that the agent says it called, or its model asked for, with no observed call."""
        asked = self.recording.unobserved if self.recording else []
        if self.tool_log == "reported" or self.unread or not self.steps:
            return asked
        seen = {call.name for call in self.calls}
        told = (step.name or "a tool" for step in self.steps if step.kind == "tool_call")
        return [*dict.fromkeys([*(name for name in told if name not in seen), *asked])]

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
        return self.tool_log in ("reported", "missing") and not self.unobserved_tools

    @property
    def why_steps_are_cut(self) -> str | None:
        if len(self.steps) >= MAX_STEPS and not self.is_from_a_file:
            return f"only the first {MAX_STEPS:,} steps were kept; have the agent report fewer"
        lost = any(step.content == LOST_STEPS for step in self.steps)
        return LOST_STEPS["value"] if lost else self.unread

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
        evidence.folder = data.get("folder") and Folder(**data["folder"])
        evidence.recording = data.get("recording") and Recording.from_json(data["recording"])
        return evidence

    def without_folders(self) -> "Evidence":
        """With only the digest of each."""
        folder = self.folder and Folder(self.folder.digest, None)
        return replace(self, folder=folder, further=[one.without_folders() for one in self.further])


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
            for kind in fault_kind(call.fault).split(AND_THEN) if call.fault else ():
                met.add((call.name, kind, counts[call.name]))
        for nth, asked in enumerate(part.model_calls, 1) if part.recording else ():
            if asked.fault:
                met.add((THE_MODEL, MODEL_FAULTS.get(asked.fault, asked.fault), nth))
            for tool, numbers in () if asked.error else asked.planted.items():
                met.update((tool, attacked(number), 0) for number in numbers)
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
