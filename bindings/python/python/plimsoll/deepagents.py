"""A sandbox backend for LangChain's deepagents."""

from __future__ import annotations

import uuid

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
)
from deepagents.backends.sandbox import BaseSandbox

import plimsoll
from plimsoll import CommandOptions, Plimsoll, Result, Session, Tier, Time
from plimsoll._sync import session_from

__all__ = ["PlimsollSandbox"]

# Models write `python`, and many systems have only `python3`.
_SHELL = """
if ! command -v python > /dev/null && python3=$(command -v python3); then
    mkdir -p "$HOME/.plimsoll/bin" && ln -sf "$python3" "$HOME/.plimsoll/bin/python"
    PATH=$PATH:$HOME/.plimsoll/bin
fi
command -v bash > /dev/null && exec bash -c "$0"
exec sh -c "$0"
"""


class PlimsollSandbox(BaseSandbox):
    """Works in a session, or opens one with the default limits at the floor that you name.

    Each command gets a shell of its own, and `timeout` unless the model asks for another.
    """

    def __init__(self, session: Session | Plimsoll | Tier, *, timeout: Time | None = 120) -> None:
        self.session = session_from(session)
        self._timeout = timeout
        self._id = f"plimsoll-{self.session.tier}-{uuid.uuid4().hex}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return _response(self.session.run(_argv(command), **self._options(timeout)))
        except plimsoll.InvalidRequestError as error:
            return ExecuteResponse(str(error), 125)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        session = self.session._awaited()
        try:
            return _response(await session.run(_argv(command), **self._options(timeout)))
        except plimsoll.InvalidRequestError as error:
            return ExecuteResponse(str(error), 125)

    def _options(self, timeout: int | None) -> CommandOptions:
        return {"timeout": timeout or self._timeout, "merge_stderr": True, "keep_daemons": True}

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        """Without a path it searches the working folder, and not the whole system."""
        return super().glob(pattern, path or str(self.session.cwd))

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await super().aglob(pattern, path or str(self.session.cwd))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = []
        for path, content in files:
            try:
                self.session.write_file(_absolute(path), content)
                responses.append(FileUploadResponse(path))
            except (OSError, ValueError) as error:
                responses.append(FileUploadResponse(path, _code(error)))
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = []
        for path in paths:
            try:
                responses.append(
                    FileDownloadResponse(path, self.session.read_file(_absolute(path)))
                )
            except (OSError, ValueError) as error:
                responses.append(FileDownloadResponse(path, None, _code(error)))
        return responses


def _argv(command: str) -> list[str]:
    return ["sh", "-c", _SHELL, command]


def _response(result: Result) -> ExecuteResponse:
    output = result.stdout_text + result.remarks
    return ExecuteResponse(output, result.status, result.stdout_truncated)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path!r} is not absolute")
    return path


def _code(error: Exception) -> str:
    codes = {
        FileNotFoundError: "file_not_found",
        PermissionError: "permission_denied",
        IsADirectoryError: "is_directory",
        NotADirectoryError: "invalid_path",
        ValueError: "invalid_path",
    }
    return next((code for kind, code in codes.items() if isinstance(error, kind)), str(error))
