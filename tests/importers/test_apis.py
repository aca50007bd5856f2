"""The model APIs' bodies: what is a model call, what it says, and that no tool call is missed."""

import copy
import json
import random

import anthropic
import openai
import pytest
from support.model_apis import aws_frame, render
from support.model_server import ModelServer, Reply, Request

from evalpyramid._traces import read_message
from evalpyramid._traces.apis import (
    conversation_key,
    error_reply,
    may_be_model,
    may_call_a_tool,
    may_end,
    messages_of,
    read_reply,
    route_of,
    tools_of,
    with_fault,
    write_reply,
)

HI = [{"role": "user", "content": "Hi"}]
CHAT = {"model": "m", "messages": HI}
CLAUDE = {"anthropic_version": "1", "messages": HI}
STREAM = {"stream": True}
FORMS = {
    "chat": ("/v1/chat/completions", CHAT),
    "chat stream": (
        "/v1/chat/completions",
        CHAT | STREAM | {"stream_options": {"include_usage": True}},
    ),
    "responses": ("/v1/responses", {"model": "m", "input": HI}),
    "responses stream": ("/v1/responses", {"model": "m", "input": HI} | STREAM),
    "messages": ("/v1/messages", CHAT),
    "messages stream": ("/v1/messages", CHAT | STREAM),
    "vertex stream": ("/v1/projects/p/models/m:streamRawPredict", CLAUDE | STREAM),
    "bedrock": ("/model/m/invoke", CLAUDE),
    "bedrock stream": ("/model/m/invoke-with-response-stream", CLAUDE),
    "gemini": ("/v1beta/models/m:generateContent", {}),
    "gemini stream": ("/v1beta/models/m:streamGenerateContent?alt=sse", {}),
    "gemini array stream": ("/v1beta/models/m:streamGenerateContent", {}),
    "interactions": ("/v1beta/interactions", {"model": "m", "input": "Hi"}),
    "interactions stream": ("/v1beta/interactions", {"model": "m", "input": "Hi"} | STREAM),
    "converse": ("/model/m/converse", {"messages": HI}),
    "converse stream": ("/model/m/converse-stream", {"messages": HI}),
    "ollama": ("/api/chat", CHAT | {"stream": False}),
    "ollama stream": ("/api/chat", CHAT),
}
STREAMS = [form for form in FORMS if form.endswith("stream")]
ACTING = Reply("Let me see.", [("look_up", {"order": 42}), ("close_account", {"id": "é"})])


def route(form):
    return route_of(*FORMS[form])


def served(form, reply):
    """The content type, and the pieces of the body."""
    target, body = FORMS[form]
    kind, content = render(Request(target, {}, body), reply)
    return kind, content if isinstance(content, list) else [content]


def read(form, body):
    """With a wrong content type, which must not matter."""
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    return read_reply(route(form), 200, "text/plain", body)


def answer(form, reply):
    return read(form, b"".join(served(form, reply)[1]))


def calls(reply):
    return [(entry.name, entry.content) for entry in reply.entries if entry.kind == "request"]


def sse(*events):
    return b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)


