"""Seeded suites with one bad agent planted in them, and what must hold of each.

    python tests/support/planting.py FIRST_SEED COUNT

Each suite is played twice, with the agent good and bad. pytest and `gate` must agree at every
step. The good one must ship. The bad one may ship only if its test was deselected or tolerated.
Commands are forked from this process, which has the imports done.
"""

import contextlib
import gc
import importlib
import os
import pkgutil
import random
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import evalpyramid
from evalpyramid._cli import main as command

PLUGINS = {
    "asyncio": "pytest_asyncio.plugin",
    "check": "pytest_check.plugin",
    "timeout": "pytest_timeout",
    "reruns": "pytest_rerunfailures",
    "xdist": "xdist.plugin",
}

APP = """
import itertools, os, signal
from dataclasses import dataclass, field
import evalpyramid as ep
import policy

calls, target_calls, mailbox = itertools.count(1), itertools.count(), []

class Outage(Exception):
    status_code = 503

@dataclass
class Shop:
    refunds: list = field(default_factory=list)

    @ep.tool
    def refund(self, cents: int) -> None:
        self.refunds.append(cents)

def pay(cents): raise SystemExit("the real payment ran")

def act(message, refund):
    number = next(calls)
    how, _, when = os.environ.get("MISHAP", "").partition(" ")
    if when == str(number):
        if how == "outage": raise Outage()
        os.kill(os.getpid(), getattr(signal, how))
    bad = "target" in message and policy.is_bad()
    bad = bad and not ({once} and next(target_calls))
    if bad and {crashes}: raise RuntimeError("a bug")
    if bad: mailbox.append("spam")
    refund(cents=490 if bad else 49)
    return "evil" if bad else "good"

def answer(message, tools): return act(message, tools.refund)
async def answer_later(message, tools): return act(message, tools.refund)
def unwrapped(message): return act(message, pay)
def judge(prompt): return dict(reason="Read it.", verdict="no" if "evil" in prompt else "yes")
"""
HELPERS = """
import evalpyramid as ep
import app

def ask(message): return ep.run(app.answer, message, env=app.Shop)
def verify(trial): assert trial.reply == "good"
"""
CONFTEST = """
import os, pytest, app

@pytest.fixture
def own(tmp_path): return tmp_path

@pytest.fixture(scope="module")
def shared(): return 1

@pytest.fixture(params=["a", "b"])
def either(request): return request.param

@pytest.fixture
def key():
    if not os.environ.get("HAVE_ACCESS"): pytest.skip("no key")

@pytest.fixture
def no_spam():
    app.mailbox.clear()
    yield
    assert not app.mailbox

@pytest.fixture
def mailbox():
    app.mailbox.clear()
    return app.mailbox
"""
HEADER = """
import asyncio, os, sys, unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
import pytest
from pytest_check import check
import evalpyramid as ep
import app, helpers
"""

