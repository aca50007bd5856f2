"""A run of forks: one stored trial, played up to a model call and live from there on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalpyramid._engine.modes import Mode, Work
from evalpyramid._engine.replay import Replayed
from evalpyramid._engine.reuse import Today
from evalpyramid._engine.run import Run
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.runs import Policy
from evalpyramid._running.job import Replay
from evalpyramid._settings import Settings
from evalpyramid._store.store import Store
from evalpyramid._tasks.task import Task


@dataclass(frozen=True)
class Round:
    """The forks that one pytest process is to run."""

    store: str  # that has the trial. The forks go to another, which is then thrown away.
    run: str
    task: str
    trial: int  # its id
    kept: list[int]  # for each fork, how many of the agent's model calls


class Forked(Replayed):
    """Trial N is the round's Nth fork."""

    def __init__(
        self, settings: Settings, open_store: Callable[[], Store], today: Today, round: Round
    ) -> None:
        super().__init__(settings, open_store, today)
        self._round = round

    def _numbers(self, task: Task) -> Sequence[int]:
        is_it = self._open_store().runs.stored_id(task.record.id) == self._round.task
        return range(1, len(self._round.kept) + 1) if is_it else ()

    def _afresh(self, task: Task, number: int) -> Work:
        parts = self._open_store().trials.evidence(self._round.trial).parts
        kept = self._round.kept[number - 1]
        goes_live = kept < sum(len(part.model_calls) for part in parts)
        for part in parts if goes_live else ():
            made = len(part.model_calls)
            _keep(part, kept)
            kept -= made
        replay = Replay(parts, self.earlier.id, self._settings.replay_patterns, goes_live)
        return Work(task, number, replay=replay)


def _keep(part: Evidence, calls: int) -> None:
    """All that came before the next model call stays, such as what a simulated user told it."""
    if part.recording and calls < len(part.model_calls):
        order = [*map(id, part.recording.calls)]
        del part.recording.calls[order.index(id(part.model_calls[calls])) if calls >= 0 else 0 :]


class ForkRun(Run):
    """It has no gate, whatever the project's settings ask of other runs."""

    def __init__(self, round: Round, *arguments: Any) -> None:
        self._round = round
        self._source = Store(Path(round.store))
        super().__init__(*arguments)

    def _load_settings(self) -> Settings:
        settings = replace(super()._load_settings(), record=True, budget=None)
        return replace(settings, replay=None, resume=None, regrade=None, retry_errors=False)

    def _choose_mode(self, shared: str | None) -> Mode:
        super()._choose_mode(shared)  # for `today`
        settings = replace(self.settings, replay=self._round.run)
        return Forked(settings, lambda: self._source, self.today, self._round)

    def open_store_of_recorded(self) -> Store:
        return self._source

    def _policy(self, base: Policy) -> Policy:
        return base

    def release(self) -> None:
        super().release()
        self._source.close()
