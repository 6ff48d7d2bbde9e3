"""Streams and timeouts across a pause or a kill."""

import threading
import time

import pytest
from harness import done, until


@pytest.fixture
def script(project, provider):
    def write(body):
        graph = f"""
            start = "only"
            state = {{ out = "replace" }}
            nodes.only = {{ run = "node.js", allow.http = ["{provider.url}"], config.url = "{provider.url}" }}
        """
        return project.write("graph.toml", graph).write("node.js", f"export default async (state, ctx) => {{ {body} }}")

    return write


def test_two_streams_are_replayed_in_the_order_in_which_they_came(script, provider):
    def letters(handler, request):
        def slowly():
            for _ in range(4):
                yield request.path[1]
                time.sleep(0.1)

        handler.stream(slowly())

    provider.routes |= {"/a": letters, "/b": letters}
    project = script("""
        let out = "";
        const read = async (path) => {
            for await (const piece of (await fetch(ctx.config.url + path)).body) out += new TextDecoder().decode(piece);
        };
        await Promise.all([read("/a"), read("/b")]);
        ctx.interrupt(out);
        return { out };
    """)
    asked = project.run()["interrupts"][0]["value"]
    assert "ab" in asked and "ba" in asked
    assert done(project.resume(True))["out"] == asked


def test_a_timeout_starts_again_with_its_request(script, provider):
    killed = threading.Event()
    provider.routes["/slow"] = lambda handler, _: killed.wait(60) and handler.reply("late")
    project = script("""
        const response = await fetch(ctx.config.url + "/slow", { signal: AbortSignal.timeout(2000) });
        return { out: await response.json() };
    """)
    with project.start() as process:
        until(lambda: provider.requests)
        process.kill()
    killed.set()
    time.sleep(2)
    assert done(project.resume())["out"] == "late"


def test_a_body_in_tiny_chunks_comes_in_few_pieces(script, provider):
    chunks = b"1\r\nx\r\n" * 50_000
    head = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
    provider.routes["/tiny"] = lambda handler, _: handler.wfile.write(head + chunks + b"0\r\n\r\n")
    project = script("""
        const sizes = [];
        for await (const piece of (await fetch(ctx.config.url + "/tiny")).body) sizes.push(piece.length);
        return { out: sizes };
    """)
    sizes = done(project.run())["out"]
    assert sum(sizes) == 50_000 and len(sizes) < 10_000
