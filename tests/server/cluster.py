"""The cluster that `scripts/cluster` starts, and a client that takes turns between its two servers."""

import itertools
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx
from harness import PATIENCE, Client, environment, script
from langgraph_sdk.client import SyncLangGraphClient


class TakingTurns(httpx.HTTPTransport):
    def __init__(self, urls):
        super().__init__()
        self.ports = itertools.cycle(httpx.URL(url).port for url in urls)

    def handle_request(self, request):
        request.url = request.url.copy_with(port=next(self.ports))
        return super().handle_request(request)


class Cluster(Client):
    def __init__(self, *graphs, key=None, env=None):
        # Not under pytest's folder, which the user that Postgres runs as cannot enter.
        self.folder = Path(tempfile.mkdtemp())
        self.folder.chmod(0o755)
        self.env = {"OSIER_WORKER_FLAGS": "--heartbeat 4s", **environment(key, env)}
        self.urls = self.script("up", *graphs).split()
        self.store = self.read("postgres.url")
        self.url, self.servers = self.urls[0], [Client(url, key) for url in self.urls]
        headers = {"x-api-key": key} if key else {}
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, headers=headers, transport=TakingTurns(self.urls))
        self.use(SyncLangGraphClient(self.http))

    def script(self, verb, *arguments, **env):
        return script("cluster", verb, self.folder, *arguments, env={**self.env, **env})

    def start(self, member, **env):
        self.script("start", member, **env)

    def signal(self, member, name):
        self.script("signal", member, name)

    def read(self, file):
        return (self.folder / file).read_text().strip()

    def metrics(self, member):
        return httpx.get(f"{self.read(f'{member}.url')}/metrics", headers=self.http.headers, trust_env=False).text

    def sql(self, statement):
        return script("postgres", "client", self.folder / "postgres", "psql", "-At", "--command", statement)

    def temporal(self, *arguments):
        command = ["temporal", *arguments, "--address", f"127.0.0.1:{self.read('temporal.port')}", "--output", "json"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def kill(self):
        self.script("down")
        for log in sorted(self.folder.glob("*.log")):
            print(log.name, log.read_text()[-3000:], sep="\n")
        shutil.rmtree(self.folder)