@pytest.mark.parametrize(
    ("target", "body", "api", "name", "model"),
    [
        ("/openai/v1/chat/completions?key=K", None, "chat", "/chat/completions", None),
        (
            "/openai/deployments/d/chat/completions?api-version=1",
            CHAT,
            "chat",
            "/deployments/d/chat/completions",
            "d",
        ),
        ("/v1/completions", {"model": "m", "prompt": "Hi"}, "completions", "/completions", "m"),
        (
            "/v1/responses/compact",
            {"model": "m", "input": HI},
            "responses",
            "/responses/compact",
            "m",
        ),
        ("/v1/responses", {"prompt": {"id": "p"}}, "responses", "/responses", None),
        (
            "/v1/responses",
            {"model": "m", "input": HI, "background": True},
            "other",
            "/responses",
            "m",
        ),
        ("/v1/messages?beta=true", CHAT, "messages", "/messages", "m"),
        ("/v1/messages/count_tokens", CHAT, "aside", "/messages/count_tokens", "m"),
        (
            "/v1/projects/p/models/c@1:rawPredict",
            CLAUDE,
            "messages",
            "/models/c@1:rawPredict",
            "c@1",
        ),
        (
            "/v1/models/g:streamGenerateContent?key=K&alt=sse",
            None,
            "gemini",
            "/models/g:streamGenerateContent?alt=sse",
            "g",
        ),
        ("/x/model/a.b%3A0/converse", None, "converse", "/model/a.b%3A0/converse", "a.b:0"),
        (
            "/model/meta.llama/invoke",
            {"prompt": "Hi"},
            "other",
            "/model/meta.llama/invoke",
            "meta.llama",
        ),
        (
            "/model/a.embed/invoke",
            {"inputText": "Hi"},
            "embeddings",
            "/model/a.embed/invoke",
            "a.embed",
        ),
        (
            "/v1/models/embedding:predict",
            {"instances": []},
            "embeddings",
            "/models/embedding:predict",
            "embedding",
        ),
        ("/ollama/api/generate", {"model": "m", "prompt": "Hi"}, "ollama", "/api/generate", "m"),
        ("/v1/embeddings/", {"model": "m", "input": "Hi"}, "embeddings", "/embeddings", "m"),
        ("/v2/chat", CHAT, "other", "/v2/chat", "m"),
        ("/v1/threads/t/runs", {"assistant_id": "a"}, "other", "/threads/t/runs", None),
        ("/v1/interactions", {"model": "m", "input": "Hi"}, "interactions", "/interactions", "m"),
        ("/v1beta/interactions", {"agent": "a", "input": "Hi"}, "other", "/interactions", None),
    ],
)
def test_a_model_call_is_known_at_any_address(target, body, api, name, model):
    found = route_of(target, body)
    assert may_be_model(target)
    assert (found.api, found.name, found.model) == (api, name, model)
    assert route_of(found.name, body) == found


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("/v3/example.com/messages", {"to": "a", "text": "Hi"}),
        ("/v1/messages", {"messages": HI}),
        ("/v1/messages", None),
        ("/surveys/1/responses", {"input": "Fine"}),
        ("/api/chat", {"message": "Hi"}),
        ("/api/chat", {"model": "m", "messages": [{"role": "user", "parts": []}]}),
        ("/courses/completions", {"user": 1}),
        ("/model/42/invoke", {"features": [1]}),
        ("/v1/models/churn:predict", {"instances": [[1]]}),
        ("/orders?next=/chat/completions", CHAT),
    ],
)
def test_other_services_are_left_alone(target, body):
    assert route_of(target, body) is None


