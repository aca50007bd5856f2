"""A comparison in sentences, for the terminal and for Markdown."""

from collections.abc import Iterator

from evalpyramid._gate.comparison import (
    FIGURES,
    MOVEMENTS,
    NO_RECORDING,
    Comparison,
    Figure,
    Reuse,
    TaskChange,
    points,
)
from evalpyramid._gate.ranking import Ranking
from evalpyramid._records.describe import counted, dollars, duration, percent, printable
from evalpyramid._records.runs import TaskRecord, as_typed
from evalpyramid._reports.scores import change_lines
from evalpyramid._reports.text import Page, first_of
from evalpyramid._statistics.intervals import Interval

_MOST_CONFIRMED, _MOST_UNCONFIRMED = 20, 5
_MOST_PLACES = 8
_MOST_NAMED = 3
_STYLES = {"better": "bold green", "worse": "bold red", "unclear": "bold"}


def comparison_lines(comparison: Comparison, ranking: Ranking | None = None) -> list[str]:
    """Plain text. Details are indented by two spaces under the line that they belong to."""
    lines = [
        _headline(comparison),
        f"  This suite: {_point_range(comparison.interval)} "
        f"({percent(comparison.confidence)} interval; only the agent is random).",
        f"  Tasks like these: {_point_range(comparison.interval_across_tasks)} "
        "(the tasks are a sample too).",
        *change_lines(comparison.scores),
        *_spending(comparison),
        *_tasks(ranking.changes if ranking else comparison.tasks),
        *what_changed(comparison),
        *comparison.notes,
    ]
    return [printable(line).replace("\n", "\\n") for line in lines]


def write_comparison(page: Page, comparison: Comparison, ranking: Ranking | None = None) -> None:
    headline, *details = comparison_lines(comparison, ranking)
    page.gap()
    page.paragraph(headline, style=_STYLES[comparison.verdict])
    for line in details:
        page.paragraph(line.lstrip(), first="  " if line.startswith(" ") else "")


def _headline(comparison: Comparison) -> str:
    verdict = {
        "better": f"{comparison.new} is better than {comparison.base}",
        "worse": f"{comparison.new} is worse than {comparison.base}",
        "unclear": f"{comparison.new} is not shown to differ from {comparison.base}",
    }[comparison.verdict]
    if comparison.margin and comparison.verdict == "worse":
        verdict += f" by more than the margin of {points(comparison.margin)}"
    elif comparison.verdict == "unclear" and comparison.interval[1] < 0:
        verdict = f"{comparison.new} is below {comparison.base}, "
        if comparison.difference < -comparison.margin:  # a run stops once it has shown that much
            verdict += f"by at least {points(comparison.interval[1])}"
        else:
            verdict += "but it is unclear whether by more than the margin of "
            verdict += points(comparison.margin)
    elif comparison.verdict == "unclear" and (moved := _moved(comparison.tasks)):
        verdict = f"{comparison.new} is {moved} than {comparison.base}. The whole suite's change "
        verdict += "could be chance"
    return (
        f"{verdict}: {percent(comparison.base_rate)} to {percent(comparison.new_rate)}, "
        f"{comparison.difference * 100:+.1f} points on {counted(comparison.paired, 'paired task')}."
    )


def _moved(changes: list[TaskChange]) -> str:
    """A task can be shown to have changed where the suite's rate is not."""
    sides = ["worse" if one.is_worse else "better" for one in changes if one.confirmed]
    found = (side for side in ("worse", "better") if side in sides)
    return " and ".join(f"{side} on {counted(sides.count(side), 'task')}" for side in found)


def _point_range(interval: Interval) -> str:
    return f"{interval[0] * 100:+.1f} to {interval[1] * 100:+.1f} points"


def _spending(comparison: Comparison) -> list[str]:
    known = []
    for figure, spending in comparison.spending.items():
        if spending.base is not None and spending.new is not None:
            line = f"  {FIGURES[figure].capitalize()}: {_amount(figure, spending.base)} to "
            line += _amount(figure, spending.new)
            line += "" if spending.ratio is None else f" ({spending.ratio:.2f} times)"
            known.append(line + _lost(spending.lost))
        else:
            known.append(f"  {FIGURES[figure].capitalize()}: unknown")
    if all(spending.base is None for spending in comparison.spending.values()):
        return ["Cost, tokens and latency cannot be compared: they are not known for both runs."]
    return ["Per trial:", *known]


