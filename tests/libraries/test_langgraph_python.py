"""Unchanged LangGraph programs in Python. They are in `langgraph_python/`, and many also run here, on LangGraph."""

import asyncio
import importlib
import json
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import OSIER, WORDS, Project, done, until
from langchain_core.messages import convert_to_messages
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command
from langgraph_sdk import get_sync_client
from program_streams import ASKED, answer_in_pieces, check_events, check_messages

PROGRAMS = Path(__file__).parent / "langgraph_python"
THREAD = {"configurable": {"thread_id": "t"}}
HI = {"messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture(scope="session")
def app():
    sys.path.insert(0, str(PROGRAMS))
    yield importlib.import_module("app")
    sys.path.remove(str(PROGRAMS))


def load(project, name, provider=None, more="", idempotent=False):
    grant = f'allow.http = [{{ url = "{provider.url}/", idempotent = {json.dumps(idempotent)} }}]' if provider else ""
    source = json.dumps(f"{PROGRAMS / 'app.py'}#{name}")
    # A script is bundled once for each folder of graph files, so the tests' files share one.
    project.graph = project.folder.with_name(f"{project.folder.name}.toml")
    project.graph.write_text(f'name = "app"\nfrom = {source}\nallow.memory = ["*"]\n{grant}\n{more}')
    return project


def run(project, given=None, thread="t", **context):
    return project.osier("run", "--input", json.dumps(given or {}), "--context", json.dumps(context), thread=thread)


def failure(result):
    assert result.get("status") == "failed", result
    return result["error"]["message"]


def comparable(state):
    """A state from either runtime as JSON, with only what is not random in its messages."""
    if "messages" in state:
        state = state | {"messages": [said(message) for message in convert_to_messages(state["messages"])]}
    return json.loads(json.dumps(state, default=lambda model: model.model_dump()))


def said(message):
    return [
        message.type,
        message.content,
        [[call["name"], call["args"]] for call in getattr(message, "tool_calls", [])],
    ]


def contents(state):
    return [message["content"] for message in state["messages"]]


CALL = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "1", "tool_call_id": "c"},
    {"type": "human", "content": [{"type": "text", "text": "Hi"}]},
]
SAME_AS_LANGGRAPH = {
    "dataclass_state": {"total": 1},
    "model_state": {"order": {"name": "tea"}},
    "private_keys": {"question": "two words"},
    "reducers": {},
    "overwrites": {},
    "several_commands": {},
    "channels": {"brief": "input"},
    "message_forms": {"messages": CHAT},
    "lookalike": {"log": ["a"], "total": 5},
    "sent_delta": {"log": ["a"], "total": 5},
    "delta_object": {"log": ["a"], "total": 5},
    "fan_out": {},
    "goto_beside_edges": {},
    "path_map": {},
    "waits": {},
    "runnables": {},
    "last_step": {},
    "sent_subgraphs": {},
    "to_parent": {},
    "invoked_to_parent": {},
    "handled": {},
    "stored": {},
    "unindexed": {},
    "counter": {},
    "private_attributes": {},
}


@pytest.mark.parametrize("name", SAME_AS_LANGGRAPH)
def test_the_result_is_langgraphs(project, app, name):
    given = SAME_AS_LANGGRAPH[name]
    expected = asyncio.run(getattr(app, name).ainvoke(given))
    assert comparable(done(load(project, name).run(given))) == comparable(expected)


def test_objects_outlast_a_checkpoint_and_are_shown_plainly(project):
    state = done(load(project, "typed_values").run())
    assert state["out"] == []
    assert state["given"]["model"] == {"name": "tea!", "box": {"corner": {"x": 1, "y": 2}, "tags": ["a"]}}
    assert state["given"]["times"] == ["2020-01-02T00:00:00+00:00", "2020-01-02", 1.5]


