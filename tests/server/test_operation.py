"""Crashes, stopping, overload, access and metrics."""

import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
from harness import GRAPHS, Server, held_run, script, unique, until
from langgraph_sdk.errors import RateLimitError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

WORK = GRAPHS / "work"


def test_a_hundred_runs_in_flight_finish_once_each_after_a_kill(serve, world):
    server, gate = serve(WORK), unique()
    runs = {}
    for thread in [server.thread() for _ in range(50)]:
        for tag in (f"{thread}-running", f"{thread}-queued"):
            input = {"tag": tag, "with": {"url": world.url, "post": True, "gate": gate}}
            runs[tag] = server.runs.create(thread, "work", input=input)
    until(lambda: world.count(f"/gate/{gate}") == 50)
    server.kill()
    world.gate(gate).set()
    server.start()

    until(lambda: "osier_runs_in_flight 0" in server.http.get("/metrics").text)
    assert [world.count(f"/post/{tag}") for tag in runs] == [1] * 100
    for thread in {run["thread_id"] for run in runs.values()}:
        assert server.statuses(thread) == ["success", "success"]
        assert server.log_of(thread) == [
            f"{n}{thread}-{run}" for run in ("running", "queued") for n in ("first", "second")
        ]


@pytest.mark.parametrize("accepted", [7, 30, 61])
def test_a_kill_among_commits_loses_and_repeats_nothing(serve, accepted):
    server = serve(WORK)
    threads = [server.thread() for _ in range(4)]

    def submit(n):
        server.runs.create(threads[n % 4], "work", input={"tag": str(n)})

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(submit, range(accepted)))
        server.kill()
    server.start()
    until(lambda: "osier_runs_in_flight 0" in server.http.get("/metrics").text)
    logs = [server.log_of(thread) for thread in threads]
    assert sorted(entry for log in logs for entry in log[::2]) == sorted(f"first{n}" for n in range(accepted))
    assert all(log[1::2] == [entry.replace("first", "second") for entry in log[::2]] for log in logs)


def test_runs_that_failed_while_postgres_was_away_are_not_carried_out_later(tmp_path, world):
    with tempfile.TemporaryDirectory() as database, ExitStack() as cleanup:
        env = {"MOCK_URL": world.url, "OSIER_STORE": script("postgres", "start", database).strip()}
        cleanup.callback(script, "postgres", "stop", database)
        server = Server(tmp_path, WORK, env=env)
        cleanup.callback(server.kill)
        thread = server.thread()
        _, gate = held_run(server, world, thread, "A")
        queued = server.runs.create(thread, "work", input={"tag": "B"})["run_id"]
        parts = server.runs.join_stream(thread, queued)
        next(parts)
        script("postgres", "stop", database)
        gate.set()
        assert "cannot be reached" in list(parts)[-1].data["message"]
        script("postgres", "start", database)
        until(lambda: server.threads.get(thread)["status"] != "busy")
        server.osier("resume", WORK, "--thread", thread).check_returncode()
        server.kill()
        server.start()
        assert (server.statuses(thread), server.log_of(thread)) == (["error", "error"], ["firstA", "secondA"])


def test_a_restart_repeats_no_edit_and_keeps_results(serve, world):
    server, gate = serve(WORK), unique()
    thread = server.thread()
    server.runs.wait(thread, "work", input={"with": {"url": world.url, "gate": gate}}, interrupt_before="second")
    server.runs.create(thread, "work", command={"update": {"log": ["edit"]}})
    until(lambda: world.count(f"/gate/{gate}"))
    server.kill()
    world.gate(gate).set()
    server.start()
    results = [server.runs.join(thread, run["run_id"])["log"] for run in server.runs.list(thread)]
    assert results == [["first", "edit", "second"], ["first"]]


def test_a_client_that_is_streaming_rides_out_a_restart(serve, world):
    server, gate = serve(WORK), unique()
    input = {"with": {"url": world.url, "gate": gate}}
    parts = server.runs.stream(server.thread(), "work", input=input, stream_mode="updates")
    assert [next(parts).event, list(next(parts).data)] == ["metadata", ["first"]]
    server.kill()
    server.start()
    world.gate(gate).set()
    assert [list(part.data) for part in parts if part.event == "updates"] == [["second"], ["inner"]]


def test_sigterm_finishes_what_runs_and_keeps_what_is_queued(serve, world):
    server = serve(WORK, "--drain", "3m")
    thread = server.thread()
    _, gate = held_run(server, world, thread, "A")
    queued = server.runs.create(thread, "work", input={"tag": "B"})["run_id"]
    with server.http.stream("GET", f"/threads/{thread}/runs/{queued}/stream") as reply:
        server.process.send_signal(signal.SIGTERM)
        reply.read()
    assert server.process.poll() is None
    gate.set()
    assert server.process.wait() == 0 and "next start runs=1" in server.log()
    server.start()
    assert server.runs.join(thread, queued)["log"] == ["firstA", "secondA", "firstB", "secondB"]


