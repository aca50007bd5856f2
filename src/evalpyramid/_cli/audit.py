"""`evalpyramid audit`."""

from typing import Annotated

from cyclopts import Parameter

from evalpyramid._audit.launch import Request, decide_audit, run_audit
from evalpyramid._cli.common import new_page, open_store, print_json, print_page
from evalpyramid._gate.coverage import coverage
from evalpyramid._gate.decision import EXIT_CODES
from evalpyramid._gate.results import read_results
from evalpyramid._reports.audit import AuditPage, audit_json
from evalpyramid._reports.text import task_names
from evalpyramid._settings import POSITIVE, RATE, TEXT, find_root, validate


def command(
    run: str = "latest",
    /,
    *,
    min_caught: float | None = None,
    judges: bool = False,
    judge: str | None = None,
    budget: float | None = None,
    json: bool = False,
    verbose: Annotated[bool, Parameter(name=["--verbose", "-v"])] = False,
) -> int:
    """Plant faults in a run's passing trials, and report those that no check catches.

    No agent is called, and no model unless judges are asked for.

    Args:
        run: An id, a name or `latest`.
        min_caught: Block unless this share of the faults is caught, and no control fails.
        judges: Ask the judged checks about the faults that code checks miss.
        judge: The judge's model, where it is not the run's. Implies --judges.
        budget: Stop before the judges cost more dollars than this. By default, the run's budget.
        json: Print JSON.
        verbose: Every survivor, however many there are.
    """
    validate("--min-caught", min_caught, RATE)
    validate("--judge", judge, TEXT)
    validate("--budget", budget, POSITIVE)
    with open_store() as store:
        record = store.runs.get(run)
        request = Request(record.id, judges or judge is not None, judge, budget)
        audit = run_audit(store, request, find_root())
        results = read_results(store, record)
        gaps = coverage(store, results)
    gate = None if min_caught is None else decide_audit(audit, min_caught)
    if json:
        print_json(audit_json(audit, gaps, gate))
    else:
        page, names = new_page(), task_names(task.record for task in results.tasks)
        AuditPage(page, names, everything=verbose).write(audit, gaps, gate)
        print_page(page)
    return EXIT_CODES[gate.decision] if gate else 0
