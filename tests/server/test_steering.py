"""Saying what runs next: `command.goto`, the special values of `as_node`, and `supersteps`."""

import pytest
from harness import GRAPHS, on_one_store, unique, until
from langgraph_sdk.errors import NotFoundError, UnprocessableEntityError

ASKING = {"with": {"ask": ["a"]}}


@pytest.fixture
def paused(server):
    """A thread that waits inside the subgraph `inner`."""
    thread = server.thread()
    server.runs.wait(thread, "work", input=ASKING)
    return thread


def command(server, thread, **fields):
    return server.runs.wait(thread, "work", command=fields)


def standing(server, thread):
    state = server.threads.get_state(thread)
    return server.threads.get(thread)["status"], state["next"], [asked["value"] for asked in state["interrupts"]]


def step(*updates):
    return {"updates": list(updates)}


def test_goto_runs_a_node_of_a_thread_that_is_done(server):
    thread = server.thread()
    server.runs.wait(thread, "work", input={})
    assert command(server, thread, goto="second")["log"] == ["first", "second", "second"]
    assert command(server, thread, goto=["second"], update={"tag": "!"})["log"][3:] == ["second!"]
    assert (standing(server, thread), server.statuses(thread)) == (("idle", [], []), ["success"] * 3)


def test_goto_starts_a_new_thread_anywhere(server):
    for thread in [server.thread(), None]:
        assert command(server, thread, goto="second", update={"tag": "!"})["log"] == ["second!"]


def test_goto_sends_each_input_to_a_task_of_its_own(server):
    thread = server.thread()
    sends = [{"node": "inner", "input": {"with": {"ask": [question]}}} for question in "xyz"]
    assert [asked["value"] for asked in command(server, thread, goto=sends[:2])["__interrupt__"]] == ["x", "y"]
    questions = command(server, thread, goto=sends[2])["__interrupt__"]
    answers = {asked["id"]: asked["value"].upper() for asked in questions}
    assert command(server, thread, resume=answers)["log"] == [["x", "X"], ["y", "Y"], ["z", "Z"]]


def test_goto_runs_beside_a_paused_task(server, paused):
    assert command(server, paused, goto="first")["log"] == ["first", "second", "first"]
    assert standing(server, paused) == ("interrupted", ["inner"], ["a"])


def test_goto_goes_with_an_answer_and_an_update(server, paused):
    values = command(server, paused, goto="second", resume="A", update={"with": {}, "tag": "!"})
    assert values["log"] == ["first", "second", ["a", "A"], "second!"]


def test_going_to_the_end_resolves_a_pause(server, paused):
    # As agent-chat-ui sends it.
    head = server.threads.get_state(paused)["checkpoint"]
    values = server.runs.wait(paused, "work", input={}, command={"goto": "__end__"}, checkpoint=head)
    assert (values["log"], "__interrupt__" in values) == (["first", "second"], False)
    assert standing(server, paused) == ("idle", [], [])
    assert server.runs.wait(paused, "work", input={})["log"] == ["first", "second"] * 2


def test_going_to_the_end_keeps_an_update_and_does_not_drop_an_answer(server, paused):
    copy = server.threads.copy(paused)["thread_id"]
    assert command(server, paused, goto="__end__", update={"log": ["stop"]})["log"][2:] == ["stop"]
    assert command(server, copy, goto="__end__", resume="A")["log"][2:] == [["a", "A"]]


def test_goto_forks_at_an_old_checkpoint_and_passes_a_breakpoint(server, paused):
    [before_second] = server.threads.get_history(paused, metadata={"step": 1})
    options = {"checkpoint": before_second["checkpoint"], "interrupt_before": ["first"], "interrupt_after": ["first"]}
    values = server.runs.wait(paused, "work", command={"goto": "first"}, **options)
    assert values["log"] == ["first", "first", "second"]


@pytest.mark.parametrize(
    ("goto", "says"),
    [("secnod", "did you mean `second`"), ([7], "expected a node's name"), ({"node": "first"}, "command.goto")],
)
def test_a_bad_goto_is_refused(server, paused, goto, says):
    with pytest.raises(UnprocessableEntityError, match=says):
        server.runs.create(paused, "work", command={"goto": goto})
    assert server.statuses(paused) == ["success"]


def test_goto_cannot_run_a_tool_without_its_approval(concierge):
    with pytest.raises(UnprocessableEntityError, match="`book` is a tool"):
        concierge.runs.create(None, "concierge", command={"goto": {"node": "book", "input": {"what": "all"}}})


def test_a_users_goto_runs_as_that_user(site):
    ada = site.user()
    for thread in [ada.thread(), None]:
        values = ada.runs.wait(thread, "own", command={"goto": "ask"}, context={"user": "root"})
        assert values["seen"] == [{"user": ada.name}]
    thread = ada.thread(graph_id="own", supersteps=[step({"values": {"got": 1}, "as_node": "roll"})])
    assert ada.runs.wait(thread, "own")["seen"] == [{"user": ada.name}]


@on_one_store
def test_a_run_that_goes_to_a_node_does_so_once_across_a_crash(serve, world):
    server, gate = serve(GRAPHS / "work"), unique()
    thread = server.thread()
    sent = {"goto": {"node": "second", "input": None}, "update": {"with": {"url": world.url, "gate": gate}}}
    run = server.runs.create(thread, "work", command=sent)["run_id"]
    until(lambda: world.count(f"/gate/{gate}"))
    server.kill()
    world.gate(gate).set()
    server.start()
    assert server.runs.join(thread, run)["log"] == ["second"]


