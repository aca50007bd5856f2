"""Whether failing trials take values that the passing ones beside them do not, beyond chance.

Trials come in groups. Under chance, a group's passes fall on any of its trials alike, however hard
the group is. The p-values are upper bounds: Chernoff's, from the exact distribution in each group.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from math import comb, exp, log, prod
from typing import NamedTuple, TypeAlias

Values: TypeAlias = tuple[Sequence[Hashable], Sequence[Hashable]]  # failing trials', passing ones'
_TILTS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_VALUES_TRIED = 3
_SECOND_SHARE = 0.2  # of the level, for the second of two tests


class _Shape(NamedTuple):
    """A group, without which of its trials failed."""

    sizes: tuple[int, ...]  # of the sets of equal trials whose failures may count
    trials: int
    failing: int
    only_whole: bool  # a set counts only if all of it failed


def chance(groups: Sequence[Values], mixed: Sequence[Values]) -> float:
    """The less likely of two things. So many failing trials have a value that no passing trial of
    their group has; or so many have one value, which is the same in every group.

    In a `mixed` group a value may only mark the harder tasks, so the second is not asked of it.
    """
    apart = [
        (_shape(*group), sum(v not in group[1] for v in group[0])) for group in (*groups, *mixed)
    ]
    if len(groups) < 2:
        return _bound(apart)
    failing = Counter(value for lost, _ in groups for value in lost)
    values = len({value for _, won in groups for value in won}.union(failing))
    shared = (
        values * _bound(_sharing(value, *group) for group in groups) / _SECOND_SHARE
        for value, _ in failing.most_common(_VALUES_TRIED)
    )
    return min([1.0, _bound(apart) / (1 - _SECOND_SHARE), *shared])


def least_chance(groups: Sequence[Values]) -> float:
    """However their passes had fallen, these trials could be set apart no better."""
    shapes = filter(_could_differ, (_shape(*group) for group in groups))
    most = ((shape, min(shape.failing, sum(shape.sizes))) for shape in shapes)
    return prod(comb(shape.failing, apart) / comb(shape.trials, apart) for shape, apart in most)


def chance_of_excess(having: int, trials: int, others_having: int, others: int) -> float:
    """Fisher's one-sided p-value, that so many of one kind have what so few of the others do."""
    both = having + others_having
    ways = (comb(trials, n) * comb(others, both - n) for n in range(having, min(trials, both) + 1))
    return sum(ways) / comb(trials + others, both)


def _shape(lost: Sequence[Hashable], won: Sequence[Hashable]) -> _Shape:
    sizes = sorted(size for size in Counter([*lost, *won]).values() if size <= len(lost))
    return _Shape(tuple(sizes), len(lost) + len(won), len(lost), True)


def _sharing(
    value: Hashable, lost: Sequence[Hashable], won: Sequence[Hashable]
) -> tuple[_Shape, int]:
    size = lost.count(value) + won.count(value)
    return _Shape((size,) if size else (), len(lost) + len(won), len(lost), False), lost.count(
        value
    )


def _could_differ(shape: _Shape) -> bool:
    return 0 < len(shape.sizes) < shape.trials and 0 < shape.failing < shape.trials


def _bound(counts: Iterable[tuple[_Shape, int]]) -> float:
    logs = [0.0] * len(_TILTS)
    for (shape, count), groups in Counter(counts).items():
        if _could_differ(shape):
            moments = zip(logs, _log_moments(shape), _TILTS, strict=True)
            logs = [total + groups * (moment - tilt * count) for total, moment, tilt in moments]
    return exp(min(0.0, *logs))


@lru_cache(maxsize=4096)
def _log_moments(shape: _Shape) -> list[float]:
    return [log(_ways(shape, tilt) / comb(shape.trials, shape.failing)) for tilt in _TILTS]


def _ways(shape: _Shape, tilt: float) -> float:
    """Of choosing the failures, each weighed by exp(tilt * count)."""
    ways = [float(comb(shape.trials - sum(shape.sizes), n)) for n in range(shape.failing + 1)]
    for size in shape.sizes:
        before = ways
        for some in range(1, min(size, shape.failing) + 1):
            counts = some == size or not shape.only_whole
            weight = comb(size, some) * exp(tilt * some if counts else 0)
            more = (way + weight * less for way, less in zip(ways[some:], before, strict=False))
            ways = [*ways[:some], *more]
    return ways[shape.failing]
