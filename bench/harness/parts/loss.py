"""Goodput while both devices drop frames."""
from collections.abc import Mapping

from ..lab import Lab
from ..model import Figure, Part, Row, at_least
from ..processes import Failed
from ..programs import ONE_SECOND, both_on, perftest

TARGETS = {0.001: 0.9, 0.01: 0.6}


def goodput(verb: str, share: float) -> Figure:
    def probe(lab: Lab) -> Mapping[str, float]:
        with lab.daemon() as daemon:
            if share:
                daemon.impair("--drop", share)
            figures = perftest(both_on(daemon), f"ib_{verb}_bw -s 65536 -u 14 {ONE_SECOND}")
            if share and daemon.total("recoveries") + daemon.total("repairs") == 0:
                raise Failed("the daemon recovered from no loss")
            return figures
    return Figure(probe, "gbps")


def rows(verb: str) -> list[Row]:
    lossless = goodput(verb, 0)
    return [Row(f"{verb}-loss-{share * 100:g}", f"{verb.upper()} 64 KiB at {share * 100:g}% loss", "Gb/s",
                goodput(verb, share), lossless, at_least(bound)) for share, bound in TARGETS.items()]


PARTS = [Part("loss", "Loss both ways with QP timeout 14, against no loss", [*rows("write"), *rows("read")])]
