"""The logs of coding agents, and traces as other tools export them."""

import csv
import gzip
import io
import json
import struct
import zipfile

import pytest
from support.recordings import (
    ANSWER,
    ARGUMENTS,
    ASKS,
    CHAT,
    METERED,
    QUESTION,
    RECORDINGS,
    RESULT,
    SAYS,
    USER,
    claude,
    codex,
    model,
    observation,
    span,
)

from evalpyramid._importers import files


def lines(*records):
    return "\n".join(map(json.dumps, records))


@pytest.fixture
def evidence(project):
    def evidence(text, name="log.jsonl"):
        assert project.command("import", project.write(name, text)).code == 0
        (line,) = project.export()
        return line["attempts"][0]["evidence"]

    return evidence


def refusal(project, path, *options):
    result = project.command("import", path, *options)
    assert result.code == 2
    return result.text


def made(found):
    return [(call["name"], call["agent"]) for call in found["calls"]]


def uses(id, tool, **given):
    return [{"type": "tool_use", "id": id, "name": tool, "input": given}]


def gets(id, **more):
    return claude("user", [{"type": "tool_result", "tool_use_id": id, "content": "ok"}]) | more


@pytest.mark.parametrize("name", METERED)
def test_each_request_is_counted_once(evidence, name):
    usage = evidence(json.dumps(METERED[name]))["usage"]
    assert [(one["input_tokens"], one["output_tokens"]) for one in usage] == [(10, 2)] * 2


def test_geminis_thoughts_are_output(evidence):
    counts = {"promptTokenCount": 10, "candidatesTokenCount": 2, "thoughtsTokenCount": 30}
    said = {"role": "model", "parts": [{"text": ANSWER}]}
    response = {"candidates": [{"content": said}], "usageMetadata": counts}
    request = {"contents": [{"role": "user", "parts": [{"text": QUESTION}]}]}
    (usage,) = evidence(lines({"request": request, "response": response}))["usage"]
    assert (usage["output_tokens"], usage["reasoning_tokens"]) == (32, 30)


def test_the_events_of_codex_exec(evidence):
    command = {"id": "1", "type": "command_execution", "command": "rm a"}
    found = evidence(
        lines(
            {"type": "item.started", "item": command},
            {"type": "item.completed", "item": command | {"aggregated_output": "gone"}},
            {"type": "item.completed", "item": {"type": "agent_message", "text": "Done."}},
            {"type": "turn.completed", "usage": {"input_tokens": 9, "output_tokens": 1}},
        )
    )
    (call,) = found["calls"]
    assert (call["arguments"], call["result"]) == ({"command": "rm a"}, "gone")
    assert (found["tool_log"], found["turns"][0]["reply"]) == ("reported", "Done.")


def test_openhands_answers_by_calling_finish(evidence):
    finish = {"kind": "ActionEvent", "tool_name": "finish", "action": {"message": ANSWER}}
    found = evidence(lines(RECORDINGS["openhands 1"][0], finish))
    assert found["turns"][0]["reply"] == ANSWER


DELEGATES = [claude("user", QUESTION), claude("assistant", uses("t1", "Task", prompt="Tidy."))]
HELPER = [claude("user", "Tidy."), claude("assistant", uses("t2", "rm")), gets("t2")]
GOES_ON = [
    gets("t1", toolUseResult={"agentId": "a1", "totalToolUseCount": 1}),
    claude("assistant", ANSWER),
]


@pytest.mark.parametrize(
    "inner",
    [
        [line | {"isSidechain": True, "agentId": "a1"} for line in HELPER],
        [{"type": "progress", "data": {"agentId": "a1", "message": line}} for line in HELPER],
    ],
    ids=["in line", "as progress"],
)
def test_a_sub_agents_prompt_is_no_turn_and_its_calls_count(evidence, inner):
    found = evidence(lines(*DELEGATES, *inner, *GOES_ON))
    assert [(turn["message"], turn["reply"]) for turn in found["turns"]] == [(QUESTION, ANSWER)]
    assert (made(found), found["tool_log"]) == ([("Task", None), ("rm", "a1")], "reported")
    assert evidence(lines(*DELEGATES, inner[0], *GOES_ON))["tool_log"] == "missing"


def test_a_sub_agents_file_is_read_with_its_session(project, evidence):
    log = lines(*DELEGATES, *GOES_ON)
    assert "sub-agent a1" in evidence(log)["unread"]
    helper = project.write("log/subagents/agent-a1.jsonl", lines(*HELPER))
    found = evidence(log)
    assert (made(found), found["tool_log"]) == ([("Task", None), ("rm", "a1")], "reported")
    assert "stored already" in project.command("import", "log.jsonl", helper).text


