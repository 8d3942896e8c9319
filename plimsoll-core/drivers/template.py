"""Imports modules once, and then stands in for `python3 ARGUMENTS` in each copy of a template."""

import sys

AT_START = set(sys.modules)
# A file in the working folder must not stand in for a module that is needed here.
here = sys.path.pop(0) if sys.path[0] == "" else None

import _ast
import _io
import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import _weakref
import atexit
import builtins
import gc
import os
import runpy
import site
from importlib.machinery import SourceFileLoader
from types import ModuleType

# Importing typing would add it to every copy.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

if here is not None:
    sys.path.insert(0, here)

# The supervisor's `sys/loader.rs` has this number too, and `serve/wake.rs` describes the message.
WAKE_FD = 63
HEADER_BYTES = 8
# Those beneath a script's own, with the one of `exec`.
OWN_FRAMES = 5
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
        self.own = sys.modules["__main__"]
        self.modules: set[str] = set()
        self.builtins: set[str] = set()
        # For each folder of packages: when it was last changed, and its `.pth` files.
        self.sites: dict[str, tuple[int, list[str]]] = {}

    def prepare(self, imports: "list[str]") -> None:
        os.set_inheritable(WAKE_FD, False)
        for name in imports:
            __import__(name)
        for folder in filter(os.path.isdir, site.getsitepackages()):
            self.sites[folder] = os.stat(folder).st_mtime_ns, path_files(folder)
        self.rehearse()
        self.modules, self.builtins = set(sys.modules), set(vars(builtins))
        # The copies get files of their own.
        sys.path_importer_cache.pop(os.getcwd(), None)
        # A collection in a copy would write to every object, and so copy its page.
        gc.collect()
        gc.freeze()

    def rehearse(self) -> None:
        """Python does much on first use, and tunes code as it runs. No copy should repeat that."""
        words = [b"", b"3", b"python3", b"-c", REHEARSAL.encode(), *self.environment]
        for _ in range(10):
            arguments = self.wake(b"\0".join(words))
            self.has_new_site()
            self.is_shadowed(".")
            reseed(was_forked=True)
            run(arguments)
            flush_streams()
            tree: Any = compile(REHEARSAL, "", "exec", _ast.PyCF_ONLY_AST)
            compile(tree, "", "exec")
            self.cells.cpu_time()
        sys.modules["__main__"], sys.argv = self.own, [""]

    def fork(self) -> bool:
        """The keeper saves the child. So this returns `True` in each copy, and only there."""
        if _thread._count():
            refuse("an import has started a thread")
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
        """Takes on a command's folder and environment variables, and returns its arguments."""
        folder, count, *words = message.split(b"\0")
        if folder:
            os.chdir(folder)
        arguments, environment = words[: int(count)], set(words[int(count) :])
        for variable in self.environment - environment:
            os.environb.pop(variable.partition(b"=")[0], None)
        for variable in environment - self.environment:
            name, _, value = variable.partition(b"=")
            os.environb[name] = value
            if name == b"HOME":
                site.USER_BASE = site.USER_SITE = None
        return arguments

    def has_new_site(self) -> bool:
        """Whether a new Python would look for packages in further places."""
        own = site.getusersitepackages()
        if site.ENABLE_USER_SITE and own not in sys.path and os.access(own, os.F_OK):
            return True
        return any(
            os.stat(folder).st_mtime_ns != changed and path_files(folder) != names
            for folder, (changed, names) in self.sites.items()
        )

    def is_shadowed(self, folder: str) -> bool:
        """Whether a new Python would take a module from `folder` that this one has from elsewhere."""
        try:
            names = {name.partition(".")[0] for name in os.listdir(folder)}
        except OSError:
            return False
        for name in filter(sys.modules.__contains__, names - AT_START):
            path = os.path.join(os.path.abspath(folder), name)
            is_own = (getattr(sys.modules[name], "__file__", None) or "").startswith(path)
            if not is_own and any(os.path.isfile(path + end) for end in (".py", "/__init__.py")):
                return True
        return False

    def can_run(self, arguments: "list[bytes]") -> bool:
        """Only Python itself knows what to do with a folder, an archive or a missing file."""
        first = os.fsdecode(arguments[1])
        if first in ("-c", "-m"):
            return not self.is_shadowed(".")
        is_source = os.path.isfile(first) and not first.endswith((".pyc", ".pyz", ".zip"))
        return is_source and os.access(first, os.R_OK) and not self.is_shadowed(folder_of(first))

    def finalize(self) -> bool:
        """As at Python's exit, but that the template's own modules are left as they are.

        Returns whether the standard output could be written.
        """
        getattr(sys.modules.get("threading"), "_shutdown", int)()
        atexit._run_exitfuncs()
        is_written = flush_streams()
        flush_files()

        if len(vars(builtins)) != len(self.builtins):
            for name in vars(builtins).keys() - self.builtins:
                delattr(builtins, name)
        names = ["__main__"]
        if len(sys.modules) != len(self.modules):
            names += [name for name in sys.modules if name not in self.modules]
        modules = [sys.modules.pop(name, None) for name in names]
        survivors = [_weakref.ref(module) for module in modules if type(module) is ModuleType]
        del modules
        gc.collect()
        for survivor in reversed(survivors):
            if module := survivor():
                vars(module).clear()
        flush_files()
        flush_streams()
        return is_written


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


