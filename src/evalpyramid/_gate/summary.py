"""The one summary that the terminal, the report, the JSON and the exit code all come from."""

from collections.abc import Sequence
from dataclasses import dataclass

from evalpyramid._gate.baseline import Baseline, read_run
from evalpyramid._gate.comparison import Comparison, compare
from evalpyramid._gate.decision import Gate, Reason, decide, worst
from evalpyramid._gate.judges import JudgeAssessment, assess_judges
from evalpyramid._gate.results import Results, read_results
from evalpyramid._gate.rules import RULES, Facts, against_baseline
from evalpyramid._records.runs import Decision, Policy, RunRecord
from evalpyramid._store.store import Store


@dataclass
class Summary:
    """A run's results, and the decision on them."""

    results: Results
    gate: Gate
    comparison: Comparison | None  # with the baseline
    judges: JudgeAssessment


def summarize(
    store: Store, run: RunRecord, policy: Policy | None = None, also: Sequence[Reason] = ()
) -> Summary:
    """`policy` stands in for the one that the run was graded under. `also` are reasons that do not
    come from the run."""
    facts = _facts(store, run, policy)
    gate = decide([*also, *(reason for rule in RULES for reason in rule(facts))])
    return Summary(facts.results, gate, facts.comparison, facts.judges)


def baseline_decision(store: Store, run: RunRecord) -> Decision | None:
    """What the run's own baseline says of it, and the last that `gate` held it to, if any."""
    asked = store.asked_policies.get(run.id)
    policies = [store.runs.grading(run.id).policy, Policy(**asked or {})]
    held = [_facts(store, run, policy) for policy in policies if policy.baseline]
    return worst([reason for one in held for reason in against_baseline(one)]) if held else None


def _facts(store: Store, run: RunRecord, policy: Policy | None) -> Facts:
    results = read_results(store, run, policy)
    return Facts(store, results, assess_judges(store, results), _with_baseline(store, results))


def _with_baseline(store: Store, results: Results) -> Comparison | None:
    policy = results.policy
    if not policy.baseline:
        return None
    base, new = Baseline.from_json(policy.baseline), read_run(store, store.runs.get(results.run.id))
    if base.tasks.keys().isdisjoint(new.tasks):
        return None
    return compare(base, new, confidence=results.confidence, margin=policy.margin, store=store)
