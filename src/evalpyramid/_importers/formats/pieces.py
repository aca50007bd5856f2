"""Rows that are the pieces of a trace, such as spans, and must not pass for trials."""

import re
from collections.abc import Collection, Iterable

from evalpyramid._errors import Error
from evalpyramid._importers.formats import outcomes
from evalpyramid._importers.formats.base import Record, Source
from evalpyramid._importers.formats.scores import OUTCOME
from evalpyramid._importers.tables import Row
from evalpyramid._records.cases import column_key
from evalpyramid._records.loose import from_python

# Columns that make rows the pieces of a trace, whose `status` says only that each piece ran.
_PIECES = {
    "spans": (
        *("span_id", "context.span_id", "span_kind", "span_type", "parent_span_id", "parent_id"),
        *("span_parents", "parent_run_id", "parent_observation_id", "run_type", "trace_id"),
    ),
    "tool calls": ("tool_call_id", "tool_use_id", "tool_name", "call_id"),
    "messages": ("role", "speaker"),
}
COLUMNS = [name for names in _PIECES.values() for name in names]
_OF_ANY_PIECE = ("status", "result", "success", "ok")
_FIGURE = re.compile(r"(token_count\.[\w.]+|[._]tokens|cost\.total|_cost)$")
PLUG_IN = "Convert it with a function of your own: --reader MODULE:FUNCTION"


def field_name(column: str) -> str:
    """As JSON has it, whatever a spreadsheet's user did to the header."""
    is_kept = column[:1].islower() and " " not in column
    return column if is_kept else column.lower().replace(" ", "_")


def as_record(row: Row) -> Record:
    """A data frame writes lists and objects as Python prints them. What was said stays text."""
    record: Record = {}
    for column, cell in row.cells.items():
        field = field_name(column)
        if isinstance(cell, str) and _FIGURE.search(field):
            record[field] = None if (number := row.number(column)) is None else float(number)
        elif cell != "":
            record[field] = cell if field.endswith((".value", ".content")) else from_python(cell)
    return record


def seeming_kind(columns: Iterable[str]) -> tuple[str, str] | None:
    """What the rows seem to be, and the column that says so."""
    spelt = {column_key(column): column for column in columns}
    marks = ((kind, column_key(name)) for kind, names in _PIECES.items() for name in names)
    return next(((kind, spelt[key]) for kind, key in marks if key in spelt), None)


def _has_trials(columns: Iterable[str], source: Source) -> bool:
    """Whether rows say plainly that each is a trial. A piece too has an id, a name and a status."""
    keys = set(map(column_key, columns))
    has_task = any(column_key(key) in keys for key in outcomes.TASK if key not in ("id", "name"))
    has_verdict = any(column_key(key) in keys for key in OUTCOME if key not in _OF_ANY_PIECE)
    is_spans = any("span" in key for key in keys)
    return bool(source.options.score) or has_verdict or (has_task and not is_spans)


def refuse(columns: Collection[str], source: Source, sign: str | None = None) -> None:
    pieces = seeming_kind(columns)
    if (pieces or sign) and not _has_trials(columns, source):
        kind, why = (pieces[0], f"it has {pieces[1]!r}") if pieces else ("an agent's log", sign)
        raise Error(
            f"{source.path} seems to hold {kind} in no format that import knows: {why}. "
            f"{PLUG_IN}. If each row is a whole trial, name its outcome with --score."
        )
