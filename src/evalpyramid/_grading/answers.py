"""What a trial's questions give back, and which of those answers a body never looked at."""

import functools
import linecache
import sys
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, TypeVar, cast

from evalpyramid._errors import Error
from evalpyramid._introspection.checks import is_all_its_check_does, only_prints, variable_is_used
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

    def __eq__(self, other: object) -> bool:
        """As its truth, so that `== True` means what it says."""
        return bool(self) == bool(other) if isinstance(other, bool | Finding) else NotImplemented

    __hash__ = Answer.__hash__

    def __repr__(self) -> str:
        return f"<{'yes' if self._holds else 'no'}: {self.explanation}>"

    def __str__(self) -> str:
        return self.explanation


@dataclass(slots=True)
class _Unused:
    """An answer that has not been used yet, and where it was asked for."""

    answer: weakref.ref[Answer]
    code: CodeType
    offset: int
    check: CheckResult | None = None  # None: the body's own
    was_an_option: bool = False  # it was at hand when another was tested, as in `any([a, b])`
    was_shown: bool = False

    @property
    def line(self) -> int:
        """Looked up only when it is needed, which is seldom."""
        lines = (line for start, end, line in self.code.co_lines() if start <= self.offset < end)
        return next(lines, None) or self.code.co_firstlineno


class Answers:
    """Those that one body was given."""

    def __init__(self) -> None:
        self._unused: dict[int, _Unused] = {}
        self.count = 0

    def given(self, answer: A) -> A:
        """Called by the very function that the body called."""
        frame = sys._getframe(2)
        if not is_ours((code := frame.f_code).co_filename):
            self.count = number = self.count + 1
            answer._given = self, number
            self._unused[number] = _Unused(weakref.ref(answer), code, frame.f_lasti)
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
        one.was_shown = True
        one.was_an_option |= not only_prints(one.code, one.line)

    def assign(self, check: CheckResult, *, since: int) -> None:
        for number, one in [*self._unused.items()] if self._unused else ():
            if number > since and one.check is None:
                one.check = check

    def unused(self) -> Iterator[tuple[CheckResult | None, str]]:
        """Each with its check. One that an `or` or an `if` had no need of is not among them."""
        for one in [*self._unused.values()]:
            is_printed = one.was_shown or only_prints(one.code, one.line)
            if is_printed and not is_all_its_check_does(one.code, one.line):
                continue  # to debug
            needed = variable_is_used(one.code, one.offset)
            if not (one.was_an_option if needed is None else needed):
                source = linecache.getline(one.code.co_filename, one.line).strip()
                yield one.check, f"Line {one.line}, `{source}`, {_NEVER_ASSERTED}"


class _Uncalled(functools.partial[Any]):
    """A method of ours, which as a plain bound method would be true."""

    def __bool__(self) -> bool:
        owner = "trial.calls" if isinstance(self.args[0], Answer) else "trial"
        name = f"{owner}.{self.func.__name__}"
        raise Error(f"{name} was not called, so it checked nothing. Write {name}().")

    def __repr__(self) -> str:
        return f"<bound method {self.func.__name__}>"


class _Method:
    """Binds a function as `_Uncalled`. To `inspect`, it is still that function."""

    __class__ = property(lambda self: FunctionType)

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        if instance is None:
            return self._function
        bound = _Uncalled(self._function, instance)
        bound.__doc__ = self._function.__doc__
        return bound


def must_be_called(method: F) -> F:
    return cast(F, _Method(method))


def question(method: F) -> F:
    """Mark a method whose answer the body must use."""

    @functools.wraps(method)
    def asking(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._checklist.answers.given(method(self, *args, **kwargs))

    return must_be_called(cast(F, asking))
