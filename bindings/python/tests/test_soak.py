"""Mixed runs with faults. `PLIMSOLL_SOAK_RUNS` and `PLIMSOLL_SOAK_SEED` make it longer, and different."""

import asyncio
import contextlib
import gc
import os
import random
import time
from collections import Counter

from watching import holdings, of_each_process, resident_bytes, until

import plimsoll

RUNS = int(os.environ.get("PLIMSOLL_SOAK_RUNS", "200"))
SEED = os.environ.get("PLIMSOLL_SOAK_SEED", "1")
AT_ONCE = 32
LONG = 600
MARK = f"soak{os.getpid()}x"
SERVER = """
import _socket, os, sys
server = _socket.socket()
server.bind(("127.0.0.1", 8000))
server.listen()
while True:
    client = server._accept()[0]
    if asked := os.read(client, 100):
        os.write(client, asked + sys.argv[1].encode())
    os.close(client)
"""


class Run:
    """It prints its token, and no other run does."""

    def __init__(self, tier, sandbox, template, number):
        self.tier, self.sandbox, self.template = tier, sandbox, template
        self.token = f"{MARK}{number}y"
        self.random = random.Random(f"{SEED} {number}")
        self.moment = 2 ** self.random.uniform(-13, 0)

    def sh(self, script):
        return ["sh", "-c", script, self.token]

    def check(self, result, *outputs, termination="exited"):
        assert (result.tier, result.termination) == (self.tier, termination), result
        assert result.stdout_text in [one.replace("@", self.token) for one in outputs], result
        assert result.stderr == b"", result

    async def exits(self):
        code = self.random.randrange(256)
        argv = self.sh(f"cat - in; cp in out; exit {code}")
        files = {"in": self.token}
        result = await self.sandbox.run(
            argv, stdin=self.token, files=files, collect="out", timeout=LONG
        )
        self.check(result, "@@")
        assert (result.exit_code, result.files) == (code, {"out": self.token.encode()})

    async def crashes(self):
        result = await self.sandbox.run(self.sh("echo $0; kill -SEGV $$"), timeout=LONG)
        self.check(result, "@\n", termination="signaled")

    async def times_out(self):
        result = await self.sandbox.run(self.sh("echo $0; sleep 600"), timeout=self.moment + 0.001)
        self.check(result, "", "@\n", termination="timed_out")

    async def is_killed(self):
        async with self.sandbox.spawn(self.sh("echo $0; sleep 600"), timeout=LONG) as child:
            await asyncio.sleep(self.moment)
            await child.kill()
            self.check(await child.wait(), "", "@\n", termination="cancelled")

    async def uses_the_shell(self):
        async with self.sandbox.session() as session:
            first = f"OWN={self.token}; sh -c 'sleep 600; :' $OWN &"
            self.check(await session.shell(first, timeout=LONG), "")
            self.check(await session.shell("echo $OWN", timeout=LONG), "@\n")

    async def types(self):
        async with self.sandbox.session() as session:
            job = await session.background(self.sh("read typed; echo $typed $0"), tty=True)
            await job.write(f"{self.token}\n")
            self.check(await job.wait(), "@\r\n@ @\r\n")

    async def serves(self):
        async with self.sandbox.session() as session:
            job = await session.background(["python3", "-ISc", SERVER, self.token])
            await job.wait_for_port(8000, timeout=LONG)
            published = await session.publish("0:8000")
            reader, writer = await asyncio.open_connection(published.host, published.host_port)
            with contextlib.closing(writer):
                writer.write(b"?")
                assert await reader.read() == f"?{self.token}".encode()

    async def copies_the_template(self):
        code = "import sys; print(vars(sys.modules['json']).setdefault('own', sys.argv[1]))"
        result = await self.template.run(["python3", "-c", code, self.token], timeout=LONG)
        self.check(result, "@\n")

    async def takes_a_snapshot(self):
        async with self.sandbox.session() as session:
            await session.write_file("own", self.token)
            snapshot = await session.snapshot()
        self.check(await self.sandbox.run(self.sh("cat *"), snapshot=snapshot, timeout=LONG), "@")
        await asyncio.to_thread(plimsoll.snapshots.remove, snapshot)

    async def forks(self):
        async with self.sandbox.session() as session:
            await session.write_file("own", self.token)
            async with session.fork() as copy:
                self.check(await copy.run(self.sh("echo $0 >> own; cat *"), timeout=LONG), "@@\n")
            assert await session.read_file("own") == self.token.encode()

    FATES = (
        *[exits] * 3,
        *(crashes, times_out, is_killed, uses_the_shell, types, serves),
        *(copies_the_template, takes_a_snapshot, forks),
    )

    async def meet_a_fate(self):
        """One in four is cancelled, if it lasts until its moment. Returns what it is counted under."""
        fate = self.random.choice(self.FATES)
        task = asyncio.create_task(fate(self))
        is_doomed = self.random.random() < 0.25
        await asyncio.wait([task], timeout=2 ** self.random.uniform(-13, 0) if is_doomed else LONG)
        assert is_doomed or task.done(), f"{fate.__name__} hangs on {self.tier}"
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
        return [self.tier, fate.__name__] + ["cancelled"] * task.cancelled()


async def soak(sandboxes, numbers):
    counts = Counter()
    async with contextlib.AsyncExitStack() as stack:
        walls = []
        for tier, sandbox in sandboxes.items():
            template = await stack.enter_async_context(sandbox.template(imports=["json"]))
            # gVisor's launch costs thirty times as much.
            walls += [(tier, sandbox, template)] * (1 if tier == "kernel" else 25)

        async def work(share):
            for number in share:
                counts.update(await Run(*walls[number % len(walls)], number).meet_a_fate())

        await asyncio.gather(*(work(numbers[first::AT_ONCE]) for first in range(AT_ONCE)))
    gc.collect()
    for sandbox in sandboxes.values():
        await sandbox.drain()
    return counts


def test_mixed_runs_get_their_own_verdicts_and_leave_nothing(need, tmp_path, monkeypatch):
    monkeypatch.setenv("PLIMSOLL_STORE", str(tmp_path / "store"))
    tiers = ["process", "container", "kernel"]
    sandboxes = {tier: plimsoll.AsyncPlimsoll(tier, backend=need(tier)) for tier in tiers}
    before, began, counts, memory = holdings(), time.monotonic(), Counter(), []
    for fifth in range(5):
        numbers = range(RUNS * fifth // 5, RUNS * (fifth + 1) // 5)
        counts += asyncio.run(soak(sandboxes, numbers))
        memory.append(resident_bytes() >> 20)
    print(f"{RUNS} runs in {time.monotonic() - began:.0f} s: {dict(counts)}")
    print(f"resident MiB at each fifth: {memory}")

    until(lambda: all(held <= before[name] for name, held in holdings().items()))
    until(lambda: not any(MARK.encode() in words for words in of_each_process("cmdline")))
    assert memory[-1] < memory[0] + 32
