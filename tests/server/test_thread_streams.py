"""Streams of a whole thread: `threads.join_stream`, and the commands and events protocol."""

import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import GRAPHS, PATIENCE, held_run, on_one_store, unique, until

CHANNELS = ["values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "tasks", "custom"]
ENDS = {"completed", "failed", "interrupted"}


@contextmanager
def opened(server, method, path, **request):
    """Gives a stream's events as (name, id, data), once the server has sent its headers."""

    def events(lines):
        fields = {}
        for line in lines:
            name, _, value = line.partition(": ")
            fields[name] = value
            if not line and "data" in fields:
                yield fields["event"], fields.get("id"), json.loads(fields["data"])
                fields = {}

    with server.http.stream(method, path, **request) as reply:
        assert reply.status_code == 200, reply.read()
        yield events(reply.iter_lines())


def joined(server, thread, last_id=None, **params):
    headers = {"last-event-id": last_id} if last_id else {}
    return opened(server, "GET", f"/threads/{thread}/stream", params=params, headers=headers)


@contextmanager
def subscribed(server, thread, channels=CHANNELS, **body):
    with opened(server, "POST", f"/threads/{thread}/stream/events", json={"channels": channels, **body}) as events:
        yield (data for _, _, data in events)


def up_to(events, is_last):
    taken = []
    for event in events:
        taken.append(event)
        if is_last(event):
            return taken
    raise AssertionError(f"the stream ended after {taken}")


def one_run(parts):
    return up_to(parts, lambda part: part[2].get("status") == "run_done")


def to_end(events):
    """The protocol's events up to the end of a run."""
    return up_to(events, lambda it: status(it) in ENDS and not it["params"]["namespace"])


def status(event):
    return event["params"]["data"]["event"] if event["method"] == "lifecycle" else None


def data_of(events, method):
    return [event["params"]["data"] for event in events if event["method"] == method]


def command(server, thread, method, **params):
    return server.http.post(f"/threads/{thread}/commands", json={"id": 7, "method": method, "params": params}).json()


def start(server, thread, graph="work", **values):
    reply = command(server, thread, "run.start", assistant_id=graph, input=values)
    assert (reply["type"], reply["id"]) == ("success", 7), reply
    return reply


def said(text):
    return {"messages": [{"type": "human", "content": text}]}


def test_a_joined_stream_goes_from_run_to_run_and_resumes(server):
    thread = server.thread()
    server.runs.wait(thread, "work", input={"tag": "0"})
    with joined(server, thread) as parts:
        first = server.runs.create(thread, "work", input={"tag": "1"}, stream_mode="updates")["run_id"]
        streamed = one_run(parts)
        server.runs.wait(thread, "work", input={"tag": "2"})
        waited = one_run(parts)
        server.runs.create(thread, "work", input={"with": {"fail": True}}, stream_mode="custom")
        failed = one_run(parts)
    assert [part[0] for part in streamed] == ["metadata", "updates", "updates", "updates", "metadata"]
    assert (streamed[0][2]["run_id"], streamed[-1][2]) == (first, {"status": "run_done", "run_id": first})
    assert [part[0] for part in waited] == ["metadata", "values", "metadata"]
    assert waited[1][2]["log"][-1] == "second2"
    assert [part[0] for part in failed] == ["metadata", "custom", "error", "metadata"]

    everything = [(name, data) for name, _, data in streamed + waited + failed]
    for last_id, skipped in [("-", 0), (streamed[1][1], 2), (streamed[-1][1], len(streamed))]:
        parts = server.threads.join_stream(thread, last_event_id=last_id)
        assert [(part.event, part.data) for _, part in zip(everything[skipped:], parts)] == everything[skipped:]
        parts.close()


def test_a_joined_stream_has_lifecycles_and_edits(server):
    thread = server.thread()
    with joined(server, thread, stream_mode=["lifecycle", "state_update"]) as parts:
        server.runs.create(thread, "work", input={})
        assert [part[0] for part in one_run(parts)] == ["metadata", "metadata"]
        for tag in "ab":
            server.threads.update_state(thread, {"log": [tag]})
        for tag in "ab":
            name, _, data = next(parts)
            assert (name, data["thread_id"], data["state"]["values"]["log"][-1]) == ("state_update", thread, tag)
    assert server.http.get(f"/threads/{thread}/stream?stream_modes=lifecycle,nope").status_code == 422
    assert server.http.get(f"/threads/{unique()}/stream").status_code == 404


def test_a_follower_outlasts_rollbacks_deletions_and_scheduled_runs(server, world):
    thread = server.thread()
    server.runs.wait(thread, "work", input={})
    with joined(server, thread, stream_mode="lifecycle") as parts:

        def next_run():
            return one_run(parts)[-1][2]["run_id"]

        later = server.runs.create(thread, "work", input={}, after_seconds=3600)["run_id"]
        held, gate = held_run(server, world, thread)
        assert next(parts)[2]["run_id"] == held
        server.runs.cancel(thread, held, action="rollback")
        gate.set()
        assert next_run() == held
        for _ in range(2):
            run = server.runs.create(thread, "work", input={})["run_id"]
            assert next_run() == run
            server.runs.delete(thread, run)
        server.runs.cancel(thread, later)
        assert next_run() == later


def test_a_subscription_has_subgraphs_questions_and_their_answers(server):
    thread = unique()
    with subscribed(server, thread) as events:
        start(server, thread, **{"with": {"ask": ["a", "b"]}})
        paused = to_end(events)
        asked = data_of(paused, "input.requested")
        assert sorted(question["payload"] for question in asked) == ["a", "b"]
        responses = [{"interrupt_id": it["interrupt_id"], "response": it["payload"].upper()} for it in asked]
        barrier = command(server, thread, "input.respond", responses=responses)["meta"]["applied_through_seq"]
        resumed = to_end(events)

    def lifecycle(events):
        return [(it["params"]["data"]["graph_name"], status(it)) for it in events if status(it)]

    begun = [("work", "running"), ("inner", "started")]
    assert lifecycle(paused) == [*begun, ("inner", "interrupted"), ("work", "interrupted")]
    assert lifecycle(resumed) == [*begun, ("inner", "completed"), ("work", "completed")]
    assert data_of(paused, "custom") == [{"payload": {"from": "first"}}]
    assert data_of(paused, "updates")[0] == {"node": "first", "values": {"log": ["first"]}}
    assert not any("__interrupt__" in values for values in data_of(paused, "values"))
    assert data_of(resumed, "values")[-1]["log"] == ["first", "second", ["a", "A"], ["b", "B"]]
    assert data_of(resumed, "checkpoints")[-1]["id"] == server.threads.get_state(thread)["checkpoint_id"]
    seqs = [event["seq"] for event in paused + resumed]
    assert seqs == sorted(set(seqs)) and paused[-1]["seq"] <= barrier < resumed[0]["seq"]
    again = command(server, thread, "input.respond", **responses[0])
    assert (again["type"], again["error"]) == ("error", "no_such_interrupt")

    # Any other connection gets the very same events: those of the latest run, or all that follow `since`.
    with subscribed(server, thread) as events:
        assert to_end(events) == resumed
    for index in [0, 3, len(paused) - 2]:
        with subscribed(server, thread, since=paused[index]["seq"]) as events:
            assert to_end(events) + to_end(events) == paused[index + 1 :] + resumed
    inner = [it for it in resumed if it["params"]["namespace"] and it["method"] in ("updates", "lifecycle")]
    with subscribed(server, thread, ["updates", "lifecycle"], namespaces=[["inner"]]) as events:
        assert [next(events) for _ in inner] == inner
    with subscribed(server, thread, namespaces=[[]], depth=0) as events:
        assert to_end(events) == [event for event in resumed if not event["params"]["namespace"]]


def test_input_to_a_paused_thread_is_an_answer_unless_it_writes_the_state(server):
    thread = unique()
    with subscribed(server, thread) as events:
        start(server, thread, "chat", **said("book Friday"))
        assert status(to_end(events)[-1]) == "interrupted"
        start(server, thread, "chat", **said("book Monday instead"))
        assert data_of(to_end(events), "input.requested")[0]["payload"] == {"approve": "book Monday instead"}
        misspelt = command(server, thread, "run.start", assistant_id="chat", input={"message": "no, stop"})
        assert "did you mean `messages`" in misspelt["message"]
        command(server, thread, "run.start", assistant_id="chat", input=True)
        contents = [message["content"] for message in data_of(to_end(events), "values")[-1]["messages"]]
    assert [it for it in contents if it.startswith("done")] == ["done: book Monday instead"]


def test_an_answer_keeps_the_context_and_outlasts_the_assistant(site):
    ada, thread = site.user(), unique()
    assistant = ada.assistants.create("own", context={"tone": "dry"})["assistant_id"]
    started = command(ada, thread, "run.start", assistant_id=assistant, input={"do": {"ask": "?"}}, context={"n": 1})
    [asked] = ada.runs.join(thread, started["result"]["run_id"])["__interrupt__"]
    ada.assistants.delete(assistant)
    answered = command(ada, thread, "input.respond", interrupt_id=asked["id"], response=True)
    assert ada.runs.join(thread, answered["result"]["run_id"])["seen"][-1] == {"tone": "dry", "n": 1, "user": ada.name}


def test_runs_that_no_command_started_fail_and_are_cancelled(server, world):
    thread = server.thread()
    with subscribed(server, thread) as events:
        server.runs.wait(thread, "work", input={"with": {"ask": ["a"]}})
        assert [it["method"] for it in to_end(events)] == ["lifecycle", "values", "input.requested", "lifecycle"]
        server.runs.create(thread, "work", input={"with": {"fail": True}})
        [end] = data_of(to_end(events)[-1:], "lifecycle")
        assert end["event"] == "failed" and "out of kettles" in end["error"]
        run, gate = held_run(server, world, thread)
        server.runs.cancel(thread, run)
        gate.set()
        assert status(to_end(events)[-1]) == "interrupted"


@pytest.mark.parametrize(
    ("method", "params", "code", "message"),
    [
        ("run.begin", {}, "unknown_command", "no command `run.begin`"),
        ("state.get", {}, "not_supported", "use GET /threads/ID/state"),
        ("run.start", {}, "invalid_argument", "assistant_id"),
        ("run.start", {"assistant_id": "wrok", "input": {}}, "invalid_argument", "`work`"),
        ("run.start", {"assistant_id": "work", "input": {}, "config": 1}, "invalid_argument", "`config`"),
        ("input.respond", {"responses": []}, "invalid_argument", "`interrupt_id`"),
        ("input.respond", {"interrupt_id": "x", "response": 1}, "invalid_argument", "there is no thread"),
    ],
)
def test_a_bad_command_is_told_why(server, method, params, code, message):
    reply = command(server, unique(), method, **params)
    assert (reply["type"], reply["id"], reply["error"]) == ("error", 7, code)
    assert message in reply["message"]


def test_a_bad_subscription_is_refused(server):
    for body, message in [
        ({}, "at least one channel"),
        ({"channels": ["message"]}, "`messages`"),
        ({"channels": ["values"], "since": -1}, "`since`"),
        ({"channels": ["values"] * 1001}, "at most 1000"),
    ]:
        reply = server.http.post(f"/threads/{unique()}/stream/events", json=body)
        assert reply.status_code == 422 and message in reply.json()["detail"]


def test_tool_calls_stream_in_pieces(concierge):
    thread = unique()
    start(concierge, thread, "concierge", **said("weather in Oslo and Atlantis"))
    with subscribed(concierge, thread) as events:
        events = to_end(events)
    pieces = data_of(events, "messages")
    reply = [piece for piece in pieces if piece["id"] == pieces[0]["id"]]
    deltas = [piece["delta"] for piece in reply if "delta" in piece]
    assert [delta.get("text") or delta["fields"]["args"] for delta in deltas] == [
        *["Let me ", "look."],
        *['{"city": "Os', '{"city": "Oslo"}', '{"city": "Atlant', '{"city": "Atlantis"}'],
    ]
    blocks = [piece["content"] for piece in reply if piece["event"] == "content-block-finish"]
    assert [it.get("text") or it["args"] for it in blocks] == ["Let me look.", {"city": "Oslo"}, {"city": "Atlantis"}]
    assert (reply[-1]["reason"], reply[-1]["usage"]["total_tokens"]) == ("tool_calls", 10)
    stages = {
        call["args"]["city"]: [it["event"] for it in data_of(events, "tools") if it["tool_call_id"] == call["id"]]
        for call in blocks[1:]
    }
    assert stages == {"Oslo": ["tool-started", "tool-finished"], "Atlantis": ["tool-started", "tool-error"]}


def test_the_python_sdk_chats_over_several_turns(concierge):
    with concierge.threads.stream(assistant_id="concierge") as thread:
        thread.run.start(input=said("weather in Oslo and Rome"))
        replies = [message.output for message in thread.messages]
        assert [reply.text for reply in replies] == ["Let me look.", "Done: sunny in Oslo, sunny in Rome"]
        assert [call["args"] for call in replies[0].tool_calls] == [{"city": "Oslo"}, {"city": "Rome"}]
        assert len(thread.output["messages"]) == 5

    with concierge.threads.stream(thread.thread_id, assistant_id="concierge") as thread:
        thread.run.start(input=said("book Friday"))
        [question] = until(lambda: thread.interrupts)
        assert question["value"]["action_requests"][0]["name"] == "book"
        thread.run.respond(True)
        assert [(call.name, call.output["content"]) for call in thread.tool_calls] == [("book", "booked Friday")]
        assert thread.output["messages"][-1]["content"] == "Done: booked Friday"


def test_the_python_sdk_finds_subgraphs(server):
    with server.threads.stream(assistant_id="work") as thread:
        thread.run.start(input={})
        assert [(it.graph_name, it.status) for it in list(thread.subgraphs)] == [("inner", "completed")]


def test_a_user_gets_no_events_of_another(site):
    ada, bob, thread = site.user(), site.user(), unique()
    with subscribed(bob, thread) as events, subscribed(ada, thread) as own:
        start(ada, thread, "own", do={"ask": "secret"})
        [question] = data_of(to_end(own), "input.requested")
        ada.runs.wait(thread, "own", input={"do": {"ask": "secret"}})
        to_end(own)
        for refused in [
            command(bob, thread, "run.start", assistant_id="own", input={}),
            command(bob, thread, "input.respond", interrupt_id=question["interrupt_id"], response=True),
        ]:
            assert "there is no thread" in refused["message"]
        with subscribed(bob, thread, since=0) as replayed:
            # The name becomes Bob's, so that his streams have an end to read up to.
            ada.threads.delete(thread)
            run = start(bob, thread, "own", do={})["result"]["run_id"]
            for stream in [events, replayed]:
                assert all(run in event["event_id"] for event in to_end(stream))


@on_one_store
def test_clients_come_back_after_a_restart(serve, world):
    server, gate = serve(GRAPHS / "work"), unique()
    thread = server.thread()
    start(server, thread, **{"with": {"url": world.url, "gate": gate, "ask": ["a"]}})
    with subscribed(server, thread) as events:
        seen = up_to(events, lambda event: event["method"] == "updates")
        server.kill()
    world.gate(gate).set()
    server.start()
    with subscribed(server, thread, since=seen[-1]["seq"]) as events:
        [question] = data_of(to_end(events), "input.requested")
        # An idle stream does not hold the server up.
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(10) == 0
    server.kill()
    server.start()
    with subscribed(server, thread) as events:
        summary = to_end(events)
    assert data_of(summary, "input.requested") == [question]
    assert data_of(summary, "values")[0]["log"] == ["first", "second"]


def test_the_examples_of_the_docs_run(concierge):
    page = (Path(__file__).parents[2] / "docs" / "thread-streams.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    code = code.replace("http://127.0.0.1:2024", concierge.url).replace('"agent"', '"concierge"')
    ran = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, timeout=PATIENCE, check=True)
    lines = ran.stdout.splitlines()
    assert lines[:2] == ["you said Hello", "2"] and lines[2] == "metadata" and "values" in lines
