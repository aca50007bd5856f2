"""The Agent Trajectory Interchange Format, versions 1.x."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from evalpyramid._importers.formats.base import Format, Found, Record, Source, first_message, kept
from evalpyramid._importers.formats.cuts import FINISHING
from evalpyramid._records.loose import first, mapping, mappings, name, nanoseconds
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import Json
from evalpyramid._traces import (
    Entry,
    mark_unread,
    parts,
    read_message,
    read_tools,
    read_usage,
    to_evidence,
    why_unread,
)


def _is_atif(record: Record) -> bool:
    return str(record.get("schema_version")).upper().startswith("ATIF")


def _read_atif(records: list[Record], source: Source) -> Iterator[Found]:
    for number, record in enumerate(records, 1):
        if not mappings(record.get("steps")):
            raise source.damaged(f"trajectory {number}", "has no steps")
        reader = _Reader(source)
        trajectory = reader.whole(record)
        steps, agent = trajectory["steps"], mapping(trajectory.get("agent"))
        entries = list(reader.entries(trajectory))
        evidence = to_evidence(entries, read_tools(agent.get("tool_definitions")))
        mark_unread(evidence, why_unread(reader.read, entries) or reader.why_not_whole(entries))
        totals = mapping(trajectory.get("final_metrics"))
        total = read_usage({key.removeprefix("total_"): value for key, value in totals.items()})
        if total.input_tokens is not None and any(u.input_tokens is None for u in evidence.usage):
            evidence.usage = []
        if not evidence.usage and (total.input_tokens, total.cost_usd) != (None, None):
            evidence.usage = [replace(total, model=name(agent.get("model_name")))]
        began, ended = (nanoseconds(step.get("timestamp")) for step in (steps[0], steps[-1]))
        evidence.seconds = (ended - began) / 1e9 if began and ended and ended > began else None
        evidence.metadata |= kept(trajectory, ["session_id", "trajectory_id", "notes", "extra"])
        task = TaskRecord(source.task_id(number, len(records)), input=first_message(evidence))
        task.agent, task.model = name(agent.get("name")), name(agent.get("model_name"))
        yield Found(task, None, evidence, None, f"{source.path}, trajectory {number}")


class _Reader:
    """One trajectory, with the files in which it goes on and those of its sub-agents."""

    def __init__(self, source: Source) -> None:
        self.read: list[Record] = []
        self._source = source
        self._opened = {source.origin.name}
        self._lost: list[str] = []
        self._observed = False

    def why_not_whole(self, entries: list[Entry]) -> str | None:
        if self._lost:
            return f"a part of it is in {self._lost[0]}, which is not beside it"
        if self._observed and not any(entry.kind == "request" for entry in entries):
            return "its steps have observations, and no tool_calls that led to them"
        return None

    def _beside(self, reference: Json) -> Record:
        """Only the name counts, so that a file cannot have another folder's read."""
        path = self._source.origin.parent / PurePath(name(reference) or "another file").name
        if path.name not in self._opened and path.is_file():
            self._opened.add(path.name)
            if found := next(filter(_is_atif, mappings(self._source.include(path))), None):
                return found
        self._lost.append(path.name)
        return {}

    def whole(self, trajectory: Record) -> Record:
        steps, last = mappings(trajectory.get("steps")), trajectory
        helpers = mappings(trajectory.get("subagent_trajectories"))
        while (goes_on := last.get("continued_trajectory_ref")) and (more := self._beside(goes_on)):
            steps += [s for s in mappings(more.get("steps")) if not s.get("is_copied_context")]
            helpers += mappings(more.get("subagent_trajectories"))
            last = more
        joined = {"steps": steps, "subagent_trajectories": helpers}
        return trajectory | joined | {"final_metrics": last.get("final_metrics")}

    def entries(self, trajectory: Record) -> Iterator[Entry]:
        self.read.append(trajectory)
        model = mapping(trajectory.get("agent")).get("model_name")
        helpers = {name(h.get("trajectory_id")): h for h in trajectory["subagent_trajectories"]}
        for step in trajectory["steps"]:
            role = step.get("source") if step.get("source") in ("user", "system") else "agent"
            said = read_message({"role": role, "content": step.get("message")})
            calls = [parts.request(call) for call in mappings(step.get("tool_calls"))]
            if role == "agent" and (step.get("metrics") or not step.get("is_copied_context")):
                usage = read_usage(step.get("metrics"), step.get("model_name") or model)
                yield Entry("model", name=usage.model, usage=usage, opens=True)
            if step.get("reasoning_content"):
                yield Entry("thought", step["reasoning_content"])
            # The words that come with such a call are the answer.
            finishes = bool(calls) and all(call.name in FINISHING for call in calls)
            yield from [*([] if finishes else said), *calls]
            for result in mappings(mapping(step.get("observation")).get("results")):
                self._observed = self._observed or role == "agent"
                for reference in mappings(result.get("subagent_trajectory_ref")):
                    helper = helpers.pop(name(reference.get("trajectory_id")), None)
                    yield from self._inner(helper or self._beside(reference.get("trajectory_path")))
                if calls or result.get("source_call_id"):
                    yield parts.result(result | {"call_id": first(result, "source_call_id")})
            yield from said if finishes else []

    def _inner(self, trajectory: Record) -> Iterator[Entry]:
        if not trajectory:
            return
        agent = name(mapping(trajectory.get("agent")).get("name")) or "sub-agent"
        whole = self.whole(trajectory)
        whole["steps"] = [step for step in whole["steps"] if not _is_copied_call(step)]
        entries = list(self.entries(whole))
        yield Entry("handoff", next((e.content for e in entries if e.kind == "user"), None), agent)
        yield from (replace(entry, agent=entry.agent or agent, inner=True) for entry in entries)


def _is_copied_call(step: Record) -> bool:
    return bool(step.get("is_copied_context") and step.get("tool_calls"))


ATIF = Format("ATIF trajectory", _is_atif, _read_atif)
