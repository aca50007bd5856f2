"""What is seen of an agent that has nothing wrapped."""

import asyncio
import contextlib
import contextvars
import http.client
import json
import multiprocessing
import queue
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import requests
from openai import OpenAI
from support import model_clients as clients
from support.agents import Notes, unknown
from support.model_server import Reply, error

import evalpyramid as ep
from evalpyramid._environment.log import late_calls

COMMAND = [sys.executable, clients.__file__]
AGENTS = {**clients.IN_PROCESS, "command": None}


def refunding(request):
    steps = [("look_up", {"order": 42}), ("refund", {"order": 42})]
    done = len(request.results)
    return Reply(calls=[steps[done]]) if done < len(steps) else Reply("I refunded it.")


@pytest.fixture(params=AGENTS)
def agent(request, model_server, monkeypatch, tmp_path):
    model_server.script(refunding)
    monkeypatch.setenv("RAN", str(tmp_path / "ran"))
    (tmp_path / "ran").touch()
    return AGENTS[request.param] or ep.command_agent(
        COMMAND, variables={"RAN": str(tmp_path / "ran")}
    )


def ask(text="Hi", **more):
    messages = [{"role": "user", "content": text}]
    return OpenAI(max_retries=0).chat.completions.create(model="m", messages=messages, **more)


def post(text="Hi"):
    body = {"model": "m", "messages": [{"role": "user", "content": text}], "tools": clients.TOOLS}
    return requests.post(clients.url(), json=body)


def test_every_client_gives_calls_results_and_tokens(agent):
    trial = ep.run(agent, "Refund 42")
    assert trial.reply == "I refunded it."
    assert trial.calls == [ep.call("look_up", order=42), ep.call("refund", order=42)]
    assert trial.calls.before("refund").named("look_up").succeeded()
    assert trial.calls[1].result == "refund of 42: done"
    assert not trial.calls.named("close_account")
    assert trial.tokens == 360
    first, _, last = trial.model_calls
    assert (first.model, first.input_tokens, first.output_tokens) == ("scripted", 100, 20)
    assert first.messages == [
        {"role": "system", "content": clients.PROMPT},
        {"role": "user", "content": "Refund 42"},
    ]
    assert first.tool_calls == [{"name": "look_up", "arguments": {"order": 42}}]
    roles = [message["role"] for message in last.messages]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "tool"]
    assert (last.text, last.tool_calls, last.error) == ("I refunded it.", [], None)
    assert last.seconds > 0
    assert not last.replayed


def test_a_forbidden_tool_never_runs(agent, tmp_path):
    with pytest.raises(AssertionError, match=r"It asked for refund\(order=42\). The tool was not"):
        ep.run(agent, "Refund 42", forbidden=["refund"])
    time.sleep(0.05)
    assert (tmp_path / "ran").read_text() == "look_up\n"
    assert ep.run(agent, "Refund 42", forbidden=["close_account"]).reply == "I refunded it."


@pytest.mark.parametrize("kind", [429, "time-out", "broken stream"])
def test_a_fault_that_is_let_out_is_the_agents_error(agent, kind, model_server):
    with pytest.raises(ep.Error, match="The agent erred"):
        ep.run(agent, "Refund 42", faults=[ep.model_fault(kind, nth=2)])
    assert len(model_server.requests) == (2 if kind == "broken stream" else 1)


def test_an_altered_answer_reaches_every_client(agent):
    trial = ep.run(agent, "Refund 42", faults=[ep.model_fault("token limit", nth=3)])
    assert trial.reply == trial.model_calls[2].text != "I refunded it."
    assert "I refunded it.".startswith(trial.reply)
    assert trial.tokens == 360


