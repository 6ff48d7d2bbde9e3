"""A scripted OpenAI-compatible endpoint on loopback, in a process of its own.

Asked for a number N, it calls the tool `add` N times to sum 1 to N, passing each result on, and then says the sum.
It also gives the vectors of `suite.embeddings`.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web

from suite.embeddings import embed

BACKLOG = 4096


@contextmanager
def serving(crowd: int = 1, delay: float = 0) -> Iterator[str]:
    """Gives the endpoint's URL, which `graphs/agent` uses too. It answers `delay` seconds after `crowd` requests wait."""
    with socket.create_server(("127.0.0.1", 0), backlog=BACKLOG) as listener:
        os.environ["BENCH_MODEL_URL"] = url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        command = [sys.executable, "-m", __name__, str(listener.fileno()), str(crowd), str(delay)]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield url
            finally:
                process.kill()


def question(calls: int) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": str(calls)}]}


def transcript(calls: int) -> list[str]:
    """The content of each message, once the question is answered."""
    sums = [str(n * (n + 1) // 2) for n in range(calls + 1)]
    return [str(calls), *(content for total in sums[1:] for content in ("", total)), f"The sum is {sums[-1]}."]


def reply(messages: list[Any]) -> tuple[dict[str, Any], str]:
    """The next message, and why it ends."""
    results = [int(message["content"]) for message in messages if message["role"] == "tool"]
    total, n = results[-1] if results else 0, len(results) + 1
    if n > int(messages[0]["content"]):
        return {"role": "assistant", "content": f"The sum is {total}."}, "stop"
    function = {"name": "add", "arguments": json.dumps({"a": total, "b": n})}
    call = {"index": 0, "id": f"call_{n}", "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call]}, "tool_calls"


def application(crowd: int, delay: float) -> web.Application:
    everyone = asyncio.Barrier(crowd)

    async def complete(request: web.Request) -> web.Response:
        body = await request.json()
        await everyone.wait()
        await asyncio.sleep(delay)
        message, reason = reply(body["messages"])
        choice = {"index": 0, "delta" if body.get("stream") else "message": message, "finish_reason": reason}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        completion = {"id": f"chat_{len(body['messages'])}", "model": "scripted", "choices": [choice], "usage": usage}
        if body.get("stream"):
            events = f"data: {json.dumps(completion)}\n\ndata: [DONE]\n\n"
            return web.Response(text=events, content_type="text/event-stream")
        return web.json_response(completion)

    async def embeddings(request: web.Request) -> web.Response:
        vectors = embed((await request.json())["input"])
        return web.json_response({"data": [{"index": index, "embedding": it} for index, it in enumerate(vectors)]})

    app = web.Application()
    app.router.add_post("/v1/embeddings", embeddings)
    app.router.add_post("/v1/chat/completions", complete)
    return app


if __name__ == "__main__":
    descriptor, crowd, delay = sys.argv[1:]
    listener = socket.socket(fileno=int(descriptor))
    web.run_app(application(int(crowd), float(delay)), sock=listener, backlog=BACKLOG, print=None, access_log=None)
