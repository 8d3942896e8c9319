"""A sandbox client for the OpenAI Agents SDK: `SandboxRunConfig(client=PlimsollSandboxClient("container"))`."""

from __future__ import annotations

import io
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from agents.sandbox import Manifest, errors
from agents.sandbox.session import SandboxSession, SandboxSessionState
from agents.sandbox.session.sandbox_client import BaseSandboxClient
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User

import plimsoll
from plimsoll import AsyncPlimsoll, AsyncSession, SandboxOptions, Tier, Time
from plimsoll._openai_jobs import SessionWithJobs, check_user

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["PlimsollSandboxClient"]

_DEFAULT_ROOT = Manifest().root


class PlimsollSessionState(SandboxSessionState):
    """It holds no floor and no grant, so a stored state cannot weaken the sandbox that resumes it."""

    type: Literal["plimsoll"] = "plimsoll"
    is_in_working_folder: bool = True


class PlimsollSandboxSession(SessionWithJobs):
    def __init__(
        self, state: PlimsollSessionState, session: AsyncSession, timeout: Time | None
    ) -> None:
        super().__init__(session)
        self.state = state
        self._timeout = timeout

    async def _prepare_backend_workspace(self) -> None:
        await self.session.create_dir(self.state.manifest.root)

    async def _clear_workspace_root_on_resume(self) -> None:
        """A new sandbox has nothing stale. Whatever is there is the host's, through a grant."""

    async def _shutdown_backend(self) -> None:
        await self.session.close()

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None
    ) -> ExecResult:
        options = await self._command_options()
        options["timeout"] = timeout or self._timeout
        try:
            result = await self.session.run(command, **options)
        except plimsoll.ProgramNotFoundError:
            # The error tells what the host has.
            missing = f"{command[0]}: command not found"
            return ExecResult(stdout=b"", stderr=missing.encode(), exit_code=127)
        except plimsoll.Error as error:
            raise errors.ExecTransportError(
                command=command, cause=error, message=str(error)
            ) from error
        if result.termination == "timed_out":
            raise errors.ExecTimeoutError(
                command=command, timeout_s=result.usage.wall.total_seconds()
            )
        stderr = result.stderr + result.remarks.encode()
        return ExecResult(stdout=result.stdout, stderr=stderr, exit_code=result.status)

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        known = [published for published in self.session.published if published.port == port]
        published = known[0] if known else await self.session.publish(f"0:{port}")
        return ExposedPortEndpoint(published.host, published.host_port)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        check_user(user)
        try:
            return io.BytesIO(await self.session.read_file(await self._validate_path_access(path)))
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except OSError as error:
            raise errors.WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        check_user(user)
        try:
            await self.session.write_file(
                await self._validate_path_access(path, for_write=True), data.read()
            )
        except OSError as error:
            raise errors.WorkspaceArchiveWriteError(path=path, cause=error) from error

    async def running(self) -> bool:
        try:
            await self.session.list()
        except plimsoll.ClosedError:
            return False
        return True

    async def persist_workspace(self) -> io.IOBase:
        root = self.state.manifest.root
        skipped = [f"--exclude=./{path}" for path in self._persist_workspace_skip_relpaths()]
        tar = ["tar", "-c", "-f", "-", "-C", root, *skipped, "."]
        result = await self.session.run(tar, timeout=self._timeout, max_output="1GiB")
        if not result.success or result.stdout_truncated:
            raise errors.WorkspaceArchiveReadError(
                path=Path(root), context={"stderr": result.stderr_text}
            )
        return io.BytesIO(result.stdout)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = self.state.manifest.root
        result = await self.session.run(
            ["tar", "-x", "-f", "-", "-C", root], stdin=data.read(), timeout=self._timeout
        )
        if not result.success:
            raise errors.WorkspaceArchiveWriteError(
                path=Path(root), context={"stderr": result.stderr_text}
            )


class PlimsollSandboxClient(BaseSandboxClient[None]):
    """Opens a session for each run, at the floor that you name or on an `AsyncPlimsoll` of your own.

    The keywords are those of `Plimsoll.session`. `timeout` is for an `exec` that has none of its own. Unless
    the manifest names another root, the workspace is the sandbox's working folder.
    """

    backend_id = "plimsoll"
    supports_default_options = True

    def __init__(
        self,
        sandbox: AsyncPlimsoll | Tier,
        *,
        timeout: Time | None = 120,
        exposed_ports: tuple[int, ...] = (),
        **options: Unpack[SandboxOptions],
    ) -> None:
        if not isinstance(sandbox, (str, AsyncPlimsoll)):
            raise TypeError(f"give an AsyncPlimsoll or the name of a floor, not {sandbox!r}")
        if options.get("cwd"):
            raise ValueError("commands start in the workspace: name it with Manifest(root=...)")
        self._sandbox = AsyncPlimsoll(sandbox) if isinstance(sandbox, str) else sandbox
        self._timeout = timeout
        self._exposed_ports = exposed_ports
        self._options = options

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        manifest, session_id = manifest or Manifest(), uuid.uuid4()
        state = PlimsollSessionState(
            session_id=session_id,
            manifest=manifest,
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            is_in_working_folder=manifest.root == _DEFAULT_ROOT,
        )
        return await self.resume(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Opens a new sandbox, which gets the snapshot's files when it starts."""
        if not isinstance(state, PlimsollSessionState):
            raise TypeError(f"that is the state of a {state.type} sandbox")
        if state.manifest.extra_path_grants:
            raise ValueError("a manifest cannot grant a path: give the client ro= or rw=")
        session = await self._sandbox.session(**self._options)
        if state.is_in_working_folder:
            state.manifest = state.manifest.model_copy(update={"root": str(session.cwd)})
        state.exposed_ports = self._exposed_ports
        state.workspace_root_ready = False
        return self._wrap_session(PlimsollSandboxSession(state, session, self._timeout))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await session.shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, PlimsollSessionState)