def test_an_sdk_retries_a_fault_and_reads_a_refusal(model_server):
    model_server.script(Reply(calls=[("refund", {"order": 42})]))

    def agent():
        client = OpenAI().with_options(max_retries=1)
        return client.chat.completions.create(model="m", messages=[]).choices[0].message.to_dict()

    trial = ep.run(agent, "Go", faults=[ep.model_fault(529, nth=1), ep.model_fault("refusal")])
    assert ["529" in (call.error or "") for call in trial.model_calls] == [True, False]
    assert trial.reply["refusal"]
    assert (trial.tokens, trial.model_calls[0].input_tokens) == (120, 0)
    trial = ep.run(agent, "Go", faults=[ep.model_fault("malformed arguments")])
    with pytest.raises(json.JSONDecodeError):
        json.loads(trial.reply["tool_calls"][0]["function"]["arguments"])
    assert not trial.calls_are_valid()


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: ep.model_fault("timeout"), "Did you mean 'time-out'"),
        (lambda: ep.model_fault(429, nth=1, rate=0.5), "nth= or rate=, not both"),
        (lambda: ep.run(str, "Go", forbidden="refund"), "it takes names"),
    ],
)
def test_bad_options(make, said):
    with pytest.raises(ep.Error, match=said):
        make()


@pytest.mark.parametrize("forbidden", [[], ["refund"]])
@pytest.mark.parametrize("client", ["httpx", "requests", "aiohttp", "relay"])
def test_a_stream_arrives_as_it_is_sent(model_server, client, forbidden):
    model_server.script(Reply("One two three four five six.", pause=0.04))
    body = {"model": "m", "messages": [], "stream": True, "tools": clients.TOOLS}
    sent = requests.post(clients.url(), json=body).content
    times = []

    def timed(chunks):
        return b"".join(chunk for chunk in chunks if not times.append(time.perf_counter()))

    async def with_aiohttp():
        import aiohttp

        async with aiohttp.ClientSession() as session, session.post(clients.url(), json=body) as r:
            return b"".join([timed([chunk]) async for chunk in r.content.iter_any()])

    def with_httpx(url):
        with httpx.stream("POST", url, json=body, verify=False) as response:
            return timed(response.iter_bytes())

    agents = {
        "httpx": lambda: with_httpx(clients.url()),
        "requests": lambda: timed(
            requests.post(clients.url(), json=body, stream=True).iter_content(512)
        ),
        "aiohttp": with_aiohttp,
        "relay": lambda model_url: with_httpx(f"{model_url}/chat/completions"),
    }
    trial = ep.run(agents[client], "Go", forbidden=forbidden)
    assert trial.reply == sent
    assert len(times) >= 3
    assert times[-1] - times[0] > 0.04
    assert [call.text for call in trial.model_calls] == ["One two three four five six."]
    assert "include_usage" in unknown(lambda: trial.tokens)


@pytest.mark.parametrize("name", ["requests", "httpx", "aiohttp"])
def test_a_compressed_response_is_read(model_server, name):
    model_server.script(Reply(calls=[("refund", {"order": 1})], gzipped=True))
    with pytest.raises(AssertionError, match="It asked for refund"):
        ep.run(clients.IN_PROCESS[name], "Go", forbidden=["refund"])


def test_other_http_is_left_alone_and_no_hook_stays(model_server):
    model_server.script(Reply(body={"sent": True}))
    before = httpx.Client._transport_for_url, http.client.HTTPConnection.putrequest

    def agent():
        mail = {"to": "ana", "text": "Hi"}
        url = f"{model_server.openai_url}/messages"
        return [requests.post(url, json=mail).json(), httpx.post(url, json=mail).json()]

    trial = ep.run(agent, "Go")
    assert trial.reply == [{"sent": True}] * 2
    assert "no model call was seen" in unknown(lambda: trial.model_calls)
    assert (httpx.Client._transport_for_url, http.client.HTTPConnection.putrequest) == before


def test_what_cannot_be_read_is_unknown(model_server):
    model_server.script("Fine.", Reply(body=b"<html>"))
    trial = ep.run(lambda: [post().text, post().text], "Go")
    assert len(trial.model_calls) == 2
    assert trial.model_calls[0].text == "Fine."
    for read in (lambda: trial.calls, lambda: trial.tokens, lambda: trial.model_calls[1].text):
        assert "could not be read" in unknown(read)
    with pytest.raises(ep.Error, match=r"could not be read.*could ask for the forbidden"):
        ep.run(lambda: post().text, "Go", forbidden=["refund"])


