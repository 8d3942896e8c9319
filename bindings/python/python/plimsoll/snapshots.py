"""The stored snapshots, for `snapshot=`. `Session.snapshot` takes one. These functions block."""

import builtins
from dataclasses import dataclass

from ._calls import FUNCTIONS
from ._records import from_values

__all__ = ["Snapshot", "list", "remove"]


@dataclass(frozen=True)
class Snapshot:
    """One snapshot in the store. `created` is a time as RFC 3339 has it, and `size` is in bytes."""

    id: str
    created: str
    size: int
    image: str | None
    class_: str | None


def list() -> builtins.list[Snapshot]:
    """All of them, oldest first."""
    return [from_values(Snapshot, one) for one in FUNCTIONS.now("list_snapshots").value]


def remove(id: str) -> None:
    """Removes one. Sandboxes that have started from it go on."""
    FUNCTIONS.now("remove_snapshot", name=id)
