"""Many QPs, busy or idle."""
import time
from collections.abc import Mapping

from ..lab import Lab
from ..model import Figure, Part, Plot, Row, at_least, at_most
from ..processes import Failed, background
from ..programs import both_on, perftest, perftest_probe
from .pair import SMALL_WRITES, WRITE_8

IDLE_QPS = 50_000
# A thousand messages on each QP at least, so that the first touch of its ring counts for little.
BUSY = {1: WRITE_8} | {
    qps: Figure(perftest_probe(f"ib_write_bw -s 8 -q {qps} -n {max(4_000_000 // qps, 1000)}"), "mpps")
    for qps in (10, 100, 1000, 10_000)}


def idle_qps(lab: Lab) -> Mapping[str, float]:
    """Rings are shared memory, so the daemon's anonymous memory is all that it keeps apart from them."""
    with lab.daemon() as daemon:
        ends = both_on(daemon)
        before = daemon.memory_kib("RssAnon")
        with background((lab.program("idle-qps"), IDLE_QPS // 2, 8), ends.client) as holder:
            holder.await_state(lambda: "ready" in holder.output(), seconds=180)
            if daemon.total("qps") != IDLE_QPS:
                raise Failed(f"the daemon has {daemon.total('qps')} QPs, not {IDLE_QPS}")
            time.sleep(1)  # a QP counts as idle after half a second
            grown = daemon.memory_kib("RssAnon") - before
            beside = perftest(ends, SMALL_WRITES)["mpps"]
    return {"beside": beside, "kib": grown / IDLE_QPS}


PARTS = [
    Part("scale", "Many QPs, against one QP alone", [
        Row("qps-1000", "WRITE 8 B over 1,000 busy QPs", "M/s", BUSY[1000], BUSY[1], at_least(0.75)),
        Row("qps-10000", "WRITE 8 B over 10,000 busy QPs", "M/s", BUSY[10_000], BUSY[1], at_least(0.5)),
        Plot("rate-by-qps", "Message rate by number of busy QPs", "QPs", "Million messages a second",
             {qps: f"{qps:,}" for qps in BUSY}, {"WRITE, 8 B": list(BUSY.values())}),
        Row("idle-qps", "WRITE 8 B on one QP beside 50,000 idle ones", "M/s",
            Figure(idle_qps, "beside"), WRITE_8, at_least(0.95)),
        Row("idle-qp-memory", "daemon memory for an idle QP, apart from rings", "KiB",
            Figure(idle_qps, "kib"), None, at_most(1)),
    ]),
]
