"""What a model answered, from the bytes of its response, and those bytes from an answer."""

import re
from dataclasses import dataclass, field
from typing import Literal

from evalpyramid._records.evidence import Usage
from evalpyramid._records.loose import count, first, items, mapping, mappings, name
from evalpyramid._records.values import Json
from evalpyramid._traces import parts
from evalpyramid._traces.apis.framing import Framing, Unframed, dump, frame, unframe
from evalpyramid._traces.apis.joining import JOINERS, Joined
from evalpyramid._traces.apis.routes import Api, Body, Route
from evalpyramid._traces.apis.splitting import split
from evalpyramid._traces.entries import Entry
from evalpyramid._traces.messages import read_message
from evalpyramid._traces.usage import read_usage

Finish = Literal["complete", "token limit", "refusal", "interrupted"]

# In every API's words. Any other reason is no normal end.
_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "completed", "eos"), "complete"),
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use", "requires_action"), "complete"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "token limit"),
    **dict.fromkeys(("model_context_window_exceeded", "model_length"), "token limit"),
    **dict.fromkeys(("refusal", "content_filter", "content_filtered", "safety"), "refusal"),
    **dict.fromkeys(("guardrail_intervened", "recitation", "blocklist", "spii"), "refusal"),
    **dict.fromkeys(("prohibited_content", "image_safety", "model_armor"), "refusal"),
}
# The Interactions API's counts, by the names that Gemini's other API has for them.
_TOTALS = {
    "total_input_tokens": "promptTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
}
_CUTS = "|".join(word for word, finish in _FINISHES.items() if finish != "complete")
_SIGNS_OF_A_CUT = re.compile(rf'"(?:(?:{_CUTS})"(?!\s*:\s*null)|blockreason)')
_SIGNS_OF_A_CALL = re.compile(
    rb'"(?:(?:tool_?[cC]alls?|function_?[cC]all|toolUse|executableCode|call_id|arguments|bytes)"'
    rb'(?!\s*:\s*(?:null|\[\s*[]\d]))|type"\s*:\s*"\w*(?:_call|tool_use|_request|program|json_delta)")'
    rb"|\\u00[5-7]"  # a letter that is escaped could hide any of those
)
_SIGNS_OF_THE_END = re.compile(
    rb'"(?:finish_reason|finishReason|stop_reason|stopReason)"\s*:\s*"\w|"done"\s*:\s*true'
    rb'|\[DONE]|"message_stop"|output_text\.done"|\.(?:completed|incomplete)"'
)
# As a model writes a call in its text, where the server leaves that to the agent.
_WRITTEN_CALL = (
    r'(?m)"(?:name|tool|action)"\s*:\s*"{0}"\s*[,}}]|<function={0}>|<invoke name="{0}"'
    r"|^Action: *{0}\b"
)


@dataclass
class Reply:
    """A model's response, in no provider's dialect."""

    whole: Json = None  # as the API gives it when it does not stream
    entries: list[Entry] = field(default_factory=list)  # of every choice
    text: str = ""  # of the first choice
    usage: Usage | None = None
    finish: Finish | None = None
    error: str | None = None
    complaint: Body | None = None  # the server's own error, where no status tells of it
    is_whole: bool = False
    unread: str | None = None  # why it may ask for tools that are not among the entries
    # Clients join a streamed name's pieces in different ways, and so might run one of these.
    other_names: frozenset[str] = frozenset()


def may_call_a_tool(data: bytes) -> bool:
    """A sign can lie across two pieces of a stream, so give each with the 64 bytes before it."""
    return _SIGNS_OF_A_CALL.search(data) is not None


def may_end(data: bytes) -> bool:
    """Whether a client could take this piece of a stream for the end of what is said."""
    return _SIGNS_OF_THE_END.search(data) is not None


def writes_a_call(text: str, tool: str) -> bool:
    return tool in text and re.search(_WRITTEN_CALL.format(re.escape(tool)), text) is not None


def may_be_cut_short(text: str) -> bool:
    """Whether a response could have met the token limit or be a refusal, without reading it."""
    return _SIGNS_OF_A_CUT.search(text.lower()) is not None


