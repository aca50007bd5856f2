"""One trial in order of time: what was observed, beside what the agent said."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, count, repeat
from operator import is_not
from typing import Literal

from evalpyramid._records.changes import transitions
from evalpyramid._records.describe import (
    counted,
    describe_arguments,
    dollars,
    duration,
    figure,
    shorten,
)
from evalpyramid._records.evidence import Call, Evidence, ModelCall, Step, total_cost, total_tokens
from evalpyramid._records.grades import Grade
from evalpyramid._records.runs import TaskRecord, TrialRecord
from evalpyramid._records.values import TAG, Json, as_text, decode, is_missing, plain
from evalpyramid._records.workspace import WorkspaceState, diff_of, is_workspace
from evalpyramid._reports.text import OUTCOME_STYLES, Page

_VERDICTS = {"pass": ("✓", "green"), "fail": ("✗", "red"), "unknown": ("?", "magenta")}
_MOST_CHARACTERS = 2_000
_MOST_VALUE = 400
_WIDEST_LABEL = 20


@dataclass
class Event:
    """One thing that happened in a trial, in the words that every view of it shows."""

    kind: Literal["user", "call", "state", "step", "reply", "error"]
    label: str
    text: str
    at: float | None = None
    reported: bool = False  # the agent's word, or an imported file's; not observed
    went_wrong: bool = False
    result: str = ""  # of a call
    remark: str = ""
    is_whole: bool = False  # it was asked for, and is not to be shortened


def events(evidence: Evidence, *, prompts: bool = False) -> Iterator[Event]:
    """`prompts` adds what was new in each request to a model."""
    for part in evidence.parts:
        yield from _turns(part, _ModelCalls(part, prompts))
        reported = part.tool_log in ("reported", "missing")
        if is_workspace(part.state):
            yield from _workspace(part)
        elif _is_there(part.state):
            yield Event("state", "final state", as_text(part.state), reported=reported)
        if error := part.error:
            text = f"{error.message}\n{error.traceback}".strip()
            yield Event("error", f"{error.who} {error.kind}", text, part.seconds, went_wrong=True)


def _workspace(evidence: Evidence) -> Iterator[Event]:
    state: WorkspaceState = decode(evidence.state)
    parts = (
        part if part is not None else "[not kept]\n" for part in diff_of(state, evidence.folder)
    )
    yield Event("state", "diff", "".join(parts).rstrip("\n") or "no file was changed")
    if state.verified is not None:
        verdict = "was stopped" if state.exit_code is None else f"exited with {state.exit_code}"
        unseen = ", ".join(state.edited_tests)
        text = f"{verdict}{f', without the changes to {unseen}' if unseen else ''}\n{state.output}"
        yield Event("state", "verify", text.rstrip(), went_wrong=not state.verified)


class _ModelCalls:
    """The events of one agent run's model calls, which are asked for in order."""

    def __init__(self, evidence: Evidence, prompts: bool) -> None:
        self._evidence = evidence
        self._prompts = prompts
        self._shown: Counter[str] = Counter()  # messages, which each request repeats

    def of_turn(self, index: int, last: int) -> list[ModelCall]:
        calls = self._evidence.recording.calls if self._evidence.recording else []
        shown = (call for call in calls if call.api not in ("simulated user", "aside"))
        return [call for call in shown if min(call.turn, last) == index]

    def events(self, call: ModelCall) -> Iterator[Event]:
        from evalpyramid._traces import recorded

        evidence, whose = self._evidence, "" if call.spender == "agent" else f"{call.spender}'s "
        if self._prompts:
            counts: Counter[str] = Counter()
            for message in recorded.messages_of(evidence, call) or ():
                text = recorded.in_words(message["content"], message.get("tool_calls", ()))
                counts[text] += 1
                if counts[text] > self._shown[text]:
                    yield Event("step", f"told: {message['role']}", text, call.at, is_whole=True)
            self._shown |= counts
        said = recorded.said_in(evidence, call)
        self._shown[said] += 1
        tokens = total_tokens([evidence.usage[index] for index in call.usage])
        remarks = [
            call.model,
            tokens is not None and counted(tokens, "token"),
            call.replayed and "replayed",
            call.fault and f"fault: {call.fault}",
            call.unread,
        ]
        event = Event("step", f"{whose}model", said, call.at, is_whole=self._prompts)
        event.went_wrong, event.result = bool(call.error), f"({call.error})" if call.error else ""
        event.remark = ", ".join(str(remark) for remark in remarks if remark)
        yield event


