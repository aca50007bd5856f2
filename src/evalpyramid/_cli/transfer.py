"""The commands that move runs into and out of the store: `import` and `export`."""

import math
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from evalpyramid._cli.common import open_store, print_json
from evalpyramid._errors import Error
from evalpyramid._gate.results import read_results
from evalpyramid._importers.export import export_lines
from evalpyramid._importers.formats.base import Options
from evalpyramid._importers.importing import import_files
from evalpyramid._importers.selection import parse_where
from evalpyramid._records.describe import counted, json_without_ci_commands, printable
from evalpyramid._settings import TEXT, find_root, store_folder, validate

_OUTCOMES = ("passed", "failed", "errored", "pending")
_PYTEST_MARKERS = ("pyproject.toml", "pytest.ini", "pytest.toml", "setup.py")


def import_run(
    *files: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    name: str | None = None,
    where: Annotated[list[str] | None, Parameter(json_list=False)] = None,
    score: str | None = None,
    min_score: float | None = None,
    sheet: str | None = None,
    reader: str | None = None,
    json: bool = False,
) -> int:
    """Store traces, transcripts, benchmark results, a table of outcomes or an export as a run.

    Args:
        files: Their format is found from their content. `-` is standard input.
        name: A name for the run.
        where: COLUMN=VALUE keeps only those rows. Repeat it, or give several values with commas.
        score: The column or scorer that gives the outcome.
        min_score: The lowest score that passes. By default it is 1.
        sheet: The sheet of a workbook.
        reader: MODULE:FUNCTION, for a format of your own. Given a path, it returns the records.
        json: Print JSON.
    """
    if not files:
        raise Error("Name the files to import, as in: evalpyramid import trace.json")
    for file in files:
        if str(file).startswith("--"):
            raise Error(f"import has no option {file}. See `evalpyramid import --help`.")
    validate("--name", name, TEXT)
    validate("--min-score", min_score, ("a number", math.isfinite))
    options = Options(parse_where(where or []), score, min_score, sheet)
    root = find_root()
    imported = import_files(files, store_folder(root), name, options, reader)
    if _is_hidden_from_pytest(root):
        imported.notes.append(
            f"It is stored in {store_folder(root)}, which pytest does not find from this folder. "
            f"For it to, put an empty pytest.ini in {root}."
        )
    run = imported.run
    with open_store() as store:
        results = read_results(store, run)
    counts = Counter({key: getattr(results.outcomes, key) for key in _OUTCOMES})
    if json:
        trials = {"planned": results.outcomes.planned, **counts}
        about = {"stored": bool(imported.formats), "notes": imported.notes}
        print_json({"id": run.id, "name": run.name, "trials": trials, **about})
        return 0
    label = f"run {run.id}" + (f" ({run.name})" if run.name else "")
    stored = f"Imported {label} from {', '.join(imported.formats)}."
    size = f"{counted(results.outcomes.planned, 'trial')} of {counted(len(results.tasks), 'task')}"
    lines = [
        stored if imported.formats else f"This is stored already, as {label}. Nothing was added.",
        f"{size}: {', '.join(f'{count:,} {key}' for key, count in (+counts).items())}.",
        *imported.notes,
    ]
    reference = run.name or run.id
    if counts["pending"]:
        lines.append(f"Grade with your own checks: @ep.task(recorded={reference!r})")
    lines.append(f"See it: evalpyramid show {shlex.quote(reference)}")
    print(printable("\n".join(lines)))
    return 0


def _is_hidden_from_pytest(root: Path) -> bool:
    """A store or a repository marks our root. With no project file, pytest's is where it runs."""
    is_marked = any((root / name).is_file() for name in _PYTEST_MARKERS)
    return not is_marked and store_folder(root) != store_folder(Path.cwd())


def export_run(run: str = "latest", /) -> int:
    """Print a run as JSON Lines, a trial a line. `import` reads it back whole.

    Args:
        run: An id, a name or `latest`.
    """
    line = None
    with open_store() as store, store.transaction(writes=False):
        record = store.runs.get(run)
        for line in export_lines(store, record):
            print(json_without_ci_commands(line))
    if line is None:
        raise Error(f"Run {record.id} has no trials to export. `evalpyramid show` says why.")
    return 0
