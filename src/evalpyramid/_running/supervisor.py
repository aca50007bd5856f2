"""A process that starts one for each trial, holds it to its deadline, and leaves nothing running.

It has no thread, so it can fork safely while pytest's process goes on to judge and to store. It
outlives that process just long enough to clean up, even after `kill -9`.
"""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

_POLL_SECONDS = 0.05
_PIECE_BYTES = 500  # one write of this size is never torn, so reading it never has to wait
_STOP_SECONDS = 5.0  # for tear-down after Ctrl-C
_ORPHANED_SECONDS = 1.0  # and once pytest's process is gone
_ADOPT_ORPHANS, _DIE_WITH_PARENT = 36, 1  # options of Linux's prctl


class Channel:
    """How a trial's process speaks. What it has sent is kept, whatever becomes of it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = RLock()
        self._process = os.getpid()

    def send(self, message: bytes) -> None:
        self._write(b"m", message + b"\n")

    def allow(self, seconds: float) -> None:
        """From now, in place of the time that it had left."""
        self._write(b"t", repr(seconds).encode())

    def note_if_childless(self) -> None:
        """It adopts its orphans, so this spares a search for them."""
        try:
            if hasattr(os, "waitid"):
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            self._write(b"c", b".")

    def _write(self, kind: bytes, content: bytes) -> None:
        if os.getpid() == self._process:  # and not one that the agent has forked
            with self._lock:
                for start in range(0, len(content), _PIECE_BYTES):
                    self._connection.send_bytes(kind + content[start : start + _PIECE_BYTES])


class Ended(NamedTuple):
    """A trial's process is gone, and so is all that it started."""

    ticket: int
    messages: list[bytes]  # without a last one that was cut short
    status: int | None  # None: it was killed at its deadline. Below 0: the signal that ended it


Target = Callable[[Any, Channel], None]  # plays one order


class Supervisor:
    """pytest's end of it. With `fork`, each process starts as a copy of this one as it is now."""

    def __init__(self, target: Target, *, fork: bool) -> None:
        method = "fork" if fork else "spawn"
        self._connection, theirs = multiprocessing.Pipe()
        ours = [self._connection] if fork else []
        self._process = _start(method, _supervise, method, target, theirs, ours, os.getpid())
        theirs.close()

    def start(self, ticket: int, order: object, seconds: float) -> None:
        with contextlib.suppress(OSError):  # `ended` finds that it is gone
            self._connection.send((ticket, order, seconds))

    def ended(self) -> Iterator[Ended]:
        """For one thread, until the supervisor has stopped."""
        with contextlib.suppress(EOFError, OSError):
            while self._process.sentinel not in wait(
                [self._connection, self._process.sentinel]
            ) or (self._connection.poll()):
                yield self._connection.recv()

    def stop(self) -> None:
        """The trials under way are interrupted, and get a moment to tear down."""
        with contextlib.suppress(OSError):
            self._connection.send(None)
        self._process.join(2 * _STOP_SECONDS)
        self._process.kill()
        self._process.join()

    def close(self) -> None:
        self._connection.close()


def _start(method: str, function: Callable[..., None], *arguments: object) -> Any:
    context: Any = multiprocessing.get_context(method)
    process = context.Process(target=function, args=arguments)
    with warnings.catch_warnings():  # the caller has seen to it that other threads are idle
        warnings.simplefilter("ignore", DeprecationWarning)
        process.start()
    return process


