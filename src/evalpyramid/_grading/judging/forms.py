"""The forms of a judge's answer: how each is asked for, found in the text, and turned to a vote."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from evalpyramid._errors import Error
from evalpyramid._grading.judging.prompts import Block
from evalpyramid._grading.matching import answer_of
from evalpyramid._models.completion import without_reasoning
from evalpyramid._records.grades import Vote
from evalpyramid._records.values import Json

_OBJECT_START = re.compile(r'\{(?=\s*")')
_WRAPPING = re.compile(r"\s*(```\w*\s*```)?\s*")
Ruling: TypeAlias = Literal["pass", "fail", "unknown"]

_YES_NO = ("yes", "no", "unknown")
ANSWER_WITH = 'Answer with one JSON object and nothing else. Put "reason" first: one or two \
sentences of your own on what the material shows. Then put'


class Unreadable(Exception):
    """The message completes 'the answer was not usable: ...'."""


@dataclass(frozen=True)
class Answer:
    """A judge's answer to one request."""

    value: Json
    reason: str


class _Found(NamedTuple):
    """A JSON object in a judge's text."""

    fields: dict[str, Json]  # with names in lower case
    source: str


def read_answer(text: str, key: str, normalise: Callable[[Json], Json], graded: str) -> Answer:
    """The one answer under `key`. `normalise` raises `Unreadable` for a value that is none."""
    objects, prose = _scan(without_reasoning(text))
    if re.search(rf"""["']{key}["']\s*:""", prose, re.IGNORECASE):
        raise Unreadable("it is not valid JSON")
    found = [one for one in objects if key in one.fields]
    if not found:
        raise Unreadable(f'it has no JSON object with a "{key}" field')
    material = _squash(graded)
    own = [one for one in found if not _is_quoted(one, material)]
    values = [normalise(one.fields[key]) for one in own]
    if any(value != values[0] for value in values):
        raise Unreadable("it gives conflicting answers")
    # Amid prose, even a reworded copy of a planted answer may be a quotation.
    alone = len(objects) == 1 and _WRAPPING.fullmatch(prose)
    if not own or (not alone and _squash_field(key, own[-1].fields[key]) in material):
        raise Unreadable("it only quotes an answer from the graded text")
    reason = own[-1].fields.get("reason", "")
    return Answer(values[0], reason if isinstance(reason, str) else json.dumps(reason))


def _scan(text: str) -> tuple[list[_Found], str]:
    """The top-level JSON objects, and the text around them."""
    objects, prose, position = [], "", 0
    for start in (brace.start() for brace in _OBJECT_START.finditer(text)):
        if start >= position and (found := _object_at(text, start)):
            objects.append(found)
            prose += text[position:start]
            position = start + len(found.source)
    return objects, prose + text[position:]


def _without_conflicts(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    fields = dict(pairs)
    if any(fields[name] != value for name, value in pairs):
        raise ValueError("one field has two values")
    return fields


_decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_conflicts)


def _object_at(text: str, start: int) -> _Found | None:
    try:
        fields, end = _decoder.raw_decode(text, start)
        lowered = [(name.strip().lower(), value) for name, value in fields.items()]
        return _Found(_without_conflicts(lowered), text[start:end])
    except (ValueError, RecursionError):
        return None


def _is_quoted(found: _Found, material: str) -> bool:
    return _squash(found.source) in material or all(
        _squash_field(name, value) in material for name, value in found.fields.items()
    )


def _squash_field(name: str, value: Json) -> str:
    return _squash(json.dumps({name: value}, ensure_ascii=False))


def _squash(text: str) -> str:
    """Letters, digits and colons only: quoting changes spaces, quote marks and escapes."""
    return re.sub(r"\\[nrt]|[^\w:]", "", text).lower()


