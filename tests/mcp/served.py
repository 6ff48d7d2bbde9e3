"""The official client, connected to Osier in each way that it can be."""

from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import httpx2
from harness import GRAPHS as SERVER_GRAPHS
from harness import OSIER, PATIENCE, environment
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

FOLDER = Path(__file__).parent / "graphs"
GRAPHS = [FOLDER / "work.toml", FOLDER / "pay.toml", SERVER_GRAPHS / "chat"]
# The client's `mode` for the protocol of 2026-07-28, which it prefers, and for the one before.
MODES = ["auto", "legacy"]

# For requests that are sent by hand.
BOTH = {"accept": "application/json, text/event-stream"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def message(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


class TakingTurns(httpx2.AsyncHTTPTransport):
    def __init__(self, urls):
        super().__init__()
        self.ports = [httpx2.URL(url).port for url in urls]

    async def handle_async_request(self, request):
        self.ports.append(self.ports.pop(0))
        request.url = request.url.copy_with(port=self.ports[0])
        return await super().handle_async_request(request)


@asynccontextmanager
async def over_http(*urls, headers=None, **options):
    """Requests take turns between `urls`."""
    async with (
        httpx2.AsyncClient(transport=TakingTurns(urls), headers=headers, timeout=PATIENCE) as http,
        Client(streamable_http_client(f"{urls[0]}/mcp", http_client=http), **options) as client,
    ):
        yield client


def over_stdio(*arguments, env=None, **options):
    """Starts `osier mcp` from the root folder, as desktop clients do."""
    arguments = ["mcp", *map(str, arguments)]
    return Client(StdioServerParameters(command=OSIER, args=arguments, env=environment(None, env), cwd="/"), **options)


class User:
    """Fills in each form with the next of `replies`: its fields, or "decline" or "cancel"."""

    def __init__(self, *replies):
        self.replies, self.forms = list(replies), []

    async def __call__(self, context, form):
        self.forms.append(form)
        reply = self.replies.pop(0)
        if isinstance(reply, str):
            return types.ElicitResult(action=reply)
        return types.ElicitResult(action="accept", content=reply)


async def call(client, tool, **arguments):
    """The structured content of a call that must succeed. The client checks it against the tool's schema."""
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.content
    return result.content[0].text


async def eventually(condition):
    with anyio.fail_after(PATIENCE):
        while not (value := condition()):
            await anyio.sleep(0.02)
    return value
