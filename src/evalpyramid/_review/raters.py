"""Running a judge or a code check over labelled examples."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace

from evalpyramid._errors import Error, StopRun, choices
from evalpyramid._grading.judging.checks import JudgedCheck, check_of_text
from evalpyramid._grading.judging.judges import Judges, VerdictCache
from evalpyramid._models.model import load_function
from evalpyramid._records.cases import Case
from evalpyramid._records.describe import dollars
from evalpyramid._records.evidence import Usage, known_cost, total_cost
from evalpyramid._records.grades import CheckResult
from evalpyramid._review.study import Example, Mark, Rater, Study
from evalpyramid._settings import Settings
from evalpyramid._threads import DaemonPool, on_loop


class Bench:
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
        instrument = next((result.instrument for result in results if result.instrument), None)
        if instrument is None:
            raise Error(f"{judge} cannot be used. {results[0].message}")
        usage = [one for result in results if result.judgement for one in result.judgement.usage]
        marks = list(map(mark_of, results))
        return Rater(judge, "judge", marks, instrument, total_cost(usage) if usage else 0.0)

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


def mark_of(result: CheckResult) -> Mark:
    votes = result.judgement.votes if result.judgement else []
    label = result.verdict if result.verdict in ("pass", "fail") else None
    return Mark(label, result.message, votes[0].answer if votes else None)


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
    marks = [_call(function, Case(example.cells), wanted) for example in examples]
    return Rater(name, "code", marks, cost_usd=0.0)


def _call(function: Callable[..., object], cells: Case, wanted: list[str]) -> Mark:
    try:
        result = function(**{name: cells[name] for name in wanted})
        if inspect.isawaitable(result):
            result = on_loop(result).result()
        return Mark("pass" if result else "fail")
    except AssertionError as error:
        return Mark("fail", str(error))
    except (Exception, SystemExit) as error:
        return Mark(None, f"{type(error).__name__}: {error}")
