"""The tool log as a test body sees it."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, overload

from evalpyramid._errors import Error, Unknown, choices
from evalpyramid._grading import matching
from evalpyramid._grading.answers import Answer, Finding, last_explanation, question
from evalpyramid._grading.arguments import Arguments, require_arguments, schema_of
from evalpyramid._grading.checklist import Checklist
from evalpyramid._grading.reading import (
    WAS_REDACTED,
    is_for_a_report,
    name_among,
    read_arguments,
    why_not_whole,
)
from evalpyramid._grading.workspace import read_state
from evalpyramid._records.changes import History
from evalpyramid._records.describe import counted, describe_call, shorten
from evalpyramid._records.evidence import HOW_TO_OBSERVE, NO_RESULT, Call, Evidence
from evalpyramid._records.secrets import REDACTED
from evalpyramid._records.values import Json, fingerprint, is_missing

_NEVER = float("inf")


class ToolCall:
    """One call of a tool."""

    def __init__(self, record: Call, evidence: Evidence, checklist: Checklist) -> None:
        self._record = record
        self._evidence = evidence
        self._checklist = checklist

    @property
    def name(self) -> str:
        self._checklist.note("tool log")
        return name_among(self._record.name, self._checklist.unseen_calls(self._evidence))

    @property
    def arguments(self) -> dict[str, Any]:
        """By name, as the agent passed them."""
        self._checklist.note("tool log")
        arguments = read_arguments(self._record.arguments, self._checklist.note_gap)
        if not isinstance(arguments, dict):
            raise AssertionError(f"{self!r}: its arguments are not a JSON object")
        return Arguments(arguments, self._record.name, self._evidence)

    @property
    def result(self) -> Any:
        """What the agent got back; None if it got an error."""
        self._checklist.note("tool log")
        return self._checklist.read(self._record.result)

    @property
    def error(self) -> str | None:
        """The error that the agent got, as "TimeoutError: ...", or None."""
        self._checklist.note("tool log")
        _require_outcomes([self._record])
        error: str | None = self._checklist.read(self._record.error)
        return error

    @property
    def seconds(self) -> float:
        self._checklist.note("clock")
        if self._record.seconds is None:
            raise Unknown(f"how long {self._record.name} took was not recorded")
        return self._record.seconds

    @property
    def turn(self) -> int:
        """The index in `trial.turns` of the turn that made it."""
        return self._record.turn

    @property
    def state_before(self) -> Any:
        return self._state_at(self._record.began)

    @property
    def state_after(self) -> Any:
        return self._state_at(self._record.finished)

    def _state_at(self, tick: int | None) -> Any:
        self._checklist.note("state")
        evidence, checklist = self._evidence, self._checklist
        never_returned = tick is None and evidence.tool_log == "observed"
        state = evidence.state if never_returned else state_at(evidence, tick or 0, checklist)
        return read_state(state, evidence, checklist)

    def __repr__(self) -> str:
        _require_unredacted([self._record])
        return describe_call(self._record)


def _succeeded(call: Call) -> bool:
    return not call.error and call.finished is not None


def _lacks_outcome(call: Call) -> bool:
    return not call.error and call.result == NO_RESULT


def _require_outcomes(calls: Sequence[Call]) -> None:
    for call in filter(_lacks_outcome, calls):
        raise Unknown(f"the record does not say how {call.name} ended; report its result too")


def _require_unredacted(calls: list[Call]) -> None:
    """A check may search the description of calls for the very secret."""
    if REDACTED in repr(calls) and not is_for_a_report():
        raise Unknown(WAS_REDACTED)


def calls_of(evidence: Evidence, checklist: Checklist, turn: int | None = None) -> "Calls":
    """The one way to the tool log of a trial, or of one of its turns."""
    checklist.note("tool log")
    if evidence.has_calls_so_far and turn is None:
        return _CallsSoFar(evidence.calls, evidence, checklist)
    if not evidence.has_tool_log:
        raise Unknown(evidence.why_no_tool_log)
    if turn is None:
        return Calls(evidence.calls, evidence, checklist)
    records = [call for call in evidence.calls if call.turn == turn]
    if evidence.steps:  # what it says of other turns does not bear on this one
        evidence = replace(evidence, steps=[step for step in evidence.steps if step.turn == turn])
    return Calls(records, evidence, checklist, (f" in turn {turn + 1}",))


def require_observed(evidence: Evidence, allowed: Sequence[str] = ()) -> None:
    """The log cannot show that nothing else was called, where the agent says otherwise."""
    for name, reason in evidence.unseen_calls.items():
        if name not in allowed:
            raise Unknown(reason)


def state_at(evidence: Evidence, tick: int, checklist: Checklist) -> Json:
    if evidence.tool_log != "observed" or not evidence.has_tool_log:
        raise Unknown("the state along the way is read only at observed calls; use trial.state")
    if checklist.history is None or checklist.history.log is not evidence.calls:
        checklist.history = History(evidence)
    return checklist.history.at(tick)


def _finish(call: Call) -> float:
    return _NEVER if call.finished is None else call.finished


class Calls(Answer, Sequence[ToolCall]):
    """Calls in the order that they began. Empty is falsy, so a selection can be asserted."""

    def __init__(
        self,
        records: list[Call],
        evidence: Evidence,
        checklist: Checklist,
        selection: tuple[str, ...] = (),
        doubtful: Sequence[Call] = (),
    ) -> None:
        """`doubtful` calls may belong among them too, but how they ended is not known."""
        self._doubtful = doubtful
        self._records = records
        self._evidence = evidence
        self._checklist = checklist
        self._selection = selection

    def _select(
        self, records: list[Call], how: str, doubtful: Sequence[Call] | None = None
    ) -> "Calls":
        doubtful = self._doubtful if doubtful is None else doubtful
        return Calls(records, self._evidence, self._checklist, (*self._selection, how), doubtful)

    def _read(self) -> list[Call]:
        self._checklist.note("tool log")
        self._use()
        return self._records

    def _read_all(self) -> list[Call]:
        """For a question about every tool, and not about one by its name."""
        records = self._read()
        _require_outcomes(self._doubtful)
        is_whole = all(how.startswith(" in turn") for how in self._selection)
        if not records and (is_whole or (not self._evidence.calls and self._is_of_any_tool)):
            require_observed(self._evidence)
        return records

    @property
    def _is_of_any_tool(self) -> bool:
        return not any(how.startswith((" of", " after")) for how in self._selection)

    def _end(self, call: Call) -> float:
        """A reported call with no result still has its place in the order."""
        if call.finished is not None or self._evidence.tool_log == "observed":
            return _finish(call)
        if self._evidence.tool_log != "model":
            return call.began
        return max(one.began for one in self._evidence.calls if one.at == call.at)  # its response

    def _may_not_have_run(self, call: Call) -> bool:
        return call.finished is None and self._evidence.tool_log == "model"

    def _asked_about(self, name: str) -> None:
        """A misspelt or unobserved name would make "never called" pass for ever."""
        self._checklist.tools[name] = None
        evidence = self._evidence
        offered = [tool.name for tool in evidence.tools]
        if reason := self._checklist.unseen_calls(evidence).get(name):
            raise Unknown(reason)
        if name in offered:
            return
        if not isinstance(name, str):
            raise Error(f"A tool is named by text, and {name!r} is not text.")
        if any(call.name == name for call in evidence.calls):
            return
        if evidence.tool_log != "model" and difflib.get_close_matches(name, offered, cutoff=0.9):
            raise Error(f"The environment has no tool {name!r}. {choices(name, offered)}")
        if evidence.tool_log == "model":
            raise Unknown(
                f"{name} was never offered to the model, so a call of it would not be seen; "
                f"correct its name, or {HOW_TO_OBSERVE}. Offered: "
                f"{shorten(', '.join(offered), 200) or 'none'}"
            )
        if evidence.tool_log != "observed":
            return
        raise Unknown(
            f"{name} is not observed, so a call of it would not be seen; {HOW_TO_OBSERVE}. "
            f"Observed: {shorten(', '.join(offered), 200) or 'none'}"
        )

    def _where(self, name: str, arguments: dict[str, Any], among: list[Call]) -> list[Call]:
        self._asked_about(name)
        named = [call for call in among if call.name == name]
        if not arguments:
            return named
        expected = matching.ExpectedCall(name, arguments)
        require_arguments(self._evidence, name, arguments)
        fitting = [call for call in named if matching.difference(expected, call, "allow") is None]
        for call in () if fitting else named:
            if self._evidence.tool_log == "model" and isinstance(call.arguments, str):
                raise Unknown(
                    f"{describe_call(call)} is not JSON, and the agent may have mended it"
                )
            matching.require_no_near_miss(expected, call, schema_of(self._evidence, name))
        return fitting

    @question
    def named(self, name: str, /, **arguments: Any) -> "Calls":
        """The calls of one tool, narrowed by rules on its arguments as in `ep.call`."""
        label = matching.ExpectedCall(name, arguments) if arguments else name
        doubtful = [call for call in self._doubtful if call.name == name]
        return self._select(self._where(name, arguments, self._read()), f" of {label}", doubtful)

    @question
    def before(self, name: str, /, **arguments: Any) -> "Calls":
        """The calls that finished before the first such call began; all, if there is none."""
        first = self._where(name, arguments, self._evidence.calls)[:1]
        records = [call for call in self._read() if not first or self._end(call) < first[0].began]
        doubtful = [call for call in records if first and self._may_not_have_run(call)]
        records = [call for call in records if call not in doubtful] if doubtful else records
        return self._select(records, f" before {name}", [*self._doubtful, *doubtful])

    @question
    def after(self, name: str, /, **arguments: Any) -> "Calls":
        """The calls that began after the first such call finished; none, if there is none."""
        first = self._where(name, arguments, self._evidence.calls)[:1]
        records = [call for call in self._read() if first and call.began > self._end(first[0])]
        return self._select(records, f" after {name}")

    @question
    def succeeded(self) -> "Calls":
        """The calls that gave the agent a result."""
        return self._that_ended([*filter(_succeeded, self._read())], " that succeeded")

    @question
    def failed(self) -> "Calls":
        """The calls that gave the agent an error."""
        records = [call for call in self._read() if call.error]
        return self._that_ended(records, " that failed")

    def _that_ended(self, records: list[Call], how: str) -> "Calls":
        _require_outcomes([] if records else self._records)
        chosen = set(map(id, records))
        others = (call for call in self._records if id(call) not in chosen)
        return self._select(records, how, [*self._doubtful, *filter(_lacks_outcome, others)])

    @question
    def match(
        self,
        expected: Sequence[matching.ExpectedCall],
        *,
        mode: matching.Mode = "strict",
        extra_arguments: matching.ExtraArguments = "allow",
    ) -> Finding:
        """Compare with expected calls.

        `strict`: these calls, in this order, and no others. `in_order`: these in this order, with
        others allowed. `unordered`: these and no others, in any order. `superset`: at least these.
        `subset`: none but these.
        """
        finding = matching.match(expected, self._read(), mode, extra_arguments)
        self._checklist.tools.update(dict.fromkeys(one.name for one in expected))
        if not (finding._holds and mode in ("superset", "in_order")):
            _require_outcomes(self._doubtful)
        if not finding._holds:  # perhaps only because it asks for what would not be seen
            for one in expected:
                if mode != "subset":
                    self._asked_about(one.name)
                require_arguments(self._evidence, one.name, one.arguments)
        elif self._is_of_any_tool and (mode == "subset" or not expected):
            require_observed(self._evidence, [one.name for one in expected])
        return finding

    @question
    def loops(self, *, repeats: int = 3) -> Finding:
        """Whether a call or a cycle of calls came `repeats` times running, arguments and all."""
        _at_least_two("repeats", repeats)
        calls = self._read_all()
        keys = [self._key(call, call.arguments) for call in calls]
        for period in range(1, len(keys) // repeats + 1):
            if (start := _first_cycle(keys, period, repeats)) is not None:
                repeated = calls[start : start + period * repeats]
                if reason := why_not_whole([call.arguments for call in repeated]):
                    raise Unknown(reason)  # they may differ in just that part
                cycle = ", ".join(describe_call(call) for call in calls[start : start + period])
                return Finding(True, f"from call {start + 1}, {repeats} times running: {cycle}")
        return Finding(False, f"nothing was repeated {repeats} times running")

    @question
    def stalls(self, *, calls: int = 5) -> Finding:
        """Whether `calls` calls running changed no state and brought back nothing new."""
        _at_least_two("calls", calls)
        seen: set[str] = set()
        idle = []
        for call in self._read_all():
            key = self._key(call, call.result)
            idle.append(not call.changed_state and (bool(call.error) or key in seen))
            seen.add(key)
        if (start := _first_streak(idle, calls)) is None:
            return Finding(False, f"it never went {calls} calls without progress")
        names = ", ".join(call.name for call in self._records[start : start + calls])
        return Finding(True, f"from call {start + 1}, {calls} calls made no progress: {names}")

    @staticmethod
    def _key(call: Call, value: Json) -> str:
        if is_missing(value):
            raise Unknown(value["value"])
        return fingerprint([call.name, value])

    @overload
    def __getitem__(self, index: int) -> ToolCall: ...
    @overload
    def __getitem__(self, index: slice) -> "Calls": ...
    def __getitem__(self, index: int | slice) -> "ToolCall | Calls":
        records = self._read()
        if isinstance(index, slice):
            return self._select(records[index], "")
        if not -len(records) <= index < len(records):
            _require_outcomes(self._doubtful)
            raise _NoSuchCall(f"there is no call at index {index}: {self._explain()}")
        began = records[index].began  # a doubtful one on the side counted from may have its place
        _require_outcomes([one for one in self._doubtful if (one.began < began) == (index >= 0)])
        return self._view(records[index])

    def _view(self, record: Call) -> ToolCall:
        return ToolCall(record, self._evidence, self._checklist)

    def __iter__(self) -> Iterator[ToolCall]:
        return map(self._view, self._read_all())

    def __contains__(self, wanted: object) -> bool:
        """A tool's name, an `ep.call` or one of the calls."""
        if isinstance(wanted, ToolCall):
            return wanted._record in self._read()
        may_lack_one = self._doubtful or isinstance(self, _CallsSoFar)
        if may_lack_one and isinstance(name := getattr(wanted, "name", wanted), str):
            return bool(self.named(name, **getattr(wanted, "arguments", {})))
        if isinstance(wanted, matching.ExpectedCall):
            return bool(self._where(wanted.name, {**wanted.arguments}, self._read()))
        if not isinstance(wanted, str):
            raise Error(f"`in` takes a tool's name or ep.call(...), and was given {wanted!r}.")
        return bool(self._where(wanted, {}, self._read()))

    def __len__(self) -> int:
        return len(self._read_all())

    def __eq__(self, other: object) -> bool:
        """Equal to a list of its calls' names, or of `ep.call`s that they match."""
        if isinstance(other, Calls):
            _require_outcomes([*self._doubtful, *other._doubtful])
            return self._read() == other._read()
        if not isinstance(other, list | tuple):
            return False
        if all(isinstance(one, ToolCall) for one in other):
            return self._read_all() == [one._record for one in other]
        return bool(self.match([matching.call(one) if type(one) is str else one for one in other]))

    def __bool__(self) -> bool:
        last_explanation.set(self._explain)
        return bool(self._read() or self._read_all())

    def _explain(self) -> str:
        # As "of refund before verify_owner that failed", in whatever order they were chained.
        parts = sorted(self._selection, key=lambda how: (how[:3] != " of", how[:5] == " that"))
        selection = "".join(parts)
        if self._records:
            listed = ", ".join(describe_call(call) for call in self._records[:5])
            return f"{counted(len(self._records), 'call')}{selection}: {listed}"
        called = shorten(", ".join(call.name for call in self._evidence.calls), 400)
        return f"no call{selection}; called: {called or 'nothing'}"

    def __repr__(self) -> str:
        self._show()
        _require_unredacted(self._records)
        return f"<calls: {self._explain()}>"


