"""`fetch`, `Intl` and the parts of Node.js that a script has. The nodes are in `js/platform.js` and `js/intl.js`."""

import base64
import email
import hashlib
import hmac
import json
import os
import subprocess
from urllib.parse import parse_qsl, urlsplit

import pytest
from harness import ROOT, WORDS, Provider, done
from js_support import SOURCES, add_script, packages, run_token_by_token


def redirect(handler, request):
    query = dict(parse_qsl(urlsplit(request.path).query))
    handler.reply(b"", int(query["status"]), [("location", query["to"])])


def broken(handler, _):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n")
    handler.close_connection = True


@pytest.fixture(scope="module")
def servers():
    provider, other = Provider(), Provider()
    cookies = [("set-cookie", "a=1, b"), ("set-cookie", "c=2")]
    provider.routes |= {
        "/bytes": lambda handler, _: handler.reply(b"\xff\x00", headers=cookies),
        "/broken": broken,
        "/loop": lambda handler, _: handler.reply(b"", 302, [("location", "/loop")]),
        "/redirect": redirect,
        "/silent": lambda *_: provider.may_go_on.wait(60),
        "/words": lambda handler, _: handler.stream(provider.words(), "text/plain"),
    }
    yield provider, other
    provider.close()
    other.close()


@pytest.fixture
def provider(servers):
    """One address for all tests, so that they share the script's snapshot."""
    for server in servers:
        server.requests.clear()
        server.may_go_on.set()
    return servers[0]


@pytest.fixture
def node(project, provider, servers):
    """Makes the project's graph one function of a script, and returns the project."""

    def choose(function, script="platform.js"):
        graph = f"""
            start = "only"
            state = {{ out = "replace" }}

            [env]
            PROVIDER_URL = "{provider.url}"
            OTHER_URL = "{servers[1].url}"
            GREETING = "hello"
            NODE_ENV = "production"

            [nodes.only]
            run = "{script}#{function}"
            allow.http = ["{provider.url}", "{servers[1].url}/echo"]
            allow.files = ["prompts/"]
        """
        project.write("graph.toml", graph).write("prompts/hello.txt", "Hi, Zoë").write(
            "prompts/deep/bytes.bin", b"\xff\0"
        )
        if (SOURCES / script).exists():
            add_script(project, script, script)
        return project

    return choose


def out(result):
    return done(result)["out"]


def assert_mention(messages, phrases):
    for message, phrase in zip(messages, phrases, strict=True):
        assert phrase in message


def test_request_bodies_are_sent_exactly(node):
    *simple, (form_type, form) = out(node("requestBodies").run())
    assert [(kind, body.encode("latin-1")) for kind, body in simple] == [
        ("text/plain;charset=UTF-8", "Zoë".encode()),
        (None, b"\xff\0"),
        ("application/x-www-form-urlencoded;charset=UTF-8", b"a=b+c"),
        ("x/y", b"a\xff"),
        (None, "aë".encode()),
    ]
    parts = email.message_from_bytes(f"content-type: {form_type}\r\n\r\n{form}".encode("latin-1")).get_payload()
    assert [(part.get_filename(), part.get_payload(decode=True)) for part in parts] == [
        (None, "Zoë".encode()),
        ("a.bin", b"\xff\0"),
    ]


def test_responses_read_as_in_a_browser(node):
    assert out(node("responses").run()) == {
        "head": [200, True, True, ["a=1, b", "c=2"]],
        "bytes": [[255, 0], [255, 0]],
        "again": [True, "TypeError: the body has already been read"],
        "missing": [404, False, {"error": {"message": "no such path"}}],
        "data": "Zoë",
        "file": ['b".txt', "ë"],
    }


def test_mistakes_are_named(node):
    phrases = [
        "not a whole URL",
        "a GET request cannot have a body",
        "the header `a`",
        "`integrity`",
        "TypeError: fetch failed (ECONNRESET)",
        "`node:crypto` has no `pbkdf2Sync`",
        "cannot find the module `nowhere`",
    ]
    assert_mention(out(node("mistakes").run()), phrases)


