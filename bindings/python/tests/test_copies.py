"""Snapshots, forks and users."""

import subprocess
import sys
from pathlib import Path

import pytest

import plimsoll

TOOLS = Path(__file__).parents[3] / "target/tools"


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("PLIMSOLL_STORE", str(tmp_path / "store"))


def test_a_snapshot_starts_a_session_in_another_process(each, tier, need):
    with each.session() as session:
        session.write_file("a", "kept")
        snapshot = session.snapshot()
    code = f"""import plimsoll
print(plimsoll.Plimsoll({tier!r}, backend={need(tier)!r}).run(["cat", "a"], snapshot={snapshot!r}).stdout_text)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "kept\n"
    assert [one.id for one in plimsoll.snapshots.list()] == [snapshot]
    plimsoll.snapshots.remove(snapshot)
    with pytest.raises(plimsoll.InvalidRequestError, match="snapshot"):
        each.session(snapshot=snapshot)


def test_eight_forks_change_a_large_dataframe_each_in_its_own_way(need):
    if not TOOLS.exists():
        pytest.skip("`scripts/test` installs pandas")
    sandbox = plimsoll.Plimsoll("kernel", backend=need("kernel"))
    with sandbox.session(python=TOOLS) as session:
        made = "import numpy, pandas; df = pandas.DataFrame(numpy.ones((1_250_000, 10)))"
        assert session.eval(f"{made}; df.values.nbytes", timeout=120).value == "100000000"
        job = session.background(["cat"], keep_stdin_open=True)
        copies = [session.fork(controls={"memory_forks": "enforced"}) for _ in range(8)]
        for number, copy in enumerate(copies, 2):
            assert copy.eval(f"df[{number}] *= {number}; None").result.success
        for number, one in enumerate([session, *copies], 1):
            sums = [1_250_000 * (number if column == number else 1) for column in range(10)]
            assert one.eval("[int(total) for total in df.sum()]").value == str(sums)
        copies[0].forked_job(job.id).write("only here")
        assert copies[0].forked_job(job.id).wait().stdout_text == "only here"
        assert job.wait().stdout_text == ""
        for copy in copies:
            copy.close()


async def test_a_fork_outlives_its_original_and_a_floor_can_demand_memory(awaited):
    async with awaited.session() as session:
        await session.write_file("a", "kept")
        with pytest.raises(plimsoll.FloorNotMetError, match="memory_forks"):
            await session.fork(controls={"memory_forks": "enforced"})
        copy = await session.fork()
    async with copy:
        assert await copy.read_file("a") == b"kept"


def test_a_user_for_a_command_a_file_and_a_shell(need):
    with plimsoll.Plimsoll("kernel", backend=need("kernel")).session(user="root") as session:
        session.shell("echo secret > a; chmod 600 a")
        result = session.run(["id", "-un"], user="nobody")
        assert (result.stdout_text, result.user) == ("nobody\n", "nobody")
        with pytest.raises(PermissionError):
            session.read_file("a", user="nobody")
        with session.as_user("nobody") as nobody:
            assert not nobody.shell("cat a").success
        assert session.read_file("a") == b"secret\n"
