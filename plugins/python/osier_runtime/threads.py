"""Thread pools that do each piece of work at once, as it is submitted, since a node has no threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context
from typing import Any

from . import adapters
from .loop import outside_loop


def submit(pool: Any, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
    if pool._shutdown:
        raise RuntimeError("cannot schedule new futures after shutdown")
    # A thread would have context variables of its own.
    if "_variables" not in vars(pool):
        pool._variables = Context()
        pool._variables.run(pool._create_worker_context().initialize)
    future: Future[Any] = Future()
    try:
        future.set_result(pool._variables.copy().run(outside_loop, function, *args, **keywords))
    except Exception as error:  # noqa: BLE001 (it is raised by `future.result()`)
        future.set_exception(error)
    return future


def adapt_pool(module: Any) -> None:
    module.ThreadPoolExecutor.submit = submit


def adapt_anyio(module: Any) -> None:
    async def run_sync(function: Callable[..., Any], args: Any, *_options: Any, **_keywords: Any) -> Any:
        return await asyncio.to_thread(function, *args)

    if hasattr(module, "AsyncIOBackend"):
        module.AsyncIOBackend.run_sync_in_worker_thread = staticmethod(run_sync)


def install() -> None:
    adapters.BY_MODULE.update({"concurrent.futures.thread": adapt_pool, "anyio._backends._asyncio": adapt_anyio})
