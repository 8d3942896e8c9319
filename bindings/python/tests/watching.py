"""Looks at the host from outside the package."""

import contextlib
import os
import random
import time
from pathlib import Path


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"it did not happen within {seconds} s"
        time.sleep(0.01)


def of_each_process(name):
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            yield (folder / name).read_bytes()


class Marker:
    """A long sleep that can be told from every other process."""

    def __init__(self):
        self.argv = ["sleep", f"600.{random.randrange(10**12)}"]

    def is_running(self):
        return "".join(f"{word}\0" for word in self.argv).encode() in of_each_process("cmdline")

    def started(self):
        until(self.is_running)

    def ended(self):
        until(lambda: not self.is_running())


def holdings():
    """This process's file descriptors and children, including those that have not been reaped."""
    own = str(os.getpid()).encode()
    parents = [stat.rpartition(b")")[2].split()[1] for stat in of_each_process("stat") if stat]
    return {"descriptors": len(os.listdir("/proc/self/fd")), "children": parents.count(own)}


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
