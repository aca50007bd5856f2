"""Results of tau-bench, and of tau2-bench, where the user may have tools too."""

import math
from collections.abc import Iterator
from dataclasses import replace

from evalpyramid._importers.formats.base import Format, Found, Record, Source, grade, kept
from evalpyramid._importers.formats.scores import reaches
from evalpyramid._records.evidence import Evidence, Failure, Usage, Who
from evalpyramid._records.loose import amount, count, first, mapping, mappings, name, unpacked
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import Json, encode
from evalpyramid._traces import (
    Entry,
    mark_unread,
    read_messages,
    read_usage,
    to_evidence,
    why_unread,
)

_STOP_SIGNALS = ("###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###")
_OBSERVATION = "API output: "
_WHO_ERRED: dict[str, Who] = {
    "agent_error": "agent",
    "user_error": "simulated user",
    "infrastructure_error": "provider",
}


def _is_tau(record: Record) -> bool:
    return "traj" in record and "task_id" in record


def _read_tau(records: list[Record], source: Source) -> Iterator[Found]:
    for number, record in enumerate(records, 1):
        task_id, info = name(record.get("task_id")), mapping(record.get("info"))
        if task_id is None or not isinstance(record.get("traj"), list):
            raise source.damaged(f"run {number}", "lacks its task_id or its traj")
        said = _with_written_actions(read_messages(record["traj"]))
        evidence = _conversation(said, record["traj"])
        evidence.metadata |= kept(record, ["reward"]) | kept(info, ["user_cost", "reward_info"])
        if info.get("error"):
            evidence.error = Failure("agent", "crash", str(info["error"]))
        about = mapping(info.get("task"))
        case = {key: encode(value) for key, value in about.items()}
        case |= {"actions": _actions(about["actions"])} if "actions" in about else {}
        passed = _reward_passes(record.get("reward"), source, f"run {number}")
        yield Found(
            TaskRecord(task_id, input=case.get("instruction"), case=case),
            name(record.get("trial")),
            evidence,
            grade(evidence, passed, f"the reward is {record.get('reward')}"),
            f"{source.path}, run {number}",
        )


def _actions(listed: Json) -> Json:
    return [
        encode({"name": one.get("name"), "arguments": first(one, "kwargs", "arguments") or {}})
        for one in mappings(listed)
    ]


def _reward_passes(reward: Json, source: Source, what: str) -> bool | None:
    """As the benchmark counts: a reward of 1, give or take rounding."""
    if reward is None:
        return None
    try:
        score = float(reward)
    except (TypeError, ValueError):
        raise source.damaged(what, f"has the reward {reward!r}, which is not a number") from None
    if not math.isfinite(score):
        return None
    if (least := source.options.min_score) is None:
        return score >= 1 - 1e-6
    return reaches(score, least, f"{source.path}: {what} has the reward {reward}")


def _conversation(entries: list[Entry], messages: list[Json]) -> Evidence:
    """The simulated user's closing message is never sent to the agent, so it begins no turn."""
    closing = str(entries[-1].content) if entries and entries[-1].kind == "user" else ""
    stopped = any(signal in closing for signal in _STOP_SIGNALS)
    evidence = to_evidence(entries[:-1] if stopped else entries)
    for turn in evidence.turns:
        turn.simulated = True
    if stopped:
        evidence.ended = "user stopped"
        evidence.metadata["closing_message"] = closing
    if not entries:
        evidence.tool_log = "missing"
    mark_unread(evidence, why_unread(messages, entries, messages))
    return evidence


def _with_written_actions(entries: list[Entry]) -> list[Entry]:
    """The benchmark's ReAct agent writes each action as text, and hears results as the user."""
    if any(entry.kind == "request" for entry in entries):
        return entries
    read: list[Entry] = []
    for entry in entries:
        text = str(entry.content)
        thought, marker, written = text.rpartition("Action:")
        action = mapping(unpacked(written)) if marker and entry.kind == "assistant" else {}
        given = mapping(action.get("arguments"))
        if "name" in action:
            read += [Entry("thought", thought.strip())] if thought.strip() else []
            said = Entry("assistant", str(given.get("content", "")))
            asked = Entry("request", given, name(action["name"]), opens=True)
            read.append(said if action["name"] == "respond" else asked)
        elif entry.kind == "user" and text.startswith(_OBSERVATION):
            read.append(Entry("result", text.removeprefix(_OBSERVATION)))
        else:
            read.append(entry)
    return read


