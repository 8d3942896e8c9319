"""Works in a project in which `.env` and `keys` are hidden, and `.git/hooks` and `keys/public` are read-only."""

import errno
import os
import shutil
import socket
import stat
import subprocess
import sys

from checking import error_of, meanwhile, race, read, write

os.umask(0o027)
os.makedirs("new/deep")
write("made", "written")
assert [stat.S_IMODE(os.stat(name).st_mode) for name in ("new", "made")] == [0o750, 0o640]
assert error_of(lambda: os.open("made", os.O_CREAT | os.O_EXCL)) == errno.EEXIST
assert error_of(lambda: os.rmdir("new")) == errno.ENOTEMPTY
assert error_of(lambda: os.rename("made", "missing/")) == errno.ENOTDIR
assert read("new/../.env") == ""
os.symlink("/tmp/cache", "cache")
os.link("made", "old/linked")
os.rename("made", "new/deep/kept")
os.symlink("new/deep/kept", "link")
assert error_of(lambda: os.open("link", os.O_NOFOLLOW)) == errno.ELOOP
os.chmod("link", 0o644)
os.rename("old", "new/old")
os.truncate("new/old/file", 3)
assert (read("link"), read("new/old/file")) == ("written", "old")
shutil.rmtree("new/old")
write(".git/index", "")
os.close(os.open(".", os.O_TMPFILE | os.O_RDWR))
with socket.create_server("socket", family=socket.AF_UNIX):
    socket.socket(socket.AF_UNIX).connect("socket")


def come_and_go() -> None:
    os.mkdir("new/brief")
    write("new/brief/file", "")
    shutil.rmtree("new/brief", ignore_errors=True)


def use() -> None:
    """A name that appears during a call must not turn "missing" into "denied"."""
    assert error_of(lambda: os.mkdir("new/brief/file/below")) != errno.EACCES
    assert error_of(lambda: os.rename("new/brief/file", "new/brief/file")) != errno.EACCES
    try:
        read("new/brief/file")
    except PermissionError as error:
        raise AssertionError from error


with meanwhile(come_and_go):
    for _ in range(5):
        race(use)

# A new program runs, knows where it is, and can be replaced.
shutil.copy("/bin/readlink", "new/program")
assert subprocess.check_output(["new/program", "/proc/self/exe"], text=True) == f"{os.getcwd()}/new/program\n"
if os.fork() == 0:
    os.execve(os.open("new/program", os.O_RDONLY), ["readlink", "link"], {})
assert os.wait()[1] == 0
shutil.copy("/bin/echo", "new/program")
write("script", f"#!{os.getcwd()}/new/program\n", 0o755)
assert subprocess.check_output(["./script"], text=True) == "./script\n"
subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
subprocess.run(["env/bin/python", "-c", ""], check=True)
shutil.rmtree("env")

found = subprocess.check_output("find . -type f -size +0 | sort; cat .env keys/public/id", shell=True, text=True)
expected = "./.git/hooks/one ./keys/public/id ./new/deep/kept ./new/program ./script keys/public/id"
assert found.split() == expected.split(), found
os.chdir("keys")
assert (os.listdir(), read("../.env")) == (["public"], "")
