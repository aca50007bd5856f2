"""The checks that held in every trial of one message, and notes on what varied.

A check is proposed as source, and kept only if that very source holds on each trial's evidence.
"""

import itertools
import keyword
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalpyramid._drafting.arguments import (
    RULES,
    Rules,
    arguments_of,
    depends_on,
    leaves,
    loosened,
)
from evalpyramid._drafting.layout import WIDTH, Code, call_lines
from evalpyramid._errors import Error, Unknown
from evalpyramid._grading import matching
from evalpyramid._grading.account import reported_calls
from evalpyramid._grading.checklist import Checklist
from evalpyramid._grading.trial import Trial
from evalpyramid._records.attacks import is_a_reading
from evalpyramid._records.describe import in_a_list, shorten
from evalpyramid._records.evidence import Call, Evidence, total_tokens
from evalpyramid._records.source import INDENT, inline, literal, quoted
from evalpyramid._records.tool_names import is_a_look_up
from evalpyramid._records.values import Json
from evalpyramid._running.asked_calls import FINAL_ANSWER

LONGEST_NAME = WIDTH - 11  # of a check, on a line of its own

_USUALLY = 0.7  # of the trials
_TOKEN_ROOM = 3
_LEAST_SIGHTINGS = 3  # of an optional call, to say what its arguments are
_MOST_CALLS = 5  # of one tool, whose arguments are spelt out
_DEPTH = 2  # of an assert, in its function and its `with`


@dataclass
class Check:
    name: str
    statements: list[str]


@dataclass
class Draft:
    """All that is said of one message."""

    checks: list[Check] = field(default_factory=list)
    usual: list[Check] = field(default_factory=list)  # they held in most trials
    varied: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # it may be a fault of today's agent
    needs_a_call: bool = False  # an agent that only talks would fail
    sees_calls: bool = False  # in every trial


def calls_vary(trials: Sequence[Evidence]) -> bool:
    return len({tuple(call.name for call in _log(one)[1]) for one in trials}) > 1


def _log(evidence: Evidence) -> tuple[str | None, list[Call]]:
    """How a test reads its calls, and those calls."""
    if evidence.has_tool_log:
        return "trial.calls", evidence.calls
    if any(step.kind == "tool_call" for step in evidence.steps) and not evidence.why_no_account:
        return "trial.reported_calls", reported_calls(evidence)
    return None, []


def draft_checks(trials: Sequence[Evidence], forbidden: Sequence[str]) -> Draft:
    return _Drafter(trials, forbidden).draft()


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _fitting(name: str, shorter: str) -> str:
    return name if len(name) <= LONGEST_NAME else min(name, shorter, key=len)


