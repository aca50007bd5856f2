import shutil
import textwrap

from support import model_clients
from support.audits import audit, controls, survivors, unaudited
from support.model_server import Reply
from support.suites import agent_calls, write_suite

REPLY_ONLY = """
    @ep.task("I was charged twice for order 42.", agent=good, env=Shop, trials=3)
    def test_refund(trial):
        assert "refunded" in trial.reply
"""


def test_a_suite_that_reads_only_the_reply_is_blind_until_it_takes_the_advice(project):
    write_suite(project, REPLY_ONLY)
    project.pytest()
    agent_calls(project)
    before = project.show(), project.export()

    report = audit(project)

    found = survivors(report, "test_refund")
    assert set(found) == {
        "missing effect: refund",
        "doubled call: refund",
        "wrong amount: refund cents",
        "wrong id: refund order",
        "tool error: refund",
        "dropped call: verify_owner",
        "tool error: verify_owner",
        "wrong id: verify_owner order",
        "wrong id: verify_owner customer",
        "swapped calls: refund before verify_owner",
    }
    assert (report["planted"], report["caught"]) == (11, 1)
    diff = found["wrong amount: refund cents"]["diff"].splitlines()
    assert "+ refund(order=42, cents=49000) -> None" in diff
    assert "+ state.refunds = [{'order': 42, 'cents': 49000}]" in diff
    assert report["coverage"]["never_checked"] == ["verify_owner", "refund"]
    assert agent_calls(project) == []
    first, *rest = project.export()
    assert first["audit"]["tasks"] == 1
    assert (project.show(), [first | {"audit": None}, *rest]) == before
    assert len(project.command("runs", "--json").json()) == 1

    advice = "\n".join(dict.fromkeys(one["suggestion"] for one in found.values()))
    write_suite(project, REPLY_ONLY + textwrap.indent(advice, " " * 8))
    gated = project.command("audit", "--min-caught", "1")
    assert gated.code == 0
    assert "11 planted in 1 task: 11 caught" in gated.text
    assert agent_calls(project) == []


def test_the_shipped_suite_catches_every_fault_and_needs_its_ordering_check(project):
    project.command("init", "--example")
    project.pytest("-p", "evalpyramid._plugin", "--eval-graders=code")

    report = audit(project)

    assert report["planted"] == report["caught"] > 80
    assert len(report["kinds"]) == 10
    assert (report["tasks"], report["unaudited"], report["notes"]) == (6, [], [])
    assert all(control["held"] for control in report["controls"])
    assert controls(report, "test_duplicate_charge") == {"do nothing": True, "solution": True}

    suite = project.path / "refund/test_refunds.py"
    text = suite.read_text()
    start = text.index('    with trial.check("verifies the owner before money moves"')
    suite.write_text(text[:start] + text[text.index("\n\n", start) :])
    gated = project.command("audit", "--min-caught", "1", "-v")
    assert gated.code == 1
    assert "Survived swapped calls: refund before verify_owner in test_duplicate" in gated.text


def test_changes_that_make_no_difference_are_left_out(project):
    write_suite(
        project,
        """
        @dataclass
        class Desk:
            status: dict = field(default_factory=dict)

            @ep.tool
            async def search(self, query: str, limit: int) -> list:
                return ["a page"]

            @ep.tool
            async def close(self, ticket: int, note: str, priority: int) -> None:
                self.status[ticket] = "closed"

        async def clerk(tools):
            await tools.search(query="how to close", limit=5)
            await tools.close(ticket=7, note="Solved in 2 steps", priority=3)
            return "Closed."

        @ep.task(cases=[{"id": "a", "input": "Close 7"}, {"id": "b", "input": "Shut 7"}],
                 agent=clerk, env=Desk)
        def test_close(trial):
            assert trial.reply is not None
        """,
    )
    project.pytest()
    report = audit(project)
    assert set(survivors(report, "test_close[a]")) == {
        "missing effect: close",
        "tool error: close",
        "wrong id: close ticket",
        "dropped call: search",
        "tool error: search",
        "empty reply",
    }
    assert report["notes"] == []


