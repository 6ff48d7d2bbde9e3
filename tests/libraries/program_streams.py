"""What a served agent streams, in either language. Its tool `weather` also dispatches a custom event."""

import json
import runpy

from harness import ROOT

model_events = runpy.run_path(str(ROOT / "tests/server/concierge_model.py"))["events"]
ASKED = {"messages": [{"role": "user", "content": "weather in Oslo and Rome"}]}
ANSWER = "Done: sunny in Oslo, sunny in Rome"


def answer_in_pieces(handler, request):
    handler.stream(model_events(request.json()["messages"], print))


def check_messages(events, has_metadata=True):
    """`events` has the name and data of each event of the modes `messages` and `values`."""
    _, reply, *results, answer = [data for name, data in events if name == "values"][-1]["messages"]
    growing = [data[0] for name, data in events if name == "messages/partial"]
    first = [message for message in growing if message["id"] == reply["id"]]
    cities = [[call["args"].get("city") for call in message["tool_calls"]] for message in first]
    assert ["Os"] in cities and ["Oslo", "Ro"] in cities
    for streamed, stored in [(first[-1], reply), (growing[-1], answer)]:
        assert [streamed[it] for it in ("type", "id", "content", "tool_calls")] == [
            stored[it] for it in ("type", "id", "content", "tool_calls")
        ]
        assert streamed["usage_metadata"]["total_tokens"] == stored["usage_metadata"]["total_tokens"] == 10
        for message in [streamed, stored] if has_metadata else []:
            assert message["response_metadata"]["model_name"] == "concierge-1"
            assert message["response_metadata"]["finish_reason"] == ("stop" if stored is answer else "tool_calls")
    whole = [data[0]["content"] for name, data in events if name == "messages/complete"]
    assert sorted(whole) == [result["content"] for result in results] and answer["content"] == ANSWER


def check_events(events, model_node):
    """The same for the mode `events`."""
    events = [data for name, data in events if name == "events"]

    def of(kind):
        return [event for event in events if event["event"] == kind]

    starts, ends = of("on_chat_model_start"), of("on_chat_model_end")
    assert [it["run_id"] for it in starts] == [it["run_id"] for it in ends] and len(starts) == 2
    assert starts[0]["name"].startswith("ChatOpenAI") and starts[0]["metadata"]["langgraph_node"] == model_node
    assert starts[0]["data"]["input"]["messages"][0][-1]["content"] == "weather in Oslo and Rome"
    assert ends[1]["data"]["output"]["content"] == ANSWER
    chunks = [it["data"]["chunk"] for it in of("on_chat_model_stream") if it["run_id"] == starts[0]["run_id"]]
    pieces = [piece for chunk in chunks for piece in chunk["tool_call_chunks"]]
    assert json.loads("".join(piece["args"] for piece in pieces if piece["index"] == 1)) == {"city": "Rome"}
    ran = sorted((it["data"]["input"]["city"], it["data"]["output"]["content"]) for it in of("on_tool_end"))
    assert ran == [("Oslo", "sunny in Oslo"), ("Rome", "sunny in Rome")]
    assert sorted((it["name"], it["data"]["city"]) for it in of("on_custom_event")) == [
        ("looked", "Oslo"),
        ("looked", "Rome"),
    ]