@pytest.mark.parametrize("name", ["class:io:StringIO", "class:this:Zen", "class:langchain_openai:ChatOpenAI"])
def test_an_input_can_name_only_a_loaded_data_class(project, name):
    message = failure(load(project, "shows_given").run({"given": {"__type__": name, "__value__": {}}}))
    assert "`n0` cannot read the key `given`" in message and "not a loaded data class" in message


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("unstorable", "`n0` cannot write the key `out`: a `list_iterator` cannot be stored"),
        ("misspelt", "`n0` writes the undeclared key `totl`, which LangGraph would drop; did you mean `total`?"),
        ("lost", "`n0` goes to 'nowhere', which is not a node"),
        ("leaves", "its graph has no parent"),
        ("indexed", "has no `[memory.index]`"),
        ("slashed", "a/b"),
        ("local_class", "define it at the top level of a module"),
        ("not_retried", "node `work`: ValueError: attempt 1"),
    ],
)
def test_a_mistake_is_named(project, name, words):
    assert words in failure(load(project, name).run())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("functional", "`functional` is of the functional API"),
        ("calls_a_task", "the node `n0` calls `double` of the functional API"),
        ("root_channel", "a root channel"),
        ("odd_channel", "the key `odd` has the channel `Odd`"),
        ("remembering_subgraph", "`remembering_subgraph/n0` has `checkpointer=True`"),
        ("not_a_graph", "`not_a_graph` gives a `int`"),
        ("absent", "the script has no graph `absent`; it has `"),
    ],
)
def test_what_is_unsupported_is_refused_at_load(project, name, words):
    checked = subprocess.run([OSIER, "check", load(project, name).graph], capture_output=True, text=True, check=False)
    assert checked.returncode != 0 and words in checked.stderr


@pytest.mark.parametrize(
    ("name", "log", "total"),
    [
        ("in_place_dataclass", ["a", "b"], 6),
        ("in_place_model", ["a", "b"], 6),
        ("replaced", ["a", "b"], 6),
        ("spread", ["a", "b"], 6),
        ("deep_copy", ["a", "b"], 6),
        ("extended", ["a", "b"], 6),
        ("custom_spread", ["a", "b"], 6),
        ("not_returned", ["a", "b"], 6),
        ("hands_all_up", ["a", "b"], 6),
        ("sent_state", ["a", "b"], 6),
        ("dumped", ["a"], 6),
        ("unchanged", ["a"], 5),
        ("popped", [], 5),
        ("nested", ["a", "parent", "child saw ['a', 'parent']", "after"], 6),
        ("invoked", ["a", "parent", "child saw ['a', 'parent']"], 5),
    ],
)
def test_state_that_is_handed_back_is_not_doubled(project, name, log, total):
    state = done(load(project, name).run({"log": ["a"], "total": 5}))
    assert (state["log"], state["total"]) == (log, total)


TALLIES = {
    "log": ["one", "two"],
    "total": 5,
    "own_log": ["one", "two"],
    "own_total": 5,
    "counts": {"a": 1},
    "product": {"a": 2},
    "best": 5,
}
CHILD_ADDED = {"log": ["one", "two", "cc"], "total": 6}
# For each node of `tallies`, what it changes.
RETURNED = {
    "spread": {"total": 6},
    "union": {"total": 6},
    "comprehension": {"total": 6},
    "assigned": {"total": 6},
    "guarded": {"total": 6},
    "guarded_variable": {"total": 7},
    "through_variable": {"total": 7},
    "may_count": {"total": 6},
    "other_dict": {"total": 6},
    "own_amount": {"own_total": 6},
    "helper": {"total": 6},
    "decorated": {"total": 6},
    "to_parent": {"total": 6},
    "filtered": {"log": ["two"], "own_log": ["two"]},
    "assigned_list": {"log": ["one", "two", "new"]},
    "entries": {"counts": {"a": 2}, "product": {"a": 3}},
    "lowered": {},
    "subgraph": CHILD_ADDED | {"own_log": ["one", "two", "cc"]},
    "invoked": CHILD_ADDED | {"own_log": ["one", "two", "cc"]},
    "awaited": CHILD_ADDED | {"case": "done"},
    "invoked_afresh": CHILD_ADDED,
    "retried": CHILD_ADDED,
}


@pytest.mark.parametrize("case", RETURNED)
def test_a_returned_copy_changes_what_the_node_meant(project, case):
    given = TALLIES | {"case": case}
    assert done(load(project, "tallies").run(given)) == given | RETURNED[case]


@pytest.mark.parametrize("case", ["spread", "union", "assigned", "guarded"])
def test_an_amount_that_equals_the_total_is_added(project, case):
    assert done(load(project, "tallies").run({"case": case, "total": 1}))["total"] == 2


def test_a_sum_that_may_be_untouched_or_an_amount_fails(project):
    message = failure(load(project, "tallies").run({"case": "may_count", "total": 1}))
    assert "`may_count` cannot write the key `total`" in message and "return only the keys that change" in message


def test_an_item_that_is_picked_from_a_list_of_one_is_repeated(project):
    assert done(load(project, "tallies").run({"case": "first_item", "log": ["one"]}))["log"] == ["one", "one", "zz"]


def test_two_commands_to_the_parent_both_take_effect(project):
    assert done(load(project, "both_to_parent").run())["log"] == ["a", "b"]


