"""The pause that a program sees when its link fails, and the kernel has a backup route."""
import json
from collections.abc import Mapping

from ..lab import CLIENT_CORE, WORKER_CORE, Lab
from ..model import Figure, Part, Row, at_most
from ..processes import Failed, background
from ..programs import free_port, listening_ports
from ..veth import Namespace, namespace

SERVICES = ("198.51.100.1", "198.51.100.2")
UPLINKS = ("usual", "backup")
READS = 40_000


def join_twice(hosts: tuple[Namespace, Namespace]) -> None:
    for uplink in UPLINKS:
        hosts[0].ip(f"link add {uplink} type veth peer name {uplink} netns {hosts[1].pid}")
    for own, host in enumerate(hosts):
        host.ip(f"address add {SERVICES[own]} dev lo")
        for rank, uplink in enumerate(UPLINKS):
            host.ip(f"address add 10.0.{rank}.{1 + own}/24 dev {uplink}")
            host.ip(f"link set {uplink} up")
            host.ip(f"route add {SERVICES[1 - own]} via 10.0.{rank}.{2 - own} src {SERVICES[own]} metric {rank}")
    for host in hosts:
        for uplink in UPLINKS:
            host.await_link(uplink)


def frames_sent(host: Namespace, uplink: str) -> int:
    return int(json.loads(host.ip(f"-json -stats link show {uplink}"))[0]["stats64"]["tx"]["packets"])


def failing_link(lab: Lab) -> Mapping[str, float]:
    """The time includes the gap between the two hosts' commands."""
    with namespace() as there, namespace() as here:
        join_twice((there, here))
        on_server, on_client = (*there.launcher(), *WORKER_CORE), (*here.launcher(), *CLIENT_CORE)
        port = free_port()
        reads = (lab.program("roce-perf"), "read_lat", "-n", READS, "-p", port, "--json")
        with lab.daemon(("--routed", SERVICES[0]), on_server) as far, \
                lab.daemon(("--routed", SERVICES[1]), on_client) as near, \
                background(reads, (*on_server, *far.launcher())) as server:
            server.await_state(lambda: port in listening_ports(server.pid))
            with background((*reads, SERVICES[0]), (*on_client, *near.launcher())) as client:
                client.await_state(lambda: frames_sent(here, UPLINKS[0]) > READS / 20)
                for host in (there, here):
                    host.ip(f"link set {UPLINKS[0]} down")
                output = client.finish()
            server.finish()
        if frames_sent(here, UPLINKS[1]) < READS / 20:
            raise Failed("the READs were over before the link failed")
        return {"pause_ms": json.loads(output)["results"][0]["t_max_us"] / 1000}


PARTS = [
    Part("routes", "The slowest READ between two routed hosts", [
        Row("route-change", "their link goes down, and there is a backup route", "ms",
            Figure(failing_link, "pause_ms"), None, at_most(100)),
    ]),
]
