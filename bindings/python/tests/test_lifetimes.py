"""Signals, forks, the garbage collector and the end of the process."""

import contextlib
import gc
import multiprocessing
import signal
import subprocess
import sys

import pytest
from watching import holdings, until


@pytest.fixture
def program(need, marker):
    """Starts a Python program that has `sandbox`, and the marker's command as `sleep`."""
    start = f"""
import asyncio, os, sys, threading, time, plimsoll
sandbox = plimsoll.Plimsoll("container", backend={need("container")!r})
sleep = {marker.argv}
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with contextlib.ExitStack() as stack:

        def program(code):
            process = subprocess.Popen([sys.executable, "-uc", start + code], text=True, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield program


@pytest.mark.parametrize(
    "call",
    [
        "sandbox.run(sleep)",
        "session.run(sleep)",
        "session.shell(' '.join(sleep))",
        "with session.spawn(sleep) as child: child.wait()",
        "asyncio.run(plimsoll.AsyncPlimsoll('container').run(sleep))",
    ],
)
def test_ctrl_c_stops_the_code(program, marker, call):
    process = program(f"""
# A background job of a script starts with SIGINT ignored.
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
session = sandbox.session()
try:
    {call}
except KeyboardInterrupt:
    print(session.run(["echo", "interrupted"]).stdout_text, end="")
    input()
""")
    marker.started()
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "interrupted\n"
    marker.ended()
    assert process.poll() is None


@pytest.mark.parametrize(
    "start",
    [
        "child = sandbox.spawn(sleep)",
        "session = sandbox.session(); session.background(sleep)",
        "threading.Thread(target=sandbox.run, args=[sleep], daemon=True).start()",
        "pool = sandbox.pool(2); child = sandbox.spawn(sleep)",
    ],
)
@pytest.mark.parametrize("end", ["pass", "os._exit(0)"])
def test_the_code_ends_with_the_process(program, marker, start, end):
    process = program(f"{start}\ninput()\n{end}")
    marker.started()
    assert process.communicate("\n", timeout=20) == ("", "")
    assert process.returncode == 0
    marker.ended()


def test_a_normal_exit_leaves_no_folder(program, need):
    process = program(f"""
session = plimsoll.Plimsoll("process", backend={need("process")!r}).session()
print(session.cwd, os.path.isdir(session.cwd))
""")
    folder, existed = process.communicate(timeout=20)[0].split()
    assert existed == "True"
    assert subprocess.call(["test", "-e", folder]) == 1


def test_an_exit_handler_from_before_the_import_can_use_its_session(need):
    code = f"""
import atexit
atexit.register(lambda: print(session.run(["echo", "last"]).stdout_text, end=""))
import plimsoll
session = plimsoll.Plimsoll("container", backend={need("container")!r}).session()
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "last\n"


def test_a_closed_session_holds_no_descriptor(sandbox):
    def closed():
        with sandbox.session() as session:
            return session

    kept = [closed()]
    sandbox.drain()
    before = holdings()["descriptors"]
    kept += [closed() for _ in range(10)]
    until(lambda: holdings()["descriptors"] <= before)


def test_what_is_collected_is_closed(sandbox, marker):
    cycle = [sandbox.spawn(marker.argv)]
    cycle.append(cycle)
    marker.started()
    del cycle
    gc.collect()
    marker.ended()


def test_a_job_keeps_its_session_and_needs_no_holder(sandbox, marker):
    job = sandbox.session().background(marker.argv)
    gc.collect()
    marker.started()
    assert job.is_running
    del job
    marker.ended()
    with sandbox.session() as session:
        session.background(["sh", "-c", "until [ -e go ]; do sleep 0.01; done; touch went"])
        gc.collect()
        assert session.shell("touch go; until [ -e went ]; do sleep 0.01; done", timeout=20).success


def test_a_fork_has_sandboxes_of_its_own_and_leaves_its_parent_s_alone(program):
    process = program("""
with sandbox.session() as session:
    session.eval("n = 6")
    if os.fork() == 0:
        try:
            session.eval("n")
        except plimsoll.ClosedError as error:
            print("forked" in str(error), sandbox.run(["echo", "own"]).stdout_text, end="")
        sys.exit()
    os.wait()
    print(session.eval("n * 7").value)
""")
    assert process.communicate(timeout=20)[0] == "True own\n42\n"


def test_a_fork_does_not_keep_its_dead_parent_s_sandbox_alive(program, marker):
    process = program("""
child = sandbox.spawn(sleep)
if os.fork() == 0:
    print("forked")
    sys.stdin.read()
    print("outlived")
    os._exit(0)
time.sleep(600)
""")
    assert process.stdout.readline() == "forked\n"
    marker.started()
    process.kill()
    marker.ended()
    assert process.communicate(timeout=20)[0] == "outlived\n"


def test_forks_work_while_other_threads_launch(program):
    process = program("""
import signal, warnings
warnings.simplefilter("ignore")
def launch():
    while True:
        assert sandbox.run(["true"]).success
for _ in range(4):
    threading.Thread(target=launch, daemon=True).start()
for _ in range(100):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        status = sandbox.run(["true"]).exit_code
        sandbox.drain()
        os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
print("done")
""")
    assert process.communicate(timeout=120) == ("done\n", "")


def echo(sandbox, word):
    return sandbox.run(["echo", word])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(sandbox, method):
    assert echo(sandbox, "first").success
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = pool.starmap(echo, [(sandbox, word) for word in "abcd"])
    assert [result.stdout_text for result in results] == ["a\n", "b\n", "c\n", "d\n"]
