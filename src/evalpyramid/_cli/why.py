"""`evalpyramid why`."""

import gc
from pathlib import Path

from evalpyramid._cli.common import new_page, open_store, print_json, print_page, tell
from evalpyramid._errors import Error
from evalpyramid._gate.baseline import Baseline
from evalpyramid._gate.lookup import find_baseline, find_task, find_trial
from evalpyramid._records.runs import RunRecord
from evalpyramid._reports.forks import doom_json, write_doom
from evalpyramid._reports.text import task_names
from evalpyramid._reports.why import WhyPage, why_json
from evalpyramid._settings import COUNT, POSITIVE, find_root, validate
from evalpyramid._store.store import Store
from evalpyramid._why.explain import explain


def command(
    run: str = "latest",
    /,
    *,
    baseline: str | None = None,
    task: str | None = None,
    trial: int | None = None,
    fork: bool = False,
    max_trials: int | None = None,
    budget: float | None = None,
    json: bool = False,
) -> int:
    """Group the trials that did not pass into causes, or find the model call that doomed one.

    Only --fork calls a model.

    Args:
        run: An id, a name or `latest`.
        baseline: Say which causes this run or baseline file lacks. By default, the run's own.
        task: Only this task's failures: its id, or a part of it that no other task has.
        trial: Only this trial. With --fork it is by default the first that did not pass.
        fork: Run the trial again from its recorded model calls, to find the one that dooms it.
        max_trials: Stop forking at so many trials' worth of live model calls (default 60).
        budget: Stop forking before it costs more dollars than this.
        json: Print JSON.
    """
    validate("--max-trials", max_trials, COUNT)
    validate("--budget", budget, POSITIVE)
    if not fork and (max_trials or budget):
        raise Error("--max-trials and --budget limit forks. Add --fork, or leave them out.")
    if fork and baseline:
        raise Error("--fork looks at one trial, and takes no --baseline. Leave one of them out.")
    with open_store() as store:
        record = store.runs.get(run)
        if not fork:
            _print_causes(store, record, baseline, task, trial, json=json)
            return 0
        from evalpyramid._why.forks import Forker

        _, stored, _ = find_trial(store, record, task, trial)
        forker = Forker(store, record, stored, find_root(), tell)
        doom = forker.search(max_trials, budget)
    if json:
        print_json(doom_json(stored, doom))
    else:
        page = new_page()
        write_doom(page, stored, doom)
        print_page(page)
    return 0


def _print_causes(
    store: Store,
    run: RunRecord,
    against: str | None,
    task: str | None,
    trial: int | None,
    *,
    json: bool,
) -> None:
    tasks, held_to = store.runs.tasks(run.id), store.runs.grading(run.id).policy.baseline
    baseline = Baseline.from_json(held_to) if held_to else None
    if against:
        baseline = find_baseline(store, against, Path.cwd(), run.first_id, run.name)
    only = None if task is None and trial is None else find_task(tasks, task).id
    if trial is not None:
        find_trial(store, run, task, trial)
    gc.disable()  # all that is read is kept, so collecting would find nothing
    try:
        why = explain(
            store,
            run.id,
            baseline,
            only=lambda one: only in (None, one.task) and trial in (None, one.number),
        )
    finally:
        gc.enable()
    if json:
        print_json(why_json(store, run, why))
    else:
        page = new_page()
        WhyPage(page, store, run, task_names(tasks)).write(why)
        print_page(page)
