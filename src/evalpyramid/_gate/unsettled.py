"""Questions that people have answered without settling them: they tie, or all are unsure."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from evalpyramid._gate.decision import MOST_NAMED, Reason
from evalpyramid._records.describe import counted, in_a_list, shorten
from evalpyramid._records.grades import CheckResult, Label, human_verdict, standing_labels
from evalpyramid._records.runs import RunRecord
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Entry


@dataclass(frozen=True)
class Unsettled:
    """One check of one trial. It keeps the verdict that it had."""

    trial: Entry
    task: str  # its name
    check: CheckResult
    labels: list[Label]

    @property
    def holds_the_gate(self) -> bool:
        """Or the judge's pass, which a person has failed, would decide between people."""
        check = self.check
        is_contested = check.mandatory and check.verdict == "pass" and bool(self.tied)
        return (_is_awaited(check) or is_contested) and self.trial.outcome in ("passed", "pending")

    @property
    def tied(self) -> list[str]:
        return [label.reviewer for label in self.labels if label.verdict != "unsure"]

    @property
    def how(self) -> str:
        """It tells nobody's answer, since whoever reads it may be the one to settle it."""
        names = self.tied or [label.reviewer for label in self.labels]
        who = in_a_list(names)
        return f"{who} {'tie' if self.tied else 'are unsure' if names[1:] else 'is unsure'}"

    def describe(self) -> str:
        return (
            f"{self.task} trial {self.trial.number}, “{shorten(self.check.name, 80)}”: {self.how}"
        )


def _is_awaited(check: CheckResult) -> bool:
    return check.mandatory and check.verdict == "pending"


def read_unsettled(store: Store, run: RunRecord) -> list[Unsettled]:
    groups: defaultdict[int, list[Label]] = defaultdict(list)
    for label in standing_labels(store.labels.of_run(run.id)):
        groups[label.trial].append(label)
    if not groups:
        return []
    names = {task.id: task.name for task in store.runs.tasks(run.id)}
    found = []
    for entry in store.tallies.entries(run.id):
        for check in entry.grade.checks if entry.grade and entry.id in groups else []:
            labels = [label for label in groups[entry.id] if label.bears_on(check)]
            is_asked = check.grader != "code" and check.verdict not in ("not asked", "left out")
            if labels and is_asked and human_verdict(labels) is None:
                found.append(Unsettled(entry, names[entry.task], check, labels))
    return found


def what_settles(run: RunRecord) -> str:
    return (
        "A yes or no from one more person settles each, as does a changed answer: "
        f"evalpyramid review {run.id} --reviewer NAME"
    )


def waiting_reasons(store: Store, run: RunRecord, awaiting: int) -> Iterator[Reason]:
    """`awaiting` is how many trials are pending on a person."""
    unsettled = read_unsettled(store, run)
    holding = [one for one in unsettled if one.holds_the_gate]
    answered = {(one.trial.id, one.check.name) for one in holding}
    for trial in {one.trial.id: one.trial for one in holding if _is_awaited(one.check)}.values():
        checks = filter(_is_awaited, trial.grade.checks if trial.grade else [])
        awaiting -= all((trial.id, check.name) in answered for check in checks)
    if awaiting > 0:
        text = f"A person has yet to answer for {counted(awaiting, 'trial')}"
        yield Reason("undecided", f"{text}: evalpyramid review {run.id}")
    if holding:
        text = f"People's answers leave {counted(len(holding), 'question')} unsettled"
        tasks = [one.trial.task for one in holding]
        yield Reason("undecided", f"{text} ({_named(holding)}). {what_settles(run)}", waiting=tasks)
    others = (one for one in unsettled if not one.holds_the_gate)
    if judged := [one for one in others if one.check.grader == "judge" and one.check.mandatory]:
        text = f"The judge's verdict stands on {counted(len(judged), 'unsettled question')}"
        yield Reason(None, f"{text} ({_named(judged)}). {what_settles(run)}")


def _named(some: list[Unsettled]) -> str:
    rest = [f"and {len(some) - MOST_NAMED:,} more"] if some[MOST_NAMED:] else []
    return "; ".join([*(one.describe() for one in some[:MOST_NAMED]), *rest])
