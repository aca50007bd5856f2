"""The formats that `import` takes. A file's is told from its content."""

from collections.abc import Iterator

from evalpyramid._errors import Error
from evalpyramid._importers import files
from evalpyramid._importers.formats import (
    atif,
    chat,
    inspect_log,
    langfuse,
    langsmith,
    outcomes,
    pieces,
    session_logs,
    spans,
    tau_bench,
)
from evalpyramid._importers.formats.base import Format, Found, Source
from evalpyramid._importers.formats.scores import OUTCOME
from evalpyramid._importers.tables import read_table
from evalpyramid._records.cases import column_key
from evalpyramid._records.loose import first, mappings
from evalpyramid._records.values import Json
from evalpyramid._traces import is_message, why_unread

# The first that recognises a record reads the file. Chat messages and tables have no mark of their
# own, so they are tried after all of these.
_FORMATS = [
    tau_bench.TAU_BENCH,
    tau_bench.TAU2_BENCH,
    inspect_log.INSPECT,
    atif.ATIF,
    spans.OTLP,
    spans.JAEGER,
    langfuse.LANGFUSE,
    langsmith.LANGSMITH,
    spans.SPAN_LIST,
]
_RECORDS_TRIED = 20
_PAGES = ("data", "traces", "spans", "observations")
_PAGES_OF_TALKS = ("results", "conversations", "trials", "rows", "records", "items", "runs")
# What reading a field of the wrong kind raises.
WRONG_SHAPE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def read_file(source: Source) -> tuple[str, list[Found]]:
    """The name of the file's format, and its trials."""
    name = "a file of trials"
    try:
        name, trials = _reader(source)
        found = list(trials)
    except WRONG_SHAPE as error:
        raise source.damaged(f"it reads as {name}, but", f"a field is wrong ({error!r})") from None
    if not found:
        raise Error(f"{source.path} reads as {name}, but has no trials. Import a finished run.")
    return name, found


def was_misread(name: str, found: list[Found]) -> bool:
    """An earlier release lost calls or crashes of such a file, so its run cannot stand for it."""
    is_new = name in (session_logs.NAME, langsmith.LANGSMITH.name)
    is_row = name in (outcomes.NAME, chat.NAME)
    return is_new or any(one.evidence.unread or (is_row and one.evidence.error) for one in found)


def _reader(source: Source) -> tuple[str, Iterator[Found]]:
    path = source.path
    if files.is_zip(path):
        if inspect_log.is_archive(files.members(path)):
            return inspect_log.INSPECT.name, inspect_log.read_archive(source)
    elif path.suffix.lower() not in (".yaml", ".yml") and files.looks_like_json(path):
        return _json_reader([document for _, document in files.read_documents(path)], source)
    return _table_reader(source)


def _table_reader(source: Source) -> tuple[str, Iterator[Found]]:
    """A table is of outcomes only if its rows are no pieces of a trace."""
    refusal = None
    try:
        found = list(outcomes.read(source))
        if not pieces.seeming_kind(found[0].columns):
            return outcomes.NAME, iter(found)
    except Error as error:
        refusal = error
    try:
        table = read_table(source.path, expect=[pieces.COLUMNS], sheet=source.options.sheet)
    except Error as error:
        raise refusal or error from None
    top = {pieces.field_name(key): cell for key, cell in table.rows[0].cells.items()}
    if known := _format([top]):
        source.notes.clear()  # which were of its rows as trials
        return known.name, known.read(list(map(pieces.as_record, table.rows)), source)
    pieces.refuse(table.columns, source)
    if refusal:
        raise refusal
    return outcomes.NAME, iter(found)


def _format(records: list[Json]) -> Format | None:
    tried = mappings(records[:_RECORDS_TRIED])
    return next((known for known in _FORMATS if any(map(known.recognises, tried))), None)


def _json_reader(documents: list[Json], source: Source) -> tuple[str, Iterator[Found]]:
    records = [record for document in documents for record in _records(document)]
    tried = mappings(records[:_RECORDS_TRIED])
    if known := _format(records):
        if len(mappings(records)) < len(records):
            raise source.damaged(f"it reads as {known.name}, but", "a record is not an object")
        return known.name, known.read(records, source)
    talks = chat.conversations(documents if len(documents) > 1 else [records])
    if any(map(chat.recognises, talks[:_RECORDS_TRIED])):
        is_bare = any(map(chat.is_spoken, records if len(documents) == 1 else documents))
        return chat.kind(talks), chat.read(talks, source, is_bare=is_bare)
    rows = [row for record in tried for value in record.values() for row in mappings(value)[:1]]
    spelt = dict.fromkeys(key for record in tried for key in record)
    inner = [key for row in rows for key in row] if len(records) == 1 else []
    pieces.refuse([*spelt, *inner], source, why_unread(records[:_RECORDS_TRIED], []))
    keys = set(map(column_key, spelt))
    if rows or not keys.isdisjoint(map(column_key, outcomes.TASK + OUTCOME)):
        return _table_reader(source)
    if not records:
        raise Error(f"{source.path} is empty. Import a file that has trials in it.")
    names = ", ".join([*(known.name for known in _FORMATS), chat.NAME, "session logs"])
    raise Error(
        f"{source.path} is JSON in no format that import knows. It reads: {names}, an evalpyramid "
        f"export, and rows with 'task' and 'passed'. {pieces.PLUG_IN}."
    )


def _records(document: Json) -> list[Json]:
    """Out of the lists and pages that an API puts round them."""
    if isinstance(document, list):
        return [record for item in document for record in (_page(item) or [item])]
    return _page(document) or [document]


def _page(document: Json) -> list[Json]:
    if not isinstance(document, dict) or document.keys().isdisjoint(_PAGES + _PAGES_OF_TALKS):
        return []
    if is_message(document) or any(known.recognises(document) for known in _FORMATS):
        return []
    page = first(document, *_PAGES)
    if page is None and not chat.recognises(document):
        page = first(document, *_PAGES_OF_TALKS)
        tried = mappings(page)[:_RECORDS_TRIED]
        is_runs = any(map(langsmith.LANGSMITH.recognises, tried))
        page = page if is_runs or any(map(chat.recognises, tried)) else None
    beside = {key: value for key, value in document.items() if value is not page}
    return _records(page) if mappings(page) and not why_unread(beside, []) else []
