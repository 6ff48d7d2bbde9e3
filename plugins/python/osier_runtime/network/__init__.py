"""HTTP libraries, pointed at the host's `fetch` in place of sockets."""

import sys

from .. import adapters, unavailable
from . import http_client, httpx, ssl


def install() -> None:
    sys.modules["ssl"] = ssl
    # The real one reads the system's certificates through `_ssl`.
    unavailable.provide("truststore", SSLContext=ssl.SSLContext, inject_into_ssl=lambda: None)
    adapters.BY_MODULE.update(
        {
            "http.client": http_client.adapt_http_client,
            "urllib.request": http_client.adapt_urllib,
            "urllib3.connection": http_client.adapt_urllib3,
            "httpx._config": httpx.adapt_config,
            "httpx2._config": httpx.adapt_config,
            "httpx._transports.default": httpx.adapt,
            "httpx2._transports.default": httpx.adapt,
        }
    )
