"""The pause that a program sees while a new daemon takes over."""
import os
import signal
import time
from collections.abc import Mapping
from contextlib import ExitStack

from ..lab import CLIENT_CORE, POLLING, Lab
from ..model import Figure, Part, Probe, Row, at_most
from ..processes import background, named_values


def taking_over(busy_pairs: int, idle_pairs: int, keys: int) -> Probe:
    def probe(lab: Lab) -> Mapping[str, float]:
        with lab.daemon() as daemon, ExitStack() as stack:
            launcher = (*CLIENT_CORE, *daemon.launcher())
            if idle_pairs:
                idle = stack.enter_context(background((lab.program("idle-qps"), idle_pairs, 8), launcher))
                idle.await_state(lambda: "ready" in idle.output())
            busy = stack.enter_context(background((lab.program("longest-pause"), busy_pairs, keys), launcher))
            busy.await_state(lambda: "ready" in busy.output())
            command = (lab.build / "daemon/roced", *daemon.roce[1:], *POLLING, "--take-over")
            successor = stack.enter_context(background(command))
            successor.await_state(lambda: "ready: " in successor.output())
            daemon.process.finish()
            time.sleep(0.2)
            os.kill(busy.pid, signal.SIGUSR1)
            busy.await_state(lambda: "pause_ms" in busy.output())
            output = busy.output()
        return named_values(output.replace("ready\n", ""))
    return probe


PARTS = [
    Part("take-over", "The longest time with no completion, while a new daemon takes over", [
        Row("take-over-busy", "1,000 busy QPs", "ms", Figure(taking_over(1000, 0, 1), "pause_ms"), None, at_most(20)),
        Row("take-over-large", "100,000 QPs and a million keys", "ms",
            Figure(taking_over(8, 50000, 1000000), "pause_ms"), None, at_most(200)),
    ]),
]
