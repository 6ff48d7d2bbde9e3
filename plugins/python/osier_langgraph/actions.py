"""The code of a node or a conditional edge, and the cheapest way to call it.

A program may have been written for `invoke` or for `ainvoke`, so each runnable is called in the way that it supports.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from .edits import edits_of
from .usage import usage_of


class Action:
    def __init__(self, runnable: Any) -> None:
        self.runnable = runnable
        self.is_async = needs_event_loop(runnable)
        is_wrapper = type(runnable).__name__ == "RunnableCallable"
        self.function = (runnable.afunc if self.is_async else runnable.func) if is_wrapper else None
        # A `RunnableLambda` keeps its function under the same names.
        written = self.function or getattr(runnable, "func", None) or getattr(runnable, "afunc", None)
        self.usage = replace(usage_of(self.function), edits=edits_of(written))
        # Whether the function takes the state alone, so that it needs no config and no callback manager.
        self.is_plain = is_wrapper and not (runnable.func_accepts or runnable.kwargs or runnable.explode_args)
        self.ignores_state = is_tool_node(runnable) and not tools_take_state(runnable)

    def prepare(self) -> None:
        """Has each tool build the schemas that it keeps."""
        for tool in self.runnable.tools_by_name.values() if is_tool_node(self.runnable) else ():
            with contextlib.suppress(Exception):
                convert_to_openai_tool(tool)
                _ = tool._injected_args_keys

    def functional_tasks(self) -> list[str]:
        """The `@task` functions that it names."""
        scope = getattr(self.function, "__globals__", {})
        return sorted(name for name in self.usage.names if type(scope.get(name)).__name__ == "_TaskFunction")


def is_tool_node(runnable: Any) -> bool:
    return type(runnable).__name__ == "ToolNode" and type(runnable).__module__.startswith("langgraph.")


def tool_wrappers(tool_node: Any) -> list[Any]:
    return [getattr(tool_node, name, None) for name in ("_wrap_tool_call", "_awrap_tool_call")]


def tools_take_state(tool_node: Any) -> bool:
    injected = getattr(tool_node, "_injected_args", None)
    return injected is None or any(tool_wrappers(tool_node)) or any(it.state or it.runtime for it in injected.values())


def needs_event_loop(runnable: Any) -> bool:
    if is_tool_node(runnable):
        wrappers = tool_wrappers(runnable)
        if has_only(wrappers, "wrap_tool_call", "awrap_tool_call"):
            return False
        # Middleware may bring tools of its own.
        return any(wrappers) or any(map(is_async_tool, runnable.tools_by_name.values()))
    if type(runnable).__name__ != "RunnableCallable":
        return True
    if runnable.func is None or runnable.afunc is None:
        return runnable.func is None
    if isinstance(runnable.afunc, partial) or is_middleware(getattr(runnable.func, "__self__", None)):
        return False
    if getattr(runnable.func, "__module__", None) == "langchain.agents.factory":
        return has_only([runnable.afunc], "awrap_model_call", "wrap_model_call")
    return True


def is_async_tool(tool: BaseTool) -> bool:
    if isinstance(tool, StructuredTool | Tool):
        return tool.coroutine is not None
    return type(tool)._arun is not BaseTool._arun


def is_middleware(value: Any) -> bool:
    return any(kind.__name__ == "AgentMiddleware" for kind in type(value).__mro__)


def has_only(functions: list[Any], hook: str, twin: str) -> bool:
    """Whether these functions call any middleware that has `hook` but not its `twin`."""

    def overrides(middleware: Any, name: str) -> bool:
        return next(kind for kind in type(middleware).__mro__ if name in vars(kind)).__name__ != "AgentMiddleware"

    return any(overrides(found, hook) and not overrides(found, twin) for found in middleware_in(functions, set()))


def middleware_in(value: Any, seen: set[int]) -> Iterator[Any]:
    """`create_agent` keeps its middleware only in closures."""
    if id(value) in seen:
        return
    if isinstance(value, MethodType) and is_middleware(value.__self__):
        yield value.__self__
    elif isinstance(value, list | tuple):
        seen.add(id(value))
        for item in value:
            yield from middleware_in(item, seen)
    elif isinstance(value, FunctionType):
        seen.add(id(value))
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):
                yield from middleware_in(cell.cell_contents, seen)