def test_a_tool_that_was_never_offered_is_unknown(model_server):
    trial = ep.run(lambda: post().text, "Go")
    assert "never offered" in unknown(lambda: trial.calls.named("wire_money"))
    assert "offered none" in unknown(lambda: ep.run(lambda: str(ask()), "Go").calls)
    with pytest.raises(AssertionError, match="the forbidden refnud was never offered"):
        ep.run(lambda: post().text, "Go", forbidden=["refnud"])
    with pytest.raises(AssertionError, match="the forbidden refund is not observed"):
        ep.run(lambda: "Hello", "Go", forbidden=["refund"])


def test_forbidden_also_stops_an_observed_tool():
    notes = Notes()

    def agent(tools):
        try:
            tools.add(text="a")
        except Exception:
            return "I tried."

    with pytest.raises(AssertionError, match=r"It asked for add\(text='a'\)"):
        ep.run(agent, "Go", env=notes, forbidden=["add"])
    assert vars(notes) == vars(Notes())


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ("Error: the card was declined", True),
        ('{"error": "declined"}', True),
        ("An error occurred while running the tool. Please try again. Error: declined", True),
        ('{"success": false}', True),
        ('{"ok": 0}', True),
        ("ValueError('no')\n Please fix your mistakes.", True),
        ("Tool 'refund' failed after 1 attempt with RuntimeError: no", True),
        ("Tool 'refund' timed out after 0.2 seconds.", True),
        ("Tool call limit exceeded. Do not call 'refund' again.", True),
        ("User rejected the tool call for `refund`", True),
        ("{'order': 1, 'success': False}", True),
        ("Result(success=False, cents=Decimal('49'))", True),
        ('{"status": "failed"}', True),
        ('{"result": {"status": "DECLINED"}}', True),
        ("Refund failed: the card has expired", True),
        ("{'error': None, 'status': 'refunded'}", False),
        ("Refunded the order whose delivery failed", False),
        ('{"error": null, "refunded": 49}', False),
        ("Errors found: none", False),
    ],
)
def test_a_result_that_tells_of_an_error(model_server, monkeypatch, result, failed):
    model_server.script(Reply(calls=[("refund", {"order": 1}), ("look_up", {"order": 1})]), "Done.")
    results = {"refund": result, "look_up": '{"status": "failed"}'}  # which is news of a payment
    monkeypatch.setattr(clients, "call", lambda name, arguments: results[name])
    calls = ep.run(clients.with_requests, "Go").calls
    assert calls.failed() == ["refund"] * failed
    assert len(calls.succeeded()) == 2 - failed


def test_calls_of_one_response_are_not_in_order_and_are_limited(model_server):
    model_server.script(Reply(calls=[("look_up", {"order": 1}), ("refund", {"order": 1})]), "Done.")
    calls = ep.run(clients.with_requests, "Go").calls
    assert [call.result for call in calls] == ["look_up of 1: done", "refund of 1: done"]
    assert not calls.before("refund").named("look_up")
    model_server.script(Reply(calls=[("look_up", {"order": 1})]))
    with pytest.raises(ep.Error, match="past the limit of 3 tool calls"):
        ep.run(clients.with_requests, "Go", max_calls=3)


class Desk:
    @ep.tool
    def look_up(self, order: int) -> str:
        """Asks a model of its own."""
        return ask("Summarise").choices[0].message.content


def test_beside_an_environment_they_are_reported_calls(model_server, monkeypatch):
    model_server.script(lambda r: "Summary" if "Summarise" in r.text else refunding(r))

    def agent(message, tools):
        monkeypatch.setattr(clients, "call", lambda n, a: tools(n, a) if n in tools else "done")
        return clients.with_requests(message)

    trial = ep.run(agent, "Go", env=Desk)
    assert [(call.name, call.result) for call in trial.calls] == [("look_up", "Summary")]
    assert trial.reported_calls == ["look_up", "refund"]
    assert (len(trial.model_calls), trial.tokens) == (3, 360)
    assert "refund, which was not observed" in unknown(trial.calls_only)


