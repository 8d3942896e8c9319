"""What can be closed, and so can be used with `async with`."""

from __future__ import annotations

from collections.abc import Coroutine, Generator
from typing import TYPE_CHECKING, Any, TypeVar

from .._calls import Target

if TYPE_CHECKING:
    from typing_extensions import Self


class Resource:
    def __init__(self, target: Target) -> None:
        self._target = target

    async def close(self) -> None:
        """Ends it, and returns once it is gone. It may be called again."""
        await self._target.call("close")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


R = TypeVar("R", bound=Resource)


class Opening(Coroutine[Any, Any, R]):
    """Await it, or use it with `async with`."""

    def __init__(self, coroutine: Coroutine[Any, Any, R]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, R]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> R:
        self._opened = await self._coroutine
        return self._opened

    async def __aexit__(self, *exception: object) -> None:
        await self._opened.close()
