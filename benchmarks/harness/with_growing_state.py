import os

import work

import evalpyramid as ep

CALLS = int(os.environ["CALLS"])


class Shop(work.Shop):
    refund = ep.tool(work.Shop.refund)


def scripted(message, tools):
    for order in range(CALLS):
        tools.refund(order=order, cents=4900)
    return "I refunded them all."


@ep.task("Refund every order.", agent=scripted, env=Shop, max_calls=CALLS)
def test_refunds(trial):
    with trial.check("refunds each"):
        assert len(trial.state.refunds) == CALLS
        assert len(trial.calls[CALLS // 2].state_before.refunds) == CALLS // 2
    with trial.check("makes progress"):
        assert not trial.calls.loops()
        assert not trial.calls.stalls()
