"""A sandbox for Inspect AI: `sandbox="plimsoll"`, or `("plimsoll", PlimsollConfig(...))`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, cast, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict, model_validator

import plimsoll
from plimsoll import AsyncPlimsoll, AsyncSession, KubernetesOptions, Tier

__all__ = ["PlimsollConfig", "PlimsollEnvironment"]

# Inspect has limits of its own, for a call and for a sample.
_NO_LIMIT = "365d"


class PlimsollConfig(BaseModel):
    """The floor of each sample's sandbox. Any further keyword is one of `Plimsoll.session`."""

    model_config = ConfigDict(frozen=True, extra="allow", hide_input_in_errors=True)

    floor: Tier = "container"
    backend: str | None = None
    policy: str | None = None
    kubernetes: dict[str, Any] | None = None

    if TYPE_CHECKING:

        def __init__(self, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _holds_no_secret(self) -> PlimsollConfig:
        services = (self.model_extra or {}).get("services") or {}
        if any("secret" in service for service in services.values()):
            raise ValueError(
                "Inspect would write this secret into its log: declare the service in a policy"
            )
        return self

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


@sandboxenv(name="plimsoll")
class PlimsollEnvironment(SandboxEnvironment):
    """One session for each sample. Its configuration can also be just the name of a floor."""

    _sandboxes: dict[tuple[object, ...], AsyncPlimsoll] = {}  # noqa: RUF012

    def __init__(self, session: AsyncSession, has_class: bool = False) -> None:
        super().__init__()
        self.session = session
        self._default_timeout = None if has_class else _NO_LIMIT

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return PlimsollConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, PlimsollConfig):
            config = PlimsollConfig.model_validate({"floor": config or "container"})
        key = config.floor, config.backend, config.policy, repr(config.kubernetes)
        if key not in cls._sandboxes:
            cls._sandboxes[key] = AsyncPlimsoll(
                config.floor,
                backend=config.backend,
                policy=config.policy,
                kubernetes=cast("KubernetesOptions | None", config.kubernetes),
            )
        options: dict[str, Any] = (
            {} if config.policy else {"idle_timeout": _NO_LIMIT, "lifetime": _NO_LIMIT}
        )
        session = await cls._sandboxes[key].session(**{**options, **(config.model_extra or {})})
        return {"default": cls(session, has_class=config.policy is not None)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).session.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        self._check_user(user)
        try:
            result = await self.session.run(
                cmd,
                stdin=input,
                cwd=cwd,
                env=env,
                user=user,
                timeout=timeout or self._default_timeout,
                max_output=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                keep_daemons=True,
            )
        except plimsoll.ProgramNotFoundError:
            # The error tells what the host has.
            return ExecResult(False, 127, "", f"{cmd[0]}: command not found")
        except plimsoll.InvalidRequestError as error:
            return ExecResult(False, 125, "", str(error))
        except plimsoll.ClosedError as error:
            raise SandboxUnavailableError(str(error)) from error
        if result.termination == "timed_out":
            late = f"the command did not end within {result.usage.wall}"
            raise SandboxTimeoutError(late, result.stdout_text + result.stderr_text)
        if result.stdout_truncated or result.stderr_truncated:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, result.stdout_text + result.stderr_text)
        return ExecResult(
            result.success, result.status, result.stdout_text, result.stderr_text + result.remarks
        )

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        self._check_user(user)
        await self.session.write_file(self.session.cwd / file, contents, user=user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        self._check_user(user)
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        content = await self.session.read_file(self.session.cwd / file, length=limit + 1, user=user)
        if len(content) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    def _check_user(self, user: str | None) -> None:
        if user is not None and "users" not in self.session.controls:
            raise SandboxUserUnsupportedError(
                f"to act as {user!r}, give PlimsollConfig an image and writable_root=True"
            )
