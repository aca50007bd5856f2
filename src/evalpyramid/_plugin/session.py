"""The plugin's hooks, for a pytest run that has tasks. They translate to the engine and back."""

import abc
from collections.abc import Generator, Mapping
from typing import Any

import pytest

from evalpyramid._engine.inline import InlineTrial
from evalpyramid._engine.run import Invocation, Run
from evalpyramid._errors import Error, StopRun
from evalpyramid._plugin import IN_RUN, STATUS, Listener, compat, verdicts
from evalpyramid._plugin.batches import Batches
from evalpyramid._plugin.collection import Collection, Place
from evalpyramid._plugin.ending import STOPPED, Ending
from evalpyramid._plugin.progress import Progress
from evalpyramid._records.describe import printable
from evalpyramid._tasks.task import Task

_STATUS = pytest.StashKey[verdicts.Status]()


class Session(abc.ABC):
    """Finds the tasks among the items. What is done with each is for a run or an audit to say."""

    def __init__(
        self, config: pytest.Config, listener: Listener, options: Mapping[str, Any]
    ) -> None:
        self._config = config
        self._listener = listener
        self._progress = Progress()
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
            self.run = Run(invocation, self._progress, listener.run_id)
        except Error as error:
            raise pytest.UsageError(str(error)) from None
        self.collection = Collection(config, self.run)
        config.add_cleanup(self.run.release)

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
        self._batches = Batches(self.run, self.collection)
        self._ending = Ending(config, listener, self.run)
        self._inline: InlineTrial | None = None
        self._announcement: list[str] = []
        if select := self.run.settings.select:
            chosen = filter(None, (config.option.markexpr, select))
            config.option.markexpr = " and ".join(f"({expression})" for expression in chosen)
        for plugin in (self, self._batches, self._ending):
            config.pluginmanager.register(plugin)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        self.collection.place(items)
        yield
        if self.run.mode.continued:
            wanted = {item: self.collection.is_wanted(item) for item in items}
            self._config.hook.pytest_deselected(items=[item for item in items if not wanted[item]])
            items[:] = filter(wanted.get, items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.collection.settle(session.items)
        if self._config.option.collectonly or self._config.getoption("setuponly", False):
            return
        try:
            if self.collection.places or self.collection.broken or self.run.mode.continued:
                self._open()
        except Error as error:
            if not self.run.invocation.shared_run:
                self._ending.refused = True
                raise pytest.UsageError(str(error)) from None
            self.run.failure = str(error)  # a worker can speak only through its tests

    def _open(self) -> None:
        run, collection = self.run, self.collection
        run.open(collection.tasks, collection.partial(), collection.declared_files)
        for note in collection.notes():
            run.note(note)
        self._progress.planned = run.planned_trials
        if (
            collection.places
            and not run.invocation.shared_run
            and self._config.get_verbosity() >= 0
        ):
            self._announcement = [f"evalpyramid: {run.announcement()}"]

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
        """At a breakpoint in an agent, the debugger's prompt is no part of the trial's output."""
        self.run.stop_capturing()

    def _take_turn(self, item: pytest.Function, task: Task, arguments: Mapping[str, Any]) -> None:
        try:
            self._batches.take(item, task, arguments)
            status, why = verdicts.of_task(item, self.run, task)
        except Error as error:
            status, why = "stopped", str(error)
            self.run.failure = why
        finally:
            self._progress.clear()
        item.stash[_STATUS] = status
        if status == "failed" and (error_in_body := self.run.errors.get(item.nodeid)):
            raise error_in_body  # for --pdb, which opens at the assert
        if status in ("failed", "stopped"):
            pytest.fail(printable(why), pytrace=False)
        if status == "pending":
            pytest.skip(why)

    def inline_trial(self) -> InlineTrial:
        item, run = self._listener.item, self.run
        if self._inline:
            return self._inline
        if run.failure:
            raise Error(run.failure)
        if not isinstance(item, pytest.Function) or self.collection.declared_task(item):
            return InlineTrial(run.settings)
        if (place := self.collection.places.get(item)) is None:
            if not run.mode.calls_agents:
                pytest.skip("its agent run is not in the stored run")
            if not run.is_open:
                self._open()
            if run.plan.policy.confidence is not None:
                return InlineTrial(
                    run.settings
                )  # one trial, found this late, is no part of the test
            place = self.collection.place_unmarked(item)
            run.add(place.task)
        self._inline = run.inline(place.task, place.number)
        return self._inline

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        place = self.collection.places.get(item)
        if not self.run.is_open or place is None:
            return report
        setattr(report, IN_RUN, True)
        try:
            if place.task.is_ordinary and (call.when == "call" or not report.passed):
                self._report_ordinary(item, place, call, report)
            if report.skipped and call.when != "teardown" and _STATUS not in item.stash:
                self.run.drop(place.task)
        except Error as error:
            self.run.failure = str(error)
            item.stash[_STATUS], report.outcome, report.longrepr = "stopped", "failed", str(error)
        if call.when == "call" and _STATUS in item.stash:
            setattr(report, STATUS, item.stash[_STATUS])
            if item.stash[_STATUS] == "stopped":
                item.session.shouldfail = STOPPED
        return report

    def _report_ordinary(
        self,
        item: pytest.Item,
        place: Place,
        call: pytest.CallInfo[None],
        report: pytest.TestReport,
    ) -> None:
        skipped = report.skipped and not compat.is_expected_failure(report)
        if call.when != "call" or (skipped and not (self._inline and self._inline.parts)):
            if self._inline:
                self._inline.abandon()
            self._inline = None
            return
        inline, self._inline = self.inline_trial(), None
        error = call.excinfo.value if call.excinfo else None
        inline.close(error)
        stopped = isinstance(error, StopRun)
        grade = None if stopped else self.run.grade_inline(place.task, place.number, inline)
        self._progress.clear()
        item.stash[_STATUS] = verdicts.of_ordinary_test(report, self.run, place.task, grade)

    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        if getattr(report, STATUS, None) == "tolerated" and report.passed:
            return "passed", "f", ("TOLERATED", {"yellow": True})
        return None
