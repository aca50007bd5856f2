"""An audit from outside: it is started in pytest, which alone can reach a test, and decided on."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from evalpyramid._errors import Error
from evalpyramid._gate.decision import Gate
from evalpyramid._records.audit import Audit
from evalpyramid._records.describe import counted, percent
from evalpyramid._records.runs import RunRecord
from evalpyramid._store.store import Store

_LINES_SHOWN = 15


@dataclass(frozen=True)
class Request:
    """What `evalpyramid audit` was asked for."""

    run: str
    judged: bool = False
    judge: str | None = None
    budget: float | None = None


def run_audit(store: Store, request: Request, project: Path) -> Audit:
    """Stores the audit beside the run. `project` stands in for a root that has moved."""
    run = store.runs.get(request.run)
    root, directory = _folders(run, project)
    variables = {**os.environ, "EVALPYRAMID_STORE": str(store.folder)}
    if root.is_relative_to(store.folder):  # the demo, which the user's own plugins are kept out of
        variables = {k: v for k, v in variables.items() if not k.startswith("PYTEST_")}
        variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "audit.json")
        own = [f"--rootdir={root}", "-o", f"cache_dir={Path(scratch, 'cache')}"]
        own.append("-Wignore::pytest.PytestAssertRewriteWarning")  # we are imported before pytest
        end = run.arguments.index("--") if "--" in run.arguments else len(run.arguments)
        done = subprocess.run(
            [
                *(sys.executable, "-m", "evalpyramid._plugin.audit"),
                *(json.dumps(vars(request)), str(answer)),
                *(*run.arguments[:end], *own, *run.arguments[end:]),
            ],
            cwd=directory,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if not answer.exists():
            said = "\n".join((done.stdout + done.stderr).strip().splitlines()[-_LINES_SHOWN:])
            raise Error(
                f"The tests of run {run.id} could not be reached. Make sure that pytest works in "
                f"{directory} with that run's arguments, or make a new run. It said:\n{said}"
            )
        store.audits.put(run.id, json.loads(answer.read_text()), run=run.id)
    return Audit.from_json(store.audits.get(run.id))  # as stored, so with no secret in it


def _folders(run: RunRecord, project: Path) -> tuple[Path, Path]:
    if run.root is None or run.directory is None:
        raise Error(
            f"Run {run.id} was imported, so it has no checks to audit. Grade it with a task that "
            f"has recorded={run.name or run.id!r}, and audit that run."
        )
    root = Path(run.root) if Path(run.root).is_dir() else project
    directory = root / os.path.relpath(run.directory, run.root)
    return root, directory.resolve() if directory.is_dir() else root


def decide_audit(audit: Audit, min_caught: float) -> Gate:
    share = audit.share_caught
    caught = f"The checks caught {percent(share or 0)} of the faults"
    blocks, doubts = [], []
    if share is not None and share < min_caught - 1e-9:
        blocks.append(f"{caught}, and {percent(min_caught)} is required.")
    if failed := sum(control.held is False for control in audit.controls):
        blocks.append(f"{counted(failed, 'control')} failed.")
    if audit.unaudited:
        doubts.append(f"{counted(len(audit.unaudited), 'task')} could not be audited.")
    if share is None:
        doubts.append("No fault was planted that is not accepted, so the checks were not tested.")
    if blocks or doubts:
        return Gate("block" if blocks else "undecided", [*blocks, *doubts])
    return Gate("ship", [f"{caught}; {percent(min_caught)} is required."])
