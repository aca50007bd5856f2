"""A run's summary for the terminal: a row per task, then the failures, and the decision last."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count, islice

from evalpyramid._gate.results import (
    Breakdown,
    Results,
    TaskFigures,
    by_variant,
    by_variation,
    divergent,
)
from evalpyramid._gate.summary import Summary
from evalpyramid._records.causes import Explanation
from evalpyramid._records.describe import counted, dollars, duration, percent, shorten
from evalpyramid._records.runs import Spend
from evalpyramid._reports.attacks import write_attacks
from evalpyramid._reports.comparison import write_comparison
from evalpyramid._reports.failures import Failures
from evalpyramid._reports.scores import write_scores
from evalpyramid._reports.text import (
    OUTCOME_STYLES,
    Page,
    Piece,
    describe_outcomes,
    rate_range,
    task_names,
    task_remarks,
    write_decision,
)
from evalpyramid._store.store import Store

_MOST_ROWS = 40
_MOST_DIVERGENT = 10
_BAR = 10
_MARKS = {"passed": "✓", "failed": "✗", "errored": "!", "pending": "·"}


def render_summary(
    store: Store,
    summary: Summary,
    why: Explanation | None,
    *,
    width: int,
    colour: bool,
    every_task: bool = False,
) -> str:
    results, page = summary.results, Page(width)
    names = task_names(task.record for task in results.tasks)
    _header(page, results)
    _tasks(page, store, summary, names, every_task)
    _variants(page, results)
    write_scores(page, results, names, every_task)
    failures = Failures(page, store, results.run.id, names, most_lines=8, why=why)
    failures.write(summary.ranking.losses)
    if results.tasks:
        _figures(page, summary)
    if summary.attacks:
        write_attacks(page, summary.attacks, results.run.id)
    if summary.comparison:
        write_comparison(page, summary.comparison, summary.ranking)
    page.gap()
    for note in results.grading.notes:
        page.paragraph(note, first="Note: ", style="yellow")
    write_decision(page, summary.gate)
    return page.render(colour=colour)


def _header(page: Page, results: Results) -> None:
    run = results.run
    about = [
        f"named {run.name}" if run.name else "",
        f"profile {run.profile}" if run.profile else "",
        f"commit {run.commit[:8]}{' with changes' if run.dirty else ''}" if run.commit else "",
        f"branch {run.branch}" if run.branch else "",
        "imported, so its evidence is as reported" if run.origin == "import" else "",
        f"grading {results.grading.number}" if results.grading.number > 1 else "",
    ]
    page.line((f"Run {run.id}", "bold"), "".join(f", {part}" for part in about if part))
    if results.scripted:
        names = ", ".join(results.scripted)
        page.paragraph(f"Scripted, and not a real model: {names}", style="yellow")


def _tasks(
    page: Page, store: Store, summary: Summary, names: dict[str, str], every_task: bool
) -> None:
    results, tasks = summary.results, summary.results.tasks
    if len(tasks) > _MOST_ROWS and not every_task:
        tasks = summary.ranking.tasks
        tasks = [t for t in tasks if t.outcomes.passed < t.outcomes.planned][:_MOST_ROWS]
    page.gap()
    room = max(page.width - 48, 30)
    page.table(
        [_task_row(store, results, task, _abridge(names[task.record.id], room)) for task in tasks],
        right=(1, 3, 4),
    )
    if hidden := len(results.tasks) - len(tasks):
        clean = sum(t.outcomes.passed == t.outcomes.planned > 0 for t in results.tasks)
        said = f"{counted(clean, 'task')} passed every trial"
        page.line((f"{said}; {hidden:,} rows are not shown (-v shows them).", "dim"))


def _abridge(name: str, room: int) -> str:
    """The end of a name holds the case and the variant, so the middle goes."""
    start = room // 3
    return name if len(name) <= room else f"{name[:start]}…{name[start + 1 - room :]}"


def _task_row(store: Store, results: Results, task: TaskFigures, name: str) -> list[Piece]:
    outcomes, record = task.outcomes, task.record
    style = (
        "yellow" if task.flaky else "red" if outcomes.lost else "cyan" if outcomes.pending else ""
    )
    unfinished = (
        f"{n} {kind}" for kind in ("errored", "pending") if (n := getattr(outcomes, kind))
    )
    remarks = task_remarks(
        task, results.policy.required_of(record), *unfinished, is_replay=bool(results.run.replay_of)
    )
    spend = (task.running + task.grading).usd
    return [
        (name, style),
        (f"{outcomes.passed}/{outcomes.planned}", style or OUTCOME_STYLES["passed"]),
        (marks_of(store, results.run.id, task), style or OUTCOME_STYLES["passed"]),
        ("" if task.mean_seconds is None else duration(task.mean_seconds), "dim"),
        (dollars(spend) if spend else "", "dim"),
        (", ".join(remarks), style),
    ]


def marks_of(store: Store, run: str, task: TaskFigures) -> str:
    return _bar(_in_order(store, run, task))


def _in_order(store: Store, run: str, task: TaskFigures) -> list[str]:
    """The outcomes of its planned trials, by number."""
    planned = task.outcomes.planned
    if task.outcomes.passed == planned:
        return ["passed"] * planned
    found = {entry.number: entry.outcome for entry in store.tallies.entries(run, task.record.id)}
    unrun = islice((n for n in count(1) if n not in found), max(planned - len(found), 0))
    return [found.get(number, "pending") for number in sorted([*found, *unrun])]


def _bar(outcomes: Sequence[str]) -> str:
    """One mark a trial, or a sample to scale, in which every outcome shows."""
    size, shown = min(len(outcomes), _BAR), list[int]()
    for outcome in reversed(_MARKS):
        if places := [place for place, one in enumerate(outcomes) if one == outcome]:
            share = round(size * len(places) / len(outcomes))
            marks = max(size - len(shown) if outcome == "passed" else share, 1)
            shown += [places[(2 * n + 1) * len(places) // (2 * marks)] for n in range(marks)]
    return "".join(_MARKS[outcomes[place]] for place in sorted(shown))


def _variants(page: Page, results: Results) -> None:
    for title, groups in (("variant", by_variant(results)), ("variation", by_variation(results))):
        if groups:
            page.heading(f"By {title}")
            page.table(map(_breakdown_row, groups), right=(1, 2, 4, 5, 6), indent=2)
    if apart := divergent(results):
        page.heading("Where the variants diverge")
        variants = [group.name for group in by_variant(results)]
        rows: list[list[Piece]] = [["", *((name, "dim") for name in variants)]]
        for name, tasks in list(apart.items())[:_MOST_DIVERGENT]:
            counts: dict[str | None, str] = defaultdict(str)
            counts.update({t.record.variant: "{}/{}".format(*t.outcomes.count) for t in tasks})
            rows.append([shorten(name, 60), *(counts[variant] for variant in variants)])
        page.table(rows, right=range(1, len(variants) + 1), indent=2)
        if len(apart) > _MOST_DIVERGENT:
            page.line(f"  … and {len(apart) - _MOST_DIVERGENT} more")


def _breakdown_row(group: Breakdown) -> list[Piece]:
    running = group.running
    return [
        group.name,
        percent(group.pass_rate),
        f"{group.outcomes.passed}/{group.outcomes.planned}",
        (f"({rate_range(group.interval)})", "dim"),
        "" if group.mean_seconds is None else duration(group.mean_seconds),
        "" if running.tokens is None else f"{running.tokens / running.trials:,.0f} tokens",
        "" if running.usd is None else f"{dollars(running.usd / running.trials)} a trial",
    ]


def _figures(page: Page, summary: Summary) -> None:
    results = summary.results
    page.gap()
    rows = [("Trials", describe_outcomes(results.outcomes))]
    if results.pass_rate is not None:
        added = sum(task.followed_up.planned for task in results.tasks)
        without = f", without the {counted(added, 'trial')} added after a failure" if added else ""
        rows += [("Pass rate", percent(results.pass_rate) + without), *_intervals(results)]
    if (k := results.largest_k) > 1 and not results.run.sequential:
        every = f"{percent(results.pass_hat(k))} ({rate_range(results.interval_of_pass_hat(k))})"
        some = f"{percent(results.pass_at(k))} ({rate_range(results.interval_of_pass_at(k))})"
        rows.append((f"pass^{k}", f"{every}: all {k} trials of a task pass"))
        rows.append((f"pass@{k}", f"{some}: at least one of {k} passes"))
    rows += _judged(summary)
    cost = f"running {_spend(results.running)}; grading {_spend(results.judging)}"
    judged = any(check.grader == "judge" and check.graded for check in results.checks)
    cached = judged and not results.judging.requests
    rows.append(("Cost", f"{cost} (every verdict came from the cache)" if cached else cost))
    if played := results.replayed.requests:
        rows.append(("", f"{counted(played, 'model call')} replayed, at no cost"))
    for label, text in rows:
        page.paragraph(text, first=f"{label:<11}")


def _intervals(results: Results) -> list[tuple[str, str]]:
    sure, rows = f"{percent(results.confidence)} confidence", []
    if results.interval:
        kind = f"{sure} at each end, valid after early stopping" if results.run.sequential else sure
        rows.append(
            ("", f"{rate_range(results.interval)} if this suite were run again and again ({kind})")
        )
    if results.interval_across_tasks and len(results.counts) > 1:
        rows.append(("", f"{rate_range(results.interval_across_tasks)} on other tasks like these"))
    return rows


def _judged(summary: Summary) -> list[tuple[str, str]]:
    rows = []
    for check in summary.results.checks:
        if check.grader != "code":
            others = ("unknown", "pending", "not asked", "left out")
            parts = [f"{check.verdicts['pass']:,} passed of {check.graded:,} graded"]
            parts += [f"{count:,} {v}" for v, count in check.verdicts.items() if v in others]
            parts = parts if check.graded else parts[1:]
            standing = summary.judges.standing(check)
            by = f" [{check.judge}, {standing.describe()}]" if check.judge and standing else ""
            label = "Judged" if check.grader == "judge" else "Human"
            rows.append((label, f"{shorten(check.title, 60)}: {', '.join(parts)}{by}"))
    if len(rows) > _MOST_DIVERGENT:
        rows[_MOST_DIVERGENT:] = [("", f"… and {len(rows) - _MOST_DIVERGENT} more")]
    if summary.judges.corrected:
        rows.append(("Corrected", summary.judges.corrected.describe()))
    return rows


def _spend(spend: Spend) -> str:
    if not spend.trials:
        return "nothing"
    requests = counted(spend.requests, "request")
    bound, unmetered = ("at least ", " (not metered)") if spend.uncounted else ("", "")
    tokens = f" ({bound}{spend.known_tokens:,} tokens in {requests})"
    if spend.usd is not None:
        usd = dollars(spend.usd)
    else:
        usd = f"unknown, at least {dollars(spend.known_usd)}" if spend.known_usd else "unknown"
    return usd + (tokens if spend.known_tokens else unmetered)
