"""What surrounds a Python node: its environment, its files, and how its packages are chosen and loaded."""

import io
import subprocess
import sys
import sysconfig
import tarfile
import zipfile

import pytest
from harness import KEY, done

GRAPH = """
start = "first"
state.out = "append"
[nodes.first]
run = "{script}#node"
{settings}
"""


def graph(project, source, settings="", script="nodes.py"):
    return project.write("graph.toml", GRAPH.format(script=script, settings=settings)).write(script, source)


def wheel(project, name, version, source, generator="test", native=False, more=None):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: {generator}\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **({f"{name}/_core.abi3.so": ""} if native else {}),
        **{f"{name}/{path}": text for path, text in (more or {}).items()},
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    project.write(f"wheels/{name}-{version}-py3-none-any.whl", content.getvalue())


def require(project, *names):
    return project.write("requirements.txt", "\n".join(["--no-index", "--find-links wheels", *names]))


def test_each_node_has_its_own_environment(project):
    source = """
import os
AT_TOP = os.environ["SHARED"]
os.environ["ADDED"] = "at the top"
def node(state, ctx):
    seen = dict(os.environ)
    os.environ["LEFT"] = "behind"
    return {"out": [[ctx.thread, ctx.node, bool(ctx.run), AT_TOP, seen]]}
"""
    settings = """
        env.SHARED = "é"
        allow.http = [{ url = "https://example.com", secrets = ["TOKEN"] }]
        next = "second"
        [nodes.second]
        run = "nodes.py#node"
        env.SHARED = "two"
    """
    project.env["TOKEN"] = KEY
    first, second = done(graph(project, source, settings).run())["out"]
    assert first[4].pop("TOKEN") != KEY
    assert first == ["t", "first", True, "é", {"SHARED": "é", "ADDED": "at the top"}]
    assert second == ["t", "second", True, "two", {"SHARED": "two", "ADDED": "at the top"}]


def test_granted_files_are_read_only(project):
    source = """
import os
from pathlib import Path
AT_TOP = open("prompts/a.txt").read()
def node(state):
    beside = (Path(__file__).parent / "data.bin").read_bytes()
    out = [AT_TOP, os.listdir("prompts"), sorted(map(str, Path("prompts").rglob("*.txt"))), list(beside)]
    for path, mode in [("prompts/a.txt", "a"), ("prompts/new.txt", "w"), ("other.txt", "r"), ("prompts", "r")]:
        try:
            open(path, mode)
        except OSError as error:
            out.append(type(error).__name__)
    return {"out": out}
"""
    graph(project, source, 'allow.files = ["prompts/", "src/data.bin"]', "src/nodes.py")
    project.write("prompts/a.txt", "é").write("prompts/more/b.txt", "").write("src/data.bin", b"\xff")
    project.write("other.txt", "")
    refusals = ["PermissionError", "PermissionError", "FileNotFoundError", "IsADirectoryError"]
    assert done(project.run())["out"] == [
        "é",
        ["a.txt", "more"],
        ["prompts/a.txt", "prompts/more/b.txt"],
        [255],
        *refusals,
    ]
    assert done(project.write("prompts/a.txt", "changed").run(thread="later"))["out"][0] == "changed"


def test_a_model_grant_covers_a_library_s_request(project, provider):
    source = """
import json, os, urllib.request
def node(state):
    body = json.dumps({"model": "small", "messages": []}).encode()
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    request = urllib.request.Request("URL/v1/chat/completions", body, headers)
    return {"out": [json.load(urllib.request.urlopen(request))["model"]]}
""".replace("URL", provider.url)
    settings = f"""
        allow.models = ["default"]
        [models.default]
        url = "{provider.url}/v1"
        model = "small"
        key = "${{OPENAI_API_KEY}}"
    """
    project.env["OPENAI_API_KEY"] = KEY
    assert done(graph(project, source, settings).run())["out"] == ["small"]
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"
    project.assert_has_no_key()


def test_an_edit_does_not_import_packages_again(project):
    wheel(project, "slow", "1.0", "import os\nIMPORT = os.urandom(8).hex()\nMODE = os.environ.get('MODE')")
    require(project, "slow")

    def run(source, thread):
        node = "\ndef node(state):\n    return {'out': [slow.IMPORT, slow.MODE]}"
        return done(graph(project, source + node).run(thread=thread))["out"]

    assert run("import slow", "first") == run("import json, slow\nEDITED = True", "edited")
    assert run("import os\nos.environ['MODE'] = 'set first'\nimport slow", "ordered")[1] == "set first"


