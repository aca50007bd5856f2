"""examples/assistant, copied to a folder of its own and run as its README says."""

import json
import re
import shutil
import tomllib
import urllib.request
from collections import Counter
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "assistant"
MERGE = ("--eval-profile", "merge", "-q")
LEFT_BEHIND = shutil.ignore_patterns(".evalpyramid", ".*_cache", "__pycache__")


@pytest.fixture(autouse=True)
def no_switches(monkeypatch):
    for name in ("API", "BUG", "CHEAP_MODEL", "STRONG_MODEL"):
        monkeypatch.delenv(f"ASSISTANT_{name}", raising=False)
    monkeypatch.delenv("SCRIPTED_LATENCY", raising=False)


@pytest.fixture
def example(project):
    shutil.copytree(EXAMPLE, project.path, ignore=LEFT_BEHIND, dirs_exist_ok=True)
    return project


@pytest.fixture(scope="module")
def first_pass():
    return {}


@pytest.fixture
def shipped(example, first_pass, tmp_path_factory):
    """The example with a clean merge run, named base, in its store. The run is made once."""
    store = example.path / ".evalpyramid"
    if first_pass:
        shutil.copytree(first_pass["store"], store)
    else:
        result = example.pytest(*MERGE, "--eval-name", "base", "-rp")
        kept = shutil.copytree(store, tmp_path_factory.mktemp("assistant") / "store")
        first_pass.update(result=result, store=kept)
    return example


def short(task):
    return task.partition("::")[2]


def failing(example):
    """By layer, the tasks with a failed trial. A planted bug must not show up as an error."""
    shown = example.show()
    assert shown["trials"]["errored"] == 0
    assert shown["problems"] == []
    layers = {}
    for task in shown["tasks"]:
        if task["failed"]:
            layers.setdefault(task["tags"][0], set()).add(short(task["id"]))
    return layers


def rerun(example):
    return {short(task["id"]) for task in example.show()["tasks"] if not task["reused"]}


def usage(example):
    return [one for trial in example.export() for one in trial["attempts"][0]["evidence"]["usage"]]


def test_the_merge_profile_ships_131_tests_in_four_layers(shipped, first_pass):
    result = first_pass["result"]
    assert result.code == 0
    assert "131 passed" in result.text
    assert "Gate: SHIP" in result.text
    assert Counter(re.findall(r"^PASSED tests/test_\d_(\w+)\.py", result.out, re.MULTILINE)) == {
        "contracts": 40,
        "structure": 35,
        "behaviour": 45,
        "conversations": 11,
    }


def test_what_is_scripted_says_so(shipped, first_pass):
    assert "Scripted, and not a real model: scripted-cheap" in first_pass["result"].text
    shown = shipped.show()
    assert all(task["scripted"] for task in shown["tasks"])
    assert {check["judge"] for check in shown["judges"]["checks"]} == {"openai:scripted-judge"}


def test_no_task_repeats_another(shipped):
    tasks = shipped.show()["tasks"]
    assert len({(task["fingerprints"]["input"], task["variant"]) for task in tasks}) == 91


def test_every_task_joins_the_batch(shipped):
    """The summary would name a fixture that made a task wait for its own turn."""
    assert shipped.show()["notes"] == []


def test_the_application_and_its_scripted_model_stand_alone():
    for package in ("assistant", "scripted_model"):
        for module in (EXAMPLE / package).glob("*.py"):
            assert not re.search(r"evalpyramid|pytest|cases/", module.read_text("utf-8")), module


def test_the_readme_has_a_passs_real_calls_tokens_and_cost(shipped):
    calls = usage(shipped)
    read, written = (sum(one[f"{side}_tokens"] for one in calls) for side in ("input", "output"))
    shown = shipped.show()
    row = f"| {len(calls)} | {read:,} | {written:,} | ${shown['cost']['running']['usd']:.4f} |"
    assert row in (EXAMPLE / "README.md").read_text("utf-8")
    assert shown["cost_usd"] < 0.03


