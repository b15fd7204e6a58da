"""What two cores can show of several workers. The client sleeps on events, since it has no core of its own."""
from collections.abc import Mapping

from ..lab import Lab
from ..model import Figure, Part, Probe, Row
from ..processes import Failed
from ..programs import both_on, perftest

# perftest takes at most 16 completions for an event, so no more than that may be outstanding.
LARGE_READS = "ib_read_bw -e -s 65536 -q 4 -t 128 -Q 32 -n 8000"
SMALL_READS = "ib_read_bw -e -s 8 -q 4 -t 1024 -Q 256 -n 512000"
# With one READ outstanding and a deep queue, each waits for the one before it and never for the client.
SERIAL_READS = "ib_read_bw -e -s 8 -o 1 -t 14336 -Q 1024 -n 307200"


def read_with(lab: Lab, cores: str, line: str, idle: str = "sleep") -> dict[str, float]:
    with lab.daemon(("--cores", cores, "--idle", idle)) as daemon:
        figures = perftest(both_on(daemon, launcher=("taskset", "-c", "0,1")), line)
        return {**figures, "handed_off": daemon.total("frames_handed_off") / daemon.total("frames_received")}


def reading(cores: str, line: str) -> Probe:
    return lambda lab: read_with(lab, cores, line)


def hand_off(lab: Lab) -> Mapping[str, float]:
    """The two QPs of a connection go to different workers, so the request and the response are each handed off.
    The client takes its processor time from one of the two workers, so this errs on the high side."""
    one, two = (read_with(lab, cores, SERIAL_READS, "poll") for cores in ("1", "0,1"))
    if two["handed_off"] < 0.99:
        raise Failed(f"only {two['handed_off']:.0%} of frames were handed off")
    direct, handed = 1000 / one["mpps"], 1000 / two["mpps"]
    return {"direct_ns": direct, "handed_ns": handed, "each_ns": (handed - direct) / 2}


def rows(name: str, label: str, line: str, key: str, unit: str) -> list[Row]:
    one, two = reading("1", line), reading("0,1", line)
    return [Row(f"two-workers-{name}", f"READ {label} on 4 QPs", unit, Figure(two, key), Figure(one, key)),
            Row(f"handed-off-{name}", "the share of its frames that were handed off", "", Figure(two, "handed_off"))]


PARTS = [
    Part("workers", "Two workers against one, with a client that sleeps on events", [
        Row("serial-read", "one 8 B READ after another, across two workers", "ns",
            Figure(hand_off, "handed_ns"), Figure(hand_off, "direct_ns")),
        Row("hand-off", "the delay that one hand-off adds", "ns", Figure(hand_off, "each_ns")),
        *rows("64k", "64 KiB", LARGE_READS, "gbps", "Gb/s"),
        *rows("8", "8 B", SMALL_READS, "mpps", "M/s"),
    ]),
]
