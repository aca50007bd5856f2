"""What each API sends when its model fails: an error, or an answer that is of no use."""

import copy
import json

from evalpyramid._records.loose import first, mapping, mappings
from evalpyramid._records.values import Json
from evalpyramid._traces import parts
from evalpyramid._traces.apis.framing import dump
from evalpyramid._traces.apis.joining import JOINERS
from evalpyramid._traces.apis.replies import choices
from evalpyramid._traces.apis.routes import Api, Body, Route

_REFUSAL = "I'm sorry, but I can't help with that."
# The key of the reason for finishing, and its values for the token limit and for a refusal.
_REASONS: dict[Api, tuple[str, str, str]] = {
    "chat": ("finish_reason", "length", "stop"),
    "completions": ("finish_reason", "length", "content_filter"),
    "responses": ("status", "incomplete", "completed"),
    "messages": ("stop_reason", "max_tokens", "refusal"),
    "gemini": ("finishReason", "MAX_TOKENS", "SAFETY"),
    "converse": ("stopReason", "max_tokens", "content_filtered"),
    # These have no way to mark a refusal.
    "ollama": ("done_reason", "length", "stop"),
    "interactions": ("status", "incomplete", "completed"),
}
# The error's type at OpenAI, Anthropic, Google and Bedrock.
_ERRORS = {
    400: "invalid_request_error invalid_request_error INVALID_ARGUMENT ValidationException",
    429: "rate_limit_exceeded rate_limit_error RESOURCE_EXHAUSTED ThrottlingException",
    500: "server_error api_error INTERNAL InternalServerException",
    503: "server_error api_error UNAVAILABLE ServiceUnavailableException",
    504: "timeout timeout_error DEADLINE_EXCEEDED ModelTimeoutException",
    529: "server_error overloaded_error UNAVAILABLE ServiceUnavailableException",
}


def error_reply(route: Route, status: int, message: str) -> bytes:
    openai, anthropic, google, aws = _ERRORS.get(
        status, _ERRORS[500 if status > 500 else 400]
    ).split()
    if route.name.startswith("/model/"):
        return dump({"message": message, "code": aws, "__type": aws})
    if route.api == "messages" or route.name.startswith("/messages"):
        return dump({"type": "error", "error": {"type": anthropic, "message": message}})
    if route.name.startswith("/api/"):
        return dump({"error": message})
    if route.api == "gemini" or route.name.startswith("/models/"):
        return dump({"error": {"code": status, "message": message, "status": google}})
    return dump({"error": {"message": message, "type": openai, "param": None, "code": openai}})


def with_fault(route: Route, whole: Json, kind: str) -> Json | None:
    """A copy with the "token limit", a "refusal" or "malformed arguments"; None if it cannot be."""
    api, whole = route.api, copy.deepcopy(mapping(whole))
    said = choices(api, whole) if api in JOINERS else []
    if kind == "malformed arguments":
        calls = [call for message in said for call in _calls(message)[:1]]
        for call in calls:
            _cut_arguments(call)
        return whole if calls else None
    for holder, message in zip(_holders(whole), said, strict=False):
        key, at_limit, refused = _REASONS[api]
        holder[key] = refused if kind == "refusal" else at_limit
        if kind == "refusal":
            _say(api, holder, "" if api in ("messages", "gemini", "completions") else _REFUSAL)
            _mark_refusal(api, holder)
        else:
            _cut(api, holder, message)
    return whole if said else None


def _holders(whole: Body) -> list[Body]:
    """What has the reason for finishing, for each choice."""
    return mappings(first(whole, "choices", "candidates")) or [whole]


def _calls(message: Body) -> list[Body]:
    """The objects that hold the arguments of the agent's own tools."""
    found = [call.get("function") for call in mappings(message.get("tool_calls"))]
    for part in [message, *mappings(message.get("content"))]:
        is_call = part.get("type") in ("function_call", "tool_use")
        found.append(part if is_call else first(part, "function_call", "functionCall", "toolUse"))
    return mappings(found)


def _cut_arguments(call: Body) -> None:
    key = next((key for key in ("arguments", "input") if key in call), "args")
    given = call.get(key)
    text = (given if isinstance(given, str) else json.dumps(given or {})).strip()
    cut = text[: len(text) // 2] or "{"
    call[key] = cut if isinstance(given, str) else {"INVALID_JSON": cut}


def _cut(api: Api, holder: Body, message: Body) -> None:
    content = message.get("content")
    blocks = content if isinstance(content, list) else [content]
    spoken = (entry for block in blocks for entry in parts.read_part(block, "assistant"))
    text = "".join(entry.content for entry in spoken if entry.kind == "assistant")
    calls = _calls(message)
    # Calls come after the text. Only OpenAI's APIs hand over one that is unfinished.
    if text or not calls or api not in ("chat", "responses"):
        _say(api, holder, text[: len(text) // 2])
    elif api == "chat":
        _cut_arguments(calls[0])
        message |= {"tool_calls": message["tool_calls"][:1]} if message.get("tool_calls") else {}
    else:
        _cut_arguments(calls[0])
        holder["output"] = holder["output"][: holder["output"].index(calls[0]) + 1]
    if api == "responses":
        holder["incomplete_details"] = {"reason": "max_output_tokens"}
        holder["output"][-1]["status"] = "incomplete"


def _say(api: Api, holder: Body, text: str) -> None:
    """Put this text in the place of all that was said."""
    message = {"role": "assistant", "content": text}
    blocks = [{"text": text}] if text else []
    if api == "responses":
        part = {"type": "output_text", "text": text, "annotations": []}
        item = {"type": "message", "id": f"msg_{holder.get('id')}", "status": "completed"}
        holder |= {"output": [item | message | {"content": [part]}], "incomplete_details": None}
    elif api == "messages":
        holder["content"] = [{"type": "text"} | block for block in blocks]
    elif api == "interactions":
        holder["steps"] = [{"type": "model_output", "content": [{"type": "text", "text": text}]}]
    elif api == "gemini":
        holder["content"] = {"role": "model"} | ({"parts": blocks} if blocks else {})
    elif api == "converse":
        holder["output"] = {"message": message | {"content": blocks}}
    elif "message" in holder:
        holder["message"] = message
    else:
        holder["response" if api == "ollama" else "text"] = text


def _mark_refusal(api: Api, holder: Body) -> None:
    if api == "chat":
        holder["message"] = {"role": "assistant", "content": None, "refusal": _REFUSAL}
    elif api == "responses":
        holder["output"][0]["content"] = [{"type": "refusal", "refusal": _REFUSAL}]
    elif api == "gemini":
        del holder["content"]
