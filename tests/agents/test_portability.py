"""Adapters are sent to cluster workers, and fingerprinted to tell what has changed."""

import pickle
import sys

import cloudpickle
from support.model_server import Reply

import evalpyramid as ep
from evalpyramid._introspection.fingerprints import of_code


def copied(value):
    return pickle.loads(cloudpickle.dumps(value))


def test_adapters_work_after_use_and_pickling(model_server):
    def build():
        from mcp.server import MCPServer

        return MCPServer("empty")

    def look(order):
        return order

    model_server.script(lambda asked: "Hi. [END]" if asked.messages else Reply(body=b"Hello"))
    user = ep.simulated_user("Greet it.", model="openai:small")
    env = ep.mcp_environment(build)
    agents = [
        ep.http_agent(model_server.openai_url),
        ep.command_agent([sys.executable, "-S", "-c", "print('Hello')"]),
        ep.intercept(lambda: look("Hello"), look),
    ]
    for agent in agents:
        ep.run(agent, user, env=env)
        copy, *rest = copied((agent, user, env))
        trial = ep.run(copy, rest[0], env=rest[1])
        assert trial.reply == "Hello"
    assert trial.calls.named("look", order="Hello")


def test_a_fingerprint_follows_the_request_and_not_the_key():
    def service(key, version="1"):
        headers = {"Authorization": key, "X-Api-Key": key, "X-Version": version}
        return of_code(ep.http_agent(f"http://localhost/chat?key={key}", headers=headers))

    assert service("one") == service("two") != service("one", version="2")


def test_a_fingerprint_follows_a_commands_script_and_variables(tmp_path):
    def prints(make, source="1", key="one", model="small"):
        (tmp_path / "agent.js").write_text(source)
        variables = {"API_KEY": key, "MODEL": model}
        return of_code(make("node agent.js", cwd=tmp_path, variables=variables))

    for make in (ep.command_agent, ep.mcp_environment):
        assert prints(make) == prints(make, key="two")
        assert len({prints(make), prints(make, source="2"), prints(make, model="large")}) == 3


def test_a_fingerprint_follows_an_intercepted_agent_and_is_the_same_after_use():
    def look():
        return 1

    def make(prompt):
        return ep.intercept(lambda: [prompt, look()], look)

    before = of_code(make("a"))
    ep.run(make("a"), "Go")
    assert before == of_code(make("a")) != of_code(make("b"))


def test_our_own_objects_keep_the_fingerprints_that_baselines_hold():
    stored = {
        "e36149ee7c90a7c8": ep.fault("pay", raises=TimeoutError),
        "e8cf0cc032c4ad35": ep.replay([{"name": "pay", "result": 1}]),
        "9ac6e582a473fd57": ep.http_agent("http://localhost/chat"),
        "6230971f5b2c3d69": ep.http_agent("http://localhost/v1", model="small"),
        "8e20b777ba0e3cde": ep.command_agent(["no-such-agent"]),
        "f45e6ca2c6d059a6": ep.mcp_environment(["no-such-server"]),
        "8102bbdf453e1fa3": ep.model("openai:small"),
        "ac4c93c2c3c943af": ep.simulated_user("Greet it.", model="openai:small"),
    }
    assert [of_code(value) for value in stored.values()] == list(stored)