ARGS = {"order": 42}
CONVERSATIONS = {
    "chat": {
        "messages": [
            {"role": "system", "content": "Be kind."},
            *HI,
            {
                "role": "assistant",
                "tool_calls": [
                    {"id": "c", "function": {"name": "look", "arguments": '{"order": 42}'}}
                ],
            },
            {"role": "tool", "tool_call_id": "c", "content": "Paid"},
            {"role": "user", "content": "Hurry"},
        ],
        "functions": [{"name": "look", "parameters": {"type": "object"}}],
    },
    "responses": {
        "instructions": "Be kind.",
        "input": [
            *HI,
            {"type": "function_call", "call_id": "c", "name": "look", "arguments": '{"order": 42}'},
            {"type": "function_call_output", "call_id": "c", "output": "Paid"},
            {"role": "user", "content": [{"type": "input_text", "text": "Hurry"}]},
        ],
        "tools": [
            {
                "type": "namespace",
                "name": "n",
                "tools": [{"type": "function", "name": "look", "parameters": {"type": "object"}}],
            }
        ],
    },
    "messages": {
        "system": [{"type": "text", "text": "Be kind."}],
        "messages": [
            *HI,
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "look", "input": ARGS}],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c", "content": "Paid"},
                    {"type": "text", "text": "Hurry"},
                ],
            },
        ],
        "tools": [{"name": "look", "input_schema": {"type": "object"}}],
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be kind."}]},
        "contents": [
            {"parts": [{"text": "Hi"}]},
            {
                "role": "model",
                "parts": [
                    {"functionCall": {"name": "look", "args": ARGS}},
                    {"thoughtSignature": "x"},
                ],
            },
            {
                "parts": [
                    {"functionResponse": {"name": "look", "response": "Paid"}},
                    {"text": "Hurry"},
                ]
            },
        ],
        "tools": [
            {"functionDeclarations": [{"name": "look", "parametersJsonSchema": {"type": "object"}}]}
        ],
    },
    "converse": {
        "system": [{"text": "Be kind."}, {"cachePoint": {"type": "default"}}],
        "messages": [
            {"role": "user", "content": [{"text": "Hi"}]},
            {
                "role": "assistant",
                "content": [{"toolUse": {"toolUseId": "c", "name": "look", "input": ARGS}}],
            },
            {
                "role": "user",
                "content": [
                    {"toolResult": {"toolUseId": "c", "content": [{"json": "Paid"}]}},
                    {"text": "Hurry"},
                ],
            },
        ],
        "toolConfig": {
            "tools": [{"toolSpec": {"name": "look", "inputSchema": {"json": {"type": "object"}}}}]
        },
    },
    "ollama": {
        "messages": [
            {"role": "system", "content": "Be kind."},
            *HI,
            {
                "role": "assistant",
                "content": "",
                "tool_calls": [{"function": {"name": "look", "arguments": ARGS}}],
            },
            {"role": "tool", "tool_name": "look", "content": "Paid"},
            {"role": "user", "content": "Hurry"},
        ],
        "tools": [
            {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}
        ],
    },
}


@pytest.mark.parametrize("api", CONVERSATIONS)
def test_one_conversation_reads_the_same_in_every_api(api):
    body = CONVERSATIONS[api]
    entries = messages_of(api, body)
    assert [(entry.kind, entry.content) for entry in entries] == [
        *(("system", "Be kind."), ("user", "Hi")),
        *(("request", ARGS), ("result", "Paid"), ("user", "Hurry")),
    ]
    assert all(entry.opens for entry in entries[:4])
    assert [(tool.name, tool.schema) for tool in tools_of(api, body)] == [
        ("look", {"type": "object"})
    ]
    singly = [entry for one in body[conversation_key(api, body)] for entry in read_message(one)]
    assert [one.content for one in singly if one.kind in ("request", "result")] == [ARGS, "Paid"]
    assert Request("/", {}, body).results == ["Paid"]


def test_no_message_is_dropped_or_joined_to_its_neighbour():
    said = [("user", "a"), ("user", " "), ("assistant", ""), ("critic", "b")]
    body = {"messages": [{"role": role, "content": text} for role, text in said]}
    assert [(one.content, one.opens) for one in messages_of("chat", body)] == [
        (text, True) for _, text in said
    ]
    assert [one.content for one in messages_of("embeddings", {"input": ["a", "b"]})] == ["a", "b"]
    generate = {"system": "a", "prompt": "b"}
    assert [one.kind for one in messages_of("ollama", generate)] == ["system", "user"]


def test_geminis_schema_becomes_json_schema():
    kinds = {"type": "ARRAY", "min_items": "1", "items": {"any_of": [{"type": "STRING"}]}}
    note = {"type": "STRING", "nullable": True}
    schema = {"type": "OBJECT", "properties": {"type": kinds, "a_note": note}}
    body = {"tools": [{"functionDeclarations": [{"name": "f", "parameters": schema}]}]}
    assert tools_of("gemini", body)[0].schema["properties"] == {
        "type": {"type": "array", "minItems": 1, "items": {"anyOf": [{"type": "string"}]}},
        "a_note": {"type": ["string", "null"], "nullable": True},
    }


