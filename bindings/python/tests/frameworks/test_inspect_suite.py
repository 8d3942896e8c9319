"""Inspect's own suite for sandboxes."""

import pytest
from inspect_ai.util._sandbox.self_check import *

from plimsoll.inspect_ai import PlimsollEnvironment

NEED_A_SECOND_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture
async def sandbox_env(request, floor):
    if request.node.originalname in NEED_A_SECOND_USER:
        request.applymarker(pytest.mark.xfail(reason="a sandbox has one user", strict=True))
    environments = await PlimsollEnvironment.sample_init("suite", floor, {})
    assert environments["default"].session.tier == floor
    yield environments["default"]
    await PlimsollEnvironment.sample_cleanup("suite", floor, environments, False)


async def test_a_timeout_keeps_the_output_and_a_bad_command_only_fails(sandbox_env):
    with pytest.raises(TimeoutError) as raised:
        await sandbox_env.exec(["sh", "-c", "echo so far; sleep 60"], timeout=2)
    assert raised.value.truncated_output == "so far\n"
    assert (await sandbox_env.exec(["echo", "a\0b"])).returncode == 125
