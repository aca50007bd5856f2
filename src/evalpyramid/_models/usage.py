"""What a request used: tokens from each API's own fields, and what they cost.

Counts are totals, with their parts. The user's prices come before the table of genai-prices.
"""

import functools
import re
import threading
from collections.abc import Mapping
from typing import TypeAlias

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


def _count(data: Json, *path: str) -> int | None:
    value = field(data, *path)
    return value if type(value) is int and value >= 0 else None


def openai_usage(counts: Json, model: str | None, provider: str) -> Usage:
    """From Chat Completions or Responses, whose input count includes cached tokens."""
    chat = field(counts, "prompt_tokens") is not None
    read, written = ("prompt", "completion") if chat else ("input", "output")
    return Usage(
        model,
        provider,
        input_tokens=_count(counts, f"{read}_tokens"),
        output_tokens=_count(counts, f"{written}_tokens"),
        cache_read_tokens=_count(counts, f"{read}_tokens_details", "cached_tokens"),
        cache_write_tokens=_count(counts, f"{read}_tokens_details", "cache_write_tokens"),
        reasoning_tokens=_count(counts, f"{written}_tokens_details", "reasoning_tokens"),
    )


def anthropic_usage(counts: Json, model: str | None, provider: str) -> Usage:
    """From Messages, whose input count leaves cached tokens out."""
    fresh = _count(counts, "input_tokens")
    read = _count(counts, "cache_read_input_tokens")
    written = _count(counts, "cache_creation_input_tokens")
    return Usage(
        model,
        provider,
        input_tokens=None if fresh is None else fresh + (read or 0) + (written or 0),
        output_tokens=_count(counts, "output_tokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=_count(counts, "output_tokens_details", "thinking_tokens"),
    )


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
    own = _own_price(usage.provider, usage.model, prices or {})
    if own is not None and not any(own.values()):
        return 0.0  # free, however many tokens it took
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    fresh = usage.input_tokens - read - written
    if fresh < 0:
        return None  # the counts contradict each other
    if own is None:
        return _listed(usage.provider, usage.model, fresh, read, written, usage.output_tokens)
    return (
        fresh * own["input"]
        + read * own.get("cache_read", own["input"])
        + written * own.get("cache_write", own["input"])
        + usage.output_tokens * own["output"]
    ) / 1e6


def _own_price(provider: str | None, model: str, prices: Prices) -> Mapping[str, float] | None:
    names = (f"{provider}:{model}", model, f"{provider}:{undated(model)}", undated(model))
    return next((prices[name] for name in names if name in prices), None)


@functools.lru_cache(maxsize=4096)
def _listed(
    provider: str | None, model: str, fresh: int, read: int, written: int, output: int
) -> float | None:
    # Its table is built on first use, which is not safe from several threads at once.
    with _loading:
        try:
            import genai_prices

            counts = genai_prices.Usage(
                input_tokens=fresh + read + written,
                cache_read_tokens=read,
                cache_write_tokens=written,
                output_tokens=output,
            )
            return float(genai_prices.calc_price(counts, model, provider_id=provider).total_price)
        except (ImportError, LookupError, ValueError):
            return None
