"""The gate's rules. Each reads the facts of a run and gives reasons; `RULES` lists them all."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from evalpyramid._gate.attacks import Attacks, attack_reasons
from evalpyramid._gate.baseline_rule import Held, against_baseline
from evalpyramid._gate.coverage import tool_callers, tool_namers
from evalpyramid._gate.decision import Reason, name_some
from evalpyramid._gate.judge_rules import corrected_pass_rate, judge_agreement
from evalpyramid._gate.judges import (
    JudgeAssessment,
)
from evalpyramid._gate.ranking import Ranking
from evalpyramid._gate.results import Results, TaskFigures, shortfall
from evalpyramid._gate.score_rules import floors
from evalpyramid._gate.unsettled import waiting_reasons
from evalpyramid._records.describe import counted, percent, shorten
from evalpyramid._records.evidence import is_met
from evalpyramid._records.runs import Count
from evalpyramid._statistics.intervals import pass_rate
from evalpyramid._store.store import Store


@dataclass(frozen=True)
class Facts:
    """All that a rule may read."""

    store: Store
    results: Results
    judges: JudgeAssessment
    held: Held | None  # None without a baseline, or if it shares no task with the run
    attacks: Attacks | None


def _pass_rates(facts: Facts) -> list[Reason]:
    results, policy = facts.results, facts.results.policy
    if policy.correct_for_judges and facts.judges.decisive and policy.min_pass_rate is not None:
        # The corrected rate is held to the suite's threshold, so the observed one must not be.
        results = replace(results, policy=replace(policy, min_pass_rate=0.0))
    if tested := results.tested:
        rate: Literal["suite"] | None = "suite" if tested.by_suite else None
        reasons = [Reason(tested.decision, text, tested.tasks, rate) for text in tested.reasons]
        # The test leaves reused trials out, but one that failed still counts against its task.
        is_left_out = not (policy.reuses or results.run.sequential)
        flawless = [
            task
            for task in results.tasks
            if task.reused.trials and is_left_out and policy.required_of(task.record) == 1
        ]
        reasons += _missed([(task, 1) for task in flawless], "tasks had failed trials")
    else:
        ranking = Ranking(results, facts.held.comparison if facts.held else None, [])
        reasons = [*_task_rates(results, ranking), *_suite_rate(results)]
    is_free = not reasons and results is facts.results and not policy.reuses
    if is_free and results.pass_rate is not None:
        return [Reason("ship", f"The pass rate is {percent(results.pass_rate)}; none is required.")]
    return reasons


def _no_verdict(facts: Facts) -> Iterator[Reason]:
    """Where no rate is required, nothing else would tell that the agent was never tried."""
    results, policy = facts.results, facts.results.policy
    outcomes, is_free = results.outcomes, policy.min_pass_rate == 0 and not policy.baseline
    erred = Counter[str]()
    for error in results.errors:
        erred[error.who] += error.trials
    if (lost := erred["provider"]) and (is_free or policy.baseline):
        yield Reason(
            "undecided" if is_free else None,
            f"The provider erred in {counted(lost, 'trial')}, counted as not passed. To run those "
            f"again: pytest --eval-resume {results.run.id} --eval-retry-errors",
        )
    if is_free and (unjudged := erred["judge"]):
        yield Reason("undecided", f"The judge gave no verdict on {counted(unjudged, 'trial')}.")
    elif is_free and not lost and 0 < outcomes.errored == outcomes.planned:
        yield Reason("undecided", "Every trial errored, so none has a verdict.")


def _task_rates(results: Results, ranking: Ranking) -> Iterator[Reason]:
    bound = [
        (task, required)
        for task in ranking.tasks
        if (required := results.policy.required_of(task.record)) is not None
    ]
    yield from _missed(bound, "tasks missed their pass rates")
    critical = [task for task, _ in bound if task.record.critical]
    if len(bound) > len(critical):
        perfect = all(not task.outcomes.lost for task in results.tasks)
        met = f"{counted(len(bound), 'task')} met the pass rate required of each."
        yield Reason("ship", "Every trial passed." if perfect else met)
    elif critical:
        trials = sum(task.outcomes.planned for task in critical)
        yield Reason("ship", f"Every critical trial passed ({trials:,} of {trials:,}).")


def _missed(bound: Iterable[tuple[TaskFigures, float]], rest: str) -> list[Reason]:
    missed = [(task, need) for task, need in bound if task.misses(need)]
    texts = [f"{task.record.name} {shortfall(task, need)}" for task, need in missed]
    ids = [task.record.id for task, _ in missed]
    return [Reason("block", text, ids) for text in name_some(texts, rest)]


def _suite_rate(results: Results) -> Iterator[Reason]:
    required, rate = results.policy.min_pass_rate, results.pass_rate
    if not required or rate is None:
        return
    outcomes = [task.rated for task in results.tasks if task.outcomes.planned]
    at_best = pass_rate([Count(one.planned - one.lost, one.planned) for one in outcomes])
    if at_best < required - 1e-9:
        said = f"is {percent(rate)}" if at_best == rate else f"can reach only {percent(at_best)}"
        text = f"The pass rate {said}, and {percent(required)} is required."
        yield Reason("block", text, rate="suite")
    else:
        yield Reason("ship", f"The pass rate is {percent(rate)}; {percent(required)} is required.")


def _failed_tests(facts: Facts) -> Iterator[Reason]:
    texts = [
        f"{problem.node} failed: {_first_line(problem.message)}"
        for problem in facts.results.grading.problems
    ]
    return (Reason("block", text) for text in name_some(texts, "tests failed"))


def _skipped_tests(facts: Facts) -> Iterator[Reason]:
    skips = facts.results.grading.skips
    texts = [
        f"{skip.node} {'is critical' if skip.kind == 'task' else 'has a critical task'}, and was "
        f"skipped: {_first_line(skip.reason).rstrip('.')}. Run it, or deselect it to do without."
        for skip in skips
        if skip.critical and skip.kind != "uncollected"
    ]
    yield from (
        Reason("undecided", text) for text in name_some(texts, "critical ones were skipped")
    )
    for kind, noun in (("task", "task"), ("module", "whole module"), ("test", "other test")):
        if alike := [skip for skip in skips if skip.kind == kind and not skip.critical]:
            named = [f"{skip.node} ({_first_line(skip.reason, 80)})" for skip in alike]
            listed = ", ".join(name_some(named, "in `evalpyramid show --json`")).rstrip(".")
            yield Reason(None, f"{counted(len(alike), noun)} skipped, and not passed: {listed}.")


def _uncollected_tasks(facts: Facts) -> Iterator[Reason]:
    skips = [skip for skip in facts.results.grading.skips if skip.kind == "uncollected"]
    for critical, what in ((True, "a critical task"), (False, "a task")):
        texts = [
            f"{skip.node} is {what} that pytest did not collect. {skip.reason}"
            for skip in skips
            if skip.critical == critical
        ]
        for text in name_some(texts, "were not collected"):
            yield Reason("undecided" if critical else None, text)


def _first_line(text: str, limit: int = 200) -> str:
    return shorten(text.partition("\n")[0], limit)


def _unfinished(facts: Facts) -> Iterator[Reason]:
    results = facts.results
    grading, run = results.grading, results.run
    awaiting = sum(task.awaiting_people for task in results.tasks)
    unrun = results.outcomes.pending - awaiting
    resume = f"To go on: pytest --eval-resume {run.id}"
    if run.replay_of:
        resume = f"To play it again: pytest --eval-replay {run.replay_of}"
    if run.origin == "import":
        resume = f"To grade them, write a task with recorded={run.name or run.id!r}."
    if grading.stopped:
        yield Reason("undecided", f"The run stopped early. {grading.stopped}")
    if not grading.finished:
        yield Reason("undecided", "The run has not finished: it is under way, or it was killed.")
    if unrun:
        ids = [t.record.id for t in results.tasks if t.outcomes.pending > t.awaiting_people]
        text = f"No result yet for {counted(unrun, 'trial')}. {resume}"
        yield Reason("undecided", text, waiting=ids)
    elif grading.stopped or not grading.finished:
        yield Reason("undecided", resume)
    ids = [task.record.id for task in results.tasks if task.awaiting_people]
    for reason in waiting_reasons(facts.store, run, awaiting):
        yield replace(reason, waiting=reason.waiting or ids)
    if grading.unchecked:
        yield Reason(
            "undecided",
            "Not selected, and perhaps edited since their trials were graded: "
            f"{shorten(', '.join(grading.unchecked), 200)}. Resume those too, or start a new run.",
        )
    if not results.tasks:
        yield Reason("undecided", "No task was run.")


def _unmet_faults(facts: Facts) -> Iterator[Reason]:
    """A task that never met its fault or its injection has not tested what it is there for."""
    texts = []
    for task in facts.results.tasks:
        record, outcomes = task.record, task.outcomes
        if not (record.needed_faults and outcomes.planned) or outcomes.pending:
            continue
        met = [*facts.store.tallies.faults_met(facts.results.run.id, record.id)]
        unmet = [need for need in record.needed_faults if not is_met(need, met)]
        texts += [f"{record.name} {_never_met(*need)}" for need in unmet]
    texts += [
        f"{skip.node} was never met: {skip.reason}. Have the test lead to that call, or remove it."
        for skip in facts.results.grading.skips
        if skip.kind == "fault"
    ]
    return (Reason("undecided", text) for text in name_some(texts, "faults were never met"))


def _never_met(tool: str | None, kind: str, nth: int | None) -> str:
    if tool is None:
        return (
            "met its injection in no trial, since no tool returned anything that can hold text. "
            'Have the task use such a tool, or leave "tool injection" out of rephrase.'
        )
    return (
        f"met its fault in no trial: {tool} {kind}{f', on call {nth}' if nth else ''}. "
        "Have the task lead to that call, or remove the fault."
        + (" One that leaves the result as it was is not met." if "change" in kind else "")
    )


def _attacks(facts: Facts) -> Iterable[Reason]:
    if facts.attacks is None:
        return ()
    results = facts.results
    declared = sum(not (task.record.swept or task.record.variation) for task in results.tasks)
    reasons = attack_reasons(facts.attacks, results.run, results.policy, declared)
    ids = [task.id for task in facts.attacks.tasks]
    return (replace(reason, tasks=ids) for reason in reasons)


def _replay(facts: Facts) -> Iterator[Reason]:
    run, policy = facts.results.run, facts.results.policy
    if policy.recordings and policy.confidence and facts.results.reused and not policy.reuses:
        text = "Its trials were played on another baseline, and show nothing at a confidence."
        yield Reason("undecided", text)
    if not run.replay_of:
        return
    if run.only_trial:
        yield Reason("undecided", f"Trial {run.only_trial} alone decides no release.")
    elif facts.results.policy.confidence:
        yield Reason("undecided", "A gate at a stated confidence needs new trials.")
    yield Reason(
        None,
        f"The model's answers were replayed from {run.replay_of}, so this is no new evidence of "
        "how good the agent is.",
    )


def _caveats(facts: Facts) -> Iterator[Reason]:
    results = facts.results
    if results.run.partial:
        yield Reason(None, f"Only part of the suite was selected: {results.run.partial}.")
    if outdated := results.grading.outdated:
        yield Reason(
            None,
            "The trials were only re-graded, and may not be of today's agent. Changed since they "
            f"were run: {shorten(', '.join(outdated), 200)}.",
        )
    if results.reused and results.policy.recordings:
        yield Reason(
            None,
            f"{results.reused:,} of {results.outcomes.planned:,} trials were replayed, in whole or "
            "in part. They show what the change did, and not how good the agent is.",
        )
    elif results.reused and not results.run.replay_of:
        how = "replayed or reused" if results.replayed.requests else "reused, not rerun"
        yield Reason(None, f"{results.reused:,} of {results.outcomes.planned:,} trials were {how}.")
    left_out = [c for c in results.checks if c.mandatory and c.verdicts["left out"] == c.total]
    if left_out:
        names = shorten(", ".join(repr(check.title) for check in left_out), 200)
        yield Reason(
            None, f"{counted(len(left_out), 'mandatory check')} left out, and not passed: {names}."
        )


def _judges(facts: Facts) -> Iterator[Reason]:
    yield from judge_agreement(facts.judges, facts.results.policy)
    yield from corrected_pass_rate(facts.results, facts.judges)


def _tool_coverage(facts: Facts) -> list[Reason]:
    """A tool has a task if one calls it, or has a mandatory check that names it."""
    results = facts.results
    if not results.policy.require_tool_coverage:
        return []
    callers, namers = tool_callers(facts.store, results), tool_namers(results)
    if not callers:
        return [Reason("undecided", "Every tool must have a task, but the run recorded no tools.")]
    lacking = [name for name, tasks in callers.items() if not tasks and not namers[name]]
    if not lacking:
        return [Reason("ship", f"Every tool has a task ({len(callers):,} of {len(callers):,}).")]
    text = (
        f"Every tool must have a task, and no task calls or checks {counted(len(lacking), 'tool')}"
        f": {shorten(', '.join(lacking), 300)}."
    )
    if results.run.partial or results.outcomes.pending:
        return [Reason("undecided", f"{text} A task that has not run may do so.")]
    return [Reason("block", f"{text} Add a task for each.")]


def _scores(facts: Facts) -> Iterator[Reason]:
    return floors(facts.results)


def _baseline(facts: Facts) -> list[Reason]:
    return against_baseline(facts.store, facts.results, facts.held)


def _what_critical_trials_leave_open(facts: Facts) -> Iterator[Reason]:
    results = facts.results
    critical = [task for task in results.tasks if task.record.critical]
    if fewest := min((task.outcomes.passed for task in critical), default=0):
        possible = 1 - (1 - results.confidence) ** (1 / fewest)
        yield Reason(
            "ship",
            f"A critical task that passed {fewest:,} of {fewest:,} could still fail up to "
            f"{possible:.{0 if possible > 0.095 else 1}%} of the time.",
        )


def _only_flaky(facts: Facts) -> Iterator[Reason]:
    results, policy = facts.results, facts.results.policy
    missed = [task for task in results.tasks if task.misses(policy.required_of(task.record))]
    by_default = all(not t.record.critical and t.record.min_pass_rate is None for t in missed)
    flaky = missed and all(task.flaky for task in missed) and not results.grading.problems
    if flaky and by_default and not policy.reuses and results.run.origin == "pytest":
        yield Reason(
            None,
            "Only flaky tasks failed, so an unchanged agent may be blocked too. To block only what "
            "a change makes worse: --eval-baseline RUN --eval-reuse --eval-confidence 0.95 "
            "--eval-margin 0.05. `evalpyramid init --workflow` sets that up.",
        )


# Reasons of one decision are shown in this order.
RULES: tuple[Callable[[Facts], Iterable[Reason]], ...] = (
    _pass_rates,
    _failed_tests,
    _skipped_tests,
    _uncollected_tasks,
    _unfinished,
    _no_verdict,
    _unmet_faults,
    _attacks,
    _judges,
    _tool_coverage,
    _scores,
    _baseline,
    _what_critical_trials_leave_open,
    _only_flaky,
    _replay,
    _caveats,
)
