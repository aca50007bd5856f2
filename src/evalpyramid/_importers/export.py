"""A stored run as JSON Lines, a planned trial a line, and back. The first also has the run."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from evalpyramid._errors import Error
from evalpyramid._gate.judges import calibrations_for, read_standings
from evalpyramid._gate.results import read_results
from evalpyramid._importers import files
from evalpyramid._records.changes import with_whole_states
from evalpyramid._records.evidence import Call, Evidence
from evalpyramid._records.grades import Label, Outcome, apply_labels, standing_labels
from evalpyramid._records.runs import Grading, Launch, RunRecord, TaskRecord, TrialRecord
from evalpyramid._records.values import Json, is_missing, plain
from evalpyramid._store.store import Store

if TYPE_CHECKING:  # validation loads pydantic
    from evalpyramid._importers.validation import Header, Line

NAME = "evalpyramid export"
FORMAT_KEY = "evalpyramid"
FORMAT = 2


def export_lines(store: Store, run: RunRecord) -> Iterator[str]:
    tasks = store.runs.tasks(run.id, attacks=True)
    *earlier, grading = store.runs.gradings(run.id)
    header: Json = {
        # Where pytest ran says nothing on another machine, and names the user's folders.
        "run": replace(run, root=None, directory=None),
        "grading": grading,
        "earlier_gradings": earlier,
        "tasks": tasks,
        "calibrations": _calibrations(store, run),
        "audit": store.audits.get(run.id),
        "paths": (store.selections.get(run.id) or {}).get("paths") or None,
        "asked_policy": store.asked_policies.get(run.id),
    }
    labels: dict[int, list[Label]] = defaultdict(list)
    for label in store.labels.of_run(run.id):
        labels[label.trial].append(label)
    launches: dict[str, dict[int, Json]] = defaultdict(dict)
    for position, launch in enumerate(store.tallies.launches(run.id)):
        launches[launch.task][launch.number] = {"position": position, "draw": launch.draw}
    # A line is marked as format 1 if a reader of that would miss nothing that decides.
    is_newer = bool(
        run.replay_of or grading.skips or grading.unchecked or grading.policy.holds_scores
    )
    is_newer |= grading.policy.attack or any(task.is_attack for task in tasks)
    header["launches"] = sum(map(len, launches.values()))
    folders: set[str] = set()  # the digests of those that an earlier line has whole
    for task in tasks:
        is_drawn = run.sequential and not task.is_attack
        planned = set(launches[task.id] if is_drawn else range(1, task.trials + 1))
        if run.replay_of:  # its trials keep their numbers
            numbers = [entry.number for entry in store.tallies.entries(run.id, task.id)]
            planned = {*numbers, *sorted(planned - {*numbers})[: task.trials - len(numbers)]}
        stored = store.trials.of_task(run.id, task.id, superseded=True)
        for number, attempts in _with_unrun(stored, planned):
            line = {"task": task.id, "trial": number, **_trial(store, attempts, labels, folders)}
            needs_it = any(p.recording or p.folder for t in attempts for p in t.evidence.parts)
            version = FORMAT if is_newer or needs_it else 1
            line |= {"launch": launches[task.id].get(number), FORMAT_KEY: version, **header}
            header = {}
            yield json.dumps(line, default=vars)


def _calibrations(store: Store, run: RunRecord) -> list[Json]:
    """Those that the gate reads for its judges."""
    if not (kept := calibrations_for(store, run.id)):
        return []
    judged = [check for check in read_results(store, run).checks if check.instrument]
    instruments = {check.instrument for check in judged}
    shown = [standing.calibration for standing in read_standings(store, run.id, judged)]
    return [one for one in kept if one.instrument in instruments or one in shown]


def _with_unrun(
    stored: Iterator[TrialRecord], planned: set[int]
) -> Iterator[tuple[int, list[TrialRecord]]]:
    waiting = sorted(planned, reverse=True)
    for number, attempts in groupby(stored, key=lambda trial: trial.number):
        while waiting and waiting[-1] <= number:
            if (earlier := waiting.pop()) < number:
                yield earlier, []
        yield number, list(attempts)
    yield from ((number, []) for number in reversed(waiting))


def _outcome_of(trial: TrialRecord | None, labels: list[Label]) -> Outcome:
    if trial is None or trial.grade is None:
        return "pending"
    if standing := standing_labels(labels):
        failure = trial.evidence.failure
        return apply_labels(trial.grade, standing, failure.who if failure else None).outcome
    return trial.grade.outcome


def _trial(
    store: Store, attempts: list[TrialRecord], labels: dict[int, list[Label]], folders: set[str]
) -> dict[str, Json]:
    last = attempts[-1] if attempts and not attempts[-1].superseded else None
    whole = [_attempt(store, trial, labels.get(trial.id, []), folders) for trial in attempts]
    outcome = _outcome_of(last, labels.get(last.id, []) if last else [])
    logged = last and (last.evidence.tool_log != "missing" or last.evidence.has_calls_so_far)
    return {
        "passed": None if outcome == "pending" else outcome == "passed",
        "outcome": outcome,
        "reply": _readable(last.evidence.reply) if last else None,
        "calls": [_call(call) for call in last.evidence.calls] if last and logged else None,
        "attempts": whole if last else [],
        "superseded": [] if last else whole,
    }


def _attempt(store: Store, trial: TrialRecord, labels: list[Label], folders: set[str]) -> Json:
    history = store.grades.history(trial.id)
    return {
        "attempt": trial.attempt,
        "reused_from": trial.reused_from,
        "evidence": _once(with_whole_states(trial.evidence), folders),
        "grade": trial.grade,
        "grading": next((number for number, old in history if not old), 1),
        "earlier_grades": [{"grading": number, "grade": old} for number, old in history if old],
        "labels": [replace(label, trial=0) for label in labels],
    }


def _once(evidence: Evidence, folders: set[str]) -> Evidence:
    digests = {part.folder.digest for part in evidence.parts if part.folder}
    if digests <= folders:
        return evidence.without_folders()
    folders.update(digests)
    return evidence


def _readable(value: Json) -> Json:
    return None if is_missing(value) else plain(value)


def _call(call: Call) -> Json:
    return {
        "name": call.name,
        "arguments": _readable(call.arguments),
        "result": _readable(call.result),
        "error": call.error,
    }


def is_export(path: Path) -> bool:
    if files.is_zip(path) or path.suffix.lower() in (".yaml", ".yml", ".xlsx"):
        return False
    if not files.looks_like_json(path):
        return False
    first = next(files.read_records(path), (0, None))[1]
    return isinstance(first, dict) and FORMAT_KEY in first


def _documents(path: Path) -> Iterator[tuple[str, Json]]:
    for number, document in files.read_records(path):
        place = f"{path}, line {number},"
        found = document.get(FORMAT_KEY) if isinstance(document, dict) else None
        if type(found) is not int or found < 1:
            raise Error(f"{place} is not a line of an export, as the others are. Remove it.")
        if found > FORMAT:
            raise Error(
                f"{place} is in export format {found}, and this evalpyramid reads up to format "
                f"{FORMAT}. Upgrade evalpyramid."
            )
        yield place, document


def _header(path: Path, fresh: RunRecord) -> "Header":
    from evalpyramid._importers.validation import Header, Line, read

    planned: dict[str, int] = {}
    for place, document in _documents(path):
        if "run" in document:
            return read(Header, document, place)
        line = read(Line, document, place)
        planned[line.task] = max(line.trial, planned.get(line.task, 0))
    partial = "an export without its first line, which holds the policy and the tasks' severity"
    tasks = [TaskRecord(task, trials) for task, trials in planned.items()]
    return Header(replace(fresh, partial=partial), Grading(fresh.created, finished=True), tasks)


def restore(path: Path, store: Store, fresh: RunRecord) -> RunRecord:
    """Call it inside a transaction. `fresh` has an id and a name, should the run need them."""
    from evalpyramid._importers.validation import Line, read

    header = _header(path, fresh)
    # A file must not choose the folder and the arguments that `audit` starts pytest with.
    run = replace(header.run, origin="import", root=None, directory=None, arguments=fresh.arguments)
    run.name = fresh.name or run.name
    if store.runs.find(run.id):
        run.id, run.copy_of = fresh.id, run.first_id
    store.runs.add(run)
    _add_header(header, store, run.id)
    launches: dict[int, Launch] = {}
    planned = {task.id: task.trials for task in header.tasks}
    drawn = {task.id for task in header.tasks if run.sequential and not task.is_attack}
    seen: dict[str, set[int]] = defaultdict(set)
    for place, document in _documents(path):
        line = read(Line, document, place)
        earlier = seen[line.task]
        has_room = line.launch if line.task in drawn else len(earlier) < planned.get(line.task, 0)
        if line.task not in planned or line.trial in earlier or not has_room:
            raise Error(
                f"{place} has trial {line.trial} of {line.task!r}, which is repeated or belongs to "
                "another run. Import each export by itself."
            )
        earlier.add(line.trial)
        if line.launch:
            launches[line.launch.position] = Launch(line.task, line.trial, line.launch.draw)
        _add(line, store, run.id, header.grading.number, place)
    if len(launches) != header.launches:
        raise Error(
            f"{path} lacks some trials of a sequential run, whose gate needs them all, in order. "
            "Export the run again."
        )
    for position in sorted(launches):
        store.tallies.add_launch(run.id, launches[position])
    return run


def _add_header(header: "Header", store: Store, run: str) -> None:
    for grading in (*header.earlier_gradings, header.grading):
        store.runs.add_grading(run, grading)
    store.runs.save_tasks(run, header.tasks)
    for documents, value in [
        (store.imported_calibrations, header.calibrations),
        (store.audits, header.audit and replace(header.audit, run=run)),
        (store.selections, header.paths and {"paths": header.paths, "left_out": []}),
        (store.asked_policies, header.asked_policy and asdict(header.asked_policy)),
    ]:
        if value:
            documents.put(run, value, run=run)


def _add(line: "Line", store: Store, run: str, gradings: int, place: str) -> None:
    """Without its first line, an export has one grading, whatever its grades name."""
    outcome = "pending"
    for one in line.attempts or line.superseded:
        trial = TrialRecord(line.task, line.trial, one.evidence, None, one.attempt)
        trial.reused_from, trial.superseded = one.reused_from, not line.attempts
        if stored := store.trials.add(run, trial):
            grades = [(earlier.grading, earlier.grade) for earlier in one.earlier_grades]
            for number, grade in [*grades, (one.grading, one.grade)] if one.grade else grades:
                store.grades.add_all(min(number, gradings), {stored.id: grade})
            if one.earlier_grades and not one.grade:
                store.grades.retire_of([stored.id])
            if one.labels:
                store.labels.add(replace(label, trial=stored.id) for label in one.labels)
        if line.attempts:
            outcome = _outcome_of(replace(trial, grade=one.grade), one.labels)
    if bool(line.passed) != (outcome == "passed"):
        raise Error(
            f"{place} has passed={line.passed}, but its checks say {outcome}. To change outcomes, "
            "re-grade the run, or import a table with task, trial and passed alone."
        )
