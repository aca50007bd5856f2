"""tau-bench results: a list of runs, each with a reward and OpenAI chat messages."""

from collections.abc import Iterator

from evalpyramid._importers.found import Found, Record, Source, grade, kept
from evalpyramid._records.evidence import Evidence, Failure
from evalpyramid._records.loose import first, mapping, mappings, name, unpacked
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import Json, encode
from evalpyramid._traces import Entry, read_messages, to_evidence

NAME = "tau-bench results"

_STOP_SIGNALS = ("###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###")
_OBSERVATION = "API output: "


def recognises(record: Record) -> bool:
    return "traj" in record and "task_id" in record


def read(records: list[Record], source: Source) -> Iterator[Found]:
    for number, record in enumerate(records, 1):
        task_id, info = name(record.get("task_id")), mapping(record.get("info"))
        if task_id is None or not isinstance(record.get("traj"), list):
            raise source.damaged(f"run {number}", "lacks its task_id or its traj")
        evidence = conversation(_with_written_actions(read_messages(record["traj"])))
        evidence.metadata |= kept(record, ["reward"]) | kept(info, ["user_cost", "reward_info"])
        if info.get("error"):
            evidence.error = Failure("agent", "crash", str(info["error"]))
        about = mapping(info.get("task"))
        case = {key: encode(value) for key, value in about.items()}
        case |= {"actions": actions(about["actions"])} if "actions" in about else {}
        passed = reward_passes(record.get("reward"), source, f"run {number}")
        yield Found(
            TaskRecord(task_id, input=case.get("instruction"), case=case),
            name(record.get("trial")),
            evidence,
            grade(evidence, passed, f"the reward is {record.get('reward')}"),
            f"{source.path}, run {number}",
        )


def actions(listed: Json) -> Json:
    return [
        encode({"name": one.get("name"), "arguments": first(one, "kwargs", "arguments") or {}})
        for one in mappings(listed)
    ]


def reward_passes(reward: Json, source: Source, what: str) -> bool | None:
    """As the benchmark counts: a reward of 1, give or take rounding."""
    if reward is None:
        return None
    try:
        score = float(reward)
    except (TypeError, ValueError):
        raise source.damaged(what, f"has the reward {reward!r}, which is not a number") from None
    least = source.options.min_score
    return None if score != score else score >= (1 - 1e-6 if least is None else least)


def conversation(entries: list[Entry]) -> Evidence:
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
