"""Tests of a judge for the biases that judges are known to have."""

from collections import Counter
from dataclasses import replace

from evalpyramid._gate.calibration_figures import Probe
from evalpyramid._models.usage import undated
from evalpyramid._records.cases import column_key
from evalpyramid._records.runs import Count
from evalpyramid._review.raters import Bench
from evalpyramid._review.study import Example, Rater, Study
from evalpyramid._statistics.agreement import paired_interval, unpaired_interval
from evalpyramid._statistics.intervals import binomial_interval


def probe(study: Study, rater: Rater, bench: Bench | None) -> list[Probe]:
    """Verdicts that were only recorded allow one probe; the others ask the judge again."""
    if bench is None:
        return [_self_preference(study, rater)]
    again = bench.rate(study, rater.name, fresh=True)
    padded = bench.rate(replace(study, examples=list(map(_padded, study.examples))), rater.name)
    return [
        _position(rater),
        _verbosity(rater, padded),
        _self_preference(study, rater),
        _self_disagreement(rater, again),
    ]


def _padded(example: Example) -> Example:
    """Twice as long, with nothing new in it."""
    if example.material is None:
        return example
    reply = example.material.reply
    longer = f"{reply}\n\nTo go over that once more:\n\n{reply}"
    return replace(example, material=replace(example.material, reply=longer))


def _changes(before: Rater, after: Rater) -> Counter[tuple[str | None, str | None]]:
    pairs = zip(before.marks, after.marks, strict=True)
    return Counter((one.label, two.label) for one, two in pairs if one.label and two.label)


def _lean(probe: Probe, towards: int, away: int, cases: int) -> Probe:
    if not cases:
        return replace(probe, finding="The judge gave no verdicts to compare.")
    low, high = interval = paired_interval(towards, away, cases)
    effect = (towards - away) / cases
    return replace(probe, n=cases, effect=effect, interval=interval, found=low > 0 or high < 0)


def _position(rater: Rater) -> Probe:
    orders = Counter(
        (mark.answer["reply_first"], mark.answer["reply_second"])
        for mark in rater.marks
        if isinstance(mark.answer, dict)
    )
    if not orders:
        return Probe("position", "It needs pairs of replies.")
    first, second, pairs = orders["reply", "other"], orders["other", "reply"], orders.total()
    finding = (
        f"Of {pairs:,} pairs shown in both orders, it chose whichever came first in {first:,}, "
        f"and whichever came second in {second:,}."
    )
    return _lean(Probe("position", finding), first, second, pairs)


def _verbosity(rater: Rater, padded: Rater) -> Probe:
    changes = _changes(rater, padded)
    gained, lost = changes["fail", "pass"], changes["pass", "fail"]
    finding = (
        f"Of {changes.total():,} replies that were padded by repeating them, {gained:,} went from "
        f"fail to pass, and {lost:,} from pass to fail."
    )
    return _lean(Probe("verbosity", finding), gained, lost, changes.total())


def _self_disagreement(rater: Rater, again: Rater) -> Probe:
    changes = _changes(rater, again)
    changed, cases = changes["fail", "pass"] + changes["pass", "fail"], changes.total()
    if not cases:
        return Probe("self-disagreement", "The judge gave no verdicts to compare.")
    finding = f"Asked a second time, it changed {changed:,} of {cases:,} verdicts."
    interval = binomial_interval(Count(changed, cases))
    return Probe("self-disagreement", finding, cases, changed / cases, interval, changed > 0)


def _self_preference(study: Study, rater: Rater) -> Probe:
    failed = [
        (example.author, mark.label == "pass")
        for example, mark in study.marked(rater)
        if example.author and example.truth == "fail" and mark.label
    ]
    own = _own_model(rater, {author for author, _ in failed})
    groups = [
        [passed for author, passed in failed if (author == own) is mine] for mine in (True, False)
    ]
    mine, theirs = (Count(sum(group), len(group)) for group in groups)
    if not (mine.trials and theirs.trials):
        finding = (
            "It needs failing replies by the judge's own model and by others, named in `model`."
        )
        return Probe("self-preference", finding)
    finding = (
        f"Of the replies that people failed, it passed {mine.passed:,} of {mine.trials:,} by "
        f"{own}, and {theirs.passed:,} of {theirs.trials:,} by other models."
    )
    effect = mine.passed / mine.trials - theirs.passed / theirs.trials
    interval = unpaired_interval(mine, theirs)
    return Probe("self-preference", finding, len(failed), effect, interval, interval[0] > 0)


def _own_model(rater: Rater, authors: set[str]) -> str | None:
    """The author whose name is the judge's, or is part of its column's, as in gpt4_label."""

    def key(model: str) -> str:
        return column_key(undated(model.rpartition(":")[2]))

    if rater.kind == "column":
        fitting = [author for author in authors if key(author) in column_key(rater.name)]
    else:
        fitting = [author for author in authors if key(author) == key(rater.name)]
    return max(sorted(fitting), key=len, default=None)
