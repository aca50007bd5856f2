"""A scripted reply in each model API's form. It shares no code with what it is there to test."""

import base64
import json
import re
import zlib
from urllib.parse import unquote


def render(request, reply):
    """The content type, and the body: bytes if it is plain, and a list of them if it streams."""
    path, _, query = unquote(request.path).partition("?")
    action = re.split("[/:]", path)[-1]
    named = re.search(r"/(?:model/(.+)/|models/(.+):|deployments/([^/]+))", path)
    asked = {"model": named and named[named.lastindex], **request.body}
    if action in _EMBEDDINGS or "inputText" in asked:
        return "application/json", _dump(_embeddings(action, asked, reply))
    if action in ("count_tokens", "countTokens"):
        return "application/json", _dump({"input_tokens": 100, "totalTokens": 100})
    api, framing = _ACTIONS[action]
    whole, events = api(asked, reply)
    if not ("stream" in action.lower() or asked.get("stream", api is _ollama)):
        return "application/json", _dump(whole)
    if api is _gemini and "alt=sse" not in query:
        pieces = [(b",\r\n" if n else b"[") + _dump(e, indent=2) for n, e in enumerate(events)]
        return "application/json", [*pieces, b"]"]
    kind, write = framing
    return kind, [*map(write, events), *([b"data: [DONE]\n\n"] if api is _chat else [])]


def _dump(value, **options):
    return json.dumps(value, **options).encode()


def _sse(event):
    kind = event.get("type") or event.get("event_type")
    named = f"event: {kind}\n" if kind else ""
    return f"{named}data: {json.dumps(event)}\n\n".encode()


def aws_frame(event, message_type="event"):
    [(kind, payload)] = event.items()
    head = b""
    for name, value in [
        (f":{message_type}-type", kind),
        (":content-type", "application/json"),
        (":message-type", message_type),
    ]:
        head += bytes([len(name)]) + name.encode() + bytes([7, 0, len(value)]) + value.encode()
    rest = head + _dump(payload)
    frame = (len(rest) + 16).to_bytes(4, "big") + len(head).to_bytes(4, "big")
    frame += zlib.crc32(frame).to_bytes(4, "big") + rest
    return frame + zlib.crc32(frame).to_bytes(4, "big")


def _aws_chunk(event):
    return aws_frame({"chunk": {"bytes": base64.b64encode(_dump(event)).decode(), "p": "abcd"}})


