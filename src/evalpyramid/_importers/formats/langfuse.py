"""Langfuse: a downloaded trace, traces from its API, or a list of observations."""

import json
from collections.abc import Iterator
from dataclasses import replace

from evalpyramid._importers.formats.base import Format, Found, Record, Source, kept
from evalpyramid._importers.formats.scores import check_named, grade_by_score
from evalpyramid._importers.formats.spans import attributes, new_span, trials
from evalpyramid._records.evidence import CUT
from evalpyramid._records.loose import (
    count,
    first,
    mapping,
    mappings,
    name,
    nanoseconds,
    unpacked,
)
from evalpyramid._records.values import Json
from evalpyramid._traces.spans import names
from evalpyramid._traces.spans.content import Span

_KINDS = {"GENERATION": "LLM", "SPAN": None, "EVENT": None}  # the rest are OpenInference's own
_READ = ("input", "output", "metadata", "toolDefinitions")


def _is_observation(record: Record) -> bool:
    return not record.keys().isdisjoint({"parentObservationId", "parent_observation_id"})


def _is_langfuse(record: Record) -> bool:
    is_trace = {"id", "timestamp", "input", "output"} <= record.keys() and (
        not record.keys().isdisjoint({"projectId", "sessionId", "htmlPath", "bookmarked"})
    )
    has_observations = isinstance(record.get("observations"), list) and (
        "trace" in record or "id" in record
    )
    return has_observations or is_trace or _is_observation(record)


def _read_langfuse(records: list[Record], source: Source) -> Iterator[Found]:
    spans: list[Span] = []
    scores: dict[str, Record] = {}
    for record in records:
        if _is_observation(record):
            spans.append(_span(record, None, source))
            continue
        trace = mapping(record.get("trace")) or record
        listed = mappings(record.get("observations")) or mappings(trace.get("observations"))
        inner = [_span(observation, name(trace.get("id")), source) for observation in listed]
        spans += [_root(trace, inner, source), *inner]
        scores[str(name(trace.get("id")))] = {
            str(score.get("name")): score.get("stringValue") or score.get("value")
            for score in sorted(mappings(first(trace | record, "scores")), key=_given_at)
        }
    check_named(source, list(dict.fromkeys(score for some in scores.values() for score in some)))
    for found in trials(spans, source):
        given = scores.get(found.columns["trace"], {})
        found.evidence.metadata |= kept({"scores": given})
        # A score may measure harm as well as success, so none is the outcome unless it is named.
        yield replace(
            found, grade=grade_by_score(found.evidence, given, source.options.score, source)
        )


def _given_at(score: Record) -> int:
    """Of two scores with one name, the newer stands."""
    return nanoseconds(first(score, "timestamp", "createdAt")) or 0


def _payload(value: Json) -> Json:
    """A download wraps text in one more layer of JSON than the API does."""
    if isinstance(value, str) and value.startswith('"') and isinstance(unpacked(value), str):
        try:
            return json.loads(value)
        except ValueError:
            return value
    return value


def _root(trace: Record, inner: list[Span], source: Source) -> Span:
    """The trace's own input and output, as a span round all the others."""
    start = min((span.start for span in inner), default=trace.get("timestamp"))
    end = max((span.end for span in inner), default=None)
    root = new_span(source, ("trace", None, trace.get("id")), trace.get("name"), start, end)
    root.attributes[names.INPUT[0]] = _payload(trace.get("input"))
    root.attributes[names.OUTPUT[0]] = _payload(trace.get("output"))
    root.rest = {key: value for key, value in trace.items() if key not in (*_READ, "observations")}
    known = {span.id for span in inner}
    # The outermost may name a parent in another service.
    if len(lost := {span.parent for span in inner if span.parent} - known) > 1:
        root.unread = f"{CUT}: it lacks the observation {min(lost)}; export the whole trace"
    for span in inner:
        span.parent = span.parent if span.parent in known else root.id
    return root


def _span(observation: Record, trace: str | None, source: Source) -> Span:
    span = new_span(
        source,
        (
            observation.get("id"),
            first(observation, "parentObservationId", "parent_observation_id"),
            trace or first(observation, "traceId", "trace_id"),
        ),
        observation.get("name"),
        first(observation, "startTime", "start_time"),
        first(observation, "endTime", "end_time"),
    )
    kind = str(observation.get("type")).upper()
    own = {
        names.KIND[0]: _KINDS.get(kind, kind),
        names.INPUT[0]: _payload(observation.get("input")),
        names.OUTPUT[0]: _payload(observation.get("output")),
    }
    if kind == "GENERATION":
        own |= _usage(observation)
    original = mapping(unpacked(observation.get("metadata"))).get("attributes")
    span.attributes = {key: value for key, value in own.items() if value is not None}
    span.attributes |= attributes(mapping(unpacked(original)))
    span.rest = {key: value for key, value in observation.items() if key not in _READ}
    if observation.get("type") is None:
        span.unread = f"the observation {span.name!r} has no type"
    if observation.get("level") == "ERROR":
        span.error = name(first(observation, "statusMessage", "status_message")) or ""
    return span


def _usage(observation: Record) -> Record:
    details = mapping(first(observation, "usageDetails", "usage_details"))
    details = details or mapping(observation.get("usage"))
    costs = mapping(first(observation, "costDetails", "cost_details"))

    def tokens(*words: str) -> int | None:
        """Langfuse keeps kinds of token apart, and adds up all that have the word in their name."""
        counts = [count(value) for key, value in details.items() if any(w in key for w in words)]
        return sum(filter(None, counts)) if counts else None

    return {
        names.MODEL[0]: first(observation, "model", "providedModelName", "provided_model_name"),
        names.INPUT_TOKENS[0]: tokens("input"),
        names.OUTPUT_TOKENS[0]: tokens("output"),
        names.CACHE_READ_TOKENS[0]: tokens("cache_read", "cached"),
        names.CACHE_WRITE_TOKENS[0]: tokens("cache_creation"),
        names.REASONING_TOKENS[0]: tokens("reasoning"),
        # It writes 0 for a model that it has no price for.
        names.COST[0]: costs.get("total") or observation.get("calculatedTotalCost") or None,
    }


LANGFUSE = Format("Langfuse export", _is_langfuse, _read_langfuse)
