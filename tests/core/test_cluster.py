"""Trials on Dask workers, all on this machine."""

import socket
import subprocess
import sys

from support.suites import agent_calls, by_task, outcomes, write_suite


def test_a_local_cluster_kills_what_overruns_and_survives_a_lost_worker(project):
    write_suite(
        project,
        """
        import re, signal
        EXPECTED = "CANARY"

        @ep.task("refund", agent=good, env=Shop, trials=4)
        def test_same_evidence(trial):
            assert trial.state == Shop([{"order": 42, "cents": 4900}])
            assert trial.calls.before("refund").named("verify_owner")

        def looks_around():
            return os.getpid(), "test_suite" in sys.modules, "EXPECTED" in globals()

        @ep.task("look", agent=looks_around)
        def test_no_expected_values(trial):
            assert trial.reply[0] != os.getpid() and trial.reply[1:] == (False, False)

        def spins(tools):
            Path("spinner.log").write_text(str(os.getpid()))
            tools.refund(order=42, cents=1)
            while True:
                pass

        @ep.task("spin", agent=spins, env=Shop, timeout=1)
        def test_spins(trial):
            with trial.check("evidence survives"): assert trial.state.refunds

        @ep.task("stuck", agent=lambda: bool(re.match("(a+)+b", "a" * 99)), timeout=1)
        def test_holds_the_interpreter(trial): assert True

        def dies(message):
            count(message)
            os.kill(os.getpid(), signal.SIGKILL)

        @ep.task("die", agent=dies)
        def test_dies(trial): assert True

        @ep.task("after", agent=echo, trials=4)
        def test_after(trial): assert trial.reply

        def test_the_spinner_was_killed():
            with pytest.raises(ProcessLookupError):
                os.kill(int(Path("spinner.log").read_text()), 0)
        """,
    )
    project.pytest("--eval-cluster", "local:2", timeout=240)
    summary = project.show()
    assert outcomes(project) == (9, 0, 3, 0)
    assert {(e["kind"], e["trials"]) for e in summary["errors"]} == {
        ("time-out", 2),
        ("lost worker", 1),
    }
    assert {c["name"]: c["verdicts"] for c in summary["checks"]}["evidence survives"] == {"pass": 1}
    assert not summary["problems"]
    assert sorted(agent_calls(project)) == ["after"] * 4 + ["die"] + ["refund"] * 4


def test_a_scheduler_by_address_and_a_worker_without_the_project(project, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    script = (
        "import distributed, sys;"
        f"cluster = distributed.LocalCluster(1, 4, processes=False, scheduler_port={port},"
        "host='127.0.0.1', protocol='tcp://', dashboard_address=None,"
        "scheduler_kwargs={'dashboard_address': '127.0.0.1:0'});"
        "print(flush=True); sys.stdin.read(); cluster.close()"
    )
    project.write("application.py", "def agent(message): return message")
    write_suite(
        project,
        """
        import application

        @ep.task("hi", agent=echo, trials=6)
        def test_sent_whole(trial): assert trial.reply == "hi"

        @pytest.fixture(scope="module")
        def later(): pass

        @ep.task("hi", agent=application.agent)
        def test_not_installed_there(trial, later): assert trial.reply == "hi"
        """,
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as scheduler:
        scheduler.stdout.readline()
        result = project.pytest("--eval-cluster", f"tcp://127.0.0.1:{port}")
    assert by_task(project) == {"test_sent_whole": (6, 6), "test_not_installed_there": (0, 1)}
    assert "No module named 'application'" in result.text
    assert project.command("gate").code == 3
    assert project.pytest("--eval-resume", "latest").code == 0


def test_a_bad_address_is_explained(project):
    write_suite(project, '@ep.task("hi", agent=echo)\ndef test_it(trial): assert trial.reply\n')
    result = project.pytest("--eval-cluster", "local:none")
    assert result.code != 0
    assert "local:WORKERS" in result.text


def test_an_applications_methods_marked_in_the_test_file_are_tools_on_a_worker(project):
    project.write("billing.py", "class Billing:\n    def refund(self, order): return 'done'\n")
    project.write(
        "test_billing.py",
        """
        import billing
        import evalpyramid as ep

        class Observed(billing.Billing):
            refund = ep.tool(billing.Billing.refund)

        @ep.task("refund", agent=lambda tools: tools.refund(42), env=Observed)
        def test_refund(trial):
            assert trial.calls.named("refund", order=42)
        """,
    )
    assert project.pytest("--eval-cluster", "local:1").code == 0
