"""Retry policies, which the host carries out, and timeouts."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import var_child_runnable_config
from langgraph import errors
from langgraph._internal._config import merge_configs
from wit_world.imports import host

from .config import RUNTIME
from .plan import Node

if TYPE_CHECKING:
    from .task import Task


def will_retry(node: Node, error: Exception) -> bool:
    """Tells the host what the node's policies make of an error. Without any, the graph file's `retry` decides."""
    if not node.retry_policies:
        return False
    attempt = host.attempt()
    policy = next((policy for policy in node.retry_policies if covers(policy.retry_on, error)), None)
    if policy is None or attempt >= policy.max_attempts:
        host.retry_after(None)
        return False
    seconds = min(policy.max_interval, policy.initial_interval * policy.backoff_factor ** (attempt - 1))
    # The host repeats a task's random numbers, so each attempt skips those of the earlier ones.
    jitter = [random.random() for _ in range(attempt)][-1] if policy.jitter else 0
    host.retry_after(round((seconds + jitter) * 1000))
    return True


def covers(retry_on: Any, error: Exception) -> bool:
    if isinstance(retry_on, Sequence):
        return isinstance(error, tuple(retry_on))
    return isinstance(error, retry_on) if isinstance(retry_on, type) else bool(retry_on(error))


def node_error(node: Node, error: Exception) -> Any:
    return errors.NodeError(node=node.name, error=error)


class Progress(BaseCallbackHandler):
    """Reports each event of a model, a tool or a chain."""

    run_inline = True

    def __init__(self, touch: Callable[[], None]) -> None:
        for name in dir(BaseCallbackHandler):
            if name.startswith("on_"):
                setattr(self, name, lambda *_args, **_keywords: touch())


async def within(timeout: Any, task: "Task", call: Callable[[], Awaitable[Any]]) -> Any:
    loop = asyncio.get_running_loop()
    started = loop.time()
    whole, idle = asyncio.timeout(timeout.run_timeout), asyncio.timeout(timeout.idle_timeout)
    is_running = True

    def touch() -> None:
        if timeout.idle_timeout and is_running and not idle.expired():
            idle.reschedule(loop.time() + timeout.idle_timeout)

    runtime = task.config["configurable"][RUNTIME]

    def write(chunk: Any) -> None:
        if timeout.refresh_on == "auto":
            touch()
        runtime.stream_writer(chunk)

    task.config["configurable"][RUNTIME] = runtime.override(heartbeat=touch, stream_writer=write)
    if timeout.idle_timeout and timeout.refresh_on == "auto":
        task.config["callbacks"] = merge_configs(task.config, {"callbacks": [Progress(touch)]})["callbacks"]
    var_child_runnable_config.set(task.config)
    try:
        async with whole, idle:
            return await call()
    except TimeoutError as error:
        if not whole.expired() and not idle.expired():
            raise
        raise errors.NodeTimeoutError(
            task.node.name,
            loop.time() - started,
            kind="run" if whole.expired() else "idle",
            idle_timeout=timeout.idle_timeout,
            run_timeout=timeout.run_timeout,
        ) from error
    finally:
        is_running = False
