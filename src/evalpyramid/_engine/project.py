"""The project as a run found it: its commit, and a fingerprint of every file."""

import fnmatch
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalpyramid._introspection.fingerprints import file_fingerprint, is_test_module

MOST_WALKED_FILES = 5_000
_NEVER_INPUTS = (
    "*.pyc",
    "*.log",
    "*__pycache__/*",
    "*.pytest_cache/*",
    "*.egg-info/*",
    ".coverage*",
)
# How each kind of file that we write begins: a baseline, a report, a summary and a JUnit file.
_OUR_BEGINNING = re.compile(
    rb'\s*(\{\s*"kind": "evalpyramid |<!doctype html>.*evalpyramid</title>|## \S+ evalpyramid: '
    rb'|\{\s*"run": \{\s*"id": "\d{8}-|<\?xml[^>]*><testsuites[^>]*><testsuite name="pytest)',
    re.DOTALL,
)
_OUR_EXPORT = re.compile(rb'\{"task": .*, "evalpyramid": \d+, "run": \{')
_NOT_WALKED = frozenset({"__pycache__", "node_modules", "site-packages"})


def _git(root: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=root,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None


def default_branch(root: Path) -> str:
    """The remote's if that is known, or else a usual name that the repository has."""
    if remote := _git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote.strip().partition("/")[2]
    branches = (_git(root, "branch", "--format=%(refname:short)") or "").split()
    usual = [name for name in ("main", "master", "trunk") if name in branches]
    return (usual or branches[:1] or ["main"])[0]


def git_state(root: Path) -> tuple[str | None, bool | None, str | None]:
    """The commit, whether anything differs from it, and the branch."""
    status = _git(root, "status", "--porcelain=v2", "--branch")
    if status is None:
        return None, None, None
    lines = status.splitlines()
    commit = next((line.split()[-1] for line in lines if line.startswith("# branch.oid")), None)
    changed = [line for line in lines if line[0] != "#" and "__pycache__" not in line]
    branch = next((line.split()[-1] for line in lines if line.startswith("# branch.head")), None)
    if branch == "(detached)":  # as a pull request is checked out
        branch = os.environ.get("GITHUB_HEAD_REF") or None
    return None if commit == "(initial)" else commit, bool(changed), branch


def project_files(root: Path) -> dict[str, str] | None:
    """By path from the root. None if there are too many, and git does not keep track of them."""
    listed = _git(root, "ls-files", "-z", "--stage")
    files = {}
    if listed:
        entries = (entry.partition("\t") for entry in listed.split("\0") if entry)
        files = {name: details.split()[1][:16] for details, _, name in entries}
        changed = _git(root, "ls-files", "-z", "--modified", "--others", "--exclude-standard") or ""
        names = [*filter(None, changed.split("\0")), *filter(is_test_module, files), ".env"]
    else:
        names = []
        for name in walk(root):
            names.append(name)
            if len(names) > MOST_WALKED_FILES:
                return None
    for name in names:
        if found := file_fingerprint(root / name):
            files[name] = found
        else:
            files.pop(name, None)
    return files


def tracked_files(root: Path, commit: str | None, before: Iterable[str]) -> set[str]:
    """Git's, now or at `commit`, and the Python files among `before`.

    Other files come and go with every run: logs, JUnit reports, what the agent writes.
    """
    then = _listed(root, "ls-tree", "-r", "--name-only", commit) if commit else []
    return {*_listed(root, "ls-files"), *then, *(name for name in before if name.endswith(".py"))}


def differing_from(root: Path, commit: str) -> set[str]:
    """Over the whole repository, by path from the root."""
    top = (_git(root, "rev-parse", "--show-cdup") or "").strip()
    names = _listed(root, "diff", "--name-only", "--no-relative", commit)
    return {Path(os.path.relpath(root / top / name, root)).as_posix() for name in names}


def _listed(root: Path, command: str, *arguments: str) -> list[str]:
    return [name for name in (_git(root, command, "-z", *arguments) or "").split("\0") if name]


def edited_files(root: Path, before: dict[str, str | None] | None) -> list[str]:
    """`before` has a fingerprint of the whole of each file."""
    found = (before or {}).items()
    return [name for name, then in found if file_fingerprint(root / name, whole=True) != then]


def walk(root: Path, *, links: bool = False) -> Iterator[str]:
    for folder, folders, names in os.walk(root, followlinks=links):
        folders[:] = [
            name
            for name in folders
            if name[0] != "." and name not in _NOT_WALKED
            if not Path(folder, name, "pyvenv.cfg").exists()
        ]
        yield from (Path(folder, name).relative_to(root).as_posix() for name in names)


def is_our_output(path: Path) -> bool:
    """By its content, since the user names it."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(4096)
            head += file.readline() if head.startswith(b'{"task": ') else b""
    except OSError:
        return False
    return bool(_OUR_BEGINNING.match(head) or _OUR_EXPORT.match(head))


def changed_files(before: dict[str, str], now: dict[str, str], ignored: Iterable[str]) -> list[str]:
    patterns = (*_NEVER_INPUTS, *ignored)
    return sorted(
        name
        for name in before.keys() | now.keys()
        if before.get(name) != now.get(name)
        if not any(name == pattern or fnmatch.fnmatch(name, pattern) for pattern in patterns)
    )
