import os

import pytest
from watching import Marker

import plimsoll

BACKENDS = {"process": "process", "container": "container", "kernel": "gvisor"}


@pytest.fixture(scope="session")
def need():
    """Gives a tier's backend. It skips the test if that cannot launch, unless CI requires it."""
    reasons = {check.backend: check.reason for check in plimsoll.doctor()}

    def need(tier):
        backend = BACKENDS[tier]
        if reasons[backend]:
            is_required = backend in os.environ.get("PLIMSOLL_REQUIRE", "").split(",")
            (pytest.fail if is_required else pytest.skip)(reasons[backend])
        return backend

    return need


@pytest.fixture(params=BACKENDS)
def tier(request):
    return request.param


@pytest.fixture
def each(tier, need):
    return plimsoll.Plimsoll(tier, backend=need(tier))


@pytest.fixture
def sandbox(need):
    return plimsoll.Plimsoll("container", backend=need("container"))


@pytest.fixture
def awaited(need):
    return plimsoll.AsyncPlimsoll("container", backend=need("container"))


@pytest.fixture
def session(sandbox):
    with sandbox.session() as session:
        yield session


@pytest.fixture
def marker():
    return Marker()
