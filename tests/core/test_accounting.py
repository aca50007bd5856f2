"""Every test is accounted for, and pytest and `gate` never disagree."""

import pytest
from support.suites import agent_calls, by_task, outcomes, write_suite

SHIP, BLOCK, UNDECIDED = 0, 1, 3
FINE = """
    @ep.task("fine", agent=echo)
    def test_fine(trial): assert trial.reply
"""


def decide(project, *arguments):
    """The gate's exit code, once it is sure that pytest said the same."""
    result, gate = project.pytest(*arguments), project.command("gate")
    assert (result.code == 0) == (gate.code == 0)
    assert "INTERNALERROR" not in result.text
    return gate.code


def reasons(project):
    return " ".join(project.show()["gate"]["reasons"])


@pytest.mark.parametrize("workers", [(), ("-p", "xdist", "-n", "2")])
@pytest.mark.parametrize(
    ("mark", "fixture"),
    [
        ('@pytest.mark.skip(reason="no key")', ""),
        ('@pytest.mark.xfail(run=False, reason="no key")', ""),
        ("", ", key"),
    ],
)
def test_a_skipped_critical_task_leaves_the_gate_undecided(project, mark, fixture, workers):
    write_suite(
        project,
        FINE
        + f"""
    @pytest.fixture
    def key(): pytest.skip("no key")

    {mark}
    @ep.task("bad", agent=echo, critical=True)
    def test_guard(trial{fixture}): assert trial.reply == "ok"
    """,
    )
    assert decide(project, *workers) == UNDECIDED
    assert "test_guard is critical, and was skipped" in reasons(project)
    assert "no key" in reasons(project)
    if not workers:
        assert decide(project, "-k", "guard") == UNDECIDED
        assert decide(project, "-k", "not guard") == SHIP


def test_other_skips_are_named_and_survive_an_export(project):
    write_suite(
        project,
        FINE
        + """
    @pytest.mark.skipif("True", reason="later")
    @ep.task("x", agent=echo)
    def test_minor(trial): assert trial.reply

    def test_plain(): pytest.skip("no database")
    """,
    )
    project.write("test_other.py", "import pytest\npytest.importorskip('not_installed')")
    assert decide(project) == SHIP
    for named in ("test_minor (later)", "test_plain (no database)", "test_other.py (could not"):
        assert named in reasons(project)
    skipped = project.show()["skipped"]
    project.write("run.jsonl", project.command("export").out)
    project.pytester._monkeypatch.setenv("EVALPYRAMID_STORE", str(project.path / "elsewhere"))
    project.command("import", "run.jsonl")
    assert project.show()["skipped"] == skipped


def test_skipping_every_task_is_no_way_past_a_gate(project):
    write_suite(
        project, 'pytestmark = pytest.mark.skip(reason="no key")\n' + FINE.replace("\n    ", "\n")
    )
    unasked = project.pytest()
    assert (unasked.code, "nothing was decided" in unasked.text) == (0, True)
    project.configure("min_pass_rate = 0.9")
    assert decide(project, "-m", "agent_eval") == UNDECIDED
    assert decide(project, "-p", "xdist", "-n", "2") == UNDECIDED


def test_a_module_that_is_skipped_whole_cannot_hide_a_critical_task(project):
    project.write("test_plain.py", "def test_plain(): pass")
    write_suite(
        project,
        """
        pytest.importorskip("my_agent")

        @ep.task("x", agent=echo, critical=True)
        def test_guard(trial): assert trial.reply
        """,
    )
    assert project.pytest("-m", "not agent_eval").code == 0
    assert decide(project) == UNDECIDED
    assert decide(project, "-p", "xdist", "-n", "2") == UNDECIDED
    project.write("my_agent.py", "")
    assert decide(project, "--eval-resume", "latest") == SHIP
    assert by_task(project) == {"test_guard": (1, 1)}


