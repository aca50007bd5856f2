"""OpenAI Chat and Responses, Anthropic and LangChain messages: bare, or in a log of requests."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from evalpyramid._importers import cells
from evalpyramid._importers.formats import outcomes, session_logs
from evalpyramid._importers.formats.base import Found, Record, Source, first_message, grade, kept
from evalpyramid._importers.formats.cuts import why_log_is_cut
from evalpyramid._importers.formats.scores import (
    COMPLAINTS,
    OUTCOME,
    check_named,
    choose_outcome,
    grade_by_score,
    recorded_complaint,
    recorded_failure,
)
from evalpyramid._records.cases import column_key
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import Grade
from evalpyramid._records.loose import first, items, mapping, name, unpacked
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import Json
from evalpyramid._traces import (
    Entry,
    is_message,
    mark_unread,
    read_request,
    read_response,
    read_tools,
    to_evidence,
    why_unread,
)
from evalpyramid._traces.messages import misspelt_role
from evalpyramid._traces.sessions import is_session_line, session_begun

NAME = "chat messages"

_LISTS = (
    "messages",
    "conversation",
    "transcript",
    "trajectory",
    "history",
    "events",
    "input",
    "contents",
)
_TALK_IDS = ("conversation_id", "conversationId", "session_id", "sessionId", "thread_id")
# In a log, `id` and `name` are often a request's own.
_IDENTITY = (*(key for key in outcomes.TASK if key not in ("id", "name")), *_TALK_IDS)
# A `status` beside a conversation is about the request, and says nothing of success.
_OUTCOME_KEYS = set(map(column_key, OUTCOME)) - {"status"}
_CONTENT = {"content", "parts", "kwargs", "data", "message", "tool_calls", "call_id", "summary"}
_STREAM = re.compile(r"(event: \S+\s+)?data: ?\{")


@dataclass
class _Exchange:
    """One record of a log: a request with its response, or a whole conversation."""

    record: Record
    entries: list[Entry]
    identity: tuple[object, ...]  # requests that differ in it are never one conversation
    is_request: bool  # it may go on from an earlier one
    is_judged: bool  # it has an outcome, so nothing goes on from it
    response_id: str | None
    previous_id: str | None  # the response that it goes on from; None once that has been found
    unread: str | None
    is_session: bool
    is_joined: bool = False  # it goes on from an earlier request of the file


def is_spoken(value: Json) -> bool:
    return (is_message(value) and not _CONTENT.isdisjoint(value)) or is_session_line(value)


def _body(value: Json) -> Json:
    """Recorders and batch files put the body beside a status and headers."""
    return unpacked(first(mapping(value), "body", "parsed_body") or value)


def _sides(record: Record) -> tuple[Record, Json]:
    request = mapping(_body(record.get("request", record)))
    listed = next(
        (request[key] for key in _LISTS if any(map(is_spoken, items(request.get(key))))), None
    )
    response = _body(first(record, "response", "output"))
    if "choices" in record or record.get("object") == "response":
        response = record
    if isinstance(response, str) and not _STREAM.match(response):
        response = {"role": "assistant", "content": response}
    return request | ({"messages": listed} if listed else {}), response


def recognises(record: Record) -> bool:
    request, response = _sides(record)
    is_response = not {"choices", "object", "stop_reason"}.isdisjoint(mapping(response))
    has_messages = any(map(is_spoken, items(request.get("messages"))))
    return is_spoken(record) or has_messages or (is_response and bool(read_response(response)))


def conversations(documents: list[Json]) -> list[Record]:
    """A document may be one message, a list of them, a body, or a list of any of those."""
    if len(documents) == 1 and isinstance(documents[0], list):
        documents = documents[0]
    if any(map(is_spoken, documents)):
        talks: dict[str | None, list[Json]] = defaultdict(list)
        talk: str | None = None
        begun: str | None = None
        for message in documents:
            # A fork has its parent's first line straight after its own.
            follows, begun = begun, session_begun(message)
            talk = name(first(mapping(message), *_TALK_IDS)) or (None if follows else begun) or talk
            talks[talk].append(message)
        silent = [t for t, lines in talks.items() if t is None or not any(map(is_spoken, lines))]
        shared = [line for talk in silent for line in talks.pop(talk)]
        if len(talks) < 2:
            return [{"messages": documents}]
        return [{"id": talk, "messages": shared + messages} for talk, messages in talks.items()]
    return [{"messages": one} if isinstance(one, list) else mapping(one) for one in documents]


def kind(records: list[Record]) -> str:
    return session_logs.NAME if _is_session(_sides(records[0])[0]) else NAME


def _is_session(request: Record) -> bool:
    return any(map(is_session_line, items(request.get("messages")))) or "projectHash" in request


def read(records: list[Record], source: Source, *, is_bare: bool) -> Iterator[Found]:
    """`is_bare` if the file is nothing but messages, and so may stop after any of them."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    check_named(source, keys)
    named = [key for key in keys if column_key(key) in _OUTCOME_KEYS]
    fields = {key: [_text(record.get(key)) for record in records] for key in named}
    outcome = source.options.score or choose_outcome(fields, source)
    talks = _joined([_exchange(r, n, outcome, source) for n, r in enumerate(records, 1)])
    for number, talk in enumerate(talks, 1):
        record, (request, _) = talk.record, _sides(talk.record)
        if talk.previous_id:
            talk.unread = f"it goes on from the response {talk.previous_id}, which the file lacks"
        entries = talk.entries if talk.is_session else _with_unmetered(talk.entries)
        evidence = to_evidence(entries, read_tools(request.get("tools")))
        if not talk.entries:
            evidence.tool_log = "missing"
        mark_unread(evidence, talk.unread)
        if talk.entries and all(entry.kind in ("system", "user") for entry in talk.entries):
            mark_unread(evidence, "nothing that the agent said or did was found")
        rest = {key: value for key, value in record.items() if not isinstance(value, list | dict)}
        evidence.metadata |= kept(rest) | kept(record, ["metadata"])
        task_id = _field(record, *outcomes.TASK, "custom_id")
        task = TaskRecord(
            task_id or source.task_id(number, len(talks)), model=name(request.get("model"))
        )
        task.input = first_message(evidence)
        if _is_critical(record):
            task.severity = "critical"
        graded = _grade(evidence, record, outcome if talk.is_judged else None, source)
        grows = is_bare or talk.is_session or talk.is_joined
        if grows and not graded:  # an outcome or a crash says that the trial ended
            mark_unread(evidence, why_log_is_cut(items(request.get("messages")), talk.entries))
        columns = {key: str(value) for key, value in rest.items()}
        place = f"{source.path}, record {number}"
        yield Found(task, _field(record, *outcomes.TRIAL), evidence, graded, place, columns)


