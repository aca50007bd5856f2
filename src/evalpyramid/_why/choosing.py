"""Choosing causes: the trait that most failing trials share, traced back to the earliest."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TypeAlias

from evalpyramid._statistics.separation import Values, chance, chance_of_excess, least_chance
from evalpyramid._why.aspects import BROKE, UNKNOWN, Aspect
from evalpyramid._why.comparisons import Comparison, Seen, spread
from evalpyramid._why.traits import Trait, moment, traits

Failing: TypeAlias = dict[Seen, Comparison]

_LEVEL = 0.05  # the chance of naming any cause where there is none
# Kinds of aspect share the level by family, or a talkative agent's words would hide its calls.
# A family is known by its weight.
_WEIGHTS = {"called": 4, "calls": 4, "acted": 4, "type": 3, "source": 3, "argument": 3, "word": 1}
_OTHER_WEIGHT = 2
_ALL_WEIGHTS = 10
_EXCESS = 0.02  # the p-value at which a trait stands out, once a run is known to have causes
_LITTLE_NOISE = 0.02  # a share of passing trials
_RATIO = 4  # a cause is so many times as common in failing trials as in passing ones
_MOST_FAILING = 30  # of one comparison, in a sample
_SAMPLE = 600  # trials
_MOST_CAUSES = 30


@dataclass
class Chosen:
    """A trait, with the aspects in which it is no noise."""

    trait: Trait
    aspects: list[Aspect]
    trials: list[Seen]
    is_tentative: bool = False

    def aspect_in(
        self, trial: Seen, among: Comparison, *, is_passing: bool = False
    ) -> Aspect | None:
        """One in which the trial has the trait."""
        if self.trait.kind == "broke":
            return BROKE if trial.aspects.values[BROKE] == self.trait.detail else None
        for aspect in self.aspects:
            if self.trait in among.traits(trial, aspect, is_passing=is_passing):
                return aspect
        return None


class _Sample:
    """Enough of some failing trials to search in. It is drawn with no look at their aspects."""

    def __init__(self, failing: Failing) -> None:
        groups: dict[Comparison, list[Seen]] = defaultdict(list)
        for trial, among in failing.items():
            if among.passing:
                groups[among].append(trial)
        self.groups: dict[Comparison, list[Seen]] = {}
        self._chances: dict[Aspect, float] = {}
        room = _SAMPLE
        for among in sorted(groups, key=lambda among: -len(groups[among])):
            if room > 0:
                self.groups[among] = spread(groups[among], _MOST_FAILING)
                room -= len(self.groups[among]) + len(among.passing)
        self.size = sum(map(len, self.groups.values()))

    @cached_property
    def _columns(self) -> list[tuple[list[Seen], Comparison]]:
        """The trials of one task are alike, so across tasks each task counts once."""
        return [
            ([*{t.ref.task: t for t in trials}.values()] if among.across_tasks else trials, among)
            for among, trials in self.groups.items()
        ]

    def _values(self, aspect: Aspect) -> list[Values]:
        found: list[Values] = []
        for failing, among in self._columns:
            lost = [value for t in failing if (value := t.aspects.value(aspect)) is not UNKNOWN]
            found.append((lost, among.values(aspect)))
        return found

    def _chance(self, aspect: Aspect) -> float:
        if aspect not in self._chances:
            groups = [*zip(self._values(aspect), self.groups, strict=True)]
            self._chances[aspect] = chance(
                [values for values, among in groups if not among.across_tasks],
                [values for values, among in groups if among.across_tasks],
            )
        return self._chances[aspect]

    @cached_property
    def _aspects(self) -> set[Aspect]:
        trials = (t for among, failing in self.groups.items() for t in (*failing, *among.passing))
        return {aspect for trial in trials for aspect in trial.aspects.named}

    def is_suggestive(self, aspect: Aspect) -> bool:
        """With no correction for the number of aspects."""
        weight = _WEIGHTS.get(aspect[0], _OTHER_WEIGHT)
        return self._chance(aspect) <= _LEVEL * 0.25 ** (4 - weight)

    def is_beyond_chance(self, aspect: Aspect) -> bool:
        """Tarone's correction: only aspects that could have given so small a p-value share the
        level, and those that part the trials alike count as one."""
        p_value, weight = self._chance(aspect), _WEIGHTS.get(aspect[0], _OTHER_WEIGHT)
        if p_value > _LEVEL or p_value * len(self._aspects) * _ALL_WEIGHTS <= _LEVEL:
            return p_value <= _LEVEL
        rivals, weights = set(), {weight}
        for other in self._aspects:
            family = _WEIGHTS.get(other[0], _OTHER_WEIGHT)
            is_news = family == weight or family not in weights
            if is_news and least_chance(self._values(other)) <= p_value:
                weights.add(family)
                if family == weight:
                    rivals.add(tuple(_parting([*lost, *won]) for lost, won in self._values(other)))
                if p_value * len(rivals) * sum(weights) > _LEVEL * weight:
                    return False
        return True


def _parting(values: list[Hashable]) -> tuple[int, ...]:
    return tuple(map(values.index, values))


class Chooser:
    """Gives each failing trial at most one cause."""

    def __init__(self, comparisons: list[Comparison]) -> None:
        self.left: Failing = {trial: among for among in comparisons for trial in among.failing}
        self._controls = [*_Sample(self.left).groups, *(c for c in comparisons if not c.failing)]
        self._noise: dict[Aspect, tuple[Counter[Trait], int]] = {}
        self._traits: dict[Seen, list[tuple[Trait, Aspect]]] = {}
        self._established: set[Aspect] = set()
        self._first, self._last = _usual_places(self._controls)

    def choose(self) -> list[Chosen]:
        broken: dict[Trait, list[Seen]] = defaultdict(list)
        for trial in list(self.left):
            for trait in traits(BROKE, trial.aspects.values[BROKE], None):
                broken[trait].append(trial)
                del self.left[trial]
        return [*(Chosen(t, [BROKE], trials) for t, trials in broken.items()), *self._search()]

    def first_difference(self, trial: Seen) -> Chosen | None:
        """For a trial with no cause: the earliest of its traits that is no known noise."""
        found = self._candidates(_Sample({trial: self.left[trial]}))
        quiet = (one for one in found if self._noise_of(one) <= _LITTLE_NOISE)
        return next((one for one in quiet if one.aspects[0][0] != "word"), None)

    def _search(self) -> list[Chosen]:
        """Each cause hides the others, as failures that they do not explain. So a tentative one is
        set aside too, and all stand only if one of them was beyond chance."""
        failing, found = dict(self.left), list[Chosen]()
        while len(found) < _MOST_CAUSES and (chosen := self._largest()):
            self._established.update(() if chosen.is_tentative else chosen.aspects)
            while earlier := self._earlier_than(chosen):
                chosen = earlier
            for trial in chosen.trials:
                del self.left[trial]
            found.append(chosen)
        if not self._established:
            self.left = failing
            return []
        for chosen in found:
            sample = _Sample(self.left | {trial: failing[trial] for trial in chosen.trials})
            chosen.is_tentative = not any(map(sample.is_beyond_chance, chosen.aspects))
        return found

    def _largest(self) -> Chosen | None:
        sample = _Sample(self.left)
        candidates = self._candidates(sample)
        for chosen in candidates:
            is_known = len(chosen.trials) > 1 and not self._established.isdisjoint(chosen.aspects)
            if is_known or any(map(sample.is_beyond_chance, chosen.aspects)):
                return self._with_all_trials(chosen)
        for chosen in candidates:
            noise = self._noise_of(chosen)
            is_clean = self._established and not noise and chosen.aspects[0][0] != "word"
            if (is_clean and self._stands_out(chosen, sample)) or (
                noise <= _LITTLE_NOISE and any(map(sample.is_suggestive, chosen.aspects))
            ):
                chosen.is_tentative = True
                return self._with_all_trials(chosen)
        return None

    def _earlier_than(self, later: Chosen) -> Chosen | None:
        """What led to it, in some of its trials. A wrong final state has many causes."""
        sample = _Sample({trial: self.left[trial] for trial in later.trials})
        for chosen in self._candidates(sample):
            if self._moment(chosen) >= self._moment(later):
                continue
            is_as_clean = self._noise_of(chosen) <= self._noise_of(later) + _LITTLE_NOISE
            if is_as_clean and self._stands_out(chosen, sample):
                return self._with_all_trials(chosen)
        return None

    def _noise_of(self, chosen: Chosen) -> float:
        """All about a tool is noisy if passing trials call it or not as they please."""

        def share(aspect: Aspect) -> float:
            noise, passing = self._in_passing(aspect)
            either_way = aspect[0] in ("called", "calls")
            return (noise.total() if either_way else noise[chosen.trait]) / max(passing, 1)

        return max(min(map(share, chosen.aspects)), share(("called", chosen.trait.tool, "")))

    def _stands_out(self, chosen: Chosen, sample: _Sample) -> bool:
        """Against the passing trials of every task, which is too weak a test to stand alone."""
        return any(
            chance_of_excess(len(chosen.trials), sample.size, noise[chosen.trait], passing)
            <= (_EXCESS / 20 if noise[chosen.trait] else _EXCESS)
            for noise, passing in map(self._in_passing, chosen.aspects)
        )

    def _moment(self, chosen: Chosen) -> tuple[float, int]:
        return moment(chosen.trait, self._first, self._last)

    def _candidates(self, sample: _Sample) -> list[Chosen]:
        """The commonest first, and of equals the earliest."""
        having: dict[tuple[Trait, Aspect], list[Seen]] = defaultdict(list)
        for among, trials in sample.groups.items():
            for trial in trials:
                for pair in self._traits_of(trial, among):
                    having[pair].append(trial)
        found: dict[Trait, Chosen] = {}
        for (trait, aspect), trials in having.items():
            noise, passing = self._in_passing(aspect)
            if _RATIO * noise[trait] * sample.size <= len(trials) * passing:
                chosen = found.setdefault(trait, Chosen(trait, [], []))
                chosen.aspects = sorted([*chosen.aspects, aspect])
                chosen.trials = [*{*chosen.trials, *trials}]
        return sorted(found.values(), key=lambda c: (-len(c.trials), self._moment(c), str(c.trait)))

    def _traits_of(self, trial: Seen, among: Comparison) -> list[tuple[Trait, Aspect]]:
        if trial not in self._traits:
            aspects = trial.aspects.unlike(among.passing[0].aspects)
            self._traits[trial] = [(t, one) for one in aspects for t in among.traits(trial, one)]
        return self._traits[trial]

    def _in_passing(self, aspect: Aspect) -> tuple[Counter[Trait], int]:
        """How many passing trials have each trait, and how many could have."""
        if aspect not in self._noise:
            noise, passing = Counter[Trait](), 0
            for among in self._controls:
                counts = among.counts(aspect)
                passing += counts.total() if counts.total() > 1 else 0
                for trial in among.passing if len(counts) > 1 else ():
                    noise.update(among.traits(trial, aspect, is_passing=True))
            self._noise[aspect] = noise, passing
        return self._noise[aspect]

    def _with_all_trials(self, chosen: Chosen) -> Chosen:
        chosen.trials = [one for one, among in self.left.items() if chosen.aspect_in(one, among)]
        return chosen


def _usual_places(comparisons: list[Comparison]) -> tuple[dict[str, float], dict[str, float]]:
    """Of each tool's first and last call: in passing trials, if any of them calls it."""
    places: dict[str, list[list[int]]] = {}
    for side in ([among.failing for among in comparisons], [c.passing for c in comparisons]):
        found = defaultdict(list)
        for trial in (trial for trials in side for trial in trials):
            for tool, calls in trial.aspects.places.items():
                found[tool].append(calls)
        places |= found
    first = {tool: fmean(calls[0] for calls in lists) for tool, lists in places.items()}
    return first, {tool: fmean(calls[-1] for calls in lists) for tool, lists in places.items()}
