"""The process that `why --fork` starts for each round: an ordinary run, of one task's forks."""

import functools
import json
from collections.abc import Generator, Mapping
from typing import Any

import pytest

from evalpyramid._engine.forks import ForkRun, Round
from evalpyramid._plugin import Listener
from evalpyramid._plugin.relaunched import Start, main
from evalpyramid._plugin.session import RunSession


class ForkSession(RunSession):
    """Collects the task's file alone, and runs no other test."""

    def __init__(
        self, config: pytest.Config, listener: Listener, options: Mapping[str, Any], start: Start
    ) -> None:
        self._round = Round(**start.request)
        self._answer = start.answer
        self._make_run = functools.partial(ForkRun, self._round)
        # An ordinary test has an item for each trial.
        super().__init__(config, listener, {**options, "repeat": len(self._round.kept)})
        config.args = [str(config.rootpath / self._round.task.partition("::")[0])]

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_collection_modifyitems")
    def pytest_collection_modifyitems_last(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        items[:] = [item for item in items if item in self.collection.places]

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        """With no answer, the user is shown what pytest said."""
        if self.run.is_stored:
            entries = self.run.open_store().tallies.entries(self.run.id)
            ids = [entry.id for entry in entries if entry.grade]
            if len(ids) == len(self._round.kept):
                settings = self.run.settings
                found = {"patterns": settings.replay_patterns, "ignored": settings.ignore_changes}
                self._answer.write_text(json.dumps({"trials": ids, **found}))


if __name__ == "__main__":
    main(ForkSession)
