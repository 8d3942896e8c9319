"""What a notebook adds to Python: `display`, rich values, `!command` and a few `%` lines."""

from __future__ import annotations

import ast
import builtins
import importlib
import io
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_BYTES = 16 << 20
MAX_OUTPUTS = 256
MAX_TABLE_ROWS = 1000
PNG = "image/png"
FORMS = {
    PNG: "_repr_png_",
    "image/svg+xml": "_repr_svg_",
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
}
MAGIC = re.compile(r"(\s*(?:[\w.]+\s*=\s*)?)([!%])(.*)", re.DOTALL)
IGNORED = ("matplotlib", "config", "load_ext", "reload_ext", "autoreload")
SELF = "__notebook__"


class Shown:
    """Stands for the classes of `IPython.display`, which is seldom installed."""

    form = ""

    def __init__(self, data: str | bytes = "", filename: str = "", **_: object) -> None:
        if filename or (isinstance(data, str) and os.path.isfile(data)):
            with open(filename or data, "rb") as file:
                data = file.read()
        self.data = data

    def _repr_mimebundle_(self, **_: object) -> dict[str, str | bytes]:
        return {self.form: self.data}

    def __repr__(self) -> str:
        is_readable = self.form in ("text/markdown", "text/latex") and isinstance(self.data, str)
        return str(self.data) if is_readable else f"<{type(self).__name__}>"


Image, SVG, HTML, Markdown, Latex = (
    type(name, (Shown,), {"form": form})
    for name, form in zip(("Image", "SVG", "HTML", "Markdown", "Latex"), FORMS)
)
display = vars(builtins)["display"]


def clear_output(wait: bool = False) -> None:
    """Output that has left the sandbox cannot be taken back."""


STAND_INS = {"Image", "SVG", "HTML", "Markdown", "Latex", "display", "clear_output"}


