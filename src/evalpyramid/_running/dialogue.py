"""Taking an agent through a task's turns, and reading its replies, whole or streamed."""

import inspect
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any

from evalpyramid._errors import TrialError, choices
from evalpyramid._records.account import Account, to_microseconds
from evalpyramid._records.evidence import STREAMED, StepKind, Turn, Usage, Who
from evalpyramid._records.secrets import redactor
from evalpyramid._records.values import Unstorable, decode, encode, encode_or_missing
from evalpyramid._running.job import Agent, History, Say, Script, Speaker
from evalpyramid._running.lanes import Lane
from evalpyramid._running.live import LiveTrial
from evalpyramid._running.model_calls import TrialRecorder
from evalpyramid._running.told_usage import add_told
from evalpyramid._running.tracing import report_spans, watch_spans

MAX_REPLY_BYTES = 16 * 2**20  # from a command or a service
_STEPS: dict[str, StepKind] = {
    "thought": "thought",
    "tool_call": "tool_call",
    "tool_result": "tool_result",
    "handoff": "handoff",
}
_CONTENT_KEYS = ("content", "text", "arguments", "result")
_USAGE_TYPES = {"model": str, "input_tokens": int, "output_tokens": int, "cost_usd": int | float}


_KEYS = ("type", "name", "agent", *_CONTENT_KEYS, *_USAGE_TYPES)


class Dialogue:
    """The turns of one trial, as they are taken."""

    def __init__(self, agent: Agent, account: Account, recorder: TrialRecorder) -> None:
        self.turns: list[Turn] = []
        self.ended: str | None = None
        self.acting: Who = "agent"
        self.live: LiveTrial | None = None
        self.conversation_ids: dict[str, str] = {}
        self._agent = agent
        self._account = account
        self._recorder = recorder
        self._usage_before = 0  # how much of the account's usage is from before this turn
        self._waited = 0.0  # for simulated users
        self._cut_short = False

    async def run(self, script: Script, provided: dict[str, Any], lane: Lane) -> None:
        """`provided` holds the agent's parameters that are the same on every turn."""
        watch_spans()
        function = self._agent.for_trial()
        for entry in script:
            if isinstance(entry, Say):
                turn = Turn(entry.message, user=entry.user, marker=entry.marker)
                await self._take_turn(function, turn, provided, lane)
            else:
                await self._listen_to(entry, function, provided, lane)
        if self._cut_short:
            self.ended = "turn limit"

    def agent_seconds(self) -> float:
        return to_microseconds(self._account.elapsed() - self._waited)

    def collect_account(self) -> None:
        """Add what the agent has said of this turn to what was seen of it."""
        account = self._account
        if self._recorder.recording:
            self._recorder.catch_up()
            told, account.told = account.told, []
            add_told(account, told, self._usage_before)
        if self.live and self.live.spans:
            report_spans(self.live, self._usage_before)

    async def _listen_to(
        self, speaker: Speaker, function: Callable[..., Any], provided: dict[str, Any], lane: Lane
    ) -> None:
        for _ in range(speaker.max_turns):
            if self._account.closed:
                return
            self.acting, asked = "simulated user", time.perf_counter()
            utterance = await lane.block(self._recorder.hear, speaker, self._history(speaker.user))
            self.acting = "agent"
            self._waited += time.perf_counter() - asked
            # What the user says while leaving may be the "yes" that the agent was waiting for.
            if utterance.message is not None:
                turn = Turn(utterance.message, user=speaker.user, simulated=True)
                await self._take_turn(function, turn, provided, lane)
            if utterance.last:
                self.ended = "user stopped"
                return
        self._cut_short = True

    async def _take_turn(
        self, function: Callable[..., Any], turn: Turn, provided: dict[str, Any], lane: Lane
    ) -> None:
        if self._account.closed:
            return
        arguments = {
            name: provided[name] if name in provided else self._for_turn(name, turn)
            for name in self._agent.parameters
        }
        self._account.turn = len(self.turns)
        if self.turns:
            watch_spans()  # the turn before may have imported the SDK
        self._usage_before = len(self._account.usage)
        self.turns.append(turn)
        if journal := self._account.journal:
            journal(self._account, "turn", turn)
        started = self._account.elapsed()
        reply = function(**arguments)
        if type(reply) is not str:
            reply = await self._resolve(reply, lane)
        seconds = to_microseconds(self._account.elapsed() - started)
        # A new record, since the deadline may already have handed the old one to the store.
        self.turns[-1] = Turn(
            turn.message, _encode_reply(reply), turn.user, seconds, turn.simulated, turn.marker
        )
        self.collect_account()
        self.ended = "no answer" if reply is None or reply == "" else "answered"

    async def _resolve(self, reply: Any, lane: Lane) -> Any:
        if inspect.isawaitable(reply):
            reply = await lane.wait(reply)
        if type(reply) is str:
            return reply
        if inspect.isasyncgen(reply):
            return await lane.wait(Stream(self._account).read_async(reply))
        if inspect.isgenerator(reply):
            return await lane.block(Stream(self._account).read, reply)
        return reply

    def _for_turn(self, parameter: str, turn: Turn) -> Any:
        if parameter == "message":
            return decode(turn.message)
        if parameter == "history":
            return self._history(turn.user)
        if parameter == "user":
            return turn.user or "user"
        return self.conversation_ids.setdefault(turn.user or "", uuid.uuid4().hex)

    def _history(self, user: str | None) -> History:
        """This user's earlier turns, and no one else's."""
        return [
            {"role": role, "content": decode(content)}
            for turn in self.turns
            if turn.user == user
            for role, content in (("user", turn.message), ("assistant", turn.reply))
        ]


