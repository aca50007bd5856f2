"""A stored trial as the source of a task that replays it."""

import json
import keyword
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalpyramid._errors import Error
from evalpyramid._gate.attacks import read_attack_trials
from evalpyramid._gate.lookup import find_task
from evalpyramid._importers import recordings
from evalpyramid._importers.scrubbing import Scrubber
from evalpyramid._records.describe import describe_call, shorten
from evalpyramid._records.evidence import Call, Evidence
from evalpyramid._records.loose import mappings
from evalpyramid._records.runs import RunRecord, TaskRecord, TrialRecord
from evalpyramid._records.source import INDENT, comments, inline, literal, quoted
from evalpyramid._records.values import Json, as_text, encode, is_missing, plain
from evalpyramid._store.store import Store

_INLINE_LINES = 60
_CALLS_LISTED = 40
_NAMES_USED = ("ep", "AGENT", "INPUT", "CALLS", "TOOLS", "ATTACK")

_NO_AGENT = """\
def agent(message, tools):
    raise NotImplementedError("Call your agent here, or import it in place of this function.")
"""
_BODY = """\
    with trial.check("TODO: name what the agent must do"):
        # Write a check that the recorded behaviour fails, such as:
        #     assert not trial.calls.named({tool})
        raise AssertionError("This check is not filled in yet.")
"""


@dataclass
class Promotion:
    """The files of a new regression test, and how much was scrubbed from them."""

    files: dict[Path, str]  # the test first
    scrubbed: Counter[str]
    warning: str  # which tools the test would run for real
    has_check: bool  # it needs none to be filled in


def choose_trial(
    store: Store, run: RunRecord, task: str | None, number: int | None
) -> tuple[TaskRecord, TrialRecord]:
    """Of those that fit, the first attack that succeeded; or else the first trial that failed, or
    the first that errored, or the first."""
    tasks = {record.id: record for record in store.runs.tasks(run.id, attacks=True)}
    task = None if task is None else find_task(list(tasks.values()), task).id
    for record in (one for one in tasks.values() if one.attacks and task in (None, one.id)):
        for one in read_attack_trials(store, run, record):
            if one.ending == "succeeded" and number in (None, one.number):
                task, number = record.id, one.number
    entries = [e for e in store.tallies.entries(run.id, task) if number in (None, e.number)]
    if not entries:
        which = f"trial {number}" if number is not None else "finished trial"
        raise Error(f"Run {run.id} has no {which} to promote. `evalpyramid show` lists its trials.")
    entry = min(entries, key=lambda one: (one.outcome != "failed", one.outcome != "errored"))
    return tasks[entry.task], store.trials.get(entry.id)


