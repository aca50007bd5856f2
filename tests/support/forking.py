"""pytest in a process of its own, forked from one that has the slow imports done.

Run as a script, this is that process. It reads one request a line, and answers with a process id
and then an exit code. Each fork goes on as `python -m pytest` would, and exits as Python does.
"""

import functools
import gc
import importlib
import json
import os
import re
import runpy
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_LOADED = (
    *("pytest", "pdb", "tomllib", "unittest", "rich.console", "rich.table", "_pytest.junitxml"),
    *("evalpyramid._plugin.session", "evalpyramid._plugin.api", "evalpyramid._why.explain"),
    *("evalpyramid._running.asked_calls", "evalpyramid._models.recording.exchange"),
    *("evalpyramid._reports.markdown", "evalpyramid._reports.terminal", "email.parser"),
    "evalpyramid._plugin.exits",
)
# Each takes longer to import than most runs take. It is loaded for a project that names it.
_SDKS = re.compile(r"(?m)^(?:import|from) (openai|anthropic)\b|\b(openai|anthropic):\w")
_READ_AT_START = ("PYTHON", "LC_", "LANG", "TZ")
_SET_BY_THE_FORK = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


def _at_start(variables):
    names = (n for n in variables if n.startswith(_READ_AT_START) and n not in _SET_BY_THE_FORK)
    return tuple(sorted((name, variables[name]) for name in names))


@functools.cache
def _server(at_start, sdks):
    variables = {n: value for n, value in os.environ.items() if not n.startswith(_READ_AT_START)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    command = [sys.executable, "-P", __file__, *sdks]
    return subprocess.Popen(command, cwd="/", env=variables | dict(at_start), **pipes)


def run_pytest(arguments, folder, variables, timeout, module="pytest"):
    """Gives its exit code, its output and its errors."""
    files = (file for pattern in ("*.py", "*.toml") for file in folder.glob(pattern))
    texts = "\n".join([*arguments, *(file.read_text("latin-1") for file in files)])
    sdks = {"".join(found) for found in _SDKS.findall(texts)}
    server = _server(_at_start(variables), tuple(sorted(sdks)))
    with tempfile.TemporaryDirectory() as scratch:
        files = [os.path.join(scratch, name) for name in ("out", "err")]
        request = [arguments, str(folder), variables, files, module]
        server.stdin.write(json.dumps(request).encode() + b"\n")
        process, has_ended = int(server.stdout.readline()), False
        try:
            if not (has_ended := select.select([server.stdout], [], [], timeout)[0]):
                raise subprocess.TimeoutExpired(arguments, timeout)
        finally:
            if not has_ended:
                os.kill(process, signal.SIGKILL)
            code = int(server.stdout.readline())
        return code, *(Path(file).read_text() for file in files)


def _serve():
    """Returns only in a fork, with its request."""
    for line in sys.stdin:
        if not (process := os.fork()):
            return json.loads(line)
        print(process, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]), flush=True)
    sys.exit()


def _become_pytest(arguments, folder, variables, files, module):
    for descriptor, file in enumerate([os.devnull, *files]):
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND if descriptor else os.O_RDONLY
        os.dup2(opened := os.open(file, flags), descriptor)
        os.close(opened)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.dont_write_bytecode = bool(variables.get("PYTHONDONTWRITEBYTECODE"))
    sys.path[:0] = [folder, *variables["PYTHONPATH"].split(os.pathsep)]
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def _read_packages_once():
    """Every run reads which files are whose, and the tests' own environment is large."""
    from evalpyramid._introspection import packages

    read = {one.folder: one for one in packages.installed().values() if one.modules}
    new = packages.Package
    packages.Package = lambda folder: read.get(folder) or new(folder)


if __name__ == "__main__":
    for module in (*_LOADED, *sys.argv[1:]):
        importlib.import_module(module)
    for plugin in sys.modules["_pytest.config"].default_plugins:
        importlib.import_module(f"_pytest.{plugin}")
    for sdk in sys.argv[1:]:
        importlib.import_module(f"{sdk}.resources")
    _read_packages_once()
    gc.freeze()
    _become_pytest(*_serve())
