"""A real server over Roced, beside itself over TCP."""
import csv
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..lab import DEFAULT_MEMORY, SOURCE, Lab
from ..model import Figure, Part, Probe, Row, at_least
from ..processes import Failed, Skipped, background, run
from ..programs import free_port

ADDRESS = "127.47.91.1"


def valkey(rdma: bool, clients: int, requests: int) -> Probe:
    """Nothing is pinned: there are three processes, with the daemon, and two cores."""
    def probe(lab: Lab) -> Mapping[str, float]:
        try:
            programs = Path(run((SOURCE / "scripts/build-valkey",)).splitlines()[-1])
        except Failed as failure:
            raise Skipped(f"needs Valkey with RDMA, and {failure}") from None
        port = free_port()
        listen = f"--port 0 --rdma-bind {ADDRESS} --rdma-port {port}" if rdma else f"--bind {ADDRESS} --port {port}"
        with lab.daemon(()) as daemon, tempfile.TemporaryDirectory(prefix="roced-bench-") as directory:
            launcher = (*DEFAULT_MEMORY, *daemon.launcher()) if rdma else ()
            with background((programs / "valkey-server", *listen.split(), "--dir", directory), launcher) as server:
                server.await_state(lambda: "Ready to accept" in server.output())
                output = run((programs / "valkey-benchmark", *(("--rdma",) if rdma else ()), "-h", ADDRESS, "-p", port,
                              "-c", clients, "-n", requests, "-d", 200, "-r", 10_000, "-t", "set,get", "--csv"),
                             launcher)
        return {row[0]: float(row[1]) / 1000 for row in csv.reader(output.splitlines()) if row[0] in ("SET", "GET")}
    return probe


def rows(clients: int, requests: int) -> list[Row]:
    rdma, tcp = valkey(True, clients, requests), valkey(False, clients, requests)
    return [Row(f"valkey-{command.lower()}-{clients}", f"{command} of 200 B, valkey-benchmark -c {clients}", "k/s",
                Figure(rdma, command), Figure(tcp, command), at_least(1))
            for command in ("SET", "GET")]


PARTS = [Part("valkey", "Valkey over RDMA, against itself over loopback TCP", [*rows(1, 20_000), *rows(50, 100_000)])]