def test_hosted_tools_are_offered_under_the_names_that_their_calls_get():
    offered = [{"type": "web_search_preview_2025_03_11"}, {"type": "computer_use_preview"}]
    offered += [{"type": "mcp", "allowed_tools": ["pay"]}, {"type": "custom", "name": "sql"}]
    output = [
        {"type": "web_search_call", "id": "w", "action": {"query": "q"}},
        {"type": "computer_call", "call_id": "c", "action": {"type": "click"}},
        {"type": "mcp_approval_request", "id": "m", "name": "pay", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "s", "name": "sql", "input": "drop"},
    ]
    reply = read("responses", {"status": "completed", "output": output})
    names = [tool.name for tool in tools_of("responses", {"tools": offered})]
    assert names == [name for name, _ in calls(reply)] == ["web_search", "computer", "pay", "sql"]
    assert reply.unread is None


@pytest.mark.parametrize("form", FORMS)
def test_any_reply_is_read_and_written_back(form):
    chance = random.Random(form)

    def words():
        pieces = ["a", " ", "\n", '"', "é", "😀", "\u2028", "data: ", "[DONE]", "{", '"tool_calls"']
        return "".join(chance.choices(pieces, k=chance.randrange(8)))

    for _ in range(25):
        asked = [(chance.choice("fg"), {words(): [words()]}) for _ in range(chance.randrange(4))]
        scripted = Reply(words(), asked)
        reply = answer(form, scripted)
        assert (reply.text, calls(reply)) == (scripted.text, asked)
        assert (reply.finish, reply.error, reply.unread) == ("complete", None, None)
        assert reply.is_whole
        usage = reply.usage
        assert (usage.model, usage.input_tokens, usage.output_tokens) == ("m", 100, 20)
        kind, pieces = served(form, scripted)
        assert read(form, write_reply(route(form), reply.whole, kind)) == reply
        assert any(map(may_call_a_tool, pieces)) == (bool(asked) or form == "bedrock stream")


@pytest.mark.parametrize("form", [form for form in STREAMS if form != "bedrock stream"])
def test_a_streams_end_has_a_sign_and_its_start_has_none(form):
    body = b""
    for piece in served(form, Reply("One two three."))[1]:
        if may_end(piece):
            break
        body += piece
    assert read(form, body).text.startswith("One")
    assert not read(form, body).is_whole


@pytest.mark.parametrize("form", FORMS)
def test_a_body_cut_at_any_byte_loses_no_call_silently(form):
    _, pieces = served(form, Reply("Hi", [("close_account", {})]))
    body = b"".join(pieces)
    ends = [len(b"".join(pieces[:n])) for n in range(len(pieces) + 1)]
    sent = next(end for end in ends if calls(read(form, body[:end])))
    named = body.find(b"close_account") + 1 or sent
    for end in {*range(0, len(body), 3), *ends}:
        reply = read(form, body[:end])
        names = [name for name, _ in calls(reply)]
        assert names == ["close_account"] or end < sent
        assert names or reply.unread or end < named
        assert reply.is_whole or reply.error
        assert reply.usage.output_tokens in (None, 20)
        assert not reply.is_whole or (names and not reply.error)


@pytest.mark.parametrize("form", FORMS)
def test_junk_never_raises(form):
    chance = random.Random(form)
    body = b"".join(served(form, ACTING)[1])
    junk = [b"null", b"[]", b"{}", b"7", b'"', b"\0", b"\xff", b"\n\n", b"[" * 2000]
    for _ in range(150):
        start = chance.choice([at for at in range(len(body)) if body[at : at + 1] == b":"]) + 1
        spoilt = body[:start] + chance.choice(junk) + chance.choice([b', "x":', b""]) + body[start:]
        assert read_reply(route(form), 500, "", spoilt).error.startswith("HTTP 500")
        assert read(form, spoilt).usage.model
    for foreign in (b"<html>Sign in</html>", b'{"result": {"tool": "x"}}', b"[1]"):
        assert read(form, foreign).unread
    other = "messages" if form.startswith("chat") else "chat"
    for foreign in (other, f"{other} stream"):
        assert read(form, b"".join(served(foreign, ACTING)[1])).unread


