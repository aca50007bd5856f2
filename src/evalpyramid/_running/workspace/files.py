"""A folder's files, read and written without ever following a link."""

import contextlib
import fnmatch
import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from evalpyramid._errors import Error
from evalpyramid._introspection.watching import unnoticed
from evalpyramid._records.workspace import Kind

MAX_FILES = 100_000
MAX_KEPT = 1_000_000  # bytes of one file
_DEEPEST = 100
_RECENT_NS = 2 * 10**9  # so coarse is the coarsest clock of a file system
_WRITTEN_AT = (10**9, 10**9)  # long ago, so that any write shows; and the same in every trial
_NO_LINK = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
_FOLDER = os.O_RDONLY | getattr(os, "O_DIRECTORY", 0) | _NO_LINK


@dataclass(frozen=True)
class Entry:
    """One path. Two are equal if nothing of them has changed."""

    kind: Kind
    mode: int = 0
    digest: str = ""
    size: int = field(default=0, compare=False)
    # Its bytes or a link's target; or else, for a large file, where to copy it from.
    content: bytes | None = field(default=None, compare=False)
    origin: str = field(default="", compare=False)

    @classmethod
    def of(cls, content: bytes, mode: int = 0o644, kind: Kind = "file") -> "Entry":
        return cls(kind, mode, hashlib.sha256(content).hexdigest(), len(content), content)


Tree = dict[str, Entry]  # by relative path


def matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """Fits a path that is, or is under, one that a pattern names. With no slash, at any depth."""
    options = map(_expression, patterns)
    return re.compile(f"(?s)(?:{'|'.join(options) or '(?!)'})(?:/|\\Z)")


def _expression(pattern: str) -> str:
    if "/" not in pattern.rstrip("/"):
        pattern = f"**/{pattern}"
    parts = PurePosixPath(pattern.lstrip("/")).parts
    names = (fnmatch.translate(part)[:-2].replace(".*", "[^/]*") for part in parts)
    ended = [
        "(?:.*/)?" if part == "**" else f"{one}/" for part, one in zip(parts, names, strict=True)
    ]
    return re.sub(r"(\(\?:\.\*/\)\?)+$", "", "".join(ended)).removesuffix("/") or ".*"


class Scanner:
    """Reads a folder again and again, and opens only the files that may have changed."""

    def __init__(self, root: Path, skipped: re.Pattern[str]) -> None:
        self._root = root
        self._skipped = skipped
        self._known: dict[str, tuple[object, Entry]] = {}

    def scan(self, written: Mapping[str, Entry] | None = None) -> Tree:
        """`written` is what has just been put there, which need not be read."""
        tree: Tree = {}
        recent = time.time_ns() - _RECENT_NS
        with unnoticed():
            for path, folder, status in walk(self._root, self._skipped):
                mark = status and (status.st_ino, status.st_ctime_ns, status.st_mtime_ns)
                known = self._known.get(path)
                if known and known[0] == mark:
                    tree[path] = known[1]
                    continue
                tree[path] = (written or {}).get(path) or self._read(path, folder, status)
                if status and status.st_mtime_ns < recent:
                    self._known[path] = mark, tree[path]
        return tree

    def _read(self, path: str, folder: int, status: os.stat_result | None) -> Entry:
        name = path.rpartition("/")[2]
        try:
            if status is None or stat.S_ISDIR(status.st_mode):
                return Entry("folder" if status else "unreadable")
            if stat.S_ISLNK(status.st_mode):
                return Entry.of(os.fsencode(os.readlink(name, dir_fd=folder)), 0, "link")
            if not stat.S_ISREG(status.st_mode):
                return Entry("special")
            mode = stat.S_IMODE(status.st_mode)
            with open(os.open(name, os.O_RDONLY | _NO_LINK, dir_fd=folder), "rb") as file:
                if status.st_size <= MAX_KEPT:
                    return Entry.of(file.read(MAX_KEPT + 1) or b"", mode)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            return Entry("file", mode, digest, status.st_size, None, str(self._root / path))
        except OSError:
            return Entry("unreadable")


