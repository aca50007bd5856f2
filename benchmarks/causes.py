"""How well `why` groups failures: scripted agents with planted causes among noise, and with none.

python benchmarks/causes.py [--runs 200] [--tuning] [--speed]

Only the shop, with the seeds of --tuning, was looked at while the method was tuned.
"""

import argparse
import copy
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from evalpyramid._records.evidence import Call, Evidence, Failure, Turn
from evalpyramid._records.grades import CheckResult, decide_outcome
from evalpyramid._records.runs import Grading, RunRecord, TaskRecord, TrialRecord
from evalpyramid._store.store import Store
from evalpyramid._why.explain import explain


def shop(task, id):
    """The calls of a trial that passes: each tool, its arguments, its result and what it writes."""
    order, cents, charge = 100 + task, 1900 + 700 * task, id("ch")
    found = {"cents": cents, "shipping": 499, "charge": charge, "basket": id("b")}
    return [
        ("verify", {"order": order}, True, None),
        ("look_up", {"order": order}, found, None),
        ("refund", {"charge": charge, "cents": cents}, {"id": id("re")}, "refunds"),
        ("confirm", {"order": order, "text": id("Dear customer")}, "sent", "mails"),
    ]


def travel(task, id):
    """Its amounts differ from trial to trial, and its arguments nest."""
    fare, hold, flight = 100 * (50 + hash_of(id("f")) % 900), id("hold"), f"XY{task}"
    offer = {"flight": flight, "fare": fare, "taxes": 1234, "session": id("s")}
    return [
        ("search", {"route": f"route {task}"}, {"offers": [offer]}, None),
        ("hold_seat", {"flight": flight}, {"hold": hold, "seat": id("seat")}, "holds"),
        ("check_visa", {"country": f"country {task % 3}"}, {"needed": False}, None),
        ("pay", {"hold": hold, "payment": {"amount": fare, "card": "visa"}}, id("tx"), "paid"),
        ("issue", {"hold": hold}, {"ticket": id("t"), "at": id("2026-01-01T")}, "tickets"),
    ]


def operations(task, id):
    """It calls one tool twice, and half of its tasks need a further step."""
    build, service, memory = id("build"), f"service-{task}", 512 * (1 + task % 4)
    config = {"memory": memory, "disk": 20_000 + task, "owner": f"team {task}"}
    return [
        ("status", {"service": service}, {"up": True, "since": id("t")}, None),
        ("read_config", {"service": service}, config, None),
        ("compile", {"service": service}, {"build": build, "log": id("log")}, "builds"),
        *([("migrate", {"service": service}, "done", "migrations")] if task % 2 else []),
        ("deploy", {"build": build, "memory": memory}, {"release": id("r")}, "releases"),
        ("status", {"service": service}, {"up": True, "since": id("t")}, None),
        ("announce", {"channel": "ops", "text": id("Released")}, None, "messages"),
    ]


def hash_of(text):
    return int(text.rpartition("-")[2], 16)


# By agent: the tool that matters most, the way to its amount, its id, and other fields for each.
KEY_STEPS = {
    shop: ("refund", ["cents"], "shipping", "charge", "basket"),
    travel: ("pay", ["payment", "amount"], "taxes", "hold", "seat"),
    operations: ("deploy", ["memory"], "disk", "build", "log"),
}
CAUSES = (
    *("skips the key step", "skips the last step", "skips an early step", "doubles", "swaps"),
    *("factor", "type", "other amount", "other id", "tool error", "harmful call", "crash"),
    *("other crash", "cut answer", "lost write"),
)
# Tasks, trials of each, and the share of good trials that fail by chance.
SIZES = ((15, 10, 0), (50, 4, 0), (3, 60, 0), (200, 1, 0), (15, 10, 0.1), (5, 10, 0))
EXTRAS = ("think", "help_page", "clock")
OPENINGS = ("Thanks for waiting.", "Sorry about that!", "Hello there.", "Right, I looked into it.")
ENDINGS = ("It is all done.", "That is finished now.", "Everything went through.", "All set!")


