"""Stock code for the vendors' JavaScript clients, against a loopback provider."""

import json
import threading
import time
from dataclasses import dataclass

import pytest
from harness import KEY, WORDS, Provider, done, until
from js_support import add_script, run_token_by_token


@dataclass
class Client:
    name: str
    key_variable: str
    path: str
    reply: str


MODELS = [
    Client("openai", "OPENAI_API_KEY", "/v1/chat/completions", "".join(WORDS)),
    Client("anthropic", "ANTHROPIC_API_KEY", "/v1/messages", "".join(WORDS)),
    Client("ai", "OPENAI_API_KEY", "/v1/chat/completions", "".join(WORDS)),
    Client("langchain", "OPENAI_API_KEY", "/v1/chat/completions", "".join(WORDS)),
]
CLIENTS = [
    *MODELS,
    Client("stripe", "STRIPE_SECRET_KEY", "/v1/charges", "ch_1"),
    Client("axios", "SHOP_KEY", "/v1/charges", "ch_1"),
]


def each(clients):
    return pytest.mark.parametrize("client", clients, ids=lambda client: client.name)


@pytest.fixture(scope="module")
def shared_provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def provider(shared_provider):
    """One address for all tests, so that they share each client's snapshot."""
    shared_provider.requests.clear()
    return shared_provider


def set_up(project, provider, client, allow=None, models=""):
    secret = f'{{ url = "{provider.url}/v1", secrets = ["{client.key_variable}"] }}'
    allow = allow or f'allow.http = [{secret}, "{provider.url}/gate"]'
    graph = f"""
        start = "call"
        {models}

        [env]
        PROVIDER_URL = "{provider.url}"
        OPENAI_BASE_URL = "{provider.url}/v1"
        ANTHROPIC_BASE_URL = "{provider.url}"

        [state]
        streams = "replace"
        stop = "replace"
        reply = "replace"
        seen = "replace"

        [nodes.call]
        run = "node.js"
        {allow}
    """
    project.write("graph.toml", graph).write(".env", f"{client.key_variable}={KEY}\n")
    project.env.pop(client.key_variable, None)
    add_script(project, "node.js", "node.js")
    add_script(project, "client.js", f"clients/{client.name}.js")


def assert_sent_once(project, provider, client, result):
    state = done(result)
    assert state["reply"] == client.reply
    (request,) = [request for request in provider.requests if request.path != "/gate"]
    assert (request.method, request.path.split("?")[0]) == ("POST", client.path)
    assert request.headers.get("x-api-key", request.headers.get("authorization")).removeprefix("Bearer ") == KEY
    assert state["seen"][client.key_variable]
    project.assert_has_no_key()


@each(CLIENTS)
def test_a_request_before_a_pause_is_sent_once(project, provider, client):
    set_up(project, provider, client)
    result = project.run({"stop": "pause"})
    assert result["status"] == "paused", result
    assert_sent_once(project, provider, client, project.resume(True))


@each(CLIENTS)
def test_a_request_before_a_kill_is_sent_once(project, provider, client):
    set_up(project, provider, client)
    is_killed = threading.Event()
    provider.routes["/gate"] = lambda handler, _: handler.reply({}) if is_killed.is_set() else is_killed.wait(60)
    with project.start({"stop": "kill"}) as process:
        until(lambda: process.poll() is not None or any(request.path == "/gate" for request in provider.requests))
        assert process.poll() is None, process.stdout.read()
        process.kill()
    is_killed.set()
    assert_sent_once(project, provider, client, project.resume())


@each(MODELS)
def test_tokens_arrive_as_they_are_sent_and_replay(project, provider, client):
    set_up(project, provider, client)
    result = run_token_by_token(project, provider, {"streams": True, "stop": "pause"})
    assert result["status"] == "paused", result
    assert_sent_once(project, provider, client, project.resume(True))


@each(MODELS)
def test_a_granted_model_covers_its_sdk(project, provider, client):
    models = (
        f'models.default = {{ url = "{provider.url}/v1", model = "test-model", key = "${{{client.key_variable}}}" }}'
    )
    set_up(project, provider, client, 'allow.models = ["default"]', models)
    project.write(".env", "").env[client.key_variable] = KEY
    assert_sent_once(project, provider, client, project.run())


@each(CLIENTS)
def test_a_denial_is_reported_through_the_clients_own_error(project, provider, client):
    allow = f'allow.http = [{{ url = "{provider.url}/other", secrets = ["{client.key_variable}"] }}]'
    set_up(project, provider, client, allow)
    error = project.run()["error"]
    assert error["kind"] == "denied", error
    assert "allow.http" in error["message"]
    assert not provider.requests


@each(CLIENTS)
def test_the_top_level_runs_once_for_all_tasks(project, provider, client):
    set_up(project, provider, client)
    # `ctx` cannot be reached at the top level, but a second run of it would see what the first left on a built-in.
    script = 'import "./client.js"; Math.loads = (Math.loads ?? 0) + 1; export default () => ({ reply: Math.loads });'
    project.write("node.js", script)
    assert done(project.run())["reply"] == 1


def test_a_long_stream_stays_within_the_limit_on_calls(project, provider, monkeypatch):
    # This client sets a timeout for each piece that it reads.
    set_up(project, provider, MODELS[1])

    def words():
        for _ in range(1500):
            time.sleep(0.002)
            yield "a"

    monkeypatch.setattr(provider, "words", words)
    assert done(project.run({"streams": True}))["reply"] == "a" * 1500


def test_a_retry_by_the_client_replays_in_order(project, provider):
    client = MODELS[0]
    set_up(project, provider, client)

    def overloaded_once(handler, _):
        provider.routes[client.path] = provider.openai
        handler.reply({"error": {"message": "busy"}}, 503, [("retry-after-ms", 10)])

    provider.routes[client.path] = overloaded_once
    assert project.run({"stop": "pause"})["status"] == "paused"
    assert done(project.resume(True))["reply"] == client.reply
    assert [json.loads(request.body)["model"] for request in provider.requests] == ["test-model"] * 2
