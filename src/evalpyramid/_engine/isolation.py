"""Trials in processes of their own: what such a process is told, and what it sends back."""

import base64
import contextlib
import json
import pickle
import signal
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

import cloudpickle

from evalpyramid._engine.modes import Work
from evalpyramid._engine.played import Played
from evalpyramid._errors import StopRun
from evalpyramid._grading.checklist import Checklist, DeferredCheck
from evalpyramid._records.attacks import Attack
from evalpyramid._records.evidence import Evidence, Failure
from evalpyramid._records.secrets import redactor
from evalpyramid._running.handover import pack_evidence, recover, unpack_evidence
from evalpyramid._running.job import Replay
from evalpyramid._running.supervisor import Channel, Ended, Supervisor, Target

_RESULT = b"result "


class Order(NamedTuple):
    """One trial for a process to play."""

    task: str
    number: int
    seconds: float  # that the process has, until its agent starts
    stored: str | None = None  # evidence, in place of running the agent
    replay: Replay | None = None
    attack: Attack | None = None


def send_back(played: Played, channel: Channel) -> None:
    """The secrets that a trial's fixtures set are known only here, so they are hidden here."""
    results = [replace(one, message=redactor.text(one.message)) for one in played.checklist.results]
    deferred = []
    for check in played.checklist.deferred:
        try:
            deferred.append(cloudpickle.dumps(check))
        except Exception as error:  # whatever the judge holds may raise anything
            message = (
                f"Its judge cannot leave the trial's process ({error}). Define it in a module, "
                "and not from a fixture."
            )
            results.append(replace(check.unasked("unknown"), erred="judge", message=message))
    troubles = [replace(t, text=redactor.text(t.text), error=None) for t in played.troubles]
    evidence = played.evidence and pack_evidence(played.evidence)
    scores = {redactor.text(name): one for name, one in played.checklist.scores.items()}
    parts = evidence, results, deferred, scores, troubles, played.reads, played.learnt
    channel.send(_RESULT + base64.b64encode(pickle.dumps(parts)))


def _received(ended: Ended) -> Played:
    events = [json.loads(line) for line in ended.messages if not line.startswith(_RESULT)]
    if len(events) == len(ended.messages):
        return Played(recover(events, _failure(ended.status, has_begun=bool(events))))
    result = next(line for line in ended.messages if line.startswith(_RESULT))
    evidence, results, deferred, scores, *rest = pickle.loads(
        base64.b64decode(result.removeprefix(_RESULT))
    )
    played = Played(evidence and unpack_evidence(evidence), Checklist(), *rest)
    played.checklist.results, played.checklist.scores = results, scores
    played.checklist.deferred = list[DeferredCheck](map(pickle.loads, deferred))
    return played


def _failure(status: int | None, *, has_begun: bool) -> Failure:
    who: Literal["agent", "environment"] = "agent" if has_begun else "environment"
    if status is None:
        return Failure(who, "time-out", "It had not finished in time, and its process was killed.")
    how = f"exited with status {status}"
    with contextlib.suppress(ValueError):
        how = f"was ended by {signal.Signals(-status).name}"
    hint = " It may have run out of memory." if how.endswith("SIGKILL") else ""
    return Failure(who, "crash", f"Its process {how} before the trial was over.{hint}")


class ProcessRunner:
    """As a `Runner`, but a trial comes back checked, since its body must see the same world."""

    def __init__(
        self,
        target: Target,
        concurrency: int,
        deliver: Callable[[tuple[int, Played] | StopRun], None],
        *,
        fork: bool,
    ) -> None:
        self._supervisor = Supervisor(target, fork=fork)
        self._concurrency = concurrency
        self._deliver = deliver
        self._waiting: deque[tuple[int, Order]] = deque()
        self._active: set[int] = set()
        self._closing = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="evalpyramid-trials", daemon=True)
        self._thread.start()

    def submit(self, ticket: int, work: Work, seconds: float, stored: Evidence | None) -> None:
        packed = pack_evidence(stored) if stored else None
        order = Order(work.task.record.id, work.number, seconds, packed, work.replay, work.attack)
        self._waiting.append((ticket, order))
        self._start_next()

    def _start_next(self) -> None:
        with self._lock:
            while self._waiting and len(self._active) < self._concurrency and not self._closing:
                ticket, order = self._waiting.popleft()
                self._active.add(ticket)
                self._supervisor.start(ticket, order, order.seconds)

    def _run(self) -> None:
        try:
            for ended in self._supervisor.ended():
                played = _received(ended)
                self._active.discard(ended.ticket)
                self._deliver((ended.ticket, played))
                self._start_next()
            why = "it was killed"
        except Exception as error:
            why = f"{type(error).__name__}: {error}"
        if not self._closing:
            self._closing = True
            self._deliver(StopRun(f"The supervisor of isolated trials was lost ({why})."))
            for ticket in self._active:  # they stay pending
                self._deliver((ticket, Played()))

    def withdraw(self) -> list[int]:
        with self._lock:
            tickets = [ticket for ticket, _ in self._waiting]
            self._waiting.clear()
        return tickets

    def close(self) -> None:
        with self._lock:
            self._closing = True
        self._supervisor.stop()
        self._thread.join()
        self._supervisor.close()
