"""`sandboxes.py NAME` runs programs in `pydantic-monty` or `pyeryx`, for each line of JSON on standard input.

It needs Python 3.12, so it has an environment of its own. A program's last line is an expression.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

Result = dict[str, Any]

SECONDS = 1
MEMORY_BYTES = 256 << 20
PAUSING = "[{0}count(), {0}approve()]"


class Monty:
    """Each checkout is a new session in a worker process that is already running."""

    def __init__(self) -> None:
        self.pool = importlib.import_module("pydantic_monty").Monty().__enter__()
        self.ways: list[Callable[[str], Result]] = [self.run]

    def run(self, code: str, limits: Any = None) -> Result:
        printed: list[str] = []
        try:
            with self.pool.checkout(limits=limits) as session:
                result = {"value": session.feed_run(code, print_callback=lambda _, text: printed.append(text))}
        except Exception as error:  # noqa: BLE001 (it is the program's result)
            result = {"error": str(error)}
        return {"output": "".join(printed), **result}

    def run_limited(self, code: str) -> Result:
        return self.run(code, {"max_feed_duration_secs": SECONDS, "max_memory": MEMORY_BYTES})

    def pause_and_resume(self) -> Any:
        with self.pool.checkout() as session:
            saved = session.feed_start(PAUSING.format("")).resume({"return_value": 1}).dump()
        with self.pool.checkout() as session:
            return session.load_snapshot(saved).resume({"return_value": True}).output


class Eryx:
    """Its snapshot has the program's imports. Each execution starts from that snapshot."""

    def __init__(self) -> None:
        self.eryx = importlib.import_module("eryx")
        self.factory = self.eryx.SandboxFactory(imports=["json", "collections"], cache=True)
        sandbox, pool = self.factory.create_sandbox(), self.factory.create_pool(max_size=4, min_idle=2)

        def pooled(code: str) -> Result:
            with pool.acquire() as leased:
                return self.run(leased, code)

        self.ways: list[Callable[[str], Result]] = [lambda code: self.run(sandbox, code), pooled]

    def run(self, sandbox: Any, code: str) -> Result:
        done = sandbox.execute(self.with_result(code))
        return {"output": done.stdout_text, "value": done.result}

    def with_result(self, code: str) -> str:
        body, _, last = code.rpartition("\n")
        return f"{body}\nresult = {last}"

    def run_limited(self, code: str) -> Result:
        printed: list[bytes | str] = []
        limits = self.eryx.ResourceLimits(execution_timeout_ms=SECONDS * 1000, max_memory_bytes=MEMORY_BYTES)
        try:
            return self.run(self.eryx.Sandbox(resource_limits=limits, on_stdout=printed.append), code)
        except Exception as error:  # noqa: BLE001 (it is the program's result)
            output = "".join(text if isinstance(text, str) else text.decode() for text in printed)
            return {"output": output, "error": str(error)}

    def pause_and_resume(self) -> Any:
        counts = iter(range(1, 3))

        def suspend() -> None:
            raise self.eryx.SuspendCallback("approval")

        def run(approve: Callable[[], object], journal: Any) -> Any:
            callbacks = [{"name": "count", "fn": lambda: next(counts)}, {"name": "approve", "fn": approve}]
            code = self.with_result(PAUSING.format("await "))
            return self.eryx.Sandbox(callbacks=callbacks).execute_with_journal(code, journal)

        return run(lambda: True, run(suspend, None).journal).result.result


def repeat(run: Callable[[str], Result], code: str, times: int) -> tuple[float, Result]:
    started = time.perf_counter()
    results = [run(code) for _ in range(times)]
    seconds = time.perf_counter() - started
    assert all(result == results[0] for result in results), results
    return seconds, results[0]


def main() -> None:
    sandbox = Monty() if sys.argv[1] == "pydantic-monty" else Eryx()
    for line in sys.stdin:
        [(verb, fields)] = json.loads(line).items()
        seconds = 0.0
        value: Any
        if verb == "repeat":
            seconds, value = repeat(sandbox.ways[fields["way"]], fields["code"], fields["times"])
        elif verb == "ways":
            value = len(sandbox.ways)
        elif verb == "run":
            value = sandbox.run_limited(fields["code"])
        else:
            value = sandbox.pause_and_resume()
        print(json.dumps({"seconds": seconds, "value": value}), flush=True)


main()
