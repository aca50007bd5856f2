"""A job on its way to another process, and its evidence on the way back."""

import contextlib
import functools
import inspect
import io
import json
import pickle
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import cloudpickle

from evalpyramid._environment.tools import tool, tool_names
from evalpyramid._errors import Error
from evalpyramid._introspection.fingerprints import is_test_module
from evalpyramid._records import account
from evalpyramid._records.evidence import (
    Call,
    Evidence,
    Failure,
    ModelCall,
    Recording,
    ToolSpec,
    Turn,
    Usage,
)
from evalpyramid._records.secrets import redactor
from evalpyramid._records.values import Json, missing, without_huge_numbers
from evalpyramid._running import logs
from evalpyramid._running.job import Job
from evalpyramid._running.runner import run_one

_GRACE_SECONDS = 1.0  # in which the process's own clock may still end the trial in good order
_TEAR_DOWN_SECONDS = 2.0  # after a time-out


def pack(job: Job) -> bytes:
    """What a job uses from a test module travels by value. Importing that module on the worker
    would put the checks and their expected values there too."""
    try:
        with contextlib.ExitStack() as registered:
            for name, module in list(sys.modules.items()):
                if _holds_tests(name) and getattr(module, "__name__", None) == name:
                    cloudpickle.register_pickle_by_value(module)
                    registered.callback(cloudpickle.unregister_pickle_by_value, module)
            return _dump(job)
    except (TypeError, AttributeError, ValueError, pickle.PicklingError) as error:
        raise Error(
            f"The agent {job.agent.name} or its environment cannot be sent to a worker: {error}. "
            "Move it out of the test file into a module that workers can import, or create its "
            "clients and locks inside the function."
        ) from None


def _dump(job: Job) -> bytes:
    """The job, then its classes' tools: a test may have marked methods that a worker imports."""
    tools: dict[type, list[str]] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        """Notes the tools of each class that it meets."""

        def reducer_override(self, value: object) -> object:
            if isinstance(value, type) and (names := tool_names(value)):
                tools[value] = names
            return super().reducer_override(value)

    pickler = Pickler(packed := io.BytesIO())
    pickler.dump(job)
    pickler.dump(list(tools.items()))
    return packed.getvalue()


def _holds_tests(module: str) -> bool:
    name = module.rpartition(".")[2]
    return name == "conftest" or is_test_module(f"{name}.py")


@functools.lru_cache(maxsize=64)
def _unpack(packed: bytes) -> Job:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    job: Job = unpickler.load()
    for cls, names in unpickler.load():
        for name in names:
            member = getattr(cls, name)
            if inspect.isfunction(function := getattr(member, "__func__", member)):
                tool(function)
    return job


def work(packed: bytes, seed: int) -> str:
    """Run one trial on a worker."""
    job = _unpack(packed)
    with logs.captured(echo=False):
        return pack_evidence(run_one(job, seed).result())


def pack_evidence(evidence: Evidence) -> str:
    """JSON, without the secrets that this process knows of."""
    return redactor.evidence(json.dumps(without_huge_numbers(evidence)))


def unpack_evidence(packed: str) -> Evidence:
    return Evidence.from_json(json.loads(packed))


def keep_journal(
    send: Callable[[bytes], None], allow: Callable[[float], None], otherwise: float
) -> None:
    """Send each thing that happens in this process's trials at once, and say how long it may live:
    a little past its agent's deadline, or `otherwise` while no agent runs."""
    deadlines: dict[int, float] = {}

    def note(of: account.Account, kind: str, record: Any) -> None:
        if kind == "start":
            deadlines[id(of)] = time.monotonic() + record[0] + _GRACE_SECONDS
        if kind == "stop":
            deadlines.pop(id(of), None)
        if kind in ("start", "stop"):
            timed_out = kind == "stop" and record and record.kind == "time-out"
            idle = _TEAR_DOWN_SECONDS if timed_out else otherwise
            allow(max(deadlines.values()) - time.monotonic() if deadlines else idle)
        redactor.read_variables()
        event = json.dumps(without_huge_numbers([id(of), kind, record]))
        send(redactor.json(event).encode())

    account.journal = note


def recover(events: Sequence[Json], failure: Failure) -> Evidence:
    """From the journal of a process that died. Its state and its replies are lost with it."""
    parts: dict[int, Evidence] = defaultdict(Evidence)
    calls: dict[int, dict[int, Call]] = defaultdict(dict)
    for key, kind, record in events:
        part = parts[key]
        if kind == "start":
            part.tools = [ToolSpec(**tool) for tool in record[1]]
        elif kind == "turn":
            part.turns.append(Turn(**record))
        elif kind == "usage":
            part.usage.append(Usage(**record))
        elif kind == "pieces":
            part.recording = part.recording or Recording(gap="its process died")
            part.recording.pieces += record
        elif kind == "model call" and part.recording:
            part.recording.calls.append(ModelCall(**record))
        elif kind == "call":
            call = calls[key][record["began"]] = Call(**record)
            if call.finished is None:
                call.result = missing(f"{call.name} never returned")
        elif record:
            part.error = Failure(**record)
    whole = [replace(part, calls=[*calls[key].values()]) for key, part in parts.items()]
    evidence, *evidence.further = whole or [Evidence(tool_log="missing")]
    evidence.error = evidence.error if evidence.failure else failure
    return evidence
