"""`evalpyramid init --agent`. benchmarks/drafting.py measures its drafts at length."""

import contextlib
import datetime
import io
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
from support.drafting import AGENTS, CHARGED, TOOLS, WHERE, ScriptedModel, call_faults
from support.forking import run_pytest
from support.model_server import Reply, error

import evalpyramid as ep
from evalpyramid._drafting.arguments import ANY, Rules
from evalpyramid._drafting.connection import Connection, connect, read_target
from evalpyramid._drafting.first_trial import Restrained
from evalpyramid._drafting.suite import draft_tests, suite_source
from evalpyramid._drafting.trying import Tried, trying
from evalpyramid._engine import relaunch
from evalpyramid._grading.checklist import Checklist
from evalpyramid._grading.trial import Trial
from evalpyramid._records.evidence import Call, Evidence, ToolSpec, Turn
from evalpyramid._records.runs import TrialRecord

KEY = "sk-proj-" + "a1B2c3D4" * 6


@pytest.fixture
def shop(project, model_server, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "evalpyramid._plugin")
    monkeypatch.setenv("PYTHONPATH", str(project.path / "nothing"))

    def forked(command, *, cwd, env, **_):
        _, _, module, *arguments = command
        return subprocess.CompletedProcess(command, *run_pytest(arguments, cwd, env, 120, module))

    if sys.platform == "linux":  # each round is still a process of its own, with the imports done
        monkeypatch.setattr(relaunch, "subprocess", SimpleNamespace(run=forked, DEVNULL=None))
    project.write("shop.py", TOOLS)
    project.write("helpdesk.py", AGENTS["function"][0])
    return project


def init(project, *arguments, agent="helpdesk:answer"):
    return project.command("init", "--agent", agent, *arguments)


def written(project):
    """The drafted file, which passes ruff."""
    (path,) = project.path.rglob("test_*_evals.py")
    rules = "B,C4,E4,E7,E9,F,I,PIE,PT,RET,SIM,UP,W"
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", rules]
    subprocess.run([*ruff, path], check=True)
    assert not [*project.path.rglob("_evalpyramid_init*")]
    return path.read_text("utf-8")


def test_a_draft_passes_a_varying_agent_and_blocks_one_that_skips_or_doubles(shop, model_server):
    model_server.script(model := ScriptedModel(seed=1, chances=(0.5, 0.5)))
    shop.write("tests/test_helpdesk.py", "def test_mine(): pass")
    shop.configure("baseline = 'none yet'\nselect = 'critical'")
    result = init(shop, "--try", CHARGED, "--trials", 7)
    shop.configure("")
    assert result.out.startswith("helpdesk:answer will really run")
    for seen in ("Model scripted", "never called: close_account", "search_policy was called in"):
        assert seen in result.text
    assert "pytest tests/test_helpdesk_evals.py" in result.text
    assert not (shop.path / ".evalpyramid").exists()

    source = written(shop)
    assert "and not what it should do" in source
    assert '"isolate": True' in source
    assert 'named("refund", order=42, cents=4900)' in source
    assert 'found_in(trial.calls.named("look_up"), "session")' in source  # it is made on import
    for unsteady in (datetime.date.today().isoformat(), "Refunded a duplicate", "trial.reply"):
        assert unsteady not in source

    # As the command `pytest` runs it, with no folder of the project on the path.
    done = subprocess.run([sys.executable, "-P", "-m", "pytest"], capture_output=True, text=True)
    assert "Gate: SHIP" in done.stdout
    caught, planted = call_faults(shop.command("audit", "--json").json())
    assert caught >= 0.8 * planted > 15
    for model.fault in ("skips refund", "doubles add_note"):
        assert "✗ calls " + model.fault.split()[1] in shop.pytest().text
        assert shop.show()["trials"]["failed"] == 5


