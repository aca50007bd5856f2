"""From pytest's items to tasks: one item for each task, and marks to select them by."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from evalpyramid._engine.declaration import Declaration
from evalpyramid._engine.prototype import Prototype
from evalpyramid._engine.relatives import Relatives
from evalpyramid._engine.standing import STANDING_OPTIONS, Standing
from evalpyramid._engine.sweep import ToolNames
from evalpyramid._engine.tasks import Task
from evalpyramid._errors import Error, choices
from evalpyramid._introspection import fingerprints
from evalpyramid._plugin import MARK
from evalpyramid._plugin.task import DECLARATION
from evalpyramid._records.runs import RunRecord, TaskRecord
from evalpyramid._records.values import encode_or_missing, fingerprint
from evalpyramid._settings import Settings
from evalpyramid._store.store import Store

PARAMETER = "evalpyramid_task"
_PYTESTS_MARKS = ("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", MARK)
# Keeps the id of a task the same with and without its variations. It came with pytest 8.4.
_NO_LABEL: Any = getattr(pytest, "HIDDEN_PARAM", "original")


@dataclass
class Planned:
    """An item's place in the run. An ordinary test that is repeated has an item for each trial."""

    task: Task
    declaration: Declaration | None = None  # None for an ordinary test
    prototype: Prototype | None = None
    number: int = 1


class Selection:
    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        open_store: Callable[[], Store],
        continued: RunRecord | None,
    ) -> None:
        self.planned: dict[pytest.Item, Planned] = {}
        self.collected: set[str] = set()  # the ids of tasks, selected or not
        self.declared_files: set[Path] = set()
        self.broken = False  # a file with tasks could not be collected
        self.deselected_repeats = False
        self._config = config
        self._settings = settings
        self._open_store = open_store
        self._continued = continued
        self._sole: dict[int, Prototype] = {}
        self._marks: dict[str, pytest.MarkDecorator] = {}

    @cached_property
    def stored(self) -> dict[str, TaskRecord]:
        """The tasks of the run that is being resumed or re-graded."""
        run = self._continued
        return {task.id: task for task in self._open_store().runs.tasks(run.id)} if run else {}

    @cached_property
    def _relatives(self) -> Relatives:
        sweeps = self._settings.sweep or any(task.swept for task in self.stored.values())
        recorded = None
        if self._continued and self._settings.regrade:
            use = self._open_store().tallies.tool_use(self._continued.id)
            recorded = sorted({tool for _, offered, _ in use for tool in offered})
        return Relatives(sweeps=sweeps, seed=self._settings.seed or 0, tools=ToolNames(recorded))

    def notes(self) -> list[str]:
        """What the selected tasks were asked to do and cannot."""
        selected = {
            planned.declaration.function: item.name.partition("[")[0]
            for item, planned in self.planned.items()
            if planned.declaration
        }
        return self._relatives.notes(selected)

    def is_stored(self, task: str) -> bool:
        return self._open_store().runs.stored_id(task) in self.stored

    def expand(self, metafunc: pytest.Metafunc) -> None:
        declaration: Declaration | None = getattr(metafunc.function, DECLARATION, None)
        try:
            if declaration:
                self._expand_task(metafunc, declaration)
            else:
                self._repeat(metafunc)
        except Error as error:
            raise Error(f"{metafunc.definition.name}: {error}") from None

    def _expand_task(self, metafunc: pytest.Metafunc, declaration: Declaration) -> None:
        standing = _standing(metafunc.definition, declaration.standing)
        declared = replace(declaration, standing=standing)
        prototypes = declared.prototypes(self._settings, self._open_store)
        prototypes = self._relatives.added_to(
            prototypes, declaration, lambda: self._helpers(metafunc)
        )
        self.declared_files.update(declaration.declared_files)
        for tag in {tag for prototype in prototypes for tag in prototype.task.record.tags}:
            self._mark(tag)
        if len(prototypes) == 1 and not prototypes[0].label:
            self._sole[id(declaration)] = prototypes[0]
        else:
            metafunc.fixturenames.append(PARAMETER)
            labelled = [pytest.param(one, id=one.label or _NO_LABEL) for one in prototypes]
            metafunc.parametrize(PARAMETER, labelled)

    def _helpers(self, metafunc: pytest.Metafunc) -> list[object]:
        """Where a body can find checks without naming a global: its class and its fixtures."""
        manager: Any = self._config.pluginmanager.get_plugin("funcmanage")
        found = (manager.getfixturedefs(n, metafunc.definition) for n in metafunc.fixturenames)
        methods = vars(metafunc.cls).items() if metafunc.cls else ()
        return [
            *(method for name, method in methods if not name.startswith("test")),
            *(definitions[-1].func for definitions in found if definitions),
        ]

    def _repeat(self, metafunc: pytest.Metafunc) -> None:
        """An item for each trial, so that each has fresh fixtures."""
        node = metafunc.definition.nodeid
        record = _standing(metafunc.definition, Standing()).record(self._settings)
        for tag in record.tags:
            self._mark(tag)
        earlier = [t.trials for t in self.stored.values() if t.id.partition("[")[0] == node]
        if (trials := max(earlier, default=record.trials)) > 1:
            metafunc.fixturenames.append(PARAMETER)
            metafunc.parametrize(PARAMETER, range(1, trials + 1), ids="trial-{}".format)

    def plan(self, items: Sequence[pytest.Item]) -> None:
        """Before any item is deselected, since the marks given here may decide that."""
        repeated: dict[str, Task] = {}
        for item in items:
            if not isinstance(item, pytest.Function) or not item.get_closest_marker(MARK):
                continue
            declaration = getattr(item.function, DECLARATION, None)
            if declaration:
                planned = self._plan_task(item, declaration)
            else:
                number = parameters(item).get(PARAMETER, 0)
                id = _without_label(item.nodeid, f"trial-{number}") if number else item.nodeid
                if id not in repeated:
                    repeated[id] = ordinary_task(item, id, self._settings)
                planned = Planned(repeated[id], number=int(str(number)) or 1)
            record = planned.task.record
            for name in filter(None, (record.severity, record.scope, *record.tags)):
                item.add_marker(self._mark(name))
            self.planned[item] = planned
            self.collected.add(record.id)

    def _plan_task(self, item: pytest.Function, declaration: Declaration) -> Planned:
        given = dict(parameters(item))
        prototype = given.pop(PARAMETER, None) or self._sole[id(declaration)]
        assert isinstance(prototype, Prototype)
        record = replace(prototype.task.record, id=item.nodeid)
        if prototype.label != prototype.family_label or prototype.has_relatives:
            record.family = f"{item.nodeid.partition('[')[0]}[{prototype.family_label}]"
        if given:  # pytest's own parameters reach the agent only through fixtures
            record.fingerprints = record.fingerprints | {"parameters": fingerprints.of_code(given)}
        return Planned(replace(prototype.task, record=record), declaration, prototype)

    def _mark(self, name: str) -> pytest.MarkDecorator:
        if name not in self._marks:
            word = re.sub(r"[^\w.+-]+", "_", name).strip("_")
            if not word or word in _PYTESTS_MARKS:
                raise Error(f"The tag {name!r} cannot be used as a pytest mark. Rename it.")
            self._config.addinivalue_line("markers", f"{word}: selects evalpyramid tasks")
            self._marks[name] = getattr(pytest.mark, word)
        return self._marks[name]

    def settle(self, items: Sequence[pytest.Item]) -> None:
        """Keep only what will run, now that selection is over."""
        by_task: dict[str, list[Planned]] = defaultdict(list)
        repeats = sum(one.declaration is None for one in self.planned.values())
        self.planned = {item: self.planned[item] for item in items if item in self.planned}
        self.deselected_repeats = repeats > sum(not p.declaration for p in self.planned.values())
        for item, planned in list(self.planned.items()):
            if will_skip(item):
                del self.planned[item]
                continue
            by_task[planned.task.record.id].append(planned)
            record = planned.task.record
            if (record.min_pass_rate is None or record.swept) and _holds(item, "xfail"):
                record.min_pass_rate = 0.0
        for group in by_task.values():
            if group[0].declaration is None and not self._continued:
                group[0].task.record.trials = len(group)
                for number, planned in enumerate(sorted(group, key=lambda one: one.number), 1):
                    planned.number = number


