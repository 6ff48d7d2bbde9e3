"""LangGraph.js programs, run with `from`. They are in `js_langgraph`, many to a script so that it loads once."""

import json
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest
from harness import KEY, OSIER, WORDS, Project, Provider, done
from js_support import packages
from program_streams import ASKED, answer_in_pieces, check_events, check_messages

SOURCES = Path(__file__).parent / "js_langgraph"
HELLO = {"messages": [{"role": "user", "content": "Weather?"}]}

# The programs of `same.ts`, with their input and context.
SAME = {
    "reducers": {"input": {}},
    "routing": {"input": {}},
    "values": {"input": {}},
    "messages": {"input": HELLO},
    "edgesSeeMessages": {"input": HELLO},
    "windowed": {"input": HELLO},
    "zod": {"input": {"name": "ann"}},
    "schema": {"input": {"name": "ann"}},
    "schemas": {"input": {"name": "ann"}},
    "subgraphs": {"input": HELLO},
    "invoked": {"input": HELLO},
    "interrupts": {"input": {}},
    "configured": {"input": {}, "context": {"user": "ann"}},
    "stored": {"input": {}},
    "failures": {"input": {}},
    "tools": {"input": HELLO},
}


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    for name in ["same.ts", "graphs.ts", "reference.js", "package.json"]:
        shutil.copy(SOURCES / name, folder)
    (folder / "node_modules").symlink_to(packages(SOURCES))
    return folder


@pytest.fixture(scope="module")
def shared_model():
    """One for all tests, since a script is loaded again for each value of its variables."""
    provider = Provider()
    provider.routes["/v1/chat/completions"] = lambda handler, request: call_tool_once(provider, handler, request)
    yield provider
    provider.close()


@pytest.fixture
def model(shared_model):
    shared_model.requests.clear()
    return shared_model


def call_tool_once(provider, handler, request):
    """Asks for the weather in Oslo, and answers once it has a tool's result."""
    body = request.json()
    if body["messages"][-1]["role"] == "tool":
        return provider.openai(handler, request)
    call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
    message = {"role": "assistant", "content": "", "tool_calls": [call]}
    reply = {"id": "chatcmpl-0", "created": 1, "model": body["model"]}
    if not body.get("stream"):
        return handler.reply({**reply, "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]})
    chunk = {**reply, "choices": [{"index": 0, "delta": message, "finish_reason": "tool_calls"}]}
    handler.stream([f"data: {json.dumps(chunk)}\n\n", "data: [DONE]\n\n"])


def open_graph(folder, source, model):
    project = Project(folder)
    project.env["OPENAI_API_KEY"] = KEY
    return project.write(
        "graph.toml",
        f"""
        from = "{source}"
        env = {{ SERVICE = "{model.url}", OPENAI_BASE_URL = "{model.url}/v1" }}
        allow.http = [{{ url = "{model.url}/", secrets = ["OPENAI_API_KEY"] }}]
        allow.memory = ["*"]
        """,
    )


@pytest.fixture
def graph(scripts, model, tmp_path):
    return lambda name: open_graph(tmp_path, f"{scripts}/graphs.ts#{name}", model)


def run(project, given=None, context=None, thread="t"):
    return project.osier(
        "run", "--input", json.dumps(given or {}), "--context", json.dumps(context or {}), thread=thread
    )


def said(state):
    types = {"user": "human", "assistant": "ai"}
    return [[message.get("type") or types[message["role"]], message["content"]] for message in state["messages"]]


def error_of(result):
    assert result.get("status", "failed") == "failed", result
    return result["error"]["message"]


def questions(result):
    assert result["status"] == "paused", result
    return [interrupt["value"] for interrupt in result["interrupts"]]


@pytest.fixture(scope="module")
def on_langgraph(scripts):
    esbuild = packages() / ".bin/esbuild"
    subprocess.run([esbuild, "same.ts", "--outfile=same.mjs", "--log-level=error"], cwd=scripts, check=True)
    command = ["node", "reference.js", "same.mjs"]
    return json.loads(subprocess.check_output(command, cwd=scripts, input=json.dumps(SAME), text=True, timeout=120))


@pytest.mark.parametrize("name", SAME)
def test_the_result_is_langgraphs(name, graph, on_langgraph):
    project, asked = graph(name), []
    result = run(project, SAME[name]["input"], SAME[name].get("context"))
    while result.get("status") == "paused":
        asked += questions(result)
        result = project.resume(f"answer {len(asked)}")
    state = done(result)
    if "messages" in state:
        state["messages"] = said(state)
    assert {"questions": asked, "state": state} == on_langgraph[name]


def test_only_reducers_that_are_certain_become_built_in(graph):
    project = graph("reducers")
    done(run(project))
    known = {"concat": "append", "spread": "append", "sum": "sum", "merge": "merge", "most": "max"}
    expected = known | dict.fromkeys(["prepend", "text", "latest", "closure", "set"], "custom")
    for key, reducer in expected.items():
        command = [OSIER, "explain", project.folder, key, "--thread", "t", "--json"]
        assert json.loads(subprocess.check_output(command, env=project.env))[-1]["reducer"] == reducer, key


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("returnsState", {"log": ["a", "b", "c"], "total": 3, "value": {"kept": True, "added": True}}),
        ("returnsCopy", {"value": "new"}),
        ("extendsCopy", {"log": ["a", "b", "c"], "total": 3}),
        ("statesAmount", {"total": 2}),
        ("assignsItems", {"log": ["a", "b", "c"]}),
        ("repeatsItems", {"log": ["a", "b", "a", "b", 2], "total": 2}),
        ("removesItem", {"log": ["b"]}),
        ("keepsChange", {"value": None}),
        ("returnsInvoked", {"log": ["a", "b", "c"], "total": 3}),
        ("handsUp", {"log": ["a", "b", "c"]}),
        ("handsUpCopy", {"value": "new"}),
        ("nests", {"log": ["a", "b", "c"], "total": 3}),
    ],
)
def test_a_node_that_returns_what_it_read_doubles_nothing(name, changes, graph):
    assert done(run(graph(name))) == {"log": ["a", "b"], "total": 1, "value": {"kept": True}} | changes


