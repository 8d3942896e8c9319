import io
from pathlib import Path

import pytest
from agents import RunConfig, Runner
from agents.sandbox import (
    LocalSnapshotSpec,
    Manifest,
    SandboxAgent,
    SandboxPathGrant,
    SandboxRunConfig,
)
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call

from plimsoll.openai_agents import PlimsollSandboxClient


async def test_an_agent_works_in_its_workspace(floor):
    commands = ["python3 sum.py > answer", "cat $PWD/answer; pwd"]
    steps = [[function_call("exec_command", {"cmd": cmd}, call_id=cmd)] for cmd in commands]
    agent = SandboxAgent(
        name="worker",
        model=ScriptedModel([*steps, [assistant_message("done")]]),
        capabilities=[Shell()],
        default_manifest=Manifest(entries={"sum.py": File(content=b"print(6 * 7)")}),
    )
    sandbox = SandboxRunConfig(client=PlimsollSandboxClient(floor))
    run = await Runner.run(
        agent, "Work.", run_config=RunConfig(sandbox=sandbox, tracing_disabled=True)
    )
    assert run.final_output == "done"
    outputs = [item.output for item in run.new_items if item.type == "tool_call_output_item"]
    assert "42\n/sandbox/work" in outputs[1]


async def test_a_stored_state_resumes_with_its_files(floor, tmp_path):
    client = PlimsollSandboxClient(floor)
    async with await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path)) as first:
        await first.write(Path("a/kept"), io.BytesIO(b"\xff"))
    assert not await first.running()
    state = client.deserialize_session_state(client.serialize_session_state(first.state))
    async with await client.resume(state) as second:
        assert (await second.read(Path("a/kept"))).read() == b"\xff"


async def test_a_command_goes_on_between_calls(floor):
    async with await PlimsollSandboxClient(floor).create() as session:
        slow = await session.pty_exec_start(
            "until [ -e go ]; do sleep 0.01; done; echo went >&2", yield_time_s=0
        )
        asking = await session.pty_exec_start("read a; touch $a; exit 3", tty=True, yield_time_s=0)
        assert (slow.exit_code, asking.exit_code) == (None, None)
        with pytest.raises(RuntimeError, match="stdin is not available"):
            await session.pty_write_stdin(session_id=slow.process_id, chars="a")
        typed = await session.pty_write_stdin(
            session_id=asking.process_id, chars="go\n", yield_time_s=20
        )
        assert (typed.process_id, typed.exit_code) == (None, 3)
        ended = await session.pty_write_stdin(session_id=slow.process_id, chars="")
        assert (ended.output, ended.exit_code) == (b"went\n", 0)


async def test_a_resume_deletes_no_file_of_the_host(floor, tmp_path):
    (project := tmp_path / "project").mkdir()
    client = PlimsollSandboxClient(floor, rw=project)
    snapshot = LocalSnapshotSpec(base_path=tmp_path / "snapshots")
    async with await client.create(
        snapshot=snapshot, manifest=Manifest(root=str(project))
    ) as first:
        await first.write(Path("made"), io.BytesIO(b"a"))
    (project / "later").write_text("b")
    async with await client.resume(first.state):
        assert {path.name for path in project.iterdir()} == {"made", "later"}


async def test_what_it_would_not_honour_is_refused(tmp_path):
    with pytest.raises(ValueError, match="Manifest"):
        PlimsollSandboxClient("process", cwd=tmp_path)
    manifest = Manifest(extra_path_grants=(SandboxPathGrant(path=str(tmp_path)),))
    with pytest.raises(ValueError, match="rw="):
        await PlimsollSandboxClient("process").create(manifest=manifest)
