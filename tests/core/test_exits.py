"""Nothing outlives the run, and nothing in an agent ends it."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it looks at /proc")

PROGRAM = """
    import os, subprocess, sys, time
    sleep = [sys.executable, "-S", "-c", "import time; time.sleep(60)"]
    ways = [{"env": {}}, {"start_new_session": True}, {"start_new_session": True, "env": {}}]
    children = [subprocess.Popen(sleep, **way) for way in ways[: int(sys.argv[1])]]
    with open("pids", "a") as file:
        print(os.getpid(), *(child.pid for child in children), file=file)
    time.sleep(60)
"""
SUITE = """
    import os, sys
    import evalpyramid as ep

    class World: ...

    def env():
        try:
            yield World()
        finally:
            with open("down", "a") as file:
                file.write("x")

    command = [sys.executable, "-S", "program.py", os.environ.get("CHILDREN", "2")]

    @ep.task("go", agent=ep.command_agent(command), env=env, trials=2)
    def test_slow(trial):
        assert trial.reply
"""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def pids(project):
    path = project.path / "pids"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def catches(pid, number):
    caught = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(caught, 16) >> (number - 1) & 1


def assert_all_end(project):
    assert pids(project)
    deadline = time.monotonic() + 10
    while (left := [*filter(is_alive, pids(project))]) and time.monotonic() < deadline:
        time.sleep(0.02)
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert not left


@pytest.fixture
def slow(project):
    # Whatever started these tests may ignore a hang-up, as nohup does.
    project.write("conftest.py", "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)")
    project.write("program.py", PROGRAM)
    project.write("test_slow.py", SUITE)
    return project


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_cleans_up_as_ctrl_c_does(slow, name):
    with slow.start_pytest() as process:
        wait_for(lambda: len(pids(slow)) == 6)
        for _ in range(2):
            process.send_signal(getattr(signal, name))
            time.sleep(0.01)
        out, _ = process.communicate(timeout=30)
    assert process.returncode == 2
    assert "It was interrupted" in out
    assert (slow.path / "down").read_text() == "xx"
    assert_all_end(slow)
    assert slow.command("gate").code != 0


def test_a_terminated_run_is_resumed(project):
    suite = """
        import os, signal, time
        import evalpyramid as ep

        def agent(message):
            with open("calls", "a") as file:
                file.write("x")
            if os.path.getsize("calls") == 3:
                time.sleep(0.5)
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(30)
            return "done"

        @ep.task("go", agent=agent, trials=3)
        def test_a(trial):
            assert trial.reply
    """
    project.write("test_a.py", suite)
    assert project.pytest("--eval-concurrency", 1).code == 2
    assert project.pytest("--eval-resume", "latest").code == 0
    assert (project.path / "calls").read_text() == "xxxx"


def test_a_signal_interrupts_an_agent_that_a_test_runs_itself(project):
    suite = """
        import os, signal, time
        import evalpyramid as ep

        def env():
            try:
                yield type("World", (), {})()
            finally:
                os.mkdir("down")

        def agent(message):
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(30)

        def test_a():
            assert ep.run(agent, "go", env=env).reply
    """
    project.write("test_a.py", suite)
    assert project.pytest(timeout=25).code == 2
    assert (project.path / "down").exists()


@pytest.mark.parametrize("workers_too", [True, False])
def test_a_signal_cleans_up_under_xdist(slow, workers_too):
    with slow.start_pytest("-p", "xdist", "-n", 1) as process:
        wait_for(lambda: len(pids(slow)) == 6)
        worker = int(Path(f"/proc/{pids(slow)[0]}/stat").read_text().rpartition(")")[2].split()[1])
        wait_for(lambda: catches(process.pid, signal.SIGTERM))  # once it has heard of a task
        process.terminate()
        if workers_too:
            os.kill(worker, signal.SIGTERM)
        out, _ = process.communicate(timeout=60)
    assert process.returncode == 2
    assert "It was interrupted" in out
    assert (slow.path / "down").read_text() == "xx"
    assert_all_end(slow)


def test_programs_and_their_descendants_die_after_kill_9(slow, monkeypatch):
    monkeypatch.setenv("CHILDREN", "3")
    with slow.start_pytest() as process:
        wait_for(lambda: len(pids(slow)) == 8)
        process.kill()
    assert_all_end(slow)


def test_an_mcp_server_dies_after_kill_9(slow):
    suite = """
        import sys
        import evalpyramid as ep

        server = ep.mcp_environment([sys.executable, "-S", "program.py", "3"])

        @ep.task("go", agent=lambda message: "done", env=server)
        def test_slow(trial):
            assert trial.reply
    """
    slow.write("test_slow.py", suite)
    with slow.start_pytest() as process:
        wait_for(lambda: len(pids(slow)) == 4)
        process.kill()
    assert_all_end(slow)


def task(project, body, *, top="", define="def", options=""):
    suite = f"""
        import asyncio, atexit, multiprocessing, os, signal, sys, threading, time
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        from os import _exit as leave
        import evalpyramid as ep

        def note(*_):
            with open("pids", "a") as file:
                print(os.getpid(), file=file)

        def linger():
            note()
            time.sleep(60)

        {top}

        {define} agent(message):
            {body}
            return "done"

        @ep.task("go", agent=agent, {options})
        def test_a(trial):
            assert trial.reply == "done"
    """
    project.write("test_a.py", suite)


@pytest.mark.parametrize("handler", ["note", "signal.SIG_IGN"])
def test_the_users_own_handling_of_a_signal_stands(project, handler):
    body = "os.kill(os.getpid(), signal.SIGTERM); time.sleep(0.3)"
    task(project, body, top=f"signal.signal(signal.SIGTERM, {handler})")
    assert project.pytest().code == 0
    assert len(pids(project)) == (handler == "note")


def test_a_run_with_no_task_is_left_alone(project):
    suite = """
        import inspect, os, signal

        def test_plain():
            assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
            assert inspect.isbuiltin(os._exit) and inspect.isbuiltin(os.execv)
    """
    project.write("test_plain.py", suite)
    assert project.pytest().code == 0


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("ThreadPoolExecutor().submit(linger).result()", 1),
        ("asyncio.run(asyncio.to_thread(linger))", 1),
        ("ProcessPoolExecutor(1).submit(linger).result()", 1),
        ("threading.Thread(target=linger, daemon=False).start()", 0),
        ("multiprocessing.Process(target=linger).start()", 0),
        ("os.fork() or linger()", 0),
    ],
)
def test_pytest_exits_although_an_agents_work_is_stuck(project, body, status):
    top = "atexit.register(os.mkdir, 'at-exit')"
    task(project, f"{body}; time.sleep(0.2)", top=top, options="timeout=2")
    result = project.pytest("--junitxml", "junit.xml", timeout=40)
    assert (result.code, result.err) == (status, "")
    assert "Gate:" in result.out
    assert (project.path / "junit.xml").exists()
    assert (project.path / "at-exit").exists()
    assert_all_end(project)


def test_a_plugins_thread_is_still_waited_for(project):
    conftest = """
        import os, threading

        def pytest_unconfigure():
            threading.Timer(3.5, os.mkdir, ["uploaded"]).start()
    """
    project.write("conftest.py", conftest)
    task(project, "threading.Thread(target=linger, daemon=False).start()")
    assert project.pytest(timeout=40).code == 0
    assert (project.path / "uploaded").exists()


@pytest.mark.parametrize(
    "body",
    [
        "os._exit(0)",
        "leave(0)",
        "sys.exit(0)",
        "os.execlp('true', 'true')",
        "os.execve(sys.executable, [sys.executable, '-c', ''], {})",
        "try: os._exit(0)\n            except BaseException: pass",
    ],
)
@pytest.mark.parametrize("define", ["def", "async def"])
def test_an_agents_exit_errs_its_trial(project, body, define):
    task(project, body, define=define)
    result = project.pytest()
    assert result.code == 1
    assert "Gate: BLOCK" in result.out
    assert project.show()["trials"]["errored"] == 1


def test_an_exit_from_an_agents_thread_is_no_success(project):
    task(project, "threading.Thread(target=os._exit, args=[0]).start(); time.sleep(1)")
    assert project.pytest().code != 0


@pytest.mark.parametrize(
    ("child", "status"),
    [("sys.exit(7)", 7), ("os._exit(0)", 0), ("return 'done'", 0), ("raise ValueError", 1)],
)
@pytest.mark.parametrize("define", ["def", "async def"])
def test_a_forked_child_ends_where_it_leaves_the_agent(project, child, status, define):
    body = f"""if not (pid := os.fork()): note(); {child}
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == {status}"""
    task(project, body, define=define, options="timeout=20")
    result = project.pytest()
    assert result.code == 0
    assert result.out.count("Gate:") == 1
    assert_all_end(project)


def test_an_agent_can_still_terminate_its_own_process(project):
    body = """child = multiprocessing.Process(target=linger)
            child.start(); time.sleep(0.3); child.terminate(); child.join()
            assert child.exitcode == -signal.SIGTERM"""
    task(project, body)
    assert project.pytest().code == 0
