"""The rate of verbs that are requests to the daemon. Nothing is pinned, as in a default set-up."""
from collections.abc import Mapping
from contextlib import ExitStack

from ..lab import Lab
from ..model import Figure, Part, Probe, Row, at_least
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


IDLE = calling(1, busy=False)


def rows(name: str, label: str, probe: Probe, bound: float) -> list[Row]:
    return [Row(f"{kind}-calls-{name}", f"{words}, {label}", "k/s", Figure(probe, f"{kind}s"), Figure(IDLE, f"{kind}s"),
                at_least(bound))
            for kind, words in (("region", "register and deregister"), ("qp", "create and destroy a QP"))]


PARTS = [
    Part("control", "Calls beside bulk traffic, against one client of an idle daemon", [
        *rows("busy", "one client", calling(1, busy=True), 0.5),
        *rows("busy-8", "8 clients", calling(8, busy=True), 1),
    ]),
]
