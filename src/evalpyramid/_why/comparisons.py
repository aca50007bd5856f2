"""A run's failing trials, each set against the passing trials that are fit to compare it with."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from evalpyramid._gate.results import check_title
from evalpyramid._records.causes import TrialRef
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Entry
from evalpyramid._why.aspects import UNKNOWN, Aspect, Aspects
from evalpyramid._why.traits import Trait, traits

_MOST_PASSING = 40  # in one comparison
_PASSING_READ = 4_000  # shared among the tasks
_RARE = 20  # a value that under one in so many of a task's passing trials has is still unusual
_FEWEST_PEERS = 3
_CLEAN_TASKS = 30
_EITHER_OR = ("acted", "called", "order", "word")
_Item = TypeVar("_Item")


@dataclass(eq=False)
class Seen:
    """A trial that has been read."""

    run: str
    ref: TrialRef
    aspects: Aspects
    checks: list[str]  # the titles of the mandatory ones that it did not pass


@dataclass(eq=False)
class Comparison:
    """One task's trials; or those of cases that never passed, with a pass of each other case."""

    failing: list[Seen]
    passing: list[Seen]
    across_tasks: bool = False
    _values: dict[Aspect, list[Hashable]] = field(default_factory=dict)
    _counts: dict[Aspect, Counter[Hashable]] = field(default_factory=dict)

    def values(self, aspect: Aspect) -> list[Hashable]:
        """Those of the passing trials."""
        if (found := self._values.get(aspect)) is None:
            given = [trial.aspects.value(aspect) for trial in self.passing]
            found = self._values[aspect] = [value for value in given if value is not UNKNOWN]
        return found

    def counts(self, aspect: Aspect) -> Counter[Hashable]:
        """Of the passing trials' values. Empty if they cannot say what is usual."""
        if (counts := self._counts.get(aspect)) is None:
            counts = Counter(self.values(aspect))
            is_each_tasks_own = 1 in counts.values() or counts.total() < _FEWEST_PEERS
            counts = Counter() if self.across_tasks and is_each_tasks_own else counts
            self._counts[aspect] = counts
        return counts

    def usual(self, aspect: Aspect) -> Hashable:
        return max(counts := self.counts(aspect), key=counts.__getitem__)

    def traits(self, trial: Seen, aspect: Aspect, *, is_passing: bool = False) -> list[Trait]:
        """A passing trial is held to the other passing ones, which shows what varies anyway."""
        value, counts = trial.aspects.value(aspect), self.counts(aspect)
        others, alike = counts.total() - is_passing, counts.get(value, 0) - is_passing
        # Where there are two values, any passing trial with the less usual one shows it harmless.
        rare = 1.5 if is_passing and aspect[0] in _EITHER_OR else _RARE
        if value is UNKNOWN or alike * rare >= others or (alike and self.across_tasks):
            return []
        usual = (counts - Counter([value]) if is_passing else counts).most_common(1)[0][0]
        return [] if value == usual else traits(aspect, value, usual)


class Reader:
    """Reads no more of a run than its failing trials call for."""

    def __init__(self, store: Store, run: str) -> None:
        self.run = run
        self.failing: list[Entry] = []
        self._store = store
        self._passing: dict[str, list[Entry]] = defaultdict(list)
        self._read: dict[int, Seen] = {}
        for entry in store.tallies.entries(run):
            if entry.outcome == "passed":
                self._passing[entry.task].append(entry)
            elif entry.outcome != "pending":
                self.failing.append(entry)

    def comparisons(self, other: "Reader | None", most: int | None = None) -> list[Comparison]:
        """`other` lends its passing trials to a task that has none. `most` limits the failing.

        Some tasks that never failed come last, since they too show what is noise.
        """
        by_task: dict[str, list[Seen]] = defaultdict(list)
        for entry in spread(self.failing, most or len(self.failing)):
            by_task[entry.task].append(self._seen(entry))
        found, unmatched = [], defaultdict[str, list[Seen]](list)
        room = 4 * most if most else _PASSING_READ
        limit = min(max(room // max(len(by_task), 1), _FEWEST_PEERS), _MOST_PASSING)
        for task, failing in by_task.items():
            if passing := self._passes(task, limit) or (other and other._passes(task, limit)):
                found.append(Comparison(failing, passing))
            else:
                unmatched[_test_of(task)] += failing
        for test, failing in unmatched.items():
            peers = spread(
                [task for task in self._passing if _test_of(task) == test], _MOST_PASSING
            )
            passing = [trial for task in peers for trial in self._passes(task, 1)]
            found.append(Comparison(failing, passing, across_tasks=True))
        clean = [
            task for task, passes in self._passing.items() if passes[1:] and task not in by_task
        ]
        return found + [
            Comparison([], self._passes(task, 8))
            for task in spread(clean, min(_CLEAN_TASKS, room // 8))
        ]

    def _passes(self, task: str, most: int) -> list[Seen]:
        return [*map(self._seen, spread(self._passing.get(task, ()), most))]

    def _seen(self, entry: Entry) -> Seen:
        if entry.id not in self._read:
            assert entry.grade
            aspects = Aspects(self._store.trials.evidence(entry.id), entry.grade)
            trial = TrialRef(entry.task, entry.number, entry.id)
            self._read[entry.id] = Seen(self.run, trial, aspects, [*_lost_checks(entry)])
        return self._read[entry.id]


def _lost_checks(entry: Entry) -> Iterator[str]:
    for check in entry.grade.checks if entry.grade and not entry.run_erred else ():
        if check.mandatory and check.verdict in ("fail", "unknown"):
            yield check_title(check, entry.task)


def _test_of(task: str) -> str:
    """An imported run's tasks are taken for the cases of one test."""
    return task.partition("[")[0] if "::" in task else ""


def spread(items: Sequence[_Item], most: int) -> list[_Item]:
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]
