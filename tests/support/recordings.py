"""One invented exchange, written out in each format that `import` reads."""

import json

QUESTION, ANSWER, RESULT = "Where is order 42?", "It ships today.", "packed"
ARGUMENTS = {"order": 42}
WRITTEN = json.dumps(ARGUMENTS)
SECOND = 10**9
START = 1_750_000_000 * SECOND

USER = {"role": "user", "content": QUESTION}
ASKS = {
    "role": "assistant",
    "tool_calls": [{"id": "c1", "function": {"name": "lookup", "arguments": WRITTEN}}],
}
TOLD = {"role": "tool", "tool_call_id": "c1", "content": RESULT}
SAYS = {"role": "assistant", "content": ANSWER}
CHAT = [USER, ASKS, TOLD, SAYS]
TOOL = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "lookup",
    "gen_ai.tool.call.arguments": WRITTEN,
    "gen_ai.tool.call.result": RESULT,
}


def span(id, start, end, attributes, parent=None, events=(), trace="t1", **more):
    return {
        "trace_id": trace,
        "span_id": id,
        "parent_span_id": parent,
        "name": id,
        "start_time": START + start * SECOND,
        "end_time": START + end * SECOND,
        "attributes": attributes,
        "events": [{"name": name, "attributes": fields} for name, fields in events],
        **more,
    }


def model(heard, said, **more):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(heard),
        "gen_ai.output.messages": json.dumps([said]),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 2,
        **more,
    }


