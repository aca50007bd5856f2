import asyncio
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.agents import Notes, unknown
from support.model_server import Reply

import evalpyramid as ep


def doing(made, told):
    def agent(tools):
        for text in made:
            tools.add(text=text)
        for name, arguments in told:
            yield {"type": "tool_call", "name": name, "arguments": arguments}
        yield {"type": "thought", "text": "Done."}

    return agent


@pytest.mark.parametrize(
    ("made", "told", "problem"),
    [
        ("ab", [("add", None), ("add", {"text": "a"}), ("own_tool", {})], None),
        ("", [("add", {"text": "a"})], "turn 1: reported, but not observed: add(text='a')"),
        ("aa", [("add", {"text": "a"})], "turn 1: observed, but not reported: add(text='a')"),
        ("a", [("add", {"text": "b"})], "reported, but not observed: add(text='b')"),
    ],
)
def test_the_account_against_the_log(made, told, problem):
    finding = ep.run(doing(made, told), "Go", env=Notes).account_matches_log()
    assert bool(finding) == (problem is None)
    assert (problem or "agree on 2 calls") in str(finding)


def test_no_account_is_unknown():
    assert ep.run(lambda tools: "Hi", "Go", env=Notes).account_matches_log()
    trial = ep.run(lambda tools: tools.add("a"), "Go", env=Notes)
    assert "no account" in unknown(trial.account_matches_log)
    assert "no account" in unknown(lambda: trial.reported_calls)


def test_never_called_cannot_pass_when_the_agent_reports_a_call_that_nothing_observes():
    agent = doing("", [("look", {}), ("delete", {"id": 1})])
    trial = ep.run(agent, "Go")
    assert "trial.reported_calls" in unknown(lambda: trial.calls)
    assert "trial.reported_calls" in unknown(lambda: trial.turns[0].calls)
    assert "nothing to hold" in unknown(trial.account_matches_log)
    assert trial.reported_calls.before("delete", id=1).named("look")
    assert trial.reported_calls.after("look").named("delete")
    assert "report its result too" in unknown(trial.reported_calls.named("delete").succeeded)
    assert "not observed" in unknown(lambda: ep.run(agent, "Go", env=Notes).calls.named("delete"))


@pytest.fixture
def provider():
    """The application's own, with its own exporter."""
    provider = TracerProvider()
    provider.exported = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(provider.exported))
    return provider


def chat(tracer, prompt, tokens=(100, 20)):
    """One model request, as OpenInference records it."""
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.model_name": "small",
        "llm.token_count.prompt": tokens[0],
        "llm.token_count.completion": tokens[1],
    }
    for index, (role, text) in enumerate(prompt):
        attributes[f"llm.input_messages.{index}.message.role"] = role
        attributes[f"llm.input_messages.{index}.message.content"] = text
    return tracer.start_as_current_span("chat", attributes=attributes)


def acting(tracer, name):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    return tracer.start_as_current_span(name, attributes=attributes)


def test_concurrent_trials_get_their_own_spans_and_the_application_keeps_all(provider):
    tracer, before = provider.get_tracer("app"), trace.get_tracer_provider()

    async def agent(message, tools):
        with acting(tracer, "notes"):
            with chat(tracer, [("user", message)], (len(message), 1)):
                await asyncio.sleep(0)
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": "add",
                "gen_ai.tool.call.arguments": json.dumps({"text": message}),
            }
            with tracer.start_as_current_span("add", attributes=attributes):
                tools.add(text=message)

    async def main():
        runs = (ep.run_async(agent, ["x" * n, "y"], env=Notes) for n in range(1, 6))
        return await asyncio.gather(*runs)

    for n, trial in enumerate(asyncio.run(main()), 1):
        assert trial.tokens == n + 3
        assert [call.turn for call in trial.reported_calls] == [0, 1]
        assert trial.account_matches_log()
    assert len(provider.exported.get_finished_spans()) == 30
    assert trace.get_tracer_provider() is before