@pytest.mark.parametrize(
    ("shape", "changes"),
    [
        ("variable", {"total": 4}),
        ("helper", {"total": 4}),
        ("reversed", {"total": 3}),
        ("guarded", {"total": 2}),
        ("guardedVariable", {"total": 4}),
        ("throughVariable", {"total": 3}),
        ("logged", {"value": "new"}),
        ("printed", {"log": ["a", "b", "a", "b"], "total": 2, "value": "new"}),
        ("wrapped", {"value": "new"}),
        ("wrappedAmount", {"total": 2}),
        ("rest", {"value": True}),
        ("json", {"value": "new"}),
        ("cloned", {"log": ["a", "b", "c"]}),
        ("partOfClone", {"total": 2}),
        ("sent", {"value": "new"}),
        ("filtered", {"log": ["b"]}),
        ("assigned", {"total": 5}),
    ],
)
def test_a_copy_is_known_however_it_is_made(shape, changes, graph):
    state = done(run(graph("copies"), context={"shape": shape}))
    assert state == {"log": ["a", "b"], "total": 1, "value": {"kept": True}} | changes


@pytest.mark.parametrize("name", ["copies", "assignsSum"])
def test_a_sum_that_may_be_an_amount_or_a_total_is_named(name, graph):
    assert "cannot tell whether to add to `total`" in error_of(run(graph(name), context={"shape": "equalHelper"}))


def test_a_merged_entry_can_be_cleared(graph):
    assert done(run(graph("clearsEntries")))["value"] == '{"c":3}'


def test_a_custom_reducer_that_would_double_a_list_gets_the_new_items(graph):
    assert done(run(graph("customList"))) == {"log": ["a", "b"]}


def test_a_subgraph_with_its_own_copy_of_a_reducer_doubles_nothing(graph):
    assert done(run(graph("twinReducers"))) == {"log": ["a", "b"]}


def test_only_changed_messages_are_written(graph):
    project = graph("editsMessages")
    state = done(run(project, {"messages": [{"role": "user", "content": text} for text in ["kept", "old"]]}))
    assert said(state) == [["human", "kept"], ["human", "edited"], ["ai", "added"]]
    [write] = project.osier("history")[-1]["writes"]
    assert [message["content"] for message in write["delta"]["messages"]] == ["edited", "added"]


