"""The OpenAI Agents SDK's commands that go on between tool calls, as jobs."""

from __future__ import annotations

import asyncio
import itertools
from pathlib import Path

from agents.sandbox import errors
from agents.sandbox.session import pty_types
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.pty_types import PtyExecUpdate
from agents.sandbox.types import User

import plimsoll
from plimsoll import AsyncJob, AsyncSession, CommandOptions


class SessionWithJobs(BaseSandboxSession):
    def __init__(self, session: AsyncSession) -> None:
        self.session = session
        self._numbers = itertools.count(1)
        # Each job, and whether it has a terminal.
        self._jobs: dict[int, tuple[AsyncJob, bool]] = {}

    async def _command_options(self) -> CommandOptions:
        manifest = self.state.manifest
        return {
            "cwd": manifest.root,
            "env": await manifest.environment.resolve(),
            "keep_daemons": True,
        }

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        check_user(user)
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        options = await self._command_options()
        options.update({"timeout": timeout, "tty": tty, "merge_stderr": True})
        try:
            job = await self.session.background(argv, **options)
        except plimsoll.ProgramNotFoundError:
            # The error tells what the host has.
            return PtyExecUpdate(None, f"{argv[0]}: command not found".encode(), 127, None)
        except plimsoll.InvalidRequestError as error:
            return PtyExecUpdate(None, str(error).encode(), 125, None)
        except plimsoll.Error as error:
            raise errors.ExecTransportError(
                command=command, cause=error, message=str(error)
            ) from error
        number = next(self._numbers)
        self._jobs[number] = job, tty
        wait_ms = pty_types.clamp_pty_yield_time_ms(_milliseconds(yield_time_s, default=10_000))
        return await self._update(number, job, wait_ms, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        job, tty = self._resolve_pty_session_entry(pty_processes=self._jobs, session_id=session_id)
        if chars and not tty:
            # The SDK knows this error by its words.
            raise RuntimeError("stdin is not available for this process")
        wait_ms = pty_types.resolve_pty_write_yield_time_ms(
            yield_time_ms=_milliseconds(yield_time_s, default=250), input_empty=not chars
        )
        # It may have ended, or may not be reading. The update tells the model which.
        await asyncio.gather(
            asyncio.wait_for(job.write(chars), wait_ms / 1000), return_exceptions=True
        )
        return await self._update(session_id, job, wait_ms, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        jobs, self._jobs = self._jobs, {}
        await asyncio.gather(*(job.close() for job, _ in jobs.values()), return_exceptions=True)

    async def _update(
        self, number: int, job: AsyncJob, wait_ms: int, max_tokens: int | None
    ) -> PtyExecUpdate:
        try:
            result = await job.wait(timeout=wait_ms / 1000)
            self._jobs.pop(number, None)
        except plimsoll.TimedOutError:
            result = None
        printed = b"".join(await job.take_output()).decode(errors="replace")
        text, tokens = pty_types.truncate_text_by_tokens(printed, max_tokens)
        if result is None:
            return PtyExecUpdate(number, text.encode(), None, tokens)
        return PtyExecUpdate(None, (text + result.remarks).encode(), result.status, tokens)


def _milliseconds(seconds: float | None, default: int) -> int:
    return default if seconds is None else int(seconds * 1000)


def check_user(user: str | User | None) -> None:
    if user is not None:
        raise ValueError(f"the sandbox has one user, so it cannot act as {user!r}")
