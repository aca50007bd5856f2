"""What an agent leaves at work when it replies is waited for, briefly."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from support.agents import Notes
from support.suites import outcomes, write_suite

import evalpyramid as ep

APP = """
import asyncio, concurrent.futures as cf, multiprocessing.pool, threading, time
def delete(): pass
def later(): time.sleep(0.1); delete()
POOL, OLD_POOLS = cf.ThreadPoolExecutor(2), []
def thread(): threading.Thread(target=later).start()
def timer(): threading.Timer(0.1, delete).start()
def chain(): threading.Timer(0.05, timer).start()
def job(): POOL.submit(later)
def callback(): POOL.submit(time.sleep, 0.05).add_done_callback(lambda _: later())
def old_job():
    OLD_POOLS.append(multiprocessing.pool.ThreadPool(1))
    OLD_POOLS[-1].apply_async(later)
async def executor(): asyncio.get_running_loop().run_in_executor(None, later)
async def task():
    async def work(): await asyncio.sleep(0.1); delete()
    asyncio.create_task(work())
AGENTS = [thread, timer, chain, job, callback, old_job, executor, task]
"""


@pytest.mark.parametrize("options", [[], ["--eval-isolate"]])
def test_a_call_just_after_the_reply_is_in_the_log(project, options):
    project.write("app.py", APP)
    tests = """
        import app
        AGENTS = {one.__name__: ep.intercept(one, app.delete) for one in app.AGENTS}
        @ep.task("x", agent=AGENTS, trials=1)
        def test_task(trial): assert [call.name for call in trial.calls] == ["delete"]
        @pytest.mark.parametrize("name", ["thread", "task"])
        def test_inline(name): assert len(ep.run(AGENTS[name], "x").calls) == 1
    """
    write_suite(project, tests)
    result = project.pytest(*options)
    assert outcomes(project) == (10, 0, 0, 0), result.text


def test_a_still_later_call_is_noted(project):
    tests = """
        graded, tried = threading.Event(), threading.Event()
        def lingers(tools):
            def work():
                graded.wait(30)
                with pytest.raises(ep.Error): tools.refund(order=1, cents=1)
                tried.set()
            threading.Thread(target=work).start()
            return "ok"
        @ep.task("x", agent=lingers, env=Shop, trials=1, timeout=0.8)
        def test_a(trial):
            graded.set()
            assert tried.wait(30) and trial.seconds < 0.7
    """
    write_suite(project, tests)
    result = project.pytest()
    assert outcomes(project) == (1, 0, 0, 0), result.text
    assert "lingers called refund after its trial had ended" in result.text


def test_idle_workers_and_ended_work_cost_no_wait():
    async def agent(tools):
        pool.submit(int).result()
        await asyncio.gather(asyncio.to_thread(int), anyio.to_thread.run_sync(int))
        replied.append(time.monotonic())
        return "ok"

    replied = []
    with ThreadPoolExecutor(1) as pool:
        ep.run(agent, "x", env=Notes)
        assert time.monotonic() - replied[0] < 0.9
