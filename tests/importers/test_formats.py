import copy
import json
import random
import sys

import pytest
from support.damage import damaged
from support.recordings import (
    ANSWER,
    ARGUMENTS,
    ASKS,
    CHAT,
    QUESTION,
    RECORDINGS,
    RESULT,
    SAYS,
    SPANS,
    TOLD,
    TOOL,
    USER,
    model,
    span,
)


@pytest.fixture
def imported(project):
    def imported(document, *options):
        path = project.write("recorded.json", json.dumps(document))
        assert project.command("import", path, *options).code == 0
        return project.export()

    return imported


@pytest.fixture
def evidence(imported):
    return lambda document: imported(document)[0]["attempts"][0]["evidence"]


def is_missing(value):
    return isinstance(value, dict) and value.get("$type") == "missing"


@pytest.mark.parametrize("name", RECORDINGS)
def test_every_format_gives_the_same_exchange(imported, name):
    (line,) = imported(RECORDINGS[name])
    evidence = line["attempts"][0]["evidence"]
    assert [(turn["message"], turn["reply"]) for turn in evidence["turns"]] == [(QUESTION, ANSWER)]
    assert line["calls"] == [
        {"name": "lookup", "arguments": ARGUMENTS, "result": RESULT, "error": None}
    ]
    assert evidence["tool_log"] == "reported"
    assert line["passed"] is (True if name.startswith(("tau", "inspect")) else None)


@pytest.mark.parametrize("name", ["chat list", "chat request log", "spans", "tau-bench"])
def test_json_lines_read_as_the_list_does(project, imported, name):
    whole = imported(RECORDINGS[name])[0]["attempts"]
    lines = project.write("lines.txt", "\n".join(map(json.dumps, RECORDINGS[name])))
    project.command("import", lines)
    assert project.export()[0]["attempts"] == whole


def test_a_repeated_id_and_a_lost_result(evidence):
    found = evidence([USER, ASKS, ASKS, TOLD, ASKS, TOLD | {"content": "sent", "is_error": True}])
    lost, *answered = found["calls"]
    assert (is_missing(lost["result"]), lost["finished"]) == (True, None)
    assert [(c["result"], c["error"]) for c in answered] == [(RESULT, None), ("sent", "sent")]
    assert (found["ended"], is_missing(found["turns"][0]["reply"])) == ("no answer", True)


def test_broken_arguments_are_kept_as_text(evidence):
    broken = {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "f", "arguments": '{"x":'}}],
    }
    assert evidence([USER, broken])["calls"][0]["arguments"] == '{"x":'


def test_data_that_looks_like_our_own_tags_stays_data(imported):
    tagged = {"$type": "missing", "value": "x"}
    assert imported([USER, ASKS, TOLD | {"content": tagged}])[0]["calls"][0]["result"] == tagged


def test_the_last_requests_tokens_do_not_pass_for_the_total(evidence):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 128_955, "output_tokens": 1}
    usage["cache_creation_input_tokens"] = 1_253
    found = evidence({"request": {"messages": CHAT[:3]}, "response": SAYS | {"usage": usage}})
    assert [one["input_tokens"] for one in found["usage"]] == [None, 130_213]


def test_a_request_recorded_by_two_instrumentations_counts_once(evidence):
    inner = [
        one | {"span_id": "in" + one["span_id"], "parent_span_id": one["span_id"]} for one in SPANS
    ]
    found = evidence(SPANS + inner)
    assert (len(found["usage"]), len(found["calls"])) == (2, 1)


def test_a_trace_without_content_is_unknown_and_not_empty(imported):
    (line,) = imported([span("m", 0, 1, {"gen_ai.operation.name": "chat"})])
    assert (line["calls"], line["reply"]) == (None, None)
    assert line["attempts"][0]["evidence"]["tool_log"] == "missing"


def test_a_failed_span_errs_the_call_or_the_trial(imported):
    failed = {"status": {"code": "ERROR"}}
    tool = span("tool", 1, 2, TOOL, events=[("exception", {"exception.message": "down"})], **failed)
    inner = [one | {"parent_span_id": "root"} for one in (SPANS[0], tool)]
    (line,) = imported([span("root", 0, 3, {}, **failed), *inner])
    assert (line["outcome"], line["calls"][0]["error"]) == ("errored", "down")


def test_turns_and_history_in_spans(evidence):
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    thanks, bye = {"role": "user", "content": "Thanks"}, {"role": "assistant", "content": "Bye"}
    found = evidence(
        [
            span("m1", 0, 1, model([*earlier, USER], SAYS)),
            span("m2", 1, 2, model([*earlier, USER, SAYS, thanks], bye)),
        ]
    )
    turns = [(turn["message"], turn["reply"]) for turn in found["turns"]]
    assert turns == [(QUESTION, ANSWER), ("Thanks", "Bye")]
    assert found["metadata"]["history"] == earlier


