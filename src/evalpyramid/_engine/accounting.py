"""Accounting for every test: what failed beside the trials, and what was not run."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from evalpyramid._engine.modes import Mode
from evalpyramid._environment.faults import Alteration, Fault, needed
from evalpyramid._records.evidence import Evidence, faults_met, is_met
from evalpyramid._records.runs import Grading, Problem, Skip
from evalpyramid._running.job import Job
from evalpyramid._store.store import Store

EXIT_STATUS = "pytest"  # the node of a failure that belongs to no test


@dataclass(frozen=True)
class Selection:
    """How the tasks of a run were chosen."""

    partial: str | None  # how they fall short of the suite, in words
    paths: Sequence[str]  # where tasks were looked for, from the root; empty for everywhere
    left_out: Sequence[str]  # the items of tasks that were found there, and deselected


@dataclass(frozen=True)
class Sitting:
    """What became of the tests in one pytest run, besides their trials."""

    problems: Sequence[Problem]
    skips: Sequence[Skip]
    passes: Collection[str]  # tests and files
    stopped: str | None
    seconds: float


class UnmetFaults:
    """The faults that never struck, in tests that ran an agent and are no task."""

    def __init__(self) -> None:
        self._runs: list[tuple[str, Sequence[Fault], frozenset[tuple[str, str, int]]]] = []

    def add(self, test: str, job: Job, evidence: Evidence) -> None:
        if job.faults:
            self._runs.append((test, job.faults, faults_met(evidence)))

    def __iter__(self) -> Iterator[Skip]:
        for test, faults, _ in self._runs:
            runs = [(theirs, met) for other, theirs, met in self._runs if other == test]
            for fault in faults:
                # Each run numbers its own alterations, so another's may have the same need.
                is_plain = not isinstance(fault, Alteration)
                alike = [met for theirs, met in runs if is_plain or fault in theirs]
                if needed([fault]) and not any(is_met(fault.need, met) for met in alike):
                    yield Skip(f"{test} (a fault)", str(fault), "fault")


def account(store: Store, run: str, mode: Mode, grading: Grading, sitting: Sitting) -> None:
    """Add a sitting to what the earlier ones left."""
    passes = {*sitting.passes, *(node.partition("::")[0] for node in sitting.passes)}
    standing = [
        problem
        for problem in grading.problems
        if problem.node != EXIT_STATUS
        if not (problem.node in passes and mode.clears(problem))
    ]
    grading.problems = [*{one.node: one for one in (*sitting.problems, *standing)}.values()]

    for skip in sitting.skips:
        if skip.kind == "task":
            store.runs.drop_unrun_task(run, skip.node)
    counted = set(store.runs.task_ids(run, attacks=True))
    skips = [*(skip for skip in grading.skips if skip.node not in passes), *sitting.skips]
    by_node = {store.runs.stored_id(skip.node): skip for skip in skips}
    grading.skips = [skip for node, skip in by_node.items() if node not in counted]

    grading.stopped = grading.stopped or sitting.stopped
    grading.seconds = round((grading.seconds or 0) + sitting.seconds, 3)
    grading.finished = True
