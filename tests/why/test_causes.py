"""`evalpyramid why`, and the causes in a run's summary."""

import json
import re

import pytest
from support.model_server import Reply

from evalpyramid._why.traits import contrast

SHOP = """
import os, random, uuid
import evalpyramid as ep

class Shop:
    def __init__(self):
        self.refunds, self.mails = [], []
        self._charge, self._is_down = f"ch_{uuid.uuid4().hex}", False

    @ep.tool
    def look_up(self, order: int):
        return {"cents": 1900 + 300 * order, "postage": 499, "charge": self._charge}

    @ep.tool
    def refund(self, charge, cents, note=""):
        if note == "down":
            raise TimeoutError(f"request {uuid.uuid4()}")
        self.refunds.append(cents)

    @ep.tool
    def confirm(self, text):
        self.mails.append(text)

    @ep.tool
    def help_page(self, topic):
        return str(uuid.uuid4())

def agent(message, tools, seed):
    dice, order = random.Random(seed), int(message)
    faults = os.environ["FAULTS"].split(",")
    is_hopeless = order == int(os.environ.get("HOPELESS", -1))
    fault = dice.choice(faults) if is_hopeless or dice.random() < float(os.environ["RATE"]) else ""
    for _ in range(dice.randrange(3)):
        tools.help_page(dice.random())
    found = tools.look_up(order)
    cents = found["cents"]
    cents = {"dollars": cents / 100, "text": str(cents), "postage": 499}.get(fault, cents)
    if fault == "crash":
        raise KeyError(uuid.uuid4().hex)
    if fault == "early":
        tools.confirm("Soon.")
    for _ in range({"skip": 0, "double": 2}.get(fault, 1)):
        tools.refund(found["charge"], cents)
    if fault != "early":
        tools.confirm(dice.choice(["Done.", "All set."]))
    return dice.choice(["Sorry!", "Thank you.", "Here you are."]) + f" Ticket {uuid.uuid4()}."

CASES = [{"id": str(n), "input": str(n)} for n in range(int(os.environ.get("TASKS", 6)))]

@ep.task(cases=CASES, agent=agent, env=Shop, trials=int(os.environ.get("TRIALS", 12)))
def test_refund(trial, input):
    with trial.check("refunds it"):
        assert trial.state.refunds == [1900 + 300 * int(input)]
    with trial.check("confirms last"):
        assert trial.calls[-1].name == "confirm" or not trial.state.refunds
    with trial.check("is lucky"):
        luck = random.Random(f"{os.environ.get('LUCK')} {input} {trial.number}")
        assert "LUCK" not in os.environ or luck.random() > int(input) / 6
""".replace(
    "def test_refund(trial, input):", "def test_refund(trial):\n    input = trial.turns[0].message"
)


@pytest.fixture
def shop(project, monkeypatch):
    project.write("test_shop.py", SHOP)

    def run(faults, *arguments, rate=0.45, **variables):
        with monkeypatch.context() as patch:
            for name, value in {"faults": faults, "rate": rate, **variables}.items():
                patch.setenv(name.upper(), str(value))
            return project.pytest("--tb=no", *arguments)

    return run


def why(project, *arguments):
    return project.command("why", *arguments, "--json").json()


def summaries(project, *arguments):
    return {cause["summary"] for cause in why(project, *arguments)["causes"]}


