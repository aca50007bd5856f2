"""The data that the page's scripts draw: the grid of every planned trial, and their timelines."""

import hashlib
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice, zip_longest
from typing import TextIO

from evalpyramid._gate.judges import JudgeStanding
from evalpyramid._gate.results import CheckFigures, Results, TaskFigures
from evalpyramid._records.describe import dollars, duration
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import CheckResult, Label, Verdict, standing_labels
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.secrets import Redactor
from evalpyramid._records.values import Json, as_text, is_missing
from evalpyramid._reports.html.rendering import cleaned, script_json
from evalpyramid._reports.text import task_remarks
from evalpyramid._reports.timeline import Event, events, trial_facts
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Entry

UNSETTLED: tuple[Verdict, ...] = ("fail", "unknown", "pending")
_NOT_RUN = ("pending", "not run", (), ())
_MOST_EVENTS = 1_000
_LONGEST_TEXT = 20_000
# A trial with many events gives each less room, so that no one trial can fill the page.
_TRIAL_CHARACTERS = 500_000


def worst_first(results: Results) -> list[TaskFigures]:
    def rank(task: TaskFigures) -> tuple[bool, bool, float]:
        outcomes = task.outcomes
        blocks = task.misses(results.policy.required_of(task.record))
        rate = outcomes.passed / outcomes.planned if outcomes.planned else 1
        return not (blocks and task.record.critical), not blocks, rate

    return sorted(results.tasks, key=rank)


class Grid:
    """Every planned trial's outcome and verdicts. `lines` says where its timeline is."""

    def __init__(
        self,
        results: Results,
        checks: Sequence[CheckFigures],
        lines: Mapping[int, int],
        standings: Sequence[JudgeStanding],
        redactor: Redactor,
    ) -> None:
        self._results = results
        self._lines = lines
        self._standings = {one.check.instrument: one.describe() for one in standings}
        self._redactor = redactor
        self._rows = {
            (task, check.name): row for row, check in enumerate(checks) for task in check.by_task
        }
        self._shapes: dict[tuple[object, ...], int] = {_NOT_RUN: 0}
        self._checks: dict[tuple[str, str, str], int] = {}
        self._known: dict[int, int] = {}

    def to_json(self, entries: Mapping[str, list[Entry]], names: Mapping[str, str]) -> str:
        tasks = [
            self._task(task, names[task.record.id], entries.get(task.record.id, []))
            for task in worst_first(self._results)
        ]
        run = self._results.run.id
        return script_json(
            {"run": run, "tasks": tasks, "shapes": [*self._shapes], "checks": [*self._checks]}
        )

    def _task(self, task: TaskFigures, name: str, entries: list[Entry]) -> Json:
        record, spent = task.record, task.running + task.grading
        metered = task.running.known_usd or task.running.known_tokens or spent.known_usd
        self._known.clear()
        trials = [[e.number, self._shape(e), self._lines.get(e.id, -1)] for e in entries]
        stored = {entry.number for entry in entries}
        unrun = (number for number in count(1) if number not in stored)
        trials += [[n, 0, -1] for n in islice(unrun, max(task.outcomes.planned - len(stored), 0))]
        tags = (record.scope, record.variant, record.variation, record.model, *record.tags)
        return {
            "id": self._clean(record.id),
            "name": self._clean(name),
            "quoted": self._clean(shlex.quote(record.id)),
            "remarks": task_remarks(task, self._results.policy.required_of(record)),
            "tags": [self._clean(tag) for tag in dict.fromkeys(tags) if tag],
            "time": "" if task.mean_seconds is None else duration(task.mean_seconds),
            "cost": dollars(spent.usd) if metered else "",
            "trials": sorted(trials),
        }

    def _shape(self, entry: Entry) -> int:
        """Trials that came out alike share one `Grade`, and so one shape."""
        if id(entry.grade) not in self._known:
            checks = entry.grade.checks if entry.grade else []
            rows = (self._rows.get((entry.task, c.name)) for c in checks if c.verdict in UNSETTLED)
            shape = (
                entry.outcome,
                f"the {entry.grade.erred} erred" if entry.grade and entry.grade.erred else "",
                tuple(map(self._check, checks)),
                tuple(row for row in rows if row is not None),
            )
            self._known[id(entry.grade)] = self._shapes.setdefault(shape, len(self._shapes))
        return self._known[id(entry.grade)]

    def _check(self, check: CheckResult) -> int:
        about = [
            "" if check.mandatory else "advisory",
            check.judge or check.grader,
            self._standings.get(check.instrument, ""),
            f"reads {', '.join(check.reads)}" if check.reads else "",
        ]
        key = self._clean(check.name), check.verdict, self._clean(" · ".join(filter(None, about)))
        return self._checks.setdefault(key, len(self._checks))

    def _clean(self, text: str) -> str:
        return cleaned(text, self._redactor)


