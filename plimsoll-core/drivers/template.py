"""Imports modules once, and then stands in for `python3 ARGUMENTS` in each copy of a template."""

import sys

# A file in the working folder must not stand in for a module that is needed here.
here = sys.path.pop(0) if sys.path[0] == "" else None

import _ast
import _signal  # type: ignore[import-not-found]
import _socket
import atexit
import builtins
import gc
import os
import runpy
from importlib.machinery import SourceFileLoader
from types import ModuleType

if here is not None:
    sys.path.insert(0, here)

# The supervisor's `sys/loader.rs` has this number too, and `serve/wake.rs` describes the message.
WAKE_FD = 63
HEADER_BYTES = 8
REHEARSAL = """
import os
from os import path
def f(items: list, n=1.5) -> str:
    return f"{sorted(item * n for item in items if item != 1)!r}" + ", ".join({"a": [n]})
class Small:
    pass
assert f(range(3)).split()[0] and Small()
"""


class Template:
    def __init__(self, cells_source: str) -> None:
        self.cells_source = cells_source.encode()
        self.cells = ModuleType("_plimsoll_cells")
        exec(cells_source, vars(self.cells))  # noqa: S102 (it is the driver's own source)
        self.environment = {b"=".join(variable) for variable in os.environb.items()}
        self.folder = os.getcwd()
        self.own = sys.modules["__main__"]
        self.modules: set[str] = set()

    def prepare(self, imports: "list[str]") -> None:
        os.set_inheritable(WAKE_FD, False)
        for name in imports:
            __import__(name)
        self.rehearse()
        self.modules = set(sys.modules)
        # The copies get files of their own.
        sys.path_importer_cache.pop(self.folder, None)
        # A collection in a copy would write to every object, and so copy its page.
        gc.collect()
        gc.freeze()

    def rehearse(self) -> None:
        """Python does much on first use, and tunes code as it runs. No copy should repeat that."""
        words = [b"", b"3", b"python3", b"-c", REHEARSAL.encode(), *self.environment]
        for _ in range(10):
            main = new_main()
            self.run(main, self.wake(b"\0".join(words)))
            reseed(was_forked=True)
            release(vars(main))
            flush()
            compile(compile(REHEARSAL, "", "exec", _ast.PyCF_ONLY_AST), "", "exec")
            self.cells.cpu_time()
        sys.modules["__main__"], sys.argv = self.own, [""]

    def fork(self) -> bool:
        """The keeper saves the child. So this returns `True` in each copy, and only there."""
        threads = getattr(sys.modules.get("threading"), "enumerate", list)()[1:]
        if threads:
            refuse(f"an import has started the thread {threads[0].name}")
        for fd in map(int, os.listdir("/proc/self/fd")):
            if fd > 2 and fd != WAKE_FD and self.cells.file_id(fd):
                refuse(f"an import keeps {os.readlink(f'/proc/self/fd/{fd}')} open")
        if "tempfile" in sys.modules:
            vars(sys.modules["tempfile"])["tempdir"] = None

        usual = _signal.signal(_signal.SIGRTMAX, _signal.SIG_IGN)
        _signal.raise_signal(_signal.SIGRTMAX)
        _signal.signal(_signal.SIGRTMAX, usual)
        # Where nothing saves it, the child finds no command, and ends.
        os.close(WAKE_FD)
        child = os.fork()
        if child:
            os.waitpid(child, 0)
        return not child

    def wake(self, message: bytes) -> "list[bytes]":
        """Takes on the folder and the environment variables of a command, and returns its arguments."""
        folder, count, *words = message.split(b"\0")
        if folder:
            os.chdir(folder)
        arguments, environment = words[: int(count)], set(words[int(count) :])
        for variable in self.environment - environment:
            os.environb.pop(variable.partition(b"=")[0], None)
        for variable in environment - self.environment:
            name, _, value = variable.partition(b"=")
            os.environb[name] = value
        return arguments

    def run(self, main: ModuleType, arguments: "list[bytes]") -> int:
        """Does what a new Python would, and returns its exit status."""
        sys.modules["__main__"] = main
        sys.orig_argv = list(map(os.fsdecode, arguments))
        try:
            execute(main, *sys.orig_argv[1:])
        except SystemExit as leaving:
            return exit_status(leaving.code)
        except BaseException as error:  # noqa: BLE001 (whatever the code raises is its result)
            return report(error)
        return 0

    def finalize(self, main: ModuleType) -> None:
        """As Python does at its exit, but that the template's own modules are left as they are."""
        getattr(sys.modules.get("threading"), "_shutdown", int)()
        atexit._run_exitfuncs()
        flush()
        # This closes the files that the code has left open.
        added = len(sys.modules) != len(self.modules)
        names = [name for name in sys.modules if name not in self.modules] if added else []
        dropped = [main, *(sys.modules.pop(name) for name in reversed(names))]
        for module in dropped:
            if type(module) is ModuleType:
                release(vars(module))
        gc.collect()
        flush()