def _typed(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": _pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [_typed(item) for item in value]}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def _pairs(fields):
    return [{"key": key, "value": _typed(value)} for key, value in fields.items()]


def _otlp(spans, logs=()):
    listed = [
        {
            "traceId": one["trace_id"],
            "spanId": one["span_id"],
            "startTimeUnixNano": str(one["start_time"]),
            "endTimeUnixNano": str(one["end_time"]),
            "attributes": _pairs(one["attributes"]),
        }
        for one in spans
    ]
    records = [
        {"traceId": "t1", "spanId": id, "eventName": name, "body": _typed(body)}
        for id, name, body in logs
    ]
    return {
        "resourceSpans": [{"scopeSpans": [{"spans": listed}]}],
        "resourceLogs": [{"scopeLogs": [{"logRecords": records}]}],
    }


def _jaeger(spans):
    def tags(fields):
        return [{"key": key, "value": value} for key, value in fields.items()]

    listed = [
        {
            "traceID": "t1",
            "spanID": one["span_id"],
            "startTime": one["start_time"] // 1000,
            "duration": (one["end_time"] - one["start_time"]) // 1000,
            "tags": tags(one["attributes"]),
            "logs": [
                {"fields": tags({"event": e["name"], **e["attributes"]})} for e in one["events"]
            ],
        }
        for one in spans
    ]
    return {"data": [{"traceID": "t1", "spans": listed}]}


def observation(id, kind, second, given, output):
    moment = f"2025-06-15T10:00:0{second}Z"
    times = {"startTime": moment, "endTime": moment, "parentObservationId": None}
    return {"id": id, "name": id, "type": kind, "input": given, "output": output, **times}


def _langchain(kind, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", kind], "kwargs": fields}


SPANS = [
    span("m1", 0, 1, model([USER], ASKS)),
    span("tool", 1, 2, TOOL),
    span("m2", 2, 3, model(CHAT[:3], SAYS)),
]
_CHAT_SPAN = {"gen_ai.operation.name": "chat"}
_USE = {"type": "tool_use", "id": "c1", "name": "lookup", "input": ARGUMENTS}
_BEDROCK = [{"toolUse": {"toolUseId": "c1", "name": "lookup", "input": ARGUMENTS}}]
_EVENTS = [
    span(
        "m1",
        0,
        1,
        _CHAT_SPAN,
        events=[
            ("gen_ai.user.message", {"content": json.dumps([{"text": QUESTION}])}),
            ("gen_ai.choice", {"message": json.dumps(_BEDROCK)}),
        ],
    ),
    span(
        "tool",
        1,
        2,
        {"gen_ai.tool.name": "lookup"},
        events=[
            ("gen_ai.tool.message", {"content": WRITTEN}),
            ("gen_ai.choice", {"message": json.dumps([{"text": RESULT}])}),
        ],
    ),
    span("m2", 2, 3, _CHAT_SPAN, events=[("gen_ai.choice", {"message": ANSWER})]),
]
_INSPECT = [
    {"role": "user", "content": "attachment://q"},
    {
        "role": "assistant",
        "tool_calls": [{"id": "c1", "function": "lookup", "arguments": ARGUMENTS}],
    },
    {
        "id": "m3",
        "role": "tool",
        "tool_call_id": "c1",
        "content": [{"type": "text", "text": RESULT}],
    },
    {
        "role": "assistant",
        "content": [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": ANSWER}],
    },
]
_OBSERVATIONS = [
    observation("m1", "GENERATION", 1, [USER], [_USE]),
    observation("lookup", "TOOL", 2, ARGUMENTS, RESULT),
    observation("m2", "GENERATION", 3, CHAT[:3], ANSWER),
]

RECORDINGS = {
    "chat list": CHAT,
    "chat with a named agent": [USER, ASKS | {"role": "planner"}, TOLD, SAYS],
    "chat body": {"messages": CHAT},
    "chat function_call": [
        USER,
        {"role": "assistant", "function_call": {"name": "lookup", "arguments": WRITTEN}},
        {"role": "function", "name": "lookup", "content": RESULT},
        SAYS,
    ],
    "chat request log": [
        {"request": {"messages": [USER]}, "response": {"choices": [{"message": ASKS}]}},
        {"request": {"messages": CHAT[:3]}, "response": {"choices": [{"message": SAYS}]}},
    ],
    "responses hosted tool": {
        "request": {"input": QUESTION},
        "response": {
            "object": "response",
            "output": [
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
                {"type": "mcp_call", "name": "lookup", "arguments": WRITTEN, "output": RESULT},
                {
                    "type": "message",
                    "role": "assistant",
                    "content": [{"type": "output_text", "text": ANSWER}],
                },
            ],
        },
    },
    "anthropic server tool": {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            USER,
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "Let me look."},
                    _USE | {"type": "mcp_tool_use"},
                    {"type": "mcp_tool_result", "tool_use_id": "c1", "content": RESULT},
                    {"type": "text", "text": ANSWER[:8], "citations": []},
                    {"type": "text", "text": ANSWER[8:]},
                ],
            },
        ],
    },
    "langchain dumpd": [
        _langchain("HumanMessage", content=QUESTION),
        _langchain(
            "AIMessage",
            content=[_USE],
            tool_calls=[{"name": "lookup", "args": ARGUMENTS, "id": "c1"}],
        ),
        _langchain("ToolMessage", content=RESULT, tool_call_id="c1", id="m3"),
        _langchain("AIMessageChunk", content=ANSWER),
    ],
    "langchain messages_to_dict": [
        {"type": kind, "data": {"content": "", **{k: v for k, v in one.items() if k != "role"}}}
        for kind, one in zip(("human", "ai", "tool", "ai"), CHAT, strict=True)
    ],
    "spans": SPANS[::-1],
    "spans with no tool span": {"spans": [SPANS[0], SPANS[2]]},
    "spans with a renamed tool": [
        *SPANS[::2],
        span("tool", 1, 2, TOOL | {"gen_ai.tool.name": "shop.lookup_order"}),
    ],
    "spans of the last request alone": [SPANS[2]],
    "span of the agent alone": [
        span(
            "a",
            0,
            3,
            model([USER], SAYS)
            | {"gen_ai.operation.name": "invoke_agent", "gen_ai.output.messages": CHAT[1:]},
        )
    ],
    "spans with message events": _EVENTS,
    "spans of decorators": [
        span(
            "root",
            0,
            3,
            {"input.value": json.dumps({"task": QUESTION}), "output.value": ANSWER},
            None,
        ),
        span(
            "lookup",
            1,
            2,
            {
                "openinference.span.kind": "TOOL",
                "tool.parameters": '{"order": {"type": "integer"}}',
                "input.value": '{"args": [42], "kwargs": {}}',
                "output.value": RESULT,
            },
            "root",
        ),
    ],
    "otlp": _otlp(SPANS),
    "otlp with log records": _otlp(
        [span("m1", 0, 1, _CHAT_SPAN), span("m2", 2, 3, _CHAT_SPAN)],
        [
            ("m1", "gen_ai.user.message", {"content": QUESTION}),
            ("m1", "gen_ai.choice", {"index": 0, "message": {"tool_calls": ASKS["tool_calls"]}}),
            ("m2", "gen_ai.tool.message", {"id": "c1", "content": RESULT}),
            ("m2", "gen_ai.choice", {"index": 0, "message": {"content": ANSWER}}),
        ],
    ),
    "tempo": {"trace": _otlp(SPANS)},
    "jaeger": _jaeger(_EVENTS),
    "langfuse api": {
        "id": "t1",
        "timestamp": "2025-06-15T10:00:00Z",
        "observations": _OBSERVATIONS,
    },
    "langfuse observations": {"data": [one | {"traceId": "t1"} for one in _OBSERVATIONS]},
    "atif": {
        "schema_version": "ATIF-v1.6",
        "agent": {"name": "shop"},
        "steps": [
            {"source": "user", "message": [{"type": "text", "text": QUESTION}]},
            {
                "source": "agent",
                "message": "",
                "tool_calls": [
                    {"tool_call_id": "c1", "function_name": "lookup", "arguments": ARGUMENTS}
                ],
                "observation": {"results": [{"content": RESULT}]},
            },
            {"source": "agent", "message": ANSWER},
        ],
    },
    "inspect": {
        "version": 2,
        "status": "success",
        "eval": {"task": "shop", "model": "m", "dataset": {"sample_ids": [1, 2]}},
        "samples": [
            {
                "id": 1,
                "epoch": 1,
                "messages": _INSPECT,
                "attachments": {"q": QUESTION},
                "scores": {"match": {"value": "C"}, "style": {"value": {"tone": 0.5}}},
            }
        ],
    },
    "tau-bench": [{"task_id": 0, "trial": 0, "reward": 1.0, "info": {}, "traj": CHAT}],
    "tau-bench react": [
        {
            "task_id": 0,
            "reward": 1.0,
            "traj": [
                USER,
                {
                    "role": "assistant",
                    "content": f'Hm.\nAction:\n{{"name": "lookup", "arguments": {WRITTEN}}}',
                },
                {"role": "user", "content": f"API output: {RESULT}"},
                {
                    "role": "assistant",
                    "content": "Action:"
                    + json.dumps({"name": "respond", "arguments": {"content": ANSWER}}),
                },
            ],
        }
    ],
    "tau2-bench": {
        "info": {"num_trials": 1},
        "tasks": [{"id": "0"}],
        "simulations": [
            {
                "task_id": "0",
                "trial": 0,
                "reward_info": {"reward": 1.0},
                "messages": [
                    {"role": "assistant", "content": "Hello."},
                    {
                        "role": "user",
                        "tool_calls": [{"id": "u", "name": "reboot", "arguments": {}}],
                    },
                    {"role": "tool", "id": "u", "content": "done", "requestor": "user"},
                    USER,
                    {
                        "role": "assistant",
                        "tool_calls": [{"id": "c1", "name": "lookup", "arguments": ARGUMENTS}],
                    },
                    {"role": "tool", "id": "c1", "content": RESULT, "requestor": "assistant"},
                    SAYS,
                    {"role": "user", "content": "###STOP###"},
                ],
            }
        ],
    },
}