def test_overload_is_a_429_that_passes(serve, world):
    server = serve(WORK, "--max-runs", "1")
    thread = server.thread()
    run, gate = held_run(server, world, thread)
    with pytest.raises(RateLimitError) as refusal:
        server.runs.create(None, "work", input={})
    assert refusal.value.response.headers["retry-after"] == "1"
    gate.set()
    server.runs.join(thread, run)
    server.runs.wait(None, "work", input={})
    metrics = server.http.get("/metrics").text
    assert "osier_overloads_total 1" in metrics and 'osier_runs_total{graph="work",status="success"} 2' in metrics


def test_only_this_machines_programs_and_named_origins_get_in(serve):
    server, page = serve(WORK, "--allow-origin", "http://localhost:3000/"), "http://localhost:3000"
    for headers, status in [
        ({}, 200),
        ({"origin": server.url}, 200),
        ({"origin": page}, 200),
        ({"origin": "http://localhost:3001"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "rebound.test"}, 403),
    ]:
        assert server.http.post("/threads", headers=headers).status_code == status, headers
    allowed = server.http.options("/threads", headers={"origin": page, "access-control-request-headers": "x-api-key"})
    assert (allowed.headers["access-control-allow-origin"], allowed.status_code) == (page, 204)
    upload = server.http.post("/osier/graphs/work/nodes/first/versions", content=b"\0asm")
    assert upload.status_code == 403 and "OSIER_API_KEY" in upload.text


def test_a_key_is_needed_once_it_is_set(serve):
    server = serve(WORK, key="sesame")
    for headers, status in [
        ({}, 401),
        ({"x-api-key": "sesam"}, 401),
        ({"x-api-key": "sesame"}, 200),
        ({"authorization": "Bearer sesame"}, 200),
    ]:
        assert server.http.get("/metrics", headers=headers).status_code == status, headers
    assert server.http.get("/ok").json() == {"ok": True}
    assert server.runs.wait(None, "work", input={})["log"]


def test_a_store_has_one_server_and_the_command_line_shares_it(server):
    store = ["--store", server.store]
    assert "another server" in server.osier("serve", WORK, "--port", "0", *store).stderr
    thread = unique()
    server.osier("run", WORK, "--thread", thread, "--input", '{"with": {"ask": ["q"]}}', *store).check_returncode()
    assert server.runs.wait(thread, "work", command={"resume": 0})["log"][-1] == ["q", 0]


def test_spans_of_runs_steps_and_tasks_reach_a_collector(serve, world):
    server = serve(WORK, OTEL_EXPORTER_OTLP_ENDPOINT=world.url, OTEL_BSP_SCHEDULE_DELAY="600000")
    thread = server.thread()
    server.runs.wait(thread, "work", input={"with": {"ask": ["a", "b"]}})
    server.process.terminate()
    assert server.process.wait() == 0
    [resource] = ExportTraceServiceRequest.FromString(world.bodies["/v1/traces"]).resource_spans
    spans = {span.span_id: span for scope in resource.scope_spans for span in scope.spans}

    def path(span):
        named = [one.value.string_value for one in span.attributes if one.key in ("node", "thread")]
        return (path(spans[span.parent_span_id]) if span.parent_span_id else []) + (named or [span.name])

    tasks = sorted("/".join(path(span)) for span in spans.values() if span.name == "task")
    assert tasks == [
        f"{thread}/step/{task}" for task in ("first", "inner", "inner/step/ask", "inner/step/ask", "second")
    ]


def test_a_search_that_matches_thousands_pages_in_order(serve):
    server = serve(WORK)

    def create(n):
        server.http.post("/threads", json={"thread_id": f"t{n}", "metadata": {"all": True, "few": n % 1000 == 0}})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, range(1, 5100)))
    create(0)
    search = partial(server.threads.search, select=["thread_id"], limit=3)
    assert search(metadata={"all": True}, status="idle")[0] == {"thread_id": "t0"}
    assert search(metadata={"all": True}, offset=2)[0] == search(metadata={"all": True})[2]
    assert search(metadata={"all": True, "few": False}, sort_by="thread_id", sort_order="asc")[0] == {"thread_id": "t1"}
    assert [server.threads.count(metadata={"all": True, "few": few}) for few in (True, False)] == [6, 5094]
