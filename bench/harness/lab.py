"""A build of Roced, and daemons started from it."""
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .processes import Command, Process, background, run

SOURCE = Path(__file__).resolve().parents[2]
# Programs run on core 0, and the worker on core 1, where the yardstick runs too.
CLIENT_CORE: Command = ("taskset", "-c", 0)
WORKER_CORE: Command = ("taskset", "-c", 1)
DEFAULT_MEMORY: Command = ("env", "-u", "ROCED_MEMORY")
ONE_WORKER: Command = ("--cores", 1)
POLLING: Command = (*ONE_WORKER, "--idle", "poll")


@dataclass(frozen=True)
class Daemon:
    process: Process
    roce: Command

    def launcher(self) -> Command:
        return (*self.roce, "run", "--")

    def status(self) -> Any:
        return json.loads(run((*self.roce, "status", "--json")))

    def total(self, counter: str) -> int:
        return sum(worker[counter] for worker in self.status()["workers"])

    def impair(self, *flags: str | float) -> None:
        for device in ("roced0", "roced1"):
            run((*self.roce, "fault", "set", device, *flags))

    def memory_kib(self, field: str) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"\n{field}:")[1].split()[0])

    def processor_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Lab:
    build: Path

    def program(self, name: str) -> Path:
        return self.build / "bench" / name

    @contextmanager
    def daemon(self, flags: Command = POLLING, launcher: Command = (), uid: int = -1) -> Iterator[Daemon]:
        """`uid` is the user that the launcher changes to, if it does."""
        with tempfile.TemporaryDirectory(prefix="roced-bench-") as directory:
            os.chown(directory, uid, -1)
            os.chmod(directory, 0o755)  # the socket's own mode decides who may connect
            socket = ("--socket", f"{directory}/roced.sock")
            with background((self.build / "daemon/roced", *socket, *flags), launcher) as process:
                process.await_state(lambda: "ready: " in process.output())
                yield Daemon(process, (self.build / "tools/roce", *socket))
