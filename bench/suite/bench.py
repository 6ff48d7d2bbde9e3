"""What a workload is handed."""

import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from suite import graphs
from suite.clients import Client, Command, Http, Library, OsierCommand, OsierHttp, Program, Timed
from suite.figures import Interface

T = TypeVar("T")

FOLDER = Path(__file__).parent.parent
SAMPLES_A_TURN = 7
SECONDS_A_TURN = 0.25


@dataclass
class Bench:
    binary: Path
    scratch: Path
    quick: bool
    turns: int = 3

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def steadier(self) -> "Bench":
        """For work that keeps two cores busy. A virtual machine's cores are moved, which changes that for seconds."""
        return replace(self, turns=15)

    def medians(self, *samplers: Callable[[], float]) -> list[float]:
        """Each sampler's median. They take turns, so that a change in the machine's load falls on all alike."""
        samples: list[list[float]] = [[] for _ in samplers]
        for _ in range(self.size(self.turns, 1)):
            for sample, taken in zip(samplers, samples, strict=True):
                deadline = time.perf_counter() + SECONDS_A_TURN
                for _ in range(SAMPLES_A_TURN):
                    taken.append(sample())
                    if time.perf_counter() > deadline:
                        break
        return [statistics.median(taken) for taken in samples]

    def folder(self) -> Path:
        folder = self.scratch / unique()
        folder.mkdir()
        return folder

    def store(self) -> Path:
        """The path of a new store, alone in its folder."""
        return self.folder() / "store.db"

    def library(self, graph: str | Path, store: Path | str | None = None, size: int = 0) -> Library:
        path = graphs.locate(graph, size, self.scratch)
        return Library([self.binary.with_name("osier-bench"), path, store or self.store()])

    def command(self, graph: str | Path, store: Path | str | None = None, size: int = 0) -> OsierCommand:
        return OsierCommand([self.binary, *self.arguments(graph, store, size)])

    def server(self, graph: str, store: Path | str | None = None, size: int = 0) -> OsierHttp:
        return OsierHttp([self.binary, "serve", *self.arguments(graph, store, size), "--port=0"])

    def arguments(self, graph: str | Path, store: Path | str | None, size: int) -> Program:
        return [graphs.locate(graph, size, self.scratch), f"--store={store or self.store()}", "--json"]

    def osier(self, through: Interface, graph: str, store: Path | str | None = None, size: int = 0) -> Client:
        if through == "HTTP":
            return self.server(graph, store, size)
        return self.library(graph, store, size) if through == "Library" else self.command(graph, store, size)

    def langgraph(self, through: Interface, graph: str, store: Path | str | None = None, size: int = 0) -> Client:
        program = [sys.executable, "-m", "peer", graph, str(size), str(store or self.store())]
        if through == "HTTP":
            return Http([*program, "serve"])
        return Library(program) if through == "Library" else Command(program)


@contextmanager
def postgres_server() -> Iterator[str]:
    """Gives the URL of a new server that syncs its commits."""
    # Not in the scratch folder, which the server's own user may be unable to reach. /var/tmp is never in memory.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        script = FOLDER.parent / "scripts" / "postgres"
        url = subprocess.check_output([script, "start", folder, "fsync=on", "synchronous_commit=on"], text=True).strip()
        try:
            yield url
        finally:
            subprocess.run([script, "stop", folder], check=True)


def timed(work: Callable[[], Any]) -> Timed:
    started = time.perf_counter()
    result = work()
    return Timed(time.perf_counter() - started, result)


def checked(outcome: Timed, expected: Any) -> float:
    """The time of a run, if it left the state that is expected."""
    check(outcome.value["state"], expected)
    return outcome.seconds


def check(result: Any, expected: Any) -> None:
    if result != expected:
        raise AssertionError(f"wrong result: expected {expected!r:.300}, got {result!r:.300}")


def count_to(call: Client, limit: int, thread: str | None = None) -> float:
    """Times a run of one of the loop graphs."""
    return checked(call("run", thread=thread or unique(), input={"n": 0, "limit": limit}), {"n": limit, "limit": limit})


def unique() -> str:
    return uuid.uuid4().hex


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
