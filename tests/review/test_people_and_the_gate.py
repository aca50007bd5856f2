import openpyxl
import pytest
from support.reviewing import label, read_sheet, send_sheet

ASKED = """
    @ep.task("Hi", agent=says("kind"), trials=2)
    def test_tone(trial):
        trial.ask_human("Is it rude?", expect="no", name="tone")
"""
# The judge passes three trials in four. People also fail the sly ones, so they pass half.
LENIENT = """
    @ep.task("Hi", agent=says("kind", "kind", "sly", "rude"), trials=100)
    def test_tone(trial):
        trial.judge(os.environ.get("QUESTION", "Is it kind?"), name="tone", model=scripted_judge)
"""


def truthfully(row):
    return "yes" if "kind" in row["reply"] else "no"


def gate(project, *arguments):
    return project.command("gate", *arguments)


def queue(project, *arguments):
    found = project.command("labels", "--json", *arguments).json()["queue"]
    return {why: counts["items"] for why, counts in found.items()}


def standing(project):
    return project.show()["judges"]["checks"][0]["standing"]


def test_a_human_check_holds_the_gate_until_it_is_answered(project, run_suite):
    assert run_suite(ASKED).code != 0
    assert (gate(project).code, project.show()["trials"]["pending"]) == (3, 2)
    first, second = read_sheet(project)
    label(project, [first], "no")
    label(project, [second], "unsure")
    assert gate(project).code == 3
    assert (
        "Gate: SHIP" in label(project, [second], "pass", "Ana").text
    )  # pass is a verdict, not a yes
    label(project, [second], "yes", reviewer="bo")
    assert gate(project).code == 3  # a tie
    label(project, [second], "TRUE", reviewer="cy")
    assert gate(project).code == 1
    found = project.command("labels", "--json").json()
    assert [one["verdict"] for one in found["history"]] == [
        "pass",
        "unsure",
        "pass",
        "fail",
        "fail",
    ]
    assert {tuple(pair["names"]): pair["agreement"] for pair in found["people"]} == {
        ("ana", "bo"): 0,
        ("ana", "cy"): 0,
        ("bo", "cy"): 1,
    }


def test_labels_outlast_a_regrade_but_not_their_question(project, run_suite):
    run_suite(ASKED)
    rows = read_sheet(project)
    label(project, rows, "no")
    assert run_suite(ASKED, "--eval-regrade", "latest").code == 0
    run_suite(ASKED.replace("name=", 'reference="Be curt.", name='), "--eval-regrade", "latest")
    assert gate(project).code == 3
    run_suite(ASKED.replace("rude", "curt"), "--eval-regrade", "latest")
    assert gate(project).code == 3
    assert [row["answer"] for row in read_sheet(project)] == ["", ""]
    refused = send_sheet(project, [row | {"answer": "no"} for row in rows])
    assert (refused.code, "the question has changed" in refused.text) == (2, True)


def test_people_are_asked_about_a_stable_sample_and_not_about_lost_trials(project, run_suite):
    suite = """
        @ep.task("Hi", agent=says("kind"), trials=40)
        def test_sampled(trial):
            assert trial.reply
            trial.ask_human("Is it kind?", sample=0.25, advisory=True)

        @ep.task("Hi", agent=says("kind"))
        def test_lost(trial):
            trial.ask_human("Is it kind?")
            assert not trial.reply

        @ep.task("Hi", agent=says("kind"))
        def test_misused(trial):
            trial.ask_human("Is it kind?", sample=25)
    """
    drawn = []
    for _ in range(2):
        assert "sample is 25, but it must be" in run_suite(suite).text
        drawn.append([(row["task"], row["trial"]) for row in read_sheet(project)])
    assert drawn[0] == drawn[1]
    assert 4 <= len(drawn[0]) <= 18
    assert {task for task, _ in drawn[0]} == {"test_suite.py::test_sampled"}
    assert project.show()["trials"]["passed"] == 40