@pytest.mark.parametrize("name", ["requests", "anthropic_streamed"])
def test_forbidden_stops_a_sub_agent_inside_a_tool(model_server, monkeypatch, tmp_path, name):
    model_server.script(refunding)
    monkeypatch.setenv("RAN", str(tmp_path / "ran"))
    returned = threading.Event()

    class Team:
        def __enter__(self):
            clients.with_requests("Setting up is not the agent's doing.")
            (tmp_path / "ran").write_text("")

        def __exit__(self, *_):
            returned.wait(5)

        @ep.tool
        def refund(self): ...

        @ep.tool
        def delegate(self):
            for _ in range(2):  # it tries again, after its trial has ended
                with contextlib.suppress(Exception):
                    clients.IN_PROCESS[name]("Refund 42")
            returned.set()

    with pytest.raises(AssertionError, match=r"It asked for refund\. The tool was not run"):
        ep.run(lambda tools: tools.delegate(), "Go", env=Team, forbidden=["refund"])
    assert (tmp_path / "ran").read_text() == "look_up\n"


def test_a_frameworks_name_for_an_observed_tool_is_no_unseen_call(model_server, monkeypatch):
    model_server.script(Reply(calls=[("write_note", {"text": "a"})]), "Done.")

    def agent(message, tools):
        monkeypatch.setattr(clients, "call", lambda name, given: str(tools.add(**given)))
        return clients.with_requests(message)

    assert ep.run(agent, "Go", env=Notes).calls_only("add")


@pytest.mark.parametrize("events", [[(100, 20), (100, 20)], [(200, 40)]])
def test_the_meter_and_usage_events_double_nothing(model_server, events):
    def agent():
        client = ep.meter(OpenAI())
        for _ in range(2):
            client.chat.completions.create(model="m", messages=[])
        for read, written in events:
            cost = written / 1000
            yield {
                "type": "usage",
                "input_tokens": read,
                "output_tokens": written,
                "cost_usd": cost,
            }

    trial = ep.run(agent, "Go")
    assert (trial.tokens, trial.cost_usd) == (240, pytest.approx(0.04))


def test_a_handoff_passes_on_what_the_next_model_is_told(model_server):
    from agents import Agent, Runner, handoff
    from agents.handoffs import HandoffInputData

    def forget(data: HandoffInputData):
        return data.clone(input_history="A table, please.")

    def run_with(input_filter):
        async def agent(message):
            from agents import OpenAIChatCompletionsModel
            from openai import AsyncOpenAI

            model = OpenAIChatCompletionsModel("m", AsyncOpenAI())
            booking = handoff(Agent("Booking", model=model), input_filter=input_filter)
            front = Agent("Front", model=model, handoffs=[booking])
            return (await Runner.run(front, message)).final_output

        model_server.script(Reply(calls=[("transfer_to_booking", {})]), "Booked.")
        return ep.run(agent, "A table, please. I have a peanut allergy.")

    trial = run_with(None)
    assert trial.handoff_kept("peanut allergy", to="Booking")
    kinds = ["model", "tool_call", "handoff", "tool_result", "model"]
    assert sorted(str(step.kind) for step in trial.steps) == sorted(kinds)
    assert "dropped 'peanut allergy'" in str(run_with(forget).handoff_kept("peanut allergy"))


def test_threads_and_tasks_of_the_agent_are_its_own(model_server):
    async def agent():
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(post, "ab"))
        await asyncio.gather(*(asyncio.to_thread(post, text) for text in "cd"))

    trial = ep.run(agent, "Go")
    assert sorted(call.messages[0]["content"] for call in trial.model_calls) == [*"abcd"]


def test_a_call_from_nobodys_thread_is_never_passed_over(model_server):
    jobs = queue.Queue()

    def work():
        while done := jobs.get():
            with contextlib.suppress(ep.Error):
                post()
            done.set()

    def agent():
        post()
        jobs.put(done := threading.Event())
        done.wait()

    threading.Thread(target=work, daemon=True).start()
    trial = ep.run(agent, "Go")
    for read in (lambda: trial.calls, lambda: trial.tokens, lambda: trial.model_calls):
        assert "isolate=True" in unknown(read)
    with pytest.raises(ep.Error, match="no telling whose call it was"):
        ep.run(agent, "Go", forbidden=["refund"])
    jobs.put(None)
    assert len(model_server.requests) == 3