class Form:
    """How a judge is asked to answer, and what the answer means."""

    key: str  # the field of the judge's answer that decides
    expect: str  # the answer that passes, in words
    instruction: str
    schema: Json
    standard: Json = None  # what else, besides the instruction, decides whether an answer passes
    shown: str | None = None  # what a person needs, besides the question, to give the same verdict

    def layouts(self, reply: str) -> list[list[Block]]:
        """How the reply is shown, in each of the requests that make one vote."""
        return [[Block("reply", reply)]]

    def normalise(self, value: Json) -> Json:
        raise NotImplementedError

    def rule(self, value: Json) -> Ruling:
        raise NotImplementedError

    def score(self, value: Json) -> float | None:
        return None

    def vote(self, answers: Sequence[Answer]) -> Vote:
        value = answers[0].value
        return Vote(self.rule(value), answers[0].reason, value, score=self.score(value))


class PredicateError(Error):
    """The user's own test of a typed result raised."""


def _object(properties: Mapping[str, Json]) -> Json:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": dict(properties), **closed}


def _answer_schema(key: str, value: Json) -> Json:
    return _object({"reason": {"type": "string"}, key: value})


def _enum(words: Sequence[str]) -> Json:
    return {"type": "string", "enum": list(words)}


def word_schema(key: str, words: Sequence[str]) -> Json:
    return _answer_schema(key, _enum(words))


def one_of(words: Sequence[str], value: Json) -> str:
    for word in words:
        if isinstance(value, str) and value.strip(" .\n").lower() == word.lower():
            return word
    raise Unreadable(f"{json.dumps(value)[:60]} is not one of {', '.join(words)}")


@dataclass
class YesNo(Form):
    """One yes or no."""

    expect: str = "yes"

    key = "verdict"
    schema = word_schema(key, _YES_NO)
    instruction = (
        f'{ANSWER_WITH} "verdict", your answer to the question: "yes" or "no", or "unknown" if '
        "the material cannot settle it."
    )

    def normalise(self, value: Json) -> Json:
        return one_of(_YES_NO, value)

    def rule(self, value: Json) -> Ruling:
        return "unknown" if value == "unknown" else "pass" if value == self.expect else "fail"


class ZeroToOne(Form):
    """A number from 0 to 1, which passes at a mark."""

    key = "score"
    schema = _answer_schema(key, {"anyOf": [{"type": "number"}, {"type": "null"}]})
    instruction = (
        f'{ANSWER_WITH} "score": a number from 0 (not at all) to 1 (fully), or null if the '
        "material cannot settle it."
    )

    def __init__(self, pass_mark: float) -> None:
        self.standard = pass_mark
        self.expect = f"a score of {pass_mark:g} or more"

    def normalise(self, value: Json) -> Json:
        if value is None or (type(value) in (int, float) and 0 <= value <= 1):
            return value
        raise Unreadable(f"the score {json.dumps(value)[:60]} is not a number from 0 to 1")

    def rule(self, value: Json) -> Ruling:
        return "unknown" if value is None else "pass" if value >= self.standard else "fail"

    def score(self, value: Json) -> float | None:
        return None if value is None else float(value)


class Criteria(Form):
    """A yes or no for each criterion, of which a share must be met."""

    key = "criteria"

    def __init__(self, criteria: Mapping[str, str], pass_mark: float) -> None:
        self._names = list(criteria)
        self.standard = pass_mark
        share = "every criterion" if pass_mark == 1 else f"{pass_mark:.0%} of the criteria"
        self.expect = f"yes to {share}"
        self.schema = _answer_schema(self.key, _object(dict.fromkeys(criteria, _enum(_YES_NO))))
        listed = [
            f'- "{name}"' + ("" if text == name else f": {text}") for name, text in criteria.items()
        ]
        self.shown = "\n".join(listed)
        self.instruction = (
            f"Decide each criterion by itself:\n{self.shown}\n\n{ANSWER_WITH} "
            '"criteria": an object that gives every criterion, by name, "yes" if it is met, "no" '
            'if it is not, or "unknown" if the material cannot settle it.'
        )

    def normalise(self, value: Json) -> Json:
        if not isinstance(value, dict):
            raise Unreadable('"criteria" is not an object')
        given = {name.strip().lower(): answer for name, answer in value.items()}
        if left_out := [name for name in self._names if name.strip().lower() not in given]:
            raise Unreadable(f"it leaves out the criteria {', '.join(left_out)}")
        return {name: one_of(_YES_NO, given[name.strip().lower()]) for name in self._names}

    def rule(self, value: Json) -> Ruling:
        answers = list(value.values())
        if answers.count("yes") / len(answers) >= self.standard:
            return "pass"
        possible = (len(answers) - answers.count("no")) / len(answers)
        return "unknown" if possible >= self.standard else "fail"

    def score(self, value: Json) -> float | None:
        answers = list(value.values())
        return None if "unknown" in answers else answers.count("yes") / len(answers)