def test_a_changed_global_is_reset_in_the_next_task(project):
    assert done(load(project, "changes_a_global").run())["log"] == [1, 1, "end"]


def test_only_what_changed_in_place_is_written(project):
    given = {"given": 1, "log": ["a"], "total": 5, "messages": HI["messages"] * 2}
    assert contents(done(load(project, "in_place").run(given))) == ["edited", "Hi", "new"]
    [write] = project.osier("history")[-1]["writes"]
    delta = write["delta"] | {"messages": contents(write["delta"])}
    assert delta == {"log": ["b"], "total": 1, "messages": ["edited", "new"], "out": "set"}


def test_a_subgraph_is_followed_by_its_conditional_edge(project):
    assert contents(done(load(project, "routed_subgraph").run())) == ["child", "child"]


def test_an_edit_follows_the_conditional_edge_of_its_node(project):
    done(load(project, "path_map").run())
    assert project.osier("update", "--delta", '{"total": -2}', "--as-node", "work")["next"] == ["work"]
    assert done(project.resume())["total"] == 3


def test_a_node_reads_only_the_keys_that_it_is_granted(project):
    state = done(load(project, "spread", more='[nodes.n0]\nreads = ["log", "total"]').run({"given": "hidden"}))
    assert state["log"] == ["b"]
    assert "`given`" in failure(load(project, "shows_given", more="[nodes.n0]\nreads = []").run(thread="u"))


@pytest.mark.parametrize("name", ["asker", "asks_in_subgraph", "asks_in_invoked", "asks_in_own_thread"])
def test_a_node_that_posts_and_then_interrupts_posts_once(project, provider, name):
    paused = load(project, name, provider).run({"given": f"{provider.url}/echo"})
    assert [question["value"] for question in paused["interrupts"]] == [{"first": [1]}], paused
    assert project.resume("yes")["interrupts"][0]["value"] == "second"
    assert done(project.resume(None))["out"] == ["yes", None]
    assert len(provider.requests) == 1


def test_langgraph_posts_again_on_each_resume(app, provider):
    for given in ({"given": f"{provider.url}/echo"}, Command(resume="yes")):
        app.asker.invoke(given, THREAD)
    assert len(provider.requests) == 2


def test_an_answer_that_does_not_fit_is_asked_for_again(project):
    load(project, "asks_for_a_job").run()
    assert project.resume({"size": "big"})["status"] == "paused"
    assert done(project.resume({"size": "3"}))["out"] == 3


def test_breakpoints(project):
    stops = [load(project, "breakpoints").run(), project.resume(), project.resume()]
    assert [(stop["next"], stop["state"]["log"]) for stop in stops] == [(["n0"], []), (["n1"], ["a"]), ([], ["a", "b"])]


def test_a_program_that_is_killed_at_random_moments_ends_in_the_same_state(project, provider, app):
    provider.routes["/post"] = lambda handler, request: handler.reply(request.body)
    given = {"given": f"{provider.url}/post"}
    expected = comparable(app.many_posts.invoke(given))
    posts = sorted(request.body for request in provider.requests)
    provider.requests.clear()
    # A request that was under way at a kill may be sent again, since the grant says so.
    load(project, "many_posts", provider, idempotent=True)
    rng, kills = random.Random(0), 0
    command = project.command("run", "--input", json.dumps(given))
    while len({request.body for request in provider.requests}) < len(posts) - 8:
        goal = len(provider.requests) + rng.randint(1, 6)
        with subprocess.Popen(command, env=project.env, stdout=subprocess.DEVNULL) as process:
            until(lambda goal=goal: len(provider.requests) >= goal or process.poll() is not None, 300)
            time.sleep(rng.random() * 0.005)
            process.kill()
        command, kills = project.command("resume"), kills + 1
    project.resume()
    assert comparable(project.osier("state")["state"]) == expected
    assert kills >= 3 and sorted({request.body for request in provider.requests}) == posts
    assert len(provider.requests) <= len(posts) + 2 * kills


def test_a_retry_repeats_no_effect(project, provider):
    assert done(load(project, "retried", provider).run({"given": f"{provider.url}/echo"}))["out"] == 3
    assert len(provider.requests) == 1


@pytest.mark.parametrize(("beats", "then", "out"), [(12, 0, "finished"), (1, 60, "idle"), (600, 0, "run")])
def test_timeouts(project, beats, then, out):
    assert done(load(project, "timed").run({"given": {"beats": beats, "then": then}}))["out"] == out


