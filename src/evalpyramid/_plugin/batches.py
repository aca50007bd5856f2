"""In which world each task's trials run, and which tasks may run together.

pytest's items stay serial. The first task's item starts every later task that can safely start.
"""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pytest

from evalpyramid._engine.run import Run
from evalpyramid._grading.checklist import Checklist, SoftFailures
from evalpyramid._plugin import compat
from evalpyramid._plugin.collection import Collection, Place, will_skip
from evalpyramid._plugin.player import Player, Turn
from evalpyramid._records.describe import counted, shorten
from evalpyramid._tasks.task import Task

if TYPE_CHECKING:
    from evalpyramid._running.supervisor import Target

_IGNORE = "If trials do not need it, list it under ignore_fixtures."


class Batches:
    """Hands tasks to the run, at the turn of the first item that needs them."""

    def __init__(
        self, run: Run, collection: Collection, player: Player, soft_failures: SoftFailures
    ) -> None:
        self.fixtures = player.fixtures
        self._run = run
        self._collection = collection
        self._player = player
        self._soft_failures = soft_failures
        self._started: dict[pytest.Item, Task] = {}
        self._following: dict[pytest.Item, pytest.Item] = {}

    def choose_worlds(self) -> None:
        """A re-grade runs no agent, so nothing there needs a world of its own."""
        run, one_by_one = self._run, dict[str, set[str]]()
        may_ignore = False
        for item, place in self._collection.places.items() if run.mode.calls_agents else ():
            task = place.task
            if not isinstance(item, pytest.Function) or not (task.job or task.is_ordinary):
                continue
            isolate = run.settings.isolate if task.isolate is None else task.isolate
            if isolate and run.invocation.debugs:
                run.note("Trials were not isolated, since a debugger needs them in its process.")
            elif isolate and not compat.is_unittest(item):
                task.world = "isolated"
                self.fixtures.isolated.add(item)
            if task.job and task.world != "isolated" and (cause := self._needs_own_world(item)):
                task.world = "own"
                one_by_one.setdefault(cause, set()).add(task.record.id)
                may_ignore |= self.fixtures.are_unnamed(item)
        if run.settings.cluster and any(task.world != "shared" for task in self._collection.tasks):
            run.note(
                "Tasks that are isolated or have fixtures of their own did not use the cluster."
            )
        tasks = sum(map(len, one_by_one.values()))
        if tasks > 1 or any(
            t.world == "own" and t.record.trials > 1 for t in self._collection.tasks
        ):
            causes = shorten(", ".join(one_by_one), 120)
            run.note(
                f"The trials of {counted(tasks, 'task')} ran one at a time because of {causes}. "
                "--eval-isolate runs them together, each in a process of its own."
                + (f" {_IGNORE}" if may_ignore else "")
            )

    def _needs_own_world(self, item: pytest.Function) -> str | None:
        if own := self.fixtures.own(item):
            return f"the fixture {own[0]!r}"
        if spy := self._player.spies.may_be_read_by(item):
            return f"the fixture {spy!r} (a mock is read)"
        # A decorator may patch something for as long as its own test runs.
        ours = getattr(item.function, "evalpyramid_test", None)
        if ours is not item.function or hasattr(ours.__wrapped__, "__wrapped__"):
            return "a decorator"
        return None

    def has_started(self, item: pytest.Item) -> bool:
        return item in self._started

    def take(self, item: pytest.Function, task: Task, arguments: Mapping[str, Any] | None) -> None:
        """Returns once the item's task is complete, or the run has stopped."""
        if item not in self._started:
            if arguments is not None:
                task.bind(arguments, self._soft_failures)
            self._start(item)
        if task.world == "own":
            self._play_in_turn(item, task)
            return
        # Anything else that pytest runs might patch what a trial sees, so the batch ends first.
        others_run_on = self._following.get(item) in self._started
        awaited = [task] if others_run_on else [*self._started.values()]
        self._run.wait(awaited, others_run_on=others_run_on)

    def _play_in_turn(self, item: pytest.Function, task: Task) -> None:
        run = self._run
        while work := run.start(()).take():
            stored = run.start(()).stored_evidence(work)
            turn = Turn(task, work.number, stored, run.pay_for, work.replay, work.attack)
            turn.on_checked = lambda played, work=work: run.hand_in(work, played)  # type: ignore[misc]
            for trouble in self._player.play(item, turn).troubles:
                if trouble.fails_its_trial:
                    run.fail_trial(task, work.number, trouble.text)
            run.played(work, turn.played)

    def _start(self, first: pytest.Function) -> None:
        run, places = self._run, self._collection.places
        if not self._started:
            items = [item for item in first.session.items if item in places or not will_skip(item)]
            self._following = dict(itertools.pairwise(items))
        batch = {first: places[first]}
        isolated = batch[first].task.world == "isolated"
        why_no_fork = self.fixtures.why_no_fork() if isolated else None
        is_worker = run.invocation.shared_run is not None
        obstacles = [] if is_worker else self._extend(batch, first, afresh=bool(why_no_fork))
        for obstacle, count in () if self._started else Counter(obstacles).most_common(3):
            if obstacle != "fixtures or decorators of their own":  # which is said already
                run.note(
                    f"{counted(count, 'task')} could not run with the first ones because of "
                    f"{obstacle}." + (f" {_IGNORE}" if "fixture" in obstacle else "")
                )
        ordinary = [place for place in batch.values() if place.task.is_ordinary]
        scheduler = run.start(
            [place.task for place in batch.values() if not place.task.is_ordinary],
            f"{obstacles[0]} keeps tasks from running together" if obstacles else None,
        )
        run.plan.add_work(filter(None, (run.work_for(p.task, p.number) for p in ordinary)))
        if isolated:
            scheduler.isolate(self._target(batch, why_no_fork), fork=not why_no_fork)
        self._started |= {item: place.task for item, place in batch.items()}

    def _extend(
        self, batch: dict[pytest.Function, Place], first: pytest.Function, *, afresh: bool
    ) -> list[str]:
        """Add the later tasks that can start now. Gives what holds back each of the others."""
        world, intruders = batch[first].task.world, self.fixtures.intruders(first)
        if self._run.has_begun and (world == "own" or first in intruders.values()):
            return []
        obstacles = []
        item: pytest.Item | None = first
        while item and (item := self._following.get(item)):
            place = self._collection.places.get(item)
            if not place or item in self._started or not isinstance(item, pytest.Function):
                continue
            if place.task.is_ordinary and place.task.world != "isolated":
                continue
            if "own" in (world, place.task.world):
                obstacles.append("fixtures or decorators of their own")
            elif world != place.task.world:
                obstacles.append("isolating only some of them")
            elif not afresh and _warning_filters(item) != _warning_filters(first):
                obstacles.append("a filterwarnings mark")
            elif obstacle := None if afresh else self._obstacle(item, place.task, intruders):
                obstacles.append(obstacle)
            else:
                batch[item] = place
                if world == "shared":
                    place.task.bind(self.fixtures.arguments(item), self._soft_failures)
        return obstacles

    def _obstacle(
        self, item: pytest.Function, task: Task, intruders: dict[str, object]
    ) -> str | None:
        """What keeps a later item from starting now."""
        if any(isinstance(one, str) for one in compat.conditions(item, "skipif")):
            return "a skipif condition that is a string"
        if (
            task.world == "shared"
            and getattr(item.function, "evalpyramid_test", 0) != item.function
        ):
            return "a decorator above @ep.task"
        if name := self.fixtures.lacking(item, isolated=task.world == "isolated"):
            return f"the fixture {name!r}"
        ancestors = item.listchain() if intruders else ()
        return next((what for what, node in intruders.items() if node not in ancestors), None)

    def _target(self, batch: dict[pytest.Function, Place], why_no_fork: str | None) -> "Target":
        """What a trial's process does. Any item of an ordinary test serves for all its trials."""
        from evalpyramid._plugin.processes import FreshWorker, Inherited, play_in_own_process

        run, invocation = self._run, self._run.invocation
        items = {place.task.record.id: item for item, place in batch.items()}
        if why_no_fork:
            run.note(f"Each isolated trial started pytest afresh, which is slow: {why_no_fork}.")
            files = {task: (item.nodeid, item.path) for task, item in items.items()}
            arguments = [*invocation.arguments]
            return FreshWorker(arguments, invocation.directory, files, invocation.shows_output)
        renewed = self.fixtures.not_inheritable()
        for definition, why in renewed.items():
            run.note(f"Each isolated trial set up the fixture {definition.argname!r} again: {why}.")
        compat.prepare_to_fork(items.values())
        for item, place in batch.items():
            self._player.spies.prepare_to_fork(item)
            Checklist(place.task.test)  # its source is then read once, and not by each process
        inherited = Inherited(renewed)

        def play(order: Any, channel: Any) -> None:
            item = items[order.task]
            self.fixtures.isolated = set()  # this process forks no other
            play_in_own_process(self._player, item, batch[item].task, order, channel, inherited)

        return play


def _warning_filters(item: pytest.Item) -> list[object]:
    return [mark.args for mark in item.iter_markers("filterwarnings")]
