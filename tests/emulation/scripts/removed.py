"""Holds a handle on a hidden file, whose folder the host then moves and removes."""

import errno
import os
import sys

from checking import error_of, write

# The broker shows a hidden path as missing, and leaves a link to the kernel.
os.symlink("hidden/file", "link")
hidden = os.open("link", os.O_PATH)
write("own", "")
own = os.open("own", os.O_PATH)
os.remove("own")
os.close(os.open(f"/proc/self/fd/{own}", os.O_RDONLY))
print("held", flush=True)
sys.stdin.read()

os.mkdir("old")
assert error_of(lambda: os.open(f"/proc/self/fd/{hidden}", os.O_RDONLY)) == errno.EACCES