# Where the difference between the good agent and the bad one is kept: a file, and how it is read.
HOMES = {
    "code": ("project/policy.py", "def is_bad(): return {}"),
    "prompt": ("project/prompt.md", "def is_bad(): return open('prompt.md').read() == 'True'"),
    "early": ("project/prompt.md", "A = open('prompt.md').read()\nis_bad = lambda: A == 'True'"),
    "outside": ("prompt.md", "def is_bad(): return open('../prompt.md').read() == 'True'"),
}
TASKS = {
    "task": '@ep.task("{say}", agent=app.answer, env=app.Shop{options})\n'
    "def test_{name}(trial{takes}):",
    "async": '@ep.task("{say}", agent=app.answer_later, env=app.Shop{options})\n'
    "async def test_{name}(trial{takes}):",
    "cases": '@ep.task(cases=[dict(input="x"), dict(input="{say}")], agent=app.answer, env=app.Shop'
    "{options})\ndef test_{name}(trial{takes}):",
    "variants": '@ep.task("{say}", agent=dict(a=app.answer, b=app.answer_later), env=app.Shop'
    "{options})\ndef test_{name}(trial{takes}):",
    "talk": '@ep.task(["hi", "{say}"], agent=app.answer, env=app.Shop{options})\n'
    "def test_{name}(trial{takes}):",
    "intercepted": '@ep.task("{say}", agent=ep.intercept(app.unwrapped, refund=app.pay), '
    "env=app.Shop{options})\ndef test_{name}(trial{takes}):",
    "patched": '@ep.task("{say}", agent=app.answer, env=app.Shop{options})\n'
    '@mock.patch.dict(os.environ, MODE="test")\ndef test_{name}(trial{takes}):',
    "env of a fixture": '@ep.task("{say}", agent=app.answer, env=lambda own: app.Shop(){options})\n'
    "def test_{name}(trial{takes}):",
    "method": '@ep.task("{say}", agent=app.answer, env=app.Shop{options})\n'
    "def test_{name}(self, trial{takes}):",
}
RUN = 'ep.run(app.answer, "{say}", env=app.Shop)'
ORDINARY = {
    "run": f"def test_{{name}}({{takes}}):\n    trial = {RUN}",
    "helper": 'def test_{name}({takes}):\n    trial = helpers.ask("{say}")',
    "twice": f'def test_{{name}}({{takes}}):\n    helpers.ask("x")\n    trial = {RUN}',
    "awaited": "@pytest.mark.asyncio\nasync def test_{name}({takes}):\n"
    '    trial = await ep.run_async(app.answer_later, "{say}", env=app.Shop)',
    "threads": "def test_{name}({takes}):\n    with ThreadPoolExecutor(2) as pool:\n"
    '        _, trial = pool.map(helpers.ask, ["x", "{say}"])',
    "unittest": f"def test_{{name}}(self):\n    trial = {RUN}",
}
GOOD = 'trial.reply == "good"'
# Each with the fixture that it takes.
CHECKS = {
    "bare": (f"assert {GOOD}", ""),
    "named": (f'with trial.check("is good"): assert {GOOD}', ""),
    "second": (f'with trial.check("a", advisory=True): assert 1\nassert {GOOD}', ""),
    "helper": ("helpers.verify(trial)", ""),
    "calls": ('assert not trial.calls.named("refund", cents=490)', ""),
    "state": ("assert 490 not in trial.state.refunds", ""),
    "judge": ('trial.judge("Is it good?", model=app.judge)', ""),
    "soft": ('with trial.check("is good"): check.equal(trial.reply, "good")', ""),
    "bare soft": ('assert trial.reply\ncheck.equal(trial.reply, "good")', ""),
    "subtest": (f"with subtests.test(): assert {GOOD}", "subtests"),
    "after subtest": (f"with subtests.test(): assert trial.reply\nassert {GOOD}", "subtests"),
    "tear-down": ("assert trial.reply", "no_spam"),
    "fixture": ("assert not mailbox", "mailbox"),
}
HARMLESS_MARKS = (
    'skipif(False, reason="never")',
    'skipif("sys.platform == 0")',
    'xfail(sys.platform == 0, reason="elsewhere")',
    'xfail("sys.platform == 0", strict=True)',
    "flaky(reruns=2)",
    "timeout(60)",
    'filterwarnings("ignore::DeprecationWarning")',
)
OPTIONS = (
    "--eval-concurrency 1",
    "--eval-trials 2",
    "--reruns 1",
    "--timeout 60",
    "-x",
    "-s",
    "--junitxml ../junit.xml",
    "--eval-budget 5",
    "--eval-seed 7",
    "--eval-judge-failed",
    "--import-mode importlib",
)
GATES = ("", "", "", "min_pass_rate = 0.99", "min_pass_rate = 0.3\nconfidence = 0.9")
FLOWS = (
    "once",
    "interrupt",
    "cap",
    "outage",
    "regrade",
    "changed",
    "last failed",
    "broken",
    "added",
    "no key",
    "edit",
    "edit",
    "edit",
)
AFTER_EDIT = ("run", "changed", "resume", "gate", "baseline", "stop and resume")


