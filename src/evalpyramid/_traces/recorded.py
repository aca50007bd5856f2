"""What a stored model call was told and said, read from its recording."""

from collections.abc import Iterator

from evalpyramid._records.evidence import (
    HANDOFF,
    NOT_RECORDED,
    Call,
    Evidence,
    ModelCall,
    Step,
)
from evalpyramid._records.loose import mapping, name, unpacked
from evalpyramid._records.values import (
    Json,
    as_text,
    decode,
    encode_or_missing,
    missing,
)
from evalpyramid._traces import apis
from evalpyramid._traces.entries import Entry, pair, stored

_ROLES = {"result": "tool", "request": "assistant"}


def messages_of(evidence: Evidence, call: ModelCall) -> list[dict[str, Json]] | None:
    """With `role` and `content`, encoded. None if its request was not kept."""
    body = evidence.recording.request_of(call) if evidence.recording else None
    if body is None:
        return None
    entries = apis.messages_of(call.api, body)
    requests, messages = pair(entries), list[dict[str, Json]]()
    for index, entry in enumerate(entries):
        if entry.kind not in ("system", "user", "assistant", "request", "result"):
            continue
        role = _ROLES.get(entry.kind, entry.kind)
        goes_on = messages and messages[-1]["role"] == role != "tool"
        if not goes_on or (entry.opens and entry.kind != "request"):
            messages.append({"role": role, "content": ""})
        message = messages[-1]
        if entry.kind == "request":
            message.setdefault("tool_calls", []).append(asked_for(entry))
        else:
            said = as_text(encode_or_missing(entry.content or ""))
            message["content"] = "\n".join(filter(None, (message["content"], said)))
        if entry.kind == "result":
            message["name"] = entries[requests[index]].name if index in requests else entry.name
    return messages


def asked_for(entry: Entry) -> dict[str, Json]:
    return {"name": entry.name, "arguments": stored(entry.content)}


def reply_of(evidence: Evidence, call: ModelCall) -> apis.Reply:
    """Raises `Unknown` if its response was not kept."""
    body = decode(call.response)
    request = evidence.recording.request_of(call) if evidence.recording else None
    route = apis.route_of(call.route, request)
    if route is None or call.status is None:
        return apis.Reply()
    raw = body.encode(errors="replace") if isinstance(body, str) else body
    return apis.read_reply(route, call.status, call.content_type, raw)


def handoffs(evidence: Evidence) -> Iterator[Step]:
    """Each passes on all that the next agent's model is first told."""
    for call in evidence.asked_calls:
        if not call.name.startswith(HANDOFF) or call.error:
            continue
        to = mapping(unpacked(call.result)).get("assistant")
        to = to or mapping(call.arguments).get("agent_name") or call.name.removeprefix(HANDOFF)
        then = _first_call_after(call, evidence)
        messages = messages_of(evidence, then) if then else None
        passed = missing(NOT_RECORDED) if messages is None else "\n".join(map(_said, messages))
        yield Step("handoff", name(to), passed if then else None, call.at, call.turn)


def _first_call_after(handoff: Call, evidence: Evidence) -> ModelCall | None:
    """The one that carried its result. A filter may drop that: then it is the next, unless another
    caller's is there as well."""
    began = (handoff.at or 0) + (handoff.seconds or 0) - 4e-6
    others = (c.at or 0 for c in evidence.asked_calls if c.name.startswith(HANDOFF))
    ended = min((at for at in others if at > (handoff.at or 0)), default=float("inf"))
    later = [one for one in evidence.model_calls if one.api != "embeddings" and one.at >= began]
    later = [one for one in later if one.turn == handoff.turn and one.at < ended] or later[:1]
    if later and handoff.seconds is None:
        prompts = {str(_system_prompt(evidence, one)) for one in later}
        return later[0] if len(prompts) == 1 else None
    return later[0] if later else None


def _system_prompt(evidence: Evidence, call: ModelCall) -> list[Json]:
    return [one for one in messages_of(evidence, call) or () if one["role"] == "system"]


def _said(message: dict[str, Json]) -> str:
    given = (as_text(call["arguments"]) for call in message.get("tool_calls", ()))
    return "\n".join(filter(None, (message["content"], *given)))


def steps_of(evidence: Evidence) -> list[Step]:
    """What the model calls tell of an agent that gave no account itself."""
    steps = [Step("model", one.model, None, one.at, one.turn) for one in evidence.model_calls]
    for call in evidence.asked_calls:
        steps.append(Step("tool_call", call.name, call.arguments, call.at, call.turn))
        if call.finished:
            at = (call.at or 0) + (call.seconds or 0) - 2e-6  # before the request that carried it
            steps.append(
                Step("tool_result", call.name, call.result, max(at, call.at or 0), call.turn)
            )
    return sorted([*steps, *handoffs(evidence)], key=lambda step: step.at or 0)