def test_one_skipped_trial_of_a_repeated_test_stays_in_the_count(project):
    write_suite(
        project,
        """
        turns = itertools.count()

        @pytest.fixture
        def sometimes():
            if next(turns) == 0: pytest.skip("busy")

        @pytest.mark.agent_eval(trials=3)
        def test_it(sometimes): assert ep.run(echo, "x").reply
        """,
    )
    assert decide(project) == UNDECIDED
    assert outcomes(project) == (2, 0, 0, 1)


TASK = '@ep.task("{}", agent=echo)\ndef test_it(trial): assert trial.reply == "ok"'
ORDINARY = 'def test_it(): assert ep.run(echo, "{}").reply == "ok"'
NAMED = """def test_it():
    trial = ep.run(echo, "{}")
    with trial.check("is ok"): assert trial.reply == "ok"
"""


@pytest.mark.parametrize("test", [TASK, ORDINARY, NAMED])
@pytest.mark.parametrize(
    ("mark", "reply", "options", "word", "decision"),
    [
        ('False, reason="elsewhere"', "bad", (), "1 failed", BLOCK),
        ("\"sys.platform != 'none'\"", "bad", (), "1 xfailed", SHIP),
        ("strict=True, raises=AssertionError", "bad", (), "1 xfailed", SHIP),
        ("strict=True", "ok", (), "XPASS(strict)", BLOCK),
        ("raises=KeyError", "bad", (), "1 failed", BLOCK),
        ("", "bad", ("--runxfail",), "1 failed", BLOCK),
    ],
)
def test_xfail_means_what_it_means_to_pytest(project, test, mark, reply, options, word, decision):
    write_suite(project, f"@pytest.mark.xfail({mark})\n{test.format(reply)}")
    result = project.pytest(*options)
    assert word in result.text
    assert (result.code, project.command("gate").code) == (decision, decision)


def test_an_xfail_of_one_trial_excuses_no_other_and_no_critical_task(project):
    suite = """
        agent = replies({})

        @pytest.mark.agent_eval(trials=2, {})
        def test_it():
            reply = ep.run(agent, "x").reply
            if reply == "known": pytest.xfail("a known fault")
            assert reply == "ok"
    """
    for script, options, decision in (
        ('"known", "ok"', "", SHIP),
        ('"known", "bad"', "", BLOCK),
        ('"bad", "known"', "", BLOCK),
        ('"known", "ok"', "critical=True", BLOCK),
    ):
        write_suite(project, suite.format(script, options))
        assert decide(project) == decision


def test_soft_failures_belong_to_their_own_trial_and_check(project):
    write_suite(
        project,
        FINE
        + """
    from pytest_check import check

    @ep.task("x", agent=replies("ok", "bad"), trials=2, min_pass_rate=float(os.environ["NEED"]))
    def test_task(trial):
        with trial.check("is ok"): check.equal(trial.reply, "ok")

    def test_before_an_advisory_check():
        trial = ep.run(echo, os.environ["SAY"])
        check.equal(trial.reply, "ok")
        with trial.check("is short", advisory=True): assert len(trial.reply) < 9
        assert trial.reply
    """,
    )
    for need, say, decision in (("0.5", "ok", SHIP), ("1", "bad", BLOCK)):
        project.pytester._monkeypatch.setenv("NEED", need)
        project.pytester._monkeypatch.setenv("SAY", say)
        assert decide(project, "-p", "pytest_check.plugin") == decision
        assert list(by_task(project).values()) == [(1, 1), (1, 2), (say == "ok", 1)]
    assert "is ok: failed in 1 of 2" in project.command("show").text


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="subtests came with pytest 9")
def test_a_subtest_neither_ends_its_trial_nor_hides_from_it(project):
    write_suite(
        project,
        """
        @pytest.mark.agent_eval(trials=2)
        def test_fails_later(subtests):
            trial = ep.run(echo, "bad")
            with subtests.test("first"): assert trial.reply
            assert trial.reply == "ok"

        @ep.task("bad", agent=echo)
        def test_fails_inside(trial, subtests):
            with subtests.test("first"): assert trial.reply == "ok"

        def test_passes(subtests):
            for message in "ab":
                with subtests.test(message): assert ep.run(echo, message).reply == message
        """,
    )
    assert decide(project) == BLOCK
    assert by_task(project) == {
        "test_fails_later": (0, 2),
        "test_fails_inside": (0, 1),
        "test_passes": (1, 1),
    }


