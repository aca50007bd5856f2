"""The rule on a baseline: no drop beyond the margin, no broken task, no spending over a limit."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

from evalpyramid._errors import choices
from evalpyramid._gate.baseline import Baseline, why_all_tolerated, why_no_bar
from evalpyramid._gate.baseline_of_run import read_run
from evalpyramid._gate.comparison import (
    LIMIT_OPTIONS,
    NEEDS_THE_MARK,
    NO_RECORDING,
    Comparison,
    Figure,
    Reuse,
    compare,
    must_show_margin,
    no_shared_task,
    points,
    spending_limits,
)
from evalpyramid._gate.decision import MOST_NAMED, Reason, name_some, worst
from evalpyramid._gate.results import Results
from evalpyramid._gate.score_rules import drops
from evalpyramid._gate.sequential import PairedTest, paired_reasons
from evalpyramid._records.describe import counted, percent, shorten
from evalpyramid._records.grades import Grade
from evalpyramid._records.runs import Policy, RunRecord, TaskRecord, as_typed
from evalpyramid._store.store import Store


@dataclass(frozen=True)
class Held:
    """A run beside its baseline."""

    comparison: Comparison
    test: PairedTest


def hold_to_baseline(store: Store, results: Results) -> Held | None:
    """None without a baseline, or if it shares no task with the run."""
    run, policy = results.run, results.policy
    if not policy.baseline:
        return None
    base, new = Baseline.from_json(policy.baseline), read_run(store, store.runs.get(run.id))
    if base.tasks.keys().isdisjoint(new.tasks):
        return None
    # Trials that were played on one baseline are no new evidence against another.
    paired = run.paired and (policy.reuses or not policy.recordings)
    records = [task.record for task in results.tasks]
    test = PairedTest(records, policy, seed=run.seed, paired=paired, sequential=run.sequential)
    test.add_all(results.launches or (one.as_launch() for one in store.tallies.entries(run.id)))
    if paired:  # that test allows for how the trials came about
        tasks = {id: replace(task, reused=0, reused_passed=0) for id, task in new.tasks.items()}
        new = replace(new, early_trials=None, tasks=tasks)
    comparison = compare(
        base,
        new,
        confidence=results.confidence,
        margin=policy.margin,
        store=store,
        tolerated=[task for task in new.tasks if policy.tolerates(task)],
    )
    _add_test(comparison, test)
    comparison.reuse = _reuse(store, results) if policy.reuses else None
    return Held(comparison, test)


def _reuse(store: Store, results: Results) -> Reuse:
    found = [*store.tallies.touched(results.run.id)]
    differed = {task for task, where in found if where}
    tasks: dict[str, list[str]] = {}
    for task, where in found:
        if where or task not in differed:  # or it has merely used up its recordings
            tasks.setdefault(where or NO_RECORDING, []).append(task)
    replayed = results.replayed
    is_priced = all(not tally.running.unpriced for tally in results.tallies if tally.repeats)
    return Reuse(
        dict(sorted(tasks.items(), key=lambda one: -len(one[1]))),
        results.running.requests + _rejected_calls(store, results.run),
        replayed.requests,
        replayed.known_usd if is_priced else None,
        results.outcomes.pending,
    )


def _rejected_calls(store: Store, run: RunRecord) -> int:
    """Live ones that were answered with an error, and so were not metered."""
    live = (one for one in store.tallies.entries(run.id) if one.replayed != "whole")
    parts = (part for one in live for part in store.trials.get(one.id).evidence.parts)
    calls = (call for part in parts if part.recording for call in part.recording.agent_calls)
    return sum(bool(c.error) and not (c.usage or c.replayed or c.fault) for c in calls)


def _add_test(comparison: Comparison, test: PairedTest) -> None:
    comparison.removed = [task for task in comparison.removed if task not in test.tasks]
    comparison.broken = [task.record.id for task in test.broken()]
    for change in comparison.tasks:
        change.confirmed |= change.task in comparison.broken
    if difference := test.difference:
        comparison.base_rate, comparison.difference = difference.base_rate, difference.estimate
        comparison.new_rate = min(max(difference.base_rate + difference.estimate, 0.0), 1.0)
        comparison.interval = difference.interval
        comparison.tasks = [c for c in comparison.tasks if not test.tasks[c.task].is_as_recorded]
    comparison.tasks.sort(key=lambda change: not change.confirmed)


def against_baseline(store: Store, results: Results, held: Held | None) -> list[Reason]:
    run, policy = results.run, results.policy
    if not policy.baseline:
        return []
    base = Baseline.from_json(policy.baseline)
    if base.first_id == run.first_id:
        text = f"Baseline {base.label} is this very run, so it shows nothing. Name an earlier run."
        return [Reason("undecided", text)]
    if why := why_no_bar(base, policy):
        return [Reason("undecided", why)]
    if held is None:
        tasks = [task.record.id for task in results.tasks if task.outcomes.planned]
        is_unmarked = policy.confidence and not results.tasks
        return [Reason("undecided", NEEDS_THE_MARK if is_unmarked else no_shared_task(base, tasks))]
    comparison, test = held.comparison, held.test
    go_on = f"To go on: pytest --eval-resume {run.id}"
    if not run.sequential:
        go_on += " (an ordinary test needs a higher trials=, in a new run)"
    elif results.is_at_trial_limit:
        go_on += ", with a higher --eval-max-trials"
    if why := why_all_tolerated(base, test.tasks, policy):
        reasons = [Reason("undecided" if policy.rests_on_baseline else None, why)]
    else:
        reasons = (
            [] if test.difference else [replace(_against_rate(comparison, policy), rate="baseline")]
        )
        reasons += paired_reasons(test, f"baseline {comparison.base}", go_on, _outages(results))
    reasons += [
        Reason("ship", f"Still, {as_typed(change.task)} is {change.movement}, beyond chance.")
        for change in comparison.tasks[:MOST_NAMED]
        if change.confirmed and change.is_worse
    ]
    reasons += _newly_violated(store, results)
    reasons += _tolerated_in_vain(policy, [*base.tasks, *test.tasks])
    reasons += [_against_limit(comparison, *limit) for limit in spending_limits(policy).items()]
    reasons += drops(results, base, comparison)
    decisive = [reason for reason in reasons if reason.decision in (worst(reasons), None)]
    return [*decisive, *_unpaired(store, run, base, comparison)]


def _newly_violated(store: Store, results: Results) -> Iterator[Reason]:
    """What must never happen is not put down to chance, unless the baseline did it too."""
    policy = results.policy
    if not (policy.reuses and policy.min_pass_rate is None):
        return
    base, texts = policy.baseline["run"], dict[str, str]()
    unbound = {t.record.id: t.record for t in results.tasks if policy.required_of(t.record) is None}
    for task in {tally.task for tally in results.tallies if _violated(tally.grade)} & {*unbound}:
        before = store.tallies.entries(base, task) if store.runs.find(base) else ()
        known = {name for entry in before for name in _violated(entry.grade)}
        now = store.tallies.entries(results.run.id, task)
        new = ((e.number, name) for e in now for name in _violated(e.grade) if name not in known)
        if (found := next(new, None)) and not policy.tolerates(task):
            where = f"failed in trial {found[0]}, and never in the baseline"
            texts[task] = f"{unbound[task].name}: {found[1]!r} must always hold. It {where}."
    named = name_some(sorted(texts.values()), "tasks did what they never must")
    yield from (Reason("block", text, sorted(texts)) for text in named)


def _violated(grade: Grade | None) -> list[str]:
    checks = grade.checks if grade else []
    return [one.name for one in checks if one.always and one.mandatory and one.verdict == "fail"]


def _outages(results: Results) -> Counter[str]:
    """By task, the trials in which the provider erred."""
    found: Counter[str] = Counter()
    for tally in results.tallies:
        if tally.grade and tally.grade.erred == "provider" and not tally.superseded:
            found[tally.task] += tally.trials
    return found


def _tolerated_in_vain(policy: Policy, tasks: list[str]) -> Iterator[Reason]:
    for name in policy.tolerate:
        if not any(map(Policy(tolerate=[name]).tolerates, tasks)):
            hint = choices(name, dict.fromkeys(TaskRecord(task).name for task in tasks))
            yield Reason(
                None, f"No task is named {name!r}, so it is not tolerated. {shorten(hint, 300)}"
            )


def _unpaired(
    store: Store, run: RunRecord, baseline: Baseline, comparison: Comparison
) -> Iterator[Reason]:
    base, paired = f"baseline {comparison.base}", comparison.paired
    missing = _not_left_out(store, run, comparison.removed)
    lost = [task for task in comparison.added if task in baseline.lost_tasks]
    added = [task for task in comparison.added if task not in lost]
    critical = [task for task in comparison.removed if baseline.tasks[task].critical]
    removed = [f"{task} (critical)" for task in critical]
    removed += [task for task in comparison.removed if task not in critical]
    for tasks, unexplained, where in (
        (lost, lost, f"that {base} has too few verdicts on"),
        (added, comparison.added, f"of this run, and not in {base}"),
        (removed, missing, f"of {base}, and not here"),
    ):
        if not tasks:
            continue
        listed = ", ".join(
            name_some([*map(as_typed, tasks)], "in `evalpyramid show --json`")
        ).rstrip(".")
        text = f"Not compared: {counted(len(tasks), 'task')} {where}: {listed}."
        if len(unexplained) <= paired:
            yield Reason(None, text)
        else:
            yield Reason(
                "undecided",
                f"{text} With only {paired:,} paired, the baseline says little. If tasks were "
                "renamed or replaced, write it anew: evalpyramid baseline --output FILE",
            )


def _not_left_out(store: Store, run: RunRecord, tasks: list[str]) -> list[str]:
    """Of these tasks that the run lacks, those that its selection does not account for."""
    if run.partial:
        return []
    paths = (store.selections.get(run.id) or {}).get("paths") or ["."]
    return [
        t for t in tasks if any(PurePath(t.partition("::")[0]).is_relative_to(p) for p in paths)
    ]


def _against_rate(comparison: Comparison, policy: Policy) -> Reason:
    low, high = comparison.interval
    against, margin = f"baseline {comparison.base}", points(policy.margin)
    sure = f"at {percent(comparison.confidence)} confidence"
    if comparison.verdict == "worse":
        return Reason(
            "block",
            f"The pass rate is {points(comparison.difference)} below {against}: a drop of at "
            f"least {points(high)} {sure}"
            + (f", where the margin is {margin}." if policy.margin else "."),
        )
    if comparison.repeated:
        repeated = f"{counted(comparison.repeated, 'trial')} reused or the same in both runs"
        if comparison.worse_as_seen:
            drop = points(comparison.difference)
            return Reason("block", f"The pass rate is {drop} below {against}, with {repeated}.")
        if policy.confidence:
            text = f"Nothing is shown against {against} {sure}, with {repeated}."
            return Reason("undecided", f"{text} Make both runs with new trials.")
        return Reason("ship", f"No drop from {against} is shown or ruled out, with {repeated}.")
    if comparison.verdict == "better":
        return Reason("ship", f"The pass rate is {points(comparison.difference)} above {against}.")
    if low >= -policy.margin:
        return Reason("ship", f"The pass rate is no more than {margin} below {against}, {sure}.")
    if must_show_margin(policy):
        return Reason(
            "undecided",
            f"The pass rate could be up to {points(low)} below {against} {sure}, and the margin "
            f"is {margin}. More trials, here or in the baseline, would narrow that.",
        )
    beyond = f" of more than {margin}" if policy.margin else ""
    return Reason(
        "ship",
        f"No drop{beyond} from {against} is shown, though one of {points(low)} is not ruled out.",
    )


def _against_limit(comparison: Comparison, figure: Figure, limit: float) -> Reason:
    spending, against = comparison.spending[figure], f"baseline {comparison.base}"
    name = {"cost_usd": "Cost", "tokens": "Token use", "seconds": "Latency"}[figure]
    allowed = f"{LIMIT_OPTIONS[figure]} is {limit:g}"
    if spending.ratio is None and spending.new:
        return Reason("block", f"{name} was zero in {against} and is not now, and {allowed}.")
    measured = f"{name} per trial is {spending.ratio or 0:.3g} times that of {against}"
    if spending.ratio is not None and spending.ratio > limit:
        return Reason("block", f"{measured}, and {allowed}.")
    if figure == "seconds" and comparison.reuse and spending.lost:
        text = f"Replayed calls show no latency, so {LIMIT_OPTIONS[figure]} cannot be checked."
        return Reason("undecided", f"{text} Keep that limit for live runs.")
    if spending.ratio is None or spending.lost:
        where = f"for {counted(spending.lost, 'task')}" if spending.lost else f"in {against}"
        return Reason(
            "undecided", f"{name} is unknown {where}, so {LIMIT_OPTIONS[figure]} cannot be checked."
        )
    return Reason("ship", f"{measured}, and {allowed}.")
