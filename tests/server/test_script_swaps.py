"""Uploading scripts to a running server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, until
from test_swaps import GRAPH, component, word

NODE = "/osier/graphs/stamps/nodes/stamp"
KEY = {"x-api-key": "sesame"}
# The script's name and text, and those of the module from which it takes its word.
SCRIPTS = {
    "python": (
        ("mon nœud.py", "from lib.word import WORD\r\ndef stamp(state, ctx):\r\n    ASK; return {'log': [WORD]}\r\n"),
        ("lib/word.py", "\ufeffWORD = '{}'"),
    ),
    "typescript": (
        ("mon nœud.ts", "import { word } from './lib/word';\r\nexport default (_, ctx) => (ASK, { log: [word] });"),
        ("lib/word.ts", "\ufeffexport const word: string = '{}';"),
    ),
}


@pytest.fixture
def stamps(tmp_path):
    (tmp_path / "graph.toml").write_text("env_file = 'values.txt'\nstate.hidden = 'replace'\n" + GRAPH)
    (tmp_path / "stamp.wasm").write_bytes(component("base"))
    server = Server(tmp_path, tmp_path, key="sesame")
    yield server
    server.kill()


def write_script(folder, language, text, asks=False):
    (name, script), (module, source) = SCRIPTS[language]
    (folder / "v2/lib").mkdir(parents=True, exist_ok=True)
    (folder / "v2" / name).write_text(script.replace("ASK", "ctx.interrupt('?')" if asks else "0"))
    (folder / "v2" / module).write_text(source.format(text))
    return folder / "v2" / name


def swap(server, *arguments):
    done = server.osier("swap", server.folder, "stamp", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("language", SCRIPTS)
def test_a_script_is_tried_swapped_pinned_revoked_and_rolled_back(stamps, language):
    def script(text, **options):
        return write_script(stamps.folder, language, text, **options)

    word(stamps, stamps.thread())
    assert '- {"log":["base"]}\n  + {"log":["newer"]}\n1 of 1' in swap(stamps, script("newer"), "--dry-run")
    assert word(stamps) == "base"

    asker = json.loads(swap(stamps, script("asker", asks=True), "--json"))["digest"]
    threads = [stamps.thread(), stamps.thread()]
    for thread in threads:
        assert stamps.runs.wait(thread, "stamps", input={})["__interrupt__"]
    swap(stamps, script("newer"))
    script("never uploaded")
    stamps.kill()
    stamps.start()
    assert word(stamps) == "newer"
    assert word(stamps, threads[0], command={"resume": 1}) == "asker"
    swap(stamps, "--revoke", asker)
    assert word(stamps, threads[1], command={"resume": 1}) == "newer"
    assert "is revoked" in stamps.osier("swap", "stamps", "stamp", script("asker", asks=True)).stderr
    swap(stamps, "--roll-back")
    assert word(stamps) == "base"


def test_one_file_is_uploaded_as_it_is_and_keeps_the_nodes_grants(stamps):
    path, script = f"{NODE}/versions?script=new.js", "export default (state) => ({ log: [`${Object.keys(state)}.`] });"
    assert stamps.http.post(path, content=script).status_code == 401
    assert stamps.http.post(f"{NODE}/dry-run?script=new.js&limit=1", content=script, headers=KEY).json() == []
    assert stamps.http.post(path, content=script, headers=KEY).json()["active"]
    assert word(stamps, input={"hidden": "private"}) == "."


def test_a_bad_script_is_refused_and_the_old_keeps_serving(stamps):
    (stamps.folder / "beside.js").write_text("export default () => ({ log: ['canary'] });")

    def several(main="a.js", **others):
        return "", json.dumps({"script": main, "files": {"a.js": "", **others}})

    for (query, body), problem in [
        (("", "export default () => ({});"), "add `?script=NAME`"),
        (("?script=a.rb", ""), "is not a script"),
        (("?script=../a.js", ""), "cannot name a script's file"),
        (("?script=a.js", "export const = 1"), "a.js:1:"),
        (("?script=a.js", "é".encode("utf-16")), "not UTF-8"),
        (("?script=a.js", "export const other = 1;"), "exactly one function"),
        (("?script=a.js", "export { default } from './beside.js';"), "cannot import `./beside.js`"),
        (("?script=a.js", f"export {{ default }} from '{stamps.folder}/beside.js';"), "cannot import"),
        (several("b.js"), "not among the script's files"),
        (several(**{"../b.js": ""}), "cannot name a script's file"),
        (several(**{f"{stamps.folder}/b.js": ""}), "cannot name a script's file"),
        (several(**{"start.pth": ""}), "neither a module"),
        (several(**{f"{n}.js": "" for n in range(500)}), "limit of 500 files"),
    ]:
        reply = stamps.http.post(f"{NODE}/versions{query}", content=body, headers=KEY)
        assert reply.status_code == 422 and problem in reply.json()["detail"], reply.text
    assert word(stamps) == "base"
    assert len(stamps.http.get(f"{NODE}/versions", headers=KEY).json()) == 1


def test_the_command_sends_nothing_from_outside_the_folder_nor_the_graphs_variables(stamps):
    (stamps.folder / "values.txt").write_text("KEY=canary")
    (stamps.folder / "v2").mkdir()
    for script, path in [("new.js", "./values.txt"), ("v2/new.js", "../values.txt")]:
        (stamps.folder / script).write_text(f"import text from '{path}'; export default () => ({{ log: [text] }});")
        refused = stamps.osier("swap", "stamps", "stamp", stamps.folder / script)
        assert refused.returncode == 2 and f"cannot import `{path}`" in refused.stderr


def test_the_command_withholds_what_subgraphs_and_graphs_above_grant(stamps):
    (stamps.folder / "other/inner").mkdir(parents=True)
    files = {
        "graph.toml": "allow.files = ['inner/a.txt']\nnodes.child.run = 'inner/child.toml'",
        "inner/child.toml": "nodes.n.allow.files = ['b.txt']\nnodes.loop.run = '..'",
        **dict.fromkeys(["inner/a.txt", "inner/b.txt", "inner/c.txt"], "text"),
    }
    for name, text in files.items():
        (stamps.folder / "other" / name).write_text(text)
    script = stamps.folder / "other/inner/new.js"
    for path, is_sent in ("./a.txt", False), ("./b.txt", False), ("./c.txt", True):
        script.write_text(f"import text from '{path}'; export default () => ({{ log: [text] }});")
        done = stamps.osier("swap", "stamps", "stamp", script)
        assert (done.returncode == 0, f"cannot import `{path}`" in done.stderr) == (is_sent, not is_sent)


def test_an_upload_that_never_loads_delays_no_other_change(stamps):
    def upload(script):
        return stamps.http.post(f"{NODE}/versions?script=new.js", content=script, headers=KEY, timeout=60)

    first = upload("export default () => ({ log: ['first'] });").json()["digest"]
    with ThreadPoolExecutor() as pool:
        idle = stamps.cpu_ticks()
        spinning = pool.submit(upload, "for (;;);")
        until(lambda: stamps.cpu_ticks() > idle + 50)
        swap(stamps, "--revoke", first)
        assert word(stamps) == "base"
        assert upload("export default () => ({ log: ['second'] });").json()["active"]
        assert word(stamps) == "second" and not spinning.done()
        stamps.process.kill()
