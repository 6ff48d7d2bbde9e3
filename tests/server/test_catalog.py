"""Assistants, threads and the store."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import held_run, unique
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError


def test_each_graph_is_an_assistant(server):
    assistants = server.sdk.assistants
    assert [one["assistant_id"] for one in assistants.search()] == ["chat", "work"]
    assert (assistants.count(name="CH"), [one["name"] for one in assistants.search(graph_id="work")]) == (1, ["work"])
    edges = [(edge["source"], edge["target"]) for edge in assistants.get_graph("chat")["edges"]]
    assert sorted(edges) == [("__start__", "reply"), ("approve", "__end__"), ("reply", "approve")]
    opened = assistants.get_graph("work", xray=True)
    assert {edge[end] for edge in opened["edges"] for end in ("source", "target")} == {n["id"] for n in opened["nodes"]}
    assert "inner:ask" in str(opened) and list(assistants.get_subgraphs("work")) == ["inner"]
    assert assistants.get_schemas("work")["state_schema"]["properties"]["log"]["type"] == "array"
    with pytest.raises(NotFoundError, match="did you mean `work`"):
        assistants.get("wrok")


def test_a_thread_exists_before_its_first_run(server):
    thread = server.threads.create(metadata={"owner": "ada"})
    name = thread["thread_id"]
    assert (thread["status"], thread["values"], server.threads.get_history(name)) == ("idle", None, [])
    assert server.threads.get_state(name)["checkpoint"] is None
    assert server.threads.create(thread_id=name, if_exists="do_nothing") == thread
    with pytest.raises(ConflictError):
        server.threads.create(thread_id=name)
    server.threads.update(name, metadata={"graph_id": "work", "topic": "tea"})
    server.threads.update_state(name, {"log": ["seed"]})
    assert server.runs.wait(name, "work", input={})["log"] == ["seed", "first", "second"]
    later = server.threads.get(name)
    assert later["metadata"] == {"owner": "ada", "topic": "tea", "graph_id": "work", "assistant_id": "work"}
    assert later["created_at"] == thread["created_at"]


def test_search_filters_sorts_and_pages(server):
    group = {"group": unique()}
    blank, paused, done = [server.thread(metadata={**group, "n": n}) for n in range(3)]
    server.runs.wait(done, "chat", input={"messages": "hi"})
    server.runs.wait(paused, "work", input={"with": {"ask": [1]}})

    def found(more=None, **options):
        return [thread["thread_id"] for thread in server.threads.search(metadata=group | (more or {}), **options)]

    assert found(sort_by="thread_id") == [done, paused, blank]
    assert found(sort_by="updated_at", limit=1) == found(status="interrupted") == found({"n": 1}) == [paused]
    assert found(sort_by="thread_id", sort_order="asc", limit=1, offset=2) == found({"graph_id": "chat"}) == [done]
    assert server.threads.search(ids=[blank], select=["status"]) == [{"status": "idle"}]
    assert server.threads.count(metadata=group, status="idle") == 2


def test_a_copy_of_a_paused_thread_goes_its_own_way(server):
    thread = server.thread(metadata={"group": (group := unique())})
    server.runs.wait(thread, "work", input={"with": {"ask": ["q"]}})
    copy = server.threads.copy(thread)["thread_id"]
    assert server.threads.count(metadata={"group": group}, status="interrupted") == 2
    assert server.runs.wait(thread, "work", command={"resume": "mine"})["log"][-1] == ["q", "mine"]
    server.threads.delete(thread)
    assert server.runs.wait(copy, "work", command={"resume": "yours"})["log"] == ["first", "second", ["q", "yours"]]


def test_a_busy_thread_is_not_edited_but_can_be_deleted(server, world):
    thread = server.thread(metadata={"group": (group := unique())})
    held_run(server, world, thread)
    with pytest.raises(ConflictError):
        server.threads.update_state(thread, {"log": ["x"]})
    server.threads.delete(thread)
    server.thread(thread_id=thread)
    assert (server.runs.list(thread), server.threads.count(metadata={"group": group})) == ([], 0)


def test_the_store_is_the_memory_that_nodes_use(server):
    store = server.sdk.store
    store.put_item(["notes", "client"], "tea", {"kind": "green"})
    store.put_item(["notes", "client"], "cake", {"kind": "lemon"}, index=False, ttl=10)
    server.runs.wait(None, "work", input={"with": {"recall": "tea"}})
    assert store.get_item(["notes", "node"], "echo")["value"] == {"kind": "green"}
    assert [item["key"] for item in store.search_items(["notes"], filter={"kind": "green"})["items"]] == ["tea", "echo"]
    assert [item["key"] for item in store.search_items(["notes"], filter={"kind": {"$gt": "h"}})["items"]] == ["cake"]
    assert store.list_namespaces(suffix=["node"])["namespaces"] == [["notes", "node"]]
    assert store.list_namespaces(max_depth=1)["namespaces"] == [["notes"]]
    store.delete_item(["notes", "client"], "tea")
    assert store.get_item(["notes", "client"], "tea") is None


@pytest.mark.parametrize(
    ("ask", "named"),
    [
        (lambda sdk: sdk.runs.create(None, "work", input={}, after_seconds=-5), "after_seconds"),
        (lambda sdk: sdk.runs.create(None, "work", input={}, stream_mode="everything"), "stream_mode"),
        (lambda sdk: sdk.store.search_items(["notes"], query="tea"), "query"),
        (lambda sdk: sdk.store.search_items(["notes"], filter={"n": {"$regex": "a"}}), "unknown operator"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(server, ask, named):
    with pytest.raises(UnprocessableEntityError, match=named):
        ask(server.sdk)


def test_bad_requests_get_clear_answers(server):
    assert "does not support POST /a2a/work" in server.http.post("/a2a/work").json()["detail"]
    for body, status in [(b"{", 422), (b"[]", 422), (b"\xff", 422), (b"[" * 999, 422), (b" " * (16 << 20) + b"1", 413)]:
        reply = server.http.post("/runs/wait", content=body)
        assert reply.status_code == status and reply.json()["detail"]


def test_a_thread_is_whole_however_busy_it_was_when_it_was_copied(server):
    thread = server.thread()
    with ThreadPoolExecutor(8) as pool:
        runs = [pool.submit(server.runs.wait, thread, "work", input={"tag": str(n)}) for n in range(60)]
        with ThreadPoolExecutor(4) as copiers:
            copies = list(copiers.map(lambda _: server.threads.copy(thread), range(80)))
    assert len(runs[-1].result()["log"]) > 100
    log = server.log_of(thread)
    for copied in ((copy["values"] or {}).get("log", []) for copy in copies):
        assert copied == log[: len(copied)]
