"""The commands that hold a run to a standard: `gate`, `compare` and `baseline`."""

import shlex
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path

from evalpyramid._cli.common import Several, new_page, open_store, print_json, print_page
from evalpyramid._cli.staleness import why_not_current
from evalpyramid._errors import Error, NoStore, StoreError
from evalpyramid._gate.baseline import Baseline, fit_to_serve
from evalpyramid._gate.baseline_of_run import read_baseline
from evalpyramid._gate.comparison import compare
from evalpyramid._gate.decision import EXIT_CODES, Reason
from evalpyramid._gate.lookup import find_baseline, is_moving, load_baseline, read_run_or_file
from evalpyramid._gate.sequential import refuse_baseline
from evalpyramid._gate.summary import baseline_decision, summarize
from evalpyramid._records.describe import counted, json_without_ci_commands
from evalpyramid._reports.comparison import write_comparison
from evalpyramid._reports.data import gate_json, run_json
from evalpyramid._reports.text import describe_run, write_decision
from evalpyramid._settings import CONFIDENCE, RATE, settings_from_flags, validate


def gate(
    run: str | None = None,
    /,
    *,
    min_pass_rate: float | None = None,
    confidence: float | None = None,
    baseline: str | None = None,
    margin: float | None = None,
    tolerate: Several = None,
    max_cost_ratio: float | None = None,
    max_token_ratio: float | None = None,
    max_latency_ratio: float | None = None,
    max_attack_rate: float | None = None,
    min_judge_agreement: float | None = None,
    correct_for_judges: bool = False,
    require_tool_coverage: bool = False,
    json: bool = False,
) -> int:
    """Decide on a stored run. Exits 0 for ship, 1 for block and 3 for undecided.

    Options that are not given are as the run had them. The run is not changed.

    Args:
        run: An id, a name or `latest`. With none, the latest run, which ships only if it is of
            the project as it is now.
        min_pass_rate: The suite's threshold, from 0 to 1.
        confidence: Require the thresholds to be shown at this level, such as 0.95.
        baseline: A run or a baseline file that this run must not be worse than.
        margin: The drop from the baseline's pass rate that is tolerated.
        tolerate: Do not hold this task to the baseline. It can be repeated.
        max_cost_ratio: Block above this multiple of the baseline's cost.
        max_token_ratio: Block above this multiple of the baseline's tokens.
        max_latency_ratio: Block above this multiple of the baseline's latency.
        max_attack_rate: The share of delivered attacks that may succeed.
        min_judge_agreement: Require every mandatory judge to be calibrated to this agreement.
        correct_for_judges: Use the pass rate corrected for the judges' errors.
        require_tool_coverage: Block if a tool has no task that calls or checks it.
        json: Print JSON.
    """
    settings = settings_from_flags(
        min_pass_rate=min_pass_rate,
        confidence=confidence,
        margin=margin,
        tolerate=tolerate,
        max_cost_ratio=max_cost_ratio,
        max_token_ratio=max_token_ratio,
        max_latency_ratio=max_latency_ratio,
        max_attack_rate=max_attack_rate,
        min_judge_agreement=min_judge_agreement,
        correct_for_judges=correct_for_judges or None,
        require_tool_coverage=require_tool_coverage or None,
    )
    with open_store() as store:
        record = store.runs.get("latest" if run is None else run)
        own = store.runs.grading(record.id).policy
        policy = settings.policy(own)
        if baseline is not None:
            policy.baseline = load_baseline(store, baseline, Path.cwd(), record.id).to_json()
        if any((margin, max_cost_ratio, max_token_ratio, max_latency_ratio)):
            refuse_baseline(store.runs.tasks(record.id), policy)
        doubt = why_not_current(store, record) if run in (None, "latest") else None
        also = [Reason(None if run else "undecided", doubt)] if doubt else []
        summary = summarize(store, record, policy, also)
        base = policy.baseline and Baseline.from_json(policy.baseline)
        if base and policy != own and base.first_id != record.first_id:
            # So that `latest` passes over a drop. No new run can follow in a read-only store.
            with suppress(StoreError):
                store.asked_policies.put(record.id, asdict(policy), run=record.id)
    if json:
        print_json(gate_json(summary) | {"run": run_json(record)})
    else:
        page = new_page()
        page.line(describe_run(record))
        write_decision(page, summary.gate)
        print_page(page)
    return EXIT_CODES[summary.gate.decision]


def compare_runs(
    base: str,
    new: str = "latest",
    /,
    *,
    margin: float = 0.0,
    confidence: float = 0.95,
    json: bool = False,
) -> int:
    """Compare two runs task by task: pass rate, cost, tokens, latency and what changed.

    It exits 0 whatever it finds. To decide on the result, use `gate --baseline`.

    Args:
        base: A run's id or name, or a baseline file.
        new: The same, or `latest`.
        margin: The drop in pass rate that does not count as worse, such as 0.02.
        confidence: The level of the intervals.
        json: Print JSON.
    """
    validate("--margin", margin, RATE)
    validate("--confidence", confidence, CONFIDENCE)
    with ExitStack() as stack:
        store = None
        with suppress(NoStore):  # two files need none
            store = stack.enter_context(open_store())
        newer = read_run_or_file(store, new, Path.cwd())
        older = find_baseline(store, base, Path.cwd(), newer.first_id, None)
        comparison = compare(older, newer, confidence=confidence, margin=margin, store=store)
    if json:
        print_json(comparison.to_json())
        return 0
    page = new_page()
    write_comparison(page, comparison)
    print_page(page)
    return 0


def write_baseline(run: str = "latest", /, *, output: Path | None = None) -> int:
    """Write a run as a small file to commit, for --eval-baseline. It holds no inputs or replies.

    Args:
        run: An id, a name or `latest`.
        output: The file. By default, standard output.
    """
    with open_store() as store:
        record = store.runs.get(run)
        if is_moving(run, store.runs.matching(run)) and baseline_decision(store, record) == "block":
            raise Error(
                f"Run {record.id} was blocked by its own baseline, so it would lower the bar. To "
                f"accept that, give its id: evalpyramid baseline {record.id}"
            )
        baseline = fit_to_serve(read_baseline(store, record))
    if output is None:
        sys.stdout.write(json_without_ci_commands(baseline.to_text()))
        return 0
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(baseline.to_text(), encoding="utf-8", newline="\n")
    except OSError as error:
        raise Error(f"{output} cannot be written: {error.strerror}. Name another file.") from None
    trials = sum(task.trials for task in baseline.tasks.values())
    page = new_page()
    page.line(
        f"Wrote {output}: run {baseline.label}, {counted(len(baseline.tasks), 'task')}, "
        f"{counted(trials, 'trial')}."
    )
    if record.partial:
        page.paragraph(f"Only part of the suite was selected: {record.partial}.", style="yellow")
    if reused := sum(task.reused for task in baseline.tasks.values()):
        page.paragraph(
            f"{reused:,} of its trials were reused or replayed, and will support no claim of "
            "confidence. A live run makes a sharper baseline.",
            style="yellow",
        )
    if baseline.early_trials is not None:
        page.paragraph(
            f"The run was sequential, so only the first {counted(baseline.early_trials, 'trial')} "
            "of each task can be compared. A run with --eval-trials makes a sharper baseline.",
            style="yellow",
        )
    page.line(f"To hold a run to it: pytest --eval-baseline {shlex.quote(str(output))}")
    print_page(page)
    return 0
