"""The Markdown summary, and the workflow that `init` writes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml

HOSTILE = "a|b <img src=x> **c** [d](e) `f` #1 &amp; $x$ ~~g~~ \\ http://h.example"


def test_the_step_summary_is_the_one_that_show_prints_and_keeps_text_as_text(project, monkeypatch):
    project.write(
        "test_suite.py",
        f"""
        import evalpyramid as ep

        @ep.task("Hello", agent=lambda message: "no", trials=3)
        def test_greets(trial):
            with trial.check({HOSTILE + " @team"!r}):
                assert trial.reply == "yes"
        """,
    )
    page = project.write("step.md", "An earlier step.\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(page))
    assert project.pytest().code == 1
    markdown = project.command("show", "--markdown").out
    assert page.read_text(encoding="utf-8") == f"An earlier step.\n\n{markdown}"
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    assert "evalpyramid: block</h2>" in html
    assert "<td>test_greets</td>\n<td>0 of 3</td>" in html
    assert f"<td>{escapeHtml(HOSTILE)} @<!-- -->team</td>" in html

    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.path))
    result = project.pytest("--eval-min-pass-rate", 0)
    assert result.code == 0
    assert "GITHUB_STEP_SUMMARY cannot be written" in result.text


CAPTURED = {"capture_output": True, "text": True}
TWO_TASKS = """
    import evalpyramid as ep

    REPLIES = {"a": "ok", "b": "ok"}

    @ep.task(cases=[{"id": n, "input": n} for n in "ab"], agent=lambda message: REPLIES[message])
    def test_replies(trial):
        assert trial.reply == "ok"
"""
PROJECTS = {
    "uv sync --locked\n": {"uv.lock": ""},
    "uv sync --locked --extra test --extra llm": {
        "uv.lock": "",
        "pyproject.toml": "[project.optional-dependencies]\ntest = []\ngpu = []\n"
        "llm = ['evalpyramid[all]']",
    },
    "poetry install --all-groups": {"poetry.lock": ""},
    "install -r requirements.txt": {"requirements.txt": ""},
    'install -e ".[test]" --group dev': {
        "pyproject.toml": "project.optional-dependencies.test = []\ndependency-groups.dev = []"
    },
}


def write_workflow(project, files):
    for name, text in files.items():
        project.write(name, text)
    assert project.command("init", "--workflow").code == 0
    return project.path / ".github/workflows/evals.yml"


@pytest.mark.parametrize("install", PROJECTS)
def test_the_workflow_installs_what_the_project_declares(project, install):
    path = write_workflow(project, PROJECTS[install])
    steps = yaml.safe_load(path.read_text())["jobs"]["evals"]["steps"]
    assert install in next(step["run"] for step in steps if "Install" in step.get("name", ""))
    path.write_text("mine")
    assert "there already" in project.command("init", "--workflow").text
    assert path.read_text() == "mine"


def test_a_project_inside_a_repository_runs_in_its_own_folder(project, monkeypatch):
    (project.path / ".git").mkdir()
    monkeypatch.chdir(project.write("my agent/pyproject.toml", "").parent)
    job = yaml.safe_load(write_workflow(project, {}).read_text())["jobs"]["evals"]
    assert job["defaults"]["run"]["working-directory"] == "my agent"


def test_a_member_of_a_workspace_uses_its_lock_file_and_environment(project, monkeypatch):
    (project.path / ".git").mkdir()
    files = {"uv.lock": "", "pyproject.toml": "tool.uv.workspace.members = ['apps/*']"}
    monkeypatch.chdir(project.write("apps/bot/pyproject.toml", "").parent)
    text = write_workflow(project, files).read_text()
    assert "uv sync --locked --all-packages" in text
    assert "$PWD/../../.venv/bin" in text
    assert text.count('path: "apps/bot/.evalpyramid"') == 2


@pytest.mark.skipif(not (shutil.which("git") and shutil.which("bash")), reason="needs git and bash")
def test_the_workflows_commands_hold_a_clone_to_main_and_resume_it(project, tmp_path, monkeypatch):
    def shell(script, folder, **more):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = project._environment() | {"PATH": path, "PYTHONPATH": ""} | more
        done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, **CAPTURED)
        return done.returncode, " ".join(done.stdout.split())

    def job(name, step, store):
        shell(f"git clone -q . '{tmp_path / name}'", ".")
        shell("git checkout -q --detach", tmp_path / name)
        if store:
            shutil.copytree(tmp_path / store / ".evalpyramid", tmp_path / name / ".evalpyramid")
        return shell(
            next(s["run"] for s in steps if step in s.get("name", "")),
            tmp_path / name,
            GITHUB_HEAD_REF="fix",
        )

    commit = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm edit"
    shell("git init -qb trunk", ".")
    project.write("test_suite.py", TWO_TASKS)
    shell(commit, ".")
    workflow = yaml.safe_load(write_workflow(project, {}).read_text())
    assert workflow[True]["push"]["branches"] == ["trunk"]  # YAML reads `on` as true
    steps = workflow["jobs"]["evals"]["steps"]
    assert job("live", "as the baseline", None)[0] == 0

    project.write("test_suite.py", TWO_TASKS.replace('"ok"}', '"no"}'))
    shell(commit, ".")
    code, first = job("change", "against the baseline", "live")
    assert (code, "test_replies[b] has broken since baseline main" in first) == (1, True)
    code, again = job("again", "against the baseline", "change")
    assert (code, "test_replies[b] has broken" in again) == (1, True)
    monkeypatch.chdir(tmp_path / "again")
    runs = project.command("runs", "--json").json()
    assert [run["name"] for run in runs] == [f"fix@{runs[0]['commit'][:8]}", "main"]
    assert project.show("fix")["run"]["id"] == runs[0]["id"]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
@pytest.mark.parametrize("install", PROJECTS)
def test_actionlint_accepts_the_workflow(project, install):
    path = write_workflow(project, PROJECTS[install])
    linted = subprocess.run(["actionlint", path], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")
