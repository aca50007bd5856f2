"""What an agent says that it used, in events or spans, less what has been counted already."""

from collections.abc import Callable

from evalpyramid._models.usage import price
from evalpyramid._records.account import Account
from evalpyramid._records.evidence import Usage, total_cost

_SAME_REQUEST: list[Callable[[Usage, Usage], bool]] = [
    lambda a, b: (a.input_tokens, a.output_tokens) == (b.input_tokens, b.output_tokens),
    lambda a, b: a.output_tokens == b.output_tokens,  # they may differ on cached input
    lambda a, b: b.output_tokens is None,
]


def add_told(account: Account, told: list[Usage], since: int) -> None:
    """`since` is the length of the account's usage when the turn began."""
    counted = [one for one in account.usage[since:] if one.spender != "simulated user"]
    own = [one for one in counted if one.spender == "agent"]
    if _output(told) and own and all(one.output_tokens is None for one in own):
        for one in own:  # as of streams that carry no counts, which the agent has made itself
            one.input_tokens = one.output_tokens = 0
            one.cost_usd = 0.0
    elif told and counted:
        told = _uncounted(told, own, counted)
    for one in told:
        account.add_usage(one)


def _uncounted(told: list[Usage], own: list[Usage], counted: list[Usage]) -> list[Usage]:
    if _output(told) in (0, _output(own), _output(counted)):  # one event may sum up many requests
        _take_cost(total_cost(told), own)
        return []
    left = [one for one in told if one.output_tokens is not None]
    for same in _SAME_REQUEST:
        for one in list(left):
            if twin := next((other for other in counted if same(one, other)), None):
                counted = [other for other in counted if other is not twin]
                left.remove(one)
                if twin.output_tokens is None:
                    twin.input_tokens, twin.output_tokens = one.input_tokens, one.output_tokens
                _take_cost(one.cost_usd, [twin])
    return left


def _take_cost(dollars: float | None, seen: list[Usage]) -> None:
    """The agent's word counts only where no price is listed."""
    if dollars is not None and all(u.cost_usd is None and price(u, None) is None for u in seen):
        for one in seen:
            one.cost_usd = dollars / len(seen)


def _output(usage: list[Usage]) -> int:
    return sum(one.output_tokens or 0 for one in usage)
