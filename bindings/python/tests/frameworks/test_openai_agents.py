import io
from pathlib import Path

from agents import RunConfig, Runner
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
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
