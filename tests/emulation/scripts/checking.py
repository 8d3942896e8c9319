"""What the scripts share. Each runs in a sandbox, and fails by an assertion."""

import contextlib
import ctypes
import mmap
import os
import signal
from collections.abc import Callable, Iterator

libc = ctypes.CDLL(None, use_errno=True)
ROUNDS = 40


def checked(returned: int) -> int:
    if returned < 0:
        raise OSError(ctypes.get_errno(), "failed")
    return returned


def error_of(call: Callable[[], object]) -> int | None:
    try:
        call()
    except OSError as error:
        return error.errno
    return None


def read(path: str) -> str:
    with open(path) as file:
        return file.read()


def write(path: str, text: str, mode: int = 0o666) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    os.write(descriptor, text.encode())
    os.close(descriptor)


@contextlib.contextmanager
def meanwhile(step: Callable[[], object]) -> Iterator[None]:
    """Another process takes this step again and again."""
    if (child := os.fork()) == 0:
        try:
            while True:
                step()
        finally:
            os._exit(1)
    yield
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL


@contextlib.contextmanager
def turning(*values: bytes) -> Iterator["ctypes.Array[ctypes.c_char]"]:
    """Memory that keeps changing between these values."""
    shared = mmap.mmap(-1, 4096)
    padded = [value.ljust(256, b"\0") for value in values]

    def turn() -> None:
        for value in padded:
            shared[:256] = value

    turn()
    with meanwhile(turn):
        yield (ctypes.c_char * 4096).from_buffer(shared)


def race(attempt: Callable[[], object]) -> None:
    """Goes on until the attempt has often worked, and has often failed."""
    counts = {True: 0, False: 0}
    while min(counts.values()) < ROUNDS:
        counts[error_of(attempt) is None] += 1
        assert not os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG), "the other process has ended"
