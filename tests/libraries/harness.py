"""A project to run `osier` in, and a loopback server that answers as the vendors' APIs do."""

import json
import os
import subprocess
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OSIER = os.environ.get("OSIER_BIN", ROOT / "target/debug/osier")
# Where installed packages are kept from one run of the tests to the next.
INSTALLS = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "tmp/libraries"
KEY = "sk-real-5e1f0c9a7b3d"
WORDS = ["Hello", " from", " Zoë"]


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        provider = self.server.provider
        provider.requests.append(request)
        provider.routes.get(self.path.split("?")[0], not_found)(self, request)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def reply(self, body, status=200, headers=()):
        """Sends bytes as they are, and anything else as JSON. `headers` is a list of pairs."""
        self.send_response(status)
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            self.send_header("content-type", "application/json")
        for name, value in [*headers, ("content-length", len(body))]:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def stream(self, pieces, content_type="text/event-stream"):
        """Sends each piece of text as soon as the iterable gives it."""
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        try:
            for piece in pieces:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece.encode()), piece.encode()))
            self.wfile.write(b"0\r\n\r\n")
        except OSError:
            self.close_connection = True

    def log_message(self, *_):
        pass


class Provider:
    """`routes` has a function of the handler and the request for each path."""

    def __init__(self):
        self.requests = []
        self.routes = {
            "/v1/chat/completions": self.openai,
            "/v1/embeddings": embeddings,
            "/v1/messages": self.anthropic,
            "/v1/charges": lambda handler, _: handler.reply({"id": "ch_1", "object": "charge", "paid": True}),
            "/echo": echo,
        }
        # A model's stream waits for this after its first word.
        self.may_go_on = threading.Event()
        self.may_go_on.set()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.provider = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.may_go_on.set()
        self.server.shutdown()
        self.server.server_close()

    def words(self):
        yield WORDS[0]
        self.may_go_on.wait(60)
        yield from WORDS[1:]

    def openai(self, handler, request):
        base = {"id": "chatcmpl-1", "created": 1, "model": request.json()["model"]}
        usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
        if not request.json().get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": "".join(WORDS)}, "finish_reason": "stop"}
            return handler.reply({**base, "object": "chat.completion", "choices": [choice], "usage": usage})

        def chunk(delta, finish_reason=None, **rest):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
            return f"data: {json.dumps({**base, 'object': 'chat.completion.chunk', 'choices': choices, **rest})}\n\n"

        def events():
            for word in self.words():
                yield chunk({"role": "assistant", "content": word})
            yield chunk({}, "stop", usage=usage)
            yield "data: [DONE]\n\n"

        handler.stream(events())

    def anthropic(self, handler, request):
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.json()["model"]}
        if not request.json().get("stream"):
            content = [{"type": "text", "text": "".join(WORDS)}]
            usage = {"input_tokens": 7, "output_tokens": 3}
            return handler.reply({**message, "content": content, "stop_reason": "end_turn", "usage": usage})

        def event(kind, **fields):
            return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

        def events():
            usage = {"input_tokens": 7, "output_tokens": 1}
            yield event("message_start", message={**message, "content": [], "usage": usage})
            yield event("content_block_start", index=0, content_block={"type": "text", "text": ""})
            for word in self.words():
                yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
            yield event("content_block_stop", index=0)
            yield event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 3})
            yield event("message_stop")

        handler.stream(events())


def not_found(handler, _):
    handler.reply({"error": {"message": "no such path"}}, 404)


def echo(handler, request):
    handler.reply({**vars(request), "body": request.body.decode("latin-1")})


def embeddings(handler, request):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    usage = {"prompt_tokens": 2, "total_tokens": 2}
    handler.reply({"object": "list", "data": data, "model": request.json()["model"], "usage": usage})


class Project:
    """A folder with a `graph.toml`, whose commands all work on the thread `t` unless they name another."""

    def __init__(self, folder):
        self.folder = folder
        self.graph = folder
        self.env = {**os.environ, "OSIER_STORE": str(folder / ".osier/osier.db")}
        self.printed = ""

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def command(self, verb, *arguments, thread="t"):
        return [OSIER, verb, self.graph, "--json", *(["--thread", thread] if thread else []), *arguments]

    def osier(self, verb, *arguments, thread="t"):
        done = subprocess.run(
            self.command(verb, *arguments, thread=thread), env=self.env, capture_output=True, text=True, check=False
        )
        self.printed += done.stdout + done.stderr
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def run(self, given=None, thread="t"):
        return self.osier("run", "--input", json.dumps(given or {}), thread=thread)

    def resume(self, *answer):
        return self.osier("resume", *(["--answer", json.dumps(answer[0])] if answer else []))

    def start(self, given=None):
        """A run whose events can be read from `stdout`, a line at a time, and that can be killed."""
        command = self.command("run", "--stream", "--input", json.dumps(given or {}))
        return subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, text=True)

    def assert_has_no_key(self):
        assert KEY not in self.printed
        stored = [path for path in (self.folder / ".osier").rglob("*") if path.is_file()]
        assert stored and not [path for path in stored if KEY.encode() in path.read_bytes()]


def done(result):
    """The state of a run that must have finished."""
    assert result.get("status") == "done", result
    return result["state"]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
