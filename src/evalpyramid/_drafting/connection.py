"""The lines by which a test file reaches the user's agent, whatever its form."""

import importlib
import importlib.util
import inspect
import json
import keyword
import os
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evalpyramid._drafting.layout import WIDTH, Code, call_lines
from evalpyramid._engine.keys import keys_that_are_set
from evalpyramid._errors import Error, choices
from evalpyramid._introspection.functions import class_names, keywords_read
from evalpyramid._records.source import literal, quoted
from evalpyramid._running.adapters.command import command_agent
from evalpyramid._running.adapters.http import http_agent
from evalpyramid._running.adapters.programs import split_command
from evalpyramid._running.job import PARAMETERS, Agent

_REFERENCE = re.compile(r"(.+\.py|[\w./\\]+):([\w.]+)")
_TAKEN = {"ep", "os", "sys", "pytest", "trial", "Path", "Runner", "TASK"}
_TAKEN |= {"run_agent", "conversations", "found_in", "message", "history", "result", "said"}
_TAKEN |= {"like", "has", "runner", "event", "reply", "InMemoryRunner", "Content", "Part"}
_TAKEN |= {"importlib", "parts", "part"}
_SENT = ("message", "history", "conversation_id", "model_url")

_OPENAI_AGENTS = """\
async def run_agent(message, history):
    said = [*history, {"role": "user", "content": message}]
    result = await Runner.run(@, said)
    return result.final_output"""
_LANGGRAPH = """\
async def run_agent(message, history):
    said = [*history, {"role": "user", "content": message}]
    result = await @.ainvoke({"messages": said})
    return result["messages"][-1].content"""
_LANGGRAPH_WITH_MEMORY = """\
async def run_agent(message, conversation_id):
    said = {"messages": [{"role": "user", "content": message}]}
    result = await @.ainvoke(said, {"configurable": {"thread_id": conversation_id}})
    return result["messages"][-1].content"""
_PYDANTIC_AI = """\
conversations = {}


async def run_agent(message, conversation_id):
    said = conversations.get(conversation_id)
    result = await @.run(message, message_history=said)
    conversations[conversation_id] = result.all_messages()
    return result.output"""
_GOOGLE_ADK = """\
runner = InMemoryRunner(agent=@)
runner.auto_create_session = True


async def run_agent(message, conversation_id):
    said, reply = Content(role="user", parts=[Part(text=message)]), None
    async for event in runner.run_async(
        user_id="user", session_id=conversation_id, new_message=said
    ):
        if event.is_final_response() and event.content and event.content.parts:
            parts = [part for part in event.content.parts if not part.thought]
            reply = "".join(part.text or "" for part in parts)
    return reply"""
_AGNO = """\
async def run_agent(message, conversation_id):
    result = await @.arun(message, session_id=conversation_id, stream=False)
    return result.content"""
# These keep the conversation in the object, of which each trial's process has a copy.
_STRANDS = """\
async def run_agent(message):
    return str(await @.invoke_async(message))"""
_SMOLAGENTS = """\
def run_agent(message, history):
    return str(@.run(message, reset=not history, return_full_result=False))"""
_AUTOGEN = """\
async def run_agent(message):
    result = await @.run(task=message)
    return result.messages[-1].to_text()"""
_BY_POSITION = """\
def run_agent(message):
    return @(message)"""
_AWAITED = """\
async def run_agent(message):
    return await @(message)"""
_ADAPTERS = {
    "agents.Agent": _OPENAI_AGENTS,
    "google.BaseAgent": _GOOGLE_ADK,
    "agno.Agent": _AGNO,
    "agno.Team": _AGNO,
    "strands.Agent": _STRANDS,
    "smolagents.MultiStepAgent": _SMOLAGENTS,
    "autogen_agentchat.ChatAgent": _AUTOGEN,
    "autogen_agentchat.Team": _AUTOGEN,
}
_IMPORTS = {
    _OPENAI_AGENTS: ["from agents import Runner"],
    _GOOGLE_ADK: [
        "from google.adk.runners import InMemoryRunner",
        "from google.genai.types import Content, Part",
    ],
}


@dataclass
class Connection:
    """Source, in the order in which a file has it."""

    agent: str  # the expression for `agent=`
    standard: list[str] = field(default_factory=list)  # imports
    installed: list[str] = field(default_factory=list)
    own: list[str] = field(default_factory=list)  # the lines that import the agent
    definition: str = ""

    def source(self, *more_installed: str) -> str:
        installed = ["import evalpyramid as ep", *more_installed, *self.installed]
        groups = ("\n".join(group) for group in (self.standard, installed, self.own) if group)
        gap = "\n\n\n" if self.definition.startswith(("def ", "async def ")) else "\n\n"
        return gap.join(filter(None, ("\n\n".join(groups), self.definition)))


@dataclass(frozen=True)
class Target:
    """What `--agent` names. Exactly one of `module`, `command` and `url` is set."""

    name: str  # for the files
    module: str = ""
    attribute: str = ""
    folder: str | None = None  # from which the module is imported, if it is in the project
    command: list[str] = field(default_factory=list)
    url: str = ""
    reads_text: bool = False  # the command takes all of its standard input for the message
    late_imports: list[str] = field(default_factory=list)  # packages, imported in a trial


