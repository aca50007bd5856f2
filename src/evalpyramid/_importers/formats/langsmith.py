"""LangSmith's runs: listed, nested in their parents, or as its client posts and patches them."""

from collections import defaultdict
from collections.abc import Iterator

from evalpyramid._importers.formats.base import Format, Found, Record, Source
from evalpyramid._importers.formats.spans import new_span, trials
from evalpyramid._records.evidence import CUT
from evalpyramid._records.loose import first, items, mapping, mappings, name, unpacked
from evalpyramid._records.values import Json
from evalpyramid._traces.spans import names
from evalpyramid._traces.spans.content import Span

_KINDS = ("chain", "llm", "tool", "retriever", "embedding", "prompt", "parser")
_MARKS = {"dotted_order", "parent_run_id", "parent_run_ids", "child_runs", "inputs", "start_time"}
_INNER = ("child_runs", "children", "post", "patch")
_READ = {"inputs", "outputs", "serialized", "events", *_INNER}


def _is_run(record: Record) -> bool:
    is_marked = str(record.get("run_type")).lower() in _KINDS and not _MARKS.isdisjoint(record)
    return is_marked or any(map(_is_run, mappings(record.get("post"))[:1]))


def _flat(records: list[Record], parent: Json = None) -> Iterator[Record]:
    for record in records:
        own = first(record, "id", "run_id")
        if "post" not in record and "patch" not in record:
            given = {key: value for key, value in record.items() if value is not None}
            yield ({"parent_run_id": parent} if parent else {}) | given | {"id": own}
        for key in _INNER:
            yield from _flat(mappings(unpacked(record.get(key))), own)


def _read_runs(records: list[Record], source: Source) -> Iterator[Found]:
    runs: dict[str | None, Record] = defaultdict(dict)
    for run in _flat(records):
        runs[name(run["id"])] |= run
    spans = []
    for run in runs.values():
        spans.append(span := _span(run, _trace(run, runs), source))
        if lost := [one for one in items(unpacked(run.get("child_run_ids"))) if one not in runs]:
            span.unread = f"the file lacks the run {lost[0]}; export all the runs of each trace"
        elif run.get("status") == "pending" and not run.get("end_time"):
            span.unread = f"{CUT}: the run {span.name!r} had not ended; export the trace again"
        elif span.parent and span.parent not in runs:  # which is never in another service
            span.unread = f"{CUT}: it lacks the run {span.parent}; export all the trace's runs"
    return trials(spans, source)


def _trace(run: Record, runs: dict[str | None, Record]) -> Json:
    """A trace has the id of its first run."""
    for _ in runs:  # a damaged file may make a run its own ancestor
        parent = name(run.get("parent_run_id"))
        if run.get("trace_id") or parent is None or parent not in runs:
            break
        run = runs[parent]
    return first(run, "trace_id", "parent_run_id", "id")


def _span(run: Record, trace: Json, source: Source) -> Span:
    ids = run["id"], run.get("parent_run_id"), trace
    span = new_span(source, ids, run.get("name"), run.get("start_time"), run.get("end_time"))
    kind, extra = str(run.get("run_type")).lower(), mapping(unpacked(run.get("extra")))
    output = unpacked(run.get("outputs"))
    own = {
        names.KIND[0]: kind,
        names.INPUT[0]: unpacked(run.get("inputs")),
        # It puts what is no object under this key.
        names.OUTPUT[0]: output["output"]
        if list(mapping(output)) == ["output"]
        else output or None,
        names.TOOL_CALL_ID[0]: extra.get("tool_call_id"),
    }
    if kind == "llm":  # any other run has the sum of those in it
        about = mapping(extra.get("invocation_params")) | mapping(extra.get("metadata"))
        counts = mapping(run.get("token_usage")) | run
        details = mapping(unpacked(run.get("prompt_token_details")))
        own |= {
            names.MODEL[0]: first(about, "ls_model_name", "model", "model_name"),
            names.TOOL_DEFINITIONS[0]: about.get("tools"),
            names.COST[0]: run.get("total_cost"),
        }
        if name(counts.get("prompt_tokens")) not in (None, "0"):  # 0 is what it has not counted
            own[names.INPUT_TOKENS[0]] = counts["prompt_tokens"]
            own[names.OUTPUT_TOKENS[0]] = counts.get("completion_tokens")
            own[names.CACHE_READ_TOKENS[0]] = details.get("cache_read")
            own[names.CACHE_WRITE_TOKENS[0]] = details.get("cache_creation")
    elif kind not in _KINDS:
        span.unread = f"the run {span.name!r} has no known run_type"
    span.attributes = {key: value for key, value in own.items() if value is not None}
    span.rest = {key: value for key, value in run.items() if key not in _READ}
    if run.get("error") or run.get("status") == "error":
        span.error = name(run.get("error")) or ""
    return span


LANGSMITH = Format("LangSmith runs", _is_run, _read_runs)
