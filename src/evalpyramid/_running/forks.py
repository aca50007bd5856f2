"""A process that a trial's code forks is a copy of the whole run, and must not carry it on."""

import _thread
import contextlib
import functools
import os
import sys
import traceback
from os import _exit  # the real one, whatever is later put in its place
from types import FrameType
from typing import Any

from evalpyramid._introspection.functions import is_ours
from evalpyramid._records.account import current_account

_lifeline: list[int] = []  # a pipe, never written to, that closes as the run's process ends


@functools.cache
def watch_forks() -> None:
    """For good, since Python cannot take such hooks back. Outside a trial, a fork is left alone."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before, after_in_child=_in_child)


def _before() -> None:
    if current_account.get() and not _lifeline:
        _lifeline.extend(os.pipe())


def _in_child() -> None:
    ends, _lifeline[:] = _lifeline.copy(), []
    frame: FrameType | None = sys._getframe().f_back
    forker = frame.f_globals.get("__name__", "") if frame else ""
    is_a_copy = bool(ends and current_account.get()) and forker != "subprocess"
    for end in ends[1:] if is_a_copy else ends:
        os.close(end)
    if not is_a_copy:
        return
    _lifeline.append(ends[0])  # its own forks may outlive it, but not the run
    _thread.start_new_thread(_end_with_parent, (ends[0],))
    if forker.startswith("multiprocessing."):
        return  # it ends its own children, and tracing would slow their work
    while frame and not is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    if frame:
        frame.f_trace = _end_on_return
        sys.settrace(lambda *_: None)


def _end_with_parent(lifeline: int) -> None:
    with contextlib.suppress(OSError):  # a daemon closes what it inherits
        if not os.read(lifeline, 1):
            _exit(1)


def _end_on_return(frame: FrameType, event: str, argument: Any) -> None:
    """End the copy where it comes back into our code, as Python would at the end of a script."""
    error, status = argument[1] if event == "exception" else None, 1
    try:
        if error is None or isinstance(error, StopIteration | StopAsyncIteration):
            status = 0
        elif not isinstance(error, SystemExit):
            os.write(2, "".join(traceback.format_exception(error)).encode(errors="replace"))
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
    finally:
        _exit(status)