def test_spans_can_say_that_nothing_was_called_and_the_environments_do_not_count(provider):
    tracer = provider.get_tracer("app")

    class Oracle:
        @ep.tool
        def ask(self):
            with chat(tracer, [], (900, 90)):
                pass

    def agent(tools):
        with chat(tracer, [("user", "Go")]) as span:
            span.set_attribute("llm.output_messages.0.message.content", "Done.")
        tools.ask()

    trial = ep.run(agent, "Go", env=Oracle)
    assert (trial.tokens, len(trial.reported_calls)) == (120, 0)
    assert "observed, but not reported: ask()" in str(trial.account_matches_log())


def test_structured_attributes_read_as_they_do_on_import(provider):
    order = {"items": [{"sku": "a", "tags": ["gift", ["x"]]}], "note": None}

    class Shop:
        @ep.tool
        def buy(self, order: dict) -> dict:
            return order

    def agent(tools):
        call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "buy"}
        call |= {"gen_ai.tool.call.arguments": {"order": order}, "gen_ai.tool.call.result": order}
        call["gen_ai.tool.call.id"] = "1"
        asked = {"type": "tool_call", "id": "1", "name": "buy", "arguments": {"order": order}}
        chat = {"gen_ai.operation.name": "chat"}
        chat["gen_ai.output.messages"] = [{"role": "assistant", "parts": [asked]}]
        tracer = provider.get_tracer("app")
        with tracer.start_as_current_span("turn"):
            tracer.start_span("chat", attributes=chat).end()
            with tracer.start_as_current_span("buy", attributes=call):
                tools.buy(order=order)

    trial = ep.run(agent, "Go", env=Shop)
    assert [one.arguments for one in trial.reported_calls] == [{"order": order}]
    assert trial.account_matches_log()


def test_the_spans_of_a_trial_that_crashes_are_kept(project):
    project.write(
        "test_crash.py",
        """
        import evalpyramid as ep
        from opentelemetry.sdk.trace import TracerProvider

        def agent():
            call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "own_search"}
            with TracerProvider().get_tracer("app").start_as_current_span("s", attributes=call):
                raise ValueError

        @ep.task("Go", agent=agent)
        def test_crash(trial):
            assert trial.reply
        """,
    )
    assert project.pytest().code == 1
    assert "own_search" in project.command("export").out


@pytest.mark.parametrize("passes_history", [True, False])
def test_a_handoff_in_spans_passes_on_all_that_the_next_model_is_sent(provider, passes_history):
    tracer = provider.get_tracer("app")

    def agent(message, history):
        prompt = [*((one["role"], one["content"]) for one in history), ("user", message)]
        with tracer.start_as_current_span("workflow"):
            with acting(tracer, "desk"), chat(tracer, prompt):
                pass
            if history:
                with acting(tracer, "kitchen"), chat(tracer, prompt[0 if passes_history else -1 :]):
                    pass
        return "Yes."

    finding = ep.run(agent, ["No peanuts.", "Order."]).handoff_kept("no peanuts", to="kitchen")
    assert bool(finding) == passes_history
    assert passes_history or str(finding).startswith("turn 2: the handoff to kitchen dropped")


def test_usage_is_counted_once_when_the_meter_saw_some_of_it(provider, model_server):
    from openai import OpenAI

    client, tracer = ep.meter(OpenAI()), provider.get_tracer("app")

    def agent():
        with chat(tracer, []):
            client.chat.completions.create(model="small", messages=[])
        with chat(tracer, [], (7, 3)):
            return "From a client that is not metered."

    assert ep.run(agent, ["a", "b"]).tokens == 2 * (120 + 10)


@pytest.mark.parametrize("meter", [ep.meter, lambda client: client])
def test_pydantic_ais_own_spans(provider, model_server, meter):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent, InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model_server.script(Reply(None, calls=[("add", {"text": "milk"})]), "Noted.")

    async def agent(message, tools):
        async with meter(AsyncOpenAI()) as client:
            model = OpenAIChatModel("small", provider=OpenAIProvider(openai_client=client))
            inner = Agent(model, tools=list(tools))
            inner.instrument = InstrumentationSettings(tracer_provider=provider)
            return (await inner.run(message)).output

    trial = ep.run(agent, "Note milk.", env=Notes)
    assert [step.kind for step in trial.steps] == ["model", "tool_call", "tool_result", "model"]
    assert trial.tokens == 240
    assert trial.reported_calls.match([ep.call("add", text="milk")])
    assert trial.account_matches_log()
