"""The arguments are a process of the host's, and its terminal."""

import errno
import os
import sys

from checking import checked, error_of, libc, race, read, turning

canary, terminal = sys.argv[1:]
assert os.listdir("/proc") and {*os.listdir("/proc")} == {"self", str(os.getpid())}
for process in (canary, os.getppid(), f"self/../{canary}", f"self/task/../../{canary}"):
    for entry in ("cmdline", "environ", "maps", "status", "fd", "mem"):
        assert error_of(lambda: os.open(f"/proc/{process}/{entry}", os.O_RDONLY)), (process, entry)  # noqa: B023
for entry in (f"self/task/{canary}/cmdline", "self/mountinfo", "self/net/tcp", "self/mem", "cmdline", "kallsyms"):
    assert error_of(lambda: read(f"/proc/{entry}")), entry  # noqa: B023
assert error_of(lambda: os.open("/proc/self/oom_score_adj", os.O_WRONLY)) == errno.EACCES


def read_own() -> None:
    descriptor = checked(libc.open(path, os.O_RDONLY))
    assert os.read(descriptor, 99).split()[0] == b"%d" % os.getpid()
    os.close(descriptor)


def open_own() -> None:
    descriptor = checked(libc.open(path, os.O_RDWR | os.O_NOCTTY))
    assert os.ttyname(descriptor) == own
    os.close(descriptor)


with turning(b"/proc/self/stat", f"/proc/{canary}/stat".encode()) as path:
    race(read_own)
master, slave = os.openpty()
own = os.ttyname(slave)
with turning(own.encode(), terminal.encode()) as path:
    race(open_own)

# The number may be the user's next terminal.
os.close(master)
os.close(slave)
assert error_of(lambda: os.open(own, os.O_RDWR | os.O_NOCTTY))
opened = [error_of(os.openpty) for _ in range(65)]
assert opened[:64] == [None] * 64 and opened[64]
