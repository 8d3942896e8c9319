import errno
import pickle
import re
import signal
import urllib.request
from pathlib import PurePosixPath

import pytest

import plimsoll

SERVER = ["python3", "-u", "-m", "http.server", "8000", "--bind", "127.0.0.1"]


def test_state_lasts(each, tier):
    with each.session(memory="512MiB") as session:
        assert repr(session) == f"<Session tier='{tier}'>"
        assert session.eval("n = 6").fresh
        assert session.eval("n * 7").value == "42"
        session.shell("mkdir app && cd app && export A=1")
        assert session.shell("echo $PWD $A").stdout_text == f"{session.cwd}/app 1\n"
        session.reset("python")
        assert "NameError" in session.eval("n").traceback
    with pytest.raises(plimsoll.ClosedError):
        session.run(["true"])


def test_javascript_cells(session):
    assert session.eval("await Promise.resolve(6 * 7)", "javascript").value == "42"


def test_a_notebook_shows_a_picture(session):
    png = b"\x89PNG\r\n\x1a\n and the rest"
    cell = session.eval(f"class A:\n    def _repr_png_(self): return {png!r}\nA()")
    assert cell.pictures == [png]
    assert cell._repr_png_() == cell.pictures[0]._repr_png_() == png
    assert session.eval("1")._repr_png_() is None


def test_files(session):
    session.write_file(PurePosixPath("/tmp/a/b"), b"bytes")
    session.write_file("run", "#!/bin/sh\necho é", executable=True)
    assert session.read_file("/tmp/a/b", offset=1, length=2) == b"yt"
    assert session.run(["./run"]).stdout_text == "é\n"
    session.rename("/tmp/a/b", "/tmp/a/\udcff")
    session.create_dir("/tmp/a/c/d")
    found = [(entry.path.name, entry.kind, entry.size) for entry in session.list("/tmp/a")]
    assert found == [("c", "folder", None), ("\udcff", "file", 5)]
    assert session.stat("run").mode & 0o100
    session.remove("/tmp/a", recursive=True)
    assert session.list("/tmp") == []


@pytest.mark.parametrize(
    ("call", "kind", "number"),
    [
        (lambda session: session.read_file("missing"), FileNotFoundError, errno.ENOENT),
        (lambda session: session.read_file("/tmp"), IsADirectoryError, errno.EISDIR),
        (lambda session: session.write_file("/usr/a", ""), PermissionError, errno.EROFS),
        (lambda session: session.list("/bin/sh"), NotADirectoryError, errno.ENOTDIR),
        (lambda session: session.connect(9), ConnectionRefusedError, errno.ECONNREFUSED),
    ],
)
def test_failures_are_the_built_in_kinds(session, call, kind, number):
    with pytest.raises(kind) as raised:
        call(session)
    assert isinstance(raised.value, plimsoll.Error)
    assert raised.value.errno == pickle.loads(pickle.dumps(raised.value)).errno == number


def test_a_failure_names_its_file(session):
    with pytest.raises(FileNotFoundError, match="missing") as raised:
        session.read_file("missing")
    assert raised.value.filename == "missing"
    assert "None" not in str(raised.value)


def test_a_path_is_not_taken_for_its_content(sandbox, session):
    path = PurePosixPath("data.csv")
    for call in (
        lambda: session.write_file("a", path),
        lambda: session.run(["cat"], stdin=path),
        lambda: session.eval(path),
        lambda: sandbox.run(["true"], files={"a": path}),
    ):
        with pytest.raises(TypeError, match="read the file first"):
            call()


@pytest.mark.parametrize("start", ["spawn", "background"])
def test_a_command_outlives_a_wait_that_times_out(session, start):
    process = getattr(session, start)(["sh", "-c", "echo a; until [ -e go ]; do sleep 0.01; done"])
    with pytest.raises(TimeoutError):
        process.wait(timeout=0.05)
    session.write_file("go", "")
    assert (process.wait().exit_code, process.wait().stdout_text) == (0, "a\n")


def test_a_server_is_reached_from_the_host(session):
    session.write_file("page", "hello")
    with session.background(SERVER) as job:
        assert job.wait_for_output(re.compile(r"PORT \d+", re.IGNORECASE)) == "port 8000"
        job.wait_for_port(8000)
        published = session.publish("0:8000")
        assert session.published == [published]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert opener.open(f"{published.url}/page").read() == b"hello"
        session.unpublish(8000)
        assert session.published == []
        with session.connect(8000) as connection:
            connection.write(b"GET /page HTTP/1.0\r\n\r\n")
            assert b"".join(iter(connection.read, b"")).endswith(b"hello")
        with pytest.raises(TimeoutError):
            job.wait_for_output("never", timeout=0.05)
        assert job.is_running
    assert not job.is_running


def test_a_job_at_a_terminal(session):
    job = session.background(["sh", "-c", "read a; stty size; exec sleep 600"], tty=(50, 10))
    job.resize(60, 12)
    job.write("typed\n")
    job.wait_for_output("12 60")
    assert job.screen().split() == ["typed", "12", "60"]
    job.signal(signal.SIGTERM)
    assert job.wait().signal == signal.SIGTERM
    assert "signal 15" in job.wait().remarks


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"timeout": 5}, "give it to each command"),
        ({"copy": "."}, "belongs to one run"),
        ({"allow_hosts": "a.invalid"}, "did you mean `allow_host"),
    ],
)
def test_a_misplaced_keyword_is_told_its_place(sandbox, options, fix):
    with pytest.raises(plimsoll.InvalidRequestError, match=fix):
        sandbox.session(**options)


def test_controls_as_a_list_are_told_their_form(session):
    with pytest.raises(plimsoll.InvalidRequestError, match='"enforced"'):
        session.fork(controls=["memory_forks"])
    with pytest.raises(plimsoll.InvalidRequestError, match='"enforced"'):
        plimsoll.Plimsoll("container", controls=["memory"]).run(["true"])
