"""Grading evidence that is not stored, by code and on request by judges."""

from typing import cast

from evalpyramid._engine.budget import Budget
from evalpyramid._errors import StopRun
from evalpyramid._grading.body import triage
from evalpyramid._grading.checklist import DeferredCheck
from evalpyramid._grading.judging.checks import JudgedCheck
from evalpyramid._grading.judging.judges import Judges
from evalpyramid._records.evidence import Evidence, Usage, total_cost
from evalpyramid._records.grades import CheckResult, Grade, decide_outcome
from evalpyramid._settings import Settings
from evalpyramid._store.store import Store
from evalpyramid._tasks.task import Task

_LEFT_OUT = "it has no mandatory code check, and judges are asked only with --judges"


class Examiner:
    """Grades evidence at once, and keeps what the judges cost."""

    def __init__(self, store: Store, settings: Settings, *, judged: bool) -> None:
        self.judged = judged
        self._judges = Judges(settings, cache=store.verdicts, notify=lambda news: None)
        self._budget = Budget(settings.budget)
        self._allow_secrets_in = settings.allow_secrets_in
        self._usage: list[Usage] = []

    @property
    def cost_usd(self) -> float | None:
        return total_cost(self._usage) if self._usage else 0.0

    def grade(self, task: Task, number: int, evidence: Evidence) -> Grade:
        """Raises `StopRun` if a judge is needed and cannot be asked."""
        graders = ("code", "judge") if self.judged else ("code",)
        assert task.body is not None
        checklist = task.body(number, evidence)
        results, deferred = triage(
            checklist,
            evidence,
            graders=graders,
            judge_failed=False,
            allow_secrets_in=self._allow_secrets_in,
        )
        for check in deferred:
            if check.mandatory and not any(r.mandatory and r.verdict == "fail" for r in results):
                results.append(self._ask(check))
        return decide_outcome(results)

    def _ask(self, check: DeferredCheck) -> CheckResult:
        budget = self._budget
        if not budget.admit(budget.verdicts):
            raise StopRun(budget.why_stopped().replace("--eval-budget", "--budget"))
        result = self._judges.resolve(cast(JudgedCheck, check))
        usage = result.judgement.usage if result.judgement else []
        self._usage += usage
        budget.settle(budget.verdicts, usage or None)
        return result


def objections(grade: Grade) -> list[CheckResult]:
    """The mandatory checks that fail or cannot pass. A judge that broke has not objected."""
    return [
        check
        for check in grade.checks
        if check.mandatory
        and (check.verdict == "fail" or (check.verdict == "unknown" and check.erred == "grader"))
    ]


def left_out(grade: Grade) -> bool:
    return any(check.mandatory and check.verdict == "left out" for check in grade.checks)


def why_not_passed(grade: Grade) -> str:
    for check in grade.checks:
        if check.mandatory and check.verdict in ("fail", "unknown"):
            return f"{check.name}: {check.message.strip().partition(chr(10))[0]}"
    return _LEFT_OUT if left_out(grade) else "it has no mandatory check"
