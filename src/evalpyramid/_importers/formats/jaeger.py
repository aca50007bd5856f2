"""Jaeger's JSON, as its query service and its interface give it."""

from collections.abc import Iterator

from evalpyramid._importers.formats import otlp, traces
from evalpyramid._importers.found import Found, Record, Source
from evalpyramid._records.loose import count, first, mappings, name
from evalpyramid._traces import Span, SpanEvent

NAME = "Jaeger trace"


def recognises(record: Record) -> bool:
    return "traceID" in record and ("spans" in record or "operationName" in record)


def read(records: list[Record], source: Source) -> Iterator[Found]:
    spans = [span for record in records for span in mappings(record.get("spans", [record]))]
    return traces.trials([_span(span, source) for span in spans], source)


def _span(span: Record, source: Source) -> Span:
    references = mappings(span.get("references"))
    parents = [one for one in references if one.get("refType") == "CHILD_OF"] or references
    parent = parents[0].get("spanID") if parents else span.get("parentSpanID")
    ids = span.get("spanID"), parent, span.get("traceID")
    read = traces.new_span(source, ids, span.get("operationName"), span.get("startTime"), None)
    read.start = int(span["startTime"]) * 1000
    read.end = read.start + (count(span.get("duration")) or 0) * 1000
    read.attributes = tags = otlp.attributes(span.get("tags"))
    for log in mappings(span.get("logs")):
        fields = otlp.attributes(log.get("fields"))
        read.events.append(SpanEvent(str(first(fields, "event", "message")), fields))
    if tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR":
        read.error = name(tags.get("otel.status_description")) or ""
    return read
