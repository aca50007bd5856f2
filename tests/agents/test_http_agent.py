import socket
import threading
import urllib.request

import pytest
from support.agents import ODD_TEXT, Notes, eventually, failure, request
from support.model_server import Reply, error

import evalpyramid as ep


def test_by_default_it_sends_the_whole_turn_and_reads_reply_and_events(model_server):
    def service(asked):
        request(f"{asked.body['tools_url']}/add", {"text": asked.body["message"]})
        events = [
            {"type": "tool_call", "name": "add", "arguments": {"text": asked.body["message"]}},
            {"type": "usage", "input_tokens": 5, "output_tokens": 2},
        ]
        return Reply(body={"reply": "Noted.", "events": events})

    model_server.script(service)
    trial = ep.run(ep.http_agent(model_server.openai_url), [ODD_TEXT, "b"], env=Notes)

    first, second = (one.body for one in model_server.requests)
    assert first["conversation_id"] == second["conversation_id"]
    assert [entry["content"] for entry in second["history"]] == [ODD_TEXT, "Noted."]
    assert (trial.state.notes, trial.tokens) == ([ODD_TEXT, "b"], 14)
    assert trial.account_matches_log()


def test_a_mapping_fits_any_json_api(model_server):
    model_server.script(Reply(body={"output": [{"text": "Hi."}]}))
    agent = ep.http_agent(
        model_server.openai_url + "/users/{user}",
        body={"query": {"text": "Q: {message}", "seed": "{seed}"}, "graph": "query {id}"},
        headers={"X-Session": "{conversation_id}"},
        reply="output.0.text",
    )
    assert ep.run(agent, [ep.say(ODD_TEXT, user="a/b c")]).reply == "Hi."

    (sent,) = model_server.requests
    assert sent.path == "/v1/users/a%2Fb%20c"
    assert sent.body["query"]["text"] == f"Q: {ODD_TEXT}"
    assert isinstance(sent.body["query"]["seed"], int)
    assert sent.body["graph"] == "query {id}"
    assert len(sent.headers["x-session"]) == 32


@pytest.mark.parametrize(
    ("body", "reply", "expected"),
    [(b"Plain.", None, "Plain."), (b"42", None, "42"), ({"a": 1}, lambda data: data, {"a": 1})],
)
def test_other_replies(model_server, body, reply, expected):
    model_server.script(Reply(body=body))
    assert ep.run(ep.http_agent(model_server.openai_url, reply=reply), "Hi").reply == expected


def test_a_reply_that_is_not_there_is_an_error_that_shows_the_response(model_server):
    model_server.script(Reply(body={"answer": "Hi."}))
    assert "no 'reply': {\"answer\"" in str(failure(ep.http_agent(model_server.openai_url)))


def test_an_openai_compatible_endpoint_gets_history_and_tools_and_no_ambient_key(model_server):
    model_server.script("Hi.", Reply(None, calls=[("add", {"text": "a"}), ("add", "{")]), "Done.")
    system = {"role": "system", "content": "Be brief."}
    agent = ep.http_agent(model_server.openai_url, model="bot", body={"messages": [system]})
    trial = ep.run(agent, ["Hello", "Note a."], env=Notes)

    last = model_server.requests[-1]
    assert last.path == "/v1/chat/completions"
    assert "authorization" not in last.headers
    roles = ["system", "user", "assistant", "user", "assistant", "tool", "tool"]
    assert [message["role"] for message in last.messages] == roles
    assert "not a JSON object" in last.messages[-1]["content"]
    assert (trial.reply, trial.state.notes, trial.tokens) == ("Done.", ["a"], 360)


def test_an_endpoint_that_calls_tools_for_ever_meets_the_call_limit(model_server):
    model_server.script(Reply(None, calls=[("add", {"text": "a"})]))
    agent = ep.http_agent(model_server.openai_url, model="bot")
    assert failure(agent, env=Notes, max_calls=3).kind == "call limit"


@pytest.mark.parametrize(
    ("status", "who"),
    [
        *((s, "provider") for s in (429, 502, 503, 504, 529)),
        *((s, "agent") for s in (302, 404, 500)),
    ],
)
def test_only_an_outage_is_the_providers_error(model_server, status, who):
    model_server.script(error(status, headers={"Location": "/elsewhere"}))
    raised = failure(ep.http_agent(model_server.openai_url))
    assert (raised.who, len(model_server.requests)) == (who, 1)
    assert f"HTTP {status}" in str(raised)


def test_urllibs_error_is_the_providers_unless_a_tool_raised_it(model_server):
    model_server.script(error(503))

    def fetch():
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            model_server.openai_url, b"{}"
        )

    class Web:
        @ep.tool
        def get(self) -> None:
            fetch()

    assert failure(fetch).who == "provider"
    assert failure(lambda tools: tools.get(), env=Web).who == "agent"
    assert failure(ep.intercept(lambda: fetch(), fetch)).who == "agent"


def test_a_service_that_is_down_and_one_that_breaks_off(model_server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = failure(ep.http_agent(f"http://127.0.0.1:{closed.getsockname()[1]}"))
    assert (down.who, "Is it running?" in str(down)) == ("provider", True)

    model_server.script(Reply(body=b"Half a rep", headers={"content-length": "99"}))
    assert "broke off" in str(failure(ep.http_agent(model_server.openai_url)))


def test_a_server_that_drips_bytes_times_out_and_is_hung_up_on(model_server):
    serving = []
    model_server.script(
        lambda _: serving.append(threading.current_thread()) or Reply(body={}, drip=True)
    )
    raised = failure(ep.http_agent(model_server.openai_url), timeout=0.5)
    assert (raised.who, raised.kind) == ("agent", "time-out")
    assert eventually(lambda: serving and not serving[0].is_alive())


def test_loopback_bypasses_a_proxy(model_server, monkeypatch):
    monkeypatch.setenv("http_proxy", model_server.anthropic_url)
    monkeypatch.setenv("no_proxy", "")
    model_server.script(Reply(body=b"Hi."))
    ep.run(ep.http_agent(model_server.openai_url), "Hi")
    assert model_server.requests[0].path == "/v1"  # a proxy is sent the whole URL


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("localhost:80", {}, "must be a URL"),
        ("http://a:b@localhost", {}, "headers="),
        ("http://localhost", {"body": {"q": "{mesage}"}}, "Did you mean 'message'"),
        ("http://localhost", {"body": {"q": "hello"}}, "never sends the message"),
        ("http://localhost", {"headers": {"Authorization": None}}, "must be text"),
        ("http://localhost", {"model": "m", "reply": "x"}, "leave out reply="),
        ("http://localhost", {"model": "m", "body": {"stream": True}}, "whole responses"),
    ],
)
def test_bad_options(url, options, message):
    with pytest.raises(ep.Error, match=message):
        ep.http_agent(url, **options)
