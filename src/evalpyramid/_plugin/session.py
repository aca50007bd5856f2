"""The plugin's hooks, for a pytest run that has tasks. They translate to the engine and back."""

import abc
import contextlib
import threading
from collections.abc import Callable, Generator, Mapping
from functools import partial
from types import ModuleType
from typing import Any

import pytest

from evalpyramid._engine.announcement import announcement, planned_trials
from evalpyramid._engine.inline import InlineTrial
from evalpyramid._engine.ordinary import begin_trial, grade_trial
from evalpyramid._engine.run import Invocation, Run
from evalpyramid._errors import Error, StopRun
from evalpyramid._gate.comparison import NEEDS_THE_MARK
from evalpyramid._introspection.watching import ANYONE
from evalpyramid._plugin import Listener, compat, verdicts, watch_reads
from evalpyramid._plugin.batches import Batches
from evalpyramid._plugin.collection import Collection, Place, names_ep_run
from evalpyramid._plugin.ending import STOPPED, Ending, runs_no_test
from evalpyramid._plugin.outcomes import STATUS, TASK
from evalpyramid._plugin.player import PLAY, Player
from evalpyramid._plugin.progress import Progress
from evalpyramid._plugin.redaction import Redaction
from evalpyramid._plugin.worlds import OwnWorlds
from evalpyramid._records.runs import Problem
from evalpyramid._running.live import current_trial
from evalpyramid._tasks.task import Task


class Session(abc.ABC):
    """Finds the tasks among the items. What is done with each is for a run or an audit to say."""

    _make_run: Callable[..., Run] = Run

    def __init__(
        self, config: pytest.Config, listener: Listener, options: Mapping[str, Any]
    ) -> None:
        self._config = config
        self._listener = listener
        self._failed_subtests: list[str] = []
        timer = compat.TestTimer()
        config.pluginmanager.register(timer)
        self._progress = Progress(timer.restart)
        invocation = Invocation(
            config.rootpath,
            config.invocation_params.dir,
            [str(argument) for argument in config.invocation_params.args],
            options,
            *compat.shared_run(config),
            shows_output=config.getoption("capture") == "no",
            debugs=bool(config.getoption("usepdb", False)),
        )
        try:
            self.run = self._make_run(
                invocation, self._progress, watch_reads(config), listener.run_id
            )
        except Error as error:
            raise pytest.UsageError(str(error)) from None
        self.collection = Collection(config, self.run)
        config.add_cleanup(self.run.release)

    def _is_subtest(self, call: pytest.CallInfo[None]) -> bool:
        """A report that is made while the test runs is a subtest's. Its failure is the trial's."""
        calling = self._listener.phase == "call"
        error = call.excinfo.value if call.excinfo and calling else None
        if error and not compat.is_skip(error) and not isinstance(error, pytest.xfail.Exception):
            self._failed_subtests.append(f"A subtest failed: {error}")
        return calling

    def _soft_failures(self) -> list[str]:
        if not self._failed_subtests:
            return compat.take_soft_failures()
        taken, self._failed_subtests = self._failed_subtests, []
        return taken + compat.take_soft_failures()

    def keep_failure(self, node: str) -> None:
        if not self.run.invocation.shared_run and self.run.is_stored:
            self.run.add_problem(Problem(node, *self._listener.outcomes.failures[node]))

    def run_task(self, arguments: Mapping[str, Any]) -> None:
        """Called by a task's test, with the fixtures that pytest has set up for it."""
        item = self._listener.item
        if self.run.failure:
            pytest.fail(self.run.failure, pytrace=False)
        if not isinstance(item, pytest.Function) or not (
            task := self.collection.declared_task(item)
        ):
            raise Error("A task cannot be called from another test. Use ep.run() there.")
        self._take_turn(item, task, arguments)

    @abc.abstractmethod
    def _take_turn(
        self, item: pytest.Function, task: Task, arguments: Mapping[str, Any]
    ) -> None: ...

    @abc.abstractmethod
    def inline_trial(self) -> InlineTrial:
        """The one that an `ep.run` in the test under way belongs to."""


