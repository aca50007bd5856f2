"""A span, in no exporter's format, and what it says: its messages, tool call and token counts."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from evalpyramid._records.evidence import NO_RESULT, ToolSpec, Usage
from evalpyramid._records.loose import (
    amount,
    count,
    first,
    from_python,
    items,
    mapping,
    mappings,
    name,
    unpacked,
)
from evalpyramid._records.values import Json
from evalpyramid._traces import parts
from evalpyramid._traces.entries import Entry, arguments
from evalpyramid._traces.messages import (
    is_message,
    read_message,
    read_messages,
    read_request,
    read_response,
    read_tools,
)
from evalpyramid._traces.spans import names

_DUMP = re.compile(r"\s*([{\[<]|[A-Za-z_.]+\(|\w+=|None$|null$)")  # cut JSON, or a repr
_MID_SENTENCE = re.compile(r"[ ,.;:!?]")
_QUESTIONS = ("input", "query", "question", "message", "prompt", "task", "inputs")
_ANSWERS = ("output", "answer", "final_output", "response", "result", "raw", "outputs", "text")


@dataclass
class SpanEvent:
    """Something that a span logged on its way."""

    name: str
    attributes: dict[str, Json] = field(default_factory=dict)


@dataclass
class Span:
    """One timed operation of a trace."""

    id: str
    parent: str | None
    trace: str
    name: str
    start: int  # nanoseconds since 1970
    end: int
    attributes: dict[str, Json] = field(default_factory=dict)  # under flat, dotted names
    events: list[SpanEvent] = field(default_factory=list)
    error: str | None = None  # the status message of a span that failed; it may be empty
    rest: dict[str, Json] = field(default_factory=dict)  # what else a file has of it
    unread: str | None = None  # why that file may lack a call of its trace

    def __post_init__(self) -> None:
        if self.parent and self.parent.removeprefix("0x") == "0" * 16:  # OpenTelemetry's "none"
            self.parent = None


def with_events(span: Span) -> Span:
    """With attributes that were sent as events, and events that were sent as an attribute."""
    listed = mappings(unpacked(span.attributes.get(names.EVENTS_ATTRIBUTE)))
    events = span.events + [SpanEvent(str(one.get(names.EVENT_NAME)), one) for one in listed]
    attributes = dict(span.attributes)
    for event in events:
        if event.name in names.ATTRIBUTE_EVENTS:
            attributes |= event.attributes
    return replace(span, attributes=attributes, events=events)


def _indexed(span: Span, prefixes: tuple[str, ...]) -> list[Json]:
    """A list that was flattened into attributes, put together again."""
    for prefix in prefixes:
        within = {
            key[len(prefix) + 1 :]: value
            for key, value in _flattened(span, prefix).items()
            if key.startswith(prefix + ".")
        }
        tree = _tree(within, names.WRAPPERS)
        whole = {key: value for key, value in tree.items() if key.isdecimal()}
        if found := items(_lists(whole) or unpacked(span.attributes.get(prefix))):
            return [mapping(one).get("message", one) for one in found]
    return []


def nested(attributes: dict[str, Json]) -> Json:
    """Dotted names as objects and lists, so that a call's name and arguments are side by side."""
    longest_first = dict(sorted(attributes.items(), key=lambda one: -len(one[0])))
    return _lists(_tree(longest_first, {"message_content"}))


def _tree(attributes: dict[str, Json], wrappers: set[str]) -> dict[str, Json]:
    tree: dict[str, Json] = {}
    for key, value in attributes.items():
        *path, last = [step for step in key.split(".", 15) if step not in wrappers] or [""]
        branch = tree
        for step in path:
            branch = mapping(branch.setdefault(step, {}))
        branch.setdefault(last, value)
    return tree


def _flattened(span: Span, prefix: str) -> dict[str, Json]:
    """Phoenix has the list whole, with dotted names in it or with each part in a wrapper."""
    listed = mappings(unpacked(span.attributes.get(prefix)))
    wrappers = names.WRAPPERS if prefix.startswith("llm.") else ()
    if not any("." in key or key in wrappers for one in listed for key in one):
        return span.attributes
    return dict(_leaves(prefix, listed))


def _leaves(path: str, value: Json) -> Iterator[tuple[str, Json]]:
    if not isinstance(value, list | dict) or path.endswith(("arguments", ".content", "schema")):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(f"{path}.{key}", item)


def _lists(tree: Json) -> Json:
    if not isinstance(tree, dict):
        return tree
    if tree and all(key.isdecimal() for key in tree):
        return [_lists(tree[key]) for key in sorted(tree, key=lambda key: (len(key), key))]
    return {key: _lists(value) for key, value in tree.items()}