def _lost(tasks: int) -> str:
    return f", without {counted(tasks, 'task')} for which it is now unknown" if tasks else ""


def _amount(figure: Figure, amount: float) -> str:
    if figure == "seconds":
        return duration(amount)
    return dollars(amount) if figure == "cost_usd" else f"{amount:,.0f}"


def _tasks(changes: list[TaskChange]) -> list[str]:
    confirmed = [change for change in changes if change.confirmed]
    possible = [change for change in changes if not change.confirmed]
    groups = [
        ("Changed beyond chance", confirmed, _MOST_CONFIRMED),
        ("Could be chance, which more trials would tell", possible, _MOST_UNCONFIRMED),
    ]
    lines = []
    for title, some, most in sorted(groups, key=lambda g: not any(c.is_worse for c in g[1])):
        worse = min(sum(change.is_worse for change in some), _MOST_CONFIRMED)
        lines += [f"{title}: {_kinds(some)}.", *_listed(some, max(most, worse))] if some else []
    return lines


def _kinds(changes: list[TaskChange]) -> str:
    movements = [change.movement for change in changes]
    return ", ".join(f"{movements.count(kind):,} {kind}" for kind in MOVEMENTS if kind in movements)


def _listed(changes: list[TaskChange], most: int) -> list[str]:
    lines = [
        f"  {change.movement}: {as_typed(change.task)} "
        f"({change.base.passed}/{change.base.trials} to {change.new.passed}/{change.new.trials})"
        for change in changes[:most]
    ]
    if len(changes) > most:
        lines.append(f"  and {len(changes) - most:,} more, which `compare --json` lists")
    return lines


def what_changed(comparison: Comparison) -> list[str]:
    return [*(_reuse(comparison.reuse) if comparison.reuse else ()), *how_runs_differ(comparison)]


def how_runs_differ(comparison: Comparison) -> list[str]:
    lines = [
        f"{verb}, and so not compared: {first_of([*map(as_typed, tasks)], _MOST_NAMED)}."
        for tasks, verb in ((comparison.added, "Added"), (comparison.removed, "Missing now"))
        if tasks
    ]
    was, now = comparison.commits
    if comparison.changes is None:
        lines.append("What changed between the runs is unknown: they do not both record it.")
    elif comparison.changes:
        lines.append(f"Changed between the runs: {'; '.join(comparison.changes)}.")
    elif not comparison.reuse:
        other = "other code may be the cause, or " if comparison.edited or was != now else ""
        moved = comparison.verdict != "unclear" or any(t.confirmed for t in comparison.tasks)
        lines.append(
            "Nothing changed in the inputs, checks, agent, model or judge"
            f"{', so' if moved else '. If results differ beyond chance,'} "
            f"{other}the provider may have drifted."
        )
    if comparison.edited:
        lines.append(f"Files edited between the runs: {first_of(comparison.edited, _MOST_NAMED)}.")
    elif was and now and was != now:
        lines.append(f"The commit went from {was[:8]} to {now[:8]}.")
    return lines


def _reuse(reuse: Reuse) -> Iterator[str]:
    yield what_was_touched(reuse)
    for where, tasks in [*reuse.touched.items()][:_MOST_PLACES]:
        names = first_of([TaskRecord(task).name for task in tasks], _MOST_CONFIRMED)
        yield f"  {where}, in {counted(len(tasks), 'task')}: {names}"
    if len(reuse.touched) > _MOST_PLACES:
        yield f"  and {len(reuse.touched) - _MOST_PLACES:,} more places, which `show --json` lists"
    saved = "" if reuse.saved_usd is None else f", which saved {dollars(reuse.saved_usd)}"
    yield f"Model calls: {reuse.live_calls:,} live and {reuse.replayed_calls:,} replayed{saved}."
    if why := why_nothing_saved(reuse):
        yield why


def what_was_touched(reuse: Reuse) -> str:
    touched = reuse.tasks
    if reuse.pending and not touched:
        unfinished = counted(reuse.pending, "trial")
        return f"What the change touched is not known: {unfinished} did not finish."
    return f"The change touched {counted(len(touched), 'task') if touched else 'no task'}."


def why_nothing_saved(reuse: Reuse) -> str | None:
    if reuse.replayed_calls or not reuse.touched.keys() - {NO_RECORDING}:
        return None
    return (
        "Every trial differed at its first request, so replay saved nothing. If that is only "
        "a date or an id, declare it in replay_patterns."
    )
