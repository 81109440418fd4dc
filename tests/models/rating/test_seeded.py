"""The stream tests again, with a seed's network beside the compiled learner.

A seed knows the scale of its ratings, so the test of other scales does not apply.
"""

import pytest
import torch

from driftrec.events.batch import make_batch
from tests.models.rating.test_streams import (  # noqa: F401
    make_stream,
    test_any_batch_size_gives_the_same_predictions,
    test_awkward_ratings_leave_no_nan_and_are_learned,
    test_predict_is_what_the_next_event_gets,
)
from tests.support.learners import Device
from tests.support.seeds import Searcher, seeded

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=NEEDS_GPU)])
def device(request):
    return Device(request.param)


@pytest.fixture(scope="module")
def seed():
    return Searcher(make_batch(*make_stream(2000))).seed()


@pytest.fixture
def new_loop(seed, device):
    return lambda: seeded(seed, device=device.setting)
