"""Draws each figure's ratio to its peer as a mark on a logarithmic scale."""

import math
from html import escape

from suite.figures import INTERFACES, USUAL_GOAL, Figure

WIDTH, LEFT, RIGHT, TOP, ROW = 800, 350, 780, 76, 17
# The page shows through, so each colour is one that can be read on white and on black.
GREY = "#778088"
MARKS = {
    "Library": '<circle r="4.5" fill="#2f81f7"',
    "Command line": '<path d="M-4-4h8v8h-8z" fill="#d9730d"',
    "HTTP": '<path d="M0-5l5 9h-10z" fill="#1a9e77"',
}


def draw(figures: list[Figure]) -> str:
    ratios = [(figure, figure.peer / figure.value) for figure in figures if figure.peer]
    exponents = [math.log10(ratio) for ratio in (1, 10, *(ratio for _, ratio in ratios))]
    low, high = min(exponents) - 0.1, max(exponents) + 0.1
    rows = {what: TOP + ROW * place for place, what in enumerate(dict.fromkeys(it.what for it in figures))}
    bottom = TOP + ROW * len(rows)

    def x(ratio: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * (math.log10(ratio) - low) / (high - low))

    parts = [text(LEFT, 16, "Times faster than LangGraph, or than the peer named", "start")]
    for place, through in enumerate(INTERFACES):
        parts += [mark(through, LEFT + 5 + 130 * place, 34), text(LEFT + 16 + 130 * place, 38, through, "start")]
    for ratio in (0.01, 0.1, 1, USUAL_GOAL, 10, 100, 1_000):
        if low <= math.log10(ratio) <= high:
            style = "" if ratio == 1 else ' stroke-dasharray="4"' if ratio == USUAL_GOAL else ' opacity=".3"'
            parts.append(f'<path d="M{x(ratio)} {TOP - 10}V{bottom - 7}" stroke="{GREY}"{style}/>')
            parts += [text(x(ratio), y, f"{ratio:,}×", "middle") for y in (TOP - 15, bottom + 7)]
    for what, y in rows.items():
        parts += [text(LEFT - 10, y + 4, what, "end"), f'<path d="M{LEFT} {y}H{RIGHT}" stroke="{GREY}" opacity=".15"/>']
    parts += [mark(figure.through, x(ratio), rows[figure.what]) for figure, ratio in ratios]
    size = f'width="{WIDTH}" viewBox="0 0 {WIDTH} {bottom + 14}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12.5" fill="{GREY}">'
    return "\n".join([head, "<title>Osier's speed against its peers</title>", *parts, "</svg>\n"])


def text(x: int, y: int, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words.replace("`", ""))}</text>'


def mark(through: str, x: int, y: int) -> str:
    return f'{MARKS[through]} transform="translate({x} {y})"/>'
