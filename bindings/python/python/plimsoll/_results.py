"""What a command or a cell gave. These are plain data, and can be pickled."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, Literal, TypeAlias

from ._calls import FUNCTIONS, Reply
from ._options import Enforcement, Tier
from ._records import from_values

Termination: TypeAlias = Literal[
    "exited",
    "signaled",
    "timed_out",
    "cpu_limit",
    "memory_limit",
    "task_limit",
    "disk_limit",
    "output_limit",
    "cancelled",
    "sandbox_lost",
    "unknown",
]


@dataclass(frozen=True)
class Fix:
    """The keyword that would allow what was denied. Its value is empty for a switch or a limit."""

    setting: str
    value: str


@dataclass(frozen=True)
class RichOutput:
    """One form of a value that a cell displayed. The code wrote it, so keep it out of pages."""

    media_type: str
    text: str


@dataclass(frozen=True)
class Note:
    """A warning about a run that went ahead. Programs decide by its kind."""

    kind: str
    text: str
    fix: Fix | None = None
    reveals_host: bool = False


@dataclass(frozen=True)
class Usage:
    """What a command used. A figure that was not measured is `None`."""

    wall: timedelta
    cpu: timedelta | None
    peak_memory: int | None


@dataclass(frozen=True)
class NetworkRequest:
    """A request that the code made of its network."""

    allowed: bool
    method: str
    target: str
    service: str | None
    reason: str | None


class Result:
    """How a command ended, what it printed, and the wall that it ran behind."""

    __slots__ = ("_record",)

    def __init__(self, record: dict[str, Any]) -> None:
        self._record = record

    @classmethod
    def from_json(cls, text: str | bytes) -> Result:
        """Reads what `to_json` or `plimsoll run --json` wrote."""
        text = text.decode("utf-8-sig") if isinstance(text, bytes) else text
        FUNCTIONS.now("require", result=text, floor="process")
        return cls(json.loads(text))

    def to_json(self) -> str:
        """The stored form, as `plimsoll run --json` prints it."""
        return json.dumps(self._record)

    def require(self, floor: Tier, *, controls: Mapping[str, Enforcement] | None = None) -> Result:
        """Returns this result, or raises `FloorNotMetError` if it ran behind a weaker wall."""
        FUNCTIONS.now("require", result=self.to_json(), floor=floor, controls=controls)
        return self

    @property
    def tier(self) -> Tier:
        """The tier that was observed."""
        tier: Tier = self._record["tier"]
        return tier

    @property
    def floor(self) -> Tier:
        """The tier that was demanded."""
        tier: Tier = self._record["floor"]
        return tier

    @property
    def termination(self) -> Termination:
        """How it ended. A later release may add more ways."""
        kind: Termination = self._record["termination"]["kind"]
        return kind

    @property
    def exit_code(self) -> int | None:
        """The program's own exit status, or `None` if it did not exit by itself."""
        code: int | None = self._record["termination"].get("code")
        return code

    @property
    def signal(self) -> int | None:
        """The signal that ended it, unless Plimsoll sent that."""
        number: int | None = self._record["termination"].get("signal")
        return number

    @property
    def status(self) -> int:
        """How it ended, as one number in a shell's manner: 128 and the signal, or 124 after a timeout."""
        if self.exit_code is not None:
            return self.exit_code
        if self.signal is not None:
            return 128 + self.signal
        return {"timed_out": 124, "cpu_limit": 124, "sandbox_lost": 125}.get(self.termination, 137)

    @property
    def success(self) -> bool:
        """Whether it exited with status 0."""
        return self.exit_code == 0

    @property
    def stdout(self) -> bytes:
        return _bytes(self._record, "stdout")

    @property
    def stderr(self) -> bytes:
        return _bytes(self._record, "stderr")

    @property
    def stdout_text(self) -> str:
        """Standard output as UTF-8, with U+FFFD for what is not."""
        return str(self._record["stdout"])

    @property
    def stderr_text(self) -> str:
        """Standard error as UTF-8, with U+FFFD for what is not."""
        return str(self._record["stderr"])

    @property
    def stdout_truncated(self) -> bool:
        """Whether the middle of standard output was left out."""
        return bool(self._record["stdout_truncated"])

    @property
    def stderr_truncated(self) -> bool:
        """Whether the middle of standard error was left out."""
        return bool(self._record["stderr_truncated"])

    @property
    def usage(self) -> Usage:
        usage = self._record["usage"]
        cpu = None if usage["cpu_ms"] is None else timedelta(milliseconds=usage["cpu_ms"])
        return Usage(timedelta(milliseconds=usage["wall_ms"]), cpu, usage["peak_memory_bytes"])

    @property
    def limits_reached(self) -> frozenset[str]:
        """The limits that are known to have stopped the program or denied it something."""
        return frozenset(self._record["limits_reached"])

    @property
    def files(self) -> dict[str, bytes | None]:
        """Each collected file's content by its name, or `None` if it was written to `into`."""
        files = {}
        for file in self._record["files"]:
            content = file.get("bytes_base64")
            files[os.fsdecode(_bytes(file, "name"))] = (
                None if content is None else base64.b64decode(content)
            )
        return files

    @property
    def uncollected(self) -> dict[str, str]:
        """Why each file that could not be collected was not, by its name."""
        return {file["name"]: file["reason"] for file in self._record["uncollected"]}

    @property
    def requests(self) -> list[NetworkRequest]:
        requests = self._record.get("requests", ())
        return [from_values(NetworkRequest, one) for one in requests]

    @property
    def notes(self) -> list[Note]:
        return [
            Note(
                note["kind"],
                note["text"],
                from_values(Fix, note["fix"]) if "fix" in note else None,
                note.get("reveals_host", False),
            )
            for note in self._record.get("notes", ())
        ]

    @property
    def remarks(self) -> str:
        """Lines that tell a model what the output does not: a signal, a limit, a note or a denied request."""
        how = f"signal {self.signal}" if self.signal else self.termination
        lines = [f"the command ended: {how}"] if self.exit_code is None else []
        lines += [note.text for note in self.notes if not note.reveals_host]
        if self.success:
            denied = {one.reason for one in self.requests if one.reason}
            lines += [f"a request was denied: {reason}" for reason in sorted(denied)[:5]]
        return "".join(f"\n[sandbox: {line}]" for line in lines)

    @property
    def controls(self) -> dict[str, Enforcement]:
        """How each control was applied. One that is not listed is absent."""
        return dict(self._record["controls"])

    @property
    def dangers(self) -> frozenset[str]:
        return frozenset(self._record["dangers"])

    @property
    def evidence(self) -> dict[str, str]:
        """What was observed at launch, for people to read."""
        return dict(self._record["evidence"])

    @property
    def backend(self) -> str:
        return str(self._record["backend"]["name"])

    @property
    def runtime_version(self) -> str:
        return str(self._record["backend"]["runtime_version"])

    @property
    def image(self) -> str | None:
        """The image's digest."""
        return self._record.get("image")

    @property
    def saved_image(self) -> str | None:
        """The digest of the image that `save_image` saved. If it is missing, a note says why."""
        return self._record.get("saved_image")

    @property
    def user(self) -> str | None:
        """The user that it ran as, if not the default one."""
        return self._record.get("user")

    @property
    def class_(self) -> str | None:
        return self._record.get("class")

    @property
    def labels(self) -> dict[str, str]:
        """The caller's own, such as whose run it was."""
        return dict(self._record.get("labels", {}))

    @property
    def unlogged(self) -> str | None:
        """Why the end of the run is missing from the audit log, if it is."""
        return self._record.get("unlogged")

    @property
    def id(self) -> str:
        return str(self._record["id"])

    @property
    def started_at(self) -> datetime:
        seconds, _, fraction = self._record["started_at"].rstrip("Z").partition(".")
        whole = datetime.fromisoformat(seconds).replace(tzinfo=timezone.utc)
        return whole + timedelta(seconds=float(f"0.{fraction}"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and self._record == other._record

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        parts = [f"tier={self.tier!r}"]
        parts += [
            f"termination={self.termination!r}"
            if self.exit_code is None
            else f"exit_code={self.exit_code}"
        ]
        for name, text in (("stdout", self.stdout_text), ("stderr", self.stderr_text)):
            parts += [f"{name}={text[:200]!r}{'...' * (len(text) > 200)}"] if text else []
        parts += [f"notes={[note.kind for note in self.notes]}"] if self.notes else []
        return f"Result({', '.join(parts)})"


class Picture(bytes):
    """A PNG that a cell drew. A notebook shows it."""

    def _repr_png_(self) -> bytes:
        return bytes(self)

    def __repr__(self) -> str:
        return f"Picture({len(self)} bytes)"


class Evaluation:
    """What a cell gave. In a notebook it shows as its first picture, if it has one."""

    def __init__(self, reply: Reply) -> None:
        self.result = Result(reply.value["result"])
        self.value: str | None = reply.value["value"]
        """The value of the last expression, as its language prints it."""
        self.traceback: str | None = reply.value["traceback"]
        self.pictures = [Picture(blob) for blob in reply.blobs]
        self.displays = [from_values(RichOutput, one) for one in reply.value["displays"]]
        """Tables, drawings and other forms of what it displayed."""
        self.fresh: bool = reply.value["fresh"]
        """Whether the cell ran in a new interpreter."""
        self.state_kept: bool = reply.value["state_kept"]
        """Whether the variables are still there for the next cell."""

    def _repr_png_(self) -> bytes | None:
        return bytes(self.pictures[0]) if self.pictures else None

    def __repr__(self) -> str:
        value = self.value and self.value[:200]
        pictures = f", pictures={self.pictures}" if self.pictures else ""
        return f"Evaluation(value={value!r}{pictures}, result={self.result})"


def _bytes(record: dict[str, Any], name: str) -> bytes:
    exact = record.get(f"{name}_base64")
    return record[name].encode() if exact is None else base64.b64decode(exact)
