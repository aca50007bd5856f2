"""A script that outlives us by a moment, and kills the programs that we started.

It reads `+GROUP` and `-GROUP` as process groups come and go, and the same of temporary folders,
which it removes. Its input ends when we do, however that comes about. Its argument is a variable
that those programs, and their descendants, inherit.
"""

import contextlib
import json
import os
import shutil
import signal
import sys

_ROUNDS = 20  # since one may be starting others meanwhile


def _read(process: int, name: str) -> bytes:
    try:
        with open(f"/proc/{process}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def _groups_of_descendants(groups: set[int], variable: bytes) -> set[int]:
    """Those that have left their program's group, where /proc tells of them."""
    listed = os.listdir("/proc") if os.path.isdir("/proc") else []
    family: dict[int, list[int]] = {}  # each one's parent, group and session
    found = set()
    for process in map(int, filter(str.isdigit, listed)):
        status = _read(process, "stat").rpartition(b")")[2].split()
        if status and status[0] != b"Z":
            family[process] = [int(number) for number in status[1:4]]
            if variable in _read(process, "environ").split(b"\0"):
                found.add(process)
    while more := {
        process
        for process, relatives in family.items()
        if process not in found and (found.intersection(relatives) or relatives[2] in groups)
    }:
        found |= more
    return {family[process][1] for process in found} - {0, 1}


def main(variable: bytes) -> None:
    left: set[int | str] = set()
    for line in sys.stdin:
        (left.add if line.startswith("+") else left.discard)(json.loads(line[1:]))
    groups = {one for one in left if isinstance(one, int)}
    folders = [one for one in left if isinstance(one, str)]
    for _ in range(_ROUNDS):
        doomed, groups = groups | _groups_of_descendants(groups, variable), set()
        if not doomed:
            break
        for group in doomed:
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(os.fsencode(sys.argv[1]))
