"""Which column or score says how each trial came out, and the grade that it gives."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import compress

from evalpyramid._errors import Error, choices
from evalpyramid._importers import cells
from evalpyramid._importers.formats.base import OUTCOME_CHECK, Record, Source, grade
from evalpyramid._records.cases import column_key
from evalpyramid._records.evidence import Evidence, Failure
from evalpyramid._records.grades import CheckResult, Grade, decide_outcome
from evalpyramid._records.values import Json

_PLAIN = ("passed", "pass")
_SCORES = ("reward", "score", "grade")
OUTCOME = (
    *(*_PLAIN, "success", "outcome", "result", "pass_fail", "succeeded", "successful"),
    *("is_passed", "is_success", "correct", "is_correct", "resolved", "solved", "verdict", "ok"),
    *(*_SCORES, "status"),
)
_ERRORS = {
    **dict.fromkeys(("error", "errored", "crash", "crashed", "exception"), "crash"),
    **dict.fromkeys(("timeout", "time-out", "timed out"), "time-out"),
}
# As `column_key` spells them.
COMPLAINTS = {
    *("error", "exception", "errormessage", "errormsg", "traceback", "iserror", "haserror"),
    *("errored", "crashed", "timedout"),
}
_OF_A_LARGER_SCALE = 2  # a reward with a bonus may be a little over 1
_NO_COMPLAINT = {"ok", "success", "no error", "no errors", "nil", "undefined"}
_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # Inspect's: correct, partial, incorrect, none


def recorded_failure(texts: Mapping[str, str], outcome: str | None) -> Failure | None:
    """A crash counts in any column that tells of one, whichever gives the outcome."""
    for column, said in texts.items():
        tells = column == outcome or column_key(column) in (*_PLAIN, "outcome", "status")
        if tells and (kind := _ERRORS.get(cells.word(said))):
            return Failure("agent", kind, f"the file says {said}")
    return None


def recorded_complaint(texts: Mapping[str, str]) -> Failure | None:
    """Text under `error`, say. Beside a failure it is the reason, and beside the rest a crash."""
    for column, said in texts.items():
        if said and column_key(column) in COMPLAINTS and _tells_of_error(said):
            return Failure("agent", "crash", f"the file says, under {column}: {said}")
    return None


def _tells_of_error(said: str) -> bool:
    """Words, or a flag that is set. Any other figure may be a measurement."""
    word = cells.word(said)
    if cells.is_absent(word) or word in _NO_COMPLAINT:
        return False
    if (verdict := cells.parse_verdict(word)) is not None:
        return verdict
    return any(map(str.isalpha, re.sub(r"\de[+-]?\d", "", word)))


def reaches(number: float, least: float, said: str) -> bool:
    """Every score out of 5 or 100 would reach a mark that was meant out of 1."""
    if 0 < least < 1 and number >= _OF_A_LARGER_SCALE:
        raise Error(
            f"{said}, but --min-score is {least:g}, as for scores from 0 to 1. Give it on the "
            f"scores' own scale, such as --min-score {least * 100:g} if they are out of 100."
        )
    return number >= least


def choose_outcome(columns: Mapping[str, Sequence[str]], source: Source) -> str | None:
    """`columns` has each column's text, row by row."""
    spelt = {column_key(column): column for column in columns}
    order = OUTCOME if source.options.min_score is None else (*_SCORES, *OUTCOME)
    named = {name: spelt[column_key(name)] for name in order if column_key(name) in spelt}
    # A `result` that never holds a verdict is the agent's output.
    candidates = [name for name, column in named.items() if _may_be(name, columns[column])]
    if not candidates:
        return None
    best, *others = candidates
    chosen = named[best]
    if others:
        source.notes.append(f"The outcome is read from {chosen!r}. Choose another with --score.")
    if best not in _PLAIN and source.options.min_score is None:
        for name, rival in ((name, named[name]) for name in others):
            if _disagree(columns[chosen], columns[rival], is_status=name == "status"):
                raise Error(
                    f"{source.path}: {chosen!r} and {rival!r} both read as outcomes, and they "
                    "disagree. Name the right one with --score."
                )
    return chosen


def _may_be(name: str, texts: Sequence[str]) -> bool:
    return any(
        cells.parse_verdict(text) is not None
        or (name in _SCORES and any(map(str.isdigit, text)))
        or (name == "outcome" and cells.word(text) in _ERRORS)
        for text in texts
    )


def _disagree(chosen: Sequence[str], rival: Sequence[str], *, is_status: bool) -> bool:
    verdicts = [cells.parse_verdict(text) for text in rival]
    if is_status:  # its success often says only that the trial ran, and its 0 is an exit code
        failed = (v is False and t.isalpha() for v, t in zip(verdicts, rival, strict=True))
        return any(cells.parse_verdict(text) for text in compress(chosen, failed))
    if any(v is None and not cells.is_absent(t) for v, t in zip(verdicts, rival, strict=True)):
        return False  # on another scale, where 1 need not mean a pass
    pairs = zip(map(cells.parse_verdict, chosen), verdicts, strict=True)
    return any({ours, theirs} == {True, False} for ours, theirs in pairs)


def check_named(source: Source, known: list[str]) -> None:
    wanted = source.options.score
    if wanted is not None and wanted not in known:
        raise Error(f"{source.path} has no score {wanted!r}. {choices(wanted, known)}")


def _number(value: Json) -> float | None:
    if isinstance(value, str) and (verdict := cells.parse_verdict(value)) is not None:
        return float(verdict)
    try:
        number = _LETTERS[str(value)] if str(value) in _LETTERS else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def grade_by_score(
    evidence: Evidence, scores: Record, name: str | None, source: Source
) -> Grade | None:
    """Only a full score passes, unless the user says which one does."""
    if name is None or name not in scores or evidence.error:
        return grade(evidence, None)
    number, least = _number(scores[name]), source.options.min_score
    said = f"{name} is {scores[name]!r}"
    if number is None:
        message = f"{said}, which is neither a verdict nor a number"
        return decide_outcome(
            [CheckResult(OUTCOME_CHECK, "unknown", erred="grader", message=message)]
        )
    if least is None and not 0 <= number <= 1:
        raise Error(f"{source.path}: {said}, which is not from 0 to 1. Give --min-score.")
    if least is None and 0 < number < 1:
        source.notes.append(
            f"A partial {name} score counts as failed. Change that with --min-score."
        )
    passed = reaches(number, 1 if least is None else least, f"{source.path}: {said}")
    return grade(evidence, passed, said)
