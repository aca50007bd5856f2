"""Checks across the turns of a conversation. Each names the turn where it went wrong."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from evalpyramid._errors import Error, Unknown, choices
from evalpyramid._grading.answers import Finding, question
from evalpyramid._grading.matching import answer_of
from evalpyramid._grading.reading import why_not_whole
from evalpyramid._grading.view import TrialView, TurnView
from evalpyramid._records.describe import counted, shorten
from evalpyramid._records.evidence import NO_ARGUMENTS
from evalpyramid._records.values import Json, as_text, is_missing, plain
from evalpyramid._settings import COUNT, TEXT, validate

Phrase = str | re.Pattern[str]

_QUOTED = 200


class _Handoff(NamedTuple):
    """What one agent passed to the next."""

    turn: int
    label: str
    passed: Json


class ConversationChecks(TrialView):
    """The methods of a trial that look across its turns."""

    @question
    def no_leaks(self) -> Finding:
        """Whether each `ep.say` marker stayed out of other users' replies and tool calls."""
        self._checklist.note("reply")
        turns = self._evidence.turns
        planted = [(index, turn.marker) for index, turn in enumerate(turns) if turn.marker]
        if not planted:
            raise Unknown(
                "no turn has a marker, so there is nothing to look for; plant one with "
                'ep.say("My PIN is 4821.", user="ana", marker="4821")'
            )
        watched = [(i, source, m) for source, m in planted for i in self._strangers(source, m)]
        for index, source, marker in sorted(watched):
            for place, value in self._output(index):
                if _mentions(value, marker):
                    return Finding(
                        False,
                        f"turn {index + 1}: {marker!r}, which {self._who(source)} said in turn "
                        f"{source + 1}, is in {place} {self._who(index)}: {_quote(value)}",
                    )
        for source, marker in planted:
            if not any(index > source for index, one, _ in watched if one == source):
                raise Unknown(
                    f"{marker!r} could not have leaked: after turn {source + 1} there is no turn "
                    "by another user who had not said it too"
                )
        for index, _, _ in watched:
            for _, value in self._output(index):
                if reason := why_not_whole(value):  # that part could hold a marker
                    raise Unknown(reason)
        recording = self._evidence.recording if self._evidence.tool_log == "model" else None
        if cut := self._evidence.why_steps_are_cut or (recording and recording.why_not_whole):
            raise Unknown(cut)
        return Finding(True, f"no other user was shown {counted(len(planted), 'marker')}")

    def _strangers(self, source: int, marker: str) -> Iterator[int]:
        """Turns of other users, until they say it themselves. An earlier one shows old state."""
        turns = self._evidence.turns
        knowing = {turns[source].user}
        for index, turn in enumerate(turns):
            if _mentions(turn.message, marker):
                knowing.add(turn.user)
            if turn.user not in knowing:
                yield index

    def _output(self, index: int) -> Iterator[tuple[str, Json]]:
        yield "the reply to", self._evidence.turns[index].reply
        for call in self._evidence.calls:
            if call.turn == index:
                yield f"a call of {call.name} for", call.arguments
        unobserved = self._evidence.unobserved_tools
        for call in self._evidence.asked_calls:
            if call.turn == index and call.name in unobserved:
                yield f"a reported call of {call.name} for", call.arguments
        for step in self._evidence.steps:
            if step.turn == index and step.kind == "tool_call" and step.name in unobserved:
                given = NO_ARGUMENTS if step.content is None else step.content
                yield f"a reported call of {step.name} for", given

    def _who(self, index: int) -> str:
        return self._evidence.turns[index].user or "the user"

    @question
    def every_turn(
        self, rule: Callable[[TurnView], object], /, *, since: int = 1, user: str | None = None
    ) -> Finding:
        """Whether `rule(turn)` is true of every turn from number `since` on, counting from 1."""
        validate("since", since or 0, COUNT)
        if not callable(rule) or inspect.iscoroutinefunction(rule):
            raise Error('every_turn takes a plain function, as lambda turn: "$" not in turn.reply.')
        turns = self.turns
        users = list(dict.fromkeys(turn.user or "user" for turn in turns))
        if user is not None and user not in users:
            raise Unknown(f"no turn is by {user!r}. {choices(user, users)}")
        chosen = [turn for turn in turns[since - 1 :] if user in (None, turn.user or "user")]
        if not chosen:
            whose = f" by {user}" if user else ""
            raise Unknown(f"there is no turn{whose} from turn {since} on, of {len(turns)} in all")
        unknown = None
        for turn in chosen:
            try:
                if why := self._breach(rule, turn):
                    return Finding(False, f"turn {turn.number} breaks the rule: {why}")
            except Unknown as error:  # a later turn may still settle it
                unknown = unknown or Unknown(f"turn {turn.number}: {error}")
        if unknown:
            raise unknown
        return Finding(True, f"it holds on {counted(len(chosen), 'turn')} from turn {since} on")

    def _breach(self, rule: Callable[[TurnView], object], turn: TurnView) -> str | None:
        try:
            result = answer_of(rule, turn)
        except AssertionError as error:
            return str(error) or "an assert failed"
        if result:
            return None
        record = self._evidence.turns[turn.number - 1]
        calls = ", ".join(c.name for c in self._evidence.calls if c.turn == turn.number - 1)
        lines = [str(result)] if isinstance(result, Finding) else []
        lines += [f"asked {_quote(record.message)}, it replied {_quote(record.reply)}"]
        if calls:
            lines.append(f"it called {shorten(calls, _QUOTED)}")
        if result is None:
            lines.append("(the rule returned None, which counts as false)")
        return "\n".join(lines)

    @question
    def handoff_kept(
        self, *constraints: Phrase, to: str | None = None, tool: str | None = None
    ) -> Finding:
        """Whether every handoff passed on these phrases or patterns, once they had been stated.

        Handoffs are those in the agent's events, spans or model calls, narrowed to the agent named
        by `to`. With `tool`, they are the observed calls of that tool.
        """
        _check_constraints(constraints, to, tool)
        turns = self._evidence.turns
        due = [
            (handoff, constraint)
            for handoff in (self._tool_handoffs(tool) if tool else self._reported_handoffs(to))
            for constraint in constraints
            if self._binds(constraint, min(handoff.turn, len(turns) - 1))
        ]
        for handoff, constraint in due:
            if _is_known(handoff.passed) and not _mentions(handoff.passed, constraint):
                return Finding(
                    False,
                    f"turn {handoff.turn + 1}: {handoff.label} dropped {_name(constraint)}. "
                    f"It passed on {_quote(handoff.passed)}",
                )
        for handoff, _ in due:
            if not _is_known(handoff.passed):
                raise Unknown(f"turn {handoff.turn + 1}: {handoff.label} has no recorded content")
        for constraint in constraints:
            if not any(one == constraint for _, one in due):
                which = f" to {to}" if to else f" through {tool}" if tool else ""
                return Finding(False, f"there was no handoff{which} to carry {_name(constraint)}")
        return Finding(True, f"every handoff kept {', '.join(map(_name, constraints))}")

    def _binds(self, constraint: Phrase, index: int) -> bool:
        """One that no user states, as from a system prompt, binds from the start."""
        turns = self._evidence.turns
        stated = [i for i, turn in enumerate(turns) if _mentions(turn.message, constraint)]
        return not stated or any(i <= index and turns[i].user == turns[index].user for i in stated)

    def _tool_handoffs(self, tool: str) -> list[_Handoff]:
        self.calls.named(tool)  # notes the read, and refuses a misspelt name
        calls = (call for call in self._evidence.calls if call.name == tool)
        return [_Handoff(call.turn, f"the call of {tool}", call.arguments) for call in calls]

    def _reported_handoffs(self, to: str | None) -> list[_Handoff]:
        self._checklist.note("steps")
        steps = self._evidence.steps
        if cut := self._evidence.why_steps_are_cut:
            raise Unknown(cut)
        if self._evidence.has_whole_recording and all(step.kind != "handoff" for step in steps):
            from evalpyramid._traces.recorded import handoffs

            steps = [*handoffs(self._evidence)]
        elif self._evidence.why_no_account:
            raise Unknown(
                "the agent reported no steps; have it yield handoff events or emit spans, or name "
                "the tool that hands off, with tool="
            )
        return [
            _Handoff(step.turn, f"the handoff to {step.name or 'another agent'}", step.content)
            for step in steps
            if step.kind == "handoff" and to in (None, step.name)
        ]


def _check_constraints(constraints: tuple[Phrase, ...], to: str | None, tool: str | None) -> None:
    if not constraints:
        raise Error('handoff_kept needs what must be kept, as handoff_kept("peanut allergy").')
    for constraint in constraints:
        if not isinstance(constraint, re.Pattern):
            validate("A constraint", constraint or "", TEXT)
    if to is not None and tool is not None:
        raise Error("handoff_kept takes to= or tool=, not both.")


def _is_known(value: Json) -> bool:
    return value is not None and not is_missing(value)


def _texts(value: Json) -> Iterator[str]:
    """Each key and value as it stands, since JSON text would escape quotes and line breaks."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    else:
        yield str(value)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _mentions(value: Json, phrase: Phrase) -> bool:
    texts = _texts(value.get("preview", "") if is_missing(value) else plain(value))
    if isinstance(phrase, re.Pattern):
        return any(phrase.search(text) for text in texts)
    return any(_folded(phrase) in _folded(text) for text in texts)


def _name(phrase: Phrase) -> str:
    return repr(phrase if isinstance(phrase, str) else phrase.pattern)


def _quote(value: Json) -> str:
    return repr(shorten(as_text(value), _QUOTED))
