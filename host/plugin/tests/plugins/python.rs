use osier_graph::Json;

use crate::support::{Folder, SANDBOX, STATE};

/// A script whose line 3 is `body`.
fn node(prefix: &str, body: &str) -> Folder {
    Folder::new(&[("a.py", &format!("import asyncio, copy, json\n{prefix}def a(state, ctx):\n    {body}"))])
}

#[tokio::test]
async fn state_reads_as_ordinary_values_and_exactly() {
    for (body, delta) in [
        ("return dict(state)", STATE),
        ("return json.loads(json.dumps(state))", STATE),
        ("return copy.deepcopy(state)", STATE),
        (
            "return {'a': ['unset' in state, state.get('unset', 0), len(state), state.name]}",
            r#"{"a":[false,0,4,"Ada"]}"#,
        ),
        ("return {'a': sorted(state['docs'][0]['ranks']) + [4]}", r#"{"a":[1,2,3,4]}"#),
        ("d = copy.deepcopy(state['docs']); d[0]['ranks'].sort(); return d[0]", r#"{"ranks":[1,2,3]}"#),
        ("return {'a': len(str(10**5000))}", r#"{"a":5001}"#),
        ("return {'a1': {'2': 3, 'null': (4,)}}", r#"{"a1":{"2":3,"null":[4]}}"#),
        ("pass", "{}"),
    ] {
        node("", body).returns("a.py", delta).await;
    }
}

#[tokio::test]
async fn changing_state_fails_at_that_line() {
    for body in ["state['name'] = 1", "state.name = 1", "state['docs'].append(1)", "del state['docs'][0]['ranks']"] {
        node("", body).fails("a.py", &["return a delta", r#""a.py", line 3"#]).await;
    }
    node("", "return state").fails("a.py", &["return a delta"]).await;
}

#[tokio::test]
async fn mistakes_are_named() {
    for (body, words) in [
        (
            "print('lit', 1); print('é', end=''); raise ValueError('bang')",
            &["ValueError: bang", "lit 1", "é", r#""a.py", line 3"#][..],
        ),
        ("state['nmae']", &["there is no key `nmae`", "line 3"]),
        ("state['unset']", &["`unset` is not set"]),
        ("return {'a': float('nan')}", &["NaN"]),
        (r"return {'a': '\ud800'}", &["lone surrogate"]),
        (r"return {'a': b'\xff'}", &["bytes", "b64encode"]),
        ("return {'a': [{1: 'one', '1': 'uno'}]}", &["the key 1 is not a string"]),
        ("ctx.emit({'a': ({None: 1},)})", &["the key None is not a string", "line 3"]),
        ("ctx.count(7)", &["name of a state key", "line 3"]),
        ("import socket", &["`socket`", "ctx.http", "line 3"]),
        ("from http import server", &["`http.server`", "ctx.http"]),
        ("open('notes.txt', 'w')", &["PermissionError", "only in /tmp", "notes.txt"]),
        ("import dataclasses as d; return {'a': d.make_dataclass('C', 'x')({1: 2})}", &["the key 1 is not"]),
        ("import numpy", &["numpy", "requirements.txt"]),
        ("import threading; threading.Thread().start()", &["`threading`", "asyncio.gather"]),
        ("open('notes.txt')", &["no files", "notes.txt"]),
        ("raise SystemExit(3)", &["SystemExit: 3"]),
        ("return a(state, ctx)", &["RecursionError", "line 3"]),
        ("def", &["top level", "SyntaxError", r#""a.py", line 3"#]),
    ] {
        node("", body).fails("a.py", words).await;
    }
    node("async ", "await asyncio.Future()").fails("a.py", &["never finish"]).await;
}

#[tokio::test]
async fn calls_overlap_in_plain_and_async_functions() {
    let plain = "ctx.start.sleep(600_000); return {'a': ctx.wait(ctx.start.sleep(n) for n in (2, 1))}";
    node("", plain).returns("a.py", r#"{"a":[null,null]}"#).await;
    node("", "return {'a': asyncio.run(asyncio.sleep(0.001, 1))}").returns("a.py", r#"{"a":1}"#).await;
    let gathered = "return {'a': await asyncio.gather(ctx.sleep(2), asyncio.sleep(0.001, 1), asyncio.to_thread(int))}";
    node("async ", gathered).returns("a.py", r#"{"a":[null,1,0]}"#).await;
    node("async ", "await asyncio.wait_for(ctx.sleep(600_000), 0.001)").fails("a.py", &["TimeoutError"]).await;
}

#[tokio::test]
async fn timers_fire_in_order_and_cancelled_ones_cost_no_calls() {
    let ordered =
        "return {'a': [await t for t in asyncio.as_completed([asyncio.sleep(n / 50, n) for n in (3, 1, 2)])]}";
    node("async ", ordered).returns("a.py", r#"{"a":[1,2,3]}"#).await;
    let many = "return {'a': len([await asyncio.wait_for(ctx.sleep(0), 60) for _ in range(600)])}";
    node("async ", many).returns("a.py", r#"{"a":600}"#).await;
}

#[tokio::test]
async fn common_values_become_their_usual_json() {
    let script = "import dataclasses, datetime as dt, decimal, enum, uuid\n\
                  Color = enum.Enum('Color', {'RED': 'red'})\n\
                  @dataclasses.dataclass\nclass Delta:\n    a: list\n\
                  def a(state): return Delta([Color.RED, dt.date(2030, 1, 2), dt.datetime(2030, 1, 2, tzinfo=dt.UTC), \
                  uuid.UUID(int=1), decimal.Decimal('0.10'), Delta([])])";
    let delta = r#"{"a":["red","2030-01-02","2030-01-02T00:00:00+00:00","00000000-0000-0000-0000-000000000001","0.10",{"a":[]}]}"#;
    Folder::new(&[("a.py", script)]).returns("a.py", delta).await;
}

const USE_SCRATCH: &str = r#"
import os, shutil, tempfile, zipfile
from pathlib import Path

def a(state):
    assert os.listdir("/tmp") == []
    with tempfile.TemporaryDirectory() as name:
        deep = Path(name, "one/two")
        deep.mkdir(parents=True)
        (deep / "a.txt").write_text("é")
        with open(deep / "a.txt", "a") as file:
            file.write("!")
        shutil.copytree(deep, Path(name, "copy"))
        Path(name, "one").rename(Path(name, "moved"))
        with zipfile.ZipFile(f"{name}/all.zip", "w") as archive:
            archive.write(f"{name}/copy/a.txt", "a.txt")
        text = zipfile.ZipFile(f"{name}/all.zip").read("a.txt").decode()
        found = sorted(str(path.relative_to(name)) for path in Path(name).rglob("*.txt"))
    with tempfile.TemporaryFile() as file:
        file.write(b"abc")
        file.truncate(2)
        file.seek(1)
        rest = file.read().decode()
    (Path.home() / "left").touch()
    return {"a": [text, found, rest, os.listdir("/tmp")]}
"#;

#[tokio::test]
async fn each_task_has_its_own_scratch_folder() {
    let folder = Folder::new(&[("a.py", USE_SCRATCH)]);
    for _ in 0..2 {
        folder.returns("a.py", r#"{"a":["é!",["copy/a.txt","moved/two/a.txt"],"b",["left"]]}"#).await;
    }
}

#[tokio::test]
async fn the_standard_library_is_there_wherever_it_is_imported() {
    let body = "import difflib, tomllib, xml.etree.ElementTree as xml; sql = __import__('sql' + 'ite3'); \
                return {'a': [xml.XML('<b/>').tag, tomllib.loads('n=1'), sql.connect(':memory:').execute('select 2').fetchone(), \
                'é'.encode('cp1252')[0]]}";
    node("", body).returns("a.py", r#"{"a":["b",{"n":1},[2],233]}"#).await;
}

#[tokio::test]
async fn sibling_modules_and_packages_are_bundled() {
    let script = "\u{feff}from osier import Ctx\r\nfrom lib.words import word\r\n\
                  def a(state, ctx: Ctx):\r\n    import six, importlib.metadata as about\r\n    \
                  return {'a': six.ensure_str(word), 'v': about.version('six')}";
    let words = "from pathlib import Path\nword = (Path(__file__).parent / 'word.txt').read_text()";
    for list in [("requirements.txt", "six==1.16.0"), ("pyproject.toml", "[project]\ndependencies = ['six==1.16.0']")] {
        let package = [("n/lib/__init__.py", ""), ("n/lib/words.py", words), ("n/lib/word.txt", "é")];
        let folder = Folder::new(&[&[("n/a.py", script), list][..], &package].concat());
        folder.returns("n/a.py", r#"{"a":"é","v":"1.16.0"}"#).await;
    }
}

/// Writes wheels to `wheels/`. Those with a native module are tagged for this machine, as a real index has them.
const MAKE_WHEELS: &str = r#"
import os, sysconfig, zipfile
os.mkdir("wheels")
def wheel(name, version, source, native):
    tag = "py3-none-" + (sysconfig.get_platform().replace("-", "_").replace(".", "_") if native else "any")
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"{source}\nversion = '{version}'",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {str(not native).lower()}\nTag: {tag}\n",
        **({f"{name}/_core.abi3.so": ""} if native else {}),
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"wheels/{name}-{version}-{tag}.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
wheel("went_native", "1.0", "", native=False)
wheel("went_native", "2.0", "from . import _core", native=True)
wheel("both", "3.0", "", native=False)
wheel("both", "3.0", "import both._core", native=True)
wheel("optional", "4.0", "try: import optional._core\nexcept ImportError: pass", native=True)
"#;

#[tokio::test]
async fn a_package_is_never_an_older_version_just_because_that_one_is_pure_python() {
    let script = |name| format!("import {name}\ndef a(state): return {{'v': {name}.version}}");
    let folder = Folder::new(&[
        ("requirements.txt", "--no-index\n--find-links wheels\nwent_native\nboth\noptional"),
        ("a.py", &script("went_native")),
        ("b.py", &script("both")),
        ("c.py", &script("optional")),
    ]);
    let mut python = std::process::Command::new("python3");
    assert!(python.args(["-c", MAKE_WHEELS]).current_dir(folder.path("")).status().unwrap().success());

    folder.fails("a.py", &["went_native 2.0 needs native code", "`went_native._core`"]).await;
    folder.write("late.py", "def a(state): import went_native\ndef b(state): pass");
    folder.returns("late.py#b", "{}").await;
    folder.fails("late.py#a", &["went_native 2.0 needs native code", "line 1"]).await;
    folder.returns("b.py", r#"{"v":"3.0"}"#).await;
    folder.returns("c.py", r#"{"v":"4.0"}"#).await;
    folder.edit("requirements.txt", "went_native", "went_native<2");
    folder.returns("a.py", r#"{"v":"1.0"}"#).await;
}

#[tokio::test]
async fn tasks_share_neither_variables_nor_randomness() {
    let folder = Folder::new(&[
        ("count.py", "seen = []\ndef a(s, c):\n    seen.append(1)\n    return {'n': len(seen)}"),
        ("seeded.py", "import random\nrandom.seed(1)\ndef a(s, c): return {'n': random.randint(0, 99)}"),
        ("inner.py", "from random import random\ndef a(s, c): return {'n': random()}"),
        ("own.py", "import random\nmine = random.Random()\ndef a(s, c): return {'n': mine.randrange(2**64)}"),
        ("top.py", "from ids import ID\ndef a(s, c): return {'n': ID}"),
        ("ids.py", "import uuid\nID = uuid.uuid4().hex"),
    ]);
    for _ in 0..2 {
        folder.returns("count.py", r#"{"n":1}"#).await;
        folder.returns("seeded.py", r#"{"n":17}"#).await;
    }
    for script in ["inner.py", "own.py", "top.py"] {
        assert_ne!(folder.run(script).await.unwrap(), folder.run(script).await.unwrap(), "{script}");
    }
}

#[tokio::test]
async fn functions_are_listed_and_reduce() {
    let script = "from json import dumps\nfrom functools import partial\nfrom typing import Optional\nclass C: pass\n\
                  def _hidden(): pass\ndef push(all, one): return [*(all or []), one]\na = partial(push)\ndef b(s, c): pass";
    let folder = Folder::new(&[("a.py", script)]);
    let plugin = folder.load("a.py").await.unwrap();
    assert_eq!(plugin.functions().unwrap(), ["push", "a", "b"]);
    let first = SANDBOX.reduce(&plugin, "push", None, &Json::of(&u64::MAX)).unwrap();
    let second = SANDBOX.reduce(&plugin, "push", Some(&first), &Json::null()).unwrap();
    assert_eq!(second.text(), "[18446744073709551615,null]");
    folder.fails("a.py", &["#name", "`push`, `a`, `b`"]).await;
}
