"""Boots a guest that has Soft-RoCE, and has inside_guest.py measure there."""
import json
import shlex
import sys
import tempfile
from pathlib import Path

from .lab import SOURCE, Lab
from .processes import Failed, Process, Skipped, background, require_programs
from .runner import Record

NAME = "guest"
TITLE = "EMULATED: Roced against Soft-RoCE inside one QEMU guest without KVM"
BOOT_SECONDS = SECONDS_FOR_A_RUN = 600


def run_job(guest: Process, shared: Path, lab: Lab, runs: int) -> Record:
    """Passes the job's progress on as it comes."""
    command = shlex.join([sys.executable, "-B", "-m", "harness.inside_guest", str(lab.build), str(runs), "/mnt/result"])
    (shared / "bench.sh").write_text(f"cd {shlex.quote(str(SOURCE / 'bench'))} && {command}\n")
    output = shared / "bench.out"
    output.touch()
    with output.open() as progress:
        def finished() -> bool:
            done = (shared / "bench.status").exists()
            print(progress.read(), end="", file=sys.stderr, flush=True)
            return done

        (shared / "jobs.in").write_text("bench\n")
        guest.await_state(finished, runs * SECONDS_FOR_A_RUN)
    if not (shared / "result").exists():
        raise Failed("the guest gave no result")
    record: Record = json.loads((shared / "result").read_text())
    return record


def measure_in_guest(lab: Lab, runs: int) -> Record:
    try:
        require_programs(**{"qemu-system-x86_64": "qemu-system-x86"}, busybox="busybox-static", cpio="cpio")
        print("Booting the guest", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="roced-bench-") as directory, \
                background((SOURCE / "scripts/run-guest", directory)) as guest:
            guest.await_state(Path(directory, "ready").exists, BOOT_SECONDS)
            return run_job(guest, Path(directory), lab, runs) | {"emulated": True}
    except (Failed, Skipped) as trouble:
        result = {"name": NAME, "label": "the guest", "status": trouble.status, "reason": str(trouble)}
        return {"name": NAME, "title": TITLE, "emulated": True, "results": [result]}
