import datetime
import gzip
import json

import openpyxl
import pytest
from support.saved_forms import FORMS, save

ROWS = [
    ["task_id", "trial", "passed", "note"],
    ["007", "0", "1", "Café, “fine”\nreally"],
    ["007", "1", "FALSE", ""],
    ["7", "0", "yes", ""],
    ["7", "1.0", "PASS", ""],
    ["no", "0", "1,0", ""],
    ["no", "1", "0.0", ""],
]
AGENTS = "config,task,run,passed\n" + "".join(
    f"{agent},t,{run},{int(agent == 'a')}\n" for agent in ("a", "b") for run in (1, 2, 3)
)


def outcomes(project, run="latest"):
    return [(line["task"], line["trial"], line["outcome"]) for line in project.export(run)]


def run_count(project):
    listed = project.command("runs", "--json")
    return len(listed.json()) if listed.code == 0 else 0


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_form_gives_the_same_outcomes(project, form):
    assert project.command("import", save(project.path, form, ROWS)).code == 0
    assert outcomes(project) == [
        ("007", 1, "passed"),
        ("007", 2, "failed"),
        ("7", 1, "passed"),
        ("7", 2, "passed"),
        ("no", 1, "passed"),
        ("no", 2, "failed"),
    ]


def test_an_error_or_a_blank_never_passes_and_stays_in_the_count(project):
    table = project.write("t.csv", "Test Case,Result\na,pass\na,timeout\na,\nb,N/A\nTotal,1\n")
    result = project.command("import", table)
    assert "2 rows with no outcome" in result.text
    assert "Left out the totals" in result.text
    counts = {"planned": 4, "passed": 1, "failed": 0, "errored": 1, "pending": 2}
    assert project.show()["trials"] == counts


def test_task_names_that_look_alike(project):
    table = project.write("t.csv", "task,passed\ncaf\u00e9,1\ncafe\u0301,1\nCAFÉ,1\n```\n")
    assert "'café' and 'CAFÉ' are counted as two tasks" in project.command("import", table).text
    assert [task["trials"] for task in project.show()["tasks"]] == [2, 1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("task,trials,passed\na,10,1\n", "line 2: trials is '10', which sums up several trials"),
        ("a,1,1\nb,1,0\n", "line 1, has no column 'task'"),
    ],
)
def test_a_table_of_another_shape_is_refused(project, table, message):
    assert message in project.command("import", project.write("t.csv", table)).text


def test_a_critical_row_blocks(project):
    project.command("import", project.write("t.csv", "task,ok,critical\na,1,\nb,1,\nc,0,yes\n"))
    assert project.command("gate", "--min-pass-rate", "0.5").code == 1


def test_a_score_needs_a_threshold(project):
    table = project.write("t.csv", "task;score\na;0,85\nb;0,5\n")
    refused = project.command("import", table)
    assert (refused.code, "line 2: score is '0,85'" in refused.text) == (2, True)
    assert project.command("import", table, "--min-score", "0.8").code == 0
    assert outcomes(project) == [("a", 1, "passed"), ("b", 1, "failed")]


def figures(project, path):
    """What the import said, and each trial's one figure."""
    result = project.command("import", path)
    found = []
    for line in project.export():
        evidence = line["attempts"][0]["evidence"]
        usage = (evidence["usage"] or [{}])[0]
        each = evidence["seconds"], usage.get("cost_usd"), usage.get("input_tokens")
        found.append(next((figure for figure in each if figure is not None), None))
    return result.text, found


