"""An ordinary test that runs an agent. One execution of it is one trial."""

from typing import Any

import pytest

from evalpyramid._engine.agenda import Work
from evalpyramid._engine.conductor import Conductor
from evalpyramid._engine.inline import InlineChecklist
from evalpyramid._engine.tasks import trial_seed
from evalpyramid._errors import StopRun, TrialError
from evalpyramid._grading.trial import Trial
from evalpyramid._plugin.progress import Progress
from evalpyramid._plugin.selection import Planned
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import Grade
from evalpyramid._records.runs import TrialRecord
from evalpyramid._running.job import Job, describe_script
from evalpyramid._settings import Settings


class OrdinaryTrial:
    def __init__(
        self, item: pytest.Function, planned: Planned, conductor: Conductor, settings: Settings
    ) -> None:
        self.item = item
        self.planned = planned
        self.settings = settings
        self._conductor = conductor
        self._record = planned.task.record
        self._checklist = InlineChecklist(settings, item.function)
        self._parts: list[Evidence] = []
        self._started = 0
        self._stored = conductor.store.trials.find(conductor.run, self._record.id, planned.number)
        failure = self._stored.evidence.failure if self._stored else None
        self._attempt = 1
        if self._stored and failure and failure.who == "provider" and settings.retry_errors:
            self._attempt, self._stored = self._stored.attempt + 1, None
        conductor.hand_over([])

    def recall(self, job: Job) -> Evidence | None:
        self._checklist.watch.stop()
        self._started += 1
        if self._stored and self._started <= len(self._stored.evidence.parts):
            return self._stored.evidence.parts[self._started - 1]
        if self._stored or self.settings.regrade:
            raise TrialError("The stored trial has no evidence of this agent run.", who="grader")
        engine = self._conductor.engine
        if not engine.admit_trial():
            engine.stop(engine.why_held_back())
            raise StopRun(engine.stopped or "")
        if self._record.agent is None:
            self._record.input = describe_script(job.script)
            self._record.agent, self._record.scripted = job.agent.name, job.agent.scripted
            self._record.faults = [fault.tool for fault in job.faults]
            self._conductor.store.runs.save_tasks(self._conductor.run, [self._record])
        return None

    def seed(self) -> int:
        run = f"{self._record.id} {self._started}"
        return trial_seed(self.settings.seed or 0, run, self.planned.number)

    def keep(self, evidence: Evidence) -> Trial[Any]:
        if self._stored is None:
            self._conductor.engine.pay_for(evidence)
            evidence = self._conductor.store.trials.as_stored(evidence)
            self._parts.append(evidence)
        self._checklist.watch.start()
        return Trial(evidence, self._checklist, task=self._record.id, number=self.planned.number)

    @property
    def has_evidence(self) -> bool:
        return bool(self._parts or self._stored)

    def abandon(self) -> None:
        self._checklist.watch.stop()
        self._checklist.collected = False

    def finish(self, error: BaseException | None, progress: Progress) -> Grade | None:
        """Store and grade the trial. None if the run stopped before it had a grade."""
        conductor, number = self._conductor, self.planned.number
        self._checklist.watch.stop()
        if isinstance(error, StopRun) or (self.settings.regrade and not self._stored):
            self.abandon()
            return None
        ours = isinstance(error, TrialError) and error.who != "grader"
        self._checklist.close(None if ours else error)
        self.abandon()
        trial = self._stored
        if trial is None:
            evidence, *further = self._parts or [Evidence(tool_log="missing")]
            evidence.further = further
            record = TrialRecord(self._record.id, number, evidence, attempt=self._attempt)
            with conductor.store.transaction():
                trial = conductor.store.trials.add(conductor.run, record)
        if trial is None:
            return None
        if trial.grade and trial.grade.erred != "provider":
            return trial.grade  # rerunning a failure never replaces it
        conductor.engine.hear(Work(self.planned.task, number), trial, self._checklist)
        conductor.work_until(lambda: (self._record.id, number) in progress.grades)
        return progress.grades.pop((self._record.id, number), None)
