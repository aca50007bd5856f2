"""The same work in evalpyramid, pydantic-evals and inspect-ai, each in its own environment.

    python benchmarks/harness [speed] [start] [latency] [scale] [state] [cluster] [kills]
                              [isolation] [isolated_kills]

Times are of whole processes. The harnesses take turns, and each figure is a median.
"""

import json
import random
import statistics
import sys
import time

from isolated import isolated_kills, isolation
from rig import Measured, Workplace


def side_by_side(repeats, **contenders):
    """Each contender is a harness, its variables, and options for pytest."""
    results = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, (harness, variables, *options) in contenders.items():
            with Workplace(harness, **variables) as place:
                results[name].append(place.run(*options))
                if variables.get("source", harness) == "evalpyramid":
                    assert place.stored()["passed"] == variables["tasks"] * variables["trials"]
    return {
        name: Measured(*(statistics.median(getattr(m, k) for m in ms) for k in vars(ms[0])))
        for name, ms in results.items()
    }


def shape(tasks, trials, **more):
    return {"tasks": tasks, "trials": trials, "concurrency": 100, **more}


def row(what, ours, other, theirs, target):
    times = f"{what:<42}{ours:7.2f} s  {other:<20}{theirs:7.2f} s"
    print(f"{times}  ratio {ours / theirs:5.3f}  ({target})")


def speed():
    many = side_by_side(
        5,
        ours=("evalpyramid", shape(200, 100)),
        sync=("evalpyramid", shape(200, 100, agent="sync")),
        theirs=("pydantic_evals", shape(200, 100)),
        their_sync=("pydantic_evals", shape(200, 100, agent="sync")),
    )
    theirs = many["theirs"]
    for name, other, agent in (("ours", "theirs", "async"), ("sync", "their_sync", "sync")):
        what = f"200 tasks of 100 trials, {agent} agent"
        row(what, many[name].seconds, "pydantic-evals", many[other].seconds, "at most 0.7")
    print(f"  peak memory: {many['ours'].megabytes:.0f} MB against {theirs.megabytes:.0f} MB")

    few = side_by_side(
        5,
        ours=("evalpyramid", shape(20, 100)),
        none=("evalpyramid", shape(20, 1)),
        wide=("evalpyramid", shape(2000, 1)),
        empty=("pytest", shape(2000, 1)),
        theirs=("pydantic_evals", shape(2000, 1)),
    )
    inspect = side_by_side(1, it=("inspect", shape(20, 100)))["it"]
    row(
        "20 tasks of 100 trials", few["ours"].seconds, "inspect-ai", inspect.seconds, "at most 0.05"
    )
    wide, own_time = few["wide"].seconds, few["ours"].seconds - few["none"].seconds
    row("2,000 tasks of one trial", wide, "pydantic-evals", few["theirs"].seconds, "no target")
    what = f"  less the trials' own {own_time:.2f} s"
    row(what, wide - own_time, "2,000 empty tests", few["empty"].seconds, "at most 1.5")


def start():
    one = side_by_side(9, ours=("evalpyramid", shape(1, 1)), theirs=("pydantic_evals", shape(1, 1)))
    row("one trial", one["ours"].seconds, "pydantic-evals", one["theirs"].seconds, "at most 0.7")
    idle = side_by_side(
        21,
        loaded=("evalpyramid", {"source": "pytest"}),
        absent=("pytest", {}),
    )
    added = (idle["loaded"].seconds - idle["absent"].seconds) * 1000
    print(f"being installed adds {added:.0f} ms to a pytest run with no task  (under 30)")


def latency():
    for agent in ("async", "sync"):
        runs = side_by_side(
            3,
            slow=("evalpyramid", shape(20, 100, agent=agent, latency=0.1)),
            start=("evalpyramid", shape(20, 1, agent=agent)),
        )
        after_start = runs["slow"].seconds - runs["start"].seconds
        row(f"2,000 at 100 ms, 100 at once, {agent}", after_start, "ideal", 2.0, "at most 1.15")