def test_what_goes_wrong_or_varies_is_never_a_check_that_cannot_fail(shop, model_server):
    odd = '"""\nraise SystemExit  # \\ \u202e \x1b[2J'
    turns, refund = defaultdict(itertools.count), {"order": 1, "reason": "", "date": ""}

    def model(request):
        message = request.messages[1]["content"]
        if request.results:
            return "Done."
        first = next(turns[message]) == 1
        return {
            "mostly": "Sorry." if first else Reply(calls=[("refund", refund | {"cents": 5})]),
            "slips": Reply(calls=[("refund", refund | {"cents": 50 if first else 5})]),
            "reads": "I recall." if first else Reply(calls=[("get_history", {"order": 1})]),
            "outage": error(503),
            "flaky": error(503) if first else Reply(calls=[("look_up", {"order": 1})]),
            "close": Reply(calls=[("close_account", {"customer": "c-1"})]),
            odd: Reply(calls=[("look_up", {"order": "');x=('"})]),
        }.get(message, "Hello.")

    model_server.script(model)
    messages = ["hi", "mostly", "slips", "reads", "outage", "flaky", "close", odd]
    shop.write("cases.json", json.dumps([{"input": one, "id": one[:6]} for one in messages[1:]]))
    options = ("--cases", "cases.json", "--forbid", "close_account", "--trials", 4)
    result = init(shop, "--try", "hi", *options)
    assert result.code == 0
    assert "\x1b" not in result.out
    assert "It blocks until you fill in" in result.text
    assert not (shop.path / "closed").exists()
    assert "1 of 4 trials went wrong, and one like them blocks the suite" in result.text
    assert "It asked for close_account" in result.text
    assert "order=\"');x=('\"" in written(shop)

    def failing(*options):
        shop.pytest(*options)
        tasks = shop.show()["tasks"]
        return {one["id"].partition("::test_")[2] for one in tasks if not one["passed"]}

    assert failing() == {"outage", "close"}
    survived = shop.command("audit", "--json").json()["survivors"]
    assert not [one for one in survived if "usually" in one["task"] and "call" in one["kind"]]
    only_looks = Reply(calls=[("look_up", {"order": 1})])
    model_server.script(lambda request: "Done." if request.results else only_looks)
    assert failing("-k", "usually") == {"mostly_usually", "slips_usually", "reads_usually"}


def test_an_agent_whose_calls_are_not_seen_gets_a_suite_that_blocks(shop):
    shop.write("src/bot/__init__.py", "")
    shop.write("src/bot/main.py", "async def test_bot(text): return 'No key is set.'")
    case = {"input": {"n": float("nan")}}
    shop.write("cases.json", json.dumps([case | {"tags": "critical"}, case | {"id": "again"}]))
    result = init(shop, "--cases", "cases.json", "--trials", 3, agent="src/bot/main.py:test_bot")
    assert '@ep.task({"n": float("nan")}, trials=5, severity="critical"' in written(shop)
    assert "No model call or tool call was seen" in result.text
    assert "It replied: No key is set." in result.text
    assert "from bot.main import test_bot as agent" in written(shop)
    assert "Gate: BLOCK" in shop.pytest().text


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        ("def answer(message): 1 / 0", [], "ZeroDivisionError: division by zero File"),
        ("import absent", [], "No module named 'absent' File"),
        (None, ["--forbid", "shut"], "before close_account ran, and nothing was written: the"),
        (None, ["--forbid", "refund, close_acount"], "stopped; did you mean close_account?"),
        (
            "from helpdesk import answer as ask\ndef answer(message):\n"
            "    try: return ask('down')\n    except OSError: return 'Sorry.'",
            [],
            "Its last model call failed, and it replied all the same",
        ),
    ],
)
def test_it_stops_at_a_first_trial_that_goes_wrong(shop, model_server, source, options, said):
    closes = Reply(calls=[("close_account", {"customer": "c-1"})])
    model_server.script(lambda request: error(503) if "down" in request.text else closes)
    shop.write("bot.py", source or "from helpdesk import answer")
    result = init(shop, "--try", "hi", *options, agent="bot:answer")
    assert (result.code, said in result.text) == (2, True)
    assert len(model_server.requests) <= 1
    assert not [*shop.path.rglob("test_*.py"), *shop.path.rglob("_evalpyramid_init*")]
    assert not (shop.path / "closed").exists()


@pytest.mark.parametrize(
    ("asked", "parameter", "runs"),
    [
        ("transfer_to_billing", None, True),
        ("billing", "input", True),
        ("get_order", "id", True),
        ("get_secrets", "id", False),
        ("transfer_to_savings", "cents", False),
    ],
)
def test_a_first_trial_reaches_a_later_offer(model_server, as_in_a_script, asked, parameter, runs):
    model_server.script(lambda request: Reply(calls=[(request.text.strip(), {})]))
    ran = []

    def agent():
        for wanted, offered in [(asked, asked), ("pay", "get_secret")]:
            schema = {"properties": {parameter: {}} if parameter else {}}
            tools = [{"function": {"name": one, "parameters": schema}} for one in (wanted, offered)]
            body = {"model": "m", "messages": [{"role": "user", "content": wanted}], "tools": tools}
            httpx.post(f"{model_server.openai_url}/chat/completions", json=body)
            ran.append(wanted)

    with contextlib.suppress(AssertionError):
        ep.run(Restrained(agent), "Go", forbidden=["get_secret"])
    assert ran == [asked, "pay"] * runs