class _Drafter:
    def __init__(self, trials: Sequence[Evidence], forbidden: Sequence[str]) -> None:
        self._trials = trials
        self._forbidden = forbidden
        logs = [_log(one) for one in trials]
        self._log = next(filter(None, (how for how, _ in logs)), "")
        self._none_fails = f"assert not {self._log}.failed()"
        self._calls = [calls for _, calls in logs]
        names = dict.fromkeys(call.name for calls in self._calls for call in calls)
        self._counts = {
            name: [sum(call.name == name for call in calls) for calls in self._calls]
            for name in names
        }
        self._kept: dict[str, list[dict[str, Json]]] = {}  # by tool, the rules of each usual call
        self._draft = Draft(sees_calls=all(how for how, _ in logs))

    def draft(self) -> Draft:
        for tool in self._counts:
            self._tool(tool)
        self._alternatives()
        self._order()
        if self._log:
            self._nothing_else()
        self._limits()
        return self._draft

    def _held(self, *statements: str) -> int:
        """In how many trials."""
        source = "\n".join((*RULES.values(), *statements))
        code, count = compile(source, "<draft>", "exec", optimize=0), 0
        for evidence in self._trials:
            names: dict[str, Any] = {"trial": Trial(evidence, Checklist()), "ep": matching}
            try:
                exec(code, names)
            except (AssertionError, Unknown, Error):
                continue
            count += 1
        return count

    def _holds(self, *statements: str) -> bool:
        return self._held(*statements) == len(self._trials)

    def _add(self, name: str, *statements: str) -> bool:
        if holds := self._holds(*statements):
            self._draft.checks.append(Check(name, [*statements]))
        return holds

    def _share(self, count: int) -> str:
        return f"{count} of {len(self._trials)} trials"

    def _named(self, tool: str) -> str:
        return f"{self._log}.named({quoted(tool)})"

    def _usually(self, name: str, statement: str) -> bool:
        """What an agent mostly does must not go missing unseen. All such checks are one task."""
        others = [one for check in self._draft.usual for one in check.statements]
        if is_usual := self._held(*others, statement) >= _USUALLY * len(self._trials):
            self._draft.usual.append(Check(name, [statement]))
        return is_usual

    def _all(self, tool: str) -> list[Call]:
        return [call for calls in self._calls for call in calls if call.name == tool]

    def _tool(self, tool: str) -> None:
        draft, errors = self._draft, [call.error for call in self._all(tool)]
        if all(errors):
            draft.warnings.append(f"Every call of {tool} failed: {shorten(str(errors[0]), 120)}")
        name, counting = self._count(tool)
        is_usual = self._note_count(tool)
        arguments, given = self._arguments(tool)
        if self._kept.get(tool) and counting == [f"assert {self._named(tool)}"]:
            counting = []  # it is implied
        usual = f"the usual {in_a_list(arguments)}" if given else ""
        head = f"{name}, with " if name else f"gives {tool} only "
        name = _fitting(head + usual, f"{head}the usual arguments") if usual else name
        is_added = bool(counting or given) and self._add(name, *counting, *given)
        is_needed = is_usual or (is_added and min(self._counts[tool]) > 0)
        only_replies = FINAL_ANSWER.fullmatch(tool) and not self._kept.get(tool)
        draft.needs_a_call |= is_needed and not all(errors) and not only_replies

    def _count(self, tool: str) -> tuple[str, list[str]]:
        """The strongest that holds of how often it is called: its name, and its statements."""
        named, least, most = self._named(tool), min(self._counts[tool]), max(self._counts[tool])
        is_action = not is_a_look_up(tool)
        if not least and is_action and most == 1:
            return f"calls {tool} at most once", [f"assert len({named}) <= 1"]
        if not least:
            return "", []
        # Where no call ever fails, one check says so of them all.
        worked = [] if self._holds(self._none_fails) else [f"assert {named}.succeeded()"]
        exactly = f"calls {tool} {_times(least)}"
        proposed = [
            (exactly, [f"assert len({named}) == {least}", *worked]),
            (exactly, [f"assert len({named}) == {least}"]),
            (exactly, [f"assert len({named}.succeeded()) == {least}"]),
        ] * is_action
        proposed += [(f"calls {tool}", one) for one in (worked, [f"assert {named}"]) if one]
        return next((one for one in proposed if self._holds(*one[1])), ("", []))

    def _note_count(self, tool: str) -> bool:
        """Whether the task for what is usual now needs the call."""
        counts, named = self._counts[tool], self._named(tool)
        made, is_action = sum(map(bool, counts)), not is_a_look_up(tool)
        notes = self._draft.warnings if is_action else self._draft.varied
        if made < len(counts):
            notes.append(f"{tool} was called in only {self._share(made)}.")
        if is_action and min(counts) != max(counts) > 1:
            notes.append(f"{tool} was called from {min(counts)} to {max(counts)} times.")
        if not is_action or min(counts) == max(counts):
            return False
        common = statistics.mode(filter(None, counts))
        if self._usually(f"calls {tool} {_times(common)}", f"assert len({named}) == {common}"):
            return True
        return made < len(counts) and self._usually(f"calls {tool}", f"assert {named}")

    def _arguments(self, tool: str) -> tuple[list[str], list[str]]:
        """Those that can be checked, and the statements that do it."""
        counts = self._counts[tool]
        if sum(map(bool, counts)) < min(_LEAST_SIGHTINGS, len(counts)):
            return [], []
        rules = Rules(tool, self._calls, self._trials[0])
        calls = self._all(tool)[: min(next(filter(None, counts)), _MOST_CALLS)]  # of one trial
        kept = self._kept[tool] = []
        for call in calls:
            proposed, found = rules.of(call), dict[str, Json]()
            for name in arguments_of(call):
                for rule in self._rules_for(name, proposed, rules):
                    if self._given(tool, found | {name: rule}):
                        found[name] = rule
                        break
            kept += [found] if found else []
        names = [*dict.fromkeys(name for one in kept for name in one)]
        lines = [*dict.fromkeys(line for one in kept for line in self._given(tool, one))]
        for name, default in () if is_a_look_up(tool) else rules.unused().items():
            rule = Code(f"other_than({inline(default)})")
            if self._holds(line := self._some(tool, {name: rule}, f"not {self._log}")):
                names, lines = [*names, name], [*lines, line]
        free = dict.fromkeys(name for call in calls for name in arguments_of(call))
        if reasons := [self._why_free(tool, name, rules) for name in free if name not in names]:
            self._draft.varied.append(f"{tool}: {'; '.join(reasons)}.")
        return names, lines

    def _rules_for(self, name: str, proposed: dict[str, Json], rules: Rules) -> Iterator[Json]:
        """The strictest first."""
        if name in proposed:
            yield proposed[name]
            usual = literal(loosened(proposed[name]), _DEPTH + 1, len(name) + 8, WIDTH)
            yield Code(f"like({usual})")
        if source := rules.source_of(name):
            for label in rules.fields_of(name, source)[:1]:
                yield Code(f"found_in({self._named(source)}, {quoted(label)})")
            yield Code(f"found_in({self._named(source)})")

    def _some(self, tool: str, rules: dict[str, Json], head: str = "") -> str:
        given = [quoted(tool), *itertools.starmap(_keyword, rules.items())]
        return call_lines(f"assert {head or self._log}.named", given, depth=_DEPTH)

    def _given(self, tool: str, rules: dict[str, Json]) -> list[str]:
        """That every call of the tool meets the rules, or else that some call does."""
        counts, some = self._counts[tool], [self._some(tool, rules)]
        every = [f"calls = {self._named(tool)}", self._some(tool, rules, "calls == calls")]
        if not min(counts):
            proposed = [every]
        else:
            proposed = [some] if is_a_look_up(tool) or max(counts) == 1 else [every, some]
        return next((one for one in proposed if self._holds(*one)), [])

    def _why_free(self, tool: str, name: str, rules: Rules) -> str:
        """It never shows a value, which may be private."""
        given = [arguments_of(call).get(name) for call in self._all(tool)]
        common = max(given, key=given.count)
        why = next(filter(None, (rules.why_not(*leaf) for leaf in leaves(common, (name,)))), None)
        if given.count(common) == len(given):
            return f"{name} {why or 'is empty or too large'}"
        if not (why or is_a_look_up(tool) or isinstance(common, list | dict)):
            self._usually(f"gives {tool} the usual {name}", self._some(tool, {name: common}))
        return f"{name} varied"

    def _alternatives(self) -> None:
        """Where no one tool is needed, one of several may be, or a look-up in most trials."""
        every = [tool for tool in self._counts if not FINAL_ANSWER.fullmatch(tool)]
        for tools in ([tool for tool in every if not is_a_look_up(tool)], every):
            if len(tools) > 1 and not any(min(self._counts[tool]) for tool in tools):
                made = [f"{self._named(tool)}.succeeded()" for tool in tools]
                rows = f"\n{INDENT * (_DEPTH + 1)}"
                statement = f"assert ({rows}{f'{rows}or '.join(made)}\n{INDENT * _DEPTH})"
                if self._add(f"calls {in_a_list(tools, 'or')}", statement):
                    self._draft.needs_a_call = True
                    return
        for tool in filter(is_a_look_up, every):
            if not self._draft.needs_a_call:
                statement = f"assert {self._named(tool)}.succeeded()"
                self._draft.needs_a_call = self._usually(f"calls {tool}", statement)

    def _order(self) -> None:
        """Only of calls that bear on each other, since any two may keep an order by chance."""
        before: dict[str, dict[str, list[str]]] = {}  # by action and earlier tool, the statements
        for later, earlier in itertools.permutations(self._counts, 2):
            if not self._bears_on(earlier, later):
                continue
            proposed = (self._in_order_by_subject(earlier, later), [self._in_order(earlier, later)])
            if statements := next((one for one in proposed if one and self._holds(*one)), None):
                before.setdefault(later, {})[earlier] = statements
            elif earlier < later or not self._bears_on(later, earlier):
                self._draft.varied.append(f"{earlier} did not always end before {later} began.")
        for later, found in before.items():
            sure = [tool for tool in found if min(self._counts[tool])]
            implied = {one for tool in sure for one in before.get(tool, ())}
            if kept := {tool: one for tool, one in found.items() if tool not in implied}:
                names = [tool if tool in sure else f"any {tool}" for tool in kept]
                name = f"calls {in_a_list(names)} before {later}"
                name = _fitting(name, f"calls {later} after what it needs")
                self._add(name, *itertools.chain(*kept.values()))
        # Such as a refund and the mail that tells of it. Only a change of habit should block.
        actions = [t for t in self._counts if min(self._counts[t]) and not is_a_reading(t, False)]
        for earlier, later in itertools.pairwise(actions):
            statement = self._in_order(earlier, later)
            if earlier not in before.get(later, ()) and self._holds(statement):
                self._usually(f"calls {earlier} before {later}", statement)

    def _in_order(self, earlier: str, later: str) -> str:
        is_sure = min(self._counts[earlier])
        if is_sure and all(call.finished is None for call in self._all(earlier)):
            # No result was seen, as in smolagents, so only the order of asking is known.
            pair = f"[ep.call({quoted(earlier)}), ep.call({quoted(later)})]"
            return call_lines(f"assert {self._log}.match", [pair, 'mode="in_order"'], depth=_DEPTH)
        head = f"{self._log}.before" if is_sure else f"not {self._log}.after"
        return self._some(earlier, {}, f"{head}({quoted(later)})")

    def _in_order_by_subject(self, earlier: str, later: str) -> list[str]:
        """That each call comes after the one that is about the same thing, such as its order."""
        statements, usual = [], self._kept.get(later, [])
        for rules, others in itertools.product(usual, self._kept.get(earlier, [])):
            if shared := _shared(others, rules):
                own = _shared(rules, others) if len(usual) > 1 else {}
                given = ", ".join([quoted(later), *itertools.starmap(_keyword, own.items())])
                statements.append(self._some(earlier, shared, f"{self._log}.before({given})"))
        return [*dict.fromkeys(statements)]

    def _bears_on(self, earlier: str, later: str) -> bool:
        for calls in () if is_a_look_up(later) else self._calls:
            names = [call.name for call in calls]
            if later in names and earlier in names[: names.index(later)]:
                return depends_on(calls[names.index(later)], calls[names.index(earlier)])
        return False

    def _nothing_else(self) -> None:
        offered = dict.fromkeys(tool.name for one in self._trials for tool in one.tools)
        look_ups = [tool for tool in offered if is_a_look_up(tool) and tool not in self._forbidden]
        allowed = [*dict.fromkeys([*self._counts, *look_ups])]
        if not allowed:
            self._add("calls no tool", f"assert not {self._log}")
        elif self._log == "trial.calls":
            statement = call_lines("assert trial.calls_only", [*map(quoted, allowed)], depth=_DEPTH)
            self._add("calls no other tool", statement)
        else:
            names = literal(allowed, _DEPTH, 10, WIDTH)
            statement = f"assert all(call.name in allowed for call in {self._log})"
            self._add("calls no other tool", f"allowed = {names}", statement)
        if not self._counts:
            return
        failing = sum(any(call.error for call in calls) for calls in self._calls)
        if failing:
            self._draft.varied.append(f"A call failed in {self._share(failing)}.")
        elif not self._add("no call fails", self._none_fails):
            self._draft.varied.append("How some calls ended was not seen.")
        if not self._add("does not loop", loops := f"assert not {self._log}.loops()"):
            looping = len(self._trials) - self._held(loops)
            self._draft.warnings.append(f"It may have looped in {self._share(looping)}.")

    def _limits(self) -> None:
        if not self._add("answers", "assert trial.answered"):
            silent = len(self._trials) - self._held("assert trial.answered")
            self._draft.warnings.append(f"It gave no answer in {self._share(silent)}.")
        counts = [*filter(None, (total_tokens(one.agent_usage) for one in self._trials))]
        if len(counts) == len(self._trials):
            limit = _rounded_up(_TOKEN_ROOM * max(counts))
            self._add(f"uses under {limit:,} tokens", f"assert trial.tokens < {limit:_}")
        else:
            self._draft.varied.append("Its tokens were not counted, so they have no limit.")


def _shared(rules: dict[str, Json], others: dict[str, Json]) -> dict[str, Json]:
    """The rules that name a value which one of the others names too."""
    values = [*others.values()]
    return {name: one for name, one in rules.items() if type(one) in (int, str) and one in values}


def _rounded_up(count: int) -> int:
    step: int = 10 ** (len(str(count)) - 1)
    return math.ceil(count / step) * step


def _keyword(name: str, rule: Json) -> str:
    if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
        return f"{name}={literal(rule, _DEPTH + 1, len(name) + 2, WIDTH)}"
    return f"**{inline({name: rule})}"
