"""A stored trial or verdict stands in for a new one only where it surely still holds."""

import json
import subprocess
import sys

import pytest
from support.suites import agent_calls, by_task, outcomes, write_suite

CHANGED = "--eval-changed"
XDIST = ("-p", "xdist", "-n", "2")
GUARD = """
    @ep.task("x", agent=agent, trials=2, critical=True)
    def test_guard(trial): assert trial.reply.strip() == "good"
"""


@pytest.fixture
def outside(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


def reasons(project):
    return " ".join(project.show()["gate"]["reasons"])


def reused(project):
    return {task["id"].partition("::")[2] for task in project.show()["tasks"] if task["reused"]}


AGENTS = {
    "read in the trial": "def agent(): return (OUT / 'p.md').read_text()",
    "read at import": "TEXT = (OUT / 'p.md').read_text()\n    def agent(): return TEXT",
    "read beside a nameless file": "import tempfile\n    def agent(): "
    "return tempfile.TemporaryFile(dir=OUT) and (OUT / 'p.md').read_text()",
    "imported": "import core\n    def agent(): return core.TEXT",
    "imported late": "def agent(): return __import__('core').TEXT",
    "listed": "def agent(): return 'bad' if len(os.listdir(OUT / 'rules')) else 'good'",
    "a program's own import": "agent = ep.command_agent([sys.executable, '-B', OUT / 'main.py'])",
}


@pytest.mark.parametrize("how", AGENTS)
def test_changed_follows_the_agent_out_of_the_project(project, outside, how):
    def write(text):
        (outside / "p.md").write_text(text)
        (outside / "core.py").write_text(f"TEXT = {text!r}")

    write("good")
    (outside / "rules").mkdir()
    (outside / "main.py").write_text("import core; print(core.TEXT)")
    head = f"\n    OUT = Path({str(outside)!r}); sys.path.append(str(OUT))\n    "
    write_suite(project, head + AGENTS[how] + GUARD)
    assert project.pytest().code == 0
    assert project.pytest(CHANGED).code == 0
    assert reused(project) == {"test_guard"}
    write("wicked")
    (outside / "rules" / "new.md").touch()
    assert project.pytest(CHANGED).code == 1


def test_changed_sees_an_ignored_file_that_was_read_before_the_first_task(project):
    project.write(".gitignore", "local.md\n__pycache__\n")
    project.write("local.md", "good")
    project.write("conftest.py", "import app")
    project.write("app.py", "TEXT = open('local.md').read()\ndef agent(): return TEXT")
    write_suite(project, "\n    from app import agent" + GUARD)
    for command in ("init", "add ."):
        subprocess.run(["git", *command.split()], cwd=project.path, check=True, capture_output=True)
    assert project.pytest().code == 0
    project.write("local.md", "evil")
    project.configure("changed = true")
    assert project.pytest().code == 1


def test_changed_sees_an_installed_version(project, outside):
    (outside / "sdk.py").touch()
    for name in ("sdk", "unused"):
        (outside / f"{name}-1.0.dist-info").mkdir()
    head = f"\n    sys.path.append({str(outside)!r})\n"
    write_suite(project, head + "    def agent(): return __import__('sdk') and 'good'" + GUARD)
    project.pytest()
    for name, kept in (("unused", {"test_guard"}), ("sdk", set())):
        (outside / f"{name}-1.0.dist-info").rename(outside / f"{name}-2.0.dist-info")
        result = project.pytest(CHANGED)
        assert reused(project) == kept
    assert "sdk (1.0, now 2.0) changed" in result.text


def test_changed_sees_a_keyword_only_default(project, monkeypatch):
    write_suite(project, "\n    def agent(*, say=os.environ['SAY']): return say" + GUARD)
    for say, code in (("good", 0), ("evil", 1)):
        monkeypatch.setenv("SAY", say)
        assert project.pytest(CHANGED).code == code


def test_a_file_that_another_task_names_still_counts_for_its_reader(project):
    project.write("p.md", "good")
    others = """
    @ep.task("names", agent=agent, depends_on={"prompt": Path("p.md")})
    def test_names_it(trial): assert trial.reply

    @ep.task("other", agent=echo)
    def test_other(trial): assert trial.reply
    """
    write_suite(project, "\n    def agent(): return Path('p.md').read_text()" + GUARD + others)
    project.pytest()
    project.write("p.md", "evil")
    assert project.pytest(CHANGED).code == 1
    assert reused(project) == {"test_other"}


@pytest.mark.parametrize("newer", [(), ("--eval-confidence", 0.9, "--eval-min-pass-rate", 0.5)])
def test_a_newer_failure_is_not_passed_over(project, monkeypatch, newer):
    suite = GUARD.replace(", trials=2, critical=True", "")
    write_suite(project, "\n    def agent(): return os.environ.get('DRIFT', 'good')" + suite)
    assert project.pytest("--eval-name", "green").code == 0
    monkeypatch.setenv("DRIFT", "evil")
    assert project.pytest(*newer).code == 1
    assert project.pytest("--eval-regrade", "green").code == 0
    assert project.pytest(CHANGED).code == 1


def test_our_own_files_are_no_change(project, monkeypatch):
    monkeypatch.setenv("EVALPYRAMID_STORE", str(project.path / "results"))
    write_suite(project, "\n    def agent(): return 'good'" + GUARD)
    project.pytest("--junitxml", "junit.xml")
    for command, name in (("baseline", "b.json"), ("report", "r.html")):
        assert project.command(command, "--output", name).code == 0
    project.write("e.jsonl", project.command("export").out)
    project.write("s.json", project.command("show", "--json").out)
    assert project.pytest(CHANGED, "--eval-baseline", "b.json").code == 0
    assert reused(project) == {"test_guard"}


BESIDE = """
    import functools
    from unittest import mock

    SENT, COUNT, STATE, BOX, SPY = [], 0, {"orders": [1]}, {"ok": True}, mock.Mock()
    class Ledger: rows = []

    def spoil(box): box["ok"] = False

    def agent(message):
        global COUNT
        COUNT += 1
        SENT.append(1), STATE["orders"].clear(), Ledger.rows.append(1), SPY(), spoil(BOX)
        Path(os.environ.get("PRECIOUS", "nothing")).unlink(missing_ok=True)
        return "done"

    @pytest.fixture
    def precious(tmp_path, monkeypatch):
        (tmp_path / "f").touch()
        monkeypatch.setenv("PRECIOUS", str(tmp_path / "f"))
        return tmp_path / "f"

    def nothing_sent(): return not SENT

    def pair():
        seen = []
        return (lambda message: seen.append(1) or "done"), (lambda: not seen)
    enclosing, saw_nothing = pair()

    task = ep.task("x", agent=agent)
    @task
    def test_list(trial): assert trial.reply and not SENT
    @task
    def test_number(trial): assert COUNT == 0
    @task
    def test_nested(trial): assert STATE["orders"]
    @task
    def test_lent(trial): assert BOX["ok"]
    @task
    def test_class(trial): assert not Ledger.rows
    @task
    def test_mock(trial): SPY.assert_not_called()
    @task
    def test_helper(trial): assert nothing_sent()
    @task
    def test_fixture(trial, precious): assert precious.exists()
    @ep.task("x", agent=enclosing)
    def test_closure(trial): assert saw_nothing()
    @ep.task(cases=[{"input": "x", "log": SENT}], agent=agent)
    def test_case(trial): assert not trial.case["log"]

    def test_local():
        sent = []
        ep.run(lambda message: sent.append(1) or "done", "x")
        assert not sent

    def test_own_environment():
        shop = Shop()
        ep.run(good, "x", env=shop)
        assert not shop.refunds

    def test_patched(monkeypatch):
        sent = []
        monkeypatch.setattr(sys.modules[__name__], "count", sent.append)
        ep.run(echo, "x")
        assert not sent

    @functools.cache
    def outbox(): return []
    @ep.task("x", agent=lambda: outbox().append(1) or "done")
    def test_singleton(trial): assert not outbox()

    class Rig:
        def __init__(self): self.spoilt = False
        def spoil(self): self.spoilt = True
        def go(self): return ep.run(self.spoil, "x")

    def test_rig():
        rig = Rig()
        rig.go()
        assert not rig.spoilt

    def test_clock():
        began = time.monotonic()
        ep.run(lambda: time.sleep(0.3) or "done", "x")
        assert time.monotonic() - began < 0.25
"""


@pytest.mark.parametrize("again", [(CHANGED,), ("--eval-regrade", "latest")])
def test_what_lies_beside_the_trial_never_turns_into_a_pass(project, again):
    write_suite(project, BESIDE)
    project.pytest()
    assert outcomes(project) == (0, 16, 0, 0)
    assert project.pytest(*again).code == 1
    assert outcomes(project) == (0, 16, 0, 0)
    assert not reused(project)


def test_a_pass_beside_the_trial_stays_until_its_check_is_edited(project):
    suite = """
        SENT = []
        @ep.task("x", agent=lambda: SENT.append(1) or "done")
        def test_it(trial): assert {}
    """
    write_suite(project, suite.format("SENT"))
    assert project.pytest().code == project.pytest("--eval-regrade", "latest").code == 0
    write_suite(project, suite.format("not SENT"))
    for _ in range(2):
        result = project.pytest("--eval-regrade", "latest")
        assert outcomes(project) == (0, 0, 1, 0)
    assert "the test reads SENT" in result.text


def test_checks_on_the_trial_and_constants_are_fixed_by_a_regrade(project):
    suite = """
        import json, re
        from decimal import Decimal

        WORDS, PRICES, AMOUNT = ["refunded"], {"a": [Decimal(49)]}, re.compile("[0-9]+")
        def amount(text): return Decimal(AMOUNT.search(text)[0])

        @pytest.mark.parametrize("order", [42])
        @ep.task(cases=[{"input": "x", "words": ["charge"]}], agent=good, env=Shop)
        def test_task(trial, order):
            assert all(word in trial.reply for word in [*WORDS, *trial.case["words"]])
            assert trial.state == Shop([json.loads(json.dumps(dict(order=order, cents=4900)))])
            assert amount(trial.reply) == pytest.approx(PRICES["a"][0] + WRONG)

        @pytest.fixture
        def shop(): return Shop()

        class TestOrdinary:
            CENTS = 4900
            def test_it(self, shop, monkeypatch):
                monkeypatch.setenv("MODE", "test")
                message = "x"
                trial = ep.run(good, message, env=shop)
                assert message and trial.state.refunds[0]["cents"] == self.CENTS + WRONG
    """
    write_suite(project, suite.replace("WRONG", "1"))
    project.pytest()
    assert outcomes(project) == (0, 2, 0, 0)
    write_suite(project, suite.replace("WRONG", "0"))
    assert project.pytest("--eval-regrade", "latest").code == 0


def test_a_resume_runs_the_agent_for_an_ungraded_check_beside_the_trial(project, monkeypatch):
    write_suite(
        project,
        """
        SENT = []
        @ep.task("x", agent=lambda: SENT.append(1) or "done")
        def test_it(trial):
            if os.environ.get("STOP"): raise KeyboardInterrupt
            assert not SENT
        """,
    )
    monkeypatch.setenv("STOP", "1")
    project.pytest()
    monkeypatch.delenv("STOP")
    assert project.pytest("--eval-resume", "latest").code == 1
    assert outcomes(project) == (0, 1, 0, 0)


JUDGES = {
    "global": ("SETTINGS = {'banned': WORD}", "SETTINGS['banned']"),
    "class": ("class Policy: banned = WORD", "Policy.banned"),
    "module": ("import policy", "policy.BANNED"),
    "file": ("", "Path('policy.py').read_text().split(chr(39))[1]"),
    "variable": ("", "os.environ['BANNED']"),
}


@pytest.mark.parametrize("kind", JUDGES)
def test_a_function_judge_is_cached_only_on_all_that_it_reads(project, monkeypatch, kind):
    def run(word):
        project.write("policy.py", f"BANNED = {word!r}")
        monkeypatch.setenv("BANNED", word)
        write_suite(
            project,
            f"""
            {JUDGES[kind][0].replace("WORD", repr(word))}
            def judge(prompt):
                count("judge")
                return dict(reason="r", verdict="no" if {JUDGES[kind][1]} in prompt else "yes")

            @ep.task("x", agent=lambda: "Have some credit.")
            def test_it(trial): trial.judge("Is it allowed?", model=judge)
            """,
        )
        return project.pytest().code, len(agent_calls(project))

    assert run("voucher") == (0, 1)
    assert run("voucher") == (0, 1 if kind in ("file", "variable") else 0)
    assert run("credit") == (1, 1)


EDITED = """
    import core
    def agent(message): return count(message) or core.SAY

    @ep.task("task", agent=agent, trials=3)
    def test_task(trial): assert trial.reply != "evil"

    @pytest.mark.agent_eval(trials=2)
    def test_ordinary(): assert ep.run(agent, "ordinary").reply != "evil"
"""


@pytest.mark.parametrize("options", [(), XDIST])
def test_a_resume_does_not_ship_on_the_passes_of_another_agent(project, options):
    write_suite(project, EDITED)
    project.write("core.py", "SAY = 'good'")
    project.pytest(*options)
    project.write("core.py", "SAY = 'evil'")
    result = project.pytest("--eval-resume", "latest", *options)
    assert "Changed since the stored trials were run: core.py" in result.text
    assert outcomes(project) == (0, 5, 0, 0)
    project.write("core.py", "SAY = 'good'")
    assert project.pytest("--eval-resume", "latest", *options).code == 1
    assert outcomes(project) == (0, 5, 0, 0)


def test_trials_that_are_set_aside_outlast_a_second_interruption(project):
    write_suite(project, EDITED)
    project.write("core.py", "SAY = 'good'")
    project.pytest()
    project.write("core.py", "SAY = 'better'")
    agent_calls(project)
    project.pytest("--eval-resume", "latest", "--eval-max-trials", 1)
    assert outcomes(project) == (1, 0, 0, 4)
    assert [line["passed"] for line in project.export()].count(True) == 1
    assert project.pytest("--eval-resume", "latest", "--eval-max-trials", 9).code == 0
    assert len(agent_calls(project)) == 5
    assert project.command("gate").code == 0


def test_a_resume_reruns_nothing_for_a_body_a_new_task_or_a_mended_file(project):
    project.write("core.py", "SAY = 'good'")
    project.write("test_broken.py", "import nowhere")
    write_suite(project, EDITED)
    project.pytest("--continue-on-collection-errors")
    agent_calls(project)
    project.write("test_broken.py", "def test_plain(): pass")
    new = '\n    @ep.task("new", agent=agent)\n    def test_new(trial): assert trial.reply\n'
    write_suite(project, EDITED.replace('trial.reply != "evil"', "trial.reply") + new)
    assert project.pytest("--eval-resume", "latest").code == 0
    assert agent_calls(project) == ["new"]
    assert by_task(project)["test_task"] == (3, 3)


@pytest.mark.parametrize("options", [(), ("--eval-isolate",)])
def test_a_resume_counts_any_edit_but_the_agents_own(project, options):
    project.write("server.py", "good")
    project.write("last.txt", "")
    suite = """
        def asks(message):
            Path("last.txt").write_text(str(time.time()))
            return echo(message)

        @ep.task("x", agent=asks, trials=2)
        def test_it(trial): assert trial.reply
    """
    write_suite(project, suite)
    project.pytest("--eval-max-trials", 1, *options)
    project.write("server.py", "edited")
    project.pytest("--eval-regrade", "latest")
    for calls in (3, 0):
        assert project.pytest("--eval-resume", "latest", "--eval-max-trials", 9).code == 0
        assert len(agent_calls(project)) == calls


PAIR = """
    @ep.task("a", agent=echo, trials=2)
    def test_a(trial): assert trial.reply

    @ep.task("b", agent=echo, trials=2)
    def test_b(trial): assert trial.answered
"""
TIGHTER = PAIR.replace("assert trial.reply", "assert trial.reply == 'better'")
RESUME = ("--eval-resume", "latest")


@pytest.mark.parametrize("options", [(), XDIST])
def test_a_resume_grades_passes_again_under_edited_checks(project, options):
    write_suite(project, PAIR)
    project.pytest()
    agent_calls(project)
    write_suite(project, TIGHTER)
    assert project.pytest(*RESUME, *options).code == project.command("gate").code == 1
    assert (by_task(project)["test_a"], agent_calls(project)) == ((0, 2), [])
    write_suite(project, PAIR)
    assert project.pytest(*RESUME).code == 1


@pytest.mark.parametrize("picked", [("-k", "test_b"), ("test_other.py",)])
def test_a_resume_is_undecided_while_an_edited_task_is_left_out(project, picked):
    write_suite(project, PAIR)
    write_suite(project, PAIR.partition("\n\n")[2], "test_other.py")
    project.pytest()
    assert project.pytest(*RESUME, *picked).code == 0
    write_suite(project, PAIR.replace("assert trial.reply", "assert trial.reply == 'a'"))
    for _ in range(2):
        assert project.pytest(*RESUME, *picked).code == 1
        assert "perhaps edited" in reasons(project)
    assert project.pytest(*RESUME).code == project.command("gate").code == 0


def test_todays_number_of_trials_binds_a_stored_run(project):
    project.write("core.py", "SAY = 'good'")
    write_suite(project, EDITED)
    project.pytest()
    write_suite(project, EDITED.replace("trials=3", "trials=6"))
    assert project.pytest("--eval-regrade", "latest").code == 1
    assert outcomes(project) == (5, 0, 0, 3)
    write_suite(project, EDITED.replace("trials=2", "trials=4"))
    assert project.pytest(*RESUME).code == 0
    assert by_task(project) == {"test_task": (6, 6), "test_ordinary": (4, 4)}


def test_a_tolerated_failure_blocks_a_resume_once_it_is_critical(project):
    suite = """
    @pytest.mark.agent_eval(min_pass_rate=0)
    def test_it(): assert ep.run(echo, "x").reply == "y"
    """
    write_suite(project, suite)
    assert project.pytest().code == 0
    write_suite(project, suite.replace("min_pass_rate=0", "critical=True"))
    assert project.pytest(*RESUME).code == project.command("gate").code == 1


@pytest.mark.parametrize("again", [(CHANGED,), RESUME])
def test_an_option_of_the_project_is_an_input(project, again):
    project.write("app.py", "def agent(): return MODEL")
    project.write(
        "conftest.py",
        """
        import app
        def pytest_addoption(parser): parser.addoption("--model", default="good")
        def pytest_configure(config): app.MODEL = config.getoption("--model")
        """,
    )
    write_suite(project, "\n    from app import agent" + GUARD)
    project.pytest()
    result = project.pytest(*again, "--model", "good", "-x", "-v", "--tb=short", *XDIST)
    assert (result.code, "had to be run again" in result.text) == (0, False)
    assert reused(project) == ({"test_guard"} if CHANGED in again else set())
    result = project.pytest(*again, "--model", "bad")
    assert (result.code, "--model" in " ".join(project.show()["notes"])) == (1, True)


def test_a_sequential_run_is_not_resumed_after_an_edit(project):
    write_suite(project, EDITED.partition("    @pytest")[0].replace(", trials=3", ""))
    project.write("core.py", "SAY = 'good'")
    project.pytest("--eval-confidence", 0.9, "--eval-min-pass-rate", 0.5)
    project.write("core.py", "SAY = 'evil'")
    result = project.pytest("--eval-resume", "latest")
    assert result.code != 0
    assert "before a change to core.py" in result.text


def test_a_regrade_says_that_the_agent_was_edited_and_nothing_reuses_it(project):
    write_suite(project, EDITED)
    project.write("core.py", "SAY = 'good'")
    project.pytest()
    project.write("core.py", "SAY = 'evil'")
    project.pytest("--eval-regrade", "latest")
    assert "Changed since they were run: core.py" in reasons(project)
    project.pytest(CHANGED)
    assert outcomes(project) == (0, 5, 0, 0)


def test_a_run_with_no_task_is_not_watched(project):
    project.write("test_plain.py", "def test_plain(): pass")
    script = (
        "import json, sys, pytest; seen = [];"
        "sys.addaudithook(lambda event, _: event == 'sys.addaudithook' and seen.append(event));"
        "pytest.main(['-q']); print(json.dumps(seen))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=project.path,
        env=project._environment(),
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout
    assert json.loads(done.stdout.splitlines()[-1]) == []