def _encode_reply(reply: Any) -> Any:
    try:
        return encode(reply)
    except Unstorable as error:
        raise TrialError(
            f"It returned {error}, which cannot be stored. Return the reply's text, or plain data, "
            "a dataclass or a pydantic model.",
            who="agent",
            kind="unstorable",
        ) from None


class Stream:
    """Text is joined into the reply. An event is a dict or an object with a `type`."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._pieces: list[str] = []
        self._reply: Any = None

    def read(self, events: Iterator[Any]) -> Any:
        try:
            while not self._account.closed:
                self._take(next(events))
        except StopIteration as end:
            if end.value is not None:
                self._reply = end.value
        return self._result()

    async def read_async(self, events: AsyncIterator[Any]) -> Any:
        async for event in events:
            if self._account.closed:
                break
            self._take(event)
        return self._result()

    def _result(self) -> Any:
        streamed = "".join(self._pieces)
        if self._reply is None:
            return streamed if self._pieces else None
        if redactor.text(streamed) != streamed:  # the user saw it, whatever took its place
            self._account.add_step("message", STREAMED, streamed)
        return self._reply

    def _take(self, event: Any) -> None:
        if isinstance(event, str):
            self._pieces.append(event)
            return
        fields = (
            event if isinstance(event, Mapping) else {n: getattr(event, n, None) for n in _KEYS}
        )
        kind = str(fields.get("type")).replace("-", "_")
        content = next((fields[key] for key in _CONTENT_KEYS if fields.get(key) is not None), None)
        if kind in _STEPS:
            name, agent = (fields.get(key) and str(fields[key]) for key in ("name", "agent"))
            self._account.add_step(_STEPS[kind], name, encode_or_missing(content), agent=agent)
        elif kind == "reply":
            self._reply = content
        elif kind == "usage":
            self._account.tell_usage(_usage(fields))
        else:
            raise TrialError(
                f"It yielded an event whose type is {fields.get('type')!r}. "
                f"{choices(kind, [*_STEPS, 'reply', 'usage'])} Or yield plain text.",
                who="agent",
            )


def _usage(fields: Mapping[str, Any]) -> Usage:
    given = {name: fields[name] for name in _USAGE_TYPES if fields.get(name) is not None}
    for name, value in given.items():
        kind: Any = _USAGE_TYPES[name]
        if not isinstance(value, kind) or (name != "model" and not 0 <= value < 10**15):
            raise TrialError(f"It yielded a usage event whose {name} is {value!r}.", who="agent")
    return Usage(**given)
