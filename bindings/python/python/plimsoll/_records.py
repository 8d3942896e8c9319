"""Makes the package's dataclasses from what the library sends."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")


def from_values(kind: type[T], values: Mapping[str, Any]) -> T:
    """A stored result may come from a later release, with more keys. A missing one is `None`."""
    return kind(*(values.get(field.name.rstrip("_")) for field in fields(kind)))