class Timelines:
    """Trials' timelines and verdicts, written one at a time until the size limit is reached.

    They are lines of JSON. A trial's line names its events and checks by their line numbers, so
    what many trials share is written once.
    """

    def __init__(self, store: Store, run: str, spool: TextIO, *, limit: float) -> None:
        self.lines: dict[int, int] = {}  # by trial id
        self._store = store
        self._spool = spool
        self._room = limit
        self._written: dict[bytes, int] = {}
        self._labels: defaultdict[int, list[Label]] = defaultdict(list)
        for label in standing_labels(store.labels.of_run(run)):
            self._labels[label.trial].append(label)

    def write(self, tasks: Sequence[tuple[TaskRecord, list[Entry]]]) -> None:
        records = {record.id: record for record, _ in tasks}
        for entry in _by_importance(tasks):
            if self._room <= 0:
                return
            self.lines[entry.id] = self._line(self._trial(records[entry.task], entry))

    def read(self) -> Iterator[str]:
        self._spool.seek(0)
        while text := self._spool.read(1 << 16):
            yield text

    def _line(self, value: Json) -> int:
        text = script_json({key: item for key, item in value.items() if item})
        encoded = text.encode()
        digest = hashlib.blake2b(encoded, digest_size=16).digest()
        if digest not in self._written:
            self._written[digest] = len(self._written)
            self._spool.write(text + "\n")
            self._room -= len(encoded) + 1
        return self._written[digest]

    def _trial(self, task: TaskRecord, entry: Entry) -> Json:
        trial = self._store.trials.get(entry.id)
        happened = _ends(list(events(trial.evidence)))
        room = min(_LONGEST_TEXT, _TRIAL_CHARACTERS // max(len(happened), 1))
        times = [None if event.at is None else round(event.at, 3) for event in happened]
        checks = trial.grade.checks if trial.grade else []
        return {
            "facts": [self._text(fact) for fact in trial_facts(task, trial, entry.grade)],
            "events": [self._line(self._event(event, room)) for event in happened],
            "times": times if any(times) else None,
            "checks": {
                index: self._line(explained)
                for index, check in enumerate(checks)
                if (explained := self._check(check, entry.id))
            },
            "extras": [
                self._line({"label": self._text(label), "text": self._text(text)})
                for label, text in _extras(task, trial.evidence)
            ],
        }

    def _event(self, event: Event, room: int) -> Json:
        return {
            "kind": event.kind,
            "label": self._text(event.label, room),
            "text": self._text(event.text, room),
            "result": self._text(event.result, room),
            "remark": self._text(event.remark, room),
            "reported": event.reported,
            "wrong": event.went_wrong,
        }

    def _check(self, check: CheckResult, trial: int) -> Json:
        """Why it got its verdict; the verdict itself is in the grid's data."""
        notes = []
        if asked := check.judgement:
            if asked.question != check.name or asked.expect != "yes":
                notes.append((f"Question (“{asked.expect}” passes)", asked.question))
            notes += [("Reference", asked.reference)] if asked.reference else []
            notes += [("Held to", asked.standard)] if asked.standard else []
            notes += [
                (f"Judge: {vote.verdict}{' (cached)' if vote.cached else ''}", vote.reason)
                for vote in asked.votes
            ]
        notes += [
            (f"Labelled by {label.reviewer}: {label.verdict}", label.note)
            for label in self._labels.get(trial, ())
            if label.bears_on(check)
        ]
        message = "" if any(check.message == text for _, text in notes) else check.message
        if not notes and not message:
            return None
        return {"text": self._text(message), "notes": [[*map(self._text, n)] for n in notes]}

    def _text(self, text: str, room: int = _LONGEST_TEXT) -> str:
        """The middle goes, since a traceback or a reply has its point at the end."""
        if len(text) > room:
            text = self._store.redactor.text(text)  # first, or half a secret could be left
        if len(text) > room:
            cut = f"\n[… {len(text) - room:,} characters cut; `evalpyramid export` has them …]\n"
            text = text[: room - room // 4] + cut + text[-(room // 4) :]
        return text and cleaned(text, self._store.redactor)


def _ends(happened: list[Event]) -> list[Event]:
    if len(happened) <= _MOST_EVENTS:
        return happened
    half = _MOST_EVENTS // 2
    said = f"{len(happened) - 2 * half:,} events are cut here; `evalpyramid show` has them."
    return [*happened[:half], Event("user", "cut", said), *happened[-half:]]


def _extras(task: TaskRecord, evidence: Evidence) -> Iterator[tuple[str, str]]:
    if not is_missing(evidence.initial_state):
        yield "Starting state", as_text(evidence.initial_state)
    if task.case:
        yield "Case", as_text(task.case)
    if log := "".join(part.log for part in evidence.parts):
        yield "Log", log
    for name, value in evidence.metadata.items():
        yield f"Imported: {name}", as_text(value)


def _by_importance(tasks: Sequence[tuple[TaskRecord, list[Entry]]]) -> Iterator[Entry]:
    """Each task's first failure with a pass to set beside it, other failures, then passes."""
    others, passes = [], []
    for _, entries in sorted(tasks, key=lambda task: not task[0].critical):
        passed = [entry for entry in entries if entry.outcome == "passed"]
        lost = [entry for entry in entries if entry.outcome != "passed"]
        lost.sort(key=lambda entry: entry.outcome == "pending")
        if lost:
            yield from (lost[0], *passed[:1])
        others.append(lost[1:])
        passes.append(passed[1:] if lost else passed)
    for groups in (others, passes):
        for one_of_each in zip_longest(*filter(None, groups)):
            yield from filter(None, one_of_each)
