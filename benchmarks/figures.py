"""Measured numbers, which remember their turns, and how they are printed."""

import statistics
from collections.abc import Iterable

TIMES = "\N{MULTIPLICATION SIGN}"
_DIFFER_MUCH = 1.2
_MANY_TURNS = 8


class Figure(float):
    """The median of some turns. A quotient of two has the quotients of their turns.

    With many turns, its value is the median of those quotients, in which a machine's drift cancels.
    """

    turns: list[float]

    def __new__(cls, turns: Iterable[float], value: float | None = None) -> "Figure":
        turns = list(turns)
        figure = super().__new__(cls, statistics.median(turns) if value is None else value)
        figure.turns = turns
        return figure

    def __truediv__(self, other: float) -> "Figure":
        below = other.turns if isinstance(other, Figure) else [other]
        if len(below) == len(self.turns):
            turns = [a / b for a, b in zip(self.turns, below, strict=True)]
            if len(turns) >= _MANY_TURNS:
                return Figure(turns)
        else:
            turns = [a / b for a in self.turns for b in below]
        return Figure(turns, float(self) / float(other))


def spread(value: float) -> tuple[float, float] | None:
    """Return the range of a figure's turns if they differ much. Of many, return the middle half."""
    turns = value.turns if isinstance(value, Figure) else [value]
    if len(turns) >= _MANY_TURNS:
        low, _, high = statistics.quantiles(turns)
        return low, high
    low, high = min(turns), max(turns)
    return (low, high) if high - low > (_DIFFER_MUCH - 1) * abs(low) else None


def number(value: float) -> str:
    """Return three significant digits, with M for millions."""
    rounded = float(f"{value:.3g}")
    return f"{rounded / 1e6:g}M" if rounded >= 1e6 else f"{rounded:,.10g}"


def span(ends: Iterable[float] | None) -> str:
    """Return the words that follow a figure with this spread."""
    return f" ({' to '.join(map(number, ends))})" if ends else ""