def test_a_post_before_an_interrupt_is_sent_once(graph, model):
    project = graph("posts")
    assert questions(run(project)) == ["outer?"]
    assert questions(project.resume("one")) == ["inner?"]
    assert done(project.resume("two"))["log"] == ["one", "two"]
    assert [request.body for request in model.requests] == [b"outer", b"inner"]


def test_a_retry_repeats_no_post(graph, model):
    assert done(run(graph("postsThenFails")))["value"] == 2
    assert len(model.requests) == 1


def test_the_stores_namespaces_are_listed(graph):
    assert done(run(graph("namespaces")))["log"] == ["a,y,1", "a,x,1 b,x,2", "a b"]


def test_the_store_searches_by_meaning_only_with_an_index(graph, model):
    project = graph("searches")
    assert done(run(project))["log"] == [["coffee", False], ["tea", False]]
    index = f"""
        models.embeddings = {{ url = "{model.url}/v1", model = "small" }}
        memory.index = {{ model = "embeddings", fields = ["text"] }}
        """
    project.write("graph.toml", (project.folder / "graph.toml").read_text() + index)
    assert done(run(project, thread="indexed"))["log"] == [["tea", True], ["coffee", False]]
    assert [request.json()["input"] for request in model.requests] == [["green tea"], ["leaves"]]


def test_the_programs_own_store_is_the_hosts_and_keeps_what_the_top_level_put(graph):
    assert done(run(graph("usesOwnStore")))["log"] == ["green", "blue"]


def test_a_cached_node_runs_once(graph, model):
    project = graph("cached")
    assert [done(run(project, thread=thread))["log"] for thread in "ab"] == [[200], [200]]
    assert len(model.requests) == 1


def test_breakpoints_and_an_edit_that_follows_a_conditional_edge(graph):
    project = graph("breakpoints")
    assert questions(run(project, {"value": "unchecked"})) == ["check it"]
    assert questions(project.resume("no use")) == ["check it"]
    assert project.osier("update", "--delta", '{"value": "good"}', "--as-node", "check")["next"] == ["yes"]
    assert done(project.resume())["log"] == ["yes"]
    assert run(project, {"value": "bad"})["next"] == ["no"]


@pytest.mark.parametrize(
    ("name", "log"),
    [("builder", ["builder"]), ("promised", ["promised"]), ("plainFactory", ["made"]), ("sendsNull", [None])],
)
def test_other_exports(name, log, graph):
    assert done(run(graph(name)))["log"] == log


def test_a_factory_gets_the_runs_config_and_must_keep_its_shape(graph):
    project = graph("factory")
    assert done(run(project, context={"greeting": "hi"})) == {"log": ["hi"], "product": 6}
    assert "the factory `factory` made a graph with other nodes" in error_of(run(project, context={"extra": True}))


def test_the_recursion_limit_is_the_limit_on_steps(graph):
    result = run(graph("endless"))
    assert "max_steps" in error_of(result)
    assert result["state"]["log"] == ["again"] * 3


