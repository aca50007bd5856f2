"""The gate at a stated confidence: which trials to run, what they show, and what that costs."""

from evalpyramid._gate.sequential.claims import Demands
from evalpyramid._gate.sequential.cost import (
    Prospect,
    Scenario,
    Simulator,
    fixed_rounds,
    refuse_baseline,
    refuse_too_few_trials,
    refuse_unreachable,
)
from evalpyramid._gate.sequential.decision import SequentialResult, decide_fixed, decide_sequential
from evalpyramid._gate.sequential.plan import SequentialPlan

__all__ = [
    "Demands",
    "Prospect",
    "Scenario",
    "SequentialPlan",
    "SequentialResult",
    "Simulator",
    "decide_fixed",
    "decide_sequential",
    "fixed_rounds",
    "refuse_baseline",
    "refuse_too_few_trials",
    "refuse_unreachable",
]
