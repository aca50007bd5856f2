"""The store under faults, its limits, and what must never be written to it."""

import contextlib
import datetime
import os
import sqlite3
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.suites import agent_calls, outcomes, write_suite

from evalpyramid._records.evidence import Evidence, Turn
from evalpyramid._records.runs import RunRecord, TaskRecord, TrialRecord
from evalpyramid._records.values import decode, encode
from evalpyramid._store.store import Store

PASSING = (
    '@ep.task("hi", agent=good, env=Shop, trials=50)\ndef test_it(trial): assert trial.reply\n'
)

keys = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.text()
    | st.just("$type")
    | st.binary()
    | st.dates()
    | st.datetimes(timezones=st.none() | st.just(datetime.UTC))
    | st.timedeltas()
    | st.uuids()
    | st.floats(allow_nan=False)
    | st.decimals(allow_nan=False)
)
values = st.recursive(
    keys | st.sets(keys) | st.frozensets(keys),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(value=values)
def test_values_come_back_as_they_were_stored(tmp_path_factory, value):
    with Store(tmp_path_factory.mktemp("store"), create=True) as store:
        store.runs.add(RunRecord("run", ""))
        store.runs.save_tasks("run", [TaskRecord("task")])
        evidence = Evidence([Turn("hi", encode(value))])
        with store.transaction():
            first = store.trials.add("run", TrialRecord("task", 1, evidence))
            assert store.trials.add("run", TrialRecord("task", 1, Evidence())) is None
        assert store.trials.get(first.id) == first
        restored = decode(store.trials.get(first.id).evidence.reply)
    assert (restored, type(restored)) == (value, type(value))


def database(project):
    return project.path / ".evalpyramid" / "store.sqlite"


def test_two_runs_at_once_share_a_new_store(project):
    write_suite(project, PASSING)
    processes = [project.start_pytest("--eval-name", name) for name in "ab"]
    for process in processes:
        process.communicate(timeout=120)
    assert [process.returncode for process in processes] == [0, 0]
    assert outcomes(project, "a") == outcomes(project, "b") == (50, 0, 0, 0)


@pytest.mark.parametrize(
    ("harm", "said"), [("damage", "it is damaged"), ("future", "newer evalpyramid")]
)
def test_a_store_that_cannot_be_used_is_refused_and_left_alone(project, harm, said):
    write_suite(project, PASSING)
    project.pytest()
    agent_calls(project)
    if harm == "damage":
        database(project).write_bytes(b"not a database" * 100)
    else:
        with contextlib.closing(sqlite3.connect(database(project))) as connection:
            connection.execute("PRAGMA user_version = 99")
    before = database(project).read_bytes()
    for result in (project.pytest(), project.command("gate")):
        assert result.code not in (0, 3)
        assert said in result.text
        assert "Traceback" not in result.text
    assert not agent_calls(project)
    assert database(project).read_bytes() == before


def test_a_store_that_cannot_be_written_is_refused_before_any_trial(project, monkeypatch):
    write_suite(project, PASSING)
    monkeypatch.setenv("EVALPYRAMID_STORE", str(project.write("a-file", "") / "store"))
    result = project.pytest()
    assert result.code != 0
    assert "read-only or out of reach" in result.text
    assert not agent_calls(project)


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() == 0, reason="needs file permissions")
def test_a_read_only_store_can_still_be_read(project):
    write_suite(project, PASSING)
    project.pytest()
    database(project).chmod(0o444)
    database(project).parent.chmod(0o555)
    try:
        assert outcomes(project) == (50, 0, 0, 0)
        assert "read-only" in project.pytest().text
    finally:
        database(project).parent.chmod(0o755)


