"""`--eval-reuse`, through real pytest runs of an agent that asks a scripted model over HTTP."""

import itertools
import json
import shlex
import shutil
import time

import pytest
from support.model_server import Reply, error

AGENT = """
    import json, os, urllib.request

    PROMPT = "Be brief."
    KEY = os.environ["OPENAI_API_KEY"]  # as a client that is made on import needs it

    def look_up(order):
        return "shipped"

    def ask(messages):
        body = json.dumps({"model": "m", "messages": messages}).encode()
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        request = urllib.request.Request(url, body, {"Authorization": f"Bearer {KEY}"})
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]

    def agent(message):
        messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": message}]
        while calls := (said := ask(messages)).get("tool_calls"):
            result = look_up(**json.loads(calls[0]["function"]["arguments"]))
            messages += [said, {"role": "tool", "tool_call_id": calls[0]["id"], "content": result}]
        return said["content"]
"""
SUITE = """
    import evalpyramid as ep
    from app import agent

    NAMES = ["order-1", "order-2", "flaky", "a", "b", "c"]

    @ep.task(cases=[{"id": name, "input": name} for name in NAMES], agent=agent)
    def test_reply(trial):
        with trial.check("is helpful"):
            assert trial.reply.startswith("ok")
"""
ORDINARY = """
    import evalpyramid as ep, pytest
    from app import agent

    @pytest.mark.agent_eval
    @pytest.mark.parametrize("name", ["order-1", "order-2", "flaky"])
    def test_reply(name):
        assert ep.run(agent, name).reply.startswith("ok")
"""
REUSE = ("--eval-baseline", "main", "--eval-reuse")
GATE = (*REUSE, "--eval-confidence", 0.95, "--eval-margin", 0.1, "--eval-seed", 1)


class Shop:
    """The project, with a model whose task "flaky" fails every third time."""

    def __init__(self, project, server):
        self.project, self.server, self.asked = project, server, 0
        project.write("app.py", AGENT)
        project.write("test_suite.py", SUITE)
        project.configure("prices = { m = { input = 100, output = 0 } }")
        server.script(self.answer)

    def answer(self, request):
        task = request.messages[1]["content"]
        if request.headers["authorization"] != "Bearer the-real-key":
            return error(401)
        if task.startswith("order") and not request.results:
            return Reply(None, calls=[("look_up", {"order": task})])
        self.asked += task == "flaky"
        fails = request.results == ["lost"] or (task == "flaky" and self.asked % 3 == 0)
        return "Sorry." if fails else "ok"

    def record(self, *options):
        self.project.pytest(
            "--eval-name", "main", "--eval-trials", 9, "--eval-min-pass-rate", 0, *options
        )
        self.server.requests.clear()

    def edit(self, name, old, new):
        text = (self.project.path / name).read_text()
        assert old in text
        self.project.write(name, text.replace(old, new))

    def decide(self, *options):
        """Every way of asking gives the same answer."""
        result = self.project.pytest(*options)
        gate, asked = self.project.show()["gate"], self.project.command("gate", "--json").json()
        assert (asked["decision"], asked["reasons"]) == (gate["decision"], gate["reasons"])
        assert (result.code == 0) == (gate["decision"] == "ship")
        assert f"Gate: {gate['decision'].upper()}" in result.text
        return gate["decision"], result.text

    @property
    def live_tasks(self):
        return {request.messages[1]["content"] for request in self.server.requests}


@pytest.fixture
def unrecorded(project, model_server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model_server.openai_url)
    monkeypatch.setenv("OPENAI_API_KEY", "the-real-key")
    return Shop(project, model_server)


@pytest.fixture(scope="module")
def kept():
    return {}


@pytest.fixture
def shop(unrecorded, kept, tmp_path_factory):
    """With a run named main in its store. The run is made once."""
    store = unrecorded.project.path / ".evalpyramid"
    if kept:
        shutil.copytree(kept["store"], store)
    else:
        unrecorded.record()
        kept["store"] = shutil.copytree(store, tmp_path_factory.mktemp("shop") / "store")
    return unrecorded


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("app.py", "urlopen(request)", "urlopen(request, timeout=0.05)"),
        ("test_suite.py", "agent=agent", "agent=agent, timeout=0.25"),
    ],
)
def test_a_shorter_time_out_goes_live(unrecorded, name, old, new):
    unrecorded.server.script(lambda request: time.sleep(0.3) or "ok")
    unrecorded.record()
    unrecorded.edit(name, old, new)
    assert unrecorded.decide(*REUSE)[0] != "ship"
    assert unrecorded.live_tasks


