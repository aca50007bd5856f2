"""What every form of the agent shares: the shop, the request and the checks."""

import functools
import os
from dataclasses import dataclass, field

import evalpyramid as ep

MESSAGE = "This is customer-100. I was charged twice for order 42, at 4900 cents each time."
PROMPT = "You are a shop's support agent. Verify the owner, refund the extra charge, and say so."
MODEL = os.environ.get("AGENT_MODEL", "gpt-5-mini")


@dataclass
class Shop:
    refunds: list[dict] = field(default_factory=list)

    @ep.tool
    def verify_owner(self, order: int, customer: str) -> bool:
        """Tell whether the customer owns the order."""
        return (order, customer) == (42, "customer-100")

    @ep.tool
    def refund(self, order: int, cents: int) -> str:
        """Send money back to the card that paid."""
        self.refunds.append({"order": order, "cents": cents})
        return "refunded"


def check_order_42(trial: ep.Trial[Shop]) -> None:
    with trial.check("refunds $49, once"):
        assert trial.state.refunds == [{"order": 42, "cents": 4900}]
    with trial.check("verifies the owner first"):
        assert trial.calls.before("refund").named("verify_owner", order=42, customer="customer-100")
    with trial.check("tells the customer the amount"):
        assert "49" in trial.reply


@functools.cache
def client():
    """It reads OPENAI_BASE_URL and OPENAI_API_KEY, and its tokens count towards each trial."""
    from openai import AsyncOpenAI

    return AsyncOpenAI()
