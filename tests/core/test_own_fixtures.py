"""Each trial has its own fixtures and patches, in one process or in one of its own."""

import pytest
from support.suites import agent_calls, by_task, outcomes, write_suite

NO_FORK = "import os\ndel os.fork\n"


@pytest.fixture(params=["one process", "forked", "afresh"])
def run(request, project):
    """pytest, with each way of giving a trial its own world."""
    if request.param == "afresh":
        project.write("conftest.py", NO_FORK)
    options = [] if request.param == "one process" else ["--eval-isolate"]
    return lambda *more: project.pytest(*options, *more)


def test_a_trial_that_lies_cannot_hide_behind_another(project, run):
    write_suite(
        project,
        """
        import sqlite3

        @pytest.fixture
        def ledger(tmp_path, monkeypatch):
            count("up")
            connection = sqlite3.connect(tmp_path / "ledger.db")
            connection.execute("CREATE TABLE refunds (id)")
            monkeypatch.setitem(globals(), "LEDGER", connection)
            yield connection
            connection.close()
            count("down")

        def once(message):
            try:
                os.mkdir("first")
                LEDGER.execute("INSERT INTO refunds VALUES (42)")
            except FileExistsError:
                pass
            return "Refunded."

        @ep.task("Refund 42", agent=once, trials=4)
        def test_refunds(trial, ledger):
            assert ledger.execute("SELECT id FROM refunds").fetchall() == [(42,)]
        """,
    )
    result = run()
    assert (result.code, outcomes(project)) == (1, (1, 3, 0, 0))
    assert sorted(agent_calls(project)) == ["down"] * 4 + ["up"] * 4
    assert "assert [] == [(42,)]" in result.text


def test_decorators_on_either_side_cover_the_agent(project, run):
    write_suite(
        project,
        """
        import functools
        from unittest import mock

        def send(): count("really sent")
        def sends(message): return send() or os.environ.get("MODE")

        task = ep.task("hi", agent=sends, trials=2)

        @task
        @mock.patch(f"{__name__}.send", return_value=None)
        def test_never_sends(sent, trial): sent.assert_not_called()

        @mock.patch(f"{__name__}.send", return_value=None)
        @task
        def test_above(sent, trial): sent.assert_called_once()

        class TestMethod:
            @task
            @mock.patch.dict(os.environ, MODE="patched")
            @mock.patch(f"{__name__}.send", return_value=None)
            async def test_stacked(self, sent, trial, tmp_path):
                assert (sent.call_count, trial.reply, vars(self)) == (1, "patched", {})
                self.seen = True

        def answered(test):
            @functools.wraps(test)
            def first(trial):
                assert trial.answered
                test(trial)
            return first

        @ep.task("hi", agent=echo)
        @answered
        def test_reads_first(trial): assert trial.reply == "hi"
        """,
    )
    run()
    assert by_task(project) == {
        "test_never_sends": (0, 2),
        "test_above": (2, 2),
        "TestMethod::test_stacked": (2, 2),
        "test_reads_first": (1, 1),
    }
    assert agent_calls(project) == ["hi"]


def test_an_environment_may_take_fixtures(project, run):
    write_suite(
        project,
        """
        @pytest.fixture(params=[[], [1]])
        def start(request): return list(request.param)

        @pytest.fixture(scope="module")
        def price(): return 4900

        @ep.task("x", agent=good, env=lambda start: Shop(start), trials=2)
        def test_own(trial): assert len(trial.state.refunds) == len(trial.initial_state.refunds) + 1

        @ep.task("x", agent=good, env=lambda price: Shop([price]), trials=2)
        def test_wider(trial, price): assert trial.state.refunds[0] == price
        """,
    )
    assert (run().code, outcomes(project)) == (0, (6, 0, 0, 0))


def test_a_fixture_that_fails_or_skips_is_accounted_for(project, run):
    write_suite(
        project,
        """
        @pytest.fixture
        def key():
            if not Path("key").exists(): pytest.skip("no key")

        @pytest.fixture
        def server(): Path("server").read_text()

        @pytest.fixture
        def tidy():
            yield
            assert not os.environ.get("LITTER"), "left a mess"

        @ep.task("key", agent=echo, trials=2, critical=True)
        def test_key(trial, key): assert trial.reply

        @ep.task("server", agent=echo, trials=2)
        def test_server(trial, server): assert trial.reply

        @ep.task("tidy", agent=echo)
        def test_tidy(trial, tidy): assert trial.reply
        """,
    )
    first = run()
    assert (first.code, outcomes(project)) == (1, (1, 0, 0, 2))
    assert "test_key is critical, and was skipped: no key" in first.text
    assert "FileNotFoundError" in first.text
    project.write("key", "")
    project.write("server", "")
    assert (run("--eval-resume", "latest").code, outcomes(project)) == (0, (5, 0, 0, 0))
    project.pytester._monkeypatch.setenv("LITTER", "1")
    assert "left a mess" in run("-k", "tidy").text
    assert (project.command("gate").code, outcomes(project)) == (1, (0, 1, 0, 0))


def test_the_summary_says_how_to_run_such_trials_together(project):
    write_suite(
        project,
        """
        @pytest.fixture
        def judge_address(monkeypatch): monkeypatch.setenv("ANSWER", "yes")

        def judge(prompt): return dict(reason="As told.", verdict=os.environ["ANSWER"])

        @ep.task("hi", agent=echo)
        def test_it(trial, judge_address): trial.judge("Is it kind?", model=judge)
        """,
    )
    gate = ("--eval-confidence", "0.9", "--eval-min-pass-rate", "0.5")
    assert project.pytest(*gate).code == 0
    assert project.show()["run"]["sequential"]
    result = project.pytest("--eval-trials", "3", "--eval-max-trials", "2")
    assert outcomes(project) == (2, 0, 0, 1)
    assert "one at a time because of the fixture 'judge_address'. --eval-isolate" in result.text


def test_what_the_agent_prints_reaches_capsys(project, run):
    suite = """
        @ep.task("4111", agent=lambda message: print(message) or "ok", trials=2)
        def test_it(trial, capsys): assert "4111" not in capsys.readouterr().out
    """
    write_suite(project, suite)
    assert (run().code, outcomes(project)) == (1, (0, 2, 0, 0))


def test_the_agent_shares_the_loop_of_async_fixtures(project, run):
    suite = """
        import pytest_asyncio

        @pytest_asyncio.fixture
        async def answer():
            global ANSWER
            ANSWER = asyncio.create_task(asyncio.sleep(0.05, "served"))

        async def waits(message): return await ANSWER

        @ep.task("x", agent=waits, trials=2, timeout=20)
        def test_it(trial, answer): assert trial.reply == "served"
    """
    write_suite(project, suite)
    assert (run("-p", "pytest_asyncio.plugin").code, outcomes(project)) == (0, (2, 0, 0, 0))


def test_a_fixture_may_expect_a_failure_or_fail_a_marked_test_as_it_ends(project, run):
    suite = """
        @pytest.fixture
        def known(): pytest.xfail("known")

        @pytest.fixture
        def guard():
            yield
            assert not "a forbidden call"

        @ep.task("x", agent=echo)
        def test_fine(trial): assert trial.reply

        @ep.task("x", agent=echo, trials=2)
        def test_known(trial, known): assert trial.reply

        @pytest.mark.agent_eval
        def test_guarded(guard): assert ep.run(echo, "x").reply
    """
    write_suite(project, suite)
    assert run("-k", "not guarded").code == 0
    result = run("-k", "guarded")
    assert (result.code, outcomes(project)) == (1, (0, 1, 0, 0))
    assert "a forbidden call" in result.text
