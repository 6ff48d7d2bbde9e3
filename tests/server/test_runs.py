"""Starting, queueing, stopping and resuming runs."""

import pytest
from harness import held_run, unique, until
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError


def test_a_background_run_is_listed_joined_and_deleted(server, world):
    thread = server.thread()
    run, gate = held_run(server, world, thread, metadata={"by": "me"})
    assert (server.threads.get(thread)["status"], server.statuses(thread)) == ("busy", ["running"])
    gate.set()
    assert server.runs.join(thread, run)["log"] == ["first", "second"]
    assert server.runs.list(thread, status="success", select=["run_id", "metadata"]) == [
        {"run_id": run, "metadata": {"by": "me"}}
    ]
    server.runs.delete(thread, run)
    with pytest.raises(NotFoundError):
        server.runs.get(thread, run)


def test_a_run_without_a_thread_leaves_none_unless_asked(server):
    made = []
    for keep in ("delete", "keep"):
        assert server.runs.wait(None, "work", input={}, on_completion=keep, on_run_created=made.append)["log"]
    found = server.threads.search(ids=[run["thread_id"] for run in made])
    assert [thread["thread_id"] for thread in found] == [made[1]["thread_id"]]


def test_a_thread_is_made_only_if_asked_and_keeps_to_one_graph(server):
    name = f"a/b é{unique()}"
    with pytest.raises(NotFoundError):
        server.runs.create(name, "work", input={})
    with pytest.raises(UnprocessableEntityError, match="first run needs an `input`"):
        server.runs.create(name, "work", if_not_exists="create")
    list(server.runs.stream(name, "work", input={}, if_not_exists="create"))
    with pytest.raises(ConflictError, match="belongs to the graph `work`"):
        server.runs.create(name, "chat", input={})


def test_failures_are_reported_and_leave_the_thread_usable(server):
    thread = server.thread()
    with pytest.raises(Exception, match="undeclared key `tagg`"):
        server.runs.wait(thread, "work", input={"tagg": "x"})
    last = list(server.runs.stream(thread, "work", input={"with": {"fail": True}}))[-1]
    assert last.event == "error" and "out of kettles" in last.data["message"]
    assert server.threads.get(thread)["status"] == "error"
    assert "out of kettles" in server.threads.get_state(thread)["tasks"][0]["error"]
    assert server.runs.wait(thread, "work", command={"update": {"with": {}}})["log"] == ["first", "second"]
    assert server.statuses(thread) == ["error", "success"]


def test_a_cancelled_run_keeps_its_steps_and_can_go_on(server, world):
    thread = server.thread()
    run, gate = held_run(server, world, thread)
    server.runs.cancel(thread, run, wait=True)
    assert (server.statuses(thread), server.log_of(thread)) == (["interrupted"], ["first"])
    assert server.threads.count(status="interrupted", metadata={"graph_id": "work"}) >= 1
    gate.set()
    assert server.runs.wait(thread, "work")["log"] == ["first", "second"]


@pytest.mark.parametrize(
    ("strategy", "log", "statuses"),
    [
        ("enqueue", ["firstA", "secondA", "firstB", "secondB"], ["success", "success"]),
        ("interrupt", ["firstA", "firstB", "secondB"], ["interrupted", "success"]),
        ("rollback", ["firstB", "secondB"], ["success"]),
    ],
)
@pytest.mark.parametrize("earlier", [[], ["first", "second"]])
def test_multitask_strategies(server, world, strategy, log, statuses, earlier):
    thread = server.thread()
    if earlier:
        server.runs.wait(thread, "work", input={})
    _, gate = held_run(server, world, thread, "A")
    with pytest.raises(ConflictError):
        server.runs.create(thread, "work", input={}, multitask_strategy="reject")
    second = server.runs.create(thread, "work", input={"tag": "B"}, multitask_strategy=strategy)
    if strategy == "enqueue":
        assert server.statuses(thread)[-2:] == ["running", "pending"]
        gate.set()
    assert server.runs.join(thread, second["run_id"])["log"] == earlier + log
    assert server.statuses(thread)[bool(earlier) :] == statuses
    assert ("firstA" in str(server.threads.get_history(thread, limit=100))) == (strategy != "rollback")