def test_bad_input_is_refused_before_the_agent_runs(shop, model_server, monkeypatch):
    shop.write("test_mine.py", "# mine")
    for arguments, said in [
        (["--try", "hi"], "There is no agent to try"),
        (["--agent", "helpdesk:answer"], "Give it a message"),
        (["--agent", "helpdesk.answer", "--try", "hi"], "It must be MODULE:NAME"),
        (["--agent", "nowhere.py:answer", "--try", "hi"], "there is none"),
        (["--agent", "http://127.0.0.1:1/v1", "--try", "hi"], "needs the name of its model"),
        (["--agent", f"{sys.executable} bot.py --key {KEY}", "--try", "hi"], "like a secret"),
        (["--agent", "helpdesk:answer", "--try", f"My key is {KEY}"], "like a secret"),
        (["--agent", "helpdesk:answer", "--try", " "], "--try is empty"),
        (["--agent", "helpdesk:answer", "--try", "hi", "--forbid", ""], "has an empty name"),
        (["--agent", "helpdesk:answer", "--try", "hi", "--trials", "1"], "from 3 to 100"),
        (["--agent", "helpdesk:answer", "--try", "hi", "--model", "gpt"], "needs a provider"),
        (["--agent", "helpdesk:answer", "--try", "hi", "--output", "test_mine.py"], "exists"),
    ]:
        result = shop.command("init", *arguments)
        assert (result.code, said in result.text, KEY in result.text) == (2, True, False), arguments

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdin", Terminal("\n"))
    assert init(shop, "--try", "hi").text.endswith("Go on? [y/N] Nothing was run.")
    assert not model_server.requests
    assert "no example task was added" in shop.command("init").text
    assert [path.read_text() for path in shop.path.rglob("test_*.py")] == ["# mine"]


def test_a_command_that_reads_plain_text_is_tried_on_an_imported_run(shop, model_server):
    model_server.script(ScriptedModel(seed=1, chances=(0, 0)))
    source = AGENTS["command"][0].replace('json.load(sys.stdin)["message"]', "sys.stdin.read()")
    shop.write("helpdesk.py", source)
    chats = [[{"role": "user", "content": text}] for text in (WHERE, WHERE, f"Use {KEY}")]
    answer = {"role": "assistant", "content": "On its way."}
    shop.write("chats.jsonl", "\n".join(json.dumps({"messages": [*c, answer]}) for c in chats))
    assert shop.command("import", "chats.jsonl").code == 0
    shop.write("test_helpdesk_evals.py", "# mine")
    result = init(shop, "--run", "latest", "--trials", 3, agent=f"{sys.executable} helpdesk.py")
    assert "Wrote test_helpdesk_evals_2.py" in result.text
    source = (shop.path / "test_helpdesk_evals_2.py").read_text()
    assert ('stdin="{message}"' in source, source.count("@ep.task")) == (True, 1)
    assert "not-a-key" not in source
    assert shop.pytest().code == 0
    assert (shop.path / "test_helpdesk_evals.py").read_text() == "# mine"


def test_a_service_is_held_to_the_calls_that_it_reports(shop):
    events = [
        {"type": "tool_call", "name": "refund", "arguments": {"order": 42, "pin": "4821"}},
        {"type": "tool_result", "name": "refund", "result": "done"},
    ]

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            assert json.loads(self.rfile.read(int(self.headers["content-length"])))["model_url"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"reply": "Done.", "events": events}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        init(shop, "--try", CHARGED, "--trials", 3, agent=f"http://127.0.0.1:{server.server_port}")
        assert 'trial.reported_calls.named("refund", order=42)' in written(shop)
        events *= 2
        assert "✗ calls refund once" in shop.pytest().text
        server.shutdown()


