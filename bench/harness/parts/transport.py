"""Long lossy paths, slow links, and more work than a path can hold."""
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from ..lab import CLIENT_CORE, WORKER_CORE, Daemon, Lab
from ..model import Figure, Part, Probe, Row, at_least, at_most
from ..processes import Failed, run
from ..programs import ONE_SECOND, Ends, both_on, perftest, roce_perf
from ..veth import ADDRESSES, NAMES, interface_flags, join, namespace
from .pair import READ_64K, WRITE_64K

DELAY = ("--delay", "500us")
LIMITED = (*DELAY, "--rate", "10Gbit")
SLOW_GBPS = 0.1
FAULTS = [("loss-1", "1% loss", ("--drop", "1%"), 0.6), ("loss-0.1", "0.1% loss", ("--drop", "0.1%"), 0.9),
          ("reorder-1", "1% reordering", ("--reorder", "1%"), 0.9)]


@cache
def impaired(verb: str, faults: tuple[str, ...]) -> Figure:
    def probe(lab: Lab) -> Mapping[str, float]:
        with lab.daemon() as daemon:
            daemon.impair(*faults)
            figures = perftest(both_on(daemon), f"ib_{verb}_bw -s 65536 -u 14 {ONE_SECOND}")
            if "--drop" in faults and daemon.total("recoveries") + daemon.total("repairs") == 0:
                raise Failed("the daemon recovered from no loss")
            return figures
    return Figure(probe, "gbps")


@contextmanager
def two_daemons(lab: Lab, slow: bool) -> Iterator[tuple[Ends, Daemon, Daemon]]:
    with namespace() as one, namespace() as two:
        join(one, two, 4200)
        for name, space in zip(NAMES, (one, two)):
            if slow:
                run(f"tc qdisc add dev {name} root tbf rate 100mbit burst 16kb limit 256kb".split(), space.launcher())
        here, there = (*one.launcher(), *WORKER_CORE), (*two.launcher(), *CLIENT_CORE)
        with lab.daemon(interface_flags(0, "af_packet"), here) as server, \
                lab.daemon(interface_flags(1, "af_packet"), there) as client:
            yield (Ends((*here, *server.launcher()), (*there, *client.launcher()), ADDRESSES[0], "roced0", "roced0"),
                   server, client)


@cache
def on_veth(line: str, slow: bool, data_frames: int) -> Probe:
    def probe(lab: Lab) -> Mapping[str, float]:
        with two_daemons(lab, slow) as (ends, server, client):
            gbps = perftest(ends, line)["gbps"]
            return {"share": gbps / SLOW_GBPS, "timeouts": client.total("timeouts"),
                    "frames": (server if "read" in line else client).total("frames_sent") / data_frames}
    return probe


def many_reads(lab: Lab) -> Mapping[str, float]:
    with lab.daemon() as daemon:
        roce_perf(lab, daemon, "read_bw -q 10000 -n 5 -s 65536")
        return {"timeouts": daemon.total("timeouts")}


def loss_rows() -> list[Row]:
    return [Row(f"{verb}-{name}", f"{verb.upper()} 64 KiB at {words}", "Gb/s", impaired(verb, flags), lossless,
                at_least(bound))
            for verb, lossless in (("write", WRITE_64K), ("read", READ_64K))
            for name, words, flags, bound in FAULTS[:2]]


def long_path_rows() -> list[Row]:
    rows = [Row("write-delay", "WRITE 64 KiB, one QP, against no delay", "Gb/s", impaired("write", DELAY),
                WRITE_64K, at_least(0.5))]
    return rows + [Row(f"{verb}-delay-{name}", f"{verb.upper()} 64 KiB at {words}", "Gb/s",
                       impaired(verb, (*DELAY, *flags)), impaired(verb, DELAY), at_least(max(bound, 0.65)))
                   for verb in ("write", "read") for name, words, flags, bound in FAULTS]


def limited_path_rows() -> list[Row]:
    """Here perftest's queue holds several round trips of data, so it does not run dry while a loss is mended."""
    return [Row(f"{verb}-10g-{name}", f"{verb.upper()} 64 KiB at {words}", "Gb/s",
                impaired(verb, (*LIMITED, *flags)), impaired(verb, LIMITED), at_least(max(bound, 0.65)))
            for verb in ("write", "read") for name, words, flags, bound in FAULTS]


def overload_rows() -> list[Row]:
    rows = [Row("reads-10000", "READs on 10,000 QPs, on the pair", "timeouts", Figure(many_reads, "timeouts"),
                None, at_most(0))]
    for verb, qps in (("read", 1024), ("write", 2048)):
        probe = on_veth(f"ib_{verb}_bw -q {qps} -n 5 -s 65536", False, qps * 5 * 16)
        rows.append(Row(f"veth-{verb}s-{qps}", f"{verb.upper()}s on {qps:,} QPs, on a veth", "timeouts",
                        Figure(probe, "timeouts"), None, at_most(0)))
    for name, line, frames in (("writes", "ib_write_bw -q 128 -s 65536 -n 5", 10240),
                               ("reads", "ib_read_bw -q 128 -s 65536 -n 5", 10240),
                               ("large-reads", "ib_read_bw -s 4194304 -n 5", 5120)):
        probe = on_veth(line, True, frames)
        rows += [Row(f"slow-{name}", f"{line}, at 100 Mb/s", "of the link", Figure(probe, "share"),
                     None, at_least(0.85)),
                 Row(f"slow-{name}-frames", "frames sent meanwhile", "of those needed", Figure(probe, "frames"),
                     None, at_most(1.1))]
    return rows


PARTS = [Part("loss", "No delay, against no loss", loss_rows()),
         Part("long-path", "A round trip of 1 ms, against that without the fault", long_path_rows()),
         Part("limited-path", "The same path at 10 Gb/s", limited_path_rows()),
         Part("overload", "More work than the path can hold", overload_rows())]
