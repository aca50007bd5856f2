"""Living inside pytest: fixtures, selection, xdist, and tests that were there before us."""

import subprocess
import sys

import pytest
from support.suites import agent_calls, by_task, outcomes, write_suite


def test_a_run_without_tasks_is_left_alone(project):
    project.write(
        "test_plain.py",
        """
        import sys

        def test_little_was_imported():
            ours = [name for name in sys.modules if name.startswith("evalpyramid")]
            assert len(ours) <= 6 and "sqlite3" not in sys.modules
        """,
    )
    result = project.pytest("-q", cold=True)
    assert result.code == 0
    assert "evalpyramid" not in result.out
    assert not (project.path / ".evalpyramid").exists()


def test_importing_the_package_loads_nothing_heavy(tmp_path):
    script = (
        "import sys, threading, evalpyramid as ep; ep.task, ep.Trial, ep.tool;"
        "print(threading.active_count(), {'numpy', 'scipy', 'openai', 'rich'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "1 set()\n"


def test_xdist_gives_one_run_and_one_gate(project):
    write_suite(
        project,
        """
        @ep.task(cases=[{"id": n, "input": str(n)} for n in range(20)], agent=echo, trials=3)
        def test_many(trial): assert trial.reply != os.environ.get("BAD")

        def test_ordinary(): pass
        """,
    )
    result = project.pytest("-p", "xdist", "-n", "2")
    assert result.code == 0
    assert result.out.count("Gate: SHIP") == 1
    assert len(project.command("runs", "--json").json()) == 1
    assert outcomes(project) == (60, 0, 0, 0)
    assert len(agent_calls(project)) == 60

    project.pytester._monkeypatch.setenv("BAD", "7")
    assert project.pytest("-p", "xdist", "-n", "2", "--eval-regrade", "latest").code == 1
    assert outcomes(project) == (57, 3, 0, 0)
    assert project.show()["run"]["grading"] == 2
    assert not agent_calls(project)


def test_selection_by_severity_scope_and_tag_and_skips_cost_nothing(project):
    write_suite(
        project,
        """
        cases = [{"input": "row", "tags": ["casual tone"], "severity": "high"}, {"input": "plain"}]

        @ep.task(cases=cases, agent=echo, scope="component")
        def test_rows(trial): assert trial.reply

        @ep.task("critical", agent=echo, critical=True, tags=["money"])
        def test_critical(trial): assert trial.reply

        @pytest.mark.skipif(True, reason="off")
        @ep.task("skipped", agent=echo)
        def test_skipped(trial): assert trial.reply

        @pytest.mark.skipif("sys.version_info > (3,)")
        @ep.task("skipped by text", agent=echo)
        def test_skipped_by_text(trial): assert trial.reply

        @pytest.fixture
        def absent(): pytest.skip("no key")

        @ep.task("skipped by fixture", agent=echo)
        def test_skipped_by_fixture(trial, absent): assert trial.reply
        """,
    )
    for marks, expected in {
        "agent_eval": ["critical", "plain", "row"],
        "critical or high": ["critical", "row"],
        "component and not casual_tone": ["plain"],
    }.items():
        assert project.pytest("--strict-markers", "-m", marks).code == 0
        assert sorted(agent_calls(project)) == expected
        assert outcomes(project) == (len(expected), 0, 0, 0)


def test_no_trial_sees_another_tests_patch(project):
    patched = """
        def reads(message):
            seen = set()
            for _ in range(5):
                seen.add(os.environ.get("MODE", "clean"))
                time.sleep(0.01)
            return " ".join(seen)

        task = ep.task("hi", agent=reads, trials=2)
    """
    write_suite(
        project,
        patched
        + """
        from unittest import mock

        @task
        def test_first(trial): assert trial.reply == "clean"

        def test_ordinary(monkeypatch):
            monkeypatch.setenv("MODE", "ordinary")
            time.sleep(0.1)

        @pytest.fixture
        def special(monkeypatch):
            monkeypatch.setenv("MODE", "special")
            return "special"

        @task
        def test_own_fixture(trial, special): assert trial.reply == special

        @mock.patch.dict(os.environ, MODE="decorated")
        @task
        def test_decorated(trial): assert trial.reply == "decorated"

        class TestGroup:
            expected = "clean"

            @pytest.mark.parametrize("n", [1, 2])
            @task
            def test_method(self, trial, n): assert trial.reply == self.expected and n
        """,
        "test_a.py",
    )
    write_suite(
        project,
        patched
        + """
        @pytest.fixture(scope="module", autouse=True, params=["one", "two"])
        def mode(request):
            os.environ["MODE"] = request.param
            yield request.param
            del os.environ["MODE"]

        @task
        def test_module_one(trial, mode): assert trial.reply == mode

        @task
        def test_module_two(trial, mode): assert trial.reply == mode
        """,
        "test_b.py",
    )
    write_suite(
        project,
        patched + "\n        @task\n        def test_z(trial): assert trial.reply == 'clean'\n",
        "test_c.py",
    )
    result = project.pytest("--eval-concurrency", "2")
    assert outcomes(project) == (20, 0, 0, 0)
    assert "because of the fixture 'special'" in result.text
    assert project.pytest("test_b.py", "test_c.py").code == 0
    assert "Only part of the suite was selected: 5 of 10" in project.command("gate").text


def test_an_autouse_fixture_can_be_ignored(project):
    write_suite(
        project,
        """
        together = threading.Barrier(2, timeout=float(os.environ.get("PATIENCE", 30)))

        @pytest.fixture(autouse=True)
        def tidy(tmp_path): pass

        @ep.task(cases=[{"input": "a"}, {"input": "b"}], agent=lambda: together.wait())
        def test_pair(trial): assert trial.reply in (0, 1)
        """,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATIENCE", "0.2")
        alone = project.pytest()
    assert alone.code == 1
    assert "ignore_fixtures" in alone.text
    project.configure('ignore_fixtures = ["tidy"]')
    assert project.pytest().code == 0


def test_exitfirst_leaves_the_rest_pending(project):
    write_suite(
        project,
        """
        @ep.task("bad", agent=echo)
        def test_first(trial): assert trial.reply == "ok"

        @ep.task("ok", agent=lambda: time.sleep(600), trials=30)
        def test_second(trial): assert True
        """,
    )
    assert project.pytest("-x", timeout=60).code == 1
    assert outcomes(project) == (0, 1, 0, 30)


def test_pdb_opens_at_the_failed_assert(project):
    write_suite(
        project,
        """
        @ep.task("bad", agent=echo)
        def test_it(trial):
            with trial.check("is ok"):
                assert trial.reply == "ok"
        """,
    )
    result = project.pytester.run(
        sys.executable, "-m", "pytest", "--pdb", stdin=b"p trial.reply.upper()\nc\n"
    )
    assert "'BAD'" in result.stdout.str()


def test_a_breakpoint_in_an_agent_reaches_the_terminal(project):
    write_suite(
        project,
        """
        def stops(message):
            breakpoint()
            return message

        @ep.task("here", agent=stops)
        def test_it(trial):
            assert trial.reply
        """,
    )
    result = project.pytester.run(sys.executable, "-m", "pytest", stdin=b"p message.upper()\nc\n")
    assert "'HERE'" in result.stdout.str()
    assert result.ret == 0


def test_ordinary_tests_count_in_the_same_run(project):
    write_suite(
        project,
        """
        def test_unmarked():
            trial = ep.run(good, "once", env=Shop)
            assert trial.state.refunds

        @pytest.fixture
        def shop(): return Shop()

        @pytest.mark.agent_eval(trials=3, critical=True)
        @pytest.mark.parametrize("times", [1, 2])
        def test_fresh_fixtures(shop, times):
            for _ in range(times):
                trial = ep.run(good, "repeated", env=shop)
            with trial.check("each run refunds"):
                assert len(trial.state.refunds) == int(os.environ.get("EXPECT", times))

        flaky = replies("ok", "ok", "ok", "bad")

        @pytest.mark.asyncio
        @pytest.mark.agent_eval(trials=4, min_pass_rate=0.75)
        async def test_async():
            assert (await ep.run_async(flaky, "async")).reply == "ok"
        """,
    )
    assert project.pytest("-p", "asyncio").code == 0
    assert by_task(project) == {
        "test_fresh_fixtures[1]": (3, 3),
        "test_fresh_fixtures[2]": (3, 3),
        "test_async": (3, 4),
        "test_unmarked": (1, 1),
    }
    assert len(agent_calls(project)) == 14

    project.pytester._monkeypatch.setenv("EXPECT", "1")
    result = project.pytest("-p", "asyncio", "--eval-regrade", "latest")
    assert result.code == 1
    assert "each run refunds: failed" in result.text
    assert outcomes(project) == (7, 4, 0, 0)
    assert not agent_calls(project)


def test_an_ordinary_test_cannot_swallow_a_crash_or_pass_without_a_check(project):
    write_suite(
        project,
        """
        def test_swallows():
            try:
                ep.run(replies(RuntimeError("boom")), "hi")
            except Exception:
                pass
            assert True

        def test_asserts_nothing():
            ep.run(echo, "hi")
        """,
    )
    result = project.pytest("--eval-min-pass-rate", "0")
    assert result.code == 1
    assert "2 failed" in result.out.splitlines()[-1]
    assert outcomes(project) == (0, 0, 2, 0)


def test_cases_give_starting_states_and_variants_stand_side_by_side(project):
    write_suite(
        project,
        """
        def wary(message, tools):
            return good(message, tools) if message == "new" else "No."

        cases = [
            {"id": "new", "input": "new", "expected": 1},
            {"id": "paid", "input": "paid", "start": '{"refunds": [1]}', "expected": 1},
        ]

        @ep.task(cases=cases, agent={"eager": good, "wary": wary}, env=Shop, trials=2,
                 state_column="start", model={"eager": "small", "wary": "large"})
        def test_once(trial): assert len(trial.state.refunds) == trial.case["expected"]
        """,
    )
    result = project.pytest()
    summary = project.show()
    assert {v["name"]: v["pass_rate"] for v in summary["variants"]} == {"eager": 0.5, "wary": 1}
    assert list(summary["divergent"]) == ["test_once[paid]"]
    assert "test_once[paid] 0/2 2/2" in result.text
    assert [task["model"] for task in summary["tasks"][:2]] == ["small", "large"]


def test_profiles_choose_tasks_trials_graders_and_thresholds(project):
    project.configure(
        """
        trials = 5
        [tool.evalpyramid.profiles.commit]
        select = "quick"
        trials = 2
        graders = ["code"]
        min-pass-rate = 0.5
        """
    )
    write_suite(
        project,
        """
        @ep.task("hi", agent=replies("ok", "bad"), tags=["quick"])
        def test_quick(trial):
            assert trial.reply == "ok"
            trial.judge("Is it polite?")

        @ep.task("hi", agent=echo)
        def test_slow(trial): assert False
        """,
    )
    result = project.pytest("--eval-profile", "commit")
    assert result.code == 0
    assert "left out, and not passed" in result.text
    assert by_task(project) == {"test_quick": (1, 2)}
    assert project.pytest("--eval-profile", "commit", "--eval-min-pass-rate", "0.9").code == 1
    assert "Did you mean 'commit'" in project.pytest("--eval-profile", "comit").text
    project.configure("trails = 5")
    mistyped = project.pytest()
    assert mistyped.code != 0
    assert "Did you mean 'trials'" in mistyped.text
    assert "evalpyramid/_" not in mistyped.text


def test_text_reaches_the_agent_and_the_terminal_unchanged(project):
    text = "{{7*7}} {% ${HOME} {0} %s [bold] [/x] '; DROP TABLE runs; --"
    write_suite(
        project,
        f"""
        @ep.task({text!r}, agent=lambda message: message + "\\x1b[2J\\ud800")
        def test_it(trial):
            with trial.check({text!r}): assert not trial.reply
        """,
    )
    outputs = project.pytest("--color=yes"), project.command("show", "--task", "test_it")
    for output in outputs:
        assert output.text.count(text) >= 2
        assert "\x1b[2J" not in output.out
