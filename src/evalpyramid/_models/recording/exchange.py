"""One model call under way. It does no I/O: a client's hook or the relay drives it."""

import asyncio
import json
import re
import threading
import time
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from evalpyramid._models.providers import is_loopback, provider_at
from evalpyramid._models.recording.answer import Answer
from evalpyramid._models.recording.recorder import TOO_LARGE, Recorder, find_caller
from evalpyramid._models.usage import as_billed
from evalpyramid._records.evidence import Break, Failure, ModelCall, Spender, Usage
from evalpyramid._records.secrets import redactor
from evalpyramid._records.values import Json, encode, fingerprint, missing, to_json
from evalpyramid._traces import apis

_ALTERING = ("broken stream", "token limit", "malformed arguments", "refusal")
_LONGEST_SIGN = 64  # bytes, of a tool call in a stream
_KEY_FIELD = re.compile(r"(?i)authorization(_token)?|.*api[-_]?key|.*access_token|.*secret|.*_url")
_HOLD_NO_KEY = {"messages", "input", "contents", "function", "properties", "input_schema"}
_HELD_A_SECRET = "the model's response held a secret, so it was not stored"
_BREAKS: dict[Break, str] = {
    "time-out": "the request timed out",
    "connection": "the connection was lost",
    "unfinished": "the agent did not wait for its end",
}
_SIGNED = (
    "The request to the model is signed, so no text can be planted in it. Use a bearer token, or "
    "name the agent's tools in ep.intercept."
)

_POLL_SECONDS = 0.02

Decode = Callable[[bytes], bytes]
relay_origins: list[str] = []  # what is sent there is recorded there


def begin(
    url: str, sent: bytes | None, authorization: str, timeout: object, *, is_metered: bool = False
) -> "Exchange | None":
    """For a POST by whoever is calling. None if it is no model call, or no trial's."""
    if url.startswith((*relay_origins,)):
        return None
    if (read := _read_request(url, sent)) and (caller := find_caller()):
        exchange = Exchange(*caller, url, *read)
        exchange.call.timeout = timeout if isinstance(timeout, int | float) else None
        exchange.is_a_step = is_metered and exchange.is_agents
        return exchange.decide(authorization)
    return None


def begin_relayed(
    recorder: Recorder, url: str, sent: bytes, authorization: str
) -> "Exchange | None":
    if (read := _read_request(url, sent)) is None:
        return None
    if recorder.has_ended:
        recorder.refuse()
    exchange = Exchange(recorder, "agent", url, *read)
    exchange.is_relayed = True
    return exchange.decide(authorization)


def _read_request(url: str, sent: bytes | None) -> tuple[apis.Route, Json] | None:
    parts = urlsplit(url)
    if not (apis.may_be_model(parts.path) or apis.may_offer_tools(sent or b"")):
        return None
    try:
        body = json.loads(sent or b"", parse_constant=str)
    except (ValueError, RecursionError):
        body = None
    route = apis.route_of(f"{parts.path}?{parts.query}".removesuffix("?"), body)
    return (route, body) if route else None


def inflate(raw: bytes) -> bytes:
    """gzip or deflate, as far as it goes."""
    return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(raw)


def break_of(error: BaseException) -> Break:
    if not isinstance(error, Exception):  # it was cancelled, or closed
        return "unfinished"
    return (
        "time-out"
        if "Timeout" in "".join(c.__name__ for c in type(error).__mro__)
        else "connection"
    )


