"""Veth pairs in network namespaces that vanish with their last process."""
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .processes import Command, Failed, Skipped, background, require_programs, run

# The server's end, then the client's.
NAMES = ("bench0", "bench1")
ADDRESSES = ("192.0.2.1", "192.0.2.2")
MACS = ("02:00:00:00:00:01", "02:00:00:00:00:02")
# A launcher for programs that look for interfaces in /sys, which shows the network namespace of whoever mounted it.
OWN_SYSFS: Command = ("unshare", "--mount", "sh", "-c", 'mount -t sysfs sysfs /sys && exec "$@"', "sh")


@dataclass(frozen=True)
class Namespace:
    pid: int

    def launcher(self) -> Command:
        return ("nsenter", "--net", "--target", self.pid)

    def ip(self, line: str) -> str:
        return run(("ip", *line.split()), self.launcher())

    def await_link(self, interface: str) -> None:
        for _ in range(100):
            if "state UP" in self.ip(f"link show {interface}"):
                return
            time.sleep(0.05)
        raise Failed(f"{interface} did not come up")

    def require_sent(self, payload_bytes: float) -> None:
        """With both ends in one namespace, a stack might find a shorter way than the veth."""
        counters = json.loads(self.ip(f"-json -stats link show {NAMES[1]}"))[0]["stats64"]
        if counters["tx"]["bytes"] < payload_bytes:
            raise Failed("the traffic did not cross the veth")


@contextmanager
def namespace() -> Iterator[Namespace]:
    if os.geteuid() != 0:
        raise Skipped("needs root, for network namespaces")
    require_programs(ip="iproute2")
    with background(("unshare", "--net", "sh", "-c", "ip link set lo up && echo ready && exec cat")) as holder:
        try:
            holder.await_state(lambda: "ready" in holder.output())
        except Failed as failure:
            raise Skipped(f"needs network namespaces, but {failure}") from None
        yield Namespace(holder.pid)


def join(server: Namespace, client: Namespace, mtu: int) -> None:
    """Makes the pair. Both ends may be in one namespace."""
    server.ip(f"link add {NAMES[0]} type veth peer name {NAMES[1]} netns {client.pid}")
    for own, space in enumerate((server, client)):
        space.ip(f"link set {NAMES[own]} address {MACS[own]} mtu {mtu} addrgenmode none")
        space.ip(f"address add {ADDRESSES[own]}/24 dev {NAMES[own]}")
        space.ip(f"link set {NAMES[own]} up")
        # A kernel does not answer its own ARP requests, and drops packets from its own addresses unless told.
        space.ip(f"neighbour add {ADDRESSES[1 - own]} lladdr {MACS[1 - own]} dev {NAMES[own]}")
        run(("sh", "-c", f"echo 1 >/proc/sys/net/ipv4/conf/{NAMES[own]}/accept_local"), space.launcher())
    for name, space in zip(NAMES, (server, client)):
        space.await_link(name)


def interface_flags(end: int, driver: str) -> Command:
    return ("--interface", NAMES[end], "--driver", driver)
