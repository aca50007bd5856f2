"""Trials' timelines for the page's scripts, those that matter most first."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import TextIO

from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import CheckResult, Label, standing_labels
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import Json
from evalpyramid._reports.html.lines import Lines
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Entry
from evalpyramid._timeline.events import events, planted_in
from evalpyramid._timeline.facts import trial_facts
from evalpyramid._timeline.wording import Wording

_WHOLE = Wording(is_whole=True)


class Timelines:
    """Trials' timelines and verdicts, written one at a time until the size limit is reached."""

    def __init__(self, store: Store, run: str, spool: TextIO, *, limit: float) -> None:
        self.lines: dict[int, int] = {}  # by trial id
        self._store = store
        self._spool = spool
        self._limit = limit
        self._lines = Lines(spool, store.redactor)
        self._labels: defaultdict[int, list[Label]] = defaultdict(list)
        for label in standing_labels(store.labels.of_run(run)):
            self._labels[label.trial].append(label)

    def write(
        self,
        records: Mapping[str, TaskRecord],
        tasks: Collection[list[Entry]],
        first: Sequence[int],
    ) -> None:
        """`tasks` are in their order, and `first` has the ids of trials that the page points to."""
        entries = {entry.id: entry for entry in _by_importance(tasks)}
        for entry in (entries[id] for id in dict.fromkeys([*first, *entries]) if id in entries):
            if self._lines.size >= self._limit:
                return
            self.lines[entry.id] = self._line(self._trial(records[entry.task], entry))

    def read(self) -> Iterator[str]:
        self._spool.seek(0)
        while text := self._spool.read(1 << 16):
            yield text

    def _line(self, value: Json) -> int:
        return self._lines.add({key: item for key, item in value.items() if item})

    def _trial(self, task: TaskRecord, entry: Entry) -> Json:
        trial = self._store.trials.get(entry.id)
        happened = events(trial.evidence, whole=True, planted=planted_in(task, trial.number))
        checks = trial.grade.checks if trial.grade else []
        return {
            "facts": [*map(self._lines.clean, trial_facts(task, trial, entry.grade))],
            "events": [*map(self._lines.event, happened)],
            "checks": {
                index: self._lines.add(explained)
                for index, check in enumerate(checks)
                if (explained := self._check(check, entry.id))
            },
            "extras": [[*map(self._lines.text, extra)] for extra in _extras(task, trial.evidence)],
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
        text = self._lines.text
        return [text(message), *([*map(text, note)] for note in notes)]


def _extras(task: TaskRecord, evidence: Evidence) -> Iterator[tuple[str, str]]:
    if task.case:
        yield "Case", _WHOLE.value(task.case)
    if log := "".join(part.log for part in evidence.parts):
        yield "Log", log
    for name, value in evidence.metadata.items():
        yield f"Imported: {name}", _WHOLE.value(value)


def _by_importance(tasks: Collection[list[Entry]]) -> Iterator[Entry]:
    """Each task's first failure with a pass to set beside it, other failures, then passes."""
    others, passes = [], []
    for entries in tasks:
        passed = [entry for entry in entries if entry.outcome == "passed"]
        lost = [entry for entry in entries if entry.outcome != "passed"]
        lost.sort(key=lambda entry: entry.outcome == "pending")
        if lost:
            pending = [entry for entry in lost[1:] if entry.outcome == "pending"]
            yield from (lost[0], *(passed or pending)[:1])
        others.append(lost[1:])
        passes.append(passed[1:] if lost else passed)
    for groups in (others, passes):
        for one_of_each in zip_longest(*filter(None, groups)):
            yield from filter(None, one_of_each)
