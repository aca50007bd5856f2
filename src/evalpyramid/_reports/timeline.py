"""One trial in a terminal: its events, checks and scores."""

from dataclasses import replace

from evalpyramid._records.describe import figure
from evalpyramid._records.grades import Grade
from evalpyramid._records.runs import TaskRecord, TrialRecord, as_typed
from evalpyramid._reports.text import OUTCOME_STYLES, Page
from evalpyramid._timeline.event import Event
from evalpyramid._timeline.events import events
from evalpyramid._timeline.facts import trial_facts
from evalpyramid._timeline.wording import WAS_CUT, cut

_VERDICTS = {"pass": ("✓", "green"), "fail": ("✗", "red"), "unknown": ("?", "magenta")}
_STYLES = {"call": "cyan", "state": "blue", "diff": "blue"}
_STYLES |= dict.fromkeys(("user", "reply", "error"), "bold")
_MOST_CHARACTERS = 2_000
_WIDEST_LABEL = 20


def write_timeline(
    page: Page,
    task: TaskRecord,
    trial: TrialRecord,
    grade: Grade | None,
    *,
    checks: bool = True,
    whole: bool = False,
) -> None:
    evidence, outcome = trial.evidence, grade.outcome if grade else "pending"
    page.line(
        (f"{as_typed(task.id)}, trial {trial.number}: ", "bold"),
        (outcome, f"bold {OUTCOME_STYLES[outcome]}"),
        "".join(f", {part}" for part in trial_facts(task, trial, grade)),
    )
    page.gap()
    happened = list(events(evidence, whole=whole))
    width = min(max((len(event.label) + 1 for event in happened), default=0), _WIDEST_LABEL)
    for event in happened:
        _write_event(page, event, width, whole)
    if any(event.reported for event in happened):
        page.line(
            (
                "* reported by the agent, its model calls or the imported file, and not observed",
                "dim",
            )
        )
    was_told = any(call.request for part in evidence.parts for call in part.model_calls)
    was_cut = any(WAS_CUT in _text_of(event, whole) for event in happened)
    if not whole and (was_told or was_cut):
        more = filter(None, (was_cut * "what was cut", was_told * "all that the model was told"))
        page.line((f"With show --verbose: {', and '.join(more)}", "dim"))
    if checks and grade:
        _write_checks(page, grade)
    if log := "".join(part.log for part in evidence.parts):
        page.heading("Log")
        page.block(log.rstrip(), indent=2, most_lines=None if whole else 200)


def _text_of(event: Event, whole: bool) -> str:
    if not whole:
        text, result = (cut(part, _MOST_CHARACTERS) for part in (event.text, event.result))
        event = replace(event, text=text, result=result, remark=cut(event.remark, _MOST_CHARACTERS))
    return event.in_a_line()


def _write_event(page: Page, event: Event, width: int, whole: bool) -> None:
    clock = "" if event.at is None else f"{event.at:.3f}s"
    style = "red" if event.went_wrong else _STYLES.get(event.kind, "dim")
    first, _, rest = _text_of(event, whole).partition("\n")
    label = f"{event.label}*" if event.reported else event.label
    page.line((f"{clock:>8} ", "dim"), (f"{label:<{width}} ", style), first)
    if rest:
        page.block(rest, indent=width + 10)


def _write_checks(page: Page, grade: Grade) -> None:
    page.heading("Checks")
    for check in grade.checks:
        mark, style = _VERDICTS.get(check.verdict, ("·", "cyan"))
        about = [
            "" if check.verdict in ("pass", "fail") else check.verdict,
            "" if check.mandatory else "advisory",
            check.judge or check.grader,
            f"reads {', '.join(check.reads)}" if check.reads else "",
        ]
        page.line(
            (f"  {mark} {check.name}", style), (f" ({'; '.join(filter(None, about))})", "dim")
        )
        if check.message:
            page.block(check.message, indent=6)
    if grade.scores:
        page.heading("Scores")
    for name, score in grade.scores.items():
        page.line(f"  {name}: {'no value' if score.value is None else figure(score.value)}")