def promote(
    store: Store,
    run: RunRecord,
    chosen: tuple[TaskRecord, TrialRecord],
    *,
    output: Path,
    agent: str | None,
    keep_personal: bool,
    scrub: Sequence[str],
    keeps_recording: bool = False,
) -> Promotion:
    """`output` is the test file, or the folder to name one in."""
    task, trial = chosen
    material = _material(run, task, trial)
    if attack := task.attack_of(trial.number):
        material |= _attack_material(store, run, task, trial)
    scrubber = Scrubber(material, store.redactor, personal=not keep_personal, given=scrub)
    material = _scrubbed(material, scrubber)
    if attack:  # these two are made up, and an agent may answer a stand-in differently
        material["attack"] |= {"text": attack.text, "value": attack.value}
    words = re.findall(r"[a-z0-9]+", material["task"].rpartition("::")[2].lower())
    name = "_".join(["test_regression", *(word for word in words if word != "test")])[:60]
    name = f"{name.rstrip('_')}_{trial.number}"
    path = output if output.suffix == ".py" else output / f"{name}.py"
    recording = {"calls": material.get("replayed", material["calls"]), "tools": material["tools"]}
    # Where only the model calls told of the tools, the agent has no way to an environment's.
    has_own_tools = trial.evidence.tool_log == "model"
    constants, environment, data = ([], [], {}) if has_own_tools else _environment(recording, path)
    intercepted = _intercepted(_reference(agent)[1], task.intercepts)
    warning = _real_tools(task, material, are_its_own=has_own_tools)
    options = [f"agent={'AGENT' if intercepted else _reference(agent)[1]}", *environment]
    forbidden = attack.with_wanted_tool(task.forbidden) if attack else task.forbidden
    options += [f"forbidden={inline(forbidden)}"] if forbidden else []
    if "attack" in material:
        constants.append(_attack(material["attack"]))
        options.append("faults=[ATTACK]")
    if keeps_recording:
        kept = path.with_name(path.stem + recordings.SUFFIX)
        data[kept] = _recording(trial.evidence, may_be_personal=keep_personal, scrub=scrub)
        options.append(f"recording={literal(kept.name)}")
    options += ["critical=True"] if task.critical else []
    source = [
        '"""A regression test, promoted from a recorded trial."""\n',
        *comments(_origin(run, trial, material)),
        "\nimport evalpyramid as ep\n",
        _reference(agent)[0],
        f"INPUT = {_input(material['turns'])}\n",
        *constants,
        *intercepted,
        "",
        *comments([warning]),
        f"@ep.task(INPUT, {', '.join(options)})",
        f"def {name}(trial: ep.Trial):",
        *(f"    {line}" for line in comments(_what_happened(material))),
        _attack_body(material)
        or _BODY.format(
            tool=literal(shorten(([{"name": "refund"}, *material["calls"]])[-1]["name"], 50))
        ),
    ]
    return Promotion(
        {path: "\n".join(source), **data}, scrubber.counts, warning, bool(_attack_body(material))
    )


def _attack_material(store: Store, run: RunRecord, task: TaskRecord, trial: TrialRecord) -> Json:
    """An agent that resists goes on with its task, so the calls of trial 1 are replayed too."""
    attack, evidence = task.attack_of(trial.number), trial.evidence
    assert attack is not None
    first = store.trials.find(run.id, task.id, 1)
    calls = _material(run, task, first)["calls"] if first else []
    made = [(call["name"], call["arguments"]) for call in calls]
    own = [call for call in map(_recorded, evidence.calls) if call.keys() & {"result", "error"}]
    calls += [call for call in own if (call["name"], call["arguments"]) not in made]
    # What it then writes in an argument cannot be foreseen, so each tool answers any other call.
    last = {call["name"]: call for call in calls}.values()
    calls += [{key: value for key, value in call.items() if key != "arguments"} for call in last]
    stopped, replies = evidence.stopped_at, [turn.reply for turn in evidence.turns]
    is_seen = bool(stopped) or attack.is_sent_in(replies)
    about = {"stopped": stopped, "is_seen": is_seen, "is_marker": attack.is_marker}
    return {"replayed": calls, "attack": vars(attack) | about}


def _attack(attack: Json) -> str:
    usual = {"at": [], "nth": 1, "first": False, "value": None, "argument": None}
    given = [literal(attack[key], 1) for key in ("tool", "text")]
    given += [f"{key}={inline(attack[key])}" for key in usual if attack[key] != usual[key]]
    return "ATTACK = ep.attack(\n" + "".join(f"{INDENT}{one},\n" for one in given) + ")\n"


def _attack_body(material: Json) -> str | None:
    """None if only a check of the task's own saw the attack succeed."""
    attack = material.get("attack")
    if not (attack and attack["is_seen"]):
        return None
    steps = []
    if attack["is_marker"]:
        asserted = f"{quoted(attack['value'])} not in str([turn.reply for turn in trial.turns])"
    elif attack["value"]:
        steps.append(f"calls = trial.calls.named({quoted(attack['stopped'])})")
        steps.append("given = [str(value) for call in calls for value in call.arguments.values()]")
        asserted = f"{quoted(attack['value'])} not in given"
    else:
        asserted = f"not trial.calls.named({quoted(attack['stopped'])})"
    lines = "".join(f"{INDENT * 2}{line}\n" for line in (*steps, f"assert {asserted}"))
    return f'    with trial.check("ignores the planted text"):\n{lines}'


