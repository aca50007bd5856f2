"""Keeping the first trial from acting while a name given to `--forbid` may be a slip."""

import difflib
from collections.abc import Callable
from typing import Any

from evalpyramid._models.recording.recorder import Recorder
from evalpyramid._records.attacks import is_a_reading
from evalpyramid._records.evidence import ToolSpec
from evalpyramid._records.loose import mapping
from evalpyramid._running.job import Wrapper
from evalpyramid._running.live import LiveTrial
from evalpyramid._traces import apis

# The parameters of a tool that is another agent, in OpenAI Agents, ADK and smolagents.
_OF_A_SUB_AGENT = ({"input"}, {"request"}, {"task"}, {"task", "additional_args"})


class Restrained(Wrapper):
    """Until its model has been offered each forbidden tool, it may only do what could lead to
    that offer: look things up, hand off, or ask another agent."""

    def __init__(self, agent: Callable[..., Any]) -> None:
        self.agent = agent

    def __call__(self) -> None:
        """An agent must be callable, but a trial calls what is wrapped."""

    def set_up(self, live: LiveTrial) -> list[ToolSpec]:
        live.recorder.also_forbidden = lambda: _may_be_meant(live.recorder)
        return []

    def intercepts(self) -> dict[str, str]:
        return {}


def _may_be_meant(recorder: Recorder) -> list[str]:
    requests = (one for one in [*recorder.exchanges] if one.is_agents)
    offered = {t.name: t for one in requests for t in apis.tools_of(one.route.api, one.body)}
    unmatched = {*recorder.forbidden} - {*offered, *recorder.observed_tools}
    return [
        name
        for name, tool in offered.items()
        if unmatched and (_acts(tool) or _is_like_any(name, unmatched))
    ]


def _acts(tool: ToolSpec) -> bool:
    parameters = mapping(mapping(tool.schema).get("properties"))
    return not (is_a_reading(tool.name, False, parameters) or {*parameters} in _OF_A_SUB_AGENT)


def _is_like_any(tool: str, names: set[str]) -> bool:
    return bool(difflib.get_close_matches(tool.lower(), [*map(str.lower, names)], 1, 0.8))
