"""The states along a trial's way, held as what each call changed.

`Call.state` is a whole state, or `{"$type": "changes", "value": [edit, ...]}` to be made to the
state that the call before it left, in the order that calls finished. An edit is one of:

    [path]                          remove a key
    [path, value]                   replace a value
    [path, start, count, added]     replace `count` items, entries or characters from `start`

No value is ever changed in place, so states share the parts that they have in common.
"""

import bisect
import marshal
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import compress, count, islice
from operator import is_not
from typing import TypeAlias

import orjson

from evalpyramid._records.evidence import Call, Evidence
from evalpyramid._records.values import TAG, Json

Edit: TypeAlias = list[Json]
Path: TypeAlias = list[str | int]

CHANGES = "changes"
_SMALL = 400  # bytes; such a value is quicker to hold whole
_DEEPEST = 40
_LOOK_AHEAD = 64  # items, for where two lists meet again
_BETWEEN_KEPT = 64  # calls, between the states that a `History` keeps


def is_changes(state: Json) -> bool:
    return type(state) is dict and state.get(TAG) == CHANGES


def may_hold_changes(text: str) -> bool:
    """Of evidence as JSON."""
    return f'"{CHANGES}",' in text


def is_small(state: Json) -> bool:
    try:
        return len(orjson.dumps(state)) < _SMALL
    except TypeError:  # a huge number, half a surrogate pair, or deep nesting
        return False


def as_changes(before: Json, after: Json) -> Json:
    """`after`, as `Call.state` holds it."""
    edits = _edits(before, after, [])
    return after if edits and not edits[0][0] and len(edits[0]) == 2 else _tagged(edits)


def _tagged(edits: list[Edit]) -> Json:
    return {TAG: CHANGES, "value": edits}


def _same(one: Json, other: Json) -> bool:
    """Unlike `==`, it tells 1 from True and from 1.0, and minds the order of keys."""
    return one is other or (one == other and marshal.dumps(one, 2) == marshal.dumps(other, 2))


def _edits(before: Json, after: Json, path: Path) -> list[Edit]:
    kind, edits = type(after), None
    if kind is type(before) and len(path) < _DEEPEST:
        if kind is list:
            edits = _list_edits(before, after, path)
        # Bytes are searched for secrets only with their tag.
        elif kind is dict and before.get(TAG) == after.get(TAG) not in ("bytes", "missing"):
            edits = _dict_edits(before, after, path)
        elif kind is str and len(after) > _SMALL and before != after:
            edits = _text_edits(before, after, path)
    if edits is not None:
        return edits
    return [] if _same(before, after) else [[path, after]]


def _dict_edits(before: dict[str, Json], after: dict[str, Json], path: Path) -> list[Edit]:
    edits: list[Edit] = []
    kept, keys = list(before), list(after)
    was: Iterable[Json] = before.values()
    now: Iterable[Json] = after.values()
    if keys[: len(kept)] != kept:
        places, last, kept, inserted = dict(zip(before, count())), -1, [], []
        for index, key in enumerate(keys):
            if places.get(key, -1) > last:
                last = places.pop(key)
                kept.append(key)
            else:  # new, or moved
                inserted.append([path, index, 0, {key: after[key]}])
        edits = [*([[*path, key]] for key in places), *inserted]
        was, now = map(before.get, kept), map(after.get, kept)
    elif len(keys) > len(kept):
        edits.append([path, len(kept), 0, {key: after[key] for key in keys[len(kept) :]}])
    for key in compress(kept, map(is_not, was, now)):
        if not _same(before[key], after[key]):
            edits += _edits(before[key], after[key], [*path, key])
    return edits


def _list_edits(before: list[Json], after: list[Json], path: Path) -> list[Edit]:
    edits: list[Edit] = []
    old = new = 0
    while True:
        unshared = compress(count(), map(is_not, _rest(before, old), _rest(after, new)))
        alike = next(
            (n for n in unshared if not _same(before[old + n], after[new + n])),
            min(len(before) - old, len(after) - new),
        )
        old, new = old + alike, new + alike
        if old == len(before) or new == len(after):
            break
        removed, added = _realign(before, old, after, new)
        if removed == added:
            edits += _edits(before[old], after[new], [*path, new])
        else:
            edits.append([path, new, removed, after[new : new + added]])
        old, new = old + removed, new + added
    if old < len(before) or new < len(after):
        edits.append([path, new, len(before) - old, after[new:]])
    return edits


def _rest(items: list[Json], start: int) -> Iterable[Json]:
    return map(items.__getitem__, range(start, len(items))) if start else items


def _realign(before: list[Json], old: int, after: list[Json], new: int) -> tuple[int, int]:
    """How many items to pass in each list. A bad guess costs room, and is never wrong."""
    surplus = (len(after) - new) - (len(before) - old)
    if before[old + 1 : old + 4] != after[new + 1 : new + 4]:
        for step in (abs(surplus), *range(1, min(_LOOK_AHEAD, max(len(before), len(after))))):
            if step and before[old : old + 3] == after[new + step : new + step + 3]:
                return 0, step
            if step and before[old + step : old + step + 3] == after[new : new + 3]:
                return step, 0
    return 1, 1


