"""Agreement alone does not calibrate a judge."""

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
