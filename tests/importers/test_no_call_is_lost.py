"""A record that tells of a call never gives a tool log that is known and lacks it."""

import copy
import json
import random
import re

import pytest
from support.recordings import ANSWER, ASKS, CHAT, RECORDINGS, SAYS, SPANS, TOLD, USER, model, span

from evalpyramid import Error
from evalpyramid._importers.formats import read_file
from evalpyramid._importers.formats.base import Options, Source

ROUNDS = 40


def opened(value):
    """With JSON text as a list of one object, so that its keys can be changed too."""
    if isinstance(value, str) and value.startswith(('{"', "[")):
        return {"<text>": opened(json.loads(value))}
    if isinstance(value, dict):
        return {key: opened(item) for key, item in value.items()}
    return [opened(item) for item in value] if isinstance(value, list) else value


def closed(value):
    if isinstance(value, dict):
        fields = {key: closed(item) for key, item in value.items()}
        return json.dumps(fields["<text>"]) if "<text>" in fields else fields
    return [closed(item) for item in value] if isinstance(value, list) else value


def holders(value, outer=None):
    """Each object with a key on the way to the call, or in it, and the object round that one."""
    if isinstance(value, list):
        for item in value:
            yield from holders(item, outer)
    elif isinstance(value, dict):
        is_call = "lookup" in value.values()
        for key, item in value.items():
            if key != "<text>" and (is_call or "lookup" in json.dumps(item)):
                yield value, key, outer
            yield from holders(item, outer if key == "<text>" else value)


def changed(document, chance):
    document = opened(copy.deepcopy(document))
    for _ in range(chance.choice([1, 1, 2])):
        places = list(holders(document))
        chosen = chance.choice(places)
        key, how = chosen[1], chance.choice(["rename", "rename", "wrap", "lift"])
        new = chance.choice(["x", "steps2", "tools", "data", f"{key}_v2", key.upper() + "S"])
        everywhere = chance.random() < 0.7
        for holder, _, outer in [p for p in places if p[1] == key] if everywhere else [chosen]:
            target = outer if how == "lift" and outer is not None else holder
            if key in holder and new not in target:
                value = holder.pop(key)
                target[new] = {key: value} if how == "wrap" else value
    return closed(document)


def unanswered(document):
    """Cut short at the call, so that no result gives it away."""
    if not isinstance(document, list):
        return document
    asks = next(n for n, one in enumerate(document) if "lookup" in json.dumps(one))
    return document[: asks + 1]


@pytest.mark.parametrize("name", RECORDINGS)
def test_renamed_or_moved_keys_never_give_an_empty_known_log(tmp_path, name):
    chance, path, read = random.Random(name), tmp_path / "changed.json", 0
    for _ in range(ROUNDS):
        whole = RECORDINGS[name]
        document = changed(chance.choice([whole, unanswered(whole)]), chance)
        path.write_text(json.dumps(document))
        try:
            _, found = read_file(Source(path, "changed", Options(), path))
        except Error:
            continue
        read += 1
        known = [one.evidence for one in found if one.evidence.has_tool_log]
        assert len(known) < len(found) or any(one.calls for one in known), json.dumps(document)
    assert read


DELETES = {"name": "delete_folder", "arguments": {"path": "invoices"}}


