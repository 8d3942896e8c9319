"""A sandbox backend for LangChain's deepagents."""

from __future__ import annotations

import uuid

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

import plimsoll
from plimsoll import Plimsoll, Session, Tier
from plimsoll._options import Time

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

    def __init__(self, session: Session | Tier, *, timeout: Time | None = 120) -> None:
        self.session = Plimsoll(session).session() if isinstance(session, str) else session
        self._timeout = timeout
        self._id = f"plimsoll-{self.session.tier}-{uuid.uuid4().hex}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            result = self.session.run(
                ["sh", "-c", _SHELL, command],
                timeout=timeout or self._timeout,
                merge_stderr=True,
                keep_daemons=True,
            )
        except plimsoll.InvalidRequestError as error:
            return ExecuteResponse(str(error), 125)
        return ExecuteResponse(
            result.stdout_text + result.remarks, result.status, result.stdout_truncated
        )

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
