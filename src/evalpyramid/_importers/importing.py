"""Files into one stored run: all of it or nothing, and once."""

import hashlib
import os
import shlex
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path

from evalpyramid._errors import Error
from evalpyramid._gate.summary import summarize
from evalpyramid._importers import cells, export, files
from evalpyramid._importers.copies import converted, plain_file, plain_name
from evalpyramid._importers.formats import WRONG_SHAPE, read_file, was_misread
from evalpyramid._importers.formats.base import Found, Options, Source
from evalpyramid._importers.selection import select
from evalpyramid._records.cases import column_key
from evalpyramid._records.describe import counted, shorten
from evalpyramid._records.runs import Grading, RunRecord, TaskRecord, TrialRecord
from evalpyramid._records.values import fingerprint
from evalpyramid._store import new_run_id
from evalpyramid._store.runs import now
from evalpyramid._store.store import Store

_AGENTS = ("agent", "model", "config", "configuration", "variant", "system", "version", "modelname")


@dataclass
class Imported:
    """The run that an import stored or found, and what to tell the user."""

    run: RunRecord
    formats: list[str] = field(default_factory=list)  # empty if the store had it already
    notes: list[str] = field(default_factory=list)


def import_files(
    paths: Sequence[Path],
    folder: Path,
    name: str | None,
    options: Options,
    reader: str | None = None,
) -> Imported:
    with tempfile.TemporaryDirectory() as scratch:
        copies = {path: plain_file(path, Path(scratch, str(n))) for n, path in enumerate(paths)}
        if reader:
            with redirect_stdout(sys.stderr):  # what it prints must not spoil --json
                copies = {
                    path: converted(copy, path, reader, Path(scratch, f"read-{n}.jsonl"))
                    for n, (path, copy) in enumerate(copies.items())
                }
        try:
            return _import(copies, folder, name, options)
        except Error as error:
            message = str(error)
            for path, copy in copies.items():
                message = message.replace(str(copy), str(path))
            raise type(error)(message) from None


def _import(copies: dict[Path, Path], folder: Path, name: str | None, options: Options) -> Imported:
    distinct = {_digest(copy): path for path, copy in reversed(copies.items())}
    paths = [path for path in copies if path in distinct.values()]
    sources = [
        Source(copies[p], label, options, p) for p, label in zip(paths, _names(paths), strict=True)
    ]
    shown = [files.whole_characters(path.name) for path in paths]
    exports = [source.path for source in sources if export.is_export(source.path)]
    if exports and (len(sources) > 1 or options != Options()):
        raise Error(f"{exports[0]} is a whole run. Import it alone, with no option but --name.")
    read = [] if exports else [read_file(source) for source in sources]
    # A file that another goes on in, or that has its sub-agent, is no trial by itself.
    included = {path for source in sources for path in source.included}
    if whole := [
        n for n, s in enumerate(sources[: len(read)]) if s.origin.resolve() not in included
    ]:
        sources, read = [sources[n] for n in whole], [read[n] for n in whole]
    anew = [kind for kind, trials in read if was_misread(kind, trials)]
    content = fingerprint([sorted({*distinct, *map(_digest, included)}), options, *anew])
    run = RunRecord(new_run_id(), now(), name, "import", arguments=shown, fingerprint=content)
    found = select([one for _, trials in read for one in trials], options.where, _columns)
    chosen = set(map(id, found))
    for source, (_, trials) in zip(sources, read, strict=False):
        if chosen.isdisjoint(map(id, trials)):
            source.planned.clear()  # it is another agent's file
    with Store(folder, create=True) as store, store.transaction():
        if earlier := _earlier(store, content, name):
            return Imported(earlier)
        if exports:
            imported = Imported(export.restore(exports[0], store, run), [export.NAME])
            _prove_readable(store, imported.run, exports[0])
        else:
            imported = Imported(run, list(dict.fromkeys(kind for kind, _ in read)))
            notes = [*dict.fromkeys(note for one in sources for note in one.notes), *_unread(found)]
            imported.notes = list(map(store.redactor.text, notes))  # they quote the file
            if copied := len(copies) - len(paths):
                imported.notes.append(f"Left out {counted(copied, 'file')} with another's content.")
            _store(store, imported, found, sources)
        store.imports.put(f"{content} {imported.run.id}", imported.run.id, run=imported.run.id)
    return imported


def _unread(found: list[Found]) -> Iterator[str]:
    if unread := [one for one in found if one.evidence.unread]:
        yield (
            f"The tool log of {counted(len(unread), 'trial')} is unknown, so it cannot show that "
            f"a call was not made. In {unread[0].task.id}, {unread[0].evidence.unread}"
        )


def _store(store: Store, imported: Imported, found: list[Found], sources: list[Source]) -> None:
    run, where = imported.run, sources[0].options.where
    tasks, trials = _number(found, _planned(sources, found), list(where))
    if absent := sum(task.trials for task in tasks) - len(trials):
        imported.notes.append(f"Pending: {counted(absent, 'trial')} that the file plans and lacks.")
    run.arguments += [f"--where={key}={value}" for key in where for value in where[key]]
    store.runs.add(run)
    store.runs.add_grading(run.id, Grading(run.created, finished=True, notes=imported.notes))
    store.runs.save_tasks(run.id, tasks)
    for trial in trials:
        store.trials.add(run.id, trial)


