"""The `ctx` argument, whose types and documentation are in `osier.py`."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from wit_world.imports import host

from osier import Namespace

from . import http
from .calls import Call
from .loop import result_or_awaitable
from .wire import call_host, checked_name, dumps, loads, without_none

MAX_U32 = 2**32 - 1


class Memory:
    def get(self, namespace: Namespace, key: str) -> Any:
        return Call("memory.get", {"namespace": namespace, "key": key}).result()

    def put(self, namespace: Namespace, key: str, value: Any, ttl: float | None = None, index: Any = None) -> None:
        options = without_none(ttl=ttl, index=index)
        Call("memory.put", {"namespace": namespace, "key": key, "value": value, **options}).result()

    def search(self, namespace: Namespace, **query: Any) -> Any:
        return Call("memory.search", without_none(namespace=namespace, **query)).result()

    def delete(self, namespace: Namespace, key: str) -> None:
        Call("memory.delete", {"namespace": namespace, "key": key}).result()


class Starter:
    def sleep(self, ms: float) -> Call:
        return Call("sleep", ms)

    def http(
        self, url: str, *, method: str | None = None, headers: Mapping[str, str] | None = None, body: Any = None
    ) -> Call:
        return http.start(url, method, headers, body)

    def chat(self, messages: Any, **options: Any) -> Call:
        return Call("chat", without_none(messages=messages, **options))

    def embed(self, input: Any, **options: Any) -> Call:
        return Call("embed", without_none(input=input, **options))

    def call(self, node: str, input: Any = None) -> Call:
        return Call("call", {"node": checked_name(node, "node"), "input": input})

    def mcp(self, server: str, tool: str, arguments: Mapping[str, Any] | None = None) -> Call:
        return Call("mcp", {"server": server, "tool": tool, "arguments": arguments or {}})

    def mcp_tools(self, server: str) -> Call:
        return Call("mcp.tools", {"server": server})

    def capability(self, name: str, request: Any = None) -> Call:
        return Call(checked_name(name, "capability"), request)


class Context:
    memory = Memory()
    start = Starter()

    @cached_property
    def input(self) -> Any:
        return loads(host.input())

    @cached_property
    def config(self) -> Any:
        return loads(host.config())

    @cached_property
    def context(self) -> Any:
        return loads(call_host(host.context))

    @cached_property
    def _names(self) -> Any:
        return loads(host.task())

    @property
    def thread(self) -> Any:
        return self._names["thread"]

    @property
    def run(self) -> Any:
        return self._names["run"]

    @property
    def node(self) -> Any:
        return self._names["node"]

    @property
    def caller(self) -> Any:
        return self._names.get("caller")

    def tail(self, key: str, n: int) -> Any:
        if n < 0:
            raise ValueError(f"`tail` takes a count of zero or more, not {n}")
        return loads(call_host(host.tail, checked_name(key, "state key"), int(min(n, MAX_U32))))

    def count(self, key: str) -> int:
        return call_host(host.count, checked_name(key, "state key"))

    def interrupt(self, question: Any = None, *, timeout: float | None = None, default: Any = ...) -> Any:
        if timeout is None and default is ...:
            return loads(host.interrupt(dumps(question)))
        fallback = {} if default is ... else {"default": default}
        return Call("interrupt", {"question": question, "timeout": timeout, **fallback}).result()

    def emit(self, value: Any) -> None:
        host.emit(dumps(value))

    def goto(self, node: str | Iterable[str]) -> None:
        for target in [node] if isinstance(node, str) else node:
            call_host(host.choose, checked_name(target, "node"), None)

    def send(self, node: str, input: Any) -> None:
        call_host(host.choose, checked_name(node, "node"), dumps(input))

    def wait(self, calls: Iterable[Call]) -> list[Any]:
        # A generator must start all of its calls before the first is waited for.
        return [call.result() for call in list(calls)]

    def sleep(self, ms: float) -> Any:
        return result_or_awaitable(self.start.sleep(ms))

    def http(self, url: str, **request: Any) -> Any:
        return result_or_awaitable(self.start.http(url, **request))

    def chat(self, messages: Any, **options: Any) -> Any:
        return result_or_awaitable(self.start.chat(messages, **options))

    def embed(self, input: Any, **options: Any) -> Any:
        return result_or_awaitable(self.start.embed(input, **options))

    def call(self, node: str, input: Any = None) -> Any:
        return result_or_awaitable(self.start.call(node, input))

    def mcp(self, server: str, tool: str, arguments: Mapping[str, Any] | None = None) -> Any:
        return result_or_awaitable(self.start.mcp(server, tool, arguments))

    def mcp_tools(self, server: str) -> Any:
        return result_or_awaitable(self.start.mcp_tools(server))

    def capability(self, name: str, request: Any = None) -> Any:
        return result_or_awaitable(self.start.capability(name, request))
