"""Files in which a careless reading would turn a failure into a pass, or lose it."""

import json

import pytest


def imported(project, text, *options, name="trials.csv"):
    result = project.command("import", project.write(name, text), *options)
    assert result.code == 0
    return [(line["task"], line["outcome"]) for line in project.export()]


def log(project, *records):
    return imported(project, "\n".join(map(json.dumps, records)), name="log.jsonl")


def said(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[index % 2], "content": text} for index, text in enumerate(texts)]


def request(*texts, **fields):
    *asked, answer = said(*texts)
    return {"request": {"messages": asked}, "response": {"choices": [{"message": answer}]}} | fields


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("task,result,correct\na,yes,0\n", "'result' and 'correct' both read as outcomes"),
        ("task,ok,reward\na,1,0\n", "'ok' and 'reward'"),
        ("task,status,score\na,success,0.2\n", "--min-score"),
        ("task,status,reward\na,failed,1\n", "'reward' and 'status'"),
        ("task,passed,failed\na,1,4\nb,1,9\n", "sums up several trials"),
        ("task,passed,total\na,1,5\nb,1,5\n", "sums up several trials"),
    ],
)
def test_a_doubtful_outcome_is_refused(project, text, cause):
    result = project.command("import", project.write("trials.csv", text))
    assert (result.code, cause in result.text) == (2, True)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("task,status,score\na,success,0.7\nb,success,0.2\n", ("--min-score", 0.5)),
        ("task,result,correct\na,no,1\nb,yes,0\n", ("--score", "correct")),
        ("task,passed,success\na,1,1\nb,0,1\n", ()),
        ("task,result,score\na,pass,1\nb,fail,3\n", ()),
        ("task,passed,failed\na,1,0\nb,0,3\n", ()),
        ("task,passed\na,1\nb,0\nsum,1\n", ()),
    ],
)
def test_a_clear_outcome_is_read(project, text, options):
    assert imported(project, text, *options) == [("a", "passed"), ("b", "failed")]


def test_a_crash_is_not_passed_by_its_score_or_taken_for_totals(project):
    text = "task,status,score\na,success,0.9\nb,timeout,0.9\n"
    assert imported(project, text, "--min-score", 0.5) == [("a", "passed"), ("b", "errored")]
    assert imported(project, "task,passed\na,1\nmean,error\n")[-1] == ("mean", "errored")
    text = json.dumps({"task": "a", "outcome": "error", "score": 1, "messages": said("q", "a")})
    assert imported(project, text, "--min-score", 0.5, name="log.json") == [("a", "errored")]


def test_text_under_error_outranks_a_pass_and_explains_a_failure(project):
    rows = [(1, "Timed out"), (1, {"code": 504}), (0, "Too low"), (1, "<NA>"), (1, "None")]
    rows += [(1, 1e-05)]
    records = [{"task": f"t{n}", "passed": p, "Error": e} for n, (p, e) in enumerate(rows)]
    for more in ({}, {"messages": said("q", "a")}):
        read = log(project, *(record | more for record in records))
        assert [outcome for _, outcome in read] == ["errored"] * 2 + ["failed"] + ["passed"] * 3


def test_a_logs_score_is_held_to_a_mark_on_its_own_scale(project):
    records = [{"score": score, "messages": said("q", "a")} for score in (30, float("inf"))]
    path = project.write("log.json", json.dumps(records))
    assert "--min-score 80 if" in project.command("import", path, "--min-score", 0.8).text
    assert "1 failed, 1 errored" in project.command("import", path, "--min-score", 80).text


def test_a_task_is_critical_if_any_file_says_so(project):
    table = project.write("t.csv", "task,passed,note\na,1,x\na,1,x\n")
    record = {"task": "a", "passed": False, "critical": True, "messages": said("q", "a")}
    project.command("import", table, project.write("log.json", json.dumps(record)))
    assert project.command("gate", "--min-pass-rate", "0.5").code == 1
    project.write(
        "test_again.py",
        """
        import evalpyramid as ep

        @ep.task(recorded="latest")
        def test_it(trial):
            assert trial.number < 3
        """,
    )
    assert "is critical: of 3 trials, 1 failed" in project.pytest("--eval-min-pass-rate", 0.5).text


def test_a_task_may_be_named_mean(project):
    assert imported(project, "task,passed\nsort,1\nmean,0\n")[-1] == ("mean", "failed")


