"""A terminal counts for as long as either of its ends is open."""

import errno
import os

from checking import error_of

slaves: list[int] = []


def keep_slave() -> None:
    master, slave = os.openpty()
    os.close(master)
    slaves.append(slave)


for _ in range(3):
    errors = [error_of(keep_slave) for _ in range(70)]
    assert errors[:60] == [None] * 60 and errors[64:] == [errno.ENOSPC] * 6, errors
    while slaves:
        os.close(slaves.pop())
