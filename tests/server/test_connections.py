"""Clients that stall, flood or send what is not text leave the server to those that behave."""

import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from harness import GRAPHS, Server

WORK = GRAPHS / "work"


def test_half_sent_requests_do_not_keep_real_clients_out(tmp_path, world):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = Server(tmp_path, WORK, key="sesame", env={"MOCK_URL": world.url}, descriptors=1024)
    with ExitStack() as cleanup:
        cleanup.callback(server.kill)
        server.reset_peak()
        strangers = []
        for _ in range(1100):
            strangers.append(cleanup.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=30)))
            strangers[-1].sendall(b"POST /threads HTTP/1.1\r\nhost: localhost\r\n")
        assert server.http.get("/ok", timeout=30).json() == {"ok": True}
        assert server.runs.wait(None, "work", input={})["log"] == ["first", "second"]
        assert all(stranger.recv(1) == b"" for stranger in strangers[:500])
        assert server.peak_mib() < 400


def test_many_large_bodies_are_held_a_few_at_a_time(tmp_path, world):
    server = Server(tmp_path, WORK, env={"MOCK_URL": world.url})
    body = b'{"values": "%s"}' % (b"x" * 15_000_000)
    with ExitStack() as cleanup, ThreadPoolExecutor(40) as pool:
        cleanup.callback(server.kill)
        server.reset_peak()
        replies = pool.map(lambda _: server.http.post("/threads/search", content=body), range(40))
        assert {reply.status_code for reply in replies} == {422}
        assert server.peak_mib() < 400


def test_a_query_or_header_that_is_not_text_is_refused(server):
    server.sdk.store.put_item(["odd"], "caf\ufffd", {"n": 1})
    assert "query is not" in server.http.get("/store/items?namespace=odd&key=caf%E9").json()["detail"]
    assert "`origin` is not UTF-8" in server.http.get("/info", headers={"origin": b"caf\xe9"}).json()["detail"]
    assert "`subgraphs`" in server.http.get("/threads/t/state?subgraphs=no").json()["detail"]
    server.sdk.store.delete_item(["odd"], "caf\ufffd")