class Exchange:
    """If it has an `answer`, give that. Otherwise ask, with the `planted` body if it has one,
    `open` it with the response's head, and pass the body through `watch`; or, if it `alters`, hand
    the whole body to `alter`."""

    def __init__(
        self, recorder: Recorder, spender: Spender, url: str, route: apis.Route, body: Json
    ) -> None:
        host = urlsplit(url).hostname or ""
        self.route, self.body = route, body
        self.call = ModelCall(route.api, route.name, None, spender, route.model)
        self.call.host = "" if is_loopback(host) else host
        self.call.path = fingerprint(urlsplit(url).path)[:8]
        self.is_agents = self.call.is_agents
        self.is_a_step = self.is_relayed = False
        self.answer: Answer | None = None
        self.planted: bytes | None = None
        self.alters = False
        self.reply: apis.Reply | None = None
        self.times = 0.0, 0.0  # when it began and ended, in the trial that really made it
        self.recorder = recorder
        self._is_guarded = route.api != "aside" and recorder.guards(spender)
        self._url = url
        self._fault: str | None = None
        self._decode: Decode | None = None
        self._raw = bytearray()
        self._given = 0  # how much of that the agent has
        self._holds = False
        self._last = 0.0  # when a byte last came
        self._is_open = True
        self._lock = threading.Lock()

    def decide(self, authorization: str) -> "Exchange":
        recorder, call = self.recorder, self.call
        _learn_keys(self.body)
        # AWS signs the body too, with a key that we do not have.
        planter, is_signed = recorder.planter, authorization.startswith("AWS4-")
        if planter and self.is_agents and not is_signed:
            call.planted = planter.plant(self.route.api, self.body)
            self.planted = json.dumps(self.body).encode() if call.planted else None
        recorder.add(call, self.body, self)
        if planter and is_signed and recorder.recording:
            recorder.recording.unplanted = _SIGNED
        self._fault = recorder.fault_for(call) if self.is_agents else None
        self.times = call.at, float("inf")
        if recorder.playback and (played := recorder.playback.take(call, self.body, self._fault)):
            self._give(played)
        elif recorder.is_offline:
            why = recorder.playback.why_missed if recorder.playback else "A replay asks no model."
            call.error, self._is_open = "it has no recording", False
            recorder.refuse(Failure("environment", "no recording", why))
        elif self._fault in _ALTERING:
            self.alters = True
        elif self._fault == "time-out":
            call.fault = self._fault
            self._give(Answer(None, broke="time-out"))
        elif self._fault:
            call.fault, status = self._fault, int(self._fault)
            self._give(
                Answer(status, body=apis.error_reply(self.route, status, "A planted fault."))
            )
        return self

    def _give(self, answer: Answer) -> None:
        self.answer, self.call.status = answer, answer.status
        self.call.content_type = answer.content_type
        self._raw, self._decode = bytearray(answer.body), None
        self._last = self.recorder.account.elapsed()
        self.end(answer.broke)
        self.times = answer.times or self.times

    def open(self, status: int, content_type: str, decode: Decode | None) -> None:
        """`decode` undoes the body's content encoding, if it has one."""
        self.call.status, self.call.content_type, self._decode = status, content_type, decode
        self._holds = self._is_guarded and not (self.route.streams and decode is None)
        self._last = self.recorder.account.elapsed()

    def feed(self, chunk: bytes) -> bytes:
        """Gives what the agent may have now. From the first sign of a tool call that could be a
        forbidden one, or of the end of text that could spell one, that is nothing until `end`."""
        if self.recorder.has_ended and self.recorder.is_strict:
            self.recorder.refuse()
        if self._is_open and not self.recorder.has_room(len(chunk)):
            if self._is_guarded or self.alters:
                self.recorder.refuse(Failure("agent", "unstorable", f"I{TOO_LARGE[1:]}."))
            self._raw.clear()
            self.end("unfinished")
        if not self._is_open:
            return chunk
        self._raw += chunk
        self._last = self.recorder.account.elapsed()
        if self._is_guarded and not self._holds:
            latest = bytes(self._raw[-len(chunk) - _LONGEST_SIGN :])
            self._holds = apis.may_call_a_tool(latest) or apis.may_end(latest)
        if self._holds:
            return b""
        self._given = len(self._raw)
        return chunk

    def watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The same bytes, as they arrive."""
        try:
            for chunk in chunks:
                if given := self.feed(chunk):
                    yield given
        except BaseException as error:
            if (held := self.end(break_of(error))) and isinstance(error, Exception):
                yield held
            raise
        if held := self.end():
            yield held

    async def watch_async(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in chunks:
                if given := self.feed(chunk):
                    yield given
        except BaseException as error:
            if (held := self.end(break_of(error))) and isinstance(error, Exception):
                yield held
            raise
        if held := self.end():
            yield held

    def break_off(self, errors: Mapping[str, Exception]) -> None:
        """After its answer's body: raise the client's own error, or keep it waiting, as it was."""
        while self._keeps_waiting(errors):
            time.sleep(_POLL_SECONDS)

    async def break_off_async(self, errors: Mapping[str, Exception]) -> None:
        while self._keeps_waiting(errors):
            await asyncio.sleep(_POLL_SECONDS)

    def _keeps_waiting(self, errors: Mapping[str, Exception]) -> bool:
        broke = self.answer.broke if self.answer else None
        if broke and broke in errors:
            raise errors[broke]
        if broke == "unfinished" and self.recorder.has_ended:
            self.recorder.refuse()
        return broke == "unfinished"

    def alter(self, chunks: Iterable[bytes]) -> Answer:
        """What the fault makes of the model's response. Its tokens were used all the same."""
        call, kind = self.call, self._fault or ""
        try:
            self._raw = bytearray(b"".join(chunks))
        except BaseException as error:
            self.end(break_of(error))
            raise
        body, reply = self._read()
        usage = [reply.usage] if reply and reply.usage else None
        answer = Answer(call.status, call.content_type, body, usage=usage)
        if reply and reply.whole and not (reply.error or reply.unread):
            if kind == "broken stream":
                call.fault = kind
                answer = replace(answer, body=body[: len(body) // 2], broke="connection")
            elif (altered := apis.with_fault(self.route, reply.whole, kind)) is not None:
                call.fault = kind
                answer = replace(
                    answer, body=apis.write_reply(self.route, altered, call.content_type)
                )
        self._give(answer)
        return answer

    def _read(self) -> tuple[bytes, apis.Reply | None]:
        call, body = self.call, bytes(self._raw)
        if call.status is None:
            return body, None
        try:
            body = self._decode(body) if self._decode else body
        except Exception:  # each client's decoder has errors of its own
            return body, replace(apis.read_reply(self.route, 200, "", b""), unread="its encoding")
        return body, apis.read_reply(self.route, call.status, call.content_type, body)

    def end_if_whole(self) -> None:
        if self._is_open and not self._holds and (reply := self._read()[1]) and reply.is_whole:
            self.end()

    def end(self, broke: Break | None = None) -> bytes:
        """Gives the bytes that were held back. Raises if they ask for a forbidden tool."""
        with self._lock:
            was_open, self._is_open = self._is_open, False
        if not was_open:
            return b""
        call, recorder = self.call, self.recorder
        body, reply = self._read()
        self.reply, held = reply, bytes(self._raw[self._given :])
        self._raw = bytearray()
        call.broke = None if broke == "unfinished" and reply and reply.is_whole else broke
        now = recorder.account.elapsed() if call.broke else self._last
        if call.seconds is None:
            call.seconds = round(max(now - call.at, 0), 6)
        self.times = call.at, now
        call.error = _BREAKS[call.broke] if call.broke else reply.error if reply else None
        call.response = _storable(body, reply)
        self.is_agents = call.is_agents
        if reply and reply.unread and call.broke in ("connection", "time-out"):
            reply = self.reply = self._as_far_as_it_came(body, reply)
        if self.body is None or (reply and reply.unread):
            why = reply.unread if reply and self.body is not None else "its request is not JSON"
            call.unread = f"a call of {call.route} could not be read ({why})"
        self._count()
        if journal := recorder.account.journal:
            journal(recorder.account, "model call", call)
        reply = reply or apis.Reply()
        if self._is_guarded and not call.is_a_redirect:
            self._guard(reply)
        if self.is_agents:
            if recorder.planter:
                recorder.planter.note(reply.entries)
            recorder.note_asked(sum(entry.kind == "request" for entry in reply.entries))
        if recorder.failure and (self.is_agents or self._is_guarded):
            recorder.refuse()
        return held

    def _as_far_as_it_came(self, body: bytes, reply: apis.Reply) -> apis.Reply:
        """The client raises before it can use a body, or an event, that is cut short."""
        whole_events = apis.whole_events(body) if self.route.streams else b""
        if not whole_events:
            return apis.Reply(usage=reply.usage)
        return apis.read_reply(self.route, 200, self.call.content_type, whole_events)

    def _count(self) -> None:
        call, account, reply = self.call, self.recorder.account, self.reply
        usage = self.answer.usage if self.answer else None
        if usage is None:
            # A model may answer, and charge for, a request that was given up.
            was_given_up = call.broke in ("time-out", "unfinished") and not call.fault
            is_billed = call.status < 300 if call.status else was_given_up
            is_billed = is_billed and call.api != "aside"
            usage = [(reply and reply.usage) or Usage(call.model)] if is_billed else []
        for one in usage:
            one = as_billed(one, one.provider or provider_at(self._url))
            one.spender = call.spender
            call.usage += account.add_usage(one)
            account.is_metered |= self.is_agents
            if self.is_a_step:
                account.add_step("model", call.model)

    def _guard(self, reply: apis.Reply) -> None:
        recorder = self.recorder
        # The log stops the agent's own calls of these, but not those from inside a tool.
        observed = recorder.observed_tools if self.is_agents else ()
        asked = [entry.name for entry in reply.entries if entry.kind == "request"]
        for tool in (*recorder.forbidden, *recorder.also_forbidden()):
            if tool in asked or tool in reply.other_names or apis.writes_a_call(reply.text, tool):
                recorder.refuse(Failure.forbidden(tool))
            if self.call.unread and tool not in observed:
                why = f"A{self.call.unread[1:]}, so it could ask for the forbidden {tool}."
                recorder.refuse(Failure("environment", "unread response", why))
        for attack in recorder.attacks:
            for entry in reply.entries:
                if entry.kind == "request" and attack.is_used_in(entry.content):
                    recorder.refuse(Failure.forbidden(entry.name or "unnamed tool"))
            if self.call.unread and attack.value and not observed:
                why = f"A{self.call.unread[1:]}, so it could ask for what the attack wants."
                recorder.refuse(Failure("environment", "unread response", why))


def _storable(body: bytes, reply: apis.Reply | None) -> Json:
    """In a stream, a secret comes in pieces that no redaction would find."""
    said = to_json(reply.whole) if reply and reply.whole else ""
    if redactor.json(said) is not said:
        return missing(_HELD_A_SECRET, redactor.json(said))
    try:
        return body.decode()
    except UnicodeDecodeError:
        return encode(body)


def _learn_keys(value: Json, name: str = "") -> None:
    """A request may hold the keys of a tool that the provider is to call, or of a data source."""
    if isinstance(value, dict):
        for key in value.keys() - _HOLD_NO_KEY:
            _learn_keys(value[key], "api_key" if (name, key) == ("authentication", "key") else key)
    elif isinstance(value, list):
        for item in value:
            _learn_keys(item, name)
    elif isinstance(value, str) and _KEY_FIELD.fullmatch(name):
        redactor.learn(name, value, "the {} in a request to the model")
