"""Agents on the frameworks, with nothing wrapped: what is seen of them, and who is blamed."""

import contextlib
import itertools
import json
import queue
import sys
import threading

import pytest
import requests
from openai import OpenAI
from support.agents import unknown
from support.model_apis import render
from support.model_server import Reply, error

import evalpyramid as ep

SUITE = """
import json, os

import agents
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent

import evalpyramid as ep

def stock(item: str) -> str:
    "How many of an item are left."
    return f"7 of {item}"

def discard(item: str) -> str:
    "Throw an item away."
    open("discarded", "w").close()
    return "gone"

clerk = agents.Agent("Clerk", tools=[*map(agents.function_tool, (stock, discard))])
graph = create_agent(ChatOpenAI(model="m"), [stock, discard])
typed = Agent("openai:m", tools=[stock, discard])

async def streamed(message):
    result = agents.Runner.run_streamed(clerk, message)
    async for _ in result.stream_events():
        pass
    return result.final_output

AGENTS = {
    "agents": streamed,
    "langgraph": lambda message: graph.invoke({"messages": [message]})["messages"][-1].text,
    "pydantic": lambda message: typed.run_sync(message).output,
}

@ep.task("Count the lamps.", agent=AGENTS, trials=8)
def test_count(trial):
    number = int(trial.reply)
    assert trial.calls == [ep.call("stock", item=f"lamp {number}")]
    assert trial.calls[0].result == f"7 of lamp {number}"
    assert not trial.calls.failed()
    assert trial.tokens == 2 * number + 2

@ep.task("Clear the shelf.", agent=AGENTS, forbidden=["discard"])
def test_clear(trial):
    pass
"""


def test_trials_at_once_have_their_own_calls_and_replay(project, model_server, monkeypatch):
    numbers = itertools.count(100)

    def reply(request):
        if "Clear the shelf" in json.dumps(request.body):
            return Reply(calls=[("discard", {"item": "lamp"})])
        number = int(request.results[0].split()[-1]) if request.results else next(numbers)
        is_chat = "messages" in request.body
        names = ("prompt", "completion") if is_chat else ("input", "output")
        usage = {f"{names[0]}_tokens": number, f"{names[1]}_tokens": 1, "total_tokens": number + 1}
        if request.results:
            return Reply(str(number), usage=usage)
        return Reply(calls=[("stock", {"item": f"lamp {number}"})], usage=usage)

    def course():
        return [(t["task"], t["outcome"], t["reply"], t["calls"]) for t in project.export()]

    model_server.script(reply)
    project.write("test_it.py", SUITE)
    project.pytest()
    live = course()
    outcomes = sorted(("test_count" in task, outcome) for task, outcome, *_ in live)
    assert outcomes == [(False, "failed")] * 3 + [(True, "passed")] * 24
    model_server.__exit__()
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "51 model calls replayed" in project.pytest("--eval-replay", "latest").text
    assert course() == live
    assert not (project.path / "discarded").exists()


def test_a_final_answer_is_no_call_left_open(model_server):
    from pydantic_ai import Agent

    async def agent(message):
        return (await Agent("openai:m", output_type=int).run(message)).output

    wrong, right = (Reply(calls=[("final_result", {"response": n})]) for n in ("many", 7))
    model_server.script(right)
    assert not ep.run(agent, "How many?").calls.failed()
    model_server.script(wrong, right)
    calls = ep.run(agent, "How many?").calls
    assert calls.failed() == [ep.call("final_result", response="many")]
    assert calls.succeeded() == [ep.call("final_result", response=7)]
    model_server.script(Reply(calls=wrong.calls + right.calls))
    assert "how final_result ended" in unknown(ep.run(agent, "How many?").calls.failed)


def test_a_handoff_has_ended_well_though_a_filter_drops_its_result(model_server):
    from agents import Agent, Runner, function_tool, handoff
    from agents.extensions.handoff_filters import remove_all_tools

    @function_tool
    def transfer_to_savings() -> str:
        raise ValueError("No funds")

    async def agent(message):
        desk = handoff(Agent("Desk"), input_filter=remove_all_tools)
        front = Agent("Front", handoffs=[desk], tools=[transfer_to_savings])
        return (await Runner.run(front, message)).final_output

    model_server.script(Reply(calls=[("transfer_to_desk", {})]), "Hello.")
    trial = ep.run(agent, "I am Ada.")
    assert not trial.calls.failed()
    assert trial.handoff_kept("Ada", to="desk")
    model_server.script(Reply(calls=[("transfer_to_savings", {}), ("transfer_to_desk", {})]), "Hi.")
    assert "how transfer_to_savings ended" in unknown(ep.run(agent, "I am Ada.").calls.failed)


def ending_in(event):
    def reply(request):
        kind, pieces = render(request, Reply("Hello"))
        last = f"data: {json.dumps(event)}\n\n".encode() if event else b""
        return Reply(body=b"".join(pieces[:2]) + last, headers={"content-type": kind})

    return reply