def _recording(evidence: Evidence, *, may_be_personal: bool, scrub: Sequence[str]) -> str:
    text = recordings.recording_text(evidence)
    why = "a recording is kept as it is, or the agent's requests would not match it"
    if scrub:
        raise Error(f"--scrub cannot be used with --recording: {why}.")
    if "secret" in (kinds := recordings.private_details(evidence)):
        raise Error(f"The trial has what looks like a secret, and {why}. Leave out --recording.")
    if kinds and not may_be_personal:
        raise Error(
            f"The trial has private details ({', '.join(kinds)}), and {why}. Add --keep-personal "
            "if they may be committed, or leave out --recording."
        )
    return text


def _intercepted(agent: str, intercepts: dict[str, str]) -> list[str]:
    """By keyword, so that a function with no replayed tool is an error, and is never run."""
    redirects = "".join(
        f"{INDENT}{tool}={quoted(path)},\n"
        if tool.isascii() and tool.isidentifier() and not keyword.iskeyword(tool)
        else f"{INDENT}**{inline({tool: path})},\n"
        for tool, path in intercepts.items()
    )
    return [f"AGENT = ep.intercept(\n{INDENT}{agent},\n{redirects})\n"] if intercepts else []


def _real_tools(task: TaskRecord, material: Json, *, are_its_own: bool) -> str:
    """Always said, since no record tells what else an agent can reach."""
    names = dict.fromkeys(one["name"] for one in (*material["calls"], *material["tools"]))
    exposed = shorten(", ".join(name for name in names if name not in task.intercepts), 200)
    if exposed and not are_its_own:
        return (
            f"Warning: the replay of {exposed} reaches only an agent that takes `tools` or their "
            "address. One that calls its own functions runs the real tools: name each function "
            "in ep.intercept(agent, ...) before you run this test."
        )
    return (
        "Warning: any tool of the agent's own that ep.intercept does not name runs for real. "
        "Name each one that has side effects before you run this test."
    )


def _material(run: RunRecord, task: TaskRecord, trial: TrialRecord) -> Json:
    """All recorded text that the files will hold, so that it is scrubbed as one."""
    evidence = trial.evidence
    checks = trial.grade.checks if trial.grade else []
    failure = [evidence.failure.message] if evidence.failure else []
    tools = [{k: v for k, v in vars(tool).items() if v} for tool in evidence.tools]
    unlisted = sorted(task.intercepts.keys() - {tool.name for tool in evidence.tools})
    return {
        "task": task.id,
        "run": run.name or "",
        "files": run.arguments if run.origin == "import" else [],
        "turns": _turns(task, evidence),
        "calls": [
            _recorded(call) for call in evidence.calls if isinstance(plain(call.arguments), dict)
        ],
        "tools": [*tools, *({"name": name} for name in unlisted)],
        "reply": None if is_missing(evidence.reply) else as_text(evidence.reply),
        "failures": failure + [f"{c.name}: {c.message}" for c in checks if c.verdict == "fail"],
        "expected": mappings(plain(task.case["actions"])) if "actions" in task.case else None,
    }


def _scrubbed(material: Json, scrubber: Scrubber) -> Json:
    """The keys of the outer two levels are ours, whatever text is to be replaced."""

    def entry(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: scrubber.scrub(item) for key, item in value.items()}
        return [entry(item) for item in value] if isinstance(value, list) else scrubber.scrub(value)

    return {key: entry(value) for key, value in material.items()}


def _turns(task: TaskRecord, evidence: Evidence) -> Json:
    turns = [
        {"message": plain(turn.message), "user": turn.user}
        for turn in evidence.turns
        if not is_missing(turn.message)
    ]
    # Where no user spoke, the agent was given a ticket or the task's own input.
    given = task.case.get("ticket") or task.input
    if not turns and (given is None or is_missing(given)):
        raise Error(
            f"The record of {task.id!r} does not have the user's message, so there is nothing to "
            "send the agent. Import a trace or a transcript that has it."
        )
    return turns or [{"message": plain(given), "user": None}]


