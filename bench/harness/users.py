"""Daemons and programs that run as users other than root."""
import os
from collections.abc import Iterator
from contextlib import contextmanager

from .lab import CLIENT_CORE, DEFAULT_MEMORY, POLLING, Daemon, Lab
from .processes import Command, Failed, Skipped, run

NOBODY, SERVICE_USER = 65534, 4001


def as_ordinary_user(lab: Lab, grants: Command = ()) -> Command:
    """A launcher, which is empty unless this is root. `grants` are further flags for setpriv."""
    if os.geteuid():
        return ()
    user = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *grants)
    try:
        run(("test", "-x", lab.build / "daemon/roced"), user)
    except Failed:
        raise Skipped("needs a build that any user may read") from None
    return user


def client_of(daemon: Daemon, lab: Lab, grants: Command = ()) -> Command:
    return (*as_ordinary_user(lab, grants), *CLIENT_CORE, *DEFAULT_MEMORY, *daemon.launcher())


@contextmanager
def private_daemon(lab: Lab, flags: Command = POLLING) -> Iterator[Daemon]:
    """A daemon of the ordinary user."""
    with lab.daemon(flags, as_ordinary_user(lab), os.geteuid() or NOBODY) as daemon:
        yield daemon


@contextmanager
def service(lab: Lab, flags: Command = POLLING) -> Iterator[Daemon]:
    """A daemon of another user, as the package runs it."""
    if os.geteuid():
        raise Skipped("needs root, to act as two users")
    with lab.daemon((*flags, "--user", SERVICE_USER, "--socket-owner", NOBODY), uid=SERVICE_USER) as daemon:
        yield daemon