def _is_critical(record: Record) -> bool:
    """Any other `severity` may be a logger's."""
    critical, severity = (str(_get(record, key)) for key in ("critical", "severity"))
    return cells.parse_verdict(critical) or cells.word(severity) == "critical"


def _grade(evidence: Evidence, record: Record, outcome: str | None, source: Source) -> Grade | None:
    texts = {key: _text(value) for key, value in record.items()}
    evidence.error = evidence.error or recorded_failure(texts, outcome)
    graded = grade_by_score(evidence, record, outcome, source)
    if evidence.error or (graded and graded.outcome == "failed"):
        return graded
    # An API's error is an object.
    told = (key for key in record if column_key(key) in COMPLAINTS and key != outcome)
    evidence.error = recorded_complaint({key: str(record[key] or "") for key in told})
    return grade(evidence, None) or graded


def _text(value: Json) -> str:
    return "" if value is None or isinstance(value, list | dict) else str(value)


def _field(record: Record, *names: str) -> str | None:
    return name(_get(record, *names))


def _get(record: Record, *names: str) -> Json:
    """Whatever its letter case and spaces."""
    by_key = {column_key(key): value for key, value in record.items()}
    return first(by_key, *map(column_key, names))


def _exchange(record: Record, number: int, outcome: str | None, source: Source) -> _Exchange:
    request, response = _sides(record)
    listed = items(request.get("messages"))
    if misspelt := next(filter(None, map(misspelt_role, listed)), None):
        problem = "has a message with the role {!r}, which may be meant for {!r}"
        raise source.damaged(f"record {number}", problem.format(*misspelt))
    if is_session := _is_session(request):
        entries, unread = session_logs.read(listed, source)
        entries += read_response(response)
        beside = {key: value for key, value in record.items() if value is not request["messages"]}
        unread = unread or why_unread(beside, entries)
    else:
        entries = _entries(request, response)
        unread = why_unread(record, entries, listed)
    if isinstance(response, str):
        unread = unread or "its response is a raw stream; join it with --reader"
    is_judged = outcome is not None and record.get(outcome) is not None
    if not entries and not is_judged:  # a trial that crashed may have an outcome and no more
        raise source.damaged(f"record {number}", "has no messages")
    return _Exchange(
        record,
        entries,
        identity=(_field(record, *_IDENTITY), _field(record, *outcomes.TRIAL)),
        is_request="request" in record or response is not None,
        is_judged=is_judged,
        response_id=name(mapping(response).get("id")),
        previous_id=name(request.get("previous_response_id")),
        unread=unread,
        is_session=is_session,
    )


