"""A trial's evidence as it would be had the agent made other calls. Log and state stay in step."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from evalpyramid._environment.tools import Tools
from evalpyramid._records.evidence import Call, Evidence
from evalpyramid._records.values import Json, decode
from evalpyramid._running.job import Agent, Job, script_of
from evalpyramid._running.runner import run_one
from evalpyramid._threads import on_loop


@dataclass(frozen=True)
class Move:
    """A call to make."""

    call: Call
    origin: int | None  # its index in the trial's log; None if it comes from another task
    wrong: tuple[Json, Json] | None = None  # a value in its arguments, and what replaced it

    @property
    def reaches_the_tool(self) -> bool:
        """If not, it is logged as it was recorded: it failed, or a fault answered for the tool."""
        call = self.call
        intercepted = (call.fault or "").endswith("before its effect")
        return call.changed_state or not (call.error or intercepted or call.finished is None)


class World(Protocol):
    base: Evidence  # the trial itself, as this world tells it
    replays: bool  # results come from the tools, and are not assumed

    def play(self, moves: Sequence[Move]) -> Evidence | None:
        """None if what would follow cannot be told."""


def moves_of(evidence: Evidence) -> list[Move]:
    return [Move(call, index) for index, call in enumerate(evidence.calls)]


def assemble(recorded: Evidence, calls: Sequence[tuple[Call, Json]], final: Json) -> Evidence:
    """From each call with the state after it, one call at a time."""
    log, state, turn = [], recorded.initial_state, 0
    for index, (call, after) in enumerate(calls):
        changed, turn = after != state, max(turn, call.turn)
        ticks: Any = {"began": 2 * index + 1, "finished": call.finished and 2 * index + 2}
        log.append(
            replace(
                call, **ticks, turn=turn, changed_state=changed, state=after if changed else None
            )
        )
        state = after
    return replace(recorded, calls=log, state=final)


class Replay:
    """Makes the calls on a fresh environment."""

    replays = True

    def __init__(self, job: Job, recorded: Evidence) -> None:
        self.base = recorded
        self._job = replace(job, script=script_of(""), faults=(), must_be_fresh=True)

    @classmethod
    def if_faithful(cls, job: Job, recorded: Evidence) -> "Replay | None":
        """None unless the recorded calls give the recorded results and state, twice over."""
        world = cls(replace(job, max_calls=job.max_calls + 1), recorded)
        for _ in range(2):
            again = world.play(moves_of(recorded))
            if again is None or _facts(again) != _facts(recorded):
                return None
            world.base = again
        return world

    def play(self, moves: Sequence[Move]) -> Evidence | None:
        calls = [move.call for move in moves if move.reaches_the_tool]
        player = Agent(lambda tools: _make(calls, tools))
        played = run_one(replace(self._job, agent=player), 0).result()
        if played.error or played.initial_state != self.base.initial_state:
            return None
        made, state, log = iter(played.calls), played.initial_state, []
        for move in moves:
            call = move.call
            if move.reaches_the_tool:
                if (real := next(made, None)) is None:
                    return None
                state = real.state if real.changed_state else state
                call = call if call.fault else replace(call, result=real.result, error=real.error)
            log.append((call, state))
        return assemble(self.base, log, played.state)


def _facts(evidence: Evidence) -> Json:
    return evidence.state, [(call.result, call.error) for call in evidence.calls]


def _make(calls: Sequence[Call], tools: Tools) -> str:
    for call in calls:
        try:
            result = tools[call.name](**decode(call.arguments))
            if inspect.isawaitable(result):
                on_loop(result).result()
        except Exception:
            continue  # it is in the log, and the agent that is being imitated went on
    return ""
