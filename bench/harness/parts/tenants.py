"""How two users share a link."""
import os
from collections.abc import Mapping

from ..lab import CLIENT_CORE, POLLING, Lab
from ..model import Figure, Part, Row, at_least
from ..processes import Skipped, named_values, run


def share_row(verb: str, memory: str, mode: str) -> Row:
    def probe(lab: Lab) -> Mapping[str, float]:
        if os.geteuid():
            raise Skipped("needs root, to act as two users")
        with lab.daemon((*POLLING, "--socket-mode", "666")) as daemon:
            launcher = (*CLIENT_CORE, "env", f"ROCED_MEMORY={mode}", *daemon.launcher())
            return named_values(run((lab.program("two-users"), verb, 2000), launcher))
    return Row(f"share-{verb}-{memory}", f"{verb.upper()} 64 KiB, {memory} memory", "Gb/s", Figure(probe, "one_gbps"),
               Figure(probe, "many_gbps"), at_least(0.8))


PARTS = [
    Part("tenants", "A user with one QP, against a user with 32 on the same link",
         [share_row(verb, memory, mode) for memory, mode in (("mapped", "move"), ("ordinary", "auto"))
          for verb in ("write", "read")]),
]
