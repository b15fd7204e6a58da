"""Results as text, and the description of the machine that they came from."""
import os
import platform
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from .lab import Lab
from .processes import run
from .runner import Record


def describe_machine(lab: Lab) -> Record:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {"processor": model[1] if model else platform.machine(), "cores": os.cpu_count(),
            "kernel": platform.release(), "roced": run((lab.build / "daemon/roced", "--version")).split()[-1]}


def number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}" if abs(value) >= 0.001 else f"{value:.3f}"


def outcome(result: Record) -> str:
    if "reason" in result:
        return f"{'FAILED' if result['status'] == 'failed' else 'skipped'}: {result['reason']}"
    if "series" in result:
        return f"{result['name']}.svg"
    text = f"{number(result['value']):>7} {result['unit']:<5}"
    text += f"{' = ' + number(result['ratio']) + ' of ' + number(result['baseline']) if 'ratio' in result else '':<20}"
    if "target" in result:
        verdict = "met" if result["status"] == "met" else "MISSED"
        text += f"target {result['target']['relation']} {result['target']['bound']:.3g}: {verdict}"
    return text.rstrip()


def print_part(part: Record) -> None:
    print(f"\n{part['title']}")
    for result in part["results"]:
        print(f"  {result['name']:<22} {result['label']:<48} {outcome(result)}", flush=True)


def print_summary(parts: Sequence[Record]) -> bool:
    """Returns whether nothing missed its target or failed."""
    counts = Counter(result["status"] for part in parts for result in part["results"])
    print("\n" + ", ".join(f"{counts[status]} {status}" for status in ("met", "missed", "failed", "skipped")))
    return counts["missed"] + counts["failed"] == 0
