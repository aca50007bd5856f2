"""Live progress, drawn after whatever pytest has put on the line."""

import contextlib
import os
import sys
import time
from collections import Counter
from collections.abc import Callable

from evalpyramid._records.describe import printable
from evalpyramid._records.grades import Outcome

_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 30  # between lines, where there is no terminal to redraw
# Save the cursor and stop wrapping; then clear the rest of the line, and undo both.
_IN_PLACE = "\x1b7\x1b[?7l{}\x1b[K\x1b[?7h\x1b8"


class Progress:
    """Shows how many trials are done, and the run's news."""

    def __init__(self, on_graded: Callable[[], None]) -> None:
        self._on_graded = on_graded
        self.planned: int | None = None
        self._outcomes: Counter[str] = Counter()
        self._said: set[str] = set()
        self._descriptor: int | None = None
        self._live = False
        self._drawn = False
        self._last = time.monotonic()

    def attach(self) -> None:
        """Call while pytest is not capturing, to get hold of the real output."""
        with contextlib.suppress(OSError, ValueError, AttributeError):
            self._descriptor = os.dup(sys.stdout.fileno())
            self._live = os.isatty(self._descriptor) and os.environ.get("TERM") != "dumb"

    def detach(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def graded(self, outcome: Outcome) -> None:
        self._outcomes[outcome] += 1
        self._on_graded()

    def say(self, news: str) -> None:
        if news not in self._said:
            self._said.add(news)
            self.clear()
            self._write(f"\nevalpyramid: {printable(news)}\n")

    def waiting(self) -> None:
        now = time.monotonic()
        if now - self._last < (_REDRAW_SECONDS if self._live else _LOG_SECONDS):
            return
        self._last, self._drawn = now, self._live
        done = f"{self._outcomes.total():,}" + (f"/{self.planned:,}" if self.planned else "")
        lost = [f"{self._outcomes[o]:,} {o}" for o in ("failed", "errored") if self._outcomes[o]]
        status = ", ".join([f"{done} trials", *lost])
        self._write(_IN_PLACE.format(f" {status}") if self._live else f"\nevalpyramid: {status} ")

    def clear(self) -> None:
        if self._drawn:
            self._drawn = False
            self._write("\x1b[K")

    def _write(self, text: str) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.write(self._descriptor, text.encode(errors="replace"))
