"""A measurement, what it is set against, and its goal."""

from dataclasses import dataclass
from typing import Literal

SCALES = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")],
}


@dataclass
class Figure:
    """Less is better in every figure."""

    what: str
    value: float
    unit: Literal["seconds", "bytes"] = "seconds"
    peer: float | None = None
    """The same in LangGraph."""
    baseline: float | None = None
    """Another measurement of Osier, which `what` names."""
    times_better: float | None = None
    """The goal against `peer`."""
    times_at_most: float | None = None
    """The goal against `baseline`."""
    under: float | None = None
    """The goal for `value` itself."""

    def row(self, judge: bool) -> str:
        peer = baseline = ratio = ""
        goals = []
        if self.under:
            goals.append((f"under {self.show(self.under)}", self.value < self.under))
        if self.peer:
            better = self.peer / self.value
            peer, ratio = self.show(self.peer), f"{better:.1f}x better" if better >= 1 else f"{1 / better:.1f}x worse"
            if self.times_better:
                goals.append((f"{self.times_better:g}x better", better >= self.times_better))
        if self.baseline:
            baseline, ratio = self.show(self.baseline), f"{self.value / self.baseline:.2f}x as much"
            if self.times_at_most:
                goals.append((f"at most {self.times_at_most:g}x", self.value <= self.baseline * self.times_at_most))
        verdicts = ", ".join(f"{goal}: {'met' if met else 'MISSED'}" for goal, met in goals if judge)
        return line(f"  {self.what}", self.show(self.value), peer, baseline, ratio, verdicts)

    def show(self, amount: float) -> str:
        scales = SCALES[self.unit]
        size, symbol = next((scale for scale in scales if amount >= scale[0]), scales[-1])
        return f"{amount / size:.{1 if amount / size >= 10 else 2}f} {symbol}"


def heading(workload: str) -> str:
    return line(workload, "Osier", "LangGraph", "against", "ratio", "goal")


def line(what: str, value: str, peer: str, baseline: str, ratio: str, goal: str) -> str:
    return f"{what:<54}{value:>10}{peer:>11}{baseline:>10}{ratio:>15}  {goal}".rstrip()