def _text_edits(before: str, after: str, path: Path) -> list[Edit] | None:
    def longest(holds: Callable[[int], bool], most: int) -> int:
        if holds(most):
            return most
        return bisect.bisect(range(1, most), False, key=lambda size: not holds(size))

    shorter = min(len(before), len(after))
    start = longest(lambda size: after.startswith(before[:size]), shorter)
    end = longest(lambda size: after.endswith(before[len(before) - size :]), shorter - start)
    if start + end < _SMALL // 2:
        return None
    return [[path, start, len(before) - start - end, after[start : len(after) - end]]]


def applied(before: Json, state: Json) -> Json:
    """The whole state, from one as `Call.state` holds it."""
    if not is_changes(state):
        return state
    root = [before]
    copies: dict[int, Json] = {}  # made here, so they may be changed

    def own(holder: Json, key: str | int) -> Json:
        if id(value := holder[key]) not in copies:
            value = holder[key] = value.copy()
            copies[id(value)] = value
        return value

    for path, *edit in state["value"]:
        holder, key = root, 0
        for step in path:
            holder, key = own(holder, key), step
        if not edit:
            del holder[key]
        elif len(edit) == 1:
            holder[key] = edit[0]
        else:
            start, removed, added = edit
            if type(added) is str:
                holder[key] = holder[key][:start] + added + holder[key][start + removed :]
            elif type(added) is list:
                own(holder, key)[start : start + removed] = added
            else:
                entries = own(holder, key)
                later = list(islice(entries, start, None)) if start < len(entries) else ()
                entries |= added | {name: entries.pop(name) for name in later}
    return root[0]


def _changing(evidence: Evidence) -> list[Call]:
    changing = [call for call in evidence.calls if call.changed_state]
    return sorted(changing, key=lambda call: call.finished or math.inf)


def transitions(evidence: Evidence) -> Iterator[tuple[Call, Json, Json]]:
    """Each call that changed the state, as they finished, with the whole state before and after."""
    before = evidence.initial_state
    for call in _changing(evidence):
        after = applied(before, call.state)
        yield call, before, after
        before = after


def with_whole_states(evidence: Evidence) -> Evidence:
    """For other programs to read."""
    whole = {id(call): replace(call, state=after) for call, _, after in transitions(evidence)}
    calls = [whole.get(id(call), call) for call in evidence.calls]
    return replace(evidence, calls=calls, further=[*map(with_whole_states, evidence.further)])


def rewrite_states(data: Json, rewrite: Callable[[Json, str | None], Json]) -> None:
    """In place, in the JSON form of one part of evidence: its start, and the state after each call.

    `rewrite` is given a whole state, and the tool that left it.
    """
    state = data["initial_state"]
    before = data["initial_state"] = rewrite(state, None)
    changing = [call for call in data["calls"] if call["changed_state"]]
    for call in sorted(changing, key=lambda call: call["finished"] or math.inf):
        state = applied(state, call["state"])
        after = rewrite(state, call["name"])
        call["state"] = after if is_small(after) else as_changes(before, after)
        before = after


def edited_texts(evidence: Evidence, margin: int) -> Iterator[str]:
    """What was put into a text, with what then stood on either side of it."""

    def is_of_text(edit: Edit) -> bool:
        return len(edit) == 4 and type(edit[3]) is str

    held = [call.state["value"] for call in evidence.calls if is_changes(call.state)]
    if any(is_of_text(edit) for edits in held for edit in edits):
        for call, _, after in transitions(evidence):
            edits = call.state["value"] if is_changes(call.state) else []
            for path, start, _, added in filter(is_of_text, edits):
                text = after
                for step in path:
                    text = text[step]
                yield text[max(start - margin, 0) : start + len(added) + margin]


class History:
    """Finds the state at any moment of a trial, in any order, without holding them all."""

    def __init__(self, evidence: Evidence) -> None:
        self.log = evidence.calls
        self._calls = _changing(evidence)
        self._ticks = [call.finished or math.inf for call in self._calls]
        self._kept = [evidence.initial_state]
        self._last = 0, evidence.initial_state

    def at(self, tick: int) -> Json:
        wanted = bisect.bisect(self._ticks, tick)
        nearest = min(wanted // _BETWEEN_KEPT, len(self._kept) - 1)
        done, state = self._last
        if not nearest * _BETWEEN_KEPT <= done <= wanted:
            done, state = nearest * _BETWEEN_KEPT, self._kept[nearest]
        for number, call in enumerate(self._calls[done:wanted], done + 1):
            state = applied(state, call.state)
            if number == len(self._kept) * _BETWEEN_KEPT:
                self._kept.append(state)
        self._last = wanted, state
        return state