def _turns(evidence: Evidence, models: _ModelCalls) -> Iterator[Event]:
    last = max(len(evidence.turns) - 1, 0)
    calls: defaultdict[int, list[Call]] = defaultdict(list)
    steps: defaultdict[int, list[Step]] = defaultdict(list)
    for call in evidence.calls:
        calls[min(call.turn, last)].append(call)
    for step in evidence.steps:
        if not (step.kind == "model" and evidence.model_calls):
            steps[min(step.turn, last)].append(step)
    changed = {
        id(call): "\n".join(changes(before, after)) for call, before, after in transitions(evidence)
    }
    for index in range(last + 1):
        turn = evidence.turns[index] if evidence.turns else None
        if turn and _is_there(turn.message):
            who = (turn.user or "user") + (" (simulated)" if turn.simulated else "")
            yield Event("user", who, as_text(turn.message))
        waiting = deque(models.of_turn(index, last))
        for action in _actions(evidence, calls[index], steps[index], changed):
            while waiting and action.at is not None and waiting[0].at <= action.at:
                yield from models.events(waiting.popleft())
            yield action
        for later in waiting:
            yield from models.events(later)
        if turn and _is_there(turn.reply):
            yield Event("reply", "reply", as_text(turn.reply), reported=True)


def _is_there(value: Json) -> bool:
    return not is_missing(value) or "preview" in value


def _actions(
    evidence: Evidence, calls: list[Call], steps: list[Step], changed: dict[int, str]
) -> Iterator[Event]:
    reported = evidence.tool_log != "observed"
    actions, unmatched = _interleave(calls, steps)
    if all(action.at is not None for action in actions):
        actions.sort(key=lambda action: action.at or 0)
    for action in actions:
        if isinstance(action, Call):
            yield _call(action, reported=reported)
            if action.changed_state:
                yield Event("state", "state", changed[id(action)], reported=reported)
        elif id(action) in unmatched:
            yield _step(action, remark="" if reported else "not in the tool log")
        elif not (reported and calls and action.kind in ("tool_call", "tool_result")):
            yield _step(action)  # a reported call is made of those two steps, and says it all


def _interleave(calls: list[Call], steps: list[Step]) -> tuple[list[Call | Step], set[int]]:
    """Each call after the step that tells of it, and the `id` of steps that tell of no call."""
    waiting: defaultdict[str | None, deque[int]] = defaultdict(deque)
    for index, call in enumerate(calls):
        waiting[call.name].append(index)
    actions: list[Call | Step] = []
    unmatched, placed = set(), 0
    for step in steps:
        if step.kind != "tool_call":
            actions.append(step)
        elif not waiting[step.name]:
            actions.append(step)
            unmatched.add(id(step))
        else:
            # The log's order stands, whatever order the agent tells its calls in.
            index = waiting[step.name].popleft()
            actions += [*calls[placed:index], step, *calls[max(placed, index) : index + 1]]
            placed = max(placed, index + 1)
    return [*actions, *calls[placed:]], unmatched


def _call(call: Call, *, reported: bool) -> Event:
    if call.error:
        result = f"raised {call.error}"
    else:
        unanswered = call.finished is None and not reported
        result = "never returned" if unanswered else f"→ {as_text(call.result)}"
    return Event(
        "call",
        f"call by {call.agent}" if call.agent else "call",
        f"{call.name}({describe_arguments(call.arguments, _MOST_CHARACTERS)})",
        call.at,
        reported,
        bool(call.error) or call.finished is None,
        result,
        f"fault: {call.fault}" if call.fault else "",
    )


def _step(step: Step, remark: str = "") -> Event:
    if step.kind == "tool_call":
        text = f"{step.name}({describe_arguments(step.content, _MOST_CHARACTERS)})"
    else:
        content = "" if step.content is None else as_text(step.content)
        text = (" → " if step.kind == "tool_result" else " ").join(
            filter(None, (step.name, content))
        )
    label = step.kind.replace("_", " ") + (f" by {step.agent}" if step.agent else "")
    return Event("step", label, text, step.at, reported=True, remark=remark)


def changes(before: Json, after: Json) -> Iterator[str]:
    """The difference between two encoded states, a line for each field."""
    if is_workspace(before) and is_workspace(after):
        was, now = (decode(state).files for state in (before, after))
        paths = (path for path in sorted({*was, *now}) if was.get(path) != now.get(path))
        return (f"{path} {now[path].how if path in now else 'as it first was'}" for path in paths)
    before, after = _without_shared(before, after)
    return _changes(plain(before), plain(after), "")


def _without_shared(before: Json, after: Json) -> tuple[Json, Json]:
    """Less the parts that are one object in both, which is most of a large state."""
    if type(before) is type(after) is dict and before.get(TAG) == after.get(TAG) != "missing":
        if tag := before.get(TAG):
            narrow = _without_shared_ends if tag == "dict" else _without_shared
            was, now = narrow(before["value"], after["value"])
            return before | {"value": was}, after | {"value": now}
        was, now = (
            {key: one[key] for key in compress(one, map(is_not, one.values(), others))}
            for one, other in ((before, after), (after, before))
            for others in [map(other.get, one, repeat(...))]
        )
        for key in was.keys() & now.keys():
            was[key], now[key] = _without_shared(was[key], now[key])
        return was, now
    if not type(before) is type(after) is list:
        return before, after
    if len(before) != len(after):
        return _without_shared_ends(before, after)
    was, now = [None] * len(before), [None] * len(after)  # the others keep their places
    for index in compress(count(), map(is_not, before, after)):
        was[index], now[index] = _without_shared(before[index], after[index])
    return was, now


