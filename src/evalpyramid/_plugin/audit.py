"""The process that `evalpyramid audit` starts: pytest sets up each stored task's fixtures, and
hands its test to the audit in place of a run."""

import functools
import json
from collections.abc import Generator, Mapping
from dataclasses import replace
from typing import Any

import pytest

from evalpyramid._audit.auditor import Auditor
from evalpyramid._audit.examiner import Examiner
from evalpyramid._audit.launch import Request
from evalpyramid._engine.inline import InlineTrial
from evalpyramid._errors import Error, TrialError
from evalpyramid._grading.checklist import Checklist, ends_session
from evalpyramid._plugin import Listener, compat
from evalpyramid._plugin.relaunched import Start, main
from evalpyramid._plugin.session import Session
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.runs import TaskRecord
from evalpyramid._tasks.task import Task

_GONE = "pytest no longer collects it. If it was renamed or moved, make a new run."


class AuditSession(Session):
    """Lists the tasks as a re-grade does, so that no agent is run and no environment built."""

    def __init__(
        self, config: pytest.Config, listener: Listener, options: Mapping[str, Any], start: Start
    ) -> None:
        request = Request(**start.request)
        own = {"regrade": request.run, "judge": request.judge, "budget": request.budget}
        options = {
            k: v for k, v in options.items() if k not in ("resume", "retry_errors", "profile")
        }
        super().__init__(config, listener, options | {k: v for k, v in own.items() if v})
        store = self.run.open_store()
        examiner = Examiner(store, self.run.settings, judged=request.judged)
        self._auditor = Auditor(store, self.run.id, examiner)
        self._answer = start.answer
        self._stored: dict[pytest.Item, TaskRecord] = {}
        self._inline: InlineTrial | None = None
        config.pluginmanager.register(self)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        for task in self._auditor.tasks if report.failed else ():
            if task.startswith(report.nodeid):
                self._auditor.pass_over(task, f"It cannot be collected: {compat.cause_of(report)}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """One item for each stored task. No other test is run."""
        self.collection.place(items)
        yield
        wanted, runs = dict(self._auditor.tasks), self.run.open_store().runs
        for item in items:
            place = self.collection.places.get(item)
            if (id := runs.stored_id(place.task.record.id if place else item.nodeid)) in wanted:
                self._stored[item] = wanted.pop(id)
        items[:] = self._stored

    def _take_turn(self, item: pytest.Function, task: Task, arguments: Mapping[str, Any]) -> None:
        task.bind(arguments, self._soft_failures)
        self._auditor.audit(replace(task, record=self._stored[item]))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function) and not self.collection.declared_task(item):
            task = Task(self._stored[item], item.function)
            task.body = functools.partial(self._execute, item, task)
            self._auditor.audit(task)
            pytest.skip("audited")

    def _execute(self, item: pytest.Item, task: Task, number: int, evidence: Evidence) -> Checklist:
        """An ordinary test is run for each planted fault, and `ep.run` gives it that evidence."""
        if not evidence.turns:
            # It never called ep.run, so whatever it tests, it would run for real.
            raise TrialError("It does not use ep.run, so it has no evidence.", who="grader")
        self._inline = inline = InlineTrial(
            self.run.settings, task, number, stored=evidence, soft_failures=self._soft_failures
        )
        try:
            item.runtest()
        except BaseException as error:
            if ends_session(error):
                raise
            inline.close(error)
        else:
            inline.close(None)
        finally:
            self._inline = None
        return inline.checklist

    def inline_trial(self) -> InlineTrial:
        if self._inline is None:
            raise Error("An audit runs no agent, and this ep.run() is not in a test's own body.")
        return self._inline

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not self._is_subtest(call) and not report.passed:
            what = "It is skipped" if report.skipped else f"Its {report.when} failed"
            self._auditor.pass_over(self._stored[item].id, f"{what}: {compat.cause_of(report)}")
        return report

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        codes = pytest.ExitCode
        if exitstatus in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED):
            self._answer.write_text(json.dumps(self._auditor.finish(_GONE), default=vars))


if __name__ == "__main__":
    main(AuditSession)
