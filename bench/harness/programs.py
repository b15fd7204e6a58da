"""Runs the measuring programs and reads their figures."""
import json
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .lab import CLIENT_CORE, POLLING, SOURCE, Daemon, Lab
from .model import Probe
from .processes import Command, Failed, background, named_values, require_programs, run

ONE_SECOND = "-D 1 -f 0"


@dataclass(frozen=True)
class Ends:
    """How to start a server and its client, where the client finds the server, and their RDMA devices."""
    server: Command
    client: Command
    address: str = "127.47.91.1"
    server_device: str = "roced0"
    client_device: str = "roced1"


def both_on(daemon: Daemon, launcher: Command = CLIENT_CORE) -> Ends:
    both = (*launcher, *daemon.launcher())
    return Ends(both, both)


def listening_ports(pid: int | str) -> set[int]:
    """Of that process's network namespace."""
    tables = "".join(table.read_text() for table in Path(f"/proc/{pid}/net").glob("tcp*"))
    return {int(port, 16) for port in re.findall(r":([0-9A-F]{4}) [0-9A-F]+:0000 0A", tables)}


def free_port() -> int:
    """Below the ephemeral range, so that no outgoing connection has it."""
    return random.choice(list(set(range(20000, 30000)) - listening_ports("self")))


def serve_and_call(ends: Ends, server_command: Command, client_command: Command) -> str:
    """Gives what the client printed. Both must take a TCP port as -p."""
    port = free_port()
    with background((*server_command, "-p", port), ends.server) as server:
        server.await_state(lambda: port in listening_ports(server.pid))
        output = run((*client_command, "-p", port), ends.client)
        server.finish()
        return output


def perftest(ends: Ends, line: str) -> dict[str, float]:
    """Runs a command line of stock perftest."""
    program, *flags = line.split()
    require_programs(**{program: "perftest"})
    latency = program.endswith("_lat")
    command = (program, *flags, "-F", *(() if latency else ("--report_gbits", "--noPeak")))
    output = serve_and_call(ends, (*command, "-d", ends.server_device),
                            (*command, "-d", ends.client_device, ends.address))
    row = re.search(r"^ *\d+(\s+[\d.]+){4,}\s*$", output, re.MULTILINE)
    if not row:
        raise Failed(f"{program} printed no result")
    columns = [float(column) for column in row[0].split()]
    if latency:
        return {"typical_us": columns[4]}
    # The rate has more digits than the bandwidth.
    return {"messages": columns[1], "gbps": columns[4] * columns[0] * 8 / 1000, "mpps": columns[4]}


def roce_perf(lab: Lab, daemon: Daemon, line: str) -> Mapping[str, float]:
    """Runs a command line of roce-perf, with both ends in one thread."""
    output = run((lab.program("roce-perf"), *line.split(), "--loopback", "--json"), both_on(daemon).client)
    result: Mapping[str, float] = json.loads(output)["results"][0]
    return result


def perftest_probe(line: str, flags: Command = POLLING, launcher: Command = CLIENT_CORE) -> Probe:
    def probe(lab: Lab) -> Mapping[str, float]:
        with lab.daemon(flags) as daemon:
            return perftest(both_on(daemon, launcher), line)
    return probe


def roce_perf_probe(line: str) -> Probe:
    def probe(lab: Lab) -> Mapping[str, float]:
        with lab.daemon() as daemon:
            return roce_perf(lab, daemon, line)
    return probe


def yardstick_program(lab: Lab, name: str) -> Path:
    """Builds it as its script in bench/yardstick does, but keeps it: compiling takes longer than running."""
    source, program = SOURCE / f"bench/yardstick/{name}.cpp", lab.program(name)
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        dpdk = run(("pkg-config", "--cflags", "--libs", "libdpdk")).split()
        run(("g++", "-O2", "-std=c++20", "-Wno-volatile", source, *dpdk, "-lrte_net_ring", "-lisal", "-march=native",
             "-o", program))
    return program


def yardstick(lab: Lab) -> Mapping[str, float]:
    program = yardstick_program(lab, "bare-link")
    figures = named_values(run(
        (program, "-l", 1, "--no-huge", "-m", 128, "--no-pci", "--no-shconf", "--no-telemetry", "--log-level=*:error"),
        ("env", f"RUNTIME_DIRECTORY={program.parent}")))
    return {**figures, "128_frames_us": 128 * 4096 * 8 / 1000 / figures["gbps_4096"]}
