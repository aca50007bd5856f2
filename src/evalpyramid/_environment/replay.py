"""An environment whose tools answer from a recording."""

import builtins
import copy
import inspect
import json
import keyword
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from evalpyramid._errors import Error, TrialError, choices
from evalpyramid._records.describe import describe_arguments
from evalpyramid._records.values import Json, encode_or_missing, plain

Recorded = Mapping[str, Any]

_CALL_KEYS = ("name", "arguments", "result", "error")
_TOOL_KEYS = ("name", "description", "schema")
_TYPES: dict[str, type] = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}
_Parameter = inspect.Parameter


class ToolError(Exception):
    """What a tool raised when it was recorded."""


def replay(
    calls: Sequence[Recorded] | str | os.PathLike[str],
    /,
    *,
    tools: Sequence[Recorded] = (),
    asynchronous: bool = False,
) -> Callable[[], object]:
    """An `env=` whose tools give recorded results. Any other call ends the trial as errored.

    Args:
        calls: Each has `name`, `arguments`, and `result` or `error`. One without `arguments`
            answers any call of its tool. Or the path of a JSON file with `calls` and `tools`,
            beside the calling file.
        tools: Each has `name`, and may have `description` and `schema`. A tool that is only in
            `calls` takes the arguments that it has there.
        asynchronous: Make the tools async, for an agent that awaits them.
    """
    if isinstance(calls, str | os.PathLike):
        caller = sys._getframe(1).f_globals.get("__file__")
        recording = _load(Path(caller).parent / calls if caller else Path(calls))
        calls, tools = recording.get("calls"), tools or recording.get("tools", [])
    recorded, offered = _checked(calls, "call", _CALL_KEYS), _checked(tools, "tool", _TOOL_KEYS)

    def replayed() -> _Replay:
        return _Replay(recorded, offered, asynchronous)

    return replayed


def _load(path: Path) -> Json:
    try:
        recording = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise Error(f"The recording {path} cannot be read ({error}). Correct it.") from None
    return recording if isinstance(recording, dict) else {"calls": recording}


def _checked(entries: Any, noun: str, keys: tuple[str, ...]) -> list[Recorded]:
    if not isinstance(entries, list | tuple):
        raise Error(f"ep.replay takes a list of {noun}s, but it was given {entries!r:.80}.")
    for number, entry in enumerate(entries, 1):
        which = f"In ep.replay, {noun} {number}"
        if not isinstance(entry, Mapping) or not isinstance(entry.get("name"), str):
            raise Error(f'{which} has no name. Write it as {{"name": "lookup", ...}}.')
        for key in entry.keys() - keys:
            raise Error(f"{which} has the key {key!r}. {choices(key, keys)}")
        for key in ("arguments", "schema"):
            if not isinstance(entry.get(key, {}), Mapping):
                raise Error(f"{which} has {key} that is not a mapping. Correct it.")
    return copy.deepcopy(list(entries))


def _canonical(value: Json) -> Json:
    """Compares as JSON does: 49.0 is 49, and True is not 1. An argument of None is not given."""
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return (value,) if isinstance(value, bool) else value


def _comparable(arguments: Mapping[str, Any]) -> Json:
    return _canonical(plain(encode_or_missing(arguments)))


