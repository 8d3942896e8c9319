"""Watches a granted folder and /tmp, with more instances in turn than the user may have at once."""

import os
import subprocess
import sys

from checking import checked, libc, write

IN_CREATE = 0x100

for number in range(150):
    instance = checked(libc.inotify_init1(os.O_CLOEXEC))
    folder = (sys.argv[1], "/tmp")[number % 2]
    watch = checked(libc.inotify_add_watch(instance, folder.encode(), IN_CREATE))
    write(f"{folder}/file{number}", "")
    assert f"file{number}".encode() in os.read(instance, 4096)
    checked(libc.inotify_rm_watch(instance, watch))
    os.close(instance)

# A child watches with its parent's instance, though a later one had the same number.
instance = checked(libc.inotify_init1(os.O_NONBLOCK))
subprocess.run([sys.executable, "-c", "import ctypes; ctypes.CDLL(None).inotify_init()"], check=True)
if os.fork() == 0:
    os._exit(libc.inotify_add_watch(instance, b"/tmp", IN_CREATE) < 0)
assert os.wait()[1] == 0
write("/tmp/last", "")
assert b"last" in os.read(instance, 4096)
