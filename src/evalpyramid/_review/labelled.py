"""Review labels as studies: one for each judged check and instrument."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from evalpyramid._errors import Unknown
from evalpyramid._gate.calibration_records import FEWEST_LABELS
from evalpyramid._gate.calibration_sample import read_sample, was_judged
from evalpyramid._grading.judging.prompts import EXTRAS, Material, gather
from evalpyramid._records.describe import counted
from evalpyramid._records.grades import CheckResult, Label, standing_labels
from evalpyramid._records.runs import RunRecord, TrialRecord
from evalpyramid._records.values import as_text
from evalpyramid._review.raters import mark_of
from evalpyramid._review.study import Example, Rater, Study
from evalpyramid._store.store import Store

SOURCE = "review labels"


@dataclass
class _Labelled:
    check: CheckResult
    example: Example
    revised: bool  # someone changed an answer, by when the page had shown the judge's


def review_studies(store: Store, runs: Iterable[RunRecord]) -> list[Study]:
    groups: defaultdict[tuple[str | None, str], list[_Labelled]] = defaultdict(list)
    for run in runs:
        for one in _labelled(store, run):
            assert one.check.judgement is not None
            groups[one.check.instrument, one.check.judgement.expect].append(one)
    return [_study(group) for group in groups.values()]


def _labelled(store: Store, run: RunRecord) -> Iterator[_Labelled]:
    history = defaultdict(list)
    for label in store.labels.of_run(run.id):
        history[label.trial].append(label)
    if not history:
        return
    drawn = read_sample(store, run).random_trials()
    models = {task.id: task.model for task in store.runs.tasks(run.id)}
    for id, labels in history.items():
        trial = store.trials.get(id)
        for check in trial.grade.checks if trial.grade else []:
            own = [label for label in labels if label.bears_on(check)]
            if was_judged(check) and check.instrument and (standing := standing_labels(own)):
                example = _example(run, trial, check, standing)
                example.disputed = id not in drawn
                example.author = example.author or models[trial.task]
                answers = {(label.reviewer, label.verdict) for label in own if label.verdict}
                yield _Labelled(check, example, len(answers) > len(dict(answers)))


def _example(
    run: RunRecord, trial: TrialRecord, check: CheckResult, labels: list[Label]
) -> Example:
    evidence, reference = trial.evidence, check.judgement.reference if check.judgement else None
    material: Material | None
    try:
        material = gather(evidence, [name for name in EXTRAS if name in check.reads], reference)
    except Unknown:
        material = None
    return Example(
        f"run {run.id}, {trial.task}, trial {trial.number}",
        {one.reviewer: one.verdict for one in labels if one.verdict in ("pass", "fail")},
        material,
        author=next((usage.model for usage in evidence.agent_usage if usage.model), None),
        cells={
            "reply": as_text(evidence.reply),
            "message": as_text(evidence.turns[-1].message) if evidence.turns else "",
            "reference": reference or "",
        },
        note="; ".join(f"{label.reviewer}: {label.note}" for label in labels if label.note),
    )


def _study(group: list[_Labelled]) -> Study:
    notes = []
    random = [one for one in group if not one.example.disputed]
    disputed = counted(len(group) - len(random), "label")
    if sum(bool(one.example.truth and mark_of(one.check).label) for one in random) >= FEWEST_LABELS:
        if len(random) < len(group):
            notes.append(f"Left out {disputed} of disputed cases, which are no random sample.")
        group = random
    elif len(random) < len(group):
        notes.append(
            f"This rests on {disputed} of disputed cases, which are no random sample and may be "
            f"harder than most. With {FEWEST_LABELS} labels from the random audit sample, it will "
            "rest on those alone."
        )
    if revised := sum(one.revised for one in group):
        notes.append(f"{counted(revised, 'label')} changed after a first answer, so not blind.")
    check = group[0].check
    assert check.judgement is not None
    marks = [mark_of(one.check) for one in group]
    return Study(
        SOURCE,
        [one.example for one in group],
        [Rater(check.judge or "judge", "judge", marks, check.instrument)],
        check.judgement.question,
        check.judgement.expect,
        check.name,
        notes=notes,
    )
