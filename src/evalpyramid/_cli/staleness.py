"""Whether the latest run speaks for the project as it is now."""

import os
from collections.abc import Iterator
from pathlib import Path

from evalpyramid._engine.inputs import Inputs, stored_inputs
from evalpyramid._engine.project import (
    changed_files,
    differing_from,
    edited_files,
    is_our_output,
    project_files,
    tracked_files,
)
from evalpyramid._introspection.fingerprints import file_fingerprint, is_test_module
from evalpyramid._introspection.watching import WORKSPACE
from evalpyramid._records.describe import counted, shorten
from evalpyramid._records.runs import RunRecord
from evalpyramid._settings import find_root, load_settings
from evalpyramid._store.runs import is_demo
from evalpyramid._store.store import Store


def why_not_current(store: Store, run: RunRecord) -> str | None:
    if is_demo(run):
        return None
    if run.origin == "import":
        own = next((r for r in store.runs.all() if r.origin == "pytest" and not is_demo(r)), None)
        if own is None:
            return None
        return (
            f"The latest run is an import, and the project's own is {own.id}. Name the one to "
            f"decide on: evalpyramid gate {own.id}, or evalpyramid gate {run.id}"
        )
    if run.replay_of:
        return (
            "The latest run is a replay. Run pytest again, or name the run to decide on: "
            f"evalpyramid gate {run.replay_of}, or evalpyramid gate {run.id}"
        )
    if changed := _changed_since(store, run):
        return (
            f"{counted(len(changed), 'file')} changed since this run: "
            f"{shorten(', '.join(changed), 200)}. Run pytest again, or decide on the run as it "
            f"was: evalpyramid gate {run.id}"
        )
    if outdated := store.runs.grading(run.id).outdated:
        return (
            f"Its agent ran before a change to {shorten(', '.join(outdated), 200)}. Run pytest "
            f"again, or decide on the run as it was: evalpyramid gate {run.id}"
        )
    return None


def _changed_since(store: Store, run: RunRecord) -> list[str]:
    before, inputs = store.project_files.get(run.id) or {}, stored_inputs(store, run.id)
    if not (known := before or (inputs and inputs.files)):
        return []
    # The project may have been moved with its store, or the store be read from elsewhere.
    roots = find_root(), Path(run.root or "")
    root = next((one for one in roots if any((one / name).exists() for name in known)), roots[0])
    tracked, now = tracked_files(root, run.commit, before), project_files(root) or {}
    before, now = ({n: files[n] for n in files.keys() & tracked} for files in (before, now))
    edited = edited_files(root, store.task_files.get(run.id))
    edited += _edited_unseen(store, run, root, before)
    if inputs:
        edited += _edited_inputs(inputs, root, store.runs.last_begun(run))
        edited += _edited_workspaces(inputs, root)
    now |= dict.fromkeys(edited, "edited")
    changed = changed_files(before, now, load_settings(root).ignore_changes)
    return [name for name in changed if not _is_ours(store, root / name)]


def _edited_unseen(
    store: Store, run: RunRecord, root: Path, before: dict[str, str]
) -> Iterator[str]:
    """What the fingerprints leave out: the tasks in test modules, and files above the root."""
    differing = differing_from(root, run.commit) if run.commit else set()
    is_of_commit = run.dirty is False and store.runs.grading(run.id).number == 1
    begun = store.runs.last_begun(run)
    for name in {*filter(is_test_module, before), *(n for n in differing if n.startswith("../"))}:
        path = root / name
        touched = not path.exists() or path.stat().st_mtime > begun
        if touched and (name in differing or not (is_of_commit and run.commit)):
            yield name


def _edited_inputs(inputs: Inputs, root: Path, begun: float) -> Iterator[str]:
    """What the run read in the project, whether or not git has it. One that is gone does not
    count, since `gate` may be run in a checkout that lacks what git ignores."""
    for name in inputs.files.keys() - inputs.outputs:
        path = Path(os.path.normpath(root / name))
        is_read = (name in inputs.readers or name.endswith(".py")) and path.is_relative_to(root)
        # An edit before a re-grade is among its `outdated`, if it bears on the agent.
        is_touched = is_read and path.is_file() and path.stat().st_mtime > begun
        if is_touched and file_fingerprint(path) != inputs.files[name]:
            yield name


def _edited_workspaces(inputs: Inputs, root: Path) -> Iterator[str]:
    """What workspaces were made from, which may lie outside the project, or in git's own folder."""
    for name in (name for name, readers in inputs.readers.items() if WORKSPACE in readers):
        path = Path(os.path.normpath(root / name))
        if path.is_dir():
            found = (f"{name}/{one}" for one in os.listdir(path) if not one.startswith((".", "__")))
            yield from (one for one in found if name.startswith("..") and one not in inputs.files)
        elif path.parent.exists() and file_fingerprint(path) != inputs.files[name]:
            yield name


def _is_ours(store: Store, path: Path) -> bool:
    return path.resolve().is_relative_to(store.folder.resolve()) or is_our_output(path)
