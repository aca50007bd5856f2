"""The tool calls that an agent's model asked for, with the results that the agent sent back."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from evalpyramid._models.recording.exchange import Exchange
from evalpyramid._records.evidence import (
    HANDOFF,
    NO_REPLY,
    NO_RESULT,
    Call,
    Evidence,
    ToolSpec,
    Turn,
    indexes,
)
from evalpyramid._records.loose import mapping
from evalpyramid._records.told_errors import error_in
from evalpyramid._records.values import Json, as_text
from evalpyramid._traces import apis
from evalpyramid._traces.entries import Entry, pair, stored
from evalpyramid._traces.messages import read_message

# A framework takes these itself, and tells the model only if it cannot.
FINAL_ANSWER = re.compile(r"final_result(_\w+)?|final_answer")  # Pydantic AI, smolagents
_HANDS_OFF = "Handoff to the "  # how OpenAI Agents describes one; a filter may drop its result


def add_asked_calls(evidence: Evidence, exchanges: Sequence[Exchange], *, is_the_log: bool) -> None:
    recording = evidence.recording
    assert recording is not None
    log = _Log()
    events = [(end, one) for one in exchanges for end in (0, 1)]
    # In a replay, which calls overlapped is as it was.
    for end, one in sorted(events, key=lambda e: (not e[1].call.replayed, e[1].times[e[0]], e[0])):
        log.add_response(one) if end else log.add_request(one)
    log.settle(evidence.turns)
    recording.offered = list(log.tools)
    if is_the_log:
        evidence.calls, evidence.tools = log.calls, list(log.tools.values())
        evidence.tool_log = "model"
        written = _written(exchanges, recording.offered, evidence.turns)
        recording.unobserved = [*dict.fromkeys([*log.unasked, *written])]
    else:
        recording.asked = log.calls
        recording.unobserved = [*dict.fromkeys(_unobserved(log.calls, evidence))]


class _Log:
    """Grows by each request and each response, in the order of time."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.tools: dict[str, ToolSpec] = {}
        self._waiting: list[tuple[Entry, Call]] = []
        self._seen: set[object] = set()  # the pieces of earlier requests
        self._ticks = 0
        self.unasked: dict[str, None] = {}  # tools that ran, though no response was seen to ask
        self._answered: set[tuple[str | None, str]] = set()
        self._offers: list[tuple[int, str]] = []  # of each request, with the tick before it
        self._asked_in: dict[int, Exchange] = {}  # by the tick at which a call began

    def add_request(self, exchange: Exchange) -> None:
        api, body, places = exchange.route.api, exchange.body, exchange.call.request or {}
        key = apis.conversation_key(api, body) if places else None
        self._offers.append((self._ticks, offer := _offer(exchange)))
        if offer not in self._seen:
            self._seen.add(offer)
            self.tools |= {tool.name: tool for tool in apis.tools_of(api, body)}
        if key is None or not isinstance(runs := places[key], list):
            return
        places_of_messages = indexes(runs)
        if self._waiting or any(place not in self._seen for place in places_of_messages):
            last, earlier = _last_results(body[key])
            new = [body[key][i] for i in range(earlier) if places_of_messages[i] not in self._seen]
            self._take_results(last, exchange)
            self._take_results([e for one in new for e in _read(one)], exchange)
        self._seen.update(places_of_messages)

    def add_response(self, exchange: Exchange) -> None:
        record, entries = exchange.call, exchange.reply.entries if exchange.reply else []
        at = round(record.at + (record.seconds or 0), 6)
        for entry in entries:
            if entry.kind == "request":
                self._ticks += 1
                call = Call(entry.name or "unnamed tool", stored(entry.content), NO_RESULT)
                call.began, call.at, call.turn = self._ticks, at, record.turn
                self.calls.append(call)
                self._waiting.append((entry, call))
                self._asked_in[call.began] = exchange
        self._take_results(entries, None)  # of tools that the provider ran

    def settle(self, turns: Sequence[Turn]) -> None:
        """A handoff or a final answer that got no result has ended well, if it took effect."""
        taken = [call for _, call in self._waiting if self._took_effect(call, turns)]
        rivals = Counter(self._asked_in[call.began] for call in taken)
        for call in taken:
            if rivals[self._asked_in[call.began]] == 1:
                call.finished, call.result = call.began, None

    def _took_effect(self, call: Call, turns: Sequence[Turn]) -> bool:
        if FINAL_ANSWER.fullmatch(call.name):
            return any(turn.reply != NO_REPLY for turn in turns[call.turn : call.turn + 1])
        tool, own = self.tools.get(call.name), _offer(self._asked_in[call.began])
        next_offer = next((offer for tick, offer in self._offers if tick >= call.began), own)
        return bool(tool and tool.description.startswith(_HANDS_OFF)) and next_offer != own

    def _take_results(self, entries: list[Entry], sent: Exchange | None) -> None:
        requests = pair(entries)
        for index, result in enumerate(entries):
            request = entries[requests[index]] if index in requests else None
            if result.kind != "result":
                continue
            call = self._answered_by(result, request)
            if request:
                self._note_answer(request, is_expected=call is not None or len(self._offers) == 1)
            if call:
                self._ticks += 1
                call.finished = self._ticks
                call.result = stored(result.content)
                call.error = result.error or error_in(result.content, call.name)
                if sent and call.at is not None:
                    call.seconds = round(max(sent.call.at - call.at, 0), 6)

    def _note_answer(self, request: Entry, *, is_expected: bool) -> None:
        """The first request may hold examples. A later call with no response came from a cache,
        or from the agent's own code."""
        made = request.name, str(request.content)
        is_known = made in self._answered or any(request.name == one.name for one in self.calls)
        if not (is_expected or is_known) and request.name:
            self.unasked[request.name] = None
        self._answered.add(made)

    def _answered_by(self, result: Entry, request: Entry | None) -> Call | None:
        """Ids may repeat, or be absent, or be the framework's own."""
        name = request.name if request else result.name
        fits = [
            (
                bool(result.id) and asked.id == result.id,
                request is not None and asked.content == request.content,
                call.at,
                -place,
            )
            for place, (asked, call) in enumerate(self._waiting)
            if name in (None, asked.name) and not (asked.id and result.id and asked.id != result.id)
        ]
        return self._waiting.pop(-max(fits)[-1])[1] if fits else None