def test_a_cache_policy_reuses_a_result(project, provider):
    load(project, "cached", provider)
    for thread, query in enumerate("aab"):
        assert done(project.run({"given": f"{provider.url}/echo?{query}"}, thread=str(thread)))["out"] == 200
    assert [request.path for request in provider.requests] == ["/echo?a", "/echo?b"]


def test_a_cache_policy_with_a_key_function_reuses_nothing(project, provider):
    load(project, "cached_by_key", provider)
    for thread in "ab":
        done(project.run({"given": f"{provider.url}/echo", "log": [thread]}, thread=thread))
    assert len(provider.requests) == 2


def test_config_and_context_come_from_the_runs_context(project):
    state = done(run(load(project, "configured"), user="ada", spare=1))
    assert state["log"] == [["t", "ada", "dark", "n0", 1, "Context(user='ada', tone='plain')"], ["ada", "plain"]]
    assert state["out"] == "ada"


def test_the_store_is_shared_by_threads(project):
    first = done(load(project, "stored").run())
    assert done(load(project, "recalled").run(thread="u"))["out"] == first["out"]


def test_the_store_searches_by_meaning_with_the_graph_files_index(project, provider):
    index = f'models.embeddings = {{ url = "{provider.url}/v1", model = "small" }}\nmemory.index.model = "embeddings"'
    assert done(load(project, "indexed", more=index).run())["out"] == [["kept", pytest.approx(1)], ["plain", None]]


@pytest.mark.parametrize("name", ["make_plain", "make_async", "make_managed"])
def test_a_factory(project, name):
    assert done(load(project, name).run())["log"] == ["made"]


def test_a_factory_gets_the_runs_config_but_must_keep_its_shape(project):
    assert done(run(load(project, "make_configured"), word="given"))["log"] == ["given"]
    assert "they differ at `nodes.extra`" in failure(run(project, extra=True))


