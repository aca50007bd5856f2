"""tau2-bench results: tasks, and simulations in which the user may have tools too."""

from collections.abc import Iterator
from dataclasses import replace

from evalpyramid._importers.files import read_documents
from evalpyramid._importers.formats.tau_bench import actions, conversation, reward_passes
from evalpyramid._importers.found import Found, Record, Source, grade, kept
from evalpyramid._records.evidence import Evidence, Failure, Usage, Who
from evalpyramid._records.loose import amount, count, mapping, mappings, name
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import Json
from evalpyramid._traces import read_messages, read_usage

NAME = "tau2-bench results"

_WHO_ERRED: dict[str, Who] = {
    "agent_error": "agent",
    "user_error": "simulated user",
    "infrastructure_error": "provider",
}


def recognises(record: Record) -> bool:
    return "simulations" in record or {"info", "tasks"} <= record.keys()


def read(records: list[Record], source: Source) -> Iterator[Found]:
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
                grade(evidence, reward_passes(reward, source, what), f"the reward is {reward}"),
                f"{source.path}, {what}",
                {"model": model or ""},
            )


def _beside(source: Source) -> list[Json]:
    """Large results keep each simulation in a file of its own."""
    paths = sorted((source.path.parent / "simulations").glob("*.json"))
    return [simulation for path in paths for _, simulation in read_documents(path)]


def _task(about: Record, info: Record) -> TaskRecord:
    criteria = mapping(about.get("evaluation_criteria"))
    # With no user to do them, the agent takes the user's actions too.
    alone = "solo" in str(mapping(info.get("agent_info")).get("implementation"))
    expected = mappings(criteria.get("actions"))
    by_user = [one for one in expected if one.get("requestor") == "user" and not alone]
    instruction = mapping(about.get("user_scenario")).get("instructions")
    case = kept(about, ["description", "ticket"]) | kept(criteria | {"instruction": instruction})
    case["actions"] = actions([one for one in expected if one not in by_user])
    case["user_actions"] = actions(by_user)
    case["outputs"] = case.pop("communicate_info", [])
    trials = min(count(info.get("num_trials")) or 1, 10_000)
    return TaskRecord(str(name(about.get("id"))), trials, case.get("instruction"), case)


def _is_users_tool_use(message: Record) -> bool:
    replies = mappings(message.get("tool_messages")) or [message]
    asks = message.get("role") == "user" and bool(message.get("tool_calls"))
    return asks or replies[0].get("requestor") == "user"


def _evidence(simulation: Record, model: str | None) -> Evidence:
    messages = mappings(simulation.get("messages"))
    evidence = conversation(read_messages([m for m in messages if not _is_users_tool_use(m)]))
    evidence.seconds = amount(simulation.get("duration"))
    evidence.metadata |= kept(simulation, ["reward_info", "termination_reason", "seed"])
    from_user = [message for message in messages if message.get("role") == "user"]
    if calls := [call for message in from_user for call in mappings(message.get("tool_calls"))]:
        evidence.metadata["user_calls"] = actions(calls)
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
