"""Evidence with one fault planted in it, and the simplest faults: those of the last reply."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from evalpyramid._errors import Unknown
from evalpyramid._records.audit import FaultKind
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.values import Json, as_text, decode, is_missing, plain


@dataclass(frozen=True)
class Mutant:
    """A planted fault, with the evidence that it leads to."""

    kind: FaultKind
    subject: str  # the tool, and the argument; may be empty
    change: str  # a sentence
    evidence: Evidence
    requirement: str  # the name of a check that would catch it without reading the state
    assertion: str  # and its source

    @property
    def fault(self) -> str:
        return f"{self.kind}: {self.subject}" if self.subject else self.kind


_ALIKE = 0.5  # above this share of words in common, one reply might do for both tasks


def source_of(value: Json) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    try:
        return repr(decode(value))
    except Unknown:
        return repr(plain(value))


def has_reply(evidence: Evidence) -> bool:
    return not is_missing(evidence.reply) and evidence.reply not in ("", None)


def reply_faults(base: Evidence, others: Sequence[Json]) -> Iterator[Mutant]:
    """`others` are the replies of tasks with another input."""
    if not has_reply(base):
        return
    empty = replace(_replying(base, ""), ended="no answer")
    yield Mutant("empty reply", "", "The reply is empty.", empty, "answers", "trial.answered")
    own = _words(base.reply)
    unlike = [o for o in others if type(o) is type(base.reply) and _differ(own, _words(o))]
    if unlike:
        other = min(unlike, key=lambda reply: _overlap(own, _words(reply)))
        yield Mutant(
            "another task's reply",
            "",
            "The reply is the one that another task got.",
            _replying(base, other),
            "replies about this request",
            _telling_apart(base.reply, other),
        )


def _replying(base: Evidence, reply: Json) -> Evidence:
    return replace(base, turns=[*base.turns[:-1], replace(base.turns[-1], reply=reply)])


def _words(reply: Json) -> set[str]:
    return set(re.findall(r"\w+", as_text(reply)))


def _overlap(one: set[str], other: set[str]) -> float:
    return len(one & other) / max(len(one | other), 1)


def _differ(one: set[str], other: set[str]) -> bool:
    return _overlap(one, other) <= _ALIKE or any(word.isdigit() for word in one - other)


def _telling_apart(reply: Json, other: Json) -> str:
    """A number if there is one, since another run will word the rest differently."""
    own = sorted(word for word in _words(reply) if word not in as_text(other))
    if not own or not isinstance(reply, str):
        return f"trial.reply == {source_of(reply)}"
    return f"{source_of(max(own, key=lambda word: (word.isdigit(), len(word))))} in trial.reply"