def _message(fields: Json, role: str) -> dict[str, Json]:
    """Attributes hold text alone, so content that was a list of blocks arrives as JSON."""
    message = {"role": role, **mapping(fields)}
    blocks = unpacked(message.get("content"))
    known = {"type", "text", "toolUse", "toolResult", "reasoningContent"}
    if items(blocks) and all(not known.isdisjoint(mapping(block)) for block in blocks):
        kinds = {entry.kind for block in blocks for entry in parts.read_part(block, "user")}
        has_text = any("text" in block for block in blocks)
        if "result" in kinds or (message["role"] != "tool" and (has_text or kinds != {"user"})):
            message["content"] = blocks
    return message | {"tool_calls": unpacked(message.get("tool_calls"))}


def _body(event: SpanEvent) -> dict[str, Json]:
    return event.attributes | mapping(unpacked(event.attributes.get(names.EVENT_BODY)))


def _choice(span: Span) -> dict[str, Json] | None:
    body = next((_body(event) for event in span.events if event.name == names.CHOICE_EVENT), None)
    if body is None:
        return None
    said = body.get("message", body)
    inner = mapping(unpacked(said))
    whole = not {"role", "content", "tool_calls"}.isdisjoint(inner)
    return {"tool_calls": body.get("tool_calls"), **(inner if whole else {"content": said})}


def _candidates_in(span: Span) -> Iterator[list[Entry]]:
    yield read_messages([_message(one, "user") for one in _indexed(span, names.INDEXED_IN)])
    yield read_request(unpacked(first(span.attributes, *names.MESSAGES_IN)))
    yield read_messages(
        [
            _message(_body(event), names.MESSAGE_EVENTS[event.name])
            for event in span.events
            if event.name in names.MESSAGE_EVENTS
        ]
    )


def messages_in(span: Span, *, bodies: bool = True) -> list[Entry]:
    found = next(filter(None, _candidates_in(span)), [])
    if bodies and not any(entry.kind != "system" for entry in found):
        body = unpacked(first(span.attributes, *names.BODY_IN, *names.MESSAGES_IN))
        found += [Entry("user", body)] if isinstance(body, str) else read_request(body)
    system = unpacked(span.attributes.get(names.SYSTEM))
    return read_message({"role": "system", "content": system}) + found


def _candidates_out(span: Span) -> Iterator[list[Entry]]:
    listed = unpacked(first(span.attributes, *names.MESSAGES_OUT))
    yield read_response(listed)
    indexed = [_message(one, "assistant") for one in _indexed(span, names.INDEXED_OUT)]
    yield read_messages(_joined_chunks(indexed))
    if (choice := _choice(span)) is not None:
        yield read_message(_message(choice, "assistant"))


def _joined_chunks(said: list[dict[str, Json]]) -> list[dict[str, Json]]:
    """A stream may be kept as a message for each chunk, which begin as no message does."""
    texts = [one.get("content") or "" for one in said]
    is_text = all(isinstance(text, str) for text in texts)
    if not is_text or any(one["role"] != "assistant" or one["tool_calls"] for one in said):
        return said
    is_streamed = any(map(_MID_SENTENCE.match, texts[1:]))
    return [said[0] | {"content": "".join(texts)}] if is_streamed else said


def messages_out(span: Span, *, bodies: bool = True) -> list[Entry]:
    found = next(filter(None, _candidates_out(span)), [])
    if bodies and not found:
        raw = first(span.attributes, *names.BODY_OUT, *names.MESSAGES_OUT)
        found = read_response(unpacked(raw))
        if not found and raw not in (None, "", "{}"):  # plain text, or a structured answer
            text = raw if isinstance(raw, str) else json.dumps(raw, default=str)
            found = [Entry("assistant", text)]
        listed = {entry.id for entry in found if entry.kind == "request"}
        calls = map(parts.request, mappings(unpacked(first(span.attributes, *names.CALLS_OUT))))
        found += [call for call in calls if call.id not in listed]
    return found


def question(span: Span) -> str | None:
    """The user's message, if a span round the whole agent has it in plain words."""
    value = unpacked(first(span.attributes, *names.INPUT))
    asked = [e for e in messages_in(span, bodies=False) or read_request(value) if e.kind == "user"]
    return str(asked[-1].content) if asked else _words(value, _QUESTIONS)


def answer(span: Span) -> str | None:
    value = from_python(first(span.attributes, *names.OUTPUT))
    said = messages_out(span, bodies=False) or read_response(value)
    said = [entry for entry in said if entry.kind not in ("model", "thought")]
    if said:
        return str(said[-1].content) if said[-1].kind == "assistant" else None
    return _words(value, _ANSWERS)


