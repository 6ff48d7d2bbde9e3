"""A real `osier serve`, on a free port of loopback."""

import json
import os
import subprocess
import time
import uuid
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

GRAPHS = Path(__file__).parent / "graphs"
OSIER = os.environ["OSIER_BIN"]
PATIENCE = 180
# For the tests in which the store plays no part of its own.
on_one_store = pytest.mark.parametrize("serve", ["sqlite"], indirect=True)


class Client:
    def __init__(self, url, key):
        self.url, self.http = url, httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False)
        self.use(get_sync_client(url=url, api_key=key, timeout=PATIENCE))

    def use(self, sdk):
        self.sdk, self.threads, self.runs = sdk, sdk.threads, sdk.runs

    def thread(self, **options):
        return self.threads.create(**options)["thread_id"]

    def log_of(self, thread):
        return self.threads.get_state(thread)["values"]["log"]

    def statuses(self, thread):
        return [run["status"] for run in reversed(self.runs.list(thread))]

    def osier(self, *arguments):
        env = {**self.env, "OSIER_URL": self.url}
        return subprocess.run([OSIER, *arguments], capture_output=True, text=True, env=env, check=False)


class Server(Client):
    def __init__(self, folder, *arguments, key=None, env=None, descriptors=None):
        self.folder, self.arguments, self.key, self.port = folder, arguments, key, 0
        self.descriptors = descriptors
        self.env = {"OSIER_STORE": str(folder / "s.db"), **environment(key, env)}
        self.store = self.env["OSIER_STORE"]
        self.start()

    def start(self):
        """Takes the same store and port as before, if it has run before."""
        command = [OSIER, "serve", *self.arguments, "--json", "--port", str(self.port)]
        if self.descriptors:
            command = ["sh", "-c", f'ulimit -n {self.descriptors} && exec "$@"', "sh", *command]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=self.env)
        url = json.loads(self.process.stdout.readline() or "{}").get("url")
        assert url, self.log()
        self.port = httpx.URL(url).port
        super().__init__(url, self.key)

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def reset_peak(self):
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def peak_mib(self):
        """The most memory that the server has had since `reset_peak`."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) // 1024

    def cpu_ticks(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[11]) + int(fields[12])

    def log(self):
        return (self.folder / "log").read_text()


def environment(key, env):
    inherited = {name: value for name, value in os.environ.items() if name != "OSIER_STORE"}
    return {**inherited, "OSIER_API_KEY": key or "", **(env or {})}


def script(name, *arguments, env=None):
    path = Path(__file__).resolve().parents[2] / "scripts" / name
    return subprocess.run([path, *arguments], stdout=subprocess.PIPE, text=True, env=env, check=True).stdout


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def unique():
    return uuid.uuid4().hex


def held_run(server, world, thread, tag="", **options):
    """Starts a run of `work`, and returns its id and its gate once it waits there."""
    gate = unique()
    run = server.runs.create(thread, "work", input={"tag": tag, "with": {"url": world.url, "gate": gate}}, **options)
    until(lambda: world.count(f"/gate/{gate}"))
    return run["run_id"], world.gate(gate)
