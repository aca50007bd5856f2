"""Trials: isolation, deadlines, and who is blamed."""

import subprocess
import sys
import textwrap

import pytest
from support.suites import by_task, outcomes, write_suite

pytestmark = pytest.mark.usefixtures("as_in_a_script")


@pytest.mark.parametrize("kind", ["sleep", "await", "spin", "block the loop", "drip"])
def test_one_agent_that_never_returns_holds_nothing_up(project, kind):
    write_suite(
        project,
        f"""
        import socket
        KIND, turn = {kind!r}, itertools.count()

        def drip():
            ours, theirs = socket.socketpair()
            while True:
                theirs.send(b".")
                ours.recv(1)
                time.sleep(0.05)

        def plain(message):
            if next(turn) == 9:
                drip() if KIND == "drip" else time.sleep(600) if KIND == "sleep" else spin()
            return "ok"

        def spin():
            while True:
                time.sleep(0.001)

        async def awaiting(message):
            if next(turn) == 9:
                await asyncio.sleep(600 if KIND == "await" else 0.2)
                time.sleep(600)
            return "ok"

        agent = awaiting if KIND in ("await", "block the loop") else plain

        @ep.task("hi", agent=agent, trials=10, timeout=1.5)
        def test_ten(trial): assert trial.reply == "ok"

        def test_between(): pass

        @ep.task("hi", agent=agent, timeout=10)
        def test_later(trial, tmp_path): assert trial.reply == "ok"
        """,
    )
    result = project.pytest(timeout=60)
    assert by_task(project) == {"test_ten": (9, 10), "test_later": (1, 1)}
    assert project.show()["errors"] == [{"who": "agent", "kind": "time-out", "trials": 1}]
    assert ("event loop was blocked in awaiting" in result.text) == (kind == "block the loop")


def test_trials_run_together_and_the_clock_starts_with_the_agent(project):
    write_suite(
        project,
        """
        together = threading.Barrier(30, timeout=20)

        def waits(message):
            together.wait()
            return "ok"

        async def waits_in_a_thread(message):
            return await asyncio.to_thread(waits, message)

        cases = [{"input": str(n)} for n in range(10)]

        @ep.task(cases=cases, agent={"sync": waits, "async": waits_in_a_thread}, trials=3)
        def test_together(trial): assert trial.reply == "ok"
        """,
    )
    assert project.pytest("--eval-concurrency", "30").code == 0
    write_suite(
        project,
        """
        def slow_shop():
            time.sleep(0.3)
            return Shop()

        @ep.task("hi", agent=good, env=slow_shop, trials=6, timeout=1)
        def test_queued(trial): assert trial.seconds < 1
        """,
    )
    assert project.pytest("--eval-concurrency", "1").code == 0


def test_a_call_after_the_deadline_is_refused_and_changes_nothing(project):
    write_suite(
        project,
        """
        graded, tried = threading.Event(), threading.Event()

        def late(message, tools):
            tools.refund(order=42, cents=1)
            graded.wait(30)
            try:
                tools.refund(order=42, cents=2)
            except Exception as error:
                count(error)
            tried.set()

        @ep.task("hi", agent=late, env=Shop, timeout=0.5)
        def test_late(trial):
            graded.set()
            tried.wait(30)
            with trial.check("state at the deadline"):
                assert [refund["cents"] for refund in trial.state.refunds] == [1]
        """,
    )
    project.pytest()
    assert outcomes(project) == (0, 0, 1, 0)
    assert project.show()["checks"][0]["verdicts"] == {"pass": 1}
    assert "This trial has ended" in (project.path / "calls.log").read_text()


