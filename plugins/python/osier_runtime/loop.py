"""An asyncio event loop that waits on the host's calls in place of sockets."""

import asyncio
import heapq
import math
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from . import calls

END_OF_SLEEP = vars(asyncio.futures)["_set_result_unless_cancelled"]


class Loop(asyncio.BaseEventLoop):
    """All timers share one host call, since a task's calls are limited and a library may set a timer per token."""

    _ready: deque[asyncio.Handle]
    _scheduled: list[asyncio.TimerHandle]
    _sleep: calls.Call | None = None
    _sleep_kind = ""
    _sleep_ends = math.inf

    def _run_once(self) -> None:
        if not self._ready:
            self._sleep_until_next_timer()
            if not calls.any_awaited():
                raise RuntimeError("the node awaits something that can never finish: no call or timer is pending")
            calls.receive()
        for _ in range(len(self._ready)):
            handle = self._ready.popleft()
            if not handle.cancelled():
                handle._run()

    def _sleep_until_next_timer(self) -> None:
        while self._scheduled and self._scheduled[0].cancelled():
            heapq.heappop(self._scheduled)
        when = self._scheduled[0].when() if self._scheduled else math.inf
        if when == math.inf:
            self._cancel_sleep()
            return
        # After a resume `asyncio.sleep` goes on where it was. A timeout starts again, as does the request that it guards.
        kind = "sleep" if self._scheduled[0]._callback is END_OF_SLEEP else "timer"  # type: ignore[attr-defined]
        # A call that ends too early is kept, and followed by another.
        if when == self._sleep_ends or (
            kind == self._sleep_kind and self._sleep and self.time() < self._sleep_ends < when
        ):
            return
        self._cancel_sleep()
        self._sleep = calls.Call(kind, math.ceil(max(when - self.time(), 0) * 1000))
        self._sleep.on_reply = self._wake
        self._sleep_kind = kind
        self._sleep_ends = when

    def _wake(self) -> None:
        # The host counts in milliseconds.
        now = self._sleep_ends + 0.001
        self._cancel_sleep()
        while self._scheduled and self._scheduled[0].when() <= now:
            self._ready.append(heapq.heappop(self._scheduled))

    def _cancel_sleep(self) -> None:
        if self._sleep:
            self._sleep.cancel()
            self._sleep = None
            self._sleep_ends = math.inf

    def run_forever(self) -> None:
        try:
            super().run_forever()
        finally:
            self._cancel_sleep()

    def _write_to_self(self) -> None:
        """There is no other thread to wake this one."""

    def run_in_executor(  # type: ignore[override]
        self, executor: object, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        """With no threads to hand it to, the work is done here."""
        future = self.create_future()
        self.call_soon(complete, future, lambda: outside_loop(func, *args))
        return future


def outside_loop(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Calls a function that was meant for another thread, where no event loop would be running."""
    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        return function(*args, **keywords)
    finally:
        asyncio._set_running_loop(loop)


def complete(future: asyncio.Future[Any], outcome: Callable[[], Any]) -> None:
    if future.cancelled():
        return
    try:
        future.set_result(outcome())
    except Exception as error:  # noqa: BLE001 (it is raised where the future is awaited)
        future.set_exception(error)


def result_or_awaitable(call: calls.Call) -> Any:
    """The call's reply or, within `async` code, an awaitable for it."""
    loop = asyncio._get_running_loop()
    if loop is None:
        return call.result()
    future = loop.create_future()
    call.on_reply = lambda: complete(future, call.result)

    # `create_task` and task groups take only coroutines. The call is under way already.
    async def reply() -> Any:
        return await future

    return reply()


def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
    return Loop().run_until_complete(coroutine)


def install() -> None:
    """Makes `asyncio.run` work within a plain function too."""
    for module in (asyncio, asyncio.events):
        vars(module).update(new_event_loop=Loop)
