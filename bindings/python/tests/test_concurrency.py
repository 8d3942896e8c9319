"""Threads and tasks."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from watching import holdings, resident_bytes, until

RUNS, AT_ONCE = 1000, 32


def test_other_threads_run_during_a_call(session):
    wait = ["sh", "-c", "touch started; until [ -e go ]; do sleep 0.01; done"]
    with ThreadPoolExecutor() as threads:
        running = threads.submit(session.run, wait, timeout=20)
        until(lambda: session.list())
        session.write_file("go", "")
        assert running.result().success


def test_one_thread_writes_while_another_reads(sandbox):
    data = bytes(range(256)) * 40_000

    def feed():
        child.write(data)
        child.close_stdin()

    with sandbox.spawn(["cat"]) as child:
        threading.Thread(target=feed).start()
        assert b"".join(output.data for output in child) == data


async def test_the_awaited_classes(awaited):
    assert (await awaited.run(["echo", "a"])).stdout == b"a\n"
    async with awaited.session() as session:
        await session.write_file("a", "text")
        child = await session.spawn(["cat", "a"])
        assert [output.data async for output in child] == [b"text"]
        waiting = session.run(["sh", "-c", "until [ -e go ]; do sleep 0.01; done"], timeout=20)
        result, _ = await asyncio.gather(waiting, session.write_file("go", ""))
        assert result.success


async def test_cancelling_a_task_stops_the_code(awaited, marker):
    async with awaited.session() as session:
        await session.eval("import subprocess; n = 6")
        for call in (
            lambda: awaited.run(marker.argv),
            lambda: session.run(marker.argv),
            lambda: session.shell(" ".join(marker.argv)),
            lambda: session.eval(f"subprocess.run({marker.argv})"),
        ):
            task = asyncio.create_task(call())
            await asyncio.to_thread(marker.started)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            marker.ended()
        assert (await session.eval("n")).value == "6"


def assert_nothing_leaks(batch):
    batch(200)
    gc.collect()
    before, memory = holdings(), resident_bytes()
    batch(RUNS)
    gc.collect()
    until(lambda: all(count <= before[name] for name, count in holdings().items()))
    assert holdings()["children"] == 0
    assert resident_bytes() - memory < 16 << 20


def test_runs_from_many_threads_leak_nothing(sandbox):
    def batch(count):
        with ThreadPoolExecutor(AT_ONCE) as threads:
            said = threads.map(lambda n: int(sandbox.run(["echo", str(n)]).stdout), range(count))
            assert list(said) == list(range(count))
        sandbox.drain()

    assert_nothing_leaks(batch)


def test_runs_from_many_tasks_leak_nothing(awaited):
    async def worker(numbers):
        for n in numbers:
            assert int((await awaited.run(["echo", str(n)])).stdout) == n

    async def batch(count):
        await asyncio.gather(*(worker(range(n, count, AT_ONCE)) for n in range(AT_ONCE)))
        await awaited.drain()

    assert_nothing_leaks(lambda count: asyncio.run(batch(count)))


def test_event_loops_that_end_leak_nothing(awaited):
    def batch(count):
        for _ in range(count // 10):
            assert asyncio.run(awaited.run(["true"])).success
        asyncio.run(awaited.drain())

    assert_nothing_leaks(batch)


async def test_overlapping_calls_keep_their_order(awaited):
    lines = [f"{n}\n" for n in range(300)]
    async with awaited.session() as session:
        for child in (
            await session.spawn(["cat"]),
            await session.background(["cat"], keep_stdin_open=True),
        ):
            *_, result = await asyncio.gather(*map(child.write, lines), child.wait())
            assert result.stdout_text == "".join(lines)
        cells = ["seen = []", *(f"seen.append({n})" for n in range(50)), "seen"]
        *_, last = await asyncio.gather(*map(session.eval, cells))
        assert last.value == str(list(range(50)))


async def test_a_wait_takes_no_output_from_a_reader(awaited):
    async with awaited.spawn(["seq", "100000"]) as child:

        async def read():
            return b"".join([output.data async for output in child])

        result, printed = await asyncio.gather(child.wait(), read())
    assert result.success
    assert printed.split() == [b"%d" % n for n in range(1, 100001)]
