"""From reasons to the gate's decision: the worst reason decides."""

from collections.abc import Sequence
from dataclasses import dataclass

from evalpyramid._records.runs import Decision

EXIT_CODES: dict[Decision, int] = {"ship": 0, "block": 1, "undecided": 3}
MOST_NAMED = 5
_WORST_FIRST: tuple[Decision, ...] = ("block", "undecided", "ship")


@dataclass(frozen=True)
class Reason:
    """What a rule has to say. With no decision it is a caveat, shown whatever is decided."""

    decision: Decision | None
    text: str


@dataclass(frozen=True)
class Gate:
    """The release decision, with its reasons as they are shown."""

    decision: Decision
    reasons: list[str]


def decide(reasons: Sequence[Reason]) -> Gate:
    decision = worst(reasons)
    # A block is explained by all that stood in the way, and never by what went well.
    order = ("ship", None) if decision == "ship" else ("block", "undecided", None)
    return Gate(decision, [one.text for kind in order for one in reasons if one.decision == kind])


def worst(reasons: Sequence[Reason]) -> Decision:
    """Ship has to be earned: where no rule speaks for it, nothing is decided."""
    found = {reason.decision for reason in reasons}
    return next((decision for decision in _WORST_FIRST if decision in found), "undecided")


def name_some(texts: list[str], rest: str) -> list[str]:
    """The first few, and how many more there are, as in "3 more tests failed."."""
    if len(texts) <= MOST_NAMED + 1:
        return texts
    return [*texts[:MOST_NAMED], f"{len(texts) - MOST_NAMED:,} more {rest}."]
