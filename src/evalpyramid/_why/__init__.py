"""Why trials did not pass: their causes, and the model call that doomed one."""

from evalpyramid._gate.baseline import Baseline
from evalpyramid._gate.summary import Summary
from evalpyramid._records.causes import Explanation
from evalpyramid._store.store import Store

# Of failing trials, for a summary.
_FEWEST_READ, _MOST_READ = 5, 300
_MOST_BYTES = 5_000_000


def leading_causes(store: Store, summary: Summary) -> Explanation | None:
    """For a run's summary. It reads nothing if no trial failed, and else only a sample."""
    results, held_to = summary.results, summary.results.policy.baseline
    if not results.outcomes.failed:
        return None
    from evalpyramid._why.explain import explain

    baseline = Baseline.from_json(held_to) if held_to else None
    failed = next(one for one in results.tallies if one.grade and one.grade.outcome == "failed")
    most = min(_MOST_READ, max(_MOST_BYTES // store.trials.size(failed.example), _FEWEST_READ))
    return explain(store, results.run.id, baseline, most=most)
