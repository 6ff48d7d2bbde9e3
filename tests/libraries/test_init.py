"""A LangGraph project as people lay them out, after nothing but `osier init`."""

import json
import subprocess
import threading
from pathlib import Path

import pytest
from harness import KEY, WORDS, Project, Provider, done, until

# With these packages' native parts, so that it shares their interpreter.
BASE = Path(__file__).parent / "langgraph_python/requirements.txt"
PACKAGES = """
aiosqlite==0.22.1
anthropic==2.25.0
docstring-parser==0.18.0
langchain-anthropic==1.9.3
langgraph-checkpoint-sqlite==3.2.0
python-dotenv==1.2.5
sqlite-vec==0.1.9
"""

GRAPH = """
import os
import sqlite3
import subprocess
import sys

from dotenv import load_dotenv
from langchain.chat_models import init_chat_model
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState, StateGraph

from .prompts import SYSTEM

load_dotenv()
connection = sqlite3.connect("checkpoints.db", check_same_thread=False)
connection.execute("PRAGMA journal_mode=WAL")


def answer(state, config):
    if line := config["configurable"].get("line"):
        return {"messages": [("ai", str(eval(line)))]}
    model = init_chat_model(config["configurable"].get("model", os.environ["MODEL"]), max_retries=0)
    return {"messages": [model.invoke([("system", SYSTEM), *state["messages"]])]}


graph = StateGraph(MessagesState).add_node(answer).set_entry_point("answer").compile(SqliteSaver(connection))

result = graph.invoke({"messages": ["A trial"]}, {"configurable": {"thread_id": "1"}})
for message in result["messages"]:
    message.pretty_print()
AFTERWARDS = "defined"
"""


@pytest.fixture(scope="module")
def initialized(tmp_path_factory):
    """Its packages are installed for its folder and loaded for its variables, so the tests share both."""
    project, provider = Project(tmp_path_factory.mktemp("my project")), Provider()
    project.env = {name: value for name, value in project.env.items() if not name.startswith(("OPENAI", "ANTHROPIC"))}
    manifest = {"dependencies": ["."], "graphs": {"agent": "agent.graph:graph"}, "env": "config/dev.env"}
    variables = f"""
        OPENAI_API_KEY={KEY}
        OPENAI_BASE_URL={provider.url}/v1
        ANTHROPIC_API_KEY={KEY}
        ANTHROPIC_BASE_URL={provider.url}
        MODEL=anthropic:claude
        BILLING_TOKEN={KEY}
    """
    project.write("langgraph.json", json.dumps(manifest)).write("config/dev.env", variables)
    project.write("requirements.txt", BASE.read_text() + PACKAGES).write("src/agent/prompts.py", "SYSTEM = 'Be brief'")
    project.write("src/agent/__init__.py", "from agent.graph import graph").write("src/agent/graph.py", GRAPH)
    project.osier("init", thread=None)
    yield project, provider
    provider.close()


@pytest.fixture
def project(initialized):
    return initialized[0]


@pytest.fixture
def provider(initialized):
    provider = initialized[1]
    provider.requests.clear()
    yield provider
    provider.routes["/v1/messages"] = provider.anthropic


def arguments(**context):
    return "--input", json.dumps({"messages": [{"role": "user", "content": "Hi"}]}), "--context", json.dumps(context)


def reply(result):
    return done(result)["messages"][-1]["content"]


def evaluate(project, line):
    return project.osier("run", *arguments(line=line), thread=None)


@pytest.mark.parametrize(("context", "path"), [({}, "/v1/messages"), ({"model": "openai:m"}, "/v1/chat/completions")])
def test_each_provider_is_reached_with_its_key(project, provider, context, path):
    assert reply(project.osier("run", *arguments(**context), thread=None)) == "".join(WORDS)
    [request] = provider.requests
    assert request.path == path and b"Be brief" in request.body
    assert KEY in (request.headers.get("x-api-key") or request.headers["authorization"])
    project.assert_has_no_key()


def test_nodes_see_no_secret_and_find_their_providers_loaded(project):
    variables = reply(evaluate(project, "dict(os.environ)"))
    assert "anthropic:claude" in variables and KEY not in variables and "BILLING_TOKEN" not in variables
    assert reply(evaluate(project, "{'langchain_openai', 'langchain_anthropic'} <= sys.modules.keys()")) == "True"


def test_a_trial_run_at_the_top_level_is_skipped_and_named(project, provider):
    assert reply(evaluate(project, "[AFTERWARDS, 'result' in globals()]")) == "['defined', False]"
    assert "agent/graph.py:28 was skipped" in project.printed and "agent/graph.py:29 was skipped" in project.printed
    assert not provider.requests


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("connection.execute('create table notes (text)')", "cannot keep a database in `checkpoints.db`"),
        ("subprocess.run(['true'])", "cannot start programs"),
    ],
)
def test_what_was_only_set_up_fails_when_it_is_used(project, line, problem):
    assert problem in evaluate(project, line)["error"]["message"]


@pytest.mark.parametrize("status", [401, 429, 500])
def test_a_model_s_error_is_not_replayed(project, provider, status):
    provider.routes["/v1/messages"] = lambda handler, _: handler.reply({"error": {"message": "Not now"}}, status)
    assert "Not now" in project.osier("run", *arguments(), thread=str(status))["error"]["message"]
    provider.routes["/v1/messages"] = provider.anthropic
    assert reply(project.osier("resume", thread=str(status))) == "".join(WORDS)


def test_a_model_call_that_a_crash_cut_off_is_sent_again(project, provider):
    killed = threading.Event()
    provider.routes["/v1/messages"] = lambda *_: killed.wait(60)
    with subprocess.Popen(project.command("run", *arguments(), thread="killed"), env=project.env) as process:
        until(lambda: provider.requests or process.poll() is not None, 600)
        process.kill()
    killed.set()
    provider.routes["/v1/messages"] = provider.anthropic
    assert reply(project.osier("resume", thread="killed")) == "".join(WORDS)
    assert len(provider.requests) == 2
