"""How well one rater's labels agree with another's."""

import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from math import sqrt
from operator import mul
from statistics import NormalDist

from evalpyramid._records.runs import Count
from evalpyramid._statistics.intervals import Interval

# Tables drawn for kappa's interval. A scale with dozens of steps gets fewer, to stay quick.
_FEWEST_DRAWS, _MOST_DRAWS, _MOST_CELLS = 400, 20_000, 600_000


@dataclass(frozen=True)
class Confusion:
    """How often each pair of labels came up: the one that is taken as true, then the one given."""

    cells: Counter[tuple[str, str]]

    @classmethod
    def of(cls, pairs: Iterable[tuple[str | None, str | None]]) -> "Confusion":
        """A pair with a missing label is left out; the caller counts those."""
        return cls(Counter((true, given) for true, given in pairs if true and given))

    @property
    def n(self) -> int:
        return self.cells.total()

    @property
    def labels(self) -> list[str]:
        return sorted({label for pair in self.cells for label in pair})

    @property
    def agreed(self) -> Count:
        return Count(sum(self.cells[label, label] for label in self.labels), self.n)

    def true(self, label: str) -> int:
        return sum(count for (true, _), count in self.cells.items() if true == label)

    def given(self, label: str) -> int:
        return sum(count for (_, given), count in self.cells.items() if given == label)

    def found(self, label: str) -> Count:
        """Of the cases that truly have this label, those that were given it."""
        return Count(self.cells[label, label], self.true(label))

    @property
    def kappa(self) -> float | None:
        """Cohen's. It is not defined if both raters only ever gave one and the same label."""
        by_chance = sum(self.true(label) * self.given(label) for label in self.labels)
        if by_chance == self.n**2:
            return None
        return (self.agreed.passed * self.n - by_chance) / (self.n**2 - by_chance)

    def kappa_interval(self, confidence: float = 0.95) -> Interval | None:
        """From the Dirichlet posterior of the cells, which leaves room after perfect agreement."""
        kappa, labels = self.kappa, self.labels
        if kappa is None:
            return None
        table = tuple(tuple(self.cells[true, given] for given in labels) for true in labels)
        low, high = _drawn_interval(table, confidence)
        return min(low, kappa), max(high, kappa)


@lru_cache(maxsize=64)  # one table is a grader's, the headline's and the stored calibration's
def _drawn_interval(table: tuple[tuple[int, ...], ...], confidence: float) -> Interval:
    size, source = len(table), random.Random(0)
    seen = [[count + 2 / size**2 for count in row] for row in table]
    kappas = sorted(
        _kappa([[source.gammavariate(count, 1) for count in row] for row in seen])
        for _ in range(max(_FEWEST_DRAWS, min(_MOST_DRAWS, _MOST_CELLS // size**2)))
    )
    beyond = int(len(kappas) * (1 - confidence) / 2)
    return kappas[beyond], kappas[-1 - beyond]


def _kappa(table: list[list[float]]) -> float:
    rows, columns = list(map(sum, table)), map(sum, zip(*table, strict=True))
    total, by_chance = sum(rows), sum(map(mul, rows, columns))
    agreed = sum(row[index] for index, row in enumerate(table))
    return float((agreed * total - by_chance) / (total**2 - by_chance))


def share(count: Count) -> float | None:
    return count.passed / count.trials if count.trials else None


def paired_interval(gained: int, lost: int, cases: int, confidence: float = 0.95) -> Interval:
    """For the change in a rate measured twice on the same cases (Bonett and Price)."""
    up, down = (gained + 1) / (cases + 2), (lost + 1) / (cases + 2)
    return _around(up - down, (up + down - (up - down) ** 2) / (cases + 2), confidence)


def unpaired_interval(first: Count, second: Count, confidence: float = 0.95) -> Interval:
    """For the first rate less the second, measured on different cases (Agresti and Caffo)."""
    rates = [
        ((count.passed + 1) / (count.trials + 2), count.trials + 2) for count in (first, second)
    ]
    variance = sum(rate * (1 - rate) / size for rate, size in rates)
    return _around(rates[0][0] - rates[1][0], variance, confidence)


def _around(centre: float, variance: float, confidence: float) -> Interval:
    margin = NormalDist().inv_cdf((1 + confidence) / 2) * sqrt(variance)
    return max(-1.0, centre - margin), min(1.0, centre + margin)
