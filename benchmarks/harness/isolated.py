"""What a process for each trial costs, and what is left after an isolated run is killed."""

import contextlib
import json
import os
import random
import signal
import statistics
import time
from pathlib import Path

from rig import Workplace

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)


def _run(harness, tasks, trials, **variables):
    shape = {"tasks": tasks, "trials": trials, "concurrency": 16, **variables}
    with Workplace(harness, source="fixtures", **shape) as place:
        measured = place.run("--eval-isolate")
        assert place.stored()["passed"] == tasks * trials
    return measured


def isolation():
    def extra(field, harness, **variables):
        """What 64 trials take beyond one that does not wait."""
        pairs = [
            (_run(harness, 8, 8, **variables), _run(harness, 1, 1, **variables | {"latency": 0}))
            for _ in range(5)
        ]
        return statistics.median(getattr(many, field) - getattr(one, field) for many, one in pairs)

    seconds = extra("seconds", "evalpyramid", latency=0.5)
    print(f"64 isolated trials of 0.5 s, 16 at once: {seconds:.2f} s after start-up, ", end="")
    print(f"ratio to the ideal {seconds / 2:.2f}  (at most 1.25)")
    cpu = extra("cpu_seconds", "langgraph", imports="langgraph.graph langgraph.prebuilt") / 63
    print(f"an isolated trial with LangGraph imported: {cpu * 1000:.0f} ms of CPU  (at most 50)")


def isolated_kills(count=100, trials=24):
    """Each agent starts a daemon. A trial has finished once pytest has stored it."""
    dice, mid_run = random.Random(0), 0
    shape = {"tasks": 4, "trials": trials // 4, "concurrency": 4, "latency": 0.05, "daemon": 1}
    for _ in range(count):
        with Workplace("evalpyramid", source="fixtures", **shape) as place:
            process = place.start("pytest", "--eval-isolate", "--eval-concurrency", 4)
            while not (place.folder / "calls.log").exists():
                time.sleep(0.002)
            time.sleep(dice.uniform(0, 0.5))
            process.send_signal(dice.choice(SIGNALS))
            process.wait()
            give_up = time.monotonic() + 5
            while _processes_in(place.folder):
                assert time.monotonic() < give_up, "a process outlived the run"
                time.sleep(0.02)
            before = _replies(place)
            mid_run += len(before) < trials
            begun = (place.folder / "calls.log").stat().st_size
            assert begun - len(before) <= 2 * 4, "more were lost than can have been under way"
            place.run("--eval-isolate", "--eval-resume", "latest")
            after = _replies(place)
            assert before.items() <= after.items(), "a finished trial was lost or run again"
            assert len(after) == place.stored()["passed"] == trials
    print(f"{count} isolated runs killed, {mid_run} with trials left: none lost, no process left")


def _replies(place):
    lines = map(json.loads, place.ask("export").splitlines())
    return {(t["task"], t["trial"]): t["reply"] for t in lines if t.get("reply")}


def _processes_in(folder):
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.path.samefile(process / "cwd", folder):
                return True
    return False
