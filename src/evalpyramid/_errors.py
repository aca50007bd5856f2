"""The errors that users are meant to read. Each message names the cause and the fix."""

import importlib
from collections.abc import Iterable
from types import ModuleType


class Error(Exception):
    """Something that evalpyramid was asked to do cannot be done, and the message says why."""


class StoreError(Error):
    """The store cannot be read or written."""


class NoStore(StoreError):
    """No run has been stored here yet."""


class StopRun(Error):
    """The run cannot go on for now. What has finished is kept, and the run can be resumed."""


class TrialError(Error):
    """Ends one trial as errored, and says who erred."""

    def __init__(self, message: str, *, who: str, kind: str = "crash") -> None:
        super().__init__(message)
        self.who = who
        self.kind = kind


class Unknown(BaseException):
    """A check needs evidence that is missing, so its verdict is unknown.

    Not an `Exception`, so that a check's own `except Exception` cannot turn it into a pass.
    """


def is_failure(error: BaseException) -> bool:
    # This layer does not import pytest, so what `pytest.fail` raises is known by its name.
    return isinstance(error, AssertionError) or type(error).__name__ == "Failed"


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(
            f"{purpose} needs the '{extra}' extra ({error}). From the evalpyramid checkout, "
            f'install it with: pip install ".[{extra}]"'
        ) from None


def choices(given: object, known: Iterable[str]) -> str:
    """The sentence that follows 'there is no such X': the nearest name, or all of them."""
    import difflib

    names = list(known)
    if nearest := difflib.get_close_matches(str(given), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
