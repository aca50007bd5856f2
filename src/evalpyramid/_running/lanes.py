"""Where a trial runs: a sync agent's on one thread, an async agent's on an event loop.

A trial is written once, as a coroutine. On a thread, nothing that it awaits ever suspends it.
"""

import asyncio
import contextlib
import contextvars
import functools
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from evalpyramid._threads import background_loop, on_loop, pool

T = TypeVar("T")


class Lane(Protocol):
    """How a trial's coroutine is run, and how it waits."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop: ...

    def start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None: ...

    async def block(self, function: Callable[..., T], *args: Any) -> T:
        """Call something that may block."""

    async def wait(self, awaitable: Awaitable[T]) -> T: ...

    async def result(self, future: Future[T]) -> T: ...

    def cancel(self) -> None:
        """From any thread: stop whatever can be stopped."""


class ThreadLane:
    """A thread of the trial's own, which simply blocks."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop | None = None,
        context: contextvars.Context | None = None,
    ) -> None:
        self._loop = loop
        self._context = context
        self._waiting: Future[Any] | None = None

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return self._loop or background_loop()

    def start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        def drive() -> None:
            with contextlib.suppress(StopIteration):  # it never suspends, so one step ends it
                work().send(None)

        context = self._context
        pool.start((lambda: context.run(drive)) if context else drive)

    async def block(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    async def wait(self, awaitable: Awaitable[T]) -> T:
        self._waiting = future = on_loop(awaitable, self.loop)
        return future.result()

    async def result(self, future: Future[T]) -> T:
        return future.result()

    def cancel(self) -> None:
        if self._waiting:
            self._waiting.cancel()


class _BatchedCalls:
    """Wakes a loop once for a burst of calls, since each wake-up is a system call."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._calls: deque[tuple[Callable[[], None], contextvars.Context]] = deque()
        self._scheduled = False

    def add(self, call: Callable[[], None], context: contextvars.Context) -> None:
        self._calls.append((call, context))
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon_threadsafe(self._run_all, context=contextvars.Context())

    def _run_all(self) -> None:
        self._scheduled = False  # first, so that a call added meanwhile is never left waiting
        while self._calls:
            call, context = self._calls.popleft()
            context.run(call)


_calls_on = functools.lru_cache(maxsize=1)(_BatchedCalls)


class LoopLane:
    """A task on an event loop, which hands what may block to a thread."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, context: contextvars.Context | None = None
    ) -> None:
        self.loop = loop
        self._context = context
        self._task: asyncio.Task[None] | None = None

    def start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        def create() -> None:
            self._task = self.loop.create_task(work())

        _calls_on(self.loop).add(create, self._context or contextvars.Context())

    async def block(self, function: Callable[..., T], *args: Any) -> T:
        return await self.result(pool.submit(contextvars.copy_context().run, function, *args))

    async def wait(self, awaitable: Awaitable[T]) -> T:
        return await awaitable

    async def result(self, future: Future[T]) -> T:
        # Shielded, or cancelling the trial would cancel a future that its tear-down needs.
        return await asyncio.shield(asyncio.wrap_future(future))

    def cancel(self) -> None:
        if self._task and not self.loop.is_closed():
            self.loop.call_soon_threadsafe(self._task.cancel)