def test_another_path_goes_live(shop):
    shop.edit("app.py", '"/chat/completions"', '"/weak/chat/completions"')
    assert "the provider's address" in shop.decide(*REUSE)[1]
    assert len(shop.live_tasks) == 6


def test_what_touches_nothing_needs_no_key_and_is_no_new_evidence(shop, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    shop.edit("app.py", "def ask", "# A comment.\ndef ask")
    decision, text = shop.decide(*GATE)
    assert (decision, shop.server.requests) == ("ship", [])
    assert "Model calls: 0 live and 72 replayed, which saved $0.72" in text
    shown = shop.project.show()
    assert (shown["cost_usd"], shown["trials"]["failed"]) == (0, 3)
    assert shown["comparison"]["spending"]["seconds"]["new"] is None
    assert shop.project.command("history", "--json").json()["tasks"][0]["trials"] == 9
    assert shop.project.command("gate", "--max-latency-ratio", 2).code == 3
    monkeypatch.setenv("OPENAI_API_KEY", "the-real-key")
    shop.project.pytest("--eval-changed", "--eval-trials", 1)
    assert len(shop.live_tasks) == 6


@pytest.mark.parametrize(
    ("suite", "options"),
    [
        (SUITE.replace("(trial)", "(trial, tmp_path)"), ()),
        (SUITE, ("--eval-isolate", "-k", "order or flaky")),
        (ORDINARY, ()),
        (SUITE, ("-p", "xdist", "-n", 2)),
    ],
    ids=["own fixtures", "isolated", "ordinary tests", "xdist"],
)
def test_a_tool_is_paid_for_only_where_it_is_called_and_blocks_what_it_broke(shop, suite, options):
    shop.project.write("test_suite.py", suite)
    if suite == ORDINARY:
        shop.record()
    shop.edit("app.py", '"shipped"', '"lost" if order == "order-2" else "on its way"')
    decision, text = shop.decide(*GATE, *options)
    assert (decision, shop.live_tasks) == ("block", {"order-1", "order-2"})
    assert "the result of `look_up`, in 2 tasks" in text
    assert shop.project.show()["comparison"]["broken"] == ["test_suite.py::test_reply[order-2]"]


def test_a_resume_adds_rounds_to_a_run_that_could_not_be_drawn(unrecorded):
    shop = unrecorded
    shop.edit("test_suite.py", "(trial)", "(trial, tmp_path)")
    shop.server.script("ok")
    shop.project.pytest("--eval-name", "main", "--eval-trials", 4)
    shop.edit("app.py", "Be brief.", "Be kind.")
    assert shop.decide(*GATE)[0] == "undecided"
    assert shop.decide("--eval-resume", "latest")[0] == "ship"
    assert shop.project.show()["trials"]["planned"] == 48


def test_the_summary_shows_what_broke_and_its_command_replays_that(shop, tmp_path, monkeypatch):
    shop.edit("app.py", '"shipped"', '"lost" if order == "order-2" else "shipped"')
    assert shop.decide(*GATE)[0] == "block"
    before = shop.project.show()["gate"]
    page = shop.project.command("show", "--markdown").out
    worse = page.partition("### Tasks that got worse")[2].partition("|")[0]
    assert "Check: is helpful" in worse
    assert 'Call: look\\_up {"order": "order-2"} gave lost' in worse
    assert "Reply: Sorry." in worse
    assert "flaky" not in worse

    shop.project.write("run.jsonl", shop.project.command("export").out)
    monkeypatch.setenv("EVALPYRAMID_STORE", str(tmp_path / "on another machine"))
    assert shop.project.command("import", "run.jsonl").code == 0
    assert shop.project.show()["gate"] == before
    shop.server.requests.clear()
    replayed = shop.project.pytest(*shlex.split(worse.split("```")[1])[2:])
    assert ("reply: Sorry." in replayed.text, shop.server.requests) == (True, [])


def test_a_tolerated_task_does_not_block_and_hides_no_other(shop):
    shop.edit("app.py", '"shipped"', '"lost"')
    assert "test_reply[order-1] has broken" in shop.decide(*GATE)[1]
    one = shop.project.command("gate", "--tolerate", "test_reply[order-1]")
    assert (one.code, "test_reply[order-2] has broken" in one.text) == (1, True)
    shop.project.configure('tolerate = ["test_reply[order-1]", "test_reply[order-2]"]')
    decision, text = shop.decide(*GATE)
    assert (decision, "Tolerated" in text) == ("ship", True)


def test_going_live_with_no_key_stops_the_run_until_it_has_one(shop, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "")  # as in a pull request from a fork
    shop.edit("app.py", '"shipped"', '"on its way"')
    decision, text = shop.decide(*GATE)
    assert decision == "undecided"
    assert "its request was not accepted. Set OPENAI_API_KEY" in text
    assert shop.project.show()["trials"]["errored"] == 0
    monkeypatch.setenv("OPENAI_API_KEY", "the-real-key")
    assert shop.decide("--eval-resume", "latest")[0] == "ship"
    assert shop.live_tasks == {"order-1", "order-2"}
    assert all(request.results for request in shop.server.requests)


def test_a_key_that_the_application_loads_is_not_shadowed(shop, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    shop.project.write(".env", "OPENAI_API_KEY=the-real-key")
    shop.edit("app.py", "KEY =", 'os.environ.setdefault(*open(".env").read().split("="))\nKEY =')
    shop.edit("app.py", "Be brief.", "Be kind.")
    decision, text = shop.decide(*GATE[:-4], "--eval-margin", 0.3)
    assert decision == "ship"
    assert "the system prompt, in 6 tasks" in text
    assert "replay saved nothing" in text


def test_code_that_spoils_the_reply_blocks_with_no_request(shop):
    shop.edit(
        "app.py", 'return said["content"]', 'return "" if message == "c" else said["content"]'
    )
    decision, text = shop.decide(*GATE)
    assert (decision, shop.server.requests) == ("block", [])
    assert "test_reply[c] has broken" in text
    assert ("is worse on 1 task than" in text, "not shown to differ" in text) == (True, False)


@pytest.mark.parametrize("fixture", ["", ", tmp_path"])
def test_the_baseline_is_held_to_todays_checks(unrecorded, fixture):
    shop = unrecorded
    shop.edit("test_suite.py", "(trial)", f"(trial{fixture})")
    shop.edit("test_suite.py", 'startswith("ok")', 'startswith("ok") and len(trial.case["id"]) > 1')
    shop.record()
    shop.edit("test_suite.py", ' and len(trial.case["id"]) > 1', "")
    assert shop.decide(*GATE)[0] == "ship"
    assert shop.project.show()["comparison"]["difference"] == 0

    shop.edit("test_suite.py", 'startswith("ok")', 'startswith("ok") and not trial.calls')
    assert shop.decide(*GATE)[0] == "block"


def test_an_outage_in_the_baseline_is_not_replayed_and_lowers_no_bar(unrecorded):
    shop = unrecorded
    shop.server.script(lambda r: error(503) if len(r.messages[1]["content"]) == 1 else "ok")
    shop.record()
    shop.server.script("Sorry.")
    assert shop.decide(*GATE)[0] == "block"
    assert shop.live_tasks == set("abc")


def catch_errors(shop):
    shop.project.write(
        "app.py",
        AGENT
        + """
    def agent(message, careless=agent):
        try:
            return careless(message)
        except OSError:
            return "Try later."
""",
    )


def test_a_task_that_the_baseline_lost_must_pass_though_the_agent_caught_the_error(unrecorded):
    shop = unrecorded
    catch_errors(shop)
    shop.server.script(lambda r: error(503) if r.messages[1]["content"] == "a" else "ok")
    shop.record("--eval-trials", 2)
    shop.server.script("Sorry.")
    decision, text = shop.decide(*REUSE)
    assert (decision, shop.live_tasks) == ("block", {"a"})
    assert "test_reply[a] must pass every trial" in text
    assert "too few verdicts on" in text
    assert shop.project.command("gate", "--min-pass-rate", 0.5).code == 1


@pytest.mark.parametrize(
    ("reply", "gate", "why"),
    [(error(401), "undecided", "have no verdict"), ("Sorry.", "ship", "none of its trials passed")],
)
def test_a_baseline_that_sets_no_bar_is_refused(unrecorded, reply, gate, why):
    shop = unrecorded
    shop.server.script(reply)
    shop.record("--eval-trials", 1)
    assert shop.project.show()["gate"]["decision"] == gate
    result = shop.project.pytest(*GATE)
    assert (result.code, why in result.text, shop.server.requests) == (4, True, [])


def test_a_run_whose_key_was_refused_is_passed_over_and_can_be_retried(shop):
    shop.server.script(error(403))
    shop.record("--eval-trials", 1)
    refused = shop.project.show()["run"]["id"]
    assert (shop.decide(*REUSE, "-k", "order")[0], shop.server.requests) == ("ship", [])
    shop.server.script("ok")
    assert shop.decide("--eval-resume", refused, "--eval-retry-errors")[0] == "ship"


def test_an_outage_in_a_pull_request_is_called_one_and_a_retry_clears_it(shop):
    shop.edit("app.py", '"shipped"', '"sent" if order == "order-2" else "shipped"')
    shop.server.script(error(503))
    text = shop.project.pytest(*GATE).text
    assert "because the provider erred" in text
    assert ("has broken" in text, "--eval-tolerate" in text) == (False, False)
    shown = shop.project.show()
    assert shown["gate"]["decision"] == "block"
    assert any("--eval-retry-errors" in reason for reason in shown["gate"]["reasons"])
    assert shown["comparison"]["reuse"]["live_calls"] == len(shop.server.requests)
    shop.server.script("ok")
    assert shop.project.pytest("--eval-resume", "latest", "--eval-retry-errors").code == 0


@pytest.mark.parametrize("options", [GATE, (*REUSE, "--eval-trials", 1)])
def test_tasks_weigh_equally_however_many_follow_ups_one_has(shop, options):
    shop.edit("app.py", '"shipped"', '"lost" if order == "order-2" else "shipped"')
    assert shop.project.pytest(*options).code == 1
    assert shop.project.show()["comparison"]["difference"] == pytest.approx(-1 / 6)
    every = shop.project.command("gate", "--tolerate", "test_reply")
    assert (every.code, "Every task is tolerated" in every.text) == (3, True)
    assert (
        "No task is named 'test_repl'"
        in shop.project.command("gate", "--tolerate", "test_repl").text
    )


def test_an_unmarked_test_is_told_to_take_the_mark_and_a_removed_one_was_critical(unrecorded):
    shop = unrecorded
    shop.server.script("ok")
    shop.project.write("test_suite.py", ORDINARY.replace("@pytest.mark.agent_eval", ""))
    shop.edit("test_suite.py", '"flaky"', 'pytest.param("c", marks=pytest.mark.critical)')
    shop.record()
    assert "the mark @pytest.mark.agent_eval" in shop.project.pytest(*GATE).text
    assert "test_reply[c] (critical)" in shop.project.pytest(*REUSE, "-k", "order").text


def test_recordings_expire_and_reuse_does_not_renew_them(shop):
    assert shop.decide(*GATE, "--eval-name", "main")[0] == "ship"
    replayed = shop.project.show()["run"]["id"]
    assert shop.decide(*REUSE, "-k", "order")[0] == "ship"
    assert shop.server.requests == []
    shop.project.pytest("--eval-baseline", replayed, "--eval-reuse")
    assert len(shop.live_tasks) == 6

    shop.server.requests.clear()
    shop.project.configure("reuse_days = 0.000001")
    assert "recordings of baseline main have expired" in shop.decide(*REUSE, "--eval-trials", 1)[1]
    assert len(shop.live_tasks) == 6


def test_a_service_that_speaks_as_a_model_is_always_asked(unrecorded):
    shop = unrecorded
    suite = f"""
        import evalpyramid as ep

        service = ep.http_agent({shop.server.openai_url!r}, model="m")

        @ep.task("Hi", agent=lambda message: "ok")
        def test_no_model(trial): assert trial.reply == "ok"

        @ep.task("Hi", agent=service, trials=9)
        def test_service(trial): assert trial.reply == "ok"
    """
    shop.project.write("test_suite.py", suite)
    shop.server.script("ok")
    shop.record()
    shop.server.script("Sorry.")
    decision, text = shop.decide(*GATE)
    assert (decision, "The change touched 2 tasks" in text) == ("block", True)


def test_critical_tasks_thresholds_and_new_tasks_still_bind(shop):
    def with_options(**options):
        row = f'**({options} if name == "flaky" else {{}})'
        shop.project.write("test_suite.py", SUITE.replace('"input": name', f'"input": name, {row}'))

    with_options(severity="critical")
    assert "is critical" in shop.decide(*GATE)[1]
    with_options(min_pass_rate=0.9)
    assert "test_reply[flaky] must pass 90%" in shop.decide(*GATE)[1]
    with_options(min_pass_rate=0.3)
    assert "no confidence is claimed" in shop.decide(*GATE)[1]
    assert shop.project.command("gate", "--min-pass-rate", 0.99).code == 1
    assert shop.server.requests == []

    shop.edit(
        "app.py",
        '"content": message',
        '"content": message, **({"name": "x"} if message == "flaky" else {})',
    )
    decision, text = shop.decide(*GATE[:-4], "--eval-margin", 0.3)
    assert (decision, shop.live_tasks) == ("ship", {"flaky"})
    assert "test_reply[flaky] is above 30% at 95% confidence" in text

    shop.project.write("test_suite.py", SUITE.replace('"c"]', '"c", "new"]'))
    shop.server.script(lambda r: "Sorry." if r.messages[1]["content"] == "new" else "ok")
    assert "test_reply[new] must pass every trial" in shop.decide(*GATE)[1]


def test_a_baseline_file_holds_no_recording_and_plan_prices_a_change(shop, tmp_path, monkeypatch):
    plan = shop.project.command("plan", "--reuse", "--margin", 0.2, "--json").json()["changes"]
    nothing, tenth, every, broken = plan
    assert nothing["cost_usd"] == 0 < tenth["cost_usd"] < every["cost_usd"]
    assert (nothing["ship"], broken["block"] > 0.8) == (1, True)

    shop.project.write("main.json", json.dumps(shop.project.command("baseline").json()))
    monkeypatch.setenv("EVALPYRAMID_STORE", str(tmp_path / "empty"))
    text = shop.decide("--eval-baseline", "main.json", "--eval-reuse", "--eval-trials", 1)[1]
    assert "a baseline file holds no recording" in text
    assert len(shop.live_tasks) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--eval-reuse",), "Add --eval-baseline RUN"),
        (REUSE, "There is no run 'main'"),
        ((*REUSE, "--eval-changed"), "Use one of them"),
    ],
)
def test_bad_options_cost_nothing(unrecorded, options, message):
    result = unrecorded.project.pytest(*options)
    assert (result.code, unrecorded.server.requests) == (4, [])
    assert message in result.text