def receive(has_streams: bool) -> bytes:
    """Waits for a command. Behind a runtime, its standard streams come with it."""
    if not has_streams:
        message = os.read(WAKE_FD, 1 << 15)
    else:
        socket = _socket.socket(fileno=WAKE_FD)
        socket.setblocking(True)
        message, [(_, _, streams)], _, _ = socket.recvmsg(1 << 15, _socket.CMSG_SPACE(12))
        socket.detach()
        for number, fd in enumerate(memoryview(streams).cast("i")):
            os.dup2(fd, number)
            os.close(fd)
    pieces = [message[HEADER_BYTES:]]
    missing = int.from_bytes(message[4:HEADER_BYTES], "little") - len(pieces[0])
    while missing and pieces[-1]:
        pieces.append(os.read(WAKE_FD, missing))
        missing -= len(pieces[-1])
    os.close(WAKE_FD)
    return b"".join(pieces)


def new_main() -> ModuleType:
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    return main


def execute(main: ModuleType, first: str, *rest: str) -> None:
    if first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(compile(rest[0], "<string>", "exec", dont_inherit=True), vars(main))  # noqa: S102
        return
    if first == "-m":
        sys.argv, folder = [first, *rest[1:]], os.getcwd()
    else:
        sys.argv, folder = [first, *rest], os.path.dirname(os.path.realpath(first))
    if here is not None:
        sys.path[sys.path.index(here)] = folder
    if first == "-m":
        runpy._run_module_as_main(rest[0])  # type: ignore[attr-defined]
        return

    path, source = os.path.abspath(first), None
    if not path.endswith((".pyc", ".pyz", ".zip")):
        try:
            with open(path, "rb") as script:
                source = script.read()
        except OSError:
            pass
    if source is None:
        # Python itself knows what to do with a folder, an archive or a missing file.
        os.execvp(sys.orig_argv[0], sys.orig_argv)
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(source, path, "exec", dont_inherit=True), vars(main))  # noqa: S102


def exit_status(code: object) -> int:
    if code is None or isinstance(code, int):
        return (code or 0) & 255
    print(code, file=sys.stderr)
    return 1


def report(error: BaseException) -> int:
    """Prints it without this file's frames. A negative status stands for a signal."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)
    return -_signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1


def release(names: "dict[str, object]") -> None:
    """Data goes first, so that a `__del__` still finds the modules, classes and functions."""
    for name, value in reversed(list(names.items())):
        if not (name.startswith("__") or callable(value) or isinstance(value, ModuleType)):
            del names[name], value


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:  # noqa: BLE001, S110 (the stream may be any object of the code's)
            pass


def reseed(was_forked: bool) -> None:
    """After a fork, `random` and OpenSSL have done this by themselves."""
    modules = sys.modules
    if "random" in modules and not was_forked:
        modules["random"].seed()
    if "_ssl" in modules and not was_forked:
        modules["_ssl"].RAND_add(os.urandom(32), 32)
    if "numpy.random" in modules:
        modules["numpy.random"].seed(memoryview(os.urandom(32)).cast("I").tolist())
    if "torch" in modules:
        modules["torch"].default_generator.seed()


def refuse(what: str) -> None:
    sys.exit(f"{what}, which a copy cannot have: leave that module out, or use the kernel tier")


def serve(cells_source: str, mark: str, how: str, *imports: str) -> None:
    sys.argv = [""]
    template = Template(cells_source)
    template.prepare(list(imports))
    was_forked = how == "fork"
    if not (was_forked and template.fork()):
        os.write(1, mark.encode())
        if was_forked:
            _signal.pause()

    arguments = template.wake(receive(has_streams=not was_forked))
    reseed(was_forked)
    if arguments[1:3] == [b"-c", template.cells_source]:
        template.cells.main(*map(os.fsdecode, arguments[3:]))
        os._exit(0)
    main = new_main()
    status = template.run(main, arguments)
    template.finalize(main)
    if status < 0:
        _signal.signal(-status, _signal.SIG_DFL)
        _signal.raise_signal(-status)
    os._exit(status)


serve(*sys.argv[1:])
