"""Files of spans: OTLP, Jaeger or a flat list. Each trace is one trial of a task of its own."""

from collections.abc import Iterable, Iterator

from evalpyramid._errors import Error
from evalpyramid._importers.formats.base import Format, Found, Record, Source, first_message, grade
from evalpyramid._importers.formats.cuts import why_trace_is_cut
from evalpyramid._importers.formats.pieces import PLUG_IN
from evalpyramid._records.describe import counted
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.loose import (
    count,
    first,
    items,
    mapping,
    mappings,
    name,
    nanoseconds,
    unpacked,
)
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import Json
from evalpyramid._traces import mark_unread
from evalpyramid._traces.spans.content import Span, SpanEvent
from evalpyramid._traces.spans.reader import Trace, read_traces
from evalpyramid._traces.spans.tree import by_trace
from evalpyramid._traces.spans.unread import why_trace_is_unread

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_TIMES = ("TimeUnixNano", "_time_unix_nano", "_time", "Time", "_timestamp")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_CONTEXTS = ("context", "spanContext", "_spanContext")
_READ = ("attributes", "span_attributes", "events", "span_events", "resource", "tags", "logs")


def new_span(
    source: Source, ids: tuple[Json, Json, Json], title: Json, start: Json, end: Json
) -> Span:
    """`ids` are those of the span, its parent and its trace."""
    own, parent, trace = map(name, ids)
    began = nanoseconds(start)
    if isinstance(ids[0], dict):
        raise Error(f"{source.path} has its spans by column. Save it with orient='records'.")
    if title is None and start is None:
        raise Error(f"{source.path} has a span with no name and no start time. {PLUG_IN}.")
    if own is None or began is None:
        problem = "lacks its id or its start time"
        if own and start:
            problem = f"starts at {str(start)[:40]!r}, which is no ISO 8601 time"
        raise source.damaged(f"the span {str(title)[:60]!r}", problem)
    return Span(
        own, parent, trace or "", name(title) or "", began, max(nanoseconds(end) or 0, began)
    )


def trials(spans: Iterable[Span], source: Source) -> Iterator[Found]:
    read = {trace: _evidence(Trace(group)) for trace, group in by_trace(spans).items()}
    agents = {trace: one for trace, one in read.items() if one.turns or one.unread}
    if not agents:
        raise Error(
            f"{source.path} has no span of a model, a tool or an agent. Record them with an "
            "OpenTelemetry GenAI or OpenInference instrumentation, with message content on."
        )
    if others := len(read) - len(agents):
        source.notes.append(f"Left out {counted(others, 'trace')} with no model, tool or agent.")
    for trace, evidence in agents.items():
        evidence.metadata["trace_id"] = trace
        task = TaskRecord(source.task_id(trace, len(agents)), input=first_message(evidence))
        place = f"{source.path}, trace {trace}"
        yield Found(task, None, evidence, grade(evidence, None), place, {"trace": trace})


def _evidence(trace: Trace) -> Evidence:
    evidence = read_traces([trace])
    mark_unread(evidence, why_trace_is_unread(trace))
    if evidence.turns and not evidence.has_tool_log:
        mark_unread(evidence, "no span of a tool and no response of a model could be read")
    mark_unread(evidence, why_trace_is_cut(trace, is_answered=evidence.ended == "answered"))
    return evidence


def _document(record: Record) -> Record:
    """Tempo's and Jaeger's query services each put a wrapper round it."""
    return mapping(first(record, "trace", "result")) or record


def _is_otlp(record: Record) -> bool:
    """Or Tempo's older spelling of it."""
    return any(key in _document(record) for key in (*_RESOURCES, *_SCOPES, "resourceLogs"))


def _read_otlp(records: list[Record], source: Source) -> Iterator[Found]:
    documents = [_document(record) for record in records]
    spans = [
        _otlp_span(span, source)
        for document in documents
        for resource in mappings(first(document, *_RESOURCES) or [document])
        for scope in mappings(first(resource, *_SCOPES))
        for span in mappings(scope.get("spans"))
    ]
    by_id = {(span.trace, span.id): span for span in spans}
    for log in _logs(documents):  # where the older conventions put messages
        if span := by_id.get((str(log.get("traceId")), str(log.get("spanId")))):
            fields = _event_fields(log) | mapping(_value(log.get("body")))
            span.events.append(
                SpanEvent(str(log.get("eventName") or fields.get("event.name")), fields)
            )
    return trials(spans, source)


def _logs(documents: list[Record]) -> Iterator[Record]:
    for document in documents:
        for resource in mappings(document.get("resourceLogs")):
            for scope in mappings(resource.get("scopeLogs")):
                yield from mappings(scope.get("logRecords"))


