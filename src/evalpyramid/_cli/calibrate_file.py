"""A labelled file as a study, for `evalpyramid calibrate`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from evalpyramid._calibration import Example, Rater, Rating, Study
from evalpyramid._errors import Error, choices
from evalpyramid._grading.judging.prompts import Block, Material
from evalpyramid._importers import cells
from evalpyramid._importers.selection import parse_where, select
from evalpyramid._importers.tables import Row, Table, read_table
from evalpyramid._records.describe import counted, shorten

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
UNSURE = {"unsure", "unknown", "unclear", "not sure", "maybe", "?", "skip", "skipped", "error"}
_MOST_LABELS = 12
_USUAL: dict[str | bool, str] = {True: "pass", False: "fail"}


@dataclass(frozen=True)
class FileOptions:
    """What the command line says about a labelled file."""

    human_columns: list[str]
    judge_columns: list[str]
    passing: list[str]
    failing: list[str]
    where: list[str]
    sheet: str | None
    expect: str
    has_graders: bool  # a judge or a code check is to be run


class Spelling(NamedTuple):
    """A cell that is not blank."""

    word: str  # folded, so that equal labels are equal
    verdict: bool | None  # if it is a usual way to write pass or fail

    @property
    def key(self) -> str | bool:
        return self.word if self.verdict is None else self.verdict


@dataclass(frozen=True)
class Vocabulary:
    """From the labels that a file holds to the ones that are compared."""

    labels: dict[str | bool, str]  # by a spelling's key
    binary: bool  # the labels are "pass" and "fail"
    note: str | None = None  # how the file was read, unless that is obvious

    def read(self, spelling: Spelling | None) -> str | None:
        """None for a blank, and for what is no label."""
        if spelling is None:
            return None
        if spelling.key in self.labels:
            return self.labels[spelling.key]
        if self.binary:
            return _USUAL.get(spelling.key) if self._keeps_usual_spellings else None
        # A judge may use a step of a scale that people never did.
        on_scale = all(map(str.isdigit, (spelling.word, *self.labels.values())))
        return spelling.word if on_scale else None

    @property
    def _keeps_usual_spellings(self) -> bool:
        """Not if "no" passes, nor beside the labels 1 and 2, where 0 is no way to write fail."""
        numbered = True in self.labels and any(str(key).isdigit() for key in self.labels)
        return not numbered and all(_USUAL.get(k, said) == said for k, said in self.labels.items())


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
        Rater(name, "column", [_rating(row.text(name), vocabulary) for row in labelled])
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
    return _learn_vocabulary(used, judged, passing, failing)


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


def _rating(text: str, vocabulary: Vocabulary) -> Rating:
    label = vocabulary.read(_spelling(text))
    return Rating(label, "" if label else _quoted(text))


def _quoted(text: str) -> str:
    return repr(shorten(text, 60)) if text else "blank"


def _learn_vocabulary(
    people: Iterable[Spelling],
    graders: Iterable[Spelling],
    passing: Sequence[Spelling] = (),
    failing: Sequence[Spelling] = (),
) -> Vocabulary:
    """People's labels set the vocabulary. `passing` and `failing` are the user's own mapping."""
    used = Counter(one for one in people if one.word not in UNSURE)
    judged = Counter(one for one in graders if one.word not in UNSURE)
    if passing or failing:
        return _mapped(used, judged, passing, failing)
    verdicts = {one.verdict for one in used} - {None}
    on_scale = any(one.verdict is None and one.word.isdigit() for one in used)
    if len(verdicts) == 2 and not on_scale:
        return Vocabulary({}, binary=True)
    words = {one.key: one.word for one in sorted(used, key=lambda one: one.word)}
    if len(words) == 1:  # the other label, if there is one, is in the judge's column
        rest = (one for one, _ in judged.most_common() if one.key not in words)
        if (second := next(rest, None)) and (not verdicts or second.word.isdigit()):
            words[second.key] = second.word
    if all(isinstance(key, bool) for key in words):
        return Vocabulary({}, binary=True)
    if len(words) > _MOST_LABELS:
        listed = shorten(", ".join(repr(shorten(word, 30)) for word in words.values()), 200)
        raise Error(
            f"People's labels take {len(words):,} different values: {listed}. Name the column "
            "that holds labels with --human-column, or say which values pass with --pass."
        )
    if len(words) > 2:
        note = f"There are {len(words)} labels. For error rates, say which ones pass with --pass."
        return Vocabulary(words, binary=False, note=note)
    # Agreement and kappa are the same whichever of the two passes.
    first, *others = sorted(words, key=lambda key: (key is not True, key is False, words[key]))
    labels = {first: "pass"} | dict.fromkeys(others, "fail")
    return Vocabulary(labels, True, f"{_told(labels, words)} Change that with --pass.")


def _mapped(
    used: Counter[Spelling],
    judged: Counter[Spelling],
    passing: Sequence[Spelling],
    failing: Sequence[Spelling],
) -> Vocabulary:
    words = {one.key: one.word for one in (*judged, *used)}
    labels: dict[str | bool, str] = {}
    for label, given in (("pass", passing), ("fail", failing)):
        for one in given:
            if one.key not in words:
                known = shorten(choices(one.word, [w for w in words.values() if len(w) < 40]), 300)
                raise Error(f"--{label} names {one.word!r}, which is no label in the file. {known}")
            if labels.setdefault(one.key, label) != label:
                raise Error(f"{one.word!r} is in both --pass and --fail. Leave it out of one.")
    if not (passing and failing):
        opposites = [
            one for one in judged if one.verdict is not None and (not one.verdict) in labels
        ]
        for one in (*used, *opposites):
            labels.setdefault(one.key, "fail" if passing else "pass")
    return Vocabulary(labels, True, _told(labels, words))


def _told(labels: dict[str | bool, str], words: dict[str | bool, str]) -> str:
    sides = {
        side: shorten(", ".join(repr(words[key]) for key in labels if labels[key] == side), 200)
        for side in ("pass", "fail")
    }
    return f"Read {', and '.join(f'{said} as {side}' for side, said in sides.items() if said)}."