def parameters(item: pytest.Item) -> dict[str, object]:
    callspec = getattr(item, "callspec", None)
    return callspec.params if callspec else {}


def ordinary_task(item: pytest.Function, id: str, settings: Settings) -> Task:
    record = _standing(item, Standing()).record(settings)
    record.id = id
    given = {name: value for name, value in parameters(item).items() if name != PARAMETER}
    record.case = {name: encode_or_missing(value) for name, value in given.items()}
    record.fingerprints = {
        "checks": fingerprint([fingerprints.of_test(item.function)[0], record.case])
    }
    return Task(record)


def _standing(node: pytest.Item, declared: Standing) -> Standing:
    """Marks on the test, its class or its module fill in what the task itself leaves open."""
    standing = Standing()
    marks = [mark for mark in node.iter_markers(MARK) if mark.args or mark.kwargs]
    for mark in reversed(marks):
        if mark.args:
            raise Error(f"The {MARK} mark takes keywords, as {MARK}(trials=5).")
        for name in mark.kwargs.keys() - STANDING_OPTIONS:
            raise Error(
                f"The {MARK} mark has no option {name!r}. {choices(name, STANDING_OPTIONS)}"
            )
        standing = standing.overridden(mark.kwargs)
    own = {name: value for name, value in vars(declared).items() if value != "normal"}
    return standing.overridden(own)


def _without_label(node: str, label: str) -> str:
    return re.sub(rf"\[{label}\]$|-{label}(?=\]$)", "", node)


def _conditions(item: pytest.Item, name: str) -> list[object]:
    return [
        condition
        for mark in item.iter_markers(name)
        for condition in mark.args or [mark.kwargs.get("condition", True)]
    ]


def _holds(item: pytest.Item, name: str) -> bool:
    return any(
        not isinstance(condition, str) and condition for condition in _conditions(item, name)
    )


def will_skip(item: pytest.Item) -> bool:
    not_run = any(mark.kwargs.get("run") is False for mark in item.iter_markers("xfail"))
    skipped = item.get_closest_marker("skip") is not None or _holds(item, "skipif")
    return skipped or (not_run and _holds(item, "xfail"))


def may_skip(item: pytest.Item) -> bool:
    """Only pytest can evaluate a condition that is written as a string."""
    return any(isinstance(condition, str) for condition in _conditions(item, "skipif"))
