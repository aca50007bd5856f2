"""Whether runs of an unchanged agent differ by more than chance, which no interval allows for."""

from evalpyramid._gate.baseline_of_run import read_run
from evalpyramid._records.describe import percent
from evalpyramid._records.runs import RunRecord
from evalpyramid._records.values import Json
from evalpyramid._statistics.differences import chance_of_spread
from evalpyramid._statistics.intervals import pass_rate
from evalpyramid._store.store import Store

_RUNS_SEARCHED, _MOST_RUNS = 40, 8
_MOST_TRIALS = 8_000  # of the other runs, since this is done at the end of every run
_RISK = 0.01


def wobble(store: Store, run: RunRecord) -> str | None:
    """A note on this run and the recent ones of the same project, if they call for one."""
    same = (run.origin, run.fingerprint, run.commit, run.profile)
    others = [
        other
        for other in store.runs.all(limit=_RUNS_SEARCHED)
        if (other.origin, other.fingerprint, other.commit, other.profile) == same
        if other.id != run.id and not other.copy_of
    ]
    if not others or (setup := _setup(store, run)) is None:
        return None
    trials = sum(task.trials for task in store.runs.tasks(run.id))
    others = others[: min(_MOST_RUNS, _MOST_TRIALS // max(1, trials))]
    alike = [other for other in others if _setup(store, other) == setup]
    runs = [read_run(store, one) for one in (run, *alike)] if alike else []
    live = [
        one
        for one in runs
        if one.tasks.keys() == runs[0].tasks.keys() and one.instruments == runs[0].instruments
        if one.tasks and not any(task.pending or task.reused for task in one.tasks.values())
    ]
    counts = [[one.comparable(task) for task in runs[0].tasks] for one in live]
    if len(counts) < 2 or chance_of_spread(counts) > _RISK:
        return None
    rates = sorted(map(pass_rate, counts))
    return (
        f"The provider wobbles: {len(rates)} runs with no change to the project passed from "
        f"{percent(rates[0])} to {percent(rates[-1])}, which is more than chance allows. So the "
        "intervals are too narrow, and a drop may not be the doing of a change."
    )


def _setup(store: Store, run: RunRecord) -> Json:
    """All that is known of what its agent was. None if that is too little."""
    files, inputs = store.project_files.get(run.id), store.inputs.get(run.id)
    if files is None or inputs is None:
        return None
    tasks = {task.id: task.fingerprints for task in store.runs.tasks(run.id)}
    read = {name: files[name] for name in files if name not in inputs.get("outputs", ())}
    return [read, tasks, inputs.get("versions"), inputs.get("options")]
