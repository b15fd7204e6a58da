"""Plots with many points. They use roce-perf, which can take a point in a fraction of a second."""
from collections.abc import Callable, Mapping

from ..lab import Daemon, Lab
from ..model import Figure, Part, Plot
from ..programs import roce_perf

SIZES: Mapping[float, str] = {8: "8", 64: "64", 256: "256", 1024: "1K", 4096: "4K", 16384: "16K", 65536: "64K",
                              1 << 20: "1M"}
LOSSES: Mapping[float, str] = {0: "none", 0.0001: "0.01%", 0.001: "0.1%", 0.003: "0.3%", 0.01: "1%", 0.03: "3%"}

Point = Callable[[Lab, Daemon, str, float], float]


def curve(point: Point, verb: str, ticks: Mapping[float, str]) -> list[Figure]:
    def probe(lab: Lab) -> Mapping[str, float]:
        with lab.daemon() as daemon:
            return {text: point(lab, daemon, verb, x) for x, text in ticks.items()}
    return [Figure(probe, text) for text in ticks.values()]


def bandwidth(lab: Lab, daemon: Daemon, verb: str, size: float) -> float:
    return roce_perf(lab, daemon, f"{verb}_bw -s {size} -D 0.05")["bw_average_gbps"]


def latency(lab: Lab, daemon: Daemon, verb: str, size: float) -> float:
    return roce_perf(lab, daemon, f"{verb}_lat -s {size} -n {5000 if size <= 4096 else 100}")["p50_us"]


def goodput(lab: Lab, daemon: Daemon, verb: str, share: float) -> float:
    if share:
        daemon.impair("--drop", share)
    return roce_perf(lab, daemon, f"{verb}_bw -s 65536 -u 14 -D 0.15")["bw_average_gbps"]


PARTS = [
    Part("curves", "Plots on the pair", [
        Plot("bandwidth-by-size", "Bandwidth by message size", "Bytes", "Gb/s", SIZES,
             {verb.upper(): curve(bandwidth, verb, SIZES) for verb in ("write", "read", "send")}),
        Plot("latency-by-size", "Median latency by message size", "Bytes", "Microseconds", SIZES,
             {f"{verb.upper()}, {trip}": curve(latency, verb, SIZES)
              for verb, trip in (("write", "one way"), ("read", "round trip"), ("send", "one way"))}, log_y=True),
        Plot("goodput-by-loss", "Goodput of 64 KiB messages by loss", "Frames lost in each direction", "Gb/s", LOSSES,
             {verb.upper(): curve(goodput, verb, LOSSES) for verb in ("write", "read")}),
    ]),
]