def _planned(sources: list[Source], found: list[Found]) -> list[TaskRecord]:
    """What the files plan of the trials that were selected, so that none leaves the count."""
    where, ids = sources[0].options.where, {one.task.id for one in found}
    planned = [task for source in sources for task in source.planned]
    if "task" in where:
        planned = [task for task in planned if task.id in ids]
    if "trial" in where:
        labels = len({one.label for one in found})
        planned = [replace(task, trials=min(task.trials, labels)) for task in planned]
    return planned


def _earlier(store: Store, content: str, name: str | None) -> RunRecord | None:
    """The run that this content became. A second name asks for a second run."""
    ids = [run for key, run in store.imports.all().items() if key.startswith(content)]
    for run in map(store.runs.get, ids):
        if name is None or run.name in (None, name):
            if name == "latest":
                break  # so that the store refuses the name
            run.name = name or run.name
            store.runs.update(run)
            store.runs.make_latest(run.id)
            return run
    return None


def _prove_readable(store: Store, run: RunRecord, path: Path) -> None:
    """Only the gate knows the shape of a launch's draw and of a baseline, so let it read them."""
    try:
        summarize(store, run)
    except (Error, *WRONG_SHAPE) as error:
        raise Error(
            f"{path} is damaged: its gate cannot be worked out ({error}). Export the run again."
        ) from None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _names(paths: list[Path]) -> list[str]:
    """Each file's own name, with as much of its path as tells it from the others."""
    stems = [Path(plain_name(path)).stem for path in paths]
    stems = ["stdin" if stem == "-" else stem for stem in stems]
    repeats = Counter(stems)
    top = os.path.commonpath([path.absolute().parent for path in paths])
    return [
        files.whole_characters(
            stem if repeats[stem] == 1 else path.absolute().relative_to(top).as_posix()
        )
        for path, stem in zip(paths, stems, strict=True)
    ]


def _label(found: Found) -> tuple[float, str]:
    """Numbers sort as numbers, and 1 is 1.0."""
    try:
        return float(cells.parse_number(found.label or "", ".")), ""
    except ValueError:
        return float("inf"), found.label or ""


def _columns(found: Found) -> dict[str, str]:
    """What `--where` can select by."""
    return {"task": found.task.id, "trial": found.label or ""} | found.columns


def _number(
    trials: list[Found], planned: list[TaskRecord], chosen: list[str]
) -> tuple[list[TaskRecord], list[TrialRecord]]:
    """Nothing is merged in silence, but by the `chosen` columns, which the user selected by."""
    by_task: dict[str, list[Found]] = defaultdict(list)
    for found in trials:
        by_task[found.task.id].append(found)
    plans = {task.id: task for task in planned}
    tasks, records = dict(plans), []
    for task_id, group in by_task.items():
        _refuse_collisions(group, trials, chosen)
        fullest = max((found.task for found in group), key=lambda task: len(task.case))
        least = plans[task_id].trials if task_id in plans else 0
        tasks[task_id] = replace(fullest, trials=max(len(group), least))
        if any(found.task.critical for found in group):
            tasks[task_id].severity = "critical"
        for position, found in enumerate(sorted(group, key=_label), 1):
            if found.label not in (None, str(position)):
                found.evidence.metadata["trial"] = found.label
            records.append(TrialRecord(task_id, position, found.evidence, found.grade))
    return list(tasks.values()), records


def _refuse_collisions(group: list[Found], everything: list[Found], chosen: list[str]) -> None:
    pooled = set(map(column_key, chosen))
    agents = [c for c in group[0].columns if column_key(c) in set(_AGENTS) - pooled]
    seen: dict[tuple[float, str], Found] = {}
    for found in group:
        if (
            found.label is not None
            and (first := seen.setdefault(_label(found), found)) is not found
        ):
            clash = f"are both trial {found.label} of task {found.task.id!r}"
            raise Error(
                f"{first.place} and {found.place} {clash}. {_advice(first, found, everything)}"
            )
        if any(found.columns.get(column) != group[0].columns[column] for column in agents):
            clash = f"are trials of task {found.task.id!r} by different agents"
            advice = _advice(group[0], found, everything)
            raise Error(f"{group[0].place} and {found.place} {clash}. {advice}")


def _advice(first: Found, second: Found, everything: list[Found]) -> str:
    differing = [c for c, value in first.columns.items() if second.columns.get(c, value) != value]
    values = {
        column: list(dict.fromkeys(found.columns.get(column, "") for found in everything))
        for column in differing
    }
    if not values:
        return "Remove one, or import their files one at a time."
    column = min(values, key=lambda name: (column_key(name) not in _AGENTS, len(values[name])))
    example = shlex.quote(f"{column}={shorten(first.columns[column], 200)}")
    return (
        f"The column {column!r} tells them apart, and has {len(values[column]):,} values. "
        f"Import one at a time, such as: --where {example}"
    )
