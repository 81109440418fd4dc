import pytest

from tests.support.learners import GPU, use_device


@pytest.fixture(params=[GPU])
def gpu(request, monkeypatch):
    return use_device(request.param, monkeypatch)