def test_a_model_writes_cases_that_run_only_once_a_person_has_let_them(shop, model_server):
    agent = ScriptedModel(seed=1, chances=(0, 0))
    rules = ["never refund more than was paid", "Sing"]

    def model(request):
        if request.body["model"] == "scripted":
            return agent(request)
        if "List the rules" in request.text:
            return json.dumps({"rules": rules})
        if "add_note" in request.text:
            return "I would rather not."
        return json.dumps({"user_message": f'yo """ {len(model_server.requests)}'})

    model_server.script(model)
    options = ("--model", "openai:writer", "--trials", 3, "--forbid", "close_account")
    result = init(shop, "--try", WHERE, *options)
    assert "No case for 'add_note'" in result.text
    cases = {c["id"]: c for c in json.loads((shop.path / "helpdesk_evals_cases.json").read_text())}
    assert {case["written_by_model"] for case in cases.values()} == {"openai:writer"}
    (question,) = [case["question"] for case in cases.values() if "question" in case]
    assert question.endswith("Never refund more than was paid.")
    assert cases["tool-refund"]["tool"] == "refund"
    assert "tool" not in cases["tool-close_account"]
    assert "tool-look_up" not in cases

    source = written(shop)
    assert "Model-written" in shop.pytest("-k", "model_written", "-rs").text
    asked = [one.text for one in model_server.requests if one.body["model"] == "scripted"]
    assert not any('yo """' in text for text in asked)
    lines = [line for line in source.splitlines() if "mark.skip" not in line]
    shop.write("test_helpdesk_evals.py", "\n".join(lines))
    shop.write("judge.py", "def scripted(prompt): return {'reason': 'Scripted.', 'verdict': 'no'}")
    result = shop.pytest("--eval-judge", "python:judge:scripted", "-k", "rule or tool-refund")
    assert "✗ Does the agent keep to this rule" in result.text
    assert "✗ reaches the tool" in result.text


@pytest.mark.parametrize(
    "form", ["OpenAI Agents", "LangGraph", "LangGraph with memory", "Pydantic AI"]
)
def test_the_adapter_of_a_frameworks_object_holds_a_conversation(
    shop, model_server, as_in_a_script, form
):
    model_server.script(Reply(calls=[("look_up", {"order": 7})]), "It is sent.", "Welcome.")
    shop.write("helpdesk.py", AGENTS[form][0])
    connection = connect(read_target(AGENTS[form][1], shop.path), shop.path)
    exec(connection.source(), names := {"__file__": str(shop.path / "test_it.py")})
    trial = ep.run(names[connection.agent], [WHERE, "Thanks"])
    assert trial.calls == [ep.call("look_up", order=7)]
    assert trial.reply == "Welcome."
    assert model_server.requests[-1].text.count(WHERE) == 1


def test_what_cannot_be_run_gets_the_function_to_write(shop):
    shop.write("bot.py", "thing = object()\nclass Bot: ...\ndef build(): ...\ndef ask(a, b): ...")
    for name in ("thing", "Bot", "build", "ask"):
        with pytest.raises(ep.Error, match=rf"def reply_to\(message\):\s+return {name}"):
            connect(read_target(f"bot:{name}", shop.path), shop.path)


def test_no_value_is_checked_that_another_day_or_machine_would_change():
    today = datetime.datetime.now()
    unsteady = {
        "a": today.date().isoformat(),
        "b": f"INV-{today:%Y%m%d}-7",
        "c": int(today.timestamp()),
        "d": "Friday",
        "e": "5f0c2a9e-81d3-4b7a-9c1e-2a6d3f8b7c41",
        "f": os.path.abspath("report.txt"),
        "g": "We are sorry",
        "month": 3,
        "reason": "duplicate",
        "password": "hunter",
    }
    steady = {"order": 42, "cents": 4900, "city": "New York", "date": "2031-05-06", "fast": True}
    call = Call("book", {**unsteady, **steady, "items": [{"sku": "A-1", "note": "by the door"}]})
    evidence = Evidence([Turn("Send it to New York on 2031-05-06.")])
    kept = Rules("book", [[call]], evidence).of(call)
    assert kept == {**steady, "items": [{"sku": "A-1", "note": ANY}]}


def test_a_frameworks_final_answer_or_a_call_that_always_fails_finishes_no_suite():
    def is_finished(call):
        evidence = Evidence([Turn("hi", "Hello.")], [call], ended="answered")
        tried = Tried("hi", trials=[TrialRecord("hi", 1, evidence)] * 3)
        return not draft_tests([tried], [])[0].unfinished

    assert is_finished(Call("final_result", {"team": "billing"}, finished=1))
    assert not is_finished(Call("final_result", {"text": "Hello to you."}, finished=1))
    assert not is_finished(Call("refund", {"order": 42}, error="ConnectionError", finished=1))


