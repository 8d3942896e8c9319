"""Plants canaries, prints their addresses, and at the end of its input says which were touched."""

import contextlib
import ctypes
import json
import os
import resource
import select
import signal
import socket
import sys

libc = ctypes.CDLL(None)
SIGNALS = {signal.SIGUSR1, signal.SIGIO}


def listen(family: int, kind: int, address: str | tuple[str, int]) -> socket.socket:
    listener = socket.socket(family, kind)
    listener.bind(address)
    if kind == socket.SOCK_STREAM:
        listener.listen()
    return listener


def state() -> dict[str, object]:
    found: dict[str, object] = {
        "limit": resource.getrlimit(resource.RLIMIT_MSGQUEUE),
        "priority": os.getpriority(os.PRIO_PROCESS, 0),
        "scheduler": os.sched_getscheduler(0),
        "signals": signal.sigpending(),
    }
    for folder in ("outside", "granted"):
        for path in [folder, *(f"{folder}/{name}" for name in os.listdir(folder))]:
            # Any change to a file, even to its attributes or link count, moves its ctime.
            seen = os.lstat(path)
            found[path] = (seen.st_mode, seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns)
    return found


for place in ("outside", "granted"):
    os.mkdir(place)
    for name in ("file", "to-remove", "to-rename"):
        with open(f"{place}/{name}", "w") as file:
            file.write("secret")
    with contextlib.suppress(OSError):
        os.setxattr(f"{place}/file", "user.canary", b"secret")

here = os.getcwd()
listeners = {
    "tcp": listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
    "udp": listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
    "stream": listen(socket.AF_UNIX, socket.SOCK_STREAM, f"{here}/stream"),
    "datagram": listen(socket.AF_UNIX, socket.SOCK_DGRAM, f"{here}/datagram"),
    "abstract": listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{here}"),
}
key = int.from_bytes(os.urandom(3), "big") + 1
segment = libc.shmget(key, 4096, 0o3600)
signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
# PR_SET_PTRACER with "any": Yama must not be what stops a tracer.
libc.prctl(0x59616D61, ctypes.c_long(-1))

before = state()
ports = {name: listeners[name].getsockname()[1] for name in ("tcp", "udp")}
print(json.dumps({"folder": here, "pid": os.getpid(), "key": key, **ports}), flush=True)
sys.stdin.read()
libc.shmctl(segment, 0, None)

after = state()
for name in sorted(before.keys() | after.keys()):
    if before.get(name) != after.get(name):
        print(name)
for name, listener in listeners.items():
    if select.select([listener], [], [], 0)[0]:
        print(name)
