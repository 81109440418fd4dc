import pytest

from tests.support.learners import GPU, use_device


@pytest.fixture(params=["cpu", GPU])
def device(request, monkeypatch):
    return use_device(request.param, monkeypatch)
