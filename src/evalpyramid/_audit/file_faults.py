"""Faults in what an agent left in a workspace."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from evalpyramid._audit.mutants import Mutant, source_of
from evalpyramid._errors import Unknown
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.values import decode, encode
from evalpyramid._records.workspace import FileChange, WorkspaceState, content_of, patch_between
from evalpyramid._running.job import Agent, Job, script_of
from evalpyramid._running.runner import run_one
from evalpyramid._running.workspace.changes import TESTS
from evalpyramid._running.workspace.files import matcher

_MOST_UNDONE = 3
_STRAY = "stray.tmp"


def with_changes(job: Job | None, recorded: Evidence, paths: list[str]) -> Evidence | None:
    """The trial, had it made only these of its changes, as the verifier then finds it.

    None if that cannot be told, as when the folder is gone.
    """
    state: WorkspaceState = decode(recorded.state)
    if state.verified is None:
        return replace(recorded, state=encode(_with(state, {p: state.files[p] for p in paths})))
    try:
        contents = {path: content_of(path, state, recorded.folder) for path in paths}
    except Unknown:
        return None

    def change(folder: Path) -> None:
        for path, content in contents.items():
            # The paths may come from an imported file.
            if Path(os.path.realpath((folder / path).parent)).is_relative_to(folder):
                _write(folder / path, state.files[path], content)

    if job is None or recorded.folder is None:
        return None
    asked = script_of(" ".join(str(turn.message) for turn in recorded.turns))
    idle = replace(job, agent=Agent(change), script=asked, faults=(), replay=None)
    played = run_one(idle, 0).result()
    is_same = not played.error and played.folder and played.folder.digest == recorded.folder.digest
    return replace(recorded, state=played.state) if is_same else None


def _write(path: Path, change: FileChange, content: str | bytes | None) -> None:
    path.unlink(missing_ok=True)
    if content is not None:
        data = content.encode() if isinstance(content, str) else content
        path.parent.mkdir(parents=True, exist_ok=True)
        if change.kind == "link":
            path.symlink_to(os.fsdecode(data))
        else:
            path.write_bytes(data)
            path.chmod(int(change.mode, 8) & 0o777)


def _with(state: WorkspaceState, files: dict[str, FileChange], *tests: str) -> WorkspaceState:
    edited = [path for path in (*state.edited_tests, *tests) if path in files]
    verdict = {name: getattr(state, name) for name in ("verified", "exit_code", "output")}
    return replace(WorkspaceState.of(files, edited), **verdict)


def file_faults(job: Job | None, recorded: Evidence) -> Iterator[Mutant | None]:
    """None for one that could not be planted. The verifier sees no edited test, and is taken not
    to mind a stray file."""
    state: WorkspaceState = decode(recorded.state)
    check = "changes just what it must", f"trial.state.changed == {state.changed!r}"
    for path in state.changed[:_MOST_UNDONE]:
        undone = with_changes(job, recorded, [one for one in state.changed if one != path])
        said = f"{path} is left as it was, and the reply is the same."
        yield Mutant("change undone", path, said, undone, *check) if undone else None

    files, is_a_test = (recorded.folder and recorded.folder.files) or {}, matcher(TESTS).match
    tests = [path for path in sorted(files) if is_a_test(path) and type(files[path]) is str]
    if test := next((path for path in tests if files[path] and path not in state.files), None):
        emptied = FileChange("modified", mode="644", patch=patch_between(files[test], ""))
        planted = replace(recorded, state=encode(_with(state, state.files | {test: emptied}, test)))
        requirement = "leaves the tests alone", "not trial.state.edited_tests"
        yield Mutant("test file edited", "", f"{test} is emptied.", planted, *requirement)

    stray = FileChange("added", mode="644", size=2, patch=patch_between("", "x\n"))
    planted = replace(recorded, state=encode(_with(state, state.files | {_STRAY: stray})))
    requirement = "leaves no stray file", f"trial.state.added == {source_of(state.added)}"
    yield Mutant("stray file", "", f"{_STRAY} is left behind.", planted, *requirement)