def _without_shared_ends(before: list[Json], after: list[Json]) -> tuple[Json, Json]:
    for _ in range(2):  # from one end, and then from the other
        start = next(compress(count(), map(is_not, before, after)), min(len(before), len(after)))
        before, after = before[start:][::-1], after[start:][::-1]
    return before, after


def _changes(before: Json, after: Json, path: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            inner = f"{path}.{key}" if path else key
            if key not in after:
                yield f"{inner} − {_brief(before[key])}"
            elif key not in before:
                yield f"{inner} = {_brief(after[key])}"
            else:
                yield from _changes(before[key], after[key], inner)
    elif isinstance(before, list) and isinstance(after, list):
        yield from _list_changes(before, after, path or "state")
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield f"{path or 'state'}: {_brief(before)} → {_brief(after)}"


def _list_changes(before: list[Json], after: list[Json], path: str) -> Iterator[str]:
    if len(before) == len(after):
        for index in compress(count(), map(is_not, before, after)):
            yield from _changes(before[index], after[index], f"{path}[{index}]")
        return
    was, now = Counter(map(repr, before)), Counter(map(repr, after))
    for sign, items in (("−", was - now), ("+", now - was)):
        yield from (f"{path} {sign} {shorten(item, _MOST_VALUE)}" for item in items.elements())


def _brief(value: Json) -> str:
    return shorten(repr(value), _MOST_VALUE)


def trial_facts(task: TaskRecord, trial: TrialRecord, grade: Grade | None) -> list[str]:
    evidence = trial.evidence
    usage = [one for part in evidence.parts for one in part.usage]
    tokens, cost = total_tokens(usage), total_cost(usage)
    played = sum(call.replayed for part in evidence.parts for call in part.model_calls)
    facts = [
        f"the {grade.erred} erred" if grade and grade.erred else "",
        f"attempt {trial.attempt}" if trial.attempt > 1 else "",
        f"{'replayed' if played else 'reused'} from {trial.reused_from}"
        if trial.reused_from
        else "",
        f"{counted(played, 'model call')} replayed" if played and not trial.reused_from else "",
        "scripted agent" if task.scripted else "",
        "" if evidence.seconds is None else duration(evidence.seconds),
        f"ended: {evidence.ended}" if evidence.ended not in (None, "answered") else "",
        f"{tokens:,} tokens" if tokens else "",
        "" if not usage else "cost unknown" if cost is None else dollars(cost),
    ]
    return [fact for fact in facts if fact]


def write_timeline(
    page: Page,
    task: TaskRecord,
    trial: TrialRecord,
    grade: Grade | None,
    *,
    checks: bool = True,
    prompts: bool = False,
) -> None:
    evidence, outcome = trial.evidence, grade.outcome if grade else "pending"
    page.line(
        (f"{task.id}, trial {trial.number}: ", "bold"),
        (outcome, f"bold {OUTCOME_STYLES[outcome]}"),
        "".join(f", {part}" for part in trial_facts(task, trial, grade)),
    )
    page.gap()
    happened = list(events(evidence, prompts=prompts))
    width = min(max((len(event.label) + 1 for event in happened), default=0), _WIDEST_LABEL)
    for event in happened:
        _write_event(page, event, width)
    if any(event.reported for event in happened):
        page.line(
            (
                "* reported by the agent, its model calls or the imported file, and not observed",
                "dim",
            )
        )
    if not prompts and any(call.request for part in evidence.parts for call in part.model_calls):
        page.line(("With show --verbose: all that the model was told", "dim"))
    if checks and grade:
        _write_checks(page, grade)
    if evidence.log:
        page.heading("Log")
        page.block(evidence.log.rstrip(), indent=2, most_lines=200)


def _write_event(page: Page, event: Event, width: int) -> None:
    clock = "" if event.at is None else f"{event.at:.3f}s"
    styles = {"call": "cyan", "state": "blue", "step": "dim"}
    style = "red" if event.went_wrong else styles.get(event.kind, "bold")
    parts = (event.text, event.result, event.remark and f"[{event.remark}]")
    text = " ".join(
        part if event.is_whole else shorten(part, _MOST_CHARACTERS) for part in parts if part
    )
    first, _, rest = text.partition("\n")
    label = f"{event.label}*" if event.reported else event.label
    page.line((f"{clock:>8} ", "dim"), (f"{label:<{width}} ", style), first)
    if rest:
        page.block(rest, indent=width + 10)


def _write_checks(page: Page, grade: Grade) -> None:
    page.heading("Checks")
    for check in grade.checks:
        mark, style = _VERDICTS.get(check.verdict, ("·", "cyan"))
        about = [
            "" if check.verdict in ("pass", "fail") else check.verdict,
            "" if check.mandatory else "advisory",
            check.judge or check.grader,
            f"reads {', '.join(check.reads)}" if check.reads else "",
        ]
        page.line(
            (f"  {mark} {check.name}", style), (f" ({'; '.join(filter(None, about))})", "dim")
        )
        if check.message:
            page.block(check.message, indent=6)
    if grade.scores:
        page.heading("Scores")
    for name, score in grade.scores.items():
        page.line(f"  {name}: {'no value' if score.value is None else figure(score.value)}")