@pytest.mark.parametrize(
    ("delimiter", "column", "cells", "expected"),
    [
        (",", "cost_usd", ["$0.012", "$1,200", "USD 2", "1.5¢"], [0.012, 1200, 2, 0.015]),
        (";", "Cost ($)", ["0,012 $", "1.200 $", "N/A"], [0.012, 1200, None]),
        (",", "input_tokens", ["1,200", "2,000", "85", "1.2k"], [1200, 2000, 85, 1200]),
        (",", "input_tokens", ["2,000"], [2000]),
        (";", "Prompt tokens", ["1.200", "2.000", "1 200 tokens"], [1200, 2000, 1200]),
        (",", "latency_s", ["1.200", "850 ms", "2 min", "0:01:30.5"], [1.2, 0.85, 120, 90.5]),
        (",", "Latency (ms)", ["850", "1.5s"], [0.85, 1.5]),
        (",", "duration_ms", ["850"], [0.85]),
        (",", "cost", ["0,012 €"], "is in '€'"),
        (",", "Cost (€)", ["0.012"], "is in '€'"),
        (",", "Cost €", ["0.012"], "is in '€'"),
        (",", "cost_cad", ["$1"], "is in 'cad'"),
        (",", "cost", ["<$0.01"], "is not a number"),
        (",", "cost", ["-1"], "is negative"),
        (",", "latency", ["850"], "has no unit"),
        (",", "seconds", ["1:30"], "is not a number"),
        (",", "input_tokens", ["1.5"], "is a fraction"),
        (",", "input_tokens", ["2.000"], "could mean 2000"),
        (",", "total_tokens", ["120"], "Tokens are unknown"),
    ],
)
def test_a_figure_is_right_or_unknown_with_a_note(project, delimiter, column, cells, expected):
    rows = [("task", "passed", column), *(("a", "1", f'"{cell}"') for cell in cells)]
    said, found = figures(project, project.write("t.csv", "\n".join(map(delimiter.join, rows))))
    if isinstance(expected, str):
        assert (found, expected in said) == ([None], True)
    else:
        assert (found, "unknown in" in said) == (expected, False)


@pytest.mark.parametrize(
    ("column", "cells", "shown_as", "expected", "note"),
    [
        ("input_tokens", ["1.200", "15.300", 85], "General", [1200, 15300, 85], ""),
        ("seconds", [1.234, "0,5"], "General", [1.234, 0.5], ""),
        ("seconds", [datetime.timedelta(hours=25, seconds=1)], "[h]:mm:ss", [90001], ""),
        ("cost", [0.012], "[$$-409]#,##0.000", [0.012], ""),
        ("cost", [0.012], "#,##0.00\\ [$€-407]", [None], "is in '€'"),
        ("cost", ["#DIV/0!"], "General", [None], "holds the spreadsheet error"),
    ],
)
def test_a_workbooks_figures(project, column, cells, shown_as, expected, note):
    book = openpyxl.Workbook()
    book.active.append(["task", "passed", column])
    for row, cell in enumerate(cells, 2):
        book.active.append(["a", 1, cell])
        book.active.cell(row, 3).number_format = shown_as
    book.save(project.path / "t.xlsx")
    said, found = figures(project, "t.xlsx")
    assert (found, note in said, "unknown in" in said) == (expected, True, bool(note))


def test_agents_are_never_merged(project):
    for table in (AGENTS, "model,task,passed\na,t,1\nb,t,0\n"):
        result = project.command("import", project.write("t.csv", table))
        assert result.code == 2
        assert f"--where {table.split(',')[0]}=a" in result.text
    assert run_count(project) == 0


def test_where_selects_rows(project):
    table = project.write("t.csv", AGENTS)
    project.command("import", table, "--where", "config=b", "--where", "Run=1,3")
    assert outcomes(project) == [("t", 1, "failed"), ("t", 2, "failed")]
    project.command("import", table, "--where", "config=a", "--where", "run=1", "--where", "run=2")
    assert outcomes(project) == [("t", 1, "passed"), ("t", 2, "passed")]
    for where, message in [
        ("confg=a", "Did you mean 'config'"),
        ("config=c", "No row has config='c'"),
        ("config", "COLUMN=VALUE"),
        ("config=a,b", "are both trial 1 of task"),
    ]:
        result = project.command("import", table, "--where", where)
        assert (result.code, message in result.text) == (2, True)


def test_importing_twice_stores_once_and_makes_it_the_latest(project):
    first = project.write("first.csv", "task,passed\na,1\n")
    project.command("import", first, first)
    project.command("import", project.write("second.csv", "task,passed\nb,1\n"))
    again = project.command("import", project.write("copy.csv", first.read_text()), "--name", "n")
    assert (again.code, "already" in again.text) == (0, True)
    assert run_count(project) == 2
    assert outcomes(project) == outcomes(project, "n") == [("a", 1, "passed")]


