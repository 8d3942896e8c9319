"""Runs cells in one Python, inside the sandbox. `cells/records.rs` describes the exchange."""

import sys

# A file in the working folder must not stand in for a module that is needed here.
here = sys.path.pop(0) if sys.path[0] == "" else None

import _ast
import atexit
import binascii
import io
import linecache
import os
import resource
import signal
import traceback
from contextlib import suppress
from types import CodeType, FrameType, ModuleType

MOST_TEXT = 1 << 16
MOST_PICTURE_BYTES = 16 << 20
IS_COROUTINE = 0x80
LAZY_ANNOTATIONS = 0x1000000
TOP_LEVEL_AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


class Driver:
    def __init__(self) -> None:
        # The code may close or redirect the standard streams.
        self.orders = os.fdopen(os.dup(0), "rb")
        self.streams = (os.dup(1), os.dup(2))
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        self.own, self.main = sys.modules["__main__"], ModuleType("__main__")
        sys.modules["__main__"] = self.main
        self.count = 0
        self.future = 0
        self.in_cell = False
        self.mark = b""
        self.loop: object = None

    def serve(self) -> None:
        for header in self.orders:
            self.mark, length, kind = header.split()
            source = self.orders.read(int(length)).decode()
            self.count += kind != b"warm"
            before, pid = cpu_time(), os.getpid()
            signal.signal(signal.SIGINT, self.interrupt)
            status = self.attempt(source, kind == b"last")
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            if os.getpid() != pid:
                os._exit(status)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            self.send(b"e", b"", 1)
            self.send(b"e", b"%d %d %d" % (status, (cpu_time() - before) * 1e6, peak))

    def interrupt(self, _number: int, _frame: "FrameType | None") -> None:
        if self.in_cell:
            raise KeyboardInterrupt

    def attempt(self, source: str, is_last: bool) -> int:
        try:
            try:
                self.in_cell = True
                self.show(self.evaluate(source))
                if is_last:
                    getattr(sys.modules.get("threading"), "_shutdown", int)()
                    atexit._run_exitfuncs()
            finally:
                self.in_cell = False
        except SystemExit as leaving:
            if leaving.code is None or isinstance(leaving.code, int):
                return (leaving.code or 0) & 255
            os.write(self.streams[1], encode(f"{leaving.code}\n"))
            return 1
        except BaseException as error:  # noqa: BLE001 (whatever the code raises is its result)
            self.in_cell = False
            self.complain(error)
            return 1
        return 0

    def evaluate(self, source: str) -> object:
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        flags = TOP_LEVEL_AWAIT | self.future
        tree = compile(source, name, "exec", _ast.PyCF_ONLY_AST | flags)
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
        import asyncio

        if not isinstance(self.loop, asyncio.AbstractEventLoop):
            self.loop = asyncio.new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def show(self, value: object) -> None:
        pictures = []
        if value is not None:
            self.send(b"v", encode(shorten(repr(value))))
            draw = getattr(type(value), "_repr_png_", None)
            pictures += [draw(value)] if draw else []
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot:
            try:
                for number in pyplot.get_fignums():
                    png = io.BytesIO()
                    pyplot.figure(number).savefig(png, format="png", bbox_inches="tight")
                    pictures.append(png.getvalue())
            finally:
                pyplot.close("all")
        room = MOST_PICTURE_BYTES
        for picture in pictures:
            if isinstance(picture, bytes) and len(picture) <= room:
                room -= len(picture)
                self.send(b"p", b"")
                self.send(b"q", picture)
            elif isinstance(picture, bytes):
                os.write(self.streams[1], b"a picture was left out: a cell gives at most 16 MiB\n")

    def complain(self, error: BaseException) -> None:
        report = traceback.TracebackException.from_exception(error)
        frames = [frame for frame in report.stack if frame.filename != "<string>"]
        first = [n for n, frame in enumerate(frames) if frame.filename.startswith("<cell ")]
        report.stack[:] = frames[first[0] :] if first else frames
        text = encode(shorten("".join(report.format())))
        self.send(b"t", text)
        with open(self.streams[1], "wb", closefd=False) as stderr:
            stderr.write(text)

    def send(self, kind: bytes, data: bytes, stream: int = 0) -> None:
        for start in range(0, len(data) or 1, 2880):
            piece = binascii.b2a_base64(data[start : start + 2880])
            os.write(self.streams[stream], b"\0" + self.mark + kind + piece)


def cpu_time() -> float:
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return sum(used.ru_utime + used.ru_stime for used in map(resource.getrusage, whose))


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def shorten(text: str) -> str:
    half = MOST_TEXT // 2
    return text if len(text) <= MOST_TEXT else text[:half] + "\n[...]\n" + text[-half:]


if here is not None:
    sys.path.insert(0, here)
sys.argv = [""]
Driver().serve()
