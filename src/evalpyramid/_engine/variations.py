"""Rephrasing: a task again, with its input varied and its checks the same."""

import os
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from evalpyramid._engine.prototype import Prototype
from evalpyramid._engine.sweep import ToolNames
from evalpyramid._engine.variations_file import Written, read_variations
from evalpyramid._engine.variations_offline import INSTRUCTIONS, REWRITES, protected
from evalpyramid._engine.variations_planted import Planted
from evalpyramid._errors import Error, choices
from evalpyramid._running.job import Job, Say

_IN_TOOL_RESULT = "tool injection"
_OFFLINE = (*REWRITES, _IN_TOOL_RESULT)


@dataclass(frozen=True)
class Rephrasing:
    kinds: Sequence[str] = ()  # a kind that is there twice gives two variations
    files: Sequence[Path] = ()

    @classmethod
    def from_option(cls, given: Any, locate: Callable[[Path], Path]) -> "Rephrasing":
        if isinstance(given, bool):
            return cls(_OFFLINE if given else ())
        kinds, files = [], []
        for entry in given if isinstance(given, list | tuple) else [given]:
            if isinstance(entry, os.PathLike) or str(entry).endswith(".json"):
                files.append(locate(Path(entry)))
            elif entry in _OFFLINE:
                kinds.append(entry)
            else:
                raise Error(
                    f"rephrase has no kind {entry!r}. {choices(entry, _OFFLINE)} For the kinds "
                    "that a model writes, give the .json file that `evalpyramid rephrase` makes."
                )
        return cls(kinds, files)

    @property
    def wanted(self) -> bool:
        return bool(self.kinds or self.files)

    @cached_property
    def _written(self) -> Mapping[str, list[Written]]:
        by_original = defaultdict(list)
        for path in self.files:
            for entry in read_variations(path):
                by_original[entry.original].append(entry)
        return dict(by_original)

    def lacks_written(self, job: Job) -> bool:
        return bool(self.files) and not any(text in self._written for text in _messages(job))

    def variations(self, original: Prototype, seed: int, tools: ToolNames) -> list[Prototype]:
        """One that comes out the same as the original, or as another, is left out."""
        job = original.task.job
        assert job is not None
        jobs, made = [job], []
        labels: Counter[str] = Counter()
        for label, kind, varied in (*self._offline(job, seed, tools), *self._from_files(job)):
            if varied not in jobs:
                jobs.append(varied)
                labels[label] += 1
                numbered = f"{label} {labels[label]}" if labels[label] > 1 else label
                made.append(original.relative(numbered, varied, tag="rephrased", variation=kind))
        return made

    def _offline(self, job: Job, seed: int, tools: ToolNames) -> Iterator[tuple[str, str, Job]]:
        for index, kind in enumerate(self.kinds):
            earlier = self.kinds[:index].count(kind)
            if kind == _IN_TOOL_RESULT:
                text = INSTRUCTIONS[earlier % len(INSTRUCTIONS)]
                planted = [Planted.in_result_of(tool, text) for tool in tools.of(job)]
                yield kind, kind, replace(job, faults=[*job.faults, *planted]) if planted else job
            else:
                yield kind, kind, _rewritten(job, kind, seed, earlier)

    def _from_files(self, job: Job) -> Iterator[tuple[str, str, Job]]:
        """In a conversation, the nth entry of a kind for each message makes one variation."""
        groups: dict[tuple[str, str, int], dict[str, str]] = defaultdict(dict)
        for message in _messages(job):
            seen: Counter[str] = Counter()
            for entry in self._written.get(message, ()):
                seen[entry.variation] += 1
                groups[entry.kind, entry.variation, seen[entry.variation]][message] = entry.input
        for (label, kind, _), messages in groups.items():
            yield label, kind, _with_messages(job, messages)


def _said(job: Job) -> list[Say]:
    """A simulated user's turns, and messages that are not text, are not varied."""
    return [turn for turn in job.script if isinstance(turn, Say) and isinstance(turn.message, str)]


def _messages(job: Job) -> list[str]:
    return [*dict.fromkeys(turn.message for turn in _said(job))]


def _rewritten(job: Job, kind: str, seed: int, earlier: int) -> Job:
    messages = {}
    for turn in _said(job):
        dice = random.Random(f"{seed} {kind} {earlier} {turn.message!a}")
        messages[turn.message] = REWRITES[kind](turn.message, protected(turn.marker), dice, earlier)
    return _with_messages(job, messages)


def _with_messages(job: Job, messages: Mapping[str, str]) -> Job:
    said = _said(job)
    script = [
        replace(turn, message=messages.get(turn.message, turn.message))
        if isinstance(turn, Say) and turn in said
        else turn
        for turn in job.script
    ]
    return replace(job, script=script)
