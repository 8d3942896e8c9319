"""LangChain's own suite for sandboxes."""

import asyncio
from importlib.metadata import version

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

import plimsoll
from plimsoll.deepagents import PlimsollSandbox

# The suite lags behind deepagents 0.7, where these fail with no sandbox too.
OUTDATED = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


@pytest.fixture(autouse=True)
def expect_outdated(request):
    if request.node.originalname in OUTDATED and not version("deepagents").startswith("0.6."):
        request.applymarker(pytest.mark.xfail(reason="the suite is outdated", strict=True))


@pytest.fixture(scope="session", params=["process", "container", "kernel"])
def backend(request, need):
    return plimsoll.Plimsoll(request.param, backend=need(request.param))


class TestSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, backend):
        adapter = PlimsollSandbox(backend)
        with adapter.session:
            yield adapter


async def test_cancelling_stops_the_command(sandbox, marker):
    backend = PlimsollSandbox(sandbox)
    with backend.session:
        running = asyncio.create_task(backend.aexecute(" ".join(marker.argv)))
        await asyncio.to_thread(marker.started)
        running.cancel()
        await asyncio.to_thread(marker.ended)


def test_a_glob_starts_in_the_working_folder(session):
    session.write_file("os.py", "")
    [found] = PlimsollSandbox(session).glob("**/os.py").matches
    assert session.cwd / found["path"] == session.cwd / "os.py"
