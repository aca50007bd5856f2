"""`ep.intercept` on the tool objects of real frameworks, against a scripted model."""

import importlib
import pickle
import sys

import cloudpickle
import pytest
from support.model_server import Reply

import evalpyramid as ep

APPLICATION = """
import json
from typing import Annotated, Optional

import agents
import pydantic_ai
from agents.tool_context import ToolContext
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.callbacks import CallbackManagerForToolRun
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, tool
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import InjectedState
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

paid = []

def pay(order):
    paid.append(order)
    return "real"

@agents.function_tool(name_override="refund")
def agents_sync(context: agents.RunContextWrapper[dict], order: int): return pay(order)

@agents.function_tool(name_override="refund")
async def agents_async(context: ToolContext, order: int): return pay(order)

async def invoke(context, text): return pay(json.loads(text)["order"])
schema = {"type": "object", "properties": {"order": {"type": "integer"}}}
agents_by_hand = agents.FunctionTool("refund", "Pays.", schema, invoke)

@tool("refund", description="Pays.")
def langchain_sync(order: int, runtime: ToolRuntime, config: RunnableConfig): return pay(order)

@tool("refund", description="Pays.", response_format="content_and_artifact")
async def langchain_async(order: int, state: Annotated[dict, InjectedState]):
    return pay(order), None

def plain(order: int, callbacks=None): return pay(order)
async def awaited(order: int): return pay(order)
langchain_both = StructuredTool.from_function(plain, awaited, "refund", "Pays.")

class langchain_class(BaseTool):
    name: str = "refund"
    description: str = "Pays."
    def _run(self, order: int, run_manager: Optional[CallbackManagerForToolRun] = None):
        return pay(order)

class Payment(langchain_class):
    name: str = "payment"
    async def _arun(self, order: int, run_manager=None): return self._run(order)
langchain_instance = Payment(name="refund")

def untyped(context, order: int): return pay(order)
pydantic_object = pydantic_ai.Tool(untyped, name="refund", takes_ctx=True)

support = pydantic_ai.Agent()
@support.tool(name="refund")
async def pydantic_decorated(context: pydantic_ai.RunContext[None], order: int): return pay(order)

def agent_with(name):
    given = globals()[name]

    async def answer(message):
        async with AsyncOpenAI() as client:
            if name.startswith("agents"):
                model = agents.OpenAIChatCompletionsModel("m", client)
                agent = agents.Agent("support", model=model, tools=[given])
                untraced = agents.RunConfig(tracing_disabled=True)
                return (await agents.Runner.run(agent, message, run_config=untraced)).final_output
            if name.startswith("langchain"):
                tools = [given() if isinstance(given, type) else given]
                graph = create_agent(ChatOpenAI(model="m"), tools)
                return (await graph.ainvoke({"messages": [message]}))["messages"][-1].content
            model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
            agent = support if given is pydantic_decorated else pydantic_ai.Agent(tools=[given])
            return (await agent.run(message, model=model)).output

    return answer
"""


class Shop:
    @ep.tool
    def refund(self, order: int) -> str:
        return f"stand-in {order}"


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frameworks")
    (folder / "payments.py").write_text(APPLICATION)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANGSMITH_TRACING", "false")
        patch.syspath_prepend(folder)
        yield importlib.import_module("payments")
    del sys.modules["payments"]


@pytest.fixture
def app(module, model_server):
    def repeats_the_result(asked):
        last = asked.messages[-1]
        asks = Reply(None, calls=[("refund", {"order": 42})])
        return last["content"] if last["role"] == "tool" else asks

    model_server.script(repeats_the_result)
    module.paid.clear()
    return module


@pytest.mark.parametrize(
    "name",
    [
        *("agents_sync", "agents_async", "agents_by_hand"),
        *("langchain_sync", "langchain_async", "langchain_both"),
        *("langchain_class", "langchain_instance", "pydantic_object", "pydantic_decorated"),
    ],
)
def test_a_frameworks_tool_is_redirected_failed_and_recorded(app, name):
    by_path = ep.intercept(app.agent_with(name), f"payments.{name}")
    as_object = ep.intercept(app.agent_with(name), getattr(app, name))

    redirected = ep.run(by_path, "Refund 42.", env=Shop)
    failed = ep.run(as_object, "Refund 42.", faults=[ep.fault("refund", returns="busy")])
    assert (redirected.reply, failed.reply, app.paid) == ("stand-in 42", "busy", [])

    recorded = ep.run(as_object, "Refund 42.")
    assert (recorded.reply, app.paid) == ("real", [42])
    for trial in (redirected, failed, recorded):
        assert [(call.name, call.arguments) for call in trial.calls] == [("refund", {"order": 42})]
    assert recorded.calls_are_valid()


def test_tools_of_one_class_are_told_apart_by_name(app):
    other, third = app.Payment(name="other"), app.Payment(name="third")

    def agent():
        return [one.invoke({"order": 1}) for one in (app.langchain_instance, other, third)]

    trial = ep.run(ep.intercept(agent, app.langchain_instance, other), "Go", env=Shop)
    assert list(trial.reply) == ["stand-in 1", "real", "real"]
    assert [call.name for call in trial.calls] == ["refund", "other"]


def test_a_copy_for_a_worker_still_takes_over_the_applications_tool(app):
    def agent():
        return sys.modules["payments"].langchain_both.invoke({"order": 1})

    def make():
        def refund(order: int):
            return app.pay(order)

        return app.StructuredTool.from_function(refund, description="Pays.")

    app.langchain_both, kept = make(), app.langchain_both
    try:
        sent = cloudpickle.dumps(ep.intercept(agent, "payments.langchain_both"))
        assert (ep.run(pickle.loads(sent), "Go", env=Shop).reply, app.paid) == ("stand-in 1", [])
    finally:
        app.langchain_both = kept


def test_tools_that_cannot_be_told_apart_are_refused(app):
    twin = app.pydantic_ai.Tool(app.untyped, name="twin", takes_ctx=True)
    with pytest.raises(ep.Error, match="run the same function"):
        ep.intercept(print, app.pydantic_object, twin)
    with pytest.raises(ep.Error, match="no name until it is made"):
        ep.intercept(print, app.StructuredTool)
