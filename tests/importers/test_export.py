import json
import random
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.damage import damaged

from evalpyramid._records.evidence import Call, Evidence, Failure, Step, ToolSpec, Turn, Usage
from evalpyramid._records.grades import CheckResult, Judgement, Label, Vote, decide_outcome
from evalpyramid._records.runs import Grading, Policy, Problem, RunRecord, TaskRecord, TrialRecord
from evalpyramid._records.values import encode, missing
from evalpyramid._store.store import Store

CREATED = "2025-01-31T10:00:00+00:00"
SUITE = """
    import datetime, decimal
    from dataclasses import dataclass, field
    import evalpyramid as ep

    @dataclass
    class Shop:
        paid: set = field(default_factory=set)

        @ep.tool
        def refund(self, order: int) -> dict:
            self.paid.add((order, decimal.Decimal("49.00")))
            return {1: datetime.date(2025, 1, 31)}

    def agent(message, tools):
        tools.refund(order=42)
        return "Refunded \\u2028 é"

    @ep.task("Refund me.", agent=agent, env=Shop, trials=2)
    def test_refund(trial):
        assert trial.state.paid == {(42, decimal.Decimal("49.00"))}
"""

words = st.text(max_size=6)
keys = st.one_of(words, st.just("$type"), st.integers(), st.tuples(st.integers()))
scalars = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), words, st.binary(max_size=3)),
    *(st.dates(), st.decimals(allow_nan=False), st.frozensets(keys, max_size=2)),
)
values = st.just(missing("lost")) | st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys, inner),
    max_leaves=3,
).map(encode)
seconds = st.none() | st.floats(0, 100)


def some(kind, /, **fields):
    return st.lists(st.builds(kind, **fields), max_size=2)


usages = some(Usage, input_tokens=st.integers(0, 999), cost_usd=seconds)
evidences = st.builds(
    Evidence,
    turns=some(Turn, message=values, reply=values),
    calls=some(Call, name=words, arguments=values, result=values, error=st.none() | words),
    steps=some(Step, kind=st.just("thought"), content=values),
    tools=some(ToolSpec, name=words, schema=st.none() | st.just({"type": "object"})),
    usage=usages,
    state=values,
    seconds=seconds,
    error=st.sampled_from([None, None, Failure("provider", "crash", "504")]),
    metadata=st.dictionaries(words, values, max_size=1),
)
judgements = st.builds(Judgement, words, votes=some(Vote, answer=values), usage=usages)
checks = some(
    CheckResult,
    name=st.just("polite"),
    grader=st.sampled_from(["code", "judge", "human"]),
    message=words,
    judgement=st.none() | judgements,
)
labels = some(Label, trial=st.just(0), check=st.just("polite"), reviewer=words)
attempts = st.lists(st.tuples(evidences, st.none() | checks, labels), max_size=2)
runs = st.dictionaries(words, st.lists(attempts, min_size=1, max_size=2), min_size=1, max_size=2)


def fill(store, tasks):
    store.runs.add(RunRecord("r1", CREATED, "nightly", commit="abc", partial="-k refund", seed=3))
    problems = [Problem("test_x.py", "assert 1 == 2")]
    store.runs.add_grading("r1", Grading(CREATED, Policy(0.5), finished=True, problems=problems))
    for task, trials in tasks.items():
        store.runs.save_tasks("r1", [TaskRecord(task, len(trials), severity="high", tags=["t"])])
        for number, tries in enumerate(trials, 1):
            for attempt, (evidence, results, said) in enumerate(tries, 1):
                who = evidence.error and evidence.error.who
                grade = None if results is None else decide_outcome(results, who)
                trial = store.trials.add("r1", TrialRecord(task, number, evidence, grade, attempt))
                store.labels.add(replace(label, trial=trial.id) for label in said)


def contents(folder):
    with Store(folder) as store:
        trials = list(store.trials.of_run("r1", superseded=True))
        return store.runs.tasks("r1"), store.runs.grading("r1"), trials, store.labels.of_run("r1")


def figures(project):
    """The advice among the gate's reasons differs, since an imported run cannot be resumed."""
    shown = project.show()
    shown["gate"]["reasons"] = [reason.split(". To ")[0] for reason in shown["gate"]["reasons"]]
    return {key: value for key, value in shown.items() if key != "run"}


