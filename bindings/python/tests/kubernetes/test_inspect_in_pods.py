"""Inspect's own suite for sandboxes, on the cluster that `lab/run kubernetes` starts."""

import os

import pytest
from inspect_ai.util._sandbox.self_check import *

from plimsoll.inspect_ai import PlimsollConfig, PlimsollEnvironment

pytestmark = pytest.mark.skipif("LAB_ADMIN" not in os.environ, reason="it needs the lab's cluster")

NEED_ROOT = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture(params=[("container", {}), ("kernel", {"runtime_class": "gvisor"})], ids=["runc", "gvisor"])
async def sandbox_env(request):
    if request.node.originalname in NEED_ROOT:
        reason = "a restricted pod has neither users nor a writable root"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    floor, runtime = request.param
    pods = {"image": "lab.test/debian:1", **runtime}
    config = PlimsollConfig(floor=floor, backend="kubernetes", kubernetes=pods)
    environments = await PlimsollEnvironment.sample_init("suite", config, {})
    assert environments["default"].session.tier == floor
    yield environments["default"]
    await PlimsollEnvironment.sample_cleanup("suite", floor, environments, False)
