"""Reads of far more than the server may hold end in the right result or a named limit, and lists page correctly."""

import json
import socket
import time

import pytest
from harness import GRAPHS, until

MAX_MIB = 400
GRAPH = """
name = "large"
start = [{ when = "context.node == 'find'", to = "find" }, { to = "grow" }]
state = { items = "append", value = "replace", n = "sum" }
output = ["n"]
nodes.find = { run = "nodes.js#find", allow.memory = ["big"] }
nodes.grow = { run = "nodes.js#grow", route = [{ when = "state.n < context.last", to = "grow" }, { to = "end" }] }
"""
NODES = """
export const find = (_, ctx) => ({ n: ctx.memory.search("big", { limit: ctx.context.limit }).length });
export function grow(state, ctx) {
  const text = state.n + "~".repeat(ctx.context.padding);
  return ctx.context.key === "items" ? { items: [text], n: 1 } : { value: text, n: 1 };
}
"""


@pytest.fixture
def large(serve, tmp_path):
    (tmp_path / "graph.toml").write_text(GRAPH)
    (tmp_path / "nodes.js").write_text(NODES)
    server = serve(tmp_path, GRAPHS / "chat")
    server.reset_peak()
    yield server
    print("peak MiB:", server.peak_mib())
    assert server.peak_mib() < MAX_MIB


def grow(server, thread, key, last, padding=0):
    """Takes steps until `n` is `last`. Each writes the `n` that it saw, and padding, to `key`."""
    context = {"node": "grow", "key": key, "last": last, "padding": padding}
    assert server.runs.wait(thread, "large", input={}, context=context) == {"n": last}


def unpadded(server, method, path, **options):
    """The reply without its padding, so that the test need not hold it either, and how much padding it had."""
    kept, padding = bytearray(), 0
    with server.http.stream(method, path, **options) as reply:
        reply.raise_for_status()
        for chunk in reply.iter_bytes():
            rest = chunk.translate(None, b"~")
            kept += rest
            padding += len(chunk) - len(rest)
    return json.loads(kept), padding


def steps_of(history):
    return [state["metadata"]["step"] for state in history]


def test_sixty_values_of_eight_megabytes_are_searched_a_few_at_a_time(large):
    keys, size = [f"{n:02}" for n in range(60)], 8_000_000
    for key in keys:
        large.sdk.store.put_item(["big"], key, {"name": key, "padding": "~" * size})

    for query, expected in [
        ({"limit": 100}, keys),
        ({"limit": 1}, keys[:1]),
        ({"limit": 3, "offset": 56}, keys[56:59]),
        ({"limit": 1, "filter": {"name": "59"}}, keys[59:]),
    ]:
        found, padding = unpadded(large, "POST", "/store/items/search", json={"namespace_prefix": ["big"], **query})
        assert [(item["key"], item["value"]["name"]) for item in found["items"]] == [(key, key) for key in expected]
        assert padding == size * len(expected)

    assert large.runs.wait(None, "large", input={}, context={"node": "find", "limit": 1}) == {"n": 1}
    with pytest.raises(Exception, match=r"memory search size limit.*only the first 4 results fit"):
        large.runs.wait(None, "large", input={}, context={"node": "find", "limit": 100})


@pytest.mark.parametrize(("status", "limit"), [(400, "model error body limit"), (200, "body size limit")])
def test_a_models_reply_of_a_gigabyte_stops_at_a_named_limit(large, status, limit):
    with pytest.raises(Exception, match=limit):
        large.runs.wait(None, "chat", input={"messages": f"flood {status}"})


def test_a_long_history_is_sent_as_it_is_taken_and_stops_when_its_client_leaves(large):
    """The thread stores 15 MB, and its states add up to 500 MB."""
    thread, last, size = large.thread(), 64, 240_000
    grow(large, thread, "items", last, size)
    request = {"method": "POST", "json": {"limit": 1000}}
    path = f"/threads/{thread}/history"

    start = large.cpu_ticks()
    history, padding = unpadded(large, path=path, **request)
    whole = large.cpu_ticks() - start
    assert steps_of(history) == list(range(last, -2, -1))
    items = [str(n) for n in range(last)]
    assert [state["values"]["items"] for state in history[:last]] == [items[:n] for n in range(last, 0, -1)]
    # Each item is in every later state, and in the result of the task that wrote it.
    assert padding == size * (sum(range(last + 1)) + last)

    def is_idle():
        ticks = large.cpu_ticks()
        time.sleep(0.5)
        return large.cpu_ticks() - ticks <= 2

    start = large.cpu_ticks()
    with large.http.stream(url=path, **request) as reply:
        assert next(reply.iter_bytes()).startswith(b"[")
    until(is_idle)
    assert large.cpu_ticks() - start < whole / 2


