"""A program that a model might write, in `std:python` and in two other sandboxes."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from suite.bench import FOLDER, Bench, check, count_to, unique
from suite.clients import Client, Library
from suite.figures import Figure

Result = dict[str, Any]

PROGRAM = """\
import json
from collections import Counter

orders = json.loads('[{"item": "tea", "size": 3}, {"item": "jam", "size": 1}, {"item": "tea", "size": 2}]')
totals = Counter()
for order in orders:
    totals[order["item"]] += order["size"]
print(f"{len(totals)} items")
{"count": 1, "most": max(totals.values())}"""
RESULT = {"output": "2 items\n", "value": {"count": 1, "most": 5}}
# Most of a program's cost is compiling it, so the ratio to an empty step depends on its length.
SHORTER_PROGRAM = """\
import json
sizes = json.loads("[3, 1, 2]")
{"count": 1, "most": max(sizes)}"""
SHORTER_RESULT = {"output": "", "value": {"count": 1, "most": 3}}

# By what each shows: a program, and its value.
PROBES: dict[str, tuple[str, Any]] = {
    "Inheritance": ("class A:\n  n = 1\nclass B(A):\n  pass\nB().n", 1),
    "Generators": ("def g():\n  yield 1\nlist(g())", [1]),
    "`match`": ("match [1]:\n  case [n]:\n    pass\nn", 1),
    "`csv`": ("import csv\nlist(csv.reader(['a,b']))", [["a", "b"]]),
    "`statistics`": ("import statistics\nstatistics.median([1, 2, 9])", 2),
    "`decimal`": ("from decimal import Decimal\nstr(Decimal('0.1') * 3)", "0.3"),
    "`sqlite3`": ("import sqlite3\nsqlite3.connect(':memory:').execute('select 1').fetchone()[0]", 1),
    "`zlib`": ("import zlib\nlen(zlib.decompress(zlib.compress(b'abc')))", 3),
    "`asyncio.gather`": ("import asyncio\nasync def f():\n  return 1\nlist(await asyncio.gather(f(), f()))", [1, 1]),
}
LIMITS = {
    "Stops an endless loop, and keeps the output": "print('so far')\nwhile True:\n  pass\n0",
    "Stops at a memory limit, and keeps the output": "print('so far')\nlen('x' * 500_000_000)",
}
# Those that open a browser or a window, or print, are left out.
LIST_MODULES = """\
import sys
left_out = {"antigravity", "idlelib", "this", "turtledemo"}
sorted(name for name in sys.stdlib_module_names - left_out if not name.startswith("_"))"""


def code(bench: Bench) -> Iterator[Figure]:
    """A short Python program in a fresh instance, against an empty step, `pyeryx` and `pydantic-monty`."""
    times = bench.size(500, 5)
    with bench.library("code") as osier, bench.library("loop-python") as loop:

        def ours(program: str = PROGRAM, result: Result = RESULT) -> float:
            seconds, value = osier("run", thread=unique(), input={"code": program, "limit": times})
            check((value["state"]["count"], value["state"]["result"]), (times, result))
            return seconds / times

        three, nine, empty = bench.steadier().medians(
            partial(ours, SHORTER_PROGRAM, SHORTER_RESULT), ours, lambda: count_to(loop, times) / times
        )
        yield Figure("A program of 3 lines, against an empty Python step", three, baseline=empty, times_at_most=3)
        yield Figure("A program of 9 lines, against an empty Python step", nine, baseline=empty, times_at_most=3)
        # The other sandboxes take long to install and to set up.
        for name, goal in bench.size({"pyeryx": 2, "pydantic-monty": None}, {}).items():
            with sandbox(name) as peer:
                ways = [partial(repeat, peer, way, times) for way in range(peer("ways").value)]
                nine, *theirs = bench.steadier().medians(ours, *ways)
            yield Figure(f"A program of 9 lines, against `{name}`", nine, peer=min(theirs), times_better=goal)


def repeat(peer: Client, way: int, times: int) -> float:
    seconds, result = peer("repeat", way=way, code=PROGRAM, times=times)
    check(result, RESULT)
    return seconds / times


def code_abilities(bench: Bench) -> Iterator[Figure]:
    """Prints which programs `std:python`, `pyeryx` and `pydantic-monty` can run."""
    with bench.library("code") as osier:

        def ours(code: str) -> Any:
            return osier("run", thread=unique(), input={"code": code, "limit": 0}).value["state"]["result"]

        modules = bench.size(ours(LIST_MODULES)["value"], ["csv"])
        columns = {"`std:python`": abilities(ours, modules)}
    check({*columns["`std:python`"].values()} & {"no"}, set())
    for name in bench.size(["pyeryx", "pydantic-monty"], []):
        with sandbox(name) as peer:
            columns[f"`{name}`"] = abilities(partial(run_in, peer), modules)
            check(peer("pause").value, [1, True])
    print("| |", " | ".join(columns), "|")
    for row in columns["`std:python`"]:
        print("|", row, "|", " | ".join(column[row] for column in columns.values()), "|")
    return iter(())


def run_in(peer: Client, code: str) -> Any:
    return peer("run", code=code).value


def abilities(run: Callable[[str], Result], modules: list[str]) -> dict[str, str]:
    found = {what: run(program).get("value") == value for what, (program, value) in PROBES.items()}
    for what, program in LIMITS.items():
        result = run(program)
        found[what] = "error" in result and result["output"] == "so far\n"
    imported = sum("error" not in run(f"import {module}\n0") for module in modules)
    row = f"Imports, of {len(modules)} standard modules of Python 3.14"
    return {row: str(imported), **{what: "yes" if works else "no" for what, works in found.items()}}


def sandbox(name: str) -> Library:
    return Library([sandbox_python(), FOLDER / "sandboxes" / "sandboxes.py", name])


def sandbox_python() -> Path:
    """Installs the other sandboxes. `pyeryx` has no wheel for Python 3.11."""
    folder, pins = FOLDER / ".osier" / "sandboxes", FOLDER / "sandboxes" / "pins.txt"
    python = folder / "bin" / "python"
    if not python.exists():
        if sys.version_info >= (3, 12):
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        elif shutil.which("micromamba"):
            create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
            subprocess.run([*create, f"--prefix={folder}", "python=3.13", "pip"], check=True)
        else:
            raise SystemExit("the workload `code` needs Python 3.12 or later, or micromamba to install it")
    install = ["install", "--quiet", "--disable-pip-version-check", "--root-user-action=ignore", "--only-binary=:all:"]
    subprocess.run([python, "-m", "pip", *install, f"--requirement={pins}"], check=True)
    return python
