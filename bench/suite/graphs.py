"""The graph files whose length depends on a workload's size."""

import json
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "graphs"
STEP = json.dumps(f"{FOLDER / 'nodes'}#step", ensure_ascii=False)


def chain(size: int) -> list[str]:
    nodes = [f"nodes.step{index}.run = {STEP}" for index in range(size)]
    edges = [f'nodes.step{index}.next = "step{index + 1}"' for index in range(size - 1)]
    return ['start = "step0"', 'state.n = "replace"', *nodes, *edges]


def wide(size: int) -> list[str]:
    keys = [f'state.{key} = "replace"' for key in ("n", "limit", *(f"key{index}" for index in range(size)))]
    route = 'nodes.step.route = [{ when = "state.n < state.limit", to = "step" }, { to = "end" }]'
    return ['start = "step"', *keys, f"nodes.step.run = {STEP}", route]


def locate(name: str | Path, size: int, scratch: Path) -> Path:
    """A graph of `bench/graphs`, one that is written here, or the one at an absolute path."""
    if not (write := {"chain": chain, "wide": wide}.get(str(name))):
        return FOLDER / name
    path = scratch / f"{name}-{size}.toml"
    path.write_text("\n".join([f'name = "{name}"', *write(size)]), encoding="utf-8")
    return path
