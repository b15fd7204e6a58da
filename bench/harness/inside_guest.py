"""Runs in the guest: the same stock programs over Soft-RoCE and over Roced. Nothing is pinned."""
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from .guest import NAME, TITLE
from .lab import Lab
from .model import Figure, Part, Row, at_least, at_most
from .processes import run
from .programs import Ends, both_on, perftest
from .runner import measure
from .veth import NAMES, Namespace, interface_flags, join, namespace

LINK_MTU, LARGE_WRITES = 4200, 500
# Name, label, unit, command line, and the figure to take from it.
TESTS = (("64k", "WRITE 64 KiB", "Gb/s", f"ib_write_bw -s 65536 -n {LARGE_WRITES}", "gbps"),
         ("8", "WRITE 8 B", "M/s", "ib_write_bw -s 8 -n 10000", "mpps"),
         ("lat", "8 B READ round trip", "us", "ib_read_lat -s 8 -n 500", "typical_us"))


def run_tests(ends: Ends, flags: str = "") -> Mapping[str, float]:
    return {name: perftest(ends, f"{line} {flags}")[key] for name, _, _, line, key in TESTS}


def soft_roce(_: Lab) -> Mapping[str, float]:
    """It works only in the first network namespace. Its GID 1 is the IPv4 address."""
    first = Namespace(os.getpid())
    join(first, first, LINK_MTU)
    try:
        for index, name in enumerate(NAMES):
            run(("rdma", "link", "add", f"rxe{index}", "type", "rxe", "netdev", name))
        figures = run_tests(Ends((), (), server_device="rxe0", client_device="rxe1"), "-x 1")
        first.require_sent(LARGE_WRITES * 65536)
        return figures
    finally:
        first.ip(f"link delete {NAMES[0]}")


def roced_on_veth(lab: Lab) -> Mapping[str, float]:
    with namespace() as space:
        join(space, space, LINK_MTU)
        flags = (*interface_flags(0, "af_packet"), *interface_flags(1, "af_packet"))
        with lab.daemon(flags, space.launcher()) as daemon:
            return run_tests(both_on(daemon, space.launcher()))


def roced_on_pair(lab: Lab) -> Mapping[str, float]:
    with lab.daemon(()) as daemon:
        return run_tests(both_on(daemon, ()))


def rows(name: str, label: str, unit: str) -> list[Row]:
    rival, target = Figure(soft_roce, name), at_most(1) if unit == "us" else at_least(1)
    return [Row(f"guest-veth-{name}", f"Roced on veth, {label}", unit, Figure(roced_on_veth, name), rival, target),
            Row(f"guest-pair-{name}", f"Roced on the pair, {label}", unit, Figure(roced_on_pair, name), rival, target)]


def main(build: str, runs: str, result: str) -> None:
    if " / 9p " not in Path("/proc/mounts").read_text():
        sys.exit("This changes the machine's network, so it runs only in the guest; use bench/run --guest")
    run(("modprobe", "veth"))
    part = Part(NAME, TITLE, [row for test in TESTS for row in rows(*test[:3])])
    Path(result).write_text(json.dumps(measure([part], Lab(Path(build)), int(runs))[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
