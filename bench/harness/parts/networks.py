"""Roced on veth: against that link with no protocol, and beside what a user would pick instead."""
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ..lab import CLIENT_CORE, POLLING, WORKER_CORE, Lab
from ..model import Figure, Part, Probe, Row, at_least, at_most
from ..processes import named_values, require_programs, run
from ..programs import Ends, both_on, perftest, serve_and_call
from ..users import NOBODY, as_ordinary_user
from ..veth import ADDRESSES, NAMES, OWN_SYSFS, interface_flags, join, namespace

# For each driver, a link MTU and the RoCE MTU that it allows: the largest that the driver can carry.
MTUS = {"af_xdp": (3000, 2048), "af_packet": (4200, 4096)}
LARGE_WRITES = "ib_write_bw -s 65536 -n 5000"


def bare_link_row(driver: str) -> Row:
    """As on the pair, one core serves both ends."""
    link_mtu, payload = MTUS[driver]

    def bare(lab: Lab) -> Mapping[str, float]:
        with namespace() as space:
            join(space, space, link_mtu)
            return named_values(run((lab.program("bare-veth"), driver, NAMES[1], NAMES[0], payload, 400),
                                    (*space.launcher(), *WORKER_CORE)))

    def roced(lab: Lab) -> Mapping[str, float]:
        with namespace() as space:
            join(space, space, link_mtu)
            flags = (*POLLING, *interface_flags(0, driver), *interface_flags(1, driver))
            with lab.daemon(flags, space.launcher()) as daemon:
                figures = perftest(both_on(daemon, (*space.launcher(), *CLIENT_CORE)), f"{LARGE_WRITES} -m {payload}")
                space.require_sent(figures["messages"] * 65536)
                return figures

    return Row(driver, f"WRITE 64 KiB over {driver}, RoCE MTU {payload}", "Gb/s", Figure(roced, "gbps"),
               Figure(bare, "gbps"), at_least(0.8))


@contextmanager
def two_hosts(link_mtu: int) -> Iterator[Ends]:
    """Each has a namespace and one core."""
    with namespace() as server, namespace() as client:
        join(server, client, link_mtu)
        yield Ends((*server.launcher(), *WORKER_CORE), (*client.launcher(), *CLIENT_CORE), ADDRESSES[0])


def kernel_tcp(link_mtu: int) -> Probe:
    def probe(_: Lab) -> Mapping[str, float]:
        require_programs(iperf3="iperf3")
        with two_hosts(link_mtu) as hosts:
            output = serve_and_call(hosts, ("iperf3", "-s", "-1"), ("iperf3", "-c", hosts.address, "-n", "1G", "-J"))
        return {"gbps": json.loads(output)["end"]["sum_received"]["bits_per_second"] / 1e9}
    return probe


def ucx_over_tcp(link_mtu: int, test: str, size: int, iterations: int) -> Probe:
    def probe(_: Lab) -> Mapping[str, float]:
        require_programs(ucx_perftest="ucx-utils")
        with two_hosts(link_mtu) as hosts:
            server, client = ((*launcher, *OWN_SYSFS, "env", "UCX_TLS=tcp", f"UCX_NET_DEVICES={name}")
                              for launcher, name in zip((hosts.server, hosts.client), NAMES))
            flags = ("-t", test, "-s", size, "-n", iterations, "-w", iterations // 10, "-f")
            output = serve_and_call(Ends(server, client), ("ucx_perftest",), ("ucx_perftest", hosts.address, *flags))
        # Iterations; typical, recent and overall latency, which is half a round trip; two bandwidths; two rates.
        columns = output.splitlines()[-1].split()[-8:]
        rate = float(columns[7])
        return {"round_trip_us": 2 * float(columns[1]), "mpps": rate / 1e6, "gbps": rate * size * 8 / 1e9}
    return probe


def roced_between_hosts(driver: str, line: str) -> Probe:
    """Each host's daemon shares its core with the program, so it uses the default idle mode."""
    def probe(lab: Lab) -> Mapping[str, float]:
        with two_hosts(MTUS[driver][0]) as hosts, \
                lab.daemon(interface_flags(0, driver), hosts.server) as server, \
                lab.daemon(interface_flags(1, driver), hosts.client) as client:
            return perftest(Ends((*hosts.server, *server.launcher()), (*hosts.client, *client.launcher()),
                                 hosts.address, client_device="roced0"), line)
    return probe


def unprivileged(line: str) -> Probe:
    """As above, but the daemons and the programs are an ordinary user's."""
    def probe(lab: Lab) -> Mapping[str, float]:
        with two_hosts(MTUS["af_packet"][0]) as hosts:
            there, here = ((*launcher, *as_ordinary_user(lab)) for launcher in (hosts.server, hosts.client))
            with lab.daemon(interface_flags(0, "udp"), there, NOBODY) as server, \
                    lab.daemon(interface_flags(1, "udp"), here, NOBODY) as client:
                return perftest(Ends((*there, *server.launcher()), (*here, *client.launcher()), hosts.address,
                                     client_device="roced0"), line)
    return probe


def rivals() -> Part:
    """TCP on veth passes 64 KiB at a time whatever the MTU, so it is measured only with the larger one."""
    link_mtu = MTUS["af_packet"][0]
    stream = Figure(kernel_tcp(link_mtu), "gbps")
    puts = Figure(ucx_over_tcp(link_mtu, "ucp_put_bw", 8, 30_000), "mpps")
    round_trip = Figure(ucx_over_tcp(link_mtu, "tag_lat", 8, 10_000), "round_trip_us")
    large_puts = Figure(ucx_over_tcp(link_mtu, "ucp_put_bw", 65536, 2000), "gbps")

    def against_ucx(suffix: str, label: str, unit: str, line: str, rival: Figure) -> list[Row]:
        key, target = ("typical_us", at_most(1)) if unit == "us" else (rival.key, at_least(1))
        probes = {driver: roced_between_hosts(driver, line) for driver in MTUS}
        if unit != "Gb/s":
            probes["udp"] = unprivileged(line)
        return [Row(f"{driver}-{suffix}", f"{label} over {driver}", unit, Figure(probe, key), rival, target)
                for driver, probe in probes.items()]

    return Part("rivals", "Two hosts on a veth, against UCX over TCP", [
        *(Row(f"udp-{verb}", f"{verb.upper()} 64 KiB over udp with no privilege, against kernel TCP", "Gb/s",
              Figure(unprivileged(f"ib_{verb}_bw -s 65536 -n 15000"), "gbps"), stream, at_least(1.0))
          for verb in ("write", "read")),
        *against_ucx("64k", "WRITE 64 KiB", "Gb/s", LARGE_WRITES, large_puts),
        *against_ucx("8", "WRITE 8 B", "M/s", "ib_write_bw -s 8 -n 200000", puts),
        *against_ucx("lat", "an 8 B READ's round trip", "us", "ib_read_lat -s 8 -n 10000", round_trip),
    ])


PARTS = [
    Part("veth", "One worker on both ends of a veth, against that link with no protocol",
         [bare_link_row(driver) for driver in MTUS]),
    rivals(),
]
