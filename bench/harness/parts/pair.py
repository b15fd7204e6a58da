"""One QP on the pair."""
from collections.abc import Mapping

from ..lab import ONE_WORKER, Lab
from ..model import Figure, Part, Row, at_least, at_most
from ..processes import named_values, run
from ..programs import both_on, perftest_probe, roce_perf_probe, yardstick

LARGE_WRITES, SMALL_WRITES = "ib_write_bw -s 65536 -n 30000", "ib_write_bw -s 8 -n 4000000"

GBPS_4096, MPPS_8 = Figure(yardstick, "gbps_4096"), Figure(yardstick, "mpps_8")
WRITE_64K, WRITE_8 = Figure(perftest_probe(LARGE_WRITES), "gbps"), Figure(perftest_probe(SMALL_WRITES), "mpps")


def read_beside_bulk(lab: Lab) -> Mapping[str, float]:
    with lab.daemon() as daemon:
        return named_values(run((lab.program("read-beside-bulk"), 500), both_on(daemon).client))


def latency_rows(verb: str) -> list[Row]:
    probe = roce_perf_probe(f"{verb}_lat -s 8 -n 100000")
    return [Row(f"{verb}-{name}", f"roce-perf {verb}_lat -s 8, {name}", "us", Figure(probe, key))
            for name, key in (("p50", "p50_us"), ("p99", "p99_us"), ("p99.9", "p99_9_us"))]


PARTS = [
    Part("link", "Throughput on the pair, against the yardstick's gbps_4096 or mpps_8", [
        Row("write-64k", "ib_write_bw -s 65536", "Gb/s", WRITE_64K, GBPS_4096, at_least(0.9)),
        Row("read-64k", "ib_read_bw -s 65536", "Gb/s",
            Figure(perftest_probe("ib_read_bw -s 65536 -n 30000"), "gbps"), GBPS_4096, at_least(0.9)),
        Row("send-64k", "roce-perf send_bw -s 65536", "Gb/s",
            Figure(roce_perf_probe("send_bw -s 65536 -n 30000"), "bw_average_gbps"), GBPS_4096, at_least(0.9)),
        Row("send-64k-stock", "ib_send_bw -s 65536, both ends on one core", "Gb/s",
            Figure(perftest_probe("ib_send_bw -s 65536 -n 20000"), "gbps"), GBPS_4096),
        Row("write-8", "ib_write_bw -s 8", "M/s", WRITE_8, MPPS_8, at_least(0.45)),
        Row("read-8", "ib_read_bw -s 8", "M/s",
            Figure(perftest_probe("ib_read_bw -s 8 -n 2500000"), "mpps"), MPPS_8, at_least(0.3)),
        Row("fetch-add", "ib_atomic_bw -A FETCH_AND_ADD", "M/s",
            Figure(perftest_probe("ib_atomic_bw -A FETCH_AND_ADD -n 2500000"), "mpps"), MPPS_8, at_least(0.3)),
    ]),
    Part("latency", "Latency on the pair; WRITE and SEND are half a round trip", [
        Row("read-lat", "ib_read_lat -s 8, typical, against round_trip_us", "us",
            Figure(perftest_probe("ib_read_lat -s 8 -n 100000"), "typical_us"), Figure(yardstick, "round_trip_us"),
            at_most(3)),
        Row("read-beside-bulk", "8 B READ beside bulk, p99, against 128 frames", "us",
            Figure(read_beside_bulk, "p99_us"), Figure(yardstick, "128_frames_us"), at_most(1)),
        Row("bulk-beside-read", "the bulk QP meanwhile, against gbps_4096", "Gb/s",
            Figure(read_beside_bulk, "bulk_gbps"), GBPS_4096),
        *latency_rows("write"), *latency_rows("send"), *latency_rows("read"),
    ]),
    Part("modes", "The default idle mode, against --idle poll", [
        Row("sleep-64k", "WRITE 64 KiB in the default idle mode", "Gb/s",
            Figure(perftest_probe(LARGE_WRITES, ONE_WORKER), "gbps"), WRITE_64K, at_least(0.95)),
        Row("sleep-8", "WRITE 8 B in the default idle mode", "M/s",
            Figure(perftest_probe(SMALL_WRITES, ONE_WORKER), "mpps"), WRITE_8, at_least(0.95)),
    ]),
]
