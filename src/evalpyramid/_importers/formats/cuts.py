"""The signs that a file has only a part of what happened, so that it may lack a call."""

import re
from collections.abc import Sequence

from evalpyramid._importers.formats.base import Record
from evalpyramid._records.evidence import CUT
from evalpyramid._records.loose import first, mapping, mappings, name
from evalpyramid._records.values import Json
from evalpyramid._traces import Entry
from evalpyramid._traces.spans.reader import Trace
from evalpyramid._traces.spans.tree import role_of

# An agent ends by calling one of these.
FINISHING = {
    *("finish", "submit", "done", "final_answer", "final_result", "mark_task_complete"),
    "task_complete",
}
# The kinds of line that begin and end a turn in Codex's log, and in its, Claude Code's and pi's
# streams.
_BEGINS = ("task_started", "turn_started", "turn.started", "init", "agent_start")
_ENDS = (
    *("task_complete", "turn_complete", "turn_aborted", "turn.completed", "turn.failed"),
    *("result", "agent_end"),
)
_GOES_ON = ("tool_use", "toolUse", "commentary")
# What an agent's program writes when the user stops it, or gives a command of the program's own.
_STOPPED = re.compile(r"\s*(\[Request interrupted by user|<turn_aborted>|<local-command-stdout>)")
_MID_TURN = f"{CUT}: it ends in the middle of a turn"


def why_log_is_cut(log: Sequence[Json], entries: Sequence[Entry]) -> str | None:
    """Of a log that grows a line at a time, and so is valid wherever it stops."""
    lines = mappings(list(log))
    ids = {name(first(line, "uuid", "id")) for line in lines}
    spoken = [line for line in lines if isinstance(line.get("message"), dict)]
    for line in spoken:
        if (parent := name(first(line, "parentUuid", "parentId"))) and parent not in ids:
            return f"{CUT}: it lacks the line {parent}, which another follows"
    return _MID_TURN if _is_mid_turn(lines, entries) else None


def _is_mid_turn(lines: list[Record], entries: Sequence[Entry]) -> bool:
    last = next(filter(_bears_on_the_turn, reversed(entries)), None)
    if last and last.kind == "system":
        return False
    final: Record | None = None  # the last message
    for line in reversed(lines):
        payload = mapping(line.get("payload"))
        kinds = [payload.get("type"), line.get("type"), line.get("subtype")]
        if any(kind in _BEGINS for kind in kinds):
            return True
        if any(kind in _ENDS for kind in kinds):
            if final is None:
                return False
            break
        if final is None and "role" in (message := mapping(line.get("message")) or payload):
            final = message
    if last is None or last.kind != "assistant":
        return not _has_finished(entries)
    # The words of a response may be on one line, and its call on the next.
    return first(final or {}, "stop_reason", "stopReason", "phase") in _GOES_ON


def _bears_on_the_turn(entry: Entry) -> bool:
    if entry.kind == "system":
        return not entry.inner and bool(_STOPPED.match(str(entry.content)))
    return not entry.inner and entry.kind in ("user", "assistant", "request", "result")


def _has_finished(entries: Sequence[Entry]) -> bool:
    acts = (entry for entry in reversed(entries) if entry.kind in ("user", "request"))
    last = next((entry for entry in acts if not entry.inner), None)
    return last is not None and last.kind == "request" and last.name in FINISHING


def why_trace_is_cut(trace: Trace, *, is_answered: bool) -> str | None:
    """A span is written when it ends, so an export that stops early lacks the outermost ones.

    A whole trace too may name a parent in another service. Then one span is round all the work.
    """
    tops = list(dict.fromkeys([node, *node.ancestors()][-1] for node in trace.tree.activity))
    orphan = next((top.span for top in tops if top.span.parent), None)
    if orphan is None:
        return None
    if is_answered and len(tops) == 1 and role_of(orphan) not in ("model", "tool"):
        return None
    return f"{CUT}: it lacks the parent of the span {orphan.name!r}; export all the trace's spans"
