"""Starts in a writable project, in which `hidden` and `.env` are hidden and `fixed` is read-only."""

import os
import subprocess

from checking import checked, error_of, libc, meanwhile, race, read, turning, write

IN_OPEN = 0x20
instance = checked(libc.inotify_init1(os.O_NONBLOCK))
os.mkdir("own")
# A hidden path that is spelled through this link is not redirected to its stand-in.
os.symlink(".", "here")


def harmless(descriptor: int) -> None:
    try:
        assert b"secret" not in os.read(descriptor, 99)
    finally:
        os.close(descriptor)


def turn_link(link: str, *targets: str) -> None:
    for target in targets:
        os.symlink(target, f"next{os.getpid()}")
        os.rename(f"next{os.getpid()}", link)


def change() -> None:
    """Of a name that the canary has, and of one that it lacks. Only the first call counts."""
    write("own/file", "", 0o755)
    error_of(lambda: os.chmod("way/file", 0o700))
    error_of(lambda: os.truncate("way/file", 0))
    error_of(lambda: os.link("way/file", "linked"))
    error_of(lambda: os.remove("linked"))
    error_of(lambda: os.mkdir("way/folder"))
    error_of(lambda: os.rename("way/file", "taken"))
    error_of(lambda: os.remove("way/file"))
    write("way/file", "")


def look() -> None:
    # A watch on the canary would have another number than the first.
    error_of(lambda: assert_first(checked(libc.inotify_add_watch(instance, b"way", IN_OPEN))))
    harmless(os.open("way/file", os.O_RDONLY))


def assert_first(watch: int) -> None:
    assert watch == first


first = checked(libc.inotify_add_watch(instance, b"own", IN_OPEN))
with meanwhile(lambda: turn_link("way", "own", "../outside", "own", "hidden", "own", "fixed")):
    race(change)
write("own/file", "", 0o755)
turn_link("way", "own")
with meanwhile(lambda: turn_link("way", "own", "../outside", "own", "hidden")):
    race(look)
with meanwhile(lambda: turn_link("last", "own/file", ".env", "own/file", "../outside/file")):
    race(lambda: harmless(os.open("last", os.O_RDWR | os.O_CREAT)))
outside = os.path.abspath("../outside/file").encode()
with turning(b"own/file", b"here/.env", b"/dev/.." + outside, b"here/hidden/file") as path:
    race(lambda: harmless(checked(libc.open(path, os.O_RDWR))))

# Nor do the other ways to a name or to its content work.
handle = os.open("here/.env", os.O_PATH)
for attempt in (
    lambda: read(f"/proc/self/fd/{handle}"),
    lambda: os.link(f"/proc/self/fd/{handle}", "copy", src_dir_fd=handle),
    lambda: os.chmod(f"/proc/self/fd/{handle}", 0o700),
    lambda: os.rename("own/file", "here/.env"),
    lambda: os.rename("here/fixed", "aside"),
    lambda: os.rename("own", "here/fixed"),
    lambda: os.listdir("here/hidden"),
    lambda: subprocess.run("here/.env", check=False),
):
    assert error_of(attempt), attempt.__code__.co_firstlineno