def _entries(request: Record, response: Json) -> list[Entry]:
    asked, answered = read_request(request), read_response(response)
    # A framework's output is often its whole state, with the question in it again.
    return answered if any(entry.kind == "user" for entry in answered) else asked + answered


def _with_unmetered(entries: list[Entry]) -> list[Entry]:
    """A body counts the tokens of its last request alone, which must not pass for the total."""
    spoken = [
        entry.kind in ("assistant", "request", "thought")
        for entry in entries
        if entry.kind != "model"
    ]
    requests = sum(speaks for speaks, _ in groupby(spoken))
    metered = [entry for entry in entries if entry.kind == "model"]
    unknown = [replace(one, usage=None) for one in metered[:1]] * (requests - len(metered))
    return unknown + entries


def _prefixes(exchange: _Exchange) -> list[int]:
    """A hash of each beginning of the conversation, the whole last."""
    hashes = [hash(exchange.identity)]
    for entry in exchange.entries:
        if entry.kind not in ("model", "thought"):
            hashes.append(hash((hashes[-1], entry.kind, entry.name, repr(entry.content))))
    return hashes[1:]


def _joined(exchanges: list[_Exchange]) -> list[_Exchange]:
    """A request takes the place of one that it repeats and adds to, or names as its previous."""
    talks: dict[int, _Exchange] = {}
    by_content: defaultdict[int, list[int]] = defaultdict(list)
    by_response: dict[str | None, int] = {}
    for place, exchange in enumerate(exchanges):
        earlier = talks.pop(by_response.get(exchange.previous_id, -1), None)
        if earlier:
            exchange.entries = earlier.entries + exchange.entries
            exchange.previous_id = earlier.previous_id
            listed = items(_sides(exchange.record)[0].get("messages"))
            # Its results answer the earlier one's calls.
            unread = why_unread(exchange.record, exchange.entries, listed)
            exchange.unread = earlier.unread or unread
        prefixes = _prefixes(exchange)
        if exchange.is_request and not earlier:
            begun = (p for key in reversed(prefixes[:-1]) for p in by_content[key])
            if (found := next((p for p in begun if p in talks), None)) is not None:
                earlier = talks.pop(found)
                exchange.unread = earlier.unread or exchange.unread
                metered = [entry for entry in earlier.entries if entry.kind == "model"]
                exchange.entries = metered + exchange.entries
        talks[place], exchange.is_joined = exchange, earlier is not None
        if not exchange.is_judged:
            if exchange.response_id:
                by_response[exchange.response_id] = place
            if prefixes:
                by_content[prefixes[-1]].append(place)
    return list(talks.values())
