"""A state as a test body reads it. A workspace's also gives its files' content, and a diff."""

import posixpath
import re
from typing import Any, cast

from evalpyramid._errors import Unknown
from evalpyramid._grading.checklist import Checklist
from evalpyramid._grading.reading import WAS_REDACTED, Gap, PartText
from evalpyramid._records.evidence import Evidence, Folder
from evalpyramid._records.secrets import REDACTED
from evalpyramid._records.values import Json, decode, encode
from evalpyramid._records.workspace import WorkspaceState, content_of, diff_of, is_workspace

_CUT = re.compile(r"\n\[cut: [\d,]+ bytes\]\n")
_NOT_VERIFIED = "verify has not run: it needs verify= of ep.workspace, and runs only at the end"


def read_state(state: Json, evidence: Evidence, checklist: Checklist) -> Any:
    if not is_workspace(state):
        return checklist.read(state)
    return WorkspaceView(state, evidence.folder, checklist)


class WorkspaceView:
    """`changed`, `added`, `removed`, `edited_tests` and `files`, and what follows."""

    def __init__(self, state: Json, start: Folder | None, checklist: Checklist) -> None:
        self._stored: WorkspaceState = decode(state)
        self._start = start
        self._checklist = checklist
        for name in ("changed", "added", "removed", "edited_tests", "files"):
            setattr(self, name, checklist.read(state["value"][name]))

    def _verified(self) -> WorkspaceState:
        if self._stored.verified is None:
            raise Unknown(_NOT_VERIFIED)
        return self._stored

    @property
    def verified(self) -> bool:
        return bool(self._verified().verified)

    @property
    def exit_code(self) -> int | None:
        return self._verified().exit_code

    @property
    def output(self) -> str:
        return self._text(_CUT.split(self._verified().output or ""), "its middle was cut")

    @property
    def diff(self) -> str:
        pieces = [""]
        for part in diff_of(self._stored, self._start):
            pieces[-1:] = [pieces[-1], ""] if part is None else [pieces[-1] + part]
        return self._text(pieces, "a changed file is too large to keep, or no plain file")

    def _text(self, pieces: list[str], why_apart: str) -> str:
        known = [part for piece in pieces for part in piece.split(REDACTED)]
        if len(known) == 1:
            return known[0]
        self._checklist.note_gap(reason := why_apart if len(pieces) > 1 else WAS_REDACTED)
        return cast(str, PartText(known, reason))

    def read(self, path: str) -> Any:
        """A file's text, or its bytes if it is not text. The check fails if there is none."""
        content = content_of(posixpath.normpath(str(path)), self._stored, self._start)
        if content is None:
            raise AssertionError(f"the workspace has no file {path}")
        return self._checklist.read(encode(content))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WorkspaceView) and self._stored.files == other._stored.files

    __hash__ = Gap._unknown

    def __repr__(self) -> str:
        state = self._stored
        said = f"; verify exited with {state.exit_code}" if state.verified is not None else ""
        return f"<workspace: changed {', '.join(state.changed[:10]) or 'nothing'}{said}>"
