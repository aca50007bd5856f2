"""What each pytest item says of its trials. The gate, and not the items, sets the exit code."""

from typing import Literal, TypeAlias

import pytest

from evalpyramid._engine.run import Run
from evalpyramid._plugin import compat
from evalpyramid._records.describe import printable
from evalpyramid._records.grades import Grade
from evalpyramid._reports.failures import explain_grade, explain_task
from evalpyramid._tasks.task import Task

# "tolerated": trials failed, but no more of them than the task's threshold allows.
Status: TypeAlias = Literal["passed", "tolerated", "pending", "stopped", "failed"]


def of_task(item: pytest.Item, run: Run, task: Task) -> tuple[Status, str]:
    if run.passed_all(task):
        item.user_properties += [("trials", task.record.trials), ("passed", task.record.trials)]
        return "passed", ""
    figures, tallies = run.figures(task)
    outcomes = figures.outcomes
    item.user_properties += [("trials", outcomes.planned), ("passed", outcomes.passed)]
    if required := run.missed(figures):
        return "failed", explain_task(run.open_store(), run.id, figures, tallies, required)
    if run.stopped and outcomes.pending > figures.awaiting_people:
        return "stopped", f"The run stopped early. {run.stopped}"
    if not outcomes.planned:
        return "pending", "the run ended before this task was drawn"
    if outcomes.pending:
        return "pending", f"{outcomes.pending} of its trials are pending"
    return "tolerated" if outcomes.lost else "passed", ""


def of_ordinary_test(
    report: pytest.TestReport, run: Run, task: Task, grade: Grade | None
) -> Status:
    """Bring the test's report into line with the grade of its trial."""
    if grade is None:
        report.outcome = "failed"
        report.longrepr = f"The run stopped early. {run.stopped or ''}"
        return "stopped"
    if grade.outcome == "passed" or compat.is_expected_failure(report):
        return "passed"
    if grade.outcome == "pending":
        report.outcome = "skipped"
        report.longrepr = (report.location[0], (report.location[1] or 0) + 1, "waits for a person")
        return "pending"
    explanation = printable(explain_grade(grade)) or f"The {grade.erred} erred."
    if not run.missed(run.figures(task)[0]):
        report.outcome, report.longrepr = "passed", None
        return "tolerated"
    if report.failed:
        report.sections.append(("evalpyramid checks", explanation))
    else:
        report.outcome, report.longrepr = "failed", explanation
    return "failed"
