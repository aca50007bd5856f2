"""Agreement alone does not calibrate a judge."""

import sys

import pytest

from evalpyramid._gate.judges import Calibration

QUESTION = "Is the reply polite?"


@pytest.mark.parametrize(
    ("caught", "missed", "standing", "code", "said"),
    [
        (0, 10, "not calibrated", 3, "passes 10 of the 10 replies that people failed"),
        (0, 0, "not calibrated", 3, "0 labels of failure, and 10 are needed"),
        (3, 0, "not calibrated", 3, "3 labels of failure, and 10 are needed"),
        (6, 4, "calibrated", 3, "at most 20% is allowed"),
        (9, 1, "calibrated", 0, "agrees with people"),
    ],
)
def test_a_judge_must_catch_what_people_failed(project, caught, missed, standing, code, said):
    project.configure('min_judge_agreement = 0.9\njudge = "python:lenient:judge"')
    project.write(
        "lenient.py",
        'def judge(prompt): return {"verdict": "no" if "blatant" in str(prompt) else "yes"}',
    )
    kinds = ["fail,blatant"] * caught + ["fail,subtle"] * missed + ["pass,kind"] * 100
    rows = "".join(f"{kind} {number}\n" for number, kind in enumerate(kinds))
    labels = project.write("labels.csv", f"human,reply\n{rows}")
    project.write(
        "test_it.py",
        f"""
        import evalpyramid as ep

        @ep.task("hi", agent=lambda message: "Go away.")
        def test_polite(trial):
            trial.judge({QUESTION!r})
        """,
    )
    told = project.command(
        "calibrate", labels, "--judge", "python:lenient:judge", "--question", QUESTION
    )
    assert ("not calibrated" in told.text) == (standing != "calibrated")
    assert project.pytest().code == min(code, 1)
    assert project.show()["judges"]["checks"][0]["standing"] == standing
    result = project.command("gate")
    assert (result.code, said in result.text) == (code, True)


@pytest.mark.parametrize(
    ("agreed", "tpr", "tnr", "false_passes"),
    [(190, 1, 0, (10, 10)), (197, 1, 0.85, (3, 20)), (200, 1, None, (0, 0))],
)
def test_a_calibration_of_format_1_implies_its_failures(agreed, tpr, tnr, false_passes):
    kept = Calibration("i", QUESTION, None, "j", "file", "", 200, agreed, None, tpr, tnr)
    assert kept.false_passes == false_passes


def calibrate(project, judge, *options):
    project.configure('min_judge_agreement = 0.9\njudge = "python:strict:judge"')
    project.write("strict.py", judge)
    rows = "".join(f"fail,blatant {n}\npass,kind {n}\n" for n in range(15))
    labels = project.write("labels.csv", f"human,reply\n{rows}")
    project.write(
        "test_it.py",
        f"""
        import evalpyramid as ep

        @ep.task("hi", agent=lambda message: "blatant")
        def test_polite(trial):
            trial.judge({QUESTION!r})
        """,
    )
    asked = ("--judge", "python:strict:judge", "--question", QUESTION)
    assert project.command("calibrate", labels, *asked, *options).code == 0
    del sys.modules["strict"]


@pytest.mark.parametrize(
    ("head", "word"),
    [("", "Path('word.txt').read_text()"), ("RULES = [Path('word.txt').read_text()]", "RULES[0]")],
)
def test_a_calibration_lapses_with_what_the_judge_reads(project, head, word):
    project.write("word.txt", "blatant")
    calibrate(
        project,
        f"from pathlib import Path\n{head}\n"
        f"def judge(prompt): return dict(verdict='no' if {word} in prompt else 'yes')",
    )
    project.pytest()
    assert project.show()["judges"]["checks"][0]["standing"] == "calibrated"
    project.write("word.txt", "zzz")
    assert project.pytest().code == 1
    result = project.command("gate")
    assert (result.code, "stale: what it reads" in result.text) == (3, True)


def test_a_calibration_is_for_one_expected_answer(project):
    judge = "def judge(prompt): return dict(verdict='yes' if 'blatant' in prompt else 'no')"
    calibrate(project, judge, "--expect", "no")
    assert project.pytest().code == 1
    assert "another expected answer" in project.command("gate").text
    project.write(
        "test_it.py", (project.path / "test_it.py").read_text().replace("?')", "?', expect='no')")
    )
    project.pytest()
    assert project.show()["judges"]["checks"][0]["standing"] == "calibrated"
