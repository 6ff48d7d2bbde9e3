"""A thread's past: listing it, measuring it and pruning it."""

import pytest
from harness import held_run, unique
from langgraph_sdk.errors import NotFoundError, UnprocessableEntityError


@pytest.fixture
def thread(server):
    """It has had two runs, and an edit between them."""
    thread = server.thread()
    server.runs.wait(thread, "work", input={"tag": "1"})
    server.threads.update_state(thread, {"log": ["edit"]})
    server.runs.wait(thread, "work", input={"tag": "2", "with": {"ask": ["a"]}})
    return thread


def steps(states):
    return [state["metadata"]["step"] for state in states]


def test_a_checkpoint_names_the_run_that_wrote_it(server, thread):
    second, first = (run["run_id"] for run in server.runs.list(thread))
    history = server.threads.get_history(thread, limit=100)
    assert [state["metadata"].get("run_id") for state in history] == [second] * 3 + [None] + [first] * 4 + [None]
    assert server.threads.get_history(thread, metadata={"run_id": first}) == history[4:8]
    assert server.threads.get_history(thread, metadata={"source": "update"}) == [history[3]]
    [task] = server.threads.get_state(thread, subgraphs=True)["tasks"]
    assert task["state"]["metadata"]["run_id"] == second


def test_a_resumes_checkpoints_are_its_own_in_the_stream_too(server, thread):
    command = {"resume": "A", "update": {"log": ["edit"]}}
    parts = list(server.runs.stream(thread, "work", command=command, stream_mode="checkpoints"))
    run = parts[0].data["run_id"]
    assert [part.data["metadata"]["run_id"] for part in parts if part.event == "checkpoints"] == [run, run]
    assert steps(server.threads.get_history(thread, metadata={"run_id": run})) == [9, 8]


def test_history_is_paged_by_get_and_by_post(server, thread):
    history = server.threads.get_history(thread, limit=100)
    assert steps(history) == list(range(7, -2, -1))
    checkpoint = history[2]["checkpoint"]
    for before in [checkpoint, checkpoint["checkpoint_id"], {"configurable": checkpoint}]:
        assert server.threads.get_history(thread, before=before, limit=2) == history[3:5]
    params = {"before": checkpoint["checkpoint_id"], "limit": 2}
    assert server.http.get(f"/threads/{thread}/history", params=params).json() == history[3:5]
    assert server.http.get(f"/threads/{thread}/history").json() == history


def test_a_checkpoint_id_asks_for_that_checkpoint_alone(server, thread):
    history = server.threads.get_history(thread, limit=100)
    for state in history:
        assert server.threads.get_history(thread, checkpoint=state["checkpoint"]) == [state]
    checkpoint = history[1]["checkpoint"]
    assert server.threads.get_history(thread, checkpoint=checkpoint, before=checkpoint) == []
    assert server.threads.get_history(thread, checkpoint=checkpoint, metadata={"source": "input"}) == []
    with pytest.raises(UnprocessableEntityError, match="no such checkpoint"):
        server.threads.get_history(thread, checkpoint={"checkpoint_id": "99-000000"})


def test_a_subgraph_has_a_history_of_its_own(server, thread):
    server.threads.update_state(thread, {"log": ["inside"]}, checkpoint={"checkpoint_ns": "inner"})
    [task] = server.threads.get_state(thread)["tasks"]
    named = {"checkpoint_ns": task["checkpoint"]["checkpoint_ns"]}
    edited, began = history = server.threads.get_history(thread, checkpoint=task["checkpoint"])
    assert edited == server.threads.get_state(thread, checkpoint=named)
    assert (edited["values"]["log"], edited["interrupts"]) == ([*began["values"]["log"], "inside"], task["interrupts"])
    assert server.threads.get_history(thread, checkpoint={"checkpoint_ns": "inner"}) == history
    assert server.threads.get_history(thread, checkpoint=named, before=edited["checkpoint"]) == [began]
    assert server.threads.get_history(thread, checkpoint=named, metadata={"source": "update"}) == [edited]

    server.runs.wait(thread, "work", command={"resume": "A"})
    ended = server.threads.get_history(thread, checkpoint=named)
    assert [state["next"] for state in ended] == [[], ["ask"], ["ask"]]
    assert [state["values"] for state in ended[1:]] == [edited["values"], began["values"]]
    assert ended[1]["tasks"][0]["result"] == {"log": [["a", "A"]]}
    with pytest.raises(NotFoundError, match="no subgraph"):
        server.threads.get_history(thread, checkpoint={"checkpoint_ns": "nowhere"})


def test_keep_latest_prunes_a_thread_that_can_still_go_on(server, thread):
    state, size = server.threads.get_state(thread), server.http.get(f"/threads/{thread}/storage").json()
    assert size["checkpoints"]["count"] == 10
    assert size["total_bytes"] == sum(size[part]["bytes"] for part in ["checkpoints", "pending_writes"])
    names = [thread, thread, unique(), server.thread()]
    assert server.threads.prune(names, strategy="keep_latest") == {"pruned_count": 2}
    kept, _origin = server.threads.get_history(thread)
    assert (kept["values"], kept["interrupts"]) == (state["values"], state["interrupts"])
    assert server.http.get(f"/threads/{thread}/storage").json()["total_bytes"] < size["total_bytes"]
    assert server.runs.wait(thread, "work", command={"resume": "A"})["log"] == [*state["values"]["log"], ["a", "A"]]


def test_a_thread_with_a_run_is_deleted_but_not_pruned(server, world, thread):
    busy = server.thread()
    _, gate = held_run(server, world, busy)
    assert server.threads.prune([busy], strategy="keep_latest") == {"pruned_count": 0}
    assert server.threads.prune([thread, busy, unique()]) == {"pruned_count": 2}
    gate.set()
    assert server.threads.search(ids=[thread, busy]) == []
    for ids, strategy, says in [([], "halve", "strategy"), ([str(n) for n in range(1001)], "delete", "limit of 1000")]:
        with pytest.raises(UnprocessableEntityError, match=says):
            server.threads.prune(ids, strategy=strategy)


def test_metadata_is_patched_in_each_way(server, thread):
    assert server.http.patch(f"/threads/{thread}/state", json={"metadata": {"a": 1}}).status_code == 200
    assert server.threads.update(thread, metadata={"b": 2}, return_minimal=True) is None
    assert server.threads.get(thread)["metadata"].items() >= {"a": 1, "b": 2}.items()


def test_the_health_check_can_read_the_store(server):
    assert server.http.get("/ok?check_db=1").json() == {"ok": True}
