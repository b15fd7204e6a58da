"""Measures Roced against its targets, on cores 0 and 1, which should be otherwise idle.
Exits with 1 if a target is missed or a measurement fails."""
import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from . import guest, plots, report
from .lab import SOURCE, Lab
from .model import Part, Plot
from .parts import PARTS
from .processes import Failed, Skipped
from .runner import Record, measure


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="parts, rows or plots to measure (default: all)")
    parser.add_argument("--only", action="append", default=[], metavar="NAME[,NAME]", help="the same, as a flag")
    parser.add_argument("--list", action="store_true", help="print the names, and measure nothing")
    parser.add_argument("--guest", action="store_true", help="also run Roced and Soft-RoCE in one emulated guest")
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="take medians of N runs (default: 5)")
    parser.add_argument("--build", type=Path, default=SOURCE / "build", metavar="DIR", help="the build to measure")
    parser.add_argument("--output", type=Path, metavar="DIR",
                        help="for results.json and the plots (default: bench-results in the build)")
    arguments = parser.parse_intermixed_args()
    arguments.names += [name for names in arguments.only for name in names.split(",")]
    known = {guest.NAME} | {each.name for part in PARTS for each in part.items} | {part.name for part in PARTS}
    for name in arguments.names:
        if name not in known:
            parser.exit(2, f"bench: nothing is called '{name}'; see --list\n")
    if arguments.runs < 1:
        parser.exit(2, "bench: --runs must be at least 1\n")
    return arguments


def select(names: Sequence[str]) -> list[Part]:
    parts = [replace(part, items=[item for item in part.items if not names or {part.name, item.name} & set(names)])
             for part in PARTS]
    return [part for part in parts if part.items]


def print_names(parts: Sequence[Part]) -> None:
    for part in parts:
        print(f"{part.name:<24} {part.title}")
        for item in part.items:
            print(f"  {item.name:<22} {item.label}")
    print(f"{guest.NAME:<24} {guest.TITLE} (only if named, or with --guest)")


def draw_plots(part: Part, record: Record, directory: Path) -> None:
    for item, result in zip(part.items, record["results"]):
        if isinstance(item, Plot) and "series" in result:
            try:
                plots.draw(item, result["series"], directory / f"{item.name}.svg")
            except Skipped as reason:
                result |= {"status": "skipped", "reason": f"measured, but drawing it {reason}"}


def benchmark(arguments: argparse.Namespace) -> bool:
    lab = Lab(arguments.build.resolve())
    if not (lab.build / "daemon/roced").exists():
        raise Failed(f"there is no build in {lab.build}; run ./dev build")
    if not {0, 1} <= os.sched_getaffinity(0):
        raise Failed("cores 0 and 1 are needed")
    os.environ["ROCED_MEMORY"] = "move"  # so memory is mapped, unless a row asks for DEFAULT_MEMORY
    output = arguments.output or lab.build / "bench-results"
    output.mkdir(parents=True, exist_ok=True)
    records: list[Record] = []
    document = {"machine": report.describe_machine(lab), "runs": arguments.runs, "parts": records}

    def keep(record: Record) -> None:
        records.append(record)
        report.print_part(record)
        (output / "results.json").write_text(json.dumps(document, indent=1) + "\n")

    parts = select(arguments.names)
    for part, record in zip(parts, measure(parts, lab, arguments.runs)):
        draw_plots(part, record, output)
        keep(record)
    if arguments.guest or guest.NAME in arguments.names:
        keep(guest.measure_in_guest(lab, arguments.runs))
    passed = report.print_summary(records)
    print(f"Results are in {output}")
    return passed


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print_names(select(arguments.names))
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return 0 if benchmark(arguments) else 1
    except (Failed, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
