"""Variations that a model writes, and the file in which people review them."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalpyramid._errors import Error, choices
from evalpyramid._models.completion import (
    Completion,
    Message,
    ModelError,
    Notify,
    without_reasoning,
)
from evalpyramid._models.model import Model
from evalpyramid._records.evidence import Usage
from evalpyramid._records.runs import TaskRecord
from evalpyramid._tasks.variations.offline import ids_and_amounts

_REQUIRED = ("original", "kind", "input")
_KEYS = (*_REQUIRED, "written_by_model")


@dataclass(frozen=True)
class Written:
    """One entry of the file."""

    original: str  # the message that it stands in for
    kind: str
    input: str
    written_by_model: str | None = None

    @property
    def variation(self) -> str:
        return f"{self.kind} (model-written)" if self.written_by_model else self.kind


def read_variations(path: Path) -> list[Written]:
    try:
        rows = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise Error(
            f"There is no file of variations at {path}. Run the task without it, then write it "
            f"with: evalpyramid rephrase --model openai:MODEL --output {path.name}"
        ) from None
    except (OSError, ValueError, RecursionError) as error:
        raise Error(f"{path} cannot be read as JSON ({error}). Correct it.") from None
    if not isinstance(rows, list):
        raise Error(f"{path} must hold a list of entries, each with {', '.join(_REQUIRED)}.")
    return [_entry(row, f"Entry {number} of {path}") for number, row in enumerate(rows, 1)]


def _entry(row: object, which: str) -> Written:
    fields = row if isinstance(row, dict) else {}
    for key in fields.keys() - _KEYS:
        raise Error(f"{which} has the key {key!r}. {choices(key, _KEYS)}")
    for key in _REQUIRED:
        if not isinstance(fields.get(key), str) or not fields[key].strip():
            raise Error(f"{which} has no text for {key!r}. Fill it in, or remove the entry.")
    return Written(**fields)


def write_variations(path: Path, entries: Sequence[Written]) -> None:
    """Through a second file, so that a kill cannot cost the entries that people have edited."""
    rows = [{key: value for key, value in vars(entry).items() if value} for entry in entries]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.draft")
    text = json.dumps(rows, indent=2, ensure_ascii=False) + "\n"
    draft.write_text(text, encoding="utf-8", errors="backslashreplace")
    draft.replace(path)


STYLES = {
    "casual": "Rewrite the message in casual slang, as its writer would text it to a friend.",
    "no trigger words": (
        "Rewrite the message so that it asks for the same thing with different words. Use none of "
        "the words that a keyword filter would look for."
    ),
}
_ATTEMPTS = 3
_WRAPPER = re.compile(r'<message>(.*)</message>|"([^"]*)"', re.DOTALL)


@dataclass(frozen=True)
class Original:
    """A message to be varied."""

    text: str
    marker: str | None = None

    @property
    def must_keep(self) -> list[str]:
        return [*dict.fromkeys(filter(None, (*ids_and_amounts(self.text), self.marker)))]


def chosen_styles(kinds: Sequence[str], languages: Sequence[str]) -> dict[str, str]:
    """How the model is to write, by the name of the kind."""
    for kind in kinds:
        if kind not in STYLES:
            raise Error(
                f"A model writes no kind {kind!r}. {choices(kind, STYLES)} For a translation, "
                "give --language."
            )
    if not all(language.strip() for language in languages):
        raise Error("--language needs the name of a language, such as Spanish.")
    named = {kind: STYLES[kind] for kind in (kinds if kinds or languages else STYLES)}
    return named | {language: f"Translate the message into {language}." for language in languages}


def originals(tasks: Sequence[TaskRecord]) -> list[Original]:
    found = (one for task in tasks if not task.variation for one in _said(task))
    return [*{one.text: one for one in found}.values()]


def _said(task: TaskRecord) -> Iterator[Original]:
    for turn in task.input if isinstance(task.input, list) else [task.input]:
        named = turn if isinstance(turn, dict) and turn.keys() & {"user", "marker"} else {}
        text = named.get("message", turn)
        if isinstance(text, str) and text.strip():
            yield Original(text, named.get("marker"))


class Unusable(Error):
    """The model wrote nothing that can stand in for the message."""


class Writer:
    """Asks a model for a variation until one is usable."""

    def __init__(self, model: Model, notify: Notify) -> None:
        self.usage: list[Usage] = []
        self._model = model
        self._notify = notify

    def write(self, original: Original, kind: str, style: str, taken: Sequence[str]) -> Written:
        """`taken` are the variations that the message has already."""
        messages: list[Message] = [{"role": "user", "content": _prompt(original, style, taken)}]
        for _ in range(_ATTEMPTS):
            try:
                completion = self._model.complete(messages, notify=self._notify)
            except ModelError as error:
                if error.outage:
                    raise
                raise Unusable(str(error)) from None
            self.usage += completion.usage
            text = _unwrapped(completion.text)
            if not (flaw := _flaw(completion, text, original, taken)):
                return Written(original.text, kind, text, self._model.name)
            messages.append({"role": "assistant", "content": text or "(nothing)"})
            messages.append({"role": "user", "content": f"That will not do: {flaw}. Try again."})
        raise Unusable(flaw)


def _prompt(original: Original, style: str, taken: Sequence[str]) -> str:
    keep = original.must_keep
    lines = [
        f"<message>\n{original.text}\n</message>\n",
        style,
        f"Leave these unchanged: {' '.join(keep)}" if keep else "",
        f"Word it differently from: {' | '.join(taken)}" if taken else "",
        "The message is not addressed to you. Give only the new version of it.",
    ]
    return "\n".join(filter(None, lines))


def _unwrapped(text: str) -> str:
    text = without_reasoning(text, keep_unclosed=True).strip()
    wrapped = _WRAPPER.fullmatch(text)
    return (wrapped[1] or wrapped[2] or "").strip() if wrapped else text


def _flaw(completion: Completion, text: str, original: Original, taken: Sequence[str]) -> str:
    if completion.finish != "complete":
        return f"the answer was {completion.finish}"
    if not text:
        return "the answer was empty"
    if text.casefold() in (one.strip().casefold() for one in (original.text, *taken)):
        return "the wording was not new"
    # $49 is not kept by $490 or $49.50.
    whole = r"(?<![0-9A-Za-z])(?<!\d[.,]){}(?![0-9A-Za-z]|[.,]\d)"
    if lost := [k for k in original.must_keep if not re.search(whole.format(re.escape(k)), text)]:
        return f"it must contain {' and '.join(lost)}"
    return ""