def claude(kind, content, **message):
    return {
        "type": kind,
        "sessionId": "s",
        "message": {"role": kind, "content": content, **message},
    }


def codex(kind, **payload):
    return {"timestamp": "2026-01-05T10:00:00Z", "type": kind, "payload": payload}


def _codex_tokens(requests):
    last = {"input_tokens": 10, "cached_input_tokens": 4, "output_tokens": 2, "total_tokens": 12}
    total = {key: tokens * requests for key, tokens in last.items()}
    info = {"total_token_usage": total, "last_token_usage": last}
    return codex("event_msg", type="token_count", info=info)


def _pi(role, content, **more):
    return {"type": "message", "message": {"role": role, "content": content, **more}}


def _text(text, kind="text"):
    return [{"type": kind, "text": text}]


def _run(id, kind, second, inputs, outputs, **more):
    moment = f"2026-01-05T10:00:0{second}"
    times = {"start_time": moment, "end_time": f"{moment}.5", "status": "success"}
    about = {"id": id, "name": id, "run_type": kind, "trace_id": "agent", "parent_run_id": "agent"}
    return about | times | {"inputs": inputs, "outputs": outputs} | more


def _generation(**fields):
    usage = {"input_tokens": 10, "output_tokens": 2}
    return {"generations": [[{"message": _langchain("AIMessage", usage_metadata=usage, **fields)}]]}


def _js(operation, second, **attributes):
    return {
        "name": operation,
        "_spanContext": {"traceId": "t1", "spanId": f"s{second}"},
        "parentSpanContext": {"spanId": "s0"} if second else None,
        "startTime": [1_750_000_000 + second, 0],
        "endTime": [1_750_000_000 + (second or 9), 5],
        "attributes": {"ai.operationId": operation}
        | {f"ai.{key.replace('_', '.')}": value for key, value in attributes.items()},
    }


