"""The client scenarios of the official conformance suite, through the `osier` command."""

import json
import os
import re
import subprocess
import sys

import pytest
from programs import CONFORMANCE, HERE

OLD, NEW = "2025-11-25", "2026-07-28"
SCENARIOS = [
    ("initialize", OLD),
    ("tools_call", OLD),
    ("tools_call", NEW),
    ("elicitation-sep1034-client-defaults", OLD),
    ("sse-retry", OLD),
    ("request-metadata", NEW),
    ("sep-2322-client-request-state", NEW),
    ("http-standard-headers", NEW),
    ("http-custom-headers", NEW),
    ("http-invalid-tool-headers", NEW),
    ("json-schema-ref-no-deref", NEW),
    ("json-schema-2020-12-preservation", OLD),
    ("json-schema-2020-12-preservation", NEW),
]
# OAuth and skills. docs/mcp.md lists them.
NOT_APPLICABLE = ("auth/", "sep-2640-")


@pytest.mark.parametrize(("scenario", "version"), SCENARIOS)
def test_scenario(scenario, version, tmp_path):
    client = f"{sys.executable} {HERE / 'conformance_client.py'}"
    arguments = ["client", "--command", client, "--scenario", scenario, "--spec-version", version, "-o", tmp_path]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(HERE.parent), str(HERE.parent / "server")])}
    ran = subprocess.run(
        [*CONFORMANCE, *arguments, "--timeout", "120000"], env=env, capture_output=True, text=True, check=False
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    [checks] = tmp_path.rglob("checks.json")
    statuses = {check["status"] for check in json.loads(checks.read_text())}
    assert "SUCCESS" in statuses and not statuses & {"FAILURE", "WARNING"}, ran.stdout + ran.stderr


def test_every_scenario_is_run_or_does_not_apply():
    listed = subprocess.run([*CONFORMANCE, "list", "--client"], capture_output=True, text=True, check=True).stdout
    applicable = {name for name in re.findall(r"- (\S+)", listed) if not name.startswith(NOT_APPLICABLE)}
    assert applicable == {name for name, _ in SCENARIOS}