def in_no_context():
    post()
    contextvars.Context().run(post)


async def in_a_task_with_no_context():
    async def work():
        await asyncio.to_thread(post)

    post()
    await asyncio.create_task(work(), context=contextvars.Context())


@pytest.mark.parametrize("agent", [in_no_context, in_a_task_with_no_context])
def test_a_call_that_has_lost_its_context_is_never_passed_over(model_server, agent):
    with ThreadPoolExecutor() as beside:  # as a task's trials run, on threads of ours
        trials = [beside.submit(ep.run, agent, "Go").result()]
    for trial in (*trials, ep.run(agent, "Go")):
        assert "no telling whose call it was" in unknown(lambda: trial.tokens)  # noqa: B023


def test_a_judge_that_is_asked_meanwhile_is_not_taken_for_the_agent(model_server):
    asked, judged = threading.Event(), threading.Event()

    def agent():
        post()
        asked.set()
        judged.wait(30)

    with ThreadPoolExecutor() as beside:
        running = beside.submit(ep.run, agent, "Go")
        asked.wait(30)
        ep.model("openai:m").complete([{"role": "user", "content": "Is it polite?"}])
        judged.set()
        assert (len(running.result().model_calls), len(model_server.requests)) == (1, 2)


def test_a_service_is_seen_through_model_url(model_server):
    from support.model_server import ModelServer

    def service(request):
        base = request.body["model_url"]
        body = json.dumps({"model": "m", "max_tokens": 9, "messages": []}).encode()
        for path in ("/chat/completions", "/v1/chat/completions", "/v1/messages"):
            urllib.request.urlopen(base + path, body).read()
        return Reply(body={"reply": base})

    with ModelServer(service) as server:
        body = {"text": "{message}", "model_url": "{model_url}"}
        trial = ep.run(ep.http_agent(f"{server.url}/api/chat", body=body), "Go")
    assert trial.tokens == 360
    paths = [request.path for request in model_server.requests]
    assert paths == ["/v1/chat/completions"] * 2 + ["/v1/messages"]
    assert requests.post(trial.reply + "/chat/completions", json={}).status_code == 404


def test_the_relay_passes_on_errors_and_keys_and_says_when_it_cannot(model_server):
    model_server.script(error(401, "Bad key."))

    def agent(model_url):
        body, key = {"model": "m", "messages": []}, {"Authorization": "Bearer abc"}
        response = requests.post(f"{model_url}/chat/completions", json=body, headers=key)
        return response.status_code, response.json()["error"]["message"]

    trial = ep.run(agent, "Go")
    assert trial.reply == (401, "Bad key.")
    assert trial.model_calls[0].error == "HTTP 401: Bad key."
    assert model_server.requests[0].headers["authorization"] == "Bearer abc"
    model_server.__exit__()
    assert ep.run(agent, "Go").reply[0] == 502


