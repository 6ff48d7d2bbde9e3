"""Several `osier mcp` and a server on one store, and the threads that calls leave there."""

import json
import subprocess

import anyio
import pytest
from harness import OSIER, environment, unique, until
from served import GRAPHS, HELLO, call, eventually, message, over_stdio, refusal

pytestmark = pytest.mark.anyio
WORK = GRAPHS[0]


@pytest.fixture
def env(tmp_path, world):
    """Has the store that `serve` uses."""
    return environment(None, {"MOCK_URL": world.url, "OSIER_STORE": str(tmp_path / "s.db")})


def osier(env, verb, *arguments):
    return json.loads(subprocess.check_output([OSIER, verb, WORK, "--json", *arguments], env=env))


def kill_during_call(world, env, tag, gate):
    lines = [message("initialize", **HELLO), message("tools/call", name="work", arguments={"tag": tag, "gate": gate})]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([OSIER, "mcp", WORK], **pipes, env=env, text=True) as process:
        print(*map(json.dumps, lines), sep="\n", file=process.stdin, flush=True)
        until(lambda: world.count(f"/gate/{gate}"))
        process.kill()


async def test_clients_and_a_server_share_a_store(serve, world, env):
    gate, tag, results = unique(), unique(), []

    async def collect(client, **arguments):
        async def on_progress(*_):
            pass

        result = await client.call_tool("work", arguments, progress_callback=on_progress)
        results.append(result.structured_content)

    async with over_stdio(WORK, env=env) as first, over_stdio(WORK, env=env) as second:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: collect(first, tag=tag, gate=gate))
            await eventually(lambda: world.count(f"/gate/{gate}"))
            [thread] = (listed["thread"] for listed in osier(env, "threads"))
            server = serve(WORK)
            assert "another" in await refusal(second, "work", thread_id=thread)
            tasks.start_soon(lambda: collect(second, thread_id=thread, _resume=True))
            assert (await call(second, "work"))["log"] == ["prepared"]
            assert not results
            world.gate(gate).set()
        assert [result["log"] for result in results] == [["prepared"]] * 2
        assert (await call(second, "work", thread_id=thread))["log"] == ["prepared"] * 2
    assert world.count(f"/post/{tag}") == 1 and "unfinished" not in server.log()
    assert sorted(run["status"] for run in server.runs.list(thread)) == ["error", "success", "success"]


async def test_a_call_whose_process_is_killed_waits_to_be_resumed(serve, world, env):
    gate, tag = unique(), unique()
    kill_during_call(world, env, tag, gate)
    world.gate(gate).set()
    server = serve(WORK)
    async with over_stdio(WORK, env=env) as client:
        [thread] = osier(env, "threads")
        assert thread["error"]["kind"] == "cancelled" and server.runs.list(thread["thread"]) == []
        assert (await call(client, "work", thread_id=thread["thread"], _resume=True))["log"] == ["prepared"]
    assert world.count(f"/post/{tag}") == 1


async def test_old_threads_that_are_done_can_be_deleted_together(env):
    async with over_stdio(WORK, env=env) as client:
        for arguments in {}, {}, {"ask": ["Name?"]}, {"fail": True}:
            await client.call_tool("work", arguments)
        assert osier(env, "delete", "--older-than", "1h") == {"threads": 0}
        assert osier(env, "delete", "--older-than", "0s") == {"threads": 2}
        assert [thread["status"] for thread in osier(env, "threads")] == ["paused", "failed"]
        assert (await call(client, "work"))["log"] == ["prepared"]
