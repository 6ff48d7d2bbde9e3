"""A Python node that uses LangChain. The first run compiles its native packages, which takes minutes."""

import shutil
from collections.abc import Iterator

from suite import graphs, model
from suite.bench import Bench, count_to, unique
from suite.figures import Figure


def chat_openai(bench: Bench) -> Iterator[Figure]:
    """A step that calls `ChatOpenAI` on a model that answers at once, and an edit to that step's script."""
    folder = shutil.copytree(graphs.FOLDER / "chat-openai", bench.folder() / "graph")
    graph, script = folder / "graph.toml", folder / "nodes.py"
    steps = bench.size(200, 5)

    def edit() -> float:
        script.write_text(f"{script.read_text()}EDIT = {unique()!r}\n")
        return count_to(bench.command(folder), 1)

    with model.serving() as url:
        graph.write_text(graph.read_text().replace("http://127.0.0.1/v1", url))
        count_to(bench.command(folder), 1)
        with bench.library(folder) as osier, bench.langgraph("Library", "chat-openai") as peer:
            ours, theirs = bench.medians(lambda: count_to(osier, steps) / steps, lambda: count_to(peer, steps) / steps)
        yield Figure("A step that calls `ChatOpenAI`", ours, peer=theirs, times_better=0.5)
        [seconds] = bench.medians(edit)
        yield Figure("Edit to result, Python with `ChatOpenAI`", seconds, through="Command line", under=3)
