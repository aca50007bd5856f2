"""Files into one stored run: all of it or nothing, and once."""

import gzip
import hashlib
import os
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalpyramid._errors import Error
from evalpyramid._gate.summary import summarize
from evalpyramid._importers import files, plan
from evalpyramid._importers.detect import WRONG_SHAPE, read_file
from evalpyramid._importers.formats import own_export
from evalpyramid._importers.found import Found, Options, Source
from evalpyramid._importers.selection import select
from evalpyramid._records.describe import counted
from evalpyramid._records.runs import Grading, RunRecord
from evalpyramid._records.values import fingerprint
from evalpyramid._store import new_run_id
from evalpyramid._store.runs import now
from evalpyramid._store.store import Store


@dataclass
class Imported:
    run: RunRecord
    formats: list[str] = field(default_factory=list)  # empty if the store had it already
    notes: list[str] = field(default_factory=list)


def import_files(
    paths: Sequence[Path], folder: Path, name: str | None, options: Options
) -> Imported:
    with tempfile.TemporaryDirectory() as scratch:
        copies = {path: _plain_file(path, Path(scratch, str(n))) for n, path in enumerate(paths)}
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
    content = fingerprint([sorted(distinct), options])
    sources = [
        Source(copies[p], label, options) for p, label in zip(paths, _names(paths), strict=True)
    ]
    shown = [files.whole_characters(path.name) for path in paths]
    run = RunRecord(new_run_id(), now(), name, "import", arguments=shown, fingerprint=content)
    exports = [source.path for source in sources if own_export.recognises(source.path)]
    if exports and (len(sources) > 1 or options != Options()):
        raise Error(f"{exports[0]} is a whole run. Import it alone, with no option but --name.")
    read = [] if exports else [read_file(source) for source in sources]
    found = select([one for _, trials in read for one in trials], options.where, plan.columns)
    with Store(folder, create=True) as store, store.transaction():
        if earlier := _earlier(store, content, name):
            return Imported(earlier)
        if exports:
            imported = Imported(own_export.restore(exports[0], store, run), [own_export.NAME])
            _prove_readable(store, imported.run, exports[0])
        else:
            imported = Imported(run, list(dict.fromkeys(kind for kind, _ in read)))
            imported.notes = list(dict.fromkeys(note for one in sources for note in one.notes))
            if copied := len(copies) - len(paths):
                imported.notes.append(f"Left out {counted(copied, 'file')} with another's content.")
            _store(store, imported, found, sources)
        store.imports.put(f"{content} {imported.run.id}", imported.run.id, run=imported.run.id)
    return imported


def _store(store: Store, imported: Imported, found: list[Found], sources: list[Source]) -> None:
    run, where = imported.run, sources[0].options.where
    planned = [task for source in sources for task in source.planned]
    if where:  # a task that was chosen whole keeps its plan
        whole = {one.task.id for one in found} if where.keys() == {"task"} else ()
        planned = [task for task in planned if task.id in whole]
    tasks, trials = plan.number(found, planned, list(where))
    if absent := sum(task.trials for task in tasks) - len(trials):
        imported.notes.append(f"Pending: {counted(absent, 'trial')} that the file plans and lacks.")
    run.arguments += [f"--where={key}={value}" for key in where for value in where[key]]
    store.runs.add(run)
    store.runs.add_grading(run.id, Grading(run.created, finished=True, notes=imported.notes))
    store.runs.save_tasks(run.id, tasks)
    for trial in trials:
        store.trials.add(run.id, trial)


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
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    stems = ["stdin" if stem == "-" else stem for stem in stems]
    repeats = Counter(stems)
    top = os.path.commonpath([path.absolute().parent for path in paths])
    return [
        files.whole_characters(
            stem if repeats[stem] == 1 else path.absolute().relative_to(top).as_posix()
        )
        for path, stem in zip(paths, stems, strict=True)
    ]


def _plain_file(path: Path, folder: Path) -> Path:
    """Files are read more than once, so a pipe or a gzip file is first copied out."""
    is_pipe = str(path) == "-" or (os.path.exists(path) and path.is_fifo())
    if not is_pipe and files.first_bytes(path, 2) != b"\x1f\x8b":
        return path
    folder.mkdir()
    copy = folder / path.name.removesuffix(".gz")
    try:
        with ExitStack() as stack:
            source: Any = (
                sys.stdin.buffer
                if str(path) == "-"
                else (stack.enter_context(path.open("rb") if is_pipe else gzip.GzipFile(path)))
            )
            target = stack.enter_context(copy.open("wb"))
            while block := source.read(files.MEGABYTE):
                target.write(block)
                files.check_expansion(target.tell(), copy if is_pipe else path)
    except (OSError, EOFError, zlib.error) as error:
        raise Error(f"{path} cannot be read ({error}). Save it again.") from None
    return copy
