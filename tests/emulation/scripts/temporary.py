"""Uses the three temporary folders. The argument is a folder in the host's /tmp."""

import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from checking import read, write

assert not os.path.exists(sys.argv[1])
for top in ("/tmp", "/var/tmp", "/dev/shm"):
    assert os.listdir(top) == [], top
    deep = f"{top}/{'a' * 200}/{'b' * 200}"
    os.makedirs(deep)
    write(f"{deep}/one", top)
    os.rename(f"{deep}/one", f"{top}/two")
    os.link(f"{top}/two", f"{top}//./three")
    os.symlink(f"{top}/three", f"{top}/link")
    os.chmod(f"{top}/link", 0o640)
    os.utime(f"{top}/two", (1, 2))
    assert read(f"{top}/link") == top and os.access(f"{top}/two", os.W_OK)
    found = os.stat(f"{top}/three")
    assert (stat.S_IMODE(found.st_mode), found.st_mtime, found.st_nlink) == (0o640, 2, 2)
    assert not os.path.exists(f"{top}/two/") and os.path.isfile(f"{deep}/../../two")
    os.truncate(f"{top}/two", 1)
    os.mkfifo(f"{top}/fifo")
    os.chdir(top)
    assert read("two") == "/" and shutil.disk_usage(deep).total > 0
    os.chdir("/")
    assert read(f"{top[1:]}/two") == "/"
    shutil.rmtree(os.path.dirname(deep))
    assert sorted(os.listdir(top)) == ["fifo", "link", "three", "two"]

# The real place of /tmp does not show.
os.mkdir("/tmp/sub")
os.chdir("/tmp/sub")
assert os.getcwd() == os.readlink("/proc/self/cwd") == os.path.realpath(".") == "/tmp/sub"
assert os.readlink("../link") == "/tmp/three" and read("/tmp/../tmp/two") == "/"
os.symlink("../../etc/passwd", "climbing")
assert read("climbing") == read("../../etc/passwd") == read("/etc/passwd")
assert os.stat("/tmp/two", dir_fd=os.open("/usr", os.O_RDONLY)).st_size == 1

os.makedirs(sys.argv[1])
write(f"{sys.argv[1]}/own", "")

# As in a virtual environment, the script and its interpreter are both in /tmp.
os.symlink("/bin/echo", "/tmp/interpreter")
write("/tmp/inner", "#! /tmp/interpreter  one  word \n", 0o755)
write("/tmp/outer", "#!/tmp/inner\n", 0o755)
words = [str(number) for number in range(5000)]
said = subprocess.check_output(["/tmp/outer", *words], text=True)
assert said == f"one  word /tmp/inner /tmp/outer {' '.join(words)}\n", said[:99]


def round_trip(number: int) -> str:
    write(f"/tmp/{number}", str(number))
    return read(f"/tmp/{number}")


with ThreadPoolExecutor(8) as pool:
    assert list(pool.map(round_trip, range(200))) == words[:200]