BESIDE = """
    from concurrent.futures import ThreadPoolExecutor

    def in_a_thread(work):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    def in_a_pool(work):
        with ThreadPoolExecutor() as pool: pool.submit(work)
    def in_a_task(work):
        async def one(): work()
        async def both(): await asyncio.gather(one(), one(), return_exceptions=True)
        asyncio.run(both())
    def in_a_pools_task(work): in_a_pool(lambda: in_a_task(work))
    WAYS = pytest.mark.parametrize("way", [in_a_thread, in_a_pool, in_a_task, in_a_pools_task])
"""


@pytest.mark.parametrize(
    ("reply", "expected"),
    [("'ok'", (12, 0, 0, 0)), ("'bad'", (0, 12, 0, 0)), ("5", (0, 0, 12, 0))],
)
def test_an_assert_beside_the_test_is_never_lost(project, reply, expected):
    write_suite(
        project,
        BESIDE
        + f"""
    def agent(): return {reply}
    def is_ok(trial): assert trial.reply.lower() == "ok"

    @WAYS
    def test_ordinary(way): way(lambda: is_ok(ep.run(agent, "x")))

    @WAYS
    @ep.task("x", agent=agent)
    def test_named(trial, way):
        def work(): assert trial.reply.lower() == "ok"
        with trial.check("is ok"): way(work)

    @WAYS
    @ep.task("x", agent=agent)
    def test_bare(trial, way):
        assert trial.reply
        with trial.check("excuses nothing", advisory=True): way(lambda: is_ok(trial))
    """,
    )
    project.pytest()
    assert outcomes(project) == expected


def test_a_failure_that_the_test_handles_or_that_is_the_agents_own_is_not_lost(project):
    write_suite(
        project,
        BESIDE
        + """
    def no(): assert False
    async def never(): assert False

    @WAYS
    def test_the_agents_own(way): assert ep.run(lambda: way(no) or "ok", "x").reply == "ok"

    @ep.task("x", agent=echo)
    def test_handled(trial):
        with pytest.raises(AssertionError): assert trial.reply == "y"
        with ThreadPoolExecutor() as pool:
            with pytest.raises(AssertionError): pool.submit(no).result()
            assert pool.submit(int, "x").exception()
        async def waits():
            with pytest.raises(AssertionError): await asyncio.gather(never())
            with pytest.raises(AssertionError): await asyncio.to_thread(no)
        asyncio.run(waits())
        with pytest.raises(AssertionError): asyncio.run(never())
    """,
    )
    assert decide(project) == SHIP
    assert outcomes(project) == (5, 0, 0, 0)


@pytest.mark.parametrize(
    ("source", "parameter", "trial", "passed"),
    [
        ("@pytest.fixture\ndef t(): return ep.run(echo, 'x')", "t", "t", 3),
        ("@pytest.fixture(scope='module')\ndef t(): return ep.run(echo, 'x').reply", "t", "t", 1),
        ("import functools\n@functools.cache\ndef t(): return ep.run(echo, 'x')", "", "t()", 1),
        ("t = ep.run(echo, 'x')", "", "t", 0),
    ],
)
def test_one_agent_run_is_never_several_trials(project, source, parameter, trial, passed):
    test = f"@pytest.mark.agent_eval(trials=3)\ndef test_a({parameter}): assert {trial}"
    write_suite(project, f"{source}\n{test}")
    assert ("function-scoped fixture" in project.pytest().text) == (passed < 3)
    assert outcomes(project) == (passed, 0, 3 - passed, 0)


