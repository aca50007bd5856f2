"""`evalpyramid init`: a first suite, and a GitHub Actions workflow that runs it."""

import os
import re
from importlib import resources
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from evalpyramid._cli.workflow import write_workflow
from evalpyramid._errors import Error
from evalpyramid._records.describe import printable
from evalpyramid._settings import Rule, find_root, validate

_TRIALS: Rule = ("a whole number from 3 to 100", lambda v: 3 <= v <= 100)
_DRAFT_IT = 'To draft tests of your agent: evalpyramid init --agent MODULE:NAME --try "MESSAGE"'


def command(
    *,
    agent: str | None = None,
    messages: Annotated[list[str] | None, Parameter(name="--try", json_list=False)] = None,
    cases: Path | None = None,
    run: str | None = None,
    forbid: Annotated[list[str] | None, Parameter(json_list=False)] = None,
    trials: int | None = None,
    model: str | None = None,
    base_url: str | None = None,
    output: Path | None = None,
    example: bool = False,
    workflow: bool = False,
) -> int:
    """Try your agent, and draft a suite from what it does. No file is ever overwritten.

    With no agent, a project that has no tests gets a scripted example task.

    Args:
        agent: MODULE:NAME, a command in quotes, or a service's URL. It really runs.
        messages: A message to send it. Repeat it as needed.
        cases: A case file, whose inputs are tried too.
        run: A stored or imported run, whose first messages are tried too.
        forbid: A tool that is stopped before it runs. Repeat it as needed.
        trials: For each message, and as many again where its calls vary. 3 to 100; by default 10.
        model: Also have this model, as openai:MODEL, write cases from the prompt and the tools.
        base_url: That model's endpoint, where it is not the provider's own.
        output: The .py file to write, or its folder. By default, tests/ if there is one.
        example: Write the whole refund example.
        workflow: Also write a GitHub Actions workflow that runs the gate.
    """
    folder = next((Path(name) for name in ("tests", "test") if Path(name).is_dir()), Path())
    of_drafting = (messages, cases, run, forbid, trials, model, base_url, output)
    if agent is None and any(option is not None for option in of_drafting):
        raise Error(f"There is no agent to try. {_DRAFT_IT}")
    if agent is not None and example:
        raise Error("--example writes our scripted agent, so leave out either it or --agent.")
    if base_url and not model:
        raise Error("--base-url is for --model. Your agent finds its own model, as it always does.")
    validate("--trials", trials, _TRIALS)
    code = 0
    if agent is not None:
        from evalpyramid._cli.draft import Request, draft_suite
        from evalpyramid._models.model import model as make_model

        writer = None if model is None else make_model(model, base_url=base_url)
        forbidden = [name.strip() for one in forbid or () for name in one.split(",")]
        if not all(forbidden):  # as from a shell's variable that is not set
            raise Error("--forbid has an empty name. Give it a tool's, as --forbid close_account.")
        tried = messages or [], cases, run, [*dict.fromkeys(forbidden)], trials or 10
        code = draft_suite(Request(agent, *tried, writer, output or folder))
    else:
        _write_example(folder, is_whole=example)
    if workflow:
        print(printable(f"Wrote {os.path.relpath(write_workflow(find_root()))}."))
    return code


def _write_example(folder: Path, *, is_whole: bool) -> None:
    if is_whole:
        target, options = folder / "refund", " --eval-graders code"
        written = copy_refund_example(target, overwrite=False)
    else:
        target, options = folder / "test_first_task.py", ""
        if not target.exists() and _has_tests():
            print(f"This project has tests, so no example task was added. {_DRAFT_IT}")
            return
        written = _write(target, _examples().joinpath("starter.py").read_bytes(), overwrite=False)
    print(f"Wrote {target}." if written else f"{target} is there already, and was left as it is.")
    print(f"Its agent is scripted, so it needs no key. Run it with: pytest {target}{options}")
    print(_DRAFT_IT)


def _has_tests() -> bool:
    for _, folders, files in os.walk("."):
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
        elif any(re.fullmatch(r"test_.*\.py|.*_test\.py", name) for name in files):
            return True
        folders[:] = [name for name in folders if name[0] != "." and name != "node_modules"]
    return False


def _examples() -> "resources.abc.Traversable":
    return resources.files("evalpyramid.examples")


def copy_refund_example(target: Path, *, overwrite: bool) -> bool:
    files = [file for file in _examples().joinpath("refund").iterdir() if file.name.endswith(".py")]
    written = [_write(target / f.name, f.read_bytes(), overwrite=overwrite) for f in files]
    return any(written)


def _write(path: Path, content: bytes, *, overwrite: bool) -> bool:
    if path.exists() and not overwrite:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return True
