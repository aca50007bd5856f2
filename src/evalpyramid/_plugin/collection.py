"""From pytest's items to tasks: one item for each task, and marks to select them by."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

from evalpyramid._engine.run import Run
from evalpyramid._errors import Error, choices
from evalpyramid._plugin import MARK, compat
from evalpyramid._records.describe import counted
from evalpyramid._tasks.declaration import Declaration
from evalpyramid._tasks.derived import DerivedTasks
from evalpyramid._tasks.task import OPTION_NAMES, Task, TaskOptions

DECLARATION = "evalpyramid_declaration"  # the attribute of a decorated test
PARAMETER = "evalpyramid_task"  # holds an item's task, or the number of an ordinary test's trial
_PYTESTS_MARKS = ("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", MARK)


@dataclass
class Place:
    """An item's place in the run. An ordinary test that is repeated has an item for each trial."""

    task: Task
    number: int = 1


class Collection:
    """The tasks among the items that pytest collects."""

    def __init__(self, config: pytest.Config, run: Run) -> None:
        self.places: dict[pytest.Item, Place] = {}
        self.declared_files: set[Path] = set()
        self.broken = False  # a file with tasks could not be collected
        self._config = config
        self._run = run
        self._collected: set[str] = set()  # the ids of tasks, selected or not
        self._deselected_repeats = False
        self._sole: dict[int, Task] = {}  # by the id of a declaration that makes only one
        self._marks: dict[str, pytest.MarkDecorator] = {}

    @property
    def tasks(self) -> list[Task]:
        return list({place.task.record.id: place.task for place in self.places.values()}.values())

    def declared_task(self, item: pytest.Item | None) -> Task | None:
        place = self.places.get(item) if item else None
        return place.task if place and not place.task.is_ordinary else None

    @cached_property
    def _derived(self) -> DerivedTasks:
        settings, mode = self._run.settings, self._run.mode
        return DerivedTasks(
            sweeps=settings.sweep or any(task.swept for task in mode.stored.values()),
            seed=settings.seed or 0,
            recorded_tools=mode.recorded_tools(),
        )

    def notes(self) -> Iterator[str]:
        """What the selected tasks were asked to do and cannot."""
        names = {
            place.task.test: item.name.partition("[")[0] for item, place in self.places.items()
        }
        return self._derived.notes(names)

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
        run, marked = self._run, _marked_options(metafunc.definition)
        tasks = declaration.tasks(marked, run.settings, run.open_store)
        tasks = [*self._derived.added_to(tasks, declaration.rephrasing, lambda: _helpers(metafunc))]
        self.declared_files.update(declaration.declared_files)
        for tag in {tag for task in tasks for tag in task.record.tags}:
            self._mark(tag)
        if len(tasks) == 1 and not tasks[0].label:
            self._sole[id(declaration)] = tasks[0]
        else:
            metafunc.fixturenames.append(PARAMETER)
            labelled = [pytest.param(task, id=task.label or compat.NO_LABEL) for task in tasks]
            metafunc.parametrize(PARAMETER, labelled)

    def _repeat(self, metafunc: pytest.Metafunc) -> None:
        """An item for each trial, so that each has fresh fixtures."""
        node = metafunc.definition.nodeid
        record = _marked_options(metafunc.definition).record(self._run.settings)
        for tag in record.tags:
            self._mark(tag)
        earlier = [t.trials for id, t in self._run.mode.stored.items() if id.split("[")[0] == node]
        if (trials := max(earlier, default=record.trials)) > 1:
            metafunc.fixturenames.append(PARAMETER)
            metafunc.parametrize(PARAMETER, range(1, trials + 1), ids="trial-{}".format)

    def place(self, items: Sequence[pytest.Item]) -> None:
        """Before any item is deselected, since the marks given here may decide that."""
        repeated: dict[str, Task] = {}
        for item in items:
            if not isinstance(item, pytest.Function) or not item.get_closest_marker(MARK):
                continue
            given = dict(compat.parameters(item))
            ours = given.pop(PARAMETER, None)
            if declaration := getattr(item.function, DECLARATION, None):
                task = ours if isinstance(ours, Task) else self._sole[id(declaration)]
                place = Place(task.named(item.nodeid, given))
            else:
                node = re.sub(rf"\[trial-{ours}\]$|-trial-{ours}(?=\]$)", "", item.nodeid)
                if node not in repeated:
                    repeated[node] = self._ordinary_task(item, node)
                place = Place(repeated[node], ours if isinstance(ours, int) else 1)
            record = place.task.record
            for name in filter(None, (record.severity, record.scope, *record.tags)):
                item.add_marker(self._mark(name))
            self.places[item] = place
            self._collected.add(record.id)

    def place_unmarked(self, item: pytest.Function) -> Place:
        """Without the mark it stays an ordinary test, which fails the run whenever it fails."""
        place = self.places[item] = Place(self._ordinary_task(item, item.nodeid))
        record = place.task.record
        record.trials, record.min_pass_rate = 1, 0.0 if item.get_closest_marker("xfail") else 1.0
        return place

    def _ordinary_task(self, item: pytest.Function, id: str) -> Task:
        given = {k: value for k, value in compat.parameters(item).items() if k != PARAMETER}
        record = _marked_options(item).record(self._run.settings, id)
        return Task.of_ordinary_test(item.function, record, given)

    def _mark(self, name: str) -> pytest.MarkDecorator:
        if name not in self._marks:
            word = re.sub(r"[^\w.+-]+", "_", name).strip("_")
            if not word or word in _PYTESTS_MARKS:
                raise Error(f"The tag {name!r} cannot be used as a pytest mark. Rename it.")
            self._config.addinivalue_line("markers", f"{word}: selects evalpyramid tasks")
            self._marks[name] = getattr(pytest.mark, word)
        return self._marks[name]

    def is_wanted(self, item: pytest.Item) -> bool:
        """Whether a run that goes on from a stored one has anything to do for the item."""
        run, place = self._run, self.places.get(item)
        id = place.task.record.id if place else item.nodeid
        if run.open_store().runs.stored_id(id) not in run.mode.stored:
            return place is None
        if place is None and isinstance(item, pytest.Function):
            place = self.place_unmarked(item)
        return not (place and place.task.is_ordinary) or bool(
            run.work_for(place.task, place.number)
        )

    def settle(self, items: Sequence[pytest.Item]) -> None:
        """Keep only what will run, now that selection is over."""
        selected = {item: self.places[item] for item in items if item in self.places}
        left = (place for item, place in self.places.items() if item not in selected)
        self._deselected_repeats = any(place.task.is_ordinary for place in left)
        self.places = {item: place for item, place in selected.items() if not will_skip(item)}
        repeats: dict[str, list[Place]] = defaultdict(list)
        for item, place in self.places.items():
            record = place.task.record
            if (record.min_pass_rate is None or record.swept) and _holds(item, "xfail"):
                record.min_pass_rate = 0.0
            if place.task.is_ordinary and not self._run.mode.continued:
                repeats[record.id].append(place)
        for places in repeats.values():
            places[0].task.record.trials = len(places)
            for number, place in enumerate(sorted(places, key=lambda one: one.number), 1):
                place.number = number

    def partial(self) -> str | None:
        """How the selection falls short of the suite."""
        config, selected, known = self._config, len(self.tasks), len(self._collected)
        if config.args_source == pytest.Config.ArgsSource.ARGS:
            known += self._uncollected()
        if known > selected:
            return f"{selected:,} of {counted(known, 'task')}"
        picked = any("::" in argument for argument in config.args) or config.getoption("lf", False)
        return "tests were picked one by one" if picked or self._deselected_repeats else None

    def _uncollected(self) -> int:
        """How many tasks earlier runs had in files that still exist, but were not collected."""
        runs, known = self._run.open_store(create=True).runs, set[str]()
        for run in runs.all(limit=5):
            if run.origin == "pytest":
                known.update(runs.task_ids(run.id))
                if not run.partial:
                    break
        files = [task.partition("::")[0] for task in known]
        absent = set(files) - {task.partition("::")[0] for task in self._collected}
        absent = {file for file in absent if (self._config.rootpath / file).is_file()}
        return sum(file in absent for file in files)