def read_target(given: str, root: Path) -> Target:
    """It imports and runs nothing."""
    if given.startswith(("http://", "https://")):
        return _service(given)
    found = _REFERENCE.fullmatch(given)
    if found and (" " not in given or os.path.isfile(found[1])):
        return _python(found[1], found[2], root)
    command = split_command(given)
    if not shutil.which(command[0]):
        raise Error(
            f"--agent is {given!r}. It must be MODULE:NAME, as in shop.support:answer, or the URL "
            f"of a service, or a command, and there is no program {command[0]!r}.{_meant(given)}"
        )
    command_agent(command)  # it refuses a bad one, and tells the redactor of its keys
    script = next((part for part in command[1:] if os.path.isfile(part)), command[0])
    return Target(Path(script).stem, command=command)


def _meant(given: str) -> str:
    if given.endswith(".py"):
        return f' Did you mean {given}:NAME, or "python {given}"?'
    module, _, name = given.rpartition(".")
    return f" Did you mean {module}:{name}?" if module and name.isidentifier() else ""


def _service(url: str) -> Target:
    http_agent(url)  # it refuses a bad one, and tells the redactor of its keys
    if urlsplit(url).path.rstrip("/").endswith(("/v1", "/chat/completions")):
        raise Error(
            "An OpenAI-compatible endpoint needs the name of its model. Put this in a module, and "
            f"give --agent MODULE:service.\n\n    service = ep.http_agent({quoted(url)}, "
            'model="NAME")'
        )
    return Target("service", url=url)


def _python(module: str, attribute: str, root: Path) -> Target:
    folder: Path | None
    if module.endswith(".py") or re.search(r"[/\\]", module):
        file = Path(module.removesuffix(".py") + ".py").resolve()
        if not file.is_file():
            raise Error(f"--agent names the file {module}, and there is none. Check the path.")
        folder = next(one for one in file.parents if not (one / "__init__.py").is_file())
        module = ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
    else:
        path, places = module.replace(".", "/"), (Path.cwd(), root, root / "src")
        files = (f"{path}.py", f"{path}/__init__.py")
        folder = next((one for one in places if any((one / f).is_file() for f in files)), None)
    for part in (*module.split("."), *attribute.split(".")):
        if not part.isidentifier() or keyword.iskeyword(part):
            raise Error(f"--agent has {part!r}, which Python cannot import by name. Rename it.")
    return Target(module.rpartition(".")[2], module, attribute, str(folder) if folder else None)


def connect(target: Target, beside: Path) -> Connection:
    """For a test file in that folder. Call it while pytest imports one, to have its `sys.path`."""
    if target.url:
        body = {name: f"{{{name}}}" for name in _SENT}
        given = [literal(target.url, 1, 1, WIDTH), f"body={literal(body, 1, 6, WIDTH)}"]
        return Connection("AGENT", definition=call_lines("AGENT = ep.http_agent", given))
    return _of_command(target, beside) if target.command else _of_module(target, beside)


def _of_command(target: Target, beside: Path) -> Connection:
    """It runs where it was typed. Its keys are named, and never written."""
    program = Path(shutil.which(target.command[0]) or "").absolute()
    is_ours = program.name.startswith("python") and program.parent == Path(sys.executable).parent
    parts = [Code("sys.executable") if is_ours else target.command[0], *target.command[1:]]
    keys = keys_that_are_set()
    given = [
        literal(parts, 1, 1, WIDTH),
        *(['stdin="{message}"'] if target.reads_text else []),
        "variables={name: os.environ[name] for name in KEYS if name in os.environ}",
        f"cwd={_path(Path.cwd(), beside)}",
    ]
    definition = (
        "# A command inherits few variables, so name any other that it needs.\n"
        f"KEYS = {literal(keys, 0, 8, WIDTH)}\n{call_lines('AGENT = ep.command_agent', given)}"
    )
    standard = ["import os", *(["import sys"] if is_ours else []), "from pathlib import Path"]
    return Connection("AGENT", standard, definition=definition)


def _path(folder: Path, beside: Path) -> str:
    """An expression that holds in any checkout."""
    steps = Path(os.path.relpath(folder, beside)).parts
    up, down = steps.count(".."), "/".join(step for step in steps if step != "..")
    return f"Path(__file__).{f'parents[{up}]' if up else 'parent'}" + (
        f" / {quoted(down)}" if down else ""
    )