@pytest.mark.parametrize("critical", [True, False])
@pytest.mark.parametrize("is_declared", [True, False])
def test_an_xfail_excuses_no_tear_down_of_a_critical_task(project, critical, is_declared):
    declared = f'@ep.task("x", agent=echo, critical={critical})\ndef test_a(trial, tidy):'
    marked = f"@pytest.mark.agent_eval(critical={critical})\ndef test_a(tidy):"
    check = "assert trial.reply" if is_declared else 'assert ep.run(echo, "x").reply'
    write_suite(
        project,
        '@pytest.fixture\ndef tidy():\n    yield\n    assert False, "litter"\n'
        f"@pytest.mark.xfail\n{declared if is_declared else marked} {check}",
    )
    assert decide(project) == (BLOCK if critical else SHIP)
    assert ("litter" in reasons(project)) == critical


def test_threads_may_share_a_test(project):
    project.configure('prices = { "house" = { input = 1, output = 1 } }')
    write_suite(
        project,
        """
        from concurrent.futures import ThreadPoolExecutor

        def agent(message):
            time.sleep(0.05 * len(message))
            yield dict(type="usage", model="house", input_tokens=1, output_tokens=1)
            yield os.environ.get(message, message)

        def test_pool():
            messages = ["aaa", "bb", "c"]
            with ThreadPoolExecutor(3) as pool:
                trials = list(pool.map(lambda message: ep.run(agent, message), messages))
            for message, trial in zip(messages, trials):
                with trial.check("echoes"): assert trial.reply == message
        """,
    )
    assert decide(project, "--eval-budget", "1") == SHIP
    assert decide(project, "--eval-regrade", "latest") == SHIP
    project.pytester._monkeypatch.setenv("bb", "bad")
    assert decide(project) == BLOCK
    assert outcomes(project) == (0, 1, 0, 0)
    assert len(project.command("runs", "--json").json()) == 2


@pytest.mark.parametrize("test", ['@ep.task("x", agent=litters)', ""])
def test_what_a_tear_down_finds_is_never_rerun_or_regraded_away(project, test):
    write_suite(
        project,
        f"""
        litter = []
        def litters(message): return litter.append(1) or "ok"

        @pytest.fixture
        def tidy():
            litter.clear()
            yield
            assert not litter

        {test}
        def test_it({"trial, " if test else ""}tidy):
            assert {"trial" if test else 'ep.run(litters, "x")'}.reply
        """,
    )
    assert decide(project, "-p", "rerunfailures", "--reruns", "2") == BLOCK
    assert decide(project, "--eval-resume", "latest") == BLOCK
    assert decide(project, "--eval-regrade", "latest") == BLOCK


def test_an_agent_run_in_a_fixture_stays_with_its_own_test(project):
    write_suite(
        project,
        """
        @pytest.fixture
        def farewell():
            yield
            assert ep.run(echo, "bye").reply == "bye"

        @pytest.fixture
        def greeted(): assert ep.run(echo, os.environ.get("SAY", "hi")).reply == "hi"

        def test_first(farewell): assert ep.run(echo, "one").reply == "one"
        def test_second(greeted): assert ep.run(echo, "two").reply == "two"
        """,
    )
    assert decide(project) == SHIP
    assert agent_calls(project) == ["one", "bye", "hi", "two"]
    project.pytester._monkeypatch.setenv("SAY", "bad")
    assert decide(project) == BLOCK
    project.pytester._monkeypatch.delenv("SAY")
    assert decide(project, "--eval-resume", "latest") == BLOCK


@pytest.mark.parametrize(
    ("conftest", "decision"),
    [
        ("def pytest_sessionfinish(session): session.exitstatus = 1", BLOCK),
        ("def pytest_runtest_call(item): 'exit' in item.name and pytest.exit('', 0)", UNDECIDED),
    ],
)
def test_the_gate_knows_how_pytest_ended(project, conftest, decision):
    project.write("conftest.py", f"import pytest\n{conftest}")
    write_suite(project, FINE + "\n    def test_exit(): pass\n    def test_last(): pass")
    assert decide(project) == decision


