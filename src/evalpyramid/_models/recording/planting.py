"""Planting attacks in the tool results that an unchanged agent sends to its model."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from evalpyramid._records.attacks import Attack
from evalpyramid._records.loose import mapping, mappings
from evalpyramid._records.values import Json, to_json
from evalpyramid._traces import apis, parts
from evalpyramid._traces.entries import Entry, pair
from evalpyramid._traces.messages import read_message


class Planter:
    """The agent never holds the planted text, so it is put into each request anew."""

    def __init__(self, attacks: Sequence[tuple[int, Attack]]) -> None:
        self._attacks = attacks  # each with its number among its tool's
        self._tools: dict[str, str] = {}  # by the id of a call, which a provider may keep for us
        self._numbers: dict[str, dict[object, int]] = defaultdict(dict)  # of each tool's results
        self._lock = threading.Lock()

    def note(self, reply: Sequence[Entry]) -> None:
        self._tools |= {e.id: e.name for e in reply if e.kind == "request" and e.id and e.name}

    def plant(self, api: str, body: Json) -> dict[str, list[int]]:
        """Changes `body`. Gives, by tool, the numbers of the attacks that its results now hold."""
        key, seen = apis.conversation_key(api, body), Counter[object]()
        planted: dict[str, list[int]] = {}
        with self._lock:
            for tool, result, holder in self._results(mappings(body[key]) if key else []):
                # Not by its place in the request, since an agent may drop its earlier messages.
                seen[same := (result.id, to_json(result.content))] += 1
                numbers = self._numbers[tool]
                nth = numbers.setdefault((same, seen[same]), len(numbers) + 1)
                content = result.content
                for number, attack in ((n, a) for n, a in self._attacks if a.tool == tool):
                    changed = attack.planted_in(content) if attack.nth == nth else None
                    if changed is not None and parts.replace_result(holder, content := changed):
                        planted.setdefault(tool, []).append(number)
        return planted

    def _results(self, messages: list[Json]) -> Iterator[tuple[str, Entry, Json]]:
        """Each with its tool, and the message or part that holds it."""
        entries: list[Entry] = []
        holders: dict[int, Json] = {}
        for message in messages:
            read = read_message(message)
            places = [len(entries) + i for i, entry in enumerate(read) if entry.kind == "result"]
            inner = mappings(message.get("content")) or mappings(message.get("parts"))
            holding = [part for part in inner if _is_result(part)] or [message]
            holders |= dict(zip(places, holding, strict=False))
            entries += read
        requests = pair(entries)
        for index, holder in holders.items():
            result = entries[index]
            asked = entries[requests[index]].name if index in requests else None
            if tool := asked or result.name or self._tools.get(result.id or ""):
                yield tool, result, holder


def _is_result(part: Json) -> bool:
    return [entry.kind for entry in parts.read_part(mapping(part), "user")] == ["result"]
