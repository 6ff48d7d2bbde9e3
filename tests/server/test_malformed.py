"""Damaged requests get an answer that says what is wrong, and leave the server well."""

import collections
import json
import random

import pytest

GRAPH = """
name = "echo"
start = "ask"
state = { messages = "messages", log = "append" }
nodes.ask.run = "nodes.js"
"""
NODES = "export default (_, ctx) => ({ log: [ctx.interrupt('sure?')] });"

MESSAGES = [
    "hello",
    ["user", "é"],
    {"type": "ai", "content": "", "id": "a", "tool_calls": [{"id": "c", "name": "add", "args": {"n": 1}}]},
    {"lc": 1, "id": ["langchain", "HumanMessage"], "kwargs": {"content": [{"type": "text", "text": "hi"}]}},
]
RUN = {
    "assistant_id": "echo",
    "input": {"messages": MESSAGES, "log": [1]},
    "config": {"configurable": {"user": "ada"}, "recursion_limit": 5, "tags": ["a"]},
    "context": {"tone": "warm"},
    "metadata": {"owner": "ada"},
    "stream_mode": ["values", "messages-tuple", "tasks"],
    "interrupt_after": ["ask"],
    "multitask_strategy": "enqueue",
    "if_not_exists": "create",
}
COMMAND = {"assistant_id": "echo", "command": {"resume": True, "update": [["log", [2]]]}, "checkpoint_id": None}
PAGE = {"limit": 5, "offset": 0}
REQUESTS = [
    ("POST", "/threads", {"thread_id": "u", "metadata": {"graph_id": "echo", "n": 1}, "if_exists": "do_nothing"}),
    ("PATCH", "/threads/t", {"metadata": {"topic": "tea"}}),
    ("POST", "/threads/search", {"metadata": {"n": 1}, "status": "idle", "ids": ["t"], "sort_by": "status", **PAGE}),
    ("POST", "/threads/t/runs/wait", RUN),
    ("POST", "/threads/t/runs/wait", COMMAND),
    ("POST", "/runs/stream", RUN),
    ("POST", "/threads/t/state", {"values": {"messages": MESSAGES}, "as_node": "ask"}),
    ("POST", "/threads/t/history", {"limit": 2, "before": {"configurable": {"checkpoint_id": "2-a"}}}),
    ("POST", "/threads/t/state/checkpoint", {"checkpoint": {"checkpoint_id": "1-a"}, "subgraphs": True}),
    ("POST", "/assistants/search", {"graph_id": "echo", "select": ["name"], **PAGE}),
    ("PUT", "/store/items", {"namespace": ["users", "ada"], "key": "k", "value": {"n": 1}, "ttl": 5}),
    ("POST", "/store/items/search", {"namespace_prefix": ["users"], "filter": {"n": 1}, **PAGE}),
    ("POST", "/store/namespaces", {"prefix": ["*"], "suffix": ["ada"], "max_depth": 1, **PAGE}),
    ("POST", "/osier/graphs/echo/nodes/ask/roll-back", {"digest": "sha256:" + "0" * 64}),
]
URLS = [
    "/threads/t/state/1-a?subgraphs=true",
    "/threads/t/runs?limit=5&offset=0&status=success&select=status",
    "/assistants/echo/graph?xray=1",
    "/store/items?namespace=users.ada&key=k",
    "/inspector/api/threads?graph=echo&status=paused&limit=5&offset=0",
    "/inspector/api/steps?graph=echo&thread=t&around=1-a",
    "/inspector/api/explain?graph=echo&thread=t&key=log",
]
ODD_VALUES = [None, True, 0, -1, 0.5, 1e308, 2**32, 2**63, 2**64, 10**40, "", "\0", "\ud800", "😀" * 300, "*", "0-"]
ODD_VALUES += [[], [None], [[]], {}, {"": {}}, {"__overwrite__": None}, {"type": "remove"}]
ODD_BYTES = [b'"', b"\\", b"{", b"]", b",", b":", b"\0", b"\xff", b"\xef\xbb\xbf", b"1e999", b"[" * 200]
ODD_TEXT = ["%00", "%FF", "%", "%2F", "%F0%9F%98%80", "-", "9" * 30, "&", "=", "[", "."]


def with_an_odd_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    copy, place = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[place] = with_an_odd_value(copy[place], rng)
    return copy


def with_a_scrap(text, scraps, rng, start=0):
    at = rng.randrange(start, len(text))
    return text[:at] + rng.choice(scraps) + text[at + rng.randrange(3) :]


def damaged(seed):
    rng = random.Random(seed)
    method, path, body = rng.choice(REQUESTS)
    match rng.randrange(5):
        case 0:
            return "GET", with_a_scrap(rng.choice(URLS), ODD_TEXT, rng, start=2), None
        case 1:
            return method, path, with_a_scrap(json.dumps(body).encode(), ODD_BYTES, rng)
        case _:
            return method, path, json.dumps(with_an_odd_value(body, rng)).encode()


@pytest.fixture
def echo(serve, tmp_path):
    (tmp_path / "graph.toml").write_text(GRAPH)
    (tmp_path / "nodes.js").write_text(NODES)
    return serve(tmp_path)


def test_damaged_requests(echo):
    echo.http.post("/threads/t/runs/wait", json=RUN).raise_for_status()
    taken = collections.Counter()
    for method, path, body in map(damaged, range(1500)):
        response = echo.http.request(method, path, content=body)
        said = f"{method} {path} {body}: {response.status_code} {response.text}"
        assert response.is_success or (response.is_client_error and response.text.startswith('{"detail":"')), said
        taken[response.is_success] += 1
    assert min(taken[True], taken[False]) > 200, taken
    assert echo.threads.get_history("t", limit=100) and echo.threads.search()
    assert "panicked" not in echo.log()


def test_a_body_reads_the_same_however_it_was_saved(echo):
    text = json.dumps({"assistant_id": "echo", "input": {"log": ["Zoë"]}}, indent=2, ensure_ascii=False)
    saved = f"\ufeff{text}\n".replace("\n", "\r\n")
    assert echo.http.post("/runs/wait", content=saved.encode()).json()["log"] == ["Zoë"]
    assert "UTF-8" in echo.http.post("/runs/wait", content=text.encode("utf-16")).json()["detail"]