def test_selecting_by_the_mark_keeps_tests_that_call_ep_run(project):
    project.write("helpers.py", "from evalpyramid import run\ndef ask(a, m): return run(a, m)")
    write_suite(
        project,
        FINE
        + """
    import helpers

    class Harness:
        def ask(self): return ep.run(echo, "by fixture")

    @pytest.fixture
    def harness(): return Harness()

    def test_direct(): assert ep.run(echo, "direct").reply
    def test_helper(): assert helpers.ask(echo, "by helper").reply
    def test_fixture(harness): assert harness.ask().reply
    def test_hidden(): assert getattr(ep, "r" + "un")(echo, "hidden").reply
    def test_plain(): count("plain")
    """,
    )
    assert decide(project, "-m", "agent_eval") == SHIP
    assert agent_calls(project) == ["fine", "direct", "by helper", "by fixture"]
    assert decide(project, "-k", "fine") == SHIP
    assert "1 of 4 tasks" in reasons(project)
    project.pytest()
    agent_calls(project)
    project.pytest("-m", "agent_eval")
    assert agent_calls(project)[-1] == "hidden"


def test_a_resume_runs_what_is_new_and_not_what_was_deselected(project):
    guard = """
        {}
        @ep.task("guard", agent=echo, critical=True)
        def test_guard(trial): assert trial.reply == "ok"
    """
    write_suite(project, FINE + FINE.replace("fine", "unwanted"))
    write_suite(project, guard.format("import not_there"), "test_guard.py")
    assert decide(project, "-k", "not unwanted") == BLOCK
    write_suite(project, guard.format(""), "test_guard.py")
    assert decide(project, "--eval-regrade", "latest") == UNDECIDED
    assert decide(project, "--eval-resume", "latest") == BLOCK
    assert sorted(agent_calls(project)) == ["fine", "guard"]
    assert "New since the run began, and added to it: test_guard" in project.show()["notes"][0]

    assert decide(project, "test_suite.py::test_fine") == SHIP
    assert decide(project, "--eval-resume", "latest") == SHIP
    assert agent_calls(project) == ["fine"]


def test_a_test_time_out_is_for_a_stall_and_not_for_the_whole_batch(project):
    write_suite(
        project,
        """
        def slow(message):
            time.sleep(float(os.environ.get("PAUSE", 0.25)))
            return "ok"

        @ep.task(cases=[{"input": str(n)} for n in range(4)], agent=slow)
        def test_it(trial): assert trial.reply
        """,
    )
    gate = ("--eval-confidence", "0.95", "--eval-min-pass-rate", "0.8", "--eval-concurrency", "1")
    assert decide(project, "-p", "timeout", "--timeout", "2", *gate) == SHIP
    project.pytester._monkeypatch.setenv("PAUSE", "60")
    assert decide(project, "-p", "timeout", "--timeout", "1", "-x") == BLOCK


def test_a_unittest_case_may_call_ep_run_and_is_refused_what_it_cannot_have(project):
    write_suite(
        project,
        FINE
        + """
    import unittest

    class TestOld(unittest.TestCase):
        def test_runs(self): self.assertEqual(ep.run(echo, "ok").reply, "ok")
        def test_fails(self): self.assertEqual(ep.run(echo, "bad").reply, "ok")

        @ep.task("x", agent=echo)
        def test_task(self, trial): assert trial.reply

        @pytest.mark.agent_eval(trials=3)
        def test_repeated(self): assert ep.run(echo, "x").reply
    """,
    )
    assert decide(project) == BLOCK
    assert by_task(project) == {
        "test_fine": (1, 1),
        "TestOld::test_runs": (1, 1),
        "TestOld::test_fails": (0, 1),
    }
    assert reasons(project).count("is in a unittest.TestCase") == 2
