"""`evalpyramid init`: a first task, and a GitHub Actions workflow that runs it."""

import os
from importlib import resources
from pathlib import Path

from evalpyramid._cli.workflow import write_workflow
from evalpyramid._records.describe import printable
from evalpyramid._settings import find_root


def command(*, example: bool = False, workflow: bool = False) -> int:
    """Write a first task into this project. No file is ever overwritten.

    Args:
        example: Write the whole refund example, in place of the first task.
        workflow: Also write a GitHub Actions workflow that runs the gate.
    """
    folder = Path("tests") if Path("tests").is_dir() else Path()
    if example:
        target, options = folder / "refund", " --eval-graders code"
        written = copy_refund_example(target, overwrite=False)
    else:
        target, options = folder / "test_first_task.py", ""
        written = _write(target, _examples().joinpath("starter.py").read_bytes(), overwrite=False)
    print(f"Wrote {target}." if written else f"{target} is there already, and was left as it is.")
    if workflow:
        print(printable(f"Wrote {os.path.relpath(write_workflow(find_root()))}."))
    print(f"Its agent is scripted, so it needs no key. Run it with: pytest {target}{options}")
    return 0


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