def _words(value: Json, keys: tuple[str, ...]) -> str | None:
    for _ in range(3):
        if isinstance(value, dict):
            value = first(value, *keys)
    if isinstance(value, str) and value.startswith('"'):
        quoted = unpacked(f"[{value}]")
        value = quoted[0] if len(items(quoted)) == 1 else value
    return value if isinstance(value, str) and value.strip() and not _DUMP.match(value) else None


def failure(span: Span) -> str | None:
    if span.error is None:
        return None
    sources = [*(event.attributes for event in span.events), span.attributes]
    causes = (name(first(source, *names.EXCEPTION)) for source in sources)
    return span.error or next(filter(None, causes), "the span has an error status")


def tool_call(span: Span) -> tuple[Entry, Entry]:
    """The request and the result that a tool's span records."""
    tool = name(first(span.attributes, *names.TOOL_NAME, names.ENTITY_NAME))
    tool = tool or span.name.removeprefix("execute_tool ").removesuffix(".tool")
    sent = [e.attributes.get("content") for e in span.events if e.name == names.TOOL_EVENT]
    sent += [entry.content for entry in messages_in(span, bodies=False) if entry.kind == "request"]
    given = first(span.attributes, *names.TOOL_ARGUMENTS)
    given = _unwrapped(arguments(next(iter(sent), None) if given is None else given), span)
    result = _tool_result(span)
    result.error = failure(span) or result.error
    call_id = name(first(span.attributes, *names.TOOL_CALL_ID)) or result.id
    return Entry("request", given, tool, call_id), result


def _unwrapped(given: Json, span: Span) -> Json:
    """A decorator records how Python called the function, round the arguments themselves."""
    keys = mapping(given).keys()
    if "input_str" in keys:
        return mapping(given.get("inputs")) or arguments(given["input_str"])
    if not {"args", "kwargs"} <= keys:
        return given
    declared = mapping(unpacked(span.attributes.get(names.TOOL_PARAMETERS)))
    parameters, positional = (
        list(mapping(declared.get("properties")) or declared),
        items(given["args"]),
    )
    if len(positional) > len(parameters):
        return json.dumps(given, default=str)  # as text, so that the model's request is preferred
    return dict(zip(parameters, positional, strict=False)) | mapping(given["kwargs"])


def sole_input(given: Json) -> dict[str, Json] | None:
    """The arguments, if they are under one key `input`, as an object or as Python prints one."""
    inner = from_python(given["input"]) if list(mapping(given)) == ["input"] else None
    return inner if isinstance(inner, dict) else None


def answers_a_call(span: Span) -> bool:
    """Whether all its output is a result of the tool that it is named for, as in LangChain."""
    fields = mapping(mapping(unpacked(first(span.attributes, *names.OUTPUT))).get("kwargs"))
    return "tool_call_id" in fields and fields.get("name") == span.name


def _tool_result(span: Span) -> Entry:
    value = first(span.attributes, *names.TOOL_RESULT)
    if value is None:
        said = [entry for entry in messages_out(span, bodies=False) if entry.kind != "model"]
        return replace(said[0], kind="result") if said else Entry("result", NO_RESULT)
    inner = mapping(unpacked(value))
    inner = mapping(inner.get("output")) or inner
    if "tool_call_id" in mapping(first(inner, "kwargs", "data")) | inner and is_message(inner):
        return next(iter(read_message(inner)), Entry("result", value))  # a LangChain ToolMessage
    failed = inner.get("isError") is True  # as an MCP server says it
    return Entry("result", value, error=str(parts.result(inner).error) if failed else None)


def tools_offered(span: Span) -> list[ToolSpec]:
    body = mapping(unpacked(first(span.attributes, *names.BODY_IN)))
    found = first(span.attributes, *names.TOOL_DEFINITIONS) or _indexed(span, names.INDEXED_TOOLS)
    return list(read_tools(found or (mapping(body.get("config")) | body).get("tools")))


def usage(span: Span) -> Usage:
    attributes = span.attributes
    found = Usage(
        model=name(first(attributes, *names.MODEL)),
        provider=name(first(attributes, *names.PROVIDER)),
        input_tokens=count(first(attributes, *names.INPUT_TOKENS)),
        output_tokens=count(first(attributes, *names.OUTPUT_TOKENS)),
        cache_read_tokens=count(first(attributes, *names.CACHE_READ_TOKENS)),
        cache_write_tokens=count(first(attributes, *names.CACHE_WRITE_TOKENS)),
        reasoning_tokens=count(first(attributes, *names.REASONING_TOKENS)),
        cost_usd=amount(first(attributes, *names.COST)),
    )
    cached = (found.cache_read_tokens or 0) + (found.cache_write_tokens or 0)
    if found.input_tokens is not None and cached > found.input_tokens:
        found.input_tokens += cached  # it was passed on as Anthropic counts it, without the cache
    return found