def test_versions_come_from_uv_lock(project):
    graph(project, "import six\ndef node(state): return {'out': [six.__version__]}")
    pyproject = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["six"]'
    assert done(project.write("pyproject.toml", pyproject).run())["out"] != ["1.16.0"]
    lock = """
        version = 1
        requires-python = ">=3.10"
        [[package]]
        name = "app"
        version = "1"
        source = { virtual = "." }
        dependencies = [{ name = "six" }]
        [[package]]
        name = "six"
        version = "1.16.0"
        source = { registry = "wheels" }
        wheels = [{ path = "six-1.16.0-py3-none-any.whl" }]
    """
    assert done(project.write("uv.lock", lock).run(thread="locked"))["out"] == ["1.16.0"]
    stale = project.write("pyproject.toml", pyproject.replace('["six"]', '["six>1.16"]')).run(thread="stale")
    assert "six==1.16.0" in stale["error"]["message"]


def native_wheel(project, name, generator, source="from . import _core"):
    """One for this machine only, so that no pure wheel takes its place."""
    wheel(project, name, "1.0", source, generator, native=True)
    pure = project.folder / f"wheels/{name}-1.0-py3-none-any.whl"
    platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    pure.rename(pure.with_name(f"{name}-1.0-py3-none-{platform}.whl"))


def test_a_package_that_cannot_be_built_is_refused_before_any_is_compiled(project):
    as_numpy_does = (
        "if True:\n    try:\n        from . import _core\n    except ImportError:\n        raise ImportError('Help')"
    )
    native_wheel(project, "arrays", "meson", as_numpy_does)
    native_wheel(project, "also_native", "maturin")
    graph(require(project, "arrays", "also_native"), "import also_native, arrays\ndef node(state): pass")
    message = project.run()["error"]["message"]
    assert "arrays 1.0 needs native code" in message and "built with meson" in message
    assert "compil" not in project.printed


def test_a_failed_build_gives_the_package_and_the_compiler_s_words(project):
    native_wheel(project, "forks", "setuptools")
    sources = {
        "setup.py": "from setuptools import *\nsetup(name='forks', version='1.0', ext_modules=[Extension('forks._core', ['c.c'])])",
        "c.c": "#ifdef __wasi__\n#error this needs processes\n#endif",
    }
    with tarfile.open(project.folder / "wheels/forks-1.0.tar.gz", "w:gz") as archive:
        for name, text in sources.items():
            archive.add(project.write(f"source/{name}", text).folder / "source" / name, f"forks-1.0/{name}")
    download = ["download", "--quiet", "--dest", project.folder / "wheels", "setuptools==84.2.1"]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    graph(require(project, "forks"), "import forks\ndef node(state): pass")
    message = project.run()["error"]["message"]
    assert "forks 1.0 needs native code" in message and "this needs processes" in message


@pytest.mark.parametrize("made", ["Stamped().value", "library.new_id()"])
def test_what_a_library_makes_for_the_top_level_differs_between_runs(project, made):
    wheel(project, "library", "1.0", "import uuid\ndef new_id(): return uuid.uuid4()")
    source = f"""
import dataclasses, datetime, library
@dataclasses.dataclass
class Stamped:
    value: object = dataclasses.field(default_factory=datetime.datetime.now)
MADE = {made}
def node(state):
    return {{"out": [MADE]}}
"""
    require(graph(project, source), "library")
    assert done(project.run())["out"] != done(project.run(thread="other"))["out"]


@pytest.mark.parametrize(
    "source",
    [
        "def _configure():\n os.environ['MODE'] = 'set'\n_configure()\nimport library\ndef node(state):\n",
        "def node(state):\n os.environ['MODE'] = 'set'\n import library\n",
    ],
)
def test_an_import_sees_what_a_function_put_in_the_environment(project, source):
    wheel(project, "library", "1.0", "import os\nMODE = os.environ.get('MODE')")
    require(graph(project, f"import os\n{source} return {{'out': [library.MODE]}}"), "library")
    assert done(project.run())["out"] == ["set"]


def test_an_edit_to_an_included_list_takes_effect(project):
    require(graph(project, "import library\ndef node(state): return {'out': [library.VERSION]}"), "-r base.txt")
    for version in (1, 2):
        wheel(project, "library", f"{version}.0", f"VERSION = {version}")
        project.write("base.txt", f"library=={version}.0")
        assert done(project.run(thread=str(version)))["out"] == [version]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("os.chdir('/tmp')", "working directory"),
        ("open('/tmp/a', 'w').close(); sqlite3.connect('/tmp/a')", "deserialize"),
    ],
)
def test_what_would_find_the_wrong_file_is_an_error(project, line, problem):
    assert problem in graph(project, f"import os, sqlite3\ndef node(state): {line}").run()["error"]["message"]
