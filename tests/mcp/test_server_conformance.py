"""The server scenarios of the official conformance suite. docs/mcp-server.md says why some do not apply."""

import json
import re
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest
from harness import Server
from programs import CONFORMANCE
from served import FOLDER

# The tool that a scenario calls, and the function behind it.
TOOLS = {
    "test_simple_text": "giveText",
    "test_image_content": "giveImage",
    "test_audio_content": "giveAudio",
    "test_embedded_resource": "giveResource",
    "test_multiple_content_types": "giveSeveral",
    "test_error_handling": "fail",
    "test_tool_with_logging": "report",
    "test_tool_with_progress": "report",
    "test_logging_tool": "report",
    "test_elicitation": "askAccount",
    "test_elicitation_sep1034_defaults": "askWithDefaults",
    "test_elicitation_sep1330_enums": "askChoices",
    "test_streaming_elicitation": "askName",
    "test_input_required_result_elicitation": "askName",
    "test_input_required_result_request_state": "confirm",
    "test_input_required_result_tampered_state": "confirm",
    "test_input_required_result_multi_round": "askTwice",
}

OTHER_SCENARIOS = [
    "resources-*",
    "sep-2164-resource-not-found",
    "prompts-*",
    "completion-complete",
    "input-required-result-non-tool-request",
    "tools-call-sampling",
    "input-required-result-basic-sampling",
    "input-required-result-basic-list-roots",
    "input-required-result-multiple-input-requests",
    "input-required-result-capability-check",
    "input-required-result-ignore-extra-params",
    "json-schema-2020-12",
    "server-sse-polling",
    "tasks-*",
    "sep-2640-skills-*",
]

# Checks that do not apply, in scenarios that do.
OTHER_CHECKS = [
    "sep-2549-prompts-list-caching-hints",
    "sep-2549-resources-list-caching-hints",
    "sep-2549-resources-templates-list-caching-hints",
    "sep-2549-resources-read-caching-hints",
    "sep-2575-server-sends-prompts-list-changed-on-subscription",
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
    "sep-2575-server-sends-tools-list-changed-on-subscription",
]

# A form goes by the name of its node, and one scenario expects `user_name`.
GRAPH = """
start = "user_name"
state.content = "replace"
state.message = {{ reducer = "replace", schema = {{ type = "string", x-mcp-header = "Message" }} }}
nodes.user_name.run = "nodes.js#{function}"
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")
    (folder / "nodes.js").write_text((FOLDER / "conformance" / "nodes.js").read_text())
    for tool, function in TOOLS.items():
        (folder / f"{tool}.toml").write_text(GRAPH.format(function=function))
    server = Server(folder, *(folder / f"{tool}.toml" for tool in TOOLS))
    yield server
    server.kill()


@pytest.mark.parametrize(("version", "count"), [("2025-11-25", 18), ("2026-07-28", 22)])
def test_the_scenarios_that_apply_pass(server, tmp_path, version, count):
    options = ["--url", f"{server.url}/mcp", "--suite", "all", "--spec-version", version, "--output-dir", tmp_path]
    subprocess.run([*CONFORMANCE, "server", *options], capture_output=True, timeout=300, check=False)
    applied = []
    for path in tmp_path.glob("*/checks.json"):
        scenario = re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1]
        if not any(fnmatch(scenario, pattern) for pattern in OTHER_SCENARIOS):
            checks = [check for check in json.loads(path.read_text()) if check["id"] not in OTHER_CHECKS]
            assert {check["status"] for check in checks} - {"INFO"} == {"SUCCESS"}, (scenario, checks)
            applied.append(scenario)
    assert len(applied) == count, sorted(applied)


def test_the_docs_name_all_that_does_not_apply():
    page = (Path(__file__).parents[2] / "docs" / "mcp-server.md").read_text()
    assert [name for name in OTHER_SCENARIOS + OTHER_CHECKS if f"`{name}`" not in page] == []