def test_a_sub_agent_of_codex(project, evidence):
    def calls(tool, output):
        yield codex("response_item", role="user", content="Tidy.")
        yield codex("response_item", type="function_call", name=tool, arguments="{}", call_id=tool)
        yield codex("response_item", type="function_call_output", call_id=tool, output=output)
        yield codex("response_item", role="assistant", content="Done.")

    log = lines(*calls("spawn_agent", '{"agent_id":"a1"}'))
    assert evidence(log)["tool_log"] == "missing"
    project.write("rollout-2026-01-05-a1.jsonl", lines(*calls("rm", "ok")))
    found = evidence(log)
    assert (made(found), found["tool_log"]) == ([("spawn_agent", None), ("rm", "a1")], "reported")
    project.write("rollout-2026-01-05-a1.jsonl", lines(*[*calls("rm", "ok")][:-1]))
    assert "middle of a turn, in the log of the sub-agent a1" in evidence(log)["unread"]


def test_a_trajectory_goes_on_in_the_file_that_it_names(project):
    first, steps = RECORDINGS["atif"], RECORDINGS["atif"]["steps"]
    copied = [step | {"is_copied_context": True} for step in steps[:2]]
    project.write("a.cont-1.json", lines(first | {"steps": [*copied, steps[2]]}))
    goes_on = {"steps": steps[:2], "continued_trajectory_ref": "a.cont-1.json"}
    project.write("a.json", lines(first | goes_on))
    project.command("import", "a.cont-1.json", "a.json")
    assert [(x["task"], x["reply"], len(x["calls"])) for x in project.export()] == [
        ("a", ANSWER, 1)
    ]


def as_csv(rows, write=str):
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(key for row in rows for key in row))
    writer.writeheader()
    for row in rows:
        writer.writerow({k: write(v) if type(v) in (dict, list) else v for k, v in row.items()})
    return text.getvalue()


def flat(value, path=""):
    if not isinstance(value, dict | list):
        return {path[1:]: value}
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in inner for k, v in flat(item, f"{path}.{key}").items()}


@pytest.mark.parametrize(
    "text",
    [
        as_csv([*map(flat, METERED["phoenix data frame"])]),
        as_csv(METERED["phoenix data frame"]),
        as_csv(METERED["langsmith"], json.dumps),
    ],
    ids=["phoenix", "phoenix's data frame", "langsmith"],
)
def test_a_table_of_spans_is_a_trace_with_no_outcome(project, evidence, text):
    usage = evidence(text, "spans.csv")["usage"]
    (line,) = project.export()
    assert (line["outcome"], line["reply"], len(usage)) == ("pending", ANSWER, 2)
    assert [(call["arguments"], call["result"]) for call in line["calls"]] == [(ARGUMENTS, RESULT)]


def test_spans_as_a_spreadsheet_saves_them(evidence):
    rows = [
        {key.upper(): value for key, value in flat(row).items()}
        | {"ATTRIBUTES.LLM.TOKEN_COUNT.PROMPT": "15,300", "ATTRIBUTES.LLM.COST.TOTAL": "0.5"}
        for row in METERED["phoenix data frame"]
    ]
    rows[0]["ATTRIBUTES.LLM.TOKEN_COUNT.PROMPT"] = "1,200,000"
    usage = evidence(as_csv(rows), "spans.csv")["usage"]
    assert [one["input_tokens"] for one in usage] == [1_200_000, 15_300]


@pytest.mark.parametrize(
    ("name", "text", "seems"),
    [
        ("a.csv", "id,name,parent_id,status\n1,rm,,success\n", "seems to hold spans"),
        ("a.csv", "name,trace_id,status\nagent,t1,success\n", "seems to hold spans"),
        ("a.csv", "id,tool_name,success\n1,rm,true\n", "seems to hold tool calls"),
        ("a.jsonl", lines({"id": 1, "span_type": "tool", "status": "ok"}), "seems to hold spans"),
        ("a.jsonl", lines({"id": 1, "status": "ok", "did": ASKS["tool_calls"]}), "an agent's log"),
    ],
)
def test_pieces_of_a_trace_are_no_outcomes(project, name, text, seems):
    said = refusal(project, project.write(name, text))
    assert (seems in said, "--reader" in said) == (True, True)


def test_outcomes_may_point_to_their_spans(project):
    text = "task,passed,span_id,role\na,0,s1,admin\n"
    project.command("import", project.write("trials.csv", text))
    assert [line["outcome"] for line in project.export()] == ["failed"]


def test_a_status_of_error_outranks_a_pass(project):
    log = lines({"messages": CHAT, "passed": True, "status": "error"})
    project.command("import", project.write("log.jsonl", log))
    assert project.export()[0]["outcome"] == "errored"


def test_a_misspelt_role_is_refused(project):
    path = project.write("log.jsonl", lines(USER, SAYS | {"role": "asistant"}))
    assert "'asistant', which may be meant for 'assistant'" in refusal(project, path)


@pytest.mark.parametrize("trace", ["t1", "t2"], ids=["another parent", "another trace"])
def test_a_request_that_two_instrumentations_logged_apart_counts_once(evidence, trace):
    outer = span("ChatOpenAI", 0, 3, model([USER], ASKS), "chain")
    inner = span("ChatCompletion", 1, 2, model([USER], ASKS), None, trace=trace)
    found = evidence(lines(outer, inner, span("chain", 0, 4, {}, None)))
    assert (len(found["calls"]), len(found["usage"])) == (1, 1)


