"""Conversations, through the Python SDK."""

import json

from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def texts(values):
    return [message["content"] for message in values["messages"]]


def test_turns_add_up_and_messages_are_langchains(server):
    thread = server.thread()
    server.runs.wait(thread, "chat", input={"messages": [HumanMessage("one")]})
    server.runs.wait(thread, "chat", input={"messages": [("user", "two")]})
    values = server.runs.wait(thread, "chat", input={"messages": "three"})
    assert texts(values) == ["one", "you said one", "two", "you said two", "three", "you said three"]
    assert [type(message) for message in convert_to_messages(values["messages"])] == [HumanMessage, AIMessage] * 3
    assert server.threads.get(thread)["values"] == values


def test_tokens_stream_under_the_id_that_the_reply_keeps(server):
    parts = list(server.runs.stream(None, "chat", input=say("hi"), stream_mode=["messages-tuple", "values"]))
    chunks = [part.data for part in parts if part.event == "messages"]
    assert [chunk["content"] for chunk, _ in chunks] == ["you ", "said ", "hi", ""]
    assert {(chunk["type"], about["langgraph_node"]) for chunk, about in chunks} == {("AIMessageChunk", "reply")}
    assert {chunk["id"] for chunk, _ in chunks} == {parts[-1].data["messages"][-1]["id"]}


def test_tool_calls_change_shape_both_ways(server, world):
    thread = server.thread()
    reply = server.runs.wait(thread, "chat", input=say("use a tool"))["messages"][-1]
    assert reply["tool_calls"] == [{"name": "add", "args": {"x": 1}, "id": "c1", "type": "tool_call"}]
    server.runs.wait(
        thread, "chat", input={"messages": [reply, {"type": "tool", "tool_call_id": "c1", "content": "2"}]}
    )
    _, call, result = json.loads(world.bodies["/v1/chat/completions"])["messages"]
    assert call["tool_calls"] == [{"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"x":1}'}}]
    assert result == {"role": "tool", "tool_call_id": "c1", "content": "2"}


def test_a_pause_shows_everywhere_and_is_answered(server):
    thread = server.thread()
    [asked] = server.runs.wait(thread, "chat", input=say("book Friday"))["__interrupt__"]
    assert asked["value"] == {"approve": "book Friday"}
    state, record = server.threads.get_state(thread), server.threads.get(thread)
    assert (state["next"], state["interrupts"], state["tasks"][0]["interrupts"]) == (["approve"], [asked], [asked])
    assert (record["status"], record["interrupts"]) == ("interrupted", {state["tasks"][0]["id"]: [asked]})
    assert texts(server.runs.wait(thread, "chat", command={"resume": False}))[-1] == "dropped"
    assert (server.threads.get(thread)["status"], server.statuses(thread)) == ("idle", ["success", "success"])


def test_an_edit_during_a_pause_changes_what_is_asked(server):
    thread = server.thread()
    wish = server.runs.wait(thread, "chat", input=say("book Wednesday"))["messages"][0]
    server.threads.update_state(thread, {"messages": [{**wish, "content": "book Friday"}]})
    assert server.runs.wait(thread, "chat")["__interrupt__"][0]["value"] == {"approve": "book Friday"}
    assert texts(server.runs.wait(thread, "chat", command={"resume": True}))[::2] == [
        "book Friday",
        "done: book Friday",
    ]


def test_forks_from_any_checkpoint_share_one_history(server):
    thread = server.thread()
    server.runs.wait(thread, "chat", input=say("one"))
    server.runs.wait(thread, "chat", input=say("two"))
    history = server.threads.get_history(thread)
    assert [state["metadata"]["step"] for state in history] == [5, 4, 3, 2, 1, 0, -1]
    assert [state["parent_checkpoint"] for state in history] == [state["checkpoint"] for state in history[1:]] + [None]
    assert server.threads.get_history(thread, limit=2, before=history[0]["checkpoint_id"]) == history[1:3]

    forked = server.runs.wait(thread, "chat", input=say("other"), checkpoint=history[3]["checkpoint"])
    assert texts(forked) == ["one", "you said one", "other", "you said other"]
    anew = server.runs.wait(thread, "chat", input=say("anew"), checkpoint=history[-1]["checkpoint"])
    assert texts(anew) == ["anew", "you said anew"]
    first = history[5]["values"]["messages"][0]
    edit = server.threads.update_state(
        thread, {"messages": {**first, "content": "1"}}, checkpoint=history[5]["checkpoint"]
    )
    assert texts(server.runs.wait(thread, "chat", checkpoint=edit["checkpoint"])) == ["1", "you said 1"]

    assert server.threads.get_state(thread, checkpoint=history[0]["checkpoint"])["values"] == history[0]["values"]
    ids = [state["checkpoint_id"] for state in server.threads.get_history(thread, limit=100)]
    assert len(ids) > 10 and ids == sorted(ids, reverse=True)
    assert [state["checkpoint_id"] for state in server.threads.get_history(thread, limit=3, before=ids[1])] == ids[2:5]
    assert len(server.threads.get_history(thread, limit=2, metadata={"source": "input"})) == 2
