"""Answering a trial's requests from another's recording."""

import json
import re
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from evalpyramid._models.recording.answer import Answer
from evalpyramid._models.recording.differences import explain_miss, where_it_differs
from evalpyramid._models.recording.matching import Matcher
from evalpyramid._records.account import Account
from evalpyramid._records.evidence import Evidence, ModelCall, Recording
from evalpyramid._records.secrets import REDACTED
from evalpyramid._records.values import Json, decode, is_missing
from evalpyramid._traces import apis

# Two of these may be equal in one trial and not in the next, which two ids may not.
_MOMENT = re.compile(r"\d:\d\d|\d[-/.]\d\d?[-/.]\d|[A-Za-z]{3} \d|\d [A-Za-z]{3}|^\d{10}")


class Playback:
    """Each recorded call answers one request that equals its own, in the order that they began."""

    def __init__(
        self, recorded: Evidence, patterns: Sequence[str], account: Account, *, goes_live: bool
    ) -> None:
        self.why_missed = ""
        self.differed: str | None = None
        self._usage = recorded.usage
        self._recording = recording = recorded.recording or Recording()
        self._account = account
        self._goes_live = goes_live
        self._matcher = Matcher(patterns)
        self._waiting: dict[object, deque[tuple[ModelCall, list[str]]]] = defaultdict(deque)
        for call in (one for one in recording.calls if not one.is_a_redirect):
            key, values = self._matcher.read(recording.request_of(call))
            self._waiting[self._asked_of(call), key].append((call, values))
        self._renamed: dict[str, str] = {}  # what the patterns match: then, and now
        self._spans: list[tuple[float, float]] = []
        self._lock = threading.Lock()

    def _asked_of(self, call: ModelCall) -> object:
        """Only a replay that is to stand for new trials needs the same provider."""
        return (
            call.spender,
            call.api,
            call.route,
            (call.host, call.path) if self._goes_live else None,
        )

    @property
    def unplayed(self) -> list[ModelCall]:
        calls = (call for waiting in list(self._waiting.values()) for call, _ in waiting)
        return sorted(calls, key=lambda call: call.at)

    def go_live(self, where: str) -> None:
        """No recording can stand for what is asked next. A mere replay plays on."""
        if self._goes_live:
            self.differed = self.differed or where

    def take(self, call: ModelCall, body: Json, fault: str | None = None) -> Answer | None:
        """Fills `call` in, if it has a recording. `fault` is what would strike it today."""
        with self._lock:
            if self.differed:
                return None
            key, values = self._matcher.read(body)
            waiting = self._waiting[self._asked_of(call), key] if body is not None else deque()
            found = next((one for one in waiting if self._rename(one[1], values)), None)
            if found is None:
                self._miss(call, body, has_mixed_ids=bool(waiting))
                return None
            then = found[0]
            if why := self._why_unplayable(then, fault, call.timeout):
                self.differed, self.why_missed = why, f"It cannot be played: {why}."
                return None
            waiting.remove(found)
            call.replayed, call.fault, call.seconds = True, then.fault, then.seconds
            times = then.at, then.at + (then.seconds or 0)
            if then.spender != "simulated user" and then.broke != "unfinished":
                self._pass_time(*times)
            usage = [replace(self._usage[i], cost_usd=None, replayed=True) for i in then.usage]
            given = self._body_of(then)
            return Answer(then.status, then.content_type, given, then.broke, usage, times)

    def _why_unplayable(
        self, then: ModelCall, fault: str | None, timeout: float | None
    ) -> str | None:
        if is_missing(then.response):
            return str(then.response["value"])
        if REDACTED in str(then.response):
            return "a secret was taken out of the model's response"
        if self._goes_live and then.broke and not then.fault:
            return "the recorded response has no end"
        if (
            self._goes_live
            and timeout
            and timeout != then.timeout
            and timeout < (then.seconds or 0)
        ):
            return "the client's time-out"
        # Malformed arguments leave a response that has no tool call as it is.
        is_idle = fault == "malformed arguments" and not apis.may_call_a_tool(_bytes(then))
        if self._goes_live and then.fault != (None if is_idle else fault):
            return "the model's fault"
        return None

    def _rename(self, then: list[str], now: list[str]) -> bool:
        """Whether each id stands for one id throughout."""
        renamed = dict(self._renamed)
        for old, new in zip(then, now, strict=True):
            if renamed.setdefault(old, new) != new:
                if not _MOMENT.search(old):
                    return False
                renamed[old] = old  # which of them a response means cannot be told
        ids = [new for old, new in renamed.items() if not _MOMENT.search(old)]
        if len(set(ids)) < len(ids):
            return False
        self._renamed = renamed
        return True

    def _body_of(self, then: ModelCall) -> bytes:
        body = _bytes(then)
        changed = {old: new for old, new in self._renamed.items() if old != new}
        if not changed or then.status is None:
            return body
        olds = "|".join(map(re.escape, sorted(changed, key=len, reverse=True)))
        found = re.compile(rf"(?<![0-9])(?:{olds})(?![0-9])")

        def rename(text: str) -> str:
            return found.sub(lambda old: changed[old[0]], text)

        route = apis.route_of(then.route, self._recording.request_of(then))
        if route is None or (not route.streams and isinstance(then.response, str)):
            return rename(then.response).encode()
        # In a stream an id comes in pieces, so it is written anew.
        whole = apis.read_reply(route, then.status, then.content_type, body).whole
        text = json.dumps(whole, ensure_ascii=False)
        if then.error or not found.search(text):
            return body
        return apis.write_reply(route, json.loads(rename(text)), then.content_type)

    def _pass_time(self, start: float, end: float) -> None:
        """The trial's clock goes on as the call took, less what others took at the same time."""
        touching = [span for span in self._spans if span[0] < end and start < span[1]]
        joined = min([start, *(s for s, _ in touching)]), max([end, *(e for _, e in touching)])
        self._spans = [*(span for span in self._spans if span not in touching), joined]
        self._account.started -= joined[1] - joined[0] - sum(e - s for s, e in touching)

    def _miss(self, call: ModelCall, body: Json, *, has_mixed_ids: bool) -> None:
        recording, unplayed = self._recording, self.unplayed
        alike = [one for one in unplayed if one.spender == call.spender and one.request is not None]
        nearest = max(
            alike,
            key=lambda one: self._matcher.shared(recording.request_of(one), body),
            default=None,
        )
        then = recording.request_of(nearest) if nearest else None
        if has_mixed_ids:
            self.differed = "which id is used where"
        else:
            self.differed = where_it_differs(call, body, nearest, then, self._matcher)
        if any(one.request is None for one in unplayed):
            self.why_missed = "The recording lacks a request: it was too large, or not JSON."
        elif not self._goes_live:
            self.why_missed = explain_miss(call, body, nearest, then, self.differed, self._matcher)


def _bytes(call: ModelCall) -> bytes:
    body = decode(call.response)
    return body.encode(errors="replace") if isinstance(body, str) else bytes(body)
