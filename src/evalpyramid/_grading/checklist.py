"""The checks of one trial, filled in while its test body runs."""

import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any, Protocol, TypeAlias

from evalpyramid._errors import Error, Unknown, is_failure
from evalpyramid._grading.answers import Answers, last_explanation
from evalpyramid._grading.reading import read
from evalpyramid._introspection.body_watch import BodyWatch
from evalpyramid._introspection.checks import NEVER_ENTERED
from evalpyramid._introspection.functions import is_ours
from evalpyramid._records.changes import History
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import BODY_CHECK, CheckResult, Score, Verdict
from evalpyramid._records.values import Json

Failures: TypeAlias = type[Exception] | tuple[type[Exception], ...]
# Takes the failures that pytest's plugins have noted, and not raised, since it was last called.
SoftFailures: TypeAlias = Callable[[], list[str]]

_MAX_MESSAGE = 8_000
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# pytest traces each value to its source, down to which function `re.search` is.
_PLUMBING = re.compile(
    r"\n +\+ +(?:where|and) +(?:<(?:function|built-in|bound) .*|.* = <trial \d+>\.\w+$)",
    re.MULTILINE,
)
_IS_A_BOOL = re.compile(r"^assert <(?:yes|no):.*> is (?:True|False)$", re.MULTILINE)
_FUNCTION = re.compile(r"<(?:function|built-in method|built-in function) ([\w.<>]+)[^<>]*>")


class DeferredCheck(Protocol):
    """A check that is put to a judge after the body, and only if that is still worth paying for."""

    @property
    def name(self) -> str: ...

    @property
    def mandatory(self) -> bool: ...

    @property
    def always(self) -> bool: ...

    def unasked(self, verdict: Verdict) -> CheckResult: ...


class Checklist:
    """The checks that a body has stated on one trial, and what each has read."""

    def __init__(
        self, body: Callable[..., Any] | None = None, soft_failures: SoftFailures = list
    ) -> None:
        self.soft_failures = soft_failures
        self.unraised: list[str] = []  # soft failures of the check under way or of the body
        self.results: list[CheckResult] = []
        self.deferred: list[DeferredCheck] = []
        self.scores: dict[str, Score] = {}
        self.first_error: BaseException | None = None  # for the debugger
        self.watch = BodyWatch(body)
        self.answers = Answers()
        self._unseen: tuple[Evidence, dict[str, str]] | None = None
        self._gap: str | None = None  # why a value that was read is known only in part
        # What the check under way has read. Outside named checks, that is the body's own check.
        self.reads: dict[str, None] = {}
        self.tools: dict[str, None] = {}
        self.history: History | None = None  # of the states, once a check reads one along the way
        self.depth = 0
        self._names: set[str] = set()

    def note(self, evidence: str) -> None:
        self.reads[evidence] = None

    def note_gap(self, reason: str) -> None:
        self._gap = reason

    def read(self, value: Json) -> Any:
        return read(value, self.note_gap)

    def unseen_calls(self, evidence: Evidence) -> dict[str, str]:
        """Kept, since it is asked for each call in a loop over them."""
        if self._unseen is None or self._unseen[0] is not evidence:
            self._unseen = evidence, evidence.unseen_calls
        return self._unseen[1]

    def unique(self, name: str) -> str:
        """The name, numbered if this trial has used it before, so that labels stay apart."""
        if not isinstance(name, str) or not name.strip():
            raise Error(f"A check's name must be text that states a requirement, not {name!r}.")
        unique, count = name, 1
        while unique in self._names:
            count += 1
            unique = f"{name} ({count})"
        self._names.add(unique)
        return unique

    def open_score(self, name: str) -> dict[str, Score]:
        """The scores, to which one of this name may be added."""
        if not isinstance(name, str) or not name.strip():
            raise Error(f"A score's name must be text, as in 'recall', and not {name!r}.")
        if name in self.scores:
            self.scores[name] = replace(self.scores[name], value=None)
            raise Error(
                f"The trial has the score {name!r} already. Give each number a name of its own, "
                "or give their mean once."
            )
        return self.scores

    def add(self, result: CheckResult) -> None:
        self.results.append(result)

    def defer(self, check: DeferredCheck) -> None:
        self.deferred.append(check)

    def record(
        self, name: str, error: BaseException | None, *, mandatory: bool, always: bool = False
    ) -> CheckResult:
        """Add a code check that ended with `error`, or with none."""
        if self._gap and isinstance(error, TypeError):  # as from a regex or json.dumps
            error = Unknown(f"{self._gap} (TypeError: {error})")
        if isinstance(error, AssertionError) and _IS_A_BOOL.search(str(error)):
            error = Error(
                "A finding is truthy or falsy, and never `is True` or `is False`. Write "
                "`assert finding` or `assert not finding`."
            ).with_traceback(error.__traceback__)
        result = CheckResult(
            name, "pass", "code", mandatory, always, (*self.reads,), (*self.tools,)
        )
        if error is not None:
            result.verdict = "fail" if is_failure(error) else "unknown"
            result.erred = None if result.verdict == "fail" else "grader"
            result.message = _explain(error)
            if mandatory and self.first_error is None:
                self.first_error = error
        self.add(result)
        return result

    def close(self, error: BaseException | None) -> None:
        """The body has ended, with `error` or with none."""
        self.watch.close()
        error = self.or_soft_failure(error or self.watch.background.take_lost())
        for check, problem in () if error else self.answers.unused():
            if check is None:
                error = error or Error(problem)
            elif check.verdict == "pass":
                check.verdict, check.erred, check.message = "unknown", "grader", problem
        if error is not None or self.watch.found:
            self.record(BODY_CHECK, error, mandatory=True)

    def or_soft_failure(self, error: BaseException | None) -> BaseException | None:
        """What the check that is ending ended in."""
        unraised, self.unraised = self.unraised + self.soft_failures(), []
        idle = self.watch.take_idle()
        if error is None and unraised:
            return AssertionError("\n".join(unraised))
        return Error(idle) if error is None and idle else error


