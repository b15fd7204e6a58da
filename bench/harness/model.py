"""What a benchmark is made of: probes take figures, and rows and plots show them."""
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from .lab import Lab

# Takes one sample of each of its figures. Each probe runs once in every run, however many rows use it.
Probe = Callable[[Lab], Mapping[str, float]]


@dataclass(frozen=True)
class Figure:
    probe: Probe
    key: str


@dataclass(frozen=True)
class Target:
    relation: str
    bound: float

    def holds(self, value: float) -> bool:
        return value >= self.bound if self.relation == ">=" else value <= self.bound


def at_least(bound: float) -> Target:
    return Target(">=", bound)


def at_most(bound: float) -> Target:
    return Target("<=", bound)


@dataclass(frozen=True)
class Row:
    """With a baseline, the target is for the ratio of the two medians."""
    name: str
    label: str
    unit: str
    figure: Figure
    baseline: Figure | None
    target: Target

    def figures(self) -> list[Figure]:
        return [self.baseline, self.figure] if self.baseline else [self.figure]


@dataclass(frozen=True)
class Plot:
    name: str
    label: str
    x_label: str
    y_label: str
    ticks: Mapping[float, str]
    # Each has a figure for each tick.
    series: Mapping[str, Sequence[Figure]]
    log_y: bool = False

    def figures(self) -> list[Figure]:
        return [figure for point in zip(*self.series.values()) for figure in point]


@dataclass(frozen=True)
class Part:
    """Rows and plots that are shown together."""
    name: str
    title: str
    items: Sequence[Row | Plot]
