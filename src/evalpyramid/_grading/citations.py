"""Checks in code that a reply cites only what was retrieved, and quotes it truly."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from evalpyramid._errors import Error, Unknown
from evalpyramid._grading.answers import Finding, question
from evalpyramid._grading.reading import why_not_whole
from evalpyramid._grading.retrieval import Retrieved, require_retrieved
from evalpyramid._grading.sources import as_id
from evalpyramid._grading.view import TrialView
from evalpyramid._records.describe import counted, shorten

_CITATION = re.compile(r"[\[【]\^?([^\w\[\]【】\n]*+\w[^\[\]【】\n]*+)[\]】](?:\(([^()\s]+)\))?")
_QUOTATION = re.compile(
    r'(?<!\d)"([^"]+)"|„([^„“”]+)[“”]|“([^“”]+)”|«([^«»]+)»|「([^「」]+)」|^ {0,3}> *(.+)', re.M
)
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_SENTENCE_END = re.compile(r"[.!?]\s+(?=\w)|[。！？](?=\w)|\n\s*\n|\n(?=\s*(?:[-*•]|\d+\.)\s)")
_OMISSION = re.compile(r"\[?(?:\.\.\.|…)\]?")
_MARKS = str.maketrans("‘’“”„–—", "'''''--", "*_") | {ord('"'): "'"}
_EDGES = " .,;:!?。，"


class _Span(NamedTuple):
    """A quotation, or the ids of one citation, and where it stands in the reply."""

    start: int
    end: int
    parts: list[str]


class CitationChecks(TrialView):
    """A citation is an id in square brackets, unless `pattern` finds it otherwise: its first group
    is the id. For a reply that is data, `cited` and `quoted` give what it holds."""

    @question
    def cites_only(
        self,
        sources: Retrieved,
        *,
        at_least: int = 1,
        pattern: str | re.Pattern[str] | None = None,
        cited: Iterable[object] | None = None,
    ) -> Finding:
        """Whether each source that the reply cites was retrieved in this trial."""
        known = require_retrieved(sources).ids
        if cited is None:
            reply = self._prose("cited=")
            ids = [id for one in _citations(reply, pattern, known) for id in one.parts]
        else:
            ids = [*map(as_id, _listed("cited", cited))]
        ids = [*dict.fromkeys(ids)]
        if invented := [id for id in ids if id not in known]:
            return Finding(False, f"it cites {_some(invented)}, and retrieved {_some(known)}")
        return _enough(len(ids), at_least, "cites", "source", f"each was retrieved: {_some(ids)}")

    @question
    def quotes_only(
        self,
        sources: Retrieved,
        *,
        at_least: int = 0,
        pattern: str | re.Pattern[str] | None = None,
        quoted: Iterable[tuple[str, object]] | None = None,
    ) -> Finding:
        """Whether each quotation is in the source that its sentence cites, or, if that cites none,
        in any. Case, spacing and the style of marks are ignored, and "..." may leave words out."""
        texts = {id: _folded(text) for id, text in require_retrieved(sources)._texts().items()}
        if quoted is None:
            quotations = [*_attributed(self._prose("quoted="), pattern, texts)]
        else:
            quotations = [*map(_given_quotation, _listed("quoted", quoted))]
        wrong = [
            f"{shorten(words, 120)!r} is not in {' or '.join(ids) or 'any retrieved source'}"
            for words, ids in quotations
            if not any(_is_in(words, texts.get(id, "")) for id in ids or texts)
        ]
        if wrong:
            return Finding(False, "; ".join(wrong))
        return _enough(len(quotations), at_least, "has", "quotation", "each is in its source")

    def _prose(self, option: str) -> str:
        reply = self.reply
        if reason := why_not_whole(self._evidence.reply):
            raise Unknown(reason)
        if not isinstance(reply, str | None):
            raise Error(f"The reply is not text. Give the part that holds them, with {option}.")
        return _CODE.sub(lambda code: " " * len(code[0]), reply or "")


def _enough(count: int, at_least: int, verb: str, noun: str, so: str) -> Finding:
    if type(at_least) is not int or at_least < 0:
        raise Error(f"at_least is {at_least!r}, but it must be a whole number, 0 or more.")
    found = f"it {verb} {counted(count, noun)}"
    if count < at_least:
        return Finding(False, f"{found}, and at_least is {at_least}")
    return Finding(True, f"{found}, and {so}" if count else found)


def _some(ids: list[str]) -> str:
    return shorten(", ".join(ids), 200) or "nothing"


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise Error(f"{name} is {shorten(repr(values), 80)}, but it must be a list.")
    return [*values]


def _given_quotation(pair: Any) -> tuple[str, list[str]]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and type(pair[0]) is str):
        raise Error(f"quoted has {shorten(repr(pair), 80)}, but it takes pairs of words and an id.")
    return pair[0], [] if pair[1] is None else [as_id(pair[1])]


def _quotations(reply: str) -> list[_Span]:
    found = []
    for match in _QUOTATION.finditer(reply):
        words, end = match[match.lastindex or 0], match.end()
        if match[6]:  # a block quotation's line may end in its citation
            words = re.split(r"[\[【](?=[^\[\]]*\w)", words)[0]
            end, words = match.start(6) + len(words), words.strip('"“” ')
        if re.search(r"\w", words):
            found.append(_Span(match.start(), end, [words]))
    return found


def _citations(
    reply: str, pattern: str | re.Pattern[str] | None, known: Collection[str]
) -> list[_Span]:
    if pattern is None:
        return [_Span(*one.span(), _ids(one, known)) for one in _CITATION.finditer(reply)]
    try:
        compiled = re.compile(pattern)
    except (re.error, TypeError) as error:
        raise Error(f"pattern is {pattern!r}, which is no regular expression: {error}.") from None
    return [_Span(*one.span(), [one[one.lastindex or 0]]) for one in compiled.finditer(reply)]


def _ids(citation: re.Match[str], known: Collection[str]) -> list[str]:
    """Of "[a]", "[a, b]", or a link, whose label or address may be the id."""
    label, address = citation[1].strip(), citation[2]
    if label in known:
        return [label]
    return [address] if address else [*filter(None, map(str.strip, re.split("[,;]", label)))]


def _attributed(
    reply: str, pattern: str | re.Pattern[str] | None, known: Collection[str]
) -> Iterator[tuple[str, list[str]]]:
    """Each quotation, with the ids cited next in its sentence, or else last before it there."""
    quotations, groups = _quotations(reply), list[_Span]()
    for one in _citations(reply, pattern, known):
        if groups and not reply[groups[-1].end : one.start].strip(" ,;"):
            one = _Span(groups[-1].start, one.end, groups.pop().parts + one.parts)
        groups.append(one)
    outside = reply
    for start, end, _ in (*quotations, *groups):  # a full stop inside one ends no sentence
        outside = outside[:start] + "x" * (end - start) + outside[end:]
    # "Source [a] says X, and [b] says Y" names each source first.
    for start, end, (words,) in quotations:
        after = [g for g in groups if g.end > end - 1 and _is_run_on(outside, end, g.start)]
        before = [g for g in groups if g.end <= start and _is_run_on(outside, g.end, start)]
        is_direct = bool(after) and not re.search(r"\w", reply[end : after[0].start])
        is_taken = bool(before) and any(_follows(reply, q, before[-1]) for q in quotations)
        near = after[:1] if is_direct or is_taken or not before else before[-1:]
        yield words, (near or before[-1:] or [_Span(0, 0, [])])[0].parts


def _follows(reply: str, quotation: _Span, citation: _Span) -> bool:
    between = reply[quotation.end : citation.start]
    return quotation.end <= citation.start and not re.search(r"\w", between)


def _is_run_on(text: str, start: int, end: int) -> bool:
    """Whether no sentence begins between the two places."""
    return not _SENTENCE_END.search(text, start, end)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_MARKS).casefold().split())


def _is_in(words: str, text: str) -> bool:
    """Its pieces come in order, and none begins or ends inside a word or a number."""
    place = 0
    for piece in filter(None, (_folded(one).strip(_EDGES) for one in _OMISSION.split(words))):
        before = r"(?<![a-z0-9])(?<!\d[.,])" if re.match("[a-z0-9]", piece) else ""
        after = r"(?![a-z0-9]|(?<=\d)[.,]\d)" if re.match("[a-z0-9]", piece[-1]) else ""
        if not (found := re.compile(before + re.escape(piece) + after).search(text, place)):
            return False
        place = found.end()
    return place > 0