def _frame(second, heard, said):
    """A row of Phoenix's data frame."""
    return {
        "name": "ChatCompletion",
        "span_kind": "LLM",
        "start_time": f"2026-01-05 10:00:0{second}+00:00",
        "context.span_id": f"s{second}",
        "context.trace_id": "t1",
        "attributes.llm.input_messages": [
            {f"message.{key}": value for key, value in one.items()} for one in heard
        ],
        "attributes.llm.output_messages": [
            {f"message.{key}": value for key, value in said.items()}
        ],
        "attributes.llm.token_count.prompt": 10,
        "attributes.llm.token_count.completion": 2,
    }


_CLAUDE_USAGE = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 2}
_PI_USAGE = {"input": 6, "cacheRead": 4, "output": 2, "cost": {"total": 0.5}}
_GEMINI_TOKENS = {"input": 10, "cached": 4, "output": 1, "thoughts": 1, "total": 12}
_GEMINI_ASKS = {"id": "2", "type": "gemini", "content": "", "tokens": _GEMINI_TOKENS}
_GEMINI = [
    {"id": "0", "type": "info", "content": "An update is available."},
    {"id": "1", "type": "user", "content": [{"text": QUESTION}]},
    _GEMINI_ASKS
    | {
        "toolCalls": [
            {
                "id": "c1",
                "name": "lookup",
                "args": ARGUMENTS,
                "status": "success",
                "result": [{"functionResponse": {"id": "c1", "response": RESULT}}],
            }
        ]
    },
    {"id": "3", "type": "gemini", "content": ANSWER, "tokens": _GEMINI_TOKENS},
]
_OPENHANDS_CALL = {
    "function_name": "lookup",
    "tool_call_id": "c1",
    "model_response": {"id": "r1", "choices": [{"message": ASKS}]},
}
_RUNS = [
    _run(
        "m1",
        "llm",
        1,
        {"messages": [[_langchain("HumanMessage", content=QUESTION)]]},
        _generation(content="", tool_calls=[{"id": "c1", "name": "lookup", "args": ARGUMENTS}]),
    ),
    _run("lookup", "tool", 2, {"input": str(ARGUMENTS)}, {"output": RESULT}),
    _run("m2", "llm", 3, {"messages": CHAT[:3]}, _generation(content=ANSWER)),
]
_ROOT_RUN = _run("agent", "chain", 0, {"input": QUESTION}, {"output": ANSWER}, parent_run_id=None)
_VERCEL_CALLS = json.dumps([{"toolCallId": "c1", "toolName": "lookup", "input": WRITTEN}])
_VERCEL_MODEL = {"usage_promptTokens": 10, "usage_completionTokens": 2}
_FRAME_ASKS = {
    "role": "assistant",
    "tool_calls": [
        {
            "tool_call.id": "c1",
            "tool_call.function.name": "lookup",
            "tool_call.function.arguments": WRITTEN,
        }
    ],
}

