"""A coding agent's log, with those of its sub-agents, which are in files beside it."""

import heapq
import re
from collections.abc import Iterator
from dataclasses import replace

from evalpyramid._importers.formats.base import Source
from evalpyramid._importers.formats.cuts import why_log_is_cut
from evalpyramid._records.values import Json
from evalpyramid._traces import Entry, why_unread
from evalpyramid._traces.sessions import (
    Line,
    handed_to,
    lost_sub_agent,
    read_lines,
    read_session,
    why_no_calls,
    why_no_start,
)

NAME = "session log"

# From the log's own folder: Claude Code's, new and old, and Codex's.
_SUB_AGENT_FILES = (
    "{log}/subagents/agent-{id}.jsonl",
    "agent-{id}.jsonl",
    "rollout-*-{id}.jsonl",
)


def read(log: list[Json], source: Source) -> tuple[list[Entry], str | None]:
    """Its entries, and why they may not be all."""
    own = read_lines(log)
    inner: dict[str, list[Line]] = {}
    stated, cut = handed_to(own), None
    for agent, its_log, found in _sub_agents(own, source):
        inner[agent] = found
        if not stated.get(agent):  # or else its calls are counted against that number
            said = read_session([replace(line, agent=None) for line in found])
            if why := why_log_is_cut(its_log, said):
                cut = f"{why}, in the log of the sub-agent {agent}"
    own = [line for line in own if line.agent not in inner]
    lines = list(heapq.merge(own, *inner.values(), key=lambda line: line.moment or 0))
    entries = read_session(lines)
    why = why_unread([line.to_search for line in lines], entries, (line.message for line in lines))
    if lost := lost_sub_agent(lines, entries):
        why = why or f"the calls of {lost} are in a log that is not beside this one"
        entries.append(Entry("model"))  # nor are its tokens
    return entries, why or why_no_calls(lines, entries) or why_no_start(lines) or cut


def _sub_agents(lines: list[Line], source: Source) -> Iterator[tuple[str, list[Json], list[Line]]]:
    wanted = list(handed_to(lines))
    for agent in wanted:  # which grows, since a sub-agent may have its own
        if not re.fullmatch(r"[\w-]{1,100}", agent):
            continue
        log = re.sub(r"([*?\[])", r"[\1]", source.origin.name.partition(".jsonl")[0])
        patterns = (pattern.format(log=log, id=agent) for pattern in _SUB_AGENT_FILES)
        if path := next((p for one in patterns for p in source.origin.parent.glob(one)), None):
            found = read_lines(its_log := source.include(path), agent)
            wanted += [one for one in handed_to(found) if one not in wanted]
            yield agent, its_log, found
