"""Token counts through the real SDKs, and their prices."""

import asyncio
import functools

import pytest
from support.judging import Panel
from support.model_server import Reply, error, verdict

import evalpyramid as ep
from evalpyramid._errors import Error
from evalpyramid._models.metering import meter
from evalpyramid._models.recording.clients import watching_clients
from evalpyramid._models.recording.recorder import Recorder, current_recorder
from evalpyramid._models.usage import price
from evalpyramid._records.account import Account
from evalpyramid._records.evidence import Usage

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}


@pytest.fixture
def account():
    recorder = Recorder(Account())
    recorder.spender = lambda: "agent"
    token = current_recorder.set(recorder)
    with watching_clients:
        yield recorder.account
    current_recorder.reset(token)


@pytest.fixture
def openai(model_server):
    from openai import OpenAI

    with meter(OpenAI()) as client:
        yield client


@pytest.fixture
def anthropic(model_server):
    from anthropic import Anthropic

    with meter(Anthropic()) as client:
        yield client


def counts(account):
    return [(use.input_tokens, use.output_tokens) for use in account.usage]


def test_every_way_of_calling_is_counted_once(model_server, account, openai, anthropic):
    model_server.script(Reply("Hi", gzipped=True))
    chat = meter(openai).chat.completions
    assert chat.create(**ASK).choices[0].message.content == "Hi"
    assert len(list(chat.create(**ASK, **WITH_USAGE))) == 3
    assert chat.with_raw_response.create(**ASK).parse().model == "m"
    chat.parse(**ASK)
    meter(openai.with_options(timeout=5)).chat.completions.create(**ASK)
    assert openai.responses.create(model="m", input="Hello").output_text == "Hi"
    list(openai.responses.create(model="m", input="Hello", stream=True))
    assert anthropic.messages.create(**ASK, max_tokens=9).content[0].text == "Hi"
    with anthropic.messages.stream(**ASK, max_tokens=9) as stream:
        assert "".join(stream.text_stream) == "Hi"
    assert counts(account) == [(100, 20)] * 9
    assert [use.provider for use in account.usage] == ["openai-compatible"] * 7 + [
        "anthropic-compatible"
    ] * 2
    assert [(step.kind, step.name) for step in account.steps] == [("model", "m")] * 9


def test_anthropics_cloud_clients_and_a_compaction_are_counted(model_server, account, openai):
    from anthropic import AnthropicBedrock, AnthropicVertex

    usage = {"input_tokens": 100, "output_tokens": 20}
    model_server.script(Reply(body={"type": "message", "content": [], "usage": usage}))
    here = {"base_url": model_server.url, "max_retries": 0}
    vertex = AnthropicVertex(region="us-east5", project_id="p", access_token="none", **here)
    for client in (vertex, AnthropicBedrock(aws_region="us-east-1", api_key="none", **here)):
        with meter(client):
            client.messages.create(**ASK, max_tokens=9)
    model_server.script(Reply(body={"object": "response.compaction", "output": [], "usage": usage}))
    openai.responses.compact(model="m", input="Hello")
    endings = [request.path.rpartition("/")[2] for request in model_server.requests]
    assert endings == ["m:rawPredict", "invoke", "compact"]
    assert counts(account) == [(100, 20)] * 3


def test_trials_that_share_an_async_client_keep_their_own_counts(model_server, as_in_a_script):
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

    async def agent(gpt, claude, rounds):
        for _ in range(rounds):
            await gpt.chat.completions.create(**ASK)
            [chunk async for chunk in await gpt.chat.completions.create(**ASK, **WITH_USAGE)]
            await claude.messages.create(**ASK, max_tokens=9)
            async with claude.messages.stream(**ASK, max_tokens=9) as stream:
                await stream.get_final_message()

    async def trial(*given):
        calls = (await ep.run_async(functools.partial(agent, *given), "Go")).model_calls
        return [(call.input_tokens, call.output_tokens) for call in calls]

    async def both():
        async with meter(AsyncOpenAI()) as gpt, meter(AsyncAnthropic()) as claude:
            return await asyncio.gather(trial(gpt, claude, 1), trial(gpt, claude, 2))

    assert asyncio.run(both()) == [[(100, 20)] * 4, [(100, 20)] * 8]


