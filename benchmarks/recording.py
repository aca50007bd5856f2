"""What recording costs: CPU for a call, delay through the relay, and room in the store.

    uv run python benchmarks/recording.py

The model is scripted, in a process of its own. With and without recording take turns.
"""

import http.client
import json
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import requests

import evalpyramid as ep
from evalpyramid._records.runs import RunRecord, TaskRecord, TrialRecord
from evalpyramid._store.store import Store

CALLS, TURNS, STEPS = 100, 15, 200
DICE = random.Random(1)
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


def text(size):
    """It can hardly be compressed, which is the worst case for the store."""
    return "".join(DICE.choices("abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ", k=size))


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        asked = {"name": "look_up", "arguments": json.dumps({"query": text(40)})}
        call = {"id": text(24), "type": "function", "function": asked}
        said = {"role": "assistant", "content": text(200), "tool_calls": [call]}
        choice = {"delta" if body.get("stream") else "message": said, "finish_reason": "tool_calls"}
        usage = {"prompt_tokens": 2500, "completion_tokens": 60}
        sent = json.dumps({"model": "scripted", "choices": [choice], "usage": usage})
        sent = (f"data: {sent}\n\ndata: [DONE]\n\n" if body.get("stream") else sent).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(sent), sent))

    def log_message(self, *_):
        pass


def request_of_10_kb():
    """All of it is new, so that none is shared with the call before."""
    messages = [{"role": "user", "content": text(1000)} for _ in range(10)]
    return {"model": "scripted", "messages": messages, "tools": TOOLS}


def store(trial, folder):
    with Store(Path(folder), create=True) as kept:
        kept.runs.add(run := RunRecord(text(12), ""))
        kept.runs.save_tasks(run.id, [TaskRecord("task")])
        started = time.process_time()
        kept.trials.add(run.id, TrialRecord("task", 1, trial._evidence))
        return time.process_time() - started


def cpu_for_a_call(name, post):
    added = []
    for _ in range(TURNS):
        bodies = [request_of_10_kb() for _ in range(CALLS)]

        def agent(bodies=bodies):
            return len([post(body).json() for body in bodies])

        started = time.process_time()
        agent()
        between = time.process_time()
        trial = ep.run(agent, "Go")
        recorded = time.process_time() - between
        assert len(trial.model_calls) == CALLS
        with tempfile.TemporaryDirectory() as folder:
            added.append((recorded + store(trial, folder) - (between - started)) / CALLS)
    print(f"{name}: {statistics.median(added) * 1e3:.2f} ms of CPU for a call of 10 KB, stored")


def first_byte(base):
    url, body = urlsplit(base), json.dumps(request_of_10_kb() | {"stream": True})
    connection = http.client.HTTPConnection(url.netloc)
    started = time.perf_counter()
    connection.request("POST", f"{url.path}/chat/completions", body)
    response = connection.getresponse()
    response.read(1)
    seconds = time.perf_counter() - started
    response.read()
    connection.close()
    return seconds


def delay_of_the_relay(url):
    command = [sys.executable, __file__, url, "{model_url}"]
    trial = ep.run(ep.command_agent(command), "Go")
    assert len(trial.model_calls) == CALLS
    print(f"The relay adds {float(trial.reply) * 1e3:.2f} ms to a stream's first byte")


def room_for_a_conversation(url, result_size):
    messages, responses = [{"role": "system", "content": text(2000)}], []

    def agent():
        for _ in range(STEPS):
            body = {"model": "scripted", "messages": messages, "tools": TOOLS}
            responses.append(requests.post(f"{url}/chat/completions", json=body).text)
            said = json.loads(responses[-1])["choices"][0]["message"]
            result = {"tool_call_id": said["tool_calls"][0]["id"], "content": text(result_size)}
            messages.extend([said, {"role": "tool", **result}])

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as empty:
        store(ep.run(agent, "Go"), folder)
        store(ep.run(lambda: "", "Go"), empty)
        size, base = (Path(one, "store.sqlite").stat().st_size for one in (folder, empty))
    whole = len(json.dumps(messages)) + sum(map(len, responses))
    print(
        f"{STEPS} steps with results of {result_size:,} characters: the store grows by "
        f"{(size - base) / whole:.2f} times the transcript and responses"
    )


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    url = os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{server.server_port}/v1"
    with httpx.Client() as client, requests.Session() as session:
        cpu_for_a_call("httpx", lambda body: client.post(f"{url}/chat/completions", json=body))
        cpu_for_a_call("requests", lambda body: session.post(f"{url}/chat/completions", json=body))
    delay_of_the_relay(url)
    for result_size in (50, 5000):
        room_for_a_conversation(url, result_size)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        direct, relayed = sys.argv[1:]
        print(statistics.median(first_byte(relayed) - first_byte(direct) for _ in range(CALLS)))
