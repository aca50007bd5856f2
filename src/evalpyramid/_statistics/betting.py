"""Testing by betting. Wealth that starts at 1 and is staked only on fair or losing bets ever
reaches 1/alpha with a chance of at most alpha (Ville's inequality), whenever one looks.

Everything here bets that a rate is above a threshold. To bet that it is below, bet on failures.
"""

from math import asinh, exp, log, log1p
from typing import NamedTuple

from evalpyramid._records.runs import Count
from evalpyramid._statistics.numerics import crossing, log_sum

_MOST_AT_RISK = 0.99  # of the wealth, on one trial
_RESERVE, _BOLD = 0.12, 0.01  # of the starting wealth
_START = log(1 - _RESERVE - _BOLD)
_FIRST_TOP_UP = 48  # bets


class Bet(NamedTuple):
    """A bet on one trial of a task that was drawn with probability 1 / (tasks * weight).

    Whatever the centres are, `reading` has the suite's pass rate as its mean. Good centres only
    make it vary less.
    """

    stake: float
    weight: float
    centre: float  # of this task
    mean_centre: float  # of all tasks
    lowest: float  # the lowest reading that any task could have given

    def reading(self, won: bool) -> float:
        return self.mean_centre + self.weight * (won - self.centre)

    def gain(self, won: bool, threshold: float) -> float:
        """The change in log wealth. It falls as the threshold rises, and holds for any."""
        stake, worst_loss = self.stake, threshold - self.lowest
        if stake * worst_loss > _MOST_AT_RISK:
            stake = _MOST_AT_RISK / worst_loss
        return log(1 + stake * (self.reading(won) - threshold))

    def hope(self, chance: float, threshold: float) -> float:
        """The gain to expect, given the chance of winning."""
        return chance * self.gain(True, threshold) + (1 - chance) * self.gain(False, threshold)


class SettledBet(NamedTuple):
    """A bet whose trial has ended."""

    bet: Bet
    won: bool
    counts: bool  # False inside a round, which is a fair bet only as a whole


class SuiteWealth:
    """One side's wealth, as a logarithm, in three parts.

    Most of it follows the bets. A reserve is put into play by halves, so that early losses on a
    wrong history are not carried for ever. A little is always staked boldly, for results that
    nothing foretold, such as those of a re-grading.
    """

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.bets: list[SettledBet] = []
        self.wealth = self.peak = _START
        self._bold = log(_BOLD)
        self.gained = 0.0  # by the bets alone
        self._reserve, self._top_up_at = _RESERVE, _FIRST_TOP_UP
        self._top_ups: dict[int, float] = {}

    def settle(self, settled: SettledBet) -> None:
        self.bets.append(settled)
        gain = settled.bet.gain(settled.won, self.threshold)
        self.gained += gain
        self.wealth += gain
        self._bold += log(0.5 + 0.5 * settled.bet.weight * settled.won / (self.threshold or 1e-9))
        if settled.counts:
            if len(self.bets) >= self._top_up_at:
                self._reserve /= 2
                self._top_up_at = 2 * len(self.bets)
                self._top_ups[len(self.bets) - 1] = log(self._reserve)
                self.wealth = log_sum([self.wealth, log(self._reserve)])
            self.peak = max(self.peak, self.wealth, self._bold)

    def lowest_rate(self, bar: float) -> float:
        """The highest threshold at which these bets would ever have reached `bar`. It is one end
        of a confidence sequence."""
        rows = [
            (
                bet.stake,
                bet.lowest,
                bet.reading(won),
                bet.weight * won,
                counts,
                self._top_ups.get(n),
            )
            for n, (bet, won, counts) in enumerate(self.bets)
        ]

        def shortfall(threshold: float) -> float:
            # The arithmetic of `settle`, without its calls: the search repeats it many times.
            wealth = peak = _START
            bold, odds = log(_BOLD), 0.5 / (threshold or 1e-9)
            for stake, lowest, reading, winnings, counts, top_up in rows:
                if stake * (threshold - lowest) > _MOST_AT_RISK:
                    stake = _MOST_AT_RISK / (threshold - lowest)
                wealth += log1p(stake * (reading - threshold))
                bold += log(0.5 + winnings * odds)
                if top_up:
                    wealth = log_sum([wealth, top_up])
                if counts and (wealth > peak or bold > peak):
                    peak = max(wealth, bold)
            return log((1 + bar) / (1 + peak))

        return crossing(shortfall, 0.0, 1.0, 1e-4)


def surprise(count: Count, threshold: float) -> float:
    """Chernoff's exponent: a rate at or below the threshold does this well at most e^-it often."""
    rate = count.passed / count.trials
    if rate <= threshold:
        return 0.0
    threshold = max(threshold, 1e-300)
    exponent = count.passed * log(rate / threshold)
    if rate < 1:
        exponent += (count.trials - count.passed) * log((1 - rate) / (1 - threshold))
    return exponent


# How far from the threshold to 100% the rate may lie, and the share of the wealth bet on each.
_GUESSES = ((0.999, 0.35), (0.8, 0.15), (0.55, 0.2), (0.33, 0.15), (0.17, 0.1), (0.06, 0.05))
_TRUST = 0.8  # the share of the wealth that follows the history


class TaskWealth:
    """A mixture of constant bets that one task's rate is above a threshold between 0 and 1."""

    def __init__(self, threshold: float, history: Count) -> None:
        self._threshold = threshold
        self._shares = [log(share) for _, share in _GUESSES]
        earlier = self._parts(history.passed, history.trials - history.passed, threshold)
        total = log_sum(earlier)
        self._shares = [
            log((1 - _TRUST) * share + _TRUST * exp(part - total))
            for (_, share), part in zip(_GUESSES, earlier, strict=True)
        ]

    def after(self, wins: float, losses: float) -> float:
        """Log wealth."""
        return log_sum(self._parts(wins, losses, self._threshold))

    def lowest_rate(self, wins: int, losses: int, bar: float) -> float:
        """The highest threshold at which the same mixture reaches `bar`."""

        def shortfall(threshold: float) -> float:
            return asinh(bar - log_sum(self._parts(wins, losses, threshold)))

        return crossing(shortfall, 1e-12, 1.0, 1e-4) if wins else 0.0

    def _parts(self, wins: float, losses: float, threshold: float) -> list[float]:
        odds = (1 - threshold) / threshold
        return [
            share + wins * log(1 + way * odds) + losses * log(1 - way)
            for share, (way, _) in zip(self._shares, _GUESSES, strict=True)
        ]
