"""The node's `calls`, as functions. The host has chosen their names and those of their parameters."""

from collections.abc import Callable, Generator
from functools import cached_property, partial
from typing import Any

from osier import HostError
from osier_runtime import loop
from osier_runtime.calls import Call


class ToolError(Exception):
    """A tool failed, was given bad arguments, or was declined."""

    __module__ = "builtins"


class Started:
    """A call that is under way."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def result(self) -> Any:
        try:
            return self._call.result()
        except HostError as error:
            raise ToolError(str(error)) from None

    def __await__(self) -> Generator[Any, None, Any]:
        if self._call._reply is None:
            try:
                yield from loop.result_or_awaitable(self._call).__await__()
            except HostError:
                pass
        return self.result()


class Tool:
    def __init__(self, function: dict[str, Any], start: Callable[[Any], Call]) -> None:
        self.__name__: str = function["name"]
        self._parameters: dict[str, str] | None = function["parameters"]
        self._start = start

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.start(*args, **keywords).result()

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"

    def start(self, /, *args: Any, **keywords: Any) -> Started:
        return Started(self._start(self._input(args, keywords)))

    def _input(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if self._parameters is None:
            if len(args) + bool(keywords) > 1:
                raise TypeError(f"{self.__name__}() takes one value, or keyword arguments")
            return args[0] if args else keywords
        if len(args) > len(self._parameters):
            raise TypeError(f"{self.__name__}() takes {len(self._parameters)} arguments but {len(args)} were given")
        arguments = dict(zip(self._parameters.values(), args, strict=False))
        for name, value in keywords.items():
            key = self._parameters.get(name, name)
            if key in arguments:
                raise TypeError(f"{self.__name__}() got multiple values for argument {name!r}")
            arguments[key] = value
        return arguments


class Server:
    """An MCP server, whose tools are listed when the first is asked for."""

    def __init__(self, server: str) -> None:
        self._server = server

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        listed = Started(Call("mcp.tools", {"server": self._server, "language": "python"})).result()
        return {it["function"]["name"]: Tool(it["function"], partial(self._start, it["name"])) for it in listed}

    def _start(self, tool: str, arguments: Any) -> Call:
        return Call("mcp", {"server": self._server, "tool": tool, "arguments": arguments}, mcp_value)

    def __getattr__(self, name: str) -> Tool:
        if name.startswith("__") or name not in self._tools:
            raise AttributeError(f"the MCP server {self._server!r} has no tool {name!r}", name=name, obj=self)
        return self._tools[name]

    def __dir__(self) -> list[str]:
        return list(self._tools)


def mcp_value(result: dict[str, Any]) -> Any:
    content = result.get("content", [])
    texts = [part["text"] for part in content if part.get("type") == "text"]
    if result.get("isError"):
        raise ToolError("\n".join(texts))
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    return "\n".join(texts) if len(texts) == len(content) else content


def start_node(node: str, given: Any) -> Call:
    return Call("call", {"node": node, "input": given})


def globals_for(config: dict[str, Any]) -> dict[str, object]:
    nodes = {it["name"]: Tool(it, partial(start_node, node)) for node, it in config["functions"].items()}
    return nodes | {name: Server(server) for server, name in config["servers"].items()}
