"""A trial's evidence as it would be had the agent made other calls. Log and state stay in step."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from evalpyramid._environment.tools import Tools
from evalpyramid._introspection.safety import why_not_replayable
from evalpyramid._records.changes import applied, transitions
from evalpyramid._records.evidence import Call, Evidence
from evalpyramid._records.values import TAG, Json, decode, is_missing
from evalpyramid._running.job import Agent, Job, script_of
from evalpyramid._running.runner import run_one
from evalpyramid._tasks.task import Task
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
    """Tells what would have followed from other calls."""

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


class Rerun:
    """Makes the calls on a fresh environment."""

    replays = True

    def __init__(self, job: Job, recorded: Evidence) -> None:
        self.base = recorded
        self._job = replace(job, script=script_of(""), faults=(), must_be_fresh=True)

    @classmethod
    def if_faithful(cls, job: Job, recorded: Evidence) -> "Rerun | None":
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
                state = applied(state, real.state) if real.changed_state else state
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


class Inference:
    """Where calls may not be replayed, each is taken to change the state as it did before."""

    replays = False

    def __init__(self, recorded: Evidence) -> None:
        self._recorded = recorded
        self._changes: dict[int | None, tuple[Json, Json]] = {}  # by call: before and after
        state = recorded.initial_state
        origins = {id(call): index for index, call in enumerate(recorded.calls)}
        for call, before, state in transitions(recorded):
            self._changes[origins[id(call)]] = before, state
        self._without_a_call = state, recorded.state
        self.base = self._play(moves_of(recorded))

    def play(self, moves: Sequence[Move]) -> Evidence | None:
        return None if any(move.origin is None for move in moves) else self._play(moves)

    def _play(self, moves: Sequence[Move]) -> Evidence:
        state, log = self._recorded.initial_state, []
        for move in moves:
            if move.reaches_the_tool and move.origin in self._changes:
                arguments = move.call.arguments
                given = list(arguments.values()) if isinstance(arguments, dict) else []
                before, after = self._changes[move.origin]
                state = _Change(given, move.wrong).carry(before, after, state)
            log.append((move.call, state))
        before, after = self._without_a_call
        return assemble(self._recorded, log, _Change([], None).carry(before, after, state))


@dataclass(frozen=True)
class _Change:
    """What one call did to the state."""

    arguments: list[Json]
    wrong: tuple[Json, Json] | None

    def carry(self, before: Json, after: Json, onto: Json) -> Json:
        """Do to `onto` what turned `before` into `after`."""
        if before == after:
            return onto
        values = before, after, onto
        if self.wrong is None and before == onto:
            return after
        if all(type(value) is dict and not is_missing(value) for value in values):
            return self._carry_fields(*values)
        if all(type(value) is list for value in values):
            return self._carry_items(*values)
        if all(type(value) in (int, float) for value in values):
            assigned = before != 0 and self._mistaken(after) in self.arguments
            step = self._mistaken(abs(after - before)) * (1 if after > before else -1)
            return self._mistaken(after) if assigned else onto + step
        return self._mistaken(after)

    def _carry_fields(self, before: Json, after: Json, onto: Json) -> Json:
        result = {key: value for key, value in onto.items() if key in after or key not in before}
        for key, value in after.items():
            if key not in before:
                result[self._mistaken(key)] = self._mistaken(value)
            elif key in onto:
                result[key] = self.carry(before[key], value, onto[key])
        if result.get(TAG) in ("set", "frozenset"):
            result["value"] = sorted({repr(one): one for one in result["value"]}.values(), key=repr)
        elif result.get(TAG) == "dict":
            result["value"] = [*{repr(pair[0]): pair for pair in result["value"]}.values()]
        return result

    def _carry_items(self, before: Json, after: Json, onto: Json) -> Json:
        if len(before) == len(after) == len(onto):
            return [self.carry(*values) for values in zip(before, after, onto, strict=True)]
        added, result = list(after), list(onto)
        for item in before:
            if item in added:
                added.remove(item)
            elif item in result:
                result.remove(item)
        return [*result, *map(self._mistaken, added)]

    def _mistaken(self, value: Json) -> Json:
        """A value that the call wrote, with the wrong argument in place of the right one."""
        if self.wrong is None:
            return value
        right, wrong = self.wrong
        if type(value) is type(right) and value == right:
            return wrong
        if isinstance(value, dict):
            return {key: self._mistaken(item) for key, item in value.items()}
        return [*map(self._mistaken, value)] if isinstance(value, list) else value


def why_not_rebuilt(task: Task, job: Job, state: Json) -> str | None:
    if task.env_fixtures:
        return f"it is built from the fixture {task.env_fixtures[0]!r}"
    return why_not_replayable(job.env, state) if job.env else None
