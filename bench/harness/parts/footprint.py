"""What the default daemon costs."""
import time
from collections.abc import Mapping

from ..lab import Lab
from ..model import Figure, Part, Row, at_most
from ..processes import background
from ..programs import both_on, roce_perf

IDLE_SECONDS = 2


def start_and_serve(lab: Lab) -> Mapping[str, float]:
    started = time.monotonic()
    with lab.daemon(()) as daemon:
        daemon.status()
        answered = time.monotonic()
        roce_perf(lab, daemon, "write_bw -q 16 -D 0.3")
        return {"start_s": answered - started, "peak_mib": daemon.memory_kib("VmHWM") / 1024}


def stay_idle(lab: Lab) -> Mapping[str, float]:
    with lab.daemon(()) as daemon, background((lab.program("idle-qps"), 1), both_on(daemon).client) as client:
        client.await_state(lambda: "ready" in client.output())
        before = daemon.processor_seconds()
        time.sleep(IDLE_SECONDS)
        return {"percent": 100 * (daemon.processor_seconds() - before) / IDLE_SECONDS}


PARTS = [
    Part("footprint", "The default daemon", [
        Row("start", "time until it answers", "s", Figure(start_and_serve, "start_s"), target=at_most(1)),
        Row("peak-memory", "peak resident memory, after traffic", "MiB", Figure(start_and_serve, "peak_mib"),
            target=at_most(256)),
        Row("idle-processor", "processor use with an idle client", "%", Figure(stay_idle, "percent"),
            target=at_most(1)),
    ]),
]
