"""`evalpyramid calibrate`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from evalpyramid._calibration import (
    JudgeRunner,
    Study,
    figures_of,
    pooled,
    rate_with_code,
    review_studies,
    run_probes,
)
from evalpyramid._cli.calibrate_file import FileOptions, read_study
from evalpyramid._cli.common import Several, new_page, open_store, print_json, print_page, tell
from evalpyramid._errors import Error, choices
from evalpyramid._records.describe import shorten
from evalpyramid._reports.calibration import calibration_json, write_calibration
from evalpyramid._settings import find_root, load_settings
from evalpyramid._store.store import Store


def command(
    file: Path | None = None,
    /,
    *,
    human_column: Several = None,
    judge_column: Several = None,
    passing: Annotated[list[str] | None, Parameter(name="--pass", json_list=False)] = None,
    failing: Annotated[list[str] | None, Parameter(name="--fail", json_list=False)] = None,
    where: Several = None,
    sheet: str | None = None,
    run: str | None = None,
    judge: Several = None,
    code: Several = None,
    question: str | None = None,
    expect: Literal["yes", "no"] = "yes",
    probe: bool = False,
    json: bool = False,
) -> int:
    """Measure judges, and cheaper graders, against people's labels.

    Every further grader is compared with the first: columns, then judges, then code checks.

    Args:
        file: A labelled table. Without one, the labels from `review` are used.
        human_column: People's labels. Repeat it to see how well people agree with each other.
        judge_column: A grader's recorded verdicts. It can be repeated.
        passing: The labels that pass, with commas between. People's other labels fail.
        failing: The labels that fail.
        where: COLUMN=VALUE keeps only those rows. Repeat it, or give several values with commas.
        sheet: The sheet of a workbook.
        run: Use the review labels of this run alone, and not of every run.
        judge: A model to ask now, such as openai:MODEL. It can be repeated.
        code: A function to call, as python:module:function. It can be repeated.
        question: What --judge is asked. With review labels, it picks one check.
        expect: The answer to --question that passes.
        probe: Test for bias, and for disagreement with itself. It asks --judge twice more.
        json: Print JSON.
    """
    judges, functions = judge or [], code or []
    given = (human_column, judge_column, passing, failing, where)
    if file is None and (any(given) or sheet or expect != "yes"):
        raise Error("Those options describe a labelled file. Name it: evalpyramid calibrate FILE")
    if file is not None and run is not None:
        raise Error("Labels come from a file or from a run. Leave out FILE or --run.")
    with contextlib.ExitStack() as stack:
        # A file of recorded verdicts needs no store, so none is made for it.
        store = stack.enter_context(open_store(create=bool(file))) if judges or not file else None
        if file is not None:
            people, columns, passes, fails, rows = (names or [] for names in given)
            running = bool(judges or functions)
            options = FileOptions(people, columns, passes, fails, rows, sheet, expect, running)
            studies = [read_study(file, options)]
            studies[0].question = question
        else:
            assert store is not None
            studies = _from_review(store, run, question, one=bool(judges or functions))
        with contextlib.redirect_stdout(sys.stderr):  # users' functions may print
            for study in studies:
                _add_graders(study, store, judges, functions, probe=probe)
        _require_figures(studies)
        if store is not None:
            _keep(store, studies)
    headline, figures = pooled(studies), list(map(figures_of, studies))
    if json:
        print_json(calibration_json(headline, figures))
    else:
        page = new_page()
        for one in figures:
            write_calibration(page, one)
        print_page(page)
    return 0


def _from_review(store: Store, run: str | None, question: str | None, *, one: bool) -> list[Study]:
    studies = review_studies(store, [store.runs.get(run)] if run else store.runs.all())
    if not studies:
        raise Error(
            f"No judged check {'of that run ' if run else ''}has a label yet. Label some with "
            "`evalpyramid review`, or name a labelled file: "
            "evalpyramid calibrate FILE --judge-column C --human-column C"
        )
    names = list(dict.fromkeys(study.check or "" for study in studies))
    if question is not None:
        studies = [study for study in studies if question in (study.question, study.check)]
        if not studies:
            raise Error(f"No labelled check asks {question!r}. {choices(question, names)}")
    if one and len({study.question for study in studies}) > 1:
        listed = shorten(", ".join(map(repr, names)), 400)
        raise Error(f"Several checks have labels: {listed}. Pick one with --question.")
    return studies


def _add_graders(
    study: Study, store: Store | None, judges: list[str], functions: list[str], *, probe: bool
) -> None:
    if (judges or functions or probe) and not study.binary:
        raise Error("These labels are more than pass and fail. Say which ones pass with --pass.")
    coded = [rate_with_code(study.examples, name) for name in functions]  # fails before any spend
    if probe:
        for rater in study.raters:
            rater.probes = run_probes(study, rater, None)
    if judges and store is not None:
        _require_material(study)
        runner = JudgeRunner(load_settings(find_root()), store.verdicts, tell)
        for name in judges:
            study.raters.append(rater := runner.rate(study, name))
            rater.probes = run_probes(study, rater, runner) if probe else []
    study.raters += coded


def _require_material(study: Study) -> None:
    if not (study.question or "").strip():
        raise Error("--judge needs --question, worded as in the test's trial.judge(...).")
    if study.expect not in ("yes", "no"):
        raise Error(
            f"--judge asks yes/no questions, and {study.check!r} is not one. Grade the run again "
            "with pytest --eval-regrade RUN --eval-judge MODEL, then calibrate: labels are kept."
        )
    if not any(example.material for example in study.examples):
        raise Error(
            f"{study.source} has no replies for a judge to read. Put them in a column named "
            "reply (or output, response, completion, answer)."
        )


def _require_figures(studies: list[Study]) -> None:
    if pooled(studies).n:
        return
    study = studies[0]
    if study.raters and (unreadable := study.unreadable(study.raters[0])):
        seen = "; ".join(shorten(reason, 200) for reason, _ in unreadable.most_common(3))
        first = study.raters[0]
        fix = ". Map its labels with --pass and --fail." if first.kind == "column" else ""
        said = f"{first.name} has no readable verdict on a labelled example. It has: {seen}"
        raise Error(said + fix)
    raise Error("No example has two labels to compare: people were unsure, or tied. Label more.")


def _keep(store: Store, studies: list[Study]) -> None:
    with store.transaction():
        for study in reversed(studies):  # so that the newest run's study is the newest record
            for rater in reversed(study.raters):
                if calibration := study.calibration(rater):
                    calibration.save(store)
