"""Keeping what each trial logs and prints with that trial."""

import contextlib
import contextvars
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from evalpyramid._records.account import current_account
from evalpyramid._records.describe import fit_for_a_log

_lock = threading.Lock()
_users = 0
_undo: dict[int, Callable[[], object]] = {}  # by the id of each stream that is tapped


class _Handler(logging.Handler):
    """Writes each log record to the trial that made it."""

    def emit(self, record: logging.LogRecord) -> None:
        if account := current_account.get():
            try:
                account.write(self.format(record) + "\n")
            except Exception:
                self.handleError(record)


_handler = _Handler()
_handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))


def _caller() -> object:
    return sys._getframe(2).f_globals.get("__name__")


def _tap(stream: Any, echo: bool) -> Callable[[], object]:
    """Change the stream itself, for pytest swaps `sys.stdout` between items while trials run.

    Gives the function that undoes it.
    """
    write, attributes = stream.write, getattr(stream, "__dict__", {})
    was_replaced = "write" in attributes

    def tapped(text: str) -> Any:
        account = current_account.get()
        if not account or not isinstance(text, str):
            return write(text)
        # What the application's log handlers write, our own handler has already.
        if not (is_logged := _caller() == "logging"):
            account.write(text)
        if is_logged or (echo and not account.closed):
            # In no trial's context, since it may pass the text to another stream.
            contextvars.Context().run(write, fit_for_a_log(text))
        return len(text)

    attributes["write"] = tapped
    return lambda: attributes.update(write=write) if was_replaced else attributes.pop("write", None)


@contextlib.contextmanager
def captured(*, echo: bool) -> Iterator[None]:
    """With `echo`, what a trial prints also reaches the stream.

    Threads may overlap in here, so the streams are put back only when the last one leaves.
    """
    global _users
    with _lock:
        _users += 1
        logging.getLogger().addHandler(_handler)
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream is not None and id(stream) not in _undo:
                _undo[id(stream)] = _tap(stream, echo)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                logging.getLogger().removeHandler(_handler)
                while _undo:
                    _undo.popitem()[1]()
