"""The formats that `import` takes. A file's is told from its content."""

import zipfile
from collections.abc import Iterator

from evalpyramid._errors import Error
from evalpyramid._importers import files
from evalpyramid._importers.formats import (
    atif,
    chat,
    inspect_log,
    langfuse,
    outcomes,
    spans,
    tau_bench,
)
from evalpyramid._importers.formats.base import Found, Source
from evalpyramid._importers.formats.scores import OUTCOME
from evalpyramid._records.cases import column_key
from evalpyramid._records.loose import first, mappings
from evalpyramid._records.values import Json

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
    spans.SPAN_LIST,
]
_RECORDS_TRIED = 20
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


def _reader(source: Source) -> tuple[str, Iterator[Found]]:
    path = source.path
    if files.is_zip(path):
        if inspect_log.is_archive(_members(source)):
            return inspect_log.INSPECT.name, inspect_log.read_archive(source)
    elif path.suffix.lower() not in (".yaml", ".yml") and files.looks_like_json(path):
        return _json_reader([document for _, document in files.read_documents(path)], source)
    return outcomes.NAME, outcomes.read(source)


def _members(source: Source) -> list[str]:
    try:
        with zipfile.ZipFile(source.path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, OSError, NotImplementedError) as error:
        raise source.damaged("the archive", f"cannot be opened ({error})") from None


def _json_reader(documents: list[Json], source: Source) -> tuple[str, Iterator[Found]]:
    records = [record for document in documents for record in _records(document)]
    tried = mappings(records[:_RECORDS_TRIED])
    for known in _FORMATS:
        if any(map(known.recognises, tried)):
            if len(mappings(records)) < len(records):
                raise source.damaged(f"it reads as {known.name}, but", "a record is not an object")
            return known.name, known.read(records, source)
    talks = chat.conversations(documents if len(documents) > 1 else [records])
    if any(map(chat.recognises, talks[:_RECORDS_TRIED])):
        return chat.NAME, chat.read(talks, source)
    keys = {column_key(key) for record in tried for key in record}
    nested = any(mappings(value) for record in tried for value in record.values())
    if nested or not keys.isdisjoint(map(column_key, outcomes.TASK + OUTCOME)):
        return outcomes.NAME, outcomes.read(source)
    if not records:
        raise Error(f"{source.path} is empty. Import a file that has trials in it.")
    names = ", ".join([*(known.name for known in _FORMATS), chat.NAME])
    raise Error(
        f"{source.path} is JSON in no format that import knows. It reads: {names}, an evalpyramid "
        "export, and rows with 'task' and 'passed'."
    )


def _records(document: Json) -> list[Json]:
    """Out of the lists and pages that an API puts round them."""
    if isinstance(document, list):
        return [record for item in document for record in (_page(item) or [item])]
    return _page(document) or [document]


def _page(document: Json) -> list[Json]:
    if not isinstance(document, dict) or any(known.recognises(document) for known in _FORMATS):
        return []
    page = first(document, "data", "traces", "spans", "observations")
    if page is None and not chat.recognises(document):
        page = first(document, "results", "conversations", "trials", "rows", "records", "items")
        page = page if any(map(chat.recognises, mappings(page)[:_RECORDS_TRIED])) else None
    return _records(page) if mappings(page) else []