def test_a_handoff_names_both_agents(evidence):
    def agent(name, start, end):
        about = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return span(name, start, end, about)

    spans = [agent("triage", 0, 1), span("m0", 0, 1, model([USER], SAYS), "triage")]
    spans += [agent("orders", 1, 3), *(one | {"parent_span_id": "orders"} for one in SPANS[1:])]
    found = evidence(spans)
    handoffs = [
        (step["agent"], step["name"]) for step in found["steps"] if step["kind"] == "handoff"
    ]
    assert (handoffs, found["calls"][0]["agent"]) == ([("triage", "orders")], "orders")


def test_each_trace_is_a_task(imported):
    noise = span("GET /health", 0, 1, {"http.method": "GET"}, trace="t3")
    lines = imported([*SPANS, *(one | {"trace_id": "t2"} for one in SPANS), noise])
    assert [line["task"] for line in lines] == ["recorded/t1", "recorded/t2"]


def test_an_embedded_atif_sub_agent(evidence):
    helper = RECORDINGS["atif"] | {"trajectory_id": "h", "agent": {"name": "helper"}}
    main = copy.deepcopy(RECORDINGS["atif"]) | {"subagent_trajectories": [helper]}
    main["steps"][1]["observation"]["results"][0]["subagent_trajectory_ref"] = [
        {"trajectory_id": "h"}
    ]
    found = evidence(main)
    assert [(call["agent"], call["result"]) for call in found["calls"]] == [
        (None, RESULT),
        ("helper", RESULT),
    ]
    assert len(found["turns"]) == 1


def test_inspect_scorers(imported):
    log = RECORDINGS["inspect"]
    assert imported(log, "--score", "style.tone")[0]["outcome"] == "failed"
    assert imported(log, "--score", "style.tone", "--min-score", "0.5")[0]["outcome"] == "passed"


def test_trials_that_were_planned_and_never_run_stay_in_the_count(imported):
    cancelled = RECORDINGS["inspect"] | {"status": "cancelled"}
    assert [line["outcome"] for line in imported(cancelled)] == ["passed", "pending"]
    for lacking in (
        RECORDINGS["inspect"] | {"results": {"total_samples": 2}},
        cancelled | {"eval": {"task": "shop"}},
    ):
        assert {line["outcome"] for line in imported(lacking)} == {"passed", "pending"}
    unfinished = RECORDINGS["tau2-bench"] | {"info": {"num_trials": 2}}
    assert [line["outcome"] for line in imported(unfinished)] == ["passed", "pending"]


def test_a_crashed_tau_bench_run_is_errored(imported):
    (line,) = imported([{"task_id": 3, "reward": 0.0, "info": {"error": "boom"}, "traj": []}])
    assert (line["task"], line["outcome"]) == ("3", "errored")


def test_an_inspect_archive_compressed_with_zstandard(project):
    zipfile = pytest.importorskip(
        "zipfile" if sys.version_info >= (3, 14) else "backports.zstd.zipfile"
    )
    log, path = dict(RECORDINGS["inspect"]), project.path / "log.eval"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("samples/1_epoch_1.json", json.dumps(log.pop("samples")[0]))
        archive.writestr("header.json", json.dumps(log))
    project.command("import", path)
    assert [(line["reply"], line["passed"]) for line in project.export()] == [(ANSWER, True)]
    content = path.read_bytes()
    for broken in (content[: len(content) // 2], content[:80] + b"????" + content[84:]):
        path.write_bytes(broken)
        assert project.command("import", path).code == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('{"colour": "red"}', "no format that import knows"),
        (json.dumps(CHAT, indent=1)[:-20], "not valid JSON"),
        (json.dumps([span("GET /", 0, 1, {})]), "no span of a model, a tool or an agent"),
        (json.dumps(RECORDINGS["tau-bench"] * 2), "are both trial 0 of task '0'"),
    ],
    ids=["empty", "unknown", "cut short", "no agent", "repeated"],
)
def test_refusals(project, content, message):
    result = project.command("import", project.write("bad.json", content))
    assert (result.code, "bad.json" in result.text, message in result.text) == (2, True, True)


def test_a_damaged_recording_gives_our_error_or_a_readable_run(project):
    chance, codes = random.Random(7), set()
    for document in [*RECORDINGS.values()] * 2:
        path = project.write("damaged.json", json.dumps(damaged(document, chance)))
        result = project.command("import", path)
        codes.add(result.code)
        if result.code:
            assert "damaged.json" in result.text
        else:
            exported = project.write("again.jsonl", project.command("export").out)
            assert project.command("import", exported).code == 0
    assert codes == {0, 2}
