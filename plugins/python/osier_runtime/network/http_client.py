"""`http.client`, and so `urllib`, urllib3 and requests. A connection's socket is an object that speaks HTTP/1.1."""

import errno
import io
from collections.abc import Iterator
from typing import Any

from .fetch import NO_PROXIES, Fetch, FetchError
from .httpx import REASONS
from .ssl import NO_CLIENT_CERTIFICATES


class ConnectFailed(ConnectionError):
    """Each library expects this while it connects, but the host connects only once it has the whole request."""


class ConnectTimedOut(TimeoutError):
    pass


ERRORS = {"connect": ConnectFailed, "connect-timeout": ConnectTimedOut, "timeout": TimeoutError}


class Socket:
    """Gathers what is sent, and makes the request when the response is asked for."""

    def __init__(self, origin: str, timeout: object) -> None:
        self._origin = origin
        self._sent = io.BytesIO()
        self.settimeout(timeout)
        self._connect_timeout = self._timeout

    def settimeout(self, seconds: object) -> None:
        self._timeout = seconds if isinstance(seconds, int | float) else None

    def sendall(self, data: bytes) -> None:
        self._sent.write(data)

    def close(self) -> None:
        """A response outlives its socket, and is closed by itself."""

    def makefile(self, _mode: str) -> io.BufferedReader:
        sent, self._sent = self._sent, io.BytesIO()
        sent.seek(0)
        request_line, *lines = (line.decode("latin-1").strip() for line in iter(sent.readline, b"\r\n"))
        method, target, _version = request_line.split(" ")
        if not target.startswith("/"):
            raise OSError(errno.EACCES, NO_PROXIES)
        headers = [(name.lower(), value.strip()) for name, _, value in (line.partition(":") for line in lines)]
        body = b"".join(chunks(sent)) if ("transfer-encoding", "chunked") in headers else sent.read()
        fetch = Fetch(method, self._origin + target, headers, body, self._connect_timeout, self._timeout)
        return io.BufferedReader(Response(fetch, method), 8192)


def chunks(body: io.BytesIO) -> Iterator[bytes]:
    while size := int(body.readline().partition(b";")[0], 16):
        yield body.read(size)
        body.readline()


class Response(io.RawIOBase):
    """The response as a server would send it."""

    def __init__(self, fetch: Fetch, method: str) -> None:
        self._fetch = fetch
        self._parts = encode_response(fetch, method)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._unread = self._unread or memoryview(next(self._parts, b""))
        except FetchError as error:
            raise ERRORS.get(error.code, ConnectionResetError)(str(error)) from None
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def close(self) -> None:
        super().close()
        self._fetch.close()


def encode_response(fetch: Fetch, method: str) -> Iterator[bytes]:
    status, headers = fetch.head()
    headers = [(name, value) for name, value in headers if name != "transfer-encoding"]
    has_body = method != "HEAD" and status not in (204, 304)
    is_chunked = has_body and all(name != "content-length" for name, _ in headers)
    if is_chunked:
        headers.append(("transfer-encoding", "chunked"))
    lines = [f"HTTP/1.1 {status} {REASONS.get(status, '')}", *(f"{name}: {value}" for name, value in headers)]
    yield "\r\n".join([*lines, "", ""]).encode()
    for data in filter(None, iter(fetch.read, None)):
        yield b"%x\r\n%b\r\n" % (len(data), data) if is_chunked else data
    if is_chunked:
        yield b"0\r\n\r\n"


def connect(connection: Any) -> None:
    if connection._tunnel_host:
        raise OSError(errno.EACCES, NO_PROXIES)
    if getattr(connection, "cert_file", None):
        raise ValueError(NO_CLIENT_CERTIFICATES)
    scheme = "https" if connection.default_port == 443 else "http"
    host = f"[{connection.host}]" if ":" in connection.host and "[" not in connection.host else connection.host
    port = "" if connection.port in (None, connection.default_port) else f":{connection.port}"
    connection.sock = Socket(f"{scheme}://{host}{port}", connection.timeout)
    # The host always checks certificates. Without this, urllib3 warns that nobody does.
    connection.is_verified = True


def adapt_http_client(module: Any) -> None:
    module.HTTPConnection.connect = module.HTTPSConnection.connect = connect


def adapt_urllib(module: Any) -> None:
    stock_open = module.AbstractHTTPHandler.do_open

    def do_open(*args: Any, **keywords: Any) -> Any:
        try:
            return stock_open(*args, **keywords)
        except (ConnectFailed, ConnectTimedOut) as error:
            raise module.URLError(error) from error

    module.AbstractHTTPHandler.do_open = do_open


def adapt_urllib3(module: Any) -> None:
    stock_getresponse = module.HTTPConnection.getresponse

    def getresponse(connection: Any) -> Any:
        try:
            return stock_getresponse(connection)
        except ConnectTimedOut as error:
            raise module.ConnectTimeoutError(connection, str(error)) from error
        except ConnectFailed as error:
            raise module.NewConnectionError(connection, str(error)) from error

    module.HTTPConnection.connect = module.HTTPSConnection.connect = connect
    module.HTTPConnection.getresponse = getresponse
    # Each request then gets a new socket, with its own timeouts.
    module.HTTPConnection.is_connected = False
