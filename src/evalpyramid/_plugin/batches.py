"""Which tasks may run together, going by the fixtures that are set up.

pytest's items stay serial. The first task's item starts every later task that can safely start.
"""

import inspect
import itertools
from collections import Counter
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pytest

from evalpyramid._engine.run import Run
from evalpyramid._grading.checklist import SoftFailures
from evalpyramid._plugin import compat
from evalpyramid._plugin.collection import PARAMETER, Collection, will_skip
from evalpyramid._records.describe import counted
from evalpyramid._tasks.task import Task

_NO_PARAMETER = object()


@dataclass
class _Active:
    """A fixture that is set up."""

    value: object
    node: object  # it is torn down when this node ends
    parameter: object


@dataclass
class _Needs:
    """What a test function asks for."""

    fixtures: dict[str, Any]  # by name, the definition; None if it has none
    spared: set[str]  # ignored fixtures, and those that only they use
    arguments: list[str]  # the body's own


class Batches:
    """A plugin of its own, which watches fixtures come and go."""

    def __init__(self, run: Run, collection: Collection, soft_failures: SoftFailures) -> None:
        self._soft_failures = soft_failures
        self._run = run
        self._collection = collection
        self._started: dict[pytest.Item, Task] = {}
        self._following: dict[pytest.Item, pytest.Item] = {}
        self._active: dict[Any, _Active] = {}
        self._needs: dict[tuple[object, str], _Needs] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        value = yield
        parameter = getattr(request, "param", _NO_PARAMETER)
        self._active[fixturedef] = _Active(value, request.node, parameter)
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._active.pop(fixturedef, None)

    def take(self, item: pytest.Function, task: Task, arguments: Mapping[str, Any]) -> None:
        """Returns once the item's task is complete, or the run has stopped."""
        if item not in self._started:
            task.bind(arguments, self._soft_failures)
            self._start({item: task}, item)
        # Anything else that pytest runs might patch what a trial sees, so the batch ends first.
        others_run_on = self._following.get(item) in self._started
        awaited = [task] if others_run_on else [*self._started.values()]
        self._run.wait(awaited, others_run_on=others_run_on)

    def _start(self, batch: dict[pytest.Item, Task], first: pytest.Function) -> None:
        if not self._started:
            places = self._collection.places
            items = [item for item in first.session.items if item in places or not will_skip(item)]
            self._following = dict(itertools.pairwise(items))
        obstacles = [] if self._run.invocation.shared_run else self._extend(batch, first)
        for obstacle, count in () if self._started else Counter(obstacles).most_common(3):
            advice = " If trials do not need it, list it under ignore_fixtures."
            self._run.note(
                f"{counted(count, 'task')} could not run with the first ones because of {obstacle}."
                + (advice if "fixture" in obstacle else "")
            )
        obstacle = f"{obstacles[0]} keeps tasks from running together" if obstacles else ""
        self._run.start([*batch.values()], obstacle)
        self._started |= batch

    def _extend(self, batch: dict[pytest.Item, Task], first: pytest.Function) -> list[str]:
        """Add the later tasks that can start now. Gives what holds back each of the others."""
        intruders = self._intruders(first)
        if self._run.has_begun and first in intruders.values():
            return []
        obstacles = []
        item: pytest.Item | None = first
        while item and (item := self._following.get(item)):
            task = self._collection.declared_task(item)
            if not task or item in self._started or not isinstance(item, pytest.Function):
                continue
            if obstacle := self._obstacle(item, intruders):
                obstacles.append(obstacle)
            else:
                task.bind(self._arguments(item), self._soft_failures)
                batch[item] = task
        return obstacles

    def _intruders(self, current: pytest.Function) -> dict[str, object]:
        """The fixtures that are in force, each with the node whose tests alone may see it."""
        needs = self._needs_of(current)
        direct = {name for name in compat.parameters(current) if needs.fixtures.get(name) is None}
        found = {
            f"the fixture {definition.argname!r}": active.node
            for definition, active in self._active.items()
            if definition.argname not in needs.spared | direct
            and active.node is not current.session
        }
        if _is_wrapped(current):
            found["a decorator above @ep.task"] = current
        return found

    def _obstacle(self, item: pytest.Function, intruders: dict[str, object]) -> str | None:
        """What keeps a later item from starting now."""
        if any(isinstance(one, str) for one in compat.conditions(item, "skipif")):
            return "a skipif condition that is a string"
        if _is_wrapped(item):
            return "a decorator above @ep.task"
        given = compat.parameters(item)
        for name, definition in self._needs_of(item).fixtures.items():
            if definition is None and name in given:
                continue
            active = self._active.get(definition)
            if not active or active.parameter is not given.get(name, _NO_PARAMETER):
                return f"the fixture {name!r}"
        ancestors = item.listchain() if intruders else ()
        return next((what for what, node in intruders.items() if node not in ancestors), None)

    def _arguments(self, item: pytest.Function) -> dict[str, object]:
        """What the body of an item with no obstacle takes, besides the trial."""
        needs, given = self._needs_of(item), compat.parameters(item)
        values: dict[str, object] = {}
        for name in needs.arguments:
            if name in needs.fixtures:
                definition = needs.fixtures[name]
                values[name] = given[name] if definition is None else self._active[definition].value
            elif name == needs.arguments[0] and item.instance is not None:
                values[name] = item.cls if name == "cls" else item.instance
        return values

    def _needs_of(self, item: pytest.Function) -> _Needs:
        key = item.parent, item.originalname
        if key not in self._needs:
            known = {
                name: compat.fixture_definition(item, name)
                for name in item.fixturenames
                if name != PARAMETER
            }
            arguments = list(inspect.signature(item.function).parameters)
            optional = _with_dependencies(self._run.settings.ignore_fixtures, known) | {"request"}
            roots = [name for name in known if name not in optional or name in arguments]
            needed = _with_dependencies(roots, known) - ({"request"} - set(arguments))
            fixtures = {name: known[name] for name in known if name in needed}
            self._needs[key] = _Needs(fixtures, optional - needed, arguments)
        return self._needs[key]


def _with_dependencies(names: Iterable[str], known: dict[str, Any]) -> set[str]:
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += getattr(known.get(name), "argnames", ())
    return found


def _is_wrapped(item: pytest.Function) -> bool:
    """Such a decorator may patch something for as long as its own test runs."""
    return getattr(item.function, "evalpyramid_test", None) is not item.function
