"""The inside of a pytest that `relaunch` has started."""

import json
import sys
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import pytest

from evalpyramid import _plugin
from evalpyramid._plugin import LISTENER, Listener, compat, given_options
from evalpyramid._plugin.session import Session
from evalpyramid._records.values import Json

MakeSession: TypeAlias = Callable[[pytest.Config, Listener, Mapping[str, Any], "Start"], Session]


class Start:
    """Has pytest run plainly, with another session where a run's would be."""

    def __init__(self, session: MakeSession, request: Json, answer: Path) -> None:
        self._session = session
        self.request = request
        self.answer = answer
        self._options: dict[str, object] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        compat.measure_no_coverage(early_config)
        yield
        if not early_config.pluginmanager.is_registered(_plugin):
            early_config.pluginmanager.import_plugin(_plugin.__name__)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        self._options = given_options(config)
        for name in self._options:  # with none given, the plugin starts no session of its own
            setattr(config.option, f"eval_{name}", None)
        compat.run_plainly(config)
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        listener = config.pluginmanager.get_plugin(LISTENER)
        assert isinstance(listener, Listener)
        listener.session = self._session(config, listener, self._options, self)


def main(session: MakeSession) -> NoReturn:
    start = Start(session, json.loads(sys.argv[1]), Path(sys.argv[2]))
    del sys.argv[1:3]
    sys.exit(pytest.main(plugins=[start]))
