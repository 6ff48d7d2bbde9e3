"""Where a script's own modules are found, and which installed packages go with it."""

import json

import pytest
from harness import done
from test_python_projects import graph, native_wheel, require, wheel

NODE = "\ndef node(state): return {'out': [WORD, __name__, __file__]}"
WORDS = "from pathlib import Path\nWORD = (Path(__file__).parent / 'word.txt').read_text()"
SETUPTOOLS = "[tool.setuptools.package-dir]\nagent = 'code'"


@pytest.mark.parametrize(
    ("folder", "line", "name", "files"),
    [
        ("src/agent", "from agent.words import WORD", "agent.graph", {}),
        ("src/agent", "from agent.words import WORD", "agent.graph", {"src/agent/agent.py": ""}),
        ("src/agent", "from .words import WORD", "agent.graph", {}),
        ("src/agent", "from src.agent.words import WORD", "src.agent.graph", {}),
        ("code", "from agent.words import WORD", "agent.graph", {"pyproject.toml": SETUPTOOLS}),
        ("apps/my-agent", "from .words import WORD", "my_agent.graph", {}),
        # One that does not import its package stays a top-level module, and the package does not run.
        ("agent", "from words import WORD", "graph", {"agent/__init__.py": "raise RuntimeError"}),
    ],
)
def test_a_script_is_imported_as_part_of_the_package_that_it_imports(project, folder, line, name, files):
    graph(project, line + NODE, script=f"{folder}/graph.py")
    project.write(f"{folder}/__init__.py", "").write(f"{folder}/words.py", WORDS).write(f"{folder}/word.txt", "é")
    if name == "graph":
        project.write(f"{folder}/words.py", "WORD = 'é'")
    for path, text in files.items():
        project.write(path, text)
    assert done(project.run())["out"] == ["é", name, f"{folder}/graph.py"]


@pytest.mark.parametrize(
    "setting",
    [
        "tool.setuptools.packages.find.where = ['lib']",
        "tool.hatch.build.targets.wheel.packages = ['lib/agent']",
        "tool.poetry.packages = [{ include = 'agent', from = 'lib' }]",
        "tool.uv.build-backend.module-root = 'lib'",
    ],
)
def test_a_package_is_found_where_the_build_tool_looks(project, setting):
    graph(project, "from agent import WORD" + NODE).write("pyproject.toml", setting)
    project.write("lib/agent/__init__.py", WORDS).write("lib/agent/word.txt", "é")
    assert done(project.run())["out"][0] == "é"


def test_a_package_that_imports_its_script_runs_it_once_and_shadows_nothing(project):
    source = "import colorsys\nfrom ..count import RUNS\nRUNS.append(1)\nWORD = [RUNS, hasattr(colorsys, 'ONE_THIRD')]"
    graph(project, source + NODE, script="src/agent/flows/graph.py")
    project.write("src/agent/__init__.py", "from agent.flows.graph import node as graph")
    project.write("src/agent/count.py", "RUNS = []").write("src/agent/flows/colorsys.py", "").write("colorsys.py", "")
    assert done(project.run())["out"][:2] == [[[1], True], "agent.flows.graph"]
    project.write("src/agent/count.py", "RUNS = [0]")
    assert done(project.run(thread="edited"))["out"][0] == [[0, 1], True]


def test_a_graph_s_folder_that_is_a_package_gives_away_no_other_files(project):
    source = "import os\nfrom . import words\nWORD = sorted(os.listdir(os.path.dirname(words.__file__)))"
    graph(project, source + NODE).write("__init__.py", "").write("words.py", "").write("credentials.json", "")
    project.write("venv/pyvenv.cfg", "").write("venv/lib/installed.py", "")
    assert done(project.run())["out"][0] == ["__init__.py", "nodes.py", "words.py"]


