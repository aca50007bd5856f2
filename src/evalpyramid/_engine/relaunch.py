"""Starting pytest again as a stored run was started, since only pytest can reach a test."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from evalpyramid._errors import Error
from evalpyramid._records.runs import RunRecord
from evalpyramid._records.values import Json
from evalpyramid._store.store import Store

_LINES_SHOWN = 15


def relaunch(
    store: Store, run: RunRecord, project: Path, module: str, request: Json, stores_in: Path
) -> Json:
    """What that module of the plugin answers. `project` stands in for a root that has moved."""
    assert run.root is not None
    root = Path(run.root) if Path(run.root).is_dir() else project
    directory = root / os.path.relpath(run.directory or run.root, run.root)
    directory = directory.resolve() if directory.is_dir() else root
    variables = {**os.environ, "EVALPYRAMID_STORE": str(stores_in)}
    if root.is_relative_to(store.folder):  # the demo, which the user's own plugins are kept out of
        variables = {k: v for k, v in variables.items() if not k.startswith("PYTEST_")}
        variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        own = [f"--rootdir={root}", "-o", f"cache_dir={Path(scratch, 'cache')}"]
        own.append("-Wignore::pytest.PytestAssertRewriteWarning")  # we are imported before pytest
        end = run.arguments.index("--") if "--" in run.arguments else len(run.arguments)
        done = subprocess.run(
            [
                *(sys.executable, "-m", f"evalpyramid._plugin.{module}"),
                *(json.dumps(request), str(answer)),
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
        return json.loads(answer.read_text())
