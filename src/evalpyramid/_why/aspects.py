"""A trial as a table of aspects, each with a value that can be compared with other trials'."""

import re
from collections.abc import Hashable
from functools import lru_cache
from itertools import islice
from typing import Any, Literal, TypeAlias

from evalpyramid._records.evidence import Call, Evidence
from evalpyramid._records.grades import Grade
from evalpyramid._records.loose import items, unpacked
from evalpyramid._records.told_errors import TELLS_OF_ERROR
from evalpyramid._records.values import TAG, Json, decode, is_missing
from evalpyramid._records.workspace import WorkspaceState, is_workspace

Kind: TypeAlias = Literal[
    "broke", "finish", "acted", "called", "order", "type", "source", "argument", "error", "result",
    "calls", "ended", "state", "reply", "field", "numbers", "word", "tests", "file", "verify",
]  # fmt: skip
Aspect: TypeAlias = tuple[Kind, str, str]  # with its tool and its path, where it has them
Leaves: TypeAlias = list[tuple[str, Hashable]]

BROKE: Aspect = ("broke", "", "")
UNKNOWN: Hashable = object()  # it was not seen, or does not apply
_ACTED: Aspect = ("acted", "", "")
_REPLY: Aspect = ("reply", "", "")
_STATE: Aspect = ("state", "", "")
_TESTS: Aspect = ("tests", "", "")
_MOST_LEAVES = 60
_MOST_CALLS = 200  # whose arguments and results are read
_MOST_ORDERED = 20  # tools
_LONGEST_PATH = 200
_MOST_TEXT = 2_000
_SCALES = (100, 0.01, 1000, 0.001, 10, 0.1)
_HAS_DIGIT = re.compile(r"\d").search
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception|Timeout)\b|[\w.]+(?=:)")
_EXIT_CODE = re.compile(r"\[exit code (-?\d+)\]\Z")
_FRAME = re.compile(r'^ *File ".*", line \d+', re.MULTILINE)
_NUMBER = re.compile(r"(?<![\w.-])\d[\d,]*(?:\.\d+)?(?![\w-])")
_WORD = re.compile(r"\b[^\W\d_]{2,}\b")
_UNFINISHED = (",", ":", ";", "-", "(", "$", "...", "…")
_TYPES = {str: "text", int: "a number", float: "a number", bool: "true or false"}


