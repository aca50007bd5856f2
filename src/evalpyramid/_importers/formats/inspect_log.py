"""Inspect logs, as an .eval archive or as JSON. A sample is a task, and an epoch is a trial."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from evalpyramid._importers import files
from evalpyramid._importers.formats.base import Format, Found, Record, Source, kept
from evalpyramid._importers.formats.scores import check_named, grade_by_score
from evalpyramid._records.evidence import Evidence, Failure, Usage
from evalpyramid._records.loose import amount, count, items, mapping, mappings, name
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import Json, encode
from evalpyramid._traces import (
    Entry,
    mark_unread,
    read_messages,
    read_tools,
    read_usage,
    to_evidence,
    why_unread,
)

_HEADERS = ("header.json", "_journal/start.json")  # a log that was cut short has only the second
_ATTACHMENT = "attachment://"
_NOT_THE_AGENTS = {"metadata", "scores", "score", "store", "target", "attachments", "events_data"}


def _is_log(record: Record) -> bool:
    return "task" in mapping(record.get("eval")) and "version" in record


def _read_log(records: list[Record], source: Source) -> Iterator[Found]:
    for log in records:
        yield from _trials(log, items(log.get("samples")), source)


def is_archive(names: Container[str]) -> bool:
    return any(header in names for header in _HEADERS)


def read_archive(source: Source) -> Iterator[Found]:
    with files.open_archive(source.path) as archive:
        members = dict.fromkeys(archive.namelist())

        def load(member: str) -> Json:
            try:
                return files.parse_json(archive.read(member), f"{source.path}: {member}")
            except ValueError as error:
                raise source.damaged(member, f"cannot be read ({error})") from None

        header = load(next(header for header in _HEADERS if header in members))
        samples = (m for m in members if m.startswith("samples/") and m.endswith(".json"))
        yield from _trials(mapping(header), map(load, samples), source)


def _trials(log: Record, samples: Iterable[Json], source: Source) -> list[Found]:
    about = mapping(log.get("eval"))
    model = name(about.get("model"))
    scored: list[tuple[Found, Record]] = []
    for sample in map(mapping, samples):
        task_id, epoch = name(sample.get("id")), name(sample.get("epoch"))
        if task_id is None:
            raise source.damaged("a sample", "has no id")
        case = kept(mapping(sample.get("metadata"))) | kept(sample, ["target", "choices"])
        task = TaskRecord(task_id, input=encode(sample.get("input")), case=case, model=model)
        scores = _scores(sample)
        evidence = _evidence(sample, model)
        evidence.metadata |= kept({"scores": scores, "limit": sample.get("limit")})
        place = f"{source.path}, sample {task_id}"
        columns = {"model": model or "", "eval": str(about.get("task"))}
        scored.append((Found(task, epoch, evidence, None, place, columns), scores))
    names = list(dict.fromkeys(scorer for _, scores in scored for scorer in scores))
    check_named(source, names)
    chosen = source.options.score or next(iter(names), None)
    if len(names) > 1 and not source.options.score:
        source.notes.append(f"The outcome is {chosen}, of {', '.join(names)}. Choose with --score.")
    ids = items(mapping(about.get("dataset")).get("sample_ids"))
    stated = count(mapping(log.get("results")).get("total_samples")) or 0
    if log.get("status") != "success" or stated > len(scored):
        epochs = min(count(mapping(about.get("config")).get("epochs")) or 1, 10_000)
        source.planned += [TaskRecord(str(name(one)), epochs, model=model) for one in ids]
        if not ids:  # an older log does not name them
            source.planned.append(TaskRecord("samples that the log lacks", 1, model=model))
    order = {name(one): position for position, one in enumerate(ids)}
    return [
        replace(found, grade=grade_by_score(found.evidence, scores, chosen, source))
        for found, scores in sorted(scored, key=lambda one: order.get(one[0].task.id, len(ids)))
    ]


def _scores(sample: Record) -> Record:
    """A scorer that gives several values has each under `scorer.key`."""
    given = mapping(sample.get("scores")) or kept({"score": sample.get("score")})
    scores: Record = {}
    for scorer, score in given.items():
        value = mapping(score).get("value")
        nested = {f"{scorer}.{key}": one for key, one in mapping(value).items()}
        if value == value:  # NaN is a sample that it did not score
            scores |= nested or {scorer: value}
    return scores


def _attached(value: Json, attachments: Record) -> Json:
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    if isinstance(value, list):
        return [_attached(item, attachments) for item in value]
    if isinstance(value, dict):
        return {key: _attached(item, attachments) for key, item in value.items()}
    return value


def _evidence(sample: Record, model: str | None) -> Evidence:
    attachments = mapping(sample.get("attachments"))
    entries = read_messages(_attached(sample.get("messages"), attachments))
    completion = _attached(mapping(sample.get("output")).get("completion"), attachments)
    calls = [entry.name for entry in entries if entry.kind == "request"]
    if calls[-1:] == ["submit"] and entries[-1].kind != "assistant" and completion:
        entries.append(Entry("assistant", completion))
    offered: Json = next((e["tools"] for e in mappings(sample.get("events")) if e.get("tools")), [])
    evidence = to_evidence(entries, read_tools(_attached(offered, attachments)))
    # A sub-agent's calls, and those that were compacted away, are only among the events.
    ran = [event for event in mappings(sample.get("events")) if event.get("event") == "tool"]
    told = {key: value for key, value in sample.items() if key not in _NOT_THE_AGENTS}
    listed = items(sample.get("messages"))
    mark_unread(evidence, why_unread(told | {"events": ran}, entries, listed))
    if not listed:
        evidence.tool_log = "missing"
    evidence.seconds = amount(sample.get("total_time"))
    spent = mapping(sample.get("model_usage"))
    # Other models in the table are most often scorers.
    evidence.usage = [
        _usage(mapping(spent[key]), key) for key in spent if key == model or model not in spent
    ]
    if error := mapping(sample.get("error")):
        evidence.error = Failure(
            "agent", "crash", str(error.get("message")), str(error.get("traceback") or "")
        )
    elif mapping(sample.get("limit")).get("type") in ("message", "turn"):
        evidence.ended = "turn limit"
    return evidence


def _usage(counts: Record, model: str) -> Usage:
    usage, total = read_usage(counts, model), count(counts.get("total_tokens"))
    if total and usage.output_tokens is not None and usage.input_tokens is not None:
        # Older logs count cached tokens in the input, and newer ones apart. The total settles it.
        usage.input_tokens = max(min(usage.input_tokens, total - usage.output_tokens), 0)
    return usage


INSPECT = Format("Inspect log", _is_log, _read_log)