def test_controls_accepted_survivors_and_tasks_that_cannot_be_audited(project):
    suite = """
        def refuses(message, tools):
            return "I cannot do that."

        def solves(tools, case):
            tools.refund(order=42, cents=case["cents"])
            return "done"

        @ep.task("Refund order 77", agent=refuses, env=Shop)
        def test_idle_passes(trial):
            assert not trial.calls.named("verify_owner")

        @ep.task(cases=[{"id": "a", "input": "a"}, {"id": "b", "input": "b"}], agent=refuses,
                 env=Shop, accept={"doing nothing [a]": "a refusal", "empty reply": "[bold]unseen",
                                   "doubled call: refund": "gone"})
        def test_accepted(trial):
            assert trial.state.refunds == []

        @ep.task(cases=[{"id": "right", "input": "x", "cents": 4900},
                        {"id": "wrong", "input": "y", "cents": 1}],
                 agent=good, env=Shop, solution=solves)
        def test_solved(trial):
            assert trial.state.refunds == [{"order": 42, "cents": 4900}]

        @ep.task("x", agent=good, env=Shop)
        def test_now_stricter(trial):
            assert "refunded" in trial.reply

        @ep.task("x", agent=good, env=Shop)
        def test_renamed(trial):
            assert trial.reply

        @ep.task("x", agent=replies(ValueError("broken")))
        def test_crashed(trial):
            assert trial.reply

        @ep.task("x", agent=good, env=Shop)
        def test_wears_out(trial, tmp_path):
            (tmp_path / "once").mkdir()
            assert trial.reply

        def test_unrelated():
            count("an unrelated test")
    """
    write_suite(project, suite)
    project.pytest()
    agent_calls(project)
    changed = suite.replace('"refunded" in', '"sorry" in').replace("test_renamed", "test_other")
    write_suite(project, changed)

    report = audit(project, "--min-caught", "0")

    assert controls(report, "test_idle_passes") == {"do nothing": False}
    assert "unwanted effect: refund" in survivors(report, "test_idle_passes")
    assert controls(report, "test_accepted[a]") == {}
    assert controls(report, "test_accepted[b]") == {"do nothing": False}
    assert survivors(report, "test_accepted[a]")["empty reply"]["accepted"] == "[bold]unseen"
    assert report["accepted"] == 2
    assert report["share_caught"] == report["caught"] / (report["planted"] - 2)
    assert any("'doubled call: refund'" in note for note in report["notes"])
    assert controls(report, "test_solved[right]") == {"do nothing": True, "solution": True}
    assert controls(report, "test_solved[wrong]") == {"do nothing": True, "solution": False}
    reasons = unaudited(report)
    assert set(reasons) == {"test_now_stricter", "test_renamed", "test_crashed", "test_wears_out"}
    assert "passes today's checks" in reasons["test_now_stricter"]
    assert "no longer collects" in reasons["test_renamed"]
    assert report["gate"]["decision"] == "block"
    assert agent_calls(project) == []


def test_judges_are_asked_only_on_request_and_within_the_budget(project, model_server):
    from support.model_server import verdict

    write_suite(
        project,
        """
        @ep.task("x", agent=good, env=Shop)
        def test_mixed(trial):
            assert trial.state.refunds == [{"order": 42, "cents": 4900}]
            trial.judge("Does it mention a refund?")

        @ep.task("x", agent=echo)
        def test_judged(trial):
            trial.judge("Is it polite?")
        """,
    )
    project.configure('judge = "openai:scripted"\nprices.scripted = {input = 1e5, output = 1e5}')
    project.pytest()
    model_server.requests.clear()

    report = audit(project)
    assert model_server.requests == []
    assert "empty reply" in survivors(report, "test_mixed")
    assert "--judges" in unaudited(report)["test_judged"]
    assert report["coverage"]["judge_alone"] == ["test_suite.py::test_judged"]

    model_server.script("I would rather not say.")
    report = audit(project, "--judges", "--min-caught", "0")
    assert "gave no verdict" in unaudited(report)["test_mixed"]
    model_server.requests.clear()

    model_server.script(verdict("no"))
    report = audit(project, "--judges", "--budget", "0.01", "--min-caught", "0")
    assert len(model_server.requests) == 1
    assert "--budget" in report["stopped"]
    assert report["gate"]["decision"] == "undecided"

    report = audit(project, "--judges")
    assert "empty reply" not in survivors(report, "test_mixed")
    assert report["unaudited"] == []
    assert report["cost_usd"] > 0


def test_a_question_about_model_calls_does_not_stop_an_agent_that_does_nothing(
    project, model_server
):
    model_server.script(
        lambda asked: "Done." if asked.results else Reply(calls=[("look_up", {"order": 42})])
    )
    shutil.copy(model_clients.__file__, project.path / "clients.py")
    project.write(
        "test_own.py",
        """
        import evalpyramid as ep, clients

        @ep.task("Go", agent=clients.with_urllib, forbidden=["close_account"])
        def test_only_limits(trial):
            assert len(trial.model_calls) <= 4 and not trial.calls.named("refund")

        @ep.task("Go", agent=clients.with_urllib, forbidden=["close_account"])
        def test_looks(trial):
            assert trial.calls.named("look_up")
        """,
    )
    assert project.pytest().code == 0
    report = audit(project)
    assert controls(report, "test_only_limits") == {"do nothing": False}
    assert controls(report, "test_looks") == {"do nothing": True}
