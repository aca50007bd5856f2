"""Measuring graders against people's labels. The gate reads only the record that this leaves."""

from evalpyramid._calibration.figures import (
    MARGIN,
    Agreement,
    GraderFigures,
    PeopleFigures,
    StudyFigures,
    between_people,
    figures_of,
    pooled,
)
from evalpyramid._calibration.raters import JudgeRunner, rate_with_code, run_probes
from evalpyramid._calibration.study import Example, Rater, Rating, Study, review_studies

__all__ = [
    "MARGIN",
    "Agreement",
    "Example",
    "GraderFigures",
    "JudgeRunner",
    "PeopleFigures",
    "Rater",
    "Rating",
    "Study",
    "StudyFigures",
    "between_people",
    "figures_of",
    "pooled",
    "rate_with_code",
    "review_studies",
    "run_probes",
]
