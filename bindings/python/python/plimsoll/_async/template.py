"""A Python that has imported its modules once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from .._calls import Target
from .._options import Argv, Language, Size, TemplateRunOptions, Time, words
from .._results import Evaluation, Result
from .pool import AsyncPool
from .processes import AsyncChild
from .resource import Opening, Resource
from .session import AsyncSession

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncTemplate(Resource):
    """Each call gets a copy of one Python, in a new sandbox. Its open sessions outlast it."""

    def __init__(self, target: Target, imports: list[str]) -> None:
        super().__init__(target)
        self._imports = imports

    async def eval(
        self,
        code: str,
        language: Language = "python",
        *,
        timeout: Time | None = None,
        max_output: Size | None = None,
    ) -> Evaluation:
        """Runs a snippet. Python finds the modules under their names."""
        cell = {"code": code, "language": language, "timeout": timeout, "max_output": max_output}
        return Evaluation(await self._target.call("eval", **cell))

    async def run(self, argv: Argv, **options: Unpack[TemplateRunOptions]) -> Result:
        """Runs one command. The saved Python stands in for `python3 SCRIPT`, `-c` and `-m`."""
        return Result((await self._target.call("run", argv=words(argv), **options)).value)

    def spawn(self, argv: Argv, **options: Unpack[TemplateRunOptions]) -> Opening[AsyncChild]:
        """Starts one command, to stream its input and output."""

        async def start() -> AsyncChild:
            reply = await self._target.call("spawn", argv=words(argv), **options)
            return AsyncChild(self._target, reply)

        return Opening(start())

    def session(self) -> Opening[AsyncSession]:
        """Opens a copy for several commands and cells."""

        async def start() -> AsyncSession:
            return AsyncSession(self._target, await self._target.call("session"))

        return Opening(start())

    def pool(
        self,
        count: int,
        *,
        interpreters: Mapping[Language, Sequence[str]] | None = None,
        max_memory: Size | None = None,
    ) -> Opening[AsyncPool]:
        """Keeps `count` copies ready for this template's calls."""

        async def start() -> AsyncPool:
            config = {"count": count, "interpreters": interpreters, "max_memory": max_memory}
            return AsyncPool(self._target.child(await self._target.call("pool", **config)))

        return Opening(start())

    def __repr__(self) -> str:
        return f"<AsyncTemplate imports={self._imports!r}>"
