"""The client that the conformance suite starts: it runs a graph against the URL that it is given, with `osier`."""

import json
import os
import sys
import tempfile
from pathlib import Path

from client_graph import given, set_up
from libraries.harness import Project, done

# Each scenario's server expects all of its tools to be called, with these arguments if they matter.
NODE = """
export default async (state, ctx) => {
  const tools = await ctx.mcpTools("s");
  const argumentsFor = {
    add_numbers: { a: 2, b: 3 },
    json_schema_echo: { schema: tools[0]?.inputSchema },
    valid_tool: { region: "eu" },
  };
  // The server of this one can only list it.
  const callable = tools.filter(({ name }) => name !== "lookup_user");
  const calls = state.calls.length > 0 ? state.calls : callable.map(({ name }) => [name, argumentsFor[name]]);
  const results = [];
  for (const [name, args] of calls) results.push(await ctx.mcp("s", name, args));
  return { results };
};
"""

calls = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls", [])
state = given(*[[call["name"], call["arguments"]] for call in calls])
with tempfile.TemporaryDirectory() as folder:
    project = set_up(Project(Path(folder)), f"url = '{sys.argv[1]}'").write("work.js", NODE)
    if os.environ["MCP_CONFORMANCE_SCENARIO"].startswith("elicitation"):
        # This server wants its answer while the call is open, which takes a process that outlasts the pause.
        from harness import Server

        server = Server(project.folder, project.folder)
        try:
            thread = server.thread()
            assert "__interrupt__" in server.runs.wait(thread, "calls", input=state)
            assert "results" in server.runs.wait(thread, "calls", command={"resume": {"action": "accept"}})
        finally:
            server.kill()
    else:
        result = project.run(state)
        while result["status"] == "paused":
            result = project.resume({"confirmed": True})
        done(result)
