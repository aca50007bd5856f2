"""What a run leaves untried: tools, thin critical tasks, and checks that have proved nothing."""

from collections import defaultdict
from dataclasses import dataclass

from evalpyramid._gate.results import Results, tally_checks
from evalpyramid._records.audit import Audit
from evalpyramid._store.store import Store

# The fewest trials that, all passing, show a pass rate above 80% at 95% confidence.
ENOUGH_TRIALS = 14
RUNS_SEARCHED = 20


@dataclass
class ToolCoverage:
    """Each figure is a number of tasks."""

    name: str
    called: int
    checked: int
    faulted: int


@dataclass
class ThinTask:
    """A critical task with too few trials to show much."""

    task: str
    trials: int
    shows: float  # the pass rate that this many passes would show, at 95% confidence


@dataclass
class Coverage:
    """What one run leaves untried."""

    tools: list[ToolCoverage]
    never_called: list[str]
    never_checked: list[str]
    never_made_to_fail: list[str]
    too_few_trials: list[ThinTask]  # critical tasks
    judge_alone: list[str]  # ids of tasks whose mandatory checks are all judged
    never_failed: list[str]  # titles of mandatory checks: not in a recent run, nor in the audit


def stored_audit(store: Store, run: str) -> Audit | None:
    data = store.audits.get(run)
    return Audit.from_json(data) if data else None


def coverage(store: Store, results: Results) -> Coverage:
    callers = tool_callers(store, results)
    checkers = _checkers(store, results, callers)
    faulted: dict[str, set[str]] = defaultdict(set)
    for task in results.tasks:
        for name in task.record.faults:
            faulted[name].add(task.record.id)
    tools = [
        ToolCoverage(name, len(tasks), len(checkers[name]), len(faulted[name] & tasks))
        for name, tasks in callers.items()
    ]
    return Coverage(
        tools,
        [tool.name for tool in tools if not tool.called],
        [tool.name for tool in tools if not tool.checked],
        [tool.name for tool in tools if not tool.faulted],
        _too_few_trials(results),
        _judge_alone(results),
        _never_failed(store, results),
    )


def tool_callers(store: Store, results: Results) -> dict[str, set[str]]:
    """Each tool with the tasks that called it. A name that the agent made up is no tool."""
    callers: dict[str, set[str]] = {}
    for task, offered, called in store.tallies.tool_use(results.run.id):
        for name in offered or called:
            callers.setdefault(name, set()).update([task] if name in called else [])
    return callers


def tool_namers(results: Results) -> dict[str, set[str]]:
    namers: dict[str, set[str]] = defaultdict(set)
    for tally in results.tallies:
        for check in tally.grade.checks if tally.grade else ():
            for name in check.tools if check.mandatory else ():
                namers[name].add(tally.task)
    return namers


def _checkers(store: Store, results: Results, callers: dict[str, set[str]]) -> dict[str, set[str]]:
    """The tasks whose checks name a tool, read the whole log, or read state that it changed."""
    checkers = tool_namers(results)
    for tally in results.tallies:
        graded = [c for c in tally.grade.checks if c.mandatory] if tally.grade else []
        graded = [check for check in graded if check.verdict in ("pass", "fail")]
        seen = {name for name, tasks in callers.items() if tally.task in tasks}
        seen -= {name for name in seen if tally.task in checkers[name]}
        if not any("tool log" in check.reads and not check.tools for check in graded):
            reads_state = seen and any("state" in check.reads for check in graded)
            parts = store.trials.get(tally.example).evidence.parts if reads_state else []
            seen &= {call.name for part in parts for call in part.calls if call.changed_state}
        for name in seen:
            checkers[name].add(tally.task)
    return checkers


def _too_few_trials(results: Results) -> list[ThinTask]:
    return [
        ThinTask(task.record.id, trials, 0.05 ** (1 / trials))
        for task in results.tasks
        if task.record.critical and not task.record.swept and not task.record.variation
        if 0 < (trials := task.outcomes.planned) < ENOUGH_TRIALS
    ]


def _judge_alone(results: Results) -> list[str]:
    graders: dict[str, set[str]] = defaultdict(set)
    for check in results.checks:
        # A check that never came to pass or fail is the harness's remark that there was none.
        if check.mandatory and (check.grader != "code" or check.graded):
            for task in check.by_task:
                graders[task].add(check.grader)
    return [task.record.id for task in results.tasks if graders[task.record.id] == {"judge"}]


def _never_failed(store: Store, results: Results) -> list[str]:
    titles = dict.fromkeys(c.title for c in results.checks if c.mandatory and c.graded)
    failed = {check.title for check in results.checks if check.verdicts["fail"]}
    if audit := stored_audit(store, results.run.id):
        failed.update(audit.catchers)
    for run in store.runs.all(limit=RUNS_SEARCHED):
        if run.id != results.run.id and titles.keys() - failed:
            checks = tally_checks(store.tallies.of_run(run.id))
            failed.update(check.title for check in checks if check.verdicts["fail"])
    return [title for title in titles if title not in failed]
