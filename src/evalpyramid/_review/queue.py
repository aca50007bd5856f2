"""What people are asked about in one run, and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from evalpyramid._errors import Unknown
from evalpyramid._gate.calibration_sample import read_sample, was_judged
from evalpyramid._grading.judging.prompts import EXTRAS, gather
from evalpyramid._records.cases import column_key
from evalpyramid._records.grades import CheckResult, Label
from evalpyramid._records.runs import RunRecord, TrialRecord
from evalpyramid._records.values import fingerprint
from evalpyramid._store.store import Store

Why: TypeAlias = Literal["human check", "audit", "unknown", "split", "flapping"]
Answer: TypeAlias = Literal["yes", "no", "unsure"]

DEFAULT_SAMPLE = 50
_EARLIER_RUNS = 5  # that are searched for a judge's other verdict on the same evidence


@dataclass
class Item:
    """One check of one trial."""

    trial: int
    check: str
    reasons: list[Why] = field(default_factory=list)


def build_queue(store: Store, run: RunRecord, sample: int) -> list[Item]:
    """Human checks, then the audit sample in its own order, then the other disputed verdicts."""
    reasons: defaultdict[tuple[int, str], list[Why]] = defaultdict(list)
    verdicts: defaultdict[str, set[str]] = defaultdict(set)
    judged: list[tuple[int, CheckResult, str | None]] = []
    for trial in _trials_beyond_code(store, run):
        for check in trial.grade.checks if trial.grade else []:
            if check.grader == "human" and check.verdict == "pending":
                reasons[trial.id, check.name].append("human check")
            elif was_judged(check):
                judged.append((trial.id, check, _note_verdict(verdicts, trial, check)))
    for member in read_sample(store, run).drawn(sample):
        for check in member.own.judged:
            reasons[member.id, check.name].append("audit")
    _note_other_runs(verdicts, store, run, {check.instrument for _, check, _ in judged})
    # Shuffled, or an item's place would tell why it is here.
    for id, check, seen in sorted(judged, key=lambda one: fingerprint([run.id, one[0]])):
        for why in _doubts(check, flaps=seen is not None and len(verdicts[seen]) > 1):
            reasons[id, check.name].append(why)
    return [Item(id, name, whys) for (id, name), whys in reasons.items()]


def _trials_beyond_code(store: Store, run: RunRecord) -> Iterator[TrialRecord]:
    tasks = dict.fromkeys(
        tally.task
        for tally in store.tallies.of_run(run.id)
        if tally.grade and any(check.grader != "code" for check in tally.grade.checks)
    )
    for task in tasks:
        yield from store.trials.of_task(run.id, task)


def _doubts(check: CheckResult, *, flaps: bool) -> Iterator[Why]:
    if check.verdict == "unknown":
        yield "unknown"
    if check.judgement and check.judgement.split:
        yield "split"
    if flaps:
        yield "flapping"


def _note_verdict(
    verdicts: defaultdict[str, set[str]], trial: TrialRecord, check: CheckResult
) -> str | None:
    """File the verdict under all that the judge saw, and return that key."""
    if check.verdict == "unknown" or not check.judgement:
        return None
    extras = [name for name in EXTRAS if name in check.reads]
    try:
        material = gather(trial.evidence, extras, check.judgement.reference)
    except Unknown:
        return None
    seen = fingerprint([check.instrument, check.asked, check.judgement.standard, material])
    verdicts[seen].add(check.verdict)
    return seen


def _note_other_runs(
    verdicts: defaultdict[str, set[str]], store: Store, run: RunRecord, instruments: set[str | None]
) -> None:
    others = [one for one in store.runs.all(_EARLIER_RUNS + 1) if one.id != run.id]
    for other in others[:_EARLIER_RUNS] if instruments else []:
        for trial in _trials_beyond_code(store, other):
            for check in trial.grade.checks if trial.grade else []:
                if was_judged(check) and check.instrument in instruments:
                    _note_verdict(verdicts, trial, check)


class Reviewers:
    """A name that is typed in another letter case is the same person, and no second vote."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self._names = {column_key(label.reviewer): label.reviewer for label in labels}

    def spell(self, name: str) -> str:
        return self._names.setdefault(column_key(name), name)


def find_check(trial: TrialRecord, name: str) -> CheckResult | None:
    return next((c for c in trial.grade.checks if c.name == name), None) if trial.grade else None


def passing_answer(check: CheckResult) -> Answer:
    """A rubric or a pair is put to people as whether it passes."""
    return "no" if check.judgement and check.judgement.expect == "no" else "yes"


def question_for_people(check: CheckResult) -> str:
    judgement = check.judgement
    if judgement is None or judgement.expect in ("yes", "no"):
        return judgement.question if judgement else check.name
    if judgement.expect in ("better", "no worse"):
        return f"{judgement.question} Is the reply {judgement.expect} than the other one?"
    return f"{judgement.question} Does it deserve {judgement.expect}?"


def to_label(
    item: Item, check: CheckResult, reviewer: str, answer: Answer | None, note: str
) -> Label:
    verdict: Literal["pass", "fail", "unsure"] | None
    if answer is None or answer == "unsure":
        verdict = answer
    else:
        verdict = "pass" if answer == passing_answer(check) else "fail"
    reason = item.reasons[0] if item.reasons else ""
    return Label(item.trial, item.check, reviewer, verdict, note, reason, asked=check.asked)


def to_answer(verdict: str | None, check: CheckResult) -> Answer | None:
    if verdict is None:
        return None
    if verdict not in ("pass", "fail"):
        return "unsure"
    return "yes" if (verdict == "pass") == (passing_answer(check) == "yes") else "no"