def test_who_erred(project):
    write_suite(
        project,
        """
        class Outage(Exception):
            status_code = 504

        class Remote:
            @ep.tool
            def fetch(self): raise Outage("the shop's own gateway")

        def broken():
            raise OSError("no database")

        def leaky():
            yield Shop()
            raise OSError("cannot drop the database")

        @dataclass
        class Odd:
            lock: object = field(default_factory=threading.Lock)

        def forever(tools):
            while True:
                try:
                    tools.verify_owner(order=1, customer="")
                except Exception:
                    pass

        shared = Shop()
        for name, options in {
            "exit": dict(agent=replies(SystemExit(0))),
            "outage": dict(agent=replies(Outage())),
            "tool": dict(agent=lambda tools: tools.fetch(), env=Remote),
            "setup": dict(agent=echo, env=broken),
            "teardown": dict(agent=echo, env=leaky),
            "state": dict(agent=echo, env=Odd),
            "reply": dict(agent=lambda: object()),
            "limit": dict(agent=forever, env=Shop, max_calls=5),
            "shared": dict(agent=echo, env=lambda: shared, trials=2),
            "fault": dict(agent=echo, env=Shop, faults=[ep.fault("refnud", hang=True)]),
        }.items():
            def body(trial): assert True
            globals()[f"test_{name}"] = ep.task("hi", **options)(body)
        """,
    )
    result = project.pytest("--eval-concurrency", "1")
    blamed = {}
    for task in by_task(project):
        error = project.command("show", "--task", task, "--json").json()["evidence"]["error"]
        blamed[task.removeprefix("test_")] = error["who"], error["kind"]
    assert blamed == {
        "exit": ("agent", "crash"),
        "outage": ("provider", "crash"),
        "tool": ("agent", "crash"),
        "setup": ("environment", "crash"),
        "teardown": ("environment", "crash"),
        "state": ("environment", "unstorable"),
        "reply": ("agent", "unstorable"),
        "limit": ("agent", "call limit"),
        "shared": ("environment", "crash"),
        "fault": ("environment", "crash"),
    }
    assert "Odd.lock holds a _thread.lock" in result.text
    assert "Did you mean 'refund'" in result.text


def test_nothing_that_the_agent_receives_holds_an_expected_value(project):
    project.write("cases.csv", "id,input,expected\nCANARY-id,hello,CANARY-column\n")
    write_suite(
        project,
        """
        import contextvars, gc, types

        def reachable_text(*roots):
            seen, waiting, text = set(), list(roots), []
            while waiting:
                item = waiting.pop()
                if id(item) in seen or isinstance(item, (type, types.ModuleType)):
                    continue
                seen.add(id(item))
                if isinstance(item, str):
                    text.append(item)
                elif isinstance(item, types.FunctionType):
                    waiting += [item.__closure__, item.__defaults__, vars(item)]
                else:
                    waiting += gc.get_referents(item)
            return " ".join(text)

        def snoop(message, tools, history, user, conversation_id, seed):
            ours = [v for k, v in contextvars.copy_context().items() if "evalpyramid" in k.name]
            return reachable_text(message, tools, list(tools), history, user, conversation_id, ours)

        @ep.task(cases=ep.load_cases("cases.csv"), agent=snoop, env=Shop, trials=3)
        def test_blind(trial):
            assert "hello" in trial.reply and "Send money back" in trial.reply
            assert trial.case["expected"] == "CANARY-column"
            assert "CANARY" not in trial.reply
            assert "CANARY" in reachable_text(trial)
        """,
    )
    assert project.pytest().code == 0


@pytest.mark.parametrize("runner", ["asyncio.run", "uvloop.run"])
def test_the_async_entry_point_uses_the_callers_loop_and_writes_nothing(tmp_path, runner):
    script = f"""
        import asyncio, os, uvloop
        import evalpyramid as ep

        async def main():
            loop, answer = asyncio.get_running_loop(), asyncio.Future()
            loop.call_later(0.01, answer.set_result, "bound to this loop")

            async def agent(message):
                return await answer

            print((await ep.run_async(agent, "hi")).reply)
            trial = ep.run(lambda message: message, "as in a notebook cell")
            with trial.check("fails at once"):
                assert trial.reply == "other"

        {runner}(main())
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "bound to this loop\n"
    assert "AssertionError: fails at once" in done.stderr
    assert not list(tmp_path.iterdir())


def test_agents_run_at_most_twice_the_concurrency_ahead_of_the_bodies(project):
    """So a kill costs no more, even where a body cannot grade stored evidence."""
    write_suite(
        project,
        """
        begun, graded = [], []

        @ep.task("x", agent=lambda: begun.append(1) or "ok", trials=24)
        def test_it(trial):
            time.sleep(0.01)
            ahead = len(begun) - len(graded)
            graded.append(1)
            assert ahead <= 4
        """,
    )
    assert project.pytest("--eval-concurrency", 2).code == 0
