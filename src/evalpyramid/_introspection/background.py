"""Errors in the threads, futures and tasks of a test, which nothing raises in the test itself."""

import asyncio
import threading
import traceback
import weakref
from asyncio.proactor_events import BaseProactorEventLoop
from asyncio.selector_events import BaseSelectorEventLoop
from collections.abc import Callable
from concurrent.futures import Future
from types import TracebackType
from typing import Any, NamedTuple

from evalpyramid._errors import TrialError, Unknown, is_failure
from evalpyramid._introspection.checks import bare
from evalpyramid._introspection.functions import is_users
from evalpyramid._introspection.patches import Hook, Hooks
from evalpyramid._records.account import current_account

# Those that do tests' work. They are remembered, since a pool may serve one body after another.
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_open: list["Background"] = []


def in_a_tests_thread() -> bool:
    """Whether a test, and neither an agent nor we, set the calling code going."""
    thread = threading.current_thread()
    is_ours = thread.name.startswith("evalpyramid")
    return thread in _threads and not is_ours and current_account.get() is None


class _Ended(NamedTuple):
    """The error that a thread or a future ended in. Raising it again lengthens its traceback."""

    error: BaseException
    trace: TracebackType | None


class Background:
    """What one body has running beside it."""

    def __init__(self) -> None:
        self._work: list[_Ended | asyncio.Task[Any] | None] = []  # None: it has been reported

    @property
    def mark(self) -> int:
        return len(self._work)

    def open(self, *, midway: bool) -> None:
        """`midway`: the test, or its fixtures, may have begun such work already."""
        _threads.update(threading.enumerate() if midway else [threading.current_thread()])
        if midway and (loop := asyncio._get_running_loop()):
            self._work += asyncio.all_tasks(loop)
        _open.append(self)
        watching_work.hold()

    def close(self) -> None:
        _open.remove(self)
        watching_work.release()

    def take_lost(self, since: int = 0) -> BaseException | None:
        """The first error after that mark which was never raised again. It stands for them all."""
        first = None
        for index in range(since, len(self._work)):
            if (error := _lost(self._work[index])) is not None:
                self._work[index] = None
                is_in_the_evidence = isinstance(error, TrialError) and error.who != "grader"
                if first is None and not is_in_the_evidence:
                    first = error
        return first


def _note(work: _Ended | asyncio.Task[Any]) -> None:
    for background in _open:
        background._work.append(work)


def _noting_threads(init: Callable[..., None]) -> Callable[..., None]:
    def make_thread(thread: threading.Thread, /, *args: Any, **kwargs: Any) -> None:
        init(thread, *args, **kwargs)
        # A foreign thread makes its own object when it is first asked for, and cannot ask here.
        if _open and not isinstance(thread, threading._DummyThread) and in_a_tests_thread():
            _threads.add(thread)

    return make_thread


def _noting_failures(fail: Callable[..., None]) -> Callable[..., None]:
    def set_exception(future: Future[Any], exception: BaseException | None) -> None:
        if exception is not None and in_a_tests_thread() and _is_a_checks(exception):
            _note(_Ended(exception, exception.__traceback__))
        fail(future, exception)

    return set_exception


def _noting_crashes(report: Callable[..., object]) -> Callable[..., None]:
    def excepthook(ended: threading.ExceptHookArgs) -> None:
        error = ended.exc_value
        if error is not None and not isinstance(error, SystemExit) and in_a_tests_thread():
            _note(_Ended(error, error.__traceback__))
        report(ended)

    return excepthook


def _create_task(loop: Any, /, *args: Any, **kwargs: Any) -> Any:
    task = asyncio.BaseEventLoop.create_task(loop, *args, **kwargs)
    if _open and in_a_tests_thread():
        _note(task)
    return task


# None of these is one that trials wrap, for they come and go while a body runs.
_HOOKS: list[Hook] = [
    (threading.Thread, "__init__", _noting_threads),
    (Future, "set_exception", _noting_failures),
    (threading, "excepthook", _noting_crashes),
    (BaseSelectorEventLoop, "create_task", lambda _: _create_task),
    (BaseProactorEventLoop, "create_task", lambda _: _create_task),
]
watching_work = Hooks(lambda: _HOOKS)  # quicker if it is held round many bodies


def _lost(work: "_Ended | asyncio.Task[Any] | None") -> BaseException | None:
    if isinstance(work, _Ended):
        return work.error if work.error.__traceback__ is work.trace else None
    if work is None or not work.done() or work.cancelled() or (error := work.exception()) is None:
        return None
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    outermost = next((code for code in codes if "__step" not in code.co_name), None)
    is_unraised = outermost is getattr(work.get_coro(), "cr_code", None)
    return error if is_unraised and _is_a_checks(error) else None


def _is_a_checks(error: BaseException) -> bool:
    """Libraries leave errors of their own in futures, and so may a test that expects some."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    users = [frame for frame in frames if is_users(frame.f_code.co_filename)]
    if is_failure(error) or isinstance(error, Unknown):
        return bool(users) or not frames  # one from another process has no traceback
    # Any other kept an assert from running, in the work itself or in a function of a test module.
    tests = [frame for frame in users if "@pytest_ar" in frame.f_globals]
    return any(bare(frame.f_code).asserts for frame in (*users[:1], *tests))
