"""One Osier calls another's graphs."""

import pytest
from client_graph import command, given, question, results, set_up
from harness import OSIER, unique
from libraries.harness import done
from served import GRAPHS


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_results_failures_and_pauses_cross_over(project, serve, world, tmp_path, transport):
    if transport == "http":
        set_up(project, f"url = '{serve(*GRAPHS).url}/mcp'\n")
    else:
        served = command(OSIER, "mcp", *GRAPHS, "--store", tmp_path / "served.db")
        set_up(project, served + f"env.MOCK_URL = '{world.url}'\n")

    tools, chat, failed = results(project, [None, {}], ["chat", {"messages": "hi"}], ["work", {"fail": True}])
    assert [tool["name"] for tool in tools] == ["work", "pay", "chat"]
    assert chat["structuredContent"]["messages"] == "you said hi"
    assert failed["isError"] and "out of kettles" in failed["content"][0]["text"]

    # Each answer is given by a new process, which over stdio also starts a new server.
    tag = unique()
    assert question(project.run(given(["pay", {"tag": tag}])))["message"] == 'Allow pay with {"euros":5}?'
    assert "paused before receipt" in question(project.resume({"approve": True}))["message"]
    question(project.resume({"continue": True}))
    [paid] = done(project.resume({"continue": True}))["results"]
    assert paid["structuredContent"]["receipts"] == 2 and world.count(f"/pay/{tag}") == 1
