"""httpx and httpx2. Their stock transports keep their classes, and send through the host."""

import sys
from collections.abc import AsyncIterator, Iterator
from http import HTTPStatus
from typing import Any

from .fetch import NO_PROXIES, Fetch, FetchError
from .ssl import NO_CLIENT_CERTIFICATES, SSLContext

ERRORS = {"connect": "ConnectError", "connect-timeout": "ConnectTimeout", "timeout": "ReadTimeout"}
REASONS = {status.value: status.phrase for status in HTTPStatus}


def adapt_config(module: Any) -> None:
    def create_ssl_context(verify: object = True, cert: object = None, trust_env: bool = True) -> SSLContext:
        check_options(None, verify, cert)
        return SSLContext()

    # The stock one imports httpcore, which nothing else here needs, and looks for the system's certificates.
    module.create_ssl_context = create_ssl_context


def adapt(module: Any) -> None:
    """`module` is the library's `_transports.default`."""
    exceptions = sys.modules[module.__name__.replace("_transports.default", "_exceptions")]

    def translated(error: FetchError) -> Any:
        return getattr(exceptions, ERRORS.get(error.code, "ReadError"))(str(error))

    class Body(module.SyncByteStream, module.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, fetch: Fetch) -> None:
            self._fetch = fetch

        def _read(self) -> bytes | None:
            try:
                return self._fetch.read()
            except FetchError as error:
                raise translated(error) from None

        def __iter__(self) -> Iterator[bytes]:
            return filter(None, iter(self._read, None))

        async def __aiter__(self) -> AsyncIterator[bytes]:
            while True:
                await self._fetch.arrival()
                if (data := self._read()) is None:
                    return
                if data:
                    yield data

        def close(self) -> None:
            self._fetch.close()

        async def aclose(self) -> None:
            self._fetch.close()

    def start(request: Any, body: bytes) -> Fetch:
        if request.url.scheme not in ("http", "https"):
            raise exceptions.UnsupportedProtocol("Request URL is missing an 'http://' or 'https://' protocol.")
        url = f"{request.url.scheme}://{request.url.netloc.decode()}{request.url.raw_path.decode()}"
        timeouts = request.extensions.get("timeout", {})
        headers = request.headers.multi_items()
        return Fetch(request.method, url, headers, body, timeouts.get("connect"), timeouts.get("read"))

    def respond(fetch: Fetch) -> Any:
        try:
            status, headers = fetch.head()
        except FetchError as error:
            raise translated(error) from None
        raw_headers = [(name.encode(), value.encode()) for name, value in headers]
        extensions = {"http_version": b"HTTP/1.1", "reason_phrase": REASONS.get(status, "").encode()}
        return module.Response(status, headers=raw_headers, stream=Body(fetch), extensions=extensions)

    def handle_request(_transport: object, request: Any) -> Any:
        return respond(start(request, b"".join(request.stream)))

    async def handle_async_request(_transport: object, request: Any) -> Any:
        fetch = start(request, b"".join([part async for part in request.stream]))
        await fetch.arrival()
        return respond(fetch)

    # The base classes have nothing to open or close.
    for transport in (module.HTTPTransport, module.AsyncHTTPTransport):
        transport.__init__ = check_options
        for method in vars(transport).keys() & {"__enter__", "__exit__", "close", "__aenter__", "__aexit__", "aclose"}:
            delattr(transport, method)
    module.HTTPTransport.handle_request = handle_request
    module.AsyncHTTPTransport.handle_async_request = handle_async_request


def check_options(_transport: object, verify: object = True, cert: object = None, *_rest: Any, **options: Any) -> None:
    if options.get("proxy") or options.get("uds"):
        raise ValueError(NO_PROXIES)
    if cert:
        raise ValueError(NO_CLIENT_CERTIFICATES)
