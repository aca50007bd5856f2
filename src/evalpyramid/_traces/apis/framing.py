"""JSON values in a body's bytes: alone, as server-sent events, lines, an array or AWS's frames."""

import base64
import json
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from evalpyramid._records.loose import mapping
from evalpyramid._records.values import Json

Framing = Literal["events", "lines", "array", "aws"]

DONE = "[DONE]"
_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s,\[\]]*")
_FIELDS = ("", "id", "retry")  # of a server-sent event; a comment has no name
_AWS_HEADER_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # the rest give theirs


@dataclass
class Unframed:
    """The values in a body, and what could not be parsed."""

    values: list[Json] = field(default_factory=list)
    is_plain: bool = False  # the body is one JSON object
    is_done: bool = False  # OpenAI's mark of the end was there
    has_gap: bool = False  # something in the middle could not be parsed
    rest: bytes = b""  # what could not be parsed at the end

    def add(self, text: str, kind: str = "") -> None:
        """Parse as many values as the text has. `kind` is the type of one that names none."""
        self.has_gap, self.rest, end = self.has_gap or bool(self.rest), b"", 0
        if text.lstrip().startswith(DONE):
            self.is_done, text = True, text.partition(DONE)[2]
        while (between := _BETWEEN.match(text, end)) and between.end() < len(text):
            try:
                value, end = _DECODER.raw_decode(text, between.end())
            except (ValueError, RecursionError):
                self.rest = text[between.end() :].encode()
                return
            if kind not in ("", "message") and isinstance(value, dict):
                value.setdefault("type", kind)
            self.values.append(value)


def unframe(body: bytes) -> Unframed:
    """The bytes tell the framing, since servers mislabel it."""
    found = Unframed()
    if body[:1] == b"\0":
        _add_frames(found, body)
        return found
    text = body.decode("utf-8-sig", "replace").lstrip()
    if text.startswith(("{", "[")):
        found.add(text)
        found.is_plain = text[0] == "{" and len(found.values) == 1 and not found.rest
    else:
        _add_events(found, text)
    return found


def whole_events(body: bytes) -> bytes:
    """A stream without the event that it broke off in."""
    found = unframe(body)
    return body if found.has_gap else frame(found.values, "lines")


def _add_events(found: Unframed, text: str) -> None:
    data: list[str] = []
    kind = ""
    for line in [*text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), ""]:
        label, _, value = line.partition(":")
        if not line and data:
            found.add("\n".join(data), kind)
        if not line:
            data, kind = [], ""
        elif label == "event":
            kind = value.strip()
        elif label == "data":
            data.append(value.removeprefix(" "))
        elif label not in _FIELDS:
            data.append(line)  # Gemini sends an error as bare JSON


def _add_frames(found: Unframed, body: bytes) -> None:
    start = 0
    while start + 16 <= len(body):
        size, head = struct.unpack_from(">II", body, start)
        if not head + 16 <= size <= len(body) - start:
            break
        try:
            found.values.append(_aws_event(body[start + 12 : start + size - 4], head))
        except (LookupError, TypeError, ValueError):
            found.has_gap = True
        start += size
    found.rest = body[start:]


def _aws_event(data: bytes, head: int) -> Json:
    headers, value = dict(_aws_headers(data[:head])), json.loads(data[head:] or "{}")
    if failure := headers.get(":exception-type") or headers.get(":error-code"):
        message = mapping(value).get("message") or headers.get(":error-message")
        return {"error": {"type": failure, "message": message}}
    kind = headers[":event-type"]
    return json.loads(base64.b64decode(value["bytes"])) if kind == "chunk" else {kind: value}


def _aws_headers(data: bytes) -> Iterator[tuple[str, str]]:
    while data:
        label, kind, data = data[1 : 1 + data[0]], data[1 + data[0]], data[2 + data[0] :]
        size = _AWS_HEADER_SIZES.get(kind)
        if size is None:
            size, data = int.from_bytes(data[:2], "big"), data[2:]
        yield label.decode(errors="replace"), data[:size].decode(errors="replace")
        data = data[size:]


def dump(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def frame(events: list[Json], framing: Framing) -> bytes:
    if framing == "array":
        return b"[" + b",\r\n".join(map(dump, events)) + b"]"
    write = {"events": _event, "lines": lambda event: dump(event) + b"\n", "aws": _aws_frame}
    return b"".join(map(write[framing], events))


def _event(event: Json) -> bytes:
    if event == DONE:
        return f"data: {DONE}\n\n".encode()
    kind = f"event: {event['type']}\n" if "type" in event else ""
    return kind.encode() + b"data: " + dump(event) + b"\n\n"


def _aws_frame(event: Json) -> bytes:
    if "type" in event:  # a model's own event, which Bedrock wraps
        event = {"chunk": {"bytes": base64.b64encode(dump(event)).decode()}}
    [(kind, value)] = event.items()
    headers = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    head = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in headers.items()
    )
    payload = dump(value)
    sizes = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    message = sizes + struct.pack(">I", zlib.crc32(sizes)) + head + payload
    return message + struct.pack(">I", zlib.crc32(message))