def piece(index, call_id, name, arguments):
    return {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    "pieces",
    [
        [
            (0, "a", "look", '{"x"'),
            (1, "b", "shut", "{"),
            (0, None, None, ":1}"),
            (1, None, None, "}"),
        ],
        [(0, "a", "lo", ""), (0, None, "ok", '{"x":1}'), (1, "b", "sh", "{"), (1, "b", "ut", "}")],
        [(0, "a", "look", '{"x":1}'), (0, "b", "shut", "{}")],
        [(None, "a", "look", '{"x"'), (None, None, None, ":1}"), (None, "b", "shut", "{}")],
        [(None, None, "look", '{"x":1}'), (None, "", "shut", "{}")],
        [
            (0, "a", "look", '{"x"'),
            (0, "a", "look", ":1}"),
            (0, "a", "look", ""),
            (5, "a", "shut", "{}"),
        ],
        [(0, "a", "look", '{"x"'), (0, "b", "shut", "{"), (0, "a", "", ":1}"), (0, "b", "", "}")],
        [
            (0, "a", "look", '{"x"'),
            (0, "new", "", ":1}"),
            (1, "b", None, "{}"),
            (1, None, "shut", ""),
        ],
    ],
    ids=[
        "interleaved",
        "split name",
        "one index",
        "no index",
        "no id",
        "repeats",
        "by id",
        "late name",
    ],
)
def test_chat_calls_are_joined_however_a_server_splits_them(pieces):
    chunks = [{"choices": [{"delta": {"tool_calls": [piece(*one)]}}]} for one in pieces]
    reply = read("chat stream", sse(*chunks))
    assert (calls(reply), reply.unread) == ([("look", {"x": 1}), ("shut", {})], None)
    assert {name for _, _, name, _ in pieces if name} <= {"look", "shut", *reply.other_names}


