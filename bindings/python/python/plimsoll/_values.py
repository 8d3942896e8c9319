"""The small values that sessions and streams give."""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

from ._calls import Reply


class Output(NamedTuple):
    """A piece of a command's output. Pieces can split a character."""

    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Entry:
    """A file, folder or symbolic link in a sandbox."""

    path: PurePosixPath
    kind: Literal["file", "folder", "link", "other"]
    size: int | None
    mode: int | None
    modified: datetime | None
    target: PurePosixPath | None


@dataclass(frozen=True)
class PublishedPort:
    """Where the host listens for a port of the sandbox."""

    host: str
    host_port: int
    port: int

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.host_port}"


def path(blob: bytes) -> PurePosixPath:
    return PurePosixPath(os.fsdecode(blob))


def entries(reply: Reply) -> list[Entry]:
    found = []
    for one, name, target in zip(reply.value, reply.blobs[::2], reply.blobs[1::2], strict=True):
        seconds = one["modified"]
        modified = None if seconds is None else datetime.fromtimestamp(seconds, timezone.utc)
        link = path(target) if target else None
        found.append(Entry(path(name), one["kind"], one["size"], one["mode"], modified, link))
    return found


def published(record: dict[str, Any]) -> PublishedPort:
    host, _, port = record["address"].rpartition(":")
    return PublishedPort(host.strip("[]"), int(port), record["port"])
