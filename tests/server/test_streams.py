"""Stream modes, subgraphs, and coming back to a stream."""

from cluster import Cluster
from harness import held_run, unique, until


def stream(server, modes, subgraphs=False, **input):
    parts = list(server.runs.stream(None, "work", input=input, stream_mode=modes, stream_subgraphs=subgraphs))
    assert parts[0].event == "metadata"
    return parts[1:]


def test_each_mode(server):
    assert [part.data["log"] for part in stream(server, "values")] == [[], ["first"], *[["first", "second"]] * 2]
    assert [(part.event, part.data) for part in stream(server, ["updates", "custom"])] == [
        ("custom", {"from": "first"}),
        ("updates", {"first": {"log": ["first"]}}),
        ("updates", {"second": {"log": ["second"]}}),
        ("updates", {"inner": None}),
    ]
    assert [part.data["line"] for part in stream(server, "logs")] == ["working"]

    start, end, *_ = tasks = [part.data for part in stream(server, "tasks")]
    assert [task["name"] for task in tasks] == ["first", "first", "second", "second", "inner", "inner"]
    assert (start["id"], start["input"]["log"], end["result"]) == (end["id"], [], {"log": ["first"]})

    checkpoints = [part.data for part in stream(server, "checkpoints")]
    assert [one["next"] for one in checkpoints] == [["first"], ["second"], ["inner"], []]
    assert [one["parent_config"] for one in checkpoints[1:]] == [one["config"] for one in checkpoints[:-1]]


def test_a_subgraphs_events_have_its_namespace(server):
    parts = stream(server, ["tasks", "updates", "values"], subgraphs=True, **{"with": {"ask": ["a"]}})
    outer = next(part.data["id"] for part in parts if part.event == "tasks" and part.data["name"] == "inner")
    start, end = [part.data for part in parts if part.event == f"tasks|inner:{outer}"]
    assert (start["name"], start["input"], end["interrupts"][0]["value"]) == ("ask", "a", "a")
    assert [part.event for part in parts if "__interrupt__" in part.data] == ["updates", "values"]


def test_a_client_rejoins_where_it_left_off(server, world):
    thread = server.thread()
    run, gate = held_run(server, world, thread, stream_mode=["updates", "custom"], stream_resumable=True)
    parts = server.runs.join_stream(thread, run)
    seen = [next(parts) for _ in range(3)]
    parts.close()
    gate.set()
    for _ in ("perhaps while it runs", "after it has ended"):
        rest = list(server.runs.join_stream(thread, run, last_event_id=seen[-1].id))
        assert [list(part.data) for part in [seen[-1], *rest]] == [["first"], ["second"], ["inner"]]
    only = server.runs.join_stream(thread, run, stream_mode="custom", last_event_id="-1")
    assert [part.event for part in only] == ["metadata", "custom"]


def test_a_stream_larger_than_its_buffer_loses_nothing_while_it_is_read(server):
    thread = server.thread()
    parts = list(server.runs.stream(thread, "work", input={"with": {"flood": 120}}, stream_mode="custom"))
    assert [part.data[0] for part in parts[2:]] == list(range(120))
    if isinstance(server, Cluster):
        server.sql("DELETE FROM osier.parts WHERE number < 50")
    [late] = server.runs.join_stream(thread, parts[0].data["run_id"], last_event_id=parts[0].id)
    assert late.event == "error" and "too far behind" in late.data["message"]


def test_disconnecting_cancels_only_if_asked(server, world):
    threads, gate = {}, unique()
    for choice in ("continue", "cancel"):
        threads[choice] = server.thread()
        input = {"with": {"url": world.url, "gate": gate}}
        parts = server.runs.stream(threads[choice], "work", input=input, on_disconnect=choice)
        next(parts)
        parts.close()
    until(lambda: server.statuses(threads["cancel"]) == ["interrupted"])
    world.gate(gate).set()
    until(lambda: server.statuses(threads["continue"]) == ["success"])
