"""What a trial retrieved, and the measures of that ranking, as trec_eval defines them."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from math import fsum, isfinite, log2
from numbers import Real
from typing import Any, TypeAlias

from evalpyramid._errors import Error, Unknown
from evalpyramid._grading.answers import must_be_called
from evalpyramid._grading.sources import Layout, Source, as_id, strings_in
from evalpyramid._grading.view import TrialView
from evalpyramid._records.describe import shorten
from evalpyramid._settings import COUNT, TEXT, validate

Relevant: TypeAlias = Mapping[Any, float] | Collection[Any]


class Retrieved:
    """The sources that tools returned, best first. An id that comes again keeps its first place.

    `relevant` is the right ids, or a mapping from ids to grades, where above 0 is relevant. Only
    the first `k` sources count, or all of them. With nothing relevant, each measure is 0.
    """

    def __init__(self, sources: list[Source], tools: tuple[str, ...]) -> None:
        self._sources = sources
        self._tools = tools

    @property
    def ids(self) -> list[str]:
        return [*dict.fromkeys(source.id for source in self._sources)]

    def recall(self, relevant: Relevant, *, k: int | None = None) -> float:
        """The share of the relevant sources that were retrieved."""
        gains, ideal = self._gains(relevant, k)
        return sum(map(bool, gains)) / len(ideal) if ideal else 0.0

    def precision(self, relevant: Relevant, *, k: int | None = None) -> float:
        """The share of the places that hold a relevant source. An empty place counts against it."""
        gains, _ = self._gains(relevant, k)
        return sum(map(bool, gains)) / (k or len(gains)) if gains else 0.0

    def reciprocal_rank(self, relevant: Relevant, *, k: int | None = None) -> float:
        """One over the place of the first relevant source."""
        gains, _ = self._gains(relevant, k)
        return next((1 / place for place, gain in enumerate(gains, 1) if gain), 0.0)

    def ndcg(self, relevant: Relevant, *, k: int | None = None) -> float:
        """The grades, each discounted by its place, as a share of the best ranking's."""
        gains, ideal = self._gains(relevant, k)
        return min(_discounted(gains) / _discounted(ideal[:k]), 1.0) if ideal else 0.0

    def _gains(self, relevant: Relevant, k: int | None) -> tuple[list[float], list[float]]:
        """Of the first k sources, and of all the relevant ones, best first."""
        validate("k", k, COUNT)
        grades = _grades(relevant)
        return [grades.get(id, 0.0) for id in self.ids[:k]], sorted(grades.values(), reverse=True)

    def _texts(self) -> dict[str, str]:
        """By id. Raises `Unknown` unless they have text."""
        chunks: dict[str, dict[str, None]] = {}
        for source in self._sources:
            chunks.setdefault(source.id, {})[source.text()] = None
        if self._sources and not any(source.texts for source in self._sources):
            raise Unknown(
                f"{' and '.join(self._tools)} returned ids with no text; also name the tool that "
                "reads a source, as in trial.retrieved('search', 'open')"
            )
        return {id: "\n".join(filter(None, texts)) for id, texts in chunks.items()}

    def _gives(self, id: str, address: str) -> bool:
        """Whether that source has this address, as its id or in any field."""
        whole = re.compile(rf"""(?<![^\s(<"']){re.escape(address)}(?=#|[/.,;)>"']*(?:\s|\Z))""")
        held = (one for source in self._sources if source.id == id for one in source.strings)
        return any(type(text) is str and whole.search(text) for text in (id, *held))

    def __bool__(self) -> bool:
        return bool(self._sources)

    def __repr__(self) -> str:
        return f"<retrieved: {shorten(', '.join(self.ids), 200) or 'nothing'}>"


def _discounted(gains: Iterable[float]) -> float:
    return fsum(gain / log2(place + 1) for place, gain in enumerate(gains, 1))


def _grades(relevant: Any) -> dict[str, float]:
    is_ids = isinstance(relevant, Collection) and not isinstance(relevant, str | bytes)
    is_ids = is_ids and all(map(_could_be_id, relevant))
    given = dict.fromkeys(map(as_id, relevant), 1) if is_ids else {}
    given = dict(relevant) if isinstance(relevant, Mapping) else given
    if not is_ids or not all(isinstance(one, Real) and isfinite(one) for one in given.values()):
        raise Error(
            f"relevant is {shorten(repr(relevant), 100)}, but it must be a list of ids, as "
            "['doc-1'], or a grade for each, as {'doc-1': 2}."
        )
    return {as_id(id): float(grade) for id, grade in given.items() if grade > 0}


def _could_be_id(value: object) -> bool:
    """A whole source, as text, would match no id and score 0."""
    is_source = any(hasattr(value, field) for field in ("id", "metadata"))
    return not (value is None or is_source or isinstance(value, Mapping | list | set))


def require_retrieved(sources: object) -> Retrieved:
    if not isinstance(sources, Retrieved):
        given = shorten(repr(sources), 80)
        raise Error(f"The sources are {given}, but they must come from trial.retrieved(TOOL).")
    return sources


class RetrievalChecks(TrialView):
    """The method of a trial that reads what it retrieved."""

    @must_be_called
    def retrieved(
        self,
        *tools: str,
        id: str = "id",
        text: str | None = None,
        rank_by: str | None = None,
        parse: Callable[[Any], object] | None = None,
    ) -> Retrieved:
        """The sources that these tools returned, call after call, in the order given.

        A result is a list of ids or of sources, or an object that holds one such list. `id` and
        `text` name a source's fields. `rank_by` names a number to sort each result by, highest
        first. `parse` turns any other result into a list.
        """
        if not tools:
            raise Error("Name the tool that retrieves, as in trial.retrieved('search').")
        for option, value in (("id", id), ("text", text), ("rank_by", rank_by)):
            validate(option, value, TEXT)
        if parse is not None and not callable(parse):
            raise Error(f"parse is {parse!r}, but it must be a function of a tool's result.")
        sources = []
        calls = [call for tool in dict.fromkeys(tools) for call in self.calls.named(tool)]
        for call in sorted(calls, key=lambda call: call._record.began):
            if call.error is None:
                result = parse(call.result) if parse else call.result
                layout = Layout(id, text, rank_by, [*strings_in(call._record.arguments)])
                sources += _ranked(layout.sources(result, call.name))
        return Retrieved(sources, tools)


def _ranked(sources: list[Source]) -> list[Source]:
    """Ties go to the id that sorts last, as in trec_eval."""
    if any(source.weight is None for source in sources):
        return sources
    return sorted(sources, key=lambda source: (source.weight, source.id), reverse=True)
