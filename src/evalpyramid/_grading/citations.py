"""Checks in code that a reply cites only what was retrieved, and quotes it truly."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from evalpyramid._errors import Error, Unknown
from evalpyramid._grading.answers import Finding, question
from evalpyramid._grading.reading import why_not_whole
from evalpyramid._grading.retrieval import Retrieved, require_retrieved
from evalpyramid._grading.sources import as_id
from evalpyramid._grading.view import TrialView
from evalpyramid._records.describe import counted, shorten
from evalpyramid._records.evidence import NO_REPLY, Evidence
from evalpyramid._records.values import Json

_CITATION = re.compile(
    r"[\[【]\^?([^\w\[\]【】\n]*+\w[^\[\]【】\n]*+)[\]】]"
    r"""(?:\(((?:[^()\s]|\([^()\s]*\))++)(?: +["'][^()\n]*)?\))?"""
)
_LEAD_IN = re.compile(r"(?:(?:sources?|refs?|doc|document|id|see)(?: *:| )) *", re.I)
_LOCATOR = re.compile(
    r"(?:^| )(?:pp?\.?|pages?|sections?|sec\.|§|para\.?|paragraph|lines?|ch\.|chapter) ?"
    r"\d[\d.\u2013-]*\Z",
    re.I,
)
_QUOTATION = re.compile(
    r'(?<!\d)"([^"]+)"|„([^„“”]+)[“”]|“([^“”]+)”|«([^«»]+)»|「([^「」]+)」|^ {0,3}> *(.+)'
    # Single marks are also apostrophes, so they need several words, or a citation next.
    r"|(?<![\w'’])['‘](?!\d\ds\b|\s)(?=[^'’\n]*? |[^'’\n]+['’][ .,]*[\[【]|\w+['’]\w+ )"
    r"((?:[^'‘’\n]|(?<=\w)['’](?=\w)|(?<=s)['’](?= [^'‘’\n]*['’][ .,]*[\[【]))+)(?<!\s)['’](?!\w)",
    re.M,
)
_NOT_PROSE = re.compile(
    r"(?P<citation>\[(?:[^\[\]`\n]|`[^\[\]`\n]*`)*+\])|```.*?```|`[^`\n]*`"
    r"|^[ \t]*(?:[-*+]|\d+[.)]) \[[xX]\](?= +\S)",  # a ticked box
    re.DOTALL | re.M,
)
# What joins a quotation to a citation that has a line to itself, or to the line that introduces it.
_BRIDGE = re.compile(r"\n[\s>(*_\u2013\u2014-]*+(?:sources?:[ *_]*)?\Z", re.I)
_INTRODUCTION = re.compile(r":\s+(?=>)")
_NEGATION = re.compile(
    r"\b(?:not|no|never|none|nor|neither|cannot|without|nicht|kein\w*|nie|pas|jamais|nunca|não"
    r"|non|niet|geen|не)\b|n't\b"
)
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
    is the id. For a reply that is data, `cited` and `quoted` give what it holds.

    Every turn's reply is checked, and `at_least` is asked of the last.
    """

    @question
    def cites_only(
        self,
        sources: Retrieved,
        *,
        at_least: int = 1,
        pattern: str | re.Pattern[str] | None = None,
        cited: Iterable[object] | None = None,
    ) -> Finding:
        """Whether each source that any reply cites was retrieved in this trial."""
        known = require_retrieved(sources).ids
        if cited is None:
            turns = [
                [id for one in _citations(reply, pattern, sources) for id in one.parts]
                for reply in self._prose("cited=")
            ]
        else:
            turns = [[*map(as_id, _listed("cited", cited))]]
        ids = [*dict.fromkeys(id for turn in turns for id in turn)]
        if invented := [id for id in ids if id not in known]:
            return Finding(False, f"it cites {_some(invented)}, and retrieved {_some(known)}")
        last = len({*turns[-1]})
        return _enough(last, at_least, "cites", "source", f"each was retrieved: {_some(ids)}")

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
            turns = [[*_attributed(reply, pattern, sources)] for reply in self._prose("quoted=")]
        else:
            turns = [[*map(_given_quotation, _listed("quoted", quoted))]]
        wrong = [
            f"{shorten(words, 120)!r} is not in {' or '.join(ids) or 'any retrieved source'}"
            for quotations in turns
            for words, ids in quotations
            if not any(_is_in(words, texts.get(id, "")) for id in ids or texts)
        ]
        if wrong:
            return Finding(False, "; ".join(wrong))
        return _enough(len(turns[-1]), at_least, "has", "quotation", "each is in its source")

    def _prose(self, option: str) -> list[str]:
        """Of each reply."""
        self._checklist.note("reply")
        replies = replies_of(self._evidence)
        if reason := why_not_whole(replies):
            raise Unknown(reason)
        if not all(isinstance(reply, str | None) for reply in replies):
            raise Error(f"The reply is not text. Give the part that holds them, with {option}.")
        return [_NOT_PROSE.sub(_blanked, reply or "") for reply in replies]


def replies_of(evidence: Evidence) -> list[Json]:
    """In order. An imported conversation may have messages that got none."""
    earlier = (turn.reply for turn in evidence.turns[:-1])
    return [*(reply for reply in earlier if reply != NO_REPLY), evidence.reply]


def _blanked(match: re.Match[str]) -> str:
    return match[0].replace("`", " ") if match["citation"] else " " * len(match[0])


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
    reply: str, pattern: str | re.Pattern[str] | None, sources: Retrieved
) -> list[_Span]:
    if pattern is None:
        return [_Span(*one.span(), _ids(one, sources)) for one in _CITATION.finditer(reply)]
    try:
        compiled = re.compile(pattern)
    except (re.error, TypeError) as error:
        raise Error(f"pattern is {pattern!r}, which is no regular expression: {error}.") from None
    return [_Span(*one.span(), [one[one.lastindex or 0]]) for one in compiled.finditer(reply)]


def _ids(citation: re.Match[str], sources: Retrieved) -> list[str]:
    """Of "[a]", "[a, b]", or a link, whose label or address may be the id."""
    label, address, known = citation[1].strip(), citation[2], sources.ids
    ids = [label] if label in known else _ids_in(label, known)
    if not address:
        return ids
    if not ids or any(id not in known for id in ids):
        return [address]
    page = address.partition("#")[0]
    return ids if not page or any(sources._gives(id, page) for id in ids) else [*ids, address]


def _ids_in(label: str, known: list[str]) -> list[str]:
    """Without the "Source:" before an id, or the "p. 4" after one."""
    ids: list[str] = []
    for part in filter(None, map(str.strip, re.split("[,;]", label))):
        lead_in = _LEAD_IN.match(part)
        named = part[lead_in.end() :] if lead_in else part
        bare = _LOCATOR.sub("", named).strip()
        if bare or part in known or not ids:
            ids.append(next((id for id in (part, named, bare) if id in known), part))
    return ids


def _attributed(
    reply: str, pattern: str | re.Pattern[str] | None, sources: Retrieved
) -> Iterator[tuple[str, list[str]]]:
    """Each quotation, with the ids cited next in its sentence, or else last before it there."""
    quotations, groups = _quotations(reply), list[_Span]()
    for one in _citations(reply, pattern, sources):
        if groups and not reply[groups[-1].end : one.start].strip(" ,;"):
            one = _Span(groups[-1].start, one.end, groups.pop().parts + one.parts)
        groups.append(one)
    outside = _INTRODUCTION.sub(lambda gap: "x" * len(gap[0]), reply)
    for start, end, _ in groups:
        is_last = not re.search(r"\w", reply[end:].partition("\n")[0])
        if is_last and (gap := _BRIDGE.search(reply, max(start - 40, 0), start)):
            outside = outside[: gap.start()] + "x" * len(gap[0]) + outside[start:]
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
    ends: list[int] | None = None
    for piece in filter(None, (_folded(one).strip(_EDGES) for one in _OMISSION.split(words))):
        before = r"(?<![a-z0-9])(?<!\d[.,])" if re.match("[a-z0-9]", piece) else ""
        after = r"(?![a-z0-9]|(?<=\d)[.,]\d)" if re.match("[a-z0-9]", piece[-1]) else ""
        ends = [
            found.end(1)
            for found in re.finditer(f"(?={before}({re.escape(piece)}){after})", text)
            if ends is None or _may_follow(text, ends, found.start())
        ]
    return bool(ends)


def _may_follow(text: str, ends: list[int], start: int) -> bool:
    """Whether a piece ended earlier, with no "not" left out of a sentence that is quoted."""
    end = max((end for end in ends if end <= start), default=None)
    if end is None:
        return False
    left_out = re.split(r"[.!?]\s", text[end:start])
    return not _NEGATION.search(f"{left_out[0]} {left_out[-1]}")