@dataclass
class _Child:
    """One trial's process."""

    ticket: int
    process: Any
    connection: Connection
    deadline: float
    said: bytearray = field(default_factory=bytearray)
    is_childless: bool = False

    def listen(self) -> bool:
        """Whether it may have more to say."""
        try:
            while self.connection.poll():
                piece = self.connection.recv_bytes()
                if piece[:1] == b"t":
                    self.deadline = time.monotonic() + float(piece[1:])
                elif piece[:1] == b"c":
                    self.is_childless = True
                else:
                    self.said += piece[1:]
        except (EOFError, OSError):
            return False
        return True

    def end(self) -> Ended:
        status = self.process.exitcode
        with contextlib.suppress(OSError, AttributeError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        self.listen()
        self.connection.close()
        self.process.close()
        return Ended(self.ticket, bytes(self.said).split(b"\n")[:-1], status)


def _supervise(
    method: str, target: Target, parent: Connection, inherited: list[Connection], parent_id: int
) -> None:
    """It ends with `os._exit`, as its children do: what it inherited is not for it to clean up."""
    children: list[_Child] = []
    patience = _ORPHANED_SECONDS
    try:
        _stand_alone(inherited, lambda *_: None)
        gc.freeze()  # or each child would copy every page that the collector visits
        while os.getppid() == parent_id:
            heard = [child.connection for child in children if child.listen()]
            wait([parent, *heard, *(child.process.sentinel for child in children)], _POLL_SECONDS)
            for child in children.copy():
                child.listen()
                if not child.process.is_alive() or time.monotonic() > child.deadline:
                    children.remove(child)
                    ended = child.end()
                    if not child.is_childless:
                        _kill_orphans(children)
                    parent.send(ended)
            if parent.poll():
                if (request := parent.recv()) is None:
                    patience = _STOP_SECONDS
                    break
                children.append(_start_child(method, target, parent, *request))
    except (EOFError, OSError, pickle.UnpicklingError):
        pass  # pytest's process is gone
    finally:
        _interrupt(children, patience)
        os._exit(0)


def _start_child(
    method: str, target: Target, parent: Connection, ticket: int, order: object, seconds: float
) -> _Child:
    ours, theirs = multiprocessing.Pipe(duplex=False)
    inherited = [parent, ours] if method == "fork" else []
    process = _start(method, _play, target, order, theirs, inherited)
    theirs.close()
    return _Child(ticket, process, ours, time.monotonic() + seconds)


def _play(target: Target, order: object, output: Connection, inherited: list[Connection]) -> None:
    status = 1
    try:
        _stand_alone(inherited, signal.default_int_handler)
        _ask_linux(_DIE_WITH_PARENT, signal.SIGKILL if sys.platform == "linux" else 0)
        target(order, channel := Channel(output))
        channel.note_if_childless()
        status = 0
    finally:
        os._exit(status)


def _stand_alone(inherited: list[Connection], on_signal: Callable[..., object]) -> None:
    """Out of the terminal's process group, so that only its parent decides when it ends."""
    for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, on_signal)
    for connection in inherited:
        connection.close()
    if hasattr(os, "setsid"):
        os.setsid()
    _ask_linux(_ADOPT_ORPHANS, 1)


def _ask_linux(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _interrupt(children: list[_Child], patience: float) -> None:
    give_up = time.monotonic() + patience
    for child in children:
        with contextlib.suppress(OSError):
            os.kill(child.process.pid, signal.SIGINT)
    while time.monotonic() < give_up and any(child.process.is_alive() for child in children):
        for child in children:
            child.listen()  # or it could wait for room to speak
        time.sleep(_POLL_SECONDS / 10)
    for child in children:
        child.end()
    _kill_orphans([])


def _kill_orphans(children: list[_Child]) -> None:
    """A daemon leaves its trial's process group. On Linux it falls to us when that trial ends."""
    ours = {child.process.pid for child in children}
    while orphans := set(_children()) - ours:
        for orphan in orphans:
            with contextlib.suppress(OSError):
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)
        ours |= orphans


def _children() -> Iterator[int]:
    us = os.getpid()
    with contextlib.suppress(OSError):
        yield from map(int, Path(f"/proc/{us}/task/{us}/children").read_text().split())
        return
    for status in Path("/proc").glob("[0-9]*/stat"):  # not every kernel has that list
        with contextlib.suppress(OSError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == us:
                yield int(status.parent.name)
