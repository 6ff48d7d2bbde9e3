"""The webhooks that report the ends of runs."""

import base64
import hmac
import sqlite3
import time
from contextlib import closing

import pytest
from harness import held_run, on_one_store, unique, until
from issuer import Issuer, Site, flags
from langgraph_sdk.errors import UnprocessableEntityError
from mock_world import World
from test_crons import counter

KEY = b"a key that is long enough to sign"
SECRET = "whsec_" + base64.b64encode(KEY).decode()


def test_a_webhook_reports_how_its_run_ended(server, world):
    thread, (url, received) = server.thread(), world.hook()
    run = server.runs.create(thread, "work", input={}, metadata={"a": 1}, webhook=url)
    [hook] = until(lambda: received)
    stored = server.runs.get(thread, run["run_id"])
    assert {name: hook.json[name] for name in stored} == stored and stored["status"] == "success"
    assert hook.json["values"] == server.threads.get_state(thread)["values"]
    assert run["created_at"] <= hook.json["run_started_at"] <= hook.json["run_ended_at"] <= hook.json["webhook_sent_at"]
    assert (hook.headers["webhook-id"], hook.headers["content-type"]) == (run["run_id"], "application/json")

    server.runs.create(None, "work", input={"with": {"fail": True}}, webhook=url)
    until(lambda: len(received) == 2)
    assert received[1].json["status"] == "error" and "out of kettles" in received[1].json["error"]["message"]

    held, _ = held_run(server, world, thread, "!", webhook=url)
    queued = server.runs.create(thread, "work", input={}, webhook=url)["run_id"]
    server.threads.delete(thread)
    until(lambda: len(received) == 4)
    ended = {hook.json["run_id"]: hook.json for hook in received}
    assert ended[held]["status"] == ended[queued]["status"] == "interrupted"
    assert (ended[held]["values"]["log"][-1], ended[queued]["values"]) == ("first!", None)


def test_a_webhook_goes_only_where_its_graph_allows(server, world):
    for graph, url, words in [
        ("chat", world.hook()[0], "`webhooks.allow` must list"),
        ("work", f"{world.url}/hooks", "`webhooks.allow` must list"),
        ("work", f"{world.url}/hook/../post/a", "`webhooks.allow` must list"),
        ("work", f"{world.url}/hook/..%2fpost", "`webhooks.allow` must list"),
        ("work", world.hook()[0].replace("//", "//a:b@"), "user name or password"),
        ("work", "/hook", "a whole http or https URL"),
        ("work", f"{world.url}/hook/{'x' * 5000}", "longer than 4096 bytes"),
    ]:
        with pytest.raises(UnprocessableEntityError, match=words):
            server.runs.create(None, graph, input={}, webhook=url)


def test_only_passing_trouble_is_retried_and_no_redirect_is_followed(server, world):
    hooks = [world.hook(script) for script in ("307", "404", "200", "503,200", "429,200")]
    for url, _ in hooks:
        server.runs.wait(None, "work", input={}, webhook=url)
    until(lambda: all(len(received) == 2 for _, received in hooks[3:]))
    assert [len(received) for _, received in hooks] == [1, 1, 1, 2, 2]
    first, second = hooks[3][1]
    assert first.headers["webhook-id"] == second.headers["webhook-id"] and second.at - first.at > 0.9


@on_one_store
def test_a_webhook_is_signed_and_outlasts_a_kill_and_its_thread(serve, world, tmp_path):
    grant = '{ url = "${MOCK_URL}", headers.Authorization = "Bearer ${TOKEN}" }'
    graph = counter(tmp_path, f'webhooks = {{ allow = [{grant}], secret = "${{SECRET}}" }}\nenv.SHOWN = "${{SECRET}}"')
    token, (url, received) = unique(), world.hook("500,200")
    server = serve(graph, SECRET=SECRET, TOKEN=token)
    server.runs.wait(None, "count", input={}, webhook=url)
    until(lambda: server.log().count("a webhook will be sent again"))
    server.kill()
    server.start()
    hook = until(lambda: received[1:])[0]
    assert hook.json["values"] == {"n": 1, "tag": "osier-secret-SECRET-placeholder"}
    assert hook.headers["authorization"] == f"Bearer {token}"
    signed = f"{received[0].json['run_id']}.{hook.headers['webhook-timestamp']}.".encode() + hook.body
    assert hook.headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
    assert not any(secret in server.log() for secret in (token, SECRET, url))


@on_one_store
def test_a_slow_receiver_delays_no_other_and_a_wildcard_reaches_no_private_address(serve, world, tmp_path):
    slow, gate = World(), unique()
    server = serve(counter(tmp_path, f'webhooks.allow = ["{slow.url}", "{world.url}/hook", "*"]'))
    (slow_url, held), (url, received) = slow.hook(gate), world.hook()
    for _ in range(80):
        server.runs.create(None, "count", input={}, webhook=slow_url)
    until(lambda: len(held) >= 8)
    server.runs.wait(None, "count", input={}, webhook=url)
    began = time.monotonic()
    until(lambda: received)
    assert time.monotonic() - began < 5 and len(held) < 80
    slow.gate(gate).set()
    until(lambda: len({hook.headers["webhook-id"] for hook in held}) == 80)
    slow.shutdown()

    with pytest.raises(UnprocessableEntityError, match="must list"):
        server.runs.create(None, "count", input={}, webhook=f"{world.url}/post/a")
    url, received = world.hook()
    server.runs.create(None, "count", input={}, webhook=url.replace("127.0.0.1", "localhost"))
    until(lambda: "resolves to a private address" in server.log())
    assert not received


@on_one_store
def test_a_users_undelivered_webhooks_are_bounded(serve, world, tmp_path):
    issuer, (url, _) = Issuer(), world.hook("503")
    server = serve(counter(tmp_path, 'webhooks.allow = ["${MOCK_URL}/hook"]'), *flags(issuer.url), key="sesame")
    site = Site(server, issuer)
    ada, grace = site.user(), site.user()

    def run(user, webhook):
        return user.http.post("/runs/wait", json={"assistant_id": "count", "input": {}, "webhook": webhook})

    assert run(ada, url).is_success
    # Copies of its row stand for 998 more runs, which would take long.
    with closing(sqlite3.connect(server.store, timeout=60)) as store, store:
        _, *row = store.execute("SELECT * FROM webhooks").fetchone()
        store.executemany(f"INSERT INTO webhooks VALUES (?{', ?' * len(row)})", [(unique(), *row) for _ in range(998)])
    assert run(ada, url).is_success
    refused = run(ada, url)
    assert refused.status_code == 429 and "1000 webhooks have yet to be delivered" in refused.text
    assert run(ada, None).is_success and run(grace, url).is_success
