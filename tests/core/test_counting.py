"""What counts as a pass, what stays in the denominator, and what the gate makes of it."""

import xml.etree.ElementTree as ElementTree

import pytest
from support.suites import agent_calls, by_task, outcomes, write_suite


def test_a_crash_and_an_unreadable_verdict_stay_in_the_count(project):
    project.write(
        "judges.py",
        """
        def scripted(prompt):
            return "no idea" if "odd one" in prompt else '{"reason": "", "verdict": "yes"}'
        """,
    )
    write_suite(
        project,
        """
        @ep.task("hi", agent=replies(*["ok"] * 8, RuntimeError("boom"), "odd one"), trials=10)
        def test_ten(trial):
            trial.judge("Is it fine?")
        """,
    )
    result = project.pytest("--eval-judge", "python:judges:scripted")
    summary = project.show()
    assert result.code == 1
    assert outcomes(project) == (8, 0, 2, 0)
    assert summary["pass_rate"] == 0.8
    assert {error["who"] for error in summary["errors"]} == {"agent", "judge"}
    assert "RuntimeError: boom" in result.text
    assert summary["cost_usd"] is None


@pytest.mark.parametrize(
    ("declaration", "named"),
    [
        ('"hi", agent=echo, trials=0', "trials is 0"),
        ("cases=[], agent=echo", "cases is empty"),
        ('cases=ep.load_cases("empty.csv"), agent=echo', "empty.csv"),
        ('"hi"', "no agent"),
        ('"hi", agent=lambda message, prompt: ""', "asks for 'prompt'"),
        ('"hi", agent=echo, env=Shop()', "instance of Shop"),
        ('"hi", agent=echo, severity="hihg"', "Did you mean 'high'"),
        ('"hi", agent=echo, min_pass_rate=80', "from 0 to 1"),
        ('"hi", agent=echo, tags=["skip"]', "cannot be used as a pytest mark"),
        ('cases=[{"id": "a", "input": "x"}] * 2, agent=echo', "Two cases"),
    ],
)
def test_a_bad_declaration_is_named_without_a_traceback(project, declaration, named):
    project.write("empty.csv", "id,input\n")
    write_suite(project, f"@ep.task({declaration})\ndef test_bad(trial): assert trial.reply\n")
    result = project.pytest()
    assert result.code != 0
    assert named in result.text
    assert "evalpyramid/_" not in result.text
    assert project.command("gate").code == 1


@pytest.mark.parametrize("arguments", [("-k", "nothing"), ("-k", "plain", "--eval-trials", "2")])
def test_selecting_no_task_is_an_error(project, arguments):
    write_suite(
        project,
        """
        @ep.task("hi", agent=echo)
        def test_task(trial): assert trial.reply

        def test_plain(): pass
        """,
    )
    result = project.pytest(*arguments)
    assert result.code != 0
    assert "No task was selected" in result.text


def test_what_makes_a_body_a_check(project):
    write_suite(
        project,
        """
        def helper(trial): assert trial.reply

        class Checker:
            def verify(self, trial): helper(trial)

        task = ep.task("hi", agent=echo)

        @task
        def test_bare(trial): assert trial.reply

        @task
        def test_through_a_method(trial): Checker().verify(trial)

        @task
        async def test_async(trial): assert trial.reply

        @task
        def test_advisory_failure(trial):
            with trial.check("short", advisory=True): assert not trial.reply
            helper(trial)

        @task
        def test_nothing(trial): print(trial.reply)

        @task
        def test_helper_in_advisory(trial):
            with trial.check("any", advisory=True): helper(trial)

        @task
        def test_returns(trial): return trial.reply == "hi"

        @task
        def test_typo(trial): assert trial.repyl

        @task
        def test_skips(trial): pytest.skip("not today")
        """,
    )
    result = project.pytest()
    assert [name for name, (passed, _) in by_task(project).items() if passed] == [
        "test_bare",
        "test_through_a_method",
        "test_async",
        "test_advisory_failure",
    ]
    assert outcomes(project) == (4, 0, 5, 0)
    assert "no mandatory check" in result.text


