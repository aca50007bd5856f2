"""Checks in code on the language of a reply. Where the detector is unsure, they are unknown."""

import functools
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

from evalpyramid._errors import Error, Unknown, require
from evalpyramid._grading.answers import Finding, question
from evalpyramid._grading.reading import PartText
from evalpyramid._grading.view import TrialView
from evalpyramid._records.describe import shorten

# The detector weighs its 140 languages alike, so a short Spanish reply often comes out as
# Aragonese. These handicaps and margins are in its own units, natural logs of likelihood.
_WIDESPREAD = "ar de en es fr hi id it ja ko nl pl pt ru tr vi zh"
_NATIONAL = "bg bn ca cs da el fa fi he hr hu no ro sk sr sv sw ta th tl uk ur"
_HANDICAPS = dict.fromkeys(_WIDESPREAD.split(), 0.0) | dict.fromkeys(_NATIONAL.split(), 4.0)
_RARE = 15.0
_MARGIN = 2.0
_SENTENCE_MARGIN = 15.0  # one sentence must be far surer to overrule the whole reply
_FEWEST_WORDS = 2
_FEWEST_IN_SENTENCE = 3

_NOT_PROSE = re.compile(r"```.*?```|`[^`\n]*`|(?<![!-~])[!-~]*?(://|@|\w_\w)[!-~]*", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?…])\s+|(?<=[。！？])|\n")
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")

_loading = threading.Lock()


class LanguageChecks(TrialView):
    """`among` names the only languages in play, which makes shorter text decidable."""

    @question
    def reply_is_in(
        self, language: str, /, *, among: Iterable[str] = (), turn: int = -1
    ) -> Finding:
        """Whether the reply is in this language, given as an ISO 639-1 code such as "es"."""
        code = _code(language)
        reply = _prose(self.turns[turn].reply)
        return _is_in(reply, code, _candidates(among), f"expected {code}")

    @question
    def reply_is_in_users_language(self, *, among: Iterable[str] = (), turn: int = -1) -> Finding:
        """Whether the reply is in the language of the user's last message that shows one."""
        turns, candidates = self.turns, _candidates(among)
        answered = turns[turn]
        messages = [one.message for one in turns[: answered.number] if one.user == answered.user]
        for message in reversed(messages):
            if code := _language_of(_prose(message), candidates):
                return _is_in(_prose(answered.reply), code, candidates, f"the user wrote in {code}")
        raise Unknown(f"the user's message is too short to tell its language{_hint(candidates)}")


def _code(language: object) -> str:
    code = re.split("[-_]", str(language))[0].lower()
    if code not in _detector().nb_classes:
        raise Error(
            f"{language!r} is not a language that can be detected. "
            "Give an ISO 639-1 code, such as en, es or ru."
        )
    return code


def _candidates(among: Iterable[str]) -> set[str]:
    codes = set(map(_code, [among] if isinstance(among, str) else among))
    if len(codes) == 1:
        raise Error("among must name two languages or more, or the check could not fail.")
    return codes


def _hint(candidates: set[str]) -> str:
    return "" if candidates else "; among=[...] narrows the choice"


def _is_in(text: str, code: str, candidates: set[str], expectation: str) -> Finding:
    if _weight(text) < _FEWEST_WORDS:
        raise Unknown(f"the reply {shorten(text.strip(), 60)!r} is too short to tell its language")
    rival, lead = _lead(text, code, candidates)
    if lead <= -_MARGIN:
        return Finding(False, f"the reply is in {rival}; {expectation}")
    for sentence in _SENTENCE_END.split(text):
        if _weight(sentence, names=False) >= _FEWEST_IN_SENTENCE:
            other, own_lead = _lead(sentence, code, candidates)
            if own_lead <= -_SENTENCE_MARGIN:
                part = shorten(sentence.strip(), 100)
                return Finding(False, f"part of the reply is in {other} ({part!r}); {expectation}")
    if lead < _MARGIN:
        raise Unknown(f"the reply could be in {code} or {rival}{_hint(candidates)}")
    return Finding(True, f"the reply is in {code}")


def _language_of(text: str, candidates: set[str]) -> str | None:
    if _weight(text) < _FEWEST_WORDS:
        return None
    scores = _scores(text, candidates)
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    return best if scores[best] - scores[second] >= _MARGIN else None


def _lead(text: str, code: str, candidates: set[str]) -> tuple[str, float]:
    """The likeliest other language, and how far `code` is ahead of it."""
    scores = _scores(text, candidates, expected=code)
    own = scores.pop(code)
    rival = max(scores, key=scores.__getitem__)
    return rival, own - scores[rival]


def _scores(text: str, candidates: set[str], expected: str | None = None) -> dict[str, float]:
    ranked = _detector().rank(_main_script_only(text))
    if candidates:
        return {code: score for code, score in ranked if code in candidates or code == expected}
    return {
        code: score - (0 if code == expected else _HANDICAPS.get(code, _RARE))
        for code, score in ranked
    }


def _prose(value: object) -> str:
    if type(value) is PartText:
        value = " ".join(value.pieces)  # a secret is in no language
    if not isinstance(value, str):
        raise Unknown(f"a {type(value).__name__} has no language; the check needs text")
    return _NOT_PROSE.sub(" ", value)


@functools.lru_cache(maxsize=8192)
def _script_of(character: str) -> str:
    name = unicodedata.name(character, "")
    return "unspaced" if name.startswith(_UNSPACED) else name.partition(" ")[0]


def _words(text: str, *, names: bool) -> Counter[str]:
    """Words by script. In a script without spaces, two letters count as a word."""
    halves: Counter[str] = Counter()
    for index, word in enumerate(text.split()):
        letters = [character for character in word if character.isalpha()]
        if unspaced := sum(_script_of(letter) == "unspaced" for letter in letters):
            halves["unspaced"] += unspaced
        elif letters and (names or index == 0 or not any(map(str.isupper, letters))):
            halves[_script_of(letters[0])] += 2
    return Counter({script: count // 2 for script, count in halves.items()})


def _weight(text: str, *, names: bool = True) -> int:
    return _words(text, names=names).total()


def _main_script_only(text: str) -> str:
    """Without names in another script, whose bytes would outweigh the sentence around them."""
    for main, _ in _words(text, names=False).most_common(1):
        return "".join(c for c in text if not c.isalpha() or _script_of(c) == main)
    return text


def _detector() -> Any:
    with _loading:
        return _load()


@functools.cache
def _load() -> Any:
    langid = require("py3langid.langid", extra="language", purpose="Checking a reply's language")
    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)
