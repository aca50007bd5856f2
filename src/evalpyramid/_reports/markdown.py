"""A run's summary for a pull request, in GitHub's Markdown. Users' text stays text."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from evalpyramid._gate.results import Results, check_title
from evalpyramid._gate.summary import Summary
from evalpyramid._records.causes import TrialRef
from evalpyramid._records.describe import counted, dollars, percent, printable, shorten
from evalpyramid._records.runs import TaskRecord, TrialRecord
from evalpyramid._records.values import as_text, is_missing
from evalpyramid._reports import attacks
from evalpyramid._reports.comparison import comparison_lines
from evalpyramid._reports.scores import score_rows
from evalpyramid._reports.text import describe_outcomes, describe_run, rate_range, task_names
from evalpyramid._reports.why import command_for
from evalpyramid._store.store import Store

_MOST_ROWS = 25
_MOST_WORSE, _MOST_QUOTED = 15, 250
_LOST = ("failed", "errored")
_MOST_CHARACTERS = 600  # of one line, so that the whole fits in a comment
_MARKS = {"ship": "✅", "block": "❌", "undecided": "❔"}
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$]|^[-+=]|(?<=\d)[.)](?= )|:(?=[\w/+-])|(?<=www)\.", re.I)


def render_markdown(store: Store, summary: Summary) -> str:
    results, decision = summary.results, summary.gate.decision
    sections = [
        [f"## {_MARKS[decision]} evalpyramid: {decision}"],
        [_escaped(_about(results))],
        [f"- {_escaped(reason)}" for reason in summary.gate.reasons],
        _worse(store, summary),
        _figures(results),
        _attacks(summary),
        _comparison(summary),
        _tasks(summary),
        _checks(summary),
        *([f"> {_escaped(note)}"] for note in _notes(results)),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def write_step_summary(store: Store, summary: Summary) -> None:
    """Add to the page of the GitHub Actions job, if this is one. The gate does not depend on it."""
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    try:
        with open(path, "a", encoding="utf-8") as page:
            page.write(f"\n{render_markdown(store, summary)}")
    except OSError as error:
        print(f"evalpyramid: GITHUB_STEP_SUMMARY cannot be written: {error}", file=sys.stderr)


def _escaped(text: str) -> str:
    line = shorten(" ".join(printable(text).split()), _MOST_CHARACTERS)
    # No escape stops a mention, but a comment between the sign and the name does.
    return _MARKUP.sub(r"\\\g<0>", line).replace("@", "@<!-- -->")


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [headings, ["---"] * len(headings), *([*map(_escaped, row)] for row in rows)]
    return [f"| {' | '.join(cells)} |" for cells in lines]


def _figures(results: Results) -> list[str]:
    rows = [("Trials", describe_outcomes(results.outcomes), "")]
    if results.pass_rate is not None:
        rate = percent(results.pass_rate)
        rows.append(("Pass rate, this suite", rate, rate_range(results.interval)))
        if len(results.counts) > 1:
            rows.append(
                ("Pass rate, tasks like these", rate, rate_range(results.interval_across_tasks))
            )
    if (k := results.largest_k) > 1 and not results.run.sequential:
        every = percent(results.pass_hat(k)), rate_range(results.interval_of_pass_hat(k))
        rows.append((f"pass^{k}, this suite: all {k} trials of a task pass", *every))
    rows += [(f"{name} ({about})", mean, span) for name, mean, span, about in score_rows(results)]
    rows.append(("Cost of running", dollars(results.running.usd), ""))
    rows.append(("Cost of grading", dollars(results.judging.usd), ""))
    return _table(("", "Seen", f"At {percent(results.confidence)} confidence"), rows)


def _attacks(summary: Summary) -> list[str]:
    if not summary.attacks:
        return []
    rows = attacks.rows(summary.attacks)
    table = ["", *_table(("By", "", *attacks.HEADINGS), rows)] if rows else []
    return ["### Attacks", "", _escaped(attacks.headline(summary.attacks)), *table]


def _comparison(summary: Summary) -> list[str]:
    if not summary.comparison:
        return []
    return ["### Against the baseline", ""] + [
        f"{'  ' if line.startswith(' ') else ''}- {_escaped(line)}"
        for line in comparison_lines(summary.comparison, summary.ranking)
    ]


def _worse(store: Store, summary: Summary) -> list[str]:
    """For each task that got worse: what broke, in one trial, and how to see that again."""
    run = summary.results.run
    worse = [change for change in summary.ranking.changes if change.is_worse]
    lines = []
    for change in worse[:_MOST_WORSE]:
        lost = [e for e in store.tallies.entries(run.id, change.task) if e.outcome in _LOST]
        if not lost:
            continue
        # One that the change touched says more than a failure that was only replayed.
        trial = store.trials.get(min(lost, key=lambda entry: entry.replayed == "whole").id)
        counts = "{}/{} to {}/{}".format(*change.base, *change.new)
        chance = "" if change.confirmed else ", which could be chance"
        lines += ["", f"**{_escaped(TaskRecord(change.task).name)}**: {counts}{chance}", ""]
        lines += [f"- {_escaped(line)}" for line in _what_broke(trial)]
        command = command_for(store, run, TrialRef(trial.task, trial.number, trial.id))
        lines += ["", f"```sh\n{' '.join(printable(command).splitlines())}\n```"]
    rest = ["", f"And {len(worse) - _MOST_WORSE:,} more."] if worse[_MOST_WORSE:] else []
    return ["### Tasks that got worse", *lines, *rest] if lines else []


def _what_broke(trial: TrialRecord) -> Iterator[str]:
    evidence, checks = trial.evidence, trial.grade.checks if trial.grade else []
    broken = [check for check in checks if check.mandatory and check.verdict in ("fail", "unknown")]
    if failure := evidence.failure:
        yield f"The {failure.who} erred: {shorten(failure.message, _MOST_QUOTED)}"
    elif broken:
        message = shorten(broken[0].message, _MOST_QUOTED)
        yield f"Check: {check_title(broken[0], trial.task)}{': ' if message else ''}{message}"
    named = {tool for check in broken[:1] for tool in check.tools}
    calls = [call for part in evidence.parts for call in part.calls]
    where = evidence.differed or ""
    telling = [call for call in calls if call.name in named or f"`{call.name}`" in where]
    if call := next(iter(telling or calls[-1:]), None):
        given, result = (shorten(as_text(v), _MOST_QUOTED) for v in (call.arguments, call.result))
        yield f"Call: {call.name} {given} gave {call.error or result}"
    if not is_missing(evidence.reply):
        yield f"Reply: {shorten(as_text(evidence.reply), _MOST_QUOTED)}"


def _tasks(summary: Summary) -> list[str]:
    names = task_names(task.record for task in summary.results.tasks)
    tasks = [task for task in summary.ranking.tasks if task.outcomes.passed < task.outcomes.planned]
    rows = [
        (
            names[task.record.id] + (" (critical)" if task.record.critical else ""),
            f"{task.outcomes.passed:,} of {task.outcomes.planned:,}",
            *(
                f"{n:,}"
                for n in (task.outcomes.failed, task.outcomes.errored, task.outcomes.pending)
            ),
        )
        for task in tasks
    ]
    headings = ("Task", "Passed", "Failed", "Errored", "Pending")
    return _section("Tasks that did not pass every trial", headings, rows)


def _checks(summary: Summary) -> list[str]:
    checks = [c for c in summary.ranking.checks if c.verdicts["fail"] or c.verdicts["unknown"]]
    rows = [
        (
            check.title + ("" if check.mandatory else " (advisory)"),
            check.grader,
            *(f"{check.verdicts[verdict]:,}" for verdict in ("pass", "fail", "unknown")),
        )
        for check in checks
    ]
    headings = ("Check", "Grader", "Passed", "Failed", "Unknown")
    return _section("Checks that did not always pass", headings, rows)


def _section(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return []
    rest = ["", f"And {len(rows) - _MOST_ROWS:,} more."] if len(rows) > _MOST_ROWS else []
    return [f"### {title}", "", *_table(headings, rows[:_MOST_ROWS]), *rest]


def _notes(results: Results) -> Iterator[str]:
    if results.scripted:
        yield f"Scripted, and not a real model: {', '.join(results.scripted)}."
    if results.run.sequential:
        yield "The run was sequential. Each end of the suite's interval holds after early stopping."
    yield from results.grading.notes[:_MOST_ROWS]


def _about(results: Results) -> str:
    return f"{describe_run(results.run)}, {counted(len(results.tasks), 'task')}."
