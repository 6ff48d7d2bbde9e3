"""Finding threads by their state, and keeping items of the store alive by reading them."""

import sqlite3
import time

import pytest
from harness import GRAPHS, on_one_store, unique
from langgraph_sdk.errors import UnprocessableEntityError


def thread_with(server, graph, metadata, values):
    supersteps = [{"updates": [{"values": values, "as_node": "__end__"}]}]
    return server.thread(graph_id=graph, metadata=metadata, supersteps=supersteps)


def test_threads_are_found_and_counted_by_what_their_state_contains(server):
    own = {"batch": unique()}
    states = [{"tag": f"t{n % 2}", "log": [n, "x"], "with": {"n": n, "deep": {"a": 1, "b": n}}} for n in range(20)]
    threads = [thread_with(server, "work", own, values) for values in states]
    server.thread(metadata=own)

    def found(values, **page):
        matches = server.threads.search(metadata=own, values=values, sort_order="asc", **{"limit": 100, **page})
        return [threads.index(thread["thread_id"]) for thread in matches]

    assert found({"tag": "t1"}) == list(range(1, 20, 2))
    assert found({"tag": "t1"}, offset=7, limit=2) == [15, 17]
    assert found({"with": {"deep": {"b": 3}}}) == found({"log": ["x", 3]}) == found({"tag": "t1", "log": [3]}) == [3]
    assert found({"tag": "t0", "log": [3]}) == found({"log": "x"}) == found({"nothing": None}) == []
    assert server.threads.count(metadata=own, values={"tag": "t0"}) == 10


def test_messages_are_matched_and_extracted_as_clients_see_them(server):
    own = {"batch": unique(), "by": {"name": "ada"}}
    thread_with(server, "chat", own, {"messages": ["other"]})
    thread = thread_with(server, "chat", own, {"messages": ["hi", ["ai", "hello"]]})
    extract = {
        "last": "values.messages[-1].content",
        "kind": "values.messages[0].type",
        "name": "metadata.by.name",
        "beyond": "values.messages[-3]",
        "missing": "values.nothing.here",
    }
    found = server.threads.search(
        metadata=own, values={"messages": [{"type": "ai", "content": "hello"}]}, extract=extract, select=["thread_id"]
    )
    extracted = {"last": "hello", "kind": "human", "name": "ada", "beyond": None, "missing": None}
    assert found == [{"thread_id": thread, "extracted": extracted}]
    [whole] = server.threads.search(ids=[thread], extract={"all": "values"})
    assert whole["extracted"]["all"] == whole["values"] == server.threads.get(thread)["values"]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"extract": {"a": "status"}}, "not a path"),
        ({"extract": {"a": "values.log[x]"}}, "not a path"),
        ({"extract": {f"a{n}": "values" for n in range(11)}}, "limit of 10 paths"),
        ({"values": {"log": list(range(33))}}, "limit of 32 items"),
        ({"values": {"tag": "x" * 70_000}}, "limit of 64 KiB"),
    ],
)
def test_a_bad_search_is_refused(server, options, says):
    with pytest.raises(UnprocessableEntityError, match=says):
        server.threads.search(**options)


def test_a_user_finds_only_their_own_values(site):
    ada, bob, secret = site.user(), site.user(), unique()
    thread_with(ada, "own", {}, {"got": secret})
    assert [caller.threads.count(values={"got": secret}) for caller in [ada, bob]] == [1, 0]
    assert bob.threads.search(values={"got": secret}) == []


@on_one_store
def test_a_search_that_would_read_too_many_states_is_refused_and_not_cut_short(serve):
    server = serve(GRAPHS / "work")
    thread = thread_with(server, "work", {}, {"tag": "x"})
    with sqlite3.connect(server.store) as store:
        columns = "key, graph, name, head, last, version, status, created, updated"
        rows = ((n, f"old{n}") for n in range(1, 10_001))
        store.executemany(f"INSERT INTO threads ({columns}) VALUES (?, '', ?, 0, 0, 1, 'done', 1, 1)", rows)
    assert [found["thread_id"] for found in server.threads.search(values={"tag": "x"}, limit=1)] == [thread]
    for ask in [server.threads.search, server.threads.count]:
        with pytest.raises(UnprocessableEntityError, match="at most 10000 threads"):
            ask(values={"tag": "x"})


def test_reading_with_refresh_ttl_keeps_an_item(server):
    store, namespace, seconds = server.sdk.store, [unique()], 3
    for key in ["got", "found", "left"]:
        store.put_item(namespace, key, {"key": key}, ttl=seconds / 60)
    store.put_item(namespace, "lasting", {"key": "found"})
    written = store.get_item(namespace, "got")
    while store.get_item(namespace, "left", refresh_ttl=False):
        assert store.get_item(namespace, "got", refresh_ttl=True) == written
        assert len(store.search_items(namespace, filter={"key": "found"}, refresh_ttl=True)["items"]) == 2
        time.sleep(0.1)
    assert store.get_item(namespace, "left", refresh_ttl=True) is None
    assert [item["key"] for item in store.search_items(namespace)["items"]] == ["found", "got", "lasting"]

    # However often it was refreshed, it then lasts one TTL.
    time.sleep(seconds + 0.1)
    assert [item["key"] for item in store.search_items(namespace)["items"]] == ["lasting"]
    store.delete_item(namespace, "lasting")