def test_rolling_back_a_resume_puts_the_pause_back(server, world):
    thread, gate = server.thread(), unique()
    server.runs.wait(thread, "work", input={"with": {"url": world.url, "gate": gate}}, interrupt_before=["first"])
    before = server.threads.get_state(thread)
    run = server.runs.create(thread, "work")
    until(lambda: world.count(f"/gate/{gate}"))
    server.runs.cancel(thread, run["run_id"], action="rollback")
    assert (server.threads.get_state(thread), server.threads.get(thread)["status"]) == (before, "interrupted")
    world.gate(gate).set()
    assert server.runs.wait(thread, "work")["log"] == ["first", "second"]


def test_cancelling_a_queued_run_leaves_the_others_in_order(server, world):
    thread = server.thread()
    _, gate = held_run(server, world, thread, "A")
    queued = [server.runs.create(thread, "work", input={"tag": tag})["run_id"] for tag in "BC"]
    server.runs.cancel_many(thread_id=thread, run_ids=queued[:1])
    assert server.statuses(thread) == ["running", "interrupted", "pending"]
    gate.set()
    assert server.runs.join(thread, queued[1])["log"] == ["firstA", "secondA", "firstC", "secondC"]


def test_breakpoints_and_step_limits_hold_for_one_run(server):
    thread = server.thread()
    assert server.runs.wait(thread, "work", input={}, interrupt_before="*")["log"] == []
    assert server.runs.wait(thread, "work", interrupt_before="*")["log"] == ["first"]
    assert server.runs.wait(thread, "work", interrupt_after=["second"])["log"] == ["first", "second"]
    assert server.threads.get_state(thread)["next"] == ["inner"]
    with pytest.raises(Exception, match="1 steps"):
        server.runs.wait(thread, "work", input={}, config={"recursion_limit": 1})
    with pytest.raises(UnprocessableEntityError, match="did you mean `second`"):
        server.runs.create(thread, "work", input={}, interrupt_before=["secnd"])


def test_questions_in_a_subgraph_are_answered_by_id(server):
    thread = server.thread()
    asked = server.runs.wait(thread, "work", input={"with": {"ask": ["a", "b"]}})["__interrupt__"]
    [task] = server.threads.get_state(thread, subgraphs=True)["tasks"]
    assert (task["name"], task["interrupts"], task["state"]["next"]) == ("inner", asked, ["ask", "ask"])
    with pytest.raises(Exception, match="several questions"):
        server.runs.wait(thread, "work", command={"resume": 1})
    command = {"resume": {one["id"]: one["value"].upper() for one in reversed(asked)}, "update": {"log": ["edit"]}}
    values = server.runs.wait(thread, "work", command=command, context={"by": "me"})
    assert values["log"][2:] == ["edit", ["a", "A", "me"], ["b", "B", "me"]]


def test_context_and_large_numbers_arrive_exactly(server):
    values = server.runs.wait(None, "work", input={}, config={"configurable": {"suffix": "!"}})
    assert values["log"] == ["first", "second!"]
    reply = server.http.post("/runs/wait", json={"assistant_id": "work", "input": {"log": [2**100]}})
    assert reply.json()["log"][0] == 2**100


def test_a_long_wait_is_kept_alive(server, world):
    gate = unique()
    body = {"assistant_id": "work", "input": {"with": {"url": world.url, "gate": gate}}}
    with server.http.stream("POST", "/runs/wait", json=body) as reply:
        assert reply.headers["location"].endswith("/join")
        world.gate(gate).set()
        reply.read()
    assert reply.json()["log"] == ["first", "second"]


def test_a_breakpoint_holds_back_a_task_that_would_start_early(serve, tmp_path):
    (tmp_path / "nodes.js").write_text("""
        export const log = (_, ctx) => (ctx.emit(0), { log: [ctx.config.word] });
        export const slow = (_, ctx) => ctx.sleep(300);""")
    (tmp_path / "graph.toml").write_text("""
        name = "eager"
        schedule = "eager"
        start = ["fast", "slow"]
        state.log = "append"
        nodes.fast = { run = "nodes.js#log", config.word = "fast", next = "next" }
        nodes.next = { run = "nodes.js#log", config.word = "next" }
        nodes.slow = { run = "nodes.js#slow", writes = [] }""")
    server = serve(tmp_path)
    thread = server.thread()
    parts = server.runs.stream(thread, "eager", input={}, interrupt_before=["next"], stream_mode="custom")
    assert [part.event for part in parts] == ["metadata", "custom"]
    assert server.runs.wait(thread, "eager")["log"] == ["fast", "next"]
