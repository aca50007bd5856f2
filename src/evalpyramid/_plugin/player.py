"""Playing one trial as a test of its own: set-up, agent, body and tear-down, with no report."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, cast

import pytest

from evalpyramid._engine.inline import InlineTrial
from evalpyramid._engine.played import Played, Trouble
from evalpyramid._engine.run import Run
from evalpyramid._grading.checklist import SoftFailures
from evalpyramid._plugin import Listener, compat
from evalpyramid._plugin.collection import Collection, names_ep_run
from evalpyramid._plugin.fixtures import Fixtures
from evalpyramid._plugin.spies import Spies
from evalpyramid._records.attacks import Attack
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import BODY_CHECK
from evalpyramid._running import logs
from evalpyramid._running.job import Job, Replay
from evalpyramid._running.runner import run_here, run_one
from evalpyramid._tasks.task import Task, trial_seed

_CAPTURES = {"capsys", "capsysbinary", "capfd", "capfdbinary", "capteesys"}


@dataclass
class Turn:
    """One execution of an item for one of its trials."""

    task: Task
    number: int
    stored: Evidence | None
    pay_for: Callable[[Evidence], Evidence]
    replay: Replay | None = None
    attack: Attack | None = None
    # Called before the tear-down, since a judge may need what the fixtures have set up.
    on_checked: Callable[[Played], object] = lambda _: None
    played: Played = field(default_factory=Played)
    inline: InlineTrial | None = None
    is_isolated: bool = False

    def admit(self, task: Task, job: Job) -> bool:
        """It was admitted as a whole."""
        self.played.learnt |= task.learn_from(job)
        return True


class Player:
    """The session asks it first, whenever a test calls for an agent or ends a phase."""

    def __init__(
        self, run: Run, collection: Collection, listener: Listener, soft_failures: SoftFailures
    ) -> None:
        self._listener = listener
        self.turn: Turn | None = None
        self.run = run
        self.fixtures = Fixtures(run.settings.ignore_fixtures)
        self.spies = Spies(self.fixtures, collection)
        self._soft_failures = soft_failures

    def play(self, item: pytest.Function, turn: Turn, *, is_last: bool = False) -> Played:
        """Wider fixtures stay set up, unless it `is_last` in its process."""
        settings, self.turn = self.run.settings, turn
        self._listener.item = item  # a fork may have been made at another's turn
        if turn.task.is_ordinary:
            turn.inline = InlineTrial(
                settings,
                turn.task,
                turn.number,
                stored=turn.stored,
                replay=turn.replay,
                payer=turn,
                soft_failures=self._soft_failures,
            )
        try:
            reports = compat.run_unreported(item, None if is_last else item.parent)
        finally:
            self.turn = None
            if turn.inline:
                turn.inline.abandon()
        for report in (report for report in reports if report.failed):
            for trouble in (one for one in turn.played.troubles if one.when == report.when):
                cause = compat.cause_of(report).partition("\n")[0]
                trouble.text = f"{cause}\n\n{report.longreprtext}"
        if misled := self.spies.take_misled():
            turn.played.troubles.append(Trouble("teardown", misled))
        return turn.played

    def run_task(self, turn: Turn, arguments: Mapping[str, Any]) -> None:
        is_captured = not _CAPTURES.isdisjoint(getattr(self._listener.item, "fixturenames", ()))

        def run_agent(job: Job) -> Evidence:
            if turn.stored is None:
                seed = trial_seed(self.run.settings.seed, turn.task.record.id, turn.number)
                job = job.for_trial(turn.replay, turn.attack)
                with logs.captured(echo=self.run.invocation.shows_output or is_captured):
                    turn.stored = turn.pay_for(self._run_agent(job, seed))
            turn.played.evidence = turn.stored
            return turn.stored

        if turn.played.evidence is None:  # a decorator may call the test again
            turn.played.checklist = turn.task.play(
                turn.number, arguments, self._soft_failures, run_agent
            )

    def _run_agent(self, job: Job, seed: int) -> Evidence:
        """What async fixtures have made works only while their event loop runs."""
        if (loop := self.fixtures.event_loop()) is None:
            return run_here(job, seed)
        trial = run_one(job, seed, loop)
        try:
            return loop.run_until_complete(asyncio.wrap_future(trial, loop=loop))
        finally:
            trial.cancel()

    def phase_ended(self, turn: Turn, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        error, played, inline = compat.error_of(item, call), turn.played, turn.inline
        when = cast("Literal['setup', 'call', 'teardown']", call.when)
        if when == "setup":
            self.spies.trial_begins(cast(pytest.Function, item))
        elif when == "call":
            self.spies.trial_ends(cast(pytest.Function, item), is_isolated=turn.is_isolated)
        if error is not None:
            trouble = Trouble(when, str(error), error=error)
            if compat.is_skip(error) or isinstance(error, pytest.xfail.Exception):
                trouble.kind = "skip" if compat.is_skip(error) else "xfail"
            played.troubles.append(trouble)
        if when == "teardown" or (when == "setup" and error is None):
            return
        if inline and (inline.parts or (when == "call" and not compat.is_skip(error))):
            inline.close(error, lambda: names_ep_run(item))
            played.evidence, played.checklist = inline.evidence, inline.checklist
        elif played.evidence and error:  # of a decorator above @ep.task, as it ended
            played.checklist.record(played.checklist.unique(BODY_CHECK), error, mandatory=True)
            played.troubles.pop()
        elif not played.evidence and not error:
            why = "A decorator never called the test, so its agent was not run."
            stopped = played.checklist.first_error
            played.troubles.append(Trouble(when, str(stopped or why), error=stopped))
        turn.on_checked(played)


# In a worker that was started afresh: plays the one trial that it is there for, and exits.
PLAY = pytest.StashKey[Callable[[Player, pytest.Function, Task], NoReturn]]()
