"""Carries calls to the native module, for a thread that blocks or for an event loop."""

from __future__ import annotations

import itertools
import json
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from . import _errors, _native

if TYPE_CHECKING:
    import asyncio


class Reply(NamedTuple):
    value: Any
    blobs: list[bytes]
    handle: _native.Handle | None


class Target:
    """One of the library's objects, or without a handle its functions."""

    __slots__ = ("blocks", "handle", "parent")

    def __init__(self, handle: _native.Handle | None, blocks: bool, parent: object = None) -> None:
        self.handle = handle
        self.blocks = blocks
        # A job or a connection keeps its session from the garbage collector.
        self.parent = parent

    def child(self, reply: Reply) -> Target:
        return Target(reply.handle, self.blocks, self)

    def now(self, method: str, /, **arguments: object) -> Reply:
        """Makes a call, and blocks until its reply."""
        is_main = threading.current_thread() is threading.main_thread()
        return _decode(_native.call(self._encode(method, arguments), is_main))

    async def call(self, method: str, /, **arguments: object) -> Reply:
        """If this target blocks, the coroutine never suspends."""
        if self.blocks:
            return self.now(method, **arguments)
        return _decode(await _LoopCalls.current().call(self._encode(method, arguments)))

    def _encode(self, method: str, arguments: dict[str, object]) -> _native._Call:
        blobs: list[bytes] = []

        def encode(value: object) -> object:
            if isinstance(value, (bytes, bytearray, memoryview)):
                blobs.append(bytes(value))
                return {"blob": len(blobs) - 1}
            if isinstance(value, os.PathLike):
                return os.fsdecode(value)
            if isinstance(value, timedelta):
                return value.total_seconds()
            if isinstance(value, Mapping):
                return dict(value)
            if isinstance(value, Iterable):
                return list(value)
            raise TypeError(f"Plimsoll takes no {type(value).__name__}, as in {value!r}")

        _check_contents(arguments)
        if "class_" in arguments:
            arguments["class"] = arguments.pop("class_")
        return self.handle, method, json.dumps(arguments, default=encode), blobs


FUNCTIONS = Target(None, blocks=True)


def _check_contents(arguments: dict[str, object]) -> None:
    """A path would be sent as its name, where the caller means what the file holds."""
    files = arguments.get("files")
    contents = [arguments.get(name) for name in ("data", "stdin", "code")]
    for content in (*contents, *(files.values() if isinstance(files, Mapping) else ())):
        if isinstance(content, os.PathLike):
            raise TypeError(f"give text or bytes, not the path {content!r}: read the file first")


def _decode(reply: _native._Reply) -> Reply:
    is_error, text, blobs, handle = reply
    if is_error:
        raise _errors.from_record(json.loads(text))
    return Reply(json.loads(text), blobs, handle)


class _LoopCalls:
    """The calls of one event loop. It holds the loop only while a call is under way."""

    _all: ClassVar[weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _LoopCalls]] = (
        weakref.WeakKeyDictionary()
    )

    def __init__(self) -> None:
        self._completions = _native.Completions()
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[_native._Reply]] = {}

    @classmethod
    def current(cls) -> _LoopCalls:
        import asyncio  # It takes longer to import than all of this package.

        loop = asyncio.get_running_loop()
        calls = cls._all.get(loop)
        if calls is None:
            calls = cls._all[loop] = cls()
            loop.add_reader(calls._completions.fileno(), calls._deliver)
        return calls

    async def call(self, call: _native._Call) -> _native._Reply:
        import asyncio

        number = next(self._numbers)
        task = self._completions.start(number, call)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            return await self._waiting[number]
        except BaseException:
            task.cancel()
            raise
        finally:
            del self._waiting[number]

    def _deliver(self) -> None:
        for number, reply in self._completions.take():
            future = self._waiting.get(number)
            if future is not None and not future.done():
                future.set_result(reply)
