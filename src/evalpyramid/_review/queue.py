"""What people are asked about in one run and why, and one reviewer's way through it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Literal, TypeAlias

from evalpyramid._errors import Error, Unknown
from evalpyramid._gate.audit_sample import read_sample, was_judged
from evalpyramid._gate.summary import Summary, summarize
from evalpyramid._grading.judging.prompts import EXTRAS, gather
from evalpyramid._records.cases import column_key
from evalpyramid._records.describe import counted, percent
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import CheckResult, Label, standing_labels
from evalpyramid._records.runs import RunRecord, TrialRecord
from evalpyramid._records.values import Json, fingerprint
from evalpyramid._store.store import Store

Why: TypeAlias = Literal["human check", "audit", "unknown", "split", "flapping"]
Answer: TypeAlias = Literal["yes", "no", "unsure"]

DEFAULT_SAMPLE = 50
_EARLIER_RUNS = 5  # that are searched for a judge's other verdict on the same evidence


@dataclass
class QueueItem:
    """One check of one trial."""

    trial: int
    check: str
    reasons: list[Why] = field(default_factory=list)


def build_queue(store: Store, run: RunRecord, sample: int) -> list[QueueItem]:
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
    return [QueueItem(id, name, whys) for (id, name), whys in reasons.items()]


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
    item: QueueItem, check: CheckResult, reviewer: str, answer: Answer | None, note: str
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


@dataclass(frozen=True)
class Line:
    """One event of a trial's timeline."""

    kind: str
    label: str
    text: str
    reported: bool
    went_wrong: bool


class Review:
    """One reviewer at work on one run. Only what this returns reaches the page."""

    def __init__(
        self,
        store: Store,
        run: RunRecord,
        reviewer: str,
        sample: int,
        timeline: Callable[[Evidence], list[Line]],
    ) -> None:
        self.store = store
        self.run = run
        self.reviewer = Reviewers(store.labels.of_run(run.id)).spell(reviewer)
        self.timeline = timeline
        self._grading = store.runs.grading(run.id).number
        self._tasks = {task.id: task for task in store.runs.tasks(run.id)}
        entries = store.tallies.entries(run.id)
        self._checks = {entry.id: entry.grade.checks for entry in entries if entry.grade}
        self.items = build_queue(store, run, sample)

    def open(self, item: QueueItem) -> tuple[TrialRecord, CheckResult]:
        trial = self.store.trials.get(item.trial)
        check = find_check(trial, item.check)
        if check is None or self.store.runs.grading(self.run.id).number != self._grading:
            raise Error("The run has been graded again. Restart `evalpyramid review`.")
        return trial, check

    def labels(self) -> dict[tuple[int, str], list[Label]]:
        """Everyone's labels on the questions as they are now asked, by trial and check."""
        labels = standing_labels(self.store.labels.of_run(self.run.id))
        found = defaultdict(list)
        for label in labels:
            if any(map(label.bears_on, self._checks.get(label.trial, []))):
                found[label.trial, label.check].append(label)
        return found

    def own(self, labels: list[Label]) -> Label | None:
        return next((label for label in labels if label.reviewer == self.reviewer), None)

    def overview(self) -> Json:
        """The gate's reasons name tasks that failed, so they wait for the last answer."""
        summary, labels = summarize(self.store, self.run), self.labels()
        answered = [bool(self.own(labels[item.trial, item.check])) for item in self.items]
        return {
            "run": self.run.name or self.run.id,
            "reviewer": self.reviewer,
            "decision": summary.gate.decision,
            "answered": answered,
            "finished": _conclusion(summary) if all(answered) else None,
        }

    def view(self, item: QueueItem) -> Json:
        """No verdict, no other person's label, and no reason for being here, until an answer."""
        trial, check = self.open(item)
        task, judgement = self._tasks[trial.task], check.judgement
        labels = self.labels()[item.trial, item.check]
        own = self.own(labels)
        compared = judgement is not None and judgement.expect in ("better", "no worse")
        return {
            "task": task.name,
            "number": trial.number,
            "scripted": task.scripted,
            "grader": check.grader,
            "mandatory": check.mandatory,
            "question": question_for_people(check),
            "passes": passing_answer(check),
            "reference": judgement and judgement.reference,
            "other": judgement.standard if judgement and compared else None,
            "criteria": judgement.standard if judgement and not compared else None,
            "timeline": list(map(asdict, self.timeline(trial.evidence))),
            "answered": own and self._after_answer(item, check, own, labels),
        }

    def _after_answer(
        self, item: QueueItem, check: CheckResult, own: Label, labels: list[Label]
    ) -> Json:
        judge = {"name": check.judge, "answer": to_answer(check.verdict, check)}
        return {
            "answer": to_answer(own.verdict, check),
            "note": own.note,
            "reasons": item.reasons,
            "judge": judge | {"message": check.message} if check.grader == "judge" else None,
            "others": [
                {"name": one.reviewer, "answer": to_answer(one.verdict, check), "message": one.note}
                for one in labels
                if one is not own
            ],
        }

    def answer(self, item: QueueItem, answer: Answer | None, note: str) -> None:
        """None takes the reviewer's label back."""
        _, check = self.open(item)
        self.store.labels.add([to_label(item, check, self.reviewer, answer, note)])


def _conclusion(summary: Summary) -> Json:
    results, corrected = summary.results, summary.judges.corrected
    outcomes = results.outcomes
    figures = {
        "Passed": f"{outcomes.passed:,} of {counted(outcomes.planned, 'trial')}",
        "Pass rate": None if results.pass_rate is None else percent(results.pass_rate),
        "Corrected": corrected and corrected.describe(),
    }
    return {
        "reasons": summary.gate.reasons,
        "figures": [figure for figure in figures.items() if figure[1]],
        "judged": bool(summary.judges.standings),
    }
