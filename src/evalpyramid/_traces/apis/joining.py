"""A stream's events as the response that the API gives when it does not stream.

The events are used up. One of the wrong shape may raise, and the reply then counts as unread.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from evalpyramid._records.loose import first, items, mapping, mappings, unpacked
from evalpyramid._records.values import Json
from evalpyramid._traces.apis.routes import Api, Body
from evalpyramid._traces.parts import request

# Text that comes in pieces. Any other text is repeated whole.
_GROWING = {
    *("content", "text", "refusal", "response", "arguments", "input", "partial_json"),
    *("reasoning", "reasoning_content", "thinking", "signature", "data", "transcript"),
}
# For each Responses event that brings a piece: the item's list, the part's type, and the key.
PIECES = {
    "output_text": ("content", "output_text", "text"),
    "refusal": ("content", "refusal", "refusal"),
    "reasoning_text": ("content", "reasoning_text", "text"),
    "reasoning_summary_text": ("summary", "summary_text", "text"),
    "function_call_arguments": ("", "function_call", "arguments"),
    "custom_tool_call_input": ("", "custom_tool_call", "input"),
}


@dataclass
class Joined:
    """A response as far as its events have come."""

    whole: Body = field(default_factory=dict)
    has_ended: bool = False
    names: set[str] = field(default_factory=set)  # all that a client might take for a tool's name
    strays: list[Body] = field(default_factory=list)  # events that have no place in it


def _grow(into: Body, delta: Body) -> None:
    for key, value in delta.items():
        had = into.get(key)
        if isinstance(value, dict) and isinstance(had, dict):
            _grow(had, value)
        elif type(value) is type(had) and (type(had) is list or (had and key in _GROWING)):
            into[key] += value
        elif had is None or value not in (None, ""):
            into[key] = value


def _is_complete(arguments: Json) -> bool:
    return isinstance(unpacked(arguments), dict)


def _chat(events: list[Body], joined: Joined) -> None:
    choices: dict[Json, Body] = {}
    pieces: dict[Json, list[Body]] = defaultdict(list)
    legacy: dict[Json, list[Body]] = defaultdict(list)
    for event in events:
        if "choices" not in event and "usage" not in event:
            joined.strays.append(event)
            continue
        for choice in mappings(event.pop("choices", None)):
            index = choice.get("index") or 0
            whole = mapping(choice.pop("message", None))  # some send it for, or with, the delta
            joined.names |= {request(call).name or "" for call in mappings(whole.get("tool_calls"))}
            delta = mapping(choice.pop("delta", whole))
            pieces[index] += mappings(delta.pop("tool_calls", None))
            if call := delta.pop("function_call", None):
                legacy[index].append({"function": call})
            if "text" not in choice or delta:
                choice["message"] = delta
            _grow(choices.setdefault(index, {"index": index, "finish_reason": None}), choice)
        usage = event.get("usage") or mapping(event.get("x_groq")).get("usage")
        joined.whole |= {k: v for k, v in (event | {"usage": usage}).items() if v not in (None, "")}
        joined.whole.setdefault("choices", [])
    for index, choice in choices.items():
        if "message" in choice:
            choice["message"] = {"role": "assistant", "content": None} | choice["message"]
            joined.whole["object"] = "chat.completion"
        if calls := _chat_calls(pieces[index], joined.names):
            choice["message"]["tool_calls"] = calls
        for call in _chat_calls(legacy[index], joined.names):
            choice["message"]["function_call"] = call["function"]
        joined.whole["choices"].append(choice)
    joined.has_ended = bool(choices) and all(one["finish_reason"] for one in choices.values())


def _chat_calls(pieces: list[Body], names: set[str]) -> list[Body]:
    """Servers leave the index out or repeat it, and split or repeat a name."""
    calls: list[Body] = []
    latest: dict[Json, Body] = {}
    spelt: dict[Json, str] = defaultdict(str)
    for piece in pieces:
        index, kind = piece.pop("index", None), "custom" if piece.get("custom") else "function"
        inner = piece[kind] = mapping(piece.get(kind))
        tool = inner.pop("name", None) or ""
        spelt[index] += tool
        names |= {tool, spelt[index]}
        call = latest.get(index) or (calls[-1] if calls and index is None else None)
        if call and piece.get("id") not in (None, "", call.get("id")):
            call = next((one for one in calls if one.get("id") == piece["id"]), call)
        if call is None or (tool and _is_another(call, piece, kind, tool)):
            call = {"id": piece.get("id"), "type": kind}
            calls.append(call)
        had = mapping(call.get(kind)).get("name", "")
        inner["name"] = had if tool == had else had + tool
        _grow(call, piece | {"id": call["id"] or piece.get("id")})
        latest[index] = call
    return calls


def _is_another(call: Body, piece: Body, kind: str, tool: str) -> bool:
    """Whether a piece that has a name begins a call of its own."""
    had = mapping(call.get(kind))
    if not had.get("name"):
        return False
    if call["id"] and piece.get("id") not in (None, "", call["id"]):
        return True
    is_repeat = tool == had["name"] and not piece[kind].get("arguments")
    return _is_complete(had.get("arguments")) and not is_repeat


def _responses(events: list[Body], joined: Joined) -> None:
    streamed: list[Body] = []
    latest: dict[Json, Body] = {}
    for event in events:
        subject, _, stage = str(event.get("type")).removeprefix("response.").partition(".")
        index, item = first(event, "output_index", "item_id"), mapping(event.get("item"))
        joined.names.add((item or event).get("name") or "")
        if isinstance(event.get("response"), dict):
            streamed += [] if subject in _ENDS else mappings(event["response"].get("output"))
            joined.whole = event["response"]
            joined.has_ended = joined.has_ended or subject in _ENDS
        elif item:
            index = item.get("id") if index is None else index
            begun = [one for one in streamed if _identity(one) == _identity(item)]
            if stage == "done" and begun:
                held = next((one for one in begun if one is latest.get(index)), begun[-1])
                held |= item
            else:
                streamed.append(item)
                latest[index] = item
        elif subject in PIECES and index in latest:
            _add_piece(latest[index], event, subject)
        elif subject in PIECES or not str(event.get("type")).startswith("response."):
            joined.strays.append(event)
    final = mappings(joined.whole.get("output")) if joined.has_ended else []
    listed = {_identity(item) for item in final}
    joined.names |= {item.get("name") or "" for item in streamed}
    # Some servers end with no output, or with less than they streamed.
    lost = [one for one in streamed if _identity(one) not in listed]
    lost = [one for one in lost if not final or one.get("type") not in ("message", "reasoning")]
    if joined.whole or streamed:
        joined.whole["output"] = final + lost


_ENDS = ("completed", "incomplete", "failed", "done")


def _identity(item: Body) -> Json:
    return item.get("type"), first(item, "call_id", "id")


def _add_piece(item: Body, event: Body, subject: str) -> None:
    within, kind, key = PIECES[subject]
    if within:
        listed = item[within] = items(item.get(within))
        if len(listed) <= (event.get(f"{within}_index") or 0):
            listed.append({"type": kind} | ({"annotations": []} if kind == "output_text" else {}))
        item = listed[-1]
    item[key] = event[key] if key in event else (item.get(key) or "") + event.get("delta", "")


def _messages(events: list[Body], joined: Joined) -> None:
    whole = joined.whole
    blocks: list[Body] = []
    latest: dict[Json, Body] = {}
    for event in events:
        kind, delta = event.pop("type", None), mapping(event.pop("delta", None))
        if kind == "message_start":
            blocks += mappings(event["message"].get("content"))
            whole |= event["message"] | {"content": blocks}
        elif kind == "content_block_start":
            blocks.append(event["content_block"])
            latest[event.get("index")], whole["content"] = blocks[-1], blocks
            joined.names.add(blocks[-1].get("name") or "")
            if blocks[-1].get("type") == "fallback":
                whole["model"] = mapping(blocks[-1].get("to")).get("model")
        elif kind == "content_block_delta" and event.get("index") in latest:
            delta.pop("type", None)
            cited = {"citations": [delta.pop("citation")]} if "citation" in delta else {}
            _grow(latest[event.get("index")], delta | cited)
        elif kind == "message_delta":
            counts = {k: v for k, v in mapping(event.get("usage")).items() if v is not None}
            whole |= delta | event | {"usage": mapping(whole.get("usage")) | counts or None}
        elif kind == "message_stop":
            whole |= event  # Bedrock's own counts
            joined.has_ended = True
        elif kind not in ("ping", "content_block_stop"):
            joined.strays.append(event | {"type": kind, "delta": delta})
    for block in blocks:
        if given := block.pop("partial_json", None):
            block["input"] = _parsed(given)


def _parsed(text: str) -> Json:
    """Arguments that were cut stay as text."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _converse(events: list[Body], joined: Joined) -> None:
    blocks: list[Body] = []
    latest: dict[Json, Body] = {}
    for event in events:
        kind = next(iter(event), "")
        said = mapping(event.get(kind))
        if kind in ("contentBlockStart", "contentBlockDelta"):
            index, piece = said.get("contentBlockIndex"), mapping(first(said, "start", "delta"))
            piece = _as_converse_block(piece)
            joined.names.add(mapping(piece.get("toolUse")).get("name") or "")
            if piece and ("start" in said or not piece.keys() <= latest.get(index, {}).keys()):
                blocks.append({})
                latest[index] = blocks[-1]
            _grow(latest.get(index, {}), piece)
        elif kind in ("messageStop", "metadata"):
            joined.whole |= {key: value for key, value in said.items() if key != "p"}  # padding
            joined.has_ended = joined.has_ended or kind == "messageStop"
        elif kind not in ("messageStart", "contentBlockStop"):
            joined.strays.append(event)
            continue
        joined.whole["output"] = {"message": {"role": "assistant", "content": blocks}}
    for call in mappings([block.get("toolUse") for block in blocks]):
        given = call.get("input") or {}
        call["input"] = _parsed(given) if isinstance(given, str) else given


