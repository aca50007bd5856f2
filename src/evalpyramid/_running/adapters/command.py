"""Agents that are commands, in any language."""

import codecs
import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evalpyramid._errors import Error, TrialError
from evalpyramid._records.account import Account
from evalpyramid._records.describe import ending, shorten
from evalpyramid._records.secrets import redactor
from evalpyramid._records.values import Json
from evalpyramid._running.adapters import templates
from evalpyramid._running.adapters.programs import CommandLine, Group, Program
from evalpyramid._running.dialogue import MAX_REPLY_BYTES, Stream
from evalpyramid._running.live import LiveTrial, live_trial
from evalpyramid._settings import SWITCH, validate
from evalpyramid._threads import pool

_TEMPORARY_FAILURE = 75  # EX_TEMPFAIL
_STDERR_SHOWN = 1_500
_STDERR_KEPT = 10_000  # more, so that a secret at the edge of what is shown is whole
_DRAIN_SECONDS = 2.0


def command_agent(
    command: CommandLine,
    /,
    *,
    stdin: Any = None,
    events: bool = False,
    variables: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
) -> Callable[..., Any]:
    """An agent that is a program. It is started for each turn, and prints its reply.

    Args:
        command: The program and its arguments, which may hold placeholders such as `{message}`.
        stdin: Text, or data to send as JSON. By default, every placeholder under its own name.
        events: It prints a JSON event on each line, in place of a plain reply.
        variables: Its environment, beyond the few variables such as PATH that it inherits.
        cwd: By default the calling file's folder if the command names a file there, and otherwise
            the current one. With `ep.workspace`, by default that.
    """
    validate("events of ep.command_agent", events, SWITCH)
    program = Program(command, variables, cwd, sys._getframe(1).f_globals.get("__file__"))
    templates.checked([program.arguments, program.variables], "The command")
    if templates.names_in(program.arguments[0]):
        raise Error("The program's own name cannot be a placeholder. Put it in an argument.")
    sent = templates.BY_DEFAULT if stdin is None else templates.checked(stdin, "stdin")
    given = [*_options(program.arguments), program.variables, sent]
    redactor.learn("input", given, "the {} given to ep.command_agent")
    return _CommandAgent(program, sent, events)


def _options(arguments: list[str]) -> Iterator[dict[str, str]]:
    """Each value with its name, whether as `--name value`, `name=value` or `Name: value`."""
    for before, argument in itertools.pairwise(arguments):
        yield {before if before.startswith("-") and "=" not in before else "argument": argument}
        if named := re.fullmatch(r"([\w-]+)(?:=|: )(.+)", argument):
            yield {named[1]: named[2]}


class _CommandAgent:
    """Public attributes make the fingerprint, so they hold no key."""

    runs_elsewhere = has_the_folder = True

    def __init__(self, program: Program, stdin: Json, events: bool) -> None:
        self.__name__ = program.name
        names = templates.names_in(program.arguments, program.variables, stdin)
        self.__signature__ = templates.signature_of(names)
        self.command = [program.describe(), templates.without_secrets(stdin)]
        self.events = events
        self._program, self._stdin = program, stdin

    def __call__(self, **values: Any) -> Any:
        live = live_trial("ep.command_agent")
        values |= live.placeholders
        given = templates.fill(self._stdin, values)
        given = given | live.placeholders if self._stdin is templates.BY_DEFAULT else given
        child = _Child(self._program, values, live)
        live.resources.callback(child.kill)
        try:
            if live.log.has_ended:  # while it was starting, so the tear-down may have missed it
                return None
            sent = given if isinstance(given, str) else json.dumps(given) + "\n"
            return child.run(sent, self._read_events if self.events else _read_text)
        finally:
            child.kill()

    def _read_events(self, lines: Iterator[str], account: Account) -> Any:
        return Stream(account).read(self._event(line) for line in lines if line.strip())

    def _event(self, line: str) -> Json:
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(event := json.loads(line), dict | str):
                return event
        raise TrialError(
            f"{self.__name__} printed a line that is not a JSON event: {shorten(line, 200)!r}. "
            "Print anything else to standard error.",
            who="agent",
        )

    def __repr__(self) -> str:
        return f"command_agent({self.__name__!r})"