# Each of these counts two requests, of 10 tokens in and 2 out.
METERED = {
    "claude code": [
        {"type": "file-history-snapshot", "messageId": "x", "snapshot": {}},
        claude("user", "Caveat: these are local commands.") | {"isMeta": True},
        claude("user", QUESTION),
        claude("assistant", _text("Looking."), id="m1", usage=_CLAUDE_USAGE | {"output_tokens": 1}),
        claude("assistant", [_USE], id="m1", usage=_CLAUDE_USAGE) | {"uuid": "resumed"},
        {"type": "progress", "sessionId": "s", "toolUseID": "hook", "data": {"type": "hook"}},
        claude("user", [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}]),
        claude("assistant", [_USE], id="m1", usage=_CLAUDE_USAGE) | {"uuid": "resumed"},
        claude("assistant", _text(ANSWER), id="m2", usage=_CLAUDE_USAGE),
        claude("assistant", _text("No response."), model="<synthetic>", usage={"input_tokens": 0}),
    ],
    "codex": [
        codex("session_meta", id="s"),
        codex("response_item", role="user", content=_text("<environment_context>", "input_text")),
        codex("response_item", role="user", content=_text(QUESTION, "input_text")),
        codex("event_msg", type="user_message", message=QUESTION),
        codex("turn_context", model="gpt-5"),
        codex("response_item", type="function_call", name="lookup", arguments=WRITTEN, call_id="c"),
        _codex_tokens(1),
        codex("response_item", type="function_call_output", call_id="c", output=RESULT),
        _codex_tokens(1),
        codex("event_msg", type="agent_message", message=ANSWER),
        codex("response_item", role="assistant", content=_text(ANSWER, "output_text")),
        _codex_tokens(2),
    ],
    "gemini cli": {"sessionId": "s", "messages": _GEMINI},
    "gemini cli lines": [
        {"sessionId": "s", "projectHash": "p"},
        {"$set": {"messages": _GEMINI[:2]}},
        _GEMINI_ASKS,
        *_GEMINI[2:],
    ],
    "pi": [
        {"type": "session", "id": "s"},
        _pi("bashExecution", None, command="ls", output=""),
        _pi("user", _text(QUESTION)),
        _pi(
            "assistant",
            [{"type": "toolCall", "id": "c1", "name": "lookup", "arguments": ARGUMENTS}],
            usage=_PI_USAGE,
        ),
        _pi("toolResult", _text(RESULT), toolCallId="c1", toolName="lookup", isError=False),
        _pi("assistant", _text(ANSWER), usage=_PI_USAGE),
    ],
    "langsmith": [*_RUNS, _ROOT_RUN | {"prompt_tokens": 20}],
    "langsmith nested": _ROOT_RUN
    | {"child_runs": [run | {"trace_id": None, "parent_run_id": None} for run in _RUNS]},
    "langsmith posts": {
        "post": [run | {"outputs": {}} for run in _RUNS] + [_ROOT_RUN],
        "patch": [{"id": run["id"], "outputs": run["outputs"]} for run in _RUNS],
    },
    "vercel": [
        _js("ai.generateText", 0, prompt=json.dumps({"prompt": QUESTION}), response_text=ANSWER),
        _js("ai.generateText.doGenerate", 1, response_toolCalls=_VERCEL_CALLS, **_VERCEL_MODEL),
        _js(
            "ai.toolCall", 2, toolCall_name="lookup", toolCall_args=WRITTEN, toolCall_result=RESULT
        ),
        _js("ai.generateText.doGenerate", 3, response_text=ANSWER, **_VERCEL_MODEL),
    ],
    "phoenix data frame": [
        _frame(1, [USER], _FRAME_ASKS),
        _frame(2, [USER, _FRAME_ASKS, TOLD], SAYS),
    ],
}
RECORDINGS |= METERED | {
    "cursor": [
        {"role": role, "message": {"content": content}}
        for role, content in [
            ("user", _text(f"<user_query>\n{QUESTION}\n</user_query>")),
            ("assistant", [{"type": "tool_use", "name": "lookup", "input": ARGUMENTS}]),
            ("user", [{"type": "tool_result", "content": RESULT}]),
            ("assistant", _text(ANSWER)),
        ]
    ],
    "openhands 0": {
        "instance_id": "shop-1",
        "history": [
            {"id": 1, "source": "user", "action": "message", "args": {"content": QUESTION}},
            {"id": 2, "source": "user", "action": "recall", "args": {"query": QUESTION}},
            {"id": 3, "source": "environment", "observation": "recall", "cause": 2},
            {"id": 4, "source": "agent", "action": "run", "args": {"command": "lookup 42"}}
            | {"tool_call_metadata": _OPENHANDS_CALL},
            {"id": 5, "source": "agent", "observation": "run", "cause": 4, "content": RESULT}
            | {"tool_call_metadata": _OPENHANDS_CALL},
            {"id": 6, "source": "agent", "action": "message", "args": {"content": ANSWER}},
        ],
    },
    "openhands 1": [
        {"kind": "MessageEvent", "source": "user", "llm_message": USER},
        {"kind": "ActionEvent", "tool_name": "lookup", "tool_call_id": "c1"}
        | {
            "action": ARGUMENTS | {"kind": "Lookup"},
            "tool_call": {"id": "c1", "arguments": WRITTEN},
        },
        {
            "kind": "ObservationEvent",
            "tool_call_id": "c1",
            "observation": {"content": _text(RESULT)},
        },
        {"kind": "MessageEvent", "source": "agent", "llm_message": SAYS},
    ],
    "langfuse with langchain.js": {
        "id": "t1",
        "observations": [
            observation("m1", "GENERATION", 1, [USER], ASKS),
            observation(
                "lookup",
                "SPAN",
                2,
                ARGUMENTS,
                _langchain("ToolMessage", content=RESULT, tool_call_id="c1", name="lookup"),
            ),
            observation("m2", "GENERATION", 3, [USER, ASKS], ANSWER),
        ],
    },
    "langfuse with a tool as the role": {
        "id": "t1",
        "observations": [
            observation("m1", "GENERATION", 1, [USER], ASKS),
            observation(
                "m2", "GENERATION", 3, [USER, ASKS, {"role": "lookup", "content": RESULT}], ANSWER
            ),
        ],
    },
    "langfuse with wrapped arguments": {
        "id": "t1",
        "observations": [
            one | {"input": {"input": ARGUMENTS}} if one["type"] == "TOOL" else one
            for one in _OBSERVATIONS
        ],
    },
}