def _value(typed: Json) -> Json:
    if not isinstance(typed, dict):
        return typed
    kind, value = next(iter(typed.items()), ("", None))
    if mapping(value).keys() - {"values"} or sum(v is not None for v in typed.values()) > 1:
        return typed  # in no known form, so kept whole
    if kind in ("arrayValue", "array_value"):
        return [_value(item) for item in items(mapping(value).get("values"))]
    if kind in ("kvlistValue", "kvlist_value"):
        return attributes(mapping(value).get("values"))
    if kind in ("intValue", "int_value") and str(value).removeprefix("-").isdecimal():
        return int(str(value))
    return value


def attributes(given: Json) -> Record:
    """From a list of keys and typed values, or from a mapping whose names may be nested."""
    if isinstance(given, list):
        return {str(pair.get("key")): _value(pair.get("value")) for pair in mappings(given)}
    flat: Record = {}
    for key, value in mapping(given).items():
        flat[key] = value
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in attributes(value).items()}
    return flat


def _otlp_span(span: Record, source: Source) -> Span:
    """A span under OTLP's field names, or those that the SDKs and Phoenix print."""
    span = mapping(first(span, *_CONTEXTS)) | span
    parent = first(span, "parentSpanId", "parent_span_id", "parent_id", "parentId")
    read = new_span(
        source,
        (
            first(span, "spanId", "span_id", "context.span_id", "id"),
            parent or mapping(span.get("parentSpanContext")).get("spanId"),
            first(span, "traceId", "trace_id", "context.trace_id"),
        ),
        first(span, "name", "span_name"),
        first(span, *(f"start{ending}" for ending in _TIMES), "timestamp"),
        first(span, *(f"end{ending}" for ending in _TIMES)),
    )
    if read.end == read.start and "timestamp" in span:  # JavaScript's console, in microseconds
        read.end += (count(span.get("duration")) or 0) * 1000
    read.rest = _rest(span)
    columns = {key.partition(".")[2]: v for key, v in span.items() if key.startswith("attributes.")}
    read.attributes = attributes(unpacked(first(span, "attributes", "span_attributes")))
    read.attributes |= attributes(columns)
    if isinstance(span.get("span_kind"), str):
        read.attributes.setdefault("openinference.span.kind", span["span_kind"])
    read.events = [
        SpanEvent(str(first(event, "name", "event_name")), _event_fields(event))
        for event in mappings(unpacked(first(span, "events", "span_events")))
    ]
    status = span | mapping(span.get("status"))
    if str(first(status, "code", "status_code")).upper().endswith(("2", "ERROR")):
        read.error = name(first(status, "message", "description", "status_message")) or ""
    return read


def _event_fields(event: Record) -> Record:
    beside = {key: value for key, value in _rest(event).items() if key not in ("name", "body")}
    return beside | attributes(event.get("attributes"))


def _rest(span: Record) -> Record:
    """Attributes under a key that is not known are still looked through for calls."""
    return {key: value for key, value in span.items() if key.partition(".")[0] not in _READ}


OTLP = Format("OTLP spans", _is_otlp, _read_otlp)


def _is_jaeger(record: Record) -> bool:
    return "traceID" in record and ("spans" in record or "operationName" in record)


def _read_jaeger(records: list[Record], source: Source) -> Iterator[Found]:
    spans = [span for record in records for span in mappings(record.get("spans", [record]))]
    return trials([_jaeger_span(span, source) for span in spans], source)


def _jaeger_span(span: Record, source: Source) -> Span:
    references = mappings(span.get("references"))
    parents = [one for one in references if one.get("refType") == "CHILD_OF"] or references
    parent = parents[0].get("spanID") if parents else span.get("parentSpanID")
    ids = span.get("spanID"), parent, span.get("traceID")
    read = new_span(source, ids, span.get("operationName"), span.get("startTime"), None)
    read.start = int(span["startTime"]) * 1000
    read.end = read.start + (count(span.get("duration")) or 0) * 1000
    read.rest = _rest(span)
    read.attributes = tags = attributes(span.get("tags"))
    for log in mappings(span.get("logs")):
        fields = attributes(log.get("fields"))
        read.events.append(SpanEvent(str(first(fields, "event", "message")), fields))
    if tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR":
        read.error = name(tags.get("otel.status_description")) or ""
    return read


JAEGER = Format("Jaeger trace", _is_jaeger, _read_jaeger)


def _is_span_list(record: Record) -> bool:
    """A flat list, as an in-memory or console exporter gives it."""
    keys = record.keys() | mapping(first(record, *_CONTEXTS)).keys()
    has_ids = not keys.isdisjoint({"span_id", "spanId", "context.span_id", "traceId"})
    return has_ids and any(key.startswith(("attributes", "span_attributes")) for key in keys)


def _read_span_list(records: list[Record], source: Source) -> Iterator[Found]:
    return trials([_otlp_span(record, source) for record in records], source)


SPAN_LIST = Format("list of spans", _is_span_list, _read_span_list)