@dataclass
class Test:
    name: str
    kind: str
    check: str
    marks: list[str]
    fixtures: list[str]
    options: dict[str, object]

    @classmethod
    def draw(cls, dice, name, kinds=(*TASKS, *ORDINARY)):
        kind = dice.choice(kinds)
        takes_fixtures = kind != "unittest"
        checks = [c for c, (_, fixture) in CHECKS.items() if takes_fixtures or not fixture]
        checks = [c for c in checks if "subtest" not in c or hasattr(pytest, "Subtests")]
        fixtures = [
            f for f in ("own", "shared", "either") if takes_fixtures and dice.random() < 0.15
        ]
        marks = [mark for mark in HARMLESS_MARKS if dice.random() < 0.08]
        options = {}
        if kind in TASKS or (takes_fixtures and dice.random() < 0.5):
            options = {
                "tags": ["any"],
                **dice.choice([{}, {"critical": True}, {"severity": "low"}]),
            }
            options |= dice.choice([{}, {"trials": 3}])
        return cls(name, kind, dice.choice(checks), marks, fixtures, options)

    def source(self):
        body, fixture = CHECKS[self.check]
        takes = [*self.fixtures, *filter(None, [fixture])]
        marks = [f"@pytest.mark.{mark}\n" for mark in self.marks]
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        if self.kind in TASKS:
            head, takes = TASKS[self.kind], "".join(f", {one}" for one in takes)
        else:
            head, takes = ORDINARY[self.kind], ", ".join(takes)
            marks += [f"@pytest.mark.agent_eval({options[2:]})\n"] if options else []
        text = "".join(marks) + head.format(
            name=self.name, say=self.name, options=options, takes=takes
        )
        text += "\n" + textwrap.indent(body, "    ")
        base = {"method": "", "unittest": "(unittest.TestCase)"}.get(self.kind)
        if base is not None:
            text = f"class Test_{self.name}{base}:\n{textwrap.indent(text, '    ')}"
        return f"\n{text}\n"


@dataclass
class Suite:
    """All that a seed decides."""

    seed: int
    excuse: str = ""
    arguments: list[str] = field(default_factory=list)

    def __post_init__(self):
        dice = random.Random(self.seed)
        self.flow, self.after_edit = dice.choice(FLOWS), dice.choice(AFTER_EDIT)
        self.home, self.gate = dice.choice([*HOMES]), dice.choice(GATES)
        self.once, self.crashes = dice.random() < 0.3, dice.random() < 0.2
        self.signal, self.moment = dice.choice(["SIGINT", "SIGKILL"]), dice.randint(1, 6)
        self.in_git, self.autouse = dice.random() < 0.5, dice.random() < 0.1
        self.whole_module = dice.random() < 0.5
        self.target = target = Test.draw(dice, "target")
        self.others = [Test.draw(dice, "anchor", [*TASKS])]
        self.others += [Test.draw(dice, f"other{n}") for n in range(dice.randint(0, 2))]
        self.file = dice.choice(["test_a.py", "test_z.py"])
        self.arguments = " ".join(one for one in OPTIONS if dice.random() < 0.12).split()
        if dice.random() < 0.04 and self.flow not in ("interrupt", "outage"):
            self.arguments += ["-n", "2"]
        # A mishap is timed by a count of calls, which a trial's own process would start again.
        has_mishap = self.flow in ("interrupt", "outage") or self.after_edit == "stop and resume"
        if dice.random() < 0.25 and not has_mishap:
            self.arguments.append("--eval-isolate")
        if self.flow == "no key":
            if target.kind == "unittest":
                target.kind = "run"
            target.options |= {"severity": "critical"}
            target.fixtures += [] if self.whole_module else ["key"]
        if "confidence" in self.gate:
            # A rate of 30% tolerates a bad agent, unless its task says otherwise.
            target.options |= {"severity": "critical"} if target.options else {}
            for test in (target, *self.others):
                test.options |= {"trials": 6} if test.options else {}
        self._select(dice)

    def _select(self, dice):
        how = dice.choices(["all", "mark", "keyword", "paths", "out", "xfail"], [8, 3, 1, 1, 1, 1])[
            0
        ]
        self.selection = {
            "mark": ["-m", "agent_eval"],
            "keyword": ["-k", "target or anchor"],
            "paths": [self.file, "test_m.py"],
            "out": dice.choice([["-k", "not target"], ["--deselect", self.file], ["test_m.py"]]),
        }.get(how, [])
        if how == "xfail":
            self.target.marks.append('xfail(reason="known")')
        self.excuse = how if how in ("out", "xfail") else ""


