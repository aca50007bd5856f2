"""Replacing keys and tokens, so that they are never written down."""

import base64
import contextlib
import functools
import json
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from evalpyramid._records.changes import edited_texts, may_hold_changes, rewrite_states
from evalpyramid._records.credentials import (
    CUT_KEY,
    SHAPES,
    Shape,
    is_words,
    looks_random,
    secrets_in,
    treat_shape,
)
from evalpyramid._records.evidence import STREAMED, Evidence, Leak
from evalpyramid._records.values import TAG, Json, fingerprint

REDACTED = "[redacted secret]"

LONGEST_SECRET = 8_000

_COMMON = "zqjxkvbywpfgmuh_cdlrsniotae0123456789. :"  # in rising order
_SHORTEST_PIECE = 6  # beside the mark of a cut
_SHORTEST_END = 12  # with no such mark
_REMEMBERED = 200
# What we and pytest leave where text was cut. The last is above a diff that skips its start.
_CUT_MARKS = ("...", "…", "\\u2026", "[cut", "use -v")
_CUT = re.compile(r"\.\.\.|…|\\u2026|(?:\s|\\n)\[cut|(?:\n|\\n)E? *[-+] ")
# These hints have only common letters, so one search serves them all.
_UNDERSCORED = [shape.hint for shape in SHAPES if shape.hint.endswith("_")]
_ANY_UNDERSCORED = re.compile(f"_(?:{'|'.join(f'(?<={hint})' for hint in _UNDERSCORED)})")
_REDACTED_KEY = re.compile(re.escape(REDACTED) + r'(?:[^"\\]|\\.)*+":')  # in JSON
_BYTES = '"bytes"'  # in JSON: there may be base64, in which no hint shows
_PLAIN_WORD = re.compile(r"[ _-]?[A-Za-z][a-z]*")


class _Known(NamedTuple):
    """What to look for. It is replaced whole, so that any thread may read it."""

    forms: dict[str, str | None]  # longest first, each with its name if it raises an alarm
    ends: dict[str, str]  # the first and the last characters of each secret, with that secret
    hints: list[tuple[str, dict[str, str]]]  # by their spelling in JSON, under its rarest character


