"""All that the test graphs reach: a model, a counter of posts, and gates that hold a request until they are opened."""

import json
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import concierge_model


class World(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.bodies = {}
        self.gates = {}
        self.hooks = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def gate(self, name):
        return self.gates.setdefault(name, threading.Event())

    def hook(self, script="200"):
        """A webhook's URL, and a list of what it receives. `script` has the answer to each request; the last repeats."""
        name = uuid.uuid4().hex
        return f"{self.url}/hook/{name}/{script}", self.hooks.setdefault(name, [])

    def count(self, path):
        return self.requests.count(path)

    def handle_error(self, *arguments):
        """Tests kill clients on purpose."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(*arguments)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.gate(self.path.removeprefix("/gate/")).wait()
        self.begin("text/plain")

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(self.path)
        self.server.bodies[self.path] = body
        if self.path.startswith("/gate/"):
            self.server.gate(self.path.removeprefix("/gate/")).wait()
        if self.path.startswith("/hook/"):
            return self.receive_hook(body)
        if self.path.startswith("/slow/"):
            time.sleep(0.1)
        if self.path.startswith("/open/"):
            self.server.gate(self.path.removeprefix("/open/")).set()
        if self.path == "/concierge/chat/completions":
            self.begin("text/event-stream")
            for event in concierge_model.events(json.loads(body)["messages"], lambda it: self.server.gate(it).wait()):
                self.wfile.write(event.encode())
            return None
        if self.path.startswith("/invalid/"):
            return self.begin("text/plain", 400)
        if self.path == "/refusing/chat/completions":
            return self.refuse(body)
        if self.path == "/metered/embeddings":
            self.begin("application/json")
            return self.wfile.write(b'{"data": [{"embedding": [1]}], "usage": {"prompt_tokens": 5}}')
        if self.path == "/metered/chat/completions":
            self.begin("text/event-stream")
            self.chunk({"content": "counted"}, "stop")
            return self.wfile.write(b'data: {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}\n\n')
        if self.path != "/v1/chat/completions":
            return self.begin("text/plain")
        said = json.loads(body)["messages"][-1]["content"]
        if said.startswith("flood "):
            return self.flood(int(said.removeprefix("flood ")))
        self.begin("text/event-stream")
        for token in ["you ", "said ", said]:
            self.chunk({"content": token})
        if said == "use a tool":
            self.chunk({"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "add", "arguments": '{"x": 1}'}}]})
        self.chunk({}, "stop")

    def receive_hook(self, body):
        """An answer is a status, or the name of a gate to wait at."""
        _, _, name, script = self.path.split("/")
        received, answers = self.server.hooks[name], script.split(",")
        answer = answers[min(len(received), len(answers) - 1)]
        received.append(SimpleNamespace(headers=self.headers, body=body, json=json.loads(body), at=time.monotonic()))
        if len(answer) > 3:
            self.server.gate(answer).wait()
        self.send_response(200 if len(answer) > 3 else int(answer))
        self.send_header("location", f"/hook/{name}/200")
        self.end_headers()

    def refuse(self, request):
        """Quotes the request, as some providers' errors do, and asks for too long a wait."""
        self.send_response(503)
        self.send_header("retry-after", "60")
        self.end_headers()
        self.wfile.write(request)

    def flood(self, status):
        """Answers with one line of 1 GiB."""
        self.begin("text/event-stream", status)
        self.wfile.write(b"data: ")
        for _ in range(1024):
            self.wfile.write(b"x" * (1 << 20))

    def begin(self, kind, status=200):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()

    def chunk(self, delta, finish=None):
        self.wfile.write(f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]})}\n\n".encode())

    def log_message(self, *_):
        pass
