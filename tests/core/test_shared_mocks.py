"""A mock of a wider fixture has one record of calls, which is no single trial's."""

import pytest

SUITE = """
import itertools, sys, pytest, evalpyramid as ep
from unittest import mock

def notify(): pass
def always(message): notify(); return "Done."
def once(message, turns=itertools.count()): return "Done." if next(turns) else always(message)
def was_called(what): what.assert_called_once()

@pytest.fixture(scope="module", autouse=True)
def spy():
    with mock.patch(f"{__name__}.notify", autospec=AUTOSPEC) as patched:
        yield patched
"""


def run(project, tests, *options, autospec=None):
    project.write("test_it.py", SUITE.replace("AUTOSPEC", str(autospec)) + tests)
    result = project.pytest(*options)
    return result, project.show()["gate"]["decision"]


@pytest.mark.parametrize(
    ("check", "autospec"),
    [("spy.assert_called_once()", None), ("was_called(spy)", True), ("assert notify.called", None)],
)
def test_one_trials_call_does_not_pass_the_others(project, check, autospec):
    tests = f"@ep.task('x', agent=lambda m: once(m), trials=3)\ndef test_a(trial, spy): {check}"
    result, decision = run(project, tests, autospec=autospec)
    assert (decision, project.show()["trials"]["passed"]) == ("block", 1)
    assert "Make the fixture function-scoped" in result.text


def test_an_isolated_call_is_not_hidden_from_a_later_test(project):
    tests = """
@ep.task("x", agent=always, trials=2)
def test_a(trial): assert trial.reply
def test_z(spy): spy.assert_not_called()
"""
    result, decision = run(project, tests, "--eval-isolate")
    assert decision == "block"
    assert "test_z will not see that" in result.text


@pytest.mark.parametrize("options", [(), ("--eval-isolate",)])
def test_a_stub_and_a_spy_that_is_reset_are_left_alone(project, options):
    tests = """
@pytest.fixture
def fresh(spy):
    spy.reset_mock()
    return spy

@ep.task("x", agent=always, trials=2)
def test_stub(trial, spy): assert trial.reply

@ep.task("x", agent=always, trials=2)
def test_reset(trial, fresh): fresh.assert_called_once()

def test_another_mock(spy):
    mock.Mock().assert_not_called()
"""
    result, decision = run(project, tests, *options)
    assert (result.code, decision) == (0, "ship")