def test_a_body_streams(node, provider):
    first, *rest = out(run_token_by_token(node("streamed"), provider))
    assert (first, "".join(rest)) == (WORDS[0], "".join(WORDS[1:]))


def test_redirects_are_followed_as_asked(node, provider):
    assert out(node("redirects").run()) == [
        [True, "GET", "", "a"],
        [True, "GET", "", "a"],
        [True, "POST", "kept", "a"],
        [True, "POST", "kept", None],
        [302, "/echo"],
        "TypeError: fetch failed",
        "TypeError: fetch failed",
    ]
    assert sum(request.path == "/loop" for request in provider.requests) == 21


def test_a_redirect_to_what_is_not_granted_is_denied(node, servers):
    error = node("strayRedirect").run()["error"]
    assert error["kind"] == "denied", error
    assert servers[1].url in error["message"] and "allow.http" in error["message"]
    assert "platform.js:" in error["message"]
    assert not servers[1].requests


def test_aborts_and_timeouts_end_a_request_and_replay(node, provider):
    provider.may_go_on.clear()
    project = node("aborts")
    result = project.run()
    assert result["status"] == "paused", result
    provider.may_go_on.set()
    assert out(project.resume(True)) == [
        WORDS[0],
        "AbortError: This operation was aborted",
        "TimeoutError: The operation was aborted due to timeout",
        "RangeError: mine",
    ]
    assert "/unsent" not in [request.path for request in provider.requests]


def test_a_cleared_timer_is_not_waited_for(node):
    assert "can never settle" in node("clearedTimer").run()["error"]["message"]


def test_a_timer_can_be_restarted_more_often_than_a_task_may_make_calls(node):
    project = node("restartedTimer")
    (pause,) = project.run()["interrupts"]
    assert pause["value"] >= 1000
    assert out(project.resume(True)) == pause["value"]


def test_ctx_names_the_thread_run_and_node(node):
    project = node("names")
    thread, name, run = out(project.run(thread="mine"))
    assert (thread, name) == ("mine", "only")
    assert run and run != out(project.run(thread="mine"))[2]


def test_the_environment_is_only_what_the_graph_gives(node):
    names = ["ADDED", "GREETING", "NODE_ENV", "PROVIDER_URL"]
    assert out(node("environment").run()) == ["hello", "production", "production", False, names, "1"]


def test_a_task_does_not_see_the_variables_that_only_the_top_level_had(project):
    graph = """
        start = "first"
        state = { out = "append" }
        nodes.second.run = "a.js"

        [nodes.first]
        run = "a.js"
        next = "second"
        allow.http = [{ url = "https://example.com", secrets = ["TOKEN"] }]
    """
    script = "void process.env.TOKEN; export default () => ({ out: ['TOKEN' in process.env] });"
    project.write("graph.toml", graph).write("a.js", script).write(".env", "TOKEN=a-long-secret")
    assert out(project.run()) == [True, False]


def test_async_local_storage_follows_each_chain(node):
    assert out(node("storage").run()) == [["a", "a"], ["b", "b"], None]


def test_built_in_modules(node):
    digest = hashlib.sha256("Zoë".encode()).hexdigest()
    signature = base64.b64encode(hmac.digest(b"key", "Zoë".encode(), "sha1")).decode()
    assert out(node("modules").run()) == [[1], "__4_", "fffe3f", digest, signature, "b/d.txt", 2, 3]


def test_granted_files_are_read_only_and_scratch_files_last_one_task(node):
    project = node("files")
    for _ in range(2):
        *read, ungranted, written = out(project.run())
        assert read == ["Hi, Zoë", [255, 0], ["deep", "hello.txt"], [False, "aë", 3]]
        assert "ENOENT" in ungranted and "allow.files" in ungranted
        assert "EROFS" in written


