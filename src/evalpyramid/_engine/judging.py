"""Judged checks that wait for their verdicts. They have threads of their own, apart from agents."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from evalpyramid._engine.agenda import Work
from evalpyramid._engine.budget import Budget
from evalpyramid._errors import StopRun
from evalpyramid._grading.checklist import DeferredCheck
from evalpyramid._grading.judging.checks import JudgedCheck
from evalpyramid._grading.judging.judges import Judges
from evalpyramid._records.grades import CheckResult
from evalpyramid._records.runs import TrialRecord
from evalpyramid._threads import pool


@dataclass
class Hearing:
    """A trial whose code checks are done."""

    work: Work
    trial: TrialRecord
    results: list[CheckResult]
    waiting: int = 0


@dataclass
class Ruling:
    hearing: Hearing
    index: int
    result: CheckResult | StopRun


class JudgeQueue:
    """Used from the main thread alone. Rulings come back through `deliver`, from any thread."""

    def __init__(
        self, judges: Judges, budget: Budget, concurrency: int, deliver: Callable[[Ruling], Any]
    ) -> None:
        self.judges = judges
        self._budget = budget
        self._concurrency = concurrency
        self._deliver = deliver
        self._waiting: deque[tuple[Hearing, int, DeferredCheck]] = deque()

    def __len__(self) -> int:
        """How many checks have not been put yet."""
        return len(self._waiting)

    def add(self, hearing: Hearing, checks: list[DeferredCheck]) -> None:
        hearing.waiting = len(checks)
        for check in checks:
            self._waiting.append((hearing, len(hearing.results), check))
            hearing.results.append(check.unasked("unknown"))

    def dispatch(self) -> None:
        verdicts = self._budget.verdicts
        while self._waiting and verdicts.under_way < self._concurrency:
            if not self._budget.admit(verdicts):
                return
            pool.submit(self._ask, *self._waiting.popleft())

    def _ask(self, hearing: Hearing, index: int, check: DeferredCheck) -> None:
        result: CheckResult | StopRun
        try:
            result = self.judges.resolve(cast(JudgedCheck, check))
        except StopRun as stop:
            result = stop
        except BaseException as error:
            message = f"{type(error).__name__}: {error}"
            result = replace(hearing.results[index], erred="judge", message=message)
        self._deliver(Ruling(hearing, index, result))

    def receive(self, ruling: Ruling) -> bool:
        """Whether the trial now has every verdict. Raises `StopRun` if the judge did."""
        result, hearing = ruling.result, ruling.hearing
        usage = (
            result.judgement.usage if isinstance(result, CheckResult) and result.judgement else []
        )
        self._budget.settle(self._budget.verdicts, usage or None)
        if isinstance(result, StopRun):
            raise result
        hearing.results[ruling.index] = result
        hearing.waiting -= 1
        return not hearing.waiting
