"""An environment for each harness, and whole processes timed in them."""

import contextlib
import functools
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
HOME = Path(tempfile.gettempdir()) / "evalpyramid-benchmark"
PACKAGES = {
    "evalpyramid": [ROOT, "--reinstall-package", "evalpyramid"],
    "cluster": [f"{ROOT}[cluster]", "--reinstall-package", "evalpyramid"],
    "langgraph": ["langgraph", ROOT, "--reinstall-package", "evalpyramid"],
    "pytest": ["pytest"],
    "pydantic_evals": ["pydantic-evals"],
    "inspect": ["inspect-ai"],
}


@functools.cache
def install(name):
    home = HOME / name
    if not home.exists():
        subprocess.run(["uv", "venv", "--quiet", home], check=True)
    command = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", home]
    subprocess.run([*command, *PACKAGES[name]], check=True)
    if isinstance(package := PACKAGES[name][0], str) and name != "cluster":
        print(package, version(name, package))


def version(name, package):
    script = f"import importlib.metadata as m; print(m.version({package!r}))"
    return subprocess.check_output([HOME / name / "bin/python", "-c", script], text=True).strip()


@dataclass
class Measured:
    seconds: float
    megabytes: float
    cpu_seconds: float  # with the processes that it started


class Workplace:
    """A folder of its own, so that no run finds another's store."""

    def __init__(self, harness, source=None, **variables):
        install(harness)
        self.harness = harness
        self.folder = Path(tempfile.mkdtemp(dir=HOME))
        self.variables = {key.upper(): str(value) for key, value in variables.items()}
        self._is_pytest = harness in ("evalpyramid", "cluster", "langgraph", "pytest")
        shutil.copy(HERE / "work.py", self.folder)
        target = "test_work.py" if self._is_pytest else "main.py"
        shutil.copy(HERE / f"with_{source or harness}.py", self.folder / target)
        (self.folder / "pytest.ini").touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder)

    def start(self, program, *arguments, output=subprocess.DEVNULL):
        variables = {**os.environ, **self.variables, "LOGFIRE_SEND_TO_LOGFIRE": "false"}
        variables["LANGSMITH_TRACING"] = "false"
        for name in ("PYTHONDONTWRITEBYTECODE", "EVALPYRAMID_STORE", "PYTHONUNBUFFERED"):
            variables.pop(name, None)
        command = [HOME / self.harness / "bin" / program, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=variables, stdout=output)

    def measure(self, program, *arguments):
        began = time.perf_counter()
        process = self.start(program, *arguments)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"{self.harness}: {program} {arguments} exited {process.returncode}")
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Measured(time.perf_counter() - began, usage.ru_maxrss / 1024, cpu_seconds)

    def run(self, *options):
        if not self._is_pytest:
            return self.measure("python", "main.py")
        if self.harness != "pytest" and "CONCURRENCY" in self.variables:
            options = (*options, "--eval-concurrency", self.variables["CONCURRENCY"])
        return self.measure("pytest", "-q", *options)

    def ask(self, *arguments):
        """What the evalpyramid command prints."""
        return self.start("evalpyramid", *arguments, output=subprocess.PIPE).communicate()[0]

    def evidence_bytes(self):
        with contextlib.closing(sqlite3.connect(self.folder / ".evalpyramid/store.sqlite")) as db:
            return db.execute("SELECT sum(length(CAST(body AS BLOB))) FROM evidence").fetchone()[0]

    def stored(self):
        return json.loads(self.ask("show", "--json"))["trials"]
