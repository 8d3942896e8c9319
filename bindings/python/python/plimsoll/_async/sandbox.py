"""The entry point."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._calls import FUNCTIONS, Target
from .._options import (
    Argv,
    Enforcement,
    KubernetesOptions,
    Language,
    Path,
    RunOptions,
    SandboxOptions,
    Size,
    Tier,
    Time,
    words,
)
from .._results import Evaluation, Result
from .pool import AsyncPool
from .processes import AsyncChild
from .resource import Opening
from .session import AsyncSession
from .template import AsyncTemplate

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncPlimsoll:
    """Runs code on the first backend that meets the floor. Below the floor, nothing runs.

    `backend` picks one, `controls` adds to the floor, and `policy` holds every run to a class of that file.
    `capacity` is how many sandboxes may be open, and how many more requests may wait.
    `kubernetes` has the settings of the backend of that name.
    Keep one for as long as you can. It works in any thread and event loop, and after a fork.
    """

    _blocks = False

    def __init__(
        self,
        floor: Tier,
        *,
        backend: str | None = None,
        controls: Mapping[str, Enforcement] | None = None,
        policy: Path | None = None,
        capacity: tuple[int, int] | None = None,
        kubernetes: KubernetesOptions | None = None,
    ) -> None:
        self._settings = {
            "floor": floor,
            "backend": backend,
            "controls": dict(controls) if isinstance(controls, Mapping) else controls,
            "policy": policy and os.path.abspath(policy),
            "capacity": capacity,
            "kubernetes": kubernetes and dict(kubernetes),
        }
        self._opened: tuple[int, Target] | None = None
        self._target()

    async def run(self, argv: Argv, **options: Unpack[RunOptions]) -> Result:
        """Runs one command in a new sandbox. No shell is involved."""
        return Result((await self._target().call("run", argv=words(argv), **options)).value)

    def spawn(self, argv: Argv, **options: Unpack[RunOptions]) -> Opening[AsyncChild]:
        """Starts one command in a new sandbox, to stream its input and output."""

        async def start() -> AsyncChild:
            target = self._target()
            return AsyncChild(target, await target.call("spawn", argv=words(argv), **options))

        return Opening(start())

    async def eval(
        self,
        code: str,
        language: Language = "python",
        *,
        timeout: Time | None = None,
        max_output: Size | None = None,
        **options: Unpack[SandboxOptions],
    ) -> Evaluation:
        """Runs a snippet in a new sandbox."""
        cell = {"code": code, "language": language, "timeout": timeout, "max_output": max_output}
        return Evaluation(await self._target().call("eval", **cell, **options))

    def session(self, **options: Unpack[SandboxOptions]) -> Opening[AsyncSession]:
        """Opens a sandbox for several commands and cells."""

        async def start() -> AsyncSession:
            target = self._target()
            return AsyncSession(target, await target.call("session", **options))

        return Opening(start())

    def pool(
        self,
        count: int,
        *,
        interpreters: Mapping[Language, Sequence[str]] | None = None,
        max_memory: Size | None = None,
        **options: Unpack[SandboxOptions],
    ) -> Opening[AsyncPool]:
        """Keeps `count` sandboxes ready. `interpreters` names those to start, with the modules to load."""

        async def start() -> AsyncPool:
            target, config = (
                self._target(),
                {"interpreters": interpreters, "max_memory": max_memory},
            )
            return AsyncPool(
                target.child(await target.call("pool", count=count, **config, **options))
            )

        return Opening(start())

    def template(
        self, imports: str | Sequence[str] = (), **options: Unpack[SandboxOptions]
    ) -> Opening[AsyncTemplate]:
        """Imports these Python modules once. Each run of the template gets a copy, in a new sandbox."""

        async def start() -> AsyncTemplate:
            target, names = self._target(), [imports] if isinstance(imports, str) else list(imports)
            reply = await target.call("template", imports=names, **options)
            return AsyncTemplate(target.child(reply), names)

        return Opening(start())

    async def drain(self) -> None:
        """Waits until the sandboxes of finished runs are gone. A normal exit does that by itself."""
        await self._target().call("drain")

    def _target(self) -> Target:
        opened = self._opened
        if opened is None or opened[0] != os.getpid():
            handle = FUNCTIONS.now("open", **self._settings).handle
            opened = self._opened = os.getpid(), Target(handle, self._blocks)
        return opened[1]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None}

    def __repr__(self) -> str:
        given = [f"{name}={value!r}" for name, value in self._settings.items() if value is not None]
        return f"AsyncPlimsoll({', '.join(given)})"
