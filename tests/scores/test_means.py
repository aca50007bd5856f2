"""Small seeded runs of what `benchmarks/scores.py` measures."""

import random
import runpy
from pathlib import Path

import pytest

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "scores.py"))


@pytest.mark.parametrize("shape", ["rare ones", "log-normal, no range"])
def test_skewed_scores_are_covered_and_seldom_stop_an_unchanged_agent(shape):
    dice = random.Random(2)
    held = [BENCHMARK["coverage"](dice, shape, 5, 2) for _ in range(200)]
    assert min(map(sum, zip(*held, strict=True))) >= 188
    for trials in ((3, 3), (6, 1)):
        assert sum(BENCHMARK["is_stopped"](dice, shape, 5, trials, 1) for _ in range(200)) <= 10
