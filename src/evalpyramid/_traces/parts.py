"""One part of a message: an Anthropic block, a Responses item, a GenAI, Gemini or Bedrock part."""

import json
from collections.abc import Callable, Iterator

from evalpyramid._records.evidence import NO_RESULT
from evalpyramid._records.loose import first, items, mapping, mappings, name
from evalpyramid._records.values import Json
from evalpyramid._traces.entries import Entry, Kind, arguments

Part = dict[str, Json]

_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_NAMES = ("name", "function_name", "toolName", "tool_name")
_TEXTS = {"text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"}
_REQUESTS = {"function_call", "custom_tool_call", "tool_call", "tool-call", "server_tool_call"}
_RESULT_ENDINGS = ("tool_result", "_call_output", "tool_call_response", "tool-result")
_UNSPOKEN = {"redacted_thinking", "mcp_list_tools", "item_reference", "compaction", "step-start"}


def request(call: Part) -> Entry:
    inner = mapping(first(call, "function", "custom")) or call
    given = first(inner, "arguments", "args", "input")
    tool = name(first(inner, *_NAMES)) or name(call.get("function"))
    return Entry("request", arguments(given), tool, name(first(call, *_IDS)))


def result(part: Part) -> Entry:
    key = next((key for key in ("content", "output", "response", "result") if key in part), None)
    content = result_content(part[key]) if key else NO_RESULT
    flag = first(part, "error", "is_error", "isError") or part.get("status") in ("error", "failed")
    error = None
    if flag:
        said = mapping(flag).get("message", flag)
        error = next((text for text in (said, content) if isinstance(text, str) and text), None)
        error = error or (json.dumps(part[key], default=str) if key else "the tool failed")
    tool = name(first(part, *_NAMES, "function"))
    return Entry("result", content, tool, name(first(part, *_IDS)), error)


def result_content(content: Json) -> Json:
    """Text blocks as their text, and anything else as it is."""
    blocks = items(content)
    if blocks and all(_is_text_block(block) for block in blocks):
        return "\n".join(block["text"] for block in blocks)
    return content


def _is_text_block(block: Json) -> bool:
    is_text = name(mapping(block).get("type")) in _TEXTS or list(mapping(block)) == ["text"]
    return is_text and isinstance(block.get("text"), str)


def _hosted_call(item: Part, kind: str) -> Iterator[Entry]:
    """A tool that the provider ran itself, so one item holds the request and the result."""
    given = {key: item[key] for key in ("queries", "code") if key in item}
    given = first(item, "arguments", "action", "operation") or given
    tool = name(item.get("name")) or kind.removesuffix("_call")
    yield Entry("request", arguments(given), tool, name(first(item, *_IDS)))
    if "call_id" not in item:
        output = first(item, "output", "outputs", "results", "result")
        yield result(item | {"name": tool} | ({} if output is None else {"content": output}))


def _thought(part: Part) -> Iterator[Entry]:
    said = (
        first(part, "thinking", "reasoning", "text") or part.get("content") or part.get("summary")
    )
    if isinstance(said, list):
        said = "\n".join(str(block.get("text", "")) for block in mappings(said))
    if said and not part.get("redacted"):
        yield Entry("thought", said)


# Gemini and Bedrock name a part by its one key.
_KEYED: dict[str, Callable[[Part], Entry]] = {
    **dict.fromkeys(("function_call", "functionCall"), lambda call: request({"args": {}} | call)),
    "toolUse": request,
    **dict.fromkeys(("function_response", "functionResponse", "toolResult"), result),
}


def is_item(value: Part) -> bool:
    """Whether this is a part that stands alone in a list of messages, as in Responses."""
    kind = str(value.get("type"))
    return kind.endswith(("_call", "_call_output")) or kind in {"reasoning", *_UNSPOKEN}


def is_block(value: Json) -> bool:
    """Whether this is a part of a model's content, and not data that the model wrote."""
    kind = name(mapping(value).get("type"))
    return (
        _is_text_block(value)
        or kind in {"tool_use", "thinking", *_REQUESTS}
        or ("toolCallId" in mapping(value))
    )


def read_part(part: Json, speaker: Kind) -> Iterator[Entry]:
    if not isinstance(part, dict):
        yield Entry(speaker, "" if part is None else str(part))
        return
    kind = str(part.get("type") or "")
    if key := next((key for key in _KEYED if isinstance(part.get(key), dict)), None):
        yield _KEYED[key](part[key])
    elif kind in _REQUESTS or kind.endswith("tool_use") or "toolCallType" in part:
        yield request(part)
        if "result" in part:  # Inspect's record of a tool that the provider ran
            yield result(part)
    elif kind.endswith(_RESULT_ENDINGS):
        yield result(part)
    elif kind.endswith("_call"):
        yield from _hosted_call(part, kind)
    elif kind in ("thinking", "reasoning") or part.get("thought") is True:
        yield from _thought(part)
    elif "reasoningContent" in part:
        yield from _thought(mapping(mapping(part["reasoningContent"]).get("reasoningText")))
    elif kind in _TEXTS or (not kind and "text" in part):
        said = first(part, "text", "content", "refusal")
        yield Entry(speaker, str(mapping(said).get("value", said or "")))
    elif kind not in _UNSPOKEN:
        yield Entry(speaker, f"[{kind or next(iter(part), 'attachment')}]")
