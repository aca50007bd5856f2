"""`evalpyramid init`: a first task, and a GitHub Actions workflow that runs it."""

import json
import os
import sys
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from evalpyramid._errors import Error
from evalpyramid._records.describe import printable
from evalpyramid._settings import find_root

_REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")
_GROUPS = ("dev", "test", "tests", "evals")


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
        print(printable(f"Wrote {os.path.relpath(_write_workflow(find_root()))}."))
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


def _write_workflow(root: Path) -> Path:
    """Write it at the top of the repository that holds the project, and never over another."""
    repository = next((one for one in (root, *root.parents) if (one / ".git").exists()), root)
    path = repository / ".github" / "workflows" / "evals.yml"
    text = (
        (Path(__file__).parent / "workflow.yml")
        .read_text(encoding="utf-8")
        .replace("@PYTHON@", "{}.{}".format(*sys.version_info))
        .replace("@INSTALL@", "\n          ".join(_install_commands(root)))
        .replace("@DIRECTORY@", json.dumps(root.relative_to(repository).as_posix()))
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        if path.is_file():
            raise Error(f"{path} is there already. Delete it to have it written anew.") from None
        raise Error(f"{path} cannot be written: {error.strerror}.") from None
    return path


def _install_commands(root: Path) -> list[str]:
    """Whatever the project's own files say that it needs for development."""
    if (root / "uv.lock").is_file():
        return [
            "python -m pip install uv",
            "uv sync --locked --all-groups",
            'echo "$PWD/.venv/bin" >> "$GITHUB_PATH"',
        ]
    project = _read_pyproject(root)
    wanted = [f"-r {name}" for name in _REQUIREMENTS if (root / name).is_file()]
    if "project" in project or (root / "setup.py").is_file():
        extras = [
            n for n in _GROUPS if n in project.get("project", {}).get("optional-dependencies", {})
        ]
        wanted.append(f'-e ".[{",".join(extras)}]"' if extras else "-e .")
    wanted += [f"--group {n}" for n in _GROUPS if n in project.get("dependency-groups", {})]
    return [
        "python -m pip install --upgrade pip",
        f"python -m pip install {' '.join(wanted or ['-r requirements-dev.txt'])}",
    ]


def _read_pyproject(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
    except (OSError, ValueError) as error:
        raise Error(f"{path} cannot be read: {error}. Correct it and run again.") from None
