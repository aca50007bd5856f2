"""A scripted stand-in for a model, served on loopback. It follows rules, and is not a model."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from handbook import words

DECLINE = "The handbook does not say."


def respond(messages):
    """Search for the question, then quote the sentence that shares most words with it."""
    question = next(one["content"] for one in messages if one["role"] == "user")
    if messages[-1]["role"] != "tool":
        return call("search", query=question)
    pages = json.loads(messages[-1]["content"])
    found = [
        (len(words(question) & words(sentence)), sentence.rstrip("."), page["id"])
        for page in (pages if isinstance(pages, list) else [])
        for sentence in page["text"].split(". ")
    ]
    shared, sentence, id = max(found, key=lambda one: one[0], default=(0, "", ""))
    return {"content": f'The handbook says "{sentence}" [{id}].' if shared > 1 else DECLINE}


def call(tool, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": f"call-{tool}", "type": "function", "function": function}]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", "content": None, **respond(request["messages"])}
        finish = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "finish_reason": finish}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"model": request["model"], "choices": [choice]}).encode())

    def log_message(self, *_):
        pass


def serve():
    """Gives its base URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"
