"""`--eval-changed`: finding earlier trials that nothing has made stale."""

from collections.abc import Collection, Sequence

from evalpyramid._engine.project import changed_files
from evalpyramid._records.describe import counted, shorten
from evalpyramid._records.runs import TaskRecord
from evalpyramid._store.store import Store
from evalpyramid._tasks.task import Source, Task

_RUNS_SEARCHED = 20


def _inputs(task: TaskRecord) -> dict[str, str]:
    """Checks may change freely, since reused evidence is graded again."""
    return {name: value for name, value in task.fingerprints.items() if name != "checks"}


def link_unchanged(
    store: Store,
    run: str,
    tasks: Sequence[Task],
    files: dict[str, str] | None,
    declared: Collection[str],
) -> str | None:
    """Give each unchanged task the newest run of it as its source. Says why, if none could be.

    `declared` are the files, or patterns, whose changes only matter to tasks that name them.
    """
    if files is None:
        return "Every task was run: outside git, a project this large is not searched for changes."
    wanted = {task.record.id: task for task in tasks if task.job}
    why = None
    for earlier in store.runs.all(limit=_RUNS_SEARCHED):
        before = store.project_files.get(earlier.id)
        if earlier.id == run or before is None or earlier.sequential or not wanted:
            continue
        if changed := changed_files(before, files, declared):
            why = why or (
                f"Every task was run: no task names {shorten(', '.join(changed), 120)} in "
                f"depends_on, so the change to {counted(len(changed), 'file')} may affect any."
            )
            continue
        for record in store.runs.tasks(earlier.id):
            task = wanted.get(record.id)
            if task is None or _inputs(record) != _inputs(task.record):
                continue
            if next(store.tallies.entries(earlier.id, record.id), None):
                task.source = Source(earlier.id, record.id, reused=True)
                # Taking only some of them could leave a failure behind.
                task.record.trials = max(task.record.trials, record.trials)
                del wanted[record.id]
    return None if any(task.source and task.source.reused for task in tasks) else why
