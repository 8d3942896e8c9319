"""Commands that are running."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator

from .. import _values
from .._calls import Reply, Target
from .._options import Time
from .._results import Result
from .._values import Output
from .resource import Resource


class Process(Resource):
    async def write(self, data: str | bytes) -> None:
        """Writes to its standard input, waiting while the program does not read."""
        await self._target.call("write", data=data)

    async def close_stdin(self) -> None:
        """Ends its input. At a terminal, that is Ctrl-D."""
        await self._target.call("close_stdin")

    async def signal(self, signal: int) -> None:
        """Sends a signal to its process group, or to the foreground of its terminal."""
        await self._target.call("signal", number=signal)

    async def resize(self, columns: int, rows: int) -> None:
        """Changes the size of its terminal."""
        await self._target.call("resize", size=(columns, rows))

    async def kill(self) -> None:
        """Kills it, and every process that it started."""
        await self._target.call("kill")

    async def wait(self, *, timeout: Time | None = None) -> Result:
        """Ends its input, and waits for its end. The result has its output from the start.

        If the wait times out or is cancelled, the command runs on. A job's terminal stays open.
        """
        return Result((await self._target.call("wait", timeout=timeout)).value)


class AsyncChild(Process):
    """A command to stream. Iterate over it for its output. Closing or losing it kills the command."""

    def __init__(self, parent: Target, reply: Reply) -> None:
        super().__init__(parent.child(reply))
        self.published = [_values.published(one) for one in reply.value]
        """The ports that its own sandbox has published."""

    async def read(self) -> Output | None:
        """The next piece of output, or `None` at its end. While nobody reads, the program blocks."""
        reply = await self._target.call("read")
        return Output(reply.value, reply.blobs[0]) if reply.value else None

    async def __aiter__(self) -> AsyncIterator[Output]:
        while output := await self.read():
            yield output

    def __repr__(self) -> str:
        return "<AsyncChild>"


class AsyncJob(Process):
    """A command in the background of a session. Nobody has to read its output. Closing it kills it."""

    def __init__(self, parent: Target, reply: Reply) -> None:
        super().__init__(parent.child(reply))
        self.id: int = reply.value
        """Names it in its session, and in the forks of that."""

    @property
    def is_running(self) -> bool:
        return bool(self._target.now("is_running").value)

    async def take_output(self) -> tuple[bytes, bytes]:
        """Its standard output and error since the last call, up to 1 MiB of each."""
        stdout, stderr = (await self._target.call("take_output")).blobs
        return stdout, stderr

    async def skip_output(self) -> None:
        """Makes the next `wait_for_output` pass over all that it has printed so far."""
        await self._target.call("skip_output")

    async def screen(self) -> str | None:
        """What its terminal shows, as plain text, or `None` if it has no terminal."""
        text: str | None = (await self._target.call("screen")).value
        return text

    async def wait_for_output(self, pattern: str | re.Pattern[str], *, timeout: Time = 30) -> str:
        """Waits for a match of a regular expression in its output, and returns the matched text."""
        if isinstance(pattern, re.Pattern):
            letters = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
            flags = "".join(letter for flag, letter in letters.items() if pattern.flags & flag)
            pattern = (flags and f"(?{flags})") + pattern.pattern
        return str(
            (await self._target.call("wait_for_output", pattern=pattern, timeout=timeout)).value
        )

    async def wait_for_port(self, port: int, *, timeout: Time = 30) -> None:
        """Waits until a server accepts connections on this port of the sandbox."""
        await self._target.call("wait_for_port", port=port, timeout=timeout)

    def __repr__(self) -> str:
        return f"<AsyncJob is_running={self.is_running}>"