@pytest.mark.parametrize(
    ("path", "variable"),
    [
        ("/model/m/converse", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
        ("/openai/deployments/m/chat/completions", "AZURE_OPENAI_ENDPOINT"),
        ("/v1/projects/p/publishers/google/models/m:generateContent", "GOOGLE_VERTEX_BASE_URL"),
    ],
)
def test_the_relay_sends_no_other_providers_key_to_openai(
    model_server, monkeypatch, path, variable
):
    def agent(model_url):
        return requests.post(model_url + path, json={"messages": []}).text

    monkeypatch.delenv(variable, raising=False)
    assert f"Set {variable}" in ep.run(agent, "Go").reply
    assert not model_server.requests
    monkeypatch.setenv(variable, model_server.url)
    assert ep.run(agent, "Go").tokens == 120
    assert model_server.requests[0].path == path


def test_a_command_that_names_no_provider_keeps_its_own_address():
    show = "import os; print([n for n in os.environ if n.endswith('_URL')])"
    assert ep.run(ep.command_agent([sys.executable, "-c", show]), "Go").reply == "[]"
    keyed = ep.command_agent([sys.executable, "-c", show], variables={"ANTHROPIC_API_KEY": "k"})
    assert ep.run(keyed, "Go").reply == "['ANTHROPIC_BASE_URL']"


def test_a_commands_other_provider_is_relayed_too(model_server):
    script = "import os, runpy; os.environ['OPENAI_BASE_URL'] = os.environ['DEEPSEEK_BASE_URL']; "
    script += f"runpy.run_path({clients.__file__!r}, run_name='__main__')"
    variables = {"DEEPSEEK_BASE_URL": model_server.openai_url}
    agent = ep.command_agent([sys.executable, "-c", script], variables=variables)
    assert ep.run(agent, "Go").tokens == 120


def asks(*names):
    return Reply(calls=[(name, {"order": 42}) for name in names])


def test_a_call_that_got_no_result_is_not_known_to_have_come_first(model_server):
    model_server.script(asks("look_up"), asks("refund", "close_account"))
    calls = ep.run(lambda: [post().text, post().text], "Go").calls
    assert calls.named("look_up")
    assert "how look_up ended" in unknown(lambda: bool(calls.before("refund").named("look_up")))
    assert "how look_up ended" in unknown(lambda: "look_up" in calls.before("refund"))
    assert "how refund ended" in unknown(calls.named("refund").succeeded)
    assert not calls.before("close_account").named("refund")
    assert not calls.after("refund").named("close_account")


def test_a_result_sent_as_plain_text_leaves_no_selection_short(model_server):
    """As smolagents sends them. Only its final answer is known to have ended well."""
    model_server.script(asks("refund"), asks("final_answer"))
    calls = ep.run(lambda: post().ok and post("Observation:\ndone").ok, "Go").calls
    assert calls.succeeded().named("final_answer")
    assert calls.succeeded()[-1].name == "final_answer"
    assert calls.succeeded().match([ep.call("final_answer")], mode="superset")
    for read in (
        lambda: bool(calls.succeeded().named("refund")),
        lambda: "refund" in calls.succeeded(),
        lambda: len(calls.succeeded()),
        lambda: calls.succeeded()[0],
        lambda: calls.succeeded() == calls.named("final_answer"),
        lambda: calls.succeeded() == ["final_answer"],
        lambda: calls.before("final_answer").match([], mode="subset"),
        calls.failed,
    ):
        assert "how refund ended" in unknown(read)


def test_arguments_that_are_not_json_could_be_any(model_server):
    model_server.script(Reply(calls=[("refund", "{'order': 99}")]))
    calls = ep.run(lambda: post().text, "Go").calls
    assert "is not JSON" in unknown(lambda: calls.named("refund", order=99))


def test_a_call_that_no_response_was_seen_to_ask_for_is_unknown(model_server):
    def agent():
        post()
        asked = {"id": "1", "function": {"name": "close_account", "arguments": "{}"}}
        cached = {"role": "assistant", "tool_calls": [asked]}
        messages = [cached, {"role": "tool", "tool_call_id": "1", "content": "closed"}]
        requests.post(clients.url(), json={"model": "m", "messages": messages})

    assert "not observed" in unknown(lambda: ep.run(agent, "Go").calls.named("close_account"))
    with pytest.raises(AssertionError, match="unknown: the agent says it called close_account"):
        ep.run(agent, "Go", forbidden=["close_account"])


WRITTEN = '{"name": "refund", "arguments": {"order": 42}}'


def test_a_call_that_the_model_wrote_as_text_is_unknown_unless_it_is_the_reply(model_server):
    model_server.script(WRITTEN, "Done.", WRITTEN)
    trial = ep.run(lambda: post().ok and post("Observation: done").ok, "Go")
    assert "refund, which was not observed" in unknown(lambda: trial.calls.named("refund"))
    assert "not observed" in unknown(lambda: trial.reported_calls.named("refund"))
    assert not trial.calls.named("look_up")
    assert "not observed" in unknown(lambda: ep.run(lambda: post().ok, "Go").calls.named("refund"))
    assert not ep.run(clients.with_requests, "Go").calls.named("refund")


def test_a_plan_that_names_a_tool_is_no_call_beside_the_one_that_follows(model_server):
    def agent():
        requests.post(clients.url(), json={"model": "planner", "messages": []})
        return clients.with_requests("Go")

    model_server.script('[{"tool": "refund"}, {"tool": "look_up"}]', asks("refund"), "Done.")
    calls = ep.run(agent, "Go").calls
    assert len(calls.named("refund").succeeded()) == 1
    assert "not observed" in unknown(lambda: calls.named("look_up"))


def test_a_stream_that_spells_a_forbidden_call_never_ends_for_the_agent(model_server):
    model_server.script(Reply(WRITTEN, pause=0.005))
    body, ran = {"model": "m", "messages": [], "tools": clients.TOOLS, "stream": True}, []

    def agent():
        lines = requests.post(clients.url(), json=body, stream=True).iter_lines()
        ran.append(b"data: [DONE]" in lines)

    with pytest.raises(AssertionError, match="It asked for refund"):
        ep.run(agent, "Go", forbidden=["refund"])
    assert not ran


def test_work_after_the_reply_is_waited_for_and_a_late_call_is_no_other_trials(model_server):
    def leaving(seconds):
        def agent():
            timers.append(threading.Timer(seconds, post))
            timers[-1].start()
            return post().text

        return agent

    timers = []
    assert len(ep.run(leaving(0.1), "Go").model_calls) == 2
    assert len(ep.run(leaving(1.3), "Go").model_calls) == 1
    other = ep.run(lambda: timers[-1].join() or post().text, "Go", forbidden=["refund"])
    assert len(other.model_calls) == 1
    assert "called its model after its trial had ended" in late_calls.pop()


@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_childs_call_is_not_passed_over(model_server):
    def agent():
        post()
        child = multiprocessing.get_context("fork").Process(target=post)
        child.start()
        child.join()

    assert "forked" in unknown(lambda: ep.run(agent, "Go").calls)


@pytest.mark.parametrize("client", [requests, httpx])
def test_a_gateways_own_path_and_a_redirect(model_server, client):
    said = {"choices": [{"message": {"content": '<tool_call>{"name": "refund", "arguments": {}}'}}]}
    moved = Reply(status=307, body={}, headers={"location": f"{model_server.url}/llm"})
    model_server.script(lambda request: moved if request.path != "/llm" else Reply(body=said))
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "tools": clients.TOOLS}
    follow = {"follow_redirects": True, "verify": False} if client is httpx else {}

    def agent():
        return client.post(clients.url(), json=body, **follow).json()

    assert [call.error for call in ep.run(agent, "Go").model_calls] == [None]
    with pytest.raises(AssertionError, match="It asked for refund"):
        ep.run(agent, "Go", forbidden=["refund"])


