"""The rate of verbs that are requests to the daemon. Nothing is pinned, as in a default set-up."""
from collections.abc import Mapping
from contextlib import ExitStack

from ..lab import Lab
from ..model import Figure, Part, Probe, Row
from ..processes import background, named_values, run

ENDLESS_WRITES = ("write_bw", "--loopback", "-s", 65536, "-n", 10**9)


def calling(clients: int, busy: bool) -> Probe:
    def probe(lab: Lab) -> Mapping[str, float]:
        with lab.daemon(()) as daemon, ExitStack() as stack:
            if busy:
                writer = (lab.program("roce-perf"), *ENDLESS_WRITES)
                traffic = stack.enter_context(background(writer, daemon.launcher()))
                traffic.await_state(lambda: daemon.total("frames_received") > 10000)
            output = run((lab.program("control-calls"), clients), daemon.launcher())
        return named_values(output)
    return probe


def rows(name: str, label: str, probe: Probe) -> list[Row]:
    return [Row(f"region-calls-{name}", f"register and deregister, {label}", "k/s", Figure(probe, "regions")),
            Row(f"qp-calls-{name}", f"create and destroy a QP, {label}", "k/s", Figure(probe, "qps"))]


PARTS = [
    Part("control", "Calls to the daemon", [
        *rows("idle", "one client", calling(1, busy=False)),
        *rows("busy", "one client beside bulk traffic", calling(1, busy=True)),
        *rows("busy-8", "8 clients beside bulk traffic", calling(8, busy=True)),
    ]),
]