def read_reply(route: Route, status: int, content_type: str, body: bytes) -> Reply:
    if status >= 300:
        return Reply(error=f"HTTP {status}: {_complaint(body)}".removesuffix(": "), is_whole=True)
    reply = Reply(usage=None if route.api == "aside" else Usage(route.model))
    try:
        _read(reply, route, unframe(body))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        reply.unread = f"the response ({content_type}) is not in this API's form"
    return reply


def _complaint(body: bytes) -> str:
    said = mapping(next(iter(unframe(body.lstrip(b"\0")).values), None))
    message = _error(said) or name(first(said, "message", "Message", "detail"))
    return (message or " ".join(body[:2000].decode(errors="replace").split()))[:500]


def _error_in(value: Body) -> Body | None:
    error = value.get("error") or (value if value.get("type") == "error" else None)
    if value.get("status") == "failed":
        error = error or next(iter(items(value.get("errors"))), None)
    return (mapping(error) or {"message": error}) if error else None


def _error(value: Body) -> str | None:
    error = _error_in(value)
    return str(first(error, "message", "type", "code") or error) if error else None


def _note_error(reply: Reply, holders: list[Body]) -> None:
    if not reply.error and (holder := next(filter(_error_in, holders), None)):
        reply.error, reply.complaint = _error(holder), _error_in(holder)


def _read(reply: Reply, route: Route, found: Unframed) -> None:
    events = mappings(found.values)
    _note_error(reply, events)
    if route.api not in JOINERS:
        _read_other(reply, route, found)
        return
    joined = Joined()
    if found.is_plain and not (route.streams and _is_event(route.api, events[0])):
        joined = Joined(events[0], has_ended=True)
    else:
        JOINERS[route.api](events, joined)
    reply.whole = joined.whole or None
    reply.is_whole = (joined.has_ended or found.is_done) and not found.rest
    said = choices(route.api, joined.whole)
    for position, message in enumerate(said):
        entries = read_message(message | {"role": "assistant"}, verbatim=True)
        reply.entries += [one for one in entries if one.content != "" or one.kind != "assistant"]
        if position == 0:
            reply.text = "".join(one.content for one in entries if one.kind == "assistant")
    reply.other_names = frozenset(joined.names - {"", *(one.name for one in reply.entries)})
    reply.finish = _finish(route.api, joined.whole, said)
    reply.usage = _usage(route, joined.whole)
    _note_error(reply, [joined.whole, *mappings(first(joined.whole, "choices", "steps"))])
    has_only_begun = bool(joined.whole) and not reply.is_whole
    may_be_empty = has_only_begun or bool(reply.error) or reply.finish == "refusal"
    reply.unread = _unread(found, joined, said, reply.entries, may_be_empty)
    if not reply.is_whole:
        reply.error = reply.error or "the response broke off before its end"
        if reply.finish is None:  # what was counted so far is not the total
            reply.usage.output_tokens = reply.usage.reasoning_tokens = reply.usage.cost_usd = None
    if reply.error:
        reply.finish = "interrupted"


def _is_event(api: Api, value: Body) -> bool:
    """Whether a body of one object is a stream's first event, and not a plain answer."""
    is_chunk = any("delta" in choice for choice in mappings(value.get("choices")))
    return is_chunk or "event_type" in value or api in ("ollama", "gemini")


def _read_other(reply: Reply, route: Route, found: Unframed) -> None:
    reply.whole = found.values[0] if found.is_plain else None
    reply.is_whole = bool(found.values) and not found.rest
    if route.api == "other":
        reply.unread = f"responses from {route.name} cannot be read"
    elif not found.is_plain:
        reply.error = reply.error or "the response is not JSON"
    elif route.api == "embeddings" and not reply.error:
        reply.usage, reply.finish = _usage(route, reply.whole), "complete"
        reply.usage.output_tokens = 0


def choices(api: Api, whole: Body) -> list[Body]:
    """What the model said, as a message for each choice. Its parts are the whole's own."""
    if api in ("chat", "completions"):
        listed = mappings(whole.get("choices"))
        return [first(one, "message", "delta") or {"content": one.get("text")} for one in listed]
    if api == "gemini":
        listed = mappings(whole.get("candidates"))
        return [{"content": items(mapping(one.get("content")).get("parts"))} for one in listed]
    if api == "ollama":
        said = {"content": whole.get("response"), "thinking": whole.get("thinking")}
        return mappings([said if "response" in whole else None, whole.get("message")])[-1:]
    if api == "converse":
        return mappings([mapping(whole.get("output")).get("message")])
    if api == "interactions":
        inner = [part for step in mappings(whole.get("steps")) for part in _step_parts(step)]
        return [{"content": inner}] if "steps" in whole or "status" in whole else []
    blocks = whole.get("output" if api == "responses" else "content")
    if not isinstance(blocks, list):
        return []
    spread = (_message_parts(block) if api == "responses" else [block] for block in blocks)
    return [{"content": [part for inner in spread for part in inner]}]


