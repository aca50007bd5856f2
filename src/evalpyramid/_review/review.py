"""One reviewer's way through a run's queue."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from evalpyramid._errors import Error
from evalpyramid._gate.summary import Summary, summarize
from evalpyramid._gate.unsettled import Unsettled, read_unsettled
from evalpyramid._grading.judging import claims
from evalpyramid._records.describe import counted, percent
from evalpyramid._records.grades import CheckResult, Label, standing_labels
from evalpyramid._records.runs import RunRecord, TrialRecord
from evalpyramid._records.values import Json, fingerprint
from evalpyramid._review.questions import (
    Answer,
    Reviewers,
    find_check,
    is_a_pair,
    passing_answer,
    person,
    question_for_people,
    standard_for_people,
    to_answer,
    to_label,
)
from evalpyramid._review.queue import QueueItem, build_queue, likeness
from evalpyramid._store.store import Store
from evalpyramid._timeline.event import Event
from evalpyramid._timeline.events import events, planted_in
from evalpyramid._timeline.facts import trial_facts

_UNDO = "undo"  # the reason of a label that puts back what stood before the last
_AS_RELEASED = {"model": "step", "diff": "state"}  # kinds of event, in an item's `timeline`


class Review:
    """One reviewer at work on one run. Only what this returns reaches the page."""

    def __init__(self, store: Store, run: RunRecord, reviewer: str, sample: int) -> None:
        self.store = store
        self.run = run
        self._name = reviewer
        self._sample = sample
        self._grading = store.runs.grading(run.id).number
        self._tasks = {task.id: task for task in store.runs.tasks(run.id)}
        entries = store.tallies.entries(run.id)
        self._checks = {entry.id: entry.grade.checks for entry in entries if entry.grade}
        self.items = build_queue(store, run, sample)
        self._places = {(item.trial, item.check): n for n, item in enumerate(self.items)}
        self.unsettled()

    def reviewer(self) -> str:
        """As the run's labels spell it by now."""
        return Reviewers(self.store.labels.of_run(self.run.id)).spell(self._name)

    def keep_sample(self) -> None:
        """So that `labels` counts the queue that people were given."""
        if self._sample:
            self.store.samples.put(self.run.id, self._sample, run=self.run.id)

    def unsettled(self) -> dict[int, Unsettled]:
        """By place. One that the queue lacks, as from a larger sample, is added at its end."""
        with self.store.transaction(writes=False):  # which one thread has at a time
            some = read_unsettled(self.store, self.run)
            found = {(one.trial.id, one.check.name): one for one in some}
            for key, one in found.items():
                if key not in self._places:
                    alike = likeness(self.store.trials.get(one.trial.id), one.check)
                    self._places[key] = len(self.items)
                    self.items.append(QueueItem(*key, ["unsettled"], alike))
        return dict(sorted((self._places[key], one) for key, one in found.items()))

    def open(self, item: QueueItem) -> tuple[TrialRecord, CheckResult]:
        trial = self.store.trials.get(item.trial)
        check = find_check(trial, item.check)
        if check is None or self.store.runs.grading(self.run.id).number != self._grading:
            raise Error("The run has been graded again. Restart `evalpyramid review`.")
        return trial, check

    def events(self, trial: TrialRecord) -> list[Event]:
        planted = planted_in(self._tasks[trial.task], trial.number)
        return [*events(trial.evidence, whole=True, planted=planted)]

    def facts(self, trial: TrialRecord) -> list[str]:
        """Without its grade, which would tell that a judge gave no verdict."""
        return trial_facts(self._tasks[trial.task], trial, None)

    def _history(self) -> Iterator[Label]:
        """Everyone's labels on the questions as they are now asked, oldest first."""
        for label in self.store.labels.of_run(self.run.id):
            if any(map(label.bears_on, self._checks.get(label.trial, []))):
                yield label

    def labels(self) -> dict[tuple[int, str], list[Label]]:
        """Those that stand, by trial and check."""
        found = defaultdict(list)
        for label in standing_labels(self._history()):
            found[label.trial, label.check].append(label)
        return found

    def own_labels(self) -> dict[tuple[int, str], Label]:
        name, standing = self.reviewer(), standing_labels(self._history())
        return {(label.trial, label.check): label for label in standing if label.reviewer == name}

    def overview(self) -> Json:
        """The gate's reasons name tasks that failed, so they wait for the last answer."""
        with self.store.transaction(writes=False):
            summary, unsettled = summarize(self.store, self.run), self.unsettled()
            own, can_undo = self.own_labels(), bool(self._undoable())
        answered = [(item.trial, item.check) in own for item in self.items]
        return {
            "run": self.run.name or self.run.id,
            "reviewer": self.reviewer(),
            "decision": summary.gate.decision,
            "answered": answered,
            "unsettled": [
                {"place": place, "task": one.task, "number": one.trial.number}
                | {"check": one.check.name, "how": one.how}
                # That a judged one holds the gate would tell the judge's verdict.
                | {"holds": one.holds_the_gate and (one.check.grader == "human" or all(answered))}
                for place, one in unsettled.items()
            ],
            "can_undo": can_undo,
            "finished": _conclusion(summary) if all(answered) else None,
        }

    def view(self, item: QueueItem) -> Json:
        """No verdict, no other person's label, and no reason for being here, until an answer."""
        trial, check = self.open(item)
        task, judgement = self._tasks[trial.task], check.judgement
        happened, standard = self.events(trial), standard_for_people(check)
        return {
            "task": task.name,
            "number": trial.number,
            "scripted": task.scripted,
            "facts": self.facts(trial),
            "grader": check.grader,
            "mandatory": check.mandatory,
            "question": question_for_people(check),
            "passes": passing_answer(check),
            "reference": judgement and judgement.reference,
            "other": standard if is_a_pair(judgement) else None,
            "criteria": None if is_a_pair(judgement) else standard,
            "events": [event.to_json() for event in happened],
            "graded": _graded(happened, trial, check),
            "agent_runs": len(trial.evidence.parts),
            "timeline": [_as_released(event) for event in happened if not event.folded],
            "draft": self.store.drafts.get(self._draft_key(item)),
            "answered": self._after_answer(item, check),
        }

    def _after_answer(self, item: QueueItem, check: CheckResult) -> Json:
        """What others said of it would also be their word on each that is alike, so that waits."""
        answered = self.own_labels()
        if (own := answered.get((item.trial, item.check))) is None:
            return None
        alike = (one for one in self.items if one.alike == item.alike)
        left = sum((one.trial, one.check) not in answered for one in alike)
        is_judged = check.grader == "judge"
        judge = {"name": check.judge, "answer": to_answer(check.verdict, check)}
        others = [
            {"name": one.reviewer, "answer": to_answer(one.verdict, check), "message": one.note}
            for one in self.labels()[item.trial, item.check]
            if one.reviewer != own.reviewer
        ]
        return {
            "answer": to_answer(own.verdict, check),
            "note": own.note,
            "reasons": [] if left and is_judged else item.reasons,
            "judge": judge | {"message": check.message} if is_judged and not left else None,
            "others": [] if left else others,
            "waits_for": left if is_judged or others else 0,
        }

    def answer(self, item: QueueItem, answer: Answer | None, note: str) -> None:
        """None takes the reviewer's label back."""
        with self.store.transaction():  # or two at once could spell one name in two ways
            _, check = self.open(item)
            self.store.labels.add([to_label(item, check, self.reviewer(), answer, note)])
            self.keep_draft(item, None)

    def keep_draft(self, item: QueueItem, note: str | None) -> None:
        """It is no label, and nobody else sees it."""
        self.store.drafts.put(self._draft_key(item), note, run=self.run.id)

    def _draft_key(self, item: QueueItem) -> str:
        return fingerprint([self.run.id, item.trial, item.check, person(self._name)])

    def _undoable(self) -> list[Label]:
        """The reviewer's labels in this queue, less those that were undone."""
        name, stack = self.reviewer(), list[Label]()
        for label in self._history():
            key = label.trial, label.check
            if label.reviewer != name or key not in self._places:
                continue
            if label.reason == _UNDO or label.verdict is None:
                last = [n for n, one in enumerate(stack) if (one.trial, one.check) == key]
                for n in reversed(last[-1:] if label.verdict else last):
                    del stack[n]
            else:
                stack.append(label)
        return stack

    def undo(self) -> int:
        """Gives the place of the question. A note that goes with its answer becomes a draft."""
        with self.store.transaction():
            if not (stack := self._undoable()):
                raise Error("There is no answer of yours to undo.")
            last, key = stack[-1], (stack[-1].trial, stack[-1].check)
            self.open(item := self.items[self._places[key]])
            earlier = [one for one in stack[:-1] if (one.trial, one.check) == key]
            restored = earlier[-1] if earlier else replace(last, verdict=None, note="")
            self.store.labels.add([replace(restored, reason=_UNDO, created="")])
            if last.note and not earlier:
                self.keep_draft(item, last.note)
        return self._places[key]


def _graded(happened: list[Event], trial: TrialRecord, check: CheckResult) -> list[int]:
    """The places of the replies that the judge was asked about, where that is known."""
    if check.grader != "judge" or trial.evidence.further:
        return []
    replies = [place for place, event in enumerate(happened) if event.kind == "reply"]
    if check.judgement and check.judgement.question == claims.QUESTION:
        return replies
    turns = len(trial.evidence.turns)
    return [place for place in replies if happened[place].turn in (0, turns)]


def _as_released(event: Event) -> Json:
    kind = _AS_RELEASED.get(event.kind, event.kind)
    line = {"kind": kind, "label": event.label, "text": event.in_a_line()}
    return line | {"reported": event.reported, "went_wrong": event.went_wrong}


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