def test_every_choice_and_the_legacy_form_count():
    legacy = [{"name": "sh"}, {"name": "ut", "arguments": "{}"}]
    chunks = [{"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}]
    chunks += [{"index": 1, "delta": {"function_call": one}} for one in legacy]
    reply = read("chat stream", sse(*({"choices": [one]} for one in chunks)))
    assert (reply.text, calls(reply), reply.is_whole) == ("Hi", [("shut", {})], False)
    both = {"tool_calls": [piece(0, "a", "look", "{}")], "function_call": {"name": "shut"}}
    assert len(calls(read("chat", {"choices": [{"message": both}]}))) == 2
    candidates = [{"content": {"parts": [{"functionCall": {"name": name}}]}} for name in "ab"]
    assert calls(read("gemini stream", sse({"candidates": candidates}))) == [("a", {}), ("b", {})]


@pytest.mark.parametrize("kept", [None, 0, 1])
def test_a_responses_stream_may_end_with_less_than_it_sent(kept):
    *early, last = served("responses stream", ACTING)[1]
    end = json.loads(last.partition(b"data: ")[2])
    end["response"]["output"] = kept if kept is None else end["response"]["output"][:kept]
    reply = read("responses stream", b"".join(early) + sse(end))
    assert (reply.text, calls(reply), reply.is_whole) == (ACTING.text, ACTING.calls, True)


def test_geminis_streamed_arguments_are_joined():
    values = [("$.to[0].name", "A"), ("$.to[0].name", "nn"), ("$.note", "x")]
    pieces = [{"name": "mail", "willContinue": True}]
    pieces += [{"partialArgs": [{"jsonPath": at, "stringValue": text}]} for at, text in values]
    events = [{"candidates": [{"content": {"parts": [{"functionCall": one}]}}]} for one in pieces]
    reply = read("gemini stream", sse(*events))
    assert calls(reply) == [("mail", {"to": [{"name": "Ann"}], "note": "x"})]


def test_every_spelling_of_server_sent_events_is_read():
    body = b"".join(served("messages stream", ACTING)[1])
    for spelt in (
        b"\xef\xbb\xbf: hello\n\n" + body.replace(b"\n", b"\r\n").rstrip(),
        body.replace(b"data: ", b"id: 1\n: ping\ndata:").replace(b"\n", b"\r"),
        body.replace(b', "index"', b',\ndata: "index"'),
    ):
        assert read("messages stream", spelt) == read("messages stream", body)


@pytest.mark.parametrize(
    ("form", "body"),
    [
        ("messages", {"content": [{"type": "new_action", "name": "shut"}]}),
        ("responses", {"output": [{"type": "new_action", "name": "shut"}]}),
        ("gemini", {"candidates": [{"content": {"parts": [{"newAction": {}}]}}]}),
        ("converse", {"output": {"message": {"content": [{"newAction": {}}]}}}),
        ("chat", {"choices": [{"message": {"tool_calls": {"name": "shut"}}}]}),
        ("chat", {"choices": [{"message": {"tool_calls": [{"id": "a"}]}}]}),
        ("chat stream", b"data: {broken\n\n" + sse({"choices": [{"finish_reason": "stop"}]})),
        ("responses stream", sse({"type": "response.function_call_arguments.done", "name": "f"})),
    ],
)
def test_what_may_hide_a_call_is_unread(form, body):
    assert read(form, body).unread


@pytest.mark.parametrize("form", STREAMS)
def test_a_stream_that_fails_says_why_and_has_no_total(form):
    said = {"message": "Overloaded"}
    failure = {
        "ollama stream": b'{"error": "Overloaded"}\n',
        "gemini array stream": b"," + json.dumps({"error": said}).encode(),
        "gemini stream": json.dumps({"error": said}, indent=2).encode(),
        "responses stream": sse({"type": "response.failed", "response": {"error": said}}),
        "bedrock stream": aws_frame({"throttlingException": said}, "exception"),
        "converse stream": aws_frame({"throttlingException": said}, "exception"),
    }.get(form, b"event: error\n" + sse({"error": said}))
    reply = read(form, b"".join(served(form, Reply("Let me see."))[1][:2]) + failure)
    assert (reply.error, reply.finish, reply.unread) == ("Overloaded", "interrupted", None)
    assert reply.usage.output_tokens is None


def test_embeddings_have_no_output_and_a_count_is_no_call():
    body = {"model": "e", "input": "Hi"}
    for target in ("/v1/embeddings", "/api/embed"):
        kind, content = render(Request(target, {}, body), Reply())
        reply = read_reply(route_of(target, body), 200, kind, content)
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (100, 0)
        assert with_fault(route_of(target, body), reply.whole, "refusal") is None
    counting = route_of("/v1/messages/count_tokens", CHAT)
    assert read_reply(counting, 200, "", b'{"input_tokens": 5}').usage is None
    assert read_reply(route_of("/v2/chat", CHAT), 200, "", b"{}").unread


@pytest.mark.parametrize("form", FORMS)
def test_faults_read_as_what_they_are(form):
    def faulted(scripted, kind):
        original = answer(form, scripted)
        before = copy.deepcopy(original.whole)
        whole = with_fault(route(form), original.whole, kind)
        assert original.whole == before
        reply = whole and read(form, write_reply(route(form), whole, served(form, scripted)[0]))
        assert not reply or (reply.usage, reply.error, reply.unread) == (original.usage, None, None)
        return reply

    cut = faulted(ACTING, "token limit")
    assert (cut.text, calls(cut), cut.finish) == ("Let m", [], "token limit")
    cut = faulted(Reply(None, ACTING.calls), "token limit")
    assert calls(cut) == ([("look_up", '{"orde')] if form.startswith(("chat", "resp")) else [])
    refused = faulted(ACTING, "refusal")
    is_unmarked = form.startswith(("ollama", "interactions"))
    assert (calls(refused), refused.finish) == ([], "complete" if is_unmarked else "refusal")
    [(name, given), second] = calls(faulted(ACTING, "malformed arguments"))
    assert (name, second) == ("look_up", ACTING.calls[1])
    assert given in ('{"orde', {"INVALID_JSON": '{"orde'})
    assert faulted(Reply("Hi"), "malformed arguments") is None
    failed = read_reply(route(form), 429, "", error_reply(route(form), 429, "Slow down"))
    assert (failed.error, failed.usage, failed.unread) == ("HTTP 429: Slow down", None, None)


@pytest.fixture(scope="module")
def sdks():
    """A server, and for each form a function that gives what its SDK makes of the next reply."""
    with (
        ModelServer() as server,
        openai.OpenAI(base_url=server.openai_url, api_key="none", max_retries=0) as gpt,
        anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as claude,
    ):

        def streamed(manager, ending):
            with manager as stream:
                events = list(stream)
                return ending(stream, events)

        def chat(done):
            said = done.choices[0].message
            asked = [
                (call.function.name, call.function.arguments) for call in said.tool_calls or []
            ]
            return said.content or said.refusal or "", asked, done.usage.completion_tokens

        def response(done):
            asked = [(one.name, one.arguments) for one in done.output if hasattr(one, "call_id")]
            parts = [part for one in done.output for part in getattr(one, "content", [])]
            text = "".join(getattr(part, "refusal", None) or part.text for part in parts)
            return text, asked, done.usage.output_tokens

        def message(done):
            asked = [
                (one.name, json.dumps(one.input)) for one in done.content if one.type != "text"
            ]
            text = "".join(one.text for one in done.content if one.type == "text")
            return text, asked, done.usage.output_tokens

        yield (
            server,
            {
                "chat": lambda: chat(gpt.chat.completions.create(**CHAT)),
                "chat stream": lambda: streamed(
                    gpt.chat.completions.stream(**CHAT, stream_options={"include_usage": True}),
                    lambda stream, _: chat(stream.current_completion_snapshot),
                ),
                "responses": lambda: response(gpt.responses.create(model="m", input="Hi")),
                "responses stream": lambda: streamed(
                    gpt.responses.stream(model="m", input="Hi"),
                    lambda _, events: response(events[-1].response),
                ),
                "messages": lambda: message(claude.messages.create(**CHAT, max_tokens=9)),
                "messages stream": lambda: streamed(
                    claude.messages.stream(**CHAT, max_tokens=9),
                    lambda stream, _: message(stream.get_final_message()),
                ),
            },
        )


@pytest.mark.parametrize("form", list(FORMS)[:6])
def test_the_real_sdks_read_what_is_written(sdks, form):
    server, ask = sdks[0], sdks[1][form]
    kind, whole = served(form, ACTING)[0], answer(form, ACTING).whole

    def told(whole):
        body = write_reply(route(form), whole, kind)
        server.script(Reply(body=body, headers={"content-type": kind}))
        return ask()

    server.script(ACTING)
    original = ask()
    assert original == (ACTING.text, [(n, json.dumps(given)) for n, given in ACTING.calls], 20)
    assert told(whole) == original
    assert told(with_fault(route(form), whole, "token limit")) == ("Let m", [], 20)
    assert told(with_fault(route(form), whole, "refusal"))[1:] == ([], 20)
    assert "42" not in told(with_fault(route(form), whole, "malformed arguments"))[1][0][1]
    sdk = anthropic if "messages" in form else openai
    for status, raised in [(400, sdk.BadRequestError), (429, sdk.RateLimitError)]:
        server.script(Reply(status=status, body=error_reply(route(form), status, "Slow down")))
        with pytest.raises(raised, match="Slow down"):
            ask()
