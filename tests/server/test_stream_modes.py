"""The modes `messages`, `events`, `debug` and `tools`, and tool calls in pieces."""

import json
from pathlib import Path

USAGE = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}


def chat(server, text, *modes):
    """The events of one turn, and the messages that it leaves."""
    thread = server.thread()
    parts = list(server.runs.stream(thread, "concierge", input={"messages": [("user", text)]}, stream_mode=modes))
    return parts[1:], server.threads.get_state(thread)["values"]["messages"]


def test_tool_calls_come_in_pieces_that_add_up_to_the_stored_message(concierge):
    parts, (_, reply, *_) = chat(concierge, "weather in Oslo and Rome", "messages-tuple")
    *chunks, last = [part.data[0] for part in parts if part.data[0]["id"] == reply["id"]]
    pieces = [piece for chunk in [*chunks, last] for piece in chunk["tool_call_chunks"]]
    assert [piece["index"] for piece in pieces] == [0, 0, 0, 1, 1, 1]
    for (start, *rest), call in zip([pieces[:3], pieces[3:]], reply["tool_calls"], strict=True):
        assert (start["id"], start["name"]) == (call["id"], "weather")
        assert json.loads("".join(piece["args"] for piece in rest)) == call["args"]
    assert last["chunk_position"] == "last"
    for message in [last, reply]:
        assert message["response_metadata"] == {"finish_reason": "tool_calls", "model_name": "concierge-1"}
        assert message["usage_metadata"] == USAGE


def test_a_reply_without_text_keeps_the_id_that_it_streamed_under(concierge):
    parts, (_, reply) = chat(concierge, "book Friday", "messages-tuple")
    assert {(part.data[0]["type"], part.data[0]["id"]) for part in parts} == {("AIMessageChunk", reply["id"])}


def test_messages_grow_until_they_are_whole(concierge):
    parts, (_, reply, result, answer) = chat(concierge, "weather in Oslo", "messages")
    names = [part.event.removeprefix("messages/") for part in parts]
    assert names == ["metadata", *["partial"] * 6, "metadata", "complete", "metadata", *["partial"] * 3]
    assert parts[0].data[reply["id"]]["metadata"]["langgraph_node"] == "assistant"
    growing = [part.data[0] for part in parts[1:7]]
    assert [message["content"] for message in growing[:3]] == ["Let me ", "Let me look.", "Let me look."]
    assert [it["tool_calls"][0]["args"] for it in growing[2:5]] == [{}, {"city": "Os"}, {"city": "Oslo"}]
    assert parts[8].data == [result]
    for streamed, stored in [(growing[-1], reply), (parts[-1].data[0], answer)]:
        assert streamed == {name: stored[name] for name in stored.keys() - {"finish_reason"}}


def test_a_long_message_is_not_sent_again_with_every_piece(concierge):
    cities = [f"City{number}" for number in range(100)]
    parts, (_, reply, *_) = chat(concierge, f"weather in {' and '.join(cities)}", "messages")
    growing = [it.data[0] for it in parts if it.event == "messages/partial" and it.data[0]["id"] == reply["id"]]
    assert len(growing) < 200 and growing[-1]["tool_calls"] == reply["tool_calls"]


def test_tools_start_and_end_or_fail(concierge):
    parts, (_, reply, result, *_) = chat(concierge, "weather in Oslo and Atlantis", "tools")
    good, bad = [[it.data for it in parts if it.data["toolCallId"] == call["id"]] for call in reply["tool_calls"]]
    named = {"toolCallId": result["tool_call_id"], "name": "weather"}
    assert good == [
        {"event": "on_tool_start", **named, "input": {"city": "Oslo"}},
        {"event": "on_tool_end", **named, "output": result},
    ]
    assert [event["event"] for event in bad] == ["on_tool_start", "on_tool_error"]
    assert "no such city" in bad[1]["error"] and "\n" not in bad[1]["error"]


def test_events_nest_models_and_tools_in_nodes(concierge):
    parts, messages = chat(concierge, "weather in Oslo", "events")
    events = [part.data for part in parts if not part.data["event"].endswith("_stream")]

    def around(kind, name, *inside):
        return [(f"on_{kind}_start", name), *inside, (f"on_{kind}_end", name)]

    turn = around("chain", "assistant", *around("chat_model", "chat"))
    tool = around("chain", "weather", *around("tool", "weather"))
    assert [(it["event"], it["name"]) for it in events] == around("chain", "concierge", *turn, *tool, *turn)
    graph, node, model, model_end, *_ = events
    assert model["parent_ids"] == [graph["run_id"], node["run_id"]]
    assert (model["metadata"]["langgraph_node"], model["metadata"]["run_id"]) == ("assistant", graph["run_id"])
    assert (node["data"]["input"]["messages"], model_end["data"]["output"]) == (messages[:1], messages[1])
    assert events[-1]["data"]["output"] == {"messages": messages}


def test_events_include_subgraphs_that_other_modes_leave_out(server):
    parts = list(server.runs.stream(None, "work", input={"with": {"ask": ["a"]}}, stream_mode=["events", "tasks"]))
    assert {part.event for part in parts} == {"metadata", "events", "tasks"}
    [ask] = [part.data for part in parts if part.data.get("name") == "ask"]
    assert (ask["event"], ask["data"]["input"], len(ask["parent_ids"])) == ("on_chain_start", "a", 2)
    assert [it.split(":")[0] for it in ask["metadata"]["langgraph_checkpoint_ns"].split("|")] == ["inner", "ask"]


def test_debug_wraps_tasks_and_checkpoints(server):
    parts = list(server.runs.stream(None, "work", input={}, stream_mode=["debug", "tasks", "checkpoints"]))[1:]
    debug = [part.data for part in parts if part.event == "debug"]
    assert [event["payload"] for event in debug] == [part.data for part in parts if part.event != "debug"]
    steps = [(event["type"], event["step"]) for event in debug[:4]]
    assert steps == [("checkpoint", 0), ("task", 1), ("task_result", 1), ("checkpoint", 1)]
    assert all(it["step"] == it["payload"]["metadata"]["step"] for it in debug if it["type"] == "checkpoint")
    alone = list(server.runs.stream(None, "work", input={}, stream_mode="debug"))[1:]
    assert [part.data["type"] for part in alone] == [event["type"] for event in debug]


def test_the_example_in_the_docs_runs(concierge, capsys):
    page = (Path(__file__).parents[2] / "docs/streaming.md").read_text()
    exec(page.split("```python")[1].split("```")[0].replace("http://127.0.0.1:2024", concierge.url), {})  # noqa: S102
    printed = "Let me look.\n[on_tool_start weather]\n\n[on_tool_end weather]\nDone: sunny in Oslo"
    assert capsys.readouterr().out == printed
