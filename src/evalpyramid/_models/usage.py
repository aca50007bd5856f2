"""What a request used, and what that cost: by the user's prices, or the table of genai-prices."""

import functools
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from evalpyramid._models.providers import UNPRICED, price_prefixes
from evalpyramid._records.evidence import Usage
from evalpyramid._records.values import Json


def field(data: Json, *path: str | int) -> Json:
    """The value at `path` in a server's JSON, or None if the JSON has another shape."""
    try:
        for step in path:
            data = data[step]
    except (LookupError, TypeError):
        return None
    return data


def billed_usage(counts: Json, model: str | None, provider: str | None) -> Usage:
    from evalpyramid._traces.usage import read_usage  # a run with no model never loads it

    return as_billed(read_usage(counts, model), provider)


def as_billed(usage: Usage, provider: str | None) -> Usage:
    """Of a live response. A cost that it names is dropped: the user's prices come first."""
    usage = replace(usage, provider=provider, cost_usd=None)
    if usage.input_tokens == 0:  # no request is empty, so this server does not count
        usage.input_tokens, usage.output_tokens = None, usage.output_tokens or None
    return usage


Prices: TypeAlias = Mapping[str, Mapping[str, float]]

_SNAPSHOT_DATE = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8})$")
_loading = threading.Lock()


def undated(model: str) -> str:
    """'gpt-5-mini' for 'gpt-5-mini-2025-08-07', which is how a response names it."""
    return _SNAPSHOT_DATE.sub("", model)


def price(usage: Usage, prices: Prices | None) -> float | None:
    """None if the model's price or a token count is unknown."""
    if not usage.model:
        return None
    if usage.parts:
        shared: dict[str, Json] = {"model": usage.model, "provider": usage.provider}
        shared["asked_model"] = usage.asked_model
        costs = [price(Usage(**shared | part), prices) for part in usage.parts]
        return None if None in costs else sum(cost or 0.0 for cost in costs)
    names = filter(None, (usage.asked_model, usage.model))
    own = next(filter(None, (_own_price(usage.provider, n, prices or {}) for n in names)), None)
    if own is not None and not any(own.values()):
        return 0.0  # free, however many tokens it took
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    if usage.input_tokens == usage.output_tokens == 0:
        return None  # no request is empty, so this server does not count
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    fresh = usage.input_tokens - read - written
    if fresh < 0:
        return None  # the counts contradict each other
    if own is None:
        counts = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
        }
        if usage.hour_cache_write_tokens:
            counts["cache_write_1h_tokens"] = usage.hour_cache_write_tokens
        return _listed(usage.provider, usage.model, **counts)
    return (
        fresh * own["input"]
        + read * own.get("cache_read", own["input"])
        + written * own.get("cache_write", own["input"])
        + usage.output_tokens * own["output"]
    ) / 1e6


def _own_price(provider: str | None, model: str, prices: Prices) -> Mapping[str, float] | None:
    its_own, compatible = price_prefixes(provider)
    models = (model, undated(model))
    names = [prefix + one for one in models for prefix in (*its_own, "")]
    names += [prefix + one for one in models for prefix in compatible]
    return next((prices[name] for name in names if name in prices), None)


@functools.lru_cache(maxsize=4096)
def _listed(provider: str | None, model: str, **counts: int) -> float | None:
    if provider in UNPRICED:
        return None
    if provider == "google":  # as Gemini and Vertex write it
        model = model.removeprefix("models/").removeprefix("google/")
    # Its table is built on first use, which is not safe from several threads at once.
    with _loading:
        try:
            import genai_prices

            used = genai_prices.Usage(**counts)
            return float(genai_prices.calc_price(used, model, provider_id=provider).total_price)
        except (ImportError, LookupError, ValueError, TypeError):  # older ones know no hour's cache
            return None
