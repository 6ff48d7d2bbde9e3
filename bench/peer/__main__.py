"""`python -m peer GRAPH SIZE STORE [serve]` answers the requests that `osier-bench` does.

They are lines of standard input or, with `serve`, the bodies of POSTs to a port on loopback.
"""

import json
import sys
import time
from contextlib import AbstractContextManager
from typing import Any

from langgraph.checkpoint.sqlite import SqliteSaver

from peer.commands import Commands
from peer.graphs import GRAPHS


def open_saver(store: str) -> AbstractContextManager[Any]:
    if not store.startswith("postgres://"):
        return SqliteSaver.from_conn_string(store)
    from langgraph.checkpoint.postgres import PostgresSaver

    return PostgresSaver.from_conn_string(store)


def answer(commands: Commands, request: str) -> str:
    [(verb, fields)] = json.loads(request).items()
    started = time.perf_counter()
    value = getattr(commands, verb)(**fields)
    return json.dumps({"seconds": time.perf_counter() - started, "value": value}, default=vars)


def serve(commands: Commands) -> None:
    import socket

    from aiohttp import web

    async def handle(request: web.Request) -> web.Response:
        # There is one client, so a call may block the loop, which is faster than handing it to a thread.
        return web.json_response(text=answer(commands, await request.text()))

    app = web.Application(client_max_size=16 << 20)
    app.router.add_post("/", handle)
    listener = socket.create_server(("127.0.0.1", 0))
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None)


def main(graph: str, size: str, store: str, mode: str = "lines") -> None:
    with open_saver(store) as saver:
        saver.setup()
        commands = Commands(GRAPHS[graph](int(size)).compile(checkpointer=saver))
        if mode == "serve":
            serve(commands)
        else:
            for line in sys.stdin:
                print(answer(commands, line), flush=True)


main(*sys.argv[1:])
