"""Placeholders such as `{message}` in a request or a command line."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from evalpyramid._errors import Error, TrialError, choices
from evalpyramid._records.secrets import Redactor
from evalpyramid._records.values import Json, Unstorable, as_text, encode, plain

_SENT = ("message", "history", "user", "conversation_id", "seed", "tools_url", "mcp_url")
NAMES = (*_SENT, "model_url", "folder")
BY_DEFAULT = {name: f"{{{name}}}" for name in _SENT}
NO_FOLDER = "The agent asks for folder, but there is none. Pass env=ep.workspace(...)."

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_SECRET_NAME = re.compile(r"(key|token|secret|passw(or)?d|auth\w*|cookie)$", re.IGNORECASE)


def checked(template: Any, option: str) -> Json:
    """A plain copy. A misspelt placeholder would be sent as it stands, so it is refused."""
    import difflib

    try:
        copy = plain(encode(template))
    except Unstorable as error:
        raise Error(f"{option} holds {error}. Use text, numbers, lists and dicts.") from None
    for text in _texts(copy):
        for name in set(_PLACEHOLDER.findall(text)) - set(NAMES):
            if text == f"{{{name}}}" or difflib.get_close_matches(name, NAMES, cutoff=0.8):
                raise Error(
                    f"{option} has the unknown placeholder {name!r}. {choices(name, NAMES)}"
                )
    return copy


def _texts(template: Json) -> Iterator[str]:
    if isinstance(template, str):
        yield template
    elif isinstance(template, list | dict):
        for item in template.values() if isinstance(template, dict) else template:
            yield from _texts(item)


def names_in(*templates: Json) -> list[str]:
    found = {name for text in _texts([*templates]) for name in _PLACEHOLDER.findall(text)}
    return [name for name in NAMES if name in found]


def signature_of(names: Collection[str]) -> inspect.Signature:
    """An agent's signature that asks for these. The tools' addresses are None if there is none."""
    kind, required = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
    names = [name for name in names if name != "folder"]  # given only where there is a workspace
    return inspect.Signature(
        [inspect.Parameter(n, kind, default=None if n in _SENT else required) for n in names]
    )


def fill(template: Json, values: Mapping[str, Any]) -> Json:
    """A placeholder that is the whole of its text keeps its value's type."""
    if isinstance(template, list):
        return [fill(item, values) for item in template]
    if isinstance(template, dict):
        return {key: fill(item, values) for key, item in template.items()}
    if not isinstance(template, str):
        return template
    whole = _PLACEHOLDER.fullmatch(template)
    if whole and whole[1] in values:
        return plain(encode(values[whole[1]]))
    if template == "{folder}":
        raise TrialError(NO_FOLDER, who="environment")
    return fill_text(template, values)


def fill_text(template: str, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    """In one pass, so that braces in a user's message stay as they are."""

    def replace(found: re.Match[str]) -> str:
        if found[1] not in values:
            return found[0]
        return "" if values[found[1]] is None else escape(as_text(encode(values[found[1]])))

    return _PLACEHOLDER.sub(replace, template)


def text_mapping(given: object, option: str) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise Error(f'{option} takes names and their values, as {{"NAME": "value"}}.')
    for name, value in given.items():
        if not isinstance(name, str) or not isinstance(value, str):
            kind = type(value).__name__
            raise Error(f"{option} gives {name!r} a value of type {kind}, but it must be text.")
    return dict(given)


def without_secrets(template: Json) -> Json:
    """What a fingerprint may hold: a new key does not make a new agent."""
    if isinstance(template, list):
        return [without_secrets(item) for item in template]
    if isinstance(template, dict):
        return {
            key: None if _SECRET_NAME.search(key) else without_secrets(item)
            for key, item in template.items()
        }
    return Redactor(reads_variables=False).value(template)
