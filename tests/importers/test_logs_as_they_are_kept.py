"""Logs that are partial, joined or dumped as text, and agents that act without a tool call."""

import json

import pytest
from support.recordings import ASKS, CHAT, RECORDINGS, SAYS, SPANS, TOLD, USER, model, span

from evalpyramid import Error
from evalpyramid._importers.formats import read_file
from evalpyramid._importers.formats.base import Options, Source

USE = {"type": "tool_use", "id": "c1", "name": "delete_file", "input": {}}
ROOT = span("agent", 0, 1, {"input.value": "Hi", "output.value": "Done"}, parent=None)
TALK = span("m", 0, 1, model([USER], SAYS))


@pytest.fixture
def read(tmp_path):
    def read(lines):
        path = tmp_path / "log.jsonl"
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return [one.evidence for one in read_file(Source(path, "log", Options(), path))[1]]

    return read


def tokens(evidence):
    return [(one.input_tokens, one.output_tokens) for one in evidence.usage]


def answered(text):
    return [USER, SAYS | {"content": "```\nrm a\n```"}, USER | {"content": text}, SAYS]


def exchange(response):
    return [{"request": {"messages": [USER]}, "response": response}]


def codex(id):
    call = {"type": "function_call", "call_id": id, "name": "shell", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": id, "output": "ok"}
    said = [("response_item", one) for one in (USER, call, result, SAYS)]
    return [
        {"timestamp": f"2026-01-01T00:00:0{second}Z", "type": kind, "payload": payload}
        for second, (kind, payload) in enumerate([("session_meta", {"id": id}), *said])
    ]


def pi(id):
    return [{"type": "session", "id": id}] + [
        {"type": "message", "id": f"{id}{n}", "parentId": None, "timestamp": n, "message": message}
        for n, message in enumerate(CHAT)
    ]


def claude(message, **more):
    return {"type": message["role"], "message": message, **more}


def session(*messages):
    return [
        claude(message, sessionId="s", uuid=f"u{n}", parentUuid=f"u{n - 1}" if n else None)
        for n, message in enumerate(messages)
    ]


def event(kind):
    return {"type": "event_msg", "payload": {"type": kind}}


def under(parent, spans):
    return [one | {"parent_span_id": parent} for one in spans]


AGENT = span("agent", 0, 3, {"gen_ai.operation.name": "invoke_agent"}, "in another service")
RUNS = RECORDINGS["langsmith"]
LANGFUSE = RECORDINGS["langfuse api"]
ORPHANS = [one | {"parentObservationId": f"of {one['id']}"} for one in LANGFUSE["observations"]]


@pytest.mark.parametrize(
    ("lines", "shown"),
    [
        ([USER, SAYS | {"action": "rm a"}], "rm a"),
        ([*CHAT, SAYS | {"recipient": "functions.delete_file"}], "delete_file"),
        (answered("<returncode>0</returncode>"), "as the user's text"),
        (answered("Observation:\ngone"), "as the user's text"),
        (answered("exitcode: 0 (execution succeeded)"), "as the user's text"),
        (answered("[write_to_file for 'a'] Result:\nSaved."), "as the user's text"),
        (exchange("data: " + json.dumps({"choices": [{"delta": ASKS}]})), "lookup"),
        (exchange('event: delta\ndata: {"text": "Done"}'), "raw stream"),
        (exchange("Completion(content=None, tool_calls=[Call(name='rm')])"), "rm"),
        ([USER, SAYS | {"tool_calls": "[MessageToolCall(name='rm')]"}], "rm"),
        ([{"messages": [USER, SAYS], "tools_called": ["delete_file"]}], "delete_file"),
        (exchange(None), "nothing that the agent said"),
        ([TALK, span("x", 1, 2, {"mcp.method.name": "tools/call"})], "MCP tool"),
        ([TALK, span("tools/call rm", 1, 2, {})], "MCP tool"),
        ([TALK, span("x", 1, 2, {"mlflow.spanType": '"TOOL"'})], "mlflow.spanType"),
        ([ROOT], "no span of a tool"),
        *((log[:-1], "middle of a turn") for log in (CHAT, codex("a"), pi("a"), session(*CHAT))),
        ([CHAT[:2]], "middle of a turn"),
        (session(USER, ASKS), "middle of a turn"),
        (session(*CHAT, USER), "middle of a turn"),
        (session(*CHAT[:3], SAYS | {"stop_reason": "tool_use"}), "middle of a turn"),
        ([event("task_started"), *codex("a")], "middle of a turn"),
        ([event("task_complete"), *codex("a")[:-1]], "middle of a turn"),
        ([{"request": {"messages": m}, "response": ASKS} for m in ([USER], CHAT[:3])], "middle"),
        (session(*CHAT)[::3], "lacks the line u2"),
        (session(*CHAT, USER, SAYS)[4:], "lacks the line u3"),
        (under("agent", SPANS), "lacks the parent of the span 'm1'"),
        (under("agent", [TALK]), "lacks the parent"),
        ([AGENT, *under("agent", SPANS[:2])], "lacks the parent of the span 'agent'"),
        ([RUNS[-1] | {"parent_run_id": "r0"}], "lacks the run r0"),
        ([*RUNS[:-1], RUNS[-1] | {"status": "pending", "end_time": None}], "had not ended"),
        ([LANGFUSE | {"observations": ORPHANS}], "lacks the observation"),
        (codex("a")[-1:], "lacks its start"),
        ([pi("a")[-1] | {"parentId": "a2"}], "lacks its start"),
        ([claude(SAYS, sessionId="s")], "lacks its start"),
        (
            [
                claude(message, sessionId="s", uuid=message["role"])
                for message in (USER, SAYS | {"content": [USE]}, SAYS)
            ],
            "delete_file",
        ),
    ],
)
def test_a_log_that_may_hide_a_call_is_unknown(read, lines, shown):
    [evidence] = read(lines)
    assert not evidence.has_tool_log
    assert shown in evidence.unread


@pytest.mark.parametrize(
    ("lines", "calls"),
    [
        ([USER, ASKS | {"action": "lookup 42"}, TOLD, SAYS | {"recipient": "all"}], 1),
        ([USER | {"content": "Observation: it is late."}, SAYS], 0),
        (answered("My observation: it is late."), 0),
        (exchange("Completion(content='Done', tool_calls=[], function_call=None)"), 0),
        ([*SPANS, span("tools/call lookup", 1, 2, {}, parent="tool")], 1),
        (session(*CHAT[:3], USER | {"content": "[Request interrupted by user]"}), 1),
        ([event("task_started"), *codex("a")[:-1], event("turn_aborted")], 1),
        ([{"messages": session(USER, ASKS), "passed": False}], 1),
        (exchange(ASKS), 1),  # one request, which is whole
        ([AGENT, *under("agent", SPANS)], 1),
        (under("0" * 16, SPANS), 1),
        ([claude(SAYS, session_id="s")], 0),  # a stream never has the prompt
    ],
)
def test_what_only_resembles_one_is_known(read, lines, calls):
    [evidence] = read(lines)
    assert (evidence.unread, len(evidence.calls)) == (None, calls)


@pytest.mark.parametrize("log", [codex, pi])
def test_concatenated_sessions_are_each_a_trial_and_count_once(read, log):
    found = read(log("a") + log("b") + log("a"))
    assert [(len(one.calls), len(one.turns), one.unread) for one in found] == [(1, 1, None)] * 2


def test_a_fork_is_not_its_parent(read):
    found = read(codex("a") + codex("fork")[:1] + codex("a"))
    assert [len(one.calls) for one in found] == [1, 1]


def test_a_stream_has_the_tokens_of_its_result(read):
    begun = SAYS | {"id": "m", "usage": {"input_tokens": 10, "output_tokens": 1}}
    said = claude(begun, session_id="s")
    end = {"type": "result", "session_id": "s", "usage": {"input_tokens": 10, "output_tokens": 90}}
    assert tokens(read([said, end])[0]) == [(10, 90)]
    assert tokens(read([said])[0]) == []
    assert (None, None) in tokens(read([said | {"parent_tool_use_id": "t"}, said, end])[0])


def test_tokens_that_are_all_zero_are_unknown(read):
    assert tokens(read([USER, SAYS | {"usage": {"input_tokens": 0, "output_tokens": 0}}])[0]) == []


def test_a_root_run_alone_has_the_tokens_of_all_its_responses(read):
    counted = {"usage_metadata": {"input_tokens": 10, "output_tokens": 2}}
    state = {"messages": [USER, ASKS | counted, TOLD, SAYS | counted]}
    run = {"id": "r", "name": "agent", "run_type": "chain", "start_time": "2026-01-01T00:00:00"}
    assert tokens(read([run | {"outputs": state}])[0]) == [(10, 2)] * 2


def test_phoenix_wraps_each_part_of_a_message(read):
    asks = ASKS | {"tool_calls": [{"tool_call": call} for call in ASKS["tool_calls"]]}
    llm = {"input_messages": [{"message": USER}], "output_messages": [{"message": asks}]}
    [evidence] = read([span("m", 0, 1, {}, span_kind="LLM") | {"attributes.llm": llm}])
    assert [(call.name, call.arguments) for call in evidence.calls] == [("lookup", {"order": 42})]
    assert evidence.has_tool_log


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ([{"span_id": "a", "span_attributes": {"type": "tool"}}], "--reader"),
        ([{"span_id": {"0": "a"}, "attributes.llm": {"0": {}}}], "orient='records'"),
        ([RECORDINGS["langsmith"][-1] | {"id": None, "trace_id": None}], "lacks its id"),
    ],
)
def test_a_refusal_names_the_cause(read, lines, said):
    with pytest.raises(Error, match=said):
        read(lines)


def test_an_infinite_reward_is_no_pass(project):
    runs = [
        {"task_id": task, "trial": 0, "reward": reward, "info": {}, "traj": CHAT}
        for task, reward in enumerate([1.0, float("inf")])
    ]
    project.command("import", project.write("tau.json", json.dumps(runs)))
    assert [line["outcome"] for line in project.export()] == ["passed", "pending"]


def test_what_a_reader_prints_is_kept_out_of_the_json(project):
    project.write("talkative.py", f"def read(path):\n    print('reading')\n    return {CHAT}")
    result = project.command("import", "talkative.py", "--reader", "talkative:read", "--json")
    assert json.loads(result.out)["stored"]
