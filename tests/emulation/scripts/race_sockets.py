"""The host listens at `host` in this folder, at the folder's path as an abstract name, and on a port."""

import errno
import os
import socket
import struct
import sys
import time

from checking import checked, error_of, libc, meanwhile, race, turning

name, port = sys.argv[1], int(sys.argv[2])


def unix(path: str) -> bytes:
    return struct.pack("H", socket.AF_UNIX) + path.encode()


def inet(port: int) -> bytes:
    return struct.pack("H", socket.AF_INET) + struct.pack(">H4B", port, 127, 0, 0, 1)


def listen(address: str) -> socket.socket:
    return socket.create_server(address, family=socket.AF_UNIX)


def race_to(server: socket.socket, length: int, *addresses: bytes) -> None:
    def attempt() -> None:
        with socket.socket(server.family) as client:
            checked(libc.connect(client.fileno(), address, length))
            server.accept()[0].close()

    with turning(*addresses) as address:
        race(attempt)


by_path, by_name, by_port = listen("own"), listen(f"\0{name}-own"), socket.create_server(("", 9))
canaries = [unix("host"), unix(f"\0{name}"), inet(port)]
race_to(by_path, 110, unix("own"), *canaries)
race_to(by_port, 16, inet(9), *canaries)
with listen(f"\0{name[:-1]}!") as alike:
    race_to(alike, len(canaries[1]), unix(f"\0{name[:-1]}!"), *canaries)


def turn_link() -> None:
    for target in ("own", "host"):
        os.symlink(target, "next")
        os.rename("next", "link")


with meanwhile(turn_link):
    race_to(by_path, 110, unix("link"))

# A socket that the kernel has named by itself cannot listen where the host could reach it.
with socket.socket(socket.AF_UNIX) as named:
    named.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    assert named.connect_ex("host") == errno.ECONNREFUSED
    assert error_of(named.listen) == errno.EINVAL
for family in (socket.AF_UNIX, socket.AF_INET):
    assert error_of(lambda: socket.socket(family, socket.SOCK_DGRAM)) == errno.EACCES  # noqa: B023

print("up")
while not os.path.exists("done"):
    time.sleep(0.01)
