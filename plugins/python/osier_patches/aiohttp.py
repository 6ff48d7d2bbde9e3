"""aiohttp's client. Each request gets a transport that speaks HTTP/1.1 to the library, and sends through the host."""

import asyncio
import errno
import io
import sys
from collections.abc import Iterable
from typing import Any

from osier_runtime import adapters
from osier_runtime.network.fetch import NO_PROXIES, Fetch, FetchError
from osier_runtime.network.http_client import chunks
from osier_runtime.network.httpx import REASONS

NO_WEBSOCKETS = "a node cannot open a WebSocket; use HTTP requests"


class Transport(asyncio.Transport):
    """Gathers what is written, and makes the request once the library has written all of it."""

    def __init__(self, protocol: Any, request: Any, connect_timeout: float | None) -> None:
        super().__init__()
        self._protocol = protocol
        self._request = request
        self._connect_timeout = connect_timeout
        self._sent = io.BytesIO()
        self._exchange: asyncio.Task[None] | None = None
        self._is_closing = False
        self._may_read = asyncio.Event()
        self._may_read.set()

    def write(self, data: Any) -> None:
        self._sent.write(data)

    def writelines(self, list_of_data: Iterable[Any]) -> None:
        self._sent.writelines(list_of_data)

    def send(self, writer: asyncio.Task[None] | None) -> None:
        """`writer` is the library's task that writes the body, if that is still under way."""
        self._exchange = asyncio.create_task(self._relay(writer))

    async def _relay(self, writer: asyncio.Task[None] | None) -> None:
        fetch = None
        try:
            if self._request.headers.get("expect", "").lower() == "100-continue":
                self._protocol.data_received(b"HTTP/1.1 100 Continue\r\n\r\n")
            if writer:
                await asyncio.wait([writer])
            # The body's own source may have failed, and half a request must not be sent.
            if self._protocol.exception():
                return
            fetch = self._start()
            await self._receive(fetch)
        except FetchError as error:
            self._fail(error)
        except Exception as error:  # noqa: BLE001 (it is raised where the response is awaited)
            self._protocol.set_exception(error)
        finally:
            if fetch:
                fetch.close()

    def _start(self) -> Fetch:
        request = self._request
        self._sent.seek(self._sent.getvalue().index(b"\r\n\r\n") + 4)
        is_chunked = request.headers.get("transfer-encoding") == "chunked"
        body = b"".join(chunks(self._sent)) if is_chunked else self._sent.read()
        headers = [(name, value) for name, value in request.headers.items() if name.lower() != "expect"]
        # The library keeps its own timers for reading.
        return Fetch(request.method, str(request.url), headers, body, self._connect_timeout, None)

    async def _receive(self, fetch: Fetch) -> None:
        await fetch.arrival()
        status, headers = fetch.head()
        has_body = self._request.method != "HEAD" and status not in (204, 304)
        is_chunked = has_body and all(name != "content-length" for name, _ in headers)
        lines = [f"HTTP/1.1 {status} {REASONS.get(status, '')}"]
        lines += [f"{name}: {value}" for name, value in headers if name != "transfer-encoding"]
        lines += ["transfer-encoding: chunked"] if is_chunked else []
        self._protocol.data_received("\r\n".join([*lines, "", ""]).encode())
        while True:
            await self._may_read.wait()
            await fetch.arrival()
            if (data := fetch.read()) is None:
                break
            if data:
                self._protocol.data_received(b"%x\r\n%b\r\n" % (len(data), data) if is_chunked else data)
        if is_chunked:
            self._protocol.data_received(b"0\r\n\r\n")

    def _fail(self, error: FetchError) -> None:
        exceptions = sys.modules["aiohttp.client_exceptions"]
        if error.code == "connect":
            refusal = OSError(errno.ECONNREFUSED, str(error))
            translated = exceptions.ClientConnectorError(self._request.connection_key, refusal)
            # The host knows a denial by its own message among the causes.
            translated.__cause__ = error
            self._protocol.set_exception(translated)
        elif error.code == "connect-timeout":
            timeout = getattr(exceptions, "ConnectionTimeoutError", exceptions.ServerTimeoutError)
            self._protocol.set_exception(timeout(str(error)))
        else:
            self._is_closing = True
            self._protocol.connection_lost(ConnectionResetError(errno.ECONNRESET, str(error)))

    def pause_reading(self) -> None:
        self._may_read.clear()

    def resume_reading(self) -> None:
        self._may_read.set()

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            if self._exchange:
                self._exchange.cancel()
            self._protocol._loop.call_soon(self._protocol.connection_lost, None)

    abort = close


async def create_connection(connector: Any, request: Any, _traces: object, timeout: Any) -> Any:
    if request.proxy or type(connector).__name__ == "UnixConnector":
        raise ValueError(NO_PROXIES)
    if "upgrade" in request.headers:
        raise ValueError(NO_WEBSOCKETS)
    protocol = connector._factory()
    protocol.connection_made(Transport(protocol, request, timeout.sock_connect or timeout.connect))
    protocol.force_close()
    return protocol


def adapt_connector(module: Any) -> None:
    module.TCPConnector._create_connection = module.UnixConnector._create_connection = create_connection


def adapt_response(module: Any) -> None:
    stock_start = module.ClientResponse.start

    async def start(response: Any, connection: Any) -> Any:
        connection.transport.send(response._writer)
        return await stock_start(response, connection)

    module.ClientResponse.start = start


adapters.BY_MODULE.update({"aiohttp.connector": adapt_connector, "aiohttp.client_reqrep": adapt_response})