def walk(
    root: Path, skipped: re.Pattern[str] | None = None
) -> Iterator[tuple[str, int, os.stat_result | None]]:
    """Each path, with its open parent and its status; None for a folder that cannot be read."""
    count = 0

    def inside(name: str | Path, parent: int | None, prefix: str) -> Iterator[_Found]:
        nonlocal count
        if prefix.count("/") > _DEEPEST:
            raise Error(f"The folder nests deeper than the limit of {_DEEPEST} levels.")
        try:
            folder = os.open(name, _FOLDER, dir_fd=parent)
        except OSError:
            yield from [(prefix[:-1], parent, None)] if parent is not None else ()
            return
        try:
            for entry in list(os.scandir(folder)):
                path = prefix + entry.name
                if skipped and skipped.match(path):
                    continue
                if (count := count + 1) > MAX_FILES:
                    raise Error(f"The folder has more than the limit of {MAX_FILES:,} files.")
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                except OSError:
                    status = None
                yield path, folder, status
                if status and stat.S_ISDIR(status.st_mode):
                    yield from inside(entry.name, folder, f"{path}/")
        finally:
            os.close(folder)

    return inside(root, None, "")


_Found = tuple[str, int, os.stat_result | None]


def size_of(root: Path) -> int:
    return sum(status.st_size for _, _, status in walk(root) if status)


def laid_over(tree: Mapping[str, Entry], top: Mapping[str, Entry]) -> Tree:
    """Nothing is left under what has become a file, and all that lies above a path is a folder."""
    above = {path[:i] for path in top for i, letter in enumerate(path) if letter == "/"}
    ends = tuple(f"{p}/" for p, e in top.items() if e.kind != "folder" and _is_folder(tree.get(p)))
    kept = {path: entry for path, entry in tree.items() if not path.startswith(ends)}
    return kept | dict.fromkeys(above, Entry("folder")) | dict(top)


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def write_tree(root: Path, tree: Mapping[str, Entry]) -> None:
    """Into a new folder."""
    with unnoticed():
        root.mkdir()
        for path, entry in sorted(tree.items(), key=lambda item: item[0]):
            target = f"{root}/{path}"
            if entry.kind == "folder":
                os.mkdir(target)
            elif entry.kind == "link":
                os.symlink(entry.content or b"", os.fsencode(target))
            elif entry.kind == "file":
                _write_file(target, entry)


def _write_file(target: str, entry: Entry) -> None:
    with open(target, "xb", buffering=0 if entry.size < 2**16 else -1) as file:
        if entry.content is None:
            with open(os.open(entry.origin, os.O_RDONLY | _NO_LINK), "rb") as origin:
                shutil.copyfileobj(origin, file)
        else:
            file.write(entry.content)
        file.flush()
        os.chmod(file.fileno(), entry.mode & 0o777)
        os.utime(file.fileno(), _WRITTEN_AT)


@contextlib.contextmanager
def opened_inside(root: Path, path: str, flags: int) -> Iterator[int]:
    """A plain file, a step at a time, since a link could be put in its way meanwhile."""
    target = Path(os.path.realpath(root / path))
    if root not in target.parents:
        raise PermissionError(f"{path} is not a file inside the workspace.")
    *folders, name = target.relative_to(root).parts
    with contextlib.ExitStack() as stack, unnoticed():
        stack.callback(os.close, parent := os.open(root, _FOLDER))
        for folder in folders:
            with contextlib.suppress(FileExistsError):
                if flags & os.O_CREAT:
                    os.mkdir(folder, dir_fd=parent)
            stack.callback(os.close, parent := os.open(folder, _FOLDER, dir_fd=parent))
        stack.callback(os.close, file := os.open(name, flags | _NO_LINK, 0o644, dir_fd=parent))
        if not stat.S_ISREG(os.fstat(file).st_mode):
            raise OSError(f"{path} is not a plain file.")
        yield file
