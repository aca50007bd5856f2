"""Checks in code on the shape of a reply and of tool calls."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from evalpyramid._errors import Error, Unknown
from evalpyramid._grading.answers import Finding, must_be_called, question
from evalpyramid._grading.calls import require_observed
from evalpyramid._grading.view import TrialView
from evalpyramid._records.describe import counted, describe_call, shorten
from evalpyramid._records.evidence import Call
from evalpyramid._records.secrets import REDACTED
from evalpyramid._records.values import Json, decode, encode, plain

_FENCED = re.compile(r"\s*(`{3,}|~{3,})[ \t]*(?:json\w*)?(.*)\1\s*", re.DOTALL | re.IGNORECASE)
_SHOWN_PROBLEMS = 5


class _NotJson(AssertionError):
    """Text that had to be JSON is not, which fails the check."""


class StructureChecks(TrialView):
    """The methods of a trial that check the shape of its reply and calls."""

    @must_be_called
    def reply_json(self, *, allow_fence: bool = False) -> Any:
        """The reply as JSON data. The check under way fails if it is not JSON."""
        data = self._reply_data(allow_fence)
        return self._checklist.read(encode(data)) if REDACTED in repr(data) else data

    def _reply_data(self, allow_fence: bool) -> Json:
        self._checklist.note("reply")
        reply = decode(self._evidence.reply)
        if isinstance(reply, str):
            return _parse_reply(reply, allow_fence)
        if reply is None:
            raise _NotJson("the reply is not JSON: the agent returned None")
        return plain(self._evidence.reply)

    @question
    def reply_is_json(self, *, allow_fence: bool = False) -> Finding:
        return self._examine(lambda data: [], "is JSON", "", allow_fence)

    @question
    def reply_matches(
        self, schema: Mapping[str, Any] | type, /, *, allow_fence: bool = False
    ) -> Finding:
        """Whether the reply fits a JSON Schema, or a type that pydantic can validate."""
        if isinstance(schema, Mapping):
            problems, name = _schema_problems(dict(schema), "The schema"), "the schema"
        else:
            problems, name = _type_problems(schema), getattr(schema, "__name__", str(schema))
        return self._examine(problems, f"fits {name}", f"does not fit {name}", allow_fence)

    @question
    def reply_has(self, *fields: str, allow_fence: bool = False) -> Finding:
        """Whether the reply has these fields, none of them null. "order.items.0" goes inside."""
        names = _names(fields)
        if not names:
            raise Error('reply_has needs the names of fields, as in reply_has("id", "total").')

        def problems(data: Json) -> list[str]:
            return [problem for name in names if (problem := _field_problem(data, name))]

        return self._examine(problems, f"has {', '.join(names)}", "lacks a field", allow_fence)

    def _examine(
        self, find_problems: Callable[[Json], list[str]], good: str, bad: str, allow_fence: bool
    ) -> Finding:
        try:
            problems = find_problems(self._reply_data(allow_fence))
        except _NotJson as error:
            return Finding(False, str(error))
        return Finding(
            not problems, f"the reply {f'{bad}: {_listed(problems)}' if problems else good}"
        )

    @question
    def calls_only(self, *tools: str) -> Finding:
        """Whether every call was of one of these tools; by default, of one that was offered."""
        calls = self._tool_log()
        allowed = _names(tools) if tools else [tool.name for tool in self._evidence.tools]
        if calls and not tools and not allowed and self._evidence.tool_log != "observed":
            raise Unknown("the tools that the agent was offered are not recorded; name them")
        others = list(dict.fromkeys(call.name for call in calls if call.name not in allowed))
        listed = ", ".join(allowed) or "none"
        if others:
            return Finding(False, f"called {', '.join(others)}; the allowed tools are: {listed}")
        require_observed(self._evidence, allowed)
        return Finding(True, f"called only allowed tools ({listed})")

    @question
    def calls_are_valid(self) -> Finding:
        """Whether every call was of an offered tool, with arguments that fit its schema."""
        calls = self._tool_log()
        if not calls:
            require_observed(self._evidence)
        problems, unknown = [], None
        for number, call in enumerate(calls, 1):
            try:
                if found := self._argument_problems(call):
                    problems.append(f"call {number}, {describe_call(call)}: {_listed(found)}")
            except Unknown as error:
                unknown = unknown or error
        if unknown and not problems:
            raise unknown
        return Finding(
            not problems, _listed(problems) or f"{counted(len(calls), 'call')}, all valid"
        )

    def _tool_log(self) -> list[Call]:
        self._checklist.note("tool log")
        if not self._evidence.has_tool_log:
            raise Unknown(self._evidence.why_no_tool_log)
        return self._evidence.calls

    def _argument_problems(self, call: Call) -> list[str]:
        if not isinstance(decode(call.arguments), dict):
            return ["its arguments are not a JSON object"]
        schemas = {tool.name: tool.schema for tool in self._evidence.tools}
        if call.name not in schemas and (schemas or self._evidence.tool_log == "observed"):
            return ["no such tool was offered"]
        if schemas.get(call.name) is None:
            raise Unknown(f"the schema of {call.name} is not recorded")
        schema = schemas[call.name]
        problems = _schema_problems(schema, f"The schema of {call.name}")
        return problems(_without_defaults(plain(call.arguments), schema))


def _without_defaults(arguments: Json, schema: Json) -> Json:
    """The log includes defaults, and one such as `note: str = None` is not the agent's doing."""
    defaults = {
        name: about["default"]
        for name, about in schema.get("properties", {}).items()
        if isinstance(about, dict) and "default" in about and name not in schema.get("required", ())
    }
    return {k: value for k, value in arguments.items() if k not in defaults or value != defaults[k]}


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _parse(text: str, what: str) -> Json:
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        why = f"{error}, in {shorten(text, 120)!r}" if text.strip() else "it is empty"
        raise _NotJson(f"{what} is not JSON: {why}") from None


