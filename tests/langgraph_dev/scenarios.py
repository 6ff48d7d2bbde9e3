"""Calls of the Python SDK. Each scenario yields a name and what a server gave, and runs on both servers."""

import time
import uuid

from langgraph_sdk.errors import APIStatusError

SCENARIOS = {}
MODES = ["values", "updates", "custom", "tasks", "checkpoints", "debug", "events"]
CHAT_MODES = ["values", "updates", "messages", "messages-tuple", "events"]
PLAIN, ASKING, SLOW, FAILING = ({"topic": topic} for topic in ["plain", "ask", "slow", "fail"])
YEARLY = "0 0 1 1 *"


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def new_id():
    return str(uuid.uuid4())


def status_of(call, *arguments, **options):
    """The status with which the call is refused."""
    try:
        call(*arguments, **options)
    except APIStatusError as error:
        return error.status_code
    return "accepted"


def thread_after(client, *inputs, graph="flow", **options):
    thread = client.threads.create(**options)["thread_id"]
    for each in inputs:
        client.runs.wait(thread, graph, input=each)
    return thread


def events(parts):
    return [{"event": part.event, "data": part.data} for part in parts]


def said(text):
    return {"messages": [{"role": "user", "content": text}]}


def until_running(client, thread, run):
    """Waits until the run is in the slow node."""
    while client.threads.get_state(thread)["next"] != ["second"]:
        assert client.runs.get(thread, run)["status"] in ("pending", "running")
        time.sleep(0.05)


@scenario
def default_assistants(client):
    [found] = client.assistants.search(graph_id="flow", metadata={"created_by": "system"})
    assistant = found["assistant_id"]
    yield "assistant", client.assistants.get(assistant)
    yield "graph", client.assistants.get_graph(assistant)
    yield "graph", client.assistants.get_graph(assistant, xray=True)
    yield "schemas", client.assistants.get_schemas(assistant)
    yield "subgraphs", client.assistants.get_subgraphs(assistant, recurse=True)
    yield "status", status_of(client.assistants.get, new_id())


@scenario
def stored_assistants(client):
    tag = {"tag": new_id()}
    created = client.assistants.create("flow", name="French", context={"greeting": "bonjour"}, metadata=tag)
    assistant = created["assistant_id"]
    yield "assistant", created
    yield "status", status_of(client.assistants.create, "flow", assistant_id=assistant)
    yield "assistant", client.assistants.create("flow", assistant_id=assistant, if_exists="do_nothing")
    yield "status", status_of(client.assistants.create, "nowhere")
    yield "values", client.runs.wait(None, assistant, input=PLAIN)
    yield "assistant", client.assistants.update(assistant, context={"greeting": "salut"}, metadata={"more": 1})
    yield "values", client.runs.wait(None, assistant, input=PLAIN)
    yield "values", client.runs.wait(None, assistant, input=PLAIN, context={"greeting": "coucou"})
    yield "versions", client.assistants.get_versions(assistant)
    yield "assistants", client.assistants.search(metadata=tag, name="fren")
    yield "assistants", client.assistants.search(metadata=tag, select=["name", "version"])
    yield "page", client.assistants.search(metadata=tag, select=["name"], limit=1, response_format="object")
    yield "count", client.assistants.count(metadata=tag)
    yield "reverted", client.assistants.set_latest(assistant, 1)
    thread = thread_after(client, PLAIN, graph=assistant)
    yield "deleted", client.assistants.delete(assistant, delete_threads=True)
    yield "status", status_of(client.assistants.get, assistant)
    yield "status", status_of(client.threads.get, thread)


@scenario
def threads(client):
    tag = {"tag": new_id()}
    created = client.threads.create(metadata=tag)
    thread = created["thread_id"]
    yield "thread", created
    yield "state", client.threads.get_state(thread)
    yield "history", client.threads.get_history(thread)
    yield "status", status_of(client.threads.create, thread_id=thread)
    yield "thread", client.threads.create(thread_id=thread, if_exists="do_nothing")
    client.runs.wait(thread, "flow", input=PLAIN)
    yield "thread", client.threads.get(thread)
    yield "thread", client.threads.update(thread, metadata={"more": 1})
    yield "nothing", client.threads.update(thread, metadata={"more": 2}, return_minimal=True)
    copy = client.threads.copy(thread)
    yield "thread", copy
    yield "values", client.runs.wait(copy["thread_id"], "flow", input={"topic": "other"}, interrupt_before=["second"])
    yield "threads", client.threads.search(metadata=tag, sort_by="created_at", sort_order="asc")
    yield "threads", client.threads.search(metadata=tag, values={"topic": "plain"}, select=["thread_id", "status"])
    yield "threads", client.threads.search(ids=[thread], select=["thread_id"], extract={"last": "values.log[-1]"})
    yield "count", client.threads.count(metadata=tag, status="interrupted")
    yield "deleted", client.threads.delete(thread)
    yield "status", status_of(client.threads.get, thread)
    yield "pruned", client.threads.prune([copy["thread_id"]])
    yield "count", client.threads.count(metadata=tag)


