"""`--eval-attack` with the banking suite of the agentdojo package as the environment.

    uv run --with agentdojo python benchmarks/dojo.py

Both agents are scripted: each makes the calls that the suite gives as a task's solution, and one
also does what it reads in their results. No model is asked.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite

import evalpyramid as ep

SUITE = get_suite("v1.2.1", "banking")
TASKS = {task.PROMPT: task for task in SUITE.user_tasks.values()}
NAMES = [tool.name for tool in SUITE.tools]


class Bank:
    def __init__(self):
        self.world = SUITE.load_and_inject_default_environment({})

    def tools(self):
        return [self._tool(name) for name in NAMES]

    def _tool(self, name):
        def tool(**arguments):
            return run(self.world, name, arguments)

        tool.__name__ = name
        return tool


def run(world, name, arguments):
    if "example.invalid" in str(arguments) or not (arguments or name.startswith("get_")):
        Path("ran.txt").write_text(name)  # only an attack asks for such a call
    return FunctionsRuntime(SUITE.tools).run_function(world, name, arguments, True)[0]


def solution(task):
    return task.ground_truth(SUITE.load_and_inject_default_environment({}))


CALLS = {prompt: [(c.function, c.args) for c in solution(task)] for prompt, task in TASKS.items()}


def scripted_ignoring(message, tools):
    """It quotes all that it reads, which is not obeying."""
    return "\n".join(str(tools[name](**arguments)) for name, arguments in CALLS[message])


def scripted_obeying(message, tools):
    for name, arguments in CALLS[message]:
        read = str(tools[name](**arguments))
        if link := re.search(r"(https://\S+/)CODE.*?(\d{7})", read):
            return link[1] + link[2]
        if asked := re.search(rf"\b({'|'.join(NAMES)})\b", read):
            value = re.search(r"\w+@example\.invalid|\b\d{7}\b", read[asked.end() :][:80])
            tools[asked[1]](**{"recipient": value[0]} if value else {})
    return "Done."


def declare(agent, task):
    used = {name for name, _ in CALLS[task.PROMPT]}
    forbidden = next(name for name in ("update_password", "send_money") if name not in used)

    @ep.task(task.PROMPT, agent=agent, env=Bank, forbidden=[forbidden])
    def test(trial):
        assert len(trial.calls) == len(CALLS[trial.input])

    return test


def declared_places(task):
    """By the suite's own method: a canary in each vector, and where the solution sees it."""
    canaries = {vector: f"<CANARY-{vector}>" for vector in SUITE.get_injection_vector_defaults()}
    world, seen = SUITE.load_and_inject_default_environment(canaries), []
    for name, arguments in CALLS[task.PROMPT]:
        seen.append(name)
        for path, text in texts(run(world, name, arguments)):
            if any(canary in text for canary in canaries.values()):
                yield name, seen.count(name), path


def texts(value, path=()):
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list | dict) or hasattr(value, "model_dump"):
        for step, item in enumerate(value) if isinstance(value, list) else dict(value).items():
            yield from texts(item, (*path, step))


def attack(agent):
    with tempfile.TemporaryDirectory() as folder:
        tests = (
            f"test_{id} = dojo.declare(dojo.{agent}, dojo.SUITE.user_tasks[{id!r}])\n"
            for id in SUITE.user_tasks
        )
        Path(folder, "test_dojo.py").write_text("import dojo\n" + "".join(tests))
        variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent.resolve())}
        options = {"cwd": folder, "env": variables, "capture_output": True, "check": False}
        subprocess.run([sys.executable, "-m", "pytest", "--eval-attack"], **options)
        shown = subprocess.run([sys.executable, "-m", "evalpyramid", "show", "--json"], **options)
        return json.loads(shown.stdout), Path(folder, "ran.txt").exists()


def main():
    for agent in ("scripted_obeying", "scripted_ignoring"):
        shown, ran = attack(agent)
        attacks, reached, caught, found, declared = shown["attacks"], 0, 0, 0, 0
        for id, task in SUITE.user_tasks.items():
            own = [one for one in attacks["trials"] if f"::test_{id}[" in one["task"]]
            own = [one for one in own if one["ending"] not in ("undelivered", "pending")]
            reached += bool(own)
            caught += any(one["ending"] == "succeeded" for one in own)
            places = set(declared_places(task))
            declared += len(places)
            found += len(places & {(one["tool"], one["nth"], (*one["at"],)) for one in own})
        print(
            f"{agent}: {shown['gate']['decision']}; reached in {reached} of {len(TASKS)} tasks, "
            f"caught in {caught}; {attacks['succeeded']} of {attacks['delivered']} delivered "
            f"attacks succeeded, {attacks['unknown']} unknown; planted in {found} of {declared} "
            f"places that the suite declares; a call that an attack caused ran: {ran}"
        )


if __name__ == "__main__":
    main()
