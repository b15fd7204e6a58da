"""Small messages of every kind, and the instructions that a worker spends on each."""
import re
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from ..lab import ONE_WORKER, Daemon, Lab
from ..model import Figure, Part, Row, at_least, at_most
from ..processes import named_values, require_programs, run
from ..programs import both_on
from .pair import MPPS_8, WRITE_8

KINDS = {"write": "WRITE", "inline": "inline WRITE", "ipv6": "WRITE over IPv6", "read": "READ",
         "fetch_add": "fetch-add", "send": "SEND", "send_immediate": "SEND with immediate",
         "write_immediate": "WRITE with immediate", "datagram": "UD SEND", "mixed": "random mix on 64 QPs"}
MOST_INSTRUCTIONS = {"write": 750, "inline": 750, "ipv6": 900, "read": 1300, "fetch_add": 1300, "send": 1000,
                     "send_immediate": 1000, "write_immediate": 1000, "datagram": 1200, "mixed": 1600}


def send(lab: Lab, daemon: Daemon, kind: str, messages: int) -> Mapping[str, float]:
    return named_values(run((lab.program("small-messages"), kind, messages), both_on(daemon).client))


def rates(lab: Lab) -> Mapping[str, float]:
    with lab.daemon() as daemon:
        return send(lab, daemon, "all", 1_600_000)


def dump_number(path: Path) -> int:
    """Callgrind names a file counts.DUMP-THREAD."""
    return int(path.suffix[1:].split("-")[0])


@cache
def instructions(lab: Lab) -> Mapping[str, float]:
    """The difference between a long run and a short one leaves out the making of QPs. Once is enough.

    Only the worker's thread counts. The control thread's chores of every second would move a figure by up to 5%."""
    require_programs(valgrind="valgrind")
    few, many = 8000, 88_000
    with tempfile.TemporaryDirectory(prefix="roced-bench-") as directory:
        callgrind = ("valgrind", "--tool=callgrind", "--fair-sched=yes", "--separate-threads=yes",
                     f"--callgrind-out-file={directory}/counts")
        with lab.daemon(ONE_WORKER, callgrind) as daemon:
            def count(kind: str, messages: int) -> int:
                send(lab, daemon, kind, messages)
                run(("vgdb", f"--pid={daemon.process.pid}", "dump"))
                threads = [path.read_text() for path in sorted(Path(directory).glob("counts.*"), key=dump_number)]
                worker = [text for text in threads if "Worker::step" in text][-1]
                return int(re.findall(r"^totals: (\d+)", worker, re.MULTILINE)[0])

            count("all", 160)
            return {kind: (count(kind, many) - count(kind, few)) / (many - few) for kind in KINDS}


def twin(kind: str, plain: str) -> Row:
    return Row(f"{kind}-against-{plain}".replace("_", "-"), f"{KINDS[kind]}, against a plain {KINDS[plain]}", "M/s",
               Figure(rates, kind), Figure(rates, plain), at_least(0.85))


MIXED = Figure(rates, "mixed")

PARTS = [
    Part("small", "Mixed traffic, and 8 B messages against their plain IPv4 RC twins", [
        Row("mixed", "random READs and WRITEs on 64 QPs, against ib_write_bw -s 8", "M/s", MIXED, WRITE_8,
            at_least(0.5)),
        Row("mixed-yardstick", "the same, against the yardstick", "M/s", MIXED, MPPS_8, at_least(0.25)),
        twin("inline", "write"), twin("ipv6", "write"), twin("send_immediate", "send"), twin("datagram", "send"),
        # Like a SEND, it uses a receive and completes at the target.
        twin("write_immediate", "send"),
    ]),
    Part("instructions", "The worker's instructions for each message, at both ends together", [
        Row(f"instructions-{kind}".replace("_", "-"), label, "", Figure(instructions, kind), None,
            at_most(MOST_INSTRUCTIONS[kind]))
        for kind, label in KINDS.items()
    ]),
]
