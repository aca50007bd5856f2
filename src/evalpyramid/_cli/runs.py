"""The commands that go over all the stored runs: `runs`, `history` and `prune`."""

import datetime
from collections.abc import Sequence

from evalpyramid._cli.common import new_page, open_store, print_json, print_page
from evalpyramid._errors import Error, NoStore
from evalpyramid._gate.history import RECENT_RUNS, History, TrackRecord, read_history
from evalpyramid._gate.summary import Summary, summarize
from evalpyramid._gate.wobble import wobble
from evalpyramid._records.describe import counted, dollars, percent, printable, shorten
from evalpyramid._records.runs import Count, RunRecord, TaskRecord
from evalpyramid._records.values import Json
from evalpyramid._reports.scores import history_json, write_history
from evalpyramid._reports.text import DECISION_STYLES, Page, Piece, task_names
from evalpyramid._settings import COUNT, find_root, load_settings, validate
from evalpyramid._statistics.intervals import binomial_interval
from evalpyramid._store.store import Store

_HEADINGS = ("id", "name", "started (UTC)", "commit", "tasks", "passed", "rate", "cost", "gate")
_RUN_KEYS = ("id", "name", "created", "commit", "dirty", "branch", "partial", "replay_of")
_MOST_MARKS = 30
_PERHAPS_UNDER_WAY = datetime.timedelta(days=1)


def list_runs(*, limit: int = 20, json: bool = False) -> int:
    """List the stored runs, newest first.

    Args:
        limit: How many to list.
        json: Print JSON.
    """
    validate("--limit", limit, COUNT)
    try:
        with open_store() as store:
            summaries = [summarize(store, run) for run in store.runs.all(limit)]
    except NoStore:
        summaries = []
    if json:
        print_json([_run_json(summary) for summary in summaries])
    elif summaries:
        page = new_page()
        headings: list[Piece] = [(heading, "dim") for heading in _HEADINGS]
        page.table([headings, *map(_run_row, summaries)], right=(4, 5, 6, 7))
        print_page(page)
    else:
        print("There are no stored runs. Run pytest on some tasks, or try `evalpyramid demo`.")
    return 0


def _run_json(summary: Summary) -> Json:
    results = summary.results
    return {
        **{key: getattr(results.run, key) for key in _RUN_KEYS},
        "tasks": len(results.tasks),
        "trials": results.outcomes.planned,
        "passed": results.outcomes.passed,
        "pass_rate": results.pass_rate,
        "cost_usd": results.cost_usd,
        "decision": summary.gate.decision,
    }


def _run_row(summary: Summary) -> list[Piece]:
    results, run, decision = summary.results, summary.results.run, summary.gate.decision
    commit = f"{run.commit[:8]}{'+' if run.dirty else ''}" if run.commit else ""
    marks = " (replay)" * bool(run.replay_of) + " (partial)" * bool(run.partial)
    return [
        run.id,
        run.name or (f"{run.branch}@{run.commit[:8]}" if run.branch and run.commit else ""),
        run.created[:16].replace("T", " "),
        "imported" if run.origin == "import" else commit,
        f"{len(results.tasks):,}",
        f"{results.outcomes.passed:,}/{results.outcomes.planned:,}",
        "" if results.pass_rate is None else percent(results.pass_rate),
        dollars(results.cost_usd),
        (decision + marks, DECISION_STYLES[decision]),
    ]


def show_history(
    task: str = "", /, *, runs: int = RECENT_RUNS, limit: int = 20, json: bool = False
) -> int:
    """Show each task across recent runs, with the flakiest tasks and checks first.

    Args:
        task: Only the tasks whose id has this in it.
        runs: How many of the newest runs to read.
        limit: How many tasks, and how many checks, to list. JSON has them all.
        json: Print JSON.
    """
    validate("--runs", runs, COUNT)
    validate("--limit", limit, COUNT)
    with open_store() as store:
        history = read_history(store, runs=runs, matching=task)
        wobbles = wobble(store, history.runs[-1]) if history.runs else None
    if not history.tasks:
        which = f"task with {task!r} in its id" if task else "task"
        raise Error(
            f"No {which} has a finished trial in the last {counted(runs, 'run')}. "
            "`evalpyramid runs` lists the runs, and `evalpyramid show` a run's tasks."
        )
    if json:
        print_json(
            {
                "runs": [run.id for run in history.runs],
                "tasks": [_history_json(record) for record in history.tasks],
                "checks": [_history_json(record) for record in history.checks],
                "scores": history_json(history),
                "notes": [wobbles] if wobbles else [],
            }
        )
    else:
        page = _history_page(history, limit)
        if wobbles:
            page.paragraph(wobbles, style="yellow")
        print_page(page)
    return 0


