"""A survivor's diff, and a check that would catch it."""

import difflib
import itertools
from collections.abc import Iterator, Sequence

from evalpyramid._audit.mutants import Mutant, source_of
from evalpyramid._records.describe import describe_call, shorten
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.values import TAG, Json, plain
from evalpyramid._records.workspace import is_workspace

_WIDTH = 200
_MOST_CALLS = 20
_LONGEST_LITERAL = 160


def diff(base: Evidence, planted: Evidence) -> str:
    """The calls around the change, the parts of the state that differ, and the reply."""
    lines = _call_diff(_calls(base), _calls(planted))
    for path, was, now in _differences("state", *map(_brief, (base.state, planted.state))):
        lines += [f"- {path} = {_shown(was, now)}", f"+ {path} = {_shown(now, was)}"]
    if base.reply != planted.reply:
        lines += [f"- reply: {plain(base.reply)!r}", f"+ reply: {plain(planted.reply)!r}"]
    elif base.turns:
        lines.append(f"  reply: {plain(base.reply)!r}")
    return "\n".join(shorten(line, _WIDTH) for line in lines)


def suggestion(base: Evidence, mutant: Mutant) -> str:
    """On the state where that shows the fault, since an outcome outlasts a way of getting there."""
    name, assertion = mutant.requirement, mutant.assertion
    differences = _differences("trial.state", base.state, mutant.evidence.state)
    for path, was, _ in () if is_workspace(base.state) else differences:
        if len(expected := source_of(was)) <= _LONGEST_LITERAL and _is_literal(was):
            field = path.removeprefix("trial.state").lstrip(".") or "state"
            name = f"ends with the right {field.replace(chr(34), '').strip('[]')}"
            assertion = f"{path} == {expected}"
            break
    return f"with trial.check({source_of(name)}):\n    assert {assertion}"


def _brief(state: Json) -> Json:
    """Of a workspace's, the rest follows from these."""
    if not is_workspace(state):
        return state
    return state | {"value": {name: state["value"][name] for name in ("changed", "verified")}}


def _is_literal(value: Json) -> bool:
    """Whether its source means the same anywhere, as that of an object or an enum does not."""
    if isinstance(value, dict):
        named = value.get(TAG) in ("object", "enum", "missing")
        return not named and all(map(_is_literal, value.values()))
    return not isinstance(value, list) or all(map(_is_literal, value))


def _call_diff(was: list[str], now: list[str]) -> list[str]:
    """The ends that agree are set aside first, or repeated calls would be paired wrongly."""
    if was == now:
        return []
    head = _agreeing(was, now)
    tail = _agreeing(was[head:][::-1], now[head:][::-1])
    old, new = was[head : len(was) - tail], now[head : len(now) - tail]
    lines = [f"  {line}" for line in was[:head][-1:]]
    for kind, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            lines += [f"  {line}" for line in old[i:i_end]] if i_end - i < 3 else ["  …"]
        else:
            lines += [f"- {line}" for line in old[i:i_end]] + [f"+ {line}" for line in new[j:j_end]]
    lines += [f"  {line}" for line in was[len(was) - tail :][:1]]
    return lines if len(lines) <= _MOST_CALLS else [*lines[:_MOST_CALLS], "  …"]


def _agreeing(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of the beginning that they share."""
    pairs = zip(one, other, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _calls(evidence: Evidence) -> list[str]:
    return [
        f"{describe_call(call)} -> {call.error or shorten(repr(plain(call.result)), 80)}".replace(
            "\n", " "
        )
        for call in evidence.calls
    ]


def _differences(path: str, was: Json, now: Json) -> Iterator[tuple[str, Json, Json]]:
    """As deep as both have the same fields."""
    if was == now:
        return
    if type(was) is type(now) is dict and was.keys() == now.keys():
        if was.get(TAG) == now.get(TAG) == "object" and was["value"].keys() == now["value"].keys():
            for name, value in was["value"].items():
                yield from _differences(f"{path}.{name}", value, now["value"][name])
            return
        if TAG not in was:
            for key, value in was.items():
                yield from _differences(f"{path}[{source_of(key)}]", value, now[key])
            return
    yield path, was, now


def _shown(value: Json, other: Json) -> str:
    """Without a long beginning that both share, so that the difference is not cut off."""
    text = repr(plain(value))
    same = _agreeing(text, repr(plain(other)))
    return text if same < _WIDTH // 2 else f"…{text[same - 40 :]}"
