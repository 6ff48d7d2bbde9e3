"""An asyncio event loop that waits on the host's calls in place of sockets."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

from . import calls


class Loop(asyncio.BaseEventLoop):
    _ready: deque[asyncio.Handle]

    def _run_once(self) -> None:
        if not self._ready:
            if not calls.any_awaited():
                raise RuntimeError("the node awaits something that can never finish: no call or timer is pending")
            calls.receive()
        for _ in range(len(self._ready)):
            handle = self._ready.popleft()
            if not handle.cancelled():
                handle._run()

    def _write_to_self(self) -> None:
        """There is no other thread to wake this one."""

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        handle = asyncio.TimerHandle(time.monotonic() + delay, callback, args, self, context)
        if math.isfinite(delay):
            calls.Call("sleep", max(math.ceil(delay * 1000), 0)).on_reply = lambda: self._ready.append(handle)
        return handle

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_later(when - time.monotonic(), callback, *args, context=context)

    def run_in_executor(  # type: ignore[override]
        self, executor: object, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        """With no threads to hand it to, the work is done here."""
        future = self.create_future()
        self.call_soon(complete, future, lambda: func(*args))
        return future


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
