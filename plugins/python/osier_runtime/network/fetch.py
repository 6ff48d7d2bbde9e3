"""One request to the host's `fetch`, and its response as it arrives."""

import asyncio
import math
from binascii import a2b_base64, b2a_base64
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from componentize_py_types import Err, Ok

from osier import HostError

from .. import ambient, calls, trial_runs
from ..wire import loads

NO_PROXIES = "a node cannot choose a proxy or a socket; the host makes its connections, and follows `HTTPS_PROXY`"
# These describe a connection, and the host makes its own.
HOP_HEADERS = frozenset(("accept-encoding", "connection", "content-length", "host", "keep-alive", "transfer-encoding"))

# While it is set, this answers each request with the pieces of a reply, and the host sees nothing.
stand_in: Callable[[dict[str, Any]], list[dict[str, Any]]] | None = None


class FetchError(Exception):
    """`code` is `connect`, `connect-timeout`, `timeout` or `network`. A refusal is a `connect`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Fetch(calls.Call):
    """`head` comes first, and then `read` until it gives nothing. Both block unless `arrival` was awaited."""

    def __init__(
        self,
        method: str,
        url: str,
        headers: Iterable[tuple[str, str]],
        body: bytes,
        connect_timeout: float | None,
        read_timeout: float | None,
    ) -> None:
        request = {"url": url, "method": method, "headers": joined(headers), **encode_body(body)}
        for name, seconds in (("connect_timeout", connect_timeout), ("read_timeout", read_timeout)):
            if seconds is not None and math.isfinite(seconds):
                request[name] = max(math.ceil(seconds * 1000), 1)
        self._pieces: deque[dict[str, Any]] = deque()
        self._is_under_way = False
        if stand_in:
            self._pieces.extend(stand_in(request))
        elif ambient.is_loading():
            trial_runs.stop_if_under_way()
            raise HostError("a script's top level cannot make requests; make this one inside a node's function")
        else:
            super().__init__("fetch", request)
            self._is_under_way = True

    def _accept(self, reply: Ok[str] | Err[str]) -> bool:
        piece = loads(reply.value) if isinstance(reply, Ok) else {"error": {"code": "connect", "message": reply.value}}
        self._pieces.append(piece)
        self._is_under_way = bool(piece.get("more"))
        return not self._is_under_way

    def close(self) -> None:
        self._pieces.clear()
        if self._is_under_way:
            self._is_under_way = False
            self.cancel()

    async def arrival(self) -> None:
        """Lets other tasks run until there is a piece to read, or no more will come."""
        if self._pieces or not self._is_under_way:
            return
        arrived = asyncio.Event()
        self.on_reply = arrived.set
        try:
            await arrived.wait()
        except BaseException:
            self.close()
            raise
        finally:
            self.on_reply = None

    def head(self) -> tuple[int, list[tuple[str, str]]]:
        """The status and the headers."""
        if not self._pieces:
            calls.receive(self._id)
        first = self._pieces[0]
        if "status" not in first:
            raise FetchError(first["error"]["code"], first["error"]["message"])
        repeated = first.get("repeated_headers", {})
        headers = [(name, each) for name, value in first["headers"].items() for each in repeated.get(name, (value,))]
        return first["status"], headers

    def read(self) -> bytes | None:
        """The next bytes of the body, of which a piece may have none, or `None` at its end."""
        if not self._pieces:
            if not self._is_under_way:
                return None
            calls.receive(self._id)
        piece = self._pieces.popleft()
        data = a2b_base64(piece["body_base64"]) if piece.get("body_base64") else str.encode(piece.get("body") or "")
        if error := piece.get("error"):
            if not data:
                raise FetchError(error["code"], error["message"])
            self._pieces.appendleft({"error": error})
        return data


def joined(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    by_name: dict[str, str] = {}
    for name, value in headers:
        name = name.lower()
        if name in by_name:
            by_name[name] += f"{';' if name == 'cookie' else ','} {value}"
        elif name not in HOP_HEADERS:
            by_name[name] = value
    return by_name


def encode_body(body: bytes) -> dict[str, Any]:
    try:
        return {"body": body.decode()} if body else {}
    except UnicodeDecodeError:
        return {"body_base64": b2a_base64(body, newline=False).decode()}
