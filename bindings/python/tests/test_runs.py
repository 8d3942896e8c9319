"""One command in a sandbox of its own: its keywords, its result and its errors."""

import json
import pickle
import subprocess
import sys
import tarfile
import threading
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from watching import until

import plimsoll
from plimsoll import Plimsoll, Result

COMMAND = Path(sys.executable).with_name("plimsoll")


def test_a_result_names_its_wall(each, tier):
    result = each.run(["python3", "-c", "print(6 * 7)"], timeout=timedelta(seconds=30))
    assert (result.stdout_text, result.exit_code, result.tier) == ("42\n", 0, tier)
    assert result.require(tier) is result
    assert each.run(["true"], floor=tier.upper()).floor == tier
    with pytest.raises(plimsoll.FloorNotMetError):
        result.require("vm")
    assert repr(result).startswith(f"Result(tier='{tier}', exit_code=0, stdout='42\\n'")
    assert abs(datetime.now(timezone.utc) - result.started_at) < timedelta(minutes=1)
    assert timedelta(0) < result.usage.wall < timedelta(seconds=30)


def test_nothing_runs_below_the_floor(need, tmp_path):
    with pytest.raises(plimsoll.FloorNotMetError) as raised:
        Plimsoll("kernel", backend=need("container")).run(["touch", tmp_path / "a"], rw=tmp_path)
    assert (raised.value.kind, raised.value.may_have_run) == ("floor_not_met", False)
    assert [passed.backend for passed in raised.value.passed_over] == ["container"]
    assert not list(tmp_path.iterdir())


def test_bytes_cross_unchanged(sandbox):
    data = bytes(range(256)) * 5000
    assert sandbox.run(["cat"], stdin=data, max_output="2MiB").stdout == data
    result = sandbox.run(["printf", "%s", b"\xff\xc3\xa9"])
    assert (result.stdout, result.stdout_text) == (b"\xff\xc3\xa9", "\ufffdé")


def test_what_the_code_does_is_a_result(sandbox):
    assert sandbox.run(["sh", "-c", "exit 3"]).exit_code == 3
    killed = sandbox.run(["sh", "-c", "kill -TERM $$"])
    assert (killed.exit_code, killed.signal, killed.status) == (None, 15, 143)
    late = sandbox.run(["sleep", "60"], timeout=0.1)
    assert (late.termination, late.success, late.status) == ("timed_out", False, 124)
    greedy = sandbox.run(["python3", "-c", "a = b'x' * (1 << 30); input()"], memory="64MiB")
    assert "memory" in greedy.limits_reached


def test_grants_and_files(sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/in").write_text("granted ")
    Path("data/key").write_text("hidden ")
    script = f"cat {tmp_path}/data/in {tmp_path}/data/key given > out; printf $A >> out"
    options = {"ro": ["data"], "hide": Path("data/key"), "files": {"given": b"given "}}
    result = sandbox.run(["sh", "-c", script], env={"A": "set"}, collect="out", **options)
    assert result.files == {"out": b"granted given set"}
    sandbox.run(["cp", "in", "out"], copy="data/in", collect=["out"], into="back")
    assert Path("back/out").read_text() == "granted "


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"timeuot": 1}, "timeout"),
        ({"timeout": -1}, "timeout"),
        ({"timeout": float("nan")}, "finite"),
        ({"memory": "a lot"}, "memory"),
        ({"tasks": "many"}, "tasks"),
        ({"env": {"A": 1}}, "env"),
        ({"ro": "/no/such/folder"}, "/no/such/folder"),
        ({"danger": "everything"}, "everything"),
        ({"floor": "strong"}, "container"),
    ],
)
def test_a_bad_keyword_is_named_and_nothing_runs(sandbox, tmp_path, options, named):
    with pytest.raises(plimsoll.InvalidRequestError, match=named) as raised:
        sandbox.run(["touch", tmp_path / "ran"], rw=tmp_path, **options)
    assert not raised.value.may_have_run
    assert not list(tmp_path.iterdir())


def test_a_control_adds_to_the_floor(need):
    demanding = Plimsoll("Process", backend=need("process"), controls={"private_view": "enforced"})
    with pytest.raises(plimsoll.FloorNotMetError, match="private_view"):
        demanding.run(["true"])
    with pytest.raises(plimsoll.FloorNotMetError, match="memroy"):
        Plimsoll("process", controls={"memroy": "enforced"}).run(["true"])


