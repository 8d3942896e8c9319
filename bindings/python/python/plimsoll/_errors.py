"""The exceptions. What the code does, crashes and timeouts included, is a result and not one of these."""

from __future__ import annotations

import builtins
import errno
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class PassedOver:
    """A backend that did not get a request, and why."""

    backend: str
    reason: str


class Error(Exception):
    """Something went wrong with Plimsoll or with the request."""

    kind: str = "unknown"
    """The stable name that the command's JSON also uses, such as `floor_not_met`."""
    may_have_run: bool = True
    """Whether the call may have started the code. If not, a retry is safe."""
    passed_over: tuple[PassedOver, ...] = ()
    """For a refusal: each backend that was considered."""

    def __str__(self) -> str:
        # `OSError` would put the file's name in place of the message.
        return BaseException.__str__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {name: getattr(self, name) for name in ("errno", "filename") if hasattr(self, name)}
        return type(self), self.args, {**self.__dict__, **kept}


class InvalidRequestError(Error, ValueError):
    """The request is malformed, or names something that is not there."""


class FloorNotMetError(Error):
    """No backend reaches the floor on this host, or a result is below the floor asked of it."""


class UnsupportedError(Error):
    """A backend reaches the floor, but cannot do something that the request needs."""


class UnavailableError(Error):
    """This host lacks what a backend needs."""


class SetupFailedError(Error):
    """A step of raising the wall, or of taking it down, failed."""


class ProgramNotFoundError(Error, FileNotFoundError):
    """The program is not in the sandbox's view."""


class ProgramNotExecutableError(Error, PermissionError):
    """The program is in view, but cannot be executed."""


class FileTransferError(Error, OSError):
    """A request for a file failed. Where one fits, it is also a built-in kind such as `FileNotFoundError`."""


class ClosedError(Error):
    """The sandbox, the command's input or the connection is closed, or a job has ended."""


class CapacityError(Error):
    """Too many sandboxes are open, or this process has too few file descriptors left."""


class NotAllowedError(Error):
    """The request would loosen its class."""


class NotAcceptedError(Error):
    """The class requires acceptance, and no backend has one that holds today."""


class AuditFailedError(Error):
    """The audit log cannot be written."""


class NotVerifiedError(Error):
    """A log or a saved result does not verify."""


class PortClosedError(Error, ConnectionRefusedError):
    """Nothing listens on that port in the sandbox."""


class TimedOutError(Error, builtins.TimeoutError):
    """A command did not end, print a pattern or open a port in time. It runs on."""


class SandboxFileNotFoundError(FileTransferError, FileNotFoundError):
    pass


class SandboxPermissionError(FileTransferError, PermissionError):
    pass


class SandboxIsADirectoryError(FileTransferError, IsADirectoryError):
    pass


class SandboxNotADirectoryError(FileTransferError, NotADirectoryError):
    pass


class SandboxFileExistsError(FileTransferError, FileExistsError):
    pass


_BY_KIND: dict[str, type[Error]] = {
    "invalid_request": InvalidRequestError,
    "floor_not_met": FloorNotMetError,
    "unsupported": UnsupportedError,
    "unavailable": UnavailableError,
    "setup_failed": SetupFailedError,
    "program_not_found": ProgramNotFoundError,
    "program_not_executable": ProgramNotExecutableError,
    "file_transfer": FileTransferError,
    "closed": ClosedError,
    "capacity": CapacityError,
    "not_allowed": NotAllowedError,
    "not_accepted": NotAcceptedError,
    "audit_failed": AuditFailedError,
    "not_verified": NotVerifiedError,
    "connection_refused": PortClosedError,
    "timed_out": TimedOutError,
}
_BY_CODE: dict[str, type[Error]] = {
    "ENOENT": SandboxFileNotFoundError,
    "EACCES": SandboxPermissionError,
    "EROFS": SandboxPermissionError,
    "EISDIR": SandboxIsADirectoryError,
    "ENOTDIR": SandboxNotADirectoryError,
    "EEXIST": SandboxFileExistsError,
}


def from_record(record: dict[str, Any]) -> Error:
    kind, code = record["kind"], record["code"]
    class_ = _BY_KIND.get(kind, Error)
    if class_ is FileTransferError:
        class_ = _BY_CODE.get(code, class_)
    error = class_(record["message"])
    error.kind = kind
    error.may_have_run = record["may_have_run"]
    error.passed_over = tuple(
        PassedOver(one["backend"], one["reason"]) for one in record["passed_over"]
    )
    if code and isinstance(error, OSError):
        error.errno = getattr(errno, code)
    return error
