"""Python's handlers lack SA_RESTART, and it does not try `stat` or `mkdir` again."""

import errno
import os
import signal

from checking import checked, error_of, libc

seen: list[int] = []
signal.signal(signal.SIGALRM, lambda number, _: seen.append(number))
signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
while len(seen) < 300:
    for _ in range(20):
        os.stat("/usr")
    os.mkdir("/tmp/folder")
    os.rmdir("/tmp/folder")

os.mkfifo("/tmp/fifo")
assert error_of(lambda: checked(libc.open(b"/tmp/fifo", os.O_RDONLY))) == errno.EINTR
signal.setitimer(signal.ITIMER_REAL, 0)