class Redactor:
    """Replaces the secrets that it has been told of, and text in the shape of known keys.

    It forgets none, for a fixture may remove a variable before a report on it is written.
    """

    def __init__(self, *, reads_variables: bool = True) -> None:
        self._reads_variables = reads_variables
        self._variables: dict[object, object] = {}
        self._known = _index({}, {})
        self._matched: dict[str, None] = {}  # by shape; kept to know their pieces
        self._lock = threading.RLock()

    def learn(self, name: str, value: Json, origin: str) -> None:
        """A value that was given to us under a name. `origin` is for an alarm, as "{} of ep.x"."""
        if isinstance(value, dict):
            for key, item in value.items():
                self.learn(key, item, origin)
        elif isinstance(value, list):
            for item in value:
                self.learn(name, item, origin)
        elif isinstance(value, str):
            for secret, treatment in secrets_in(name, value):
                self._add(secret, origin.format(name) if treatment == "alarm" else None)

    def _add(self, secret: str, alarm: str | None) -> None:
        with self._lock:
            forms = self._known.forms
            if secret not in forms or (alarm and not forms[secret]):
                ends = dict.fromkeys((secret[:_SHORTEST_END], secret[-_SHORTEST_END:]), secret)
                forms = forms | dict.fromkeys(_forms(secret), alarm)
                self._known = _index(forms, self._known.ends | ends)

    def read_variables(self) -> None:
        # Comparing the dict behind os.environ takes a microsecond, and decoding it fifty.
        current = getattr(os.environ, "_data", os.environ)
        if self._reads_variables and current != self._variables:
            with self._lock:
                now = dict(current)
                for name, value in now.items() - self._variables.items():
                    self.learn(os.fsdecode(name), os.fsdecode(value), "the value of {}")
                self._variables = now

    def text(self, text: str) -> str:
        self.read_variables()
        return self._text(text, [])

    def _text(self, text: str, alarms: list[str]) -> str:
        known = self._known
        for form, alarm in known.forms.items():
            if form in text:
                text = text.replace(form, REDACTED)
                alarms += [alarm] if alarm else []
        for shape in SHAPES:
            if shape.hint in text:
                text = shape.pattern.sub(self._replacer(shape, alarms), text)
        for end, secret in known.ends.items():
            if end in text and (clean := _without_end(text, end, secret)) != text:
                text, alarm = clean, known.forms[secret]
                alarms += [f"part of {alarm}"] if alarm else []
        return self._without_pieces(text) if any(mark in text for mark in _CUT_MARKS) else text

    def _replacer(self, shape: Shape, alarms: list[str]) -> Callable[[re.Match[str]], str]:
        def replace(found: re.Match[str]) -> str:
            if (treatment := treat_shape(shape, found)) == "keep":
                return found[0]
            if treatment == "alarm":
                alarms.append(shape.kind)
                self._matched = dict.fromkeys([*self._matched, found[1]][-_REMEMBERED:])
            start, end = (edge - found.start() for edge in found.span(1))
            return found[0][:start] + REDACTED + found[0][end:]

        return replace

    def _without_pieces(self, text: str) -> str:
        """Without what is left of a secret on either side of a cut."""
        secrets = "\0".join(["", *self._known.forms, *self._matched, ""])
        kept, done = [], 0
        for cut in _CUT.finditer(text):
            for start, end in _pieces(text, cut.start(), cut.end(), secrets):
                if end > done:
                    kept += [text[done:start], REDACTED]
                    done = end
        text = "".join([*kept, text[done:]])
        return CUT_KEY.sub(lambda key: key[0] if is_words(key[1].rstrip("…")) else REDACTED, text)

    def name(self, name: str) -> str:
        """As `text`, but names that differ only in their secrets stay different."""
        redacted = self.text(name)
        return name if redacted == name else f"{redacted} {fingerprint(name)[:6]}"

    def value(self, value: Json) -> Json:
        self.read_variables()
        return self._value(value, [])

    def _value(self, value: Json, alarms: list[str]) -> Json:
        return _with_texts(value, lambda text: self._text(text, alarms))

    def json(self, text: str) -> str:
        """Redact the strings of a JSON document. With no secret in it, it is the same object."""
        self.read_variables()
        hints = self._hints_in(text)
        if not hints or (hints <= {*_CUT_MARKS} and self._without_pieces(text) == text):
            return text

        @functools.cache  # a record has the same few keys and words many times
        def redact(one: str) -> str:
            return self._text(one, []) if _BYTES in hints or any(h in one for h in hints) else one

        data = json.loads(text)
        clean = _with_texts(data, redact)
        return text if clean == data else json.dumps(clean, separators=(",", ":"))

    def _hints_in(self, text: str) -> set[str]:
        """A string of this JSON that has none of them needs no redacting."""
        found = set(_UNDERSCORED if _ANY_UNDERSCORED.search(text) else ())
        for rarest, hints in self._known.hints:
            if rarest in text:
                for spelt in hints:
                    if spelt in text:
                        found.add(hints[spelt])
        return found

    def evidence(self, text: str) -> str:
        """As `json`, for a trial's evidence, in which it notes what the agent gave away."""
        clean, has_changes = self.json(text), may_hold_changes(text)
        if clean is text and not has_changes:
            return text
        parts = Evidence.from_json(json.loads(text)).parts
        if has_changes and self._upsets_changes(parts, None if clean is text else clean):
            data = self._with_states_redacted_whole(json.loads(text), json.loads(clean))
        elif clean is text:
            return text
        else:
            data = json.loads(clean)
        for part, stored in zip(parts, [data, *data["further"]], strict=True):
            stored["leaks"] = leaks_of(part)
            for turn, tool, given in _given_out(part):
                alarms: list[str] = []
                self._value(given, alarms)
                stored["leaks"] += [(turn, tool and self.text(tool), alarm) for alarm in alarms]
        return json.dumps(data, separators=(",", ":"))

    def _upsets_changes(self, parts: list[Evidence], clean: str | None) -> bool:
        """A secret may be written in pieces, and redacting a key or a text moves what follows."""
        texts = (text for part in parts for text in edited_texts(part, LONGEST_SECRET))
        if clean is None:
            return any(self._text(text, []) != text for text in texts)
        return any(True for _ in texts) or _REDACTED_KEY.search(clean) is not None

    def _with_states_redacted_whole(self, raw: Json, clean: Json) -> Json:
        last: tuple[Json, Json] = None, None

        def redact(state: Json, _: object) -> Json:
            nonlocal last
            last = state, self._value_again(state, *last)
            return last[1]

        for part, stored in zip([raw, *raw["further"]], [clean, *clean["further"]], strict=True):
            rewrite_states(part, redact)
            for call, stored_call in zip(part["calls"], stored["calls"], strict=True):
                if call["changed_state"]:
                    stored_call["state"] = call["state"]
        return clean

    def _value_again(self, value: Json, earlier: Json, clean: Json) -> Json:
        """As `_value`, but what it shares with `earlier` is taken from `clean`, that redacted."""
        if value is earlier:
            return clean
        if type(value) is type(earlier) is list:
            known = dict(zip(map(id, earlier), clean, strict=True))
            return [known[id(one)] if id(one) in known else self._value(one, []) for one in value]
        if type(value) is type(earlier) is dict and value.get(TAG) != "bytes":
            return {
                (name := key if key in clean else self._text(key, [])): (
                    self._value_again(item, earlier[key], clean[name])
                    if key in earlier and REDACTED not in name and earlier.get(TAG) != "bytes"
                    else self._value(item, [])
                )
                for key, item in value.items()
            }
        return self._value(value, [])