def test_errors_are_the_built_in_kinds_too(sandbox):
    with pytest.raises(FileNotFoundError) as raised:
        sandbox.run(["no-such-program"])
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.kind, copy.may_have_run) == ("program_not_found", False)
    assert "no-such-program" in str(copy)
    with pytest.raises(TypeError, match="'sh', '-c', 'echo a'"):
        sandbox.run("echo a")
    with pytest.raises(ValueError, match="gvisor"):
        Plimsoll("container", backend="docker")


def test_the_command_and_the_module_share_one_stored_form(sandbox):
    printed = subprocess.check_output([COMMAND, "run", "--json", "--", "echo", "a"])
    result = Result.from_json(printed)
    assert result.stdout == b"a\n"
    assert json.loads(result.to_json()) == json.loads(printed)
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(plimsoll.InvalidRequestError):
        Result.from_json("{}")


def test_the_command_passes_on_input_and_status(sandbox):
    argv = [COMMAND, "run", "--", "sh", "-c", "cat; exit 7"]
    done = subprocess.run(argv, input=b"a", stdout=subprocess.PIPE, check=False)
    assert (done.stdout, done.returncode) == (b"a", 7)


def test_streaming(each):
    with each.spawn(["sh", "-c", "read a; echo $a; read b; echo $b >&2"]) as child:
        child.write("one\n")
        assert child.read() == ("stdout", b"one\n")
        child.write(b"two\n")
        assert list(child) == [("stderr", b"two\n")]
        assert child.wait().stdout_text == "one\n"


def test_a_pool_serves_the_same_keywords(sandbox):
    with sandbox.pool(1, interpreters={"python": ["decimal"]}, memory="256MiB") as pool:
        until(lambda: pool.ready == 1)
        assert pool.memory > 0
        loaded = "import sys; 'decimal' in sys.modules"
        assert sandbox.eval(loaded, memory="128MiB").value == "False"
        assert sandbox.eval(loaded, memory="256MiB").value == "True"
    assert pool.ready == 0


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"yes" if self.headers["Authorization"] == "Bearer s3cret" else b"no")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_allow_list_and_services(sandbox, server):
    fetch = ["curl", "-s", "--noproxy", "", f"http://{server}/"]
    assert sandbox.run(fetch, allow_host=server).stdout == b"no"
    denied = sandbox.run(fetch, allow_host="allowed.invalid")
    assert [request.allowed for request in denied.requests] == [False]
    assert "denied" in denied.remarks
    crm = {"url": f"http://{server}", "allow": ["GET /a"], "secret": "s3cret"}
    called = sandbox.run(["sh", "-c", "curl -s $CRM_URL/a; env >&2"], services={"crm": crm})
    assert called.stdout == b"yes"
    assert b"s3cret" not in called.stderr


def test_images(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("PLIMSOLL_STORE", str(tmp_path / "store"))
    with tarfile.open(tmp_path / "root.tar", "w", dereference=True) as root:
        root.add("/bin/busybox", "bin/busybox")
        linked = subprocess.run(["ldd", "/bin/busybox"], capture_output=True, check=False)
        for word in linked.stdout.decode().split():
            if word.startswith("/"):
                root.add(word)
    digest = plimsoll.images.import_(tmp_path / "root.tar", "tiny")
    assert [image.digest for image in plimsoll.images.list()] == [digest]
    result = sandbox.run(["busybox", "ls", "/bin"], image="tiny")
    assert (result.stdout, result.image) == (b"busybox\n", digest)
    plimsoll.images.remove("tiny")
    assert plimsoll.images.list() == []


def test_doctor_reports_real_launches(need):
    need("container")
    checks = {check.tier: check for check in plimsoll.doctor()}
    assert list(checks) == ["process", "container", "kernel", "vm"]
    assert checks["container"].available
    assert checks["container"].evidence


def test_the_settings_for_kubernetes_reach_the_backend_which_is_never_tried_unasked(tmp_path):
    pods = {"image": "debian", "runtime_class": "gvisor", "kubeconfig": tmp_path / "missing"}
    with pytest.raises(plimsoll.InvalidRequestError, match="never tried unasked"):
        plimsoll.Plimsoll("kernel", kubernetes=pods)
    with pytest.raises(plimsoll.FloorNotMetError, match="found no cluster.*missing"):
        plimsoll.Plimsoll("kernel", backend="kubernetes", kubernetes=pods).run(["true"])