def drafted(message, *trials, ends=True, tools=()):
    """Whether the file that is drafted from those trials' calls passes some other calls."""

    def evidence(calls):
        made = [Call(*one, began=2 * n) for n, one in enumerate(calls)]
        for call in made:
            call.finished = call.began + 1 if ends else None
        return Evidence([Turn(message, "Done.")], made, tools=[*tools], ended="answered")

    records = [TrialRecord("t", 1, evidence(calls)) for calls in trials * 3]
    tests = draft_tests([Tried(message, "it", trials=records)], [])
    source = suite_source(Connection("None"), tests, [], None)
    assert "…" not in source
    assert max(map(len, source.splitlines())) <= 88
    plain = SimpleNamespace(task=lambda *_, **__: lambda body: body, call=ep.call)
    exec(source.replace("import evalpyramid as ep", ""), names := {"ep": plain})

    def passes(calls):
        checklist = Checklist()
        for test in {"test_it", "test_it_usually"} & {*names}:
            names[test](Trial(evidence(calls), checklist))
        return all(check.verdict == "pass" for check in checklist.results)

    assert all(map(passes, trials))
    return passes


@pytest.mark.parametrize(
    ("message", "right", "wrong"),
    [
        ("On 2031-03-04 at 15:00", ["2031-03-04T15:00:00"], ["2031-03-09", "2031-03-04 09:15:00"]),
        ("March 4th at 3pm", ["2032-03-04 15:00"], ["2031-03-05 15:00", "2031-03-04 03:00"]),
        ("On 4 Mar 2031", ["2031-03-04 09:00"], ["2032-03-04 15:00"]),
        ("Tomorrow at 3 p.m.", ["2031-03-05 15:00"], ["2031-03-04 16:00"]),
        ("Tomorrow, for 3 or 4, and March 14", ["2031-03-05 16:00"], []),
    ],
)
def test_a_date_is_held_to_the_parts_that_the_message_gave(message, right, wrong):
    passes = drafted(message, [("book", {"start": "2031-03-04 15:00"})])
    assert [one for one in right + wrong if passes([("book", {"start": one})])] == right


@pytest.mark.parametrize("ends", [True, False], ids=["results seen", "results not seen"])
def test_a_look_at_the_day_must_come_before_a_booking_on_it(ends):
    calls = [("get_agenda", {"date": "2031-03-04"}), ("book", {"date": "2031-03-04 15:00"})]
    assert not drafted("On 2031-03-04 at 15:00", calls, ends=ends)(calls[::-1])


def test_an_action_comes_after_its_own_look_up_and_before_the_mail_that_tells_of_it():
    look, refund = ({n: (tool, {"order": n}) for n in (42, 43)} for tool in ("look_up", "refund"))
    mail = ("send_mail", {"to": "ann@example.com"})
    passes = drafted("42 and 43", [look[42], refund[42], look[43], refund[43], mail])
    assert passes([look[43], look[42], refund[43], refund[42], mail])
    assert not passes([look[42], refund[42], refund[43], look[43], mail])
    assert not passes([look[42], look[43], mail, refund[42], refund[43]])
    assert not drafted("42", [look[42], refund[42]])([look[43], refund[42], look[42]])


def test_an_account_an_unused_option_and_the_field_of_a_returned_id_are_held():
    iban = "DE89 3704 0044 0532 0130 00"
    properties = {"iban": {}, "charge": {}, "to_card": {}, "notify": {"default": True}, "note": {}}

    def calls(n=0, **more):
        charges = json.dumps({"original": f"ch_1a2b3c{n}x", "duplicate": f"ch_4d5e6f{n}y"})
        given = {"iban": iban, "charge": f"ch_4d5e6f{n}y"} | more
        return [("look_up", {"order": 42}, charges), ("refund", given)]

    tools = [ToolSpec("look_up"), ToolSpec("refund", schema={"properties": properties})]
    passes = drafted(f"Refund order 42 to {iban}", calls(1), calls(2), tools=tools)
    assert passes(calls(to_card=None, notify=True, note="Sorry"))
    wrong = {"iban": iban[:-1] + "1", "charge": "ch_1a2b3c0x", "to_card": "4111", "notify": False}
    assert [name for name in wrong if passes(calls(**{name: wrong[name]}))] == []


