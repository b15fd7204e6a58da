"""Two daemons on DPDK's vhost and virtio drivers, each with one core for all its work."""
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from ..lab import DEFAULT_MEMORY, Lab
from ..model import Figure, Part, Probe, Row, at_least, at_most
from ..processes import Command, Skipped, background, named_values, run
from ..programs import Ends, perftest, yardstick_program
from .pair import WRITE_8

HUGE_PAGES = 96
PAYLOADS = {1500: 1024, 4200: 4096}
ADDRESSES = ("192.0.2.1", "192.0.2.2")


def require_huge_pages() -> None:
    if int(Path("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages").read_text()) < HUGE_PAGES:
        raise Skipped(f"needs {HUGE_PAGES} free huge pages; run `sysctl vm.nr_hugepages={HUGE_PAGES}`")


@cache
def bare_vhost(link_mtu: int) -> Figure:
    """Does what bench/yardstick/bare-vhost does, for one size."""
    payload = PAYLOADS[link_mtu]

    def probe(lab: Lab) -> Mapping[str, float]:
        require_huge_pages()
        with tempfile.TemporaryDirectory(prefix="roced-bench-") as directory:
            end = ("env", f"RUNTIME_DIRECTORY={directory}", yardstick_program(lab, "bare-vhost"), "--in-memory",
                   "--single-file-segments", "--no-pci", "--no-telemetry", "--log-level=*:error", "--vdev")
            link = Path(directory, "link")
            with background((*end, f"net_vhost0,iface={link}", "-l", 0, "--", "send", payload)) as sender:
                sender.await_state(link.exists)
                return named_values(run((*end, f"net_virtio_user0,path={link}", "-l", 1, "--", "receive", payload)))
    return Figure(probe, f"vhost_gbps_{payload}")


@contextmanager
def two_daemons(lab: Lab, link_mtu: int) -> Iterator[tuple[Command, Command]]:
    """Gives launchers for the vhost end, which is the yardstick's sender, and for the virtio end."""
    require_huge_pages()
    cores = [("taskset", "-c", core) for core in (0, 1)]
    with tempfile.TemporaryDirectory(prefix="roced-bench-") as directory:
        def flags(end: int, device: str) -> Command:
            return ("--cores", end, "--dpdk", f"{device}={directory}/link", "--mtu", link_mtu,
                    "--address", f"{ADDRESSES[end]}/24", "--eal=--in-memory")

        with lab.daemon(flags(0, "net_vhost0,iface"), cores[0]) as vhost, \
                lab.daemon(flags(1, "net_virtio_user0,path"), cores[1]) as virtio:
            vhost.process.await_state(lambda: bool(vhost.status()["devices"][0]["up"]))
            yield (*cores[0], *vhost.launcher()), (*cores[1], *virtio.launcher())


def self_test(lab: Lab, server: Command, client: Command, address: str) -> dict[str, float]:
    program = lab.build / "tools/roce-selftest"
    with background((program,), server) as waiting:
        waiting.await_state(lambda: "waiting" in waiting.output())
        output = run((program, address, "--measure", "--json", "--seconds", 0.25), client)
    figures: dict[str, float] = json.loads(output.splitlines()[-2])["figures"]
    return figures


@cache
def on_vhost(link_mtu: int) -> Probe:
    """Bulk data leaves the vhost end, as in the yardstick."""
    def probe(lab: Lab) -> Mapping[str, float]:
        with two_daemons(lab, link_mtu) as (vhost, virtio):
            figures = self_test(lab, virtio, vhost, ADDRESSES[1])
            reads = perftest(Ends(vhost, virtio, "127.0.0.1", client_device="roced0"),
                             "ib_read_bw -e -s 65536 -Q 32 -n 16000")
            copied = (*DEFAULT_MEMORY, "ROCED_MEMORY=copy")
            return {**figures, "stock_read_gbps": reads["gbps"],
                    "copied_gbps": self_test(lab, (*copied, *virtio), (*copied, *vhost), ADDRESSES[1])["write_gbps"]}
    return probe


def bulk_rows(link_mtu: int) -> list[Row]:
    writes = Figure(on_vhost(link_mtu), "write_gbps")
    return [Row(f"vhost-write-{link_mtu}", f"WRITE 64 KiB at MTU {link_mtu}", "Gb/s", writes, bare_vhost(link_mtu),
                at_least(0.85)),
            Row(f"vhost-read-{link_mtu}", f"ib_read_bw -e -s 65536 at MTU {link_mtu}", "Gb/s",
                Figure(on_vhost(link_mtu), "stock_read_gbps"), bare_vhost(link_mtu), at_least(0.85)),
            Row(f"vhost-copied-{link_mtu}", "those WRITEs from a threaded program's memory, against mapped", "Gb/s",
                Figure(on_vhost(link_mtu), "copied_gbps"), writes, at_least(0.5))]


SMALL = on_vhost(1500)

PARTS = [
    Part("vhost", "Two daemons on DPDK's vhost and virtio drivers, against that link with no protocol", [
        *bulk_rows(1500), *bulk_rows(4200),
        Row("vhost-write-8", "WRITE 8 B, against the same on the pair", "M/s", Figure(SMALL, "write_mpps"), WRITE_8,
            at_least(0.5)),
        Row("vhost-read-8", "READ 8 B, against those WRITEs", "M/s", Figure(SMALL, "read_mpps"),
            Figure(SMALL, "write_mpps"), at_least(0.5)),
        Row("vhost-round-trip", "the round trip of one READ after another", "us", Figure(SMALL, "round_trip_us"), None,
            at_most(3)),
    ]),
]
