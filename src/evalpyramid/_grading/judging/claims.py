"""Grounding, claim by claim. Code splits the reply, so that a judge must answer for each part."""

import json
import re
from collections.abc import Mapping, Sequence
from math import ceil

from evalpyramid._grading.judging.forms import ANSWER_WITH, Form, one_of, word_schema
from evalpyramid._grading.judging.prompts import Block
from evalpyramid._grading.judging.replies import Answer
from evalpyramid._records.describe import shorten
from evalpyramid._records.grades import Vote
from evalpyramid._records.values import Json

QUESTION = "Do the retrieved sources support what the reply claims?"
MOST_CLAIMS = 40  # each is a request; a longer reply is asked about in runs of sentences

# A citation after the full stop belongs to the sentence before it.
_END = re.compile(
    r"""(?:(?<![.!?])[.!?]++["'”’)]*(?: *\[[^\[\]\n]*\])*\.?(?=\s)|[。！？]+[」”]?|\n)"""
)
_ABBREVIATION = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|No|vs|approx|e\.g|i\.e)|\b[A-Z]|^\s*\d+)\Z"
)
_BULLET = re.compile(r"^\s*[-*•>#]+\s+")  # not a number, which may be the very claim


def split_claims(reply: str) -> list[str]:
    """Its sentences and the items of its lists. Equal ones may be said of different things."""
    pieces, start = [], 0
    for end in _END.finditer(reply):
        if end[0] != "." or not _ABBREVIATION.search(reply[start : end.start()][-40:]):
            pieces.append(reply[start : end.end()])
            start = end.end()
    pieces = [_BULLET.sub("", piece).strip() for piece in (*pieces, reply[start:])]
    claims = [piece for piece in pieces if re.search(r"\w", piece)]
    size = ceil(len(claims) / MOST_CLAIMS) or 1
    return [" ".join(claims[first : first + size]) for first in range(0, len(claims), size)]


class Claims(Form):
    """An answer for each claim, of which none may be unsupported."""

    key = "verdict"
    expect = "yes"
    _WORDS = ("yes", "no", "no claim", "unknown")
    schema = word_schema(key, _WORDS)
    instruction = (
        "Compare the claim block with the sources block. Text before the claim is shown only so "
        "that you can tell what it refers to. Only the sources can support it. "
        f'{ANSWER_WITH} "verdict": "yes" if the sources state or plainly imply all of the claim; '
        '"no" if they contradict any of it or do not say; "no claim" if it states no fact, as a '
        'greeting, a question or "I do not know"; or "unknown" if the material cannot settle it.'
    )

    def __init__(self, sources: Mapping[str, str], replies: Sequence[str]) -> None:
        # One JSON object a line, so that a source's text cannot pose as another source.
        lines = (json.dumps({"id": i, "text": t}, ensure_ascii=False) for i, t in sources.items())
        self._sources = Block("sources", "\n".join(lines) or "Nothing was retrieved.")
        turns = [*map(split_claims, replies)]
        # An empty last reply fails, whatever came before it.
        self._claims = [claim for turn in turns for claim in turn] if turns[-1] else []
        self.shown = f"The sources: {shorten(', '.join(sources), 500) or 'none'}"

    def layouts(self, reply: str) -> list[list[Block]]:
        """Never the whole reply, in which a judge would find the claim and take it for support."""
        layouts = []
        for index, claim in enumerate(self._claims):
            earlier = " ".join(self._claims[:index])
            context = [Block("before_the_claim", earlier)] if earlier else []
            layouts.append([*context, self._sources, Block("claim", claim)])
        return layouts

    def normalise(self, value: Json) -> Json:
        return one_of(self._WORDS, value)

    def vote(self, answers: Sequence[Answer]) -> Vote:
        if not answers:
            return Vote("fail", "The reply is empty.", "no", score=0.0)
        # By claim, so that repeating a true one does not raise the score.
        found: dict[str, dict[str, str]] = {word: {} for word in self._WORDS}
        for claim, answer in zip(self._claims, answers, strict=True):
            found[answer.value][claim] = f"\n- “{shorten(claim, 300)}” {answer.reason}".rstrip()
        held, unsupported, waived, unsettled = (found[word].values() for word in self._WORDS)
        total = len(held) + len(unsupported) + len(unsettled)
        score = None if unsettled else len(held) / total if total else 1.0
        if unsupported:
            reason = f"Unsupported, {len(unsupported)} of {total}:{''.join(unsupported)}"
            return Vote("fail", reason, "no", score=score)
        if unsettled:
            reason = f"Not settled, {len(unsettled)} of {total}:{''.join(unsettled)}"
            return Vote("unknown", reason, "unknown")
        reason = f"Supported, {total} of {total}:{''.join(held)}" if held else "It makes no claim."
        if waived:  # shown, since a weak judge calls a fact no claim
            reason += f"\nTaken to state no fact:{''.join(waived)}"
        return Vote("pass", reason, "yes", score=score)
