"""OTLP JSON, and Tempo's older spelling of it."""

from collections.abc import Iterator

from evalpyramid._importers.formats import traces
from evalpyramid._importers.found import Found, Record, Source
from evalpyramid._records.loose import first, items, mapping, mappings, name
from evalpyramid._records.values import Json
from evalpyramid._traces import Span, SpanEvent

NAME = "OTLP spans"

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")


def _document(record: Record) -> Record:
    """Tempo's and Jaeger's query services each put a wrapper round it."""
    return mapping(first(record, "trace", "result")) or record


def recognises(record: Record) -> bool:
    return any(key in _document(record) for key in (*_RESOURCES, *_SCOPES, "resourceLogs"))


def read(records: list[Record], source: Source) -> Iterator[Found]:
    documents = [_document(record) for record in records]
    spans = [
        read_span(span, source)
        for document in documents
        for resource in mappings(first(document, *_RESOURCES) or [document])
        for scope in mappings(first(resource, *_SCOPES))
        for span in mappings(scope.get("spans"))
    ]
    by_id = {(span.trace, span.id): span for span in spans}
    for log in _logs(documents):  # where the older conventions put messages
        if span := by_id.get((str(log.get("traceId")), str(log.get("spanId")))):
            fields = attributes(log.get("attributes")) | mapping(_value(log.get("body")))
            span.events.append(
                SpanEvent(str(log.get("eventName") or fields.get("event.name")), fields)
            )
    return traces.trials(spans, source)


def _logs(documents: list[Record]) -> Iterator[Record]:
    for document in documents:
        for resource in mappings(document.get("resourceLogs")):
            for scope in mappings(resource.get("scopeLogs")):
                yield from mappings(scope.get("logRecords"))


def _value(typed: Json) -> Json:
    if not isinstance(typed, dict):
        return typed
    kind, value = next(iter(typed.items()), ("", None))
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


def read_span(span: Record, source: Source) -> Span:
    """A span under OTLP's field names, or those that the SDKs and Phoenix print."""
    span = mapping(first(span, "context", "spanContext", "_spanContext")) | span
    parent = first(span, "parentSpanId", "parent_span_id", "parent_id", "parentId")
    read = traces.new_span(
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
    columns = {key.partition(".")[2]: v for key, v in span.items() if key.startswith("attributes.")}
    read.attributes = attributes(first(span, "attributes", "span_attributes")) | attributes(columns)
    if isinstance(span.get("span_kind"), str):
        read.attributes.setdefault("openinference.span.kind", span["span_kind"])
    read.events = [
        SpanEvent(str(first(event, "name", "event_name")), attributes(event.get("attributes")))
        for event in mappings(first(span, "events", "span_events"))
    ]
    status = span | mapping(span.get("status"))
    if str(first(status, "code", "status_code")).upper().endswith(("2", "ERROR")):
        read.error = name(first(status, "message", "description", "status_message")) or ""
    return read


_TIMES = ("TimeUnixNano", "_time_unix_nano", "_time", "Time", "_timestamp")
