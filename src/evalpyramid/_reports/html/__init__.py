"""A run as one self-contained HTML page, gathered from the summary and the store, and streamed."""

import tempfile
from collections import defaultdict
from dataclasses import dataclass
from typing import TextIO

from evalpyramid._gate.coverage import coverage, stored_audit
from evalpyramid._gate.results import CheckFigures, Results, by_variant, by_variation, divergent
from evalpyramid._gate.summary import Summary
from evalpyramid._records.describe import distinct_names
from evalpyramid._records.grades import GRADERS
from evalpyramid._reports import attacks
from evalpyramid._reports.comparison import what_changed
from evalpyramid._reports.html.rendering import render
from evalpyramid._reports.html.sections import curves, histogram, layers, read_examples, read_trend
from evalpyramid._reports.html.trials import UNSETTLED, Grid, Timelines, worst_first
from evalpyramid._reports.scores import change_lines, score_rows, worst_tasks_first
from evalpyramid._reports.text import task_names, task_remarks
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Entry

_MOST_CHECKS = 500


@dataclass
class Cut:
    """The trials whose timelines did not fit."""

    trials: int
    not_passed: int
    megabytes: float


def write_page(store: Store, summary: Summary, output: TextIO, *, megabytes: float) -> Cut:
    """`megabytes` is the room for timelines. Only one trial's evidence is in memory at a time."""
    results = summary.results
    entries: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in store.tallies.entries(results.run.id):
        entries[entry.task].append(entry)
    every = [entry for task in entries.values() for entry in task]
    names = task_names(task.record for task in results.tasks)
    checks = sorted(results.checks, key=_rank)[:_MOST_CHECKS]
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n") as spool:
        timelines = Timelines(store, results.run.id, spool, limit=megabytes * 1e6)
        timelines.write([(task.record, entries[task.record.id]) for task in results.tasks])
        left = [entry for entry in every if entry.id not in timelines.lines]
        cut = Cut(len(left), sum(entry.outcome != "passed" for entry in left), megabytes)
        grid = Grid(results, checks, timelines.lines, summary.judges.standings, store.redactor)
        context = {
            **_figures(store, summary),
            **_spending(store, results, every),
            "names": names,
            "checks": checks,
            "cut": cut,
            "grid": grid.to_json(entries, names),
            "details": timelines.read(),
        }
        output.writelines(render(context, store.redactor))
    return cut


def _rank(check: CheckFigures) -> tuple[int, bool, int]:
    unsettled = sum(check.verdicts[verdict] for verdict in UNSETTLED)
    return -unsettled, not check.mandatory, GRADERS.index(check.grader)


def _figures(store: Store, summary: Summary) -> dict[str, object]:
    results = summary.results
    records = [task.record for task in results.tasks]
    required = results.policy.required_of
    examples, more_examples = read_examples(store, results)
    return {
        "summary": summary,
        "results": results,
        "judges": summary.judges,
        "what_changed": what_changed(summary.comparison) if summary.comparison else [],
        "run": results.run,
        "tasks": [(t, task_remarks(t, required(t.record))) for t in worst_first(results)],
        "scripted": results.scripted,
        "agents": sorted({task.agent for task in records if task.agent}),
        "models": distinct_names(task.model for task in records),
        "layers": layers(results),
        "examples": examples,
        "more_examples": more_examples,
        "scores": [*score_rows(results)],
        "scores_by_task": worst_tasks_first(results),
        "score_changes": [*change_lines(summary.comparison.scores if summary.comparison else [])],
        "curves": curves(results),
        "variants": by_variant(results),
        "variations": by_variation(results),
        "divergent": divergent(results),
        "attacks": summary.attacks
        and {
            "headline": attacks.headline(summary.attacks),
            "headings": attacks.HEADINGS,
            "rows": attacks.rows(summary.attacks),
            "examples": attacks.examples(summary.attacks, results.run.id),
        },
        "trend": read_trend(store, summary),
        "audit": stored_audit(store, results.run.id),
        "coverage": coverage(store, results),
    }


def _spending(store: Store, results: Results, entries: list[Entry]) -> dict[str, object]:
    seconds = [entry.seconds for entry in entries if entry.seconds is not None]
    quantiles = {"median": 0.5, "p95": 0.95, "slowest": 1.0} if seconds else {}
    return {
        "histogram": histogram(seconds),
        "timed": len(seconds),
        "latency": {
            name: store.tallies.latency(results.run.id, quantile, timed=len(seconds))
            for name, quantile in quantiles.items()
        },
    }