def _helpers(metafunc: pytest.Metafunc) -> list[object]:
    """Where a body can find checks without naming a global: its class and its fixtures."""
    found = (compat.fixture_definition(metafunc.definition, n) for n in metafunc.fixturenames)
    methods = vars(metafunc.cls).items() if metafunc.cls else ()
    return [
        *(method for name, method in methods if not name.startswith("test")),
        *(definition.func for definition in found if definition),
    ]


def _marked_options(node: pytest.Item) -> TaskOptions:
    """From marks on the test, its class and its module. The nearest wins."""
    options = TaskOptions()
    for mark in reversed([*node.iter_markers(MARK)]):
        if mark.args:
            raise Error(f"The {MARK} mark takes keywords, as {MARK}(trials=5).")
        for name in mark.kwargs.keys() - OPTION_NAMES:
            raise Error(f"The {MARK} mark has no option {name!r}. {choices(name, OPTION_NAMES)}")
        options = options.overridden(mark.kwargs)
    return options


def _holds(item: pytest.Item, mark: str) -> bool:
    return any(not isinstance(one, str) and one for one in compat.conditions(item, mark))


def will_skip(item: pytest.Item) -> bool:
    not_run = any(mark.kwargs.get("run") is False for mark in item.iter_markers("xfail"))
    skipped = item.get_closest_marker("skip") is not None or _holds(item, "skipif")
    return skipped or (not_run and _holds(item, "xfail"))
