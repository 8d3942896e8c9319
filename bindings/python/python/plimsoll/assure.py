"""Policies, the acceptance test and the audit log. These functions block."""

import datetime
import os
import pathlib
from dataclasses import dataclass
from typing import Any

from ._calls import FUNCTIONS
from ._options import KubernetesOptions, Path, Tier
from ._records import from_values

__all__ = [
    "Acceptance",
    "Class",
    "Policy",
    "Verified",
    "accept",
    "check_policy",
    "report",
    "verify",
]


@dataclass(frozen=True)
class Class:
    """A class of workload. `terms` is what it states besides its floor, for people."""

    name: str
    floor: Tier
    requires_acceptance: bool
    terms: list[str]


@dataclass(frozen=True)
class Policy:
    """A valid policy. `doubts` names the paths, images and keys that this host lacks."""

    classes: list[Class]
    audit_log: pathlib.Path
    doubts: list[str]


@dataclass(frozen=True)
class Acceptance:
    """The outcome of the acceptance test. Each report is in its stored form."""

    passed: bool
    reports: list[dict[str, Any]]
    untested: list[dict[str, str]]
    unserved: list[str]


@dataclass(frozen=True)
class Verified:
    """What a log or a saved result holds. `head` is the hash of a log's last line."""

    records: int
    runs: int
    unfinished: int
    refusals: int
    repairs: int
    head: str | None
    signer: str | None


def check_policy(policy: Path) -> Policy:
    """Reads a policy. `InvalidRequestError` lists every mistake with its line."""
    found = FUNCTIONS.now("check_policy", policy=os.fsencode(policy)).value
    return Policy(
        [from_values(Class, one) for one in found["classes"]],
        pathlib.Path(found["audit_log"]),
        found["doubts"],
    )


def accept(
    policy: Path,
    *,
    class_: str | None = None,
    backend: str | None = None,
    listen: str | None = None,
    kubernetes: KubernetesOptions | None = None,
) -> Acceptance:
    """Tests that each declared wall is the enforced one, and stores the reports."""
    chosen = {"class_": class_, "backend": backend, "listen": listen, "kubernetes": kubernetes}
    outcome = FUNCTIONS.now("accept", policy=os.fsencode(policy), **chosen).value
    return from_values(Acceptance, outcome)


def verify(
    path: Path,
    *,
    floor: Tier = "process",
    class_: str | None = None,
    key: Path | None = None,
    head: str | None = None,
) -> Verified:
    """Checks an audit log or a saved result, or raises `NotVerifiedError`."""
    demands = {"floor": floor, "class_": class_, "key": key, "head": head}
    found = FUNCTIONS.now("verify", path=os.fsencode(path), **demands).value
    return from_values(Verified, found)


def report(
    policy: Path,
    *,
    since: datetime.date | str | None = None,
    until: datetime.date | str | None = None,
    backend: str | None = None,
    kubernetes: KubernetesOptions | None = None,
) -> str:
    """The page for reviewers, as HTML. A day counts whole, and a time without a zone is in UTC."""
    chosen = {"backend": backend, "kubernetes": kubernetes}
    period = {"since": since and str(since), "until": until and str(until)}
    return str(FUNCTIONS.now("report", policy=os.fsencode(policy), **chosen, **period).value)
