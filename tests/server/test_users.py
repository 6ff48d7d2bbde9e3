"""What a user owns, and how their runs see context, memory and the cache. Each test runs alone and in a cluster."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from harness import unique, until
from issuer import ISSUER, KEY, bearer
from test_user_routes import tool_call

FORGED = {"user": "mallory", "lang": "fr"}


def users_seen(values):
    return {context.get("user") for context in values["seen"]}


def test_no_client_can_set_the_user_of_the_context(site):
    ada = site.user()
    assert ada.do(context=FORGED)["seen"] == [{"user": ada.name, "lang": "fr"}] * 2
    forgeries = [
        {},
        {"context": FORGED},
        {"context": {"user": None}},
        {"config": {"configurable": FORGED}},
        {"metadata": FORGED},
    ]
    for forgery in forgeries:
        thread = ada.thread(metadata=FORGED)
        ada.runs.wait(thread, "own", input={"do": {"ask": "?"}}, **forgery)
        paused = ada.threads.get_state(thread)["checkpoint"]["checkpoint_id"]
        resumed = ada.runs.wait(thread, "own", command={"resume": 1, "update": {"got": 1}}, **forgery)
        forked = ada.runs.wait(thread, "own", command={"resume": 1}, checkpoint_id=paused, **forgery)
        for values in [resumed, forked]:
            assert len(values["seen"]) == 2 and users_seen(values) == {ada.name}, forgery

    twice = '{"assistant_id": "own", "input": {}, "context": {"user": "mallory", "\\u0075ser": "mallory"}}'
    assert users_seen(ada.http.post("/runs/wait", content=twice).json()) == {ada.name}
    called = ada.http.post("/mcp", json=tool_call({}, context=FORGED)).text
    assert ada.name in called and "mallory" not in called

    edited = ada.thread(graph_id="own")
    ada.threads.update_state(edited, {"got": 1}, as_node="roll")
    assert users_seen(ada.runs.wait(edited, "own")) == {ada.name}


def test_a_cron_runs_as_its_user(site):
    ada = site.user()
    thread = ada.thread()
    # Only the operator's crons may fire within a minute, and one on a user's thread is that user's.
    cron = site.operator.crons.create_for_thread(thread, "own", schedule="* * * * * *", input={}, context=FORGED)
    until(lambda: "success" in [run["status"] for run in ada.runs.list(thread)])
    ada.crons.delete(cron["cron_id"])
    assert users_seen(ada.threads.get_state(thread)["values"]) == {ada.name}


def test_the_operator_sees_all_and_acts_as_a_threads_owner(site):
    ada, operator = site.user(), site.operator
    thread, own = ada.thread(), operator.thread()
    ada.do(thread, ask="?")
    assert users_seen(operator.runs.wait(thread, "own", command={"resume": 1}, context=FORGED)) == {ada.name}
    assert len(ada.runs.list(thread)) == 2
    assert users_seen(operator.do(own, context={"user": ada.name})) == {ada.name}
    assert operator.threads.count() >= len(operator.threads.search(ids=[thread, own])) == 2

    copy = operator.http.post(f"/threads/{thread}/copy").json()["thread_id"]
    kept = ada.runs.create(None, "own", input={}, on_completion="keep")
    ada.runs.join(kept["thread_id"], kept["run_id"])
    named = unique()
    ada.runs.wait(named, "own", input={}, if_not_exists="create")
    assert [found["thread_id"] for found in ada.threads.search()] == [named, kept["thread_id"], copy, thread]
    assert ada.http.get("/inspector/api/threads").json()["total"] == 4

    # A proxy may add the key to a user's request.
    both = {"x-api-key": KEY, **bearer(site.issuer.token(ada.name))}
    assert site.stranger.http.get(f"/threads/{own}", headers=both).status_code == 404


def test_a_bulk_cancel_reaches_all_of_a_users_runs_and_no_others(site):
    ada, bob = site.user(), site.user()
    runs = {}
    for user in [ada, bob]:
        for options in [{"input": {"do": {"wait": 20_000}}}, {"input": {}, "after_seconds": 3600}]:
            runs[user.thread(), user] = options
    for (thread, user), options in runs.items():
        user.runs.create(thread, "own", **options)

    def cancelled():
        return [user.runs.list(thread)[0]["status"] == "interrupted" for thread, user in runs]

    ada.http.post("/runs/cancel", json={"status": "all"}).raise_for_status()
    assert cancelled() == [True, True, False, False]
    site.operator.http.post("/runs/cancel", json={"status": "all"}).raise_for_status()
    assert all(cancelled())


def test_of_users_who_want_one_name_at_once_only_one_gets_it(site):
    users, name = [site.user() for _ in range(6)], unique()
    request = {"assistant_id": "own", "input": {}, "if_not_exists": "create", "multitask_strategy": "interrupt"}
    with ThreadPoolExecutor(len(users)) as pool:
        replies = list(pool.map(lambda user: user.http.post(f"/threads/{name}/runs/wait", json=request), users))
    assert sorted(reply.status_code for reply in replies) == [200] + [404] * 5
    assert sum(user.threads.count() for user in users) == 1


def test_a_deleted_threads_name_brings_nothing_with_it(site):
    ada, bob = site.user(), site.user()
    thread = ada.thread()
    ada.do(thread)
    run = ada.runs.list(thread)[0]["run_id"]
    ada.threads.delete(thread)
    bob.thread(thread_id=thread)
    assert bob.runs.list(thread) == [] and bob.http.get(f"/threads/{thread}/runs/{run}/join").status_code == 404
    assert users_seen(bob.do(thread)) == {bob.name}
    assert ada.http.get(f"/threads/{thread}").status_code == 404


def test_memory_is_a_users_own_in_nodes_and_in_the_store_api(site):
    stem = unique()
    users = [site.user(stem + end) for end in ["", "x", "-x", "/notes", "%2Fnotes", "@a.test"]] + [site.user("*")]
    for user in users:
        user.do(memory=["put", "notes/a", "k", {"by": user.name}])
    for user in users:
        expected = {"key": "k", "value": {"by": user.name}}
        assert user.do(memory=["search", []])["got"] == [{"namespace": "notes/a", **expected}]
        [item] = user.store.search_items([])["items"]
        assert item["namespace"] == ["notes", "a"] and item["value"] == expected["value"]
        assert user.store.list_namespaces()["namespaces"] == [["notes", "a"]]
        assert user.store.list_namespaces(prefix=["*"], max_depth=1)["namespaces"] == [["notes"]]
        assert user.store.list_namespaces(suffix=["*", "notes", "a"])["namespaces"] == []
    assert users[1].do(memory=["get", f"~users/{stem}/notes/a", "k"])["got"] is None
    assert site.operator.store.get_item(["~users", stem, "notes", "a"], "k")["value"] == {"by": stem}
    assert site.operator.do(memory=["get", "notes/a", "k"], context={"user": stem})["got"] is None


def test_only_a_shared_grant_reaches_the_operators_memory(site):
    ada, bob, key = site.user(), site.user(), unique()
    for namespace in ["faq", "payroll"]:
        site.operator.store.put_item([namespace], key, {"by": "operator"})
    ada.store.put_item(["faq"], key, {"by": "ada"})
    assert ada.do(memory=["get", "faq", key])["got"] == {"by": "operator"}
    assert ada.do(memory=["get", "payroll", key])["got"] is None
    assert bob.store.search_items(["faq"])["items"] == []
    with pytest.raises(Exception, match="writing the namespace `faq` is not granted"):
        ada.do(memory=["put", "faq", key, {}])
    ada.do(memory=["put", "board", key, {"by": "ada"}])
    assert bob.do(memory=["get", "board", key])["got"] == {"by": "ada"}


def test_a_cached_result_is_reused_only_for_its_user(site):
    ada, bob = site.user(), site.user()
    first = ada.do(ada.thread())["roll"]
    assert ada.do(ada.thread())["roll"] == first
    assert bob.do(bob.thread())["roll"] != first
    assert site.operator.do(site.operator.thread(), context={"user": ada.name})["roll"] != first


def test_no_error_suggests_another_users_thread(site):
    ada, bob = site.user(), site.user()
    name = unique()
    ada.do(ada.thread(thread_id=name + "-ada"))
    near = bob.thread(thread_id=name + "-bob")
    for view in ["state", "steps", "explain"]:
        reply = bob.http.get(f"/inspector/api/{view}", params={"graph": "own", "thread": near, "key": "do"})
        assert reply.is_client_error and "-ada" not in reply.text
    [outline] = bob.http.get("/inspector/api/graphs").json()
    assert all(node["grants"] == [] for node in outline["nodes"])


def test_a_stream_ends_with_its_token_and_its_run_goes_on(site):
    ada = site.user()
    thread = ada.thread()
    # With the five seconds that are allowed for clocks, this has two left.
    brief = site.user(ada.name, exp=time.time() - 3)
    request = {"assistant_id": "own", "input": {"do": {"wait": 3500}}, "on_disconnect": "cancel"}
    with brief.http.stream("POST", f"/threads/{thread}/runs/stream", json=request) as reply:
        assert reply.status_code == 200
        with pytest.raises(httpx.RemoteProtocolError):
            reply.read()
    assert brief.http.get(reply.headers["location"]).status_code == 401
    assert ada.name in ada.http.get(reply.headers["location"]).text
    until(lambda: [run["status"] for run in ada.runs.list(thread)] == ["success"])


def test_an_mcp_session_is_its_users_own(site):
    ada, bob = site.user(), site.user()
    url, accept = f"{site.urls[0]}/mcp", {"accept": "application/json, text/event-stream"}

    def send(user, verb, headers, **message):
        json = {"jsonrpc": "2.0", "id": 1, **message} if message else None
        return httpx.request(verb, url, headers={**user.http.headers, **headers}, json=json, trust_env=False)

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    opened = send(ada, "POST", accept, method="initialize", params=hello)
    session = {**accept, "mcp-session-id": opened.headers["mcp-session-id"]}
    assert send(bob, "DELETE", session).is_success
    assert ada.name in send(ada, "POST", session, **tool_call({})).text
    assert send(ada, "DELETE", session).is_success
    assert send(ada, "POST", session, method="ping").status_code == 404


def test_an_mcp_client_learns_of_the_issuer(site):
    url = site.urls[0]
    refused = httpx.post(f"{url}/mcp", json={}, trust_env=False)
    metadata = f"{url}/.well-known/oauth-protected-resource/mcp"
    assert refused.headers["www-authenticate"] == f'Bearer resource_metadata="{metadata}"'
    found = httpx.get(metadata, trust_env=False).json()
    assert (found["resource"], found["authorization_servers"]) == (f"{url}/mcp", [ISSUER])
    proxied = {"x-forwarded-proto": "https", "x-forwarded-host": "agents.test"}
    assert httpx.get(metadata, headers=proxied, trust_env=False).json()["resource"] == "https://agents.test/mcp"
