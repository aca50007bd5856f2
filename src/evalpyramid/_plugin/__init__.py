"""The pytest plugin's entry. Every pytest run loads it, so the rest is imported on first need."""

import gc
import os
import time
import traceback
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from evalpyramid._errors import Error
from evalpyramid._plugin import compat
from evalpyramid._settings import flag_arguments

if TYPE_CHECKING:
    from evalpyramid._plugin.session import Session

MARK = "agent_eval"
LISTENER = "evalpyramid-listener"
# Attributes of a test report, which xdist carries to the controller.
IN_RUN = "evalpyramid_in_run"  # the run is in the store
STATUS = "evalpyramid_status"  # the report is about trials, which the gate reads from the store

# Trials in flight hold many young objects and no cycles, so most collections would find nothing.
# Old objects are examined about as often as by default.
_GC_THRESHOLDS = (20_000, 2, 2)

# Those of the pytest runs that have a test under way, the innermost last. A task's test and
# `ep.run` are given nothing by pytest, so this is how they find their session.
testing: list["Listener"] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("evalpyramid", "evalpyramid: testing LLM agents")
    for name, arguments in flag_arguments().items():
        group.addoption("--eval-" + name.replace("_", "-"), default=None, **arguments)


def given_options(config: pytest.Config) -> dict[str, Any]:
    values = {name: getattr(config.option, f"eval_{name}") for name in flag_arguments()}
    return {name: value for name, value in values.items() if value is not None}


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    early_config.add_cleanup(compat.import_plainly())


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARK}(trials, critical, severity, scope, tags, min_pass_rate): an evalpyramid task. "
        "On an ordinary test, it repeats the test and counts it in the gate.",
    )
    listener = Listener(config)
    config.pluginmanager.register(listener, LISTENER)
    if given_options(config) and not config.option.help:
        listener.start()


class Listener:
    """Notes how ordinary tests fare, and starts the session once a task turns up."""

    def __init__(self, config: pytest.Config) -> None:
        self.failures: dict[str, str] = {}
        self.passes: set[str] = set()
        self.collection_failed = False
        self.item: pytest.Item | None = None
        self.started = time.monotonic()
        self.run_id: str | None = None
        self.session: Session | None = None
        self._config = config

    def start(self) -> "Session":
        if self.session is None:
            before = gc.get_threshold()
            self._config.add_cleanup(lambda: gc.set_threshold(*before))
            if 0 < before[0] < _GC_THRESHOLDS[0]:
                gc.set_threshold(*_GC_THRESHOLDS)
            from evalpyramid._plugin.session import RunSession

            self.session = RunSession(self._config, self, given_options(self._config))
            self.run_id = self.session.run.id
        return self.session

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: object) -> None:
        from evalpyramid._store import new_run_id

        self.run_id = self.run_id or new_run_id()
        compat.share_run(node, self.run_id)

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if metafunc.definition.get_closest_marker(MARK):
            self.start().collection.expand(metafunc)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, pytest.CollectReport]:
        report: pytest.CollectReport = yield
        if report.failed and _holds_tasks(report) and not self._config.option.collectonly:
            self.start().collection.broken = True
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.collection_failed = self.collection_failed or report.failed
        self._note(report)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self.item = item
        testing.append(self)
        try:
            return (yield)
        finally:
            testing.pop()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, IN_RUN):
            self.start().run.is_stored = True
        if report.when == "call" or report.failed:
            self._note(report)

    def _note(self, report: compat.Report) -> None:
        if report.failed and not hasattr(report, STATUS):
            self.failures.setdefault(report.nodeid, compat.cause_of(report))
        elif not report.skipped:
            self.passes.add(report.nodeid)


def _holds_tasks(report: pytest.CollectReport) -> bool:
    """Of a file that could not be collected. Our own error is shown with no traceback."""
    error = compat.collection_error(report)
    if isinstance(error, Error):
        module, frames = os.path.basename(report.fspath), traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if os.path.basename(frame.filename) == module]
        report.longrepr = f"{report.fspath}:{lines[-1]}: {error}" if lines else str(error)
        return True
    try:
        with open(report.fspath, "rb") as file:
            return error is not None and b"evalpyramid" in file.read()
    except OSError:
        return False
