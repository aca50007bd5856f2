"""The gate at a stated confidence, through real pytest runs of a scripted agent."""

import pytest

SUITE = """
    import os
    import evalpyramid as ep

    def agent(message):
        with open("calls.log", "a") as log:
            log.write(message + "\\n")
        return "no" if message in os.environ.get("BROKEN", "").split() else "ok"

    CASES = [{{"id": f"c{{n}}", "input": f"c{{n}}"}} for n in range(10)]

    @ep.task(cases=CASES, agent=agent{options})
    def test_answers(trial{fixture}):
        assert trial.reply == os.environ.get("EXPECTED", "ok")
"""
GATE = ("--eval-min-pass-rate", 0.8, "--eval-confidence", 0.95, "--eval-seed", 1)


def write_suite(project, options="", fixture=""):
    project.write("test_suite.py", SUITE.format(options=options, fixture=fixture))


def calls(project):
    log = project.path / "calls.log"
    return log.read_text().split() if log.exists() else []


def test_a_good_agent_ships_and_the_stored_run_answers_other_questions(project, monkeypatch):
    write_suite(project)
    result = project.pytest(*GATE)
    shown = project.show()
    assert (result.code, shown["gate"]["decision"], shown["pass_rate"]) == (0, "ship", 1)
    assert "above 80% at 95% confidence" in result.text
    assert 0.8 <= shown["interval"][0] < 0.95
    assert 14 <= shown["trials"]["planned"] == len(calls(project)) < 40
    assert len(set(calls(project))) == 10
    assert project.command("gate", "--min-pass-rate", 0.5).code == 0
    stricter = project.command("gate", "--min-pass-rate", 0.97)
    assert stricter.code == 3
    assert "more trials would settle it" in stricter.text

    monkeypatch.setenv("EXPECTED", "something else")
    assert project.pytest("--eval-regrade", "latest").code == 1
    assert project.show()["gate"]["decision"] == "block"
    assert shown["trials"]["planned"] == len(calls(project))


def test_a_bad_agent_is_blocked_and_sooner_with_a_history(project, monkeypatch):
    write_suite(project)
    monkeypatch.setenv("BROKEN", "c0 c1 c2")
    spent = []
    for _ in range(2):
        assert project.pytest(*GATE, "--eval-concurrency", 1).code == 1
        shown = project.show()
        assert shown["gate"]["decision"] == "block"
        assert shown["interval"][1] <= 0.8
        spent.append(shown["trials"]["planned"])
    assert spent[1] < spent[0]


def test_a_run_that_reaches_its_limit_is_undecided_and_can_be_resumed(project, monkeypatch):
    write_suite(project)
    monkeypatch.setenv("BROKEN", "c0")
    result = project.pytest(*GATE, "--eval-max-trials", 28)
    assert (result.code, project.show()["gate"]["decision"]) == (1, "undecided")
    assert "would settle it" in result.text
    assert len(calls(project)) == 28
    assert project.pytest("--eval-resume", "latest", "--eval-max-trials", 500).code == 0
    shown = project.show()
    assert (shown["pass_rate"], shown["trials"]["planned"]) == (0.9, len(calls(project)))


@pytest.mark.parametrize(
    ("options", "fixture", "arguments", "message"),
    [
        ("", "", (*GATE, "--eval-max-trials", 10), "Set --eval-max-trials="),
        ("", "", ("--eval-confidence", 0.95), "needs a pass rate"),
        (", trials=10, min_pass_rate=0.9", ", tmp_path", GATE[2:], "Set trials=29 or more"),
    ],
)
def test_a_gate_that_cannot_be_met_costs_nothing(project, options, fixture, arguments, message):
    write_suite(project, options, fixture)
    result = project.pytest(*arguments)
    assert result.code != 0
    assert message in result.text
    assert calls(project) == []


def test_tasks_that_need_a_fixture_run_whole_rounds_and_say_why(project):
    write_suite(project, fixture=", tmp_path")
    result = project.pytest(*GATE, "--eval-max-trials", 30)
    assert result.code == 0
    assert "fixed in advance" in result.text
    assert {task["trials"] for task in project.show()["tasks"]} == {3}


def test_a_task_that_its_fixture_skipped_is_never_drawn(project):
    write_suite(project)
    project.write(
        "test_first.py",
        """
        import evalpyramid as ep, pytest
        from test_suite import agent

        @pytest.fixture(scope="module")
        def key(): pytest.skip("no key")

        @ep.task("skipped", agent=agent)
        def test_needs_a_key(trial, key): assert trial.reply
        """,
    )
    result = project.pytest(*GATE)
    assert "an earlier task was skipped" in result.text
    assert "AssertionError" not in result.text
    assert {f"c{n}" for n in range(10)} == set(calls(project))


def test_plan_works_from_a_run_or_from_nothing(project):
    blind = project.command(
        *("plan", "--tasks", 10, "--min-pass-rate", 0.8, "--cost", 0.5, "--json"),
        *("--pass-rate", 1, "--pass-rate", 0.4),
    ).json()
    flawless, bad = blind["agents"]
    assert (flawless["ship"], bad["block"], flawless["seconds"]) == (1, 1, None)
    assert flawless["cost_usd"] == flawless["trials"] / 2

    write_suite(project)
    project.pytest(*GATE)
    assert len(calls(project)) == pytest.approx(flawless["trials"], rel=0.4)
    informed = project.command("plan", "--pass-rate", 1)
    assert "80% at 95% confidence, on 10 tasks of run" in informed.text
    assert "100% (recent runs) 100% 0% 0%" in informed.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "no pass rate to plan for"),
        (("--min-pass-rate", 90), "--min-pass-rate is 90"),
        (("--min-pass-rate", 1), "no number of trials"),
        (("--min-pass-rate", 0.9, "--max-trials", 5), "Set --max-trials="),
        (("latest", "--tasks", 3), "only one of them"),
    ],
)
def test_plan_names_bad_input(project, arguments, message):
    result = project.command("plan", *arguments)
    assert result.code == 2
    assert message in result.text


def test_unanswered_human_checks_end_the_run_undecided(project):
    project.write(
        "test_suite.py",
        """
        import evalpyramid as ep

        @ep.task("Hello", agent=lambda message: "Hi")
        def test_greets(trial):
            trial.ask_human("Is it polite?")
        """,
    )
    assert project.pytest(*GATE).code == 1
    shown = project.show()
    assert shown["gate"]["decision"] == "undecided"
    assert 14 <= shown["trials"]["pending"] == shown["trials"]["planned"] < 40
