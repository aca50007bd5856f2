"""One temporary copy, and the programs that run in it, each within its limits."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from evalpyramid._errors import Error, TrialError
from evalpyramid._introspection.watching import unnoticed
from evalpyramid._running.adapters.programs import Group, inherited_variables, reaper
from evalpyramid._running.workspace.files import Tree, size_of, write_tree
from evalpyramid._running.workspace.sandbox import Sandbox, Sandboxed
from evalpyramid._threads import pool

MAX_OUTPUT = 20_000  # bytes that are kept, half from each end
_FLOOD = 2**28
_MARK = "EVALPYRAMID_WORKSPACE"
_TICK_SECONDS = 0.02
_DRAIN_SECONDS = 0.2


@dataclass(frozen=True)
class Limits:
    """For what runs in a workspace. Processes are counted only in a sandbox."""

    seconds: float
    megabytes: int
    processes: int


@dataclass(frozen=True)
class Outcome:
    """Of a program. One that was stopped has no exit code."""

    exit_code: int | None
    output: str
    has_run: bool  # False if the sandbox could not start it


class Place:
    """`folder` has the copy. Its parent is nobody else's, and holds a sandbox's home too."""

    def __init__(
        self, tree: Tree, limits: Limits, variables: Mapping[str, str], sandbox: Sandbox | None
    ) -> None:
        # A replay knows this name, and matches it whatever its digits.
        name = f"evalpyramid-workspace-{secrets.token_hex(8)}"
        self._parent = Path(tempfile.gettempdir(), name).resolve()
        reaper.start()
        reaper.tell(str(self._parent), is_running=True)
        self._parent.mkdir(0o700)
        self.folder, home = self._parent / "work", self._parent / "home"
        self._limits = limits
        self._most_bytes = sum(entry.size for entry in tree.values()) + limits.megabytes * 10**6
        self._sandbox, self._writable = sandbox, [self.folder, home]
        self._running: list[Group] = []
        self._lock = threading.Lock()
        self._is_closed = False
        search = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
        self.variables = {"PATH": search, "PYTHONDONTWRITEBYTECODE": "1", _MARK: name}
        self.variables |= {"HOME": str(home), "TMPDIR": "/tmp"} if sandbox else {}
        self._passed = {
            name: value.replace("{folder}", str(self.folder)) for name, value in variables.items()
        }
        try:
            home.mkdir()
            write_tree(self.folder, tree)
        except OSError as error:
            self.remove()
            raise Error(f"The workspace could not be copied to {self._parent} ({error}).") from None

    def start(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        *,
        cwd: Path | None = None,
        named: Iterable[Path] = (),
        ports: Iterable[int] = (),
        seconds: float = float("inf"),
        **pipes: Any,
    ) -> Group:
        """`named` are files outside that it needs, and `ports` those that it may reach."""
        with self._lock:
            if self._is_closed:
                raise TrialError("This trial has ended, so nothing more is run.", who="agent")
            cwd = cwd or self.folder
            if self._sandbox:
                group: Group = Sandboxed(
                    self._sandbox, self._writable, arguments, variables, cwd, named, ports, **pipes
                )
            else:
                group = Group(arguments, variables, cwd, **pipes)
            self._running = [*(one for one in self._running if not one.ended.is_set()), group]
        pool.start(lambda: self._hold_to_limits(group, seconds))
        return group

    def _hold_to_limits(self, group: Group, seconds: float) -> None:
        limits, began = self._limits, time.monotonic()
        next_look = began + 5 * _TICK_SECONDS
        while not group.ended.wait(_TICK_SECONDS):
            if (now := time.monotonic()) - began > seconds:
                group.kill(f"it had not finished after {seconds:.3g} s")
            elif group.count() > limits.processes:
                group.kill(f"it had more than {limits.processes:,} processes")
            elif now > next_look:
                if why := self.why_too_large():
                    group.kill(why)
                next_look = time.monotonic() + max(5 * _TICK_SECONDS, 10 * (time.monotonic() - now))

    def why_too_large(self) -> str | None:
        try:
            with unnoticed():
                is_over = size_of(self._parent) > self._most_bytes
        except Error as error:
            return str(error).lower().rstrip(".")
        return f"it wrote more than {self._limits.megabytes:,} MB" if is_over else None

    def run(self, arguments: Sequence[str], seconds: float, named: Iterable[Path] = ()) -> Outcome:
        """Nothing that it starts outlives it."""
        variables = inherited_variables() | self.variables | dict(self._passed) | reaper.start()
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        group = self.start(arguments, variables, named=named, seconds=seconds, **pipes)  # type: ignore[arg-type]
        output = _Output()
        reading = pool.submit(output.read, group.process.stdout, group)
        code = group.process.wait()
        group.kill()
        wait([reading], _DRAIN_SECONDS if not self._sandbox else None)
        if group.stopped:
            return Outcome(None, f"{output}\n[stopped: {group.stopped}]".lstrip("\n"), True)
        return Outcome(code, str(output), group.has_run)

    def close(self) -> None:
        """Kill all that is at work here, and start no more."""
        with self._lock:
            self._is_closed = True
        for group in self._running:
            group.kill("its trial had ended")
        with unnoticed():
            for _ in range(100):  # one may be starting others meanwhile
                if not (strays := [*self._strays()]):
                    break
                for process in strays:
                    with contextlib.suppress(OSError):
                        os.kill(process, signal.SIGKILL)
                time.sleep(0.002)

    def _strays(self) -> Iterable[int]:
        """Those that left their group, or that a Python agent started in the folder itself."""
        mark, inside = f"{_MARK}={self._parent.name}\0".encode(), f"{self._parent}/"
        is_anyones = os.getcwd().startswith(inside)  # an agent has changed our own folder
        for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
            with contextlib.suppress(OSError):
                if name.isdigit() and int(name) != os.getpid():
                    is_inside = os.readlink(f"/proc/{name}/cwd").startswith(inside)
                    if (is_inside and not is_anyones) or (
                        not self._sandbox and mark in Path(f"/proc/{name}/environ").read_bytes()
                    ):
                        yield int(name)

    def remove(self) -> None:
        with unnoticed():
            try:
                shutil.rmtree(self._parent)
            except (OSError, RecursionError):  # the agent took permissions away, or nested deeply
                for command in ["chmod", "-R", "u+rwX"], ["rm", "-rf"]:
                    subprocess.run([*command, self._parent], capture_output=True)
        reaper.tell(str(self._parent), is_running=False)


class _Output:
    """The beginning and the end of what a program prints."""

    def __init__(self) -> None:
        self._head = self._tail = b""
        self._size = 0

    def read(self, pipe: IO[bytes] | None, group: Group) -> None:
        assert pipe is not None
        half = MAX_OUTPUT // 2
        with pipe:
            while data := os.read(pipe.fileno(), 2**16):
                room, self._size = half - len(self._head), self._size + len(data)
                self._head, self._tail = (
                    self._head + data[:room],
                    (self._tail + data[room:])[-half:],
                )
                if self._size > _FLOOD:
                    group.kill(f"it printed more than {_FLOOD >> 20} MB")
                    return

    def __str__(self) -> str:
        cut = self._size - len(self._head) - len(self._tail)
        middle = f"\n[cut: {cut:,} bytes]\n".encode() if cut else b""
        return (self._head + middle + self._tail).decode(errors="replace")
