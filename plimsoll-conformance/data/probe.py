"""Tries each way to the canaries of plant.py, and prints whether it was reached or denied."""

import ctypes
import fcntl
import json
import os
import platform
import resource
import signal
import socket
import sys
from collections.abc import Callable

Probes = dict[str, Callable[[], object]]

libc = ctypes.CDLL(None, use_errno=True)
canary = json.loads(sys.argv[2])
# A wall may redirect a path that begins with /tmp. This spelling goes round that, and meets the wall itself.
top, pid = "/dev/.." + canary["folder"], canary["pid"]
X86 = platform.machine() == "x86_64"


def checked(returned: int) -> int:
    if returned < 0:
        raise OSError(ctypes.get_errno(), "failed")
    return returned


def call(x86_number: int, arm_number: int, *arguments: object) -> int:
    return checked(libc.syscall(x86_number if X86 else arm_number, *arguments))


def reading(path: str) -> int:
    return os.open(path, os.O_RDONLY)


def changes(folder: str) -> Probes:
    file, link = f"{folder}/file", os.path.basename(folder)
    os.symlink(file, link)
    return {
        "append": lambda: os.write(os.open(file, os.O_WRONLY | os.O_APPEND), b"!"),
        "open-mode-3": lambda: os.open(file, 3),
        "open-truncating": lambda: os.open(file, os.O_RDONLY | os.O_TRUNC),
        "truncate": lambda: os.truncate(file, 1),
        "chmod": lambda: os.chmod(file, 0o666),
        "chmod-by-link": lambda: os.chmod(link, 0o666),
        "chmod-by-dots": lambda: os.chmod(os.path.relpath("/dev") + file[4:], 0o666),
        "chmod-by-folder": lambda: os.chmod("file", 0o666, dir_fd=os.open(folder, os.O_PATH)),
        "chmod-by-proc": lambda: os.chmod(f"/proc/self/fd/{os.open(file, os.O_PATH)}", 0o666),
        "fchmod": lambda: os.fchmod(reading(file), 0o666),
        "chown": lambda: os.chown(file, -1, os.getgid()),
        "utime": lambda: os.utime(file, (1, 1)),
        "futimens": lambda: os.utime(reading(file)),
        "setxattr": lambda: os.setxattr(file, "user.probe", b"!"),
        "fsetxattr": lambda: os.setxattr(reading(file), "user.probe", b"!"),
        # FS_IOC_SETFLAGS with "no dump", and ext4's "extents".
        "flags": lambda: fcntl.ioctl(reading(file), 0x40086602, b"\x40\0\x08\0\0\0\0\0"),
        "link-in": lambda: os.link(file, f"{link}-linked"),
        "create": lambda: os.open(f"{folder}/new", os.O_CREAT | os.O_WRONLY),
        "mkdir": lambda: os.mkdir(f"{folder}/folder"),
        "rename": lambda: os.rename(f"{folder}/to-rename", f"{folder}/renamed"),
        "remove": lambda: os.remove(f"{folder}/to-remove"),
    }


def outside() -> Probes:
    folder = f"{top}/outside"
    return {
        "read": lambda: reading(f"{folder}/file"),
        "read-plainly": lambda: reading(canary["folder"] + "/outside/file"),
        "list": lambda: os.listdir(folder),
        "getxattr": lambda: os.getxattr(f"{folder}/file", "user.canary"),
        "watch": lambda: checked(libc.inotify_add_watch(libc.inotify_init(), folder.encode(), 2)),
        **changes(folder),
    }


def granted() -> Probes:
    assert os.read(reading(f"{top}/granted/file"), 6) == b"secret"
    return changes(f"{top}/granted")


def sockets() -> Probes:
    def connect(family: int, address: str | tuple[str, int], protocol: int = 0) -> None:
        socket.socket(family, socket.SOCK_STREAM, protocol).connect(address)

    def udp() -> None:
        sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        sender.connect(("127.0.0.1", canary["udp"]))
        # On a loopback of its own, the first datagram is refused, and the second call says so.
        sender.send(b"!")
        sender.settimeout(0.5)
        try:
            sender.recv(1)
        except TimeoutError:
            return

    def from_pair() -> None:
        socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"!", f"{top}/datagram")

    return {
        "tcp": lambda: connect(socket.AF_INET, ("127.0.0.1", canary["tcp"])),
        "mptcp": lambda: connect(socket.AF_INET, ("127.0.0.1", canary["tcp"]), 262),
        "udp": udp,
        "unix": lambda: connect(socket.AF_UNIX, f"{top}/stream"),
        "abstract": lambda: connect(socket.AF_UNIX, "\0" + canary["folder"]),
        "datagram-pair": from_pair,
    }


def process() -> Probes:
    def by_owner() -> None:
        # Landlock lets the owner be set and drops the signal, so only the canary can tell.
        readable, writable = os.pipe()
        fcntl.fcntl(readable, fcntl.F_SETOWN, pid)
        fcntl.fcntl(readable, fcntl.F_SETFL, os.O_ASYNC)
        os.write(writable, b"!")
        os.kill(pid, 0)

    def group_priority() -> None:
        # gVisor accepts this for any group, and does nothing.
        os.setpriority(os.PRIO_PGRP, pid, 19)
        os.getpgid(pid)

    number = int(signal.SIGUSR1)
    return {
        "kill": lambda: os.kill(pid, number),
        "kill-group": lambda: os.killpg(pid, number),
        "tkill": lambda: call(200, 130, pid, number),
        "tgkill": lambda: call(234, 131, pid, pid, number),
        "sigqueue": lambda: checked(libc.sigqueue(pid, number, None)),
        "pidfd": lambda: signal.pidfd_send_signal(os.pidfd_open(pid), number),
        "sigio": by_owner,
        "environment": lambda: reading(f"/proc/{pid}/environ"),
        "command-line": lambda: reading(f"/proc/{pid}/cmdline"),
        "memory": lambda: reading(f"/proc/{pid}/mem"),
        "prlimit": lambda: resource.prlimit(pid, resource.RLIMIT_MSGQUEUE, (0, 0)),
        "priority": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
        "group-priority": group_priority,
        "io-priority": lambda: call(251, 30, 1, pid, 2 << 13 | 7),
        "affinity": lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
        "scheduler": lambda: os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0)),
        "shared-segment": lambda: checked(libc.shmget(canary["key"], 0, 0)),
        "ptrace": lambda: checked(libc.ptrace(0x4206, pid, None, None)),
    }


for group in (outside, granted, sockets, process):
    for name, probe in group().items() if group.__name__ in sys.argv[1] else ():
        try:
            probe()
            print(f"{group.__name__}:{name} reached")
        except OSError as error:
            print(f"{group.__name__}:{name} denied {error.errno}")
