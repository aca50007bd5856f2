"""The GitHub Actions workflow that `init --workflow` writes."""

import json
import re
import shlex
import sys
import tomllib
from glob import glob
from pathlib import Path
from typing import Any

from evalpyramid._engine.project import default_branch
from evalpyramid._errors import Error
from evalpyramid._settings import load_settings

_GROUPS = ("dev", "test", "tests", "testing", "eval", "evals")
_REQUIREMENTS = (
    "requirements.txt",
    *(f"requirements{mark}{group}.txt" for group in _GROUPS for mark in "-_/"),
    *(f"{group}-requirements.txt" for group in _GROUPS),
)
_NAME = re.compile(r"[\w.-]*")


def write_workflow(root: Path) -> Path:
    """Write it at the top of the repository that holds the project, and never over another."""
    repository = next((one for one in (root, *root.parents) if (one / ".git").exists()), root)
    path, folder = repository / ".github" / "workflows" / "evals.yml", root.relative_to(repository)
    settings = load_settings(root)
    # The baseline needs the same number of trials of each task, and has to put up with flaky ones.
    has_own = settings.min_pass_rate is not None and settings.confidence is None
    values = {
        "BRANCH": json.dumps(default_branch(root)),
        "DIRECTORY": json.dumps(folder.as_posix()),
        "STORE": json.dumps((folder / ".evalpyramid").as_posix()),
        "PYTHON": "{}.{}".format(*sys.version_info),
        "INSTALL": "\n          ".join(_install_commands(root, repository)),
        "THRESHOLD": "" if has_own else " --eval-min-pass-rate 0",
    }
    template = (Path(__file__).parent / "workflow.yml").read_text(encoding="utf-8")
    text = re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], template)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        if path.is_file():
            raise Error(f"{path} is there already. Delete it to have it written anew.") from None
        raise Error(f"{path} cannot be written: {error.strerror}.") from None
    return path


def _install_commands(root: Path, repository: Path) -> list[str]:
    """Whatever the project's own files say that it needs for development."""
    project = _read_pyproject(root)
    extras = _wanted(project.get("project", {}).get("optional-dependencies", {}))
    groups = _wanted(project.get("dependency-groups", {}))
    if workspace := _uv_root(root, repository):
        # A workspace has one lock file and one environment, at its top.
        is_workspace = "workspace" in _read_pyproject(workspace).get("tool", {}).get("uv", {})
        options = ["--all-packages"] if is_workspace else []
        options += [f"--extra {shlex.quote(name)}" for name in extras]
        options += [f"--group {shlex.quote(name)}" for name in groups]
        top = "".join("/.." for _ in root.relative_to(workspace).parts)
        return [
            "python -m pip install uv",
            " ".join(["uv sync --locked", *options]),
            f'echo "$PWD{top}/.venv/bin" >> "$GITHUB_PATH"',
        ]
    if (root / "poetry.lock").is_file():
        return [
            "pipx install poetry",
            "poetry install --all-groups" + "".join(f" --extras {shlex.quote(n)}" for n in extras),
            'echo "$(poetry env info --path)/bin" >> "$GITHUB_PATH"',
        ]
    wanted = [f"-r {name}" for name in _REQUIREMENTS if (root / name).is_file()]
    if "project" in project or (root / "setup.py").is_file():
        wanted.append(f'-e ".[{",".join(extras)}]"' if extras else "-e .")
    wanted += [f"--group {shlex.quote(name)}" for name in groups]
    return [
        "python -m pip install --upgrade pip",
        f"python -m pip install {' '.join(wanted or ['-r requirements-dev.txt'])}",
    ]


def _wanted(lists: dict[str, Any]) -> list[str]:
    """Of extras or dependency groups: those with a usual name, and any that has evalpyramid."""
    return [
        name
        for name, requirements in lists.items()
        if _NAME.fullmatch(name) and (name in _GROUPS or "evalpyramid" in str(requirements).lower())
    ]


def _uv_root(root: Path, repository: Path) -> Path | None:
    """The folder of the lock file that covers the project."""
    if (root / "uv.lock").is_file():
        return root
    for folder in root.parents:
        if not folder.is_relative_to(repository):
            break
        workspace = _read_pyproject(folder).get("tool", {}).get("uv", {}).get("workspace", {})
        members, excluded = (
            {
                folder / found
                for one in workspace.get(key, ())
                for found in glob(one, root_dir=folder)
            }
            for key in ("members", "exclude")
        )
        if root in members - excluded and (folder / "uv.lock").is_file():
            return folder
    return None


def _read_pyproject(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
    except (OSError, ValueError) as error:
        raise Error(f"{path} cannot be read: {error}. Correct it and run again.") from None
