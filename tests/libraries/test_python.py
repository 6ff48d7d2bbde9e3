"""Stock Python libraries in a node. The nodes are in `python/`, and are installed and loaded once for all tests."""

import json
import socket
import threading
from pathlib import Path

import pytest
from harness import KEY, WORDS, done

NODES = Path(__file__).parent / "python"
TEXT = "".join(WORDS)
STREAMING = ["openai_stream", "anthropic_stream", "langchain_stream", "langchain_astream"]
MODEL_CLIENTS = ["openai_call", "openai_async", "anthropic_call", "langchain_call", *STREAMING]
HTTP_CLIENTS = ["urllib", "requests", "httpx", "httpx2", "async httpx", "async httpx2", "aiohttp"]


def graph(project, node, granted):
    """Only the granted URL differs between tests. It is not part of a node's environment, so they share snapshots."""
    project.env |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    keys = "\n".join(f'{key} = "replace"' for key in ("url", "client", "body", "timeout", "then", "out", "key"))
    text = f"""
        start = "node"
        [state]
        {keys}
        [nodes.node]
        run = {json.dumps(str(NODES / node))}
        allow.http = [{{ url = "{granted}", secrets = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"] }}]
    """
    return project.write("graph.toml", text)


def read_until(process, text):
    for line in process.stdout:
        if text in line:
            return
    pytest.fail(f"the run ended without {text!r}")


def sent_once(project, provider, given, then):
    """The output of a run that pauses, or is killed, after its request."""
    if then == "pause":
        assert project.run({**given, "then": "pause"})["status"] == "paused", project.printed
        state = done(project.resume(True))
    else:
        with project.start({**given, "then": "wait"}) as process:
            read_until(process, "finished")
            # The reply reaches the disk before the wait begins.
            threading.Event().wait(0.3)
            process.kill()
        state = done(project.resume())
    [request] = provider.requests
    assert KEY in (request.headers.get("x-api-key") or request.headers["authorization"])
    assert state["key"] and KEY not in state["key"]
    project.assert_has_no_key()
    return state["out"]


@pytest.mark.parametrize("then", ["pause", "kill"])
@pytest.mark.parametrize("client", HTTP_CLIENTS)
def test_a_request_is_sent_once(project, provider, client, then):
    provider.routes["/order"] = lambda handler, _: handler.reply(TEXT.encode())
    graph(project, "clients.py#fetch", provider.url)
    given = {"client": client, "url": f"{provider.url}/order?n=1", "body": "\xff\x00"}
    assert sent_once(project, provider, given, then) == TEXT
    assert (provider.requests[0].path, provider.requests[0].body) == ("/order?n=1", b"\xff\x00")


@pytest.mark.parametrize("then", ["pause", "kill"])
@pytest.mark.parametrize("client", MODEL_CLIENTS)
def test_a_completion_is_sent_once(project, provider, client, then):
    graph(project, f"models.py#{client}", provider.url)
    assert sent_once(project, provider, {"url": provider.url}, then) == TEXT


def assert_streams(project, provider, given):
    provider.may_go_on.clear()
    with project.start(given) as process:
        read_until(process, WORDS[0])
        # The provider is still holding the rest back.
        provider.may_go_on.set()
        read_until(process, "Zo")
        process.stdout.read()
    assert process.returncode == 0


@pytest.mark.parametrize("client", HTTP_CLIENTS)
def test_a_body_arrives_as_it_is_sent(project, provider, client):
    provider.routes["/lines"] = lambda handler, _: handler.stream(f"{word}\n" for word in provider.words())
    graph(project, "clients.py#fetch", provider.url)
    assert_streams(project, provider, {"client": client, "url": f"{provider.url}/lines"})


@pytest.mark.parametrize("client", STREAMING)
def test_tokens_arrive_as_they_are_sent(project, provider, client):
    assert_streams(graph(project, f"models.py#{client}", provider.url), provider, {"url": provider.url})


def test_a_stream_may_have_more_tokens_than_a_task_has_calls(project, provider):
    """`astream` sets a timer for each token."""
    provider.words = lambda: (threading.Event().wait(0.001) or "a" for _ in range(1200))
    graph(project, "models.py#langchain_astream", provider.url)
    assert done(project.run({"url": provider.url}))["out"] == "a" * 1200


