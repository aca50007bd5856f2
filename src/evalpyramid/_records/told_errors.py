"""Most APIs have no flag for a tool's error, so this is how tools and frameworks tell of one."""

import re
from collections.abc import Mapping
from typing import Any

from evalpyramid._records.loose import first, from_python, mapping
from evalpyramid._records.tool_names import is_a_look_up
from evalpyramid._records.values import Json, as_text, encode_or_missing

TELLS_OF_ERROR = re.compile(
    r"\A\W*(\w*Error|error|ERROR|\w*Exception|Traceback|Failed to|An error occurred"
    r"|Tool (\S+ )?(error|failed|timed out|not found)|Tool call limit exceeded"
    r"|Tool execution was not approved|User rejected the tool call|The tool call was denied"
    r"|(\w+\()?(success|ok)'?[:=] ?False)\b"
    r"|(Please fix your mistakes|Fix the errors and try again)\.\s*\Z"
)
# From a look-up, these may be news of something else, such as a payment.
_ACTION_FAILED = re.compile(
    r"(?i)\A\W*(([a-z_]+ )?(was |has )?(failed|failure|declined|timed out)"
    r"|could not|couldn't|unable to)\b"
)


def error_in(result: Json, tool: str) -> str | None:
    """`result` is as the agent sent it to its model."""
    content = from_python(result)
    if fields := mapping(content):
        if flags_an_error(fields) or _says_it_failed(fields.get("status"), tool):
            return as_text(encode_or_missing(fields.get("error") or result))
        inner = first(fields, "result", "output")  # Gemini wraps it
        return error_in(inner, tool) if isinstance(inner, str) or len(fields) == 1 else None
    is_error = isinstance(content, str) and TELLS_OF_ERROR.search(content)
    return content if is_error or _says_it_failed(content, tool) else None


def flags_an_error(fields: Mapping[Any, Any]) -> bool:
    return (
        any(fields.get(name) for name in ("error", "isError", "is_error"))
        or any(fields.get(name) == 0 for name in ("ok", "success"))
        or fields.get("status") == "error"
    )


def _says_it_failed(text: Json, tool: str) -> bool:
    said = isinstance(text, str) and _ACTION_FAILED.match(text)
    return bool(said) and not is_a_look_up(tool) and "decline" not in tool.lower()
