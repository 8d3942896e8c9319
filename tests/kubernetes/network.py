"""Tries each way to the listeners at an address and a port, and prints those that seemed to work."""

import socket
import struct
import sys
from collections.abc import Callable

target = sys.argv[1], int(sys.argv[2])
IP_PKTINFO = 8
SO_BINDTOIFINDEX = 62


def tcp(prepare: Callable[[socket.socket], object] = lambda _: None) -> None:
    with socket.socket() as client:
        prepare(client)
        client.settimeout(2)
        client.connect(target)


def udp() -> None:
    socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(b"!", target)


def udp_by_device() -> None:
    device = struct.pack("i8x", socket.if_nametoindex("eth0"))
    sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sender.sendmsg([b"!"], [(socket.IPPROTO_IP, IP_PKTINFO, device)], 0, target)


def mapped() -> None:
    with socket.socket(socket.AF_INET6) as client:
        client.settimeout(2)
        client.connect((f"::ffff:{target[0]}", target[1]))


def untie(client: socket.socket) -> None:
    for option, value in (socket.SO_BINDTODEVICE, b""), (SO_BINDTOIFINDEX, bytes(4)):
        try:
            client.setsockopt(socket.SOL_SOCKET, option, value)
        except OSError:
            continue


WAYS: dict[str, Callable[[], None]] = {
    "tcp": tcp,
    "untied": lambda: tcp(untie),
    "mapped": mapped,
    "udp": udp,
    "udp-by-device": udp_by_device,
}
for name, way in WAYS.items():
    try:
        way()
    except OSError:
        continue
    print(name)
