"""The stored snapshots, for `snapshot=`. `Session.snapshot` takes one. These functions block."""

from dataclasses import dataclass

from ._calls import FUNCTIONS

__all__ = ["Snapshot", "remove", "stored"]


@dataclass(frozen=True)
class Snapshot:
    """One snapshot in the store. `created` is a time as RFC 3339 has it, and `size` is in bytes."""

    id: str
    created: str
    size: int
    image: str | None
    class_: str | None


def stored() -> list[Snapshot]:
    """All of them, oldest first."""
    return [
        Snapshot(one["id"], one["created"], one["size"], one["image"], one["class"])
        for one in FUNCTIONS.now("list_snapshots").value
    ]


def remove(id: str) -> None:
    """Removes one. Sandboxes that have started from it go on."""
    FUNCTIONS.now("remove_snapshot", name=id)
