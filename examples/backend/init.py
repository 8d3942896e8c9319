"""Process 1 of a bubble. bubblewrap alone cannot say why a program did not start, or which signal ended it.

Its standard input is a socket to the host, and each message on that is one line of JSON.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading

host = socket.socket(fileno=0)
streams = socket.recv_fds(host, 1, 3)[1]
messages = map(json.loads, host.makefile("rb"))


def tell(kind: str, number: int) -> None:
    host.sendall(json.dumps([kind, number]).encode() + b"\n")


def kill(target: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(target, number)


def pass_signals(first: int) -> None:
    for target, number in messages:
        kill({"first": first, "group": -first, "all": -1}[target], number)
    kill(-1, signal.SIGKILL)


def start() -> "subprocess.Popen[bytes]":
    # Each character stands for one byte.
    [folder], argv, variables = ([w.encode("latin-1") for w in part] for part in next(messages))
    env = dict(variable.split(b"=", 1) for variable in variables)
    step = "no_folder"
    try:
        os.chdir(folder)
        step = "no_program"
        stdin, stdout, stderr = streams
        return subprocess.Popen(
            argv, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
        )
    except OSError as error:
        tell(step, error.errno or 0)
        raise SystemExit from None


# Process 1 gets only the signals that it has a handler for.
signal.signal(signal.SIGINT, signal.SIG_DFL)
command = start()
for stream in streams:
    os.close(stream)
tell("started", 0)
threading.Thread(target=pass_signals, args=[command.pid], daemon=True).start()

while (ended := os.wait())[0] != command.pid:
    pass
status = os.waitstatus_to_exitcode(ended[1])
# The rest of a group that was signalled gets a moment to clean up.
signal.signal(signal.SIGALRM, lambda *_: kill(-1, signal.SIGKILL))
signal.setitimer(signal.ITIMER_REAL, 1 if status == -signal.SIGTERM else 0.001, 0.001)
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
tell("exited" if status >= 0 else "signaled", abs(status))
os._exit(0)
