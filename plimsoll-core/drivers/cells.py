"""Runs cells in one Python, inside the sandbox. `reply_parser.rs` describes the exchange."""

import sys

# A file in the working folder must not stand in for a module that is needed here.
here = sys.path.pop(0) if sys.path[0] == "" else None

import _ast
import atexit
import binascii
import builtins
import fcntl
import io
import linecache
import os
import resource
import signal
import traceback
from contextlib import suppress
from time import monotonic
from types import CodeType, FrameType, ModuleType

# Importing asyncio or typing would slow every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio

    from notebook import Notebook

MOST_TEXT = 1 << 16
NOTEBOOK = "_plimsoll_notebook"
IS_COROUTINE = 0x80
LAZY_ANNOTATIONS = 0x1000000
TOP_LEVEL_AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
STREAM_NAMES = ("stdin", "stdout", "stderr")


class Descriptors:
    """The driver's own file descriptors, which `os.close` and `os.closerange` pass over."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.files: dict[int, object] = {}
        self.real_close, self.real_closerange = os.close, os.closerange
        vars(os).update(close=self.close, closerange=self.closerange)

    def copy(self, fd: int) -> int:
        # Programs that choose a number for `dup2` choose a low one.
        lowest = min(200, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        return self.protect(fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, lowest))

    def protect(self, fd: int) -> int:
        self.files[fd] = file_id(fd)
        return fd

    def owns(self, fd: int) -> bool:
        """It is false in a forked child, and once native code has closed the descriptor."""
        return fd in self.files and os.getpid() == self.pid and file_id(fd) == self.files[fd]

    def close(self, fd: int) -> None:
        if not self.owns(fd):
            self.real_close(fd)

    def closerange(self, low: int, high: int) -> None:
        for fd in sorted(self.files):
            if low <= fd < high and self.owns(fd):
                # Some Pythons take an empty range at 0 for all descriptors.
                if low < fd:
                    self.real_closerange(low, fd)
                low = fd + 1
        if low < high:
            self.real_closerange(low, high)


class StandardStream:
    """One of the code's three streams. A redirection lasts, but a closed stream is opened again."""

    def __init__(self, fd: int, descriptors: Descriptors) -> None:
        self.fd, self.name, self.spare = fd, STREAM_NAMES[fd], descriptors.copy(fd)
        first = getattr(sys, self.name)
        self.encoding, self.errors = first.encoding, first.errors
        # Collecting a wrapper closes what it wraps, which a later wrapper may share.
        self.wrappers: dict[int, object] = {}

    def repair(self) -> None:
        if file_id(self.fd) is None:
            os.dup2(self.spare, self.fd)
        os.set_blocking(self.spare, True)
        # Unlike `dup2`, `open` makes a descriptor that is not inherited. Such a file has taken the
        # number by accident, and must get none of the output.
        is_taken = not os.get_inheritable(self.fd)
        fresh = None
        for name in (self.name, f"__{self.name}__"):
            stream, fd = getattr(sys, name, None), None
            with suppress(Exception):
                fd = getattr(stream, "buffer", stream).fileno()  # type: ignore[union-attr]
            if fd in (self.fd, self.spare):
                self.wrappers[id(stream)] = stream
            if not self.works(stream) or fd == (self.fd if is_taken else self.spare):
                fresh = fresh or self.open(self.spare if is_taken else self.fd)
                setattr(sys, name, fresh)

    def works(self, stream: object) -> bool:
        try:
            if getattr(stream, "closed", stream is None):
                return False
            if self.fd != 0 and id(stream) in self.wrappers:
                print(end="", file=stream)  # type: ignore[call-overload]
        except Exception:  # noqa: BLE001 (the stream may be any object of the code's)
            return False
        return True

    def open(self, fd: int) -> io.TextIOWrapper:
        raw = io.FileIO(fd, "w" if self.fd else "r", closefd=False)
        buffer = raw if self.fd else io.BufferedReader(raw)
        return io.TextIOWrapper(buffer, self.encoding, self.errors, write_through=True)