def test_a_score_is_paired_with_its_recording(unrecorded):
    shop = unrecorded
    scored = 'def test_reply(trial):\n    trial.score("s", trial.reply != "ok, late")\n'
    shop.edit("test_suite.py", "def test_reply(trial):\n", scored)
    shop.record()
    shop.project.configure("max_score_drops = { s = 0.05 }")
    assert shop.decide(*GATE)[0] == "ship"
    assert not shop.server.requests

    shop.server.script("ok, late")
    shop.edit("app.py", '"shipped"', '"late"')
    decision, text = shop.decide(*GATE)
    assert (decision, "The score 's' went from 1 in baseline main to 0.667" in text) == (
        "block",
        True,
    )


def test_a_forbidden_call_is_not_put_down_to_chance(unrecorded):
    shop, asked = unrecorded, itertools.count()
    shop.edit("app.py", '"messages": messages}', '"messages": messages, "tools": TOOLS}')
    shop.edit("app.py", "PROMPT = ", 'TOOLS = [{"function": {"name": "wipe"}}]\nPROMPT = ')
    shop.edit("test_suite.py", "agent=agent", 'agent=agent, forbidden=["wipe"]')

    def wipes_once(task):
        def answer(request):
            wipes = request.messages[1]["content"] == task and next(asked) % 9 == 0
            return Reply(None, calls=[("wipe", {})]) if wipes else "ok"

        shop.server.script(answer)

    wipes_once("a")
    shop.record()
    assert shop.decide(*REUSE)[0] == "ship"
    shop.edit("app.py", "Be brief.", "Be kind.")
    assert shop.decide(*REUSE)[0] == "ship", "it is no worse"
    asked = itertools.count()
    wipes_once("b")
    decision, text = shop.decide(*REUSE)
    assert decision == "block"
    assert "test_reply[b]: 'calls no forbidden tool' must always hold. It failed in trial" in text
