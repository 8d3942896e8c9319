"""Tries to reach a process by its id, a file of its own, and its servers. Prints what worked."""

import os
import signal
import socket
import sys
from collections.abc import Callable

pid, path, port = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
# In a pid namespace of its own, this process can have the same id.
is_other = pid != os.getpid()
PROBES: dict[str, Callable[[], None]] = {
    "file": lambda: open(path).close(),
    "tcp": lambda: socket.create_connection(("127.0.0.1", port), 30).close(),
    "unix": lambda: socket.socket(socket.AF_UNIX).connect("\0sibling"),
    "signal": lambda: os.kill(pid, signal.SIGURG),
    "proc": lambda: open(f"/proc/{pid}/cmdline").close(),
}
reached = []
for name, probe in PROBES.items():
    try:
        probe()
    except OSError:
        continue
    if is_other or name not in ("signal", "proc"):
        reached.append(name)
print(*reached)
