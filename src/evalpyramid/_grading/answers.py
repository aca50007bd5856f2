"""What a trial's questions give back, and which of those answers a body never looked at."""

import functools
import linecache
import sys
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType
from typing import Any, TypeVar, cast

from evalpyramid._introspection.checks import only_prints, variable_is_used
from evalpyramid._introspection.functions import is_ours
from evalpyramid._records.grades import CheckResult

A = TypeVar("A", bound="Answer")
F = TypeVar("F", bound=Callable[..., Any])

_NEVER_ASSERTED = "gave a result that was never asserted. Put `assert` before it."

# pytest shortens what it prints of an asserted object, so the full reason is kept here.
last_explanation: ContextVar[Callable[[], str]] = ContextVar("evalpyramid_explanation", default=str)


class Answer:
    """Something that checks nothing until the body uses it."""

    _given: "tuple[Answers, int] | None" = None

    def _use(self) -> None:
        if self._given:
            answers, number = self._given
            self._given = None
            answers.used(number)

    def _show(self) -> None:
        if self._given:
            self._given[0].shown(self._given[1])


class Finding(Answer):
    """Truthy or falsy. When an assert on it fails, the check's message is its explanation."""

    def __init__(self, holds: bool, explanation: str) -> None:
        self._holds = holds
        self._explanation = explanation

    @property
    def explanation(self) -> str:
        self._show()
        return self._explanation

    def __bool__(self) -> bool:
        self._use()
        last_explanation.set(self.__str__)
        return self._holds

    def __repr__(self) -> str:
        return f"<{'yes' if self._holds else 'no'}: {self.explanation}>"

    def __str__(self) -> str:
        return self.explanation


@dataclass(slots=True)
class _Unused:
    """An answer that has not been used yet, and where it was asked for."""

    answer: weakref.ref[Answer]
    code: CodeType
    line: int
    offset: int
    check: CheckResult | None = None  # None: the body's own
    was_an_option: bool = False  # it was at hand when another was tested, as in `any([a, b])`


class Answers:
    """Those that one body was given."""

    def __init__(self) -> None:
        self._unused: dict[int, _Unused] = {}
        self.count = 0

    def given(self, answer: A) -> A:
        """Called by the very function that the body called."""
        frame = sys._getframe(2)
        if not is_ours(frame.f_code.co_filename):
            self.count = number = self.count + 1
            answer._given = self, number
            self._unused[number] = _Unused(
                weakref.ref(answer), frame.f_code, frame.f_lineno, frame.f_lasti
            )
        return answer

    def used(self, number: int) -> None:
        self._unused.pop(number, None)
        for other in reversed([*self._unused.values()]) if self._unused else ():
            if other.was_an_option:
                break
            other.was_an_option = other.answer() is not None

    def shown(self, number: int) -> None:
        """Its text was read, which may be to check that, or only to print it."""
        one = self._unused[number]
        one.was_an_option |= not only_prints(one.code, one.line)

    def assign(self, check: CheckResult, *, since: int) -> None:
        for number, one in [*self._unused.items()] if self._unused else ():
            if number > since and one.check is None:
                one.check = check

    def unused(self) -> Iterator[tuple[CheckResult | None, str]]:
        """Each with its check. One that an `or` or an `if` had no need of is not among them."""
        for one in [*self._unused.values()]:
            needed = variable_is_used(one.code, one.offset)
            if not (one.was_an_option if needed is None else needed):
                source = linecache.getline(one.code.co_filename, one.line).strip()
                yield one.check, f"Line {one.line}, `{source}`, {_NEVER_ASSERTED}"


def question(method: F) -> F:
    """Mark a method whose answer the body must use."""

    @functools.wraps(method)
    def asking(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._checklist.answers.given(method(self, *args, **kwargs))

    return cast(F, asking)
