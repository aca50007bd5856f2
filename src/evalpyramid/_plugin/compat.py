"""All that leans on the internals or the versions of pytest and of other plugins."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import pytest

Report = pytest.TestReport | pytest.CollectReport

# Keeps the id of a task the same with and without its variations. It came with pytest 8.4.
NO_LABEL: Any = getattr(pytest, "HIDDEN_PARAM", "original")

# Options that would share out, pick, stop or repeat tests, or write over a run's reports.
_PLAIN_RUN: dict[str, object] = {
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log", "allure_report_dir", "basetemp")),
    **dict.fromkeys(("usepdb", "trace", "stepwise", "looponfail", "json_report", "forked"), False),
    **dict.fromkeys(("numprocesses", "maxfail", "reruns"), 0),
    **dict.fromkeys(("keyword", "markexpr"), ""),
    "dist": "no",
    "distload": False,
    "tx": [],
    "continue_on_collection_errors": True,
}


class _PlainFinder:
    """Finds our private modules before pytest's hook can rewrite their asserts."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("evalpyramid._") else None


def import_plainly() -> Callable[[], None]:
    """Gives the function that undoes it.

    pytest rewrites every module of a package that has a plugin. Where it cannot cache the result,
    as in a container, that would compile all of ours again in every run.
    """
    finder = _PlainFinder()
    sys.meta_path.insert(0, finder)
    return lambda: sys.meta_path.remove(finder) if finder in sys.meta_path else None


def run_plainly(config: pytest.Config) -> None:
    """Reset options once they are parsed, since addopts can hold them too."""
    for name, value in _PLAIN_RUN.items():
        if hasattr(config.option, name):
            setattr(config.option, name, value)
    if config.pluginmanager.hasplugin("timeout"):  # its limit is for one execution of a test
        config.option.timeout = 0


def measure_no_coverage(early_config: pytest.Config) -> None:
    early_config.known_args_namespace.cov_source = []


def share_run(node: Any, run: str) -> None:
    """Tell an xdist worker which run it writes to."""
    node.workerinput["evalpyramid_run"] = run


def shared_run(config: pytest.Config) -> tuple[str | None, int]:
    """In an xdist worker, its run and the number of workers."""
    given = getattr(config, "workerinput", {})
    return given.get("evalpyramid_run"), given.get("workercount", 1)


def why_workers_stopped(config: pytest.Config) -> object:
    return getattr(config.pluginmanager.get_plugin("dsession"), "shouldstop", None)


def parameters(item: pytest.Item) -> dict[str, object]:
    callspec = getattr(item, "callspec", None)
    return callspec.params if callspec else {}


def fixture_definition(node: pytest.Item, name: str) -> Any:
    manager: Any = node.config.pluginmanager.get_plugin("funcmanage")
    return (manager.getfixturedefs(name, node) or [None])[-1]


def conditions(item: pytest.Item, mark: str) -> list[object]:
    """Of `skipif` or `xfail`."""
    return [
        condition
        for one in item.iter_markers(mark)
        for condition in one.args or [one.kwargs.get("condition", True)]
    ]


def is_expected_failure(report: pytest.TestReport) -> bool:
    return hasattr(report, "wasxfail")


def cause_of(report: Report) -> str:
    """Why a test or a file failed or was skipped, without the traceback."""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", None)
    lines = str(report.longrepr).strip().splitlines() or [""]
    marked = [line[1:].strip() for line in lines if line[:2] == "E "]
    return crash or (marked or lines)[-1]


def collection_error(report: pytest.CollectReport) -> BaseException | None:
    return getattr(getattr(getattr(report, "call", None), "excinfo", None), "value", None)


def add_failure(config: pytest.Config, report: pytest.TestReport) -> None:
    """To pytest's last line and to the JUnit file, once the tests are over."""
    reporter: Any = config.pluginmanager.get_plugin("terminalreporter")
    if reporter:
        reporter.stats.setdefault("failed", []).append(report)
    for plugin in config.pluginmanager.get_plugins():
        if type(plugin).__name__ == "LogXML":
            plugin.pytest_runtest_logreport(report)
