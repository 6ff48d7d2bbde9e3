"""Naming a subgraph by its `checkpoint_ns` alone."""

import pytest
from langgraph_sdk.errors import NotFoundError, UnprocessableEntityError

NAMESPACES = ["inner:{task}", "inner"]


@pytest.fixture
def paused(server):
    """A thread that waits inside the subgraph `inner`, and the task that runs it."""
    thread = server.thread()
    server.runs.wait(thread, "work", input={"with": {"ask": ["a"]}})
    [task] = server.threads.get_state(thread)["tasks"]
    return thread, task


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_a_namespace_reads_its_subgraph(server, paused, namespace):
    thread, task = paused
    named = {"checkpoint_ns": namespace.format(task=task["id"])}
    state = server.threads.get_state(thread, checkpoint=named)
    assert state["checkpoint"] == task["checkpoint"]
    assert state["checkpoint"]["checkpoint_ns"] == f"inner:{task['id']}"
    assert (state["next"], state["interrupts"]) == (["ask"], task["interrupts"])
    assert state["values"] == {"log": ["first", "second"], "with": {"ask": ["a"]}}
    assert server.threads.get_state(thread, params=named) == state
    assert server.threads.get_state(thread, checkpoint={"checkpoint_ns": ""})["next"] == ["inner"]


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_a_namespace_edits_its_subgraph(server, paused, namespace):
    thread, task = paused
    named = {"checkpoint_ns": namespace.format(task=task["id"])}
    updated = server.threads.update_state(thread, {"log": ["edit"]}, checkpoint=named)
    state = server.threads.get_state(thread, checkpoint=named)
    assert (state["checkpoint"], state["values"]["log"]) == (updated["checkpoint"], ["first", "second", "edit"])
    assert server.log_of(thread) == ["first", "second"]
    assert server.runs.wait(thread, "work", command={"resume": "A"})["log"] == ["first", "second", "edit", ["a", "A"]]


def test_an_unknown_namespace_is_not_taken_for_the_top_graph(server, paused):
    thread, task = paused
    before = server.threads.get_state(thread, subgraphs=True)
    for namespace in ["nowhere", "first", "inner|ask", "inner:0", "inner:8000000000000001", f"first:{task['id']}"]:
        with pytest.raises(NotFoundError, match="no subgraph"):
            server.threads.get_state(thread, checkpoint={"checkpoint_ns": namespace})
        with pytest.raises(NotFoundError, match="no subgraph"):
            server.threads.update_state(thread, {"log": ["edit"]}, checkpoint={"checkpoint_ns": namespace})
    assert server.threads.get_state(thread, subgraphs=True) == before


def test_a_run_that_edits_a_subgraph_must_give_its_checkpoint_id(server, paused):
    thread, task = paused
    named = {"checkpoint_ns": task["checkpoint"]["checkpoint_ns"]}
    with pytest.raises(UnprocessableEntityError, match="give its `checkpoint_id`"):
        server.runs.create(thread, "work", checkpoint=named, command={"update": {"log": ["edit"]}})
    with pytest.raises(UnprocessableEntityError, match="give its `checkpoint_id`"):
        server.runs.create(thread, "work", config={"configurable": named}, command={"update": {"log": ["edit"]}})
    assert server.statuses(thread) == ["success"]
    assert server.runs.wait(thread, "work", checkpoint=named, command={"resume": "A"})["log"][2:] == [["a", "A"]]
