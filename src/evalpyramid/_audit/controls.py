"""Two agents whose results are known in advance: one does nothing, and one solves the task."""

from collections.abc import Iterator
from dataclasses import replace

from evalpyramid._audit.examiner import Examiner, left_out, objections, why_not_passed
from evalpyramid._audit.file_faults import with_changes
from evalpyramid._audit.world import why_not_rebuilt
from evalpyramid._records.audit import Control
from evalpyramid._records.describe import shorten
from evalpyramid._records.runs import TrialRecord
from evalpyramid._records.values import decode
from evalpyramid._records.workspace import is_workspace
from evalpyramid._running.job import Agent, Say
from evalpyramid._running.runner import run_one
from evalpyramid._tasks.controls import DOING_NOTHING
from evalpyramid._tasks.task import Task

_PASSES_IDLE = (
    "An agent that calls no tool and says nothing passes. Add a check on what must happen, or, if "
    f'that is right, say why: accept={{"{DOING_NOTHING}": "REASON"}}.'
)


def run_controls(examiner: Examiner, task: Task, trial: TrialRecord) -> Iterator[Control]:
    """`trial` is any stored trial that ran, for its messages and its starting state."""
    if task.controls is None:
        return
    if not task.controls.accepting(DOING_NOTHING, task.case_label):
        yield Control(task.record.id, "do nothing", *_do_nothing(examiner, task, trial))
    if solver := task.controls.solver(task.case):
        yield Control(task.record.id, "solution", *_solve(examiner, task, trial, solver))


def _do_nothing(examiner: Examiner, task: Task, trial: TrialRecord) -> tuple[bool | None, str]:
    recorded = trial.evidence
    # Its model answers at once. With no call at all, any question about them would be unknown.
    recording = recorded.recording and replace(
        recorded.recording, calls=recorded.recording.agent_calls[-1:], asked=[], unobserved=[]
    )
    idle = replace(
        recorded,
        turns=[replace(turn, reply="") for turn in recorded.turns],
        calls=[],
        steps=[],
        state=recorded.initial_state,
        ended="no answer",
        tool_log="reported" if recorded.tool_log == "missing" else recorded.tool_log,
        log="",
        recording=recording,
    )
    if is_workspace(recorded.state):
        if (untouched := with_changes(task.job, recorded, [])) is None:
            return None, "The folder is gone or has changed, so verify was not tried on it."
        idle = replace(idle, state=untouched.state)
    grade = examiner.grade(task, trial.number, idle)
    if grade.outcome == "passed" and not (objections(grade) or left_out(grade)):
        return False, _PASSES_IDLE
    if is_workspace(idle.state) and decode(idle.state).verified:
        return False, "verify passes on the untouched folder, so any change would pass it."
    if objections(grade):
        return True, ""
    why = "No code check fails an agent that does nothing, and the others gave no verdict."
    return None, f"{why} Add one that does{'' if examiner.judged else ', or use --judges'}."


def _solve(
    examiner: Examiner, task: Task, trial: TrialRecord, solver: Agent
) -> tuple[bool | None, str]:
    job = task.jobs[0]
    if is_workspace(trial.evidence.state):
        if not job.env.describe(**job.starting_state or {}):  # type: ignore[union-attr]
            return None, "The solution was not run: the workspace's folder is gone."
    elif obstacle := why_not_rebuilt(task, job, trial.evidence.initial_state):
        return None, f"The solution was not run: the environment may be real, since {obstacle}."
    if not all(isinstance(turn, Say) for turn in job.script):
        return None, "The solution was not run: a simulated user would have to be asked."
    evidence = run_one(replace(job, agent=solver, replay=None), 0).result()
    if evidence.error:
        return False, f"The solution did not finish: {shorten(evidence.error.message, 300)}"
    grade = examiner.grade(task, trial.number, evidence)
    if grade.outcome == "passed":
        return True, ""
    why = shorten(why_not_passed(grade), 300)
    if objections(grade):
        return False, f"The solution does not pass, so it or a check is wrong. {why}"
    return None, f"The solution could not be graded. {why}"