def test_history_is_filtered_and_paged_across_hundreds_of_checkpoints(large):
    """The store is read 200 checkpoints at a time, so the inputs are more than that apart."""
    thread = large.thread()
    for last in (5, 220, 450):
        grow(large, thread, "value", last)

    def paged(limit, **options):
        states = []
        while page := large.threads.get_history(
            thread, limit=limit, before=states[-1]["checkpoint"] if states else None, **options
        ):
            assert len(page) <= limit and len(states) < 500
            states += page
        return states

    history = large.threads.get_history(thread, limit=1000)
    assert steps_of(history) == list(range(452, -2, -1))
    loops = [state for state in history if state["metadata"]["source"] == "loop"]
    assert [state["values"]["n"] for state in loops] == list(range(450, 0, -1))
    results = [task["result"] for state in history for task in state["tasks"]]
    assert results == [{"value": str(n), "n": 1} for n in reversed(range(450))]
    assert paged(201) == history

    inputs = [state for state in history if state["metadata"]["source"] == "input"]
    assert steps_of(inputs) == [222, 6, 0, -1]
    assert paged(1, metadata={"source": "input"}) == paged(10, metadata={"source": "input"}) == inputs
    assert paged(210, metadata={"source": "loop"}) == loops
    assert steps_of(paged(10, metadata={"source": "loop", "step": 3})) == [3]
    assert paged(10, metadata={"source": "fork"}) == []


def test_the_inspector_pages_and_explains_large_checkpoints(large):
    thread, last, size = large.thread(), 50, 4_000_000
    grow(large, thread, "value", last, size)

    def inspect(endpoint, **params):
        params = {"graph": "large", "thread": thread, **params}
        return unpadded(large, "GET", f"/inspector/api/{endpoint}", params=params)[0]

    page = inspect("steps")
    steps = page["steps"]
    assert steps[-1]["checkpoint"] == page["head"] and len(steps) < last
    while page["older"]:
        older = page["older"]
        page = inspect("steps", around=older)
        assert page["steps"][-1]["checkpoint"] == older == steps[0]["parent"]
        steps = page["steps"] + steps
    assert [step["step"] for step in steps] == list(range(last + 1))
    assert [step["writes"][0]["delta"] for step in steps[1:]] == [{"value": str(n), "n": 1} for n in range(last)]
    wanted = steps[20]["checkpoint"]
    assert wanted in [step["checkpoint"] for step in inspect("steps", around=wanted)["steps"]]

    explained = inspect("explain", key="value")
    newest = explained["writes"][0]
    assert explained["total"] == last > len(explained["writes"])
    assert (newest["checkpoint"], newest["replaced"]) == (steps[-1]["checkpoint"], [{"old": "48", "new": "49"}])
    assert [write["step"] for write in inspect("explain", key="n")["writes"]] == list(range(last, 0, -1))


@pytest.mark.parametrize("endpoint", ["join", "stream"])
def test_clients_that_join_a_run_and_do_not_read_share_its_result(large, tmp_path, endpoint):
    (tmp_path / "graph.toml").write_text(GRAPH.replace('output = ["n"]', ""))
    large.kill()
    large.start()
    thread = large.thread()
    context = {"node": "grow", "key": "value", "last": 1, "padding": 12_000_000}
    run = large.runs.create(thread, "large", input={}, context=context)["run_id"]
    assert large.runs.join(thread, run)["n"] == 1
    request = f"GET /threads/{thread}/runs/{run}/{endpoint} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode()
    clients = [socket.create_connection(("127.0.0.1", large.port)) for _ in range(40)]
    for client in clients:
        client.sendall(request)
    for client in clients:
        assert client.recv(12) == b"HTTP/1.1 200"
    for client in clients:
        client.close()
