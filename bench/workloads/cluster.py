"""What runs cost the parts of a cluster that all its workers share. Linux only."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from suite.bench import FOLDER, Bench, unique
from suite.figures import Figure

SCRIPTS = FOLDER.parent / "scripts"
CLIENTS = 16


def cluster(bench: Bench) -> Iterator[Figure]:
    """Two servers and two workers, with Postgres and Temporal's dev server."""
    runs, steps = bench.size((500, 5_000), (16, 20))
    env = {**os.environ, "OSIER_BIN": os.environ.get("OSIER_CLUSTER_BIN") or build_with_temporal()}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        up = [SCRIPTS / "cluster", "up", folder, FOLDER / "graphs" / "loop-rust"]
        port = urlsplit(subprocess.check_output([str(word) for word in up], text=True, env=env).split()[0]).port

        def cost(count: int, limit: int, how: str = "wait", clients: int = CLIENTS) -> dict[str, float]:
            """Of one of `count` runs, each of `limit` steps."""
            run: Any = {"assistant_id": "loop-rust", "input": {"n": 0, "limit": limit}, "if_not_exists": "create"}
            post = f"/threads/{unique()}-{{n}}/runs/{how}", json.dumps(run), f'"n":{limit}'
            load = [str(word) for word in (bench.binary.with_name("osier-load"), port, clients, count, *post)]
            before = used(folder)
            seconds = json.loads(subprocess.check_output(load))["seconds"]
            return {"time": seconds / count} | {
                part: (now - before[part]) / count for part, now in used(folder).items()
            }

        try:
            cost(CLIENTS * 4, 1)
            alone, short = cost(runs // 10, 1, clients=1), cost(runs, 1)
            long, streamed = cost(CLIENTS, steps), cost(CLIENTS, steps // 5, "stream")
        finally:
            subprocess.run([SCRIPTS / "cluster", "down", folder], check=True)
    yield Figure("A run of one node, alone", alone["time"], through="HTTP")
    yield Figure("Temporal's processor time for a run", short["temporal"], through="HTTP")
    yield Figure("Postgres's processor time for a run", short["postgres"], through="HTTP")
    yield Figure("Postgres's processor time for a step", long["postgres"] / steps, through="HTTP")
    yield Figure("The same for a step that is streamed", streamed["postgres"] / (steps // 5), through="HTTP")
    yield Figure("Postgres's write-ahead log for a step", long["log"] / steps, "bytes", "HTTP")


def build_with_temporal() -> str:
    """In a folder of its own, so that the other workloads keep the default build."""
    target = Path(os.environ["CARGO_TARGET_DIR"], "cluster")
    flags = ["--release", "--locked", "--bin=osier", "--features=cluster", f"--target-dir={target}"]
    subprocess.run(["cargo", "build", *flags], check=True)
    return str(target / "release" / "osier")


def used(folder: Path) -> dict[str, float]:
    postgres = int((folder / "postgres" / "data" / "postmaster.pid").read_text().split()[0])
    query = ["psql", "-At", "-c", "SELECT pg_current_wal_lsn() - '0/0'"]
    log = subprocess.check_output([str(SCRIPTS / "postgres"), "client", str(folder / "postgres"), *query])
    temporal = int((folder / "temporal.pid").read_text())
    return {"postgres": processor_time(postgres), "temporal": processor_time(temporal), "log": float(log)}


def processor_time(process: int) -> float:
    """With that of its children, living or not."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if process in (int(stat.parent.name), int(fields[1])):
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")
