"""What a sandboxed workspace of 1,000 files costs, in time and in the store.

    uv run python benchmarks/workspace.py

The agent is scripted. Each trial makes one call that changes one file, and is verified.
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import evalpyramid as ep

FILES, TRIALS = 1000, 100
SUITE = f"""
import evalpyramid as ep

def scripted(tools, seed):
    return tools.shell(command=f"echo {{seed}} >> 0/0.py")

env = ep.workspace("repo", verify="test -f hidden.txt", hidden="hidden", sandbox=True)

@ep.task("Go", agent=scripted, env=env, trials={TRIALS})
def test_it(trial):
    assert trial.state.verified and trial.state.changed == ["0/0.py"]
"""


def make_project(project):
    """Files of 4 KB that can hardly be compressed. Gives their size."""
    dice = random.Random(1)
    for number in range(FILES):
        path = project / "repo" / str(number % 50) / f"{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{dice.randbytes(32).hex()}\n" for _ in range(63)))
    (project / "hidden").mkdir()
    (project / "hidden" / "hidden.txt").write_text("x")
    (project / "test_it.py").write_text(SUITE)
    (project / "pyproject.toml").touch()
    return sum(path.stat().st_size for path in (project / "repo").rglob("*.py"))


def time_trials(project):
    verify = {"verify": "test -f hidden.txt", "hidden": project / "hidden"}
    env, trials, calls = ep.workspace(project / "repo", sandbox=True, **verify), [], []

    def scripted(tools):
        started = time.perf_counter()
        tools.shell(command="echo more >> 0/0.py")
        calls.append(time.perf_counter() - started)

    for _ in range(21):
        started = time.perf_counter()
        state = ep.run(scripted, "Go", env=env).state
        trials.append(time.perf_counter() - started)
        assert (state.verified, state.changed) == (True, ["0/0.py"])
    print(f"A trial, with its verifier: {statistics.median(trials) * 1e3:.0f} ms")
    print(f"  the first, which reads the folder: {trials[0] * 1e3:.0f} ms")
    print(f"A call, with the reading of the state: {statistics.median(calls) * 1e3:.0f} ms")


def main():
    with tempfile.TemporaryDirectory() as folder:
        size = make_project(project := Path(folder))
        time.sleep(2)  # a file that was written a moment ago is read again for every trial
        time_trials(project)
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "pytest"], cwd=project, check=True, capture_output=True
        )
        seconds = time.perf_counter() - started
        stored = sum(path.stat().st_size for path in (project / ".evalpyramid").iterdir())
        print(
            f"{TRIALS} trials under pytest: {seconds:.1f} s, and {stored / size:.2f} copies stored"
        )


if __name__ == "__main__":
    main()
