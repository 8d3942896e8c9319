"""Reads what `ps`, runtimes and test runners do."""

import os
import subprocess
import threading

from checking import libc, read

child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
assert {str(os.getpid()), str(child.pid)} <= set(os.listdir("/proc"))
assert read(f"/proc/{child.pid}/stat").split()[3] == str(os.getpid())
assert "main.py" in read("/proc/self/cmdline") and "libc" in read("/proc/self/maps")
assert {"0", "1", "2"} <= set(os.listdir("/proc/self/fd"))
own = os.open(f"/proc/{os.getpid()}", os.O_RDONLY)
assert b"VmRSS" in os.read(os.open("status", os.O_RDONLY, dir_fd=own), 4096)
child.communicate()
assert str(child.pid) not in os.listdir("/proc")

ids: list[str] = []
thread = threading.Thread(target=lambda: ids.append(read("/proc/thread-self/stat").split()[0]))
thread.start()
thread.join()
assert ids == [str(thread.native_id)]

assert "MemTotal" in read("/proc/meminfo") and "processor" in read("/proc/cpuinfo")
assert libc.get_nprocs_conf() >= len(os.sched_getaffinity(0))

# A program that looks for its limits finds none, and no file that it cannot read.
assert read("/proc/self/cgroup") and not os.path.exists("/sys/fs/cgroup")
