"""Acting at the moment when a function is entered, whoever holds it, by giving it other code."""

import contextlib
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

KEY = "_evalpyramid_diversion"
# Code must have as many free variables as its function has cells.
_TEMPLATE = """
def outer({cells}):
    {define} intercepted(*args, {key}=None, **kwargs):
        if False: ({cells})
        return {await_} {key}.choose()(*args, **kwargs)
    return intercepted
"""


def copy_of(
    function: types.FunctionType, cells: tuple[types.CellType, ...] | None = None
) -> types.FunctionType:
    copy = types.FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        cells or function.__closure__,
    )
    for name in ("__kwdefaults__", "__annotations__", "__doc__", "__qualname__", "__module__"):
        setattr(copy, name, getattr(function, name))
    vars(copy).update(vars(function))
    return copy


def hand_over(function: types.FunctionType, chooser: object) -> None:
    """From now on, a call of the function goes to whatever `chooser.choose()` gives."""
    cells = [f"cell{number}" for number in range(len(function.__closure__ or ()))]
    is_async = inspect.iscoroutinefunction(function)
    define, await_ = ("async def", "await") if is_async else ("def", "")
    source = _TEMPLATE.format(cells=", ".join(cells), key=KEY, define=define, await_=await_)
    space: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), space)
    function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), KEY: chooser}
    function.__code__ = space["outer"](*cells).__code__


@contextlib.contextmanager
def on_entry(function: types.FunctionType, action: Callable[[], None]) -> Iterator[None]:
    """Meanwhile, `action` is done just before the function's own code, inside any decorator."""
    original = copy_of(function)

    def choose() -> Callable[..., Any]:
        action()
        return original

    hand_over(function, types.SimpleNamespace(choose=choose))
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