def test_the_dependencies_of_langgraph_json_are_installed_and_on_the_path(project):
    for name in ("langgraph", "named", "listed"):
        wheel(project, name, "1.0", f"NAME = '{name}'")
    require(project).write("libs/shared/requirements.txt", "listed").write("libs/shared/src/tools.py", "import listed")
    project.write("langgraph.json", "\ufeff" + json.dumps({"dependencies": [".", "./libs/shared", "named"]}))
    graph(project, "import named, tools\nWORD = [named.NAME, tools.listed.NAME, tools.__file__]" + NODE)
    assert done(project.run())["out"][0] == ["named", "listed", "libs/shared/src/tools.py"]


def test_optional_packages_that_do_not_fit_are_left_out_by_name(project):
    wheel(project, "small", "1.0", "")
    wheel(project, "huge", "1.0", "#" * (65 << 20))
    native_wheel(project, "compiled", "maturin")
    lazy = "".join(f"def {name}():\n    import {name}\n    return 'found'\n" for name in ("small", "huge", "compiled"))
    wheel(project, "library", "1.0", lazy)
    source = "import library\ndef node(state, ctx): return {'out': [getattr(library, ctx.thread)()]}"
    graph(require(project, "library", "small", "huge", "compiled"), source)
    assert done(project.run(thread="small"))["out"] == ["found"]
    assert "`huge` is installed, but was left out because of its size" in project.run(thread="huge")["error"]["message"]
    assert "native code of compiled 1.0" in project.run(thread="compiled")["error"]["message"]
    assert "compiling" not in project.printed
    graph(project, "def node(state): return {'out': [1]}\ndef unused(): import huge")
    assert done(project.run(thread="lazy"))["out"] == [1]
    graph(project, "import huge\ndef node(state): pass")
    assert "64 MiB at the package `huge`" in project.run(thread="certain")["error"]["message"]


def test_an_optional_package_that_cannot_work_is_simply_missing(project):
    as_psutil_does = "import sys\nif sys.platform == 'linux':\n    from . import _core\nelse:\n    raise OSError"
    native_wheel(project, "processes", "meson", as_psutil_does)
    wheel(project, "library", "1.0", "try:\n    import processes\nexcept ImportError:\n    WORD = 'without'")
    graph(require(project, "library", "processes"), "from library import WORD" + NODE)
    assert done(project.run())["out"][0] == "without"
    graph(project, "from library import WORD\ndef node(state):\n    assert WORD == 'without'\n    import processes")
    assert "processes 1.0 needs native code" in project.run(thread="lazy")["error"]["message"]


def test_providers_are_bundled_and_those_with_a_key_are_in_the_snapshot(project):
    models = """
import importlib, sys
PROVIDERS = ["langchain_groq", "langchain_xai", "langchain_aws", "langchain_absent"]
def make(name):
    return [name in sys.modules, importlib.import_module(name).__name__]
"""
    wheel(project, "langchain", "1.0", "", more={"chat_models/base.py": models})
    wheel(project, "langchain_groq", "1.0", "")
    wheel(project, "langchain_xai", "1.0", "")
    native_wheel(project, "langchain_aws", "maturin")
    source = "from langchain.chat_models.base import make\ndef node(state, ctx): return {'out': make(ctx.thread)}"
    graph(project, source, 'allow.http = [{ url = "https://example.com", secrets = ["GROQ_API_KEY"] }]')
    require(project, "langchain", "langchain_groq", "langchain_xai", "langchain_aws").env["GROQ_API_KEY"] = "key"
    assert done(project.run(thread="langchain_groq"))["out"] == [True, "langchain_groq"]
    assert done(project.run(thread="langchain_xai"))["out"] == [False, "langchain_xai"]
    assert "`langchain_aws` is installed, but was left out" in project.run(thread="langchain_aws")["error"]["message"]
    assert "compiling" not in project.printed


def test_a_release_that_predates_the_interpreter_is_replaced_with_a_warning(project):
    for version in ("0.9.0", "0.12.0"):
        wheel(project, "tiktoken", version, f"WORD = '{version}'")
    graph(require(project, "tiktoken==0.9.0"), "from tiktoken import WORD" + NODE)
    assert done(project.run())["out"][0] == "0.12.0"
    assert "using tiktoken 0.12.0, since tiktoken 0.9.0 is too old" in project.printed