def _parse_reply(reply: str, allow_fence: bool) -> Json:
    fenced = _FENCED.fullmatch(reply)
    if not fenced:
        return _parse(reply, "the reply")
    data = _parse(fenced[2], "the text in the reply's code fence")
    if not allow_fence:
        raise _NotJson("the reply is JSON wrapped in a code fence; allow_fence=True accepts that")
    return data


def _names(given: Iterable[Any]) -> list[str]:
    """Names given one by one or in a collection."""
    groups = [one if isinstance(one, list | tuple | set | frozenset) else [one] for one in given]
    names = [name for group in groups for name in group]
    if not all(isinstance(name, str) for name in names):
        raise Error(f"Names must be text, and {names!r} has something else in it.")
    return names


def _listed(problems: list[str]) -> str:
    more = len(problems) - _SHOWN_PROBLEMS
    return "; ".join(problems[:_SHOWN_PROBLEMS]) + (f"; and {more} more" if more > 0 else "")


def _at(path: Iterable[object], problem: str) -> str:
    return ": ".join(filter(None, (".".join(map(str, path)), shorten(problem, 200))))


def _field_problem(data: Json, name: str) -> str | None:
    for part in [name] if isinstance(data, dict) and name in data else name.split("."):
        if isinstance(data, list):
            data = {str(index): item for index, item in enumerate(data)}
        if not isinstance(data, dict) or part not in data:
            return f"{name} is missing"
        data = data[part]
    return f"{name} is null" if data is None else None


def _schema_problems(schema: dict[str, Any], whose: str) -> Callable[[Json], list[str]]:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise Error(f"{whose} is not JSON Schema: {_at(error.path, error.message)}.") from None
    if schema and not schema.keys() & kind.VALIDATORS.keys():
        raise Error(
            f"{whose} has no JSON Schema keyword, so anything would fit it. Put fields under "
            '"properties", and list those that must be there under "required".'
        )
    # An empty registry, or a "$ref" to a URL would be fetched.
    validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)

    def problems(data: Json) -> list[str]:
        try:
            return [_at(e.absolute_path, e.message) for e in validator.iter_errors(data)]
        except Unresolvable as error:
            raise Error(
                f"{whose} refers to {error.ref}, which is not in it. Put it in $defs."
            ) from None

    return problems


def _type_problems(kind: Any) -> Callable[[Json], list[str]]:
    import pydantic

    refusal = Error(f"reply_matches takes a JSON Schema as a dict, or a type, not {kind!r}.")
    if kind is None or isinstance(kind, str | pydantic.BaseModel):
        raise refusal
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
    except pydantic.PydanticUserError:
        raise refusal from None

    def problems(data: Json) -> list[str]:
        try:
            adapter.validate_json(json.dumps(data))
        except pydantic.ValidationError as error:
            return [_at(problem["loc"], problem["msg"]) for problem in error.errors()]
        return []

    return problems