def test_one_hopeless_task_blocks_despite_the_average(project):
    write_suite(
        project,
        """
        cases = [{"id": n, "input": "ok" if n else "bad"} for n in range(50)]

        @ep.task(cases=cases, agent=echo, trials=10, min_pass_rate=0.8)
        def test_many(trial): assert trial.reply == "ok"
        """,
    )
    assert project.pytest("--eval-min-pass-rate", "0.9").code == 1
    summary = project.show()
    assert summary["pass_rate"] == pytest.approx(0.98)
    assert summary["gate"]["decision"] == "block"
    assert "test_many[0] must pass 80%" in summary["gate"]["reasons"][0]


def test_pass_hat_k_is_the_unbiased_estimate_and_tasks_weigh_the_same(project):
    write_suite(
        project,
        """
        @ep.task("hi", agent=replies(*["ok"] * 9, "bad"), trials=10, min_pass_rate=0.9)
        def test_nine(trial): assert trial.reply == "ok"

        @ep.task("ok", agent=echo, trials=20)
        def test_weight_many(trial): assert trial.reply == "ok"

        @ep.task("bad", agent=echo, trials=2)
        def test_weight_few(trial): assert trial.reply == "ok"
        """,
    )
    result = project.pytest("-k", "nine")
    assert result.code == 0
    assert "Only part of the suite was selected: 1 of 3 tasks" in result.text
    assert "flaky" in result.text
    assert project.show()["pass_hat_k"]["3"] == pytest.approx(0.7)
    assert project.show()["pass_at_k"]["2"] == 1
    project.pytest("-k", "weight")
    assert project.show()["trials"]["planned"] == 22
    assert project.show()["pass_rate"] == 0.5


SUITE_WIDE = """
    @ep.task("hi", agent=replies("ok", "ok", "ok", "bad"), trials=4, critical={critical})
    def test_flaky(trial): assert trial.reply == "ok"

    def test_ordinary(): assert {ordinary}
"""


@pytest.mark.parametrize(
    ("rate", "critical", "ordinary", "decision"),
    [
        (0.75, False, True, "ship"),
        (0.8, False, True, "block"),
        (0.5, True, True, "block"),
        (0.5, False, False, "block"),
    ],
)
def test_every_output_agrees_with_the_gate(project, rate, critical, ordinary, decision):
    write_suite(project, SUITE_WIDE.format(critical=critical, ordinary=ordinary))
    result = project.pytest("--eval-min-pass-rate", rate, "--junitxml", "junit.xml")
    blocked = decision == "block"
    junit = ElementTree.parse(project.path / "junit.xml").getroot()[0]
    assert result.code == project.command("gate").code == int(blocked)
    assert project.show()["gate"]["decision"] == decision
    assert f"Gate: {decision.upper()}" in result.text
    assert junit.get("failures") == str(int(blocked))
    assert ("failed" in result.out.splitlines()[-1]) == blocked
    assert "assert 'bad' == 'ok'" in result.text


def test_the_gate_command_takes_another_threshold(project):
    write_suite(project, SUITE_WIDE.format(critical=False, ordinary=True))
    project.pytest("--eval-name", "first")
    assert project.command("gate", "first").code == 1
    assert project.command("gate", "first", "--min-pass-rate", "0.7").code == 0
    assert project.command("gate", "first", "--min-pass-rate", "70").code == 2
    assert project.command("gate", "frist").code == 2
    assert project.command("gate").code == 1


def test_a_collection_error_elsewhere_is_stored_and_blocks(project):
    write_suite(project, '@ep.task("hi", agent=echo)\ndef test_fine(trial): assert trial.reply\n')
    project.write("test_broken.py", "import nowhere\n")
    assert project.pytest("--continue-on-collection-errors").code == 1
    assert outcomes(project) == (1, 0, 0, 0)
    assert "test_broken.py" in project.show()["gate"]["reasons"][0]


def test_max_trials_leaves_the_rest_pending(project):
    write_suite(project, '@ep.task("hi", agent=echo, trials=9)\ndef test_it(trial): assert True\n')
    assert project.pytest("--eval-max-trials", "4").code == 1
    assert len(agent_calls(project)) == 4
    assert project.command("gate", "--min-pass-rate", "0.1").code == 3
    assert project.pytest("--eval-resume", "latest", "--eval-max-trials", "9").code == 0
    assert len(agent_calls(project)) == 5


