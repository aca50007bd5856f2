"""Random generators, of which each trial's process has a copy that would draw the same."""

import gc
import random
import sys
from collections.abc import Iterable
from typing import Any


def random_generators() -> list[Any]:
    """Those of `random` and of numpy, wherever they are held."""
    numpy = sys.modules.get("numpy.random")
    bases = (random.Random, numpy.BitGenerator) if numpy else (random.Random,)
    objects = gc.get_objects()
    kinds = {cls for cls in set(map(type, objects)) if issubclass(cls, bases)}
    return [one for one in objects if type(one) in kinds and type(one) is not random.SystemRandom]


def reseed(generators: Iterable[Any], trial: str) -> None:
    """From its own next draw, so one that the user has seeded is the same in every run."""
    for one in generators:
        if isinstance(one, random.Random):
            one.seed(f"{one.random()} {trial}")
        else:
            seed = random.Random(f"{one.random_raw()} {trial}").getrandbits(128)
            one.state = type(one)(seed).state
