"""The `evalpyramid` command. It works on stored runs; pytest makes them."""

import os
import pkgutil
import sys
from collections.abc import Sequence

from evalpyramid._errors import Error
from evalpyramid._records.describe import printable

# Each command's module in this package, and its function, which returns the exit code.
_COMMANDS = {
    "demo": "demo:command",
    "init": "init:command",
    "runs": "runs:list_runs",
    "show": "show:show",
    "why": "why:command",
    "gate": "gate:gate",
    "report": "show:report",
    "compare": "gate:compare_runs",
    "baseline": "gate:write_baseline",
    "history": "runs:show_history",
    "plan": "plan:command",
    "review": "review:command",
    "labels": "labels:command",
    "calibrate": "calibrate:command",
    "audit": "audit:command",
    "rephrase": "rephrase:command",
    "import": "transfer:import_run",
    "export": "transfer:export_run",
    "promote": "promote:command",
    "prune": "runs:prune",
}
_HELP = """Test LLM agents: pytest runs the tasks, and this command works on the stored runs.

RUN is a run's id, its name, or `latest`.
Exit codes: 0 fine or ship, 1 block, 2 bad usage or input, 3 undecided."""
_USAGE_ERROR = 2


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    code = 0
    try:
        code = _dispatch(list(arguments))
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Error, OSError) as error:
        print(f"evalpyramid: {printable(str(error))}", file=sys.stderr)
        return _USAGE_ERROR
    except KeyboardInterrupt:
        return 130
    return code


def _dispatch(arguments: list[str]) -> int:
    import cyclopts

    app = cyclopts.App(
        name="evalpyramid",
        help=_HELP,
        version=_version,
        default_parameter=cyclopts.Parameter(negative=()),
    )
    # Only the command that was asked for is imported, unless all are to be listed.
    names = arguments[:1] if arguments and arguments[0] in _COMMANDS else list(_COMMANDS)
    for order, name in enumerate(names):
        function = pkgutil.resolve_name(f"{__name__}.{_COMMANDS[name]}")
        app.command(function, name=name, sort_key=order)
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
    except cyclopts.CycloptsError as error:
        topic = f"{names[0]} " if len(names) == 1 else ""
        raise Error(f"{str(error).strip()} See `evalpyramid {topic}--help`.") from None
    code = command(*bound.args, **bound.kwargs)
    return code if isinstance(code, int) else 0


def _version() -> str:
    from importlib.metadata import version

    return version("evalpyramid")
