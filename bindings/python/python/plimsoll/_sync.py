"""The blocking classes. Each runs the coroutines of its awaited twin, which then never suspend."""

from __future__ import annotations

import builtins
import copy
import functools
from collections.abc import Callable, Coroutine, Iterator, Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

from ._async.pool import AsyncPool
from ._async.processes import AsyncChild, AsyncJob, Process
from ._async.resource import Resource
from ._async.sandbox import AsyncPlimsoll
from ._async.session import AsyncConnection, AsyncSession
from ._async.template import AsyncTemplate
from ._calls import Target
from ._options import Enforcement, KubernetesOptions, Path, Tier
from ._values import Output, PublishedPort

if TYPE_CHECKING:
    from typing_extensions import Self

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
R = TypeVar("R", bound=Resource)
Q = TypeVar("Q", bound=Process)


def _opens(
    wrap: Callable[[T], U], method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]
) -> Callable[Concatenate[Any, P], U]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def call(self: Any, /, *arguments: P.args, **options: P.kwargs) -> U:
        try:
            method(self._twin, *arguments, **options).send(None)
        except StopIteration as done:
            return wrap(done.value)
        raise AssertionError("a blocking call was suspended")

    return call


def _blocks(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    def same(value: T) -> T:
        return value

    return _opens(same, method)


class _Resource(Generic[R]):
    def __init__(self, twin: R) -> None:
        self._twin = twin

    close = _blocks(Resource.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return repr(self._twin).replace("Async", "", 1)


class _Process(_Resource[Q]):
    write = _blocks(Process.write)
    close_stdin = _blocks(Process.close_stdin)
    signal = _blocks(Process.signal)
    resize = _blocks(Process.resize)
    kill = _blocks(Process.kill)
    wait = _blocks(Process.wait)


class Child(_Process[AsyncChild]):
    """A command to stream. Iterate over it for its output. Closing or losing it kills the command."""

    read = _blocks(AsyncChild.read)

    @property
    def published(self) -> list[PublishedPort]:
        """The ports that its own sandbox has published."""
        return self._twin.published

    def __iter__(self) -> Iterator[Output]:
        return iter(self.read, None)


class Job(_Process[AsyncJob]):
    """A command in the background of a session. Nobody has to read its output. Closing it kills it."""

    take_output = _blocks(AsyncJob.take_output)
    skip_output = _blocks(AsyncJob.skip_output)
    screen = _blocks(AsyncJob.screen)
    wait_for_output = _blocks(AsyncJob.wait_for_output)
    wait_for_port = _blocks(AsyncJob.wait_for_port)

    @property
    def id(self) -> int:
        """Names it in its session, and in the forks of that."""
        return self._twin.id

    @property
    def is_running(self) -> bool:
        return self._twin.is_running


class Connection(_Resource[AsyncConnection]):
    """A TCP connection to a server in a sandbox."""

    read = _blocks(AsyncConnection.read)
    write = _blocks(AsyncConnection.write)
    shutdown = _blocks(AsyncConnection.shutdown)


def _session(twin: AsyncSession) -> Session:
    return Session(twin)


class Session(_Resource[AsyncSession]):
    """One sandbox for several commands and cells. Closing or losing it kills all that runs in it.

    A relative path starts from the working folder. An absolute one can be any that the code can reach.
    """

    def __init__(self, twin: AsyncSession) -> None:
        super().__init__(twin)
        self.tier: Tier = twin.tier
        """The tier that was observed at its launch."""
        self.runtime_version: str = twin.runtime_version
        self.controls: dict[str, Enforcement] = twin.controls
        self.evidence: dict[str, str] = twin.evidence
        self.cwd: PurePosixPath = twin.cwd
        """The folder that commands start in, as the code sees it."""

    run = _blocks(AsyncSession.run)
    spawn = _opens(Child, AsyncSession.spawn)
    background = _opens(Job, AsyncSession.background)
    shell = _blocks(AsyncSession.shell)
    eval = _blocks(AsyncSession.eval)
    reset = _blocks(AsyncSession.reset)
    read_file = _blocks(AsyncSession.read_file)
    read_lines = _blocks(AsyncSession.read_lines)
    edit_file = _blocks(AsyncSession.edit_file)
    write_file = _blocks(AsyncSession.write_file)
    list = _blocks(AsyncSession.list)
    stat = _blocks(AsyncSession.stat)
    create_dir = _blocks(AsyncSession.create_dir)
    remove = _blocks(AsyncSession.remove)
    rename = _blocks(AsyncSession.rename)
    as_user = _opens(_session, AsyncSession.as_user)
    snapshot = _blocks(AsyncSession.snapshot)
    save_image = _blocks(AsyncSession.save_image)
    fork = _opens(_session, AsyncSession.fork)
    forked_job = _opens(Job, AsyncSession.forked_job)
    connect = _opens(Connection, AsyncSession.connect)
    publish = _blocks(AsyncSession.publish)
    unpublish = _blocks(AsyncSession.unpublish)

    @property
    def published(self) -> builtins.list[PublishedPort]:
        return self._twin.published

    def _awaited(self) -> AsyncSession:
        """The same sandbox, for an adapter whose framework both blocks and awaits."""
        twin = copy.copy(self._twin)
        twin._target = Target(twin._target.handle, blocks=False, parent=twin._target)
        return twin


class Pool(_Resource[AsyncPool]):
    """Keeps sandboxes ready. Each run, snippet or session with the same keywords takes one."""

    filled = _blocks(AsyncPool.filled)

    @property
    def ready(self) -> int:
        """How many are waiting now."""
        return self._twin.ready

    @property
    def memory(self) -> int:
        """The bytes that they hold."""
        return self._twin.memory


class Template(_Resource[AsyncTemplate]):
    """Each call gets a copy of one Python, in a new sandbox. Its open sessions outlast it."""

    eval = _blocks(AsyncTemplate.eval)
    run = _blocks(AsyncTemplate.run)
    spawn = _opens(Child, AsyncTemplate.spawn)
    session = _opens(Session, AsyncTemplate.session)
    pool = _opens(Pool, AsyncTemplate.pool)


class _BlockingTwin(AsyncPlimsoll):
    _blocks = True


class Plimsoll:
    """Runs code on the first backend that meets the floor. Below the floor, nothing runs.

    `backend` picks one, `controls` adds to the floor, and `policy` holds every run to a class of that file.
    `capacity` is how many sandboxes may be open, and how many more requests may wait.
    `kubernetes` has the settings of the backend of that name.
    Keep one for as long as you can. It works in any thread, and after a fork.
    """

    def __init__(
        self,
        floor: Tier,
        *,
        backend: str | None = None,
        controls: Mapping[str, Enforcement] | None = None,
        policy: Path | None = None,
        capacity: tuple[int, int] | None = None,
        kubernetes: KubernetesOptions | None = None,
    ) -> None:
        self._twin = _BlockingTwin(
            floor,
            backend=backend,
            controls=controls,
            policy=policy,
            capacity=capacity,
            kubernetes=kubernetes,
        )

    run = _blocks(AsyncPlimsoll.run)
    spawn = _opens(Child, AsyncPlimsoll.spawn)
    eval = _blocks(AsyncPlimsoll.eval)
    session = _opens(Session, AsyncPlimsoll.session)
    pool = _opens(Pool, AsyncPlimsoll.pool)
    template = _opens(Template, AsyncPlimsoll.template)
    drain = _blocks(AsyncPlimsoll.drain)

    def __repr__(self) -> str:
        return repr(self._twin).replace("Async", "", 1)


def session_from(given: Session | Plimsoll | Tier) -> Session:
    """What an adapter works in: this session, or a new one with the default limits."""
    if isinstance(given, Session):
        return given
    if isinstance(given, (str, Plimsoll)):
        return (Plimsoll(given) if isinstance(given, str) else given).session()
    raise TypeError(f"give a Session, a Plimsoll or the name of a floor, not {given!r}")
