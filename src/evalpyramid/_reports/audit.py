"""An audit and a run's coverage, for the terminal and as JSON."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict

from evalpyramid._gate.coverage import ENOUGH_TRIALS, Coverage
from evalpyramid._gate.decision import Gate
from evalpyramid._records.audit import Audit, Survivor
from evalpyramid._records.describe import counted, dollars, percent, shorten
from evalpyramid._records.values import Json
from evalpyramid._reports.text import Page, Piece, first_of, write_decision

_MOST_SHOWN = 12
_MOST_NAMED = 8
_DIFF_STYLES = {"-": "red", "+": "green"}


def audit_json(audit: Audit, coverage: Coverage, gate: Gate | None) -> Json:
    figures = ("planted", "caught", "accepted", "share_caught")
    return {
        **{name: getattr(audit, name) for name in figures},
        **asdict(audit),
        "coverage": asdict(coverage),
        "gate": gate and asdict(gate),
    }


class AuditPage:
    """Writes what an audit found, and what the tasks leave uncovered."""

    def __init__(self, page: Page, names: Mapping[str, str], *, everything: bool) -> None:
        self._page = page
        self._names = names
        self._everything = everything

    def write(self, audit: Audit, coverage: Coverage, gate: Gate | None) -> None:
        page = self._page
        graders = f"code and judges ({dollars(audit.cost_usd)})" if audit.judged else "code alone"
        page.line((f"Audit of run {audit.run}", "bold"), f", graded by {graders}")
        self._survivors([one for one in audit.survivors if one.accepted is None])
        accepted = [one for one in audit.survivors if one.accepted is not None]
        self._grouped("Accepted", ((f"{s.fault} ({s.accepted})", s.task) for s in accepted))
        for title, held in (("Controls that failed", False), ("Controls not settled", None)):
            self._grouped(title, ((c.detail, c.task) for c in audit.controls if c.held is held))
        self._grouped("Not audited", ((one.reason, one.task) for one in audit.unaudited))
        self._coverage(coverage)
        self._figures(audit)
        if gate:
            write_decision(page, gate)

    def _listed(self, items: Sequence[str]) -> str:
        names = [shorten(self._names.get(item, item), 80) for item in items]
        return first_of(names, len(names) if self._everything else _MOST_NAMED)

    def _survivors(self, survivors: list[Survivor]) -> None:
        """The cases of one test share its checks, so one example of a fault does for them all."""
        page = self._page
        groups: dict[tuple[str, str], list[Survivor]] = defaultdict(list)
        for survivor in survivors:
            groups[survivor.task.partition("[")[0], survivor.fault].append(survivor)
        shown = list(groups.values())[: None if self._everything else _MOST_SHOWN]
        for group in shown:
            first = group[0]
            others = f", and {counted(len(group) - 1, 'more task')}" if len(group) > 1 else ""
            page.gap()
            where = f"  in {self._names[first.task]}, trial {first.trial}{others}"
            page.line(("Survived  ", "bold red"), (first.fault, "bold"), (where, "dim"))
            page.paragraph(first.change, first="  ")
            for line in first.diff.split("\n"):
                page.line("    ", (line, _DIFF_STYLES.get(line[:1], "dim")))
            page.line("  A check that would catch it:")
            page.block(first.suggestion, indent=4, style="cyan")
        page.gap()
        if hidden := len(groups) - len(shown):
            page.line((f"… and {hidden:,} more (-v shows them).", "dim"))
        if shown:
            example = f'accept={{"{shown[0][0].fault}": "REASON"}}'
            page.paragraph(f"To live with one, give its task {example}.", style="dim")

    def _grouped(self, title: str, texts_and_tasks: Iterable[tuple[str, str]]) -> None:
        tasks_by_text: dict[str, list[str]] = defaultdict(list)
        for text, task in texts_and_tasks:
            tasks_by_text[text].append(task)
        shown = list(tasks_by_text.items())[: None if self._everything else _MOST_SHOWN]
        if shown:
            self._page.heading(title)
        for text, tasks in shown:
            self._page.paragraph(f"{self._listed(tasks)}: {text}", first="  - ")
        if hidden := len(tasks_by_text) - len(shown):
            self._page.line((f"  … and {hidden:,} more (-v shows them).", "dim"))

    def _coverage(self, coverage: Coverage) -> None:
        thin = [
            f"{self._names[one.task]} ({one.trials}, which show only {one.shows:.0%})"
            for one in coverage.too_few_trials
        ]
        gaps = {
            "Tools never called": coverage.never_called,
            "Tools never checked": coverage.never_checked,
            "Tools never made to fail (try pytest --eval-sweep)": coverage.never_made_to_fail,
            f"Critical tasks with fewer than {ENOUGH_TRIALS} trials": thin,
            "Tasks that rest on a judge alone": coverage.judge_alone,
            "Checks that have never failed": [repr(title) for title in coverage.never_failed],
        }
        self._page.heading("Coverage")
        for title, items in gaps.items():
            if items:
                self._page.paragraph(f"{title}: {self._listed(items)}", first="  - ")
        if not any(gaps.values()):
            self._page.line("  No gap was found.")

    def _figures(self, audit: Audit) -> None:
        page = self._page
        if audit.kinds:
            page.heading("Caught, by kind of fault")
        rows: list[list[Piece]] = [
            [k.kind, (f"{k.caught}/{k.planted}", "green" if k.caught == k.planted else "red")]
            for k in audit.kinds
        ]
        page.table(rows, right=(1,), indent=2)
        page.gap()
        for note in filter(None, (*audit.notes, audit.stopped)):
            page.paragraph(note, first="Note: ", style="yellow")
        page.gap()
        tasks = counted(audit.tasks, "task")
        text = f"{audit.planted:,} planted in {tasks}: {audit.caught:,} caught"
        text += f", {len(audit.survivors):,} survived" if audit.survivors else ""
        text += f" ({audit.accepted:,} accepted)" if audit.accepted else ""
        page.paragraph(text, first="Faults     ")
        if audit.share_caught is not None:
            which = " of those not accepted" if audit.accepted else ""
            page.paragraph(percent(audit.share_caught) + which, first="Caught     ")
        if audit.controls:
            held = sum(control.held is True for control in audit.controls)
            page.paragraph(f"{held:,} of {len(audit.controls):,} held", first="Controls   ")