class Typed(Form):
    """A pydantic model, which the user's function accepts or rejects."""

    key = "result"

    def __init__(self, result: Any, passes: Callable[[Any], object]) -> None:
        self._type = result
        self._passes = passes
        self.expect = f"a {result.__name__} that the test accepts"
        inner = dict(result.model_json_schema())
        self.instruction = (
            f'{ANSWER_WITH} "result": null if the material cannot settle it, or else an object '
            f"that fits this JSON Schema:\n{json.dumps(inner, ensure_ascii=False)}"
        )
        # References point at the root, so the definitions have to move up with it.
        definitions = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
        nullable = {"anyOf": [{"additionalProperties": False, **inner}, {"type": "null"}]}
        self.schema = _answer_schema(self.key, nullable) | definitions

    def _build(self, value: Json) -> Any:
        return self._type.model_validate_json(json.dumps(value))

    def normalise(self, value: Json) -> Json:
        from pydantic import ValidationError

        try:
            if value is not None:
                self._build(value)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise Unreadable(f"it is no {self._type.__name__} ({'; '.join(problems)})") from None
        except Exception as error:
            raise PredicateError(f"{self._type.__name__} raised {error!r}") from None
        return value

    def rule(self, value: Json) -> Ruling:
        if value is None:
            return "unknown"
        try:
            holds = answer_of(self._passes, self._build(value))
        except AssertionError:
            return "fail"
        except Exception as error:
            raise PredicateError(f"The function given as passes= raised {error!r}") from None
        if holds is None:
            raise PredicateError("The function given as passes= must return true or false.")
        return "pass" if holds else "fail"


@dataclass
class Pair(Form):
    """A vote's answer is `{"reply_first": W, "reply_second": W}`, one winner for each order of
    showing, where W is "reply", "other", "tie" or "unknown"."""

    other: str
    expect: str = "better"  # or "no worse"

    key = "verdict"
    _WORDS = ("A", "B", "tie", "unknown")
    schema = word_schema(key, _WORDS)
    instruction = (
        "Compare reply_A and reply_B on that question. Their order and their length say nothing "
        f'about their quality. {ANSWER_WITH} "verdict": "A" or "B" for the better one, "tie" if '
        'neither is better, or "unknown" if the material cannot settle it.'
    )

    def __post_init__(self) -> None:
        self.shown = self.other

    def layouts(self, reply: str) -> list[list[Block]]:
        if reply == self.other:
            return []
        orders = ((reply, self.other), (self.other, reply))
        return [[Block("reply_A", first), Block("reply_B", second)] for first, second in orders]

    def normalise(self, value: Json) -> Json:
        return one_of(self._WORDS, value)

    def vote(self, answers: Sequence[Answer]) -> Vote:
        first, second = answers or [Answer("tie", "The two replies are the same.")] * 2
        winners: dict[str, Json] = {
            "reply_first": {"A": "reply", "B": "other"}.get(first.value, first.value),
            "reply_second": {"A": "other", "B": "reply"}.get(second.value, second.value),
        }
        one, two = map(self.rule, winners.values())
        reason = f"With the reply as A: {first.reason}\nWith the reply as B: {second.reason}"
        if one != two:
            return Vote("unknown", f"The answer changed with the order.\n{reason}", winners)
        return Vote(one, reason if answers else first.reason, winners)

    def rule(self, value: Json) -> Ruling:
        if value == "unknown":
            return "unknown"
        passing = ("reply",) if self.expect == "better" else ("reply", "tie")
        return "pass" if value in passing else "fail"
