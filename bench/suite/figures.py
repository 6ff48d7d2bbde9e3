"""A measurement, what it is set against, and its goal."""

from dataclasses import dataclass
from typing import Literal

Interface = Literal["Library", "Command line", "HTTP"]
INTERFACES: tuple[Interface, ...] = ("Library", "Command line", "HTTP")
USUAL_GOAL = 5

SCALES = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")],
}


@dataclass
class Figure:
    """One cell of the table. Less is better in every figure."""

    what: str
    value: float
    unit: Literal["seconds", "bytes"] = "seconds"
    through: Interface = "Library"
    peer: float | None = None
    """The same in LangGraph, unless `what` names another peer."""
    baseline: float | None = None
    """Another measurement of Osier, which `what` names."""
    times_better: float | None = USUAL_GOAL
    """The goal against `peer`."""
    times_at_most: float | None = None
    """The goal against `baseline`."""
    under: float | None = None
    """The goal for `value` itself."""

    def amounts(self) -> str:
        return " / ".join(self.show(amount) for amount in (self.value, self.peer or self.baseline) if amount)

    def ratio(self) -> str:
        if self.peer:
            return f"{digits(self.peer / self.value, 2)}×"
        return f"{digits(self.value / self.baseline, 3)} times" if self.baseline else ""

    def missed_goal(self) -> str | None:
        if self.peer and self.times_better and self.peer < self.value * self.times_better:
            return f"{self.times_better:g}×"
        if self.baseline and self.times_at_most and self.value > self.baseline * self.times_at_most:
            return f"at most {self.times_at_most:g} times"
        return f"under {self.show(self.under)}" if self.under and self.value >= self.under else None

    def line(self, judge: bool) -> str:
        verdict = f"MISSED {goal}" if judge and (goal := self.missed_goal()) else ""
        return f"  {self.what:<68}{self.through:<13}{self.amounts():>20}{self.ratio():>12}  {verdict}".rstrip()

    def show(self, amount: float) -> str:
        scales, amount = SCALES[self.unit], float(f"{amount:.3g}")
        size, symbol = next((scale for scale in scales if amount >= scale[0]), scales[-1])
        return f"{digits(amount / size, 3)} {symbol}"


def digits(number: float, significant: int) -> str:
    return f"{float(f'{number:.{significant}g}'):,g}"
