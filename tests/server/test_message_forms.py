"""The forms in which front ends send messages, uploads and answers to approvals."""

import json

import pytest
from harness import GRAPHS, on_one_store

# As agent-chat-ui uploads them.
IMAGE = {"type": "image", "mimeType": "image/png", "data": "UE5H", "metadata": {"name": "a.png"}}
PDF = {"type": "file", "mimeType": "application/pdf", "data": "UERG", "metadata": {"filename": "b.pdf"}}


def said(values):
    return [(message["type"], message["content"]) for message in values["messages"]]


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("hi", [("human", "hi")]),
        (["user", "hi"], [("human", "hi")]),
        (["hi", "there"], [("human", "hi"), ("human", "there")]),
        ([["system", "be kind"], "hi"], [("system", "be kind"), ("human", "hi")]),
        ({"__overwrite__": ["human", "hi"]}, [("human", "hi")]),
    ],
)
def test_a_message_may_be_text_or_a_pair(server, written, stored):
    assert said(server.runs.wait(None, "chat", input={"messages": written}))[:-1] == stored
    thread = server.thread(graph_id="chat")
    server.threads.update_state(thread, {"messages": written})
    assert said(server.threads.get_state(thread)["values"]) == stored


@on_one_store
def test_an_upload_reaches_each_api_and_a_node_may_use_the_short_forms(serve, world):
    content = [{"type": "text", "text": "Look"}, IMAGE, PDF]
    values = serve(GRAPHS / "apis").runs.wait(None, "apis", input={"messages": [{"type": "human", "content": content}]})
    assert said(values) == [("human", content), ("ai", "sent"), ("human", "thanks")]
    image_url, pdf_url = "data:image/png;base64,UE5H", "data:application/pdf;base64,UERG"
    expected = {
        "chat/completions": [{"url": image_url}, {"filename": "b.pdf", "file_data": pdf_url}],
        "responses": [{"type": "input_image", "image_url": image_url}, {"type": "input_file", "file_data": pdf_url}],
        "messages": [{"media_type": "image/png", "data": "UE5H"}, {"media_type": "application/pdf", "data": "UERG"}],
        "GenerateContent": [{"mimeType": "image/png", "data": "UE5H"}, {"mimeType": "application/pdf", "data": "UERG"}],
    }
    for endpoint, parts in expected.items():
        [body] = [body for path, body in world.bodies.items() if path.startswith("/invalid") and endpoint in path]
        objects = []
        json.loads(body, object_hook=objects.append)
        assert all(any(part.items() <= each.items() for each in objects) for part in parts), body
        assert b"Be brief." in body and b"What is it?" in body


@pytest.mark.parametrize(
    ("decision", "outcome"),
    [
        ({"type": "approve"}, "booked tea"),
        ({"type": "edit", "edited_action": {"name": "book", "args": {"what": "cake"}}}, "booked cake"),
        ({"type": "reject", "message": "too dear"}, "too dear"),
    ],
)
def test_an_approval_is_asked_and_answered_as_agent_chat_ui_does(concierge, decision, outcome):
    thread = concierge.thread()
    [asked] = concierge.runs.wait(thread, "concierge", input={"messages": "book tea"})["__interrupt__"]
    [request], [config] = asked["value"]["action_requests"], asked["value"]["review_configs"]
    assert (request["name"], request["args"]) == ("book", {"what": "tea"})
    assert config == {"action_name": "book", "allowed_decisions": ["approve", "edit", "reject"]}
    values = concierge.runs.wait(thread, "concierge", input={}, command={"resume": {"decisions": [decision]}})
    assert outcome in values["messages"][-1]["content"]


def test_a_chat_goes_on_after_its_approval_is_marked_as_resolved(concierge):
    thread = concierge.thread()
    concierge.runs.wait(thread, "concierge", input={"messages": "book tea"})
    concierge.runs.wait(thread, "concierge", input={}, command={"goto": "__end__"})
    assert concierge.threads.get(thread)["status"] == "idle"
    values = concierge.runs.wait(thread, "concierge", input={"messages": "hi"})
    assert said(values)[-1] == ("ai", "you said hi") and "booked" not in json.dumps(values)