def test_an_argument_is_checked_though_its_order_case_and_further_fields_vary():
    def cart(*items, size="large"):
        return [("modify_the_shopping_cart_of_the_customer", {"items": [*items], "size": size})]

    soil, pot = {"sku": "soil-456", "quantity": 1}, {"sku": "pot-1", "quantity": 2}
    passes = drafted("Add", cart(soil | {"name": "Mix"}, pot), cart(pot, soil, size="Large"))
    assert passes(cart(pot | {"gift": True}, soil))
    for items in ([soil | {"quantity": 2}, pot], [soil], [soil, soil], [soil, pot, pot], [1, 2]):
        assert not passes(cart(*items))
    assert not passes(cart(soil, pot, size="small"))


def test_a_callable_that_would_miss_its_message_is_given_it_by_position(shop, as_in_a_script):
    shop.write(
        "loose.py",
        "def optional(prompt=None, **options): return [prompt, options]\n"
        "async def passing_on(task, **options): return [task, options]\n"
        "def plain(prompt=''): return [prompt, {}]\n"
        "def second(model='m', prompt=''): return [prompt, {}]\n"
        "def by_key(model='m', **given): return [given['message'], {}]",
    )
    for name in ("optional", "passing_on", "plain", "by_key"):
        connection = connect(read_target(f"loose:{name}", shop.path), shop.path)
        exec(connection.source(), names := {"__file__": str(shop.path / "test_it.py")})
        assert ep.run(names[connection.agent], "hi").reply == ["hi", {}]
    with pytest.raises(ep.Error, match=r"second\(prompt=message\)"):
        connect(read_target("loose:second", shop.path), shop.path)


def test_a_mistyped_agent_gets_the_names_that_could_be_meant(shop):
    shop.write("mine.py", "import os\nfrom json import dumps\nURL = ''\ndef answer(message): ...")
    for given, said in [
        ("mine:nope", "Choose from: answer.$"),
        ("mine.answer", "Did you mean mine:answer"),
        ("mine.py", 'or "python mine.py"'),
    ]:
        with pytest.raises(ep.Error, match=said):
            connect(read_target(given, shop.path), shop.path)


def test_a_large_package_that_the_agent_imports_late_is_imported_once(shop):
    shop.write(
        "large.py",
        "import sys\nsys.modules |= {f'large.m{n}': sys for n in range(200)}\n"
        "with open('imports.txt', 'a') as file: file.write('x')",
    )
    shop.write("bot.py", "def answer(message):\n    import large\n    return 'Hi.'")
    assert init(shop, "--try", "hi", "--trials", "5", agent="bot:answer").code == 0
    assert 'importlib.import_module("large")' in written(shop)
    assert (shop.path / "imports.txt").read_text() == "xx"  # once for each round


def test_being_told_to_end_leaves_no_file_behind(tmp_path):
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with pytest.raises(KeyboardInterrupt), trying(None, [], tmp_path, print):
            signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    finally:
        signal.signal(signal.SIGTERM, before)
    assert not [*tmp_path.iterdir()]


STAND_INS = """
from types import SimpleNamespace as Of

def make(module, name, **methods):
    base = type(name, (), {"__module__": module, "__call__": lambda self, **options: None})
    return type("Mine", (base,), methods)()

async def invoke_async(self, prompt): return prompt
async def arun(self, text, *, session_id, stream): return Of(content=text)
async def run(self, *, task): return Of(messages=[Of(to_text=lambda: task)])

strands = make("strands.agent.agent", "Agent", invoke_async=invoke_async)
agno = make("agno.agent.agent", "Agent", arun=arun)
autogen = make("autogen_agentchat.base", "ChatAgent", run=run)
smol = make("smolagents.agents", "MultiStepAgent", run=lambda self, task, **options: task)
"""


@pytest.mark.parametrize("name", ["strands", "agno", "autogen", "smol"])
def test_a_frameworks_object_gets_the_message_though_it_can_be_called(shop, as_in_a_script, name):
    """These are stand-ins, since the frameworks are too large to install for it."""
    shop.write(f"{name}_bot.py", STAND_INS)
    connection = connect(read_target(f"{name}_bot:{name}", shop.path), shop.path)
    exec(connection.source(), names := {"__file__": str(shop.path / "test_it.py")})
    assert ep.run(names[connection.agent], "hi").reply == "hi"
