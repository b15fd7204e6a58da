"""The memory that ordinary programs have, against the mapped path."""
import os
import resource
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from ..lab import ONE_WORKER, POLLING, Daemon, Lab
from ..model import Figure, Part, Probe, Row, at_least, at_most
from ..processes import Command, Skipped, named_values, run
from ..programs import Ends, perftest
from ..users import client_of, private_daemon, service
from .pair import READ_LATENCY, WRITE_8, WRITE_64K

Start = Callable[[Lab, Command], AbstractContextManager[Daemon]]
MILLISECONDS = 300
MAY_LOCK: Command = ("--inh-caps=+ipc_lock", "--ambient-caps=+ipc_lock")
MEMORIES = {"threaded": "private pages, with threads", "malloc": "1,000 bytes from malloc", "shm": "a /dev/shm file",
            "memfd": "a memfd", "hugetlb": "hugetlbfs"}
VERBS = {"write": "WRITEs", "fresh-write": "WRITEs of fresh data", "read": "READs", "send": "SENDs"}
# Memory, verb, bytes and target.
TRAFFIC = [
    ("threaded", "fresh-write", 65536, 0.7), ("threaded", "write", 65536, 0.7), ("threaded", "read", 65536, 0.55),
    ("threaded", "write", 8, 0.6), ("malloc", "write", 8, 0.6), ("threaded", "read", 8, 0.6),
    ("threaded", "send", 200, 0.7), ("malloc", "send", 200, 0.7),
    ("shm", "write", 4096, 0.9), ("memfd", "write", 4096, 0.9), ("hugetlb", "write", 4096, 0.9),
]
# Name, command line, unit, the same on mapped memory, and target.
STOCK = [
    ("write-64k", "ib_write_bw -s 65536 -n 20000", "Gb/s", WRITE_64K, at_least(0.55)),
    ("write-8", "ib_write_bw -s 8 -n 2500000", "M/s", WRITE_8, at_least(0.6)),
    ("read-lat", "ib_read_lat -s 8 -n 30000", "us", READ_LATENCY, at_most(10)),
]


def require_huge_pages() -> None:
    if sum(int(Path(f"/proc/sys/vm/nr_{kind}hugepages").read_text()) for kind in ("", "overcommit_")) < 2:
        raise Skipped("needs two huge pages; raise vm.nr_overcommit_hugepages")


@cache
def traffic(start: Start, memory: str, verb: str, size: int) -> Probe:
    def probe(lab: Lab) -> Mapping[str, float]:
        if memory == "hugetlb":
            require_huge_pages()
        with start(lab, POLLING) as daemon:
            command = (lab.program("memory-paths"), memory, verb, size, MILLISECONDS)
            return named_values(run(command, client_of(daemon, lab)))
    return probe


@cache
def registering(start: Start, mebibytes: int) -> Probe:
    def probe(lab: Lab) -> Mapping[str, float]:
        if os.geteuid() and 0 <= resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] < 2 * mebibytes << 20:
            raise Skipped(f"needs root, or a `ulimit -l` of {2 * mebibytes} MiB")
        with start(lab, ONE_WORKER) as daemon:
            client = client_of(daemon, lab, MAY_LOCK)
            return named_values(run((lab.program("register-cost"), mebibytes), client))
    return probe


def stock(start: Start, line: str) -> Probe:
    def probe(lab: Lab) -> Mapping[str, float]:
        with start(lab, POLLING) as daemon:
            launcher = client_of(daemon, lab)
            return perftest(Ends(launcher, launcher), line)
    return probe


def rows(start: Start, prefix: str) -> list[Row]:
    made = []
    for memory, verb, size, bound in TRAFFIC:
        name, words, unit, key = ((f"{size >> 10}k", f"{size >> 10} KiB", "Gb/s", "gbps") if size >= 1024 else
                                  (f"{size}", f"{size} B", "M/s", "mpps"))
        made.append(Row(f"{prefix}{memory}-{verb}-{name}", f"{words} {VERBS[verb]}, {MEMORIES[memory]}", unit,
                        Figure(traffic(start, memory, verb, size), key),
                        Figure(traffic(private_daemon, "mapped", verb, size), key),
                        at_least(bound)))
    for name, line, unit, mapped, target in STOCK:
        made.append(Row(f"{prefix}stock-{name}", line.split(" -n")[0], unit, Figure(stock(start, line), mapped.key),
                        mapped, target))
    for name, words, mebibytes in (("256m", "256 MiB", 256), ("1g", "1 GiB", 1024)):
        probe = registering(start, mebibytes)
        made += [Row(f"{prefix}register-{name}", f"register and deregister {words}, against mlock", "ms",
                     Figure(probe, "register_ms"), Figure(probe, "lock_ms"), at_most(1)),
                 Row(f"{prefix}peak-{name}", "peak memory meanwhile, beyond the region", "MiB",
                     Figure(probe, "extra_mib"), None, at_most(64))]
    return made


PARTS = [
    Part("memory", "An ordinary user's memory on a private daemon, against mapped memory",
         rows(private_daemon, "")),
    Part("service", "An ordinary user's memory on a daemon of another user, against mapped memory",
         rows(service, "svc-")),
]
