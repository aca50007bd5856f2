"""Running a judge or a code check over labelled examples, and probing a judge for bias."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from evalpyramid._calibration.study import Example, Probe, Rater, Rating, Study
from evalpyramid._errors import Error, StopRun, choices
from evalpyramid._grading.judging.checks import JudgedCheck, check_of_text
from evalpyramid._grading.judging.judges import Judges, VerdictCache
from evalpyramid._models.model import load_function
from evalpyramid._models.usage import undated
from evalpyramid._records.cases import Case, column_key
from evalpyramid._records.describe import dollars
from evalpyramid._records.evidence import Usage, known_cost, total_cost
from evalpyramid._records.grades import CheckResult
from evalpyramid._records.runs import Count
from evalpyramid._settings import Settings
from evalpyramid._statistics.agreement import paired_interval, unpaired_interval
from evalpyramid._statistics.intervals import binomial_interval
from evalpyramid._threads import DaemonPool, on_loop


class JudgeRunner:
    """Asks judges as a run would: the same prompts, settings, cache and budget."""

    def __init__(
        self, settings: Settings, cache: VerdictCache, notify: Callable[[str], None]
    ) -> None:
        self._settings = settings
        self._notify = notify
        self._remembering = Judges(settings, cache=cache, notify=notify)
        self._fresh = Judges(replace(settings, judge_cache=False), cache=None, notify=notify)
        self._usage: list[Usage] = []
        self._stop: BaseException | None = None

    def rate(self, study: Study, judge: str, *, fresh: bool = False) -> Rater:
        checks = [_check(study, example, judge) for example in study.examples]
        judges = self._fresh if fresh else self._remembering
        self._notify(f"Asking {judge} about {len(checks):,} examples.")
        workers = DaemonPool(self._settings.judge_concurrency)
        pending = [workers.submit(self._resolve, judges, check) for check in checks]
        try:
            results = [future.result() for future in pending]
        except BaseException as error:
            self._stop = error
            raise
        rater = Rater.of_judge(judge, results)
        if rater.instrument is None:
            raise Error(f"{judge} cannot be used. {results[0].message}")
        usage = [one for result in results if result.judgement for one in result.judgement.usage]
        return replace(rater, cost_usd=total_cost(usage) if usage else 0.0)

    def _resolve(self, judges: Judges, check: JudgedCheck) -> CheckResult:
        if self._stop:
            raise self._stop
        self._keep_to_budget()
        result = judges.resolve(check)
        self._usage += result.judgement.usage if result.judgement else []
        return result

    def _keep_to_budget(self) -> None:
        budget, usage = self._settings.budget, self._usage
        if budget is None or not usage:
            return
        if total_cost(usage) is None:
            raise StopRun(
                "The judge's cost is unknown, so the budget cannot be kept. Give its price under "
                "`prices` in [tool.evalpyramid], or remove the budget."
            )
        if known_cost(usage) >= budget:
            raise StopRun(
                f"The budget of {dollars(budget)} is spent. Run the command again to go on from "
                "the verdicts that are cached, or raise `budget` in [tool.evalpyramid]."
            )


def _check(study: Study, example: Example, judge: str) -> JudgedCheck:
    assert study.question is not None
    material = example.material
    check = check_of_text(
        study.question,
        reply=material.reply if material else "",
        other=example.other,
        expect=study.expect if example.other is None else None,
        model=judge,
    )
    return replace(check, material=material) if material else replace(check, missing="no reply")


def rate_with_code(examples: Sequence[Example], name: str) -> Rater:
    """The function names the columns that it wants, and returns something true to pass."""
    function: Callable[..., object] = load_function(name)
    offered = Case({column: None for example in examples for column in example.cells})
    wanted = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in offered:
            wanted.append(parameter.name)
        elif parameter.default is parameter.empty and not str(parameter).startswith("*"):
            raise Error(
                f"{name} asks for {parameter.name!r}, which the examples do not have. "
                f"{choices(parameter.name, offered)}"
            )
    ratings = [_call(function, Case(example.cells), wanted) for example in examples]
    return Rater(name, "code", ratings, cost_usd=0.0)


def _call(function: Callable[..., object], cells: Case, wanted: list[str]) -> Rating:
    try:
        result = function(**{name: cells[name] for name in wanted})
        if inspect.isawaitable(result):
            result = on_loop(result).result()
        return Rating("pass" if result else "fail")
    except AssertionError as error:
        return Rating("fail", str(error))
    except (Exception, SystemExit) as error:
        return Rating(None, f"{type(error).__name__}: {error}")


def run_probes(study: Study, rater: Rater, runner: JudgeRunner | None) -> list[Probe]:
    """Verdicts that were only recorded allow one probe; the others ask the judge again."""
    if runner is None:
        return [_self_preference(study, rater)]
    again = runner.rate(study, rater.name, fresh=True)
    padded = runner.rate(replace(study, examples=list(map(_padded, study.examples))), rater.name)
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
    pairs = zip(before.ratings, after.ratings, strict=True)
    return Counter((one.label, two.label) for one, two in pairs if one.label and two.label)


def _lean(probe: Probe, towards: int, away: int, cases: int) -> Probe:
    if not cases:
        return replace(probe, finding="The judge gave no verdicts to compare.")
    low, high = interval = paired_interval(towards, away, cases)
    effect = (towards - away) / cases
    return replace(probe, n=cases, effect=effect, interval=interval, found=low > 0 or high < 0)


def _position(rater: Rater) -> Probe:
    orders = Counter(
        (rating.answer["reply_first"], rating.answer["reply_second"])
        for rating in rater.ratings
        if isinstance(rating.answer, dict)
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
        (example.author, rating.label == "pass")
        for example, rating in study.rated(rater)
        if example.author and example.truth == "fail" and rating.label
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
