"""A run's causes, for a terminal and as JSON."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from evalpyramid._records.causes import Cause, Explanation, Group, TrialRef
from evalpyramid._records.describe import counted, shorten
from evalpyramid._records.runs import RunRecord, TaskRecord
from evalpyramid._records.values import Json
from evalpyramid._reports.beside import write_beside
from evalpyramid._reports.text import Page, describe_cause, first_of, show_command
from evalpyramid._settings import find_root
from evalpyramid._store.store import Store

_MOST_CAUSES = 8  # with examples
_MOST_EXAMPLES = 4  # of what fits no cause
_MOST_LISTED = 12
_MOST_NAMED = 4


def command_for(store: Store, run: RunRecord, trial: TrialRef) -> str:
    """What replays it, or else shows it."""
    if not run.records or not store.trials.evidence(trial.id).model_calls:
        return show_command(run.id, trial.task, trial.number)
    task = next(one for one in store.runs.tasks(run.id, attacks=True) if one.id == trial.task)
    return f"{pytest_for(run)} {shlex.quote(node_of(task))} --eval-replay {run.id}:{trial.number}"


def pytest_for(run: RunRecord) -> str:
    """With the way to its root, where that is a folder within the project, as the demo's is."""
    project, root = find_root().resolve(), Path(run.root or "").resolve()
    if not run.root or project not in root.parents:
        return "pytest"
    return f"cd {shlex.quote(str(root.relative_to(project)))} && pytest"


def node_of(task: TaskRecord) -> str:
    """An ordinary test's items have their trials' numbers among their parameters."""
    return task.id if "agent" in task.fingerprints else task.id.partition("[")[0]


class WhyPage:
    """Writes each cause with its example, and then what fits none."""

    def __init__(self, page: Page, store: Store, run: RunRecord, names: Mapping[str, str]) -> None:
        self._page = page
        self._store = store
        self._run = run
        self._names = names

    def write(self, why: Explanation) -> None:
        page, left = self._page, sum(len(group.trials) for group in why.unexplained)
        if not why.read:
            page.line(f"Run {why.run}: there is no failed or errored trial to explain.")
            return
        found = f"{counted(len(why.causes), 'cause')} for {why.read - left:,}"
        found = found if why.causes else "no cause found"
        page.line(
            (f"Run {why.run}", "bold"), f": {counted(why.read, 'trial')} did not pass; {found}"
        )
        for place, cause in enumerate(why.causes, 1):
            page.gap()
            page.line((f"{place}. ", "bold"), *describe_cause(cause))
            self._counts(cause, why.baseline)
            if place <= _MOST_CAUSES:
                self._example(cause)
        if why.unexplained:
            self._unexplained(why.unexplained, left)

    def _counts(self, cause: Cause, baseline: str | None) -> None:
        said = counted(len(cause.trials), "failing trial")
        if cause.passing:
            said += (
                f", and {cause.passing_with_it:,} of the {cause.passing:,} passing ones compared"
            )
        if cause.in_baseline is not None:
            said += f"; {cause.in_baseline or 'none'} in the baseline {baseline}"
        self._page.paragraph(said, first="    Trials  ")
        self._page.paragraph(_listed([*map(self._name, cause.tasks)]), first="    Tasks   ")
        if cause.checks:
            checks = [f"{title} ({count:,})" for title, count in cause.checks.most_common()]
            self._page.paragraph(_listed(checks, "; "), first="    Checks  ")

    def _unexplained(self, groups: list[Group], trials: int) -> None:
        page = self._page
        page.heading(f"No cause fits {counted(trials, 'trial')}")
        page.paragraph(
            "A cause needs passing trials to stand out against, and enough failures to rule chance "
            "out. For more of a task: pytest -k TASK --eval-repeat 30"
        )
        for place, group in enumerate(groups[:_MOST_LISTED]):
            numbers = _listed([str(trial.number) for trial in group.trials], most=10)
            has_a_pass = group.nearest and group.nearest.task == group.example.task
            if place <= _MOST_EXAMPLES:
                page.gap()
            page.line(
                (self._name(group.example.task), "bold"),
                f": trial{'s' if group.trials[1:] else ''} {numbers}",
                ("" if has_a_pass else " (it never passed)", "red"),
            )
            if group.summary:
                detail = f" ({group.detail})" if group.detail else ""
                page.line(("    first difference: ", "dim"), shorten(group.summary, 300), detail)
            if place < _MOST_EXAMPLES:
                self._example(group, alone=not has_a_pass)
        if rest := groups[_MOST_LISTED:]:
            page.line(
                f"… and {counted(len(rest), 'more task')}; --task opens one, and --json has all."
            )

    def _example(self, group: Group, *, alone: bool = False) -> None:
        example, nearest = group.example, None if alone else group.nearest
        trials = [self._store.trials.get(one.id) for one in (example, nearest) if one]
        other = (
            "" if not nearest or nearest.task == example.task else f"{self._name(nearest.task)}, "
        )
        whose = "" if group.nearest_run == self._run.id else "the baseline's "
        notes = [f"{self._name(example.task)}, ", whose + other]
        write_beside(self._page, [(one, one.grade) for one in trials], notes=notes)
        self._page.line("    ", (command_for(self._store, self._run, example), "dim"))

    def _name(self, task: str) -> str:
        return self._names.get(task, task)


def _listed(items: list[str], between: str = ", ", most: int = _MOST_NAMED) -> str:
    return first_of([shorten(item, 80) for item in items], most, between)


def why_json(store: Store, run: RunRecord, why: Explanation) -> Json:
    def trial(one: TrialRef) -> Json:
        return {"task": one.task, "trial": one.number}

    causes = [
        {
            "summary": cause.summary,
            "detail": cause.detail or None,
            "trials": [*map(trial, cause.trials)],
            "tasks": cause.tasks,
            "checks": dict(cause.checks),
            "passing": {"compared": cause.passing, "with_it": cause.passing_with_it},
            "tentative": cause.is_tentative,
            "new": None if cause.in_baseline is None else not cause.in_baseline,
            "example": trial(cause.example),
            "nearest_passing": cause.nearest and trial(cause.nearest) | {"run": cause.nearest_run},
            "command": command_for(store, run, cause.example),
        }
        for cause in why.causes
    ]
    unexplained = [trial(one) for group in why.unexplained for one in group.trials]
    return {"run": why.run, "causes": causes, "unexplained": unexplained}