def script_model(provider, *turns):
    """Each turn is a list of tool calls. After the last, and to a request without tools, the model says `WORDS`."""
    turns = list(enumerate(turns))

    def answer(handler, request):
        if not turns or not request.json().get("tools"):
            return provider.openai(handler, request)
        turn, calls = turns.pop(0)
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
        calls = [{"id": f"c{turn}{n}", "type": "function", "function": it} for n, it in enumerate(functions)]
        choice = {"index": 0, "message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}
        return handler.reply({"id": f"chat{turn}", "model": "scripted", "choices": [choice]})

    provider.requests.clear()
    provider.routes["/v1/chat/completions"] = answer


ADD, HALVE, COUNT = ("add", {"a": 1, "b": 2}), ("halve", {"a": 3}), ("count", {})
MIXED = [[ADD, HALVE], [COUNT], [("add", {"a": "wrong"})]]
AGENTS = {
    "agent": [*MIXED, [("rename", {"name": "Bo"})]],
    "react": MIXED,
    "by_hand": MIXED,
    "agent_as_node": MIXED,
    "structured": [[ADD], [("Verdict", {"score": 3})]],
    "sync_middleware": [[ADD]],
    "async_middleware": [[HALVE]],
    "jumping": [[ADD], [ADD]],
    "limited": [[ADD]] * 5,
    "summarizing": [[ADD]] * 3,
}


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_sends_and_ends_as_on_langgraph(project, provider, app, name):
    graph, config = getattr(app, name), {"configurable": {"url": provider.url}}
    given = HI | ({"name": "Al"} if name == "agent" else {})
    script_model(provider, *AGENTS[name])
    expected = graph.invoke(given, config) if name == "sync_middleware" else on_one_loop(graph.ainvoke(given, config))
    sent = [request.json() for request in provider.requests]
    script_model(provider, *AGENTS[name])
    assert comparable(done(run(load(project, name, provider), given, url=provider.url))) == comparable(expected)
    assert [request.json() for request in provider.requests] == sent


# The model's client keeps its connections, which belong to the loop that made them.
on_one_loop = asyncio.new_event_loop().run_until_complete


def test_human_in_the_loop_middleware(project, provider, app):
    graph = app.approved.copy({"checkpointer": InMemorySaver()})
    config = {"configurable": {"url": provider.url, "thread_id": "t"}}
    answer = {"decisions": [{"type": "edit", "edited_action": {"name": "add", "args": {"a": 5, "b": 5}}}]}
    script_model(provider, [ADD])
    [question] = graph.invoke(HI, config)["__interrupt__"]
    expected = graph.invoke(Command(resume=answer), config)
    script_model(provider, [ADD])
    paused = run(load(project, "approved", provider), HI, url=provider.url)
    assert [asked["value"] for asked in paused["interrupts"]] == [question.value]
    assert comparable(done(project.resume(answer))) == comparable(expected)


def test_a_tool_that_posts_and_then_interrupts_posts_once(project, provider):
    script_model(provider, [("pay", {"amount": 5}), ADD])
    assert run(load(project, "agent", provider), HI, url=provider.url)["status"] == "paused"
    assert contents(done(project.resume("yes")))[2:4] == ["5 yes", "3"]
    assert [request.path for request in provider.requests].count("/echo") == 1


@pytest.fixture
def serve(project):
    """Starts `osier serve` on the project, and gives LangGraph's client for it."""
    servers = []

    def start(served: Project):
        command = [OSIER, "serve", served.graph, "--json", "--port", "0"]
        servers.append(subprocess.Popen(command, env=served.env | {"OSIER_API_KEY": ""}, stdout=subprocess.PIPE))
        return get_sync_client(url=json.loads(servers[-1].stdout.readline())["url"], api_key=None)

    yield start
    for server in servers:
        server.kill()
        server.communicate()


def test_stream_writers_reach_a_client(project, serve):
    parts = serve(load(project, "announcing")).runs.stream(None, "app", input={}, stream_mode="custom")
    assert [part.data for part in parts if part.event == "custom"] == [{"sizes": [1, 2]}, "inner"]


def test_tokens_reach_a_client_while_the_model_is_still_writing(project, provider, serve):
    client = serve(load(project, "talker", provider))

    def hold_back_the_second(handler, request):
        """The first model is tagged `nostream`, so nothing would release it."""
        if len(provider.requests) == 2:
            provider.may_go_on.clear()
        provider.openai(handler, request)

    provider.routes["/v1/chat/completions"] = hold_back_the_second
    modes = ["messages-tuple", "values"]
    parts = client.runs.stream(None, "app", input=HI, context={"url": provider.url}, stream_mode=modes)
    chunks, last, started = [], None, time.monotonic()
    for part in parts:
        if part.event == "messages":
            chunks.append(part.data)
            provider.may_go_on.set()
        elif part.event == "values":
            last = part.data["messages"][-1]
    # The provider goes on by itself after a minute.
    assert time.monotonic() - started < 55
    assert [chunk["content"] for chunk, _ in chunks if chunk["content"]] == WORDS
    assert {(chunk["id"], metadata["langgraph_node"]) for chunk, metadata in chunks} == {(last["id"], "n1")}
    assert (last["type"], last["content"]) == ("ai", "".join(WORDS))


def test_an_agent_streams_messages_events_and_tools(project, provider, serve):
    client = serve(load(project, "forecaster", provider))
    provider.routes["/v1/chat/completions"] = answer_in_pieces

    def stream(*modes):
        parts = client.runs.stream(None, "app", input=ASKED, context={"url": provider.url}, stream_mode=modes)
        return [(part.event, part.data) for part in parts]

    check_messages(stream("messages", "values"))
    events = stream("events", "tools")
    check_events(events, "model")
    tools = [data for name, data in events if name == "tools"]
    started, delta, finished = [it for it in tools if it["tool_call_id"] == tools[0]["tool_call_id"]]
    assert [it["event"] for it in (started, delta, finished)] == ["tool-started", "tool-output-delta", "tool-finished"]
    assert (started["tool_name"], delta["delta"]) == ("weather", "looking")
    assert finished["output"]["content"] == f"sunny in {started['input']['city']}"


def test_a_served_program_is_a_remote_subgraph_of_one_on_langgraph(project, provider, serve):
    remote = RemoteGraph("app", sync_client=serve(load(project, "approved", provider)))
    builder = StateGraph(MessagesState).add_node("remote", remote).add_edge(START, "remote")
    program = builder.compile(checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t", "url": provider.url}}
    script_model(provider, [ADD])
    [asked] = program.invoke(HI, config)["__interrupt__"]
    assert asked.value["action_requests"][0]["name"] == "add"
    answer = Command(resume={"decisions": [{"type": "approve"}]})
    # A program does not pass an answer on to its remote subgraph, with any server.
    assert contents(remote.invoke(answer, config)) == ["Hi", "", "3", "".join(WORDS)]

    config["configurable"]["thread_id"] = "u"
    script_model(provider)
    parts = program.stream(HI, config, stream_mode="messages", subgraphs=True)
    tokens = [message["content"] for namespace, (message, _) in parts if namespace]
    assert [token for token in tokens if token] == WORDS
    assert [message.content for message in program.get_state(config).values["messages"]] == ["Hi", "".join(WORDS)]