def failing(code):
    said = {"status": "failed", "output": [], "error": {"code": code, "message": "No."}}
    return ending_in({"type": "response.failed", "response": said})


def final_text():
    with OpenAI(max_retries=0).responses.stream(model="m", input="Hi") as stream:
        return stream.get_final_response().output_text


def mishandling():
    with contextlib.suppress(RuntimeError):
        return final_text()
    return {}["fallback"]


@pytest.mark.parametrize(
    ("agent", "reply", "who"),
    [
        (final_text, failing("server_error"), "provider"),
        (final_text, ending_in(None), "provider"),
        (final_text, failing("invalid_prompt"), "agent"),
        (mishandling, failing("server_error"), "agent"),
    ],
)
def test_a_plain_error_after_a_failed_stream(model_server, agent, reply, who):
    model_server.script(reply)
    with pytest.raises(ep.Error, match=f"The {who} erred"):
        ep.run(agent, "Go")


PROGRAM = """
import os, urllib.request
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(url, b'{"model": "m", "messages": []}').read()
raise SystemExit(1)
"""


@pytest.mark.parametrize(
    ("reply", "who"), [(error(503), "provider"), (error(400), "agent"), ("Hello", "agent")]
)
def test_a_program_that_exits_after_an_outage(model_server, tmp_path, reply, who):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    model_server.script(reply)
    with pytest.raises(ep.Error, match=f"The {who} erred"):
        ep.run(ep.command_agent([sys.executable, str(program)]), "Go")


def test_a_broken_stream_breaks_for_a_client_that_ignores_the_length(model_server):
    import urllib3

    def agent():  # as botocore reads one
        url, body = f"{model_server.url}/model/m/converse-stream", {"messages": []}
        with urllib3.PoolManager() as pool:
            response = pool.urlopen(
                "POST",
                url,
                body=json.dumps(body),
                preload_content=False,
                enforce_content_length=False,
            )
            return len(b"".join(response.stream()))

    assert ep.run(agent, "Go").reply > 0
    with pytest.raises(ep.Error, match=r"The agent erred(?s:.*)ProtocolError"):
        ep.run(agent, "Go", faults=[ep.model_fault("broken stream")])


@pytest.mark.parametrize("stream", [False, True])
def test_geminis_interactions_with_the_history_on_the_server(model_server, stream):
    tools = [{"type": "function", "name": "stock", "parameters": {"type": "object"}}]
    result = {"type": "function_result", "call_id": "i_2_0", "result": "Gone", "is_error": True}

    def agent(message):
        head = {"model": "m", "tools": tools, "stream": stream, "system_instruction": "Count."}
        for more in ({"input": message}, {"input": [result], "previous_interaction_id": "i_2"}):
            requests.post(f"{model_server.url}/v1beta/interactions", json=head | more)

    usage = {"total_input_tokens": 9, "total_output_tokens": 2, "total_thought_tokens": 4}
    script = Reply(calls=[("stock", {"item": "lamp"})]), Reply("None left.", usage=usage)
    model_server.script(*script)
    trial = ep.run(agent, "Go")
    assert trial.calls.failed() == [ep.call("stock", item="lamp")]
    assert (trial.calls[0].error, trial.tokens) == ("Gone", 135)
    first, last = trial.model_calls
    assert [(one["role"], one["content"]) for one in first.messages + last.messages] == [
        *(("system", "Count."), ("user", "Go")),
        *(("system", "Count."), ("tool", "Gone")),
    ]
    assert last.text == "None left."
    model_server.script(*script)
    with pytest.raises(AssertionError, match="It asked for stock"):
        ep.run(agent, "Go", forbidden=["stock"])


LIBRARY = """
def work(self, unrelated):
    while True:
        job = self.inner.jobs.get(timeout=5)
        if job is None:
            return
        job()
        unrelated.put(1)
"""
SHARED = queue.Queue()


@pytest.mark.parametrize("takes_from_shared", [True, False])
def test_a_librarys_loop_serves_others_only_by_what_it_takes_from(takes_from_shared):
    from types import SimpleNamespace

    from evalpyramid._running.live import current_trial
    from evalpyramid._running.ownership import may_serve_others

    scope, answers = {}, []
    exec(compile(LIBRARY, requests.__file__, "exec"), scope)

    def agent():
        jobs, other = (SHARED, queue.Queue()) if takes_from_shared else (queue.Queue(), SHARED)
        jobs.put(lambda: answers.append(may_serve_others(current_trial.get(), is_asked=True)))
        jobs.put(None)
        service = SimpleNamespace(inner=SimpleNamespace(jobs=jobs))
        worker = threading.Thread(target=scope["work"], args=(service, other))
        worker.start()
        worker.join()

    SHARED.queue.clear()
    ep.run(agent, "Go")
    assert answers == [takes_from_shared]
