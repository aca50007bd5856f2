"""What pytest finally reports of each test and file, whichever plugin had the last word."""

from collections.abc import Iterable
from typing import Literal

import pytest

from evalpyramid._plugin import compat

# Attributes of a test report, which xdist carries to the controller.
TASK = "evalpyramid_task"  # the id of the item's task, and whether that is critical
STATUS = "evalpyramid_status"  # what the item said of its trials
_IN_THE_STORE = ("failed", "stopped")  # the gate finds such a failure among the trials


class Outcomes:
    """Every pytest run has one, so it holds plain values and imports none of our records."""

    def __init__(self) -> None:
        self.failures: dict[str, tuple[str, Literal["set-up", "test", "trial"]]] = {}
        self.skips: dict[str, tuple[str, Literal["task", "test", "module"], bool]] = {}
        self.passes: set[str] = set()
        self.collection_failed = False
        self._expected: dict[str, None] = {}
        self._begun: set[str] = set()

    @property
    def unreached(self) -> list[str]:
        """The tests that were selected, and never began."""
        return [node for node in self._expected if node not in self._begun]

    def expect(self, nodes: Iterable[str]) -> None:
        self._expected.update(dict.fromkeys(nodes))

    def collected(self, report: pytest.CollectReport, *, critical: bool) -> None:
        if report.failed:
            self.collection_failed = True
            self.failures[report.nodeid] = compat.cause_of(report), "set-up"
        elif report.skipped:
            self.skips[report.nodeid] = compat.cause_of(report), "module", critical
        else:
            self.passes.add(report.nodeid)

    def tested(self, report: pytest.TestReport) -> bool:
        """Whether it is a failure that the agent may have caused, and that no trial holds."""
        node, status = report.nodeid, getattr(report, STATUS, None)
        task, critical = getattr(report, TASK, (None, False))
        self._begun.add(node)
        if status:
            self.passes.add(node)  # its fixtures were set up, at least
        # What an agent did is never rerun away, though an ordinary test's failure may be.
        after_agent = task is not None and report.when != "setup"
        is_let_off = compat.will_be_rerun(report) or (
            critical and compat.xfailed_in_tear_down(report)
        )
        if report.failed or (after_agent and is_let_off):
            if status not in _IN_THE_STORE:
                kind: Literal["set-up", "test"] = "set-up" if task else "test"
                cause = compat.cause_of(report)
                self.failures.setdefault(node, (cause, "trial" if after_agent else kind))
                return after_agent
        elif compat.was_skipped(report) and status is None:
            self.skips[task or node] = compat.cause_of(report), "task" if task else "test", critical
        elif report.when == "call" and not compat.will_be_rerun(report):
            self.passes.add(node)
        return False
