import pytest


@pytest.fixture(scope="session", params=["container", "kernel"])
def floor(request, need):
    need(request.param)
    return request.param
