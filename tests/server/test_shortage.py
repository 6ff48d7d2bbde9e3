"""A server that is short of memory, descriptors or room in its queue keeps its bounds, and serves the other graphs."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from cluster import Cluster
from harness import GRAPHS, PATIENCE, Server, unique, until
from issuer import Issuer, bearer, flags
from mock_world import Handler

GREEDY, WORK = GRAPHS / "greedy", GRAPHS / "work"


class Meeting(ThreadingHTTPServer):
    """Answers nobody until `crowd` requests wait, and waits for them all again in the middle of a stream."""

    request_queue_size = 1024

    def __init__(self, crowd):
        super().__init__(("127.0.0.1", 0), MeetingHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.everyone = threading.Barrier(crowd, timeout=PATIENCE)
        self.may_go_on = threading.Event()
        self.bodies = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class MeetingHandler(Handler):
    def do_POST(self):
        if self.path.startswith("/post/"):
            return self.begin("text/plain")
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.bodies.append(body.decode())
        self.server.everyone.wait()
        self.begin("text/event-stream")
        if self.path == "/v1/chat/completions":
            self.chunk({"content": "you said "})
            return self.chunk({"content": json.loads(body)["messages"][-1]["content"]}, "stop")
        self.wfile.write(b"<")
        self.server.may_go_on.wait(PATIENCE)
        self.wfile.write(b">")


@pytest.fixture
def start(tmp_path):
    with ExitStack() as cleanup:

        def start(crowd, *graphs, options="", place="alone", descriptors=None):
            meeting = cleanup.enter_context(Meeting(crowd))
            cleanup.callback(meeting.shutdown)
            cleanup.callback(meeting.may_go_on.set)
            env = {"MOCK_URL": meeting.url, "OSIER_SERVE_FLAGS": options}
            if place == "cluster":
                server = Cluster(*graphs, env=env)
            else:
                server = Server(tmp_path, *graphs, *options.split(), env=env, descriptors=descriptors)
            cleanup.callback(server.kill)
            return server, meeting

        yield start


@contextmanager
def staying_under(server, mib):
    """Watches the memory that the server has written to, which leaves out the files that it maps."""
    seen, stop = [], threading.Event()

    def watch():
        while not stop.wait(0.01):
            seen.append(int(Path(f"/proc/{server.process.pid}/status").read_text().split("RssAnon:")[1].split()[0]))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        stop.set()
        watcher.join()
    assert max(seen) < mib * 1024


def is_healthy(server):
    return server.runs.wait(None, "work", input={})["log"] == ["first", "second"]


def test_tasks_give_up_their_memory_in_the_middle_of_a_stream_and_repeat_nothing(start):
    tasks = 7
    server, meeting = start(tasks, GREEDY, WORK, options="--max-memory=384MiB")
    given = {"items": [0] * tasks, "megabytes": 70, "url": meeting.url}
    events = []
    with staying_under(server, 384):
        for part in server.runs.stream(None, "greedy", input=given, stream_mode=["custom", "values"]):
            if part.event == "values":
                replies = part.data.get("replies")
            elif part.event == "custom":
                events.append(part.data)
                if events.count("<") == tasks and not meeting.may_go_on.is_set():
                    assert is_healthy(server)
                    meeting.may_go_on.set()
    ids = sorted(meeting.bodies)
    assert len(set(ids)) == len(ids) == tasks
    assert sorted(events) == sorted([*ids, *"<>" * tasks])
    assert sorted(replies[:tasks], key=lambda it: it["id"]) == [{"id": id, "text": "<>", "megabytes": 70} for id in ids]
    assert sorted(replies[tasks:]) == ids


def test_more_runs_wait_on_a_model_than_their_instances_would_fit(start):
    runs = 200
    server, meeting = start(runs, GRAPHS / "chat", options="--max-memory=256MiB")
    threads = [unique() for _ in range(runs)]
    with staying_under(server, 256):
        for thread in threads:
            given = {"messages": [{"role": "user", "content": thread}]}
            server.runs.create(thread, "chat", input=given, if_not_exists="create")
        until(lambda: server.threads.count(status="busy") == 0)
    replies = {it["thread_id"]: it["values"]["messages"][-1]["content"] for it in server.threads.search(limit=runs)}
    assert replies == {thread: f"you said {thread}" for thread in threads}
    assert len(meeting.bodies) == runs


def test_a_run_whose_state_would_pass_the_bound_fails_alone(start):
    server, _ = start(1, GRAPHS / "hoard", WORK, options="--max-memory=256MiB")
    with staying_under(server, 256):
        run = server.runs.create(thread := server.thread(), "hoard", input={})
        until(lambda: server.runs.get(thread, run["run_id"])["status"] == "error")
    assert "memory is short" in server.log()
    assert is_healthy(server)


def test_reducers_that_would_pass_the_bound_fail_alone(start):
    server, _ = start(1, GRAPHS / "swell", WORK, options="--max-memory=512MiB")
    # A reducer takes no memory until all are under way, so no run is refused for what the others hold.
    run = {"assistant_id": "swell", "input": {"size": {"megabytes": 200, "loops": 5_000_000}}}
    with staying_under(server, 512), ThreadPoolExecutor(4) as pool:
        answers = [it.text for it in pool.map(lambda _: server.http.post("/runs/wait", json=run), range(4))]
    assert any('"size":200' in answer for answer in answers), answers
    assert all('"size":200' in answer or "memory bound" in answer for answer in answers), answers
    assert is_healthy(server)


def test_new_runs_get_429_near_the_bound_until_memory_is_free(start):
    server, meeting = start(1, GREEDY, WORK, options="--max-memory=256MiB")
    given = {"items": [0], "megabytes": 220, "url": meeting.url}
    run = server.runs.create(thread := server.thread(), "greedy", input=given)
    until(lambda: meeting.bodies)
    # A run that began would have the waiting task give up its memory, so first the server must have measured it.
    until(lambda: int(server.http.get("/metrics").text.split("\nosier_memory_bytes ")[1].split()[0]) > 224 << 20)
    refused = server.http.post("/runs/wait", json={"assistant_id": "work", "input": {}})
    assert refused.status_code == 429 and "--max-memory" in refused.json()["detail"]
    meeting.may_go_on.set()
    assert server.runs.join(thread, run["run_id"])["replies"][0]["text"] == "<>"
    until(lambda: server.http.post("/runs/wait", json={"assistant_id": "work", "input": {}}).is_success)


def test_one_graph_s_connections_leave_descriptors_for_others(start):
    server, meeting = start(1, GREEDY, WORK, descriptors=256)
    run = server.runs.create(thread := server.thread(), "greedy", input={"items": [0] * 300, "url": meeting.url})
    until(lambda: len(meeting.bodies) > 120)
    posting = {"with": {"url": meeting.url, "post": True}}
    assert server.runs.wait(None, "work", input=posting)["log"] == ["first", "second"]
    assert server.http.get("/ok", headers={"connection": "close"}).is_success and len(meeting.bodies) < 176
    meeting.may_go_on.set()
    assert len(server.runs.join(thread, run["run_id"])["replies"]) == 600
    assert len(meeting.bodies) == 300


@pytest.mark.parametrize("place", ["alone", "cluster"])
def test_one_graph_cannot_fill_the_queue(start, place):
    server, meeting = start(1, GREEDY, WORK, options="--max-runs=20", place=place)
    run = {"assistant_id": "greedy", "input": {"items": [0], "url": meeting.url}}
    answers = [server.http.post("/runs", json=run) for _ in range(20)]
    assert [answer.status_code for answer in answers] == [200] * 17 + [429] * 3
    assert "keeps the rest for other graphs and users" in answers[-1].json()["detail"]
    assert is_healthy(server)


def signed_in(server, issuer, user):
    return httpx.Client(base_url=server.url, headers=bearer(issuer.token(user)), timeout=PATIENCE, trust_env=False)


def test_one_user_cannot_fill_the_queue_or_take_all_connections(start):
    issuer = Issuer()
    server, meeting = start(1, GREEDY, options=" ".join(["--max-runs=20", *flags(issuer.url)]), descriptors=256)
    greedy, other = signed_in(server, issuer, "greedy"), signed_in(server, issuer, "other")
    run = {"assistant_id": "greedy", "input": {"items": [0], "url": meeting.url}}
    answers = [greedy.post("/runs", json=run) for _ in range(20)]
    assert [answer.status_code for answer in answers] == [200] * 17 + [429] * 3

    join = "GET /threads/{thread_id}/runs/{run_id}/stream HTTP/1.1".format(**answers[0].json())
    request = f"{join}\r\nhost: localhost\r\nauthorization: {greedy.headers['authorization']}\r\n\r\n"
    with ExitStack() as cleanup:
        statuses = []
        for _ in range(128):
            stream = cleanup.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE))
            stream.sendall(request.encode())
            statuses.append(int(stream.recv(12).split()[1]))
            if statuses[-1] == 429:
                stream.close()
        assert statuses == [200] * 109 + [429] * 19
        assert other.post("/runs/wait", json={**run, "input": {"items": []}}).json()["replies"] == []
