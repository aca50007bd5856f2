"""A real agent: a tool loop on any OpenAI-compatible endpoint.

It reads OPENAI_BASE_URL and OPENAI_API_KEY, as the SDK does.
"""

import functools
import json
import os
import re
from typing import Any

import evalpyramid as ep

from .shop import POLICY

_MOST_STEPS = 8


@functools.cache
def _client() -> Any:
    from openai import OpenAI

    return OpenAI(api_key=os.environ.get("OPENAI_API_KEY", "none"))


def bare_prompt(message: str, tools: ep.Tools) -> str:
    """The policy and the ticket. The model has to work out the rest."""
    return f"You are a shop's support agent. {POLICY}\n\nTicket: {message}"


def guided_prompt(message: str, tools: ep.Tools) -> str:
    """For a very small model: the application looks the order up and spells out the steps."""
    number, customer = re.search(r"order (\d+)", message), re.search(r"customer-\d+", message)
    if not number or not customer:
        return bare_prompt(message, tools)
    order, cents = number[1], tools.get_order(order=int(number[1]))["cents"]
    return (
        "Make these three tool calls:\n"
        f'verify_owner(order={order}, customer="{customer[0]}")\n'
        f"refund(order={order}, cents={cents})\n"
        f'send_confirmation(order={order}, customer="{customer[0]}")\n'
        f"After all three, answer in these words: We refunded ${cents / 100:g} to your card."
    )


PROMPTS = {"bare": bare_prompt, "guided": guided_prompt}


def tool_loop(message: str, tools: ep.Tools, *, model: str, prompt: str) -> str:
    messages: list[Any] = [{"role": "user", "content": PROMPTS[prompt](message, tools)}]
    offered = [
        {
            "type": "function",
            "function": {"name": f.__name__, "description": f.__doc__, "parameters": f.schema},
        }
        for f in tools
    ]
    for _ in range(_MOST_STEPS):
        response = _client().chat.completions.create(model=model, messages=messages, tools=offered)
        answer = response.choices[0].message
        if not answer.tool_calls:
            return str(answer.content or "")
        messages.append(answer.model_dump(exclude_none=True))
        for call in answer.tool_calls:
            try:
                result = tools(call.function.name, call.function.arguments)
            except Exception as error:
                result = {"error": f"{type(error).__name__}: {error}"}
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )
    return ""