class Aspects:
    """Of one trial. Reading them is most of what `why` costs."""

    def __init__(self, evidence: Evidence, grade: Grade) -> None:
        self.values: dict[Aspect, Any] = {BROKE: _breakage(evidence, grade)}
        self.places: dict[str, list[int]] = {}  # by tool, those of its calls in the log
        self.size = 0  # calls
        self.words: frozenset[str] = frozenset()
        parts = evidence.parts
        if any(part.recording for part in parts):
            self.values["finish", "", ""] = next(filter(None, map(_cut_short, parts)), None)
        if all(part.has_tool_log for part in parts):
            self._read_calls([call for part in parts for call in part.calls])
        self.values["ended", "", ""] = parts[-1].ended or UNKNOWN
        if is_workspace(parts[-1].state):
            self._read_workspace(decode(parts[-1].state))
        else:
            self._read_state(parts[-1].initial_state, parts[-1].state)
        self._read_reply(parts[-1].reply)

    def value(self, aspect: Aspect) -> Any:
        """What is absent has a value too, wherever it would have been seen."""
        values = self.values
        if aspect in values:
            return values[aspect]
        kind, tool, path = aspect
        if kind == "word":
            return path in self.words if _REPLY in values else UNKNOWN
        if kind in ("called", "calls"):
            return 0 if _ACTED in values else UNKNOWN
        if kind == "file":
            return None if _TESTS in values else UNKNOWN
        if kind == "type":
            is_read = tool in self.places and ("type", tool, "") not in values
            return () if is_read and _TESTS not in values else UNKNOWN
        is_seen = (kind == "state" and _STATE in values) or (kind == "field" and _REPLY in values)
        return () if is_seen else UNKNOWN

    def unlike(self, other: "Aspects") -> set[Aspect]:
        found = {aspect for aspect, _ in self.values.items() ^ other.values.items()}
        return found.union(("word", "", word) for word in self.words ^ other.words)

    def _add(self, aspect: Aspect, value: Hashable) -> None:
        """Such an aspect's value is a tuple of the distinct values that it took."""
        known = self.values.get(aspect)
        if known is None:
            self.values[aspect] = (value,)
        elif isinstance(known, tuple) and value not in known:
            self.values[aspect] = tuple(sorted((*known, value), key=repr))

    def _read_calls(self, calls: list[Call]) -> None:
        values, places = self.values, self.places
        returned, given = dict[Hashable, str](), dict[Hashable, str]()  # fields' names, by value
        self.size, values[_ACTED] = len(calls), bool(calls)
        for place, call in enumerate(calls):
            tool = call.name
            places.setdefault(tool, []).append(place)
            result = unpacked(call.result) if place < _MOST_CALLS else None
            if error := _error(call, result):
                values["error", tool, ""] = error, "last"
            else:
                earlier = values.get(("error", tool, ""))
                values["error", tool, ""] = isinstance(earlier, tuple) and (earlier[0], "earlier")
                # Only calls that worked are counted, so that a retry is no extra call.
                values["calls", tool, ""] = values.get(("calls", tool, ""), 0) + 1
            if place >= _MOST_CALLS:
                continue
            if is_missing(call.arguments):
                values["type", tool, ""] = UNKNOWN
            for path, leaf in _leaves(call.arguments, "", []):
                self._add(("type", tool, path), _TYPES.get(type(leaf), "nothing"))
                self._add(("argument", tool, path), leaf)
                self._add(("source", tool, path), _source(leaf, returned, given, path))
            for path, leaf in () if error else _leaves(result, "", []):
                self._add(("result", tool, path), leaf)
                if type(leaf) is not bool:
                    returned.setdefault(leaf, path.rpartition(".")[2] or f"the result of {tool}")
        tools = list(places)
        for index, tool in enumerate(tools):
            values["called", tool, ""] = 1
            for later in tools[index + 1 : _MOST_ORDERED]:
                values[("order", tool, later) if tool < later else ("order", later, tool)] = tool

    def _read_state(self, before: Json, after: Json) -> None:
        if not is_missing(after):
            self.values[_STATE] = ()
            for path, leaf in _changes(None if is_missing(before) else before, after, "", []):
                self._add(("state", "", path), leaf)

    def _read_workspace(self, state: WorkspaceState) -> None:
        """Its files tell what was done, so the wording of commands and their output is noise."""
        worded = ("type", "source", "argument", "result")
        values = self.values = {a: one for a, one in self.values.items() if a[0] not in worded}
        tests = {state.files[path].how for path in state.edited_tests if path in state.files}
        values[_TESTS] = next(
            (how for how in ("removed", "modified", "added") if how in tests), None
        )
        others = [path for path in state.changed if path not in state.edited_tests]
        for path in others[:_MOST_LEAVES]:
            values["file", "", path] = state.files[path].how
        if state.verified is not None:
            code = state.exit_code
            values["verify", "", ""] = "is stopped" if code is None else f"exits with {code}"

    def _read_reply(self, reply: Json) -> None:
        if is_missing(reply):
            return
        if not isinstance(reply, str):
            self.values[_REPLY] = "empty" if reply is None else "data"
            for path, leaf in _leaves(reply, "", []):
                self._add(("field", "", path), leaf)
            return
        last, text = reply.rstrip()[-1:], reply[:_MOST_TEXT]
        is_open = last.isalnum() or reply.rstrip().endswith(_UNFINISHED)
        self.values[_REPLY] = "empty" if not last else "open" if is_open else "text"
        numbers = {float(number.replace(",", "")) for number in _NUMBER.findall(text)}
        self.values["numbers", "", ""] = tuple(sorted(numbers))
        self.words = frozenset(_WORD.findall(text.lower()))

    @property
    def named(self) -> list[Aspect]:
        """Those that it has a value of its own for."""
        return [*self.values, *(("word", "", word) for word in self.words)]