TAU_BENCH = Format("tau-bench results", _is_tau, _read_tau)


def _is_tau2(record: Record) -> bool:
    return "simulations" in record or {"info", "tasks"} <= record.keys()


def _read_tau2(records: list[Record], source: Source) -> Iterator[Found]:
    for results in records:
        info = mapping(results.get("info"))
        model = name(mapping(info.get("agent_info")).get("llm"))
        tasks = {
            task.id: replace(task, model=model)
            for task in (_task(about, info) for about in mappings(results.get("tasks")))
        }
        source.planned += tasks.values()
        for number, simulation in enumerate(results.get("simulations") or _beside(source), 1):
            what, task_id = f"simulation {number}", name(mapping(simulation).get("task_id"))
            if task_id is None:
                raise source.damaged(what, "has no task_id")
            evidence = _evidence(simulation, model)
            reward = mapping(simulation.get("reward_info")).get("reward")
            yield Found(
                tasks.get(task_id) or TaskRecord(task_id, model=model),
                name(simulation.get("trial")),
                evidence,
                grade(evidence, _reward_passes(reward, source, what), f"the reward is {reward}"),
                f"{source.path}, {what}",
                {"model": model or ""},
            )


def _beside(source: Source) -> list[Json]:
    """Large results keep each simulation in a file of its own."""
    paths = sorted((source.origin.parent / "simulations").glob("*.json"))
    return [simulation for path in paths for simulation in source.include(path)]


def _task(about: Record, info: Record) -> TaskRecord:
    criteria = mapping(about.get("evaluation_criteria"))
    # With no user to do them, the agent takes the user's actions too.
    alone = "solo" in str(mapping(info.get("agent_info")).get("implementation"))
    expected = mappings(criteria.get("actions"))
    by_user = [one for one in expected if one.get("requestor") == "user" and not alone]
    instruction = mapping(about.get("user_scenario")).get("instructions")
    case = kept(about, ["description", "ticket"]) | kept(criteria | {"instruction": instruction})
    case["actions"] = _actions([one for one in expected if one not in by_user])
    case["user_actions"] = _actions(by_user)
    case["outputs"] = case.pop("communicate_info", [])
    trials = min(count(info.get("num_trials")) or 1, 10_000)
    return TaskRecord(str(name(about.get("id"))), trials, case.get("instruction"), case)


def _is_users_tool_use(message: Record) -> bool:
    replies = mappings(message.get("tool_messages")) or [message]
    asks = message.get("role") == "user" and bool(message.get("tool_calls"))
    return asks or replies[0].get("requestor") == "user"


def _evidence(simulation: Record, model: str | None) -> Evidence:
    messages = mappings(simulation.get("messages"))
    # The provider's own response has the call of `done` that the benchmark turns into its signal.
    agents = [one | {"raw_data": None} for one in messages if not _is_users_tool_use(one)]
    evidence = _conversation(read_messages(agents), agents)
    evidence.seconds = amount(simulation.get("duration"))
    evidence.metadata |= kept(simulation, ["reward_info", "termination_reason", "seed"])
    from_user = [message for message in messages if message.get("role") == "user"]
    if calls := [call for message in from_user for call in mappings(message.get("tool_calls"))]:
        evidence.metadata["user_calls"] = _actions(calls)
    evidence.usage = [replace(usage, model=usage.model or model) for usage in evidence.usage]
    if not evidence.usage and (cost := amount(simulation.get("agent_cost"))) is not None:
        evidence.usage = [Usage(model, cost_usd=cost)]
    if evidence.usage:  # the user's share alone would pass for the whole
        evidence.usage += [
            replace(read_usage(one["usage"], cost=one.get("cost")), spender="simulated user")
            for one in from_user
            if one.get("usage")
        ]
    reason = str(simulation.get("termination_reason"))
    if reason == "max_steps":
        evidence.ended = "turn limit"
    elif reason in _WHO_ERRED:
        evidence.error = Failure(_WHO_ERRED[reason], "crash", f"the simulation ended in {reason}")
    return evidence


TAU2_BENCH = Format("tau2-bench results", _is_tau2, _read_tau2)