def test_failures_are_grouped_across_tasks_by_what_went_wrong_first(project, shop):
    ran = shop("dollars,skip,double")
    found, trials = why(project), {(t["task"], t["trial"]): t for t in project.export()}
    refunds = {
        cause["summary"]: {
            tuple(c["arguments"]["cents"] < 100 for c in calls if c["name"] == "refund")
            for calls in (trials[one["task"], one["trial"]]["calls"] for one in cause["trials"])
        }
        for cause in found["causes"]
    }
    assert refunds == {
        "Gives refund 1/100 of the cents that passing trials do": {(True,)},
        "Never calls refund": {()},
        "Calls refund more often than passing trials do": {(False, False)},
    }
    sizes = [len(cause["trials"]) for cause in found["causes"]]
    assert sizes == sorted(sizes, reverse=True)
    assert (sum(sizes), found["unexplained"]) == (project.show()["trials"]["failed"], [])
    for cause in found["causes"]:
        assert f"cause, in {len(cause['trials'])}: {cause['summary']}" in ran.text
        assert len(cause["tasks"]) > 1
        assert cause["passing"]["with_it"] == 0 < cause["passing"]["compared"]
        nearest = cause["nearest_passing"]
        assert nearest["task"] == cause["example"]["task"]
        assert trials[nearest["task"], nearest["trial"]]["outcome"] == "passed"
        assert project.command(*cause["command"].replace("'", "").split()[1:]).code == 0
    assert "cause, in" in project.command("show").text
    assert re.search(r"failed +│ trial \d+: passed", project.command("why").out)

    one = found["causes"][1]["example"]
    only = why(project, "--task", one["task"], "--trial", one["trial"])
    assert [cause["trials"] for cause in only["causes"]] == [[one]]


def test_each_kind_of_cause_has_its_own_sentence(project, shop):
    shop("text,postage,early,crash", trials=16)
    assert summaries(project) == {
        "Gives refund its cents as text, not as a number",
        "Takes the cents for refund from postage",
        "Calls confirm before refund, not after it",
        "The agent crashes with KeyError",
    }


def test_failures_that_have_nothing_to_do_with_the_agent_have_no_cause(project, shop):
    ran = shop("", luck=1)
    found = why(project)
    assert found["causes"] == []
    assert len(found["unexplained"]) == project.show()["trials"]["failed"] > 10
    assert "cause, in" not in ran.text
    assert "No cause fits" in project.command("why").text


def test_a_task_that_never_passes_is_held_to_the_other_cases(project, shop):
    shop("dollars", tasks=30, trials=1, rate=0.3)
    (cause,) = why(project)["causes"]
    assert cause["summary"] == "Gives refund 1/100 of the cents that passing trials do"
    assert len(cause["trials"]) == project.show()["trials"]["failed"]


def test_against_a_baseline_it_says_which_causes_are_new(project, shop):
    shop("skip", "--eval-name=main", rate=0.2)
    ran = shop("skip,double", "--eval-baseline=main", hopeless=0)
    new = {cause["summary"]: cause["new"] for cause in why(project)["causes"]}
    assert new == {
        "Never calls refund": False,
        "Calls refund more often than passing trials do": True,
    }
    assert why(project)["unexplained"] == []
    assert "(2, not 1) [new]" in ran.text

    project.command("baseline", "main", "--output", "main.json")
    project.command("prune", "--keep", "1")
    assert why(project, "--baseline", "main.json")["causes"]


def test_a_tools_error_is_found_in_an_imported_run(project):
    def run(task, trial):
        told = "Error: no seats are left" if trial < 2 else f"Booked as {task}{trial}X."
        asks = {"id": "c", "function": {"name": "book", "arguments": json.dumps({"flight": task})}}
        said = [
            {"role": "user", "content": "Book it."},
            {"role": "assistant", "tool_calls": [asks]},
            {"role": "tool", "tool_call_id": "c", "content": told},
            {"role": "assistant", "content": "Done."},
        ]
        return {"task_id": task, "trial": trial, "reward": float(trial >= 2), "traj": said}

    project.write("runs.json", json.dumps([run(task, n) for task in range(4) for n in range(5)]))
    project.command("import", "runs.json")
    assert summaries(project) == {"book ends in an error, and no later call of it succeeds"}
    refused = project.command("why", "--task", "0", "--fork")
    assert (refused.code, "no recorded model call" in refused.err) == (2, True)

    project.write("copy.jsonl", project.command("export").out)
    project.write("clean.json", json.dumps([run(task, 2) for task in range(4)]))
    for name in ("clean.json", "copy.jsonl"):
        project.command("import", name)
    (cause,) = why(project, "--baseline", "latest")["causes"]
    assert cause["new"], "an imported copy is not held to itself"