@pytest.mark.parametrize("name", ["agent", "reactAgent", "delegates"])
def test_an_agent_calls_its_tool(name, graph, model):
    project = graph(name)
    state = done(run(project, HELLO))
    assert said(state) == [["human", "Weather?"], ["ai", ""], ["tool", "sunny in Oslo"], ["ai", "".join(WORDS)]]
    assert [message["role"] for message in model.requests[1].json()["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
    ]
    assert model.requests[1].headers["authorization"] == f"Bearer {KEY}"
    project.assert_has_no_key()


def test_an_agents_middleware(graph, model):
    project = graph("guardedAgent")
    [question] = questions(run(project, HELLO, {"user": "Ann"}))
    assert question["actionRequests"][0]["args"] == {"city": "Oslo"}
    edit = {"type": "edit", "editedAction": {"name": "weather", "args": {"city": "Rome"}}}
    state = done(project.resume({"decisions": [edit]}))
    assert state["turns"] == 2 and said(state)[2] == ["tool", "wrapped"]
    system, _, asked, _ = model.requests[1].json()["messages"]
    assert "Help Ann." in str(system["content"]) and "Rome" in asked["tool_calls"][0]["function"]["arguments"]
    assert len(model.requests) == 2


def test_middleware_can_jump_to_the_end(graph, model):
    assert "limit" in said(done(run(graph("limitedAgent"), HELLO)))[-1][1]
    assert len(model.requests) == 1


def stream(url, body):
    """The events of a run on a server, each as its name and its data."""
    request = urllib.request.Request(
        f"{url}/runs/stream", json.dumps(body).encode(), {"content-type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as response:
        blocks = [block.splitlines() for block in response.read().decode().replace("\r", "").split("\n\n")]
    events = [dict(line.split(": ", 1) for line in block if ": " in line) for block in blocks]
    return [(event["event"], json.loads(event["data"])) for event in events if "event" in event]


@pytest.mark.parametrize(("name", "node"), [("agent", "model_request"), ("reactAgent", "agent")])
def test_a_server_streams_tokens_and_custom_events(name, node, graph, model):
    project = graph(name)
    command = [OSIER, "serve", project.folder, "--port=0", "--json"]
    with subprocess.Popen(command, env=project.env, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            modes = ["messages-tuple", "custom", "values"]
            events = stream(url, {"assistant_id": "graph", "input": HELLO, "stream_mode": modes})
            stream(url, {"assistant_id": "graph", "input": HELLO, "stream_mode": ["values"]})
        finally:
            server.terminate()
    assert [data for event, data in events if event == "custom"] == [{"looking": "Oslo"}]
    messages = [data for event, data in events if event == "messages"]
    assert [message["content"] for message, _ in messages if message["content"]] == ["sunny in Oslo", *WORDS]
    assert messages[0][0]["tool_call_chunks"][0]["name"] == "weather"
    last, metadata = messages[-1]
    final = [data for event, data in events if event == "values"][-1]["messages"][-1]
    assert (last["id"], metadata["langgraph_node"], final["content"]) == (final["id"], node, "".join(WORDS))
    # The second run had no listener for tokens.
    assert [bool(request.json().get("stream")) for request in model.requests] == [True, True, False, False]


def test_an_agent_streams_messages_events_and_tools(graph, model, monkeypatch):
    monkeypatch.setitem(model.routes, "/v1/chat/completions", answer_in_pieces)
    project = graph("agent")
    command = [OSIER, "serve", project.folder, "--port=0", "--json"]
    with subprocess.Popen(command, env=project.env, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, run = json.loads(server.stdout.readline())["url"], {"assistant_id": "graph", "input": ASKED}
            # LangChain.js leaves the model's name and the finish reason out of a reply that a handler has streamed.
            check_messages(stream(url, {**run, "stream_mode": ["messages", "values"]}), has_metadata=False)
            events = stream(url, {**run, "stream_mode": ["events", "tools"]})
        finally:
            server.terminate()
    check_events(events, "model_request")
    tools = [data for name, data in events if name == "tools"]
    started, ended = [it for it in tools if it["toolCallId"] == tools[0]["toolCallId"]]
    assert (started["event"], ended["event"], ended["name"]) == ("on_tool_start", "on_tool_end", "weather")
    assert ended["output"]["content"] == f"sunny in {started['input']['city']}"


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("undeclared", ["n0", "`totl`, which is not a key"]),
        ("unstorable", ["n0", "`value`", "`ChatOpenAI` cannot be stored"]),
        ("badRoute", ["n0", "returned `sideways`, which is not one of `up`"]),
        ("badGoto", ["n0", "nowhere"]),
        ("badWrite", ["n0", "`size` does not match its schema"]),
        ("unlikeReducers", ["`log`", "would be doubled", "`unlikeReducers/n1`"]),
        ("noParent", ["n0", "`Command.PARENT`"]),
        ("callsTask", ["n0", "`double` uses the functional API"]),
        ("throws", ["n0", "RangeError: too far", "at explode (graphs.ts:"]),
        ("missingProvider", ["n0", "`@langchain/anthropic`"]),
        ("functional", ["`functional`", "functional API"]),
        ("rootState", ["`rootState`", "`MessageGraph`"]),
        ("ownChannel", ["`tally`", "`Tally`"]),
        ("semanticStore", ["`semanticStore`", "semantic search"]),
        ("keptSubgraph", ["`keptSubgraph/n0`", "`checkpointer: true`"]),
        ("randomDefault", ["`id`", "random number"]),
        ("Log", ["`Log` is not a graph", "`routing`"]),
        ("absent", ["exports no `absent`"]),
    ],
)
def test_a_mistake_is_named(name, phrases, graph):
    error = json.dumps(run(graph(name))["error"])
    assert [phrase for phrase in phrases if phrase not in error] == [], error


def test_input_is_checked_by_the_states_schema_when_it_is_read(graph):
    assert "`mood` does not match its schema" in error_of(run(graph("schema"), {"name": "ann", "mood": "odd"}))


def test_a_forged_type_is_read_as_plain_data(graph):
    forged = {"value": {"__type__": "class Function", "__value__": {"kept": False}}}
    assert done(run(graph("readsValue"), forged))["log"] == [{"kept": False}]


def test_version_0_2_with_no_packages_installed(model, tmp_path):
    """It has a top-level `await`, a checkpointer and a trial run, and `initChatModel` names a provider that cannot work."""
    project = open_graph(shutil.copytree(SOURCES / "old", tmp_path / "old"), "graph.ts#graph", model)
    state = done(run(project, HELLO, {"model": "gpt-4o"}))
    assert said(state) == [["human", "Weather?"], ["ai", ""], ["tool", "sunny in Oslo"], ["ai", "".join(WORDS)]]
    assert state["cities"] == ["Oslo"] and len(model.requests) == 2
    assert model.requests[1].json()["messages"][0]["content"].startswith("Known: Oslo. Now: 20")
    assert not (project.folder / "node_modules").exists()
    error = error_of(run(project, HELLO, {"model": "gemini-pro"}, thread="other"))
    assert "`@langchain/google-vertexai` cannot run in a node" in error


def test_a_lock_file_that_npm_cannot_read_gets_its_own_command(model, tmp_path):
    project = open_graph(tmp_path, "graph.ts#graph", model).write("pnpm-lock.yaml", "")
    project.write("package.json", (SOURCES / "package.json").read_bytes())
    project.write("graph.ts", (SOURCES / "same.ts").read_bytes())
    assert f"run `pnpm install` in {tmp_path}" in error_of(run(project))


def test_a_common_js_script(model, tmp_path):
    project = open_graph(tmp_path, "graph.js#graph", model)
    (tmp_path / "node_modules").symlink_to(packages(SOURCES))
    project.write(
        "graph.js",
        """
        const { HumanMessage } = require("@langchain/core/messages");
        const { interrupt, MessagesAnnotation, StateGraph } = require("@langchain/langgraph");
        const ask = (state) => ({ messages: [interrupt(state.messages[0] instanceof HumanMessage)] });
        exports.graph = new StateGraph(MessagesAnnotation).addNode("ask", ask).addEdge("__start__", "ask").compile();
        """,
    )
    assert questions(run(project, HELLO)) == [True]
    assert said(done(project.resume("yes"))) == [["human", "Weather?"], ["human", "yes"]]


def test_a_factory_that_langgraph_json_names_is_called_as_the_script_loads(model, tmp_path):
    project = open_graph(tmp_path, "graph.js#make", model).write(
        "langgraph.json", '{"graphs": {"a": "./graph.js:make"}}'
    )
    (tmp_path / "node_modules").symlink_to(packages(SOURCES))
    project.write(
        "graph.js",
        """
        import { Annotation, StateGraph } from "@langchain/langgraph";
        let calls = 0;
        export const count = () => ({ calls });
        export async function make() {
          calls++;
          return new StateGraph({ calls: Annotation }).addNode("count", count).addEdge("__start__", "count").compile();
        }
        """,
    )
    assert done(run(project)) == {"calls": 1}
    # A plain node of the same script sees the call, so it was not made in the task.
    project.write("graph.toml", 'start = "a"\nstate.calls = "replace"\nnodes.a.run = "graph.js#count"')
    assert done(run(project, thread="plain")) == {"calls": 1}


def test_a_graph_whose_top_level_posts_is_refused(model, tmp_path):
    project = open_graph(tmp_path, "graph.js#graph", model)
    (tmp_path / "node_modules").symlink_to(packages(SOURCES))
    project.write("graph.js", 'import "@langchain/langgraph";\nfetch(process.env.SERVICE, { method: "POST" });')
    assert "the top level sends a request" in error_of(run(project))
    assert model.requests == []
