"""A flat list of spans, as an in-memory or console exporter gives them."""

from collections.abc import Iterator

from evalpyramid._importers.formats import otlp, traces
from evalpyramid._importers.found import Found, Record, Source
from evalpyramid._records.loose import mapping

NAME = "list of spans"


def recognises(record: Record) -> bool:
    keys = record.keys() | mapping(record.get("context")).keys()
    has_ids = not keys.isdisjoint({"span_id", "spanId", "context.span_id", "traceId"})
    return has_ids and any(key.startswith(("attributes", "span_attributes")) for key in keys)


def read(records: list[Record], source: Source) -> Iterator[Found]:
    return traces.trials([otlp.read_span(record, source) for record in records], source)