class Driver:
    def __init__(self, notebook_source: str, imports: "list[str]") -> None:
        self.notebook_source = notebook_source
        self.descriptors = Descriptors()
        self.orders = os.fdopen(self.descriptors.copy(0), "rb")
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        self.standard = [StandardStream(fd, self.descriptors) for fd in range(3)]
        self.streams = (self.standard[1].spare, self.standard[2].spare)
        self.needed = list(self.descriptors.files)
        self.own, self.main = sys.modules["__main__"], ModuleType("__main__")
        sys.modules["__main__"] = self.main
        for name in imports:
            vars(self.main)[name.partition(".")[0]] = __import__(name)
        self.count = 0
        self.future = 0
        self.in_cell = False
        self.mark = b""
        # The last is in use. Collecting an earlier one would close numbers that it no longer owns.
        self.loops: list[asyncio.AbstractEventLoop] = []
        self.loop_fds: list[int] = []
        self.loaded: Notebook | None = None
        vars(builtins)["display"] = lambda *values, **_: self.notebook().display(*values)

    def serve(self) -> None:
        for header in self.orders:
            self.mark, length, kind = header.split()
            source = self.orders.read(int(length)).decode()
            self.count += kind != b"warm"
            before, started = cpu_time(), monotonic()
            signal.signal(signal.SIGINT, self.interrupt)
            status = self.attempt(source, kind == b"last")
            for name in STREAM_NAMES[1:]:
                with suppress(Exception):
                    getattr(sys, name).flush()
            elapsed = monotonic() - started
            if not self.can_reply():
                os._exit(status)
            if kind != b"last":
                for stream in self.standard:
                    stream.repair()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            self.send(b"e", b"", 1)
            cpu = cpu_time() - before
            self.send(b"e", b"%d %d %d %d" % (status, cpu * 1e6, peak, elapsed * 1e6))
            if kind == b"last":
                # That is quicker than being killed, and goes on while the host reads the reply.
                os._exit(0)

    def can_reply(self) -> bool:
        return all(map(self.descriptors.owns, self.needed))

    def interrupt(self, _number: int, _frame: "FrameType | None") -> None:
        if self.in_cell:
            raise KeyboardInterrupt

    def attempt(self, source: str, is_last: bool) -> int:
        try:
            try:
                self.in_cell = True
                value = self.evaluate(source)
                if self.can_reply():
                    self.show(value)
                if is_last:
                    getattr(sys.modules.get("threading"), "_shutdown", int)()
                    atexit._run_exitfuncs()
            finally:
                self.in_cell = False
        except SystemExit as leaving:
            if leaving.code is None or isinstance(leaving.code, int):
                return (leaving.code or 0) & 255
            self.write_error(encode(f"{leaving.code}\n"))
            return 1
        except BaseException as error:  # noqa: BLE001 (whatever the code raises is its result)
            self.in_cell = False
            # As at Python's own prompt, a later cell can look at the error.
            sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()
            self.complain(error)
            return 1
        return 0

    def evaluate(self, source: str) -> object:
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        flags = TOP_LEVEL_AWAIT | self.future
        if self.loaded:
            self.loaded.begin()
        tree = None
        with suppress(SyntaxError):
            tree = compile(source, name, "exec", _ast.PyCF_ONLY_AST | flags)
        if tree is None or "IPython.display" in source:
            source, tree = self.notebook().parse(source, name, flags)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], _ast.Expr) else None
        body = compile(tree, name, "exec", flags)
        end = last and compile(_ast.Expression(last.value), name, "eval", flags)
        self.future = body.co_flags & LAZY_ANNOTATIONS
        self.execute(body)
        if not (last and end):
            return None
        value = self.execute(end)
        # As in a notebook, a final semicolon hides it.
        rest = source.encode().splitlines()[last.end_lineno - 1][last.end_col_offset :]
        return None if rest.lstrip().startswith(b";") else value

    def execute(self, code: CodeType) -> object:
        value = eval(code, self.main.__dict__)
        if not code.co_flags & IS_COROUTINE:
            return value
        loop = self.event_loop()
        task = loop.create_task(value)
        try:
            return loop.run_until_complete(task)
        finally:
            task.cancel()

    def event_loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        if not self.loops or not all(map(self.descriptors.owns, self.loop_fds)):
            self.loops.append(asyncio.new_event_loop())
            self.loop_fds = []
            # asyncio has no public way to list a loop's descriptors.
            for name in ("_selector", "_ssock", "_csock"):
                with suppress(AttributeError):
                    fd = getattr(self.loops[-1], name).fileno()
                    self.loop_fds.append(self.descriptors.protect(fd))
        return self.loops[-1]

    def show(self, value: object) -> None:
        if value is not None:
            self.send(b"v", encode(shorten(repr(value))))
        if type(value).__module__ != "builtins" or "matplotlib.pyplot" in sys.modules:
            self.notebook().finish(value)

    def notebook(self) -> "Notebook":
        if self.loaded is None:
            module = sys.modules[NOTEBOOK] = ModuleType(NOTEBOOK)
            exec(self.notebook_source, module.__dict__)  # noqa: S102 (it is the driver's own)
            self.loaded = module.Notebook(self.main.__dict__, self.send)
        return self.loaded

    def complain(self, error: BaseException) -> None:
        report = traceback.TracebackException.from_exception(error)
        frames = [frame for frame in report.stack if frame.filename != "<string>"]
        first = [n for n, frame in enumerate(frames) if frame.filename.startswith("<cell ")]
        report.stack[:] = frames[first[0] :] if first else frames
        text = encode(shorten("".join(report.format())))
        self.send(b"t", text)
        self.write_error(text)

    def write_error(self, text: bytes) -> None:
        fd = self.streams[1] if self.can_reply() else 2
        # A forked child may have closed its standard error, and then has nowhere to report to.
        if file_id(fd) is not None:
            os.set_blocking(fd, True)
            with open(fd, "wb", closefd=False) as stderr:
                stderr.write(text)

    def send(self, kind: bytes, data: bytes, stream: int = 0) -> None:
        if not self.can_reply():
            return
        # Copies of a descriptor share this flag, so the code can have changed it.
        os.set_blocking(self.streams[stream], True)
        for start in range(0, len(data) or 1, 2880):
            piece = binascii.b2a_base64(data[start : start + 2880])
            os.write(self.streams[stream], b"\0" + self.mark + kind + piece)


def file_id(fd: int) -> object:
    """What tells one open file from another, or `None` if the descriptor is closed."""
    try:
        status = os.fstat(fd)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def cpu_time() -> float:
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return sum(used.ru_utime + used.ru_stime for used in map(resource.getrusage, whose))


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def shorten(text: str) -> str:
    half = MOST_TEXT // 2
    return text if len(text) <= MOST_TEXT else text[:half] + "\n[...]\n" + text[-half:]


def main(notebook_source: str, *imports: str) -> None:
    sys.argv = [""]
    Driver(notebook_source, list(imports)).serve()


if here is not None:
    sys.path.insert(0, here)
if __name__ == "__main__":
    main(*sys.argv[1:])
