"""`ctx.http`: converts request and response bodies to and from the JSON that the host takes."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from osier import Response

from .calls import Call
from .wire import dumps, without_none


def start(url: str, method: str | None, headers: Mapping[str, str] | None, body: Any) -> Call:
    sent_headers = dict(headers or {})
    body_base64 = None
    if isinstance(body, bytes | bytearray | memoryview):
        body_base64 = b64encode(bytes(body)).decode()
        body = None
    elif body is not None and not isinstance(body, str):
        body = dumps(body)
        if "content-type" not in map(str.lower, sent_headers):
            sent_headers["content-type"] = "application/json"
    request = without_none(url=url, method=method, headers=sent_headers or None, body=body, body_base64=body_base64)
    return Call("http", request, decode_response)


def decode_response(reply: dict[str, Any]) -> Response:
    # Without the entry, `Response` raises an error when the body is read as text.
    if reply["body"] is None:
        del reply["body"]
    return Response(reply)