def test_a_judged_request_is_not_swallowed_by_one_that_repeats_it(project):
    first, second = (
        request("hi", "Hello", passed=False),
        request("hi", "Hello", "go", "ok", passed=True),
    )
    assert [outcome for _, outcome in log(project, first, second)] == ["failed", "passed"]


def test_interleaved_requests_join_their_own_conversations(project):
    asked = [("a", "A"), ("b", "B"), ("a", "A", "a2", "A2"), ("b", "B", "b2", "B2")]
    log(project, *(request(*texts) for texts in asked))
    assert [line["reply"] for line in project.export()] == ["A2", "B2"]


def test_a_response_goes_on_from_the_one_that_it_names(project):
    call = {"type": "function_call", "call_id": "1", "name": "refund", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "1", "output": "sent"}
    answer = {"type": "message", "role": "assistant", "content": "Done."}
    log(
        project,
        {
            "request": {"input": "go"},
            "response": {"id": "r", "object": "response", "output": [call]},
        },
        {
            "request": {"previous_response_id": "r", "input": [result]},
            "response": {"id": "s", "object": "response", "output": [answer]},
        },
    )
    (line,) = project.export()
    assert (line["reply"], line["calls"][0]["result"]) == ("Done.", "sent")


def test_messages_are_kept_apart_by_their_conversation(project):
    messages = [m | {"conversation_id": talk} for talk in "ab" for m in said("q", talk.upper())]
    log(project, *messages)
    assert [(line["task"], line["reply"]) for line in project.export()] == [("a", "A"), ("b", "B")]


def test_a_log_keeps_its_crashes(project):
    assert log(
        project,
        {"Task": "a", "Outcome": "pass", "messages": said("q", "a")},
        {"Task": "b", "Outcome": "timeout", "messages": said("q")},
        {"Task": "c", "Outcome": "fail"},
    ) == [("a", "passed"), ("b", "errored"), ("c", "failed")]


def test_wrapped_conversations_keep_their_transcripts(project):
    document = {"results": [{"task": "a", "passed": True, "messages": said("q", "Done.")}]}
    assert imported(project, json.dumps(document), name="run.json") == [("a", "passed")]
    assert project.export()[0]["reply"] == "Done."


def test_the_newer_of_two_langfuse_scores_stands(project):
    scores = [
        {"name": "ok", "value": 0, "timestamp": "2025-02-01T00:00:00Z"},
        {"name": "ok", "value": 1, "timestamp": "2025-01-01T00:00:00Z"},
    ]
    trace = {"id": "t", "timestamp": "2025-01-01T00:00:00Z", "input": "q", "output": "a"}
    text = json.dumps(trace | {"observations": [], "scores": scores})
    assert imported(project, text, "--score", "ok", name="trace.json") == [("trace", "failed")]


def test_what_is_selected_keeps_its_plan(project):
    simulation = {
        "task_id": "0",
        "trial": 0,
        "messages": said("q", "a"),
        "reward_info": {"reward": 1},
    }
    run = {
        "info": {"num_trials": 2, "agent_info": {"llm": "big"}},
        "tasks": [{"id": "0"}, {"id": "1"}],
        "simulations": [simulation],
    }
    read = imported(project, json.dumps(run), "--where", "task=0", name="tau2.json")
    assert read == [("0", "passed"), ("0", "pending")]
    read = imported(project, json.dumps(run), "--where", "trial=0", name="tau2.json")
    assert read == [("0", "passed"), ("1", "pending")]
    other = run | {"info": {"num_trials": 9, "agent_info": {"llm": "small"}}}
    other = project.write("other.json", json.dumps(other))
    read = imported(project, json.dumps(run), other, "--where", "model=big", name="tau2.json")
    assert [outcome for _, outcome in read] == ["passed"] + ["pending"] * 3


def test_results_are_read_anew_when_a_simulation_beside_them_is_added(project):
    run = json.dumps({"info": {"num_trials": 2}, "tasks": [{"id": "0"}]})
    for trial, second in enumerate(["pending", "failed"]):
        one = {"task_id": "0", "trial": trial, "reward_info": {"reward": 1 - trial}}
        project.write(f"simulations/{trial}.json", json.dumps(one))
        assert imported(project, run, name="results.json") == [("0", "passed"), ("0", second)]
