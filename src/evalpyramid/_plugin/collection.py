"""From pytest's items to tasks: one item for each task, and marks to select them by."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pytest

from evalpyramid._engine.accounting import Selection
from evalpyramid._engine.run import Run
from evalpyramid._errors import Error, StoreError, choices
from evalpyramid._grading.trial import Trial
from evalpyramid._introspection import fingerprints
from evalpyramid._introspection.functions import RunFinder
from evalpyramid._plugin import MARK, compat, selects_every_task
from evalpyramid._plugin.unrun import marked_critical, uncollected
from evalpyramid._records.cases import says_critical
from evalpyramid._records.describe import counted
from evalpyramid._records.evidence import THE_MODEL
from evalpyramid._records.runs import Skip, TaskRecord
from evalpyramid._settings import store_folder
from evalpyramid._store.store import Store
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
        self.skipping: dict[pytest.Item, Place] = {}  # selected, but a mark will skip them
        self.skipped_modules: dict[str, bool] = {}  # with tasks, and whether one is critical
        self.refusals: dict[pytest.Item, str] = {}  # why an item cannot be run as it asks
        self._declared_files: set[Path] = set()
        run.today.declared_files = self._declared_files
        options = compat.projects_options(config).items()
        run.today.inputs.options = {flag: fingerprints.of_code(value) for flag, value in options}
        self.broken = False  # a file with tasks could not be collected
        self._config = config
        self._run = run
        self._collected: set[str] = set()  # the ids of tasks, selected or not
        self._found: list[pytest.Item] = []
        self._modules: dict[str, pytest.Collector] = {}  # that define tasks
        self._declarations: set[int] = set()  # the ids of those that pytest took for tests
        self._selected: set[pytest.Item] = set()
        self._deselected_repeats = False
        self._sole: dict[int, Task] = {}  # by the id of a declaration that makes only one
        self._marks: dict[str, pytest.MarkDecorator] = {}

    @property
    def tasks(self) -> list[Task]:
        return list({place.task.record.id: place.task for place in self.places.values()}.values())

    @property
    def needs_decision(self) -> bool:
        """Even if no task will run. Skipping them all is no way past a gate or a critical task."""
        modules = self.skipped_modules if selects_every_task(self._config) else {}
        critical = [
            *modules.values(),
            *(skip.critical for skip in self._run.untried),
            *(one.task.record.critical for one in self.skipping.values()),
        ]
        skipped = any(critical) or (critical and self._run.has_gate)
        return bool(self.places or self.broken or self._run.mode.earlier or skipped)

    def found(self, nodes: Iterable[object], module: pytest.Collector | None = None) -> None:
        """What a collector holds, before the arguments or any option have picked from it."""
        tests = [node for node in nodes if isinstance(node, pytest.Function)]
        self._found += tests
        self._declarations.update(id(getattr(test.function, DECLARATION, None)) for test in tests)
        if module:
            self._modules[module.nodeid] = module

    def declared_task(self, item: pytest.Item | None) -> Task | None:
        place = self.places.get(item) if item else None
        return place.task if place and not place.task.is_ordinary else None

    @cached_property
    def _derived(self) -> DerivedTasks:
        settings, mode = self._run.settings, self._run.mode
        of_model = {t.swept.startswith(f"{THE_MODEL} ") for t in mode.stored.values() if t.swept}
        return DerivedTasks(
            sweeps=settings.sweep or False in of_model,
            sweeps_model=settings.sweep_model or True in of_model,
            attacks=settings.attack or any(task.is_attack for task in mode.stored.values()),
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
                self._declarations.add(id(declaration))
                self._expand_task(metafunc, declaration)
            else:
                self._repeat(metafunc)
        except Error as error:
            raise Error(f"{metafunc.definition.name}: {error}") from None

    def _expand_task(self, metafunc: pytest.Metafunc, declaration: Declaration) -> None:
        run, marked = self._run, _marked_options(metafunc.definition)
        tasks = declaration.tasks(marked, run.settings, run.open_store_of_recorded)
        tasks = [
            *self._derived.added_to(
                tasks, declaration.rephrasing, lambda: _helpers(metafunc.definition)
            )
        ]
        self._declared_files.update(declaration.declared_files)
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
        marked = _marked_options(metafunc.definition)
        record = marked.record(self._run.settings)
        for tag in record.tags:
            self._mark(tag)
        earlier = [t.trials for id, t in self._run.mode.stored.items() if id.split("[")[0] == node]
        if metafunc.definition.get_closest_marker(MARK) and not marked.trials:
            recorded = self._run.baseline_trials.items()
            earlier += [trials for id, trials in recorded if id.split("[")[0] == node]
        as_stored = earlier and not self._run.mode.calls_agents
        if (trials := max(earlier if as_stored else [*earlier, record.trials])) > 1:
            metafunc.fixturenames.append(PARAMETER)
            metafunc.parametrize(PARAMETER, range(1, trials + 1), ids="trial-{}".format)

    def place(self, items: Sequence[pytest.Item]) -> None:
        """Before any item is deselected, since the marks given here may decide that."""
        repeated: dict[str, Task] = {}
        for item in items:
            if not isinstance(item, pytest.Function) or not item.get_closest_marker(MARK):
                continue
            if compat.is_unittest(item) and (refusal := self._refusal_in_unittest(item)):
                self.refusals[item] = refusal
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
            place.task.constants = _constants(item)
            record = place.task.record
            _heed_critical(item, record)
            for name in filter(None, (record.severity, record.scope, *record.tags)):
                item.add_marker(self._mark(name))
            self.places[item] = place
            self._collected.add(record.id)

    def _refusal_in_unittest(self, item: pytest.Function) -> str | None:
        """pytest makes just one item of such a method, and tells no plugin beforehand."""
        repeats = _marked_options(item).record(self._run.settings).trials > 1
        if not repeats and not hasattr(item.function, DECLARATION):
            return None
        return (
            f"{item.name} is in a unittest.TestCase, whose methods pytest cannot give cases or "
            "trials. Move it to a plain class or function, or call ep.run() in it, with no mark."
        )

    def place_unmarked(self, item: pytest.Function) -> Place:
        """Without the mark it stays an ordinary test, which fails the run whenever it fails."""
        place = self.places[item] = Place(self._ordinary_task(item, item.nodeid))
        place.task.constants = _constants(item)
        record = place.task.record
        record.trials, record.min_pass_rate = 1, 1.0
        _heed_critical(item, record)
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
        if not self._is_stored(id):
            if place is None or self._was_left_out(item):
                return place is None
            if not run.mode.calls_agents:
                why = "it is newer than the run, and a re-grade calls no agent"
                run.untried.append(Skip(id, why, "task", place.task.record.critical))
            return run.mode.calls_agents and run.mode.takes(place.task, place.number)
        if place is None and isinstance(item, pytest.Function):
            place = self.place_unmarked(item)
        return place is None or run.mode.takes(place.task, place.number)

    def _is_stored(self, task: str) -> bool:
        stored = self._run.mode.stored
        return bool(stored) and self._run.open_store().runs.stored_id(task) in stored

    @cached_property
    def _first_selection(self) -> tuple[list[str], set[str]] | None:
        earlier = self._run.mode.earlier
        chosen = earlier and self._run.open_store().selections.get(earlier.id)
        return (chosen["paths"], set(chosen["left_out"])) if chosen else None

    def _was_left_out(self, item: pytest.Item) -> bool:
        """On purpose, when the run began. Any other task that it lacks is new."""
        if self._first_selection is None:  # format 1 did not say which
            return bool(self._run.mode.earlier and self._run.mode.earlier.partial)
        paths, left_out = self._first_selection
        root, redactor = self._config.rootpath, self._run.open_store().redactor
        searched = not paths or any(item.path.is_relative_to(root / path) for path in paths)
        return not searched or redactor.text(item.nodeid) in left_out

    def settle(self, items: Sequence[pytest.Item]) -> None:
        """Keep only what will run, now that selection is over."""
        self._selected = set(items)
        for item, place in self.places.items():
            _heed_critical(item, place.task.record)  # a plugin may have marked it since
        self._run.today.collected = [task for task in self.tasks if not task.is_ordinary]
        self._run.untried += self._never_collected()
        selected = {item: self.places[item] for item in items if item in self.places}
        left = (place for item, place in self.places.items() if item not in selected)
        self._deselected_repeats = any(place.task.is_ordinary for place in left)
        self.skipping = {item: place for item, place in selected.items() if will_skip(item)}
        self.places = {item: place for item, place in selected.items() if item not in self.skipping}
        repeats: dict[str, list[Place]] = defaultdict(list)
        for item, place in self.places.items():
            record = place.task.record
            if compat.expects_failure(item):
                place.task.expect_failure()
            if place.task.is_ordinary and not self._is_stored(record.id):
                repeats[record.id].append(place)
        for places in repeats.values():
            places[0].task.record.trials = len(places)
            for number, place in enumerate(sorted(places, key=lambda one: one.number), 1):
                place.number = number

    def _never_collected(self) -> list[Skip]:
        """A selection that narrows a module down is taken to leave them out on purpose."""
        config = self._config
        if any("::" in argument for argument in config.args):
            return []  # pytest has not looked into every class
        lost = [s for one in self._modules.values() for s in uncollected(one, self._declarations)]
        lost = [s for s in lost if not s.node.startswith(tuple(config.option.deselect or ()))]
        # With -m critical, those are the very ones that are wanted.
        wanted = selects_every_task(config) or config.option.markexpr.strip("() ") == "critical"
        return lost if wanted else [replace(skip, critical=False) for skip in lost]

    def selection(self) -> Selection:
        config, paths = self._config, []
        if by_paths := config.args_source == pytest.Config.ArgsSource.ARGS:
            given = (config.invocation_params.dir / one.partition("::")[0] for one in config.args)
            paths = [os.path.relpath(path, config.rootpath) for path in given if path.exists()]
        others = [item for item in self._found if item not in self._selected]
        left_out = [item.nodeid for item in others if item.get_closest_marker(MARK)]
        unmarked = {item.nodeid for item in unmarked_tasks(config, others)}
        return Selection(self._partial(unmarked, by_paths), paths, left_out)

    def _partial(self, unmarked: set[str], by_paths: bool) -> str | None:
        config, mode = self._config, self._run.mode
        stored = mode.stored if mode.continued else {}

        def is_new(task: str) -> bool:
            return not (stored and self._is_stored(task))

        selected = {one.task.record.id for one in (*self.places.values(), *self.skipping.values())}
        selected |= {skip.node for skip in self._run.untried if skip.kind == "task"}
        missing = sum(is_new(id) for id in (self._collected | unmarked) - selected)
        missing += self._uncollected() if by_paths and not stored else 0
        if missing:
            count = len(stored) + sum(map(is_new, selected))
            return f"{count:,} of {counted(count + missing, 'task')}"
        picked = any("::" in argument for argument in config.args) or config.getoption("lf", False)
        picked = (picked or self._deselected_repeats) and not stored
        return "tests were picked one by one" if picked else None

    def _uncollected(self) -> int:
        """How many tasks earlier runs had in files that still exist, but were not collected."""
        known = _earlier_tasks(self._config)
        files = [task.partition("::")[0] for task in known]
        absent = set(files) - {task.partition("::")[0] for task in self._collected}
        absent = {file for file in absent if (self._config.rootpath / file).is_file()}
        return sum(file in absent for file in files)


def _earlier_tasks(config: pytest.Config) -> set[str]:
    """Those of the last runs, back to one of the whole suite."""
    known: set[str] = set()
    with contextlib.suppress(StoreError), Store(store_folder(config.rootpath)) as store:
        for run in store.runs.all(limit=5):
            if run.origin == "pytest":
                known.update(store.runs.task_ids(run.id))
                if not run.partial:
                    break
    return known


def unmarked_tasks(config: pytest.Config, items: Sequence[pytest.Item]) -> list[pytest.Item]:
    """The tests with no mark that have called `ep.run` before, or whose code can reach it."""
    plain = [i for i in items if isinstance(i, pytest.Function) and not i.get_closest_marker(MARK)]
    known, finder = _earlier_tasks(config) if plain else set(), RunFinder()
    return [i for i in plain if i.nodeid in known or finder.reaches([i.function, *_helpers(i)])]


def names_ep_run(item: pytest.Item) -> bool:
    """In its code, its helpers or its fixtures. A trial that its module holds counts too."""
    if not isinstance(item, pytest.Function):
        return False
    shared = (item.function.__globals__.get(name) for name in item.function.__code__.co_names)
    has_a_trial = any(type(value) is Trial for value in shared)
    return has_a_trial or RunFinder().reaches([item.function, *_helpers(item)])


def _helpers(test: pytest.Function) -> list[object]:
    """What a test can call without naming a global: its class's methods and its fixtures."""
    found = (compat.fixture_definition(test, name) for name in test.fixturenames)
    members = (vars(base).items() for base in test.cls.__mro__[:-1]) if test.cls else ()
    return [
        *(member for own in members for name, member in own if not name.startswith("test")),
        *(definition.func for definition in found if definition),
    ]


def _constants(item: pytest.Function) -> dict[str, object]:
    """Its parameters that pass through no fixture, and its class."""
    given = {name: value for name, value in compat.parameters(item).items() if name != PARAMETER}
    direct = {k: v for k, v in given.items() if compat.fixture_definition(item, k) is None}
    return direct | ({"self": item.cls, "cls": item.cls} if item.cls else {})


def _heed_critical(item: pytest.Item, record: TaskRecord) -> None:
    """What `-m critical` selects is critical."""
    if marked_critical(item.iter_markers()) or says_critical({"tags": record.tags}):
        record.severity = "critical"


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


def will_skip(item: pytest.Item) -> bool:
    """A condition that is a string is left to pytest, which reads it when the test's turn comes."""
    holds = (one and not isinstance(one, str) for one in compat.conditions(item, "skipif"))
    skipped = item.get_closest_marker("skip") is not None or any(holds)
    return skipped or compat.expects_failure(item, unrun=True)
