import asyncio
import contextlib
import contextvars
import functools
import inspect
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.agents import eventually, failure

import evalpyramid as ep

BILLING = """
import functools

paid = []

def retried(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@retried
def refund(order: int, cents: int = 100, *, connection=None):
    paid.append(order)
    return "real"

def settle(order: int, connection=None):
    return refund(order)

async def notify(order):
    paid.append(order)
    return "real"

class Gateway:
    def refund(self, order, cents):
        paid.append(order)
        return "real"
"""


@pytest.fixture
def billing(monkeypatch):
    module = types.ModuleType("billing")
    exec(BILLING, vars(module))
    monkeypatch.setitem(sys.modules, "billing", module)
    return module


class Shop:
    def __init__(self):
        self.refunds = []

    @ep.tool
    def refund(self, order: int, cents: int) -> str:
        self.refunds.append((order, cents))
        return "fake"


def test_a_function_is_redirected_under_every_name_and_is_itself_outside_trials(billing):
    table, signature = {"refund": billing.refund}, inspect.signature(billing.refund)
    agent = ep.intercept(lambda: table["refund"](42, connection=object()), "billing.refund")
    trial = ep.run(agent, "Go", env=Shop)

    assert (trial.reply, trial.state.refunds, billing.paid) == ("fake", [(42, 100)], [])
    assert trial.calls[0].arguments == {"order": 42, "cents": 100}
    assert billing.refund(1) == ep.run(lambda: billing.refund(2), "Go", env=Shop).reply == "real"
    with ThreadPoolExecutor() as pool:
        assert pool.submit(billing.refund, 3).result() == "real"
    assert inspect.signature(billing.refund) == signature


def test_a_function_with_no_tool_is_recorded_and_what_it_calls_is_still_redirected(billing):
    def agent(tools):
        return [billing.settle(42, threading.Lock()), len(tools)]

    trial = ep.run(ep.intercept(agent, billing.settle, billing.refund), "Go", env=Shop)
    assert [call.name for call in trial.calls] == ["settle", "refund"]
    assert (trial.reply, billing.paid) == (["fake", 1], [])


@pytest.mark.parametrize("env", [Shop, None])
def test_faults_apply(billing, env):
    agent = ep.intercept(lambda: billing.refund(42), billing.refund)
    trial = ep.run(agent, "Go", env=env, faults=[ep.fault("refund", returns="declined")])
    assert (trial.reply, billing.paid) == ("declined", [])


def test_methods_async_functions_and_other_names(billing):
    async def agent():
        return [billing.Gateway().refund(1, 5), await billing.notify(2)]

    trial = ep.run(ep.intercept(agent, "billing.Gateway.refund", billing.notify), "Go", env=Shop)
    assert (trial.reply, trial.state.refunds, billing.paid) == (["fake", "real"], [(1, 5)], [2])
    trial = ep.run(ep.intercept(agent, pay="billing.Gateway.refund"), "Go", env=OtherNames)
    assert trial.calls[0].arguments == {"number": 1, "amount": 5}
    trial = ep.run(ep.intercept(agent, billing.Gateway().refund), "Go")
    assert trial.calls[0].arguments == {"order": 1, "cents": 5}


class OtherNames:
    @ep.tool
    def pay(self, number, amount):
        return "fake"


def test_sync_and_async_may_stand_in_for_each_other(billing):
    class Mixed:
        @ep.tool
        async def refund(self, order):
            return "async fake"

        @ep.tool
        def notify(self, order):
            return "sync fake"

    def agent():
        return [billing.refund(1), asyncio.run(billing.notify(2))]

    trial = ep.run(ep.intercept(agent, billing.refund, billing.notify), "Go", env=Mixed)
    assert trial.reply == ["async fake", "sync fake"]


def test_the_environment_itself_reaches_the_real_function(billing):
    class Wrapping:
        def __enter__(self):
            billing.refund("set-up")

        def __exit__(self, *_):
            billing.refund("tear-down")

        def snapshot(self):
            return billing.refund("snapshot")

        @ep.tool
        def refund(self, order):
            return billing.refund(order)

    trial = ep.run(ep.intercept(lambda: billing.refund(1), billing.refund), "Go", env=Wrapping)
    assert len(trial.calls) == 1
    assert [one for one in billing.paid if one != "snapshot"] == ["set-up", 1, "tear-down"]


def test_concurrent_trials_stay_apart(billing):
    everyone = threading.Barrier(10)

    def agent(message):
        everyone.wait(60)
        with ThreadPoolExecutor() as pool:
            pool.submit(contextvars.copy_context().run, billing.refund, message).result()
        everyone.wait(60)

    async def main():
        wrapped = ep.intercept(agent, billing.refund)
        return await asyncio.gather(*(ep.run_async(wrapped, n, env=Shop) for n in range(10)))

    assert [trial.state.refunds for trial in asyncio.run(main())] == [[(n, 100)] for n in range(10)]


def test_a_thread_without_the_context_errs_even_if_the_agent_hides_it(billing):
    def agent():
        with ThreadPoolExecutor() as pool, contextlib.suppress(Exception):
            # Emptied, since pytest-check has new threads inherit the context.
            pool.submit(contextvars.Context().run, billing.refund, 42).result()
        return "Refunded."

    raised = failure(ep.intercept(agent, billing.refund), env=Shop)
    assert (raised.kind, billing.paid) == ("lost context", [])
    assert "copy_context" in str(raised)


def test_so_does_a_task_without_it_on_the_callers_loop(billing):
    async def agent():
        await asyncio.create_task(billing.notify(1), context=contextvars.Context())

    with pytest.raises(ep.Error, match="lost context"):
        asyncio.run(ep.run_async(ep.intercept(agent, refund=billing.notify), "Go", env=Shop))
    assert billing.paid == []


@pytest.mark.parametrize("keeps_context", [True, False])
def test_a_thread_that_outlives_its_trial_is_refused(billing, keeps_context):
    over, errors = threading.Event(), []

    def late():
        over.wait(60)
        try:
            billing.refund(42)
        except ep.Error as error:
            errors.append(error)

    def agent():
        run = functools.partial(contextvars.copy_context().run, late) if keeps_context else late
        threading.Thread(target=run).start()

    ep.run(ep.intercept(agent, billing.refund), "Go", env=Shop)
    over.set()
    assert eventually(lambda: errors or billing.paid)
    assert billing.paid == []


def test_mistakes(billing):
    def agent():
        return billing.refund(1)

    for functions, message in [
        ((), "and then the functions"),
        (("billing.refnud",), "cannot find"),
        ((len,), "written in Python"),
        ((billing.refund, billing.Gateway.refund), "both 'refund'"),
    ]:
        with pytest.raises(ep.Error, match=message):
            ep.intercept(agent, *functions)
    assert "Did you mean 'refund'" in str(
        failure(ep.intercept(agent, refnud=billing.refund), env=Shop)
    )
    assert "outermost" in str(failure(lambda: ep.intercept(agent, billing.refund)(), env=Shop))
    assert billing.paid == []
