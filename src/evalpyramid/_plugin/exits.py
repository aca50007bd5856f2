"""How the process of a run with tasks ends: not at an agent's word, and not never."""

import contextlib
import functools
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from concurrent.futures.thread import _threads_queues as _pool_threads
from types import FrameType, ModuleType
from typing import Any, NoReturn

import pytest

from evalpyramid._introspection.functions import is_users
from evalpyramid._plugin import compat
from evalpyramid._records.account import current_account
from evalpyramid._records.evidence import Failure

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_REPEAT_SECONDS = 10.0  # one request to stop often comes twice: to the process, and to its group
_GRACE_SECONDS = 2.0
_EXITS = ("_exit", "execv", "execve")  # the other `exec` functions call these
_installed: list["Exits"] = []


def uninstall() -> None:
    """For a process that is one trial's own, whose end is someone else's to judge."""
    while _installed:
        _installed[-1].restore()


@functools.cache
def _uninstall_in_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=uninstall)


class Exits:
    """Turns signals into Ctrl-C, refuses an agent's exit, and leaves its stuck threads behind."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._stopping: float | None = None  # since when
        self._handles_signals = self._ended = False
        self._replaced: list[tuple[dict[str, Any], str, object, object]] = []
        self._earlier = _workers()
        self._held: list[int] | None = None
        self._left: set[Any] = set()
        _installed.append(self)
        _uninstall_in_forks()
        self._guard_exits()
        config.add_cleanup(self._end)
        config.pluginmanager.register(self)

    @contextlib.contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Handle signals from now on, but act on one only once this block is done."""
        held = self._held = []
        self._handle_signals()
        try:
            yield
        finally:
            self._held = None
        for number in held:
            self._interrupt(number, None)

    def _handle_signals(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and not self._handles_signals and self in _installed:
            self._handles_signals = True
            for number in _SIGNALS:
                if signal.getsignal(number) is signal.SIG_DFL:
                    signal.signal(number, self._interrupt)

    def pytest_runtest_logreport(self) -> None:
        self._handle_signals()  # the first agent may have been run from another thread

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        now = time.monotonic()
        if self._held is not None:
            self._held.append(number)
        elif self._stopping is None or now - self._stopping > _REPEAT_SECONDS:
            self._stopping = now
            for worker in compat.local_workers(self._config):  # Ctrl-C would reach them too
                worker.send_signal(number)
            raise KeyboardInterrupt(signal.Signals(number).name)

    def _guard_exits(self) -> None:
        guards = {id(real): self._guarded(real) for real in map(vars(os).get, _EXITS)}
        scopes = [vars(os), vars(sys.modules[os.name])]
        for module in list(sys.modules.values()):  # for `from os import _exit`
            if type(module) is ModuleType and is_users(vars(module).get("__file__") or "<"):
                scopes.append(vars(module))
        for scope in scopes:
            for name, value in list(scope.items()):
                if guard := guards.get(id(value)):
                    scope[name] = guard
                    self._replaced.append((scope, name, value, guard))

    def _guarded(self, real: Any) -> Callable[..., Any]:
        name, process = real.__name__, os.getpid()

        @functools.wraps(real)
        def guard(*args: Any, **kwargs: Any) -> Any:
            is_main = threading.current_thread() is threading.main_thread()
            if os.getpid() != process or not (self in _installed or (self._ended and not is_main)):
                return real(*args, **kwargs)
            if current_account.get() or name != "_exit":
                _refuse(name)
            # Whose call it is cannot be told, and a watchdog such as pytest-timeout's must work.
            if (status := (*args, *kwargs.values())[0]) % 256 == 0:
                with contextlib.suppress(OSError):
                    os.write(2, b"evalpyramid: os._exit(0) was called while a run was under way.\n")
                status = pytest.ExitCode.INTERRUPTED
            return real(status)

        return guard

    def restore(self) -> None:
        _installed.remove(self)
        for scope, name, real, guard in self._replaced:
            if scope.get(name) is guard:
                scope[name] = real
        for number in _SIGNALS:
            if signal.getsignal(number) == self._interrupt:
                signal.signal(number, signal.SIG_DFL)

    def pytest_keyboard_interrupt(self) -> None:
        self._stopping = self._stopping or time.monotonic()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        self._stopping = self._stopping or time.monotonic()
        # What plugins start from here on, such as an upload of the reports, is waited for.
        frames = sys._current_frames()
        at_work = {
            thread
            for thread in list(_pool_threads)
            if (frame := frames.get(thread.ident or 0)) and frame.f_code.co_name != "_worker"
        }
        self._left = (_workers() - self._earlier - set(_pool_threads)) | at_work
        yield

    def _end(self) -> None:
        if self not in _installed:
            return
        self.restore()
        if left := self._left & _workers():
            self._ended = True
            self._guard_exits()  # against those, which could still change the status
            # Before `atexit`, Python waits for every pool and every thread that is no daemon.
            threading._register_atexit(self._limit_the_wait, left)  # type: ignore[attr-defined]

    def _limit_the_wait(self, left: set[Any]) -> None:
        if not hasattr(signal, "pthread_kill"):
            return
        main, threads = threading.get_ident(), _workers() - left

        def stop_waiting() -> None:
            for thread in threads:
                if isinstance(thread, threading.Thread) and not thread.daemon:
                    thread.join()
            time.sleep(_GRACE_SECONDS)
            for worker in left:
                if not isinstance(worker, threading.Thread):
                    worker.kill()
            signal.pthread_kill(main, signal.SIGALRM)

        signal.signal(signal.SIGALRM, _break_out)
        threading.Thread(target=stop_waiting, name="evalpyramid-exit", daemon=True).start()


def _workers() -> set[Any]:
    """The threads and child processes that Python may wait for before it exits."""
    threads = {one for one in threading.enumerate() if not one.daemon or one in _pool_threads}
    processes = sys.modules.get("multiprocessing.process")
    children = processes.active_children() if processes else ()
    return {*threads, *children} - {threading.main_thread()}


def _break_out(number: int, frame: FrameType | None) -> None:
    """As Ctrl-C would. Python then exits as usual, with its status and its `atexit` functions."""
    waiting = threading._shutdown.__code__  # type: ignore[attr-defined]
    if any(one.f_code is waiting for one, _ in traceback.walk_stack(frame)):
        report = sys.unraisablehook
        sys.unraisablehook = lambda _: setattr(sys, "unraisablehook", report)
        raise TimeoutError


def _refuse(name: str) -> NoReturn:
    from evalpyramid._running.live import current_trial  # slow, and signals must not wait for it

    message = (
        f"It called os.{name}, which would have ended the whole run. Return or raise instead, or "
        "give each trial a process of its own with --eval-isolate."
    )
    if live := current_trial.get():
        live.log.fail(Failure("agent", "crash", message))  # even if the agent catches it
    raise SystemExit(message)
