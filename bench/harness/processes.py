"""Child processes that cannot outlive their use."""
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

Command = Sequence[str | Path | int | float]
TIMEOUT_SECONDS = 60


class Failed(Exception):
    """A measurement went wrong."""
    status = "failed"


class Skipped(Exception):
    """A measurement cannot be made here."""
    status = "skipped"


def require_programs(**packages: str) -> None:
    for program, package in packages.items():
        if not shutil.which(program):
            raise Skipped(f"needs {program}, from the package {package}")


class Process:
    def __init__(self, name: str, child: "subprocess.Popen[bytes]", log: Path) -> None:
        self.name, self.pid, self._child, self._log = name, child.pid, child, log

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def failure(self, what: str) -> Failed:
        lines = [line.strip() for line in self.output().splitlines() if re.search(r"\w", line)]
        return Failed(f"{self.name} {what}: {' | '.join(lines[-3:])}")

    def await_state(self, reached: Callable[[], bool], seconds: float = TIMEOUT_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while not reached():
            if self._child.poll() is not None or time.monotonic() > deadline:
                raise self.failure("did not become ready")
            time.sleep(0.005)

    def finish(self) -> str:
        """Ends its input, waits for it to succeed, and gives what it printed."""
        try:
            self._child.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not finish in {TIMEOUT_SECONDS} s") from None
        if self._child.returncode != 0:
            raise self.failure(f"ended with status {self._child.returncode}")
        return self.output()


@contextmanager
def background(command: Command, launcher: Command = ()) -> Iterator[Process]:
    """A launcher, such as taskset, must exec the command."""
    words = [str(word) for word in ("setpriv", "--pdeathsig", "TERM", *launcher, *command)]
    with tempfile.NamedTemporaryFile(prefix="roced-bench-") as log, \
            subprocess.Popen(words, stdin=subprocess.PIPE, stdout=log, stderr=log) as child:
        try:
            yield Process(Path(str(command[0])).name, child, Path(log.name))
        finally:
            child.terminate()
            try:
                child.wait(10)
            except subprocess.TimeoutExpired:
                child.kill()


def run(command: Command, launcher: Command = ()) -> str:
    with background(command, launcher) as process:
        return process.finish()


def named_values(output: str) -> dict[str, float]:
    """Reads lines of the form "name value"."""
    return {name: float(value) for name, value in re.findall(r"^(\w+) ([\d.]+)$", output, re.MULTILINE)}
