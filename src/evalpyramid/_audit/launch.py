"""An audit from outside: it is started in pytest, which alone can reach a test, and decided on."""

from dataclasses import dataclass
from pathlib import Path

from evalpyramid._engine.relaunch import relaunch, root_today
from evalpyramid._errors import Error
from evalpyramid._gate.decision import Gate
from evalpyramid._records.audit import Audit
from evalpyramid._records.describe import counted, percent
from evalpyramid._store.store import Store


@dataclass(frozen=True)
class Request:
    """What `evalpyramid audit` was asked for."""

    run: str
    judged: bool = False
    judge: str | None = None
    budget: float | None = None


def run_audit(store: Store, request: Request, project: Path) -> Audit:
    """Stores the audit beside the run. `project` is the current one."""
    run = store.runs.get(request.run)
    if run.root is None:
        raise Error(
            f"Run {run.id} was imported, so it has no checks to audit. Grade it with a task that "
            f"has recorded={run.name or run.id!r}, and audit that run."
        )
    root = root_today(store, run, project)
    found = relaunch(store, run, root, "audit", vars(request), store.folder)
    store.audits.put(run.id, found, run=run.id)
    return Audit.from_json(store.audits.get(run.id))  # as stored, so with no secret in it


def decide_audit(audit: Audit, min_caught: float) -> Gate:
    share = audit.share_caught
    caught = f"The checks caught {percent(share or 0)} of the faults"
    blocks, doubts = [], []
    if share is not None and share < min_caught - 1e-9:
        blocks.append(f"{caught}, and {percent(min_caught)} is required.")
    if failed := sum(control.held is False for control in audit.controls):
        blocks.append(f"{counted(failed, 'control')} failed.")
    if unsettled := sum(control.held is None for control in audit.controls):
        doubts.append(f"{counted(unsettled, 'control')} could not be settled.")
    if audit.unaudited:
        doubts.append(f"{counted(len(audit.unaudited), 'task')} could not be audited.")
    if share is None:
        doubts.append("No fault was planted that is not accepted, so the checks were not tested.")
    if blocks or doubts:
        return Gate("block" if blocks else "undecided", [*blocks, *doubts])
    return Gate("ship", [f"{caught}; {percent(min_caught)} is required."])