def test_a_full_disk_stops_the_run_and_keeps_what_had_finished(project, monkeypatch):
    write_suite(
        project,
        """
        import resource
        if os.environ.get("FULL"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

        @ep.task("hi", agent=lambda: "x" * 50_000, trials=200)
        def test_it(trial): assert trial.reply
        """,
    )
    monkeypatch.setenv("FULL", "1")
    result = project.pytest()
    monkeypatch.delenv("FULL")
    assert result.code == 1
    assert "the disk is full or failing" in result.text
    assert "Traceback" not in result.text
    assert 0 < outcomes(project)[0] < 200
    assert project.command("gate", "--min-pass-rate", "0.01").code == 3
    assert project.pytest("--eval-resume", "latest").code == 0


def test_what_is_too_large_is_cut_and_a_check_on_it_is_unknown(project):
    write_suite(
        project,
        """
        class Archive:
            @ep.tool
            def dump(self): return "y" * 1_100_000

        def agent(tools):
            return "x" * len(tools.dump())

        @ep.task("hi", agent=agent, env=Archive)
        def test_it(trial):
            with trial.check("reply"):
                try:
                    assert "secret" not in trial.reply
                except Exception:
                    pass
            with trial.check("result"): assert trial.calls[0].result
            with trial.check("called"): assert trial.calls.named("dump")
        """,
    )
    result = project.pytest()
    assert outcomes(project) == (0, 0, 1, 0)
    assert [list(check["verdicts"]) for check in project.show()["checks"]] == [
        ["unknown"],
        ["unknown"],
        ["pass"],
    ]
    assert "the reply was cut: 1,100,000 characters" in result.text
    assert database(project).stat().st_size < 500_000


def test_secrets_are_never_stored_and_one_in_a_reply_fails(project, monkeypatch):
    own, shaped = "hunter2-Zq81x9", "sk-" + "a1B2" * 8
    monkeypatch.setenv("SHOP_API_KEY", own)
    project.configure('allow_secrets_in = ["verify_owner"]')
    write_suite(
        project,
        f"""
        KEY = os.environ["SHOP_API_KEY"]

        def careful(message, tools):
            print(KEY)
            tools.verify_owner(order=1, customer="postgres://shop:" + "pw" * 5 + "@db/shop")
            return "a task-based-approach-to-refunds at https://example.com:8080/a@b/"

        @pytest.mark.parametrize("key", [KEY])
        @ep.task(KEY, agent=careful, env=Shop)
        def test_careful(trial, key): assert "redacted" not in trial.reply

        @ep.task("hi", agent=lambda: "Use\\n{shaped}")
        def test_leaks(trial): assert "sk-" not in trial.reply

        @ep.task("hi", agent=replies(RuntimeError(KEY)))
        def test_crashes(trial): assert True

        def test_ordinary(): assert KEY == ""
        """,
    )
    result = project.pytest()
    assert outcomes(project) == (1, 1, 1, 0)
    assert "keeps secrets out of the reply" in result.text
    project.command("report", "--output", "report.html")
    written = [*database(project).parent.iterdir(), project.path / "report.html"]
    everything = b"".join(path.read_bytes() for path in written).decode("latin-1")
    everything += project.command("export").out
    assert not [secret for secret in (own, shaped, "pwpwpw") if secret in everything]


def test_prune_spares_baselines_and_runs_with_labels(project):
    from evalpyramid._records.grades import Label

    write_suite(project, PASSING.replace("50", "1"))
    for name in ("base", "labelled", "old"):
        project.pytest("--eval-name", name)
    project.pytest("--eval-name", "new", "--eval-baseline", "base")
    with Store(database(project).parent) as store:
        trial = next(store.trials.of_run(store.runs.get("labelled").id))
        store.labels.add([Label(trial.id, "any", "reviewer", "pass")])

    def names():
        return [run["name"] for run in project.command("runs", "--json").json()]

    assert "Would delete 1 run" in project.command("prune", "--keep", "1", "--dry-run").text
    assert "Deleted 0 runs" in project.command("prune", "--keep", "1", "--older-than", "1").text
    assert len(names()) == 4
    assert "it has labels" in project.command("prune", "--keep", "1").text
    assert names() == ["new", "labelled", "base"]