class Notebook:
    def __init__(self, names: dict[str, object], send: Callable[[bytes, bytes], None]) -> None:
        self.names, self.send = names, send
        vars(builtins)[SELF] = self
        self.begin()

    def begin(self) -> None:
        self.room, self.outputs = MAX_BYTES, 0

    def parse(self, source: str, name: str, flags: int) -> tuple[str, Any]:
        """Only a line that Python cannot read is rewritten, so one inside a string is safe."""
        first, _, rest = source.lstrip().partition("\n")
        if first.strip() in ("%%bash", "%%sh"):
            source = f"{SELF}.run({rest!r}, must_succeed=True)"
        lines = re.split(r"\r\n?|\n", source)
        while True:
            source = "\n".join(lines)
            try:
                tree = compile(source, name, "exec", ast.PyCF_ONLY_AST | flags)
                break
            except SyntaxError as error:
                if not rewrite(lines, (error.lineno or 0) - 1):
                    raise
        for node in ast.walk(tree):
            is_display = isinstance(node, ast.ImportFrom) and node.module == "IPython.display"
            if is_display and {alias.name for alias in node.names} <= STAND_INS:  # type: ignore[attr-defined]
                node.module = __name__  # type: ignore[attr-defined]
        return source, tree

    def display(self, *values: object) -> None:
        for value in values:
            print(repr(value))
            self.show(value)

    def finish(self, value: object) -> None:
        """Shows a cell's last value, and the figures that are still open."""
        self.show(value)
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot:
            try:
                for number in pyplot.get_fignums():
                    self.show(pyplot.figure(number))
            finally:
                pyplot.close("all")

    def show(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
            png = io.BytesIO()
            value.savefig(png, format="png", bbox_inches="tight")
            if "matplotlib.pyplot" in sys.modules:
                sys.modules["matplotlib.pyplot"].close(value)
            return self.emit(PNG, png.getvalue())
        forms: dict[str, Any] = {}
        # A form that cannot be made is left out, since the value itself is fine.
        if kind.__name__ == "DataFrame" and kind.__module__.startswith("pandas"):
            with suppress(Exception):
                forms["text/csv"] = value.head(MAX_TABLE_ROWS).to_csv()
        with suppress(Exception):
            bundle = kind._repr_mimebundle_(value, include=None, exclude=None)
            bundle = bundle[0] if isinstance(bundle, tuple) else bundle
            forms.update((form, bundle[form]) for form in FORMS if form in bundle)
        for form, method in FORMS.items():
            if form not in forms and hasattr(kind, method):
                with suppress(Exception):
                    forms[form] = getattr(kind, method)(value)
        for form, content in forms.items():
            content = content[0] if isinstance(content, tuple) else content
            if isinstance(content, str) and form != PNG:
                content = content.encode(errors="backslashreplace")
            if isinstance(content, bytes):
                self.emit(form, content)

    def emit(self, form: str, content: bytes) -> None:
        if len(content) > self.room or self.outputs == MAX_OUTPUTS:
            what = "picture" if form == PNG else "display"
            limits = f"16 MiB, in {MAX_OUTPUTS} pieces"
            print(f"a {what} was left out: a cell gives at most {limits}", file=sys.stderr)
            return
        self.room, self.outputs = self.room - len(content), self.outputs + 1
        self.send(*((b"p", b"") if form == PNG else (b"d", form.encode())))
        self.send(b"q" if form == PNG else b"m", content)

    def expand(self, line: str) -> str:
        """Puts the values of the cell's variables in for `{name}` and `$name`."""

        def value(found: re.Match[str]) -> str:
            return str(self.names.get(found[1] or found[2], found[0]))

        return re.sub(r"(?<!\$)\{(\w+)\}|\$(\w+)", value, line).strip()

    def shell(self, line: str, is_captured: bool) -> list[str] | None:
        line = self.expand(line)
        if re.match(r"pip3?\s+install\s", line) and not is_captured:
            self.pip(line.split(None, 1)[1])
            return None
        return self.run(line, is_captured=is_captured)

    def magic(self, name: str, rest: str) -> object:
        if name == "pip":
            self.pip(self.expand(rest))
        elif name == "cd":
            os.chdir(os.path.expanduser(rest.strip("'\"") or "~"))
        elif name == "pwd":
            return os.getcwd()
        elif name == "env" and "=" in rest:
            os.environ.update([(rest.partition("=")[0].strip(), rest.partition("=")[2].strip())])
        elif name in ("ls", "cat", "mkdir", "rm", "cp", "mv", "env"):
            self.shell(f"{name} {rest}", False)
        elif name not in IGNORED:
            raise SyntaxError(f"%{name} is not supported here: write Python, or !command")
        return None

    def pip(self, arguments: str) -> None:
        """Installs into HOME if this Python is read-only, and makes that importable at once."""
        import shlex
        import site
        import sysconfig

        settings, folder = {"PIP_BREAK_SYSTEM_PACKAGES": "1"}, site.getusersitepackages()
        is_writable = os.access(sysconfig.get_path("purelib"), os.W_OK)
        if not is_writable and sys.prefix != sys.base_prefix:
            # A virtual environment refuses the user's own folder by any other way.
            settings["PIP_PREFIX"] = site.getuserbase()
        self.run(f"{shlex.quote(sys.executable)} -m pip {arguments}", True, False, settings)
        if not is_writable and os.path.isdir(folder):
            site.addsitedir(folder)
        importlib.invalidate_caches()

    def run(
        self,
        script: str,
        must_succeed: bool = False,
        is_captured: bool = False,
        settings: dict[str, str] | None = None,
    ) -> list[str] | None:
        import shutil
        import subprocess

        ended = subprocess.run(
            [shutil.which("bash") or "sh", "-c", script],
            env={**os.environ, **(settings or {})},
            stdout=subprocess.PIPE if is_captured else None,
            check=False,
        )
        if ended.returncode and must_succeed:
            raise subprocess.CalledProcessError(ended.returncode, script)
        if ended.returncode:
            print(f"the command exited with status {ended.returncode}", file=sys.stderr)
        return ended.stdout.decode(errors="replace").splitlines() if is_captured else None


def rewrite(lines: list[str], number: int) -> bool:
    """Turns this line into Python, if it is a `!` or a `%` line."""
    found = MAGIC.fullmatch(lines[number]) if 0 <= number < len(lines) else None
    if not found:
        return False
    start, sign, text = found.groups()
    following = number + 1
    while text.endswith("\\") and following < len(lines):
        text, lines[following] = text[:-1] + lines[following], ""
        following += 1
    name, _, rest = text.partition(" ")
    if sign == "!":
        lines[number] = f"{start}{SELF}.shell({text!r}, {'=' in start})"
    else:
        lines[number] = f"{start}{SELF}.magic({name!r}, {rest.strip()!r})"
    return True
