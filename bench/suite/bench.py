"""What a workload is handed."""

import json
import statistics
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from suite.driver import Driver

T = TypeVar("T")

FOLDER = Path(__file__).parent.parent
GRAPHS = FOLDER / "graphs"


@dataclass
class Bench:
    binary: Path
    scratch: Path
    quick: bool

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def medians(self, *samplers: Callable[[], float], samples: int = 5) -> list[float]:
        """Each sampler's median. They take turns, so that a change in the machine's load falls on all alike."""
        rounds = [[sample() for sample in samplers] for _ in range(1 + self.size(samples, 1))]
        return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]  # The first warms up.

    def folder(self) -> Path:
        folder = self.scratch / unique()
        folder.mkdir()
        return folder

    def store(self) -> Path:
        """The path of a new store, alone in its folder."""
        return self.folder() / "store.db"

    @contextmanager
    def osier(self, graph: str | Path, store: Path | None = None) -> Iterator[Driver]:
        """A process with the graph open, for timing runs without its start-up."""
        command = [self.binary.with_name("osier-bench"), GRAPHS / graph, store or self.store()]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
            yield Driver(process)

    def command(self, graph: str | Path, input: Any, store: Path) -> tuple[float, Any]:
        """Times a whole `osier run`, and gives the state that it printed."""
        seconds, result = program(
            self.binary, "run", GRAPHS / graph, "--store", store, "--json", "--input", json.dumps(input)
        )
        return seconds, result["state"]


def program(*command: str | Path) -> tuple[float, Any]:
    """Times a program that prints JSON."""
    seconds, done = timed(lambda: subprocess.run(command, check=False, capture_output=True, encoding="utf-8"))
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr}{done.stdout}")
    return seconds, json.loads(done.stdout)


def timed(work: Callable[[], T]) -> tuple[float, T]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def checked(outcome: tuple[float, Any], expected: Any) -> float:
    """The time of an outcome, if its result is right."""
    seconds, result = outcome
    check(result, expected)
    return seconds


def check(result: Any, expected: Any) -> None:
    if result != expected:
        raise AssertionError(f"wrong result: expected {expected!r:.300}, got {result!r:.300}")


def unique() -> str:
    return uuid.uuid4().hex


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
