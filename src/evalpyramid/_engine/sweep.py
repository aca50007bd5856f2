"""The fault sweep: a task again, with each of its tools timing out in turn."""

from dataclasses import replace

from evalpyramid._engine.prototype import Prototype
from evalpyramid._environment.faults import fault
from evalpyramid._environment.tools import tool_names
from evalpyramid._errors import Error
from evalpyramid._running.job import Agent, Job, script_of, unwrapped
from evalpyramid._running.runner import run_one


class ToolNames:
    """An environment's tools, from its class if that tells, or else by building it once."""

    def __init__(self, recorded: list[str] | None = None) -> None:
        """With the tools that a run `recorded`, nothing is ever built."""
        self._recorded = recorded
        self._known: dict[int, list[str]] = {}

    def of(self, job: Job) -> list[str]:
        if job.env is None:
            return []
        if id(job.env) not in self._known:
            factory = unwrapped(job.env)
            declared = tool_names(factory) if isinstance(factory, type) else []
            self._known[id(job.env)] = declared or (
                _offered(job) if self._recorded is None else self._recorded
            )
        return self._known[id(job.env)]


def _offered(job: Job) -> list[str]:
    idle = replace(job, agent=Agent(lambda: ""), script=script_of(""), faults=())
    evidence = run_one(idle, 0).result()
    if evidence.error and not evidence.tools:
        raise Error(
            "Its env was built while tests were collected, to learn its tools, and that failed: "
            f"{evidence.error.message} If it needs a fixture, pass a class as env."
        )
    return [tool.name for tool in evidence.tools]


def swept(original: Prototype, tools: list[str]) -> list[Prototype]:
    return [_swept(original, tool, after=after) for tool in tools for after in (False, True)]


def _swept(original: Prototype, tool: str, *, after: bool) -> Prototype:
    job = original.task.job
    assert job is not None
    # Only the first call fails, since it is what the agent does next that is being tested.
    added = fault(tool, raises=TimeoutError(f"{tool} timed out"), after=after, nth=1)
    return original.relative(
        f"{tool} fails {'after' if after else 'before'}",
        replace(job, faults=[added, *job.faults]),
        tag="swept",
        swept=f"{tool} {added.effect}",
        faults=[*dict.fromkeys([*original.task.record.faults, tool])],
        min_pass_rate=1.0,  # what must always hold has no tolerance
    )