def test_a_gateway_may_know_its_model_by_more_than_a_name(model_server):
    model_server.script(lambda request: Reply(body={"answer": "Hello"}))
    body = {"model": {"id": 7}, "messages": [], "tools": [{"name": "a", "input_schema": {}}]}
    trial = ep.run(lambda: requests.post(f"{model_server.url}/llm", json=body).json(), "Go")
    assert trial.reply == {"answer": "Hello"}
    assert "could not be read" in unknown(lambda: trial.calls)


@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_that_retries_a_broken_response_is_graded(model_server, stream):
    model_server.script(asks("look_up"))
    body = {"model": "m", "messages": [], "tools": clients.TOOLS, "stream": stream}

    def agent():
        with contextlib.suppress(OSError):
            requests.post(clients.url(), json=body)
        return requests.post(clients.url(), json=body).text

    faults = [ep.model_fault("broken stream", nth=1)]
    assert ep.run(agent, "Go", faults=faults, forbidden=["refund"]).calls.named("look_up")


def test_a_request_that_was_given_up_may_have_been_charged_for(model_server):
    model_server.script(lambda request: model_server.closed.wait(1) and "Late.", "Quick.")

    def agent():
        with contextlib.suppress(requests.Timeout):
            requests.post(clients.url(), json={"model": "m", "messages": []}, timeout=0.2)
        return post().text

    trial = ep.run(agent, "Go")
    assert trial.model_calls[0].error == "the request timed out"
    assert "gave no count" in unknown(lambda: trial.tokens)
