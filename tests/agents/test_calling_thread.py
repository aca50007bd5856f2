"""`ep.run` runs its agent on the test's own thread, and still keeps the deadline."""

import asyncio
import contextlib
import os
import signal
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import evalpyramid as ep


@pytest.fixture
def db():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        yield connection


@pytest.mark.parametrize("kind", ["sync", "async", "awaitable"])
def test_an_agent_and_its_environment_use_a_connection_of_the_tests(db, kind):
    class Shop:
        pass

    def env():
        db.execute("create table t(x)")
        yield Shop()
        db.execute("insert into t values ('torn down')")

    def plain(message):
        db.execute("insert into t values (?)", [message])
        return "ok"

    async def waiting(message):
        await asyncio.sleep(0.01)
        return plain(message)

    agent = {"sync": plain, "async": waiting, "awaitable": lambda message: waiting(message)}[kind]
    assert ep.run(agent, "hi", env=env).reply == "ok"
    assert db.execute("select x from t").fetchall() == [("hi",), ("torn down",)]


def test_async_agents_share_one_loop_from_any_thread():
    async def agent(message):
        return id(asyncio.get_running_loop())

    with ThreadPoolExecutor() as pool:
        elsewhere = pool.submit(ep.run, agent, "hi").result().reply
    assert ep.run(agent, "hi").reply == ep.run(agent, "hi").reply == elsewhere


def sleeps(message):
    time.sleep(60)


def spins(message):
    while True:
        pass


def waits(message):
    threading.Event().wait()


def swallows(message):
    while True:
        try:
            while True:
                with contextlib.suppress(BaseException):
                    time.sleep(60)
        except BaseException:
            pass


async def blocks_the_loop(message):
    swallows(message)


async def ignores_cancelling(message):
    for _ in range(3):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(60)


def runs_its_own_loop(message):
    asyncio.run(asyncio.sleep(60))


STUCK = [sleeps, spins, waits, swallows, blocks_the_loop, ignores_cancelling, runs_its_own_loop]


@pytest.mark.parametrize("agent", STUCK)
def test_the_deadline_holds(agent):
    began, tracer = time.monotonic(), sys.gettrace()
    with pytest.raises(ep.Error, match="time-out"):
        ep.run(agent, "hi", timeout=0.1)
    assert time.monotonic() - began < 10
    assert (sys.gettrace(), signal.getsignal(signal.SIGURG)) == (tracer, signal.SIG_DFL)


@pytest.mark.parametrize("agent", [sleeps, swallows, ignores_cancelling])
def test_ctrl_c_reaches_the_caller_after_the_tear_down(agent):
    seen = []

    def env():
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        yield object()
        seen.append("torn down")

    with pytest.raises(KeyboardInterrupt):
        ep.run(agent, "hi", env=env)
    assert seen == ["torn down"]


def test_what_an_alarm_raises_reaches_the_caller():
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("too slow"))
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(pytest.fail.Exception, match="too slow"):
            ep.run(sleeps, "hi")
    finally:
        signal.signal(signal.SIGALRM, before)
