"""A task that pytest has yet to give an id."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from evalpyramid._engine.tasks import Task
from evalpyramid._introspection import fingerprints
from evalpyramid._records.values import fingerprint
from evalpyramid._running.job import Job, describe_script


@dataclass(frozen=True)
class Prototype:
    label: str  # what tells it from the other tasks of its test; may be empty
    task: Task
    case: Mapping[str, Any]
    declares_trials: bool
    family_label: str = ""  # the label without variant, variation or swept fault
    has_relatives: bool = False  # variations or swept faults were made from it

    def relative(self, label: str, job: Job, *, tag: str, **described: Any) -> "Prototype":
        """The same task with another job. `described` are the fields of its record that differ."""
        original = self.task.record
        record = replace(
            original, input=describe_script(job.script), tags=[*original.tags, tag], **described
        )
        own = original.fingerprints
        record.fingerprints = own | {
            "input": fingerprint([own["input"], record.input]),
            "environment": fingerprint([own["environment"], fingerprints.of_code(job.faults)]),
        }
        full_label = "-".join(filter(None, (self.label, "-".join(label.split()))))
        return replace(self, label=full_label, task=Task(record, job))