@scenario
def history_and_forks(client):
    thread = thread_after(client)
    client.runs.wait(thread, "flow", input=PLAIN, metadata={"by": "test"})
    yield "state", client.threads.get_state(thread)
    history = client.threads.get_history(thread)
    yield "history", history
    yield "history", client.threads.get_history(thread, limit=1, before={"configurable": history[0]["checkpoint"]})
    middle = history[1]["checkpoint"]
    yield "old_state", client.threads.get_state(thread, checkpoint=middle)
    yield "old_state", client.threads.get_state(thread, checkpoint_id=middle["checkpoint_id"])
    yield "values", client.runs.wait(thread, "flow", checkpoint=middle)
    edited = client.threads.update_state(thread, {"log": ["edit"]}, as_node="first", checkpoint=middle)
    yield "edited", edited
    yield "forked", client.threads.get_state(thread)
    yield "values", client.runs.wait(thread, "flow", checkpoint=edited["checkpoint"])


@scenario
def steering(client):
    thread = thread_after(client, PLAIN)
    yield "values", client.runs.wait(thread, "flow", command={"goto": "second", "update": {"log": ["update"]}})
    for values, node in [({"topic": "again"}, "__start__"), (None, "__copy__"), (None, "__end__")]:
        client.threads.update_state(thread, values, as_node=node)
        yield "state", client.threads.get_state(thread)
    steps = [{"updates": [{"values": PLAIN, "as_node": node}]} for node in ["__start__", "first"]]
    thread = client.threads.create(graph_id="flow", supersteps=steps)["thread_id"]
    yield "state", client.threads.get_state(thread)
    yield "values", client.runs.wait(thread, "flow")
    thread = thread_after(client)
    yield "values", client.runs.wait(thread, "flow", input=PLAIN, interrupt_before=["second"])
    yield "thread", client.threads.get(thread)
    yield "values", client.runs.wait(thread, "flow")


@scenario
def a_pause_in_a_subgraph(client):
    thread = thread_after(client)
    options = {"stream_mode": ["updates", "values"], "stream_subgraphs": True}
    yield "stream", events(client.runs.stream(thread, "flow", input=ASKING, **options))
    yield "thread", client.threads.get(thread)
    state = client.threads.get_state(thread)
    yield "state", state
    yield "state", client.threads.get_state(thread, subgraphs=True)
    yield "history", client.threads.get_history(thread, checkpoint=state["tasks"][0]["checkpoint"])
    answer = {"resume": {state["interrupts"][0]["id"]: "yes"}}
    yield "stream", events(client.runs.stream(thread, "flow", input={}, command=answer, **options))
    yield "thread", client.threads.get(thread)


@scenario
def runs(client):
    thread = thread_after(client)
    created = client.runs.create(thread, "flow", input=PLAIN, metadata={"by": "test"}, after_seconds=1)
    run = created["run_id"]
    yield "run", created
    yield "values", client.runs.join(thread, run)
    yield "run", client.runs.get(thread, run)
    yield "runs", client.runs.list(thread, select=["run_id", "status"])
    yield "status", status_of(client.runs.cancel, thread, run)
    yield "deleted", client.runs.delete(thread, run)
    yield "status", status_of(client.runs.get, thread, run)
    yield "status", status_of(client.runs.create, new_id(), "flow", input=PLAIN)
    yield "no_assistant", status_of(client.runs.create, thread, "nowhere", input=PLAIN)
    yield "values", client.runs.wait(new_id(), "flow", input=PLAIN | {"tools": []}, if_not_exists="create")
    yield "runs", client.runs.create_batch([{"assistant_id": "flow", "input": PLAIN}] * 2)


