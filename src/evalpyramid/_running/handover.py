"""A job on its way to another process, and what is done with it there."""

import contextlib
import functools
import inspect
import io
import json
import pickle
import sys
from types import ModuleType

from evalpyramid._environment.tools import tool, tool_names
from evalpyramid._errors import Error, require
from evalpyramid._introspection.fingerprints import is_test_module
from evalpyramid._records.secrets import redactor
from evalpyramid._records.values import without_huge_numbers
from evalpyramid._running import logs
from evalpyramid._running.job import Job
from evalpyramid._running.runner import run_one


def pack(job: Job) -> bytes:
    """What a job uses from a test module travels by value. Importing that module on the worker
    would put the checks and their expected values there too."""
    cloudpickle = require("cloudpickle", extra="cluster", purpose="--eval-cluster")
    try:
        with contextlib.ExitStack() as registered:
            for name, module in list(sys.modules.items()):
                if _holds_tests(name) and getattr(module, "__name__", None) == name:
                    cloudpickle.register_pickle_by_value(module)
                    registered.callback(cloudpickle.unregister_pickle_by_value, module)
            return _dump(cloudpickle, job)
    except (TypeError, AttributeError, ValueError, pickle.PicklingError) as error:
        raise Error(
            f"The agent {job.agent.name} or its environment cannot be sent to a worker: {error}. "
            "Move it out of the test file into a module that workers can import, or create its "
            "clients and locks inside the function."
        ) from None


def _dump(cloudpickle: ModuleType, job: Job) -> bytes:
    """The job, then its classes' tools: a test may have marked methods that a worker imports."""
    tools: dict[type, list[str]] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[name-defined,misc]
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
    """Run one trial on a worker. Its evidence goes back as JSON, without this machine's secrets."""
    job = _unpack(packed)
    with logs.captured(echo=False):
        evidence = run_one(job, seed).result()
    return redactor.evidence(json.dumps(without_huge_numbers(evidence)))
