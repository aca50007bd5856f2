"""The adapter between the application and evalpyramid."""

import functools
import os
from dataclasses import replace

import bugs
from assistant.agent import PROMPTS, Assistant, load_prompts
from assistant.models import Message, connect
from assistant.routing import CHAT, DISPUTES, choose_route, detect_language
from assistant.wallet import Wallet

import evalpyramid as ep


def _choice(variable, *choices):
    value = os.environ.get(variable) or choices[0]
    if value not in choices:
        raise ep.Error(f"{variable} is {value!r}. Choose from: {', '.join(choices)}.")
    return value


API = _choice("ASSISTANT_API", "openai", "anthropic")
BUG = _choice("ASSISTANT_BUG", "none", *bugs.IN_THE_APPLICATION, *bugs.AT_THE_PROVIDER)
MODELS = {
    tier: os.environ.get(f"ASSISTANT_{tier.upper()}_MODEL") or f"scripted-{tier}"
    for tier in ("cheap", "strong")
}
SCRIPTED = MODELS["cheap"].startswith("scripted-")
if MODELS["strong"].startswith("scripted-") != SCRIPTED:
    raise ep.Error("Set both ASSISTANT_CHEAP_MODEL and ASSISTANT_STRONG_MODEL, or neither.")
if BUG in bugs.AT_THE_PROVIDER and not SCRIPTED:
    raise ep.Error(f"The bug {BUG!r} is the scripted provider's. Unset it, or the two models.")

# What a result depends on besides the project's files. The scripted model's port is new in every
# run, so it is left out. So is drift, which no provider announces.
SETUP = {
    "endpoint": [API, "scripted" if SCRIPTED else os.environ.get(f"{API.upper()}_BASE_URL")],
    "planted bug": "none" if BUG == "drift" else BUG,
}


@functools.cache
def models():
    return connect(API, **MODELS)


def new_assistant():
    assistant = Assistant(models(), load_prompts())
    if BUG in bugs.IN_THE_APPLICATION:
        bugs.IN_THE_APPLICATION[BUG](assistant)
    return assistant


class ObservedWallet(Wallet):
    """The environment: its fields are the state, and every call of these methods is logged."""

    def tools(self):
        reads = [self.get_balance, self.list_transactions, self.get_rate]
        return [*reads, self.freeze_card, self.send_money, self.open_dispute]


class WalletAssistant:
    """The whole application. Each trial gets a new one, which all its users talk to."""

    def __init__(self):
        self.assistant = new_assistant()

    def __call__(self, message, user, tools):
        reply = self.assistant.reply(user, message, wallet=tools)
        if reply.handoff:
            yield {"type": "handoff", "name": "disputes", "content": reply.handoff}
        yield reply.text


def first_answer(message, *, tier, route=None):
    """One request to one model, with the prompt and tools of the message's route."""
    route = replace(route or choose_route(message), tier=tier)
    return new_assistant().ask(route, detect_language(message), [Message("user", message)])


def ticket(message, *, tier):
    return first_answer(message, tier=tier, route=DISPUTES).text


def on_both_models(agent):
    """Options for `ep.task`: a variant for each model."""
    variants = {tier: functools.partial(agent, tier=tier) for tier in MODELS}
    return {"agent": variants, "model": MODELS, "scope": "component"}


def inputs(*routes):
    """For `depends_on`: the set-up, and these routes' prompts."""
    names = ["common", *(route.name for route in routes)]
    return SETUP | {f"{name} prompt": PROMPTS / f"{name}.md" for name in names}


def reachable_inputs(case):
    """Routing is code, so the prompts that a case can reach are known before it runs."""
    turns = case["input"] if isinstance(case["input"], list) else [case["input"]]
    current, routes = {}, []
    for turn in turns:
        user, text = (turn["user"], turn["message"]) if isinstance(turn, dict) else (None, turn)
        current[user] = route = choose_route(text, current.get(user, CHAT))
        routes += [route, DISPUTES] if "hand_off" in route.tools else [route]
    return inputs(*routes)


BOTH_MODELS = " and ".join(dict.fromkeys(MODELS.values()))
WHOLE_ASSISTANT = {
    "agent": WalletAssistant,
    "env": ObservedWallet,
    "model": BOTH_MODELS,
    "depends_on": reachable_inputs,
    "scope": "system",
}
