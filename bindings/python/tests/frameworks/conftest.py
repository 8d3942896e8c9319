import os
import tempfile
from pathlib import Path

import pytest

import plimsoll

DEBIAN = Path(__file__).parents[4] / "target/lab/root.tar"


@pytest.fixture(scope="session", params=["container", "kernel"])
def floor(request, need):
    need(request.param)
    return request.param


@pytest.fixture(scope="session")
def debian():
    """The name of a Debian image, in a store of the tests' own. `lab/run --fetch` builds it."""
    if not DEBIAN.exists():
        is_required = "programs" in os.environ.get("PLIMSOLL_REQUIRE", "").split(",")
        (pytest.fail if is_required else pytest.skip)(f"{DEBIAN} is missing")
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as store:
        patch.setenv("PLIMSOLL_STORE", store)
        plimsoll.images.import_(DEBIAN, "debian")
        yield "debian"