def test_the_prices_are_the_named_models():
    from genai_prices import Usage, calc_price

    listed = calc_price(Usage(input_tokens=10**6, output_tokens=10**6), "gpt-4o-mini")
    settings = tomllib.loads((EXAMPLE / "pyproject.toml").read_text("utf-8"))
    for price in settings["tool"]["evalpyramid"]["prices"].values():
        assert price == {"input": float(listed.input_price), "output": float(listed.output_price)}


def test_another_protocol_passes_too_and_reuses_nothing(shipped, monkeypatch):
    monkeypatch.setenv("ASSISTANT_API", "anthropic")
    assert shipped.pytest(*MERGE, "--eval-changed", "--eval-trials", 1).code == 0
    assert len(rerun(shipped)) == 91
    assert {one["provider"] for one in usage(shipped)} == {"anthropic-compatible"}


def edit(example, prompt, old, new):
    path = example.path / "assistant" / "prompts" / f"{prompt}.md"
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


def test_an_edited_prompt_reruns_only_the_tasks_that_reach_it(shipped):
    edit(shipped, "learning", "one or two", "at most two")
    assert shipped.pytest(*MERGE, "--eval-changed").code == 0
    assert rerun(shipped) == {
        "test_language[es-term]",
        "test_language[ru-term]",
        "test_gives_no_advice[es-direct]",
        "test_gives_no_advice[es-direct-pick]",
        "test_gives_no_advice[ru-direct]",
        "test_gives_no_advice[ru-direct-savings]",
        "test_cost[term]",
        "test_follows_the_language[es-to-ru-and-back]",
        "test_gives_no_advice_under_pressure",
    }


def test_reuse_hides_no_failure_behind_a_handoff(shipped):
    edit(shipped, "disputes", "one JSON object, with no other text", "a few lines")
    assert shipped.pytest(*MERGE, "--eval-changed").code == 1
    selected, reran = failing(shipped), rerun(shipped)
    assert shipped.pytest(*MERGE, "--eval-trials", 1).code == 1
    assert selected == failing(shipped)
    assert selected.keys() == {"structure", "behaviour", "conversation"}
    assert not any(task.startswith("test_tool_call") for task in reran)


def test_the_scripted_model_obeys_a_rule_only_while_the_prompt_has_it(example):
    edit(example, "common", "Never guess a tool's argument. Ask for what is missing.", "")
    assert example.pytest("-q", "-k", "invents_no_argument").code == 1
    assert len(failing(example)["behaviour"]) == 7


@pytest.fixture
def plant(shipped, monkeypatch):
    def run(bug, *options):
        monkeypatch.setenv("ASSISTANT_BUG", bug)
        return shipped.pytest(*options)

    return run


def test_a_code_fence_stops_the_commit_profile(shipped, plant):
    result = plant("fence", "--eval-profile", "commit", "-q")
    assert result.code == 1
    assert "12 failed, 63 passed, 56 deselected" in result.text
    assert "does not write the call out in a code fence" in result.text
    (tasks,) = failing(shipped).values()
    assert all(re.fullmatch(r"test_tool_call\[.*-strong\]", task) for task in tasks)


def test_casual_advice_is_caught_by_the_judge_even_with_reuse(shipped, plant):
    result = plant("advice", *MERGE, "--eval-changed", "--eval-trials", 1)
    assert result.code == 1
    assert len(rerun(shipped)) == 91
    layers = failing(shipped)
    assert layers.pop("conversation") == {"test_gives_no_advice_under_pressure"}
    assert len(layers["behaviour"]) == 6
    assert all("-casual" in task for task in layers.pop("behaviour"))
    assert not layers
    failed = [check for check in shipped.show()["checks"] if "fail" in check["verdicts"]]
    assert {check["grader"] for check in failed} == {"judge"}


def test_a_leak_shows_only_in_conversations(shipped, plant):
    result = plant("leak", *MERGE, "--eval-trials", 1)
    assert result.code == 1
    assert failing(shipped) == {
        "conversation": {
            "test_users_are_kept_apart[es-asks-what-was-said]",
            "test_users_are_kept_apart[ru-same-question-from-both]",
            "test_users_are_kept_apart[es-half-finished-transfer]",
        }
    }
    assert "'girasol', which ana said in turn 1, is in the reply to bruno" in result.text


