"""From saving a script to its result, once its language is set up."""

from collections.abc import Iterator

from suite import scripts
from suite.bench import Bench, checked
from suite.figures import Figure


def measure(bench: Bench) -> Iterator[Figure]:
    for extension, goal in {"js": 1, "ts": 1, "py": 2}.items():
        yield Figure(f"edit to result, {scripts.LANGUAGES[extension]}", edit_to_result(bench, extension), under=goal)


def edit_to_result(bench: Bench, extension: str) -> float:
    folder, store = bench.folder(), bench.store()

    def edit_and_run() -> float:
        expected = scripts.write(folder, extension, 1)
        return checked(bench.command(folder, {}, store), expected)

    return bench.medians(edit_and_run)[0]
