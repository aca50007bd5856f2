"""A table of outcomes: a row for each trial, with its task and whether it passed."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from evalpyramid._errors import Error
from evalpyramid._importers import cells
from evalpyramid._importers.cases import read_severity
from evalpyramid._importers.figures import Figures
from evalpyramid._importers.formats.base import Found, Source, grade
from evalpyramid._importers.formats.scores import (
    OUTCOME,
    choose_outcome,
    reaches,
    recorded_complaint,
    recorded_failure,
)
from evalpyramid._importers.rows import Unreadable
from evalpyramid._importers.tables import Row, Table, read_table
from evalpyramid._records.describe import counted
from evalpyramid._records.evidence import NO_MESSAGE, Evidence, Turn
from evalpyramid._records.loose import amount, mappings, unpacked
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import encode, missing
from evalpyramid._traces import mark_unread, parts, to_evidence, why_unread

NAME = "table of outcomes"

TASK = (
    *("task", "task_id", "case", "case_id", "test", "test_id", "test_case", "task_name"),
    *("test_name", "case_name", "instance_id", "problem_id", "question_id", "sample_id"),
    *("example_id", "item_id", "scenario", "problem", "id", "name"),
)
TRIAL = (
    *("trial", "trial_id", "trial_number", "trial_no", "trial_index", "attempt", "epoch"),
    *("repeat", "repetition", "rep", "iteration", "run", "run_number", "run_id", "seed"),
)
_EXTRAS = {
    "input": ("input", "prompt", "question"),
    "reply": ("reply", "output", "response"),
    "calls": ("calls", "tool_calls"),
}
# A figure under one of these names is not kept among the trial's metadata as well.
_FIGURES = (
    *("seconds", "latency_s", "latency_seconds", "duration_s", "duration_seconds", "cost_usd"),
    *("cost", "input_tokens", "prompt_tokens", "output_tokens", "completion_tokens"),
)
_UNDECIDED = {"pending", "skipped", "skip", "unknown"}
_TOTALS = {"total", "totals", "grand total"}
_MEANS = {"average", "mean"}  # which a task may be named too, as it may the next two
_SUMS = {"sum", *_MEANS}
_SUBTOTALS = {"subtotal", "sub-total", "sub total"}
_NO_REPLY = missing("the table has no reply")


def read(source: Source) -> Iterator[Found]:
    names = (source.options.score,) if source.options.score else OUTCOME
    table = read_table(source.path, expect=[TASK, names], sheet=source.options.sheet)
    task, trial = table.require(TASK), table.find(TRIAL)
    outcome = table.require(names) if source.options.score else _outcome_column(table, source)
    if totals := _totals(table, task, outcome):
        source.notes += [f"Left out the totals at {table.rows[at].place}." for at in sorted(totals)]
        table.rows = [row for at, row in enumerate(table.rows) if at not in totals]
    if source.options.min_score is not None:
        _check_percentages(table, outcome, source.options.min_score)
    if trial is None:
        _refuse_counts(table, task, outcome)
    extras = {key: table.find(names) for key, names in _EXTRAS.items()}
    figures = Figures(table, taken=[task, trial, outcome])
    known = (task, trial, outcome, *extras.values(), *figures.columns_named(_FIGURES))
    others = [column for column in table.columns if column not in known]
    measured = [*map(figures.read, table.rows)]
    source.notes += figures.notes()
    deciding = {trial, outcome, *(table.find([name]) for name in ("severity", "critical"))}
    for row in table.rows:
        row.cells[task] = unicodedata.normalize("NFC", row.text(task))
        # A broken cell in a side column is unknown, and no reason to refuse the outcomes.
        broken = (c for c, cell in row.cells.items() if isinstance(cell, Unreadable))
        row.cells |= dict.fromkeys(c for c in broken if c not in deciding)
    tasks = _tasks(table, task, extras["input"], others)
    source.notes += _lookalikes(tasks)
    blank = 0
    for row, (seconds, usage) in zip(table.rows, measured, strict=True):
        evidence = _evidence(row, extras)
        evidence.seconds, evidence.usage = seconds, usage
        evidence.metadata = {name: encode(row.value(name)) for name in others if row.text(name)}
        texts = {column: row.text(column) for column in table.columns}
        evidence.error = recorded_failure(texts, outcome)
        passed = None if evidence.error else _passed(row, outcome, source.options.min_score)
        columns = {column: text for column, text in texts.items() if column != outcome}
        if passed is not False:
            evidence.error = evidence.error or recorded_complaint(columns)
        graded = grade(evidence, passed)
        blank += graded is None
        yield Found(
            tasks[row.text(task)], row.text(trial) or None, evidence, graded, row.place, columns
        )
    if blank:
        source.notes.append(f"{source.path.name} has {counted(blank, 'row')} with no outcome.")


def _totals(table: Table, task: str, outcome: str) -> set[int]:
    """The rows that sum up others, by index: subtotals, and those that end the table."""
    labels = [cells.word(row.text(task)).rstrip(":") for row in table.rows]
    uses = Counter(labels)
    end = len(labels)
    while end > 1 and labels[end - 1] in _TOTALS | _SUMS and uses[labels[end - 1]] == 1:
        end -= 1
    found = set()
    trials: list[Row] = []
    group = 0  # where the trials since the last subtotal begin
    for at, (row, label) in enumerate(zip(table.rows, labels, strict=True)):
        if at >= end and _sums_up(row, label, trials, outcome):
            found.add(at)
        elif (
            label in _SUBTOTALS and trials[group:] and _sums_up(row, label, trials[group:], outcome)
        ):
            found.add(at)
            group = len(trials)
        else:
            trials.append(row)
    return found


def _sums_up(row: Row, label: str, trials: list[Row], outcome: str) -> bool:
    if recorded_failure({outcome: row.text(outcome)}, outcome):
        return False
    if (verdict := cells.parse_verdict(row.text(outcome))) is None:
        return True
    passes = sum(cells.parse_verdict(one.text(outcome)) is True for one in trials)
    if label in _TOTALS:
        return verdict or passes < len(trials)  # a failure after passes alone is a task's own
    return _figure(row, outcome) == (passes / len(trials) if label in _MEANS else passes)


def _check_percentages(table: Table, column: str, least: float) -> None:
    scored = [row for row in table.rows if _figure(row, column) is not None]
    marked = [row for row in scored if "%" in row.text(column)]
    large = [r for r in scored if "%" not in r.text(column) and (_figure(r, column) or 0) > 1]
    if marked and large:
        raise large[0].error(column, "stands among percentages. Write them all alike")
    if marked and least > max(1, *(_figure(row, column) or 0 for row in scored)):
        raise marked[0].error(column, f"is read as a fraction. Give --min-score {least / 100:g}")
    if large and "%" in column and 0 < least <= 1:
        raise large[0].error(column, f"is out of 100. Give --min-score {least * 100:g}")


def _refuse_counts(table: Table, task: str, outcome: str) -> None:
    """In a row that sums up ten trials, a 1 under `passed` is no pass."""
    counted_in = ["trials", "n_trials", "num_trials", "total_trials", "runs", "total_runs"]
    tasks = {row.text(task) for row in table.rows}
    failed = None
    if len(tasks) == len(table.rows) and all(row.text(outcome).isdigit() for row in table.rows):
        failed, total = table.find(["failed", "failures"]), table.find(["total"])
        if all(row.text(total).isdigit() for row in table.rows):
            counted_in.append("total")
    trials = table.find(counted_in)
    for row in table.rows:
        many = trials if (_figure(row, trials) or 0) > 1 else None
        both = failed if _figure(row, failed) and _figure(row, outcome) else None
        if column := many or both:
            advice = "Give each trial a row of its own, with its number under 'trial'"
            raise row.error(column, f"sums up several trials. {advice}")


def _lookalikes(names: Iterable[str]) -> Iterator[str]:
    seen: dict[str, str] = {}
    pairs = ((seen.setdefault(cells.word(name), name), name) for name in names)
    for first, second in islice((pair for pair in pairs if pair[0] != pair[1]), 5):
        yield f"{first!r} and {second!r} are counted as two tasks. If they are one, spell it alike."


def _outcome_column(table: Table, source: Source) -> str:
    def text(row: Row, column: str) -> str:
        return "" if isinstance(row.cells.get(column), Unreadable) else row.text(column)

    present = filter(None, (table.find([name]) for name in OUTCOME))
    columns = {column: [text(row, column) for row in table.rows] for column in present}
    return choose_outcome(columns, source) or table.require(OUTCOME)


def _passed(row: Row, column: str, min_score: float | None) -> bool | None:
    text = row.text(column)
    if cells.word(text) in _UNDECIDED:
        return None
    if not any(map(str.isdigit, text)):
        return row.verdict(column)
    if min_score is not None:
        score = float(row.number(column) or 0)
        return reaches(score, min_score, f"{row.place}: {column} is {text}")
    if (verdict := cells.parse_verdict(text)) is None:
        raise row.error(column, "is neither pass nor fail. For a score, give --min-score")
    return verdict


def _tasks(
    table: Table, task: str, message: str | None, others: list[str]
) -> dict[str, TaskRecord]:
    """A task's case is what all of its rows agree on."""
    tasks: dict[str, TaskRecord] = {}
    severity, critical = table.find(["severity"]), table.find(["critical"])
    for row in table.rows:
        if not (name := row.text(task)):
            raise Error(f"{row.place}: {task} is blank. Name the task on every row.")
        values = {column: encode(row.value(column)) for column in others}
        record = tasks.setdefault(
            name, TaskRecord(name, input=encode(row.value(message)), case=values)
        )
        record.case = {key: value for key, value in record.case.items() if values[key] == value}
        if not record.critical:
            record.severity = read_severity(row, severity, critical) or record.severity
    return tasks


def _evidence(row: Row, columns: dict[str, str | None]) -> Evidence:
    evidence = Evidence(tool_log="missing")
    listed = unpacked(row.value(columns["calls"]))
    if isinstance(listed, list) and listed == mappings(listed):
        entries = [read(call) for call in listed for read in (parts.request, parts.result)]
        evidence = Evidence(calls=to_evidence(entries).calls, tool_log="reported")
        mark_unread(evidence, why_unread(None, entries))
    message, reply = (row.value(columns[key]) for key in ("input", "reply"))
    evidence.turns = [
        Turn(
            NO_MESSAGE if message is None else encode(message),
            _NO_REPLY if reply is None else encode(reply),
        )
    ]
    evidence.ended = "answered" if reply else None
    return evidence


def _figure(row: Row, column: str | None) -> float | None:
    with suppress(Error):
        return amount(row.number(column)) if column else None
    return None
