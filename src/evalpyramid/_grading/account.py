"""The agent's own account of its calls, and whether the observed log bears it out."""

from collections import defaultdict, deque
from dataclasses import replace

from evalpyramid._errors import Unknown
from evalpyramid._grading.answers import Finding, question
from evalpyramid._grading.calls import Calls
from evalpyramid._grading.matching import maximum_matching
from evalpyramid._grading.view import TrialView
from evalpyramid._records.describe import counted, describe_call
from evalpyramid._records.evidence import (
    HOW_TO_OBSERVE,
    NO_ARGUMENTS,
    NO_RESULT,
    Call,
    Evidence,
    ToolSpec,
)
from evalpyramid._records.loose import unpacked
from evalpyramid._records.values import Json, as_text, is_missing, plain

_LISTED = 5
_NO_ACCOUNT = "the agent gave no account of its calls; have it yield events, or emit spans"


class AccountChecks(TrialView):
    """The methods of a trial that read what the agent says it called."""

    @property
    def reported_calls(self) -> Calls:
        """The calls that the agent says it made, or else that its model asked for."""
        self._checklist.note("steps")
        calls = reported_calls(self._evidence)
        told = replace(self._evidence, calls=calls, tool_log="reported", recording=None)
        if (recording := self._evidence.recording) and calls is self._evidence.asked_calls:
            specs = {name: ToolSpec(name) for name in recording.offered}
            tools = specs | {tool.name: tool for tool in told.tools if tool.name in specs}
            told = replace(told, tool_log="model", tools=[*tools.values()], steps=[])
            told.recording = recording if self._evidence.tool_log == "model" else None
        return Calls(calls, told, self._checklist)

    @question
    def account_matches_log(self) -> Finding:
        """Whether, turn by turn, the agent reported just the calls that were observed.

        Names and arguments are compared. A tool of the agent's own, which nothing observes, is not.
        """
        self._checklist.note("steps")
        self._checklist.note("tool log")
        evidence = self._evidence
        if evidence.tool_log != "observed" or not evidence.has_tool_log:
            raise Unknown(
                "no tool was observed, so there is nothing to hold the account against; "
                f"to have one seen, {HOW_TO_OBSERVE}"
            )
        if cut := evidence.why_steps_are_cut:
            raise Unknown(cut)
        if not evidence.calls and all(step.kind != "tool_call" for step in evidence.steps):
            return Finding(True, "no call was observed, and none was reported")
        watched = {tool.name for tool in evidence.tools} | {call.name for call in evidence.calls}
        told = [
            call for call in reported_calls(evidence, for_its_word=True) if call.name in watched
        ]
        problems = [
            f"turn {turn + 1}: {problem}"
            for turn in sorted({call.turn for call in (*told, *evidence.calls)})
            for problem in _disagreements(
                [call for call in told if call.turn == turn],
                [call for call in evidence.calls if call.turn == turn],
            )
        ]
        if not problems:
            return Finding(True, f"its account and the log agree on {counted(len(told), 'call')}")
        more = [f"and {len(problems) - _LISTED} more"] if len(problems) > _LISTED else []
        lines = ["its account and the log disagree", *problems[:_LISTED], *more]
        return Finding(False, "\n".join(lines))


def reported_calls(evidence: Evidence, *, for_its_word: bool = False) -> list[Call]:
    if evidence.tool_log == "reported":
        return evidence.calls
    tells = not evidence.why_no_account and (
        for_its_word or any(step.kind == "tool_call" for step in evidence.steps)
    )
    if evidence.has_whole_recording and not tells:
        return evidence.asked_calls
    if evidence.why_no_account:
        raise Unknown(evidence.why_steps_are_cut or _NO_ACCOUNT)
    calls: list[Call] = []
    waiting: dict[int, deque[Call]] = defaultdict(deque)
    for tick, step in enumerate(evidence.steps, 1):
        if step.kind == "tool_call":
            given = NO_ARGUMENTS if step.content is None else unpacked(step.content)
            call = Call(step.name or "unnamed tool", given, NO_RESULT, began=tick, at=step.at)
            call.turn, call.agent = step.turn, step.agent
            calls.append(call)
            waiting[step.turn].append(call)
        elif step.kind == "tool_result":
            asked = (call for call in waiting[step.turn] if step.name in (None, call.name))
            if answered := next(asked, None):
                waiting[step.turn].remove(answered)
                answered.result, answered.finished = step.content, tick
    return calls


def _disagreements(told: list[Call], seen: list[Call]) -> list[str]:
    pairs = maximum_matching([[_agree(one, other) for other in seen] for one in told], len(seen))
    invented = [call for index, call in enumerate(told) if index not in pairs.values()]
    hidden = [call for index, call in enumerate(seen) if index not in pairs]
    return [
        *(f"reported, but not observed: {describe_call(call)}" for call in invented),
        *(f"observed, but not reported: {describe_call(call)}" for call in hidden),
    ]


def _agree(told: Call, seen: Call) -> bool:
    """A framework fills in defaults and converts types between the model and the tool."""
    if told.name != seen.name:
        return False
    if is_missing(told.arguments) or is_missing(seen.arguments):
        return True
    return _within(plain(told.arguments), plain(seen.arguments))


def _within(said: Json, got: Json) -> bool:
    if isinstance(said, dict) and isinstance(got, dict):
        return all(_within(value, got.get(name)) for name, value in said.items())
    if isinstance(said, list) and isinstance(got, list):
        return len(said) == len(got) and all(map(_within, said, got))
    return bool(said == got) or as_text(said) == as_text(got)
