"""Which run `gate` reads, and which run may be its baseline."""

import contextlib
import json
import os
import subprocess

import pytest

from evalpyramid._cli import main

SHIP, BLOCK, USAGE, UNDECIDED = range(4)
SUITE = """
    import app
    import evalpyramid as ep

    @ep.task(cases=[{"id": f"c{n}", "input": "x"} for n in range(4)], agent=app.answer, trials=10)
    def test_many(trial):
        assert trial.reply == "good"

    @ep.task("x", agent=lambda message: "good", trials=10)
    def test_one(trial):
        assert trial.reply == "good"
"""
LAX = ("--eval-min-pass-rate", 0)


def git(project, *arguments):
    who = ("-c", "user.name=t", "-c", "user.email=t@example.com")
    done = subprocess.run(["git", *who, *arguments], cwd=project.path, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


def commit(project):
    git(project, "add", "-A")
    git(project, "commit", "-m", "A change")


def answer(project, reply):
    project.write("app.py", f"def answer(message): return {reply!r}")


def gate(project, *arguments):
    return project.command("gate", *arguments).code


@pytest.fixture
def shipped(project):
    project.write("test_suite.py", SUITE)
    project.write("prompt.txt", "Be good.")
    project.write(".gitignore", "__pycache__\n")
    answer(project, "good")
    git(project, "init")
    commit(project)
    assert project.pytest("--eval-name", "base").code == 0
    return project


def test_every_form_names_the_run_its_origin_and_its_commit(shipped):
    run, head = shipped.show()["run"]["id"], git(shipped, "rev-parse", "HEAD")
    about = f"Run {run} (base), from pytest, commit {head[:8]}"
    assert about in shipped.command("gate").text
    assert about in shipped.command("show", "--markdown").text.replace("\\", "")
    named = shipped.command("gate", "--json").json()["run"]
    assert (named["id"], named["origin"], named["commit"]) == (run, "pytest", head)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("prompt.txt", "Be bad."),
        ("prompt.txt", None),
        ("test_suite.py", SUITE.replace('== "good"', '== "better"')),
    ],
    ids=["edited", "deleted", "task edited"],
)
def test_a_run_of_other_files_ships_only_by_name(shipped, name, text):
    shipped.write(name, text) if text else (shipped.path / name).unlink()
    result = shipped.command("gate")
    assert (result.code, name in result.text) == (UNDECIDED, True)
    commit(shipped)
    assert (gate(shipped), gate(shipped, "base")) == (UNDECIDED, SHIP)
    git(shipped, "reset", "--hard", "HEAD~")
    assert gate(shipped) == SHIP


def test_committing_what_was_run_is_no_change_and_editing_it_again_is(shipped):
    shipped.write("test_suite.py", SUITE.replace("trials=10", "trials=2"))
    assert shipped.pytest().code == 0
    commit(shipped)
    assert gate(shipped) == SHIP
    shipped.write("test_suite.py", SUITE.replace("trials=10", "trials=3"))
    assert gate(shipped) == UNDECIDED


@pytest.mark.parametrize("name", ["app.py", "prompt.txt"])
def test_a_regrade_does_not_make_old_evidence_current(shipped, name):
    shipped.write("test_suite.py", SUITE.replace('== "good"', '!= "evil"'))
    assert shipped.pytest("--eval-regrade", "latest").code == gate(shipped) == SHIP
    shipped.write(name, "def answer(message): return 'evil'")
    commit(shipped)
    shipped.pytest("--eval-regrade", "latest")
    result = shipped.command("gate")
    assert (result.code, name in result.text) == (UNDECIDED, True)


def test_a_file_that_was_declared_or_read_counts_without_git(project):
    project.write(
        "app.py",
        """
        def answer(message):
            with open("calls.txt", "a+") as calls:
                calls.write("x")
            return open("reply.txt").read()
        """,
    )
    project.write("reply.txt", "good")
    project.write("calls.txt", "")
    project.write("prompt.txt", "Be good.")
    declared = 'trials=1, depends_on={"prompt": Path("prompt.txt")}'
    project.write(
        "test_suite.py", "\n    from pathlib import Path" + SUITE.replace("trials=10", declared)
    )
    assert project.pytest().code == gate(project) == SHIP
    for name in ("calls.txt", "reply.txt", "prompt.txt"):
        project.write(name, "evil")
        result, counts = project.command("gate"), name != "calls.txt"
        assert (result.code, name in result.text) == (UNDECIDED if counts else SHIP, counts)


@pytest.mark.skipif(os.name == "nt", reason="a closed pipe is another error there")
@pytest.mark.parametrize("buffering", [1, -1], ids=["unbuffered", "buffered"])
def test_a_reader_that_has_gone_does_not_turn_a_block_into_a_ship(project, buffering):
    project.command("import", project.write("prod.csv", "task,passed\na,false\n"))
    for arguments, code in (["gate"], BLOCK), (["gate", "--json"], BLOCK), (["export"], 0):
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "w", buffering) as pipe, contextlib.redirect_stdout(pipe):
            assert main(arguments) == code


def test_our_own_files_and_untracked_output_are_no_change(shipped):
    shipped.command("baseline", "--output", "b.json")
    shipped.command("report", "--output", "r.html")
    shipped.write("e.jsonl", shipped.command("export").out)
    commit(shipped)
    shipped.write("junit.xml", "<testsuites/>")
    assert gate(shipped) == SHIP


