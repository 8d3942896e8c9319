"""The store of images, for `image=`. It is the one that the command uses. These functions block."""

import builtins
import os
from dataclasses import dataclass

from ._calls import FUNCTIONS
from ._options import Path, Size
from ._records import from_values

__all__ = ["Image", "export", "import_", "list", "pull", "remove"]


@dataclass(frozen=True)
class Image:
    """One name in the store. `parent` is the digest of the image that it was saved from."""

    name: str
    digest: str
    parent: str | None


def pull(reference: str, *, max_size: Size | None = None) -> str:
    """Adds an image from a registry, such as `python:3.12-slim`, and returns its digest."""
    return str(FUNCTIONS.now("pull_image", name=reference, max_size=max_size).value)


def import_(source: Path, name: str, *, max_size: Size | None = None) -> str:
    """Adds an OCI layout, what `docker save` wrote, or a root file system, and returns its digest."""
    return str(
        FUNCTIONS.now(
            "import_image", source=os.fsencode(source), name=name, max_size=max_size
        ).value
    )


def export(name: str, archive: Path) -> None:
    """Writes an image as an OCI archive."""
    FUNCTIONS.now("export_image", name=name, archive=os.fsencode(archive))


def list() -> builtins.list[Image]:
    """All of them, by name."""
    return [from_values(Image, image) for image in FUNCTIONS.now("list_images").value]


def remove(name: str) -> None:
    """Removes a name, and its image once nothing uses it."""
    FUNCTIONS.now("remove_image", name=name)
