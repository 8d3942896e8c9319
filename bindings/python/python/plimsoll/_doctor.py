"""Which tiers work on this host."""

from typing import NamedTuple

from ._calls import FUNCTIONS
from ._options import Enforcement, Tier


class Check(NamedTuple):
    """What a real launch on one backend showed. If it failed, `reason` has the cause and the fix."""

    tier: Tier
    backend: str
    available: bool
    reason: str | None
    runtime_version: str | None
    controls: dict[str, Enforcement]
    evidence: dict[str, str]
    advice: list[str]


def doctor() -> list[Check]:
    """Launches an empty sandbox on each backend, weakest tier first."""
    return [Check(**check) for check in FUNCTIONS.now("doctor").value]
