"""Finding the baseline, the task or the trial that a user means."""

import json
from pathlib import Path

from evalpyramid._errors import Error, choices
from evalpyramid._gate.baseline import MOST_LOST, REMAKE, Baseline, fit_to_serve
from evalpyramid._gate.baseline_of_run import read_baseline
from evalpyramid._gate.summary import baseline_decision
from evalpyramid._records.describe import shorten
from evalpyramid._records.grades import Grade, apply_labels, standing_labels
from evalpyramid._records.runs import RunRecord, TaskRecord, TrialRecord, as_typed
from evalpyramid._records.values import Json
from evalpyramid._store.store import Store


def load_baseline(
    store: Store,
    reference: str,
    folder: Path,
    run: str | None = None,
    name: str | None = None,
    *,
    live: bool = False,
) -> Baseline:
    """A stored run or a baseline file, for the run with this id and name to be held to.

    With `live`, a reference that fits several runs means a live one that ended well, if any did.
    """
    held = store.runs.find(run) if run else None
    first_id = held.first_id if held else run
    found = find_baseline(store, reference, folder, first_id, name, live=live)
    return fit_to_serve(found).without_lost()


def find_baseline(
    store: Store | None,
    reference: str,
    folder: Path,
    run: str | None,
    name: str | None,
    *,
    live: bool = False,
) -> Baseline:
    """`latest` and a reused name pass over `run` itself, and over runs that did not meet their own
    baselines: otherwise a retry would be compared with the very drop that stopped it."""
    matching = store.runs.matching(reference) if store else []
    others = [one for one in matching if one.first_id != run]
    if not store or not others:
        return read_run_or_file(store, reference, folder)
    moves = is_moving(reference, matching) or reference == name
    if live:
        newest = next((i for i, one in enumerate(others) if _is_live(store, one)), 0)
        others = others[newest:]
    for other in others:
        if not moves or baseline_decision(store, other) in (None, "ship"):
            return read_baseline(store, other)
    raise Error(
        f"No run that {reference!r} could mean met its own baseline, so none can be one. Name "
        f"another run or a file. To accept the newest as it is, give its id: {others[0].id}"
    )


def read_run_or_file(store: Store | None, reference: str, folder: Path) -> Baseline:
    if store and (run := store.runs.find(reference)):
        return read_baseline(store, run)
    path = folder / reference
    if store and not path.is_file() and not path.suffix and path.name == reference:
        return read_baseline(store, store.runs.get(reference))  # which says what runs there are
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=_each_once)
    except OSError as error:
        raise Error(
            f"{reference!r} is not a stored run, and {path} cannot be read: {error.strerror}. "
            "Name a run, or a file that `evalpyramid baseline --output FILE` wrote."
        ) from None
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not a baseline file: {error}. {REMAKE}") from None
    return Baseline.from_json(document, str(path))


def _each_once(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    """A merge that kept both sides names a task twice, and the last may set the lower bar."""
    found = dict(pairs)
    if twice := [key for key, value in pairs if found[key] is not value and found[key] != value]:
        raise ValueError(f"it has {twice[0]!r} twice, with different values")
    return found


def _is_live(store: Store, run: RunRecord) -> bool:
    grading, tallies = store.runs.grading(run.id), store.tallies.of_run(run.id)
    if not grading.finished or grading.stopped or grading.policy.recordings or run.replay_of:
        return False
    # A promoted test that plays its own recording does so in every run.
    if any(one.reused and not one.replayed.trials for one in tallies):
        return False
    tasks = read_baseline(store, run).tasks.values()
    lost, trials = sum(task.lost for task in tasks), sum(task.trials for task in tasks)
    return any(task.passed for task in tasks) and lost <= MOST_LOST * trials


def is_moving(reference: str, matching: list[RunRecord]) -> bool:
    """Whether it means whichever run is the newest, and not one that the user picked."""
    return reference == "latest" or len(matching) > 1


def find_task(tasks: list[TaskRecord], wanted: str | None) -> TaskRecord:
    """By id, by name, or by a part of the id that no other task has."""
    holding = [t for t in tasks if (wanted or "") in t.id or (wanted or "") in as_typed(t.id)]
    found = (
        [task for task in tasks if wanted in (task.id, as_typed(task.id))]
        or [task for task in tasks if wanted == task.name]
        or [task for task in holding if not task.is_attack]
        or holding
    )
    if not found:
        advice = shorten(choices(wanted, (task.name for task in tasks)), 300)
        raise Error(f"The run has no task {wanted!r}. {advice}")
    if len(found) > 1:
        listed = shorten(", ".join(task.id for task in found), 300)
        raise Error(f"That could be any of {len(found)} tasks: {listed}. Name one with --task.")
    return found[0]


def find_trial(
    store: Store, run: RunRecord, task: str | None, number: int | None, *, attacks: bool = False
) -> tuple[TaskRecord, TrialRecord, Grade | None]:
    """With no number, the first trial that did not pass. The grade has people's labels applied."""
    record = find_task(store.runs.tasks(run.id, attacks=attacks), task)
    entries = list(store.tallies.entries(run.id, record.id))
    if number is None:
        fitting = [entry for entry in entries if entry.outcome != "passed"] or entries
    else:
        fitting = [entry for entry in entries if entry.number == number]
    if not fitting:
        stored = f"{entries[0].number} to {entries[-1].number}" if entries else "none"
        raise Error(f"{record.id} has no such trial. Its stored trials are: {stored}.")
    trial = store.trials.get(fitting[0].id)
    labels = [one for one in standing_labels(store.labels.of_run(run.id)) if one.trial == trial.id]
    grade = trial.grade and apply_labels(trial.grade, labels, fitting[0].run_erred)
    return record, trial, grade if labels else trial.grade