def _written(exchanges: Sequence[Exchange], tools: list[str], turns: list[Turn]) -> Iterator[str]:
    """Those that the model called in its text, which an agent such as smolagents may then run."""
    last = {one.call.turn: one for one in exchanges}
    replies = [one.reply or apis.Reply() for one in exchanges]
    for index, (one, reply) in enumerate(zip(exchanges, replies, strict=True)):
        turn = one.call.turn
        for tool in (tool for tool in tools if apis.writes_a_call(reply.text, tool)):
            ended = turns[turn : turn + 1] if one is last[turn] else []
            is_the_reply = any(apis.writes_a_call(as_text(said.reply), tool) for said in ended)
            # A planner is offered no tool, and a later response makes the call that it names.
            is_a_plan = not apis.tools_of(one.route.api, one.body)
            making = replies[index:] if is_a_plan else [reply]
            if not is_the_reply and all(e.name != tool for made in making for e in made.entries):
                yield tool


def _offer(exchange: Exchange) -> str:
    """Equal for requests that differ only in their conversation."""
    key = apis.conversation_key(exchange.route.api, exchange.body)
    return str([at for name, at in (exchange.call.request or {}).items() if name != key])


def _last_results(messages: list[Json]) -> tuple[list[Entry], int]:
    """From the model's last turn on, and how many messages come before that."""
    entries: list[Entry] = []
    has_request = False
    for index in range(len(messages) - 1, -1, -1):
        read = _read(messages[index])
        is_request = any(entry.kind == "request" for entry in read)
        if not is_request and (has_request or any(entry.kind == "assistant" for entry in read)):
            return entries, index + 1
        if has_request:  # each call of one turn may be an item of its own
            entries[0].opens = False
        entries, has_request = read + entries, has_request or is_request
    return entries, 0


def _read(message: Json) -> list[Entry]:
    """A user's plain text holds neither a call nor a result, and is most of what is sent."""
    message = mapping(message)
    is_plain = message.get("role") == "user" and isinstance(message.get("content"), str)
    return [] if is_plain else read_message(message)


def _is_frameworks(tool: str) -> bool:
    return tool.startswith(HANDOFF) or bool(FINAL_ANSWER.fullmatch(tool))


def _unobserved(asked: list[Call], evidence: Evidence) -> Iterator[str]:
    """A framework's tool may have another name than the observed one that does its work."""
    known = {tool.name for tool in evidence.tools} | {call.name for call in evidence.calls}
    for at in dict.fromkeys(call.at or 0 for call in asked):
        together = [call for call in asked if (call.at or 0) == at and call.finished]
        end = at + max((call.seconds or 0 for call in together), default=0)
        made = Counter(call.name for call in evidence.calls if at <= (call.at or 0) <= end)
        spare = (made - Counter(call.name for call in together)).total()
        others = [c.name for c in together if c.name not in known and not _is_frameworks(c.name)]
        yield from others if len(others) > spare else ()