@pytest.mark.parametrize(
    ("client", "refused", "timed_out", "missing"),
    [
        ("urllib", "urllib.URLError", "builtins.TimeoutError", "urllib.HTTPError"),
        ("requests", "requests.ConnectionError", "requests.ReadTimeout", "requests.HTTPError"),
        ("httpx", "httpx.ConnectError", "httpx.ReadTimeout", "httpx.HTTPStatusError"),
        ("async httpx2", "httpx2.ConnectError", "httpx2.ReadTimeout", "httpx2.HTTPStatusError"),
        ("aiohttp", "aiohttp.ClientConnectorError", "aiohttp.SocketTimeoutError", "aiohttp.ClientResponseError"),
    ],
)
def test_failures_have_the_client_s_own_types(project, provider, client, refused, timed_out, missing):
    def failure(granted, path):
        graph(project, "clients.py#failure", granted)
        return done(project.run({"client": client, "url": granted + path, "timeout": 0.3}, thread=path[1:]))["out"]

    provider.may_go_on.clear()
    provider.routes["/never"] = lambda *_: provider.may_go_on.wait(60)
    assert failure(provider.url, "/never") == timed_out
    assert failure(provider.url, "/missing") == missing
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        assert failure(f"http://127.0.0.1:{not_listening.getsockname()[1]}", "/closed") == refused


@pytest.mark.parametrize("client", ["urllib", "requests", "httpx", "aiohttp"])
def test_each_hop_of_a_redirect_needs_a_grant(project, provider, client):
    provider.routes["/open/in"] = lambda handler, _: handler.reply(b"", 302, [("location", "/open/here")])
    provider.routes["/open/out"] = lambda handler, _: handler.reply(b"", 302, [("location", "/echo")])
    provider.routes["/open/here"] = lambda handler, _: handler.reply(b"here")
    graph(project, "clients.py#fetch", f"{provider.url}/open/")
    assert done(project.run({"client": client, "url": f"{provider.url}/open/in"}))["out"] == "here"
    result = project.run({"client": client, "url": f"{provider.url}/open/out"}, thread="out")
    assert result["error"]["kind"] == "denied" and "allow.http" in result["error"]["message"], result
    assert [request.path for request in provider.requests] == ["/open/in", "/open/here", "/open/out"]


def test_openai_s_sdk_sends_plain_messages_as_they_are_and_converts_others(project, provider):
    done(graph(project, "models.py#openai_objects", provider.url).run({"url": provider.url}))
    plain, with_model, iterated = (request.json() for request in provider.requests)
    assert plain == {"messages": [{"role": "user", "content": "Hi"}], "model": "small", "temperature": 0}
    assert with_model["messages"] == [*plain["messages"], {"role": "assistant", "content": TEXT}]
    assert iterated["messages"] == plain["messages"]


def test_a_denial_shows_through_an_sdk_s_own_error(project, provider):
    error = graph(project, "models.py#openai_call", f"{provider.url}/other/").run({"url": provider.url})["error"]
    assert error["kind"] == "denied" and "allow.http" in error["message"], error
    assert not provider.requests


def test_https_reaches_the_host(project, provider):
    url = provider.url.replace("http", "https")
    errors = done(graph(project, "clients.py#secure", url).run({"url": url}))["out"]
    assert errors == ["URLError", "ConnectionError", "ConnectError"]


def test_cookies_uploads_and_chunked_bodies(project, provider):
    cookies = [("set-cookie", "a=1; Path=/"), ("set-cookie", "b=2; Path=/")]
    provider.routes["/login"] = lambda handler, _: handler.reply(b"", headers=cookies)
    assert graph(project, "clients.py#session", provider.url).run({"url": provider.url})["status"] == "paused"
    assert done(project.resume(True))["out"] == ["a=1; b=2", True, "onetwo"]
    assert len(provider.requests) == 3


def test_aiohttp_sends_each_kind_of_body_whole_or_not_at_all(project, provider):
    provider.routes["/login"] = lambda handler, _: handler.reply(b"", headers=[("set-cookie", "a=1; Path=/")])
    refusals = ["ClientConnectionError", "ValueError", "ValueError"]
    assert out(project, provider, "clients.py#aiohttp_session") == ["a=1", True, "onetwo", 1_000_002, *refusals]
    assert len(provider.requests) == 4


