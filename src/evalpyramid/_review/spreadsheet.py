"""The queue as a spreadsheet, and its answers back as labels. No judge's verdict is in it."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from evalpyramid._errors import Error, require
from evalpyramid._records.describe import printable
from evalpyramid._records.grades import CheckResult, Label, standing_labels
from evalpyramid._records.runs import RunRecord, TrialRecord
from evalpyramid._records.values import fingerprint
from evalpyramid._review.questions import (
    Answer,
    Reviewers,
    question_for_people,
    standard_for_people,
    to_answer,
    to_label,
)
from evalpyramid._review.queue import QueueItem
from evalpyramid._review.review import Review
from evalpyramid._store.store import Store
from evalpyramid._timeline.event import Event
from evalpyramid._timeline.wording import cut

# With their widths in a workbook.
COLUMNS = {
    "question": 36,
    "conversation": 70,
    "reply": 50,
    "reference": 40,
    "answer": 10,
    "note": 30,
    "reviewer": 14,
    "task": 30,
    "trial": 6,
    "run": 17,
    "id": 18,
}
_MOST_CHARACTERS = 32_000  # Excel's limit for a cell is a little more
_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]")


@dataclass(frozen=True)
class AnsweredRow:
    """A row that has an answer."""

    place: str
    run: str
    id: str
    answer: Answer | bool  # a bool is a verdict on the check: the cell said pass or fail
    note: str
    reviewer: str


def _row_id(run: str, trial: TrialRecord, check: CheckResult) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number or a date."""
    asked = check.asked + check.given
    return f"t{trial.id}-{fingerprint([run, trial.task, trial.number, check.name, asked])[:8]}"


def _rows(review: Review) -> Iterator[list[str]]:
    yield list(COLUMNS)
    labels = review.own_labels()
    for item in review.items:
        trial, check = review.open(item)
        own = labels.get((item.trial, item.check))
        # A cell has little room: no prompts, and the starting state last.
        lines = [event for event in review.events(trial) if event.kind != "request"]
        lines.sort(key=lambda event: event.folded)
        last = next((line for line in reversed(lines) if line.kind == "reply"), None)
        reference = check.judgement.reference if check.judgement else None
        given = filter(None, (reference, standard_for_people(check)))
        facts = ", ".join([f"trial {trial.number}", *review.facts(trial)])
        row = [
            question_for_people(check),
            "\n".join([f"[{facts}]", *(_in_words(line) for line in lines if line is not last)]),
            last.text if last else "",
            "\n\n".join(given),
            *((to_answer(own.verdict, check) or "", own.note, own.reviewer) if own else [""] * 3),
            *(trial.task, str(trial.number), review.run.id, _row_id(review.run.id, trial, check)),
        ]
        yield list(map(_cell, row))


def _in_words(event: Event) -> str:
    is_marked = event.reported and event.kind != "reply"
    return f"{event.label}{' (reported)' * is_marked}: {event.in_a_line()}"


def _cell(text: str) -> str:
    return cut(re.sub("[\ufffe\uffff]", "\ufffd", printable(text)), _MOST_CHARACTERS)


def write_sheet(review: Review, path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise Error(f"{path} must end in .csv or .xlsx.")
    if path.exists():
        raise Error(f"{path} exists, and may hold answers. Remove it, or choose another name.")
    rows = list(_rows(review))
    if path.suffix.lower() == ".xlsx":
        _write_workbook(rows, path)
        return
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # An apostrophe keeps a formula as text. Quotes keep a semicolon from starting a new cell.
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerows([f"'{c}" if _FORMULA.match(c) else c for c in row] for row in rows)


def _write_workbook(rows: list[list[str]], path: Path) -> None:
    require("openpyxl", extra="files", purpose=f"Writing {path.name}")
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    sheet = book.worksheets[0]
    sheet.title, sheet.freeze_panes = "labels", "A2"
    wrapped = Alignment(wrap_text=True, vertical="top")
    for number, row in enumerate(rows, 1):
        for column, text in enumerate(row, 1):
            cell = sheet.cell(number, column, text or None)
            cell.alignment, cell.number_format = wrapped, "@"
            if text:
                cell.data_type = "s"  # or "=..." would be written as a formula
            if number == 1:
                cell.font = Font(bold=True)
    letters = {name: get_column_letter(index) for index, name in enumerate(COLUMNS, 1)}
    for name, width in COLUMNS.items():
        sheet.column_dimensions[letters[name]].width = width
    answers = DataValidation(type="list", formula1='"yes,no,unsure"', allow_blank=True)
    answers.add(f"{letters['answer']}2:{letters['answer']}{len(rows) + 1}")
    sheet.add_data_validation(answers)
    book.save(path)


def _unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def add_answers(store: Store, rows: Iterable[AnsweredRow]) -> tuple[list[RunRecord], int]:
    """All or nothing. Returns the runs that the rows are about, and how many labels were new."""
    runs: dict[str, RunRecord] = {}
    reviewers: dict[str, Reviewers] = {}
    labels: dict[tuple[int, str, str], tuple[Label, str]] = {}
    for row in rows:
        run = runs.get(row.run) or store.runs.find(row.run)
        if run is None:
            raise Error(
                f"{row.place}: the store has no run {row.run!r}. Import the sheet in the project "
                "that it was exported from."
            )
        if run.id not in runs:
            runs[run.id], reviewers[run.id] = run, Reviewers(store.labels.of_run(run.id))
        label = _label(store, run, row)
        label.reviewer = reviewers[run.id].spell(label.reviewer)
        first, place = labels.setdefault(
            (label.trial, label.check, label.reviewer), (label, row.place)
        )
        if first.verdict != label.verdict:
            raise Error(f"{row.place}: it contradicts the same row at {place}. Remove one of them.")
    known = {_content(label) for run in runs for label in standing_labels(store.labels.of_run(run))}
    new = [label for label, _ in labels.values() if _content(label) not in known]
    store.labels.add(new)
    return list(runs.values()), len(new)


def _content(label: Label) -> tuple[object, ...]:
    asked = label.asked + label.given
    return label.trial, label.check, asked, label.reviewer, label.verdict, label.note


def _label(store: Store, run: RunRecord, row: AnsweredRow) -> Label:
    number = re.fullmatch(r"t(\d{1,18})-\w+", row.id.lower())
    try:
        trial = store.trials.get(int(number[1])) if number else None
    except Error:
        trial = None
    for check in trial.grade.checks if trial and trial.grade else []:
        if trial and check.grader != "code" and _row_id(run.id, trial, check) == row.id.lower():
            said = row.answer
            answer = (
                to_answer("pass" if said else "fail", check) if isinstance(said, bool) else said
            )
            item = QueueItem(trial.id, check.name)
            return to_label(item, check, _unescaped(row.reviewer), answer, _unescaped(row.note))
    raise Error(
        f"{row.place}: run {run.id} has no question with the id {row.id!r}. The id was edited, or "
        "the question has changed since. Remove the row, or export the sheet again."
    )