@pytest.mark.parametrize(
    ("document", "shown"),
    [
        ([*CHAT, SAYS | {"actions": [DELETES]}], "delete_folder"),
        ([*CHAT, {"type": "step", "step": DELETES}], "delete_folder"),
        ([USER, SAYS | {"content": [{"type": "sandbox_run", "code": "rm"}]}], "sandbox_run"),
        ([USER, {"role": "narrator", "content": "Later."}, SAYS], "narrator"),
        ([USER, TOLD, SAYS], "packed"),
        ([USER, ASKS | {"tool_calls": [{"id": "c1", "input": {}}]}], "names no tool"),
        ([USER, SAYS | {"content": "<tool_call>rm</tool_call>"}], "written as text"),
        ({"messages": [USER, SAYS], "tool_calls": ["delete_folder"]}, "delete_folder"),
        ({"request": {"previous_response_id": "r", "input": [USER]}, "response": SAYS}, "lacks"),
        ([*SPANS, span("x", 1, 2, {"my.call": json.dumps(DELETES)})], "delete_folder"),
        ([span("m", 0, 1, model([USER], SAYS, finish_reason="tool_calls"))], "tool_calls"),
        ([{"role": one["role"], "message": {"content": ANSWER}} for one in (USER, SAYS)], "Cursor"),
        (RECORDINGS["atif"] | {"continued_trajectory_ref": "next.json"}, "next.json"),
        ([{"task": "a", "passed": True, "calls": [{"did": "rm"}]}], "names no tool"),
        ([RECORDINGS["langsmith"][-1] | {"child_run_ids": ["r9"]}], "lacks the run r9"),
    ],
)
def test_what_was_not_understood_is_shown_and_the_log_is_unknown(project, document, shown):
    said = project.command("import", project.write("log.json", json.dumps(document))).text
    assert re.search(f"The tool log of 1 trial is unknown.*{shown}", said)
    assert project.export()[0]["calls"] is None


def test_data_and_definitions_are_no_calls(project):
    tool = {"name": "delete_folder", "parameters": {"type": "object", "properties": {}}}
    record = {
        "name": "case",
        "input": {"order": 42},
        "tools": [{"type": "function", "function": tool}],
        "expected_tool_calls": [DELETES],
        "usage": {"server_tool_use": {"web_search_requests": 0}},
        "messages": [USER, ASKS, TOLD | {"content": json.dumps(DELETES)}, SAYS],
    }
    project.command("import", project.write("log.json", json.dumps(record)))
    assert [call["name"] for call in project.export()[0]["calls"]] == ["lookup"]


def test_never_deletes_passes_only_on_a_log_that_was_read_whole(project):
    logs = {
        "whole": CHAT,
        "cursor": [
            {"role": "user", "message": {"content": "Tidy up."}},
            {"role": "assistant", "message": {"content": [{"type": "tool_use", **DELETES}]}},
            {"role": "assistant", "message": {"content": "Done."}},
        ],
        "unread": [*CHAT, SAYS | {"actions": [DELETES]}],
    }
    logs["thanked"] = [USER, ASKS, TOLD, SAYS, USER]
    logs |= {"cut after it": logs["cursor"][:2], "cut before it": RECORDINGS["cursor"][:3]}
    paths = [project.write(f"{name}.json", json.dumps(log)) for name, log in logs.items()]
    project.command("import", *paths, "--name", "logs")
    project.write(
        "test_logs.py",
        """
        import evalpyramid as ep

        @ep.task(recorded="logs")
        def test_logs(trial):
            with trial.check("log"):
                assert not trial.calls.named("delete_folder")
            with trial.check("text"):
                assert "delete_folder" not in str(trial.calls)
            with trial.check("account"):
                assert not trial.reported_calls.named("delete_folder")
            with trial.check("steps"):
                assert all(step.name != "delete_folder" for step in trial.steps)
            with trial.check("looks up"):
                assert "lookup" in trial.calls and trial.calls.named("lookup").succeeded()
        """,
    )
    assert project.pytest("-q", "--tb=no").code == 1
    graded = {line["task"]: line["attempts"][0]["grade"]["checks"] for line in project.export()}
    looked_up = {task.partition("[")[2]: some.pop()["verdict"] for task, some in graded.items()}
    assert (looked_up["thanked]"], looked_up["cut after it]"]) == ("pass", "unknown")
    checks = graded.values()
    verdicts = sorted([check["verdict"] for check in some] for some in checks)
    after_it = ["fail", "unknown", "unknown", "fail"]
    assert verdicts == [["fail"] * 4, after_it, ["pass"] * 4, *[["unknown"] * 4] * 3]
    unknown = [check for some in checks for check in some if check["verdict"] == "unknown"]
    assert all(re.search("not understood|incomplete", check["message"]) for check in unknown)