def scale():
    with Workplace("evalpyramid", **shape(200, 100)) as place:
        small = place.run()
    with Workplace("evalpyramid", **shape(200, 1000)) as place:
        large = place.run("--eval-name", "large")
        row("200,000 trials", large.seconds, "20,000 trials", small.seconds, "at most 11")
        growth = f"{small.megabytes:.0f} MB to {large.megabytes:.0f} MB"
        print(
            f"  peak memory: {growth}, ratio {large.megabytes / small.megabytes:.2f}  (at most 1.5)"
        )
        place.run()
        for command in (["show"], ["gate"], ["compare", "large", "latest"]):
            print(
                f"  {command[0]}: {place.measure('evalpyramid', *command).seconds:.2f} s  (under 2)"
            )
    for trials in (10, 100):
        with Workplace("evalpyramid", **shape(100, trials, agent="long_reply")) as place:
            steps = {
                "run": place.run(),
                "resume": place.run("--eval-resume", "latest"),
                "re-grade": place.run("--eval-regrade", "latest"),
                "compare": place.measure("evalpyramid", "compare", "latest", "latest"),
                "report": place.measure("evalpyramid", "report"),
            }
        peaks = ", ".join(f"{name} {step.megabytes:.0f} MB" for name, step in steps.items())
        print(f"{100 * trials:,} trials of 100 KB: {peaks}")


def state():
    """One trial whose every call adds to its state."""
    runs, stored = {}, {}
    for calls in (1, 200, 2000, 5000):
        with Workplace("evalpyramid", source="growing_state", calls=calls) as place:
            runs[calls] = place.run()
            assert place.stored()["passed"] == 1
            stored[calls] = place.evidence_bytes()
        figures = f"{runs[calls].cpu_seconds:.1f} s of CPU, {runs[calls].megabytes:.0f} MB"
        print(f"{calls:>5,} calls on a growing state: {figures}, {stored[calls]:,} bytes stored")
    print(f"  peak memory at 2,000 calls: {runs[2000].megabytes:.0f} MB  (under 150)")
    print(f"  bytes at 2,000 calls against 200: {stored[2000] / stored[200]:.1f}  (at most 12)")


def cluster():
    work = shape(20, 10, agent="cpu_bound", source="evalpyramid")
    runs = side_by_side(
        1,
        one=("cluster", work, "--eval-cluster", "local:1"),
        two=("cluster", work, "--eval-cluster", "local:2"),
    )
    row(
        "CPU-bound, one worker",
        runs["one"].seconds,
        "two workers",
        runs["two"].seconds,
        "at least 1.7",
    )


def kills(count=100, concurrency=8):
    """Kill -9 at a seeded moment, then resume. The agent counts its own calls."""
    dice, worst, mid_run = random.Random(0), 0, 0
    variables = shape(10, 20, agent="counted", latency=0.02, concurrency=concurrency)
    for _ in range(count):
        with Workplace("evalpyramid", **variables) as place:
            calls = place.folder / "calls.log"
            process = place.start("pytest", "--eval-concurrency", concurrency)
            while not calls.exists():
                time.sleep(0.002)
            time.sleep(dice.uniform(0, 200 * 0.02 / concurrency))
            process.kill()
            process.wait()
            before = _graded(place)
            mid_run += len(before) < 200
            place.run("--eval-resume", "latest")
            after = _graded(place)
            assert before.items() <= after.items(), "a finished trial was lost or changed"
            assert len(after) == place.stored()["passed"] == 200
            worst = max(worst, calls.stat().st_size - 200)
    print(
        f"{count} kills, {mid_run} of them with trials left: none lost, none counted twice; "
        f"at most {worst} agent calls repeated  (at most {2 * concurrency})"
    )


def _graded(place):
    lines = map(json.loads, place.ask("export").splitlines())
    return {(t["task"], t["trial"]): t["calls"] for t in lines if t.get("passed")}


_ALL = (speed, start, latency, scale, state, cluster, kills, isolation, isolated_kills)
PARTS = {part.__name__: part for part in _ALL}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - PARTS.keys():
        raise SystemExit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(PARTS)}.")
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
