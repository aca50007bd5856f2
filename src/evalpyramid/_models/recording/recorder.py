"""One trial's model calls, and whose a call is. Every trial has a recorder, so this is light."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal, NoReturn

from evalpyramid._errors import TrialError
from evalpyramid._records.account import Account, current_account
from evalpyramid._records.attacks import Attack
from evalpyramid._records.evidence import Failure, ModelCall, Recording, Spender, Usage
from evalpyramid._records.values import Json, to_json

if TYPE_CHECKING:
    from evalpyramid._models.recording.exchange import Exchange
    from evalpyramid._models.recording.planting import Planter
    from evalpyramid._models.recording.playback import Playback

MAX_RECORDING = 50_000_000  # characters in one trial's requests, each piece once, and responses
TOO_LARGE = f"its model calls came to more than {MAX_RECORDING:,} characters, which is the limit"
UNOWNED = (
    "a model was called by a thread or task that serves several trials, or that none started, so "
    "there is no telling whose call it was. Give each trial a process of its own with "
    "isolate=True or --eval-isolate"
)


class Recorder:
    """As it is, it counts what a judge's function uses. A trial's knows more of its calls."""

    forbidden: Sequence[str] = ()
    also_forbidden: Callable[[], Sequence[str]] = list  # asked anew at each response
    attacks: Sequence[Attack] = ()  # a call that uses the value of one is stopped too
    planter: "Planter | None" = None  # of those whose tools are not observed
    observed_tools: Sequence[str] = ()
    playback: "Playback | None" = None
    is_offline = False  # no request may reach a model
    failure: Failure | None = None  # what it ended the trial with
    size = 0

    def __init__(self, account: Account) -> None:
        self.account = account
        self.exchanges: list[Exchange] = []
        self.recording: Recording | None = None
        self._places: dict[str, int] = {}  # of the pieces, by their JSON
        self._lock = threading.Lock()

    def spender(self) -> Spender | None:
        """Whose code is calling. None if it may be working for another trial."""
        return "judge"

    def guards(self, spender: Spender) -> bool:
        """Whether a response to the calling code could set off a tool call that must be stopped."""
        return False

    def admit(self, spender: Spender) -> bool:
        """Whether a call is recorded. Raises if it must not be made."""
        if self.has_ended and (self.is_offline or self.guards(spender)):
            self.refuse()
        return not self.has_ended

    def fault_for(self, call: ModelCall) -> str | None:
        """The kind that is to strike this call of the agent's, which has been added."""
        return None

    def note_asked(self, calls: int) -> None:
        """The agent's model has asked for so many more tool calls."""

    @property
    def has_ended(self) -> bool:
        return self.account.closed or self.failure is not None

    @property
    def is_strict(self) -> bool:
        """Whether a call that it does not see would do harm, and not only be unknown."""
        return self.is_offline or self.stops_calls

    @property
    def stops_calls(self) -> bool:
        return bool(self.forbidden or self.attacks)

    def fail(self, failure: Failure) -> None:
        """End the trial, whatever the agent goes on to do."""
        self.failure = self.failure or failure

    def refuse(self, failure: Failure | None = None) -> NoReturn:
        if failure:
            self.fail(failure)
        why = self.failure or Failure(
            "agent", "crash", "Its trial has ended, so no model is asked."
        )
        raise TrialError(why.message, who=why.who, kind=why.kind)

    def add(self, call: ModelCall, body: Json, exchange: "Exchange | None" = None) -> None:
        """Keep a call with its request."""
        with self._lock:
            recording = self.recording = self.recording or Recording()
            known = len(recording.pieces)
            if isinstance(body, dict) and self.has_room(0):
                call.request = {key: self._refer_to(one, recording) for key, one in body.items()}
            call.turn, call.at = self.account.turn, self.account.elapsed()
            recording.calls.append(call)
            self.exchanges += [exchange] if exchange else []
            if journal := self.account.journal:
                journal(self.account, "pieces", recording.pieces[known:])

    def _refer_to(self, value: Json, recording: Recording) -> int | list[int]:
        if not isinstance(value, list):
            return self._place(value, recording)
        runs: list[int] = []
        for place in (self._place(item, recording) for item in value):
            if runs and runs[-1] == place:
                runs[-1] += 1
            else:
                runs += [place, place + 1]
        return runs

    def _place(self, piece: Json, recording: Recording) -> int:
        place = self._places.setdefault(text := to_json(piece), len(recording.pieces))
        if place == len(recording.pieces):
            recording.pieces.append(piece)
            self.size += len(text)
        return place

    def has_room(self, more: int) -> bool:
        self.size += more
        if self.size > MAX_RECORDING:
            self.lose(TOO_LARGE)
        return self.size <= MAX_RECORDING

    def lose(self, why: str) -> None:
        """The agent may have made a call that is not kept."""
        self.recording = self.recording or Recording()
        self.recording.gap = self.recording.gap or why

    def catch_up(self) -> None:
        """A client may stop at a stream's last event, and close it later or never."""
        for exchange in self.exchanges:
            exchange.end_if_whole()

    def close(self) -> None:
        """Before its account is closed."""
        for exchange in self.exchanges:
            with contextlib.suppress(TrialError):
                exchange.end("unfinished")
        if (
            self.recording
            and self.recording.gap not in (None, TOO_LARGE)
            and self.recording.agent_calls
        ):
            self.account.add_usage(Usage())


# False: what is sent from here is ours, or is being recorded already.
current_recorder: ContextVar[Recorder | Literal[False] | None] = ContextVar(
    "evalpyramid_recorder", default=None
)
# Those of Python agents that are at work, each with whether the calling thread could be its own.
running: dict[Recorder, Callable[[], bool]] = {}


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    token = current_recorder.set(False)
    try:
        yield
    finally:
        current_recorder.reset(token)


def may_be_watched() -> bool:
    recorder = current_recorder.get()
    return bool(running) if recorder is None else recorder is not False


def find_caller() -> tuple[Recorder, Spender] | None:
    """Who is making a model call. Raises if it must not be made."""
    recorder = current_recorder.get()
    if recorder is False:
        return None
    spender = recorder.spender() if recorder else None
    if recorder and spender:
        return (recorder, spender) if recorder.admit(spender) else None
    others = [other for other, could_be in list(running.items()) if recorder or could_be()]
    if recorder is None and current_account.get() is not None:
        return None
    if len(others) == 1 and (others[0] is recorder or others[0].account.journal):
        return others[0], "agent"  # no other trial is there to be served
    for other in others:
        other.lose(UNOWNED)
    strict = [one for one in (*others, recorder) if one and one.is_strict]
    for one in strict:
        one.fail(Failure("environment", "lost context", f"A{UNOWNED[1:]}."))
    return strict[0].refuse() if strict else None
