"""What a workspace's trial leaves as evidence: its state, and the folder that it started from."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from evalpyramid._errors import Unknown
from evalpyramid._records.evidence import Folder
from evalpyramid._records.secrets import REDACTED
from evalpyramid._records.values import TAG, Json, decode

Kind: TypeAlias = Literal["file", "link", "folder", "special", "unreadable"]

_CONTEXT = 3
_MOST_LINES_COMPARED = 20_000  # beyond them, finding the shortest diff takes too long
_NO_LINE_END = "\\ No newline at end of file\n"
_HUNK = re.compile(r"@@ -(\d+),(\d+) ")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass
class FileChange:
    """How one path differs from the start. A link's content is its target."""

    how: Literal["added", "modified", "removed"]
    kind: Kind = "file"
    mode: str = ""  # in octal
    size: int = 0
    patch: str | None = None  # the hunks of a unified diff, if it is text
    content: bytes | None = None  # if it is not. With neither, it was too large to keep.


@dataclass
class WorkspaceState:
    """Paths are sorted and relative, with forward slashes."""

    changed: list[str] = field(default_factory=list)  # added, modified or removed
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    edited_tests: list[str] = field(default_factory=list)  # changes that `verify` does not see
    files: dict[str, FileChange] = field(default_factory=dict)
    # Of `verify`, and None until it has run. A time-out leaves the exit code None.
    verified: bool | None = None
    exit_code: int | None = None
    output: str | None = None

    @classmethod
    def of(cls, files: dict[str, FileChange], edited_tests: list[str]) -> "WorkspaceState":
        files = dict(sorted(files.items()))
        added, removed = ([p for p in files if files[p].how == how] for how in ("added", "removed"))
        return cls([*files], added, removed, sorted(edited_tests), files)


_CLASS = f"{__name__}:{WorkspaceState.__name__}"


def is_workspace(state: Json) -> bool:
    return type(state) is dict and state.get(TAG) == "object" and state["class"] == _CLASS


def content_of(path: str, state: WorkspaceState, start: Folder | None) -> str | bytes | None:
    """None if there is no such file. Raises `Unknown` if its content was not kept."""
    change = state.files.get(path)
    if change and change.how == "removed":
        return None
    if change and change.patch is None:
        if change.content is None:
            raise Unknown(f"the content of {path} was not kept: it is too large, or no plain file")
        return change.content
    before = "" if change and change.how == "added" else _at_start(path, start)
    if change is None or change.patch is None:
        return before
    if change.how == "modified" and REDACTED in str(before):
        raise Unknown(f"a secret was redacted in {path}, so its changes cannot be applied")
    return _applied(before if isinstance(before, str) else "", change.patch)


def _at_start(path: str, start: Folder | None) -> str | bytes | None:
    if start is None or start.files is None:
        raise Unknown("the folder that the trial started from is not in the record")
    content: str | bytes | None = decode(start.files.get(path))
    return content


def diff_of(state: WorkspaceState, start: Folder | None) -> Iterator[str | None]:
    """Unified, a file at a time. None stands where text was not kept."""
    for path, change in state.files.items():
        old, new = (
            ("/dev/null" if change.how == how else f"{side}/{path}") for side, how in _SIDES
        )
        yield f"--- {old}\n+++ {new}\n"
        if change.how == "removed":
            try:
                before = _at_start(path, start)
                yield patch_between(before, "") if isinstance(before, str) else ""
            except Unknown:
                yield None
        elif change.patch == "":
            yield f"mode {change.mode}\n"
        elif change.patch is None and change.content is not None:
            yield f"binary, {change.size:,} bytes\n"
        else:
            yield change.patch


_SIDES = ("a", "added"), ("b", "removed")


def patch_between(before: str, after: str) -> str:
    old, new = _LINE.findall(before), _LINE.findall(after)
    shortest = min(len(old), len(new))
    head = next((i for i in range(shortest) if old[i] != new[i]), shortest)
    tail = next((i for i in range(shortest - head) if old[~i] != new[~i]), shortest - head)
    if head == len(old) == len(new):
        return ""
    head, tail = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MOST_LINES_COMPARED:
        hunks = [[("replace", 0, len(old), 0, len(new))]]
    else:
        hunks = [*difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)]
    lines = []
    for hunk in hunks:
        (_, a, _, b, _), (_, _, z, _, y) = hunk[0], hunk[-1]
        lines.append(f"@@ -{head + a + (z > a)},{z - a} +{head + b + (y > b)},{y - b} @@\n")
        for what, a, z, b, y in hunk:
            lines += [f"{' ' if what == 'equal' else '-'}{line}" for line in old[a:z]]
            lines += [f"+{line}" for line in new[b:y] if what != "equal"]
    return "".join(line if line.endswith("\n") else f"{line}\n{_NO_LINE_END}" for line in lines)


def _applied(before: str, patch: str) -> str:
    old, new, done = _LINE.findall(before), list[str](), 0
    lines = _LINE.findall(patch)
    for line, following in zip(lines, [*lines[1:], ""][: len(lines)], strict=True):
        if hunk := _HUNK.match(line):
            start = int(hunk[1]) - (hunk[2] != "0")
            new += old[done:start]
            done = start + int(hunk[2])
        elif line[0] in " +":
            new.append(line[1:-1] if following == _NO_LINE_END else line[1:])
    return "".join([*new, *old[done:]])
