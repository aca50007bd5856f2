"""The end of a pytest run: one summary, which sets the exit code and is printed last."""

import time
from collections.abc import Callable, Generator
from typing import Any

import pytest

from evalpyramid._engine.run import Run
from evalpyramid._errors import Error
from evalpyramid._gate.summary import Summary
from evalpyramid._plugin import Listener, compat
from evalpyramid._records.describe import printable

STOPPED = "evalpyramid stopped the run"
_NO_TASK = (
    "No task was selected, so there is nothing to decide on. Check the paths, -k and -m, and that "
    "tasks are not all skipped. `pytest --collect-only -m agent_eval` lists them."
)
_GATE_NODE = "evalpyramid::gate"


class Ending:
    """The hooks that close and finish the run."""

    def __init__(self, config: pytest.Config, listener: Listener, run: Run) -> None:
        self.refused = False  # the run was not started, and the user has been told why
        self._config = config
        self._listener = listener
        self._run = run
        self._lines: Callable[[int], str] | None = None
        self._error: str | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        try:
            self._run.reopen()
        except Error as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if compat.why_workers_stopped(self._config) == STOPPED:  # xdist calls it an interruption
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        try:
            self._run.close()
            if self._run.invocation.shared_run or self.refused or self._config.option.collectonly:
                return
            ships = self._conclude(session)
        except Error as error:
            self._error, ships = str(error), False
        if not ships and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _conclude(self, session: pytest.Session) -> bool:
        run, listener = self._run, self._listener
        nothing_ran = session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
        if not run.is_stored:
            if (run.invocation.options or nothing_ran) and not listener.failures:
                self._error = _NO_TASK
            return self._error is None
        seconds = time.monotonic() - listener.started
        summary = run.finish(
            listener.failures, listener.passes, self._why_stopped(session), seconds
        )
        self._present(summary)
        if summary.gate.decision != "ship" and not session.testsfailed:
            self._report_gate_as_failed(summary)
        if nothing_ran:  # a resume that had nothing left to do
            session.exitstatus = pytest.ExitCode.OK
        return summary.gate.decision == "ship"

    def _why_stopped(self, session: pytest.Session) -> str | None:
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            return None if self._listener.collection_failed else "It was interrupted."
        if session.exitstatus in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            return "pytest ended in an error."
        return None

    def _present(self, summary: Summary) -> None:
        from evalpyramid._reports.markdown import write_step_summary
        from evalpyramid._reports.terminal import render_summary

        store, every_task = self._run.open_store(), self._config.get_verbosity() > 0
        write_step_summary(summary)
        self._lines = lambda width: render_summary(
            store,
            summary,
            width=width,
            colour=self._config.get_terminal_writer().hasmarkup,
            every_task=every_task,
        )

    def _report_gate_as_failed(self, summary: Summary) -> None:
        """So that neither pytest's last line nor the JUnit file is green when the gate is not."""
        text = printable(f"{summary.gate.decision}: " + "\n".join(summary.gate.reasons))
        report = pytest.TestReport(_GATE_NODE, ("", None, "gate"), {}, "failed", text, "call")
        compat.add_failure(self._config, report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield
        if self._lines or self._error:
            terminalreporter.write_sep("=", "evalpyramid")
        if self._lines:
            terminalreporter.write(self._lines(self._config.get_terminal_writer().fullwidth))
        if self._error:
            terminalreporter.write_line(printable(self._error), red=True)
