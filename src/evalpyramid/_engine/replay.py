"""`--eval-replay`: today's code on a stored run's recordings."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from evalpyramid._engine.inputs import Inputs
from evalpyramid._engine.modes import Mode, Work
from evalpyramid._engine.reuse import Today
from evalpyramid._errors import Error
from evalpyramid._gate.lookup import load_baseline
from evalpyramid._records.evidence import KEY_REFUSALS, Evidence
from evalpyramid._records.runs import Policy, RunRecord
from evalpyramid._running.job import Replay
from evalpyramid._settings import Settings
from evalpyramid._store.store import Store
from evalpyramid._tasks.task import Task

# Without its key, a client cannot even be made.
_MAKERS = (
    "OPENAI AZURE_OPENAI ANTHROPIC GEMINI GOOGLE GROQ MISTRAL OPENROUTER DEEPSEEK XAI TOGETHER"
)
_KEYS = (
    *(f"{maker}_API_KEY" for maker in f"{_MAKERS} CEREBRAS FIREWORKS".split()),
    *("ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
)
_STAND_IN = "no-key"


def keys_that_are_set() -> list[str]:
    return [name for name in _KEYS if os.environ.get(name)]


def keys_for_reuse(store: Store, settings: Settings, root: Path) -> list[str]:
    """Those that the baseline had, less any that the application may yet load from a file: a
    stand-in would win over it, and a trial that goes live needs the real one."""
    if settings.resume:
        base = store.runs.grading(store.runs.get(settings.resume).id).policy.recordings
    else:
        base = settings.baseline and load_baseline(store, settings.baseline, root, live=True).run
    run = store.runs.find(base) if base else None
    folders = {Path.cwd(), root, *root.parents, *root.glob("*/"), *root.glob("src/*/")}
    names = (".env", ".env.local", ".env.test", ".env.development")
    files = [path for folder in folders for name in names if os.path.isfile(path := folder / name)]
    text = "\n".join(path.read_text(errors="replace") for path in files if os.access(path, os.R_OK))
    loaded = re.findall(r"^\s*(?:export\s+)?(\w+)[ \t]*=[ \t]*['\"]?[^\s'\"]", text, re.MULTILINE)
    return [name for name in run.keys if name not in map(str.upper, loaded)] if run else []


def why_refused(evidence: Evidence) -> str | None:
    """If a live call of the trial failed for want of a key."""
    if evidence.failure and evidence.failure.kind == "no recording":  # it was not to go live
        return None
    recordings = (part.recording for part in evidence.parts if part.recording)
    live = [call for one in recordings for call in one.calls if not (call.replayed or call.fault)]
    if not (failed := [call for call in live if call.error or (call.status or 0) >= 400]):
        return None
    lacking = [name for name in _KEYS if os.environ.get(name) == _STAND_IN]
    if not lacking and all(call.status not in KEY_REFUSALS for call in failed):
        return None
    where = (
        f"the change touches {evidence.differed}" if evidence.differed else "it has no recording"
    )
    fix = f"Set {' or '.join(lacking)}." if lacking else "Check the provider's key."
    return f"A trial had to go live, since {where}, and its request was not accepted. {fix}"


def stand_in_for_keys(keys: Collection[str]) -> Callable[[], None]:
    """Set each of these that this process lacks. Gives what undoes that."""
    added = {name: _STAND_IN for name in _KEYS if name in keys and not os.environ.get(name)}
    if "OPENAI_API_KEY" in added:  # with a key, that SDK would send its traces
        added["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    before = {name: os.environ.get(name) for name in added}
    os.environ.update(added)

    def undo() -> None:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    return undo


def find_recorded(store: Store, reference: str) -> tuple[RunRecord, int | None]:
    """The run that RUN or RUN:N means, and N. A replay stands for the run that it played."""
    name, _, number = reference.rpartition(":")
    picks = bool(name) and not store.runs.matching(reference)
    if picks and not (number.isascii() and number.isdigit() and 0 < len(number.lstrip("0")) < 10):
        raise Error(f"--eval-replay {reference} names no trial. Give its number, as {name}:3.")
    run = store.runs.get(name if picks else reference)
    run = (run.replay_of and store.runs.find(run.replay_of)) or run
    return run, int(number) if picks else None


class Replayed(Mode):
    """A new run, each trial of which is played on the recording of that number."""

    is_replay = True
    earlier: RunRecord

    def __init__(self, settings: Settings, open_store: Callable[[], Store], today: Today) -> None:
        super().__init__(settings, open_store, today)
        self.earlier, self._only = find_recorded(open_store(), settings.replay or "")
        if not self.earlier.records:
            raise Error(
                f"Run {self.earlier.id} has no recordings: it was imported from traces, is from an "
                "earlier release, or was made with record = false. Run its tasks again."
            )

    @cached_property
    def _trials(self) -> dict[str, dict[int, int]]:
        """By task and number, the ids of the recorded ones."""
        found: dict[str, dict[int, int]] = {task: {} for task in self.stored}
        for task, numbers in found.items():
            numbers |= {
                e.number: e.id for e in self._open_store().tallies.entries(self.earlier.id, task)
            }
        if self._only and not any(self._only in numbers for numbers in found.values()):
            last = max((number for numbers in found.values() for number in numbers), default=0)
            raise Error(f"Run {self.earlier.id} has no trial {self._only}. Its last is {last}.")
        return found

    def _numbers(self, task: Task) -> Sequence[int]:
        """Every planned trial, so that one with no recording does not leave the count."""
        id = self._open_store().runs.stored_id(task.record.id)
        recorded, then = self._trials.get(id, {}), self.stored.get(id)
        if self._only:
            return [self._only] if self._only in recorded else []
        if then and self.earlier.sequential and not then.is_attack:
            return [*recorded]
        is_declared = not (then and (task.open_count or task.is_ordinary))
        return range(
            1, max(then.trials if then else 0, task.record.trials if is_declared else 0) + 1
        )

    def takes(self, task: Task, number: int) -> bool:
        numbers = self._numbers(task)
        return number in numbers if task.is_ordinary else bool(numbers)

    def about(self) -> dict[str, Any]:
        has_others = any(
            then.trials > 1 or self.earlier.sequential for then in self.stored.values()
        )
        return {
            "replay_of": self.earlier.id,
            "only_trial": self._only if has_others else None,
            "keys": self.earlier.keys,
        }

    def link(
        self, run: str, tasks: Sequence[Task], policy: Policy
    ) -> tuple[list[Inputs], list[str]]:
        if not tasks:
            raise Error(f"No selected task has a recording in run {self.earlier.id}.")
        for task in tasks:
            if task.source is None:
                task.record.trials = len(self._numbers(task)) or task.record.trials
        return [], []

    def work_of(self, task: Task) -> Iterator[Work]:
        if task.job is None:
            return super().work_of(task)
        return (self._afresh(task, number) for number in self._numbers(task))

    def _afresh(self, task: Task, number: int) -> Work:
        store = self._open_store()
        id = self._trials.get(store.runs.stored_id(task.record.id), {}).get(number)
        recorded = store.trials.get(id).evidence if id else Evidence()
        replay = Replay(recorded.parts, self.earlier.id, self._settings.replay_patterns)
        return Work(task, number, replay=replay)