def _as_converse_block(piece: Body) -> Body:
    thought = piece.get("reasoningContent")
    if thought and "redactedContent" not in thought:
        return {"reasoningContent": {"reasoningText": thought}}
    if isinstance(piece.get("toolResult"), list):
        return {"toolResult": {"content": piece["toolResult"]}}
    return {} if "citation" in piece else piece


def _gemini(events: list[Body], joined: Joined) -> None:
    candidates: dict[Json, Body] = {}
    for event in events:
        if not event.keys() & {"candidates", "usageMetadata", "promptFeedback"}:
            joined.strays.append(event)
            continue
        for position, piece in enumerate(mappings(event.pop("candidates", None))):
            candidate = candidates.setdefault(piece.get("index", position), {})
            if content := piece.pop("content", None):
                candidate.setdefault("content", content | {"parts": []})
                for part in items(content.get("parts")):
                    _add_part(candidate["content"]["parts"], part)
            candidate |= piece
        joined.whole |= event | ({"candidates": list(candidates.values())} if candidates else {})
    is_blocked = "blockReason" in mapping(joined.whole.get("promptFeedback"))
    has_ended = bool(candidates) and all(one.get("finishReason") for one in candidates.values())
    joined.has_ended = is_blocked or has_ended


def _add_part(parts: list[Body], part: Body) -> None:
    last: Body = parts[-1] if parts else {}
    call = part.get("functionCall")
    if "text" in part and last.keys() == part.keys() - {"thoughtSignature"} <= {"text", "thought"}:
        _grow(last, part)
    elif call is not None and not call.get("name") and "functionCall" in last:
        last["functionCall"].pop("willContinue", None)
        _add_arguments(last["functionCall"], call)
    else:
        parts.append(part)
        if call:
            _add_arguments(call, call)


