"""Token counts, as any API or framework reports them."""

from evalpyramid._records.evidence import Usage
from evalpyramid._records.loose import amount, count, first, mapping, name
from evalpyramid._records.values import Json

_INPUT = ("input_tokens", "prompt_tokens", "prompt_token_count", "promptTokenCount", "inputTokens")
_OUTPUT = ("output_tokens", "completion_tokens", "candidates_token_count", "candidatesTokenCount")
_DETAILS = (
    "prompt_tokens_details",
    "input_tokens_details",
    "input_token_details",
    "completion_tokens_details",
    "output_tokens_details",
    "output_token_details",
)
# Anthropic and Inspect count these apart from the input; everyone else counts them in it.
_READ_APART = ("cache_read_input_tokens", "input_tokens_cache_read")
_WRITTEN_APART = ("cache_creation_input_tokens", "input_tokens_cache_write")


def read_usage(reported: Json, model: Json = None, cost: Json = None) -> Usage:
    counts = dict(mapping(reported))
    for details in _DETAILS:
        counts |= mapping(counts.get(details))
    usage = Usage(
        model=name(model),
        input_tokens=count(first(counts, *_INPUT)),
        output_tokens=count(first(counts, *_OUTPUT, "outputTokens")),
        cache_read_tokens=count(first(counts, *_READ_APART, "cached_tokens", "cache_read")),
        cache_write_tokens=count(first(counts, *_WRITTEN_APART, "cache_creation")),
        reasoning_tokens=count(first(counts, "reasoning_tokens", "reasoning")),
        cost_usd=amount(first(counts, "cost_usd", "total_cost", "cost") if cost is None else cost),
    )
    if usage.input_tokens is not None and "input_tokens" in counts:
        apart = (count(first(counts, *keys)) or 0 for keys in (_READ_APART, _WRITTEN_APART))
        usage.input_tokens += sum(apart)
    return usage
