"""The keyword arguments. Each is the command's flag of the same name."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Literal, TypeAlias, TypedDict

Tier: TypeAlias = Literal["process", "container", "kernel", "vm"]
Language: TypeAlias = Literal["python", "javascript", "shell"]
Toolchain: TypeAlias = Literal["rust", "node", "python", "go", "java"]
Enforcement: TypeAlias = Literal["absent", "monitored", "enforced"]
Path: TypeAlias = str | os.PathLike[str]
Size: TypeAlias = int | str
"""Bytes, or text such as `"512MiB"`."""
Time: TypeAlias = float | str | timedelta
"""Seconds, text such as `"5m"` or `"none"`, or a `timedelta`."""
Argv: TypeAlias = Sequence[Path | bytes]


class _ServiceUrl(TypedDict):
    url: str


class Service(_ServiceUrl, total=False):
    """An API that the code may call without holding its secret."""

    allow: Sequence[str]
    secret: str
    header: str
    prefix: str
    max_calls: int
    variable: str
    ca_file: Path


class KubernetesOptions(TypedDict, total=False):
    """The settings of `backend="kubernetes"`. Each is the command's flag, after `--kube-`."""

    image: str
    namespace: str
    runtime_class: str
    tier: Tier
    pod_template: Path
    kubeconfig: Path
    context: str
    start_timeout: Time


class _StartOptions(TypedDict, total=False):
    env: Mapping[str, str] | list[str] | None
    cwd: Path | None
    user: str | None


class SandboxOptions(_StartOptions, total=False):
    """What a sandbox is."""

    floor: Tier | None
    class_: str | None
    labels: Mapping[str, str] | None
    image: str | None
    writable_root: bool
    snapshot: str | None
    ro: Path | Sequence[Path]
    rw: Path | Sequence[Path]
    hide: Path | Sequence[Path]
    python: Path | None
    project: Path | None
    toolchain: Toolchain | Sequence[Toolchain]
    explain: bool | Literal["caller", "model"]
    allow_host: str | Sequence[str]
    host_proxy: bool
    services: Mapping[str, Service]
    publish: int | str | Sequence[int | str]
    memory: Size | None
    tasks: int | None
    disk: Size | None
    scratch_on_disk: bool
    cpu_time: Time | None
    cpus: float | None
    danger: str | Sequence[str]
    idle_timeout: Time | None
    lifetime: Time | None


class CommandOptions(_StartOptions, total=False):
    """How one program is run. `tty` is `True`, or the columns and the rows."""

    stdin: str | bytes | None
    timeout: Time | None
    max_output: Size | None
    output_ceiling: Size | None
    merge_stderr: bool
    tty: bool | tuple[int, int]
    keep_daemons: bool
    keep_stdin_open: bool


class TemplateRunOptions(CommandOptions, total=False):
    """One program in a template's copy. Without `into`, collected files are on the result."""

    files: Mapping[str, str | bytes]
    copy: Path | Sequence[Path]
    exclude: str | Sequence[str]
    collect: str | Sequence[str]
    into: Path | None


class RunOptions(SandboxOptions, TemplateRunOptions, total=False):
    """One program in a sandbox of its own."""

    save_image: str | None


def words(argv: Argv) -> list[bytes]:
    if isinstance(argv, (str, bytes)):
        raise TypeError(
            f"give the program and its arguments as a list. For a shell, use {['sh', '-c', argv]}"
        )
    return [os.fsencode(word) for word in argv]
