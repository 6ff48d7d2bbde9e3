"""A graph whose one node makes the MCP calls in its input, and what tests of the client ask about it."""

import json
import sys
from pathlib import Path

from libraries.harness import done

GRAPH = """
name = "calls"
start = "work"
state = { calls = "replace", results = "replace", together = "replace" }

[nodes.work]
run = "work.js"
allow.mcp = ["s"]

[mcp.s]
"""

NODE = """
export default async (state, ctx) => {
  const make = ([tool, args, server = "s"]) =>
    (tool === null ? ctx.mcpTools(server) : ctx.mcp(server, tool, args)).catch((error) => error.message);
  if (state.together) return { results: await Promise.all(state.calls.map(make)) };
  const results = [];
  for (const call of state.calls) results.push(await make(call));
  return { results };
};
"""

LIST = [None, {}]


def command(*words):
    return f"command = {json.dumps([str(word) for word in words])}\n"


def scripted(*arguments):
    return command(sys.executable, "-IS", Path(__file__).with_name("scripted_server.py"), *arguments)


def set_up(project, server):
    return project.write("graph.toml", GRAPH + server).write("work.js", NODE)


def given(*calls, together=False):
    """A call is a tool's name, or a list of that and its arguments."""
    return {"calls": [[call, {}] if isinstance(call, str) else call for call in calls], "together": together}


def results(project, *calls, together=False):
    return done(project.run(given(*calls, together=together)))["results"]


def question(result):
    assert result.get("status") == "paused", result
    [interrupt] = result["interrupts"]
    return interrupt["value"]


def said(result):
    """The JSON that the scripted server put in a result's text."""
    return json.loads(result["content"][0]["text"])


def notes(project):
    path = project.folder / "notes"
    return path.read_text().splitlines() if path.exists() else []


def effects(project):
    return [line for line in notes(project) if not line.startswith("pid ") and line != "cancelled"]


def pids(project):
    return [int(line.split()[1]) for line in notes(project) if line.startswith("pid ")]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
