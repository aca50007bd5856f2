"""Joining the requests of a log into the conversations that they belong to."""

from collections import defaultdict
from dataclasses import dataclass

from evalpyramid._importers.found import Record
from evalpyramid._traces import Entry


@dataclass
class Exchange:
    record: Record
    entries: list[Entry]
    identity: tuple[object, ...]  # requests that differ in it are never one conversation
    is_request: bool  # it may go on from an earlier one
    is_judged: bool  # it has an outcome, so nothing goes on from it
    response_id: str | None
    previous_id: str | None  # the response that it goes on from; None once that has been found


def _prefixes(exchange: Exchange) -> list[int]:
    """A hash of each beginning of the conversation, the whole last."""
    hashes = [hash(exchange.identity)]
    for entry in exchange.entries:
        if entry.kind not in ("model", "thought"):
            hashes.append(hash((hashes[-1], entry.kind, entry.name, repr(entry.content))))
    return hashes[1:]


def joined(exchanges: list[Exchange]) -> list[Exchange]:
    """A request takes the place of one that it repeats and adds to, or names as its previous."""
    talks: dict[int, Exchange] = {}
    by_content: defaultdict[int, list[int]] = defaultdict(list)
    by_response: dict[str | None, int] = {}
    for place, exchange in enumerate(exchanges):
        earlier = talks.pop(by_response.get(exchange.previous_id, -1), None)
        if earlier:
            exchange.entries = earlier.entries + exchange.entries
            exchange.previous_id = earlier.previous_id
        prefixes = _prefixes(exchange)
        if exchange.is_request and not earlier:
            begun = (p for key in reversed(prefixes[:-1]) for p in by_content[key])
            if (found := next((p for p in begun if p in talks), None)) is not None:
                metered = [entry for entry in talks.pop(found).entries if entry.kind == "model"]
                exchange.entries = metered + exchange.entries
        talks[place] = exchange
        if not exchange.is_judged:
            if exchange.response_id:
                by_response[exchange.response_id] = place
            if prefixes:
                by_content[prefixes[-1]].append(place)
    return list(talks.values())
