"""Runs untrusted code behind a wall that you can demand, read and test.

>>> from plimsoll import Plimsoll
>>> Plimsoll("container").run(["echo", "hello"]).stdout_text
'hello\\n'
"""

from . import _native, assure, images, snapshots
from ._async.pool import AsyncPool
from ._async.processes import AsyncChild, AsyncJob
from ._async.sandbox import AsyncPlimsoll
from ._async.session import AsyncConnection, AsyncSession
from ._async.template import AsyncTemplate
from ._doctor import Check, doctor
from ._errors import (
    AuditFailedError,
    CapacityError,
    ClosedError,
    Error,
    FileTransferError,
    FloorNotMetError,
    InvalidRequestError,
    NotAcceptedError,
    NotAllowedError,
    NotVerifiedError,
    PassedOver,
    PortClosedError,
    ProgramNotExecutableError,
    ProgramNotFoundError,
    SetupFailedError,
    TimedOutError,
    UnavailableError,
    UnsupportedError,
)
from ._options import (
    Argv,
    CommandOptions,
    Enforcement,
    KubernetesOptions,
    Language,
    Path,
    RunOptions,
    SandboxOptions,
    Service,
    Size,
    TemplateRunOptions,
    Tier,
    Time,
    Toolchain,
)
from ._results import (
    Evaluation,
    Fix,
    NetworkRequest,
    Note,
    Picture,
    Result,
    RichOutput,
    Termination,
    Usage,
)
from ._sync import Child, Connection, Job, Plimsoll, Pool, Session, Template
from ._values import Entry, Output, PublishedPort

__version__ = _native.VERSION
__all__ = [
    "Argv",
    "AsyncChild",
    "AsyncConnection",
    "AsyncJob",
    "AsyncPlimsoll",
    "AsyncPool",
    "AsyncSession",
    "AsyncTemplate",
    "AuditFailedError",
    "CapacityError",
    "Check",
    "Child",
    "ClosedError",
    "CommandOptions",
    "Connection",
    "Enforcement",
    "Entry",
    "Error",
    "Evaluation",
    "FileTransferError",
    "Fix",
    "FloorNotMetError",
    "InvalidRequestError",
    "Job",
    "KubernetesOptions",
    "Language",
    "NetworkRequest",
    "NotAcceptedError",
    "NotAllowedError",
    "NotVerifiedError",
    "Note",
    "Output",
    "PassedOver",
    "Path",
    "Picture",
    "Plimsoll",
    "Pool",
    "PortClosedError",
    "ProgramNotExecutableError",
    "ProgramNotFoundError",
    "PublishedPort",
    "Result",
    "RichOutput",
    "RunOptions",
    "SandboxOptions",
    "Service",
    "Session",
    "SetupFailedError",
    "Size",
    "Template",
    "TemplateRunOptions",
    "Termination",
    "Tier",
    "Time",
    "TimedOutError",
    "Toolchain",
    "UnavailableError",
    "UnsupportedError",
    "Usage",
    "assure",
    "doctor",
    "images",
    "snapshots",
]