def _read_text(lines: Iterator[str], account: Account) -> str:
    return "".join(lines).removesuffix("\n").removesuffix("\r")


class _Child:
    """One run of the program, in a process group of its own."""

    def __init__(self, program: Program, values: Mapping[str, Any], live: LiveTrial) -> None:
        self._name = program.name
        self._account = live.account
        self._stderr = ""
        self._flooded = False
        try:
            self._group = _start(program, values, live)
        except (OSError, ValueError) as error:
            message = f"{self._name} could not be started ({error})."
            raise TrialError(message, who="environment") from None
        self.kill = self._group.kill

    def run(self, stdin: str, read: Callable[[Iterator[str], Account], Any]) -> Any:
        process = self._group.process
        pool.submit(_feed, process.stdin, stdin)
        logging = pool.submit(self._keep_stderr, process.stderr)
        reading = pool.submit(read, self._lines(process.stdout), self._account)
        reading.add_done_callback(lambda done: self.kill() if done.exception() else None)
        code = process.wait()
        self.kill()  # whatever it left running would hold its output open
        wait([logging], _DRAIN_SECONDS)
        if not wait([reading], _DRAIN_SECONDS).done:
            message = f"{self._name} ended, but left a process that holds its output open."
            raise TrialError(message, who="agent")
        if why := self._group.stopped:
            raise TrialError(
                f"{self._name} was stopped: {why}.", who="agent", kind="workspace limit"
            )
        if not (self._group.has_run or reading.exception()):
            said = ending(self._stderr, _STDERR_SHOWN)
            raise TrialError(f"{self._name} could not be started: {said}", who="environment")
        # Once we stop reading, it dies of our signal or of its broken pipe: neither is the cause.
        if code and not (reading.exception() and (code < 0 or self._flooded)):
            how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
            who = "provider" if code == _TEMPORARY_FAILURE else "agent"
            said = ending(self._stderr, _STDERR_SHOWN)
            raise TrialError(f"{self._name} {how}.\n{said}".strip(), who=who)
        return reading.result()

    def _lines(self, stdout: Any) -> Iterator[str]:
        room = MAX_REPLY_BYTES
        with stdout:
            while line := stdout.readline(room + 1):
                if (room := room - len(line)) < 0:
                    self._flooded = True
                    message = f"{self._name} printed more than {MAX_REPLY_BYTES >> 20} MB."
                    raise TrialError(message, who="agent")
                yield line.decode(errors="replace")

    def _keep_stderr(self, stderr: Any) -> None:
        with stderr:
            for text in codecs.iterdecode(iter(stderr.read1, b""), "utf-8", "replace"):
                self._account.write(text)
                self._stderr = (self._stderr + text)[-_STDERR_KEPT:]


def _start(program: Program, values: Mapping[str, Any], live: LiveTrial) -> Group:
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    if (workspace := live.workspace) is None:
        arguments, variables = program.filled(values)
        variables |= live.relayed().variables(variables)
        return Group(arguments, variables, program.folder, **pipes)
    anchored, named = program.anchored(
        lambda path: workspace.has(path) and not program.names_its_folder
    )
    arguments, variables = program.filled(values, anchored, workspace.place.variables)
    variables |= live.relayed().variables(variables)
    served = live.relayed().url, values.get("tools_url"), values.get("mcp_url")
    return workspace.place.start(
        arguments,
        variables,
        cwd=program.folder if program.names_its_folder else None,
        named=[*named, Path(arguments[0])],
        ports=[urlsplit(url).port or 0 for url in served if url],
        **pipes,
    )


def _feed(stdin: Any, text: str) -> None:
    with contextlib.suppress(OSError), stdin:  # it need not read what it is sent
        stdin.write(text.encode(errors="replace"))
