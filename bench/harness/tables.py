"""Puts the results of a whole benchmark into the manual and the README. With no results, it uses those published."""
import argparse
import json
import math
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from .lab import SOURCE
from .parts import PARTS
from .report import number
from .runner import Record

PUBLISHED = SOURCE / "docs/performance.json"
PAGES = (SOURCE / "README.md", SOURCE / "docs/performance.md")
REGION = re.compile(r"(<!-- figures: ([\w -]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heads, ["---"] * len(heads), *rows))


def quantity(value: float, unit: str) -> str:
    return f"{number(value) if value else 0} {'µs' if unit == 'us' else unit}".rstrip()


class Results:
    def __init__(self, document: Record) -> None:
        self._document = document
        self._parts = {part["name"]: part for part in document["parts"]}
        self._rows = {row["name"]: row for part in document["parts"] for row in part["results"]}

    def lacking(self) -> list[str]:
        return [item.name for part in PARTS for item in part.items
                if self._rows.get(item.name, {}).get("status") not in ("met", "missed", "measured")]

    def text_for(self, name: str) -> str:
        special: dict[str, Callable[[], str]] = {"machine": self._machine, "headline": self._headline,
                                                 "cores": self._cores}
        return special[name]() if name in special else self._part(self._parts[name])

    def _machine(self) -> str:
        machine, statuses = self._document["machine"], [row["status"] for row in self._rows.values()]
        return (f"These are medians of {self._document['runs']} runs on {machine['cores']} cores of an "
                f"{machine['processor']}, under Linux {re.split('[-+]', machine['kernel'])[0]}.\n"
                f"{statuses.count('met')} rows meet their targets, and {statuses.count('missed')} do not.\n")

    @staticmethod
    def _part(part: Record) -> str:
        def cells(row: Record) -> list[str]:
            target = row["target"]
            return [row["label"][0].upper() + row["label"][1:] if "_" not in row["label"].split()[0] else row["label"],
                    quantity(row["value"], row["unit"]),
                    f"{number(row['ratio'])} of {number(row['baseline'])}" if "ratio" in row else "",
                    f"{'≥' if target['relation'] == '>=' else '≤'} {target['bound']:g}",
                    "yes" if row["status"] == "met" else "**no**"]
        return table((part["title"], "Figure", "Ratio", "Target", "Met"),
                     (cells(row) for row in part["results"] if "target" in row))

    def _figure(self, name: str | None) -> str:
        return quantity(self._rows[name]["value"], self._rows[name]["unit"]) if name else ""

    def _headline(self) -> str:
        links = [("The in-process pair", "Ordinary", "threaded-write-64k", "threaded-write-8", "stock-read-lat"),
                 ("The in-process pair", "Mapped", "write-64k", "write-8", "read-lat"),
                 ("DPDK's vhost and virtio, MTU 1500", "Mapped", "vhost-write-1500", "vhost-write-8",
                  "vhost-round-trip"),
                 ("DPDK's vhost and virtio, MTU 4200", "Mapped", "vhost-write-4200", None, None),
                 ("A veth, over udp with no privilege", "Mapped", "udp-write", "udp-8", "udp-lat"),
                 ("A veth, over af_xdp", "Mapped", "af_xdp-64k", "af_xdp-8", "af_xdp-lat")]
        return table(("Link", "Memory", "WRITE, 64 KiB", "WRITE, 8 B", "READ round trip"),
                     ((link, memory, *map(self._figure, rows)) for link, memory, *rows in links))

    def _cores(self) -> str:
        def cells(link_mtu: int, on_pair: str) -> list[str]:
            rates = (2 * self._rows[on_pair]["value"], self._rows[f"vhost-write-{link_mtu}"]["value"])
            high, low = max(rates), min(rates)
            return [str(link_mtu), f"{low:.0f} to {high:.0f} Gb/s",
                    *(f"{math.ceil(gbps / high)} to {math.ceil(gbps / low)}" for gbps in (100, 400))]
        return table(("Link MTU", "One core", "Cores for 100 Gb/s", "Cores for 400 Gb/s"),
                     (cells(1500, "write-large-1024"), cells(4200, "write-large")))


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/publish", description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, metavar="DIR", help="the output of bench/run")
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a page would change")
    arguments = parser.parse_args()
    source = arguments.results / "results.json" if arguments.results else PUBLISHED
    try:
        results = Results(json.loads(source.read_text()))
    except (OSError, ValueError, LookupError) as error:
        parser.exit(2, f"bench: {source} has no results: {error}\n")
    if lacking := results.lacking():
        parser.exit(1, f"bench: {source} has no figure for {', '.join(lacking)}\n")
    if arguments.results and not arguments.check:
        shutil.copy(source, PUBLISHED)
        for plot in arguments.results.glob("*.svg"):
            shutil.copy(plot, SOURCE / "docs/plots")
    for page in PAGES:
        old = page.read_text()
        new = REGION.sub(lambda region: region[1] + results.text_for(region[2]) + region[3], old)
        if arguments.check and new != old:
            print(f"bench: the figures in {page} are not those of {source}; run bench/publish", file=sys.stderr)
            return 1
        if new != old:
            page.write_text(new)
    return 0
