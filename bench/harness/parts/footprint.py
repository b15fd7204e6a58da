"""What the default daemon costs."""
import time
from collections.abc import Mapping
from pathlib import Path

from ..lab import DEFAULT_MEMORY, Lab
from ..model import Figure, Part, Row, at_most
from ..processes import Command, Failed, background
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
    with lab.daemon(()) as daemon, background((lab.program("idle-qps"), 1, 8), both_on(daemon).client) as client:
        client.await_state(lambda: "ready" in client.output())
        before = daemon.processor_seconds()
        time.sleep(IDLE_SECONDS)
        return {"percent": 100 * (daemon.processor_seconds() - before) / IDLE_SECONDS}


def idle_program(lab: Lab, mode: Command) -> tuple[int, int]:
    """Its resident KiB, and its engines' nanoseconds on a processor, after traffic that has filled their rings."""
    command = (lab.program("idle-qps"), 1, 8 << 20)
    with lab.daemon(()) as daemon, background(command, (*mode, *daemon.launcher())) as client:
        client.await_state(lambda: "ready" in client.output())
        time.sleep(1)
        folder = Path(f"/proc/{client.pid}")
        engines = (folder / f"task/{client.pid}/children").read_text().split()
        if len(engines) != (2 if mode else 0):
            raise Failed(f"idle-qps has {len(engines)} copy engines")

        def nanoseconds() -> int:
            return sum(int(Path(f"/proc/{engine}/schedstat").read_text().split()[0]) for engine in engines)
        before = nanoseconds()
        time.sleep(1)
        return int((folder / "smaps_rollup").read_text().split("Rss:")[1].split()[0]), nanoseconds() - before


def idle_engine(lab: Lab) -> Mapping[str, float]:
    (kib, nanoseconds), (kib_without, _) = idle_program(lab, DEFAULT_MEMORY), idle_program(lab, ())
    return {"kib": (kib - kib_without) / 2, "percent": nanoseconds / 2e7}


PARTS = [
    Part("footprint", "The default daemon", [
        Row("start", "time until it answers", "s", Figure(start_and_serve, "start_s"), None, at_most(1)),
        Row("peak-memory", "peak resident memory, after traffic", "MiB", Figure(start_and_serve, "peak_mib"),
            None, at_most(256)),
        Row("idle-processor", "processor use with an idle client", "%", Figure(stay_idle, "percent"),
            None, at_most(1)),
        Row("engine-memory", "resident memory of an idle copy engine", "KiB", Figure(idle_engine, "kib"),
            None, at_most(2048)),
        Row("engine-processor", "its processor use", "%", Figure(idle_engine, "percent"), None, at_most(0)),
    ]),
]
