"""Runs the parts, and turns their samples into the records of results.json."""
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from .lab import Lab
from .model import Figure, Part, Plot, Probe, Row
from .processes import Failed, Skipped

Record = dict[str, Any]


class Progress:
    """One line on standard error: rewritten on a terminal, and otherwise printed now and then."""

    def __init__(self, steps: int) -> None:
        self._total = steps
        self._done = 0
        self._start = time.monotonic()

    def step(self, text: str, is_milestone: bool) -> None:
        line = f"[{100 * self._done // self._total:3}%, {time.monotonic() - self._start:3.0f} s] {text}"
        self._done += 1
        if sys.stderr.isatty():
            print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)
        elif is_milestone:
            print(line, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\r\033[K", end="", file=sys.stderr, flush=True)


def probes_of(parts: Sequence[Part]) -> dict[Probe, str]:
    """In the order of first use, each with the name of the item that first uses it."""
    probes: dict[Probe, str] = {}
    for item in (item for part in parts for item in part.items):
        for figure in item.figures():
            probes.setdefault(figure.probe, item.name)
    return probes


class Samples:
    def __init__(self) -> None:
        self._taken: dict[Probe, list[Mapping[str, float]]] = {}
        self._troubles: dict[Probe, Record] = {}

    def take(self, probe: Probe, lab: Lab) -> None:
        if probe in self._troubles:
            return
        try:
            self._taken.setdefault(probe, []).append(probe(lab))
        except (Failed, Skipped) as trouble:
            self._troubles[probe] = {"status": trouble.status, "reason": str(trouble)}
        except (OSError, LookupError, ValueError) as error:  # as when a program prints something unexpected
            self._troubles[probe] = {"status": Failed.status, "reason": repr(error)}

    def record(self, item: Row | Plot) -> Record:
        record = {"name": item.name, "label": item.label}
        for figure in item.figures():
            if figure.probe in self._troubles:
                return record | self._troubles[figure.probe]
            if any(figure.key not in sample for sample in self._taken[figure.probe]):
                return record | {"status": Failed.status, "reason": f"no figure called {figure.key} was printed"}
        return record | (self._row(item) if isinstance(item, Row) else self._plot(item))

    def _of(self, figure: Figure) -> list[float]:
        return [sample[figure.key] for sample in self._taken[figure.probe]]

    def _row(self, row: Row) -> Record:
        judged = statistics.median(self._of(row.figure))
        record: Record = {"unit": row.unit, "value": judged, "samples": self._of(row.figure)}
        if row.baseline:
            baseline = statistics.median(self._of(row.baseline))
            if baseline == 0:
                return {"status": Failed.status, "reason": "its baseline is 0"}
            judged /= baseline
            record |= {"baseline": baseline, "baseline_samples": self._of(row.baseline), "ratio": judged}
        return record | {"status": "met" if row.target.holds(judged) else "missed",
                         "target": {"relation": row.target.relation, "bound": row.target.bound}}

    def _plot(self, plot: Plot) -> Record:
        series = {name: [statistics.median(self._of(figure)) for figure in line] for name, line in plot.series.items()}
        return {"status": "measured", "x_label": plot.x_label, "y_label": plot.y_label, "x": list(plot.ticks),
                "series": series}


def measure(parts: Sequence[Part], lab: Lab, runs: int) -> list[Record]:
    """All the probes take turns, because the speed of a machine drifts. So a baseline has one value in all its rows."""
    samples, probes = Samples(), probes_of(parts)
    progress = Progress(runs * len(probes))
    for run in range(runs):
        for index, (probe, name) in enumerate(probes.items()):
            progress.step(f"run {run + 1} of {runs}: {name}", index % 20 == 0)
            samples.take(probe, lab)
    progress.clear()
    return [{"name": part.name, "title": part.title, "results": [samples.record(item) for item in part.items]}
            for part in parts]
