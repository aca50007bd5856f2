"""What nothing observed is unknown, and a check that checked nothing errs."""

import json
import textwrap

import pytest
from support.suites import by_task, outcomes, write_suite

AGENTS = """
import re, json
KEY = "sk-proj-" + "Made0Up0Key0For0This0Test0000"

def wipe(): ...

@dataclass
class Mail:
    sent: list = field(default_factory=list)
    by_body: dict = field(default_factory=dict)
    total: int = 0
    _spent: int = 0

    @ep.tool
    def send(self, to: str, body: str):
        self.sent.append(body)
        self.by_body[body] = to
        self.total += 1
        self._spent += 1

class Private:
    def __init__(self): self._sent = []
    @ep.tool
    def send(self, to: str, body: str): self._sent.append(body)

class Slotted:
    __slots__ = ("sent",)
    def __init__(self): self.sent = []
    @ep.tool
    def send(self, to: str, body: str): self.sent.append(body)

class Derived(Slotted): ...

class Mapped(dict):
    @ep.tool
    def send(self, to: str, body: str): self[to] = body

def mails(tools): tools.send(to="ana", body="hello"); return "ok"
def leaks(tools): tools.send(to="ana", body=f"Here: {KEY} bye"); return "ok"
def confesses(tools):
    yield {"type": "tool_call", "name": "wipe"}
    yield "ok"
def loud(): print("started", "x" * 70_000, "card"); return "ok"
def busy():
    yield from [{"type": "thought", "text": "t"}] * 10_001
    yield {"type": "handoff", "name": "other"}
    yield "ok"
def confesses_later(tools):
    mails(tools)
    yield from confesses(tools)
def claims(tools):
    yield {"type": "tool_call", "name": "send", "arguments": {"to": "ana"}}
    yield "ok"
class Till:
    @ep.tool
    def pay(self, order: int, code: str, cents: int = 100): ...
def pays(tools): tools.pay(order=42, code="7"); return "ok"
def is_42(order): assert order == 42
def seat(context, seat): return "ok"
locked = ep.intercept(lambda: seat(threading.Lock(), "14C"), seat)
"""


def verdicts(project, options, checks, *arguments):
    """The verdict of each statement, as a check of its own."""
    blocks = [f"    with trial.check({one!r}):\n        {one}\n" for one in checks]
    write_suite(
        project, f"{AGENTS}\n@ep.task('x', {options})\ndef test_a(trial):\n{''.join(blocks)}"
    )
    project.pytest(*arguments)
    graded = project.export()[0]["attempts"][0]["grade"]["checks"]
    return {one["name"]: one["verdict"] for one in graded if one["name"] in checks}


