"""Inspect's own suite for sandboxes."""

import pytest
from inspect_ai.util._sandbox.self_check import *

from plimsoll.inspect_ai import PlimsollConfig, PlimsollEnvironment

NEED_REAL_USERS = {"test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture
async def sandbox_env(request, floor, debian):
    if floor == "container" and request.node.originalname in NEED_REAL_USERS:
        request.applymarker(pytest.mark.xfail(reason="its users are pretence", strict=True))
    config = PlimsollConfig(floor=floor, image=debian, writable_root=True)
    environments = await PlimsollEnvironment.sample_init("suite", config, {})
    assert environments["default"].session.tier == floor
    yield environments["default"]
    await PlimsollEnvironment.sample_cleanup("suite", floor, environments, False)


async def test_a_timeout_keeps_the_output_and_a_bad_command_only_fails(sandbox_env):
    with pytest.raises(TimeoutError) as raised:
        await sandbox_env.exec(["sh", "-c", "echo so far; sleep 60"], timeout=2)
    assert raised.value.truncated_output == "so far\n"
    assert (await sandbox_env.exec(["echo", "a\0b"])).returncode == 125


async def test_a_missing_program_tells_nothing_of_the_host(sandbox_env):
    result = await sandbox_env.exec([__file__])
    assert (result.returncode, result.stderr) == (127, f"{__file__}: command not found")
