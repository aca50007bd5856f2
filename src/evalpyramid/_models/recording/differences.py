"""How a request differs from the nearest recorded one, and what to do about it."""

import difflib
import itertools
import re
from collections.abc import Iterator

from evalpyramid._models.recording.matching import Matcher
from evalpyramid._records.evidence import ModelCall
from evalpyramid._records.secrets import redactor
from evalpyramid._records.values import Json, to_json
from evalpyramid._traces import apis
from evalpyramid._traces.entries import pair

_MOST_LINES = 24
_WIDTH = 160
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_USUAL_PATTERNS = (
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?",
    r"\d{4}-\d\d-\d\d",
    r"\d\d?/\d\d?/\d{4}",
    rf"(?:[A-Z][a-z]+, )?(?:{_MONTH} \d\d?,?|\d\d? {_MONTH}) \d{{4}}",
    r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?",
    r"\b1\d{9}(?:\d{3}|\.\d+)?\b",
    r"(?<![0-9A-Za-z])[0-9a-f]{8,}\b",
)
_PARTS = {
    **dict.fromkeys(("tools", "toolConfig", "functions"), "the tools that are offered"),
    **dict.fromkeys(("system", "instructions", "systemInstruction"), "the system prompt"),
    "model": "the model",
    "history": "what the simulated user is told",
    "simulated user": "the simulated user",
}
_SPEAKERS = {"system": "the system prompt", "user": "the user's message"}


def where_it_differs(
    call: ModelCall, body: Json, nearest: ModelCall | None, then: Json, matcher: Matcher
) -> str:
    """In words that trials of different tasks share."""
    if nearest is None or not isinstance(body, dict):
        return "a model call that the recording does not have"
    if (call.api, call.route) != (nearest.api, nearest.route):
        return "the model"
    keys = [
        key
        for key in {**body, **then}
        if matcher.piece(body.get(key))[0] != matcher.piece(then.get(key))[0]
    ]
    conversation = apis.conversation_key(call.api, body)
    for key in keys:
        if key != conversation:
            return _PARTS.get(key, f"the request's `{key}`")
    if not keys:
        is_moved = (call.host, call.path) != (nearest.host, nearest.path)
        return "the provider's address" if is_moved else "the request"
    entries = apis.messages_of(call.api, body)
    requests = pair(entries)
    before = apis.messages_of(call.api, then)
    for index, (now, was) in enumerate(zip(entries, before, strict=False)):
        if matcher.piece([now.kind, now.content])[0] != matcher.piece([was.kind, was.content])[0]:
            tool = entries[requests[index]].name if index in requests else now.name
            if now.kind == "result":
                return f"the result of `{tool}`" if tool else "a tool's result"
            return _SPEAKERS.get(now.kind, "the conversation")
    return "the conversation"


def explain_miss(
    call: ModelCall, body: Json, nearest: ModelCall | None, then: Json, where: str, matcher: Matcher
) -> str:
    asker = "The agent" if call.spender == "agent" else f"The {call.spender}"
    if then is None or not isinstance(body, dict):
        return (
            f"{asker} made a model call, and the recording has none left. A replay asks no model: "
            "run the task again without it to make a new recording."
        )
    body = redactor.value(body)
    patterns = _patterns_for(then, body, matcher)
    advice = "If that is meant, run the task again without a replay to make a new recording."
    if patterns:
        listed = ", ".join(f"'{pattern}'" for pattern in (*matcher.patterns, *patterns))
        advice = (
            "That looks like a date or an id. To match it whatever it is, set in "
            f"[tool.evalpyramid]:\nreplay_patterns = [{listed}]"
        )
    shown = [matcher.masked(one, []) for one in (then, body)]
    diff = _diff(*shown) or _diff(then, body)
    if nearest and nearest.route != call.route:
        diff = [f"- {nearest.route}", f"+ {call.route}", *diff]
    head = f"{asker} made a request that has no recording. It differs from the nearest in {where}:"
    return "\n".join([head, *diff, advice])


def _patterns_for(then: Json, now: Json, matcher: Matcher) -> list[str]:
    """Those that each hide a difference."""
    texts = [list(_lines(matcher.masked(body, []), "")) for body in (then, now)]
    differing = [pair for pair in itertools.zip_longest(*texts, fillvalue="") if pair[0] != pair[1]]
    found = []
    for pattern in _USUAL_PATTERNS:
        matches = ([re.findall(pattern, line) for line in lines] for lines in differing)
        if any(old != new and len(old) == len(new) for old, new in matches):
            found.append(pattern)
            differing = [(re.sub(pattern, "", a), re.sub(pattern, "", b)) for a, b in differing]
    return found


def _lines(value: Json, path: str) -> Iterator[str]:
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _lines(item, f"{path}[{key}]" if type(key) is int else f"{path}.{key}")
    else:
        text = value.partition("\0")[0] if isinstance(value, str) else to_json(value)
        yield from (f"{path[1:]}: {line}" for line in text.split("\n"))


def _diff(then: Json, now: Json) -> list[str]:
    old, new = [*_lines(then, "")], [*_lines(now, "")]
    lines = []
    for change, a, z, b, y in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if change != "equal":
            letters = zip(old[a], new[b], strict=False) if change == "replace" else ()
            same = sum(1 for _ in itertools.takewhile(lambda two: two[0] == two[1], letters))
            lines += [f"- {_near(line, same)}" for line in old[a:z][: _MOST_LINES // 2]]
            lines += [f"+ {_near(line, same)}" for line in new[b:y][: _MOST_LINES // 2]]
    more = [f"and {len(lines) - _MOST_LINES:,} more lines"] if len(lines) > _MOST_LINES else []
    return [*lines[:_MOST_LINES], *more]


def _near(line: str, place: int) -> str:
    """A long line's path, and its text round the place where it differs."""
    path, _, text = line.partition(": ")
    start = max(min(place - len(path) - _WIDTH // 3, len(text) - _WIDTH), 0)
    end = start + _WIDTH
    return f"{path}: {'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"
