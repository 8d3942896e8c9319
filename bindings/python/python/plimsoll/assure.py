"""Policies, the acceptance test and the audit log. These functions block."""

import datetime
import os
import pathlib
from typing import Any, NamedTuple

from ._calls import FUNCTIONS
from ._options import KubernetesOptions, Path, Tier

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


class Class(NamedTuple):
    """A class of workload. `terms` is what it states besides its floor, for people."""

    name: str
    floor: Tier
    requires_acceptance: bool
    terms: list[str]


class Policy(NamedTuple):
    """A valid policy. `doubts` names the paths, images and keys that this host lacks."""

    classes: list[Class]
    audit_log: pathlib.Path
    doubts: list[str]


class Acceptance(NamedTuple):
    """The outcome of the acceptance test. Each report is in its stored form."""

    passed: bool
    reports: list[dict[str, Any]]
    untested: list[dict[str, str]]
    unserved: list[str]


class Verified(NamedTuple):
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
        [Class(**one) for one in found["classes"]],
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
    return Acceptance._make(outcome[name] for name in Acceptance._fields)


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
    return Verified._make(found[name] for name in Verified._fields)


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
