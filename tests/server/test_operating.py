"""Logs, metrics, spans and readiness, as docs/operating.md describes them."""

import json
import re
import sqlite3
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from harness import GRAPHS, OSIER, PATIENCE, Server, environment, held_run, unique, until
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from prometheus_client.openmetrics.parser import text_string_to_metric_families

TROUBLE = GRAPHS / "trouble"
CANARY = "canary-in-state"
MODEL_KEY = "canary-in-a-key"
PAGE = Path(__file__).parents[2] / "docs" / "operating.md"


def entries(log, message=None):
    """Every line must be JSON."""
    return [entry for entry in map(json.loads, log.splitlines()) if message in (None, entry["message"])]


def scrape(http):
    """The samples by name and label values, as the strict OpenMetrics parser reads them."""
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def run(http, go, thread=None, secret=CANARY):
    body = {"assistant_id": "trouble", "input": {"go": go, "secret": secret}}
    if thread:
        http.post("/threads", json={"thread_id": thread}).raise_for_status()
    return http.post(f"/threads/{thread}/runs/wait" if thread else "/runs/wait", json=body)


def stop(server):
    server.process.terminate()
    assert server.process.wait() == 0
    return server.log()


@contextmanager
def launched(world, *arguments, stderr, wrapper=()):
    """A server whose standard error is the test's to choose."""
    env = environment(None, {"MOCK_URL": world.url, "MODEL_KEY": MODEL_KEY})
    command = [*wrapper, OSIER, "serve", TROUBLE, "--json", "--port", "0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, env=env) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            yield process, httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def troubled(tmp_path_factory, world):
    """The log, metrics and spans of a server that has had one run of each kind."""
    collector = f"/{unique()}"
    env = {"MOCK_URL": world.url, "MODEL_KEY": MODEL_KEY, "OSIER_LOG_FORMAT": "json", "OSIER_LOG": "trace"}
    env |= {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": world.url + collector, "OTEL_BSP_SCHEDULE_DELAY": "3600000"}
    server = Server(tmp_path_factory.mktemp("troubled"), TROUBLE, env=env)
    try:
        for go in ["fine", "throws", "handled", "pries", "spins", "miswrites", "inner", "calls"]:
            run(server.http, go, thread=go).raise_for_status()
        server.runs.wait("calls", "trouble", command={"resume": CANARY})
        server.runs.wait(None, "trouble", input={"go": "embeds", "secret": CANARY}, context={"url": world.url})
        metrics = scrape(server.http)
        return stop(server), metrics, world.bodies[collector]
    finally:
        server.kill()


def test_each_failure_is_logged_and_counted_once(troubled):
    log, metrics, _ = troubled
    expected = [
        ("throws", "throws", "node", "retried"),
        ("throws", "throws", "node", "raised"),
        ("handled", "handled", "node", "handled"),
        ("spins", "spins", "limit", "raised"),
        ("miswrites", "miswrites", "delta", "raised"),
        ("inner", "inner/deep", "node", "raised"),
    ]
    failures = entries(log, "a task failed")
    assert [(one["thread"], one["node"], one["kind"], one["then"]) for one in failures] == expected
    counted = {key[1:]: value for key, value in metrics.items() if key[0] == "osier_task_failures_total"}
    assert counted == {("trouble", *failure[1:]): 1 for failure in expected}
    assert metrics["osier_task_attempts_total", "trouble", "throws"] == 2
    assert metrics["osier_task_seconds_total", "trouble", "spins"] >= 0.02


def test_each_runs_end_is_logged(troubled):
    log, metrics, _ = troubled
    *named, _ = entries(log, "a run ended")
    assert [one["thread"] for one in named] == ["fine", "handled", "pries", "calls", "calls"]
    failed = [(one["graph"], one["node"], one["kind"]) for one in entries(log, "a run failed")]
    expected = [("throws", "node"), ("spins", "limit"), ("miswrites", "delta"), ("deep", "node")]
    assert failed == [("trouble", *one) for one in expected]
    assert metrics["osier_run_failures_total", "trouble", "node"] == 2


def test_denials_are_all_counted_and_logged_at_a_bounded_rate(troubled):
    log, metrics, _ = troubled
    denials = entries(log, "a node asked for what it is not granted")
    assert 20 <= len(denials) < metrics["osier_denials_total", "trouble", "pries"] == 50
    assert (denials[0]["thread"], denials[0]["node"]) == ("pries", "pries")


def test_the_log_names_the_limit_or_the_grant(troubled):
    log, _, _ = troubled
    for message in ["a task failed", "a run failed"]:
        assert {one["node"]: one["rule"] for one in entries(log, message) if "rule" in one} == {"spins": "cpu"}
    assert {one["rule"] for one in entries(log, "a node asked for what it is not granted")} == {"allow.http"}


def test_damaged_memory_is_logged_without_its_names(tmp_path):
    server = Server(tmp_path, GRAPHS / "own", env={"OSIER_LOG": "trace"})
    try:
        server.http.put("/store/items", json={"namespace": [CANARY], "key": CANARY, "value": 1}).raise_for_status()
        with closing(sqlite3.connect(server.store)) as database, database:
            database.execute("UPDATE memory SET crc = 7")
        assert server.http.post("/store/items/search", json={}).status_code == 500
        log = stop(server)
    finally:
        server.kill()
    assert "the row of `memory` whose `crc` is 7" in log and CANARY not in log


def test_no_state_or_secret_is_in_the_log_the_metrics_or_the_spans(troubled):
    log, metrics, spans = troubled
    assert entries(log, "a model failed, so its fallback is asked")[0]["status"] == 503
    assert "canary" not in log + str(metrics) and b"canary" not in spans


def test_tokens_are_counted_once_despite_a_caller_and_a_replay(troubled):
    tokens = {key[1:]: value for key, value in troubled[1].items() if key[0] == "osier_tokens_total"}
    assert tokens == {
        ("trouble", 'mock "1"', "input"): 2 * 7,
        ("trouble", 'mock "1"', "output"): 2 * 3,
        ("trouble", "vectors", "input"): 2 * 5,
        ("trouble", "vectors", "output"): 0,
    }


def test_spans_carry_errors_and_usage(troubled):
    resources = ExportTraceServiceRequest.FromString(troubled[2]).resource_spans
    spans = {span.span_id: span for one in resources for scope in one.scope_spans for span in scope.spans}

    def fields(span):
        return {one.key: one.value.string_value or one.value.int_value for one in span.attributes}

    failed = [span for span in spans.values() if span.status.code == Status.STATUS_CODE_ERROR]
    assert Counter((span.name, fields(span)["error.type"]) for span in failed) == {
        ("run", "node"): 2,
        ("run", "limit"): 1,
        ("run", "delta"): 1,
        ("task", "node"): 3,
        ("task", "limit"): 1,
        ("task", "delta"): 1,
        ("chat down", "503"): 2,
    }
    chats = [span for span in spans.values() if span.name == 'chat mock "1"']
    assert sorted(fields(spans[span.parent_span_id])["node"] for span in chats) == ["calls", "chats"]
    expected = {"operation.name": "chat", "provider.name": "openai", "usage.input_tokens": 7, "usage.output_tokens": 3}
    assert {name: fields(chats[0])[f"gen_ai.{name}"] for name in expected} == expected
    assert chats[0].kind == Span.SPAN_KIND_CLIENT
    embeddings = [span for span in spans.values() if span.name == "embeddings vectors"]
    assert [fields(span)["gen_ai.usage.input_tokens"] for span in embeddings] == [5, 5]


def test_the_page_lists_every_metric(troubled):
    served = {re.sub("_(bucket|sum|count)$", "", name) for name, *_ in troubled[1]}
    assert served | {"osier_swaps_total"} == set(re.findall(r"`(osier_\w+)`", PAGE.read_text()))


def test_text_from_a_user_or_a_plugin_forges_no_line(tmp_path, world):
    env = {"MOCK_URL": world.url, "MODEL_KEY": MODEL_KEY, "OSIER_LOG": "off"}
    server = Server(tmp_path, TROUBLE, "--log-level", "info,failure_messages=info", env=env)
    try:
        run(server.http, "throws", thread='a" kind=store \u2028\u202e')
        log = stop(server)
    finally:
        server.kill()
    assert all(re.fullmatch(r"[\d-]+T[\d:.]+Z (info|warning): [ -~…]*", line) for line in log.splitlines()), log
    assert r'thread="a\" kind=store \u{2028}\u{202e}"' in log and rf"\u{{1b}}[2J\nforged {CANARY}" in log


def test_refusals_and_swaps_are_logged(serve, world):
    server = serve(GRAPHS / "work", "--max-runs", "1", "--log-format", "json", key="canary-key")
    began = time.monotonic()
    for _ in range(100):
        server.http.get("/threads/canary?canary", headers={"x-api-key": "canary-guess"})
    most_401s = 21 + time.monotonic() - began
    server.http.headers["x-api-key"] = "canary-key"
    server.http.post("/threads", headers={"origin": "http://canary.test"})
    server.http.post("/threads", json={"metadata": "x" * (16 << 20)})
    _, gate = held_run(server, world, server.thread())
    server.http.post("/runs", json={"assistant_id": "work", "input": {}})
    gate.set()
    server.http.post("/osier/graphs/work/nodes/first/versions?script=a.js", content="canary canary")
    swap = server.http.post(
        "/osier/graphs/work/nodes/first/versions?script=a.js", content="export const first = () => {}"
    )
    metrics, log = scrape(server.http), stop(server)

    assert [metrics["osier_refusals_total", status] for status in ("401", "403", "413", "429")] == [100, 1, 1, 1]
    logged = Counter((one["status"], one["route"]) for one in entries(log, "a request was refused"))
    assert 20 <= logged.pop((401, "/threads/{thread}")) <= most_401s
    assert logged == {(403, "/threads"): 1, (413, "/threads"): 1, (429, "/runs"): 1}
    assert [one["digest"] for one in entries(log, "a plugin was changed")] == [swap.json()["digest"]]
    assert [one["node"] for one in entries(log, "a plugin was not changed")] == ["first"]
    assert "canary" not in log


def test_gauges_follow_the_queue_and_the_store(serve, world):
    server = serve(GRAPHS / "work", TROUBLE, MODEL_KEY=MODEL_KEY)
    thread = server.thread()
    _, gate = held_run(server, world, thread)
    server.runs.create(thread, "work", input={})
    server.runs.create(server.thread(), "trouble", input={"go": "sleeps"})
    names = ["runs_running", "runs_waiting", "runs_sleeping", "instances"]

    def gauges():
        metrics = scrape(server.http)
        return [metrics.get((f"osier_{name}",)) for name in names]

    until(lambda: gauges() == [1, 1, 1, 1])
    metrics = scrape(server.http)
    assert 0 < metrics["osier_memory_guest_bytes",] and 0 < metrics["osier_memory_bytes",]
    assert metrics["osier_store_bytes",] > 10_000 and metrics["osier_store_commit_seconds_count",] > 2
    gate.set()
    until(lambda: gauges() == [0, 0, 1, 0])


def test_a_run_that_refuses_to_queue_waits_for_a_sweep(tmp_path):
    server = Server(tmp_path, GRAPHS / "own")
    try:
        thread = server.thread(ttl={"ttl": 0.001, "strategy": "keep_latest"})
        server.runs.wait(thread, "own", input={})
        with closing(sqlite3.connect(server.store)) as database, ThreadPoolExecutor() as pool:
            # The sweep takes the thread, and then its commit waits for this lock.
            database.execute("BEGIN IMMEDIATE")
            until(lambda: scrape(server.http)["osier_store_backlog_bytes",])
            result = pool.submit(server.runs.wait, thread, "own", input={"got": 1}, multitask_strategy="reject")
            wait([result], timeout=0.5)
            database.rollback()
            assert len(result.result()["seen"]) == 4
    finally:
        server.kill()


@pytest.mark.parametrize("pipe", ["blocked", "closed"])
def test_a_log_that_nobody_reads_stops_nothing(world, pipe):
    arguments = ["--store", ":memory:", "--log-level", "info,failure_messages=info"]
    with launched(world, *arguments, stderr=subprocess.PIPE) as (process, http):
        if pipe == "closed":
            process.stderr.close()
        # Each logs 24 KiB, so together they fill the pipe and all that the server holds for it.
        for _ in range(120):
            assert "forged" in run(http, "throws", secret="x" * 9000).text
        if pipe == "blocked":
            assert any(b"read too slowly dropped=" in line for line in process.stderr)
            for _ in range(10):
                run(http, "throws", secret="x" * 9000)
        process.terminate()
        assert process.wait(PATIENCE) == 0


def test_a_full_disk_is_logged_counted_and_not_ready(tmp_path, world):
    disk, log = tmp_path / "disk", tmp_path / "log"
    disk.mkdir()
    mount = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=32m x "$0" && exec "$@"',
        disk,
    ]
    arguments = ["--store", disk / "s.db", "--log-format", "json"]
    with log.open("w") as stderr, launched(world, *arguments, stderr=stderr, wrapper=mount) as (process, http):
        assert http.get("/ready").json() == {"ready": True, "failing": []}
        filler = Path(f"/proc/{process.pid}/root{disk}/filler")
        with suppress(OSError):
            filler.write_bytes(bytes(32 << 20))
        body = {"assistant_id": "trouble", "input": {"go": "fine", "secret": CANARY * 100_000}}
        for path in ["/runs/wait", "/runs"]:
            assert "is full" in http.post(path, json=body).text
        until(lambda: http.get("/ready").status_code == 503)
        assert http.get("/ready").json() == {"ready": False, "failing": ["store"]}
        assert http.get("/ok?check_db=1").json() == {"ok": True}
        metrics = scrape(http)
        assert (
            metrics["osier_runs_total", "trouble", "error"]
            == metrics["osier_run_failures_total", "trouble", "store"]
            == 2
        )
        assert metrics["osier_store_errors_total", "write"] >= 2
        filler.unlink()
        until(lambda: http.get("/ready").status_code == 200 and "ready again" in log.read_text())
    assert "is full" in entries(log.read_text(), "a write to the store failed")[0]["error"]
    assert [one["kind"] for one in entries(log.read_text(), "a run failed")] == ["store"] * 2
    assert "canary" not in log.read_text()


def test_mcp_logs_to_standard_error(tmp_path, world):
    env = environment(None, {"MOCK_URL": world.url, "MODEL_KEY": MODEL_KEY, "OSIER_LOG_FORMAT": "json"})
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    call = {"name": "trouble", "arguments": {"go": "throws", "secret": CANARY}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [OSIER, "mcp", TROUBLE, "--store", tmp_path / "s.db"], env=env, text=True, **pipes
    ) as process:
        for number, (method, params) in enumerate([("initialize", hello), ("tools/call", call)]):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
        rest, log = process.communicate()
    assert CANARY in str(reply) and not rest
    assert [one["node"] for one in entries(log, "a run failed")] == ["throws"] and "canary" not in log


def test_a_failed_start_is_json_too(tmp_path):
    command = [OSIER, "mcp", tmp_path / "missing.toml", "--log-format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout) == (2, "")
    assert "missing.toml" in entries(done.stderr, "the command failed")[0]["error"]