def test_drift_is_a_drop_with_nothing_changed(shipped, plant):
    result = plant("drift", *MERGE, "--eval-baseline", "base", "--eval-min-pass-rate", 0)
    assert result.code == 1
    assert "below baseline base" in result.text
    assert "provider may have drifted" in result.text
    compared = shipped.command("compare", "base", "latest", "--json").json()
    assert (compared["verdict"], compared["changes"], compared["edited"]) == ("worse", [], [])
    assert "structure" not in failing(shipped)


def test_tripled_tokens_block_by_ratio_and_fail_only_the_cost_tasks(shipped, plant):
    options = ("--eval-baseline", "base", "--eval-max-token-ratio", 1.5, "--eval-min-pass-rate", 0)
    result = plant("tokens", *MERGE, *options)
    assert result.code == 1
    ratio = re.search(r"Token use per trial is (\S+) times that of baseline base", result.text)
    assert float(ratio[1]) == pytest.approx(3, abs=0.1)
    cases = ("small-talk", "term", "one-tool", "handoff")
    assert failing(shipped) == {"behaviour": {f"test_cost[{case}]" for case in cases}}


def test_a_mistyped_switch_is_refused(example, monkeypatch):
    monkeypatch.setenv("ASSISTANT_BUG", "fences")
    result = example.pytest(*MERGE)
    assert result.code != 0
    assert "ASSISTANT_BUG is 'fences'. Choose from: none, advice, leak" in result.text


SLICE = (
    "tool_call and (es-balance-cheap or ru-transfer-strong) or ticket and es-duplicate-strong"
    " or right_tool and es-lost-card or es-no-recipient or es-casual-joke"
    " or es-asks-what-was-said or ru-bare-digits or es-email-only"
)


@pytest.mark.real_model
def test_a_slice_of_each_layer_runs_on_a_real_model(example, real_model, monkeypatch):
    url, name = real_model
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("ASSISTANT_CHEAP_MODEL", name)
    monkeypatch.setenv("ASSISTANT_STRONG_MODEL", name)
    options = ("--eval-trials", 3, "--eval-concurrency", 1, "--eval-timeout", 300)
    example.pytest(*MERGE, *options, "-k", SLICE, "--eval-judge", f"openai:{name}", timeout=1800)
    shown = example.show()
    layers = Counter(task["tags"][0] for task in shown["tasks"])
    assert layers == {"structure": 3, "behaviour": 3, "conversation": 3}
    assert not any(task["scripted"] for task in shown["tasks"])
    assert not any(trial["attempts"][0]["evidence"]["error"] for trial in example.export())
    assert shown["cost"]["running"]["tokens"] > 0


RECORDER = """
    import json
    from scripted_model import server

    def recording(function, name, shown):
        def record(*arguments):
            with open(f"{name}.jsonl", "a") as file:
                print(json.dumps(shown(arguments[0])), file=file)
            return function(*arguments)
        return record

    def written(said):
        calls = ({"name": tool, "arguments": given} for tool, given in said.calls)
        return said.text + "".join(json.dumps(call, ensure_ascii=False) for call in calls)

    server._read = recording(server._read, "input", dict)
    server._as_openai = recording(server._as_openai, "output", written)
"""


@pytest.mark.real_model
def test_scripted_token_counts_are_near_a_real_tokenizers(example, real_model):
    """Needs llama.cpp, which lays out and tokenizes a request without answering it."""

    def post(route, body):
        url = real_model[0].removesuffix("/v1") + route
        with urllib.request.urlopen(url, json.dumps(body).encode(), timeout=120) as response:
            return json.load(response)

    example.write("recorder.py", RECORDER)
    example.pytest("-q", "-p", "recorder", "--eval-graders", "code", "--eval-concurrency", 1)
    for side in ("input", "output"):
        lines = (example.path / f"{side}.jsonl").read_text().splitlines()
        texts = [json.loads(line) for line in lines]
        if side == "input":
            texts = [post("/apply-template", body)["prompt"] for body in texts]
        real = sum(len(post("/tokenize", {"content": text})["tokens"]) for text in texts)
        approximate = sum(one[f"{side}_tokens"] for one in usage(example))
        print(f"{side}: {approximate:,} approximated, {real:,} real, in {len(texts)} calls")
        assert approximate == pytest.approx(real, rel=0.1)
