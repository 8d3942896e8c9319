"""Servers and clients, over TCP and UNIX sockets."""

import asyncio
import errno
import os
import socket
import stat

from checking import error_of


def talk(server: socket.socket, family: int, address: "socket._Address") -> list["socket._Address"]:
    """The client's own address and its peer's, as the server sees them."""
    with socket.socket(family) as client:
        client.connect(address)
        accepted, origin = server.accept()
        client.sendall(b"ping")
        assert accepted.recv(4) == b"ping" and accepted.getpeername() == origin
        assert client.getpeername()[:2] == address[:2]  # type: ignore[index]
        if family != socket.AF_UNIX:
            assert client.getsockname()[1] == origin[1] != 0
        accepted_at = accepted.getsockname()
        accepted.close()
        assert client.recv(1) == b""
        return [origin, accepted_at]


def tcp() -> socket.socket:
    return socket.socket()


assert tcp().getsockname() == ("0.0.0.0", 0)
assert error_of(tcp().getpeername) == errno.ENOTCONN
assert error_of(lambda: tcp().bind(("192.0.2.1", 0))) == errno.EADDRNOTAVAIL
assert error_of(lambda: tcp().connect(("127.0.0.1", 8123))) == errno.ECONNREFUSED

# A port that was only found to be free is free again.
with tcp() as finder:
    finder.bind(("127.0.0.1", 0))
    port = finder.getsockname()[1]
for host in ("127.0.0.1", "0.0.0.0"):
    with socket.create_server((host, port)) as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        assert server.getsockname() == (host, port)
        assert error_of(lambda: socket.create_server(("", port))) == errno.EADDRINUSE
        assert talk(server, socket.AF_INET, ("127.0.0.1", port))[1] == ("127.0.0.1", port)

if socket.has_dualstack_ipv6() and not error_of(lambda: socket.socket(socket.AF_INET6).bind(("::1", 0))):
    with socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True) as server:
        port = server.getsockname()[1]
        assert "::ffff:127.0.0.1" in repr(talk(server, socket.AF_INET, ("127.0.0.1", port))[0])
        assert error_of(lambda: socket.create_server(("", port))) == errno.EADDRINUSE
        assert "'::1'" in repr(talk(server, socket.AF_INET6, ("::1", port))[0])
    with socket.create_server(("::", port), family=socket.AF_INET6) as server:
        assert error_of(lambda: tcp().connect(("127.0.0.1", port))) == errno.ECONNREFUSED
        socket.create_server(("", port)).close()
        talk(server, socket.AF_INET6, ("::1", port))

for path in ("/tmp/socket", "relative", "\0abstract"):
    with socket.create_server(path, family=socket.AF_UNIX) as server:
        assert os.fsdecode(server.getsockname()) == path
        assert error_of(lambda: socket.socket(socket.AF_UNIX).bind(path)) == errno.EADDRINUSE  # noqa: B023
        talk(server, socket.AF_UNIX, server.getsockname())
    assert error_of(lambda: socket.socket(socket.AF_UNIX).connect(path)) == errno.ECONNREFUSED  # noqa: B023
assert stat.S_ISSOCK(os.stat("/tmp/socket").st_mode)


async def many() -> None:
    async def greet(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(b"hello")
        writer.close()

    async def call() -> bytes:
        reader, writer = await asyncio.open_connection("localhost", 8124)
        greeting = await reader.read()
        writer.close()
        return greeting

    async with await asyncio.start_server(greet, port=8124):
        for _ in range(8):
            assert await asyncio.gather(*(call() for _ in range(50))) == [b"hello"] * 50


asyncio.run(many())
