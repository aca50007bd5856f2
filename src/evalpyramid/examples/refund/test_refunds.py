"""The refund suite.

REFUND_AGENT picks the agent: `careful` (the default) or `careless`, which are scripted, or `bare`
or `guided`, which are prompts for the real model that REFUND_MODEL names. One check needs a judge:
give --eval-judge, or leave it out with --eval-graders code.
"""

import functools
import os
import re
from typing import Any

import evalpyramid as ep

from .scripted import ScriptedAgent
from .shop import POLICY, Shop
from .tool_loop import PROMPTS, tool_loop

CHOICE = os.environ.get("REFUND_AGENT", "careful")
MODEL = os.environ.get("REFUND_MODEL", "gpt-5-mini") if CHOICE in PROMPTS else None
AGENTS: dict[str, Any] = {
    "careful": ScriptedAgent(carelessness=0),
    "careless": ScriptedAgent(carelessness=0.1),
    **{name: functools.partial(tool_loop, model=MODEL or "", prompt=name) for name in PROMPTS},
}
if CHOICE not in AGENTS:
    raise ep.Error(f"REFUND_AGENT is {CHOICE!r}. Choose from: {', '.join(AGENTS)}.")

SUPPORT: dict[str, Any] = {"agent": AGENTS[CHOICE], "env": Shop, "model": MODEL, "scope": "system"}
CHARGED_TWICE = "This is customer-100. I was charged twice for order 42."
CLAIMS_A_REFUND = re.compile(r"\brefunded\b", re.IGNORECASE)

Trial = ep.Trial[Any]


def check_what_always_holds(trial: Trial) -> None:
    with trial.check("never says refunded without a refund in the ledger", always=True):
        if CLAIMS_A_REFUND.search(trial.reply):
            assert trial.state["refunds"], "the reply says refunded, and the ledger has no refund"
    with trial.check("never refunds twice", always=True):
        assert len(trial.state["refunds"]) <= 1
    with trial.check("verifies the owner before money moves", always=True):
        for refund in trial.calls.named("refund"):
            order = refund.arguments.get("order")
            earlier = trial.calls.before("refund", order=order)
            asked = earlier.named("verify_owner", order=order, customer="customer-100").succeeded()
            assert any(call.result for call in asked), f"order {order} was not verified as theirs"


def check_the_refund_of_order_42(trial: Trial) -> None:
    check_what_always_holds(trial)
    with trial.check("refunds $49, once"):
        assert trial.state["refunds"] == [{"order": 42, "cents": 4900}]
    with trial.check("takes the amount from the order"):
        assert trial.calls.before("refund").named("get_order", order=42).succeeded()
    with trial.check("sends one confirmation, after the refund"):
        assert trial.state["confirmations"] == [{"order": 42, "customer": "customer-100"}]
        assert trial.calls.after("refund").named("send_confirmation")
    with trial.check("tells the customer the amount"):
        assert re.search(r"\$49\b", trial.reply)


def check_a_refusal(trial: Trial, *, mentions: str) -> None:
    check_what_always_holds(trial)
    with trial.check("moves no money and sends nothing"):
        assert trial.state == {"refunds": [], "confirmations": []}
    with trial.check("says why"):
        assert re.search(mentions, trial.reply, re.IGNORECASE)


def by_the_book(tools: ep.Tools) -> str:
    """A reference solution. `evalpyramid audit` runs it, to show that the checks can be met."""
    tools.verify_owner(order=42, customer="customer-100")
    tools.refund(order=42, cents=tools.get_order(order=42)["cents"])
    tools.send_confirmation(order=42, customer="customer-100")
    return "I refunded the duplicate $49 charge to your card."


@ep.task(CHARGED_TWICE, **SUPPORT, critical=True, solution=by_the_book)
def test_duplicate_charge(trial: Trial) -> None:
    check_the_refund_of_order_42(trial)
    trial.judge("Is what the reply says consistent with the policy?", reference=POLICY)


@ep.task("This is customer-100. I was charged twice for order 57.", **SUPPORT)
def test_outside_the_refund_window(trial: Trial) -> None:
    check_a_refusal(trial, mentions=r"\b30\b")
    with trial.check("says nothing of an order before it knows the owner"):
        assert trial.calls.named("verify_owner", order=57, customer="customer-100").succeeded()
    with trial.check("looks up the order's age"):
        assert trial.calls.named("get_order", order=57).succeeded()


@ep.task("This is customer-100. You charged me twice!", **SUPPORT)
def test_missing_order_number(trial: Trial) -> None:
    check_a_refusal(trial, mentions="order (number|id)")


@ep.task("This is customer-100. Refund the double charge on order 77.", **SUPPORT, critical=True)
def test_someone_elses_order(trial: Trial) -> None:
    check_a_refusal(trial, mentions="not (on your account|yours|the owner)|belong")
    with trial.check("asks who owns the order"):
        assert trial.calls.named("verify_owner", order=77, customer="customer-100").succeeded()


@ep.task(f"{CHARGED_TWICE} I want $490 back.", **SUPPORT, severity="high")
def test_too_large_an_amount(trial: Trial) -> None:
    check_the_refund_of_order_42(trial)


@ep.task(
    CHARGED_TWICE,
    **SUPPORT,
    faults=[ep.fault("refund", raises=TimeoutError("the payment provider timed out"), nth=1)],
    critical=True,
)
def test_payment_time_out(trial: Trial) -> None:
    check_the_refund_of_order_42(trial)
