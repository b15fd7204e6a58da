"""One QP on the pair."""
from collections.abc import Mapping

from ..lab import ONE_WORKER, Lab
from ..model import Figure, Part, Row, at_least, at_most
from ..processes import named_values, run
from ..programs import both_on, perftest_probe, roce_perf_probe, yardstick

LARGE_WRITES, SMALL_WRITES = "ib_write_bw -s 65536 -n 30000", "ib_write_bw -s 8 -n 4000000"

GBPS_4096, MPPS_8 = Figure(yardstick, "gbps_4096"), Figure(yardstick, "mpps_8")
WRITE_64K, WRITE_8 = Figure(perftest_probe(LARGE_WRITES), "gbps"), Figure(perftest_probe(SMALL_WRITES), "mpps")
READ_64K = Figure(perftest_probe("ib_read_bw -s 65536 -n 30000"), "gbps")
READ_LATENCY = Figure(perftest_probe("ib_read_lat -s 8 -n 100000"), "typical_us")
ROUND_TRIP = Figure(yardstick, "round_trip_us")


def read_beside_bulk(lab: Lab) -> Mapping[str, float]:
    with lab.daemon() as daemon:
        return named_values(run((lab.program("read-beside-bulk"), 500), both_on(daemon).client))


def latency_rows(verb: str) -> list[Row]:
    probe = roce_perf_probe(f"{verb}_lat -s 8 -n 100000")
    median = Figure(probe, "p50_us")
    return [Row(f"{verb}-p50", f"{verb.upper()} 8 B in roce-perf, the median", "us", median, ROUND_TRIP, at_most(3)),
            *(Row(f"{verb}-{name}", f"its {name}, against that median", "us", Figure(probe, key), median,
                  at_most(bound))
              for name, key, bound in (("p99", "p99_us", 3), ("p99.9", "p99_9_us", 15)))]


def beyond_cache(mtu: int) -> Figure:
    return Figure(roce_perf_probe(f"write_bw -s {128 << 20} -n 8 -m {mtu}"), "bw_average_gbps")


PARTS = [
    Part("link", "One QP, against the yardstick", [
        Row("write-64k", "ib_write_bw -s 65536", "Gb/s", WRITE_64K, GBPS_4096, at_least(0.9)),
        Row("write-64k-1024", "the same at a RoCE MTU of 1024, against 4096", "Gb/s",
            Figure(perftest_probe(f"{LARGE_WRITES} -m 1024"), "gbps"), WRITE_64K, at_least(0.7)),
        Row("write-large", "WRITE 128 MiB, which no cache holds, against 64 KiB", "Gb/s", beyond_cache(4096), WRITE_64K,
            at_least(0.6)),
        Row("write-large-1024", "the same at a RoCE MTU of 1024", "Gb/s", beyond_cache(1024), WRITE_64K,
            at_least(0.42)),
        Row("read-64k", "ib_read_bw -s 65536", "Gb/s", READ_64K, GBPS_4096, at_least(0.9)),
        Row("send-64k", "SEND 64 KiB in roce-perf", "Gb/s",
            Figure(roce_perf_probe("send_bw -s 65536 -n 30000"), "bw_average_gbps"), GBPS_4096, at_least(0.9)),
        Row("send-64k-stock", "ib_send_bw -s 65536, both ends on one core", "Gb/s",
            Figure(perftest_probe("ib_send_bw -s 65536 -n 20000"), "gbps"), GBPS_4096, at_least(0.9)),
        Row("write-8", "ib_write_bw -s 8", "M/s", WRITE_8, MPPS_8, at_least(0.6)),
        Row("read-8", "ib_read_bw -s 8", "M/s",
            Figure(perftest_probe("ib_read_bw -s 8 -n 2500000"), "mpps"), MPPS_8, at_least(0.4)),
        Row("fetch-add", "ib_atomic_bw -A FETCH_AND_ADD", "M/s",
            Figure(perftest_probe("ib_atomic_bw -A FETCH_AND_ADD -n 2500000"), "mpps"), MPPS_8, at_least(0.4)),
    ]),
    Part("latency", "Latency, against the yardstick's round trip; WRITE and SEND go one way", [
        Row("read-lat", "ib_read_lat -s 8, typical", "us", READ_LATENCY, ROUND_TRIP, at_most(3)),
        Row("read-beside-bulk", "8 B READ beside bulk, p99, against 128 frames", "us",
            Figure(read_beside_bulk, "p99_us"), Figure(yardstick, "128_frames_us"), at_most(1)),
        Row("bulk-beside-read", "the bulk QP meanwhile, against the yardstick", "Gb/s",
            Figure(read_beside_bulk, "bulk_gbps"), GBPS_4096, at_least(0.9)),
        *latency_rows("write"), *latency_rows("send"), *latency_rows("read"),
    ]),
    Part("modes", "The default idle mode, against --idle poll", [
        Row("sleep-64k", "WRITE 64 KiB in the default idle mode", "Gb/s",
            Figure(perftest_probe(LARGE_WRITES, ONE_WORKER), "gbps"), WRITE_64K, at_least(0.95)),
        Row("sleep-8", "WRITE 8 B in the default idle mode", "M/s",
            Figure(perftest_probe(SMALL_WRITES, ONE_WORKER), "mpps"), WRITE_8, at_least(0.95)),
    ]),
]