def _breakage(evidence: Evidence, grade: Grade) -> Hashable:
    """What kept it from passing, whatever it did: who, how, with which exception, and where."""
    if failure := evidence.failure:
        name = _EXCEPTION.match(failure.message) if failure.kind == "crash" else None
        where = "".join(_FRAME.findall(failure.traceback)[-1:])
        return failure.who, failure.kind, name[0] if name else "", where
    if tool := next(filter(None, (part.stopped_at for part in evidence.parts)), None):
        return "agent", "forbidden", tool, ""
    return (grade.erred, "unknown", "", "") if grade.erred else None


def _cut_short(evidence: Evidence) -> str | None:
    from evalpyramid._traces import apis, recorded

    for call in evidence.model_calls:
        if call.error:
            return "error"
        if isinstance(call.response, str) and apis.may_be_cut_short(call.response):
            finish = recorded.reply_of(evidence, call).finish
            if finish in ("token limit", "refusal"):
                return finish
    return None


def _error(call: Call, result: Json) -> str | None:
    """The exception's name, for one that was raised or only told of."""
    ended = _EXIT_CODE.search(result[-40:]) if isinstance(result, str) else None
    if code := ended[1] if ended else isinstance(result, dict) and result.get("returncode"):
        return f"exit code {code}"
    told = call.error or (isinstance(result, dict) and result.get("error"))
    if not told and not (isinstance(result, str) and TELLS_OF_ERROR.search(result[:_MOST_TEXT])):
        return None
    name = _EXCEPTION.match(call.error or "")
    return name[0] if name and name[0].lower() != "error" else "an error"


def _source(
    leaf: Hashable, returned: dict[Hashable, str], given: dict[Hashable, str], path: str
) -> tuple[str, float] | None:
    """The earlier result or other argument that a value is from, and the factor between them."""
    if leaf is None or type(leaf) is bool:
        return None
    if leaf in returned:
        return returned[leaf], 1
    if returned and isinstance(leaf, int | float) and 0 < abs(leaf) < 1e15:
        for scale in _SCALES:
            if field := returned.get(round(leaf / scale, 6)):
                return field, scale
    first = given.setdefault(leaf, path)
    return None if first == path else (first, 1)


def _untagged(value: Json) -> Json:
    """Unlike `plain`, it copies nothing, and takes JSON of others' that has a key like our tag."""
    while type(value) is dict and TAG in value and "value" in value:
        if is_missing(value):
            return UNKNOWN
        if value[TAG] == "dict":
            pairs = (pair for pair in items(value["value"]) if len(items(pair)) == 2)
            return {str(key): item for key, item in pairs}
        value = value["value"]
    return value


def _leaves(value: Json, path: str, found: Leaves) -> Leaves:
    """Paths hold no index and no key that may be an id, so that trials share them."""
    if type(value) is dict and TAG in value:
        value = _untagged(value)
    if value is UNKNOWN or len(found) >= _MOST_LEAVES or len(path) > _LONGEST_PATH:
        return found
    if type(value) is dict:
        for key, item in islice(value.items(), _MOST_LEAVES):
            _leaves(item, _inner(path, key), found)
    elif type(value) is list:
        for item in value[:_MOST_LEAVES]:
            _leaves(item, f"{path}[]", found)
    else:
        found.append((path, value))
    return found


@lru_cache(maxsize=4096)
def _inner(path: str, key: str) -> str:
    name = "*" if _HAS_DIGIT(key[:-1] or key) else key
    return f"{path}.{name}" if path else name


def _changes(before: Json, after: Json, path: str, found: Leaves) -> Leaves:
    if len(found) >= _MOST_LEAVES or len(path) > _LONGEST_PATH or before == after:
        return found
    before, after = _untagged(before), _untagged(after)
    if type(before) is type(after) is dict:
        for key in {**before, **after}:
            if (was := before.get(key)) != (now := after.get(key)):
                _changes(was, now, _inner(path, key), found)
    elif type(before) is type(after) is list and len(before) == len(after):
        for was, now in zip(before, after, strict=True):
            _changes(was, now, f"{path}[]", found)
    elif type(before) is type(after) is list:
        found.append((f"the length of {path}", len(after)))
        _leaves(after[len(before) :], path, found)
    else:
        _leaves(after, path, found)
    return found
