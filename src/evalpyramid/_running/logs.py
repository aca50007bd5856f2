"""Keeping what each trial logs and prints with that trial."""

import contextlib
import contextvars
import io
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from evalpyramid._records.account import current_account
from evalpyramid._records.describe import fit_for_a_log

_lock = threading.Lock()
_users = 0
_undo: dict[int, Callable[[], object]] = {}  # by the id of each thing that is tapped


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


def _tap_loggers() -> Callable[[], object]:
    """A handler on the root would miss the loggers that do not propagate."""
    call_handlers = logging.Logger.callHandlers

    def tapped(logger: logging.Logger, record: logging.LogRecord) -> None:
        call_handlers(logger, record)
        if _undo.get(id(logging)) is undo:
            _handler.handle(record)

    def undo() -> None:
        if logging.Logger.callHandlers is tapped:  # else another's patch lies over it
            logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign]

    logging.Logger.callHandlers = tapped  # type: ignore[method-assign,assignment]
    return undo


def _tap(stream: Any, echo: bool) -> Callable[[], object]:
    """Change the stream itself, for pytest swaps `sys.stdout` between items while trials run.

    It may be of text or of bytes. Gives the function that undoes it.
    """
    write, attributes = stream.write, getattr(stream, "__dict__", {})
    before = {name: attributes[name] for name in ("write", "flush") if name in attributes}
    is_text = not isinstance(stream, io.RawIOBase | io.BufferedIOBase)

    def tapped(data: Any) -> Any:
        account = current_account.get()
        if not account or isinstance(data, str) != is_text:
            return write(data)
        text = data if is_text else bytes(data).decode(errors="replace")
        # What the application's log handlers write, our own handler has already.
        if not (is_logged := _caller() == "logging"):
            account.write(text)
        if is_logged or (echo and not account.closed):
            shown = fit_for_a_log(text)
            # In no trial's context, since it may pass the text to another stream.
            contextvars.Context().run(write, shown if is_text else shown.encode())
        return len(data)

    def undo() -> None:
        for name in ("write", "flush"):
            attributes.pop(name, None)
        attributes.update(before)

    attributes["write"] = tapped
    if flush := getattr(stream, "flush", None):  # what waits in the stream is no trial's
        attributes["flush"] = lambda: contextvars.Context().run(flush)
    return undo


@contextlib.contextmanager
def captured(*, echo: bool) -> Iterator[None]:
    """With `echo`, what a trial prints also reaches the stream.

    Threads may overlap in here, so the streams are put back only when the last one leaves.
    """
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            _undo[id(logging)] = _tap_loggers()
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            for layer in (stream, getattr(stream, "buffer", None)):
                if layer is not None and id(layer) not in _undo:
                    _undo[id(layer)] = _tap(layer, echo)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                while _undo:
                    _undo.popitem()[1]()