def test_an_answer_that_the_token_limit_cut_is_a_cause(project, model_server):
    cut = Reply("It is", finish="length")
    model_server.script(*[cut, "It is 42.", "That is 42."] * 5)
    project.write(
        "test_it.py",
        f"""
        import json, urllib.request
        import evalpyramid as ep

        def agent(message):
            body = json.dumps({{"model": "scripted", "messages": []}}).encode()
            answer = urllib.request.urlopen("{model_server.openai_url}/chat/completions", body)
            return json.load(answer)["choices"][0]["message"]["content"]

        @ep.task("Well?", agent=agent, trials=15)
        def test_it(trial):
            assert "42" in trial.reply
    """,
    )
    project.pytest()
    (cause,) = why(project)["causes"]
    assert cause["summary"] == "A response of the model is cut by the token limit"
    replayed = project.pytest(*cause["command"].split()[1:])
    assert "1 planned: 0 passed, 1 failed" in replayed.text
    assert len(model_server.requests) == 15


def test_a_flake_is_chased_with_no_edit(project, shop):
    shop("double", "--eval-repeat=2", tasks=1, trials=3, rate=0)
    assert project.show()["trials"]["planned"] == 3, "it never takes a trial away"
    assert "no failed or errored trial" in project.command("why").text

    shop("double", "--eval-repeat=20", tasks=1, trials=3)
    outcomes = {trial["outcome"]: trial["trial"] for trial in project.export()}
    assert project.show()["trials"]["planned"] == 20
    both = project.command("show", "--trial", outcomes["failed"], "--beside", outcomes["passed"])
    assert re.search(r"^user: 0 +│ user: 0$", both.out, re.MULTILINE)
    assert len(re.findall(r"^refund\(", both.out, re.MULTILINE)) == 2
    assert len(re.findall(r"[│≠] refund\(", both.out)) == 1
    assert "no such trial" in project.command("show", "--beside", 21).err


def test_the_public_airline_run_has_needless_cancellations(project, public_data):
    project.command("import", public_data / "runs/tau-airline-gpt-4o.json")
    largest = why(project)["causes"][0]
    assert largest["summary"] == "Calls cancel_reservation, which passing trials do not"
    assert set(largest["tasks"]) == {"15", "29", "39", "41", "47"}


def test_odd_values_are_compared_like_any_other(project):
    project.write(
        "test_it.py",
        """
        import dataclasses, decimal, json
        import evalpyramid as ep

        @dataclasses.dataclass
        class Sum:
            amount: decimal.Decimal

        class World:
            def __init__(self):
                self.seen = {}

            @ep.tool
            def note(self, what):
                self.seen[1, 2] = what
                deep = "[" * 90 + "]" * 90
                return f'[{{"$type": "dict", "value": 3}}, {{"$type": "x"}}, NaN, 1e999, {deep}]'

        def agent(message, tools, seed):
            tools.note({"{n}": Sum(decimal.Decimal(seed % 2)), "big": 10**400, "set": {b"x"}})
            return {"is_odd": seed % 2, "when": float("nan")}

        @ep.task("Go.", agent=agent, env=World, trials=24)
        def test_it(trial):
            assert not trial.reply["is_odd"]
    """,
    )
    assert "Gate: BLOCK" in project.pytest().text
    (cause,) = why(project)["causes"]
    assert cause["summary"] == "Gives note a different what.{n}.amount"
    assert cause["detail"] == "'1', not '0'"


def test_long_results_are_shown_where_they_differ():
    agenda = "Your agenda for the day, with all of its appointments in order of time: "
    shown = contrast(("result", "get_agenda", ""), (agenda + "none",), (agenda + "dentist",))
    assert shown == "…order of time: none', not …order of time: dentist'"
