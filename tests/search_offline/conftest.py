import pytest
import torch

from tests.support.searches import taste_events


@pytest.fixture(scope="session")
def events():
    return taste_events()


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """As in a worker, so that results can be compared exactly."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