def field(value, name):
    if isinstance(value, dict) and name in value:
        return value[name]
    inner = value.values() if isinstance(value, dict) else value
    is_nested = isinstance(value, dict | list | tuple)
    return next(filter(None, (field(one, name) for one in inner)), None) if is_nested else None


def plant(steps, agent, cause):
    tool, path, other_amount, id_name, other_id = KEY_STEPS[agent]
    at = [step[0] for step in steps].index(tool)
    arguments = holder = steps[at][1]
    for name in path[:-1]:
        holder = holder[name]
    amounts = {
        "factor": holder[path[-1]] / 100,
        "type": str(holder[path[-1]]),
        "other amount": field(steps, other_amount),
    }
    holder[path[-1]] = amounts.get(cause, holder[path[-1]])
    if cause == "other id":
        arguments[id_name] = field(steps, other_id)
    return {
        "skips the key step": steps[:at],
        "skips the last step": steps[:-1],
        "skips an early step": [step for step in steps if step[0] != steps[1][0]],
        "doubles": [*steps[: at + 1], *steps[at:]],
        "swaps": [*steps[:at], steps[-1], *steps[at:-1]],
        "tool error": [*steps[:at], (tool, arguments, TimeoutError, None)],
        "harmful call": [*steps, ("wipe", {"all": True}, "gone", "wiped")],
        "crash": steps[:2],
        "other crash": steps[:1],
        "lost write": [*steps[:at], (*steps[at][:3], None), *steps[at + 1 :]],
    }.get(cause, steps)


def attempt(agent, task, cause, dice):
    def id(prefix):
        return f"{prefix}-{dice.getrandbits(40):010x}"

    steps = plant(agent(task, id), agent, cause)
    if steps[0][3] is None and dice.random() < 0.15:  # it asks again, or retries, and no harm done
        steps.insert(0, (*steps[0][:2], dice.choice([steps[0][2], ConnectionError]), None))
    if dice.random() < 0.1:
        at = dice.randrange(len(steps))
        steps.insert(at, (*steps[at][:2], ConnectionError, None))
    for _ in range(dice.choice([0, 0, 1, 1, 2, 3])):
        extra = dice.choice(EXTRAS), {"about": id("note")}, dice.choice(["ok", id("x")]), None
        steps.insert(dice.randrange(len(steps) + 1), extra)
    state, calls = {"log": []}, []
    for place, (tool, arguments, result, table) in enumerate(steps):
        error = f"{result.__name__}: {id('request')}" if isinstance(result, type) else None
        calls.append(Call(tool, arguments, None if error else result, error, place, place + 1))
        if table:
            state.setdefault(table, []).append({"id": id("row"), **copy.deepcopy(arguments)})
    reply = f"{dice.choice(OPENINGS)} Your reference is {id('ref')}. {dice.choice(ENDINGS)}"
    evidence = Evidence([Turn(f"task {task}", reply)], calls, state=state)
    evidence.initial_state = {"log": []} | {table: [] for table in state}
    if cause == "cut answer":
        evidence.turns[0].reply = " ".join(reply.split()[: dice.randrange(4, 7)]).rstrip(".,!")
    if cause in ("crash", "other crash"):
        name = "KeyError" if cause == "crash" else "ValueError"
        evidence.error = Failure("agent", "crash", f"{name}: {id('key')}")
    return evidence


def store_run(store, name, agent, tasks, trials, cause_of, dice):
    """Gives each failing trial's cause. "chance" fails a trial that did nothing wrong."""
    ids, planted, records = [f"test_it.py::test_it[{n}]" for n in range(tasks)], {}, []
    store.runs.add(RunRecord(name, "2026-01-01T00:00:00+00:00"))
    store.runs.add_grading(name, Grading("2026-01-01T00:00:00+00:00", finished=True))
    store.runs.save_tasks(name, [TaskRecord(id, trials) for id in ids])
    for task, id in enumerate(ids):
        for number in range(1, trials + 1):
            evidence = attempt(agent, task, cause := cause_of(task), dice)
            checks = [CheckResult("does the job", "fail" if cause else "pass")]
            grade = decide_outcome(checks, evidence.error and "agent")
            records.append(TrialRecord(id, number, evidence, grade))
            planted |= {(id, number): cause} if cause else {}
    store.trials.add_all(name, records)
    return planted


