"""What a trial prints and logs stays with it."""

import pytest
from support.suites import write_suite

pytestmark = pytest.mark.usefixtures("as_in_a_script")


def test_what_each_trial_logs_stays_with_it(project):
    write_suite(
        project,
        """
        import logging

        def chatty(message):
            print("printed", message)
            time.sleep(0.05)
            logging.getLogger("shop").warning("logged %s", message)
            if message == "b":
                print("x" * 5_000_000)
            return message

        @ep.task(cases=[{"input": "a"}, {"input": "b"}], agent=chatty, trials=3)
        def test_logs(trial):
            own = trial.reply
            assert trial.log.startswith(f"printed {own}\\nWARNING shop: logged {own}\\n")
            assert ("[cut:" in trial.log) == (trial.reply == "b")
        """,
    )
    assert project.pytest().code == 0
    logs = [line["attempts"][0]["evidence"]["log"] for line in project.export()]
    assert [(log.count("printed"), len(log) < 100_000) for log in logs] == [(1, True)] * 6


@pytest.mark.parametrize("options", [(), ("-s",), ("--capture=sys",)])
def test_bytes_and_a_logger_that_does_not_propagate_are_kept_once(project, options):
    write_suite(
        project,
        """
        import logging
        apart = logging.getLogger("apart")
        apart.propagate = False
        apart.addHandler(logging.StreamHandler(sys.__stdout__))

        def agent():
            apart.error("logged")
            print("printed", flush=True)
            sys.stdout.buffer.write(b"written")
            return "ok"

        LOG = "ERROR apart: logged\\nprinted\\nwritten"
        @ep.task("x", agent=agent, trials=2)
        def test_task(trial): assert trial.log == LOG
        def test_ordinary(): assert ep.run(agent, "x").log == LOG
        """,
    )
    assert project.pytest(*options).code == 0


def test_nothing_printed_between_two_items_is_lost(project):
    project.write(
        "conftest.py",
        """
        import logging, pathlib, time

        logging.basicConfig()

        def pytest_runtest_logfinish():
            pathlib.Path("between").touch()
            while not pathlib.Path("printed").exists():
                time.sleep(0.01)
        """,
    )
    write_suite(
        project,
        """
        import logging

        def late(message):
            while not Path("between").exists():
                time.sleep(0.01)
            print("printed")
            logging.getLogger("shop").warning("logged")
            Path("printed").touch()
            return message

        @ep.task("first", agent=echo)
        def test_first(trial):
            assert trial.log == ""

        @ep.task("second", agent=late)
        def test_second(trial):
            assert trial.log == "printed\\nWARNING shop: logged\\n"

        def test_the_streams_are_as_they_were():
            assert "write" not in vars(sys.stdout) | vars(sys.__stdout__)
        """,
    )
    result = project.pytest()
    assert result.code == 0
    assert "printed\n" not in result.out