def test_neither_an_import_nor_the_demo_ships_for_the_project(project):
    table = project.write("prod.csv", "task,passed\na,true\n")
    project.command("import", table, "--name", "prod")
    assert gate(project) == SHIP
    project.write("test_suite.py", SUITE)
    answer(project, "evil")
    assert project.pytest().code == 1
    own = project.show()["run"]["id"]
    project.command("demo")
    assert (gate(project), project.show()["run"]["id"]) == (BLOCK, own)
    assert "from the demo" in project.command("gate", "demo-careful").text
    project.command("import", table)
    result = project.command("gate")
    assert (result.code, own in result.text) == (UNDECIDED, True)
    assert (gate(project, "prod"), project.show()["run"]["origin"]) == (SHIP, "import")


@pytest.mark.parametrize("reference", ["latest", "base"])
def test_no_retry_is_held_to_the_drop_that_blocked_it(shipped, reference):
    answer(shipped, "evil")
    for _ in range(3):
        assert shipped.pytest(*LAX, "--eval-name", "base", "--eval-baseline", reference).code == 1
    assert gate(shipped, "--baseline", reference) == BLOCK
    assert shipped.command("compare", reference, "--json").json()["verdict"] == "worse"
    assert shipped.command("baseline", reference).code == USAGE
    assert shipped.command("baseline", shipped.show()["run"]["id"]).code == 0


def test_a_drop_that_the_command_blocked_is_not_the_next_baseline(shipped):
    answer(shipped, "evil")
    for _ in range(2):
        assert shipped.pytest(*LAX).code == 0
        assert gate(shipped, "--baseline", "latest") == BLOCK
    assert shipped.command("baseline").code == USAGE
    assert shipped.pytest(*LAX, "--eval-baseline", "latest").code == 1


def test_a_run_is_not_its_own_baseline_in_any_form(shipped):
    run = shipped.show()["run"]["id"]
    shipped.command("baseline", "--output", "b.json")
    shipped.command(
        "import", shipped.write("e.jsonl", shipped.command("export").out), "--name", "e"
    )
    shipped.command("baseline", "e", "--output", "e.json")
    for reference in (run, "base", "latest", "b.json", "e", "e.json"):
        for held in (run, "e"):
            result = shipped.command("gate", held, "--baseline", reference)
            assert (result.code, "this very run" in result.text) == (UNDECIDED, True)


def test_unpaired_tasks_are_named_and_cannot_be_most(shipped):
    shipped.write("test_suite.py", SUITE.replace("test_one", "test_single"))
    result = shipped.pytest("--eval-baseline", "base")
    assert result.code == 0
    reasons = " ".join(shipped.show()["gate"]["reasons"])
    assert ("test_one" in reasons, "test_single" in reasons) == (True, True)
    assert shipped.pytest("--eval-baseline", "base", "-k", "c0").code == 0
    shipped.write("test_suite.py", SUITE)
    assert shipped.pytest().code == 0
    shipped.write("test_suite.py", SUITE.replace("test_many", "test_renamed"))
    answer(shipped, "evil")
    for reference in ("base", "latest"):
        assert shipped.pytest(*LAX, "--eval-baseline", reference).code == 1
        assert gate(shipped) == UNDECIDED
    shipped.write("test_suite.py", SUITE.replace("def test_many", "def dropped"))
    assert shipped.pytest("--eval-baseline", "base").code == 1


def test_reused_trials_support_no_claim_of_confidence(shipped):
    sure = ("--margin", 0.3, "--confidence", 0.9, "--min-pass-rate", 0)
    assert (
        shipped.pytest("--eval-changed", "--eval-name", "again", "--eval-baseline", "base").code
        == 0
    )
    assert "% confidence" not in shipped.command("gate").text
    assert gate(shipped, *sure) == UNDECIDED
    assert gate(shipped, "--confidence", 0.9, "--min-pass-rate", 0.5) == UNDECIDED
    assert shipped.command("compare", "base", "--json").json()["interval"][0] == -1
    assert "were reused" in shipped.command("baseline", "--output", "again.json").text
    assert shipped.pytest().code == 0
    assert gate(shipped, "--baseline", "base", *sure) == SHIP
    assert gate(shipped, "--baseline", "again.json", *sure) == UNDECIDED


def test_a_drop_still_blocks_when_its_trials_are_reused(shipped):
    answer(shipped, "evil")
    for _ in range(2):
        assert shipped.pytest(*LAX, "--eval-changed", "--eval-baseline", "base").code == 1
    assert all(task["reused"] for task in shipped.show()["tasks"])
    assert gate(shipped) == BLOCK
    found = shipped.command("compare", "base", "--json").json()
    assert (found["verdict"], any(t["confirmed"] for t in found["tasks"])) == ("unclear", False)


def test_copies_of_the_baselines_own_trials_show_nothing(shipped):
    shipped.write(
        "test_suite.py",
        """
        import evalpyramid as ep

        @ep.task(recorded="base")
        def test_again(trial):
            assert trial.reply == "good"
        """,
    )
    assert shipped.pytest("--eval-name", "first").code == 0
    shipped.write("first.json", json.dumps(shipped.command("baseline").json()))
    assert shipped.pytest("--eval-baseline", "first.json").code == 0
    assert gate(shipped, "--margin", 0.3, "--confidence", 0.9, "--min-pass-rate", 0) == UNDECIDED
