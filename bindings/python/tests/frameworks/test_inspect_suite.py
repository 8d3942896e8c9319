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