def test_ids_differ_between_runs_and_repeat_on_a_replay(node, provider):
    project = node("ids")
    for thread in ["t", "other"]:
        assert project.run(thread=thread)["status"] == "paused"
    resumed = out(project.resume(True))
    first, second = [json.loads(request.body) for request in provider.requests]
    assert resumed == first
    assert not set(first) & set(second)


def test_an_id_that_a_package_draws_as_it_loads_differs_between_runs(node):
    project = node("default", "a.js")
    project.write("node_modules/ids/index.js", "exports.prefix = globalThis.idPrefix ??= crypto.randomUUID();")
    project.write("a.js", "import { prefix } from 'ids'; export default () => ({ out: prefix });")
    assert out(project.run()) != out(project.run())


def test_a_call_at_the_top_level_is_made_by_each_task(node, provider):
    script = """
        const early = fetch(`${process.env.PROVIDER_URL}/echo`).then((response) => response.status);
        const timer = new Promise((resolve) => setTimeout(resolve, 1, "rang"));
        export default async () => ({ out: [await early, await timer] });
    """
    project = node("default", "a.js").write("a.js", script)
    assert [out(project.run()) for _ in range(2)] == [[200, "rang"]] * 2
    assert len(provider.requests) == 2


def test_the_top_level_can_await_all_but_outside_calls(node):
    script = """
        import { basename } from "node:path";
        import { word } from "./word.js";
        const name = await Promise.resolve(basename("/a/b"));
        export default (state, ctx) => {
          if (ctx.context.fail) throw new Error("failed");
          return { out: [word, name] };
        };
    """
    project = node("default", "a.js").write("a.js", script).write("word.js", "export const word = await 'early';")
    assert out(project.run()) == ["early", "b"]
    assert "a.js:6:" in project.osier("run", "--context", '{"fail": true}', thread="other")["error"]["message"]
    project.write("word.js", "export const word = await new Promise((resolve) => setTimeout(resolve, 1));")
    assert "the top level awaits a request or a timer" in project.run(thread="timer")["error"]["message"]


def test_a_subclass_of_a_stream_can_have_a_field_called_reader(node):
    script = """
        class Wrapper extends ReadableStream { _reader = {}; }
        export default () => ({ out: [new Wrapper().locked] });
    """
    assert out(node("default", "a.js").write("a.js", script).run()) == [False]


def test_intl_formats_as_node_does(node):
    assert out(node("formats", "intl.js").run()) == [
        "1/1/1970, 9:00:00 AM",
        "1. Januar 1970",
        "週四",
        "January",
        "1,234.5",
        "1.234,50\xa0€",
        "yesterday",
        "a, b, and c",
        "two",
        2,
    ]


def test_intl_refuses_what_it_has_no_data_for(node):
    phrases = [
        'locale "fi"',
        'locale "fi"',
        '"hebrew"',
        '"buddhist"',
        "Intl.Collator",
        "Intl.Collator",
        "without spaces",
    ]
    assert_mention(out(node("refusals", "intl.js").run({"out": "fi"})), phrases)


def test_luxon(node):
    assert out(node("luxon", "intl.js").run()) == [
        "2024-03-10T12:00:00.000-04:00",
        "March 10, 2024 at 2:00 AM GMT+9",
        "Samstag, 9. März",
        "3 days ago",
        "1 hour, 30 minutes",
        "UTC",
    ]


def test_the_promise_passes_the_promises_aplus_suite():
    command = ["node", SOURCES / "promises-aplus.cjs", ROOT / "plugins/js/src/promise.ts"]
    env = {**os.environ, "NODE_PATH": str(packages())}
    suite = subprocess.run(command, env=env, capture_output=True, text=True, check=False, timeout=300)
    assert suite.returncode == 0 and "872 passing" in suite.stdout, suite.stdout + suite.stderr