class RunSession(Session):
    """Runs the tasks, and has each item report on its trials."""

    def __init__(
        self, config: pytest.Config, listener: Listener, options: Mapping[str, Any]
    ) -> None:
        super().__init__(config, listener, options)
        self._player = Player(self.run, self.collection, listener, self._soft_failures)
        self._batches = Batches(self.run, self.collection, self._player, self._soft_failures)
        self._worlds = OwnWorlds(self.run, self.collection, self._batches, self._player)
        self._ending = Ending(config, listener, self.run)
        self._redaction = Redaction(config, listener)
        self._inline: InlineTrial | None = None
        self._uncounted: set[pytest.Item] = set()  # they ran an agent, and are no task
        self._inline_lock = threading.RLock()
        self._status: verdicts.Status | None = None  # of the item under way, once it has one
        self._announcement: list[str] = []
        if select := self.run.settings.select:
            chosen = filter(None, (config.option.markexpr, select))
            config.option.markexpr = " and ".join(f"({expression})" for expression in chosen)
        for plugin in (self, self._batches.fixtures, self._worlds, self._ending, self._redaction):
            config.pluginmanager.register(plugin)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        self.collection.place(items)
        yield
        if self.run.mode.earlier and PLAY not in self._config.stash:
            try:
                wanted = {item: self.collection.is_wanted(item) for item in items}
            except Error as error:
                raise pytest.UsageError(str(error)) from None
            self._config.hook.pytest_deselected(items=[item for item in items if not wanted[item]])
            items[:] = filter(wanted.get, items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.collection.settle(session.items)
        if runs_no_test(self._config) or PLAY in self._config.stash:
            return
        try:
            if self.collection.needs_decision:
                self._open()
        except Error as error:
            if not self.run.invocation.shared_run:
                self._ending.refused = True
                raise pytest.UsageError(str(error)) from None
            self.run.failure = str(error)  # a worker can speak only through its tests

    def _open(self) -> None:
        run, collection = self.run, self.collection
        if compat.runs_on_every_worker(self._config):
            raise Error(
                "--dist each would run the same trials on every worker, and a run holds each trial "
                "once. Use --dist load, or make a run of its own for each platform."
            )
        for plugin in self._config.pluginmanager.get_plugins():
            # Only one conftest.py may be left among the loaded modules.
            if isinstance(plugin, ModuleType) and plugin.__name__.endswith("conftest"):
                watch_reads(self._config).read(str(plugin.__file__), ANYONE)
        run.open(collection.tasks, collection.selection())
        self._batches.choose_worlds()
        for note in collection.notes():
            run.note(note)
        self._progress.planned = planned_trials(run)
        if (
            collection.places
            and not run.invocation.shared_run
            and self._config.get_verbosity() >= 0
        ):
            self._announcement = [f"evalpyramid: {announcement(run)}"]

    def pytest_report_collectionfinish(self) -> list[str]:
        return self._announcement

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        if not self.run.invocation.shared_run:
            self._progress.attach()
        try:
            return (yield)
        finally:
            self._progress.detach()

    def pytest_enter_pdb(self) -> None:
        """At a breakpoint in an agent, the prompt is no part of its output, and its clock stops."""
        self.run.stop_capturing()
        if live := current_trial.get():
            live.log.deadline = float("inf")

    def _end_item(self) -> None:
        if self._inline:
            self._inline.abandon()
        self._inline, self._status, self._failed_subtests = None, None, []

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if refusal := self.collection.refusals.get(item):
            pytest.fail(refusal, pytrace=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        """An ordinary test is watched from its start, since it may never get to run its agent."""
        place = self.collection.places.get(item)
        if place and place.task.is_ordinary and place.task.world == "shared" and self.run.is_open:
            with contextlib.suppress(Error):  # it is raised again where the test is concluded
                self.inline_trial()

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """A test whose trials have worlds of their own is called in those. Here it only reports."""
        __tracebackhide__ = True
        place = self.collection.places.get(pyfuncitem)
        if place is None or place.task.world == "shared" or self._player.turn:
            return None
        if not self._worlds.is_preparing:
            self._report(lambda: self._worlds.verdict(pyfuncitem, place))
        return True

    def _take_turn(self, item: pytest.Function, task: Task, arguments: Mapping[str, Any]) -> None:
        __tracebackhide__ = True

        def verdict() -> verdicts.Verdict:
            self._batches.take(item, task, arguments)
            return verdicts.of_task(item, self.run, task)

        if self._player.turn:
            self._player.run_task(self._player.turn, arguments)
        else:
            self._report(verdict)

    def _report(self, verdict: Callable[[], verdicts.Verdict]) -> None:
        __tracebackhide__ = True
        try:
            self._status, error = verdict()
        except Error as failure:
            self._status, error = self._stop(failure)
        finally:
            self._progress.clear()
        if error:
            raise error

    def _stop(self, error: Error) -> verdicts.Verdict:
        self.run.failure = str(error)
        return verdicts.stopped(str(error))

    def inline_trial(self) -> InlineTrial:
        self._redaction.cover_current_test()
        if turn := self._player.turn:
            counts = turn.inline and self._listener.phase != "teardown"
            return turn.inline if turn.inline and counts else InlineTrial(self.run.settings)
        with self._inline_lock:  # a test may call `ep.run` from several threads
            self._inline = self._inline or self._begin_inline()
            if (item := self._listener.item) and item in self._uncounted:
                return InlineTrial(self.run.settings, ran=partial(self.run.unmet.add, item.nodeid))
            return self._inline or InlineTrial(self.run.settings)

    def _begin_inline(self) -> InlineTrial | None:
        """None where the trial cannot count, so that what does not pass raises at once."""
        item, run = self._listener.item, self.run
        if run.failure:
            raise Error(run.failure)
        if not isinstance(item, pytest.Function) or self.collection.declared_task(item):
            return None
        if self._listener.phase == "teardown":
            if not run.mode.calls_agents:
                pytest.skip("a re-grade calls no agent")
            return None
        if (place := self.collection.places.get(item)) is None:
            if not run.mode.calls_agents:
                pytest.skip("its agent run is not in the stored run")
            if not run.is_open:
                self._open()
            if run.plan.policy.confidence is not None:
                # One trial, found this late, is no part of the statistical test.
                self._uncounted.add(item)
                if item.nodeid in (run.plan.policy.baseline or {}).get("tasks", ()):
                    run.note(NEEDS_THE_MARK)
                return None
            place = self.collection.place_unmarked(item)
            run.save(place.task)
        return begin_trial(run, place.task, place.number, self._soft_failures)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        place = self.collection.places.get(item) or self.collection.skipping.get(item)
        is_subtest = self._is_subtest(call)
        turn = self._player.turn
        is_shared = place is not None and place.task.world == "shared"
        counts = (
            self.run.is_open and item in self.collection.places and is_shared and not is_subtest
        )
        inline = turn.inline if turn else self._inline
        has_trial = self.collection.declared_task(item) or (inline and inline.parts)
        if is_subtest and has_trial and self._failed_subtests and call.excinfo:
            # Left as a failure of its own, no threshold could tolerate it and no retry replace it.
            compat.end_in(call, pytest.skip.Exception("its failure is counted in the trial"))
        if turn and not is_subtest:
            self._player.phase_ended(turn, item, call)
        if place and counts and place.task.is_ordinary and call.when != "teardown":
            self._conclude_ordinary(item, place, call)
        report = yield
        if place:
            setattr(report, TASK, (place.task.record.id, place.task.record.critical))
        elif item in self._uncounted:
            setattr(report, TASK, (item.nodeid, False))
        if is_subtest:
            return report
        status, self._status = self._status, None
        if status:
            setattr(report, STATUS, status)
        if status == "stopped":
            item.session.shouldfail = STOPPED
        failed = report.failed or compat.xfailed_in_tear_down(report)
        if place and counts and place.task.is_ordinary and failed and call.when != "setup":
            if not report.failed:
                self.run.expect_failure(place.task)
            cause, in_tear_down = compat.cause_of(report), call.when == "teardown"
            self.run.fail_trial(place.task, place.number, cause, in_tear_down=in_tear_down)
        if call.when == "teardown":
            self._end_item()
        return report

    def _conclude_ordinary(
        self, item: pytest.Item, place: Place, call: pytest.CallInfo[None]
    ) -> None:
        """Its trial ends with the test, or with a fixture that fails after running the agent."""
        error, ran = compat.error_of(item, call), bool(self._inline and self._inline.parts)
        if call.when == "setup" and error is None:
            return
        if not ran and (call.when == "setup" or compat.is_skip(error)):
            return
        try:
            inline, self._inline = self.inline_trial(), None
            inline.close(error, lambda: names_ep_run(item))
            stopped = isinstance(error, StopRun)
            grade = None if stopped else grade_trial(self.run, place.task, place.number, inline)
            verdict = verdicts.of_ordinary_test(item, self.run, place.task, grade, error)
        except Error as failure:
            verdict = self._stop(failure)
        self._progress.clear()
        if call.when == "call":  # a set-up that failed stays so, or the test would go on
            compat.end_in(call, verdict.error)
        self._status = verdict.status

    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        if getattr(report, STATUS, None) == "tolerated" and report.passed:
            return "passed", "f", ("TOLERATED", {"yellow": True})
        return None
