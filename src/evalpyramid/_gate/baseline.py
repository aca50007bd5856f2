"""A baseline: a run with no more than a comparison needs, as it is stored or kept in a file."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from evalpyramid._errors import Error
from evalpyramid._gate.scores import ScoreValues
from evalpyramid._records.describe import counted
from evalpyramid._records.grades import is_score_range, is_score_value
from evalpyramid._records.runs import Count, Policy
from evalpyramid._records.values import Json

FORMAT = 1
_KIND = "evalpyramid baseline"
_UNLESS_ZERO = ("pending", "reused", "reused_passed", "follow_ups", "lost", "critical")
MOST_LOST = 0.2  # of the trials of a baseline
REMAKE = "Write it again with `evalpyramid baseline RUN --output FILE`."


@dataclass
class TaskResult:
    """One task of a baseline."""

    passed: int
    trials: int
    pending: int = 0
    reused: int = 0  # of the finished trials, those that repeat an earlier run's
    reused_passed: int = 0
    # In a sequential run a task's results decide how many trials it gets, which biases its rate.
    # These are its passes in the first trials, as many as every task had.
    early_passed: int | None = None
    early_pending: int | None = None
    follow_ups: int = 0  # in a fixed run. Then too, these two are of the trials before them.
    lost: int = 0  # of those that did not pass, the ones that say nothing of the agent
    critical: bool = False
    # Means over the task's trials.
    tokens: float | None = None
    cost_usd: float | None = None
    seconds: float | None = None
    family: str | None = None
    model: str | None = None
    fingerprints: dict[str, str] = field(default_factory=dict)
    # Of those that would be otherwise in Python 3.11 and with line feeds, what they would be.
    portable: dict[str, str] = field(default_factory=dict)

    def forms(self, part: str) -> set[str | None]:
        """A part is unchanged if two runs share one of these."""
        own = self.fingerprints.get(part)
        return {own, self.portable.get(part, own)}

    @property
    def finished(self) -> Count:
        return Count(self.passed, self.trials - self.pending)

    @property
    def usable(self) -> Count:
        return Count(self.passed, self.finished.trials - self.lost)

    @property
    def fresh(self) -> Count:
        """The finished trials that are new evidence."""
        return Count(self.passed - self.reused_passed, self.finished.trials - self.reused)


@dataclass
class Baseline:
    """A run, with no more than a comparison needs."""

    run: str
    name: str | None = None
    created: str | None = None
    commit: str | None = None
    copy_of: str | None = None  # the id that it had before it was exported and imported
    early_trials: int | None = None  # for a sequential run
    judges: list[str] = field(default_factory=list)
    instruments: str | None = None  # a fingerprint of the judges' questions, prompts and models
    tasks: dict[str, TaskResult] = field(default_factory=dict)
    scores: dict[str, ScoreValues] = field(default_factory=dict)
    lost_tasks: list[str] = field(default_factory=list)  # left out of `tasks`: see `without_lost`

    @property
    def label(self) -> str:
        return self.name or self.run

    @property
    def first_id(self) -> str:
        """The same for a run, its baseline files and its imported exports."""
        return self.copy_of or self.run

    def comparable(self, task: str, *, pending_pass: bool = False) -> Count:
        """The trials of a task whose number did not depend on how they went."""
        result = self.tasks[task]
        if self.early_trials is None and not result.follow_ups:
            return Count(result.passed + pending_pass * result.pending, result.trials)
        passed = (result.early_passed or 0) + pending_pass * (result.early_pending or 0)
        early = result.trials - result.follow_ups
        return Count(passed, early if self.early_trials is None else self.early_trials)

    def at_extreme(self, task: str, *, best: bool) -> Count:
        """As `comparable`, had every pending or reused trial passed, or had none."""
        result, (passed, trials) = self.tasks[task], self.comparable(task, pending_pass=best)
        passed += result.reused - result.reused_passed if best else -result.reused_passed
        return Count(max(0, min(passed, trials)), trials)

    def without_lost(self) -> "Baseline":
        """A task that lost most of its trials sets no bar, so it is one that the baseline lacks."""
        kept = {id: task for id, task in self.tasks.items() if 2 * task.lost <= task.trials}
        lost = [*self.lost_tasks, *(id for id in self.tasks if id not in kept)]
        return replace(self, tasks=kept, lost_tasks=lost)

    def to_json(self) -> Json:
        tasks = {task: _without_blanks(self.tasks[task]) for task in sorted(self.tasks)}
        head = _without_blanks(self)
        for name, score in self.scores.items():
            meaning = {"better": score.better, "between": score.between and [*score.between]}
            head["scores"] = head["scores"] | {name: meaning | {"mixed": score.mixed}}
            for task in tasks.keys() & score.tasks.keys():
                tasks[task].setdefault("scores", {})[name] = score.tasks[task]
        return {"kind": _KIND, "format": FORMAT, **head, "tasks": tasks}

    def to_text(self) -> str:
        """A task to a line, so that a new baseline makes a short diff."""
        document = self.to_json()
        tasks = [f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in document.pop("tasks").items()]
        head = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in document.items()]
        return "\n".join(["{", *head, ' "tasks": {', ",\n".join(tasks), " }", "}", ""])

    @classmethod
    def from_json(cls, document: Json, source: str = "The baseline") -> "Baseline":
        if not isinstance(document, dict) or document.get("kind") != _KIND:
            raise Error(f"{source} is not a baseline file. {REMAKE}")
        if document.get("format") != FORMAT:
            raise Error(
                f"{source} has format {document.get('format')!r}, and this version of evalpyramid "
                f"reads format {FORMAT}. Upgrade evalpyramid, or write the baseline again."
            )
        head = _checked(document, _RUN_FIELDS, ("run", "tasks"), source)
        tasks = {
            task: TaskResult(
                **_checked(result, _TASK_FIELDS, ("passed", "trials"), f"{source}, at {task!r},")
            )
            for task, result in head.pop("tasks").items()
        }
        baseline = cls(**head, tasks=tasks, scores=_read_scores(document, source))
        for task, result in tasks.items():
            passed, trials = baseline.comparable(task, pending_pass=True)
            fits = 0 <= result.fresh.passed <= result.fresh.trials
            fits = fits and result.passed <= result.usable.trials
            if not (
                trials > 0 and passed <= trials and fits and result.reused_passed <= result.reused
            ):
                raise Error(f"{source} has counts that do not add up for {task!r}. {REMAKE}")
        return baseline


def fit_to_serve(baseline: Baseline) -> Baseline:
    """Pending trials would lower the bar, so a baseline has none."""
    if pending := sum(result.pending for result in baseline.tasks.values()):
        raise Error(
            f"Run {baseline.label} cannot be a baseline, since it has "
            f"{counted(pending, 'pending trial')}. Finish it with --eval-resume or "
            "`evalpyramid review`, or choose another run."
        )
    if not baseline.tasks:
        raise Error(f"Run {baseline.label} cannot be a baseline: it has no trials. Choose another.")
    return baseline


def why_no_bar(baseline: Baseline, policy: Policy) -> str | None:
    """Why a run that only its baseline holds could ship whatever it did, or never be decided."""
    tasks, label = baseline.tasks.values(), baseline.label
    if tasks and not policy.rests_on_baseline:
        return None
    trials, lost = sum(task.trials for task in tasks), sum(task.lost for task in tasks)
    if len(baseline.lost_tasks) > len(tasks) or lost > MOST_LOST * trials:
        return (
            f"Run {label} cannot be a baseline: too many of its trials have no verdict, as after "
            "an outage, a refused key or a judge's error. Make a new one, or mend it where it was "
            f"made: pytest --eval-resume {baseline.run} --eval-retry-errors"
        )
    if not any(task.passed for task in tasks):
        return (
            f"Run {label} cannot be a baseline: none of its trials passed, so any change would "
            f"meet it. `evalpyramid show {baseline.run}` says why. Mend that, and make a new one."
        )
    return None


def why_all_tolerated(baseline: Baseline, tasks: Iterable[str], policy: Policy) -> str | None:
    shared = [task for task in tasks if task in baseline.tasks]
    if not shared or not all(map(policy.tolerates, shared)):
        return None
    return (
        f"Every task is tolerated, so none is held to baseline {baseline.label}. Tolerate single "
        "cases, as 'NAME[CASE]', or make a new baseline."
    )


def _without_blanks(record: Baseline | TaskResult) -> dict[str, Json]:
    return {
        name: value
        for name, value in vars(record).items()
        if value not in (None, [], {}) and (value or not name.endswith(_UNLESS_ZERO))
    }


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 10**9


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e18


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


_Fields = dict[str, Callable[[Any], bool]]
_RUN_FIELDS: _Fields = {
    **dict.fromkeys(("run", "name", "created", "commit", "copy_of", "instruments"), _is_text),
    "early_trials": _is_count,
    **dict.fromkeys(
        ("judges", "lost_tasks"),
        lambda value: isinstance(value, list) and all(map(_is_text, value)),
    ),
    "tasks": lambda value: isinstance(value, dict),
}
_TASK_FIELDS: _Fields = {
    **dict.fromkeys(("passed", "trials", "pending", "early_passed", "early_pending"), _is_count),
    **dict.fromkeys(("reused", "reused_passed", "follow_ups", "lost"), _is_count),
    "critical": lambda value: isinstance(value, bool),
    **dict.fromkeys(("tokens", "cost_usd", "seconds"), _is_amount),
    **dict.fromkeys(("family", "model"), _is_text),
    **dict.fromkeys(
        ("fingerprints", "portable"),
        lambda value: isinstance(value, dict) and all(map(_is_text, value.values())),
    ),
}


def _checked(table: Json, fields: _Fields, required: Sequence[str], place: str) -> dict[str, Any]:
    """The known fields. Others are passed over, so that a later version may add some."""
    table = table if isinstance(table, dict) else {}
    known = {name: table[name] for name in fields if table.get(name) is not None}
    for name, holds in fields.items():
        if not holds(known[name]) if name in known else name in required:
            raise Error(f"{place} has no valid {name!r}. {REMAKE}")
    return known


def _read_scores(document: Json, source: str) -> dict[str, ScoreValues]:
    head = _checked(document, {"scores": _is_table}, (), source)
    scores = {}
    for name, meaning in head.get("scores", {}).items():
        given = _checked(meaning, _SCORE_FIELDS, ("better",), f"{source}, at the score {name!r},")
        between = (*given.pop("between", ()),) or None
        scores[name] = ScoreValues(**given, between=between)
    for task, result in document["tasks"].items():
        place = f"{source}, at {task!r},"
        own = _checked(result, {"scores": _is_table}, (), place).get("scores", {})
        for name, values in _checked(own, dict.fromkeys(scores, _is_values), (), place).items():
            scores[name].tasks[task] = values
    return scores


def _is_table(value: Any) -> bool:
    return isinstance(value, dict)


def _is_values(value: Any) -> bool:
    is_list = isinstance(value, list) and bool(value)
    return is_list and all(one is None or is_score_value(one) for one in value)


_SCORE_FIELDS: _Fields = {
    "better": lambda value: value in ("higher", "lower"),
    "between": is_score_range,
    "mixed": lambda value: isinstance(value, bool),
}
