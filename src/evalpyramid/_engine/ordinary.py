"""A trial of an ordinary test, as its run admits it, pays for it, stores it and grades it."""

from evalpyramid._engine.inline import InlineTrial
from evalpyramid._engine.keys import why_refused
from evalpyramid._engine.modes import Work
from evalpyramid._engine.run import Run
from evalpyramid._errors import Error, StopRun
from evalpyramid._grading.checklist import SoftFailures
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import Grade
from evalpyramid._running.job import Job
from evalpyramid._tasks.task import Task


class _Payer:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._abandoned = run.budget.trials.under_way  # agent runs that earlier tests left

    def admit(self, task: Task, job: Job) -> bool:
        run = self._run
        scheduler = run.start(())
        if not scheduler.admit_trial():
            if run.budget.trials.under_way > self._abandoned and not scheduler.stopped:
                return False  # what they cost may leave room
            scheduler.stop(scheduler.why_held_back())
            raise StopRun(scheduler.stopped or "")
        run.note(job.agent.doubt)
        if task.learn_from(job):
            run.save(task)
        return True

    def pay_for(self, evidence: Evidence) -> Evidence:
        return self._run.pay_for(evidence)


def begin_trial(run: Run, task: Task, number: int, soft_failures: SoftFailures) -> InlineTrial:
    """For one execution of the test. Running it again never replaces its evidence."""
    run.start(())
    work = run.work_for(task, number)
    run.plan.grade_baseline([task])
    if work and work.needs_agent:
        run.plan.give_recording(work)
        return InlineTrial(
            run.settings,
            task,
            number,
            replay=work.replay,
            payer=_Payer(run),
            soft_failures=soft_failures,
        )
    trial = run.open_store().trials.find(run.id, task.record.id, number)
    if trial is None:
        raise Error(f"Run {run.id} has no trial {number} of {task.record.id} to grade.")
    return InlineTrial(
        run.settings, task, number, stored=trial.evidence, soft_failures=soft_failures
    )


def grade_trial(run: Run, task: Task, number: int, inline: InlineTrial) -> Grade | None:
    """Store and grade a trial whose test has ended. None if the run stopped first."""
    trials, work = run.open_store().trials, run.work_for(task, number)
    if work and work.needs_agent:
        if run.plan.recordings and why_refused(inline.evidence):
            return None
        run.storing()
        trials.add(run.id, run.start(()).record(work, inline.evidence))
    trial = trials.find(run.id, task.record.id, number)
    if trial is None or (trial.grade and trial.grade.erred != "provider"):
        return trial.grade if trial else None  # rerunning a failure never replaces it
    work = work or Work(task, number)
    return run.grade_now(lambda scheduler: scheduler.grade(work, trial, inline.checklist))
