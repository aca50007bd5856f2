"""A user's project in a temporary folder."""

import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass

from support.forking import run_pytest


@dataclass
class Result:
    code: int
    out: str
    err: str = ""

    @property
    def text(self):
        """Both streams with white space folded, so that line wrapping does not matter."""
        return " ".join((self.out + " " + self.err).split())

    def json(self):
        return json.loads(self.out)


class Project:
    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        self.write("pyproject.toml", "[tool.pytest.ini_options]\n")

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def configure(self, toml):
        """Set the body of [tool.evalpyramid]."""
        head = "[tool.pytest.ini_options]\n[tool.evalpyramid]\n"
        self.write("pyproject.toml", head + textwrap.dedent(toml))

    def _environment(self):
        # The plugins that come with the development dependencies take seconds to import.
        return {
            **os.environ,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "evalpyramid._plugin",
            "PYTHONPATH": str(self.path),
        }

    def _forget_bytecode(self):
        # Python would miss an edit that keeps a file's size and comes within the same second.
        for cache in list(self.path.rglob("__pycache__")):
            shutil.rmtree(cache, ignore_errors=True)

    def start_pytest(self, *arguments):
        self._forget_bytecode()
        deaf = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", *map(str, arguments)],
            cwd=self.path,
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A shell's background job ignores Ctrl-C, and its children inherit that.
            preexec_fn=(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) if deaf else None,
        )

    def pytest(self, *arguments, timeout=120, cold=False):
        """Run pytest in a process of its own. Name other plugins: `"-p", "xdist"`.

        Unless it is `cold`, it starts with pytest and the engine imported, in half the time.
        """
        if cold or sys.platform != "linux":
            with self.start_pytest(*arguments) as process:
                try:
                    out, err = process.communicate(timeout=timeout)
                finally:
                    process.kill()
            result = Result(process.returncode, out, err)
        else:
            self._forget_bytecode()
            given = [*map(str, arguments)]
            result = Result(*run_pytest(given, self.path, self._environment(), timeout))
        print(result.out, result.err)
        return result

    def command(self, *arguments):
        """Run the `evalpyramid` command, in this process for speed."""
        from evalpyramid._cli import main

        self._forget_bytecode()
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = main([str(argument) for argument in arguments])
        print(out.getvalue()[:20_000], err.getvalue())
        return Result(code, out.getvalue(), err.getvalue())

    def show(self, run="latest"):
        return self.command("show", run, "--json").json()

    def export(self, run="latest"):
        return [json.loads(line) for line in self.command("export", run).out.splitlines()]