def _history_json(record: TrackRecord) -> Json:
    return {
        **(
            {"id": record.task}
            if record.check is None
            else {"task": record.task, "name": record.check}
        ),
        **record.total._asdict(),
        "interval": binomial_interval(record.total),
        "flakiness": record.flakiness,
        "runs": [{"run": run, **count._asdict()} for run, count in record.by_run.items()],
    }


def _history_page(history: History, limit: int) -> Page:
    page = new_page()
    names = task_names(TaskRecord(record.task) for record in history.tasks)
    page.line((f"Tasks in {counted(len(history.runs), 'run')}, the flakiest first", "bold"))
    _history_table(page, history, [(names[one.task], one) for one in history.tasks], limit)
    if flaky := [check for check in history.checks if check.flakiness]:
        page.heading("Flaky checks")
        _history_table(
            page, history, [(f"{one.check} ({names[one.task]})", one) for one in flaky], limit
        )
    if len(history.tasks) == 1:
        page.heading("By run")
        counts = history.tasks[0].by_run
        page.table(
            [
                [run.id, run.name or "", (run.commit or "")[:8], "{}/{}".format(*counts[run.id])]
                for run in history.runs
            ],
            right=(3,),
        )
    write_history(page, history, limit)
    page.gap()
    page.paragraph(
        "Flakiness is the chance that two trials disagree while the task and its agent stay the "
        "same. Each run is a mark, oldest first: ✓ all passed, ~ some, ✗ none, · not run.",
        style="dim",
    )
    return page


def _history_table(
    page: Page, history: History, named: Sequence[tuple[str, TrackRecord]], limit: int
) -> None:
    recent = history.runs[-_MOST_MARKS:]
    rows: list[list[Piece]] = [
        [(heading, "dim") for heading in ("", "passed", "95% interval", "flakiness", "runs")]
    ]
    for name, record in named[:limit]:
        rows.append(
            [
                (
                    shorten(name, max(page.width - 42 - len(recent), 30)),
                    "yellow" if record.flakiness else "",
                ),
                "{}/{}".format(*record.total),
                "{} to {}".format(*map(percent, binomial_interval(record.total))),
                "unknown" if record.flakiness is None else percent(record.flakiness),
                "".join(_mark(record.by_run.get(run.id)) for run in recent),
            ]
        )
    page.table(rows, right=(1, 2, 3))
    if len(named) > limit:
        page.line((f"… and {len(named) - limit:,} more (--limit shows them)", "dim"))


def _mark(count: Count | None) -> str:
    if count is None:
        return "·"
    return "✓" if count.passed == count.trials else "~" if count.passed else "✗"


def prune(
    *, keep: int = 20, older_than: float = 0, dry_run: bool = False, json: bool = False
) -> int:
    """Delete old runs, but not those that have labels or serve as a baseline.

    Args:
        keep: Keep this many of the newest runs.
        older_than: Delete only runs that began more than this many days ago.
        dry_run: Say what would be deleted, and delete nothing.
        json: Print JSON.
    """
    if keep < 0 or not 0 <= older_than < 100_000:
        raise Error("--keep takes a count and --older-than a number of days, each 0 or more.")
    today = datetime.datetime.now(datetime.UTC)
    deleted, spared = [], {}
    with open_store() as store:
        named = load_settings(find_root()).baseline
        configured = store.runs.find(named) if named else None
        for run in store.runs.all()[keep:]:
            age = today - datetime.datetime.fromisoformat(run.created)
            if age < datetime.timedelta(days=older_than):
                continue
            if why := _why_needed(store, run, age, configured):
                spared[run.id] = why
            else:
                deleted.append(run.id)
        if deleted and not dry_run:
            with store.transaction():
                for id in deleted:
                    store.runs.delete(id)
            store.compact()
    if json:
        print_json({"deleted": deleted, "kept": spared, "dry_run": dry_run})
        return 0
    print(f"{'Would delete' if dry_run else 'Deleted'} {counted(len(deleted), 'run')}.")
    for id, why in spared.items():
        print(printable(f"Kept {id}: {why}."))
    return 0


def _why_needed(
    store: Store, run: RunRecord, age: datetime.timedelta, configured: RunRecord | None
) -> str | None:
    if store.labels.of_run(run.id):
        return "it has labels"
    if store.baselines.get(run.id) or run == configured:
        return "it serves as a baseline"
    if age < _PERHAPS_UNDER_WAY and not store.runs.grading(run.id).finished:
        return "it may still be under way"
    return None
