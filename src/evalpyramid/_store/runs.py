"""Runs, with their gradings and their tasks."""

import datetime
import time
from collections.abc import Iterable
from pathlib import PureWindowsPath  # which reads either kind of separator

from evalpyramid._errors import Error, choices
from evalpyramid._records.runs import Grading, Policy, Problem, RunRecord, Skip, TaskRecord
from evalpyramid._records.values import to_json
from evalpyramid._store.database import Database

_DEMO_NAMES = ("demo-careless", "demo-careful")


def is_demo(run: RunRecord) -> bool:
    """Whether `evalpyramid demo` made it, which it does in folders of its own in the store."""
    folder = PureWindowsPath(run.root or "").name
    return folder in _DEMO_NAMES or (folder == "demo" and run.name in _DEMO_NAMES)


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def _encodable(name: str) -> str:
    """An argument that is not UTF-8 has halves of surrogate pairs, which SQLite refuses."""
    return name.encode(errors="backslashreplace").decode()


class Runs:
    """The tables of runs, gradings and tasks."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._stored_ids: dict[str, str] = {}
        self._task_keys: dict[tuple[str, str], int] = {}
        database.on_rollback.append(self._task_keys.clear)

    def add(self, run: RunRecord) -> bool:
        """False if the run is there already, as it is for all but the first xdist worker."""
        if run.name == "latest":
            raise Error("A run cannot be named 'latest', which means the newest run. Rename it.")
        added = self._database.write(
            "INSERT OR IGNORE INTO runs (id, name, record) VALUES (?, ?, ?)",
            (run.id, run.name and _encodable(run.name), self._database.dumps(run)),
        )
        if added is not None:
            self._note_begun(run.id)
        return added is not None

    def update(self, run: RunRecord) -> None:
        self._database.write(
            "UPDATE runs SET name = ?, record = ? WHERE id = ?",
            (run.name and _encodable(run.name), self._database.dumps(run), run.id),
        )

    def make_latest(self, run: str) -> None:
        self._database.write(
            "UPDATE runs SET position = (SELECT max(position) + 1 FROM runs) WHERE id = ?", (run,)
        )
        self._note_begun(run)

    def _note_begun(self, run: str) -> None:
        self._database.write(
            "INSERT OR REPLACE INTO documents VALUES ('begun', ?, ?, ?)",
            (run, run, self._database.dumps(time.time())),
        )

    def last_begun(self, run: RunRecord) -> float:
        """When it was begun, resumed or re-graded, to compare with a file's time."""
        rows = self._database.read(
            "SELECT body FROM documents WHERE kind = 'begun' AND key = ?", (run.id,)
        )
        if rows:
            return float(self._database.loads(rows[0][0]))
        # Format 1 has only whole seconds.
        return datetime.datetime.fromisoformat(self.grading(run.id).created).timestamp() + 1

    def all(self, limit: int | None = None) -> list[RunRecord]:
        """Newest first, but the demo's after all of the project's own."""
        return self.matching("latest")[:limit]

    def matching(self, reference: str) -> list[RunRecord]:
        """The runs that have this id or name, or all for `latest`, in the order of `all`.

        Failing those, the whole runs of a BRANCH or a BRANCH@COMMIT as it was committed.
        """
        reference = _encodable(reference)
        rows = self._database.read(
            "SELECT record FROM runs WHERE ? IN (id, name, 'latest') ORDER BY position DESC",
            (reference,),
        ) or self._database.read(
            """SELECT record FROM runs
               WHERE ? IN (json_extract(record, '$.branch'), json_extract(record, '$.branch')
                           || '@' || substr(json_extract(record, '$.commit'), 1, 8))
               AND NOT json_extract(record, '$.dirty') AND json_extract(record, '$.partial') ISNULL
               AND json_extract(record, '$.replay_of') ISNULL ORDER BY position DESC""",
            (reference,),
        )
        return sorted((RunRecord(**self._database.loads(row[0])) for row in rows), key=is_demo)

    def find(self, reference: str) -> RunRecord | None:
        """By id, by name (the newest run that has it), or `latest`."""
        return next(iter(self.matching(reference)), None)

    def get(self, reference: str) -> RunRecord:
        if run := self.find(reference):
            return run
        recent = dict.fromkeys(run.name or run.id for run in self.all(limit=10))
        raise Error(
            f"There is no run {reference!r} in {self._database.path.parent}. "
            f"{choices(reference, recent)} `evalpyramid runs` lists them."
        )

    def delete(self, run: str) -> None:
        self._database.write("DELETE FROM runs WHERE id = ?", (run,))

    def add_grading(self, run: str, grading: Grading) -> None:
        """Gives the grading its number."""
        with self._database.transaction():
            count = self._database.read("SELECT count(*) FROM gradings WHERE run = ?", (run,))
            grading.number = count[0][0] + 1
            self.save_grading(run, grading)

    def save_grading(self, run: str, grading: Grading) -> None:
        self._database.write(
            "INSERT OR REPLACE INTO gradings VALUES (?, ?, ?)",
            (run, grading.number, self._database.dumps(grading)),
        )

    def grading(self, run: str) -> Grading:
        """The last one, which is the one that counts."""
        rows = self._database.read(
            "SELECT record FROM gradings WHERE run = ? ORDER BY number DESC LIMIT 1", (run,)
        )
        return self._grading(rows[0][0] if rows else "")

    def gradings(self, run: str) -> list[Grading]:
        """Oldest first."""
        query = "SELECT record FROM gradings WHERE run = ? ORDER BY number"
        return [self._grading(record) for (record,) in self._database.read(query, (run,))]

    def _grading(self, record: str) -> Grading:
        data = self._database.loads(record)
        data["policy"] = Policy(**data["policy"])
        data["problems"] = [Problem(**problem) for problem in data["problems"]]
        data["skips"] = [Skip(**skip) for skip in data.get("skips", ())]
        return Grading(**data)

    def save_tasks(self, run: str, tasks: Iterable[TaskRecord]) -> None:
        with self._database.transaction():
            for task in tasks:
                self._database.write(
                    "INSERT INTO tasks (run, id, record, is_attack) VALUES (?, ?, ?, ?) "
                    "ON CONFLICT (run, id) DO UPDATE SET record = excluded.record",
                    (run, self.stored_id(task.id), self._database.dumps(task), task.is_attack),
                )

    def drop_unrun_task(self, run: str, task: str) -> None:
        """Forget a task that pytest skipped. One that has trials stays in the count."""
        self._database.write(
            "DELETE FROM tasks WHERE run = ? AND id = ? "
            "AND NOT EXISTS (SELECT 1 FROM trials WHERE task = tasks.key)",
            (run, self.stored_id(task)),
        )

    def tasks(self, run: str, *, attacks: bool = False) -> list[TaskRecord]:
        """Those of `--eval-attack` are left out of all that does not ask for them."""
        return self._tasks(run, "is_attack <= ?", attacks)

    def attack_tasks(self, run: str) -> list[TaskRecord]:
        return self._tasks(run, "is_attack = ?", True)

    def _tasks(self, run: str, condition: str, value: bool) -> list[TaskRecord]:
        rows = self._database.read(
            f"SELECT id, record FROM tasks WHERE run = ? AND {condition} ORDER BY key", (run, value)
        )
        return [TaskRecord(**self._database.loads(record) | {"id": id}) for id, record in rows]

    def newest_with_trials(self, tasks: list[str], *, besides: str) -> dict[str, str]:
        """For each task, its newest run. None is newest if an older one has been resumed since."""
        rows = self._database.read(
            "SELECT id, run, (SELECT max(id) FROM trials WHERE task = tasks.key) FROM tasks "
            "WHERE run != ? AND id IN (SELECT value FROM json_each(?)) AND run NOT IN "
            "(SELECT id FROM runs WHERE json_extract(record, '$.replay_of') NOT NULL) ORDER BY key",
            (besides, to_json(tasks)),
        )
        newest: dict[str, str] = {}
        last: dict[str, int] = {}
        for task, run, trial in rows:
            if trial and trial > last.get(task, 0):
                newest[task], last[task] = run, trial
            elif trial:
                newest.pop(task, None)
        return newest

    def task_ids(self, run: str, *, attacks: bool = False) -> list[str]:
        query = "SELECT id FROM tasks WHERE run = ? AND is_attack <= ?"
        return [id for (id,) in self._database.read(query, (run, attacks))]

    def stored_id(self, task: str) -> str:
        """A task's id as it is stored. An id can hold a parameter, and so a secret."""
        if task not in self._stored_ids:  # it must not change when a secret is learnt later
            self._stored_ids[task] = self._database.redactor.name(task)
        return self._stored_ids[task]

    def task_key(self, run: str, task: str) -> int:
        if (known := self._task_keys.get((run, task))) is None:
            rows = self._database.read(
                # As given too, since an id that was stored may hold what is only now a secret.
                "SELECT key FROM tasks WHERE run = ? AND id IN (?, ?)",
                (run, self.stored_id(task), task if task.isprintable() else None),
            )
            if not rows:
                raise Error(f"Run {run} has no task {task!r}. `evalpyramid show` lists its tasks.")
            known = self._task_keys[run, task] = rows[0][0]
        return known
