"""Keeping secrets and CI commands out of what pytest prints for a task. Other tests are left."""

import warnings
from collections.abc import Generator

import pytest

from evalpyramid._plugin import Listener, compat
from evalpyramid._plugin.outcomes import TASK
from evalpyramid._records.account import current_account
from evalpyramid._records.describe import fit_for_a_log
from evalpyramid._records.secrets import redactor


class Redaction:
    """Rewrites reports before the terminal, the JUnit file or xdist's controller gets them."""

    def __init__(self, config: pytest.Config, listener: Listener) -> None:
        self._config = config
        self._listener = listener
        self._ours: set[str] = set()  # the tests that are tasks, or have run an agent
        self._filters_logs = False

    def cover_current_test(self) -> None:
        if item := self._listener.item:
            self._cover(item.nodeid)

    def _cover(self, node: str) -> None:
        self._ours.add(node)
        redactor.read_variables()  # while its fixtures still have them set
        if not self._filters_logs:  # not sooner: a session can start before pytest's logging does
            self._filters_logs = True
            compat.filter_logs(self._config, self._log_line)

    def _log_line(self, line: str) -> str:
        item = self._listener.item
        is_ours = current_account.get() or (item and item.nodeid in self._ours)
        return fit_for_a_log(line) if is_ours else line

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item.get_closest_marker("agent_eval"):
            self._cover(item.nodeid)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if hasattr(report, TASK) or report.nodeid in self._ours:
            self._cover(report.nodeid)
            compat.rewrite_report(report, fit_for_a_log)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, nodeid: str
    ) -> None:
        text = str(warning_message.message)
        if nodeid in self._ours and (clean := fit_for_a_log(text)) != text:
            warning_message.message = clean
