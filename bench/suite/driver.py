"""The client of `bench/driver`."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Driver:
    process: subprocess.Popen[str]

    def run(self, thread: str, input: Any) -> tuple[float, Any]:
        """A run's time, and its output."""
        [seconds], output = self.runs(thread, [input])
        return seconds, output

    def runs(self, thread: str, inputs: list[Any]) -> tuple[list[float], Any]:
        """Each run's time, and the last one's output."""
        return self.ask("run", thread=thread, inputs=inputs)

    def together(self, threads: list[str], input: Any) -> tuple[float, list[Any]]:
        """The time of a run on each thread, all at once, and their outputs in the order that they ended."""
        [seconds], outputs = self.ask("together", threads=threads, input=input)
        return seconds, outputs

    def updates(self, thread: str, input: Any) -> dict[str, float]:
        """When each node's update arrived."""
        seconds, nodes = self.ask("stream", thread=thread, input=input)
        return dict(zip(nodes, seconds, strict=True))

    def state(self, thread: str) -> tuple[float, Any]:
        [seconds], state = self.ask("state", thread=thread)
        return seconds, state

    def peak_memory(self) -> int | None:
        """In bytes, on Linux only. The portable `ru_maxrss` would count the memory of the process that started it."""
        return self.memory_field("status", "VmHWM")

    def memory_in_use(self) -> int | None:
        """In bytes, on Linux only. Unlike the resident set, it counts once a page that many instances map."""
        return self.memory_field("smaps_rollup", "Pss")

    def memory_field(self, file: str, field: str) -> int | None:
        if sys.platform != "linux":
            return None
        text = Path(f"/proc/{self.process.pid}/{file}").read_text()
        return int(text.partition(f"{field}:")[2].split()[0]) * 1024

    def ask(self, verb: str, **fields: Any) -> tuple[list[float], Any]:
        assert self.process.stdin and self.process.stdout
        print(json.dumps({verb: fields}), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"osier-bench stopped with status {self.process.wait()}")
        reply = json.loads(line)
        return reply["seconds"], reply["value"]
