"""`trial.score`: a named number, which passes nothing by itself."""

from dataclasses import replace
from typing import Any, Literal, SupportsFloat

from evalpyramid._errors import Error
from evalpyramid._grading.answers import Finding, must_be_called
from evalpyramid._grading.view import TrialView
from evalpyramid._records.describe import shorten
from evalpyramid._records.grades import Score, is_score_range, is_score_value


class ScoreChecks(TrialView):
    """The method of a trial that gives it a score."""

    @must_be_called
    def score(
        self,
        name: str,
        value: SupportsFloat | Finding | None,
        *,
        better: Literal["higher", "lower"] = "higher",
        between: tuple[float, float] | None = None,
    ) -> None:
        """Give the trial a number, whose mean is reported and can be gated. None is no value.

        `between` is the least and the most that it can be. Without it, a score whose values all
        lie from 0 to 1 is taken to have that range.
        """
        scores = self._checklist.open_score(name)
        if better not in ("higher", "lower"):
            raise Error(f"better is {better!r}, but it must be 'higher' or 'lower'.")
        if between is not None and not is_score_range(between):
            raise Error(
                f"between is {between!r}, but it must be the least and the most, as (1, 5)."
            )
        scores[name] = Score(None, better, between and (float(between[0]), float(between[1])))
        if value is None:
            return
        number = _number(name, value)
        if between and not between[0] <= number <= between[1]:
            raise Error(f"The score {name!r} is {number:g}, which is not between {between!r}.")
        scores[name] = replace(scores[name], value=number)


def _number(name: str, value: Any) -> float:
    try:
        number = None if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = float(bool(value)) if isinstance(value, Finding) else None
    if number is None or not is_score_value(number):
        raise Error(
            f"The score {name!r} is {shorten(repr(value), 80)}, but it must be a finite number. "
            "For a trial that has no value, give None."
        )
    return number
