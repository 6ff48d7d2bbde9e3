"""Types for Osier nodes: `from osier import Ctx, State`.

A node is a function `(state, ctx) -> delta`. A plain one takes a `Ctx`, and an `async def` an `AsyncCtx`.
Osier has this module built in. A copy beside your script serves only your editor and type checker.
"""

import builtins
from base64 import b64decode
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import Any, Literal, NoReturn, Protocol, TypeAlias, TypedDict, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

State: TypeAlias = Mapping[str, Any]
"""Fetched key by key, and read-only at every depth. An unset key is missing, so use `state.get(key)`."""

Delta: TypeAlias = Mapping[str, Any] | None
"""A write for each key that the node changes."""

Message: TypeAlias = dict[str, Any]
"""`{"role": ..., "content": ...}`, as chat APIs have it."""

Namespace: TypeAlias = str | Sequence[str]
"""`"users/ada"`, or its segments: `["users", "ada"]`."""


class HostError(Exception):
    """The host refused a call, or could not complete it."""


class ModelError(HostError):
    """A model's endpoint failed."""

    status: int | None = None
    """The HTTP status, if the endpoint refused the request."""

    code: str = ""
    """Such as `context_length_exceeded` or `invalid_output`."""


class Response(dict[str, Any]):
    """`{"status": ..., "headers": ..., "body": ...}`. Reading `body` raises `ValueError` if it is not text.

    Header names are in lower case, and the values of a repeated header are joined with commas, and cookies with newlines.
    """

    def bytes(self) -> builtins.bytes:
        """The exact bytes of the body."""
        return b64decode(self["body_base64"]) if "body_base64" in self else str.encode(self["body"])

    def header_values(self, name: str) -> list[str]:
        """Each value of a header, such as `set-cookie`, in the order received."""
        name = name.lower()
        if name in self.get("repeated_headers", ()):
            return list(self["repeated_headers"][name])
        return [self["headers"][name]] if name in self["headers"] else []

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key == "body" else super().get(key, default)

    def __missing__(self, key: str) -> NoReturn:
        if key != "body":
            raise KeyError(key)
        found = f"status {self['status']}, content-type {self['headers'].get('content-type', 'none')}"
        raise ValueError(f"the response's body is not text ({found}); read it with `response.bytes()`")


class Scored(TypedDict, total=False):
    score: float | None
    """Only in a search with a `query`. It is `None` if the item is not indexed."""


class Remembered(Scored):
    namespace: str
    key: str
    value: Any


class Memory(Protocol):
    """Values shared across threads. Needs `allow.memory`. Each call has finished when it returns."""

    def get(self, namespace: Namespace, key: str) -> Any:
        """The value, or `None`."""

    def put(
        self,
        namespace: Namespace,
        key: str,
        value: Any,
        ttl: float | None = None,
        index: Literal[False] | Sequence[str] | None = None,
    ) -> None:
        """`ttl` is in seconds. `index` lists the fields that a search by meaning looks at, or is `False` for none."""

    def search(
        self,
        namespace: Namespace,
        *,
        query: str | None = None,
        prefix: str | None = None,
        filter: Mapping[str, Any] | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> list[Remembered]:
        """The entries whose keys begin with `prefix` and whose values pass `filter`, nearest in meaning to `query` first."""

    def delete(self, namespace: Namespace, key: str) -> None: ...


class Call(Protocol[T_co]):
    """An outside call that is under way."""

    def result(self) -> T_co:
        """Waits for the reply."""


SleepResult_co = TypeVar("SleepResult_co", covariant=True)
HttpResult_co = TypeVar("HttpResult_co", covariant=True)
ChatResult_co = TypeVar("ChatResult_co", covariant=True)


class Calls(Protocol[SleepResult_co, HttpResult_co, ChatResult_co]):
    """The calls that take time."""

    def sleep(self, ms: float) -> SleepResult_co: ...

    def http(
        self, url: str, *, method: str = "GET", headers: Mapping[str, str] | None = None, body: Any = None
    ) -> HttpResult_co:
        """Needs `allow.http`. A `body` that is not `str` or `bytes` is sent as JSON. Any status is a response."""

    def chat(self, messages: Sequence[Message], *, model: str | None = None, **options: Any) -> ChatResult_co:
        """The assistant's message. Needs `allow.models`. `options` are `tools`, `temperature` and the like."""

    def embed(self, input: str | Sequence[str], *, model: str | None = None, dimensions: int | None = None) -> Any:
        """A text's embedding, or one for each of a list of texts. Needs `allow.models`."""

    def call(self, node: str, input: Any = None) -> Any:
        """Runs a node from this one's `calls` as a child task, and gives what it returns. Raises if that fails."""

    def mcp(self, server: str, tool: str, arguments: Mapping[str, Any] | None = None) -> Any:
        """Calls a tool of an MCP server. Needs `allow.mcp`. The tool's own error is a result with `isError`."""

    def mcp_tools(self, server: str) -> Any:
        """The tools of an MCP server that the graph file offers. Needs `allow.mcp`."""

    def capability(self, name: str, request: Any = None) -> Any:
        """Calls a capability that the program embedding Osier has registered. The node needs its grant."""


class BaseCtx(Protocol):
    @property
    def input(self) -> Any:
        """The fan-out item, a tool's arguments or a call's input, or `None`."""

    @property
    def config(self) -> dict[str, Any]:
        """The node's `config`."""

    @property
    def context(self) -> dict[str, Any]:
        """The run's `--context`."""

    @property
    def thread(self) -> str:
        """The thread's name."""

    @property
    def run(self) -> str:
        """The run's id."""

    @property
    def node(self) -> str:
        """This node's name."""

    @property
    def caller(self) -> str | None:
        """The node that this one runs for, as its tool or through `call`."""

    @property
    def memory(self) -> Memory: ...

    @property
    def start(self) -> Calls[Call[None], Call[Response], Call[Message]]:
        """Starts calls without waiting, so that they overlap: `ctx.wait(ctx.start.http(u) for u in urls)`."""

    def wait(self, calls: Iterable[Call[T]]) -> list[T]:
        """The replies to `calls`, in their order."""

    def tail(self, key: str, n: int) -> list[Any]:
        """The last `n` items of a list, at the cost of those items."""

    def count(self, key: str) -> int:
        """How many items a list has, without reading them."""

    def interrupt(self, question: Any = None, *, timeout: float | None = None, default: Any = ...) -> Any:
        """Pauses the thread. Once it is resumed the node runs again, and this call returns the answer.

        With no answer `timeout` milliseconds after it was first asked, it returns `default` or, without one, raises
        `HostError`.
        """

    def emit(self, value: Any) -> None:
        """Sends a live event to whoever streams the run."""

    def goto(self, node: str | Iterable[str]) -> None:
        """Chooses what runs next, among the node's `goto` list."""

    def send(self, node: str, input: Any) -> None:
        """Adds one task of `node` to the next step, with `input` as its `ctx.input`."""


class Ctx(BaseCtx, Calls[None, Response, Message], Protocol):
    """All that a plain function can do besides reading state."""


class AsyncCtx(BaseCtx, Calls[Awaitable[None], Awaitable[Response], Awaitable[Message]], Protocol):
    """The same for an `async def`, which awaits the calls that take time, and may use `asyncio.gather`."""