class _CallsSoFar(Calls):
    """Those of an incomplete file. They can show that a call was made, and nothing else."""

    def _read(self) -> list[Call]:
        self._use()
        raise Unknown(self._evidence.why_no_tool_log)

    @question
    def named(self, name: str, /, **arguments: Any) -> Calls:
        found = self._where(name, arguments, super()._read()) or self._read()
        return _CallsSoFar(found, self._evidence, self._checklist, (f" of {name}",))

    @question
    def succeeded(self) -> Calls:
        found = [*filter(_succeeded, super()._read())] or self._read()
        selection = (*self._selection, " that succeeded")
        return _CallsSoFar(found, self._evidence, self._checklist, selection)

    def __bool__(self) -> bool:
        last_explanation.set(self._explain)
        return bool(super()._read())

    def __repr__(self) -> str:
        if not is_for_a_report():  # a check may search it for a call
            self._read()
        return super().__repr__()


class _NoSuchCall(AssertionError, IndexError):
    """A call that was never made is the agent's failure, and no fault of the check."""


def _at_least_two(name: str, value: int) -> None:
    if type(value) is not int or value < 2:
        raise Error(f"{name} is {value!r}, but it must be a whole number, 2 or more.")


def _first_cycle(keys: list[str], period: int, repeats: int) -> int | None:
    """Where `period` keys first come `repeats` times running."""
    length, last = period * (repeats - 1), len(keys) - period
    # That is `length` keys in a row that each come again, so one is at a multiple of `length`.
    for probe in range(0, last, length):
        start = end = probe
        while end < min(last, probe + length) and keys[end] == keys[end + period]:
            end += 1
        while end > probe and start and keys[start - 1] == keys[start - 1 + period]:
            start -= 1
        if end - start >= length:
            return start
    return None


def _first_streak(flags: list[bool], length: int) -> int | None:
    streak = 0
    for index, flag in enumerate(flags):
        streak = streak + 1 if flag else 0
        if streak >= length:
            return index - length + 1
    return None