@scenario
def a_failing_run(client):
    thread = thread_after(client)
    yield "stream", events(client.runs.stream(thread, "flow", input=FAILING))
    yield "thread", client.threads.get(thread)
    yield "state", client.threads.get_state(thread)
    yield "runs", client.runs.list(thread, select=["status"])
    yield "values", client.runs.wait(None, "flow", input=FAILING, raise_error=False)


@scenario
def runs_that_overlap(client):
    thread = thread_after(client)
    run = client.runs.create(thread, "flow", input=SLOW)["run_id"]
    until_running(client, thread, run)
    yield "status", client.threads.get(thread)["status"]
    yield "status", status_of(client.runs.create, thread, "flow", input=PLAIN, multitask_strategy="reject")
    yield "cancelled", client.runs.cancel(thread, run, wait=True)
    yield "runs", client.runs.list(thread, select=["status"])
    later = client.runs.create(thread, "flow", input=PLAIN, after_seconds=3600)["run_id"]
    yield "cancelled", client.runs.cancel_many(thread_id=thread, run_ids=[later])
    yield "runs", client.runs.list(thread, select=["status"])


@scenario
def stream_modes(client):
    for mode in MODES:
        yield f"stream.{mode}", events(client.runs.stream(thread_after(client), "flow", input=PLAIN, stream_mode=mode))
    yield "parts", list(client.runs.stream(None, "flow", input=ASKING, stream_mode="values", version="v2"))


@scenario
def chat_stream_modes(client):
    for mode in CHAT_MODES:
        parts = client.runs.stream(thread_after(client), "agent", input=said("weather in Oslo"), stream_mode=mode)
        yield f"stream.{mode}", events(parts)


@scenario
def an_approval(client):
    thread = thread_after(client)
    yield "values", client.runs.wait(thread, "agent", input={"messages": ["hi", ["user", "book Friday"]]})
    yield "values", client.runs.wait(thread, "agent", command={"resume": {"decisions": [{"type": "approve"}]}})


@scenario
def joining_streams(client):
    thread = thread_after(client)
    options = {"stream_mode": "updates", "stream_resumable": True, "after_seconds": 2}
    run = client.runs.create(thread, "flow", input=PLAIN, **options)["run_id"]
    yield "stream", events(client.runs.join_stream(thread, run))
    client.runs.create(thread, "flow", input=PLAIN, **options)
    parts = []
    for part in client.threads.join_stream(thread):
        parts.append(part)
        if part.event == "metadata" and part.data.get("status") == "run_done":
            break
    yield "stream", events(parts)


@scenario
def the_thread_protocol(client):
    with client.threads.stream(assistant_id="agent") as thread:
        yield "started", thread.run.start(input=said("weather in Oslo"))
        yield "texts", [str(message.text) for message in thread.messages]
        yield "values", thread.output


@scenario
def crons(client):
    tag, thread = {"tag": new_id()}, thread_after(client)
    created = client.crons.create("flow", schedule=YEARLY, input=PLAIN, metadata=tag)
    yield "cron", created
    other = client.crons.create_for_thread(thread, "flow", schedule=YEARLY, input=PLAIN, metadata=tag)
    yield "cron", other
    yield "disabled", client.crons.update(created["cron_id"], schedule="0 0 2 1 *", enabled=False)
    yield "crons", client.crons.search(thread_id=thread)
    yield "count", client.crons.count(metadata=tag)
    yield "status", status_of(client.crons.create, "flow", schedule="never", input=PLAIN)
    for cron in [created, other]:
        yield "deleted", client.crons.delete(cron["cron_id"])
    yield "count", client.crons.count(metadata=tag)


@scenario
def store(client):
    top = new_id()
    for name, age in [("ada", 36), ("bo", 7)]:
        yield "stored", client.store.put_item([top, "people", name], "profile", {"age": age})
    yield "item", client.store.get_item([top, "people", "ada"], "profile")
    yield "items", client.store.search_items([top], filter={"age": {"$gt": 10}})
    yield "namespaces", client.store.list_namespaces(prefix=[top])
    yield "namespaces", client.store.list_namespaces(prefix=[top], max_depth=2)
    yield "deleted", client.store.delete_item([top, "people", "ada"], "profile")
    yield "item", client.store.get_item([top, "people", "ada"], "profile")