def _of_module(target: Target, beside: Path) -> Connection:
    name, dot, rest = target.attribute.partition(".")
    local = "agent" if name in _TAKEN or name.lower().startswith("test") else name
    connection = Connection(local + dot + rest)
    connection.own = [f"from {target.module} import {name}{' as agent' if local != name else ''}"]
    if target.folder and not _is_importable(target.module, Path(target.folder)):
        sys.path.insert(0, target.folder)
        connection.standard = ["import sys", "from pathlib import Path"]
        connection.own[:0] = [f"sys.path.insert(0, str({_path(Path(target.folder), beside)}))", ""]
    agent = _load(target)
    if adapter := _adapter(agent, target):
        connection.definition, connection.agent = (
            adapter.replace("@", connection.agent),
            "run_agent",
        )
        connection.installed = [*_IMPORTS.get(adapter, ())]
    if late := [*filter(importlib.util.find_spec, target.late_imports)]:
        connection.standard.insert(0, "import importlib")
        lines = [f"importlib.import_module({quoted(name)})" for name in late]
        why = "# The agent imports this on first use, which each trial's process would do anew."
        gap = "\n\n\n" if connection.definition else ""
        connection.definition = "\n".join([why, *lines]) + gap + connection.definition
    return connection


def _is_importable(module: str, folder: Path) -> bool:
    spec = importlib.util.find_spec(module.partition(".")[0])
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return any(Path(place).resolve().parent == folder.resolve() for place in places)


def _load(target: Target) -> Any:
    try:
        found = importlib.import_module(target.module)
    except ModuleNotFoundError as error:
        if not f"{target.module}.".startswith(f"{error.name}."):
            raise
        raise Error(
            f"There is no module {target.module}. Run this in the folder that has it, or give its "
            f"file, as --agent path/to/file.py:{target.attribute}."
        ) from None
    for name in target.attribute.split("."):
        if not hasattr(found, name):
            public = [one for one in dir(found) if _may_be_an_agent(found, one)]
            raise Error(f"{target.module} has no {target.attribute}. {choices(name, public)}")
        found = getattr(found, name)
    return found


def _may_be_an_agent(owner: object, name: str) -> bool:
    """Not data, a module, or what the standard library defines."""
    value = inspect.getattr_static(owner, name, None)
    home = getattr(value, "__module__", None) or "builtins"
    return not name.startswith("_") and str(home).partition(".")[0] not in sys.stdlib_module_names


def _adapter(agent: Any, target: Target) -> str | None:
    """None for what a task can run as it is."""
    kinds = {*class_names(type(agent))}
    name = target.attribute
    if kind := next(filter(kinds.__contains__, _ADAPTERS), None):
        return _ADAPTERS[kind]
    if "langgraph.Pregel" in kinds:
        if "messages" not in agent.channels:
            call = f'{name}.invoke({{"question": message}})["answer"]'
            raise _needs_a_function(target, "is a graph whose state has no `messages`", call)
        return _LANGGRAPH_WITH_MEMORY if agent.checkpointer else _LANGGRAPH
    if kinds & {"pydantic_ai.Agent", "pydantic_ai.AbstractAgent"}:
        if agent.deps_type not in (type(None), object):
            call = f"{name}.run_sync(message, deps=...).output"
            raise _needs_a_function(target, "needs its dependencies", call)
        return _PYDANTIC_AI
    if not callable(agent):
        why = f"is of the type {type(agent).__name__}, and cannot be called"
        raise _needs_a_function(target, why, f"{name}.run(message)")
    if inspect.isclass(agent) and not inspect.isfunction(agent.__call__):
        raise _needs_a_function(target, "is a class with no __call__", f"{name}().run(message)")
    try:
        read = Agent(agent)
    except Error:
        why = "has parameters that a trial cannot fill"
        raise _needs_a_function(target, why, f"{name}(message, ...)") from None
    if _takes_the_message_first(agent, read.likely_message):
        return _AWAITED if read.is_async else _BY_POSITION
    if read.doubt:
        call = f"{name}({read.likely_message}=message)"
        raise _needs_a_function(target, "may not be given its message", call)
    if "message" not in read.parameters:
        raise _needs_a_function(target, "takes no message", f"{name}().run(message)")
    return None


def _takes_the_message_first(agent: Any, likely: str | None) -> bool:
    """As `run(prompt=None, **options)` does, which a task might give only keywords to pass on."""
    parameters = {} if inspect.isclass(agent) else inspect.signature(agent).parameters
    first, kinds = next(iter(parameters.values()), None), [p.kind for p in parameters.values()]
    if not first or first.name in PARAMETERS or "message" in parameters:
        return False
    if likely not in (None, first.name) or "message" in (keywords_read(agent) or ()):
        return False
    is_positional = first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
    required = [p for p in parameters.values() if p.default is p.empty and p.name in PARAMETERS]
    is_loose = first.default is not first.empty or first.VAR_KEYWORD in kinds
    return is_positional and is_loose and not required


def _needs_a_function(target: Target, why: str, call: str) -> Error:
    return Error(
        f"{target.module}:{target.attribute} {why}. Add a function to {target.module} that takes "
        f"the message and returns the reply, and give --agent {target.module}:reply_to.\n\n"
        f"    def reply_to(message):\n        return {call}  # or however it is run"
    )


def save(found: Connection | Error, path: Path) -> None:
    path.write_text(json.dumps(str(found) if isinstance(found, Error) else vars(found)))


def load(path: Path) -> Connection:
    """Raises the error that was saved in its place."""
    found = json.loads(path.read_text())
    if isinstance(found, str):
        raise Error(found)
    return Connection(**found)
