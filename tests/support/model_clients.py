"""A refund agent on each HTTP client and SDK, with nothing of evalpyramid in it.

Each imports its client only when it runs, and finds the model by the usual variables.
"""

import json
import os

PROMPT = "You are the shop's support."
MODEL = "scripted"
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
NAMES = ("look_up", "refund", "close_account")
TOOLS = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in NAMES]


def call(name, arguments):
    """A test sees what really ran in the file that RAN names."""
    if os.environ.get("RAN"):
        with open(os.environ["RAN"], "a") as ran:
            print(name, file=ran)
    return f"{name} of {arguments['order']}: done"


def url():
    return os.environ["OPENAI_BASE_URL"] + "/chat/completions"


def opening(message):
    return [{"role": "system", "content": PROMPT}, {"role": "user", "content": message}]


def results(said):
    for one in said.get("tool_calls") or ():
        result = call(one["function"]["name"], json.loads(one["function"]["arguments"]))
        yield {"role": "tool", "tool_call_id": one["id"], "content": result}


def chat(post, message):
    messages = opening(message)
    while True:
        said = post({"model": MODEL, "messages": messages, "tools": TOOLS})["choices"][0]["message"]
        if not said.get("tool_calls"):
            return said["content"]
        messages += [said, *results(said)]


async def chat_async(post, message):
    messages = opening(message)
    while True:
        answer = await post({"model": MODEL, "messages": messages, "tools": TOOLS})
        said = answer["choices"][0]["message"]
        if not said.get("tool_calls"):
            return said["content"]
        messages += [said, *results(said)]


def with_urllib(message):
    import urllib.request

    def post(body):
        with urllib.request.urlopen(url(), json.dumps(body).encode()) as response:
            return json.load(response)

    return chat(post, message)


def with_requests(message):
    import requests

    def post(body):
        response = session.post(url(), json=body)
        response.raise_for_status()
        return response.json()

    with requests.Session() as session:
        return chat(post, message)


def with_httpx(message):
    import httpx

    with httpx.Client(verify=False) as client:
        return chat(lambda body: client.post(url(), json=body).raise_for_status().json(), message)


async def with_aiohttp(message):
    import aiohttp

    async def post(body):
        async with session.post(url(), json=body) as response:
            return await response.json()

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        return await chat_async(post, message)


async def with_openai_streamed(message):
    import httpx2
    from openai import AsyncOpenAI

    async def post(body):
        state = ChatCompletionStreamState()
        options = {"stream": True, "stream_options": {"include_usage": True}}
        async for chunk in await client.chat.completions.create(**body, **options):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot.model_dump(exclude_none=True)

    from openai.lib.streaming.chat import ChatCompletionStreamState

    async with AsyncOpenAI(max_retries=0, http_client=httpx2.AsyncClient(verify=False)) as client:
        return await chat_async(post, message)


def with_anthropic_streamed(message):
    import httpx2
    from anthropic import Anthropic

    messages = [{"role": "user", "content": message}]
    asked = {"model": MODEL, "max_tokens": 99, "system": PROMPT, "messages": messages}
    tools = [{"name": name, "input_schema": SCHEMA} for name in NAMES]
    with Anthropic(max_retries=0, http_client=httpx2.Client(verify=False)) as client:
        while True:
            with client.messages.stream(**asked, tools=tools) as stream:
                content = stream.get_final_message().content
            if not (uses := [block for block in content if block.type == "tool_use"]):
                return content[0].text
            answers = [
                {"type": "tool_result", "tool_use_id": u.id, "content": call(u.name, u.input)}
                for u in uses
            ]
            messages += [{"role": "assistant", "content": content}]
            messages += [{"role": "user", "content": answers}]


def with_boto3(message):
    import boto3
    from botocore.config import Config

    client = boto3.Session("none", "none", region_name="us-east-1").client(
        "bedrock-runtime",
        endpoint_url=os.environ["ANTHROPIC_BASE_URL"],
        config=Config(retries={"total_max_attempts": 1}),
    )
    tools = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in NAMES]
    messages = [{"role": "user", "content": [{"text": message}]}]
    while True:
        said = client.converse(
            modelId=MODEL, system=[{"text": PROMPT}], messages=messages, toolConfig={"tools": tools}
        )["output"]["message"]
        if not (uses := [block["toolUse"] for block in said["content"] if "toolUse" in block]):
            return said["content"][0]["text"]
        answers = [
            {"toolUseId": use["toolUseId"], "content": [{"text": call(use["name"], use["input"])}]}
            for use in uses
        ]
        messages += [said, {"role": "user", "content": [{"toolResult": one} for one in answers]}]


IN_PROCESS = {name[5:]: agent for name, agent in list(globals().items()) if name[:5] == "with_"}

if __name__ == "__main__":
    print(with_urllib(json.loads(input())["message"]))