def path_files(folder: str) -> "list[str]":
    return sorted(name for name in os.listdir(folder) if name.endswith(".pth"))


def folder_of(script: str) -> str:
    return os.path.dirname(os.path.realpath(script))


def run(arguments: "list[bytes]") -> int:
    """Does what a new Python would, and returns its exit status."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.orig_argv = list(map(os.fsdecode, arguments))
    try:
        execute(vars(main), *sys.orig_argv[1:])
    except SystemExit as leaving:
        return exit_status(leaving.code)
    except BaseException as error:  # noqa: BLE001 (whatever the code raises is its result)
        return report(error)
    return 0


def execute(names: "dict[str, object]", first: str, *rest: str) -> None:
    if first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(compile(rest[0], "<string>", "exec", dont_inherit=True), names)  # noqa: S102
        return
    if here is not None:
        sys.path[sys.path.index(here)] = os.getcwd() if first == "-m" else folder_of(first)
    if first == "-m":
        sys.argv = [first, *rest[1:]]
        runpy._run_module_as_main(rest[0])  # type: ignore[attr-defined]
        return

    sys.argv, path = [first, *rest], os.path.abspath(first)
    with open(path, "rb") as script:
        source = script.read()
    names.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec", dont_inherit=True), names)  # noqa: S102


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


def flush_streams() -> bool:
    flush(sys.stderr)
    return flush(sys.stdout)


def flush_files() -> None:
    """Those that the code has left open, wherever it keeps them. The template's are not listed."""
    for held in gc.get_objects():
        if issubclass(type(held), _io._IOBase):
            flush(held)


def flush(stream: "Any") -> bool:
    try:
        if stream is not None and not getattr(stream, "closed", False):
            stream.flush()
    except Exception:  # noqa: BLE001 (the stream may be any object of the code's)
        return False
    return True


def reseed(was_forked: bool) -> None:
    """After a fork, `random` and OpenSSL have done this by themselves."""
    modules = sys.modules
    if "random" in modules and not was_forked:
        modules["random"].seed()
    if "_ssl" in modules and not was_forked:
        modules["_ssl"].RAND_add(os.urandom(32), 32)
    if "numpy.random" in modules:
        modules["numpy.random"].seed(memoryview(os.urandom(32)).cast("I").tolist())
    if "multiprocessing.process" in modules:
        modules["multiprocessing.process"].current_process().authkey = os.urandom(32)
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
    is_for_cells = arguments[1:3] == [b"-c", template.cells_source]
    if template.has_new_site() or not (is_for_cells or template.can_run(arguments)):
        os.execvp(arguments[0], arguments)
    if is_for_cells:
        template.cells.main(*map(os.fsdecode, arguments[3:]))
        os._exit(0)
    sys.setrecursionlimit(sys.getrecursionlimit() + OWN_FRAMES)
    status = run(arguments)
    if not template.finalize():
        status = 120
    if status < 0:
        _signal.signal(-status, _signal.SIG_DFL)
        _signal.raise_signal(-status)
    os._exit(status)


serve(*sys.argv[1:])
