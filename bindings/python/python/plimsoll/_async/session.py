"""One sandbox for several commands, and connections into it."""

from __future__ import annotations

import builtins
import os
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from .. import _values
from .._calls import Reply, Target
from .._options import Argv, CommandOptions, Enforcement, Language, Path, Size, Tier, Time, words
from .._results import Evaluation, Result
from .._values import Entry, PublishedPort
from .processes import AsyncChild, AsyncJob
from .resource import Opening, Resource

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncConnection(Resource):
    """A TCP connection to a server in a sandbox."""

    async def read(self, size: int | None = None) -> bytes:
        """The next bytes, at most `size` of them. They are empty at the end."""
        return (await self._target.call("read", size=size)).blobs[0]

    async def write(self, data: str | bytes) -> None:
        await self._target.call("write", data=data)

    async def shutdown(self) -> None:
        """Ends the writing side only."""
        await self._target.call("shutdown")


class AsyncSession(Resource):
    """One sandbox for several commands and cells. Closing or losing it kills all that runs in it.

    A relative path starts from the working folder. An absolute one can be any that the code can reach.
    """

    def __init__(self, parent: Target, reply: Reply) -> None:
        super().__init__(parent.child(reply))
        self._parent = parent
        self.tier: Tier = reply.value["tier"]
        """The tier that was observed at its launch."""
        self.runtime_version: str = reply.value["runtime_version"]
        self.controls: dict[str, Enforcement] = reply.value["controls"]
        self.evidence: dict[str, str] = reply.value["evidence"]
        self.cwd: PurePosixPath = _values.path(reply.blobs[0])
        """The folder that commands start in, as the code sees it."""

    async def run(self, argv: Argv, **options: Unpack[CommandOptions]) -> Result:
        """Runs a command to its end. No shell is involved."""
        return Result((await self._target.call("run", argv=words(argv), **options)).value)

    def spawn(self, argv: Argv, **options: Unpack[CommandOptions]) -> Opening[AsyncChild]:
        """Starts a command, to stream its input and output."""

        async def start() -> AsyncChild:
            return AsyncChild(
                self._target, await self._target.call("spawn", argv=words(argv), **options)
            )

        return Opening(start())

    def background(self, argv: Argv, **options: Unpack[CommandOptions]) -> Opening[AsyncJob]:
        """Starts a job. Unless it has a timeout, it may last as long as the session."""

        async def start() -> AsyncJob:
            reply = await self._target.call("background", argv=words(argv), **options)
            return AsyncJob(self._target, reply)

        return Opening(start())

    async def shell(
        self, code: str, *, timeout: Time | None = None, max_output: Size | None = None
    ) -> Result:
        """Runs code in the lasting shell, which keeps its folder, variables and background processes."""
        reply = await self._target.call("shell", code=code, timeout=timeout, max_output=max_output)
        return Result(reply.value)

    async def eval(
        self,
        code: str,
        language: Language = "python",
        *,
        timeout: Time | None = None,
        max_output: Size | None = None,
    ) -> Evaluation:
        """Runs a cell. Python and JavaScript keep their variables between cells."""
        limits = {"timeout": timeout, "max_output": max_output}
        return Evaluation(await self._target.call("eval", code=code, language=language, **limits))

    async def reset(self, language: Language) -> None:
        """Ends this language's interpreter, or the lasting shell."""
        await self._target.call("reset", language=language)

    async def read_file(
        self,
        path: Path,
        *,
        offset: int | None = None,
        length: int | None = None,
        user: str | None = None,
    ) -> bytes:
        """Reads a regular file, or a range of it."""
        reply = await self._on_file("read_file", path, offset=offset, length=length, user=user)
        return reply.blobs[0]

    async def read_lines(
        self, path: Path, *, offset: int = 1, limit: int | None = None, user: str | None = None
    ) -> str:
        """Reads `limit` lines of a text file, from the line `offset` on. The first is 1."""
        reply = await self._on_file("read_lines", path, offset=offset, limit=limit, user=user)
        return reply.blobs[0].decode(errors="replace")

    async def edit_file(self, path: Path, old: str, new: str, *, user: str | None = None) -> None:
        """Replaces the one place that has `old`. With none or several, it changes nothing."""
        await self._on_file("edit_file", path, old=old, new=new, user=user)

    async def write_file(
        self, path: Path, data: str | bytes, *, executable: bool = False, user: str | None = None
    ) -> None:
        """Writes a file, with any missing parent folders. Text is written as UTF-8."""
        await self._on_file("write_file", path, data=data, executable=executable, user=user)

    async def list(self, path: Path = ".", *, user: str | None = None) -> builtins.list[Entry]:
        """Lists one folder, by name."""
        return _values.entries(await self._on_file("list", path, user=user))

    async def stat(self, path: Path, *, user: str | None = None) -> Entry:
        """What is at this path. Links are followed."""
        return _values.entries(await self._on_file("stat", path, user=user))[0]

    async def create_dir(self, path: Path, *, user: str | None = None) -> None:
        """Makes a folder, with any missing parents. It may exist already."""
        await self._on_file("create_dir", path, user=user)

    async def remove(self, path: Path, *, recursive: bool = False, user: str | None = None) -> None:
        """Removes a file, a link or a folder."""
        await self._on_file("remove", path, recursive=recursive, user=user)

    async def rename(self, path: Path, to: Path, *, user: str | None = None) -> None:
        """Renames a file, a link or a folder. It replaces a file at `to`."""
        await self._on_file("rename", path, to=os.fsencode(to), user=user)

    def as_user(self, name: str) -> Opening[AsyncSession]:
        """The same sandbox as this user, with its own cells and shell. Closing it ends only those."""

        async def start() -> AsyncSession:
            return AsyncSession(self._target, await self._target.call("as_user", name=name))

        return Opening(start())

    async def snapshot(self) -> str:
        """Stores the scratch folders and the root's changes, and returns the id for `snapshot=`."""
        return str((await self._target.call("snapshot")).value)

    async def save_image(self, name: str) -> str:
        """Keeps the writable root as an image of this name, and returns its digest."""
        return str((await self._target.call("save_image", name=name)).value)

    def fork(
        self,
        *,
        floor: Tier | None = None,
        controls: Mapping[str, Enforcement] | None = None,
        share_writable: bool = False,
    ) -> Opening[AsyncSession]:
        """Makes an independent copy, with the variables, shell and jobs on the kernel and vm tiers.

        Elsewhere it has only the files. `controls={"memory_forks": "enforced"}` refuses that.
        """

        async def start() -> AsyncSession:
            demands = {"floor": floor, "controls": controls}
            reply = await self._target.call("fork", share_writable=share_writable, **demands)
            return AsyncSession(self._parent, reply)

        return Opening(start())

    def forked_job(self, id: int) -> Opening[AsyncJob]:
        """In a fork with memory: the job that had this `id` in the original."""

        async def start() -> AsyncJob:
            return AsyncJob(self._target, await self._target.call("forked_job", id=id))

        return Opening(start())

    def connect(self, port: int) -> Opening[AsyncConnection]:
        """Connects to a server on this port of the sandbox's own loopback."""

        async def start() -> AsyncConnection:
            return AsyncConnection(
                self._target.child(await self._target.call("connect", port=port))
            )

        return Opening(start())

    async def publish(self, port: int | str) -> PublishedPort:
        """Listens on the host for a port of the sandbox: `3000`, `"8080:3000"`, or `"0:3000"` for any."""
        return _values.published((await self._target.call("publish", port=port)).value)

    async def unpublish(self, port: int) -> None:
        """Stops listening for this port of the sandbox."""
        await self._target.call("unpublish", port=port)

    @property
    def published(self) -> builtins.list[PublishedPort]:
        return [_values.published(one) for one in self._target.now("published").value]

    async def _on_file(self, method: str, path: Path, **arguments: object) -> Reply:
        try:
            return await self._target.call(method, path=os.fsencode(path), **arguments)
        except OSError as error:
            error.filename = os.fspath(path)
            raise

    def __repr__(self) -> str:
        return f"<AsyncSession tier={self.tier!r}>"