def test_a_known_failure_counts_in_the_rate_but_binds_no_one(project):
    write_suite(
        project,
        """
        @pytest.mark.xfail(reason="not fixed yet")
        @ep.task("bad", agent=echo)
        def test_known(trial): assert trial.reply == "ok"
        """,
    )
    assert project.pytest().code == 0
    assert project.show()["pass_rate"] == 0


def test_every_way_to_say_critical_means_it(project):
    write_suite(
        project,
        """
        @pytest.mark.critical
        @ep.task("x", agent=echo)
        def test_mark(trial): assert not trial.reply

        @ep.task("x", agent=echo, tags=["critical"])
        def test_tag(trial): assert not trial.reply

        SAID = {"Severity": "Critical", "CRITICAL": "yes", "Tags": ["critical"], "SEVERITY": "P1"}
        @ep.task(cases=[{"id": k, "input": "x", k: v} for k, v in SAID.items()], agent=echo)
        def test_case(trial): assert not trial.reply

        @pytest.mark.critical
        @pytest.mark.agent_eval
        def test_ordinary(): assert not ep.run(echo, "x").reply
        """,
    )
    assert project.pytest("--eval-min-pass-rate", 0).code == 1
    others = [task["id"] for task in project.show()["tasks"] if task["severity"] != "critical"]
    assert [id.partition("::")[2] for id in others] == ["test_case[SEVERITY]"]


LOST = {
    "shadowed": "@ep.task('x', agent=echo, {})\ndef test_fine(trial): assert False",
    "misnamed": "@ep.task('x', agent=echo, {})\ndef check_it(trial): assert False",
    "in a class": "class Kit:\n @ep.task('x', agent=echo, {})\n def test_it(self, trial): assert 0",
}
FOUND = """
class Shared:
    @ep.task("x", agent=echo, critical=True)
    def test_inherited(self, trial): assert trial.reply
class TestIt(Shared): pass

@ep.task("x", agent=echo)
def test_fine(trial): assert trial.reply
"""


@pytest.mark.parametrize("how", LOST)
def test_a_task_that_pytest_never_collects_is_named(project, how):
    write_suite(project, LOST[how].format("critical=False") + FOUND)
    assert project.pytest().code == 0
    assert project.command("gate").text.count("a task that pytest did not collect") == 1
    write_suite(project, LOST[how].format("critical=True") + FOUND)
    assert project.pytest("-k", "inherited").code == 0
    assert (project.pytest().code, project.command("gate").code) == (1, 3)
    write_suite(
        project,
        FOUND
        + LOST["misnamed"].format("").replace("check_", "test_").replace("False", "trial.reply"),
    )
    assert project.pytest("--eval-resume", "latest").code == 0


@pytest.mark.parametrize(("severity", "code"), [("critical", 3), ("high", 0)])
def test_a_skipped_module_is_as_critical_as_its_case_file(project, severity, code):
    write_suite(project, FOUND)
    project.write("data/cases.csv", f"input,Severity\nA critical fault,{severity}\n")
    skipped = """
        pytest.importorskip("nowhere")
        @ep.task(cases=ep.load_cases(Path(__file__).parent / "data" / "cases.csv"), agent=echo)
        def test_it(trial): assert False
    """
    write_suite(project, skipped, "test_skipped.py")
    assert (project.pytest().code, project.command("gate").code) == (min(code, 1), code)


@pytest.mark.parametrize("sure", [(), ("--eval-confidence", 0.9)])
@pytest.mark.parametrize(("agent", "code"), [("echo", 3), ("good", 0)])
def test_a_sure_fault_of_an_unmarked_test_must_be_met(project, sure, agent, code):
    suite = f"""
def test_run():
    faults = [ep.fault("refund", returns=None, rate=1.0)]
    assert ep.run({agent}, "x", env=Shop, faults=faults).answered
"""
    write_suite(project, FOUND + suite)
    assert project.pytest("--eval-min-pass-rate", 0.5, *sure).code == min(code, 1)
    assert project.command("gate").code == code
