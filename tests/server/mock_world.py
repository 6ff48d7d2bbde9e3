"""All that the test graphs reach: a model, a counter of posts, and gates that hold a request until they are opened."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class World(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.bodies = {}
        self.gates = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def gate(self, name):
        return self.gates.setdefault(name, threading.Event())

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
        if self.path.startswith("/slow/"):
            time.sleep(0.1)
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
