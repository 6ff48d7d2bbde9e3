"""Runs Osier beside LangGraph, checks the results of both, and writes the figures to docs/performance.md."""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from workloads import SECTIONS, WORKLOADS

from suite import page
from suite.bench import FOLDER, Bench


def main() -> None:
    listing = "\n".join(f"  {name:<16}{(measure.__doc__ or '').splitlines()[0]}" for name, measure in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog=f"workloads:\n{listing}\n\nSet OSIER_BIN to an `osier` with `osier-bench` beside it to skip the build.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="all of them by default")
    parser.add_argument("--quick", action="store_true", help="small sizes only: checks results, and writes nothing")
    parser.add_argument("--no-write", action="store_true", help="only print the figures")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}; choose from {', '.join(WORKLOADS)}")

    binary = Path(os.environ.get("OSIER_BIN") or build_release()).absolute()
    for program in (binary, binary.with_name("osier-bench"), binary.with_name("osier-load")):
        if not program.is_file():
            parser.error(f"{program} is missing; build it with `cargo build --release --workspace`")

    print(binary, "on", setting())
    # Beside the checkout, since the system's temporary folder may be in memory, where a sync costs nothing.
    (FOLDER / ".osier").mkdir(exist_ok=True)
    for name in options.workloads or WORKLOADS:
        print(f"\n{name}", flush=True)
        result = page.Result(setting(), [])
        with tempfile.TemporaryDirectory(dir=FOLDER / ".osier") as scratch:
            for figure in WORKLOADS[name](Bench(binary, Path(scratch), options.quick)):
                print(figure.line(judge=not options.quick), flush=True)
                result.figures.append(figure)
        if not (options.quick or options.no_write):
            page.record(name, result, {title: list(workloads) for title, workloads in SECTIONS.items()})


def setting() -> str:
    cpus = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    return (
        f"{os.cpu_count()} cores ({named[1] if named else platform.machine()}) "
        f"with {platform.system()} {platform.release().partition('-')[0]}, "
        f"beside LangGraph {version('langgraph')} on Python {platform.python_version()}"
        f"{', **while other programs kept it busy, so the ratios are unreliable**' if is_busy() else ''}"
    )


def is_busy() -> bool:
    """Whether most of a core is at work over the next moment, where the system tells."""

    def idle_seconds() -> float:
        return float(Path("/proc/uptime").read_text().split()[1])

    if sys.platform != "linux":
        return False
    started, idle = time.perf_counter(), idle_seconds()
    time.sleep(0.3)
    idle_cores = (idle_seconds() - idle) / (time.perf_counter() - started)
    return (os.cpu_count() or 1) - idle_cores > 0.7


def build_release() -> Path:
    subprocess.run(["cargo", "build", "--release", "--workspace", "--exclude=osier-cluster", "--locked"], check=True)
    return Path(os.environ["CARGO_TARGET_DIR"], "release", "osier")


main()
