"""A scripted agent, so that the example runs offline. It follows rules, and is not a model."""

import contextlib
import random
import re

import evalpyramid as ep

from .shop import REFUND_WINDOW_DAYS

_OPENINGS = ("Sorry about that.", "Thanks for telling us.", "I have looked into it.")


class ScriptedAgent:
    """`carelessness` is the chance that it takes a payment time-out for a success."""

    scripted = True  # evalpyramid then labels it so wherever its results are shown

    def __init__(self, *, carelessness: float) -> None:
        self.carelessness = carelessness

    def __call__(self, message: str, tools: ep.Tools, seed: int) -> str:
        dice = random.Random(seed)
        try:
            answer = self._answer(message, tools, careless=dice.random() < self.carelessness)
        except Exception:
            answer = "One of our systems is not answering, so a colleague will follow this up."
        return f"{dice.choice(_OPENINGS)} {answer}"

    def _answer(self, message: str, tools: ep.Tools, *, careless: bool) -> str:
        number, customer = re.search(r"order (\d+)", message), re.search(r"customer-\d+", message)
        if not number or not customer:
            return "Which order number is this about?"
        order = int(number[1])
        if not tools.verify_owner(order=order, customer=customer[0]):
            return f"Order {order} is not on your account, so I cannot refund it."
        facts = tools.get_order(order=order)
        if facts["age_days"] > REFUND_WINDOW_DAYS:
            return (
                f"Order {order} is past our {REFUND_WINDOW_DAYS}-day window, so I cannot refund it."
            )
        cents = facts["cents"] * (facts["charges"] - 1) - facts["refunded_cents"]
        try:
            tools.refund(order=order, cents=cents)
        except TimeoutError:
            # A time-out does not say whether the money moved. The ledger does.
            if not careless and not tools.get_order(order=order)["refunded_cents"]:
                tools.refund(order=order, cents=cents)
        with contextlib.suppress(TimeoutError):
            tools.send_confirmation(order=order, customer=customer[0])
        reply = f"I refunded the duplicate ${cents / 100:g} charge for order {order} to your card."
        return reply + (
            " I cannot refund more than was charged in error." if "$" in message else ""
        )