def test_a_rollback_undoes_a_goto(server, world, paused):
    for thread in [paused, server.thread()]:
        before, gate = server.threads.get_state(thread), unique()
        sent = {"goto": "second", "update": {"with": {"url": world.url, "gate": gate}}}
        run = server.runs.create(thread, "work", command=sent)["run_id"]
        until(lambda gate=gate: world.count(f"/gate/{gate}"))
        server.runs.cancel(thread, run, action="rollback", wait=True)
        world.gate(gate).set()
        assert server.threads.get_state(thread) == before


def test_as_start_begins_the_graph_again(server, paused):
    server.threads.update_state(paused, {"tag": "!"}, as_node="__start__")
    assert standing(server, paused) == ("interrupted", ["first"], [])
    # `with` lasts one run, so nothing is asked this time.
    assert server.runs.wait(paused, "work")["log"] == ["first", "second", "first!", "second!"]


def test_the_first_message_is_edited_as_start_of_the_empty_checkpoint(server):
    """CopilotKit does this, with keys of its own."""
    thread = server.thread()
    server.runs.wait(thread, "chat", input={"messages": "one"})
    origin = server.threads.get_history(thread)[-1]
    values = {"messages": [], "tools": [], "ag-ui": {"tools": []}, "copilotkit": {"actions": []}}
    fork = server.threads.update_state(thread, values, as_node=origin["next"][0], checkpoint=origin["checkpoint"])
    messages = server.runs.wait(thread, "chat", input={"messages": "two"}, checkpoint=fork["checkpoint"])["messages"]
    assert [message["content"] for message in messages] == ["two", "you said two"]


def test_as_end_leaves_nothing_to_run(server, paused):
    server.threads.update_state(paused, None, as_node="__end__")
    assert (standing(server, paused), server.log_of(paused)) == (("idle", [], []), ["first", "second"])
    assert server.runs.wait(paused, "work")["log"] == ["first", "second"]


def test_as_end_of_a_subgraph_lets_its_parent_go_on(server, paused):
    server.threads.update_state(paused, {"log": ["cut"]}, as_node="__end__", checkpoint={"checkpoint_ns": "inner"})
    assert standing(server, paused) == ("interrupted", ["inner"], [])
    assert server.runs.wait(paused, "work")["log"] == ["first", "second", "cut"]


def test_as_copy_forks_and_may_edit_the_fork(server, paused):
    original = server.threads.get_state(paused)
    copied = server.threads.update_state(paused, None, as_node="__copy__")["checkpoint"]
    copy = server.threads.get_state(paused)
    assert (copy["checkpoint"], copy["metadata"]["source"]) == (copied, "fork")
    assert (copy["values"], copy["next"], copy["interrupts"]) == (original["values"], ["inner"], [])
    edits = [[{"log": ["by hand"]}, "first"]]
    server.threads.update_state(paused, edits, as_node="__copy__", checkpoint=original["checkpoint"])
    assert (server.log_of(paused)[2:], standing(server, paused)[1]) == (["by hand"], ["second"])


def test_a_refused_edit_leaves_a_new_thread_empty(server):
    thread = server.thread(graph_id="work")
    with pytest.raises(UnprocessableEntityError, match="no node `nowhere`"):
        server.threads.update_state(thread, {}, as_node="nowhere")
    assert server.threads.get_history(thread) == []


def test_supersteps_give_a_new_thread_its_history(server):
    given = {"tag": "!", "log": ["input"]}
    supersteps = [
        step({"values": given, "as_node": "__input__"}),
        step({"values": given, "as_node": "__start__"}),
        step({"values": {"log": ["1"]}, "as_node": "first"}, {"values": {"log": ["2"]}, "as_node": "second"}),
        step({"values": None, "command": {"update": {"log": ["3"]}, "goto": "second"}, "as_node": "inner"}),
    ]
    created = server.threads.create(graph_id="work", supersteps=supersteps)
    thread = created["thread_id"]
    assert (created["status"], created["values"]["log"]) == ("interrupted", ["input", "1", "2", "3"])
    history = server.threads.get_history(thread, metadata={"source": "update"})
    assert [state["next"] for state in history] == [["second"], ["inner", "second"], ["first"]]
    again = server.threads.create(thread_id=thread, if_exists="do_nothing", graph_id="work", supersteps=supersteps)
    assert again["values"] == created["values"]
    assert server.runs.wait(thread, "work")["log"][4:] == ["second!"]


@pytest.mark.parametrize(
    ("graph", "updates", "says"),
    [
        (None, [{"as_node": "first"}], "need a `graph_id`"),
        ("work", [], "one or more `updates`"),
        ("work", [{"as_node": "nowhere"}], "no node `nowhere`"),
        ("work", [{"as_node": "first"}, {"as_node": "__end__"}], "must each be made as a node"),
        ("work", [{"values": {"tag": node}, "as_node": node} for node in ["first", "second"]], "conflict on `tag`"),
        ("work", [{"command": {"resume": 1}, "as_node": "first"}], "cannot have `resume`"),
        ("work", [{"as_node": "first"}] * 101, "at most 100"),
    ],
)
def test_bad_supersteps_leave_no_thread(server, graph, updates, says):
    thread = unique()
    supersteps = [step({"values": {}, "as_node": "first"}), step(*({"values": None} | each for each in updates))]
    with pytest.raises(UnprocessableEntityError, match=says):
        server.threads.create(thread_id=thread, graph_id=graph, supersteps=supersteps)
    with pytest.raises(NotFoundError):
        server.threads.get(thread)
