"""Lines for a terminal. Users' text is never read as markup, and cannot hold an escape code."""

import io
import shlex
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from evalpyramid._gate.decision import Gate
from evalpyramid._gate.results import Outcomes, TaskFigures
from evalpyramid._records.causes import Cause
from evalpyramid._records.describe import percent, printable, shorten, without_ci_commands
from evalpyramid._records.runs import RunRecord, TaskRecord, as_typed
from evalpyramid._statistics.intervals import Interval
from evalpyramid._store.runs import is_demo

Piece: TypeAlias = str | tuple[str, str]  # text, or text and a rich style

OUTCOME_STYLES = {"passed": "green", "failed": "red", "errored": "magenta", "pending": "cyan"}
DECISION_STYLES = {"ship": "green", "block": "red", "undecided": "yellow"}


@dataclass
class Page:
    """Styled lines, gathered for a terminal of some width."""

    width: int = 100
    lines: list[list[tuple[str, str]]] = field(default_factory=list)

    def line(self, *pieces: Piece) -> None:
        styled = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
        self.lines.append([(printable(text), style) for text, style in styled if text])

    def gap(self) -> None:
        if self.lines and self.lines[-1]:
            self.lines.append([])

    def heading(self, text: str) -> None:
        self.gap()
        self.line((text, "bold"))

    def block(
        self, text: str, *, indent: int, most_lines: int | None = None, style: str = ""
    ) -> None:
        """Text with its own line breaks, such as a diff or a reply."""
        rows = text.split("\n")
        for row in rows[:most_lines]:
            self.line(" " * indent, (row, style))
        if most_lines is not None and len(rows) > most_lines:
            self.line(" " * indent, (f"… {len(rows) - most_lines} more lines", "dim"))

    def paragraph(self, text: str, *, first: str = "", style: str = "") -> None:
        """Our own sentences, wrapped between words."""
        rows = textwrap.wrap(
            text, max(self.width - len(first), 40), break_long_words=False, break_on_hyphens=False
        )
        for index, row in enumerate(rows):
            self.line(" " * len(first) if index else first, (row, style))

    def table(
        self, rows: Iterable[list[Piece]], *, right: Iterable[int] = (), indent: int = 0
    ) -> None:
        from rich.cells import cell_len

        cells = [[_cell(piece) for piece in row] for row in rows]
        widths = [max(cell_len(text) for text, _ in column) for column in zip(*cells, strict=True)]
        flush_right = set(right)
        for row in cells:
            pieces: list[Piece] = [" " * indent]
            last = max((index for index, (text, _) in enumerate(row) if text), default=0)
            for index, (text, style) in enumerate(row[: last + 1]):
                room = " " * (widths[index] - cell_len(text))
                between = "  " if widths[index] and index < last else ""
                if index in flush_right:
                    pieces += [room, (text, style), between]
                else:
                    pieces += [(text, style), room + between if index < last else ""]
            self.line(*pieces)

    def render(self, *, colour: bool = False) -> str:
        if not colour:
            lines = ("".join(text for text, _ in line) + "\n" for line in self.lines)
            return without_ci_commands("".join(lines))  # one could be made of several pieces
        from rich.console import Console
        from rich.text import Text

        output = io.StringIO()
        console = Console(file=output, force_terminal=True, color_system="standard", soft_wrap=True)
        for line in self.lines:
            console.print(Text.assemble(*line))
        return without_ci_commands(output.getvalue())


def _cell(piece: Piece) -> tuple[str, str]:
    text, style = (piece, "") if isinstance(piece, str) else piece
    return printable(text).replace("\n", " ").replace("\t", " "), style


def origin(run: RunRecord) -> str:
    return "demo" if is_demo(run) else run.origin


def describe_run(run: RunRecord) -> str:
    """Which run it is, what made it, and of which commit."""
    name = f" ({run.name})" if run.name else ""
    made = {"pytest": "from pytest", "import": "imported", "demo": "from the demo"}[origin(run)]
    changes = " with changes" if run.dirty else ""
    commit = f"commit {run.commit[:8]}{changes}" if run.commit else "no commit"
    branch = f" on {run.branch}" if run.branch else ""
    return f"Run {run.id}{name}, {made}, {commit}{branch}"


def describe_outcomes(outcomes: Outcomes) -> str:
    counts = {outcome: getattr(outcomes, outcome) for outcome in OUTCOME_STYLES}
    tally = (f"{n:,} {outcome}" for outcome, n in counts.items() if n or outcome == "passed")
    return f"{outcomes.planned:,} planned: {', '.join(tally)}"


def first_of(names: Sequence[str], most: int, between: str = ", ") -> str:
    """As in "a, b and 3 more"."""
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return between.join(names[:most]) + more


def write_decision(page: Page, gate: Gate) -> None:
    page.gap()
    page.line("Gate: ", (gate.decision.upper(), f"bold {DECISION_STYLES[gate.decision]}"))
    for reason in gate.reasons:
        page.paragraph(reason, first="  - ")


def rate_range(interval: Interval | None) -> str:
    return f"{percent(interval[0])} to {percent(interval[1])}" if interval else ""


def task_remarks(
    task: TaskFigures, required: float | None, *others: str, is_replay: bool = False
) -> list[str]:
    remarks = [
        task.record.severity if task.record.severity != "normal" else "",
        "flaky" if task.flaky else "",
        f"needs {percent(required)}" if required and required < 1 else "",
        *others,
        f"{task.retried} retried" if task.retried else "",
        "replayed"
        if is_replay or task.replayed.requests
        else "reused"
        if task.reused.trials
        else "",
    ]
    return [remark for remark in remarks if remark]


def describe_cause(cause: Cause) -> list[Piece]:
    return [
        shorten(cause.summary, 300),
        (f" ({cause.detail})" if cause.detail else "", "dim"),
        (" [new]" if cause.in_baseline == 0 else "", "bold red"),
        (" [may be chance]" if cause.is_tentative else "", "yellow"),
    ]


def show_command(run: str, task: str, number: int) -> str:
    return f"evalpyramid show {run} --task {shlex.quote(task)} --trial {number}"


def task_names(tasks: Iterable[TaskRecord]) -> dict[str, str]:
    """Each id as briefly as keeps it apart from the others."""
    records = list(tasks)
    unique = len({record.name for record in records}) == len(records)
    return {record.id: record.name if unique else as_typed(record.id) for record in records}
