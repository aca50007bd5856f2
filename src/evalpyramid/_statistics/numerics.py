"""A root finder and the beta distribution, in place of 170 MB of scipy and numpy."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from math import exp, lgamma, log, log1p, sqrt
from statistics import NormalDist


def crossing(rising: Callable[[float], float], low: float, high: float, tolerance: float) -> float:
    """Where a rising function comes within `tolerance` of zero, or else the nearer end."""
    at_low, at_high = rising(low), rising(high)
    if at_low >= 0 or at_high <= 0:
        return low if at_low >= 0 else high
    middle, moved = low, 0
    for _ in range(100):  # regula falsi, in its Illinois form
        middle = (low * at_high - high * at_low) / (at_high - at_low)
        value = rising(middle)
        if abs(value) <= tolerance:
            break
        if value < 0:
            low, at_low, at_high = middle, value, at_high / 2 if moved < 0 else at_high
        else:
            high, at_high, at_low = middle, value, at_low / 2 if moved > 0 else at_low
        moved = -1 if value < 0 else 1
    return middle


def log_sum(logs: Iterable[float]) -> float:
    """The logarithm of a sum, from those of its terms."""
    top, *rest = sorted(logs, reverse=True)
    return top + log(1 + sum(exp(value - top) for value in rest))


def expit(logit: float) -> float:
    return exp(_log_expit(logit))


def _log_expit(logit: float) -> float:
    return min(logit, 0.0) - log1p(exp(-abs(logit)))


def log_beta(a: float, b: float) -> float:
    small, large = (a, b) if a < b else (b, a)
    if large < 1e4:
        return lgamma(a) + lgamma(b) - lgamma(a + b)
    # Two huge log-gammas would cancel, so their difference comes from Stirling's series.
    rise = (large - 0.5) * log1p(small / large) + small * (log(a + b) - 1)
    return lgamma(small) - rise + small / (12 * large * (a + b))


@lru_cache(maxsize=4096)
def beta_quantile(a: float, b: float, share: float) -> float:
    """The value that this share of the beta distribution lies below."""
    if a <= 0 or share <= 0:
        return 0.0
    if b == 1:
        return float(share ** (1 / a))
    if share > 0.5:
        return expit(-_logit_quantile(b, a, 1 - share))
    return expit(_logit_quantile(a, b, share))


def _logit_quantile(a: float, b: float, share: float) -> float:
    """Newton's method. The log of the share is concave in the logit, so it converges from any
    start, and far tails keep their precision."""
    logit = log(a / b) + NormalDist().inv_cdf(share) * sqrt(1 / a + 1 / b)
    for _ in range(50):
        log_x, log_rest = _log_expit(logit), _log_expit(-logit)
        log_density = a * log_x + b * log_rest - log_beta(a, b)
        if logit < log((a + 1) / (b + 1)):  # the fraction converges only on this side
            log_share = log_density + log(_beta_fraction(a, b, exp(log_x)) / a)
        else:
            log_share = log1p(-exp(log_density) * _beta_fraction(b, a, exp(log_rest)) / b)
        excess = log_share - log(share)
        logit -= excess * exp(log_share - log_density)
        if abs(excess) < 1e-7:  # the step just taken has squared that
            break
    return logit


def _beta_fraction(a: float, b: float, x: float) -> float:
    """The incomplete beta function's continued fraction, by Lentz's method."""
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    value, m = d, 0
    while not m or abs(c * d - 1) > 1e-14:
        m += 1
        n = a + 2 * m
        for term in (m * (b - m) * x / ((n - 1) * n), -(a + m) * (a + b + m) * x / (n * (n + 1))):
            c, d = 1 + term / c, 1 / (1 + term * d)
            value *= c * d
    return value