def _step_parts(step: Body) -> list[Json]:
    kind = str(step.get("type"))
    if kind == "model_output":
        return items(step.get("content"))
    if kind.endswith("_call") and kind != "function_call":  # its result is a step of its own
        return [step | {"call_id": step.get("id")}]
    return [] if kind.endswith("_input") else [step]


def _message_parts(item: Body) -> list[Json]:
    if item.get("type", "message" if "content" in item else None) != "message":
        return [item]
    # A compacted conversation repeats what the user said.
    is_said = item.get("role", "assistant") == "assistant" and item.get("content")
    return (items(item["content"]) or [item["content"]]) if is_said else []


def _finish(api: Api, whole: Body, said: list[Body]) -> Finish | None:
    if mapping(whole.get("promptFeedback")).get("blockReason"):
        return "refusal"
    holder = next(iter(mappings(first(whole, "choices", "candidates"))), whole)
    reason = first(holder, "finish_reason", "finishReason", "stop_reason", "stopReason")
    reason = reason or whole.get("done_reason") or ("stop" if whole.get("done") else None)
    if api == "responses" and whole.get("status") != "in_progress":
        reason = mapping(whole.get("incomplete_details")).get("reason") or whole.get("status")
    if api == "interactions" and whole.get("status") != "in_progress":
        reason = "length" if whole.get("status") == "incomplete" else whole.get("status")
    if not reason:
        return None
    refusals = [said[0], *mappings(said[0].get("content"))] if said else []
    if any(one.get("refusal") for one in refusals):
        return "refusal"
    return _FINISHES.get(str(reason).lower(), "interrupted")


def _usage(route: Route, whole: Body) -> Usage:
    counts = first(whole, "usage", "usageMetadata") or whole  # Ollama's are not set apart
    if route.api == "interactions":
        counts = {_TOTALS.get(key, key): value for key, value in counts.items()}
    if route.api == "embeddings":
        each = [mapping(one.get("embeddings")) for one in mappings(whole.get("predictions"))]
        vertex = sum(count(mapping(one.get("statistics")).get("token_count")) or 0 for one in each)
        other = first(counts, "inputTextTokenCount", "total_tokens") or vertex or None
        counts = {"input_tokens": other} | counts
    return read_usage(counts, name(first(whole, "model", "modelVersion")) or route.model)


def _unread(
    found: Unframed, joined: Joined, said: list[Body], entries: list[Entry], may_be_empty: bool
) -> str | None:
    if found.rest and not found.values:
        return "the response is not JSON"
    has_gap = found.has_gap or len(mappings(found.values)) < len(found.values)
    if has_gap or may_call_a_tool(found.rest):
        return "an event of the stream could not be parsed"
    if any(may_call_a_tool(dump(event)) for event in joined.strays):
        return "an event of the stream is of an unknown kind, and may ask for a tool"
    if found.values and not said and (not may_be_empty or may_call_a_tool(dump(joined.whole))):
        return "the response is not in this API's form"
    for message in said:
        for block in mappings(message.get("content")):
            if kind := parts.unknown_kind(block):
                return f"a part of the response is of the unknown kind {kind!r}"
        calls = message.get("tool_calls") or []
        if mappings(calls) != calls:
            return "the response's tool calls are not in this API's form"
    if any(entry.kind == "request" and not entry.name for entry in entries):
        return "a tool call has no name"
    return None


def write_reply(route: Route, whole: Json, content_type: str) -> bytes:
    """A client reads what it asked for, so the content type only chooses among streams."""
    if not route.streams:
        return dump(whole)
    framing: Framing = "events"
    if route.api == "ollama":
        framing = "lines"
    elif "text/event-stream" not in content_type and route.name.startswith("/model/"):
        framing = "aws"
    elif "text/event-stream" not in content_type and route.api == "gemini":
        framing = "events" if route.name.endswith("alt=sse") else "array"
    return frame(split(route, whole), framing)