def test_a_failed_import_stores_nothing(project):
    good = project.write("good.csv", "task,passed\na,1\n")
    bad = project.write("bad.csv", "task,passed\nb,1\nc,maybe\n")
    result = project.command("import", good, bad)
    assert (result.code, "bad.csv, line 3: passed is 'maybe'" in result.text) == (2, True)
    assert run_count(project) == 0


def test_gzip_is_read_within_a_limit(project):
    path = project.path / "t.jsonl.gz"
    path.write_bytes(gzip.compress(json.dumps({"task": "a", "passed": True}).encode()))
    assert project.command("import", path).code == 0
    path.write_bytes(gzip.compress(bytes(70 * 2**20)))
    assert "expands past the limit" in project.command("import", path).text


def test_a_check_on_what_the_table_lacks_is_unknown(project):
    table = project.write("t.csv", "task,passed,reply,expected\na,0,42,42\nb,1,41,42\n")
    project.command("import", table, "--name", "table")
    project.write(
        "test_it.py",
        """
        import evalpyramid as ep

        @ep.task(recorded="table")
        def test_reply(trial):
            assert trial.reply == trial.case["expected"]

        @ep.task(recorded="table")
        def test_calls(trial):
            assert not trial.calls.named("refund")
        """,
    )
    assert project.pytest().code == 1
    assert [outcome for *_, outcome in outcomes(project)] == [
        *("passed", "failed"),
        *("errored", "errored"),
    ]


def test_rows_that_sum_up_others_are_no_trials_and_a_failure_is_never_dropped(project):
    for rows, tasks in [
        ("a,1 b,0 Total,1 Average,50%", "a b"),
        ("a,1 b,0 Subtotal,1 c,1 d,1 Subtotal,2 Total,3", "a b c d"),
        ("a,1 subtotal,0 total,0", "a subtotal"),
        ("a,1 total,0", "a total"),
        ("a,0 total,1 total,1", "a total total"),
    ]:
        table = project.write("t.csv", "\n".join(["task,passed", *rows.split()]))
        assert project.command("import", table).code == 0
        assert [task for task, _, _ in outcomes(project)] == tasks.split(), rows


def test_a_mark_on_another_scale_than_the_scores_is_never_silent(project):
    for table, mark, code, said in [
        ("Score (%)\na,85\nb,1", 0.8, 2, "Give --min-score 80"),
        ("Score (%)\na,85\nb,1", 80, 0, "1 passed, 1 failed"),
        ("Score (%)\na,0.85\nb,0.01", 0.8, 0, "1 passed, 1 failed"),
        ("score\na,85%\nb,1%", 80, 2, "Give --min-score 0.8"),
        ("score\na,85%\nb,5", 0.8, 2, "stands among percentages"),
        ("score\na,0\nb,12", 0.8, 2, "line 3: score is 12, but --min-score is 0.8"),
        ("score\na,1.1\nb,0.2", 0.8, 0, "1 passed, 1 failed"),
    ]:
        path = project.write("t.csv", f"task,{table}\n")
        result = project.command("import", path, "--min-score", mark)
        assert (result.code, said in " ".join(result.text.split())) == (code, True), result.text


def test_a_unit_of_time_in_a_cells_format_counts(project):
    book = openpyxl.Workbook()
    book.active.append(["task", "passed", "seconds"])
    for row, shown in enumerate(['#,##0 "ms"', r'0\ "h"', '0.0,"s"', "0"], 2):
        book.active.append([f"t{row}", 1, 1500])
        book.active.cell(row, 3).number_format = shown
    book.save(project.path / "t.xlsx")
    project.command("import", project.path / "t.xlsx")
    seconds = [line["attempts"][0]["evidence"]["seconds"] for line in project.export()]
    assert seconds == [1.5, 1500 * 3600, 1500, 1500]


def test_a_store_that_pytest_would_not_find_is_named(project, monkeypatch, tmp_path_factory):
    top = tmp_path_factory.mktemp("repository")
    (top / ".git").mkdir()
    (top / "evals").mkdir()
    monkeypatch.chdir(top / "evals")
    table = project.write("t.csv", "task,passed\na,1\n")
    assert f"put an empty pytest.ini in {top}" in project.command("import", table).text
    (top / "pytest.ini").touch()
    assert "pytest.ini" not in project.command("import", table).text