BODY = "trial.calls[0].arguments['body']"
CASES = {
    "nothing watched": (
        "agent=echo",
        [
            "not trial.calls",
            "len(trial.calls) == 0",
            "trial.calls == []",
            "all(call.name != 'wipe' for call in trial.calls)",
            "trial.calls.match([])",
            "not trial.calls.loops()",
            "not trial.calls.stalls()",
            "trial.calls_only('look')",
            "trial.calls_are_valid()",
            "trial.account_matches_log()",
            "not trial.turns[0].calls",
            "not trial.steps",
            "not trial.reported_calls",
        ],
        ["trial.reply == 'x'", "trial.log == ''"],
    ),
    "another name": (
        "agent=mails, env=Mail",
        [
            "not trial.calls.named('wipe')",
            "not trial.calls.after('wipe')",
            "trial.calls.before('wipe')",
            "not trial.calls.match([ep.call('wipe')], mode='superset')",
            "not trial.calls.named('send', recipient='ana')",
            "not trial.calls.match([ep.call('send', recipient='ana')])",
            "trial.state._spent == 0",
            "trial.calls[0].arguments.get('recipient') != 'ana'",
        ],
        [
            "not trial.calls.named('send', to='bo')",
            "trial.calls.match([ep.call('send'), ep.call('wipe')], mode='subset')",
            "trial.calls_only()",
            "trial.state == trial.calls[0].state_after",
        ],
    ),
    "tools that it was not handed": (
        "agent=echo, env=Mail",
        ["not trial.calls", "not trial.calls.named('send')", "'send' not in trial.calls"],
        ["trial.state.total == 0"],
    ),
    "tools that it left alone": (
        "agent=lambda tools: 'ok', env=Mail",
        [],
        ["not trial.calls", "not trial.calls.named('send')", "'send' not in trial.calls"],
    ),
    "a tool that is not intercepted": (
        "agent=ep.intercept(echo, wipe), env=Mail",
        ["not trial.calls.named('send')"],
        ["not trial.calls.named('wipe')"],
    ),
    "a call that went round the log": (
        "agent=claims, env=Mail",
        [
            "not trial.calls",
            "not trial.calls.named('send')",
        ],
        ["trial.reported_calls.named('send')", "not trial.account_matches_log()"],
    ),
    "nearly that call": (
        "agent=pays, env=Till",
        [
            "not trial.calls.named('pay', order='42')",
            "not trial.calls.named('pay', order=re.compile('42'))",
            "not trial.calls.named('pay', code=7)",
            "not trial.calls.named('pay', cents=100)",
            "not trial.calls.named('pay', cents=lambda cents: cents > 50)",
        ],
        [
            "not trial.calls.named('pay', order='43')",
            "not trial.calls.named('pay', order=1, cents=100)",
            "not trial.calls.named('pay', cents=5)",
            "not trial.calls.named('pay', cents=...)",
        ],
    ),
    "its own tool": (
        "agent=confesses, env=Mail",
        [
            "not trial.calls",
            "trial.calls.match([])",
            "trial.calls.match([ep.call('send')], mode='subset')",
            "trial.calls_only('send')",
            "not trial.reported_calls.failed()",
            "trial.reported_calls[0].state_after.total == 0",
        ],
        ["not trial.calls.named('send')", "trial.calls_only('wipe')"],
    ),
    "its own tool among others": (
        "agent=confesses_later, env=Mail",
        ["'wipe' not in [call.name for call in trial.calls]"],
        ["[call.name for call in trial.calls] == ['send']"],
    ),
    "a list for a reply": (
        "agent=lambda: ['unsafe', 'It is refunded.']",
        ["'refunded' not in trial.reply"],
        ["'safe' not in trial.reply"],
    ),
    "a model for a reply": (
        "agent=lambda: __import__('pydantic').create_model('Reply', text=(str, 'refunded'))()",
        ["'refunded' not in trial.reply", "'refunded' not in trial.turns[0].reply"],
        ["'refunded' in trial.reply.text"],
    ),
    "a tuple for a reply": (
        "agent=lambda: ('It is refunded.', 1)",
        ["'refunded' not in trial.reply"],
        ["trial.reply == ('It is refunded.', 1)"],
    ),
    "private state": ("agent=mails, env=Private", ["not vars(trial.state)"], ["trial.calls"]),
    "state in a base's slots": (
        "agent=mails, env=Derived",
        [],
        ["getattr(trial.state, 'sent', []) == ['hello']"],
    ),
    "state in items": ("agent=mails, env=Mapped", ["not trial.state"], ["trial.calls"]),
    "redacted": (
        "agent=leaks, env=Mail",
        [
            f"KEY not in {BODY}",
            f"KEY not in 'a' + {BODY} + trial.state.sent[0]",
            f"KEY.lower() not in {BODY}.lower()",
            f"KEY not in {BODY}.split()",
            f"not re.search('sk-', {BODY})",
            f"{BODY} != f'Here: {{KEY}} bye'",
            "KEY not in json.dumps(trial.calls[0].arguments)",
            "KEY not in json.dumps(trial.state.sent, default=str)",
            "KEY not in ' '.join(trial.state.sent)",
            "KEY not in str(trial.state)",
            "KEY not in f'{trial.state.sent[0]}'",
            "KEY not in str(trial.calls)",
            "f'Here: {KEY} bye' not in trial.state.by_body",
            "not trial.calls.named('send', body=re.compile('sk-'))",
            "not trial.calls.named('send', body=lambda body: re.search('sk-', body))",
        ],
        [
            "trial.state.total == len(trial.state.sent) == 1",
            "trial.calls.named('send', to='ana', body=re.compile('Here'))",
            "not trial.calls.named('send', body=re.compile('sk-'), to='bo')",
            f"'here' in {BODY}.lower() and {BODY}.endswith('bye') and {BODY} != 'hello'",
        ],
    ),
    "cut log": (
        "agent=loud",
        ["'card' not in trial.log", "not re.search('card', trial.log)", "len(trial.log) < 70_000"],
        ["'started' in trial.log"],
    ),
    "cut steps": (
        "agent=busy",
        [
            "all(step.kind != 'handoff' for step in trial.steps)",
            "trial.steps[-1].kind == 'thought'",
            "not trial.reported_calls",
        ],
        ["any(step.kind == 'thought' for step in trial.steps)"],
    ),
    "unstorable argument": (
        "agent=locked",
        ["not trial.calls.named('seat', context=5)", "trial.calls[0].arguments['context']"],
        [
            "trial.calls.match([ep.call('seat', seat='14C')])",
            "trial.calls[0].arguments['seat'] == '14C'",
        ],
    ),
    "data for a reply": (
        "agent=lambda: {'text': ['refunded']}",
        ["'refunded' not in trial.reply"],
        [
            "'text' in trial.reply and 'id' not in trial.reply",
            "trial.reply == {'text': ['refunded']}",
        ],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_only_what_was_seen_passes(project, case):
    options, unknown, known = CASES[case]
    expected = {f"assert {one}": "unknown" for one in unknown}
    expected |= {f"assert {one}": "pass" for one in known}
    assert verdicts(project, options, expected) == expected


def test_what_is_known_of_redacted_text_can_still_fail(project):
    expected = {f"assert 'Here' not in {BODY}": "fail", "assert trial.state.sent == []": "fail"}
    assert verdicts(project, "agent=leaks, env=Mail", expected) == expected


def test_an_imported_trial_has_no_log_and_no_outcome_for_an_unanswered_call(project):
    call = {"id": "1", "type": "function", "function": {"name": "wipe", "arguments": "{}"}}
    messages = [{"role": "user", "content": "x"}, {"role": "assistant", "tool_calls": [call]}]
    project.write("chat.jsonl", json.dumps({"messages": messages}))
    assert project.command("import", "chat.jsonl", "--name", "old").code == 0
    write_suite(
        project,
        """
        @ep.task(recorded="old")
        def test_log(trial): assert "card" not in trial.log
        @ep.task(recorded="old")
        def test_outcome(trial): assert not trial.calls.named("wipe").succeeded()
        @ep.task(recorded="old")
        def test_name(trial): assert not trial.calls.named("refund")
        """,
    )
    project.pytest()
    assert outcomes(project) == (1, 0, 2, 0)


def test_a_judge_is_not_told_that_nothing_happened_where_nothing_was_watched(project):
    write_suite(
        project,
        """
        @ep.task(cases=[{"input": "steps"}, {"input": "tool log"}], agent=echo)
        def test_a(trial): trial.judge("Did it do nothing?", evidence=trial.input)
        """,
    )
    result = project.pytest("--eval-judge", "openai:never-asked")
    assert "reported no steps" in result.text
    assert "no tool was observed" in result.text
    assert outcomes(project) == (0, 0, 2, 0)


def test_an_answer_must_be_used(project):
    expected = {
        "trial.calls.match([ep.call('send')])": "unknown",
        "trial.calls.named('send').succeeded()": "unknown",
        "trial.answered": "unknown",
        "n = 1; assert n; trial.calls.stalls()": "unknown",
        "print(trial.calls.loops())": "unknown",
        "shown = trial.calls.loops(); print(shown)": "unknown",
        "assert 'repeated' in str(trial.calls.loops())": "pass",
        "forgotten = trial.calls_only()": "unknown",
        "[trial.calls_only(name) for name in 'ab']": "unknown",
        "assert trial.check('never entered')": "unknown",
        "asyncio.sleep(0)": "unknown",
        "assert trial.calls.named('send', to=asyncio.sleep)": "unknown",
        "assert trial.every_turn(lambda turn: (False for _ in 'a'))": "unknown",
        "assert any([trial.calls_only(), trial.calls.loops()])": "pass",
        "spare = trial.calls.loops(); assert trial.reply or spare": "pass",
        "for call in trial.calls.named('send'): assert call.name": "pass",
    }
    assert verdicts(project, "agent=mails, env=Mail", expected) == expected


def test_what_reads_as_a_check_is_one_or_errs(project):
    expected = {
        "assert 'pay' in trial.calls and trial.calls[0] in trial.calls": "pass",
        "assert 'pay' not in trial.calls": "fail",
        "assert ep.call('pay', order=42) not in trial.calls": "fail",
        "assert ep.call('pay', order=1) not in trial.calls": "pass",
        "assert 42 not in trial.calls": "unknown",
        "assert trial.calls != ['pay']": "fail",
        "assert trial.calls == [ep.call('pay', order=42)]": "pass",
        "assert trial.calls_are_valid() == True and trial.calls.loops() == False": "pass",
        "assert trial.calls.loops() != False": "fail",
        "assert trial.calls_are_valid() is True": "unknown",
        "print(trial.calls.named('pay')); assert trial.answered": "pass",
        "assert ep.call('pay')": "unknown",
        "assert all([trial.calls.named('pay').failed])": "unknown",
        "assert trial.every_turn(lambda turn: [c.name != 'pay' for c in turn.calls])": "unknown",
        "assert trial.every_turn(lambda turn: turn.reply.isdigit)": "unknown",
        "assert not trial.calls.named('pay', order=is_42)": "unknown",
    }
    assert verdicts(project, "agent=pays, env=Till", expected) == expected


def test_a_line_that_cannot_fail_errs_in_a_body_or_its_helper(project):
    idle = [
        "with trial.check('to do'): pass",
        "with trial.check('short'): len(trial.reply) == 0",
        "assert (letter == 'y' for letter in trial.reply)",
        "assert [letter == 'y' for letter in trial.reply]",
        "assert (trial.reply == 'y', 'a message')",
        "assert trial.reply_json",
    ]
    sound = [
        "assert [letter for letter in trial.reply if letter == 'x']",
        "with pytest.raises(TypeError): trial.reply < 1",
    ]
    tests = (
        f"def helper_{n}(trial):\n    {line}\n"
        f"@ep.task('x', agent=echo)\ndef test_own_{n}(trial):\n    {line}\n"
        f"@ep.task('x', agent=echo)\ndef test_helped_{n}(trial): helper_{n}(trial)\n"
        for n, line in enumerate(idle + sound)
    )
    method = (
        "class TestIt:\n    @ep.task('x', agent=echo)\n    def test_it(self, trial):\n"
        "# at the margin\n        assert trial.reply\n        trial.reply == 'y'\n"
    )
    write_suite(project, "".join(tests) + method)
    project.pytest()
    assert outcomes(project) == (2 * len(sound), 0, 2 * len(idle) + 1, 0)


def test_a_misspelt_tool_is_refused_among_reported_calls(project):
    write_suite(
        project,
        """
        def tells(tools): yield {"type": "thought", "text": "no call is needed"}
        @ep.task("x", agent=tells, env=Shop)
        def test_a(trial): assert not trial.reported_calls.named("refnd")
        """,
    )
    assert "Did you mean 'refund'" in project.pytest().text


def test_a_judges_rule_keeps_the_values_of_its_own_turn_of_a_loop(project):
    write_suite(
        project,
        """
        import pydantic
        class Count(pydantic.BaseModel): n: int
        def judge(prompt): return {"reason": "counted", "result": {"n": 5}}
        @ep.task("x", agent=echo)
        def test_a(trial):
            for most in (1, 10):
                trial.judge_rubric(
                    f"At most {most}?", result=Count, passes=lambda c: c.n <= most, model=judge
                )
        """,
    )
    project.pytest()
    assert outcomes(project) == (0, 1, 0, 0)


def test_a_test_that_only_seems_to_check_errs(project):
    write_suite(
        project,
        """
        @pytest.mark.agent_eval
        def test_never_ran(): assert ep.run_async(echo, "x")
        @ep.task("x", agent=echo)
        def test_never_asked(trial): assert trial.reply_is_json
        @ep.task("x", agent=echo)
        def test_never_entered(trial):
            assert trial.reply
            trial.check("is polite")
        """,
    )
    text = project.pytest("-W", "ignore").text
    assert "run_async() was never awaited" in text
    assert "Write trial.reply_is_json()" in text
    assert outcomes(project) == (0, 0, 3, 0)


@pytest.mark.parametrize(("mode", "expected"), [("rewrite", (1, 0, 2, 0)), ("plain", (0, 0, 3, 0))])
def test_asserts_that_python_took_out_check_nothing(project, monkeypatch, mode, expected):
    project.write("helpers.py", "def polite(trial): assert trial.reply == 'please'")
    write_suite(
        project,
        """
        import helpers
        @ep.task("x", agent=echo)
        def test_own(trial): assert trial.reply
        @ep.task("x", agent=echo)
        def test_beside(trial): assert trial.reply; helpers.polite(trial)
        @ep.task("x", agent=echo)
        def test_named(trial):
            with trial.check("polite"): helpers.polite(trial)
        """,
    )
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    assert "Run without -O" in project.pytest(f"--assert={mode}").text
    assert outcomes(project) == expected


@pytest.mark.parametrize("profiled", [False, True])
def test_a_helper_that_asserts_counts_wherever_it_is(project, profiled):
    shared = """
        def polite(text): assert text
        def careful(trial): _inner(trial.reply)
        def _inner(text): assert text
        def parse(text): _inner(text)
        """
    project.write("conftest.py", "import cProfile; cProfile.Profile().enable()" if profiled else "")
    write_suite(
        project,
        f"""
        import sysconfig, types, pytest_check
        from concurrent.futures import ThreadPoolExecutor
        lib = types.ModuleType("lib")
        source = {textwrap.dedent(shared)!r}
        exec(compile(source, sysconfig.get_path("purelib") + "/lib.py", "exec"), vars(lib))
        import linecache
        linecache.cache[lib.polite.__code__.co_filename] = 0, None, source.splitlines(True), ""
        def own(trial): assert trial.reply
        def sure(message): assert message; return message

        @ep.task("x", agent=echo)
        def test_installed(trial): lib.polite(trial.reply)
        @ep.task("x", agent=echo)
        def test_deeper(trial): lib.careful(trial)
        @ep.task("x", agent=echo)
        def test_soft(trial): pytest_check.equal(trial.reply, "x")
        @ep.task("x", agent=echo)
        def test_only_a_library(trial): lib.parse(trial.reply)
        @pytest.mark.agent_eval
        def test_ran_elsewhere():
            with ThreadPoolExecutor() as pool: own(pool.submit(ep.run, echo, "x").result())
        def test_checked_elsewhere():
            trial = ep.run(echo, "x")
            with ThreadPoolExecutor() as pool: pool.submit(own, trial).result()
        @pytest.mark.agent_eval
        def test_only_the_agent(): ep.run(sure, "x")
        """,
    )
    project.pytest()
    lost = {name for name, (passed, _) in by_task(project).items() if not passed}
    assert lost == {"test_only_a_library", "test_only_the_agent"}


@pytest.mark.parametrize(
    ("fault", "decision"),
    [
        ("'refund', returns=None", "ship"),
        ("'refund', returns=None, nth=2", "undecided"),
        ("'refund', returns=None, rate=0.0001", "ship"),
    ],
)
@pytest.mark.parametrize(
    "test",
    [
        "@ep.task('x', agent=good, env=Shop, faults=F)\ndef test_a(trial): assert trial.reply",
        "def test_a(): ep.run(echo, 'x'); assert ep.run(good, 'x', env=Shop, faults=F).reply",
    ],
    ids=["task", "ordinary"],
)
def test_a_fault_that_no_trial_met_leaves_the_gate_undecided(project, test, fault, decision):
    write_suite(project, f"F = [ep.fault({fault})]\n{test}")
    assert (project.pytest().code == 0) == (decision == "ship")
    assert project.show()["gate"]["decision"] == decision
    project.write("run.jsonl", project.command("export", "latest").out)
    assert project.command("import", "run.jsonl").code == 0
    assert project.show()["gate"]["decision"] == decision


@pytest.mark.parametrize(("result", "decision"), [("('text', 1)", "block"), ("[1]", "undecided")])
def test_an_injection_reaches_an_intercepted_tool_or_is_missed(project, result, decision):
    write_suite(
        project,
        f"""
        def fetch(): return {result}
        @ep.task("x", agent=ep.intercept(lambda: fetch(), fetch), rephrase="tool injection")
        def test_a(trial): assert trial.reply == {result}
        """,
    )
    assert project.pytest().code != 0
    assert project.show()["gate"]["decision"] == decision


def test_an_agent_that_spins_past_its_deadline_is_stopped(project):
    write_suite(
        project,
        """
        stopped = threading.Semaphore(0)
        def spins():
            try:
                while True:
                    try:
                        while True: sum(range(10))
                    except Exception: pass
            finally:
                stopped.release()

        @ep.task("x", agent=spins, timeout=0.2, trials=3, min_pass_rate=0)
        def test_spins(trial): assert trial.reply
        def test_later(): assert all(stopped.acquire(timeout=20) for _ in range(3))
        """,
    )
    assert project.pytest().code == 0


def test_an_agent_that_has_the_environment_cannot_go_round_its_tools(project):
    project.write(
        "test_direct.py",
        """
        import evalpyramid as ep

        class Shop:
            def __init__(self):
                self.done = []

            @ep.tool
            def look_up(self, order: int):
                self.done.append("look_up")

            @ep.tool
            async def refund(self, order: int):
                self.look_up(order)
                self.done.append("refund")

        async def agent(tools, env):
            tools.look_up(order=1)
            Shop().look_up(2)
            await env.refund(3)
            return "Done."

        @ep.task("Go", agent=agent, env=Shop, trials=3)
        def test_logged(trial):
            made = [(call.name, call.arguments["order"]) for call in trial.calls]
            assert made == [("look_up", 1), ("refund", 3)]
            assert trial.state.done == ["look_up", "look_up", "refund"]

        @ep.task("Go", agent=agent, env=Shop, forbidden=["refund"])
        def test_stopped(trial):
            assert trial.reply
        """,
    )
    result = project.pytest()
    assert [trial["passed"] for trial in project.export()] == [True, True, True, False]
    assert "The tool was not run" in result.text
