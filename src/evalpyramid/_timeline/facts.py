"""What every view says of a trial above its events."""

from collections.abc import Iterator

from evalpyramid._records.describe import counted, dollars, duration
from evalpyramid._records.evidence import Evidence, total_cost, total_tokens
from evalpyramid._records.grades import Grade
from evalpyramid._records.runs import TaskRecord, TrialRecord


def trial_facts(task: TaskRecord, trial: TrialRecord, grade: Grade | None) -> list[str]:
    evidence = trial.evidence
    usage = [one for part in evidence.parts for one in part.usage]
    tokens, cost = total_tokens(usage), total_cost(usage)
    played = sum(call.replayed for part in evidence.parts for call in part.model_calls)
    facts = [
        f"the {grade.erred} erred" if grade and grade.erred else "",
        f"attempt {trial.attempt}" if trial.attempt > 1 else "",
        f"{'replayed' if played else 'reused'} from {trial.reused_from}"
        if trial.reused_from
        else "",
        f"{counted(played, 'model call')} replayed" if played and not trial.reused_from else "",
        "scripted agent" if task.scripted else "",
        "" if evidence.seconds is None else duration(evidence.seconds),
        f"ended: {evidence.ended}" if evidence.ended not in (None, "answered") else "",
        f"{tokens:,} tokens" if tokens else "",
        "" if not usage else "cost unknown" if cost is None else dollars(cost),
        *(lack for part in evidence.parts for lack in _lacks(part)),
    ]
    return [*dict.fromkeys(filter(None, facts))]


def _lacks(part: Evidence) -> Iterator[str]:
    """Or a reader would take what is not in the timeline for what did not happen."""
    gap = part.recording.why_not_whole if part.recording else None
    if why := gap or part.why_steps_are_cut:
        yield f"incomplete record: {why}"
    elif not part.has_tool_log:
        yield "no tool log"