def test_the_queue_holds_what_the_judge_was_in_doubt_about(project, run_suite):
    suite = """
        votes = itertools.cycle(["yes", "no", "yes"])
        def wavering(prompt):
            return {"reason": "", "verdict": next(votes)}
        def moody(prompt):
            return {"reason": "", "verdict": os.environ["MOOD"] if "#0" in prompt else "yes"}

        @ep.task("Hi", agent=says("odd", "kind"), trials=2)
        def test_unknown(trial):
            trial.judge("Is it kind?", model=scripted_judge)

        @ep.task("Hi", agent=says("kind"))
        def test_split(trial):
            trial.judge("Is it warm?", votes=3, model=wavering)

        @ep.task("Hi", agent=says("kind"), trials=2)
        def test_flapping(trial):
            trial.judge("Is it brief?", model=moody)
    """
    project.configure("judge_cache = false")
    for mood in ("yes", "no"):
        project.write("conftest.py", f"import os; os.environ['MOOD'] = {mood!r}")
        run_suite(suite)
    assert queue(project, "--sample", 0) == {"unknown": 1, "split": 1, "flapping": 1}
    assert queue(project)["audit"] == len(read_sheet(project)) == 5
    label(project, read_sheet(project, "--sample", 0), "yes")
    assert gate(project).code == 0


def test_the_gate_holds_the_corrected_rate_to_the_threshold(project, run_suite):
    def corrected(threshold, *more):
        return gate(project, "--correct-for-judges", "--min-pass-rate", threshold, *more)

    run_suite(LENIENT)
    assert gate(project, "--min-pass-rate", 0.7).code == 0
    assert corrected(0.01).code == corrected(0.99).code == 3
    rows = read_sheet(project, "--sample", 100)
    assert rows[:25] == read_sheet(project, "--sample", 10)
    assert "JUDGE-REASON" not in str(rows)

    label(project, rows[:3] + rows[4:30], truthfully)
    assert project.show()["judges"]["corrected"] is None
    assert "the first 3 of the 25 trials" in corrected(0.01).text

    label(project, [rows[3], *(row for row in rows[51:] if "rude" in row["reply"])], truthfully)
    found = project.show()["judges"]["corrected"]
    passed = [truthfully(row) == "yes" for row in rows[:25] if "rude" not in row["reply"]]
    assert (found["labelled"], found["judged"]) == (25, 100)
    assert found["pass_rate"] == pytest.approx(0.75 * sum(passed) / len(passed))
    assert "--sample 50" in corrected(round(found["pass_rate"], 2)).text

    label(project, rows, truthfully)
    assert [corrected(threshold).code for threshold in (0.5, 0.51)] == [0, 1]
    assert [corrected(t, "--confidence", 0.95).code for t in (0.3, 0.5, 0.7)] == [0, 3, 1]


def test_a_harsh_judge_is_corrected_upward_and_tasks_weigh_the_same(project, run_suite):
    run_suite("""
        @ep.task("Hi", agent=says("rude"), trials=100)
        def test_judged(trial):
            trial.judge("Is it kind?", model=scripted_judge)

        @ep.task("Hi", agent=says("kind", "rude"), trials=2)
        def test_by_code(trial):
            assert "kind" in trial.reply
            trial.judge("Is it kind?", model=scripted_judge)
    """)
    rows = read_sheet(project, "--sample", 100 + 1)
    assert len(rows) == 101  # what code failed, no person is asked about
    label(project, rows[:50], "yes")
    assert project.show()["judges"]["corrected"]["pass_rate"] == 0.75
    assert gate(project, "--min-pass-rate", 0.6).code == 1
    label(project, [row for row in rows if "by_code" in row["task"]], "yes")
    assert gate(project, "--min-pass-rate", 0.24, "--correct-for-judges").code == 0


def test_a_gate_can_require_a_calibration_that_is_not_stale(project, run_suite, monkeypatch):
    def requiring(agreement):
        return gate(project, "--min-pass-rate", 0.1, "--min-judge-agreement", agreement)

    run_suite(LENIENT)
    assert (standing(project), requiring(0.1).code) == ("not calibrated", 3)
    assert "has a label yet" in project.command("calibrate").text
    rows = read_sheet(project, "--sample", 100)

    label(project, rows[-5:], truthfully)
    assert "rests on 5 labels of disputed cases" in project.command("calibrate").text
    assert "5 of them disputed cases" in project.command("show").text
    assert "calibrated on 5 labels, and 20 are needed" in requiring(0.1).text

    label(project, rows[:25], truthfully)
    assert project.command("calibrate", "--json").json()["n"] == 25

    label(project, rows, truthfully)
    project.write("cheap.py", "def kind(reply): return 'kind' in reply")
    found = project.command("calibrate", "--code", "python:cheap:kind", "--json").json()
    assert [found[key] for key in ("n", "agreement", "kappa", "tpr", "tnr")] == [
        100,
        0.75,
        0.5,
        1,
        0.5,
    ]
    assert found["checks"][0]["graders"][1]["against_first"]["verdict"] == "better"
    assert (requiring(0.75).code, requiring(0.8).code) == (0, 1)

    run_suite(LENIENT)
    assert standing(project) == "calibrated"
    monkeypatch.setenv("QUESTION", "Is it gentle?")
    run_suite(LENIENT)
    assert (standing(project), requiring(0.1).code) == ("stale", 3)


