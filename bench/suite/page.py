"""Keeps each workload's latest figures in `results.json`, and writes the table and the chart from them."""

import json
import re
from dataclasses import asdict, dataclass

from suite import chart
from suite.bench import FOLDER
from suite.figures import INTERFACES, Figure

RESULTS = FOLDER / "results.json"
PAGE = FOLDER.parent / "docs" / "performance.md"
START, END = "<!-- bench/run writes from here -->", "<!-- to here -->"


@dataclass
class Result:
    setting: str
    """The machine and the versions."""
    figures: list[Figure]


def record(workload: str, result: Result, sections: dict[str, list[str]]) -> None:
    stored = json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}
    stored[workload] = {"setting": result.setting, "figures": [compact(figure) for figure in result.figures]}
    stored = {name: stored[name] for names in sections.values() for name in names if name in stored}
    # The repository's formatter of JSON has no leading zero in an exponent.
    RESULTS.write_text(json.dumps(stored, indent=2, ensure_ascii=False).replace("e-0", "e-") + "\n", encoding="utf-8")

    figures = {name: [Figure(**figure) for figure in result["figures"]] for name, result in stored.items()}
    parts = {title: [it for name in names for it in figures.get(name, [])] for title, names in sections.items()}
    settings = "; or ".join(dict.fromkeys(result["setting"] for result in stored.values()))
    text = f"{START}\n\nMeasured on {settings}.\n\n{table(parts)}\n\n{END}"
    page = re.sub(f"{START}.*{END}", lambda _: text, PAGE.read_text(encoding="utf-8"), flags=re.DOTALL)
    PAGE.write_text(page, encoding="utf-8")
    compared = [figure for part in parts.values() for figure in part if figure.peer and figure.unit == "seconds"]
    PAGE.with_suffix(".svg").write_text(chart.draw(compared), encoding="utf-8")


def compact(figure: Figure) -> dict[str, object]:
    """The fields that are not at their defaults, with no more digits than mean anything."""
    defaults = asdict(Figure("", 0))
    fields = {name: value for name, value in asdict(figure).items() if value != defaults[name]}
    return {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in fields.items()}


def table(parts: dict[str, list[Figure]]) -> str:
    lines = [["Workload", *INTERFACES], ["---", *["---:"] * len(INTERFACES)]]
    for title, figures in parts.items():
        lines += [[f"**{title}**", *[""] * len(INTERFACES)]] if figures else []
        for what in dict.fromkeys(figure.what for figure in figures):
            cells = {figure.through: cell(figure) for figure in figures if figure.what == what}
            lines.append([what, *(cells.get(through, "–") for through in INTERFACES)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cell(figure: Figure) -> str:
    ratio = f"**{figure.ratio()}**" if figure.peer else figure.ratio()
    goal = figure.missed_goal()
    return "<br>".join(filter(None, [f"{ratio} (goal: {goal})".strip() if goal else ratio, figure.amounts()]))