def _with_texts(value: Json, clean: Callable[[str], str]) -> Json:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, list):
        return [_with_texts(item, clean) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(TAG) == "bytes":
        with contextlib.suppress(ValueError, TypeError, KeyError):  # a file may say anything
            text = base64.b64decode(value["value"]).decode(errors="surrogateescape")
            raw = clean(text).encode(errors="surrogateescape")
            return value | {"value": base64.b64encode(raw).decode()}
    return {clean(key): _with_texts(item, clean) for key, item in value.items()}


def _given_out(part: Evidence) -> list[tuple[int, str | None, Json]]:
    """Each reply and each call's arguments, with its turn and its tool."""
    given: list[tuple[int, str | None, Json]] = []
    for index, turn in enumerate(part.turns):
        given.append((index, None, turn.reply))
    for call in part.known_calls:
        given.append((call.turn, call.name, call.arguments))
    for step in part.steps:
        if step.kind == "tool_call":
            given.append((step.turn, step.name or "a tool", step.content))
        elif (step.kind, step.name) == ("message", STREAMED):
            given.append((step.turn, None, step.content))
    return given


def leaks_of(part: Evidence) -> list[Leak]:
    """As `Evidence.leaks`. Evidence that was redacted with no such note has only the marker."""
    if part.leaks is not None:
        return list(part.leaks)
    return [
        (turn, tool, "a key or token")
        for turn, tool, given in _given_out(part)
        if REDACTED in str(given)
        # A promoted test's message may have the marker, which an agent can pass on.
        and not (tool and any(REDACTED in str(one.message) for one in part.turns))
    ]


def _forms(secret: str) -> set[str]:
    """As it is, in a URL, in a repr, in JSON and in base64."""
    raw = secret.encode(errors="backslashreplace")
    forms = {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), repr(secret)[1:-1]}
    forms |= {json.dumps(secret)[1:-1], json.dumps(secret)[1:-1].replace("/", "\\/")}
    for skipped in range(3):  # what comes before it decides where base64's groups of three begin
        whole = raw[skipped : len(raw) - (len(raw) - skipped) % 3]
        if len(whole) >= 9:
            forms.add(base64.b64encode(whole).decode())
    return forms


def _index(forms: dict[str, str | None], ends: dict[str, str]) -> _Known:
    hints = {
        json.dumps(hint, ensure_ascii=escaped)[1:-1]: hint
        for hint in (*forms, *ends, *(shape.hint for shape in SHAPES), *_CUT_MARKS)
        if hint not in _UNDERSCORED
        for escaped in (True, False)
    }
    # One character is found many times faster than a word, and can rule out several at once.
    grouped: dict[str, dict[str, str]] = {}
    for spelt, hint in sorted((hints | {_BYTES: _BYTES}).items()):
        rarest = min(spelt, key=lambda one: (_COMMON.find(one), one in '",', one not in grouped))
        grouped.setdefault(rarest, {})[spelt] = hint
    longest_first = dict(sorted(forms.items(), key=lambda one: -len(one[0])))
    return _Known(longest_first, ends, [*grouped.items()])


def _without_end(text: str, end: str, secret: str) -> str:
    """Without the secret's beginning or ending, which a slice or a diff leaves with no mark."""
    kept, done = [], 0
    while (start := text.find(end, done)) >= 0:
        stop = start + len(end)
        while start > done and text[start - 1 : stop] in secret:
            start -= 1
        while stop < len(text) and text[start : stop + 1] in secret:
            stop += 1
        piece = text[start:stop]
        kept += [text[done:start], REDACTED if looks_random(piece) else piece]
        done = stop
    return "".join([*kept, text[done:]])


def _pieces(text: str, before: int, after: int, secrets: str) -> Iterator[tuple[int, int]]:
    """The spans that end at `before` or begin at `after`, and are part of a secret."""
    start, end = before, after
    while start and text[start - 1 : before] in secrets:
        start -= 1
    while end < len(text) and text[after : end + 1] in secrets:
        end += 1
    for span in (start, before), (after, end):
        piece = text[slice(*span)]
        if len(piece) >= _SHORTEST_PIECE and not _PLAIN_WORD.fullmatch(piece):
            is_an_end = f"\0{piece}" in secrets or f"{piece}\0" in secrets
            if is_an_end or not is_words(piece):
                yield span


# Variables and keys belong to the process, so all that it writes goes through this one.
redactor = Redactor()
