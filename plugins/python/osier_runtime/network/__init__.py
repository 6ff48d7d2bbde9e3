"""HTTP libraries, pointed at the host's `fetch` in place of sockets."""

import sys

from .. import adapters
from . import http_client, httpx, ssl


def install() -> None:
    sys.modules["ssl"] = ssl
    adapters.BY_MODULE.update(
        {
            "http.client": http_client.adapt_http_client,
            "urllib.request": http_client.adapt_urllib,
            "urllib3.connection": http_client.adapt_urllib3,
            "httpx._transports.default": httpx.adapt,
            "httpx2._transports.default": httpx.adapt,
        }
    )