def _add_arguments(call: Body, piece: Body) -> None:
    """Vertex can stream arguments as values, each with its path, such as `$.items[0].name`."""
    call["args"] = mapping(call.get("args")) | mapping(piece.get("args"))
    for given in mappings(piece.pop("partialArgs", None)):
        path = re.findall(r"\[(\d+)\]|([^$.\[\]'\"]+)", given["jsonPath"])
        holder: Json = call
        key: Json = "args"
        for position, label in path:
            holder[key] = holder[key] or ([] if position else {})
            holder, key = holder[key], int(position) if position else label
            if position:
                holder += [None] if key == len(holder) else []
            else:
                holder.setdefault(key, None)
        value = first(given, "stringValue", "numberValue", "boolValue")
        holder[key] = holder[key] + (value or "") if isinstance(holder[key], str) else value


def _ollama(events: list[Body], joined: Joined) -> None:
    for event in events:
        if event.keys() & {"message", "response", "done"}:
            _grow(joined.whole, event)
        else:
            joined.strays.append(event)
    joined.has_ended = joined.whole.get("done") is True


def _interactions(events: list[Body], joined: Joined) -> None:
    steps: list[Body] = []
    latest: dict[Json, Body] = {}
    for event in events:
        kind, delta = event.get("event_type"), mapping(event.get("delta"))
        if kind in ("interaction.created", "interaction.completed"):
            joined.whole |= {k: v for k, v in event["interaction"].items() if v is not None}
            joined.has_ended = kind == "interaction.completed"
        elif kind == "step.start":
            steps.append(event["step"])
            latest[event.get("index")] = steps[-1]
        elif kind == "step.delta" and event.get("index") in latest:
            joined.names.add(delta.get("name") or "")
            _add_to_step(latest[event.get("index")], delta)
        elif kind not in ("step.stop", "interaction.status_update"):
            joined.strays.append(event)
    for step in steps:
        if given := step.pop("partial_json", None):
            step["arguments"] = _parsed(given)
    if steps:
        joined.strays += [one for one in mappings(joined.whole.get("steps")) if _is_new(one, steps)]
        joined.whole["steps"] = steps


def _is_new(step: Body, steps: list[Body]) -> bool:
    """The last event may list the steps again."""
    return all(step.get("name") != one.get("name") for one in steps)


def _add_to_step(step: Body, delta: Body) -> None:
    kind = delta.get("type")
    if kind == "arguments_delta":
        _grow(step, {"partial_json": delta.get("arguments")})
    elif kind == "thought_summary":
        _grow(step, {"summary": mappings([delta.get("content")])})
    elif kind in ("thought_signature", step.get("type")):
        _grow(step, delta | {"type": None})
    elif kind == "text" and (items(step.get("content")) or [{}])[-1].get("type") == "text":
        _grow(step["content"][-1], delta)
    elif not str(kind).endswith("annotation_delta"):
        _grow(step, {"content": [delta]})


JOINERS: dict[Api, Callable[[list[Body], Joined], None]] = {
    "chat": _chat,
    "completions": _chat,
    "responses": _responses,
    "messages": _messages,
    "converse": _converse,
    "gemini": _gemini,
    "ollama": _ollama,
    "interactions": _interactions,
}
