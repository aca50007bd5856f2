"""An ordinary test in an audit: it is run many times, and `ep.run` gives it stored evidence."""

from typing import Any

import pytest

from evalpyramid._engine.inline import InlineChecklist
from evalpyramid._errors import TrialError
from evalpyramid._grading.checklist import Checklist, ends_session
from evalpyramid._grading.trial import Trial
from evalpyramid._records.evidence import Evidence
from evalpyramid._running.job import Job
from evalpyramid._settings import Settings


class StoredRuns:
    def __init__(self, item: pytest.Function, task: str, settings: Settings) -> None:
        self.settings = settings
        self.jobs: list[Job] = []  # of the agent runs that the test asks for
        self._item = item
        self._task = task
        self._number = 1
        self._parts: list[Evidence] = []
        self._asked = 0
        self._checklist = InlineChecklist(settings, item.function)

    def run_body(self, number: int, evidence: Evidence) -> Checklist:
        self._number, self._parts, self._asked = number, evidence.parts, 0
        self._checklist = checklist = InlineChecklist(self.settings, self._item.function)
        if not evidence.turns:
            # It never called ep.run, so whatever it tests, it would run for real.
            raise TrialError("It does not use ep.run, so it has no evidence.", who="grader")
        try:
            self._item.runtest()
        except BaseException as error:
            if ends_session(error):
                raise
            checklist.close(error)
        else:
            checklist.close(None)
        return checklist

    def recall(self, job: Job) -> Evidence:
        self._checklist.watch.stop()
        self._asked += 1
        if self._asked > len(self._parts):
            raise TrialError("The stored trial has no evidence of this agent run.", who="grader")
        if self._asked > len(self.jobs):
            self.jobs.append(job)
        return self._parts[self._asked - 1]

    def keep(self, evidence: Evidence) -> Trial[Any]:
        self._checklist.watch.start()
        return Trial(evidence, self._checklist, task=self._task, number=self._number)