class _Replay:
    """One trial's environment, which answers from the recorded calls."""

    def __init__(self, calls: list[Recorded], tools: list[Recorded], asynchronous: bool) -> None:
        self._calls = calls
        self._tools: dict[str, Recorded] = {call["name"]: {} for call in calls}
        self._tools.update({tool["name"]: tool for tool in tools})
        self._asynchronous = asynchronous
        self._uses: Counter[int] = Counter()
        self._lock = threading.Lock()
        self._strayed: TrialError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """An agent may catch the error, but from there on it was not in the recorded world."""
        if self._strayed:
            raise self._strayed

    def tools(self) -> list[Callable[..., Any]]:
        return [self._tool(name, about) for name, about in self._tools.items()]

    def _tool(self, name: str, about: Recorded) -> Callable[..., Any]:
        calls = [call for call in self._calls if call["name"] == name]
        schema = about.get("schema") or _inferred_schema(calls)
        signature = signature_for(schema, calls)

        def answer(*args: Any, **kwargs: Any) -> Any:
            return self._answer(name, dict(zip(signature.parameters, args, strict=False)) | kwargs)

        async def answer_async(*args: Any, **kwargs: Any) -> Any:
            return answer(*args, **kwargs)

        tool: Any = answer_async if self._asynchronous else answer
        tool.__name__, tool.__doc__ = name, about.get("description") or name.replace("_", " ")
        tool.__signature__, tool.__annotations__, tool.schema = signature, {}, schema
        return tool  # type: ignore[no-any-return]

    def _answer(self, name: str, arguments: dict[str, Any]) -> Any:
        given = _comparable(arguments)
        own = {index: call for index, call in enumerate(self._calls) if call["name"] == name}
        fitting = [
            i
            for i, call in own.items()
            if "arguments" in call and _comparable(call["arguments"]) == given
        ]
        fitting = fitting or [index for index, call in own.items() if "arguments" not in call]
        asked = f"{name}({describe_arguments(given, 200)})"
        if not fitting:
            raise self._stray(
                f"{asked} is not in the recording. {_nearest(name, given, list(own.values()))} "
                "If the call is a fair one, add it to ep.replay with its result."
            )
        with self._lock:  # the same call again gets the next result, and then the last for ever
            call = own[fitting[min(self._uses[fitting[0]], len(fitting) - 1)]]
            self._uses[fitting[0]] += 1
        if call.get("error") is not None:
            raise _exception(str(call["error"]))
        if "result" not in call:
            raise self._stray(f"{asked} was recorded without a result. Give it one in ep.replay.")
        return copy.deepcopy(call["result"])

    def _stray(self, message: str) -> TrialError:
        error = TrialError(message, who="environment", kind="unrecorded call")
        self._strayed = self._strayed or error
        return error


def _nearest(name: str, given: Json, calls: list[Recorded]) -> str:
    if not calls:
        return f"It has no call of {name}."

    def differing(recorded: Json) -> list[str]:
        return [key for key in recorded | given if recorded.get(key) != given.get(key)]

    nearest = min(
        (_comparable(call["arguments"]) for call in calls), key=lambda r: len(differing(r))
    )
    there = describe_arguments({key: nearest.get(key) for key in differing(nearest)}, 200)
    return f"The nearest call has {there}."


def _exception(recorded: str) -> Exception:
    """A built-in error is raised as itself, so that the agent's `except` works as it did."""
    name, _, message = recorded.partition(": ")
    kind = getattr(builtins, name, None)
    if isinstance(kind, type) and issubclass(kind, Exception):
        try:
            return kind(message)
        except TypeError:
            pass
    return ToolError(recorded)


def _inferred_schema(calls: list[Recorded]) -> Json:
    kinds: dict[str, set[str]] = {}
    for call in calls:
        for key, value in call.get("arguments", {}).items():
            found = {name for name, kind in _TYPES.items() if type(value) is kind}
            kinds[key] = kinds.get(key, set()) | found
    properties: Json = {
        key: {"type": min(found)} if len(found) == 1 else {} for key, found in kinds.items()
    }
    for schema in properties.values():
        schema |= {"items": {}} if schema.get("type") == "array" else {}
    return {"type": "object", "properties": properties}


def signature_for(schema: Json, calls: list[Recorded]) -> inspect.Signature:
    declared = schema.get("properties")
    names = _inferred_schema(calls)["properties"]
    names = {**declared, **names, **declared} if isinstance(declared, dict) else names
    required = schema.get("required")
    always = [
        name
        for name in (required if isinstance(required, list) else [])
        if all(name in call.get("arguments", [name]) for call in calls)
    ]
    parameters = []
    for name in sorted(names, key=lambda name: name not in always):
        if name.isidentifier() and not keyword.iskeyword(name) and name != "_others":
            written = names[name].get("type") if isinstance(names[name], dict) else None
            kind: Any = _TYPES.get(str(written), Any)
            default = _Parameter.empty if name in always else None
            annotation = kind if name in always or kind is Any else kind | None
            parameters.append(
                _Parameter(
                    name, _Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation
                )
            )
    is_open = not declared and any("arguments" not in call for call in calls)
    if is_open or len(parameters) < len(names):
        parameters.append(_Parameter("_others", _Parameter.VAR_KEYWORD))
    return inspect.Signature(parameters)
