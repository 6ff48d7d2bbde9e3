"""Graphs of script nodes that no cache has seen."""

import secrets
from pathlib import Path

SOURCES = {
    "js": "export function add() {{\n  return {{ total: {amount} }};\n}}\n",
    "ts": "export function add(): {{ total: number }} {{\n  return {{ total: {amount} }};\n}}\n",
    "py": 'def add(state, ctx):\n    return {{"total": {amount}}}\n',
}
LANGUAGES = {"js": "JavaScript", "ts": "TypeScript", "py": "Python"}


def write(folder: Path, extension: str, count: int) -> dict[str, int]:
    """Writes `count` nodes, each in a file of its own with new content. Returns the state that a run must give."""
    amounts = {f"node{index}": secrets.randbits(40) for index in range(count)}
    graph = ['name = "scripts"', f"start = {list(amounts)}", 'state = { total = "sum" }']
    for name, amount in amounts.items():
        (folder / f"{name}.{extension}").write_text(SOURCES[extension].format(amount=amount))
        graph.append(f'nodes.{name}.run = "{name}.{extension}#add"')
    (folder / "graph.toml").write_text("\n".join(graph))
    return {"total": sum(amounts.values())}
