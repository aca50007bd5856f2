"""What the span formats share: each trace is one trial of a task of its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from evalpyramid._errors import Error
from evalpyramid._importers.found import Found, Source, first_message, grade
from evalpyramid._records.describe import counted
from evalpyramid._records.loose import name, nanoseconds
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import Json
from evalpyramid._traces import Span, read_spans


def new_span(
    source: Source, ids: tuple[Json, Json, Json], title: Json, start: Json, end: Json
) -> Span:
    """`ids` are those of the span, its parent and its trace."""
    own, parent, trace = map(name, ids)
    began = nanoseconds(start)
    if own is None or began is None:
        raise source.damaged(f"the span {str(title)[:60]!r}", "lacks its id or its start time")
    return Span(
        own, parent, trace or "", name(title) or "", began, max(nanoseconds(end) or 0, began)
    )


def trials(spans: Iterable[Span], source: Source) -> Iterator[Found]:
    by_trace: dict[str, list[Span]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start):
        by_trace[span.trace].append(span)
    read = {trace: read_spans(group) for trace, group in by_trace.items()}
    agents = {trace: evidence for trace, evidence in read.items() if evidence.turns}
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
