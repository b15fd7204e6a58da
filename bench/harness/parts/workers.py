"""What two cores can show of several workers. The client sleeps on events, since it has no core of its own."""
import tempfile
from collections.abc import Mapping
from dataclasses import replace

from ..lab import Daemon, Lab
from ..model import Figure, Part, Probe, Row, at_least, at_most
from ..processes import Command, Failed
from ..programs import Ends, both_on, perftest
from ..veth import interface_flags, join, namespace

# perftest takes at most 16 completions for an event, so no more than that may be outstanding.
LARGE_READS = "ib_read_bw -e -s 262144 -q 6 -t 64 -Q 32 -n 3200"
SMALL_READS = "ib_read_bw -e -s 8 -q 4 -t 1024 -Q 256 -n 512000"
FEW_READS = "ib_read_bw -e -s 65536 -q 6 -t 64 -Q 32 -n 320"
# With one READ outstanding and a deep queue, each waits for the one before it and never for the client.
SERIAL_READS = "ib_read_bw -e -s 8 -o 1 -t 14336 -Q 1024 -n 307200"
BOTH_CORES: Command = ("taskset", "-c", "0,1")
TWO_WORKERS: Command = ("--cores", "0,1")


def read(daemon: Daemon, ends: Ends, line: str) -> dict[str, float]:
    figures = perftest(ends, line)
    frames = daemon.total("frames_received")
    return {**figures, "handed_off": daemon.total("frames_handed_off") / frames,
            "steered": daemon.total("frames_steered") / frames}


def on_pair(cores: str, line: str) -> Probe:
    def probe(lab: Lab) -> Mapping[str, float]:
        with lab.daemon(("--cores", cores)) as daemon:
            return read(daemon, both_on(daemon, BOTH_CORES), line)
    return probe


def on_one_device(flags: Command, line: str) -> Probe:
    """Both ends draw on one count of QPs, so the two of a lone connection go to different workers."""
    def probe(lab: Lab) -> Mapping[str, float]:
        with lab.daemon(flags) as daemon:
            return read(daemon, replace(both_on(daemon, BOTH_CORES), client_device="roced0"), line)
    return probe


def crossing(lab: Lab) -> Mapping[str, float]:
    """The client takes its processor time from one of the two workers, so this errs on the high side."""
    one, two = (on_one_device(("--cores", cores, "--idle", "poll"), SERIAL_READS)(lab) for cores in ("1", "0,1"))
    if two["steered"] < 0.99:
        raise Failed(f"only {two['steered']:.0%} of frames went from one worker to the other")
    direct, crossed = 1000 / one["mpps"], 1000 / two["mpps"]
    return {"direct_ns": direct, "crossed_ns": crossed}


def on_shared_link(lab: Lab) -> Mapping[str, float]:
    with tempfile.TemporaryDirectory(prefix="roced-bench-") as directory:
        flags = (*TWO_WORKERS, "--shared-link", f"{directory}/link", "--address")
        with lab.daemon((*flags, "203.0.113.1/24")) as server, lab.daemon((*flags, "203.0.113.2/24")) as client:
            for daemon in (server, client):
                daemon.process.await_state(lambda: bool(daemon.status()["devices"][0]["up"]))
            ends = Ends(server.launcher(), client.launcher(), "127.0.0.1", client_device="roced0")
            return read(client, ends, FEW_READS)


def on_af_packet(lab: Lab) -> Mapping[str, float]:
    with namespace() as space:
        join(space, space, 4200)
        flags = (*TWO_WORKERS, *interface_flags(0, "af_packet"), *interface_flags(1, "af_packet"))
        with lab.daemon(flags, space.launcher()) as daemon:
            return read(daemon, both_on(daemon, space.launcher()), FEW_READS)


def handed_off(name: str, link: str, probe: Probe) -> Row:
    return Row(f"handed-off-{name}", f"the share of frames handed off on {link}", "", Figure(probe, "handed_off"),
               None, at_most(0.01))


LARGE_ON_ONE, LARGE_ON_TWO = on_pair("1", LARGE_READS), on_pair("0,1", LARGE_READS)
LARGE_ON_ONE_DEVICE = on_one_device(TWO_WORKERS, LARGE_READS)

PARTS = [
    Part("workers", "Two workers against one, with a client that sleeps on events", [
        Row("two-workers-bulk", "READ 256 KiB on 6 QPs", "Gb/s", Figure(LARGE_ON_TWO, "gbps"),
            Figure(LARGE_ON_ONE, "gbps"), at_least(1.5)),
        handed_off("pair", "the pair", LARGE_ON_TWO),
        Row("two-workers-crossed", "the same from a device to itself", "Gb/s", Figure(LARGE_ON_ONE_DEVICE, "gbps"),
            Figure(LARGE_ON_ONE, "gbps"), at_least(1)),
        Row("two-workers-8", "READ 8 B on 4 QPs", "M/s", Figure(on_pair("0,1", SMALL_READS), "mpps"),
            Figure(on_pair("1", SMALL_READS), "mpps"), at_least(1.2)),
        Row("serial-read", "one 8 B READ after another, across two workers", "ns",
            Figure(crossing, "crossed_ns"), Figure(crossing, "direct_ns"), at_most(2)),
    ]),
    Part("steering", "Frames that reach the wrong one of two workers", [
        handed_off("shared-link", "the shared link", on_shared_link),
        handed_off("af_packet", "af_packet", on_af_packet),
    ]),
]
