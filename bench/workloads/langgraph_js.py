"""A LangGraph.js program, unchanged, on both runtimes. The first run may compile SQLite for Node.js."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from suite import graphs
from suite.bench import Bench
from suite.clients import Library
from suite.figures import Figure

from workloads.steps import per_step

FOLDER = graphs.FOLDER / "langgraph-js"


def plain_js(bench: Bench) -> Iterator[Figure]:
    """A step of a LangGraph.js program of plain functions, against LangGraph.js with its SQLite saver."""
    build_sqlite()
    peer = Library(["node", FOLDER / "peer.js", bench.store()])
    ours, theirs = per_step(bench, bench.library(FOLDER), peer)
    yield Figure("A step of plain functions, against LangGraph.js", ours, peer=theirs, times_better=2)


def build_sqlite() -> None:
    if (FOLDER / "node_modules/better-sqlite3/build/Release/better_sqlite3.node").exists():
        return
    # With the headers that come with Node.js, compiling needs no download.
    prefix = Path(shutil.which("node") or "node").resolve().parents[1]
    headers = {"npm_config_nodedir": str(prefix)} if (prefix / "include/node").is_dir() else {}
    environment = {**os.environ, **headers, "npm_config_build_from_source": "true"}
    subprocess.run(["npm", "rebuild", "better-sqlite3"], cwd=FOLDER, env=environment, check=True)
