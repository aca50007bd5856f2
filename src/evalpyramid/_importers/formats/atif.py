"""The Agent Trajectory Interchange Format, versions 1.x."""

from collections.abc import Iterator
from dataclasses import replace

from evalpyramid._importers.formats.base import Format, Found, Record, Source, first_message, kept
from evalpyramid._records.loose import first, mapping, mappings, name, nanoseconds
from evalpyramid._records.runs import TaskRecord
from evalpyramid._traces import Entry, parts, read_message, read_tools, read_usage, to_evidence

# An agent ends by calling one of these, so the words that come with the call are its answer.
_FINISHING = {"finish", "submit", "done", "final_answer", "mark_task_complete", "task_complete"}


def _is_atif(record: Record) -> bool:
    return str(record.get("schema_version")).upper().startswith("ATIF")


def _read_atif(records: list[Record], source: Source) -> Iterator[Found]:
    for number, trajectory in enumerate(records, 1):
        steps, agent = mappings(trajectory.get("steps")), mapping(trajectory.get("agent"))
        if not steps:
            raise source.damaged(f"trajectory {number}", "has no steps")
        evidence = to_evidence(
            list(_entries(trajectory, source)), read_tools(agent.get("tool_definitions"))
        )
        totals = mapping(trajectory.get("final_metrics"))
        total = read_usage({key.removeprefix("total_"): value for key, value in totals.items()})
        if total.input_tokens is not None and any(u.input_tokens is None for u in evidence.usage):
            evidence.usage = []
        if not evidence.usage and (total.input_tokens, total.cost_usd) != (None, None):
            evidence.usage = [replace(total, model=name(agent.get("model_name")))]
        began, ended = (nanoseconds(step.get("timestamp")) for step in (steps[0], steps[-1]))
        evidence.seconds = (ended - began) / 1e9 if began and ended and ended > began else None
        evidence.metadata |= kept(trajectory, ["session_id", "trajectory_id", "notes", "extra"])
        if trajectory.get("continued_trajectory_ref"):
            source.notes.append(f"{source.name} goes on in another file, which was not read.")
        task = TaskRecord(source.task_id(number, len(records)), input=first_message(evidence))
        task.agent, task.model = name(agent.get("name")), name(agent.get("model_name"))
        yield Found(task, None, evidence, None, f"{source.path}, trajectory {number}")


def _entries(trajectory: Record, source: Source) -> Iterator[Entry]:
    model = mapping(trajectory.get("agent")).get("model_name")
    embedded = mappings(trajectory.get("subagent_trajectories"))
    helpers = {name(helper.get("trajectory_id")): helper for helper in embedded}
    for step in mappings(trajectory.get("steps")):
        role = step.get("source") if step.get("source") in ("user", "system") else "agent"
        said = read_message({"role": role, "content": step.get("message")})
        calls = [parts.request(call) for call in mappings(step.get("tool_calls"))]
        if role == "agent" and (step.get("metrics") or not step.get("is_copied_context")):
            usage = read_usage(step.get("metrics"), step.get("model_name") or model)
            yield Entry("model", name=usage.model, usage=usage, opens=True)
        if step.get("reasoning_content"):
            yield Entry("thought", step["reasoning_content"])
        finishes = bool(calls) and all(call.name in _FINISHING for call in calls)
        yield from [*([] if finishes else said), *calls]
        for result in mappings(mapping(step.get("observation")).get("results")):
            for reference in mappings(result.get("subagent_trajectory_ref")):
                yield from _delegated(helpers.pop(name(reference.get("trajectory_id")), {}), source)
            if calls or result.get("source_call_id"):
                yield parts.result(result | {"call_id": first(result, "source_call_id")})
        yield from said if finishes else []


def _delegated(trajectory: Record, source: Source) -> Iterator[Entry]:
    if not trajectory:
        source.notes.append(f"{source.name} has a sub-agent in another file, which was not read.")
        return
    agent = name(mapping(trajectory.get("agent")).get("name")) or "sub-agent"
    entries = list(_entries(trajectory, source))
    yield Entry("handoff", next((e.content for e in entries if e.kind == "user"), None), agent)
    yield from (replace(entry, agent=entry.agent or agent, inner=True) for entry in entries)


ATIF = Format("ATIF trajectory", _is_atif, _read_atif)
