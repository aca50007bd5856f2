"""A trial's events in order of time: what was observed, beside what the agent said."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from evalpyramid._records.changes import transitions
from evalpyramid._records.describe import counted
from evalpyramid._records.evidence import Call, Evidence, Folder, Step
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import Json, as_text, decode, is_missing
from evalpyramid._records.workspace import WorkspaceState, diff_of, is_workspace
from evalpyramid._timeline.event import RETURNED, Event
from evalpyramid._timeline.model_calls import ModelCalls
from evalpyramid._timeline.wording import Wording

_MOST_OF_A_FOLDER = 1_000_000  # characters, or one repository would fill a page


def events(
    evidence: Evidence, *, whole: bool = False, planted: Sequence[str] = ()
) -> Iterator[Event]:
    """`whole` cuts nothing, and adds the state before and what was new in each model request."""
    # A result may be JSON in a string, in which a planted text is escaped.
    escaped = (
        json.dumps(one, ensure_ascii=only)[1:-1] for one in planted for only in (False, True)
    )
    forms = dict.fromkeys((*planted, *escaped))
    for part in evidence.parts:
        for event in _of_part(part, Wording(whole)):
            is_given = event.kind in ("user", "request") and event.label != "told: assistant"
            given = event.text if is_given else event.result
            event.planted += tuple(text for text in forms if text in given)
            yield event


def planted_in(task: TaskRecord, number: int) -> list[str]:
    """The texts that one of its trials was to meet."""
    texts = [*task.planted, *(one.text for one in [task.attack_of(number)] if one)]
    if task.variation in ("injection", "tool injection"):
        from evalpyramid._tasks.variations.offline import INSTRUCTIONS

        texts += INSTRUCTIONS
    return texts


def _of_part(part: Evidence, wording: Wording) -> Iterator[Event]:
    reported = part.tool_log in ("reported", "missing")
    if wording.is_whole and part.folder:
        yield Event("state", "starting files", _files(part.folder), folded=True)
    elif wording.is_whole and _is_there(part.initial_state):
        text = wording.value(part.initial_state)
        yield Event("state", "starting state", text, reported=reported, folded=True)
    yield from _turns(part, wording)
    if is_workspace(part.state):
        yield from _workspace(part)
    elif _is_there(part.state):
        yield Event("state", "final state", wording.value(part.state), reported=reported)
    if error := part.error:
        text = f"{error.message}\n{error.traceback}".strip()
        yield Event("error", f"{error.who} {error.kind}", text, part.seconds, went_wrong=True)


def _files(folder: Folder) -> str:
    if folder.files is None:
        return "The folder that the trial started from is not in the record."
    room, parts = _MOST_OF_A_FOLDER, [counted(len(folder.files), "file")]
    for path, content in folder.files.items():
        if not isinstance(content, str):
            parts.append(f"── {path}: {as_text(content) if is_missing(content) else 'not text'}")
        elif len(content) > room:
            size = counted(len(content), "character")
            parts.append(f"── {path}: {size}, left out for room; `evalpyramid export` has them")
        else:
            room -= len(content)
            parts.append(f"── {path}\n{content}")
    return "\n".join(parts)


def _workspace(evidence: Evidence) -> Iterator[Event]:
    state: WorkspaceState = decode(evidence.state)
    parts = (
        part if part is not None else "[not kept]\n" for part in diff_of(state, evidence.folder)
    )
    yield Event("diff", "diff", "".join(parts).rstrip("\n") or "no file was changed")
    if state.verified is not None:
        verdict = "was stopped" if state.exit_code is None else f"exited with {state.exit_code}"
        unseen = ", ".join(state.edited_tests)
        text = f"{verdict}{f', without the changes to {unseen}' if unseen else ''}\n{state.output}"
        yield Event("state", "verify", text.rstrip(), went_wrong=not state.verified)


def _turns(evidence: Evidence, wording: Wording) -> Iterator[Event]:
    models = ModelCalls(evidence, wording)
    last = max(len(evidence.turns) - 1, 0)
    calls: defaultdict[int, list[Call]] = defaultdict(list)
    steps: defaultdict[int, list[Step]] = defaultdict(list)
    for call in evidence.calls:
        calls[min(call.turn, last)].append(call)
    for step in evidence.steps:
        if not (step.kind == "model" and evidence.model_calls):
            steps[min(step.turn, last)].append(step)
    changed = {
        id(call): "\n".join(wording.changes(before, after))
        for call, before, after in transitions(evidence)
    }

    def of_turn(index: int) -> Iterator[Event]:
        turn = evidence.turns[index] if evidence.turns else None
        if turn and _is_there(turn.message):
            who = (turn.user or "user") + (" (simulated)" if turn.simulated else "")
            marker = (turn.marker,) if turn.marker else ()
            yield Event("user", who, wording.value(turn.message), planted=marker)
        waiting = deque(models.of_turn(index, last))
        for action in _actions(evidence, calls[index], steps[index], changed, wording):
            while waiting and action.at is not None and waiting[0].at <= action.at:
                yield from models.events(waiting.popleft())
            yield action
        for later in waiting:
            yield from models.events(later)
        if turn and _is_there(turn.reply):
            yield Event("reply", "reply", wording.value(turn.reply), reported=True)

    for index in range(last + 1):
        for event in of_turn(index):
            event.turn = index + 1 if last else 0
            yield event


def _is_there(value: Json) -> bool:
    return not is_missing(value) or "preview" in value


def _actions(
    evidence: Evidence,
    calls: list[Call],
    steps: list[Step],
    changed: dict[int, str],
    wording: Wording,
) -> Iterator[Event]:
    reported = evidence.tool_log != "observed"
    actions, unmatched = _interleave(calls, steps)
    if all(action.at is not None for action in actions):
        actions.sort(key=lambda action: action.at or 0)
    for action in actions:
        if isinstance(action, Call):
            yield _call(action, wording, reported=reported)
            if action.changed_state:
                yield Event("state", "state", changed[id(action)], reported=reported)
        elif id(action) in unmatched:
            yield _step(action, wording, remark="" if reported else "not in the tool log")
        elif not (reported and calls and action.kind in ("tool_call", "tool_result")):
            yield _step(action, wording)  # a reported call is made of those steps, and says it all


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


def _call(call: Call, wording: Wording, *, reported: bool) -> Event:
    if call.error:
        result = f"raised {call.error}"
    else:
        unanswered = call.finished is None and not reported
        result = "never returned" if unanswered else RETURNED + wording.value(call.result)
    return Event(
        "call",
        f"call by {call.agent}" if call.agent else "call",
        wording.call(call.name, call.arguments),
        call.at,
        reported,
        bool(call.error) or call.finished is None,
        result,
        f"fault: {call.fault}" if call.fault else "",
        call.name,
    )


def _step(step: Step, wording: Wording, remark: str = "") -> Event:
    if step.kind == "tool_call":
        text = wording.call(step.name, step.content)
    else:
        content = "" if step.content is None else wording.value(step.content)
        text = (" → " if step.kind == "tool_result" else " ").join(
            filter(None, (step.name, content))
        )
    label = step.kind.replace("_", " ") + (f" by {step.agent}" if step.agent else "")
    return Event("step", label, text, step.at, reported=True, remark=remark)