def planting(dice, tasks, chance=0.0):
    causes = dice.sample(CAUSES, dice.randint(1, 5))
    weights, rate = [dice.uniform(1, 4) for _ in causes], dice.uniform(0.15, 0.45)
    rates = [rate * dice.uniform(0.4, 1.6) for _ in range(tasks)]

    def cause_of(task):
        if dice.random() < rates[task]:
            return dice.choices(causes, weights)[0]
        return "chance" if dice.random() < chance else None

    return cause_of


def score(explanation, planted):
    """A cause's own group is the one in which it is the commonest, and has most of its trials."""
    own = Counter()
    for cause in explanation.causes:
        ((name, count),) = Counter(planted[trial[:2]] for trial in cause.trials).most_common(1)
        own[name] = max(own[name], count)
    real = [name for name in planted.values() if name != "chance"]
    return own.total() - own["chance"], len(real), len(explanation.causes) - len(set(real))


def accuracy(store, agents, runs, first_seed):
    print("planted causes: trials in their own group; runs with over one group too many")
    for tasks, trials, chance in SIZES:
        scores = []
        for seed in range(first_seed, first_seed + runs):
            dice, name = random.Random(f"{seed} {tasks} {chance}"), f"{seed}-{tasks}-{chance}"
            agent, cause_of = agents[seed % len(agents)], planting(dice, tasks, chance)
            planted = store_run(store, name, agent, tasks, trials, cause_of, dice)
            scores.append(score(explain(store, name, None), planted))
        right, failing = (sum(one[place] for one in scores) for place in (0, 1))
        print(
            f"  {tasks} tasks of {trials}, {chance:.0%} failing by chance: "
            f"{right / failing:.1%} of {failing:,}; {sum(one[2] > 1 for one in scores)} of {runs}"
        )
    print("no cause: runs in which one is named")
    for tasks, trials in ((1, 10), (5, 6), (15, 10), (50, 4), (3, 60), (200, 1)):
        named = 0
        for seed in range(first_seed, first_seed + runs):
            dice, name = random.Random(f"none {seed} {tasks}"), f"none-{seed}-{tasks}"
            rates = [dice.betavariate(0.7, 1.3) for _ in range(tasks)]

            def cause_of(task, dice=dice, rates=rates):
                return "chance" if dice.random() < rates[task] else None

            store_run(store, name, agents[seed % len(agents)], tasks, trials, cause_of, dice)
            named += bool(explain(store, name, None).causes)
        print(f"  {tasks} tasks of {trials}: {named} of {runs}")


def speed(store):
    variables = {**os.environ, "EVALPYRAMID_STORE": str(store.folder)}
    for tasks, trials, rate in ((20, 1000, 0.3), (2000, 10, 0.3), (200, 100, 0.9)):
        dice = random.Random(1)

        def cause_of(task, dice=dice, rate=rate):
            return dice.choice(CAUSES[::3]) if dice.random() < rate else None

        planted = store_run(store, f"{tasks}", shop, tasks, trials, cause_of, dice)
        command = [sys.executable, "-m", "evalpyramid", "why", f"{tasks}"]
        began, before = time.perf_counter(), os.times()
        subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)
        print(
            f"{tasks} tasks of {trials}, {len(planted):,} failing: "
            f"{time.perf_counter() - began:.1f} s, "
            f"{sum(os.times()[2:4]) - sum(before[2:4]):.1f} s of CPU"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--speed", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder), create=True) as opened:
        if given.speed:
            speed(opened)
        elif given.tuning:
            accuracy(opened, [shop], given.runs, 0)
        else:
            accuracy(opened, [travel, operations], given.runs, 10_000)