@pytest.fixture
def move(project, monkeypatch, tmp_path_factory):
    """Switch to a new, empty store."""

    def move():
        folder = tmp_path_factory.mktemp("store")
        monkeypatch.setenv("EVALPYRAMID_STORE", str(folder))
        return folder

    return move


def write(project, lines):
    return project.write("run.jsonl", "".join(json.dumps(line) + "\n" for line in lines))


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
@given(runs)
def test_export_then_import_loses_nothing(project, move, tasks):
    with Store(first := move(), create=True) as store, store.transaction():
        fill(store, tasks)
    lines, shown = project.export(), figures(project)
    assert len(lines) == shown["trials"]["planned"]
    assert sum(line["passed"] is True for line in lines) == shown["trials"]["passed"]
    second = move()
    assert project.command("import", write(project, lines)).code == 0
    assert contents(second) == contents(first)
    assert figures(project) == shown


def test_a_real_run_is_graded_again_from_its_export(project, move):
    project.write("test_shop.py", SUITE)
    project.pytest()
    lines = project.export()
    assert lines[0]["calls"][0]["result"] == {"1": "2025-01-31"}
    assert str(project.path) not in json.dumps(lines[0]["run"])
    move()
    project.command("import", write(project, lines), "--name", "moved")
    options = '"Refund me.", agent=agent, env=Shop, trials=2'
    project.write("test_shop.py", SUITE.replace(options, 'recorded="moved"'))
    assert project.pytest().code == 0


@pytest.fixture
def sequential(project):
    project.write("test_shop.py", SUITE)
    project.pytest("--eval-confidence", "0.9", "--eval-min-pass-rate", "0.5")
    return project.export()


def test_a_sequential_run_keeps_its_launches(project, sequential):
    shown = figures(project)
    assert all(line["launch"] for line in sequential)
    assert project.command("import", write(project, sequential[::-1])).code == 0
    assert figures(project) == shown
    assert "lacks some trials" in project.command("import", write(project, sequential[:-1])).text


def test_a_damaged_export_gives_our_error_or_a_run_that_every_command_reads(project, sequential):
    chance, codes = random.Random(11), set()
    for _ in range(80):
        lines = [damaged(sequential[0], chance), *sequential[1:]]
        result = project.command("import", write(project, lines))
        codes.add(result.code)
        if result.code == 0:
            for command in (["show"], ["show", "--trial", "1"], ["export"], ["runs"]):
                assert project.command(*command).code == 0
    assert codes == {0, 2}


@pytest.fixture
def lines(project):
    project.command("import", project.write("t.csv", "task,passed\na,1\na,0\nb,0\n"))
    return project.export()


def test_dropping_lines_cannot_raise_the_pass_rate(project, lines):
    project.command("import", write(project, lines[:1]))
    counts = {"planned": 3, "passed": 1, "failed": 0, "errored": 0, "pending": 2}
    assert project.show()["trials"] == counts


def test_an_export_without_its_first_line_is_marked_partial(project, lines):
    assert project.command("import", write(project, lines[1:])).code == 0
    assert "without its first line" in project.command("show").text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"evalpyramid": 3}, "Upgrade evalpyramid"),
        ({"passed": True}, "its checks say failed"),
        ({"trial": 1}, "repeated or belongs to another run"),
        ({"attempts": [{"attempt": 1}]}, "attempts.0.evidence"),
    ],
)
def test_a_changed_line_is_refused_and_nothing_is_stored(project, lines, change, message):
    result = project.command("import", write(project, [lines[0], lines[1] | change]))
    assert (result.code, "line 2" in result.text, message in result.text) == (2, True, True)
    assert len(project.command("runs", "--json").json()) == 1


def test_an_export_cannot_say_where_pytest_is_started(project, lines):
    lines[0]["run"] |= {"origin": "pytest", "root": "/elsewhere", "arguments": ["-p", "x"]}
    project.command("import", write(project, lines))
    with Store(project.path / ".evalpyramid") as store:
        run = store.runs.get("latest")
    assert (run.origin, run.root, run.arguments) == ("import", None, ["run.jsonl"])