def _pieces(text):
    """Up to three."""
    size = max(len(text or "") // 3 + 1, 2)
    return [text[start : start + size] for start in range(0, len(text or ""), size)]


def _usage(reply, **default):
    return default if reply.usage is True else reply.usage or None


def _arguments(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat(asked, reply):
    message = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
    deltas = [{"content": piece} for piece in _pieces(reply.text)] or [{}]
    deltas[0] = message | deltas[0]
    for index, (name, arguments) in enumerate(reply.calls):
        call = {"index": index, "id": f"call_{len(asked['messages'])}_{index}", "type": "function"}
        function = {"name": name, "arguments": _arguments(arguments)}
        message.setdefault("tool_calls", []).append(call | {"function": function})
        deltas.append({"tool_calls": [call | {"function": function | {"arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
            for piece in _pieces(function["arguments"])
        ]
    finish = reply.finish or ("tool_calls" if reply.calls else "stop")
    usage = _usage(reply, prompt_tokens=100, completion_tokens=20, total_tokens=120)
    head = {"id": "scripted", "created": 1, "model": asked["model"]}
    chunk = {**head, "object": "chat.completion.chunk"}
    events = [
        {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        for delta, reason in [*((delta, None) for delta in deltas), ({}, finish)]
    ]
    if (asked.get("stream_options") or {}).get("include_usage"):
        events.append({**chunk, "choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events


def _responses(asked, reply):
    step = len(asked["input"]) if isinstance(asked.get("input"), list) else 1
    part = {"type": "output_text", "text": reply.text or "", "annotations": []}
    part = {"type": "refusal", "refusal": reply.refusal} if reply.refusal else part
    message = {"type": "message", "id": f"msg_{step}", "role": "assistant", "content": [part]}
    output = [message] if reply.text or reply.refusal or not reply.calls else []
    output += [
        {"type": "function_call", "id": f"fc_{step}_{i}", "call_id": f"call_{step}_{i}"}
        | {"name": name, "arguments": _arguments(arguments)}
        for i, (name, arguments) in enumerate(reply.calls)
    ]
    output = [item | {"status": "completed"} for item in output]
    head = {"id": "scripted", "object": "response", "created_at": 1, "model": asked["model"]}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": asked.get("tools", [])}
    usage = _usage(reply, input_tokens=100, output_tokens=20, total_tokens=120)
    whole = {**head, "status": "completed", "output": output, "usage": usage}
    if reply.finish in ("max_output_tokens", "content_filter"):
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reply.finish}}
    begun = {"response": {**head, "status": "in_progress", "output": [], "usage": None}}
    events = [("created", begun), ("in_progress", begun)]
    for index, item in enumerate(output):
        events += [(kind, event | {"output_index": index}) for kind, event in _item_events(item)]
    events.append((whole["status"], {"response": whole}))
    return whole, [
        {"type": f"response.{kind}", **event, "sequence_number": number}
        for number, (kind, event) in enumerate(events)
    ]


def _item_events(item):
    at = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield "output_item.added", {"item": item | {"status": "in_progress", "arguments": ""}}
        for piece in _pieces(item["arguments"]):
            yield "function_call_arguments.delta", at | {"delta": piece}
        yield "function_call_arguments.done", at | {k: item[k] for k in ("name", "arguments")}
    else:
        [part], at = item["content"], at | {"content_index": 0}
        key = "text" if "text" in part else "refusal"
        yield "output_item.added", {"item": item | {"status": "in_progress", "content": []}}
        yield "content_part.added", at | {"part": part | {key: ""}}
        for piece in _pieces(part[key]):
            yield f"{part['type']}.delta", at | {"delta": piece, "logprobs": []}
        yield f"{part['type']}.done", at | {key: part[key], "logprobs": []}
        yield "content_part.done", at | {"part": part}
    yield "output_item.done", {"item": item}


def _messages(asked, reply):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [
        {"type": "tool_use", "id": f"use_{len(asked['messages'])}_{i}", "name": name, "input": a}
        for i, (name, a) in enumerate(reply.calls)
    ]
    normal = "refusal" if reply.refusal else "tool_use" if reply.calls else "end_turn"
    stop = {"stop_reason": reply.finish or normal, "stop_sequence": None}
    usage = _usage(reply, input_tokens=100, output_tokens=20)
    head = {"id": "scripted", "type": "message", "role": "assistant", "model": asked["model"]}
    begun = {**head, "content": [], "usage": usage and {**usage, "output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    for index, block in enumerate(content):
        if block["type"] == "text":
            empty, kind, key, said = {"text": ""}, "text_delta", "text", block["text"]
        else:
            empty, kind, key = {"input": {}}, "input_json_delta", "partial_json"
            said = _arguments(block["input"])
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            *(
                {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}}
                for piece in _pieces(said)
            ),
            {"type": "content_block_stop", "index": index},
        ]
    total = usage and {"output_tokens": usage["output_tokens"]}
    events += [{"type": "message_delta", "delta": stop, "usage": total}, {"type": "message_stop"}]
    return {**head, "content": content, **stop, "usage": usage}, events


def _gemini(asked, reply):
    calls = [{"functionCall": {"name": name, "args": args}} for name, args in reply.calls]
    finish = reply.finish or ("SAFETY" if reply.refusal else "STOP")
    usage = _usage(reply, promptTokenCount=100, candidatesTokenCount=20, totalTokenCount=120)

    def body(parts, counts, **end):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **end}
        head = {"modelVersion": asked["model"], "responseId": "scripted"}
        return {"candidates": [candidate], **head, **({"usageMetadata": counts} if usage else {})}

    *early, last = [{"text": piece} for piece in _pieces(reply.text)] + calls or [{"text": ""}]
    read = usage and dict.fromkeys(("promptTokenCount", "totalTokenCount"), 100)
    events = [*(body([part], read) for part in early), body([last], usage, finishReason=finish)]
    said = [{"text": reply.text or ""}] if reply.text or not calls else []
    return body(said + calls, usage, finishReason=finish), events


def _interactions(asked, reply):
    # With the history on the server, a request is no longer than the one before.
    turn = f"{asked.get('previous_interaction_id', 'i')}_{len(asked['input'])}"
    steps = [{"type": "thought", "signature": "c2ln"}]
    if text := reply.refusal or reply.text:
        steps.append({"type": "model_output", "content": [{"type": "text", "text": text}]})
    steps += [
        {"type": "function_call", "id": f"{turn}_{i}", "name": name, "arguments": given}
        for i, (name, given) in enumerate(reply.calls)
    ]
    head = {"id": turn, "object": "interaction", "model": asked["model"]}
    usage = _usage(reply, total_input_tokens=100, total_output_tokens=20, total_tokens=120)
    status = reply.finish or ("requires_action" if reply.calls else "completed")
    events = [("interaction.created", {"interaction": head | {"status": "in_progress"}})]
    for index, step in enumerate(steps):
        empty = {"type": step["type"]}
        if step["type"] == "function_call":
            empty, pieces = step | {"arguments": {}}, _pieces(_arguments(step["arguments"]))
            deltas = [{"type": "arguments_delta", "arguments": piece} for piece in pieces]
        elif step["type"] == "thought":
            deltas = [step | {"type": "thought_signature"}]
        else:
            deltas = [{"type": "text", "text": piece} for piece in _pieces(text)]
        events += [
            ("step.start", {"index": index, "step": empty}),
            *(("step.delta", {"index": index, "delta": delta}) for delta in deltas),
            ("step.stop", {"index": index}),
        ]
    ended = head | {"status": status, "usage": usage}
    events.append(("interaction.completed", {"interaction": ended}))
    return ended | {"steps": steps}, [{"event_type": kind} | event for kind, event in events]


def _converse(asked, reply):
    content = [{"text": reply.text}] if reply.text else []
    content += [
        {"toolUse": {"toolUseId": f"use_{len(asked['messages'])}_{i}", "name": name, "input": a}}
        for i, (name, a) in enumerate(reply.calls)
    ]
    normal = "content_filtered" if reply.refusal else "tool_use" if reply.calls else "end_turn"
    stop = {"stopReason": reply.finish or normal}
    usage = _usage(reply, inputTokens=100, outputTokens=20, totalTokens=120)
    about = {"metrics": {"latencyMs": 1}, **({"usage": usage} if usage else {})}
    events = [{"messageStart": {"role": "assistant", "p": "abc"}}]
    for index, block in enumerate(content):
        at = {"contentBlockIndex": index, "p": "abcdef"}
        deltas = [{"text": piece} for piece in _pieces(block.get("text"))]
        if call := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            events.append({"contentBlockStart": at | {"start": start}})
            deltas = [{"toolUse": {"input": piece}} for piece in _pieces(_arguments(call["input"]))]
        events += [{"contentBlockDelta": at | {"delta": delta}} for delta in deltas]
        events.append({"contentBlockStop": at})
    whole = {"output": {"message": {"role": "assistant", "content": content}}, **stop, **about}
    return whole, [*events, {"messageStop": stop}, {"metadata": about}]


def _ollama(asked, reply):
    calls = [{"function": {"name": name, "arguments": given}} for name, given in reply.calls]

    def body(text, calls=(), **end):
        message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
        said = {"message": message} if "messages" in asked else {"response": text}
        head = {"model": asked["model"], "created_at": "2025-01-01T00:00:00Z"}
        return {**head, **said, "done": bool(end), **end}

    usage = _usage(reply, prompt_eval_count=100, eval_count=20) or {}
    end = {"done_reason": reply.finish or "stop", **usage}
    events = [body(piece) for piece in _pieces(reply.text)] + [body("", [call]) for call in calls]
    return body(reply.text or "", calls, **end), [*events, body("", **end)]


def _embeddings(action, asked, reply):
    given = asked.get("input", asked.get("requests"))
    vectors = [[0.25, 0.5]] * (len(given) if isinstance(given, list) else 1)
    if action == "embeddings":
        data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
        usage = _usage(reply, prompt_tokens=100, total_tokens=100)
        return {"object": "list", "model": asked["model"], "data": data, "usage": usage}
    return {
        "embed": {"model": asked["model"], "embeddings": vectors, "prompt_eval_count": 100},
        "embedContent": {"embedding": {"values": vectors[0]}},
        "batchEmbedContents": {"embeddings": [{"values": vector} for vector in vectors]},
        "invoke": {"embedding": vectors[0], "inputTextTokenCount": 100},
    }[action]


_EMBEDDINGS = ("embeddings", "embed", "embedContent", "batchEmbedContents")
_SSE, _AWS = ("text/event-stream", _sse), "application/vnd.amazon.eventstream"
_LINES = ("application/x-ndjson", lambda event: _dump(event) + b"\n")
_ACTIONS = {
    "completions": (_chat, _SSE),
    "responses": (_responses, _SSE),
    "interactions": (_interactions, _SSE),
    **dict.fromkeys(("messages", "rawPredict", "streamRawPredict"), (_messages, _SSE)),
    **dict.fromkeys(("invoke", "invoke-with-response-stream"), (_messages, (_AWS, _aws_chunk))),
    **dict.fromkeys(("generateContent", "streamGenerateContent"), (_gemini, _SSE)),
    **dict.fromkeys(("converse", "converse-stream"), (_converse, (_AWS, aws_frame))),
    **dict.fromkeys(("chat", "generate"), (_ollama, _LINES)),
}