@dataclass(eq=False, repr=False)
class NamedCheck:
    """`with trial.check(...)`. A failure inside is recorded, and the body goes on."""

    _checklist: Checklist
    _name: str
    _mandatory: bool
    _always: bool
    _fails_on: Failures

    def __bool__(self) -> bool:
        raise Error(NEVER_ENTERED)

    def __enter__(self) -> None:
        checklist = self._checklist
        checklist.watch.pause()
        self._before = checklist.answers.count, checklist.watch.take_idle()
        self._mark = checklist.watch.background.mark
        self._name = checklist.unique(self._name)
        self._outer = checklist.reads, checklist.tools
        self._unraised, checklist.unraised = checklist.unraised + checklist.soft_failures(), []
        checklist.reads, checklist.tools = {}, {}
        checklist.depth += 1
        last_explanation.set(str)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        if error is not None and ends_session(error):
            return False
        checklist = self._checklist
        checklist.depth -= 1
        if self._mandatory:  # the work may have begun outside it, so an advisory one excuses none
            lost = checklist.watch.background.take_lost(self._mark)
            error = error or lost
        error, checklist.unraised = checklist.or_soft_failure(error), self._unraised
        # A check that reads nothing itself works on what the body read before it.
        checklist.reads, checklist.tools = (
            checklist.reads or self._outer[0],
            checklist.tools or self._outer[1],
        )
        if isinstance(error, self._fails_on) and not isinstance(error, Error):
            error = AssertionError(f"{type(error).__name__}: {error}").with_traceback(trace)
        try:
            result = checklist.record(
                self._name, error, mandatory=self._mandatory, always=self._always
            )
            checklist.answers.assign(result, since=self._before[0])
        finally:
            checklist.reads, checklist.tools = self._outer
            checklist.watch.idle = self._before[1]
        last_explanation.set(str)
        if not (
            self._mandatory or checklist.depth or any(one.mandatory for one in checklist.results)
        ):
            checklist.watch.start()
        return True


def ends_session(error: BaseException) -> bool:
    """Ctrl-C, `pytest.exit` or leaving the debugger."""
    return isinstance(error, KeyboardInterrupt) or type(error).__name__ in ("Exit", "BdbQuit")


def _explain(error: BaseException) -> str:
    if isinstance(error, Unknown):
        return f"unknown: {error}"
    if type(error).__name__ == "XFailed":
        return f"It called pytest.xfail({str(error)!r}). To excuse a task, use @pytest.mark.xfail."
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not is_ours(f.filename)]
    text = _COLOUR.sub("", str(error)).strip()
    if not is_failure(error):
        text = text if isinstance(error, Error) else f"{type(error).__name__}: {text}"
        if frames:
            text += f"\n  raised by line {frames[-1].lineno}: {frames[-1].line}"
        if isinstance(error, ValueError):
            text += (
                "\n  If that is the agent's failure, say so: trial.check(..., fails_on=ValueError)"
            )
    elif (explanation := last_explanation.get()()) and _is_about_finding(text):
        own_message = text.partition("assert ")[0].strip()
        text = "\n".join(dict.fromkeys(filter(None, (own_message, explanation))))
    elif not text:
        text = (frames[-1].line if frames else None) or "an assert failed"
    else:
        text = _FUNCTION.sub(r"\1", _PLUMBING.sub("", text))
    return text if len(text) <= _MAX_MESSAGE else text[:_MAX_MESSAGE] + " [cut]"


def _is_about_finding(text: str) -> bool:
    """Whether the failed assert was on a finding, and not on something after it."""
    return not text or bool(re.search(r"^assert (not )?<(yes|no|calls):", text, re.MULTILINE))
