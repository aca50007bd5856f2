"""The item of a task whose trials have worlds of their own.

Its trials are played before pytest's own protocol begins, each as a test with its own set-up and
tear-down. The item then goes through that protocol with no fixture of its own, only to report.
"""

import time
from collections.abc import Generator
from typing import Literal

import pytest

from evalpyramid._engine.played import Trouble
from evalpyramid._engine.run import Run
from evalpyramid._errors import Error
from evalpyramid._plugin import compat, verdicts
from evalpyramid._plugin.batches import Batches
from evalpyramid._plugin.collection import Collection, Place
from evalpyramid._plugin.player import PLAY, Player


class OwnWorlds:
    """A plugin of its own, whose hooks do nothing for any other item."""

    def __init__(self, run: Run, collection: Collection, batches: Batches, player: Player) -> None:
        self.is_preparing = False
        self._run = run
        self._collection = collection
        self._batches = batches
        self._player = player
        self._troubles: list[Trouble] = []  # of the item that is reporting
        self._seconds = 0.0

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        place = self._collection.places.get(item)
        if place and isinstance(item, pytest.Function) and PLAY in item.config.stash:
            item.config.stash[PLAY](self._player, item, place.task)
        if not place or place.task.world == "shared" or not isinstance(item, pytest.Function):
            return (yield)
        began = time.perf_counter()
        # A process that starts afresh sets up every fixture for itself.
        wider = place.task.world == "own" or not self._batches.fixtures.why_no_fork()
        troubles = self._play(item, place, wider=wider)
        self._troubles, self._seconds = troubles, time.perf_counter() - began
        try:
            with compat.with_fixtures(item, wider=wider):
                return (yield)
        finally:
            self._troubles, self._seconds = [], 0.0

    def _play(self, item: pytest.Function, place: Place, *, wider: bool) -> list[Trouble]:
        run, task = self._run, place.task
        if run.failure or not (self._batches.has_started(item) or self._prepare(item, wider)):
            return []
        try:
            self._batches.take(item, task, None)
        except Error as error:
            run.failure = str(error)
        except pytest.fail.Exception as error:  # from pytest-timeout, outside any phase
            return [Trouble("call", str(error), error=error)]
        numbers = [place.number] if task.is_ordinary else None
        return run.take_troubles(task, numbers)

    def _prepare(self, item: pytest.Function, wider: bool) -> bool:
        """Read its marks and set up its wider fixtures. If that fails, pytest will say so."""
        self.is_preparing = True
        try:
            with compat.with_fixtures(item, wider=wider):
                reports = compat.run_unreported(item, item.parent)
        finally:
            self.is_preparing = False
        return len(reports) == 3

    def verdict(self, item: pytest.Function, place: Place) -> verdicts.Verdict:
        __tracebackhide__ = True
        run, task, error = self._run, place.task, self._error_in("call")
        if run.failure:
            return verdicts.stopped(run.failure)
        grade = run.grade_of(task, place.number) if task.is_ordinary else None
        if error and grade is None:
            raise error
        if task.is_ordinary:
            return verdicts.of_ordinary_test(item, run, task, grade, error)
        return verdicts.of_task(item, run, task)

    def _error_in(self, when: Literal["setup", "call", "teardown"]) -> BaseException | None:
        troubles = [trouble for trouble in self._troubles if trouble.when == when]
        if not troubles or self._player.turn:
            return None
        trouble = min(troubles, key=lambda one: one.kind != "failure")
        if trouble.kind != "failure":
            ending = pytest.skip.Exception if trouble.kind == "skip" else pytest.xfail.Exception
            return trouble.error or ending(trouble.text)
        return trouble.error or verdicts.Failed(trouble.text, False)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_setup(self) -> None:
        __tracebackhide__ = True
        if error := self._error_in("setup"):
            raise error

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self) -> None:
        __tracebackhide__ = True
        if error := self._error_in("teardown"):
            raise error

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        report.duration += self._seconds if report.when == "call" else 0
        return report