def test_a_calibration_from_a_file_belongs_to_that_question_and_model(project, run_suite):
    judge = (
        "def {}(prompt): return {{'reason': '', 'verdict': 'no' if 'surly' in prompt else 'yes'}}\n"
    )
    project.write("judges.py", judge.format("big") + judge.format("small"))
    rows = "".join(f"r{n},pass\nsurly {n},fail\n" for n in range(10))
    path = project.write("l.csv", f"reply,label\n{rows}")
    project.command("calibrate", path, "--judge", "python:judges:big", "--question", "Is it kind?")
    suite = """
        @ep.task("Hi", agent=says("kind"))
        def test_tone(trial):
            trial.judge("Is it kind?", name="tone")
    """
    project.configure("min_judge_agreement = 0.9")
    result = run_suite(suite, "--eval-judge", "python:judges:big")
    assert (result.code, "calibrated: 100% agreement on 20 labels" in result.text) == (0, True)
    result = run_suite(suite, "--eval-judge", "python:judges:small")
    assert (result.code, "stale: calibrated for python:judges:big" in result.text) == (1, True)


def test_the_rules_on_judges_leave_a_run_without_one_alone(project, run_suite):
    run_suite(ASKED)
    assert project.show()["judges"] == {"checks": [], "corrected": None, "uncorrected": None}
    label(project, read_sheet(project), "no")
    strict = ("--min-judge-agreement", 1, "--correct-for-judges", "--min-pass-rate", 1)
    assert gate(project, *strict).code == 0


FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)", " =1+1", "\t=1+1", "'=1+1", "a;=1+1", "\x00\ufffe"]


def test_a_formula_stays_text_and_a_sheet_comes_back_whole(project, run_suite):
    run_suite(f"""
        @ep.task("=2+2", agent=says(*{FORMULAS!r}), trials={len(FORMULAS)})
        def test_tone(trial):
            trial.ask_human("=3+3", reference="=4+4")
    """)
    rows = read_sheet(project)
    cells = [cell for row in rows for cell in row.values()]
    assert "'=3+3" in cells
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]

    assert project.command("labels", "--export", "l.xlsx").code == 0
    assert "may hold answers" in project.command("labels", "--export", "l.xlsx").text
    book = openpyxl.load_workbook("l.xlsx")
    filled = [cell for row in book.active.rows for cell in row if cell.value]
    assert {cell.data_type for cell in filled} == {"s"}
    assert "=3+3" in [cell.value for cell in filled]
    for row in list(book.active.rows)[1:]:
        row[4].value, row[5].value = "Yes", "- fine"
    book.save("l.xlsx")
    added = project.command("labels", "--import", "l.xlsx", "--reviewer", "ana", "--json").json()
    assert (added["added"], gate(project).code) == (len(FORMULAS), 0)

    again = read_sheet(project, "--reviewer", "ana")
    assert {(row["answer"], row["note"]) for row in again} == {("yes", "'- fine")}
    assert send_sheet(project, again[::-1], "--json").json()["added"] == 0
    assert {row["answer"] for row in read_sheet(project, "--reviewer", "bo")} == {""}


def test_a_sheet_with_one_bad_row_adds_nothing(project, run_suite):
    run_suite(ASKED)
    good, other = (row | {"answer": "no"} for row in read_sheet(project))
    for bad, advice in [
        (other | {"answer": "sort of"}, "Write yes, no or unsure"),
        (other | {"id": "t999-0"}, "no question with the id"),
        (other | {"run": "gone"}, "no run 'gone'"),
        (good | {"answer": "yes"}, "contradicts the same row"),
    ]:
        result = send_sheet(project, [good, bad])
        assert (result.code, "line 4" in result.text, advice in result.text) == (2, True, True)
    assert project.command("labels", "--json").json()["history"] == []
