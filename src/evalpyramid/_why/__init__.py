"""Why trials did not pass: their causes, and the model call that doomed one."""

from evalpyramid._gate.baseline import Baseline
from evalpyramid._gate.summary import Summary
from evalpyramid._records.causes import Explanation
from evalpyramid._store.store import Store

_READ_FOR_A_SUMMARY = 300  # failing trials


def leading_causes(store: Store, summary: Summary) -> Explanation | None:
    """For a run's summary. It reads nothing if no trial failed, and else only a sample."""
    results, held_to = summary.results, summary.results.policy.baseline
    if not results.outcomes.failed:
        return None
    from evalpyramid._why.explain import explain

    baseline = Baseline.from_json(held_to) if held_to else None
    return explain(store, results.run.id, baseline, most=_READ_FOR_A_SUMMARY)
