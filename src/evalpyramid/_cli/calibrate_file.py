"""A labelled file as a study, for `evalpyramid calibrate`."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from evalpyramid._errors import Error
from evalpyramid._grading.judging.prompts import Block, Material
from evalpyramid._importers import cells
from evalpyramid._importers.selection import parse_where, select
from evalpyramid._importers.tables import Row, Table, read_table
from evalpyramid._records.describe import counted, shorten
from evalpyramid._review.spellings import Spelling, Vocabulary, learn_vocabulary
from evalpyramid._review.study import Example, Mark, Rater, Study

_HUMAN = ("human", "human_label", "human_verdict", "gold", "gold_label", "label", "truth")
_JUDGE = ("judge", "judge_label", "judge_verdict", "verdict", "prediction", "predicted")
_TEXTS = {
    "reply": ("reply", "output", "response", "completion", "answer", "output_1", "reply_1"),
    "other": ("other", "output_2", "reply_2"),
    "message": ("message", "input", "prompt"),
    "reference": ("reference",),
}
_TOTALS = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
_AUTHOR = ("model", "agent_model", "author")


@dataclass(frozen=True)
class FileOptions:
    human_columns: list[str]
    judge_columns: list[str]
    passing: list[str]
    failing: list[str]
    where: list[str]
    sheet: str | None
    expect: str
    has_graders: bool  # a judge or a code check is to be run


def read_study(path: Path, options: FileOptions) -> Study:
    human_names: list[tuple[str, ...]] = [(name,) for name in options.human_columns] or [_HUMAN]
    judge_names: list[tuple[str, ...]] = [(name,) for name in options.judge_columns]
    if not (judge_names or options.has_graders or len(human_names) > 1):
        judge_names = [_JUDGE]
    table = read_table(path, expect=[*human_names, *judge_names], sheet=options.sheet)
    people = [_column(table, names, "--human-column") for names in human_names]
    judges = [_column(table, names, "--judge-column") for names in judge_names]
    if twice := [column for column, count in Counter(people + judges).items() if count > 1]:
        raise Error(f"The column {twice[0]!r} is named twice. A column always agrees with itself.")
    notes = []
    if len(table.rows) > 1 and _TOTALS.fullmatch(_texts(table.rows[-1])[table.columns[0]]):
        notes.append(f"Left out the totals at {table.rows.pop().place}.")
    # From the whole file, so that a label means the same whichever rows are selected.
    vocabulary = _vocabulary(table, people, judges, options)
    rows = select(table.rows, parse_where(options.where), _texts)
    texts = {role: column for role, names in _TEXTS.items() if (column := table.find(names))}
    author = table.find(_AUTHOR)
    study = Study(path.name, [], binary=vocabulary.binary, expect=options.expect, notes=notes)
    study.notes += filter(None, [vocabulary.note])
    labelled, lacking = [], Counter[str]()
    for row in rows:
        labels = {name: vocabulary.read(_spelling(row.text(name))) for name in people}
        if said := {name: label for name, label in labels.items() if label}:
            study.examples.append(_example(row, said, texts, author, hidden=people))
            labelled.append(row)
        else:
            lacking[row.text(people[0])] += 1
    if lacking:
        seen = ", ".join(_quoted(text) for text, _ in lacking.most_common(3))
        study.notes.append(
            f"Left out {counted(lacking.total(), 'row')} with no human label: {seen}."
        )
    if not labelled:
        raise Error(f"{path} has no row with a label in {people[0]!r}. Write pass or fail there.")
    study.raters = [
        Rater(name, "column", [_mark(row.text(name), vocabulary) for row in labelled])
        for name in judges
    ]
    return study


def _column(table: Table, names: tuple[str, ...], option: str) -> str:
    try:
        return table.require(names)
    except Error as error:
        cause = str(error).removesuffix(" Add or rename one.")
        raise Error(f"{cause} Name one of them with {option}.") from None


def _texts(row: Row) -> dict[str, str]:
    """A cell that cannot be read matters only in a column of labels, which is read apart."""
    return {
        column: value.strip()
        if isinstance(value := row.cells.get(column), str)
        else row.text(column)
        for column in row.table.columns
    }


@lru_cache(maxsize=1024)
def _spelling(text: str) -> Spelling | None:
    if cells.is_absent(text):
        return None
    word = " ".join(cells.word(text).split())
    with suppress(ValueError):  # 1, 1.0 and 1.0e+00 are one label
        word = f"{cells.parse_number(word, None).normalize():f}"
    return Spelling(word, cells.parse_verdict(word))


def _vocabulary(
    table: Table, people: list[str], judges: list[str], options: FileOptions
) -> Vocabulary:
    def spellings(columns: list[str]) -> list[Spelling]:
        texts = Counter(row.text(column) for row in table.rows for column in columns)
        return [one for text in texts if (one := _spelling(text)) for _ in range(texts[text])]

    used, judged = spellings(people), spellings(judges)
    present = {*used, *judged}

    def named(given: list[str]) -> list[Spelling]:
        # A label may itself hold a comma, so it is split only if no row has it whole.
        parts = (
            p for one in given for p in ([one] if _spelling(one) in present else one.split(","))
        )
        return [one for part in parts if (one := _spelling(part))]

    passing, failing = named(options.passing), named(options.failing)
    if options.expect == "no" and not (passing or failing):
        unclear = (one.word for one in used if not one.word.startswith(("pass", "fail")))
        if word := next(unclear, None):
            raise Error(
                f"With --expect no, the label {word!r} could be an answer or a verdict. "
                "Say which labels pass, as in --pass no."
            )
    return learn_vocabulary(used, judged, passing, failing)


def _example(
    row: Row, people: dict[str, str], texts: dict[str, str], author: str | None, hidden: list[str]
) -> Example:
    columns = _texts(row)
    text = {role: columns[column] for role, column in texts.items()}
    material = None
    if "reply" in text:
        context = (Block("user_message", text["message"]),) if text.get("message") else ()
        material = Material(text["reply"], context, text.get("reference") or None)
    shown = {column: value for column, value in columns.items() if column not in hidden} | text
    writer = columns[author] if author else None
    return Example(f"{row.unit} {row.line}", people, material, text.get("other"), writer, shown)


def _mark(text: str, vocabulary: Vocabulary) -> Mark:
    label = vocabulary.read(_spelling(text))
    return Mark(label, "" if label else _quoted(text))


def _quoted(text: str) -> str:
    return repr(shorten(text, 60)) if text else "blank"