def test_what_was_not_reported_is_unknown(model_server, account, openai, anthropic):
    list(openai.chat.completions.create(**ASK, stream=True))
    assert "stream_options" not in model_server.requests[0].body
    anthropic.messages.create(**ASK, max_tokens=9, stream=True).close()
    model_server.script(Reply("Hi", usage=False))
    openai.chat.completions.create(**ASK)
    model_server.script(Reply("Hi", usage={"prompt_tokens": 0, "completion_tokens": 0}))
    openai.chat.completions.create(**ASK)
    assert counts(account) == [(None, None)] * 4
    assert {use.model for use in account.usage} == {"m"}


def test_a_failed_attempt_is_not_counted(model_server, account, openai):
    model_server.script(error(429, headers={"retry-after-ms": "1"}), "Hi")
    openai.chat.completions.create(**ASK)
    assert counts(account) == [(100, 20)]


def test_outside_a_trial_nothing_changes(openai):
    assert openai.chat.completions.create(**ASK).usage.total_tokens == 120
    with pytest.raises(Error, match=r"meter\(OpenAI\(\)\)"):
        meter(object())


def test_cached_tokens_are_part_of_the_input(model_server, account, openai, anthropic):
    from_anthropic = {
        "input_tokens": 5,
        "cache_read_input_tokens": 128_955,
        "cache_creation_input_tokens": 1_253,
        "output_tokens": 7,
    }
    from_openai = {
        "prompt_tokens": 17_903,
        "prompt_tokens_details": {"cached_tokens": 17_817},
        "completion_tokens": 7,
        "completion_tokens_details": None,
    }
    model_server.script(
        lambda r: Reply(verdict("yes"), usage=from_openai if "chat" in r.path else from_anthropic)
    )
    anthropic.messages.create(**ASK, max_tokens=9)
    list(anthropic.messages.create(**ASK, max_tokens=9, stream=True))
    openai.chat.completions.create(**ASK)
    judged = [Panel(name).ask().judgement.usage[0] for name in ("anthropic:m", "openai:m")]
    claude, gpt = (130_213, 128_955, 1_253), (17_903, 17_817, None)
    assert [
        (use.input_tokens, use.cache_read_tokens, use.cache_write_tokens)
        for use in account.usage + judged
    ] == [claude, claude, gpt, claude, gpt]


def test_listed_prices_count_the_cache_at_its_own_rate():
    usage = Usage("claude-haiku-4-5", "anthropic", 130_213, 100, 128_955, 1_253)
    expected = (5 * 1 + 128_955 * 0.1 + 1_253 * 1.25 + 100 * 5) / 1e6
    assert price(usage, None) == pytest.approx(expected)


def test_the_users_prices_come_first():
    usage = Usage("gpt-4o-mini-2024-07-18", "openai", 1000, 100, cache_read_tokens=400)
    plain = {"input": 1, "output": 10}
    assert price(usage, {"gpt-4o-mini": plain}) == pytest.approx(0.002)
    cached = {"openai:gpt-4o-mini": plain | {"cache_read": 0.5}, "gpt-4o-mini": plain}
    assert price(usage, cached) == pytest.approx(0.0018)
    assert price(Usage("local"), {"local": {"input": 0, "output": 0}}) == 0


@pytest.mark.parametrize(
    "usage",
    [
        Usage("no-such-model", "openai", 10, 10),
        Usage("gpt-4o-mini", "ollama", 10, 10),
        Usage("gpt-4o-mini", "openai", 10, None),
        Usage("gpt-4o-mini", "openai", 10, 10, cache_read_tokens=11),
        Usage(None, None, 10, 10),
    ],
)
def test_an_unknown_price_is_not_zero(usage):
    assert price(usage, {"other": {"input": 1, "output": 1}}) is None
