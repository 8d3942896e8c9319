"""Uses `plimsoll mcp` through the official MCP SDK. usage: mcp_client.py PLIMSOLL"""

import base64
import struct
import sys
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from mcp import Client, StdioServerParameters
from mcp.types import (
    BlobResourceContents,
    CallToolResult,
    EmbeddedResource,
    ImageContent,
    Implementation,
    TextContent,
)


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


# One grey pixel.
PNG = (
    b"\x89PNG\r\n\x1a\n"
    + chunk(b"IHDR", struct.pack(">IIB4x", 1, 1, 8))
    + chunk(b"IDAT", zlib.compress(b"\0\x80"))
    + chunk(b"IEND", b"")
)
DRAW = f"class P:\n    def _repr_png_(self): return {PNG!r}\nP()"


@asynccontextmanager
async def server(*flags: str, **options: Any) -> AsyncIterator[Client]:
    command = StdioServerParameters(command=sys.argv[1], args=["mcp", *flags])
    async with Client(command, **options) as client:
        yield client


def text(reply: CallToolResult) -> str:
    assert isinstance(reply.content[0], TextContent)
    return reply.content[0].text


async def call(client: Client, tool: str, fails: bool = False, **arguments: Any) -> Any:
    reply = await client.call_tool(tool, arguments)
    assert bool(reply.is_error) == fails, text(reply)
    assert text(reply).startswith(f"[tier: {reply.structured_content['tier'] or 'none'}]")
    return reply.structured_content


async def state_is_kept_over_calls_errors_and_a_cancellation(client: Client) -> None:
    tools = {tool.name for tool in (await client.list_tools()).tools}
    assert {"run_code", "run_command", "read_file", "write_file", "reset_session"} < tools
    assert (await call(client, "run_code", code="n = 6"))["tier"] == "container"
    assert "ZeroDivisionError" in (await call(client, "run_code", True, code="n / 0"))["stderr"]

    async with anyio.create_task_group() as group:
        slow = "import time\nn += 1\nopen('up', 'w').close()\ntime.sleep(25)\nn = 0"
        group.start_soon(client.call_tool, "run_code", {"code": slow})
        await call(client, "run_command", command="until [ -e up ]; do sleep 0.01; done")
        group.cancel_scope.cancel()
    assert (await call(client, "run_code", code="n * 6"))["value"] == "42"

    await call(client, "reset_session")
    assert "NameError" in (await call(client, "run_code", True, code="n"))["stderr"]


async def files_pictures_jobs_and_long_output(client: Client) -> None:
    encoded = base64.b64encode(PNG).decode()
    await call(client, "write_file", path="/tmp/new/a.png", content=encoded, base64=True)
    picture = (await client.call_tool("read_file", {"path": "/tmp/new/a.png"})).content[1]
    assert isinstance(picture, ImageContent) and picture.data == encoded
    assert (await client.call_tool("run_code", {"code": DRAW})).content[1] == picture
    assert "a.png" in (await call(client, "list_files", path="/tmp/new"))["stdout"]
    await call(client, "read_file", True, path=__file__)

    long = (await call(client, "run_command", command="seq 1000000; printf '\\033[2J'"))["stdout"]
    assert len(long) < 17000 and long.startswith("1\n2\n") and long.endswith("1000000\n\\x1b[2J")

    serve = "echo up; touch ready; sleep 300"
    job = (await call(client, "run_command", command=serve, background=True))["job"]
    await call(client, "run_command", command="until [ -e ready ]; do sleep 0.01; done")
    assert (await call(client, "check_job", job=job))["stdout"] == "up\n"
    assert (await call(client, "check_job", job=job, kill=True))["termination"]["kind"] == "cancelled"


async def resources_progress_and_sessions(client: Client) -> None:
    await call(client, "run_command", command="printf 'a\\0b' > data", session="other")
    resource = (await client.call_tool("read_file", {"path": "data", "session": "other"})).content[1]
    assert isinstance(resource, EmbeddedResource)
    assert isinstance(resource.resource, BlobResourceContents)
    assert base64.b64decode(resource.resource.blob) == b"a\0b"
    await call(client, "read_file", True, path="data")

    heard: list[float] = []

    async def hear(progress: float, total: float | None, message: str | None) -> None:
        heard.append(progress)

    await client.call_tool("run_command", {"command": "sleep 1.5"}, progress_callback=hear)
    assert heard and heard[0] >= 1


async def main() -> None:
    # The handshake of the protocol's older versions, and the discovery of its newest.
    for mode in ("legacy", "auto"):
        async with server(mode=mode) as client:
            await state_is_kept_over_calls_errors_and_a_cancellation(client)
            await files_pictures_jobs_and_long_output(client)
            await resources_progress_and_sessions(client)
            assert (await call(client, "run_code", True, code="1", floor="process"))["tier"] is None

        # The newest version names the client in each request, and not in a handshake.
        named = Implementation(name="claude-code", version="1")
        async with server(mode=mode, client_info=named) as client:
            reply = await client.call_tool("run_code", {"code": DRAW})
            assert isinstance(reply.content[1], ImageContent) and reply.structured_content is None

    async with server("--floor", "kernel", "--backend", "container") as client:
        error = (await call(client, "run_code", True, code="1"))["error"]
        assert error["kind"] == "floor_not_met" and not error["may_have_run"]
        assert "below the kernel floor" in error["message"]

    async with server("--lifetime", "1s") as client:
        await call(client, "run_command", True, command="sleep 20")
        assert "This is a new one" in (await call(client, "list_files"))["notes"][1]
    print("the MCP client passed")


anyio.run(main)
