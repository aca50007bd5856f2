"""A whole response as the events that its API would have streamed."""

import json
from collections.abc import Callable, Iterator

from evalpyramid._records.loose import items, mapping, mappings
from evalpyramid._records.values import Json
from evalpyramid._traces.apis.framing import DONE
from evalpyramid._traces.apis.joining import PIECES
from evalpyramid._traces.apis.routes import Api, Body, Route


def _without(value: Body, *keys: str) -> Body:
    return {key: inner for key, inner in value.items() if key not in keys}


def _as_text(arguments: Json) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat(whole: Body, route: Route) -> Iterator[Json]:
    pieces: list[Body] = []
    for position, choice in enumerate(mappings(whole.get("choices"))):
        head = {"index": choice.get("index", position), "finish_reason": None}
        if "message" not in choice:
            pieces.append(head | choice)
            continue
        pieces.append(head | {"delta": _without(choice["message"], "tool_calls")})
        for index, call in enumerate(mappings(choice["message"].get("tool_calls"))):
            pieces.append(head | {"delta": {"tool_calls": [call | {"index": index}]}})
        pieces.append(head | _without(choice, "message") | {"delta": {}})
    head = _without(whole, "choices", "usage")
    head |= {"object": "chat.completion.chunk"} if route.api == "chat" else {}
    chunks = [head | {"choices": [piece]} for piece in pieces]
    if whole.get("usage"):
        # Only a client that asked for it is ready for a chunk with no choices.
        chunks += [head | {"choices": []}] if route.usage_chunk or not chunks else []
        chunks[-1]["usage"] = whole["usage"]
    yield from [*chunks, DONE]


def _responses(whole: Body, _: Route) -> Iterator[Json]:
    begun: Body = whole | {"status": "in_progress", "output": [], "usage": None}
    begun |= {"error": None, "incomplete_details": None}
    events: list[tuple[str, Body]] = [(k, {"response": begun}) for k in ("created", "in_progress")]
    for index, item in enumerate(mappings(whole.get("output"))):
        events += [(kind, event | {"output_index": index}) for kind, event in _item(item)]
    end = whole["status"] if whole.get("status") in ("incomplete", "failed") else "completed"
    for number, (kind, event) in enumerate([*events, (end, {"response": whole})]):
        yield {"type": f"response.{kind}", "sequence_number": number} | event


def _item(item: Body) -> Iterator[tuple[str, Body]]:
    empty: Body = {key: [] for key in ("content", "summary") if item.get(key)}
    empty |= {"status": "in_progress"} if "status" in item else {}
    events: list[tuple[str, Body]] = []
    for subject, (within, kind, key) in PIECES.items():
        if not within and item.get("type") == kind:
            empty[key], said = "", item.get(key)
            done = {key: said, "name": item.get("name")}
            events += [(f"{subject}.delta", {"delta": said}), (f"{subject}.done", done)]
    for within, label in (("summary", "reasoning_summary_part"), ("content", "content_part")):
        for index, part in enumerate(mappings(item.get(within))):
            events += [(k, one | {f"{within}_index": index}) for k, one in _part(part, label)]
    yield "output_item.added", {"item": item | empty}
    yield from ((kind, event | {"item_id": item.get("id")}) for kind, event in events)
    yield "output_item.done", {"item": item}


def _part(part: Body, label: str) -> Iterator[tuple[str, Body]]:
    for subject, (_, kind, key) in PIECES.items():
        if part.get("type") == kind:
            more: Body = {"logprobs": []} if kind == "output_text" else {}
            yield f"{label}.added", {"part": part | {key: ""}}
            yield f"{subject}.delta", {"delta": part.get(key)} | more
            yield f"{subject}.done", {key: part.get(key)} | more
            yield f"{label}.done", {"part": part}


def _messages(whole: Body, _: Route) -> Iterator[Json]:
    stop = {key: whole[key] for key in whole if key.startswith("stop_")}
    metrics = {key: whole[key] for key in whole if key.startswith("amazon-")}
    begun: Body = _without(whole, *metrics) | dict.fromkeys(stop) | {"content": []}
    if "output_tokens" in mapping(whole.get("usage")):
        begun["usage"] = whole["usage"] | {"output_tokens": 1}
    yield {"type": "message_start", "message": begun}
    for index, block in enumerate(mappings(whole.get("content"))):
        keys = [key for key in ("text", "thinking", "signature") if key in block]
        empty: Body = dict.fromkeys(keys, "")
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in keys]
        if "input" in block:
            empty["input"] = {}
            deltas.append({"type": "input_json_delta", "partial_json": _as_text(block["input"])})
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": stop, "usage": whole.get("usage")}
    yield {"type": "message_stop"} | metrics


def _converse(whole: Body, _: Route) -> Iterator[Json]:
    yield {"messageStart": {"role": "assistant"}}
    message = mapping(mapping(whole.get("output")).get("message"))
    for index, block in enumerate(mappings(message.get("content"))):
        at, deltas = {"contentBlockIndex": index}, [block]
        if call := block.get("toolUse"):
            yield {"contentBlockStart": at | {"start": {"toolUse": _without(call, "input")}}}
            deltas = [{"toolUse": {"input": _as_text(call.get("input", {}))}}]
        elif result := block.get("toolResult"):
            start = {"toolResult": _without(result, "content")}
            yield {"contentBlockStart": at | {"start": start}}
            deltas = [{"toolResult": items(result.get("content"))}]
        elif thought := mapping(block.get("reasoningContent")).get("reasoningText"):
            deltas = [{"reasoningContent": {key: value}} for key, value in thought.items()]
        yield from ({"contentBlockDelta": at | {"delta": delta}} for delta in deltas)
        yield {"contentBlockStop": at}
    stop = {
        key: whole[key] for key in whole.keys() & {"stopReason", "additionalModelResponseFields"}
    }
    yield {"messageStop": stop}
    yield {"metadata": _without(whole, "output", *stop)}


def _ollama(whole: Body, _: Route) -> Iterator[Json]:
    said = ("message", "response", "thinking")
    yield {key: whole[key] for key in ("model", "created_at", *said) if key in whole} | {
        "done": False
    }
    empty = {"message": {"role": "assistant", "content": ""}, "response": ""}
    yield _without(whole, *said) | {key: empty[key] for key in empty if key in whole}


def _interactions(whole: Body, _: Route) -> Iterator[Json]:
    begun = _without(whole, "steps", "usage") | {"status": "in_progress"}
    yield {"event_type": "interaction.created", "interaction": begun}
    for index, step in enumerate(mappings(whole.get("steps"))):
        empty, deltas = _without(step, "content"), items(step.get("content"))
        if step.get("type") == "function_call":
            empty["arguments"] = {}
            deltas = [{"type": "arguments_delta", "arguments": _as_text(step.get("arguments"))}]
        yield {"event_type": "step.start", "index": index, "step": empty}
        yield from ({"event_type": "step.delta", "index": index, "delta": d} for d in deltas)
        yield {"event_type": "step.stop", "index": index}
    yield {"event_type": "interaction.completed", "interaction": _without(whole, "steps")}


_SPLITTERS: dict[Api, Callable[[Body, Route], Iterator[Json]]] = {
    "chat": _chat,
    "completions": _chat,
    "responses": _responses,
    "messages": _messages,
    "converse": _converse,
    "ollama": _ollama,
    "interactions": _interactions,
}


def split(route: Route, whole: Body) -> list[Json]:
    """Gemini's one event can be the whole."""
    return list(_SPLITTERS[route.api](whole, route)) if route.api in _SPLITTERS else [whole]
