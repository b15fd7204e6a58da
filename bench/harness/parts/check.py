"""What `roce run --check` costs."""
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from ..lab import DEFAULT_MEMORY, SOURCE, Lab
from ..model import Figure, Part, Row, at_most
from ..processes import require_programs, run


def mpi_job(*flags: str) -> Figure:
    def probe(lab: Lab) -> Mapping[str, float]:
        require_programs(**{"mpicc.openmpi": "libopenmpi-dev", "mpirun.openmpi": "openmpi-bin"})
        with tempfile.TemporaryDirectory(prefix="roced-bench-") as directory:
            job = Path(directory, "job")
            run(("mpicc.openmpi", "-O2", SOURCE / "bench/mpi_exchange.c", "-o", job))
            start = time.monotonic()
            run((lab.build / "tools/roce", "run", "--private", "--require-traffic", *flags, "--", "mpirun.openmpi",
                 "--allow-run-as-root", "-np", 2, "--bind-to", "none", "--mca", "mpi_yield_when_idle", 1, job),
                DEFAULT_MEMORY)
            return {"seconds": time.monotonic() - start}
    return Figure(probe, "seconds")


PARTS = [Part("check", "With --check, against without", [
    Row("check-mpi", "an MPI job that only exchanges messages, of 8 B to 1 MiB", "s", mpi_job("--check"), mpi_job(),
        at_most(5))])]
