"""An MCP server's tools as the functions of a program that a model wrote."""

import pytest
from client_graph import command, question
from programs import EVERYTHING
from test_client_reference import AGENT, Model, ask, tool_messages

PYTHON = """
print(demo.get_sum(2, b=40))
try:
    demo.get_sum()
except ToolError:
    print("refused")
print(demo.echo(message="approved"))
sorted(demo.get_structured_content("Chicago")), hasattr(demo, "get_env")
"""

JAVASCRIPT = """
console.log(await demo.get_sum({ a: 2, b: 40 }))
await demo.get_sum().catch((error) => error instanceof ToolError && console.log("refused"))
console.log(await demo.echo({ message: "approved" }));
[Object.keys(await demo.get_structured_content({ location: "Chicago" })).sort(), "get_env" in demo]
"""


@pytest.mark.parametrize(
    ("language", "code", "signature"),
    [
        ("python", PYTHON, "demo.get_sum(a: float, b: float)"),
        ("javascript", JAVASCRIPT, "demo.get_sum({a: number, b: number})"),
    ],
    ids=["python", "javascript"],
)
def test_a_program_calls_a_server(project, provider, language, code, signature):
    graph = AGENT + f"tools = ['run']\n[nodes.run]\nrun = 'std:{language}'\ncalls = ['mcp:demo']\n"
    graph += "[mcp.demo]\n" + command(*EVERYTHING)
    project.write("graph.toml", graph + "tools = ['get-sum', 'echo', 'get-structured-content']\napprove = ['echo']")
    model = Model(project, provider, [("run", {"code": code})], "Done.")
    assert question(ask(project))["question"] == "Allow echo?"
    [message] = tool_messages(project.resume(True))
    assert message["content"].splitlines() == [
        "The sum of 2 and 40 is 42.",
        "refused",
        "Echo: approved",
        'Result: [["conditions","humidity","temperature"],false]',
    ]
    assert model.offered() == ["run"]
    description = model.requests[0]["tools"][0]["function"]["description"]
    assert signature in description and "get_env" not in description


def test_a_program_reaches_only_the_servers_of_its_own_node(project, provider):
    graph = AGENT + "tools = ['run', 'mcp:demo']\n[nodes.run]\nrun = 'std:python'\n"
    project.write("graph.toml", graph + "[mcp.demo]\n" + command(*EVERYTHING))
    Model(project, provider, [("run", {"code": "ctx.mcp('demo', 'echo', {'message': 'a'})"})], "Done.")
    [message] = tool_messages(ask(project))
    assert message["status"] == "error" and "allow.mcp" in message["content"]