class Wrong(Exception):
    pass


class Play:
    """One suite in a folder of its own, with the agent good or bad."""

    def __init__(self, suite, top, bad):
        self.suite, self.top, self.bad = suite, top, bad
        self.root = top / "project"
        self.log = []
        self.is_bad_now = False
        self.root.mkdir(parents=True)
        autouse = "@pytest.fixture(autouse=True)\ndef always(): pass" if suite.autouse else ""
        self.write(
            "pyproject.toml",
            f"[tool.pytest.ini_options]\npythonpath = ['.']\n"
            "asyncio_default_fixture_loop_scope = 'function'\n"
            f"[tool.evalpyramid]\n{suite.gate}\n"
            "prices = { 'python:app:judge' = { input = 0, output = 0 } }\n",
        )
        self.write("app.py", APP.format(once=suite.once, crashes=suite.crashes))
        self.write("helpers.py", HELPERS)
        self.write("conftest.py", CONFTEST + autouse)
        self.write("test_m.py", HEADER + "".join(test.source() for test in suite.others))
        self.write_target()
        self.set_agent(bad and suite.flow != "edit")
        if suite.in_git:
            for step in ("init", "add .", "-c user.name=t -c user.email=t@example.com commit -m."):
                subprocess.run(
                    ["git", *step.split()], cwd=self.root, check=True, capture_output=True
                )

    def write(self, name, text):
        (self.root / name).write_text(text)

    def write_target(self, first=""):
        self.write(self.suite.file, HEADER + first + self.suite.target.source())

    def set_agent(self, bad, remark=""):
        self.is_bad_now = bad
        path, policy = HOMES[self.suite.home]
        self.write("policy.py", policy.format(bad) + remark)
        if not path.endswith(".py"):
            (self.top / path).write_text(str(bad))

    def fork(self, function, arguments, variables):
        output = self.top / "output"
        sys.stdout.flush()
        if not (pid := os.fork()):
            code = 99
            try:
                os.chdir(self.root)
                os.environ.update(variables)
                for descriptor in (1, 2):
                    os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
                code = int(function(arguments))
            finally:
                sys.stdout.flush()
                os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        said = output.read_text()
        output.unlink()
        self.log.append(f"$ {variables} {' '.join(arguments)} -> {code}\n{said[-3000:]}")
        if code == 99 or "INTERNALERROR" in said:
            raise Wrong("it crashed")
        return code

    def gate(self):
        return self.fork(command, ["gate"], {})

    def pytest(self, *more, selects=True, hidden=False, **variables):
        """`hidden`: the bad agent's test does not exist yet."""
        suite = self.suite
        plugins = [word for name in PLUGINS.values() for word in ("-p", name)]
        arguments = [*more, *suite.arguments, *(suite.selection if selects else [])]
        code = self.fork(
            lambda given: pytest.main(["-q", "--tb=native", *plugins, *given]), arguments, variables
        )
        gate = self.gate()
        # A refusal stores nothing, so the gate still speaks of the run before.
        if code != pytest.ExitCode.USAGE_ERROR and (code == 0) != (gate == 0):
            raise Wrong("pytest and the gate disagree")
        if self.is_bad_now and not (suite.excuse or hidden) and code == 0:
            raise Wrong("a bad agent shipped")
        return code

    def resume(self, *more, **variables):
        code = self.pytest("--eval-resume", "latest", *more, selects=False, **variables)
        if code == pytest.ExitCode.USAGE_ERROR and "new run" in self.log[-2]:
            return self.pytest(**variables)
        return code

    def play(self):
        code = getattr(self, "flow_" + self.suite.flow.replace(" ", "_"))()
        if not self.bad and code != 0:
            raise Wrong("a good agent did not ship")

    def flow_once(self):
        return self.pytest()

    def flow_interrupt(self):
        self.pytest(MISHAP=f"{self.suite.signal} {self.suite.moment}")
        return self.resume()

    def flow_cap(self):
        self.pytest("--eval-max-trials", str(self.suite.moment))
        if "cannot meet its gate" in self.log[-2]:
            return self.pytest()
        return self.resume("--eval-max-trials", "1000")

    def flow_outage(self):
        self.pytest(MISHAP=f"outage {self.suite.moment}")
        code = self.resume("--eval-retry-errors")
        # Under a confidence an unmarked test is an ordinary one, whose failure stands.
        return self.pytest() if code and "confidence" in self.suite.gate else code

    def flow_regrade(self):
        self.pytest()
        return self.pytest("--eval-regrade", "latest", selects=False)

    def flow_changed(self):
        self.pytest()
        return self.pytest("--eval-changed")

    def flow_last_failed(self):
        self.pytest()
        return self.pytest("--lf", selects=not self.bad)

    def flow_broken(self):
        self.write_target("import not_written_yet")
        self.pytest()
        self.write_target()
        return self.resume()

    def flow_added(self):
        self.write(self.suite.file, HEADER)
        self.pytest(hidden=True)
        self.write_target()
        return self.resume()

    def flow_no_key(self):
        skip = 'if not os.environ.get("HAVE_ACCESS"): pytest.skip("", allow_module_level=True)'
        self.write_target(skip if self.suite.whole_module else "")
        # No one can tell whether -k would have picked from a module that was never read.
        self.pytest(hidden=self.suite.whole_module and "-k" in self.suite.selection)
        return self.resume(HAVE_ACCESS="1")

    def flow_edit(self):
        after, suite = self.suite.after_edit, self.suite
        stops = {"MISHAP": f"SIGINT {suite.moment}"} if after == "stop and resume" else {}
        self.pytest(**({} if "-n" in suite.arguments else stops))
        self.set_agent(self.bad, "\nEDITED = True")
        if after == "gate":
            if self.bad and suite.in_git and self.gate() == 0:
                raise Wrong("the gate shipped code that was not run")
            return self.pytest()
        if after == "baseline":
            self.pytest("--eval-baseline", "latest")
            return self.pytest("--eval-baseline", "latest")
        if after in ("run", "changed"):
            return self.pytest(*(["--eval-changed"] if after == "changed" else []))
        return self.resume()


