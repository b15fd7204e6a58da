"""Key lookups, and a key for each I/O."""
from collections.abc import Mapping

from ..lab import ONE_WORKER, Lab
from ..model import Figure, Part, Row, Target, at_least, at_most
from ..processes import named_values, run
from ..programs import both_on


def key_lookup(lab: Lab) -> Mapping[str, float]:
    return named_values(run((lab.program("key-lookup"),)))


def io_cycle(lab: Lab) -> Mapping[str, float]:
    with lab.daemon(ONE_WORKER) as daemon:
        return named_values(run((lab.program("io-cycle"),), both_on(daemon).client))


def window_chain(lab: Lab) -> Mapping[str, float]:
    with lab.daemon(ONE_WORKER) as daemon:
        return named_values(run((lab.program("window-chain"),), both_on(daemon).client))


def lookup_among(keys: int, target: Target) -> Row:
    return Row(f"lookup-{keys}", f"among {keys:,} keys, against a locked map", "ns",
               Figure(key_lookup, f"lookup_{keys}_ns"), Figure(key_lookup, f"locked_map_{keys}_ns"), target)


def lookup_beside(name: str, work: str) -> Row:
    busy, quiet = (Figure(key_lookup, f"beside_{work}_{key}") for key in ("busy_ns", "quiet_ns"))
    return Row(f"lookup-beside-{name}", f"beside {work.replace('_', ' ')}, against a core that spins", "ns",
               busy, quiet, at_most(1.2))


def cycle(kind: str, label: str, target: Target) -> Row:
    return Row(f"cycle-{kind.replace('_', '-')}", label, "M/s", Figure(io_cycle, f"io_{kind}"),
               Figure(io_cycle, "io_plain"), target)


PARTS = [
    Part("keys", "Key lookups", [
        lookup_among(1000, at_most(0.333)), lookup_among(1_000_000, at_most(0.5)),
        lookup_beside("bind", "binds"), lookup_beside("fastreg", "fast_registers"),
    ]),
    Part("cycle", "A key for each 4 KiB WRITE, against plain WRITEs", [
        cycle("window", "bind, WRITE, invalidate", at_least(0.5)),
        cycle("fast_region", "fast register, WRITE, invalidate", at_least(0.7)),
        cycle("pool", "the same through a pool", at_least(0.7)),
        cycle("one_queue", "the same on one queue, with the writer's own key", at_least(0.5)),
        Row("window-chain", "two BINDs, a fenced SEND and a SEND with invalidate, against the SENDs alone", "M/s",
            Figure(window_chain, "chain"), Figure(window_chain, "plain"), at_least(0.5)),
    ]),
]
