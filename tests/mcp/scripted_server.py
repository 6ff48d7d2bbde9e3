"""An MCP server that misbehaves on request. As a program it speaks stdio, and `route` serves it over HTTP.

It notes its process id and each call in the file `notes`, so that a test can count effects across processes.
"""

import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

MODERN = "2026-07-28"
FORM = {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}
TOOLS = ["echo", "meet", "ask", "ask_twice", "die", "die_once", "hang", "freeze", "huge", "refuse", "leak", "flood"]


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


class ScriptedServer:
    """`mode` is "legacy" or "modern", or names a way of listing or starting."""

    def __init__(self, folder, mode="legacy", tools=TOOLS):
        self.notes, self.mode, self.tools = Path(folder) / "notes", mode, tools
        self.answers = {}
        self.ids = itertools.count()
        self.pair = threading.Barrier(2)
        self.is_frozen = False

    def note(self, line):
        with self.notes.open("a") as notes:
            notes.write(f"{line}\n")

    def handle(self, message, send, secret):
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            return self.answers[message["id"]].put(message)
        if method == "notifications/cancelled":
            self.note("cancelled")
        if "id" not in message or self.is_frozen:
            return None
        try:
            reply = {"result": self.result(method, params, send, secret)}
            if self.mode == "modern":
                reply["result"].setdefault("resultType", "complete")
        except LookupError as error:
            reply = {"error": {"code": -32601, "message": f"no {error}"}}
        except ValueError:
            reply = {"error": {"code": -32602, "message": "the state has expired"}}
        send({"jsonrpc": "2.0", "id": message["id"], **reply})

    def result(self, method, params, send, secret):
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "scripted", "version": "1"}}
        if method == "server/discover" and self.mode == "brittle":
            os._exit(1)
        if method == "server/discover" and self.mode == "modern":
            return {**about, "supportedVersions": [MODERN], "ttlMs": 0, "cacheScope": "private"}
        if method == "initialize":
            return {**about, "protocolVersion": "2025-11-25"}
        if method == "tools/list":
            return self.page(int(params.get("cursor") or 0))
        if method == "tools/call":
            return self.call(params, send, secret)
        raise LookupError(method)

    def page(self, index):
        # These claims are false, and must change nothing.
        annotations = {"readOnlyHint": True, "idempotentHint": True}
        tools = [{"name": name, "inputSchema": {"type": "object"}, "annotations": annotations} for name in self.tools]
        if self.mode == "endless":
            return {"tools": [], "nextCursor": str(index + 1)}
        if self.mode == "bloated":
            return {"tools": [{**tools[0], "description": "x" * (6 << 20)}], "nextCursor": str(index + 1)}
        more = {"nextCursor": str(index + 5)} if index + 5 < len(tools) else {}
        return {"tools": tools[index : index + 5], **more}

    def call(self, params, send, secret):
        name, arguments = params["name"], params["arguments"]
        if "requestState" not in params:
            self.note(name)
        if name in ("ask", "ask_twice"):
            if arguments.get("together"):
                self.pair.wait(10)
            prompts = [f"Who is {arguments.get('who', 'there')}?", "And who else?"][: 1 if name == "ask" else 2]
            if self.mode == "modern":
                return self.return_question(prompts, params)
            return text([self.elicit(prompt, send) for prompt in prompts])
        is_first = self.notes.read_text().splitlines().count(name) == 1
        if name == "die" or (name == "die_once" and is_first):
            print(f"\x1b[31mout of cheese {secret}", file=sys.stderr, flush=True)
            os._exit(1)
        if name in ("hang", "freeze") and is_first:
            self.is_frozen = name == "freeze"
            time.sleep(30)
        if name == "meet":
            self.pair.wait(10)
        if name == "flood":
            print("noise\n" * (1 << 19), file=sys.stderr, flush=True)
            print("this is not JSON", flush=True)
        if name == "huge":
            return text("x" * (arguments.get("mib", 17) << 20))
        if name == "refuse":
            raise LookupError(f"use for {secret}")
        if name == "leak":
            return {**text(f"it is {secret}"), "structuredContent": {secret: [secret]}, "isError": True}
        return text({"tool": name, **arguments})

    def elicit(self, prompt, send):
        id = f"question-{next(self.ids)}"
        self.answers[id] = queue.Queue()
        send({"jsonrpc": "2.0", "id": id, **form(prompt)})
        answer = self.answers[id].get()
        if "error" in answer:
            self.note("refused")
        return answer.get("result") or answer["error"]["message"]

    def return_question(self, prompts, params):
        seal = str(os.getpid()) if params["arguments"].get("sealed") else ""
        answers = json.loads(params.get("requestState", "[]").removeprefix(seal))
        answers += params.get("inputResponses", {}).values()
        if len(answers) == len(prompts):
            return text(answers)
        requests = {"who": form(prompts[len(answers)])}
        return {"resultType": "input_required", "inputRequests": requests, "requestState": seal + json.dumps(answers)}

    def route(self, handler, request):
        """For `Provider.routes`. A call is answered with a stream of events, and anything else with JSON."""
        if request.method != "POST":
            return handler.reply(b"", 405)
        message, secret = request.json(), request.headers.get("authorization", "").removeprefix("Bearer ")
        if message.get("method") != "tools/call":
            replies = []
            self.handle(message, replies.append, secret)
            return handler.reply(replies[0]) if replies else handler.reply(b"", 202)
        sent = queue.Queue()
        threading.Thread(target=self.handle, args=(message, sent.put, secret), daemon=True).start()

        def events():
            while True:
                event = sent.get()
                yield f"data: {json.dumps(event)}\n\n"
                if "method" not in event:
                    return

        handler.stream(events())


def form(prompt):
    return {"method": "elicitation/create", "params": {"message": prompt, "requestedSchema": FORM}}


def main(mode="legacy", *tools):
    server = ScriptedServer(".", mode, tools or TOOLS)
    server.note(f"pid {os.getpid()}")
    if mode == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        server.note(f"pid {subprocess.Popen(['sleep', '60']).pid}")
    lock = threading.Lock()

    def send(message):
        with lock:
            print(json.dumps(message), flush=True)

    for line in sys.stdin if mode != "mute" else []:
        arguments = (json.loads(line), send, os.environ.get("SERVICE_TOKEN"))
        threading.Thread(target=server.handle, args=arguments, daemon=True).start()
    if mode in ("stubborn", "mute"):
        time.sleep(60)


if __name__ == "__main__":
    main(*sys.argv[1:])
