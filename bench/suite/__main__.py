"""Runs Osier beside LangGraph with SqliteSaver, checks the results of both, and prints the ratios."""

import argparse
import importlib
import os
import pkgutil
import platform
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

import workloads

from suite import figures
from suite.bench import FOLDER, Bench


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(workloads.__path__)]
    known = {name.replace("_", "-"): importlib.import_module(f"workloads.{name}") for name in names}
    listing = "\n".join(f"  {name:<16}{(module.__doc__ or '').splitlines()[0]}" for name, module in known.items())
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog=f"workloads:\n{listing}\n\nSet OSIER_BIN to an `osier` with `osier-bench` beside it to skip the build.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="all of them by default")
    parser.add_argument("--quick", action="store_true", help="small sizes, once each: checks results but not goals")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(known):
        parser.error(f"there is no workload {min(unknown)}; choose from {', '.join(known)}")

    binary = Path(os.environ.get("OSIER_BIN") or build_release())
    for program in (binary, binary.with_name("osier-bench")):
        if not program.is_file():
            parser.error(f"{program} is missing; build it with `cargo build --release --workspace`")

    print(f"{binary}, LangGraph {version('langgraph')} on Python {platform.python_version()}")
    print(f"{os.cpu_count()} cores, {platform.platform()}")
    # Beside the checkout, since the system's temporary folder may be in memory, where a sync costs nothing.
    (FOLDER / ".osier").mkdir(exist_ok=True)
    for name in options.workloads or known:
        print(f"\n{figures.heading(name)}", flush=True)
        with tempfile.TemporaryDirectory(dir=FOLDER / ".osier") as scratch:
            for figure in known[name].measure(Bench(binary, Path(scratch), options.quick)):
                print(figure.row(judge=not options.quick), flush=True)


def build_release() -> Path:
    subprocess.run(["cargo", "build", "--release", "--workspace", "--locked"], check=True)
    return Path(os.environ["CARGO_TARGET_DIR"], "release", "osier")


main()
