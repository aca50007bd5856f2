"""What `@ep.task` was told, checked, and spelt out as one task per case and variant."""

import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any

from evalpyramid._environment.faults import Fault, ModelFault, attacks_in, needed
from evalpyramid._errors import Error, Unknown, choices
from evalpyramid._introspection import fingerprints, portable
from evalpyramid._records.cases import says_critical
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.values import decode, encode_or_missing, fingerprint
from evalpyramid._running.job import (
    DEFAULT_MAX_CALLS,
    Agent,
    Job,
    Replay,
    describe_script,
    script_of,
)
from evalpyramid._settings import COUNT, POSITIVE, SWITCH, TEXT, Settings, validate
from evalpyramid._store.store import Store
from evalpyramid._tasks.controls import Controls
from evalpyramid._tasks.task import Source, Task, TaskOptions
from evalpyramid._tasks.variations import Rephrasing

REPLAYED = "replayed"  # the tag of a task that has a recording of its own

DependsOn = Mapping[str, Any] | Callable[[Mapping[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class Declaration:
    """The arguments of one `@ep.task`, and the test under it."""

    function: Callable[..., Any]
    cases: Sequence[Mapping[str, Any]]
    options: TaskOptions
    agents: Mapping[str | None, Agent] = field(default_factory=dict)  # by variant
    env: Callable[..., Any] | None = None
    state_column: str | None = None
    faults: Sequence[Fault] = ()
    timeout: float | None = None
    max_calls: int = DEFAULT_MAX_CALLS
    model: Any = None
    depends_on: DependsOn = field(default_factory=dict)
    case_file: Path | None = None
    recorded: str | None = None
    rephrasing: Rephrasing = field(default_factory=Rephrasing)
    controls: Controls = field(default_factory=Controls)
    isolate: bool | None = None
    forbidden: Sequence[str] = ()
    recording: tuple[Path, Evidence] | None = None  # its file, and what that holds

    def __post_init__(self) -> None:
        check_trial_options(self.env, self.faults, self.timeout, self.max_calls, self.forbidden)
        validate("state_column", self.state_column, TEXT)
        validate("isolate", self.isolate, SWITCH)
        validate("recorded", self.recorded, TEXT)
        if self.state_column and self.env is None:
            raise Error("state_column names a starting state, but there is no env to take it.")
        if self.recorded and (self.rephrasing.wanted or self.controls.solution):
            raise Error("recorded= runs no agent, so rephrase= and solution= do not apply.")
        of_model = any(isinstance(fault, ModelFault) for fault in self.faults)
        if self.recording and (self.recorded or self.rephrasing.wanted or of_model):
            raise Error(
                "recording= fixes what the model is asked and says, so recorded=, rephrase= and "
                "ep.model_fault do not apply."
            )
        self._dependencies  # noqa: B018

    @cached_property
    def _dependencies(self) -> list[Mapping[str, Any]]:
        """One for each case, or one for them all."""
        given = self.depends_on
        found = [given(case) for case in self.cases] if callable(given) else [given]
        if not all(isinstance(one, Mapping) for one in found):
            raise Error(
                'depends_on takes names and values, as {"prompt": Path("prompt.md")}, or a '
                "function that gives them for a case."
            )
        return found

    def _files_in(self, dependencies: Mapping[str, Any]) -> list[Path]:
        values = [self._of_variant(v, name) for v in dependencies.values() for name in self.agents]
        return [locate(value, self.function) for value in values if isinstance(value, Path)]

    @cached_property
    def env_fixtures(self) -> list[str]:
        """The parameters of `env` that have no default, and that no starting state gives."""
        try:
            parameters = inspect.signature(self.env).parameters.values() if self.env else []
            given = {name for case in self.cases for name in self._starting_state(case) or ()}
        except (ValueError, Error):  # it has no signature; or the case's own task will say so
            return []
        named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        return [p.name for p in named if p.default is p.empty and p.name not in given]

    @property
    def declared_files(self) -> list[Path]:
        paths = [path for one in self._dependencies for path in self._files_in(one)]
        files = [file for path in paths for file in fingerprints.files_under(path)]
        named = self.case_file, self.recording and self.recording[0]
        return [*files, *filter(None, named), *self.rephrasing.files]

    def tasks(
        self, marked: TaskOptions, settings: Settings, open_store: Callable[[], Store]
    ) -> list[Task]:
        """Without their ids. `marked` fills in what the declaration leaves open."""
        options = marked.overridden({k: v for k, v in vars(self.options).items() if v != "normal"})
        if self.recorded:
            return list(self._recorded(self.recorded, options, settings, open_store()))
        shared = {variant: self._fingerprints(variant, settings) for variant in self.agents}
        by_case = cycle(
            {v: found | self._declared(one, v, found) for v, found in shared.items()}
            for one in self._dependencies
        )
        tasks, names_files = [], any(map(self._files_in, self._dependencies))
        for case, label in zip(self.cases, _labels(self.cases), strict=True):
            try:
                tasks += [
                    self._task(case, label, *one, options, settings)
                    for one in next(by_case).items()
                ]
            except Error as error:
                raise Error(f"Case {label!r}: {error}" if label else str(error)) from None
        for task in tasks:
            task.names_files = names_files
        return tasks

    def _task(
        self,
        case: Mapping[str, Any],
        label: str,
        variant: str | None,
        shared: dict[str, str],
        options: TaskOptions,
        settings: Settings,
    ) -> Task:
        if "input" not in case:
            raise Error("It has no input. Give each case an 'input': the message for the agent.")
        agent, state = self.agents[variant], self._starting_state(case)
        timeout = self.timeout or settings.timeout
        script, forbidden = script_of(case["input"]), sorted(self.forbidden)
        job = Job(
            agent,
            script,
            timeout,
            self.env,
            state,
            self.faults,
            self.max_calls,
            forbidden=forbidden,
        )
        options = options.overridden(case)
        record = options.record(settings)
        if self.recording:
            path, recorded = self.recording
            job = replace(job, replay=Replay([recorded], path.name, settings.replay_patterns))
            record.tags.append(REPLAYED)
        record.severity = "critical" if says_critical(case) else record.severity
        record.input = describe_script(job.script)
        record.case = {str(k): encode_or_missing(v) for k, v in case.items() if k != "input"}
        record.variant, record.agent = variant, agent.name
        record.intercepts, record.forbidden = agent.intercepts(), forbidden
        record.model = self._of_variant(self.model, variant)
        record.scripted = agent.scripted or (record.model or "").startswith("scripted")
        record.faults = [fault.tool for fault in self.faults]
        record.needed_faults = needed(job.faults)
        record.planted = [attack.text for attack in attacks_in(self.faults)]
        record.fingerprints = {
            "input": portable.combined([record.input, state and fingerprints.of_code(state)]),
            **shared,
            "checks": portable.combined([self._test[0], record.case]),
        }
        if hasattr(self.env, "is_a_workspace"):  # a case may name other folders
            record.fingerprints["workspace"] = self.env.describe(**state or {}) or ""  # type: ignore[union-attr]
        task = Task(record, self.function, job, None, case, self.controls, label)
        task.label = "-".join(filter(None, (label, variant)))
        task.isolate, task.env_fixtures = self.isolate, self.env_fixtures
        task.in_family = task.label != label
        task.open_count = not (options.trials or settings.trials or settings.repeat)
        return task

    @cached_property
    def _test(self) -> tuple[str, str]:
        return fingerprints.of_test(self.function)

    def _fingerprints(self, variant: str | None, settings: Settings) -> dict[str, str]:
        limits: list[object] = [self.timeout or settings.timeout, self.max_calls, settings.seed]
        limits += [sorted(self.forbidden)] if self.forbidden else []
        limits += [fingerprint(self.recording[1])] if self.recording else []
        found = {
            "agent": portable.combined(
                [fingerprints.of_code(self.agents[variant].target), self._test[1]]
            ),
            "environment": portable.combined(
                [*map(fingerprints.of_code, (self.env, *self.faults)), limits]
            ),
        }
        if (model := self._of_variant(self.model, variant)) is not None:
            validate("model", model, TEXT)
            found["model"] = fingerprint(model)
        return found

    def _declared(
        self, dependencies: Mapping[str, Any], variant: str | None, taken: Mapping[str, str]
    ) -> dict[str, str]:
        found = {}
        for name, given in dependencies.items():
            value = self._of_variant(given, variant)
            value = locate(value, self.function) if isinstance(value, Path) else value
            key = f"{name} (declared)" if name in (*taken, "input", "checks") else str(name)
            found[key] = fingerprints.of_dependency(name, value)
        return found

    def _of_variant(self, value: Any, variant: str | None) -> Any:
        """A mapping from the variants' names holds one value for each."""
        by_variant = variant and isinstance(value, Mapping) and value.keys() <= self.agents.keys()
        return value.get(variant) if by_variant else value

    def _starting_state(self, case: Mapping[str, Any]) -> Mapping[str, Any] | None:
        column = self.state_column
        if column is None:
            return None
        if not any(column in other for other in self.cases):
            raise Error(f"No case has the state_column {column!r}. {choices(column, case)}")
        state = case.get(column) or None
        try:
            state = json.loads(state) if isinstance(state, str) else state
        except (ValueError, RecursionError) as error:
            raise Error(f"Its {column} is not valid JSON ({error}). Correct it.") from None
        if state is not None and not isinstance(state, Mapping):
            raise Error(f'Its {column} must hold env\'s keyword arguments, as {{"balance": 10}}.')
        return state

    def _recorded(
        self, reference: str, options: TaskOptions, settings: Settings, store: Store
    ) -> Iterator[Task]:
        run = store.runs.get(reference)
        for imported in store.runs.tasks(run.id):
            record = options.record(settings)
            record.trials = max(
                imported.trials, sum(1 for _ in store.tallies.entries(run.id, imported.id))
            )
            record.severity = "critical" if imported.critical else record.severity
            record.input, record.case = imported.input, imported.case
            record.agent, record.model = imported.agent, imported.model
            record.scripted, record.intercepts = imported.scripted, imported.intercepts
            record.forbidden = sorted(self.forbidden)
            record.fingerprints = {
                "input": fingerprint([run.first_id, imported.id]),
                "checks": self._test[0],
            }
            case = {"id": imported.id, **{k: _readable(v) for k, v in imported.case.items()}}
            source, label = Source(run.id, imported.id, reused=False), imported.id
            yield Task(record, self.function, None, source, case, self.controls, label, label)


def cases_of(
    input: Any, cases: Iterable[Mapping[str, Any]] | None, recorded: str | None
) -> list[Mapping[str, Any]]:
    if sum(given is not None for given in (input, cases, recorded)) != 1:
        raise Error("A task needs exactly one of an input, cases= and recorded=.")
    if cases is None:
        return [] if recorded else [{"input": input}]
    rows = list(cases) if isinstance(cases, Iterable) and not isinstance(cases, str) else [None]
    if not rows:
        raise Error("cases is empty, so there would be nothing to test. Add a case.")
    if not all(isinstance(row, Mapping) for row in rows):
        raise Error('cases takes ep.load_cases("cases.csv"), or dicts such as {"input": "Hello"}.')
    return [row for row in rows if row is not None]


def agents_of(agent: Any, recorded: str | None) -> dict[str | None, Agent]:
    if recorded is not None and agent is not None:
        raise Error("recorded= grades stored trials and runs no agent. Remove agent=.")
    if recorded is not None:
        return {}
    if agent is None or agent == {}:
        raise Error("It has no agent. Pass agent=, a function that takes `message` and replies.")
    if isinstance(agent, Mapping):
        return {str(variant): Agent(target) for variant, target in agent.items()}
    return {None: Agent(agent)}


def locate(path: Path, test: Callable[..., Any]) -> Path:
    beside = Path(test.__code__.co_filename).parent / path
    return (beside if beside.exists() else path).resolve()


def _readable(value: Any) -> Any:
    try:
        return decode(value)
    except Unknown:
        return None


def _labels(cases: Sequence[Mapping[str, Any]]) -> list[str]:
    """A case without an id is named after its input, so that reordering changes no name."""
    if len(cases) == 1 and cases[0].get("id") is None:
        return [""]
    labels, seen = [], set()
    for case in cases:
        label = case.get("id")
        if label is None:
            label = fingerprints.of_code(case.get("input"))[:8]
            label = fingerprints.of_code(dict(case))[:8] if label in seen else label
        if str(label) in seen:
            raise Error(f"Two cases are both {str(label)!r}. Give each an id of its own.")
        seen.add(str(label))
        labels.append(str(label))
    return labels


def check_trial_options(
    env: object, faults: object, timeout: object, max_calls: object, forbidden: object
) -> None:
    if not isinstance(forbidden, list | tuple | set | frozenset) or not all(
        map(TEXT[1], forbidden)
    ):
        raise Error(f'forbidden is {forbidden!r}, but it takes names, as ["close_account"].')
    validate("timeout", timeout, POSITIVE)
    validate("max_calls", max_calls, COUNT)
    if env is not None and not callable(env):
        name = type(env).__name__
        raise Error(
            f"env is an instance of {name}, but every trial needs a new one. "
            f"Pass env={name}, or a function that builds it."
        )
    if not isinstance(faults, list | tuple) or not all(isinstance(f, Fault) for f in faults):
        raise Error('faults takes a list, as [ep.fault("refund", raises=TimeoutError())].')