def test_two_requests_at_once_with_one_answer_are_two(evidence):
    twins = [span(id, 0, 2, model([USER], SAYS), name="chat") for id in "ab"]
    assert len(evidence(lines(*twins))["usage"]) == 2


def test_one_answer_to_two_questions_at_once_is_two_trials(project):
    asked = [span(q, 0, 2, model([USER | {"content": q}], SAYS), trace=q) for q in "ab"]
    project.command("import", project.write("log.jsonl", lines(*asked)))
    assert [line["task"] for line in project.export()] == ["log/a", "log/b"]


def test_a_trace_that_ends_on_vercels_call_has_no_reply(project, evidence):
    calls = json.dumps([{"toolCallId": "c1", "toolName": "lookup", "input": json.dumps(ARGUMENTS)}])
    asked = observation("m", "GENERATION", 1, [USER], calls)
    evidence(lines({"id": "t", "output": json.dumps(calls), "observations": [asked]}))
    (line,) = project.export()
    assert (line["reply"], [call["arguments"] for call in line["calls"]]) == (None, [ARGUMENTS])


def test_a_tool_may_really_take_an_input(evidence):
    given = {"input": ARGUMENTS}
    asks = [{"type": "tool_use", "id": "c1", "name": "lookup", "input": given}]
    listed = [
        observation("m", "GENERATION", 1, [USER], asks),
        observation("lookup", "TOOL", 2, given, RESULT),
    ]
    calls = evidence(lines({"id": "t", "observations": listed}))["calls"]
    assert [call["arguments"] for call in calls] == [given]


def test_streamed_chunks_are_one_reply(evidence):
    chunks = [{"message": SAYS | {"content": text}} for text in ("Yes", ",", " ", "it is", ".")]
    said = flat({"llm.output_messages": chunks, "openinference.span.kind": "LLM"})
    assert evidence(lines(span("m", 0, 1, said)))["turns"][0]["reply"] == "Yes, it is."


def test_an_unscored_sample_of_inspects_is_pending_wherever_it_comes(project):
    values = [float("nan"), {"right": 1}, {"right": 0}]
    samples = [
        {"id": n, "epoch": 1, "messages": CHAT, "scores": {"grader": {"value": value}}}
        for n, value in enumerate(values, 1)
    ]
    project.command(
        "import", project.write("a.json", lines(RECORDINGS["inspect"] | {"samples": samples}))
    )
    assert [line["outcome"] for line in project.export()] == ["pending", "passed", "failed"]


def test_a_format_of_ones_own_is_read_by_a_function(project):
    project.write(
        "own_format.py",
        """
        def read(path):
            for line in path.read_text().splitlines():
                task, tool, verdict = line.split()
                call = {"role": "assistant", "tool_calls": [{"name": tool, "arguments": {}}]}
                yield {"task": task, "messages": [call], "passed": verdict == "good"}
        """,
    )
    log = project.write("agent.log", "refund pay good\ntidy rm bad\n")
    project.command("import", log, "--reader", "own_format:read")
    read = [(x["task"], x["calls"][0]["name"], x["outcome"]) for x in project.export()]
    assert read == [("refund", "pay", "passed"), ("tidy", "rm", "failed")]
    log.write_text("refund pay good\ncut")
    assert "read could not read" in refusal(project, log, "--reader", "own_format:read")
    assert "cannot be loaded" in refusal(project, log, "--reader", "own_format:reed")
    assert "MODULE:FUNCTION" in refusal(project, log, "--reader", "own_format")


@pytest.mark.parametrize("ending", ["gz", "zst"])
def test_a_compressed_log_is_read_and_a_bomb_is_refused(project, monkeypatch, ending):
    path = project.path / f"log.jsonl.{ending}"
    compress = gzip.compress if ending == "gz" else files.zstandard("zstd", path).compress
    path.write_bytes(compress(lines(*METERED["codex"]).encode()))
    project.command("import", path)
    assert [(line["task"], line["reply"]) for line in project.export()] == [("log", ANSWER)]
    monkeypatch.setattr(files, "FREE_EXPANSION_BYTES", files.MEGABYTE)
    # What follows is never reached, and would make the whole file's ratio a fair one.
    path.write_bytes(compress(b"\n" * files.MEGABYTE) * 200 + b"?" * files.MEGABYTE)
    assert "expands past the limit" in refusal(project, path)


@pytest.mark.parametrize("member", ["header.json", "xl/workbook.xml"])
def test_an_archive_that_understates_its_size_is_refused(project, member):
    path = project.path / "small.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member, b" " * 100_000)
    true, claimed = struct.pack("<I", 100_000), struct.pack("<I", 10)
    path.write_bytes(path.read_bytes().replace(true, claimed))
    assert f"{member} cannot be read" in refusal(project, path)


def test_a_line_past_the_limit_is_refused_and_a_longer_file_is_not(project, monkeypatch):
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 1000)
    assert project.command("import", project.write("a.jsonl", lines(*CHAT * 20))).code == 0
    path = project.write("b.jsonl", lines(USER | {"content": "x" * 2000}))
    assert "is over the limit" in refusal(project, path)
