"""`evalpyramid demo`: the refund example, run for real with a scripted agent."""

import os
import subprocess
import sys
from pathlib import Path

from evalpyramid._cli.common import new_page, open_store, print_page
from evalpyramid._cli.init import copy_refund_example
from evalpyramid._cli.show import print_summary
from evalpyramid._errors import Error
from evalpyramid._gate.summary import Summary, summarize
from evalpyramid._records.describe import percent
from evalpyramid._reports.timeline import write_timeline
from evalpyramid._store.store import Store

_THRESHOLD = 0.95
_OPTIONS = ("--eval-trials=10", f"--eval-min-pass-rate={_THRESHOLD}", "--eval-graders=code")


def command() -> int:
    """Watch the gate block an agent that looks fine on average, and ship the fixed one.

    It needs no key and no network, and leaves two runs in the store.
    """
    with open_store(create=True) as store:
        folder = store.folder / "demo"
        copy_refund_example(folder / "refund", overwrite=True)
        (folder / "pytest.ini").write_text("[pytest]\n")
        _say(
            "1. A support agent that refunds duplicate charges",
            "Six tasks, ten trials each, every trial against a new SQLite ledger. The agent is "
            f"scripted and seeded, not a model. The team wants {percent(_THRESHOLD)}. The one "
            "check that needs a model as its judge is left out.",
        )
        careless = _run(store, folder, "careless")
        _show_the_failure(store, careless)
        _say("3. The fix", "After a time-out, the agent now reads the ledger before it answers.")
        _run(store, folder, "careful")
    page = new_page()
    page.line()
    page.line(("Next", "bold"))
    page.table(
        [
            ["evalpyramid report demo-careless", "the blocked run as one HTML page"],
            ["evalpyramid audit demo-careful", "would these checks catch a broken agent?"],
            ["evalpyramid init", "a first task in your own project"],
        ],
        indent=2,
    )
    print_page(page)
    return 0


def _say(title: str, text: str) -> None:
    page = new_page()
    page.line()
    page.line((f"── {title} ".ljust(min(page.width, 100), "─"), "bold"))
    page.paragraph(text)
    page.line()
    print_page(page)
    sys.stdout.flush()


def _run(store: Store, folder: Path, agent: str) -> Summary:
    name = f"demo-{agent}"
    # The user's own pytest plugins and options have no business in the demo.
    variables = {
        k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "GITHUB_STEP"))
    }
    variables |= {
        "REFUND_AGENT": agent,
        "EVALPYRAMID_STORE": str(store.folder),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "evalpyramid._plugin",
    }
    earlier = store.runs.find(name)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--eval-name={name}", *_OPTIONS],
        cwd=folder,
        env=variables,
        capture_output=True,
        errors="replace",
    )
    run = store.runs.find(name)
    if run is None or run == earlier or done.returncode not in (0, 1):
        raise Error(f"The demo's pytest run failed:\n{done.stdout}{done.stderr}")
    summary = summarize(store, run)
    print_summary(store, summary)
    return summary


def _show_the_failure(store: Store, summary: Summary) -> None:
    results = summary.results
    failed = min(check.examples["fail"] for check in results.checks if "fail" in check.examples)
    trial = store.trials.get(failed)
    task = next(task.record for task in results.tasks if task.record.id == trial.task)
    _say(
        "2. The average says ship; the gate does not",
        f"{percent(results.pass_rate or 0)} of trials passed, which clears {percent(_THRESHOLD)}. "
        'But in this one the payment timed out, the customer was told "refunded", and the ledger '
        "has no refund. The reply looks perfect. Only the environment shows the truth.",
    )
    page = new_page()
    write_timeline(page, task, trial, trial.grade, checks=False)
    print_page(page)