def test_async_requests_overlap_and_can_be_cancelled(project, provider):
    both = threading.Barrier(2, timeout=20)
    provider.may_go_on.clear()
    provider.routes["/meet"] = lambda handler, _: handler.reply(both.wait())
    provider.routes["/never"] = lambda *_: provider.may_go_on.wait(60)
    assert sorted(done(graph(project, "clients.py#overlap", provider.url).run({"url": provider.url}))["out"]) == [0, 1]


def out(project, provider, node):
    return done(graph(project, node, provider.url).run({"url": provider.url}))["out"]


def test_a_thread_pool_runs_its_work(project, provider):
    assert out(project, provider, "clients.py#pool") == ["/echo?1", "/echo?2"]


def pdf(text):
    page = "<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>>>"
    drawing = f"BT /F 12 Tf 10 100 Td ({text}) Tj ET"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        page,
        f"<</Length {len(drawing)}>>\nstream\n{drawing}\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    body = "%PDF-1.4\n"
    table = "xref\n0 6\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    return f"{body}{table}trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n".encode()


def test_pypdf_reads_a_download(project, provider):
    provider.routes["/"] = lambda handler, _: handler.reply(pdf("An old willow"))
    assert out(project, provider, "clients.py#read_pdf") == "An old willow"


def test_pydantic_and_jsonschema_validate(project, provider):
    order = {"id": "00000000-0000-0000-0000-000000000001", "due": "2030-01-02", "count": 3}
    assert out(project, provider, "models.py#validate") == [order, ["due", "count"], ["'two' is not of type 'integer'"]]


def test_embeddings_work_and_tiktoken_finds_its_plugin(project, provider):
    assert out(project, provider, "models.py#embed") == [[0.5, 0.25], True]


def test_c_extensions_work(project, provider):
    assert out(project, provider, "models.py#c_extensions") == ["165cf98fca387d3fb8b93ae2d881e669", ["Zoë", "Émile"]]


def test_langchain_chains_and_tools(project, provider):
    replies, total = out(project, provider, "models.py#langchain_chain")
    assert [(reply["type"], reply["content"]) for reply in replies] == [("ai", TEXT)] * 2 and total == 3
    assert provider.requests[1].json()["messages"] == [{"role": "user", "content": "Greet Bo"}]
    assert provider.requests[1].json()["tools"][0]["function"]["name"] == "add"


def test_langgraph_runs_inside_a_node(project, provider):
    assert out(project, provider, "models.py#inner_graph") == [{"n": 4}, {"n": 6}]


def test_ids_differ_between_runs_and_repeat_on_a_replay(project, provider):
    graph(project, "models.py#ids", provider.url)
    first, second = (project.run(thread=thread)["interrupts"][0]["value"] for thread in ("t", "other"))
    assert all(one != other for one, other in zip(first, second, strict=True))
    assert done(project.resume(True))["out"] == first


def test_a_task_finds_its_lazy_imports_in_the_snapshot(project, provider):
    assert out(project, provider, "models.py#late_imports") == [[], [1]]


@pytest.mark.parametrize("client", ["langchain_stream", "langchain_astream"])
def test_a_stream_goes_on_while_its_task_has_no_instance(project, provider, client):
    """The bound leaves room for one task at a time, and the provider finishes no reply until all have begun."""
    graph(project, f"models.py#{client}", provider.url).env["OSIER_MAX_MEMORY"] = "64MiB"
    text = (project.folder / "graph.toml").read_text()
    project.write("graph.toml", text.replace('start = "node"', 'start = [{ to = "node", each = "[1, 2, 3]" }]'))
    provider.may_go_on.clear()
    with project.start({"url": provider.url, "then": "pause"}) as process:
        for _ in range(3):
            read_until(process, WORDS[0])
        provider.may_go_on.set()
        *events, result = map(json.loads, process.stdout)
    assert result["status"] == "paused" and len(provider.requests) == 3
    emitted = [event["data"] for event in events if event["event"] == "custom"]
    assert sorted(emitted) == sorted([*WORDS[1:], "finished"] * 3)
