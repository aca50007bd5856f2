"""A stored run's causes, with their examples, and which of them its baseline lacks."""

from collections import Counter, defaultdict
from collections.abc import Callable

from evalpyramid._gate.baseline import Baseline
from evalpyramid._records.causes import Cause, Explanation, Group, TrialRef
from evalpyramid._store.store import Store
from evalpyramid._why.choosing import Chooser, Chosen, Failing
from evalpyramid._why.comparisons import Comparison, Reader, Seen
from evalpyramid._why.traits import contrast, sentence

_MOST_DIFFERENCES = 20  # tasks whose unexplained trials are looked into


def explain(
    store: Store,
    run: str,
    baseline: Baseline | None,
    *,
    most: int | None = None,
    only: Callable[[TrialRef], bool] = lambda _: True,
) -> Explanation:
    """Causes are found in `most` failing trials, or all, and are told of `only` some."""
    reader = Reader(store, run)
    is_stored = baseline and reader.failing and store.runs.find(baseline.run)
    earlier = Reader(store, baseline.run) if baseline and is_stored else None
    chooser = Chooser(reader.comparisons(earlier, most))
    failing, chosen = dict(chooser.left), chooser.choose()
    for one in chosen:
        one.trials = [trial for trial in one.trials if only(trial.ref)]
    chosen = [one for one in chosen if one.trials]
    causes = [_cause(one, failing) for one in chosen]
    if earlier and chosen:
        then = earlier.comparisons(reader, most)
        for cause, one in zip(causes, chosen, strict=True):
            having = sum(bool(one.aspect_in(t, among)) for among in then for t in among.failing)
            is_known = having or not most or len(earlier.failing) <= most
            cause.in_baseline = having if is_known else None
    elif baseline:  # a file has only counts
        for cause in causes:
            counts = [baseline.tasks.get(task) for task in cause.tasks]
            is_new = all(count is None or count.passed == count.trials for count in counts)
            cause.in_baseline = 0 if is_new else None
    by_task = defaultdict(list)
    for trial in (trial for trial in chooser.left if only(trial.ref)):
        by_task[trial.ref.task].append(trial)
    unexplained = [
        _group(
            trials,
            failing,
            None
            if place >= _MOST_DIFFERENCES
            else chooser.first_difference(_example(trials, failing)),
        )
        for place, trials in enumerate(sorted(by_task.values(), key=len, reverse=True))
    ]
    return Explanation(
        run,
        sorted(causes, key=lambda cause: -len(cause.trials)),
        unexplained,
        len(reader.failing),
        baseline.label if baseline else None,
    )


def _example(trials: list[Seen], failing: Failing) -> Seen:
    """The shortest of those that have a passing trial of their own task, if any has."""
    return min(trials, key=lambda trial: (failing[trial].across_tasks, trial.aspects.size))


def _group(trials: list[Seen], failing: Failing, chosen: Chosen | None) -> Group:
    example = _example(trials, failing)
    among, summary, detail = failing[example], "", ""
    if chosen and (aspect := chosen.aspect_in(example, among)):
        summary = sentence(chosen.trait)
        aspect = ("argument", *aspect[1:]) if aspect[0] == "source" else aspect
        if among.counts(aspect):
            detail = contrast(aspect, example.aspects.value(aspect), among.usual(aspect))
    nearest = _nearest(example, among)
    return Group(
        [trial.ref for trial in trials],
        Counter(check for trial in trials for check in trial.checks),
        example.ref,
        nearest.ref if nearest else None,
        nearest.run if nearest else None,
        summary,
        detail,
    )


def _nearest(trial: Seen, among: Comparison) -> Seen | None:
    def distance(other: Seen) -> int:
        return sum(aspect[0] != "word" for aspect in trial.aspects.unlike(other.aspects))

    return min(among.passing, key=distance, default=None)


def _cause(chosen: Chosen, failing: Failing) -> Cause:
    comparisons = {failing[trial] for trial in chosen.trials}
    passing = {trial: among for among in comparisons for trial in among.passing}
    return Cause(
        **vars(_group(chosen.trials, failing, chosen)),
        passing=len(passing),
        passing_with_it=sum(
            bool(chosen.aspect_in(*one, is_passing=True)) for one in passing.items()
        ),
        is_tentative=chosen.is_tentative,
    )
