"""The forms of a judge's answer: how each is asked for, understood, and turned to a vote."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from inspect import formatannotation
from typing import Any, Literal, TypeAlias

from evalpyramid._errors import Error, is_failure
from evalpyramid._grading.judging.prompts import Block
from evalpyramid._grading.judging.replies import Answer, Unreadable
from evalpyramid._grading.matching import answer_of
from evalpyramid._introspection.functions import in_its_own_words
from evalpyramid._records.grades import Vote
from evalpyramid._records.values import Json

Ruling: TypeAlias = Literal["pass", "fail", "unknown"]

_YES_NO = ("yes", "no", "unknown")
_SCORE = re.compile(r"(\d{0,3}[.,]?\d{1,20}) *(?:(%)|(?:/|out of) *([1-9]\d{0,2}))?", re.ASCII)
ANSWER_WITH = 'Answer with one JSON object and nothing else. Put "reason" first: one or two \
sentences of your own on what the material shows. Then put'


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
        if isinstance(value, str) and value.strip(" .!*_`\n").lower() == word.lower():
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
        if isinstance(value, str):
            value = _written_score(value)
        if value is None or (type(value) in (int, float) and 0 <= value <= 1):
            return value
        raise Unreadable(f"the score {json.dumps(value)[:60]} is not a number from 0 to 1")

    def rule(self, value: Json) -> Ruling:
        return "unknown" if value is None else "pass" if value >= self.standard else "fail"

    def score(self, value: Json) -> float | None:
        return None if value is None else float(value)


def _written_score(text: str) -> Json:
    """What "0.9", "90%" or "9/10" means, or else the text."""
    said = text.strip().lower()
    if found := _SCORE.fullmatch(said):
        whole = 100 if found[2] else int(found[3] or 1)
        return float(Fraction(found[1].replace(",", ".")) / whole)
    return None if said in ("null", "none", "unknown", "n/a") else text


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
        given: dict[str, Json] = {}
        for name, met in value.items():
            said = ("yes" if met else "no") if isinstance(met, bool) else met
            if given.setdefault(name.strip().lower(), said) != said:
                raise Unreadable(f"it gives conflicting answers for {name}")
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
        fields = (
            f"- {name} ({formatannotation(field.annotation)}) {field.description or ''}".rstrip()
            for name, field in result.model_fields.items()
        )
        self.shown = (
            "\n".join(
                [f"Describe the reply as a {result.__name__}:", *fields, "It passes if this holds:"]
            )
            + f"\n{in_its_own_words(passes)}"
        )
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
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # `pytest.fail` and `Unknown` are no `Exception`
            if is_failure(error):
                return "fail"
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
        named = re.sub(r"(?i)^reply[_ ]", "", value) if isinstance(value, str) else value
        return one_of(self._WORDS, named)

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