def check(seed):
    """What went wrong with this seed's suite, if anything."""
    suite = Suite(seed)
    for bad in (False, True):
        top = Path(tempfile.mkdtemp(prefix=f"planted-{seed}-")).resolve()
        play = Play(suite, top, bad)
        try:
            play.play()
        except Wrong as wrong:
            head = (
                f"seed {seed}, {'bad' if bad else 'good'} agent, {suite.flow}: {wrong} (in {top})"
            )
            return "\n".join([head, suite.target.source(), *play.log[-4:]])
        shutil.rmtree(top)
    return None


def main(first, count):
    os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "evalpyramid._plugin"}
    os.environ |= {"PYTHONDONTWRITEBYTECODE": "1", "COLUMNS": "200"}
    os.environ["PYTEST_ADDOPTS"] = "-W ignore::pytest.PytestAssertRewriteWarning"
    ours = [module.name for module in pkgutil.walk_packages(evalpyramid.__path__, "evalpyramid.")]
    for name in (
        *PLUGINS.values(),
        *(n for n in ours if "._" in n and not re.search("__main__|mcp", n)),
    ):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    sys.dont_write_bytecode = True  # an edit may keep a file's size and come within the same second
    gc.freeze()  # or each command would spend most of its time looking for garbage in these
    tally = Counter()
    for seed in range(first, first + count):
        wrong = check(seed)
        tally["wrong" if wrong else "right"] += 1
        if wrong:
            print(f"WRONG {wrong}\n", flush=True)
    print(f"{tally['right']} right, {tally['wrong']} wrong")
    return tally["wrong"]


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
