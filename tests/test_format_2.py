"""What format 2 stored keeps opening, whole. Never write its fixtures again."""

import shutil

import pytest
from support.formats import Format, assert_holds

FORMAT = Format(2)
FIXTURES, PRINTED = FORMAT.folder, FORMAT.printed


@pytest.fixture
def stored(project):
    return FORMAT.lay_store(project)


@pytest.fixture
def suite(project, monkeypatch):
    """With its model stopped."""
    monkeypatch.setenv("NO_MODEL", "1")
    shutil.copy(FIXTURES / "suite.py", project.path / "test_shop.py")
    project.write("notes/todo.txt", "milk")


@pytest.mark.parametrize("command", PRINTED)
def test_the_store_prints_what_it_did(stored, command):
    assert_holds(stored.command(*command.split(), "--json").json(), PRINTED[command])


def test_the_list_of_runs_marks_a_replay(stored):
    rows = stored.command("runs").out.splitlines()
    assert [row.split()[1] for row in rows if "(replay)" in row] == ["replayed"]
    listed = stored.command("runs", "--json").json()
    assert [run["name"] for run in listed if run["replay_of"]] == ["replayed"]
    assert "There is no run" in stored.command("gate", "caf\udce9").err


def test_the_store_exports_what_it_did(stored):
    assert_holds(stored.export("first"), FORMAT.lines("export.jsonl"))


def test_its_prompts_and_diffs_are_shown(stored):
    def shown(task):
        return stored.command("show", "first", "--task", task, "--trial", 1, "--verbose").text

    assert "The customer is new." in shown("test_refund[once]")
    assert "+eggs" in shown("test_workspace")


def test_its_forks_are_still_in_the_report(stored):
    assert stored.command("report", "first", "--output", "first.html").code == 0
    assert "fails from the start" in (stored.path / "first.html").read_text("utf-8")


@pytest.mark.parametrize("source", ["store", "export"])
def test_its_recordings_still_play(project, suite, source):
    if source == "store":
        FORMAT.lay_store(project)
    else:
        assert project.command("import", FIXTURES / "export.jsonl", "--name", "first").code == 0
    assert project.pytest("--eval-replay", "first").code == 1
    for key in ("trials", "scores"):
        assert_holds(project.show()[key], PRINTED["show replayed"][key], key)


def test_a_promoted_recording_still_plays(project, suite):
    shutil.copy(FIXTURES / "recording.json", project.path)
    project.write(
        "test_promoted.py",
        """
        import evalpyramid as ep
        from test_shop import scripted_agent

        @ep.task("Order 42", agent=scripted_agent, recording="recording.json")
        def test_refund(trial):
            assert [call.name for call in trial.calls] == ["look_up", "refund"]
        """,
    )
    assert project.pytest("test_promoted.py").code == 0


def test_its_evidence_and_labels_survive_a_regrade(stored, suite):
    assert stored.pytest("--eval-regrade", "first").code == 1
    shown, then = stored.show("first"), PRINTED["show first"]
    assert shown["run"]["grading"] == 3
    for key in ("trials", "scores"):
        assert_holds(shown[key], then[key], key)


def test_the_export_imports_whole(project):
    assert project.command("import", FIXTURES / "export.jsonl").code == 0
    shown, then = project.show(), PRINTED["show first"]
    for key in ("trials", "pass_rate", "cost_usd", "tasks", "checks", "scores"):
        assert_holds(shown[key], then[key], key)
    assert shown["run"]["grading"] == 2


def test_the_baseline_compares_like_its_run(stored):
    compared = stored.command("compare", FIXTURES / "baseline.json", "reused", "--json").json()
    for key in ("difference", "interval", "verdict", "changes"):
        assert_holds(compared[key], PRINTED["compare first reused"][key], key)
