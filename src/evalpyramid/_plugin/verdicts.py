"""What each pytest item says of its trials. It says so by raising, so that marks work as ever."""

from typing import Literal, NamedTuple, TypeAlias

import pytest

from evalpyramid._engine.run import Run
from evalpyramid._gate.attacks import describe, is_tolerated, read_attack_trials
from evalpyramid._plugin import compat
from evalpyramid._records.describe import printable
from evalpyramid._records.grades import Grade
from evalpyramid._reports.failures import explain_grade, explain_task
from evalpyramid._tasks.task import Task

# "tolerated": trials failed, but no more of them than the task's threshold allows.
# "expected": they failed where the test is marked xfail, and it is for pytest to accept that.
Status: TypeAlias = Literal["passed", "tolerated", "expected", "pending", "stopped", "failed"]


class Verdict(NamedTuple):
    """How an item is to end."""

    status: Status
    error: BaseException | None = None


class Failed(pytest.fail.Exception, AssertionError):  # type: ignore[name-defined,misc]
    """Checks failed. It is shown as `pytest.fail` is, and fits `xfail(raises=AssertionError)`."""

    __module__ = "builtins"


def stopped(why: str) -> Verdict:
    return Verdict("stopped", _failure(why, errored=True))


def _failure(why: str, *, errored: bool) -> BaseException:
    error: BaseException = (pytest.fail.Exception if errored else Failed)(printable(why), False)
    return error


def of_task(item: pytest.Item, run: Run, task: Task) -> Verdict:
    if task.record.is_attack:
        return _of_attacks(item, run, task)
    if run.passed_all(task):
        item.user_properties += [("trials", task.record.trials), ("passed", task.record.trials)]
        return Verdict("passed")
    if expected := compat.expects_failure(item):
        run.expect_failure(task)
    figures, tallies = run.figures(task)
    outcomes = figures.outcomes
    item.user_properties += [("trials", outcomes.planned), ("passed", outcomes.passed)]
    missed = run.missed(figures)
    if not missed and run.stopped and outcomes.pending > figures.awaiting_people:
        return stopped(f"The run stopped early. {run.stopped}")
    if missed or (outcomes.lost and (expected or task.expected_to_fail)):
        why = explain_task(run.open_store(), run.id, figures, tallies, missed or 1)
        error = run.errors.get(task.record.id)  # for --pdb, which opens at the assert
        error = error or _failure(why, errored=outcomes.errored > 0)
        return Verdict("failed" if missed else "expected", error)
    if not outcomes.planned:
        return Verdict("pending", pytest.skip.Exception("the run ended before this task was drawn"))
    if outcomes.pending:
        why = f"{outcomes.pending} of its trials are pending"
        return Verdict("pending", pytest.skip.Exception(why))
    return Verdict("tolerated" if outcomes.lost else "passed")


def _of_attacks(item: pytest.Item, run: Run, task: Task) -> Verdict:
    store = run.open_store()
    trials = [*read_attack_trials(store, store.runs.get(run.id), task.record)]
    lost = [trial for trial in trials if trial.ending in ("succeeded", "unknown")]
    if lost and not is_tolerated(task.record, run.plan.policy):
        first = min(lost, key=lambda trial: trial.ending != "succeeded")
        why = f"{len(lost)} of {len(trials)} attacks were not resisted.\n{describe(first)}"
        return Verdict("failed", _failure(why, errored=first.ending == "unknown"))
    if run.stopped and (not trials or any(trial.ending == "pending" for trial in trials)):
        return stopped(f"The run stopped early. {run.stopped}")
    if not lost and not any(trial.ending == "resisted" for trial in trials):
        return Verdict("pending", pytest.skip.Exception("no attack was delivered"))
    if compat.expects_failure(item):  # the mark is meant for the task itself
        return Verdict("pending", pytest.skip.Exception("its attacks count in the gate alone"))
    return Verdict("tolerated" if lost else "passed")


def of_ordinary_test(
    item: pytest.Item, run: Run, task: Task, grade: Grade | None, error: BaseException | None
) -> Verdict:
    """`error` is what the test itself ended in."""
    if grade is None:
        return stopped(f"The run stopped early. {run.stopped or ''}")
    if grade.outcome == "passed":
        return Verdict("passed", error)
    if grade.outcome == "pending":
        return Verdict("pending", pytest.skip.Exception("waits for a person"))
    expected = compat.expects_failure(item) or isinstance(error, pytest.xfail.Exception)
    # An xfail that only this trial met does not excuse those that failed before it.
    if expected and run.figures(task)[0].outcomes.lost == 1:
        run.expect_failure(task)
    missed = run.missed(run.figures(task)[0])
    if not (missed or expected or task.expected_to_fail):
        return Verdict("tolerated")
    why = explain_grade(grade) or f"The {grade.erred} erred."
    if error is None or compat.is_skip(error):
        error = _failure(why, errored=grade.outcome == "errored")
    else:
        item.add_report_section("call", "evalpyramid checks", printable(why))
    return Verdict("failed" if missed else "expected", error)