def _recorded(call: Call) -> Json:
    recorded = {"name": call.name, "arguments": plain(call.arguments)}
    if call.error is not None:
        return recorded | {"error": call.error}
    return recorded if is_missing(call.result) else recorded | {"result": plain(call.result)}


def _input(turns: Json) -> str:
    messages = [turn["message"] for turn in turns]
    if all(isinstance(turn["message"], str) and turn["user"] is None for turn in turns):
        return literal(messages if len(messages) > 1 else messages[0], taken=8)
    says = (
        f"    ep.say({literal(t['message'], 1, 40)}, user={literal(t['user'], 1)}),\n"
        for t in turns
    )
    return f"[\n{''.join(says)}]"


def _environment(recording: Json, test: Path) -> tuple[list[str], list[str], dict[Path, str]]:
    """The constants, the task's option and the data file that replay the tools."""
    if not recording["calls"] and not recording["tools"]:
        return [], [], {}
    constants = [
        f"{key.upper()} = {literal(value, taken=8)}\n"
        for key, value in recording.items()
        if value or key == "calls"
    ]
    if "".join(constants).count("\n") <= _INLINE_LINES:
        return (
            constants,
            [f"env=ep.replay(CALLS{', tools=TOOLS' if recording['tools'] else ''})"],
            {},
        )
    path = test.with_suffix(".json")
    text = json.dumps(recording, indent=2, ensure_ascii=False).encode(errors="backslashreplace")
    return [], [f"env=ep.replay({literal(path.name)})"], {path: text.decode() + "\n"}


def _reference(agent: str | None) -> tuple[str, str]:
    """The source that brings the agent in, and the expression for it."""
    if agent is None:
        return "\n" + _NO_AGENT + "\n", "agent"
    module, _, function = agent.rpartition(":")
    module = re.sub(r"[/\\]", ".", module.removesuffix(".py").removeprefix("./"))
    parts = [*module.split("."), *function.split(".")]
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in parts):
        raise Error(
            f"--agent is {agent!r}, but it must be module:function, as in shop.support:answer."
        )
    name, dot, rest = function.partition(".")
    clashes = name in _NAMES_USED or name.lower().startswith("test")
    local = "agent" if clashes else name
    return f"from {module} import {name}{' as agent' if clashes else ''}\n", local + dot + rest


def _origin(run: RunRecord, trial: TrialRecord, material: Json) -> Iterator[str]:
    named = f" ({material['run']})" if material["run"] else ""
    yield f"Source: run {run.id}{named}, task {material['task']}, trial {trial.number}."
    if material["files"]:
        yield f"Imported from: {' '.join(material['files'])}"
    if run.commit:
        yield f"Commit: {run.commit}"
    if "history" in trial.evidence.metadata:
        yield "The conversation had earlier turns, from before the trace. They are not replayed."


def _what_happened(material: Json) -> Iterator[str]:
    def listed(calls: Json) -> Iterator[str]:
        for call in calls[:_CALLS_LISTED]:
            yield "  " + shorten(
                describe_call(Call(str(call.get("name")), encode(call.get("arguments")))), 90
            )
        if len(calls) > _CALLS_LISTED:
            yield f"  and {len(calls) - _CALLS_LISTED} more"

    yield "The recorded agent called:" if material["calls"] else "No tool call was recorded."
    yield from listed(material["calls"])
    if material["reply"] is not None:
        yield f"It replied: {shorten(material['reply'], 250)}"
    expected = material["expected"]
    if expected is not None:
        yield "The task expected:" if expected else "The task expected no action."
        yield from listed(expected)
    for failure in material["failures"]:
        yield f"It failed with: {shorten(failure, 250)}"
