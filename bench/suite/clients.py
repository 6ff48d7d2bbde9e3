"""The three interfaces, for Osier and for a peer.

A client is called with the name and arguments of one of Osier's commands, and gives the seconds that it took and the
JSON that the command prints.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode, urlsplit

Program = Sequence[str | Path]
JSON_ARGUMENTS = ("input", "answer", "delta")
HISTORY_PAGE = 1_000


class Timed(NamedTuple):
    seconds: float
    value: Any


class Client(ABC):
    def __init__(self, program: Program) -> None:
        self.program = program

    @abstractmethod
    def __call__(self, verb: str, **fields: Any) -> Timed: ...

    @abstractmethod
    def peak_memory(self) -> int | None:
        """In bytes, where the system tells."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Ends any process that it has."""


class Command(Client):
    """A process for each call, timed from its start to its exit. It is given the request on standard input."""

    peak = 0

    def __call__(self, verb: str, **fields: Any) -> Timed:
        seconds, reply = self.execute(self.program, {verb: fields})
        return Timed(seconds, reply["value"])

    def execute(self, program: Program, input: Any) -> Timed:
        launch = [sys.executable, "-I", "-S", Path(__file__).with_name("launch.py"), *program]
        done = subprocess.run(launch, input=json.dumps(input), check=False, capture_output=True, encoding="utf-8")
        if done.returncode != 0:
            raise SystemExit(f"{program[0]} failed:\n{done.stderr}{done.stdout}")
        *printed, seconds, peak = done.stdout.rsplit(maxsplit=2)
        self.peak = max(self.peak, int(peak))
        return Timed(float(seconds), json.loads(*printed))

    def peak_memory(self) -> int:
        return self.peak


class OsierCommand(Command):
    def __call__(self, verb: str, **fields: Any) -> Timed:
        osier, *common = self.program
        arguments = [fields.pop("key")] if "key" in fields else []
        arguments += [f"--{name}={'-' if name in JSON_ARGUMENTS else value}" for name, value in fields.items()]
        input = next((fields[name] for name in JSON_ARGUMENTS if name in fields), None)
        return self.execute([osier, verb, *common, *arguments], input)


class Resident(Client):
    """One process for all the calls."""

    def __enter__(self) -> Self:
        environment = {**os.environ, "OSIER_API_KEY": ""}
        pipe = subprocess.PIPE
        # A server logs each run. That is part of what is measured, and a terminal's speed is not.
        self.log = tempfile.TemporaryFile("w+")
        self.process = subprocess.Popen(
            self.program, stdin=pipe, stdout=pipe, stderr=self.log, encoding="utf-8", env=environment
        )
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()
        self.log.close()

    def read(self) -> Any:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            status = self.process.wait()
            self.log.seek(0)
            raise SystemExit(f"{self.program[0]} stopped with status {status}:\n{self.log.read()[-4000:]}")
        return json.loads(line)

    def peak_memory(self) -> int | None:
        return self.memory("status", "VmHWM")

    def memory_in_use(self) -> int | None:
        """Unlike the resident set, it counts once a page that many instances map."""
        return self.memory("smaps_rollup", "Pss")

    def memory(self, file: str, field: str) -> int | None:
        if sys.platform != "linux":
            return None
        text = Path(f"/proc/{self.process.pid}/{file}").read_text()
        return int(text.partition(f"{field}:")[2].split()[0]) * 1024


class Library(Resident):
    """The process times each call from the inside."""

    def __call__(self, verb: str, **fields: Any) -> Timed:
        print(json.dumps({verb: fields}), file=self.process.stdin, flush=True)
        return Timed(**self.read())


class Http(Resident):
    """A server on loopback, timed from sending a request on an open connection to its answer's last byte."""

    def __enter__(self) -> Self:
        self.greeting = super().__enter__().read()
        self.connection = HTTPConnection(urlsplit(self.greeting["url"]).netloc)
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()
        self.process.terminate()
        super().__exit__()

    def __call__(self, verb: str, **fields: Any) -> Timed:
        seconds, reply = self.request("/", {verb: fields})
        return Timed(seconds, reply["value"])

    def request(self, path: str, body: Any = None) -> Timed:
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        started = time.perf_counter()
        self.connection.request(method, path, content)
        response = self.connection.getresponse()
        answer = response.read()
        seconds = time.perf_counter() - started
        if response.status != 200:
            raise SystemExit(f"{method} {path} was answered with {response.status}: {answer.decode():.1000}")
        return Timed(seconds, json.loads(answer))


class OsierHttp(Http):
    """The LangGraph Server API, and the inspector's endpoint for `explain`."""

    def __call__(self, verb: str, **fields: Any) -> Timed:
        timed: Timed = getattr(self, verb)(**fields)
        return timed

    def run(self, thread: str, **fields: Any) -> Timed:
        run = {"assistant_id": self.greeting["graphs"][0], "if_not_exists": "create", **fields}
        seconds, state = self.request(f"/threads/{thread}/runs/wait", run)
        return Timed(seconds, {"interrupts": state.pop("__interrupt__", []), "state": state})

    def resume(self, thread: str, answer: Any = None) -> Timed:
        return self.run(thread, command=None if answer is None else {"resume": answer})

    def update(self, thread: str, checkpoint: str, delta: Any) -> Timed:
        return self.request(f"/threads/{thread}/state", {"checkpoint_id": checkpoint, "values": delta})

    def state(self, thread: str) -> Timed:
        seconds, snapshot = self.request(f"/threads/{thread}/state")
        return Timed(seconds, {"state": snapshot["values"]})

    def history(self, thread: str) -> Timed:
        pages: list[Timed] = []
        while not pages or len(pages[-1].value) == HISTORY_PAGE:
            before = pages[-1].value[-1]["checkpoint"] if pages else None
            pages.append(self.request(f"/threads/{thread}/history", {"limit": HISTORY_PAGE, "before": before}))
        entries = [
            {"writes": [{"node": task["name"], "delta": task["result"]} for task in snapshot["tasks"]]}
            for page in pages
            for snapshot in page.value
        ]
        return Timed(sum(page.seconds for page in pages), entries[::-1])

    def explain(self, **fields: str) -> Timed:
        query = urlencode({"graph": self.greeting["graphs"][0], **fields})
        seconds, latest = self.request(f"/inspector/api/explain?{query}")
        return Timed(seconds, latest["writes"][::-1])
