"""Which tiers work on this host."""

from dataclasses import dataclass

from ._calls import FUNCTIONS
from ._options import Enforcement, KubernetesOptions, Tier
from ._records import from_values


@dataclass(frozen=True)
class Check:
    """What a real launch on one backend showed. If it failed, `reason` has the cause and the fix."""

    tier: Tier
    backend: str
    available: bool
    reason: str | None
    runtime_version: str | None
    controls: dict[str, Enforcement]
    evidence: dict[str, str]
    advice: list[str]


def doctor(
    *, backend: str | None = None, kubernetes: KubernetesOptions | None = None
) -> list[Check]:
    """Launches an empty sandbox on each backend, weakest tier first, or on the one that is named."""
    checks = FUNCTIONS.now("doctor", backend=backend, kubernetes=kubernetes).value
    return [from_values(Check, check) for check in checks]
